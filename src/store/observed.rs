//! The ledger's observed turns.

use std::collections::HashMap;
use std::sync::Arc;

use rusqlite::{Connection, params};

use super::read::{count, each, key};
use super::write::{Batch, Entry};
use super::{Ledger, StoreError};
use crate::tax::{
    CarriedCalls, ConversationKind, Key, Observed, RequestFacts, SurfaceCost, Target, Timestamp,
    Usage,
};

/// A model's own tokens to each of ours, over the requests observed.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Ratio {
    pub model: String,
    pub ratio: f64,
    pub turns: u64,
    /// The host that used it last.
    #[serde(skip)]
    pub host: String,
}

impl Batch<'_> {
    pub(super) fn add_observed(&mut self, entry: &Entry, turn: &Observed) -> rusqlite::Result<()> {
        self.add_surface(&turn.surface)?;
        let RequestFacts { model, host_tools, rest, counted, usage, compacted, cache_voided } =
            &turn.request;
        let [host_tools, rest, counted] =
            [host_tools, rest, counted].map(|tokens| tokens.cast_signed());
        let figures =
            usage.map(|it| [it.input, it.cache_read, it.cache_write, it.cache_write_1h, it.output]);
        let [input, read, write, write_1h, output] =
            [0, 1, 2, 3, 4].map(|index| figures.map(|all| all[index].cast_signed()));
        self.insert(
            "observed (writer, sequence, source, conversation, kind, started, ended, surface, model, host_tools, \
                       rest, counted, compacted, cache_voided, input, cache_read, cache_write, cache_write_1h, output)",
            params![
                entry.writer.0, entry.sequence, turn.source.0, turn.conversation.0, turn.kind.name(), turn.started.0, turn.ended.0,
                turn.surface.key.0, model, host_tools, rest, counted, compacted, cache_voided, input, read, write, write_1h, output
            ],
        )?;
        for carried in &turn.carried {
            let target = self.add_target(carried.target.key(), &carried.target)?;
            let [calls, arguments, results] =
                [carried.calls, carried.arguments, carried.results].map(u64::cast_signed);
            self.insert(
                "observed_carried (writer, sequence, target, calls, arguments, results)",
                (entry.writer.0, entry.sequence, target.0, calls, arguments, results),
            )?;
        }
        Ok(())
    }
}

/// Whole conversations that were active at or after `since`.
pub(super) fn read(
    snapshot: &Connection,
    since: Timestamp,
    surfaces: &HashMap<Key, Arc<SurfaceCost>>,
    targets: &HashMap<Key, Target>,
) -> rusqlite::Result<Vec<Observed>> {
    const SELECTED: &str = "conversation IN (SELECT conversation FROM observed WHERE ended >= $1)";
    let mut carried: HashMap<(i64, i64), Vec<CarriedCalls>> = HashMap::new();
    let sql = format!(
        "SELECT writer, sequence, target, calls, arguments, results FROM observed_carried JOIN observed USING (writer, sequence) WHERE {SELECTED}"
    );
    each(snapshot, &sql, [since.0], |row| {
        let (calls, arguments, results) = (count(row, 3)?, count(row, 4)?, count(row, 5)?);
        let known = targets.get(&key(row, 2)?).map(|target| CarriedCalls {
            target: target.clone(),
            calls,
            arguments,
            results,
        });
        carried.entry((row.get(0)?, row.get(1)?)).or_default().extend(known);
        Ok(())
    })?;
    let sql = format!(
        "SELECT writer, sequence, source, conversation, kind, started, ended, surface, model, host_tools, rest, counted,
                compacted, cache_voided, input, cache_read, cache_write, cache_write_1h, output
         FROM observed WHERE {SELECTED} ORDER BY started"
    );
    let mut turns = Vec::new();
    each(snapshot, &sql, [since.0], |row| {
        let usage = || {
            let [input, cache_read, cache_write, cache_write_1h, output] =
                [14, 15, 16, 17, 18].map(|column| count(row, column).ok());
            Some(Usage {
                input: input?,
                cache_read: cache_read?,
                cache_write: cache_write?,
                cache_write_1h: cache_write_1h?,
                output: output?,
            })
        };
        turns.push(Observed {
            source: key(row, 2)?,
            conversation: key(row, 3)?,
            kind: ConversationKind::parse(&row.get::<_, String>(4)?),
            started: Timestamp(row.get(5)?),
            ended: Timestamp(row.get(6)?),
            surface: surfaces.get(&key(row, 7)?).cloned().unwrap_or_default(),
            carried: carried.remove(&(row.get(0)?, row.get(1)?)).unwrap_or_default(),
            request: RequestFacts {
                model: row.get(8)?,
                host_tools: count(row, 9)?,
                rest: count(row, 10)?,
                counted: count(row, 11)?,
                compacted: row.get(12)?,
                cache_voided: row.get(13)?,
                usage: usage(),
            },
        });
        Ok(())
    })?;
    Ok(turns)
}

impl Ledger {
    /// The most recently used model first. Side requests have no tools, and so another ratio.
    pub fn ratios(&self, tokenizer: &str) -> Result<Vec<Ratio>, StoreError> {
        // SQLite takes `host` from the row that has the maximum.
        let sql =
            "SELECT model, total(input) / total(counted), count(*), host, max(started) AS latest
                   FROM observed JOIN sources ON sources.id = source
                   WHERE tokenizer = $1 AND input > 0 AND counted > 0 AND kind <> 'side'
                   GROUP BY model ORDER BY latest DESC";
        let mut ratios = Vec::new();
        each(&self.0.connection, sql, [tokenizer], |row| {
            ratios.push(Ratio {
                model: row.get(0)?,
                ratio: row.get(1)?,
                turns: count(row, 2)?,
                host: row.get(3)?,
            });
            Ok(())
        })?;
        Ok(ratios)
    }
}
