//! What settling reads of the ledger and writes to it, beside the evidence.

use std::ops::Range;

use super::Ledger;
use super::books::Book;
use super::marks::{self, Mark};
use super::settled::{self, Replacement};
use crate::account::Key;
use crate::ledger::sql::{Access, Database, Result, StoreError, record, values};
use crate::plumbing::time::Timestamp;

record!(
    /// All that the settled tables depend on beside the evidence.
    #[derive(PartialEq)]
    Basis {
        /// 0 until the ledger is first settled.
        version: u32,
        zone: String,
        assumptions: Key,
    }
);

record!(
    /// A book with unsettled evidence.
    Backlog { book: Key, events: u64, last: Timestamp }
);

impl Basis {
    pub fn read(snapshot: &mut Database) -> Result<Self> {
        snapshot.all("basis", &[])?.pop().ok_or_else(|| StoreError::Damaged("basis".to_owned()))
    }
}

impl Backlog {
    pub fn book(&self) -> Book {
        Book(self.book)
    }
}

impl Ledger {
    /// `work` sees the ledger as it is at one moment.
    pub fn snapshot<T, E: From<StoreError>>(
        &mut self,
        work: impl FnOnce(&mut Database) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.database.transaction(Access::Read, work)
    }

    pub fn append_with<T>(&mut self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        self.database.transaction(Access::Append, work)
    }

    /// When a dashboard last relied on the basis.
    pub fn claimed(&mut self) -> Result<Timestamp> {
        self.database.integer("SELECT claimed FROM basis", &[]).map(Timestamp)
    }

    pub fn claim(&mut self, at: Timestamp) -> Result<()> {
        self.append_with(|it| it.execute("UPDATE basis SET claimed = $1", values![at]).map(drop))
    }

    /// All that is not pruned is then to be settled again.
    pub fn adopt(&mut self, basis: &Basis) -> Result<()> {
        self.database.transaction(Access::Exclusive, |database| {
            if Basis::read(database)? != *basis {
                database.execute(
                    "UPDATE basis SET version = $1, zone = $2, assumptions = $3",
                    basis.clone().into(),
                )?;
                marks::mark_sources("TRUE", Vec::new(), database)?;
            }
            Ok(())
        })
    }

    pub fn backlog(&mut self) -> Result<Vec<Backlog>> {
        let from = "(SELECT book, CAST(sum(events) AS BIGINT) AS events, max(hour) AS last FROM marks GROUP BY book) AS books";
        self.database.all(from, &[])
    }

    /// Those from `first` on, in order of time.
    pub fn marks(&mut self, book: Book, first: Timestamp) -> Result<Vec<Mark>> {
        self.database
            .all("marks WHERE book = $1 AND hour >= $2 ORDER BY hour", &values![book.0, first])
    }

    /// The conversations that were active in `span`, less the pruned ones.
    pub fn settled_in(
        &mut self,
        book: Book,
        span: &Range<Timestamp>,
    ) -> Result<Vec<settled::SettledRow>> {
        let from =
            "settled WHERE book = $1 AND ended >= $2 AND started < $3 AND pruned_before IS NULL";
        self.database.all(from, &values![book.0, span.start, span.end])
    }

    /// False, with nothing changed, if another process has settled one of the marks or changed the basis.
    pub fn settle(
        &mut self,
        basis: &Basis,
        marks: &[Mark],
        replacement: Replacement,
    ) -> Result<bool> {
        let outcome = self.database.transaction(Access::Append, |database| {
            // The lock on this row keeps settlers apart.
            let lock = "UPDATE basis SET version = $1 WHERE version = $1 AND zone = $2 AND assumptions = $3";
            if database.execute(lock, basis.clone().into())? == 0 {
                return Err(StoreError::Changed);
            }
            database.prefer_indexes()?;
            settled::replace(replacement, database)?;
            // Writers wait for the marks' locks, so those are taken last.
            marks::clear(marks, database)?.then_some(()).ok_or(StoreError::Changed)
        });
        unless_changed(outcome)
    }
}

pub(super) fn unless_changed(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(StoreError::Changed) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
