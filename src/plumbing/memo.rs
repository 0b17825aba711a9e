//! [`Memo`]: the result of slow work, kept in the user's cache folder for the next command.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{files, ids};

/// It is in the file's name, so that no other version reads the file.
const FORMAT_VERSION: u32 = 1;

/// Only the same build of ctxtax reads it, since another may compute something else.
pub struct Memo {
    path: PathBuf,
    stamp: String,
}

#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    stamp: String,
    value: T,
}

impl Memo {
    /// `inputs` stands for all else that the result depends on. `None` where nothing can be kept.
    pub fn new(name: &str, inputs: &str) -> Option<Self> {
        let program = std::env::current_exe().ok()?.metadata().ok()?;
        Some(Self {
            path: files::cache_dir().ok()?.join(format!("{name}.{FORMAT_VERSION}.json")),
            stamp: ids::digest(format!(
                "{} {:?} {inputs}",
                program.len(),
                program.modified().ok()?
            )),
        })
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let kept: Stamped<T> = serde_json::from_slice(&std::fs::read(&self.path).ok()?).ok()?;
        (kept.stamp == self.stamp).then_some(kept.value)
    }

    /// If this fails, the next command is only slower.
    pub fn write(&self, value: &impl Serialize) {
        let text = serde_json::to_vec(&Stamped { stamp: self.stamp.clone(), value });
        _ = text.map(|text| files::write_private(&self.path, &text));
    }
}
