//! Reading events back.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::filter::Filter;
use super::rows::{CallRow, ConversationRow, ServedRow, SourceRow, TargetRow};
use super::surfaces::Surfaces;
use super::{Book, Ledger, books, observed};
use crate::account::{
    CallIdentity, CallKind, CallRecord, Delivery, Key, MadeCall, Observed, Route, Served, Source,
    Target, Timeline,
};
use crate::hosts::files::HostKind;
use crate::ledger::sql::{Access, Database, Result, record};
use crate::plumbing::time::Timestamp;
use crate::settings::config::{Affiliation, Assignment};

/// A consistent snapshot of one book, or of a part of it.
#[derive(Debug, Default)]
pub struct History {
    pub book: Book,
    pub sources: HashMap<Key, Source>,
    pub targets: HashMap<Key, Arc<Target>>,
    /// The names of declared conversations.
    pub conversations: HashMap<Key, String>,
    pub timeline: Timeline,
    pub calls: Vec<CallRecord>,
    /// In order of time.
    pub observed: Vec<Observed>,
}

/// How many starts of a host were given to one arm of a trial.
#[derive(Clone)]
pub struct TrialArm {
    pub assignment: Assignment,
    pub team: Option<String>,
    pub starts: u64,
    /// From its first start to its proxies' last change.
    pub span: Range<Timestamp>,
}

impl History {
    /// The call with its target, unless the ledger has lost that.
    pub fn made(&self, call: &CallRecord) -> Option<MadeCall> {
        Some(MadeCall { target: self.targets.get(&call.target)?.clone(), record: *call })
    }
}

impl Ledger {
    /// The events that ended in `span`, and all the others of the conversations that they name, because later turns
    /// still pay for earlier ones.
    pub fn history(&mut self, book: Book, span: &Range<Timestamp>) -> Result<History> {
        let mut surfaces = Surfaces::sharing(std::mem::take(&mut self.surfaces));
        let read =
            self.database.transaction(Access::Read, |it| history(it, book, span, &mut surfaces));
        self.surfaces = surfaces.into_shared();
        read
    }

    /// The tokenizer of the latest surface or observed turn. In a fleet, the one that most users have.
    pub fn usual_tokenizer(&mut self) -> Result<Option<String>> {
        record!(Chosen { tokenizer: String });
        let latest = "(SELECT source, at FROM served UNION ALL SELECT source, ended FROM observed
                       WHERE ended = (SELECT max(ended) FROM observed)) AS seen
                      JOIN sources ON sources.id = source ORDER BY at DESC LIMIT 1";
        let commonest = "(SELECT DISTINCT tokenizer, book FROM sources) AS used
                         GROUP BY tokenizer ORDER BY count(*) DESC, tokenizer DESC LIMIT 1";
        self.database.transaction(Access::Read, |snapshot| {
            let from = if books::has_pushers(snapshot)? { commonest } else { latest };
            Ok(snapshot.all::<Chosen>(from, &[])?.pop().map(|row| row.tokenizer))
        })
    }

    /// Of every trial, and for each team apart.
    pub fn trial_arms(&mut self) -> Result<Vec<TrialArm>> {
        record!(TrialRow { trial: String, arm: String, per_mille: u32, team: Option<String>, starts: u64, began: Timestamp, last: Timestamp });
        let from = "(SELECT trial, arm, per_mille, team, count(DISTINCT coalesce(drawn_start, id)) AS starts, min(began) AS began, max(last) AS last
                     FROM sources JOIN (SELECT source, min(at) AS began, max(at) AS last FROM served
                                        WHERE source IN (SELECT id FROM sources WHERE trial IS NOT NULL) GROUP BY source) AS spans
                     ON source = id GROUP BY trial, arm, per_mille, team) AS arms ORDER BY trial, arm";
        let rows = self.database.transaction(Access::Read, |it| it.all(from, &[]))?;
        let arm = |TrialRow { trial, arm, per_mille, team, starts, began, last }| TrialArm {
            assignment: Assignment { trial, arm, per_mille },
            team,
            starts,
            span: began..last,
        };
        Ok(rows.into_iter().map(arm).collect())
    }
}

pub fn targets(snapshot: &mut Database) -> Result<HashMap<Key, Arc<Target>>> {
    let entry = |TargetRow { id, server, kind, name }| {
        (id, Arc::new(Target { server, kind: CallKind::parse(&kind).unwrap_or_default(), name }))
    };
    Ok(snapshot.all("targets", &[])?.into_iter().map(entry).collect())
}

fn history(
    snapshot: &mut Database,
    book: Book,
    span: &Range<Timestamp>,
    surfaces: &mut Surfaces,
) -> Result<History> {
    let filter = Filter::new(snapshot, book, span)?;
    let Filter { in_book, parameters, .. } = &filter;
    let mut history = History { book, ..History::default() };
    snapshot.each("sources WHERE book = $1", &parameters[..1], |row: SourceRow| {
        let assignment = row.trial.zip(row.arm).map(|(trial, arm)| Assignment {
            trial,
            arm,
            per_mille: row.per_mille.unwrap_or_default(),
        });
        let source = Source {
            key: row.id,
            host: HostKind::usual_name(&row.host).to_owned(),
            model: row.model,
            tokenizer: row.tokenizer,
            turn_gap: Duration::from_millis(row.turn_gap_ms),
            conversation_idle: Duration::from_millis(row.conversation_idle_ms),
            affiliation: Affiliation {
                team: row.team,
                user: row.user_name,
                project: row.project,
                service: row.service,
                machine: row.machine,
            },
            assignment,
            first_conversation: row.first_conversation,
            drawn_start: row.drawn_start,
        };
        history.sources.insert(source.key, source);
    })?;
    history.targets = targets(snapshot)?;
    let named = format!(
        "conversations WHERE id IN (SELECT conversation FROM calls WHERE {0} UNION SELECT conversation FROM observed WHERE {0})",
        filter.is_active()
    );
    snapshot.each(&named, parameters, |ConversationRow { id, name }| {
        history.conversations.insert(id, name);
    })?;
    history.calls = calls(snapshot, &filter, &history.targets)?;
    history.observed = observed::read(snapshot, &filter, &history.targets, surfaces)?;
    let mut served: Vec<ServedRow> =
        snapshot.all(&format!("served WHERE {in_book} ORDER BY at, sequence"), &parameters[..1])?;
    let lately = span.start.minus(Timeline::BELIEVED_OPEN)..span.end;
    let callers =
        history.calls.chunk_by(|first, next| first.source == next.source).map(|run| run[0].source);
    let connected = served.iter().filter(|row| lately.contains(&row.at)).map(|row| row.source);
    let wanted: HashSet<_> = callers.chain(connected).collect();
    served.retain(|row| wanted.contains(&row.source));
    for row in served {
        let loaded = row.loaded.and_then(|key| history.targets.get(&key));
        history.timeline.insert(Served {
            at: row.at,
            source: row.source,
            server_set: row.server_set,
            surface: row.surface.map(|key| surfaces.get(snapshot, key)).transpose()?,
            loaded: loaded.map(|target| Target::clone(target)),
        });
    }
    Ok(history)
}

fn calls(
    snapshot: &mut Database,
    filter: &Filter,
    targets: &HashMap<Key, Arc<Target>>,
) -> Result<Vec<CallRecord>> {
    let mut calls = Vec::new();
    let add = |row: CallRow| {
        calls.push(CallRecord {
            source: row.source,
            target: row.target,
            kind: targets.get(&row.target).map(|target| target.kind).unwrap_or_default(),
            conversation: row.conversation,
            turn: row.turn,
            started: row.started,
            ended: row.ended,
            arguments: row.arguments,
            raw: row.raw,
            delivered: row.delivered,
            failed: row.failed,
            estimated: row.estimated,
            overhead: row.overhead,
            unfiltered: row.unfiltered.unwrap_or(row.raw),
            is_doubled: row.doubled,
            route: row.route.as_deref().and_then(Route::parse).unwrap_or_default(),
            delivery: row.delivery.as_deref().and_then(Delivery::parse).unwrap_or_default(),
            link: row.link,
            identity: CallIdentity { use_id: row.use_id, arguments: row.arguments_digest },
            argument_count: row.argument_count,
        });
    };
    let (in_book, is_active) = (filter.in_book, filter.is_active());
    // A source that declares nothing may have been in use for years, so only its calls in the span are read.
    let from = match filter.is_whole {
        true => format!("calls WHERE {is_active}"),
        // Adding 0 stops SQLite from choosing the index of ends over that of owners.
        false => format!(
            "(SELECT * FROM calls WHERE {is_active} UNION ALL
              SELECT * FROM calls WHERE {in_book} AND ended + 0 NOT BETWEEN $2 AND $3 AND coalesce(conversation, source) IN
                  (SELECT coalesce(conversation, source) FROM calls WHERE {is_active} AND coalesce(conversation, turn) IS NOT NULL)) AS chosen"
        ),
    };
    snapshot.each(&from, &filter.parameters, add)?;
    Ok(calls)
}
