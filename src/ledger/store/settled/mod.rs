//! Settled conversations and the daily totals, as tables.

mod entry;
mod rows;
mod write;

pub use entry::Entry;
pub use rows::*;
pub use write::{Replacement, copy_sightings, pruned_entries, replace};
pub(super) use write::{pruned_ids, tidy};

use crate::ledger::sql::{Database, Result, Schema};

/// These tables alone, for a question that the ledger's own totals cannot answer.
pub fn scratch() -> Result<Database> {
    const SCHEMA: Schema = Schema {
        application_id: 0,
        setup: "",
        pragmas: "",
        migrations: &[include_str!("../migrations/0008_settled.sql")],
        postgres_name: "",
        postgres_migrations: &[],
        flag: "TMPDIR",
    };
    Database::scratch(&SCHEMA)
}
