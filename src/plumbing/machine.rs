//! A random id for this user's machine, which says nothing about it.

use super::{files, ids};

const FILE: &str = "machine-id";

/// Made on first use. Of several processes that make it at once, the first wins.
pub fn id() -> Option<String> {
    let folder = files::data_dir().ok()?;
    let path = folder.join(FILE);
    if !path.exists() {
        files::create_private_dir(&folder).ok()?;
        let new = tempfile::NamedTempFile::new_in(&folder).ok()?;
        std::fs::write(&new, ids::unguessable()).ok()?;
        new.persist_noclobber(&path).ok();
    }
    known_id()
}

/// `None` if nothing has needed one yet.
pub fn known_id() -> Option<String> {
    files::read_text(&files::data_dir().ok()?.join(FILE)).ok()
}
