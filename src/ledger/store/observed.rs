//! The ledger's observed turns.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::Ledger;
use super::columns::{StoredCall, StoredCarried, from_json, to_json};
use super::filter::Filter;
use super::rows::{FixedPartsRow, ObservedRow};
use super::surfaces::Surfaces;
use super::write::{Batch, NumberedEvent};
use crate::account::{
    CallIdentity, CarriedCalls, ConversationKind, DefinitionsFrom, FixedParts, Key, MadeIn,
    Observed, PLAUSIBLE_RATIO, Prediction, ReportKind, RequestFacts, SeenBy, SeenCall, Target,
    TurnSource,
};
use crate::hosts::programs::Program;
use crate::ledger::sql::{Access, Database, Result, record, values};
use crate::mcp::protocol::Json;
use crate::model::usage::ProviderUsage;

const OF_COPY: u64 = 2;
/// In a smaller request, the provider's fixed overhead outweighs the difference between tokenizers.
const SMALLEST_TELLING_REQUEST: u64 = 2000;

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

impl<'a> Batch<'a> {
    pub(super) fn add_observed(&mut self, entry: &NumberedEvent, turn: &'a Observed) {
        self.surfaces.insert(turn.surface.key, &turn.surface);
        let (&NumberedEvent { writer, sequence, .. }, request) = (entry, &turn.request);
        let carried = StoredCarried::column(turn.carried.iter().map(|it| StoredCarried {
            target: self.key_of(&it.target),
            calls: it.calls,
            arguments: it.arguments,
            results: it.results,
        }));
        let calls = StoredCall::column(turn.calls.iter().map(|it| StoredCall {
            target: self.key_of(&it.target),
            is_own: it.made_in == MadeIn::ThisTurn,
            arguments: it.arguments,
            result: it.result,
            failed: it.failed,
            use_id: it.identity.use_id,
            arguments_digest: it.identity.arguments.map(super::sealed),
        }));
        let programs = Vec::from_iter(turn.calls.iter().map(|it| it.program.as_ref()));
        let fixed = Some(turn.fixed.key).filter(|_| !turn.fixed.parts.is_empty());
        if fixed.is_some_and(|key| self.described.insert(key)) {
            self.rows.add(FixedPartsRow { id: turn.fixed.key, parts: to_json(&turn.fixed.parts) });
        }
        // A sub-agent's log may repeat its parent's turns without saying so.
        let (origin, standing) = match turn.seen_by {
            SeenBy::Tap => (TurnSource::Observed, None),
            SeenBy::Log => (TurnSource::Logged, Some((turn.kind != ConversationKind::Main).into())),
            SeenBy::CopyInLog => (TurnSource::Logged, Some(OF_COPY)),
            SeenBy::Report(kind) => (TurnSource::Reported, Some(kind as u64)),
        };
        self.rows.add(ObservedRow {
            writer,
            sequence,
            source: turn.source,
            conversation: turn.conversation,
            kind: turn.kind.name().to_owned(),
            started: turn.started,
            ended: turn.ended,
            surface: turn.surface.key,
            model: request.model.to_string(),
            host_tools: request.host_tools,
            rest: request.rest,
            counted: request.counted.unwrap_or(0),
            compacted: request.compacted,
            cache_voided: request.cache_voided,
            input: request.usage.map(|it| it.input),
            cache_read: request.usage.map(|it| it.cache_read),
            cache_write: request.usage.map(|it| it.cache_write),
            cache_write_1h: request.usage.map(|it| it.cache_write_1h),
            output: request.usage.map(|it| it.output),
            origin: Some(origin.name().to_owned()),
            standing,
            fullness: standing.map(|_| fullness(turn)),
            reader: self.reader,
            definitions_from: Some(request.definitions_from.name().to_owned()),
            named: Some(turn.is_named),
            unread_parts: request.unread_parts,
            reply_id: turn.reply_id,
            alias: request.alias.as_deref().map(str::to_owned),
            predicted: request.predicted,
            predicted_definitions: Some(request.parts.definitions),
            predicted_texts: Some(request.parts.texts),
            predicted_host_tools: Some(request.parts.host_tools),
            predicted_host_calls: Some(request.parts.host_calls),
            system_changed: Some(request.system_changed),
            changed_servers: request.changed_servers.as_deref().map(|it| it.to_owned().into()),
            carried,
            calls,
            fixed,
            texts: to_json(&turn.texts),
            programs: programs
                .iter()
                .any(Option::is_some)
                .then(|| Json::of(&programs).into_bytes()),
            reply: to_json(&request.reply),
        });
    }
}

/// A sum of things that can only grow as a log does, or when a fork's parent is found.
fn fullness(turn: &Observed) -> u64 {
    let output = turn.request.usage.map_or(0, |usage| usage.output);
    let answered = turn.calls.iter().filter(|call| call.result > 0).count();
    let carried: u64 = turn.carried.iter().map(|it| it.calls).sum();
    let has_definitions = turn.request.definitions_from != DefinitionsFrom::Unknown;
    output + (turn.calls.len() + answered) as u64 + carried + u64::from(has_definitions)
}

/// Whole conversations that were active in the filter's span, in order of time.
pub(super) fn read(
    snapshot: &mut Database,
    filter: &Filter,
    targets: &HashMap<Key, Arc<Target>>,
    surfaces: &mut Surfaces,
) -> Result<Vec<Observed>> {
    let selected = match filter.is_whole {
        true => filter.is_active(),
        false => format!(
            "{} AND conversation IN (SELECT conversation FROM observed WHERE {})",
            filter.in_book,
            filter.is_active()
        ),
    };
    let (mut turns, mut shared, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
    snapshot.each(
        &format!("observed WHERE {selected}"),
        &filter.parameters,
        |row: ObservedRow| {
            shared.push((row.surface, row.fixed));
            match turn(row, targets) {
                Ok(turn) => turns.push(turn),
                Err(error) => outcome = Err(error),
            }
        },
    )?;
    outcome?;
    let mut all_fixed = HashMap::new();
    for (turn, (surface, fixed)) in turns.iter_mut().zip(shared) {
        turn.surface = surfaces.get(snapshot, surface)?;
        turn.fixed = match all_fixed.entry(fixed) {
            Entry::Occupied(known) => Arc::clone(known.get()),
            Entry::Vacant(new) => new.insert(fixed_parts(fixed, snapshot)?).clone(),
        };
    }
    turns.sort_unstable_by_key(|turn| {
        (turn.started, turn.ended, turn.request.usage.map(|it| it.input))
    });
    Ok(turns)
}

fn fixed_parts(key: Option<Key>, snapshot: &mut Database) -> Result<Arc<FixedParts>> {
    let row = snapshot
        .all::<FixedPartsRow>("fixed_parts WHERE id = $1", &values![key])?
        .pop()
        .unwrap_or_default();
    Ok(Arc::new(FixedParts { key: row.id, parts: from_json("parts", &row.parts)? }))
}

/// Without its surface and its fixed parts.
fn turn(row: ObservedRow, targets: &HashMap<Key, Arc<Target>>) -> Result<Observed> {
    let of_tool = |StoredCarried { target, calls, arguments, results }| {
        Some(CarriedCalls { target: targets.get(&target)?.clone(), calls, arguments, results })
    };
    let mut programs = from_json::<Vec<Option<Program>>>("programs", &row.programs)?.into_iter();
    let call = |stored: StoredCall| {
        let program = programs.next().flatten();
        Some(SeenCall {
            target: targets.get(&stored.target)?.clone(),
            identity: CallIdentity { use_id: stored.use_id, arguments: stored.arguments_digest },
            made_in: if stored.is_own { MadeIn::ThisTurn } else { MadeIn::TurnBefore },
            arguments: stored.arguments,
            result: stored.result,
            failed: stored.failed,
            program,
        })
    };
    let parts = Prediction {
        definitions: row.predicted_definitions.unwrap_or(0),
        texts: row.predicted_texts.unwrap_or(0),
        host_tools: row.predicted_host_tools.unwrap_or(0),
        host_calls: row.predicted_host_calls.unwrap_or(0),
    };
    let seen_by = match row.standing {
        None => SeenBy::Tap,
        Some(number) if row.origin.as_deref() == Some(TurnSource::Reported.name()) => {
            SeenBy::Report(ReportKind::of_number(number))
        }
        Some(OF_COPY) => SeenBy::CopyInLog,
        Some(_) => SeenBy::Log,
    };
    Ok(Observed {
        source: row.source,
        conversation: row.conversation,
        is_named: row.named.unwrap_or(false),
        kind: ConversationKind::parse(&row.kind),
        seen_by,
        reply_id: row.reply_id,
        started: row.started,
        ended: row.ended,
        surface: Arc::default(),
        fixed: Arc::default(),
        texts: from_json("texts", &row.texts)?,
        carried: StoredCarried::all_in(&row.carried)?.into_iter().filter_map(of_tool).collect(),
        calls: StoredCall::all_in(&row.calls)?.into_iter().filter_map(call).collect(),
        request: RequestFacts {
            parts,
            reply: from_json("reply", &row.reply)?,
            model: row.model.into(),
            alias: row.alias.map(Into::into),
            host_tools: row.host_tools,
            rest: row.rest,
            counted: seen_by.shows_whole_request().then_some(row.counted),
            definitions_from: row
                .definitions_from
                .as_deref()
                .map(DefinitionsFrom::parse)
                .unwrap_or_default(),
            predicted: row.predicted,
            unread_parts: row.unread_parts,
            compacted: row.compacted,
            cache_voided: row.cache_voided,
            changed_servers: row.changed_servers.map(|it| String::from_utf8_lossy(&it).into()),
            system_changed: row.system_changed.unwrap_or(false),
            usage: row.input.map(|input| ProviderUsage {
                input,
                cache_read: row.cache_read.unwrap_or(0),
                cache_write: row.cache_write.unwrap_or(0),
                cache_write_1h: row.cache_write_1h.unwrap_or(0),
                output: row.output.unwrap_or(0),
            }),
        },
    })
}

impl Ledger {
    /// The most recently used model first. Only large requests that were read whole tell a ratio.
    /// Side requests have no tools, and so another one.
    pub fn ratios(&mut self, tokenizer: &str) -> Result<Vec<Ratio>> {
        record!(Sums { model: String, host: String, billed: u64, ours: u64, turns: u64 });
        let (least, most) = PLAUSIBLE_RATIO.into_inner();
        let from = format!(
            "(SELECT observed.model, host, CAST(sum(input) AS BIGINT) AS billed,
                     CAST(sum(counted) AS BIGINT) AS ours, count(*) AS turns, max(started) AS latest
              FROM observed JOIN sources ON sources.id = source
              WHERE standing IS NULL AND tokenizer = $1 AND kind <> 'side' AND coalesce(unread_parts, 0) = 0
                AND counted >= {SMALLEST_TELLING_REQUEST} AND input BETWEEN {least} * counted AND {most} * counted
              GROUP BY observed.model, host) AS sums ORDER BY latest DESC"
        );
        let mut models = indexmap::IndexMap::<String, Sums>::new();
        self.database.transaction(Access::Read, |snapshot| {
            snapshot.each(&from, &values![tokenizer], |row: Sums| {
                match models.get_mut(&row.model) {
                    Some(sums) => {
                        sums.billed += row.billed;
                        sums.ours += row.ours;
                        sums.turns += row.turns;
                    }
                    None => drop(models.insert(row.model.clone(), row)),
                }
            })
        })?;
        let ratio = |Sums { model, host, billed, ours, turns }| Ratio {
            model,
            host,
            turns,
            ratio: billed as f64 / ours as f64,
        };
        Ok(models.into_values().map(ratio).collect())
    }
}
