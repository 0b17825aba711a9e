//! A random id and a random secret for this user's machine, which say nothing about it.

use super::{files, ids};

const ID: &str = "machine-id";
const SECRET: &str = "digest-key";

pub fn id() -> Option<String> {
    random_in(ID)
}

/// Unlike the id, it is never sent anywhere.
pub fn secret() -> Option<String> {
    random_in(SECRET).filter(|secret| !secret.trim().is_empty())
}

/// `None` if nothing has needed one yet.
pub fn known_id() -> Option<String> {
    files::read_text(&files::data_dir().ok()?.join(ID)).ok()
}

/// Made on first use. Of several processes that make it at once, the first wins.
fn random_in(file: &str) -> Option<String> {
    let folder = files::data_dir().ok()?;
    let path = folder.join(file);
    if !path.exists() {
        files::create_private_dir(&folder).ok()?;
        let new = tempfile::NamedTempFile::new_in(&folder).ok()?;
        std::fs::write(&new, ids::unguessable()).ok()?;
        new.persist_noclobber(&path).ok();
    }
    files::read_text(&path).ok()
}
