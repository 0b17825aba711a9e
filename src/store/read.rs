//! Reading events back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, Params, Row};

use super::{Ledger, StoreError};
use crate::tax::{
    Call, CallKind, Key, Observed, Served, ServerCost, Source, SurfaceCost, Target, Timeline,
    Timestamp, ToolCost,
};

/// A consistent snapshot of the ledger.
#[derive(Debug, Default)]
pub struct History {
    pub sources: HashMap<Key, Source>,
    pub targets: HashMap<Key, Target>,
    /// The names of declared conversations.
    pub conversations: HashMap<Key, String>,
    pub timeline: Timeline,
    pub calls: Vec<Call>,
    /// In order of time.
    pub observed: Vec<Observed>,
}

impl Ledger {
    /// The calls of every source and conversation that was active at or after `since`. Their
    /// earlier calls come too, because later turns still pay for them.
    pub fn history(&mut self, since: Timestamp) -> Result<History, StoreError> {
        let snapshot = self.0.connection.transaction()?;
        let mut history = History::default();
        each(
            &snapshot,
            "SELECT id, host, tokenizer, turn_gap_ms, conversation_idle_ms FROM sources",
            [],
            |row| {
                let (turn_gap, conversation_idle) =
                    (Duration::from_millis(count(row, 3)?), Duration::from_millis(count(row, 4)?));
                let source = Source {
                    key: key(row, 0)?,
                    host: row.get(1)?,
                    tokenizer: row.get(2)?,
                    turn_gap,
                    conversation_idle,
                };
                history.sources.insert(source.key, source);
                Ok(())
            },
        )?;
        each(&snapshot, "SELECT id, server, kind, name FROM targets", [], |row| {
            let kind = CallKind::parse(&row.get::<_, String>(2)?).unwrap_or(CallKind::Tool);
            history
                .targets
                .insert(key(row, 0)?, Target { server: row.get(1)?, kind, name: row.get(3)? });
            Ok(())
        })?;
        each(&snapshot, "SELECT id, name FROM conversations", [], |row| {
            history.conversations.insert(key(row, 0)?, row.get(1)?);
            Ok(())
        })?;
        let surfaces = surfaces(&snapshot)?;
        each(
            &snapshot,
            "SELECT at, source, server_set, surface FROM served ORDER BY at, sequence",
            [],
            |row| {
                let surface =
                    row.get::<_, Option<i64>>(3)?.and_then(|id| surfaces.get(&Key(id)).cloned());
                history.timeline.insert(Served {
                    at: Timestamp(row.get(0)?),
                    source: key(row, 1)?,
                    server_set: key(row, 2)?,
                    surface,
                });
                Ok(())
            },
        )?;
        history.calls = calls(&snapshot, since, &history.targets)?;
        history.observed = super::observed::read(&snapshot, since, &surfaces, &history.targets)?;
        Ok(history)
    }
}

fn calls(
    snapshot: &Connection,
    since: Timestamp,
    targets: &HashMap<Key, Target>,
) -> rusqlite::Result<Vec<Call>> {
    let sql = "SELECT source, target, conversation, turn, started, ended, arguments, raw, delivered, failed, estimated, overhead,
                      coalesce(unfiltered, raw), doubled
               FROM calls
               WHERE ended >= $1 OR coalesce(conversation, source) IN
                   (SELECT coalesce(conversation, source) FROM calls WHERE ended >= $1)";
    let mut calls = Vec::new();
    each(snapshot, sql, [since.0], |row| {
        calls.push(Call {
            source: key(row, 0)?,
            target: key(row, 1)?,
            kind: targets.get(&key(row, 1)?).map(|target| target.kind).unwrap_or_default(),
            conversation: row.get::<_, Option<i64>>(2)?.map(Key),
            turn: row.get(3)?,
            started: Timestamp(row.get(4)?),
            ended: Timestamp(row.get(5)?),
            arguments: count(row, 6)?,
            raw: count(row, 7)?,
            delivered: count(row, 8)?,
            failed: row.get(9)?,
            estimated: row.get(10)?,
            overhead: count(row, 11)?,
            unfiltered: count(row, 12)?,
            is_doubled: row.get(13)?,
        });
        Ok(())
    })?;
    Ok(calls)
}

fn surfaces(snapshot: &Connection) -> rusqlite::Result<HashMap<Key, Arc<SurfaceCost>>> {
    let mut surfaces: HashMap<Key, SurfaceCost> = HashMap::new();
    let sql = "SELECT id, mode, definitions, instructions,
                      coalesce(always_on, definitions + instructions), coalesce(deferred, 0), coalesce(search, 0), profile
               FROM surfaces";
    each(snapshot, sql, [], |row| {
        let surface = surfaces.entry(key(row, 0)?).or_default();
        (surface.key, surface.mode, surface.profile) = (key(row, 0)?, row.get(1)?, row.get(7)?);
        (surface.definitions, surface.instructions) = (count(row, 2)?, count(row, 3)?);
        (surface.always_on, surface.deferred, surface.search) =
            (count(row, 4)?, count(row, 5)?, count(row, 6)?);
        Ok(())
    })?;
    each(snapshot, "SELECT surface, server, instructions FROM surface_servers", [], |row| {
        let server = ServerCost { name: row.get(1)?, instructions: count(row, 2)? };
        surfaces.entry(key(row, 0)?).or_default().servers.push(server);
        Ok(())
    })?;
    each(
        snapshot,
        "SELECT surface, server, tool, enabled, tokens FROM surface_tools ORDER BY surface, server IN ('(ctxtax)', '(skills)'), server, tool",
        [],
        |row| {
            let tool = ToolCost {
                server: row.get(1)?,
                name: row.get(2)?,
                enabled: row.get(3)?,
                tokens: count(row, 4)?,
            };
            surfaces.entry(key(row, 0)?).or_default().tools.push(tool);
            Ok(())
        },
    )?;
    Ok(surfaces.into_iter().map(|(key, surface)| (key, Arc::new(surface))).collect())
}

pub(super) fn each(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    mut visit: impl FnMut(&Row) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    let mut statement = connection.prepare(sql)?;
    let mut rows = statement.query(params)?;
    while let Some(row) = rows.next()? {
        visit(row)?;
    }
    Ok(())
}

pub(super) fn key(row: &Row, column: usize) -> rusqlite::Result<Key> {
    row.get(column).map(Key)
}

pub(super) fn count(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}
