//! Packing the events that a dashboard lacks.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::{FORMAT_VERSION, Parcel, Receipt, Unread, WholeSurface, receipts};
use crate::account::Key;
use crate::ledger::sql::{Access, Database, Result, values};
use crate::ledger::store::columns::{StoredCall, StoredCarried};
use crate::ledger::store::rows::{CallRow, ObservedRow, ServedRow, SurfaceRow};
use crate::ledger::store::tables::{EVENTS, Stored};
use crate::ledger::store::{Ledger, sealed};
use crate::mcp::protocol::Json;
use crate::plumbing::time::Timestamp;

/// What a gateway or telemetry reported is of other people, and would be booked as the sender's.
const IS_OWN: &str = "coalesce(origin, '') <> 'reported'";

/// How far a push has come in each table.
#[derive(Clone, Copy)]
pub struct Cursor {
    /// A digest of the dashboard's address.
    destination: Key,
    served: Position,
    turns: Position,
    calls: Position,
}

/// Where the last row that was sent stands.
#[derive(Clone, Copy)]
struct Position {
    time: Timestamp,
    writer: Key,
    sequence: i64,
}

impl Cursor {
    /// At the first event that ended from `since` on.
    pub fn new(destination: Key, since: Timestamp) -> Self {
        let before = |time| Position { time, writer: Key(i64::MIN), sequence: i64::MIN };
        // A later call needs the tool list that was served before it.
        Self {
            destination,
            served: before(Timestamp::default()),
            turns: before(since),
            calls: before(since),
        }
    }

    pub fn after(mut self, parcel: &Parcel) -> Self {
        if let Some(&ServedRow { at, writer, sequence, .. }) = parcel.served.last() {
            self.served = Position { time: at, writer, sequence };
        }
        if let Some(&ObservedRow { ended, writer, sequence, .. }) = parcel.turns.last() {
            self.turns = Position { time: ended, writer, sequence };
        }
        if let Some(&CallRow { ended, writer, sequence, .. }) = parcel.calls.last() {
            self.calls = Position { time: ended, writer, sequence };
        }
        self
    }

    fn next<R: Stored>(
        &self,
        snapshot: &mut Database,
        time: &str,
        after: Position,
        most: usize,
    ) -> Result<Vec<R>> {
        let is_own = if R::TABLE == ObservedRow::TABLE { IS_OWN } else { "TRUE" };
        let from = format!(
            "{} WHERE {is_own} AND {time} >= $1 AND ({time}, writer, sequence) > ($1, $2, $3) AND (pushed_to IS NULL OR pushed_to <> $4)
             ORDER BY {time}, writer, sequence LIMIT $5",
            R::TABLE.name
        );
        snapshot.all(
            &from,
            &values![after.time, after.writer, after.sequence, self.destination, most as u64],
        )
    }
}

impl Ledger {
    /// At most so many events. Calls come last, so that they find their turns at the dashboard.
    pub fn next_parcel(&mut self, cursor: &Cursor, most: usize) -> Result<Parcel> {
        let (lost_events, unread) = (self.lost_events()?, self.unread_logs()?);
        let unread = Some(Unread {
            logs: unread.iter().map(|it| it.logs).sum(),
            latest: unread.iter().map(|it| it.latest).max().unwrap_or_default(),
        });
        self.database.transaction(Access::Read, |snapshot| {
            let follows = receipts::last(cursor.destination, snapshot)?;
            let mut parcel = Parcel {
                version: FORMAT_VERSION,
                follows,
                lost_events,
                unread,
                ..Parcel::default()
            };
            parcel.served = cursor.next(snapshot, "at", cursor.served, most)?;
            parcel.turns = cursor.next(snapshot, "ended", cursor.turns, most - parcel.events())?;
            parcel.calls = cursor.next(snapshot, "ended", cursor.calls, most - parcel.events())?;
            parcel.add_what_it_refers_to(snapshot)?;
            Ok(parcel)
        })
    }

    /// A turn that has changed since it was packed stays to be pushed.
    pub fn mark_pushed(
        &mut self,
        parcel: &Parcel,
        cursor: &Cursor,
        receipt: &Receipt,
    ) -> Result<()> {
        let (to, same_row) =
            (cursor.destination, "SET pushed_to = $1 WHERE writer = $2 AND sequence = $3");
        let served: Vec<_> =
            parcel.served.iter().map(|it| values![to, it.writer, it.sequence]).collect();
        let calls: Vec<_> =
            parcel.calls.iter().map(|it| values![to, it.writer, it.sequence]).collect();
        let turn = |it: &ObservedRow| {
            values![
                to,
                it.writer,
                it.sequence,
                it.surface,
                it.conversation,
                it.fullness,
                it.calls.clone(),
                it.input,
                it.reader
            ]
        };
        let same_turn = format!(
            "UPDATE observed {same_row} AND surface = $4 AND conversation = $5
             AND fullness IS NOT DISTINCT FROM $6 AND calls IS NOT DISTINCT FROM $7
             AND input IS NOT DISTINCT FROM $8 AND reader IS NOT DISTINCT FROM $9"
        );
        self.database.transaction(Access::Append, |database| {
            receipts::keep(to, receipt, database)?;
            database.execute_each(&format!("UPDATE calls {same_row}"), &calls)?;
            database.execute_each(&same_turn, &Vec::from_iter(parcel.turns.iter().map(turn)))?;
            database.execute_each(&format!("UPDATE served {same_row}"), &served).map(drop)
        })
    }

    /// If the dashboard has only now begun to take corrections, the logged turns are to be pushed again.
    /// True if there are any.
    pub fn reopen_corrections(&mut self, cursor: &Cursor, receipt: &Receipt) -> Result<bool> {
        let (to, took_none) = (
            values![cursor.destination],
            "SELECT count(*) FROM destinations WHERE id = $1 AND takes_corrections = 0",
        );
        if !receipt.takes_corrections || self.database.integer(took_none, &to)? == 0 {
            return Ok(false);
        }
        let reopen =
            "UPDATE observed SET pushed_to = NULL WHERE pushed_to = $1 AND reader IS NOT NULL";
        Ok(self.database.transaction(Access::Append, |it| it.execute(reopen, to))? > 0)
    }

    pub fn has_pushed(&mut self) -> Result<bool> {
        Ok(self.database.integer("SELECT count(*) FROM destinations", &[])? > 0)
    }

    /// The turns and calls that ended before then, and that no dashboard has as they now stand.
    pub fn unpushed_before(&mut self, cut: Timestamp) -> Result<u64> {
        let count = format!("SELECT (SELECT count(*) FROM calls WHERE ended < $1 AND pushed_to IS NULL)
                          + (SELECT count(*) FROM observed WHERE ended < $1 AND pushed_to IS NULL AND {IS_OWN})");
        self.database
            .transaction(Access::Read, |it| it.integer(&count, &values![cut]))
            .map(i64::unsigned_abs)
    }

    /// So that everything is pushed again.
    pub fn forget_pushes(&mut self) -> Result<()> {
        self.database.transaction(Access::Exclusive, |database| {
            let forget =
                |name| format!("UPDATE {name} SET pushed_to = NULL WHERE pushed_to IS NOT NULL");
            EVENTS.iter().try_for_each(|table| database.run(&forget(table.name)))
        })
    }
}

impl Parcel {
    /// What goes over the wire. A tool list's id is a digest of definitions, which may repeat a server's arguments.
    pub fn to_sealed_json(&self) -> Json {
        let (mut parcel, seal) = (self.clone(), |key: &mut Key| *key = sealed(*key));
        for served in &mut parcel.served {
            served.surface.iter_mut().chain([&mut served.server_set]).for_each(seal);
        }
        parcel.turns.iter_mut().for_each(|turn| seal(&mut turn.surface));
        for WholeSurface { surface, .. } in &mut parcel.surfaces {
            surface.base.iter_mut().chain([&mut surface.id]).for_each(seal);
        }
        Json::of(&parcel)
    }

    fn add_what_it_refers_to(&mut self, snapshot: &mut Database) -> Result<()> {
        let [mut sources, mut targets, mut conversations, mut surfaces]: [BTreeSet<Key>; 4] =
            Default::default();
        for row in &self.served {
            sources.insert(row.source);
            surfaces.extend(row.surface);
            targets.extend(row.loaded);
        }
        for row in &self.turns {
            sources.insert(row.source);
            surfaces.insert(row.surface);
            conversations.insert(row.conversation);
            targets.extend(StoredCarried::all_in(&row.carried)?.iter().map(|it| it.target));
            targets.extend(StoredCall::all_in(&row.calls)?.iter().map(|it| it.target));
        }
        for row in &self.calls {
            sources.insert(row.source);
            targets.insert(row.target);
            conversations.extend(row.conversation);
        }
        self.sources = by_id(&sources, snapshot)?;
        self.fixed_parts = by_id(&self.turns.iter().filter_map(|it| it.fixed).collect(), snapshot)?;
        self.targets = by_id(&targets, snapshot)?;
        self.conversations = by_id(&conversations, snapshot)?;
        let used: Vec<SurfaceRow> = by_id(&surfaces, snapshot)?;
        let bases: Vec<SurfaceRow> =
            by_id(&used.iter().filter_map(|it| it.base).collect(), snapshot)?;
        let each_once: IndexMap<_, _> =
            bases.into_iter().chain(used).map(|it| (it.id, it)).collect();
        for surface in each_once.into_values() {
            let id = values![surface.id];
            self.surfaces.push(WholeSurface {
                surface,
                servers: snapshot.all("surface_servers WHERE surface = $1 ORDER BY server", &id)?,
                tools: snapshot
                    .all("surface_tools WHERE surface = $1 ORDER BY server, tool", &id)?,
                families: snapshot
                    .all("surface_families WHERE surface = $1 ORDER BY family", &id)?,
            });
        }
        Ok(())
    }
}

fn by_id<R: Stored>(ids: &BTreeSet<Key>, snapshot: &mut Database) -> Result<Vec<R>> {
    let (mut rows, from) = (Vec::new(), format!("{} WHERE id = $1", R::TABLE.name));
    ids.iter().try_for_each(|id| snapshot.each(&from, &values![*id], |row| rows.push(row)))?;
    Ok(rows)
}
