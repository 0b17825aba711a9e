//! How far each of the hosts' logs has been read.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;

use super::booked::{self, BookedTurn};
use super::rows::ImportRow;
use super::tables::IMPORTS;
use super::write::{Batch, NumberedEvent};
use super::{Book, Ledger, push, summaries};
use crate::account::{Event, Key, SurfaceCost};
use crate::ledger::sql::{Access, Database, Result, record, values};
use crate::plumbing::time::Timestamp;

/// Who reads the logs.
pub struct Importer {
    /// Tells one user's logs from another's in a shared ledger.
    pub key: Key,
    pub readers_version: u32,
    /// The machine's id, if it has ever pushed.
    pub machine: Option<String>,
}

/// Where the reading of one log stands.
pub struct Bookmark {
    pub log: Key,
    pub host: &'static str,
    /// The source of the log's turns.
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
        importer: &Importer,
        mut turns: Vec<NumberedEvent>,
        bookmarks: Vec<Bookmark>,
    ) -> Result<()> {
        let row = |Bookmark { log, host, source, status: LogStatus { stamp, problem }, state }| {
            ImportRow {
                importer: importer.key,
                log,
                host: host.to_owned(),
                source,
                stamp,
                state,
                problem,
            }
            .into()
        };
        let rows: Vec<_> = bookmarks.into_iter().map(row).collect();
        let ended = summaries::first_end(turns.iter().filter_map(|entry| match &entry.event {
            Event::Observed { turn, .. } => Some((turn.conversation, turn.ended)),
            _ => None,
        }));
        self.database.transaction(Access::Append, |database| {
            importer
                .machine
                .iter()
                .try_for_each(|it| push::drop_pushed(&mut turns, it, database))?;
            part_namesakes(&mut turns, database)?;
            let mut batch = Batch::default();
            batch.reader = Some(importer.readers_version);
            turns.iter().for_each(|turn| batch.add(turn));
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

    /// The sources of this host's logs that have turns for `supply`.
    pub fn sources_by_project(
        &mut self,
        importer: Key,
        host: &str,
        supply: Supply,
    ) -> Result<BTreeMap<Option<String>, Vec<Key>>> {
        record!(Lacking { id: Key, project: Option<String> });
        let from = format!(
            "sources WHERE id IN (SELECT source FROM imports WHERE importer = $1 AND host = $2)
             AND EXISTS (SELECT 1 FROM observed WHERE source = sources.id AND {})",
            supply.condition()
        );
        let mut all = BTreeMap::<_, Vec<_>>::new();
        self.database.transaction(Access::Read, |snapshot| {
            snapshot.each(&from, &values![importer, host], |Lacking { id, project }| {
                all.entry(project).or_default().push(id)
            })
        })?;
        Ok(all)
    }

    /// Gives the turns of those sources the definitions of `catalogue`. They keep them when the servers change.
    pub fn supply_definitions(
        &mut self,
        sources: &[Key],
        catalogue: &SurfaceCost,
        supply: Supply,
    ) -> Result<()> {
        let mut batch = Batch::default();
        batch.surfaces.insert(catalogue.key, catalogue);
        let update = format!(
            "UPDATE observed SET surface = $1, definitions_from = 'catalogue', pushed_to = NULL
             WHERE source = $2 AND {} AND (surface <> $1 OR definitions_from = 'unknown')",
            supply.condition()
        );
        let each = Vec::from_iter(sources.iter().map(|source| values![catalogue.key, *source]));
        self.database.transaction(Access::Append, |database| {
            batch.write(database)?;
            database.execute_each(&update, &each)?;
            summaries::forget_checkpoints(database, Book::DIRECT, Timestamp::default())
        })
    }
}

impl Supply {
    fn condition(self) -> &'static str {
        match self {
            Self::WhereUnknown => "definitions_from = 'unknown'",
            Self::Anew => "definitions_from <> 'request'",
        }
    }
}

/// A relay may give one id to replies of several conversations. A copy of a turn has its input or its
/// time, so one that has neither is another turn, and gets an id of its own.
fn part_namesakes(turns: &mut [NumberedEvent], database: &mut Database) -> Result<()> {
    let mut known = booked::turns(turns.iter().map(NumberedEvent::id), database)?;
    for entry in turns {
        let Event::Observed { turn, .. } = &entry.event else { continue };
        let own = BookedTurn {
            sequence: entry.sequence,
            conversation: turn.conversation,
            ended: turn.ended,
            input: turn.request.usage.map(|usage| usage.input),
        };
        let first = known.entry(entry.id()).or_insert(own.clone());
        if first.conversation != own.conversation
            && first.input != own.input
            && first.ended != own.ended
        {
            entry.sequence = Key::of(&("namesake", entry.sequence, own.input)).0;
        }
    }
    Ok(())
}
