//! The private folder that holds all backups of one edited file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::plumbing::{files, ids};

const FOLDER: &str = "wrapped";

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Vault(PathBuf);

/// The same for every way to name a file, even one that does not exist.
pub(super) fn real_path(file: &Path) -> PathBuf {
    let within =
        |folder: &Path| Some(folder.canonicalize().ok()?.join(file.strip_prefix(folder).ok()?));
    file.canonicalize()
        .ok()
        .or_else(|| file.ancestors().skip(1).find_map(within))
        .unwrap_or(file.to_owned())
}

impl Vault {
    pub(super) fn of(file: &Path) -> Result<Self> {
        let name = ids::digest(real_path(file).as_os_str().as_encoded_bytes());
        Ok(Self(files::data_dir()?.join(FOLDER).join(&name[..16])))
    }

    /// The one that `path` lies in, whichever data folder that is in.
    pub(super) fn holding(path: &Path) -> Option<Self> {
        let folder = path.parent()?;
        folder.parent()?.ends_with(FOLDER).then(|| Self(folder.to_owned()))
    }

    pub(super) fn all() -> Result<Vec<Self>> {
        let entries = files::data_dir()?.join(FOLDER).read_dir().into_iter().flatten().flatten();
        let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
        folders.sort();
        Ok(folders.into_iter().map(Self).collect())
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A record of what was done, and the copy of the file from before. `None` if there is no such record.
    pub(super) fn load<T: DeserializeOwned>(
        &self,
        record: &str,
        copy: &str,
        newest: u32,
    ) -> Result<Option<(T, String)>> {
        if !self.path(record).exists() {
            return Ok(None);
        }
        let read = || {
            let state: serde_json::Value =
                serde_json::from_str(&files::read_text(&self.path(record))?)?;
            let is_known = state["version"].as_u64().is_some_and(|it| it <= newest.into());
            ensure!(is_known, "it has a newer format; upgrade ctxtax");
            Ok((serde_json::from_value(state)?, files::read_text(&self.path(copy))?))
        };
        read().map(Some).with_context(|| {
            format!(
                "cannot use the backup in {}; move it aside to go on without it",
                self.0.display()
            )
        })
    }

    pub(super) fn write_record(&self, name: &str, record: &impl Serialize) -> Result<()> {
        self.write(&self.path(name), &serde_json::to_vec_pretty(record)?)
    }

    pub(super) fn write(&self, path: &Path, contents: &[u8]) -> Result<()> {
        let write = |path: &Path, contents: &[u8]| {
            files::write_private(path, contents)
                .with_context(|| format!("cannot write {}", path.display()))
        };
        // The home folder may itself be a repository.
        write(&self.path(".gitignore"), b"*\n")?;
        write(path, contents)
    }

    pub(super) fn remove(&self, path: &Path) -> Result<()> {
        match path.exists() {
            true => std::fs::remove_file(path)
                .with_context(|| format!("cannot remove {}", path.display())),
            false => Ok(()),
        }
    }
}
