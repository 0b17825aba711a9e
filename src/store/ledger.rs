//! Finding and opening the ledger.

use std::path::{Path, PathBuf};

use super::sqlite::{Database, Schema, StoreError};
use crate::files;

const SCHEMA: Schema = Schema {
    // "ctxt"
    application_id: 0x6374_7874,
    setup: "",
    migrations: &[
        include_str!("migrations/0001_usage.sql"),
        include_str!("migrations/0002_modes.sql"),
        include_str!("migrations/0003_observed.sql"),
    ],
    flag: "--ledger",
};

pub struct Ledger(pub(super) Database);

impl Ledger {
    /// The place named by `--ledger`, or the default one.
    pub fn locate(named: Option<&str>) -> anyhow::Result<PathBuf> {
        match named.filter(|named| !named.is_empty()) {
            Some(url) if url.contains("://") => {
                anyhow::bail!("the ledger must be the path of a SQLite file, not a URL")
            }
            Some(path) => Ok(std::path::absolute(path)?),
            None => Ok(files::data_dir()?.join("ledger.sqlite")),
        }
    }

    /// Opens the ledger for writing, making it if need be.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        Database::create(path, &SCHEMA).map(Self)
    }

    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Database::open(path, &SCHEMA).map(Self)
    }

    /// False once the file has been deleted or replaced.
    pub fn is_still_at(&self, path: &Path) -> bool {
        self.0.is_still_at(path)
    }
}
