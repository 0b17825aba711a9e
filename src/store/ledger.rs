//! Finding, opening and copying the ledger.

use super::sql::{Access, Database, Place, Result, Schema};
use super::tables::{self, Table};
use crate::files;

const MIGRATIONS: &[&str] = &[
    include_str!("migrations/0001_usage.sql"),
    include_str!("migrations/0002_modes.sql"),
    include_str!("migrations/0003_observed.sql"),
    include_str!("migrations/0004_summaries.sql"),
];
const SCHEMA: Schema = Schema {
    // "ctxt"
    application_id: 0x6374_7874,
    setup: "",
    pragmas: "",
    migrations: MIGRATIONS,
    postgres_name: "ctxtax",
    postgres_migrations: MIGRATIONS,
    flag: "--ledger",
};
const COPIED_AT_ONCE: usize = 5000;

/// Every method blocks, and must not be called from an async task.
pub struct Ledger(pub(super) Database);

impl Ledger {
    /// The place named by `--ledger`, or the default one.
    pub fn locate(named: Option<&str>) -> anyhow::Result<Place> {
        match named.filter(|named| !named.is_empty()) {
            Some(named) => Place::parse(named).map_err(|error| error.context("the ledger")),
            None => Ok(Place::File(files::data_dir()?.join("ledger.sqlite"))),
        }
    }

    /// Opens the ledger for writing, making it if need be.
    pub fn create(place: &Place) -> Result<Self> {
        Database::create(place, &SCHEMA).map(Self)
    }

    pub fn open(place: &Place) -> Result<Self> {
        Database::open(place, &SCHEMA).map(Self)
    }

    /// False once the file has been deleted or replaced, or the connection has closed.
    pub fn is_current(&self) -> bool {
        self.0.is_current()
    }

    /// Adds all that `self` lacks, or nothing, and gives the number of new calls and observed turns.
    pub fn copy_from(&mut self, other: &mut Self) -> Result<u64> {
        other.0.transaction(Access::Read, |other| self.take_in(other))
    }

    pub(super) fn take_in(&mut self, other: &mut Database) -> Result<u64> {
        self.0.transaction(Access::Append, |own| {
            let mut events = 0;
            for table in tables::ALL {
                let added = copy_table(table, other, own)?;
                events +=
                    if [tables::CALLS, tables::OBSERVED].contains(&table) { added } else { 0 };
            }
            Ok(events)
        })
    }
}

fn copy_table(table: &Table, from: &mut Database, to: &mut Database) -> Result<u64> {
    let (mut rows, mut added) = (Vec::new(), Ok(0));
    let mut flush = |rows: &mut Vec<_>| {
        if let Ok(earlier) = added {
            added = to.execute_each(&table.insert(), rows).map(|more| earlier + more);
        }
        rows.clear();
    };
    from.each(&table.select(), &[], |row| {
        rows.push(row.0.clone());
        if rows.len() == COPIED_AT_ONCE {
            flush(&mut rows);
        }
    })?;
    flush(&mut rows);
    added
}
