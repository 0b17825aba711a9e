//! How far each of the hosts' logs has been read.

use std::collections::HashMap;

use bytes::Bytes;

use super::booked::{self, Arrival};
use super::columns::from_json;
use super::rows::ImportRow;
use super::tables::IMPORTS;
use super::write::{Batch, NumberedEvent};
use super::{Ledger, marks, prune, push};
use crate::account::{Event, Key, ReplyFacts, SurfaceCost};
use crate::ledger::sql::{Access, Database, Result, record, values};
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;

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
        self.database.transaction(Access::Append, |database| {
            database.prefer_indexes()?;
            importer
                .machine
                .iter()
                .try_for_each(|it| push::drop_pushed(&mut turns, it, database))?;
            write_once(&mut turns, importer.readers_version, database)?;

            database.execute_each(&IMPORTS.insert(), &rows).map(drop)
        })
    }

    /// Removes the unlogged requests that `log` has given this conversation. If it had any, the log counts as unread.
    pub fn drop_unlogged(&mut self, importer: Key, log: Key, conversation: Key) -> Result<bool> {
        record!(SideTurn { writer: Key, sequence: i64, source: Key, ended: Timestamp, reply: Option<Bytes> });
        let from = "observed WHERE source = (SELECT source FROM imports WHERE importer = $1 AND log = $2) AND conversation = $3";
        self.database.transaction(Access::Append, |database| {
            let (mut touched, mut ids) = (marks::Touched::default(), Vec::new());
            for turn in database.all::<SideTurn>(from, &values![importer, log, conversation])? {
                if from_json::<ReplyFacts>("reply", &turn.reply)?.is_unlogged {
                    touched.add(turn.source, turn.ended, turn.ended);
                    ids.push(values![turn.writer, turn.sequence]);
                }
            }
            if ids.is_empty() {
                return Ok(false);
            }
            database
                .execute_each("DELETE FROM observed WHERE writer = $1 AND sequence = $2", &ids)?;
            database.execute(
                "UPDATE imports SET stamp = NULL, state = NULL WHERE importer = $1 AND log = $2",
                values![importer, log],
            )?;
            touched.write(database).map(|()| true)
        })
    }

    /// Gives how many were left out, because the ledger was pruned past them.
    pub fn append_reported(
        &mut self,
        mut events: Vec<NumberedEvent>,
        readers_version: u32,
    ) -> Result<u64> {
        self.database.transaction(Access::Append, |database| {
            database.prefer_indexes()?;
            let (all, cut) = (events.len(), prune::pruned_until(None, database)?);
            events.retain(
                |it| matches!(&it.event, Event::Observed { turn, .. } if turn.ended >= cut),
            );
            write_once(&mut events, readers_version, database)?;
            Ok((all - events.len()) as u64)
        })
    }

    pub fn logged_turns(&mut self) -> Result<u64> {
        let count =
            "SELECT count(*) FROM observed WHERE standing IS NOT NULL AND input IS NOT NULL";
        self.database.transaction(Access::Read, |it| it.integer(count, &[])).map(i64::unsigned_abs)
    }

    /// The sources of this host that have turns for `supply`, and whose work each is.
    pub fn sources_to_supply(
        &mut self,
        host: &str,
        supply: Supply,
    ) -> Result<HashMap<Key, Affiliation>> {
        record!(Lacking { id: Key, team: Option<String>, user_name: Option<String>, project: Option<String> });
        let from = format!(
            "sources WHERE host = $1 AND EXISTS (SELECT 1 FROM observed WHERE source = sources.id AND {})",
            supply.condition()
        );
        let rows = self.database.transaction(Access::Read, |it| it.all(&from, &values![host]))?;
        let entry = |Lacking { id, team, user_name, project }| {
            (id, Affiliation { team, user: user_name, project, ..Affiliation::default() })
        };
        Ok(rows.into_iter().map(entry).collect())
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
            for parameters in each {
                let source = parameters[1].clone();
                if database.execute(&update, parameters)? > 0 {
                    marks::mark_sources("id = $1", vec![source], database)?;
                }
            }
            Ok(())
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

fn write_once(
    turns: &mut [NumberedEvent],
    readers_version: u32,
    database: &mut Database,
) -> Result<()> {
    booked::part_namesakes(turns.iter_mut().filter_map(arrival).collect(), database)?;
    let mut batch = Batch::default();
    batch.reader = Some(readers_version);
    turns.iter().for_each(|turn| batch.add(turn));
    batch.write(database)
}

fn arrival(entry: &mut NumberedEvent) -> Option<Arrival<'_>> {
    let Event::Observed { turn, .. } = &entry.event else { return None };
    Some(Arrival {
        writer: entry.writer,
        sequence: &mut entry.sequence,
        source: turn.source,
        conversation: turn.conversation,
        ended: turn.ended,
        input: turn.request.usage.map(|usage| usage.input),
    })
}
