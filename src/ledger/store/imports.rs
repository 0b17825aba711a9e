//! How far each of the hosts' logs has been read.

use std::collections::HashMap;

use bytes::Bytes;

use super::rows::ImportRow;
use super::tables::IMPORTS;
use super::write::{Batch, NumberedEvent};
use super::{Book, Ledger, push, summaries};
use crate::account::{Event, Key, SurfaceCost};
use crate::ledger::sql::{Access, Result, record, values};
use crate::plumbing::time::Timestamp;

/// Where the reading of one log stands.
pub struct Bookmark {
    pub log: Key,
    pub host: &'static str,
    /// That of its turns.
    pub source: Key,
    pub status: LogStatus,
    pub state: Option<Bytes>,
}

#[derive(Clone, Default)]
pub struct LogStatus {
    /// What the log looked like when it was read to its end.
    pub stamp: Option<Key>,
    pub problem: Option<String>,
}

/// Which logged turns get the definitions of a catalogue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Supply {
    WhereUnknown,
    /// Also those that got them from another catalogue.
    Anew,
}

impl Ledger {
    /// By log.
    pub fn log_statuses(&mut self, importer: Key) -> Result<HashMap<Key, LogStatus>> {
        record!(StatusRow { log: Key, stamp: Option<Key>, problem: Option<String> });
        let mut all = HashMap::new();
        self.database.transaction(Access::Read, |snapshot| {
            snapshot.each(
                "imports WHERE importer = $1",
                &values![importer],
                |StatusRow { log, stamp, problem }| {
                    all.insert(log, LogStatus { stamp, problem });
                },
            )
        })?;
        Ok(all)
    }

    pub fn log_state(&mut self, importer: Key, log: Key) -> Result<Option<Bytes>> {
        record!(StateRow { state: Option<Bytes> });
        let mut rows = self.database.transaction(Access::Read, |snapshot| {
            snapshot.all::<StateRow>(
                "imports WHERE importer = $1 AND log = $2",
                &values![importer, log],
            )
        })?;
        Ok(rows.pop().and_then(|row| row.state))
    }

    /// Both or neither, so that an import which is killed goes on where it stopped.
    pub fn append_logged(
        &mut self,
        importer: Key,
        machine: Option<&str>,
        turns: &[NumberedEvent],
        bookmarks: Vec<Bookmark>,
    ) -> Result<()> {
        let (mut batch, mut unpushed) = (Batch::default(), Vec::from_iter(turns));
        if let Some(machine) = machine {
            self.database
                .transaction(Access::Read, |it| push::drop_pushed(&mut unpushed, machine, it))?;
        }
        unpushed.into_iter().for_each(|turn| batch.add(turn));
        let row = |Bookmark { log, host, source, status: LogStatus { stamp, problem }, state }| {
            ImportRow { importer, log, host: host.to_owned(), source, stamp, state, problem }.into()
        };
        let rows: Vec<_> = bookmarks.into_iter().map(row).collect();
        let ended = summaries::first_end(turns.iter().filter_map(|entry| match &entry.event {
            Event::Observed { turn, .. } => Some((turn.conversation, turn.ended)),
            _ => None,
        }));
        self.database.transaction(Access::Append, |database| {
            batch.write(database)?;
            summaries::forget_checkpoints(database, Book::DIRECT, ended)?;
            database.execute_each(&IMPORTS.insert(), &rows).map(drop)
        })
    }

    pub fn logged_turns(&mut self) -> Result<u64> {
        let count = "SELECT count(*) FROM observed WHERE standing IS NOT NULL";
        self.database.transaction(Access::Read, |it| it.integer(count, &[])).map(i64::unsigned_abs)
    }

    /// What ended before this may be in the totals already.
    pub fn pruned_until(&mut self) -> Result<Timestamp> {
        self.database
            .transaction(Access::Read, |it| it.integer("SELECT max(cut) FROM pruned", &[]))
            .map(Timestamp)
    }

    /// Whether a turn from this host's logs has unknown definitions.
    pub fn lacks_definitions(&mut self, importer: Key, host: &str) -> Result<bool> {
        let any = format!(
            "SELECT count(*) FROM (SELECT 1 FROM observed WHERE definitions_from = 'unknown' AND {OF_HOST} LIMIT 1) AS first"
        );
        self.database
            .transaction(Access::Read, |it| it.integer(&any, &values![importer, host]))
            .map(|found| found > 0)
    }

    /// Gives those turns the definitions of `catalogue`. They keep them when the servers change.
    pub fn supply_definitions(
        &mut self,
        importer: Key,
        host: &str,
        catalogue: &SurfaceCost,
        supply: Supply,
    ) -> Result<()> {
        let which = match supply {
            Supply::WhereUnknown => "definitions_from = 'unknown'",
            Supply::Anew => "definitions_from <> 'request'",
        };
        let mut batch = Batch::default();
        batch.surfaces.insert(catalogue.key, catalogue);
        let update = format!(
            "UPDATE observed SET surface = {0}, definitions_from = 'catalogue', pushed_to = NULL
             WHERE {which} AND {OF_HOST} AND (surface <> {0} OR definitions_from = 'unknown')",
            catalogue.key.0
        );
        self.database.transaction(Access::Append, |database| {
            batch.write(database)?;
            database.execute(&update, values![importer, host])?;
            summaries::forget_checkpoints(database, Book::DIRECT, Timestamp::default())
        })
    }
}

const OF_HOST: &str = "source IN (SELECT source FROM imports WHERE importer = $1 AND host = $2)";
