//! Appending events.

use std::collections::{HashMap, HashSet};

use super::booked::EventId;
use super::rows::{CallRow, ConversationRow, ServedRow, SourceRow, TargetRow};
use super::tables::Rows;
use super::vitals::Vitals;
use super::{Book, Ledger, surfaces};
use crate::account::{CallRecord, Event, Key, Source, SurfaceCost, Target};
use crate::ledger::sql::{Access, Database, Result};
use crate::settings::config::Affiliation;

/// An event, with the place that its writer gave it.
#[derive(Clone, Debug)]
pub struct NumberedEvent {
    pub writer: Key,
    pub sequence: i64,
    pub event: Event,
}

impl NumberedEvent {
    pub(super) fn id(&self) -> EventId {
        EventId { writer: self.writer, sequence: self.sequence }
    }
}

#[derive(Default)]
pub(super) struct Batch<'a> {
    pub rows: Rows,
    /// The version of the readers, for turns from the hosts' logs.
    pub reader: Option<u32>,
    /// They may have thousands of rows, so they are written only if the ledger lacks them.
    pub surfaces: HashMap<Key, &'a SurfaceCost>,
    /// Sources, targets and conversations that this batch has already.
    pub described: HashSet<Key>,
    target_keys: HashMap<&'a Target, Key>,
}

impl Ledger {
    /// Writes all of it or none.
    pub fn append(
        &mut self,
        entries: &[NumberedEvent],
        vitals: Option<(Key, &Vitals)>,
    ) -> Result<()> {
        let mut batch = Batch::default();
        entries.iter().for_each(|entry| batch.add(entry));
        if let Some((writer, vitals)) = vitals {
            vitals.add_to(writer, &mut batch.rows);
        }
        self.database.transaction(Access::Append, |database| batch.write(database))
    }
}

impl<'a> Batch<'a> {
    pub(super) fn write(mut self, database: &mut Database) -> Result<()> {
        surfaces::add_new(self.surfaces.into_values().collect(), &mut self.rows, database)?;
        self.rows.write(database).map(drop)
    }

    pub(super) fn add(&mut self, entry: &'a NumberedEvent) {
        match &entry.event {
            Event::Served { source, served } => {
                self.add_source(source);
                self.surfaces
                    .extend(served.surface.iter().map(|surface| (surface.key, &**surface)));
                let loaded = served.loaded.as_ref().map(|target| self.key_of(target));
                self.rows.add(ServedRow {
                    writer: entry.writer,
                    sequence: entry.sequence,
                    at: served.at,
                    source: served.source,
                    server_set: served.server_set,
                    surface: served.surface.as_ref().map(|surface| surface.key),
                    loaded,
                });
            }
            Event::Call { source, target, conversation, call } => {
                self.add_source(source);
                self.add_target(call.target, target);
                if let Some((key, name)) = call.conversation.zip(conversation.as_ref()) {
                    self.add_conversation(key, name);
                }
                self.add_call(entry, call);
            }
            Event::Observed { source, conversation, turn } => {
                self.add_source(source);
                self.add_conversation(turn.conversation, conversation);
                self.add_observed(entry, turn);
            }
        }
    }

    fn add_call(&mut self, entry: &NumberedEvent, call: &CallRecord) {
        self.rows.add(CallRow {
            source: call.source,
            target: call.target,
            conversation: call.conversation,
            turn: call.turn,
            started: call.started,
            ended: call.ended,
            arguments: call.arguments,
            raw: call.raw,
            delivered: call.delivered,
            failed: call.failed,
            estimated: call.estimated,
            overhead: call.overhead,
            unfiltered: Some(call.unfiltered),
            doubled: call.is_doubled,
            route: Some(call.route.name().to_owned()),
            delivery: Some(call.delivery.name().to_owned()),
            link: call.link,
            use_id: call.identity.use_id,
            arguments_digest: call.identity.arguments.map(super::sealed),
            argument_count: call.argument_count,
            writer: entry.writer,
            sequence: entry.sequence,
        });
    }

    /// For a row that refers to the target.
    pub(super) fn key_of(&mut self, target: &'a Target) -> Key {
        let key = *self.target_keys.entry(target).or_insert_with(|| target.key());
        self.add_target(key, target);
        key
    }

    fn add_target(&mut self, id: Key, target: &Target) {
        if self.described.insert(id) {
            let Target { server, kind, name } = target.clone();
            self.rows.add(TargetRow { id, server, kind: kind.name().to_owned(), name });
        }
    }

    fn add_conversation(&mut self, id: Key, name: &str) {
        if self.described.insert(id) {
            self.rows.add(ConversationRow { id, name: name.to_owned() });
        }
    }

    fn add_source(&mut self, source: &Source) {
        if self.described.insert(source.key) {
            let Affiliation { team, user, project, service, machine } = source.affiliation.clone();
            let assignment = source.assignment.as_ref();
            self.rows.add(SourceRow {
                id: source.key,
                host: source.host.clone(),
                tokenizer: source.tokenizer.clone(),
                turn_gap_ms: source.turn_gap.as_millis() as u64,
                conversation_idle_ms: source.conversation_idle.as_millis() as u64,
                model: source.model.clone(),
                project,
                trial: assignment.map(|it| it.trial.clone()),
                arm: assignment.map(|it| it.arm.clone()),
                per_mille: assignment.map(|it| it.per_mille),
                first_conversation: source.first_conversation,
                drawn_start: source.drawn_start,
                book: Book::DIRECT.0,
                team,
                user_name: user,
                service,
                machine,
            });
        }
    }
}
