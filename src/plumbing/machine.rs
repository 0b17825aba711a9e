//! A random id and a random secret for this user's machine, which say nothing about it.

use std::sync::OnceLock;

use super::{files, ids};

const ID: &str = "machine-id";
const SECRET: &str = "digest-key";
/// Set for a proxy whose ledger is thrown away, and which is to leave no file behind.
pub const SCRATCH_VARIABLE: &str = "CTXTAX_SCRATCH";

static KNOWN_SECRET: OnceLock<String> = OnceLock::new();

pub fn id() -> Option<String> {
    random_in(ID)
}

/// Unlike the id, it is never sent anywhere. Without a data folder it lasts only as long as the process.
pub fn secret() -> &'static str {
    KNOWN_SECRET.get_or_init(|| {
        let kept =
            std::env::var_os(SCRATCH_VARIABLE).is_none().then(|| random_in(SECRET)).flatten();
        kept.filter(|secret| !secret.trim().is_empty()).unwrap_or_else(ids::unguessable)
    })
}

/// The same as [`SCRATCH_VARIABLE`], for this process.
pub fn keep_no_secret() {
    KNOWN_SECRET.get_or_init(ids::unguessable);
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
