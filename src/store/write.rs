//! Appending events. The SQL is plain enough for any engine, and writing twice changes nothing.

use std::collections::HashSet;

use rusqlite::{Params, Transaction, TransactionBehavior};

use super::{Ledger, StoreError};
use crate::tax::{Call, Event, Key, Source, SurfaceCost, Target};

/// An event, with the place that its writer gave it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub writer: Key,
    pub sequence: i64,
    pub event: Event,
}

pub(super) struct Batch<'a> {
    transaction: Transaction<'a>,
    /// Sources, targets and conversations that this batch has written already.
    described: HashSet<Key>,
}

impl Ledger {
    /// Writes all of `entries` or none.
    pub fn append(&mut self, entries: &[Entry]) -> Result<(), StoreError> {
        let transaction =
            self.0.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut batch = Batch { transaction, described: HashSet::new() };
        for entry in entries {
            batch.add(entry)?;
        }
        Ok(batch.transaction.commit()?)
    }
}

impl Batch<'_> {
    fn add(&mut self, entry: &Entry) -> rusqlite::Result<()> {
        match &entry.event {
            Event::Served { source, served } => {
                self.add_source(source)?;
                if let Some(surface) = &served.surface {
                    self.add_surface(surface)?;
                }
                let surface = served.surface.as_ref().map(|surface| surface.key.0);
                self.insert(
                    "served (writer, sequence, at, source, server_set, surface)",
                    (
                        entry.writer.0,
                        entry.sequence,
                        served.at.0,
                        served.source.0,
                        served.server_set.0,
                        surface,
                    ),
                )?;
            }
            Event::Call { source, target, conversation, call } => {
                self.add_source(source)?;
                self.add_target(call.target, target)?;
                if let Some((key, name)) = call.conversation.zip(conversation.as_ref()) {
                    self.add_conversation(key, name)?;
                }
                self.add_call(entry, call)?;
            }
            Event::Observed { source, conversation, turn } => {
                self.add_source(source)?;
                self.add_conversation(turn.conversation, conversation)?;
                self.add_observed(entry, turn)?;
            }
        }
        Ok(())
    }

    fn add_call(&self, entry: &Entry, call: &Call) -> rusqlite::Result<bool> {
        self.insert(
            "calls (writer, sequence, source, target, conversation, turn, started, ended, \
                    arguments, raw, delivered, failed, estimated, overhead, unfiltered, doubled)",
            (
                entry.writer.0,
                entry.sequence,
                call.source.0,
                call.target.0,
                call.conversation.map(|key| key.0),
                call.turn,
                call.started.0,
                call.ended.0,
                call.arguments as i64,
                call.raw as i64,
                call.delivered as i64,
                call.failed,
                call.estimated,
                call.overhead as i64,
                call.unfiltered as i64,
                call.is_doubled,
            ),
        )
    }

    pub(super) fn add_target(&mut self, key: Key, target: &Target) -> rusqlite::Result<Key> {
        if self.described.insert(key) {
            self.insert(
                "targets (id, server, kind, name)",
                (key.0, &target.server, target.kind.name(), &target.name),
            )?;
        }
        Ok(key)
    }

    fn add_conversation(&mut self, key: Key, name: &str) -> rusqlite::Result<()> {
        if self.described.insert(key) {
            self.insert("conversations (id, name)", (key.0, name))?;
        }
        Ok(())
    }

    fn add_source(&mut self, source: &Source) -> rusqlite::Result<()> {
        if self.described.insert(source.key) {
            let (gap, idle) =
                (source.turn_gap.as_millis() as i64, source.conversation_idle.as_millis() as i64);
            self.insert(
                "sources (id, host, tokenizer, turn_gap_ms, conversation_idle_ms)",
                (source.key.0, &source.host, &source.tokenizer, gap, idle),
            )?;
        }
        Ok(())
    }

    pub(super) fn add_surface(&self, surface: &SurfaceCost) -> rusqlite::Result<()> {
        let id = surface.key.0;
        let [definitions, instructions, always_on, deferred, search] = [
            surface.definitions,
            surface.instructions,
            surface.always_on,
            surface.deferred,
            surface.search,
        ]
        .map(u64::cast_signed);
        let row = (
            id,
            &surface.mode,
            definitions,
            instructions,
            always_on,
            deferred,
            search,
            &surface.profile,
        );
        if !self.insert(
            "surfaces (id, mode, definitions, instructions, always_on, deferred, search, profile)",
            row,
        )? {
            return Ok(());
        }
        for server in &surface.servers {
            self.insert(
                "surface_servers (surface, server, instructions)",
                (id, &server.name, server.instructions as i64),
            )?;
        }
        for tool in &surface.tools {
            let row = (id, &tool.server, &tool.name, tool.enabled, tool.tokens as i64);
            self.insert("surface_tools (surface, server, tool, enabled, tokens)", row)?;
        }
        Ok(())
    }

    /// Whether the row was new.
    pub(super) fn insert(
        &self,
        table_and_columns: &'static str,
        row: impl Params,
    ) -> rusqlite::Result<bool> {
        let more_values = ", ?".repeat(table_and_columns.matches(',').count());
        let sql = format!(
            "INSERT INTO {table_and_columns} VALUES (?{more_values}) ON CONFLICT DO NOTHING"
        );
        Ok(self.transaction.prepare_cached(&sql)?.execute(row)? > 0)
    }
}
