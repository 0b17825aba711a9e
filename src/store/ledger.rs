//! Finding, opening and copying the ledger.

use super::sql::{Access, Database, Place, Result, Schema, StoreError};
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

/// What to do with events that a prune may have counted already. Nothing says whether it has.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Overlap {
    /// Copy nothing
    Refuse,
    /// Leave them out, as they were copied before
    Skip,
    /// Add them, as they were never copied
    Add,
}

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
    pub fn copy_from(&mut self, other: &mut Self, overlap: Overlap) -> Result<u64> {
        other.0.transaction(Access::Read, |other| self.take_in(other, overlap))
    }

    pub(super) fn take_in(&mut self, other: &mut Database, overlap: Overlap) -> Result<u64> {
        self.0.transaction(Access::Append, |own| {
            let doubts = if overlap == Overlap::Add { Vec::new() } else { doubts(own, other)? };
            let mut events = 0;
            for table in tables::ALL {
                let doubt =
                    doubts.iter().find(|(it, _)| *it == table).map_or("1 = 0", |(_, doubt)| doubt);
                if overlap == Overlap::Refuse && copy_rows(table, doubt, other, own)? > 0 {
                    return Err(StoreError::Overlap);
                }
                let added = copy_rows(table, &format!("NOT ({doubt})"), other, own)?;
                events +=
                    if [tables::CALLS, tables::OBSERVED].contains(&table) { added } else { 0 };
            }
            Ok(events)
        })
    }
}

/// The conditions on `other`'s rows that `own` may hold in another form: events as totals, or totals as events.
fn doubts(own: &mut Database, other: &mut Database) -> Result<Vec<(&'static Table, String)>> {
    let prunes = |ledger: &mut Database| {
        ledger.all("SELECT id, cut FROM pruned", &[], |row| (row.integer(0), row.integer(1)))
    };
    let shared = prunes(other)?;
    let own_cut =
        prunes(own)?.into_iter().filter(|prune| !shared.contains(prune)).map(|(_, cut)| cut).max();
    let first_end = "SELECT min(ended) FROM (SELECT min(ended) AS ended FROM calls UNION SELECT min(ended) FROM observed) AS ends WHERE ended IS NOT NULL HAVING count(*) > 0";
    let own_start = own_cut.map(|_| 0).or(own.all(first_end, &[], |row| row.integer(0))?.pop());
    let mut doubts =
        Vec::from_iter(own_start.map(|start| (tables::PRUNED, format!("cut > {start}"))));
    if let Some(is_old) = own_cut.map(|cut| format!("ended < {cut}")) {
        let of_old_turn =
            format!("(writer, sequence) IN (SELECT writer, sequence FROM observed WHERE {is_old})");
        doubts.extend([
            (tables::CALLS, is_old.clone()),
            (tables::OBSERVED, is_old),
            (tables::OBSERVED_CARRIED, of_old_turn),
        ]);
    }
    Ok(doubts)
}

fn copy_rows(
    table: &Table,
    condition: &str,
    from: &mut Database,
    to: &mut Database,
) -> Result<u64> {
    let (mut rows, mut added) = (Vec::new(), Ok(0));
    let mut flush = |rows: &mut Vec<_>| {
        if let Ok(earlier) = added {
            added = to.execute_each(&table.insert(), rows).map(|more| earlier + more);
        }
        rows.clear();
    };
    from.each(&format!("{} WHERE {condition}", table.select()), &[], |row| {
        rows.push(row.0.clone());
        if rows.len() == COPIED_AT_ONCE {
            flush(&mut rows);
        }
    })?;
    flush(&mut rows);
    added
}
