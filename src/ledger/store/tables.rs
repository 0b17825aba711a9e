//! The ledger's tables, as rows are written, read and copied. Writing a row twice changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::marks::Touched;
use super::rows::{
    CallRow, ConversationRow, FixedPartsRow, HealthRow, ImportRow, ObservedRow, PusherRow,
    ReceiptRow, ServedRow, SourceRow, SurfaceFamilyRow, SurfaceRow, SurfaceServerRow,
    SurfaceToolRow, TallyRow, TargetRow,
};
use crate::account::Timeline;
use crate::ledger::sql::{Database, Record, Result, Value};
use crate::plumbing::time::Timestamp;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Table {
    pub name: &'static str,
    columns: &'static str,
    on_conflict: &'static str,
}

/// A row of one of the tables.
pub(super) trait Stored: Record + Into<Vec<Value>> {
    const TABLE: &Table;
}

macro_rules! tables {
    ($($row:ident in $name:literal on conflict $on_conflict:expr;)*) => {
        $(impl Stored for $row {
            const TABLE: &Table = &Table { name: $name, columns: $row::COLUMNS, on_conflict: $on_conflict };
        })*
        pub(super) const ALL: &[&Table] = &[$($row::TABLE),*];
    };
}

const KEEP: &str = "DO NOTHING";
/// Stands for every column that is not named after it, set to the new row's value.
const EVERY_COLUMN: &str = "*";
/// A logged turn gives way to its original, to what a later version of the readers makes of it, and to another
/// reading of itself that has at least as much. It stays with its source, and so its team, and keeps a
/// catalogue that stands in for its definitions.
const BETTER_TURN: &str = "(writer, sequence) DO UPDATE SET *, pushed_to = NULL
    , source = CASE WHEN excluded.standing < observed.standing THEN excluded.source ELSE observed.source END
    , surface = CASE WHEN excluded.definitions_from = 'unknown' AND observed.definitions_from = 'catalogue'
                THEN observed.surface ELSE excluded.surface END
    , definitions_from = CASE WHEN excluded.definitions_from = 'unknown' AND observed.definitions_from = 'catalogue'
                         THEN 'catalogue' ELSE excluded.definitions_from END
    WHERE excluded.standing < observed.standing OR excluded.standing = observed.standing AND (
        coalesce(excluded.reader, 1) > coalesce(observed.reader, 1)
            AND (excluded.fullness >= observed.fullness
                 OR (excluded.input, excluded.output) <> (observed.input, observed.output))
        OR coalesce(excluded.reader, 1) = coalesce(observed.reader, 1) AND excluded.conversation = observed.conversation
            AND (excluded.fullness > observed.fullness OR excluded.input > observed.input
                 OR excluded.fullness = observed.fullness AND (
                     (excluded.calls, excluded.model, excluded.input, excluded.cache_read, excluded.cache_write)
                         <> (observed.calls, observed.model, observed.input, observed.cache_read, observed.cache_write)
                     OR excluded.definitions_from = 'catalogue' AND excluded.surface <> observed.surface)))";
/// The proxies of one host are one source, and only some of them may have a trial in their config.
const JOINS_TRIAL: &str =
    "(id) DO UPDATE SET trial = excluded.trial, arm = excluded.arm, per_mille = excluded.per_mille
    WHERE sources.trial IS NULL AND excluded.trial IS NOT NULL";

pub(super) const EVENTS: [&Table; 3] = [CallRow::TABLE, ObservedRow::TABLE, ServedRow::TABLE];

pub(super) const IMPORTS: &Table = &Table {
    name: "imports",
    columns: ImportRow::COLUMNS,
    on_conflict: "(importer, log) DO UPDATE SET *",
};

// By name, which is the order in which every writer takes them.
tables! {
    CallRow in "calls" on conflict KEEP;
    ConversationRow in "conversations" on conflict KEEP;
    FixedPartsRow in "fixed_parts" on conflict KEEP;
    HealthRow in "health" on conflict "(server) DO UPDATE SET up = excluded.up, at = excluded.at WHERE excluded.at > health.at";
    ObservedRow in "observed" on conflict BETTER_TURN;
    PusherRow in "pushers" on conflict "(book) DO UPDATE SET * WHERE excluded.last_push >= pushers.last_push";
    ReceiptRow in "receipts" on conflict KEEP;
    ServedRow in "served" on conflict KEEP;
    SourceRow in "sources" on conflict JOINS_TRIAL;
    SurfaceFamilyRow in "surface_families" on conflict KEEP;
    SurfaceServerRow in "surface_servers" on conflict KEEP;
    SurfaceToolRow in "surface_tools" on conflict KEEP;
    SurfaceRow in "surfaces" on conflict KEEP;
    TallyRow in "tallies" on conflict "(writer, name, subject, outcome) DO UPDATE SET amount = excluded.amount WHERE excluded.amount > tallies.amount";
    TargetRow in "targets" on conflict KEEP;
}

impl Table {
    /// In the order of [`Rows`].
    pub(super) fn select_in_order(&self, condition: &str) -> String {
        let Self { name, columns, .. } = self;
        format!("SELECT {columns} FROM {name} WHERE {condition} ORDER BY {columns}")
    }

    pub(super) fn insert(&self) -> String {
        let Self { name, columns, on_conflict } = self;
        let places: Vec<_> =
            (1..=columns.split(',').count()).map(|number| format!("${number}")).collect();
        let unnamed = columns
            .split(',')
            .map(str::trim)
            .filter(|it| !on_conflict.contains(&format!(", {it} = ")));
        let all = unnamed.map(|it| format!("{it} = excluded.{it}"));
        let on_conflict = on_conflict.replace(EVERY_COLUMN, &all.collect::<Vec<_>>().join(", "));
        format!(
            "INSERT INTO {name} ({columns}) VALUES ({}) ON CONFLICT {on_conflict}",
            places.join(", ")
        )
    }
}

/// Rows to be written. They are sorted, so that replicas lock them in one order and cannot deadlock.
#[derive(Clone, Default)]
pub(super) struct Rows(BTreeMap<&'static Table, BTreeSet<Vec<Value>>>);

impl Rows {
    pub(super) fn add<R: Stored>(&mut self, row: R) {
        self.0.entry(R::TABLE).or_default().insert(row.into());
    }

    /// `ending` follows the table's name in the query.
    pub(super) fn read(
        &mut self,
        table: &'static Table,
        ending: &str,
        database: &mut Database,
    ) -> Result<()> {
        let Table { name, columns, .. } = table;
        let add = |row: &[Value]| self.0.entry(table).or_default().extend([row.to_vec()]);
        database.each_row(&format!("SELECT {columns} FROM {name} {ending}"), add)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn count(&self, table: &Table) -> usize {
        self.0.get(table).map_or(0, BTreeSet::len)
    }

    /// `other` has none of its tables.
    pub(super) fn with(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    /// From a SQLite file. A row that has changed since it was read stays.
    pub(super) fn delete(self, database: &mut Database) -> Result<()> {
        for (Table { name, columns, .. }, rows) in self.0 {
            let same = columns
                .split(',')
                .zip(1..)
                .map(|(column, number)| format!("{column} IS ${number}"));
            let sql = format!("DELETE FROM {name} WHERE {}", Vec::from_iter(same).join(" AND "));
            database.execute_each(&sql, &Vec::from_iter(rows))?;
        }
        Ok(())
    }

    /// Marks what it changes, and gives the number of events that were new or have changed.
    pub(super) fn write(self, database: &mut Database) -> Result<u64> {
        let (mut events, mut touched) = (0, Touched::default());
        for (table, rows) in self.0 {
            let mut rows = Vec::from_iter(rows);
            let changed = database.execute_each(&table.insert(), &rows)?;
            if EVENTS.contains(&table) && changed > 0 {
                events += changed;
                rows.iter_mut().try_for_each(|row| touch(table, row, &mut touched))?;
            }
        }
        touched.write(database).map(|()| events)
    }
}

fn touch(table: &Table, row: &mut [Value], touched: &mut Touched) -> Result<()> {
    if table == CallRow::TABLE {
        CallRow::read(row).map(|it| touched.add(it.source, it.started, it.ended))
    } else if table == ObservedRow::TABLE {
        ObservedRow::read(row).map(|it| touched.add(it.source, it.started, it.ended))
    } else {
        // A tool list that comes late bears on the turns after it.
        let until = |at: Timestamp| at.plus(Timeline::BELIEVED_OPEN).min(Timestamp::now());
        ServedRow::read(row).map(|it| touched.add(it.source, it.at, until(it.at)))
    }
}
