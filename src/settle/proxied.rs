//! Conversations that only the proxy saw: sorting its calls into them, and into turns.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::contents::{Contents, Use};
use super::scale::Scale;
use crate::account::{
    CallRecord, CallsByTurn, CarriedCalls, Crowding, MadeCall, Source, Target, Turn, TurnSource,
};
use crate::ledger::store::History;
use crate::plumbing::ids;
use crate::plumbing::time::Timestamp;

/// The calls of one conversation, in the order that they started. Never empty.
pub struct Proxied<'a> {
    pub id: String,
    pub source: &'a Source,
    pub calls: &'a [CallRecord],
    pub ended: Timestamp,
}

/// Every call's source must be in `history`.
pub(super) fn split<'a>(calls: &'a mut [CallRecord], history: &'a History) -> Vec<Proxied<'a>> {
    calls.sort_unstable_by_key(|call| (call.owner(), call.started));
    let mut groups = Vec::new();
    let mut rest: &[CallRecord] = calls;
    while let Some(first) = rest.first() {
        let source = &history.sources[&first.source];
        let mut ended = first.ended;
        let continues = |call: &&CallRecord| {
            let continues = call.owner() == first.owner()
                && (call.conversation.is_some() || !source.has_gone_idle(ended, call));
            ended = if continues { ended.max(call.ended) } else { ended };
            continues
        };
        let (calls, later) = rest.split_at(1 + rest[1..].iter().take_while(continues).count());
        let declared = first.conversation.and_then(|key| history.conversations.get(&key)).cloned();
        let id = declared.unwrap_or_else(|| {
            ids::digest(format!("{} {}", first.source.0, first.started.0))[..12].to_owned()
        });
        groups.push(Proxied { id, source, calls, ended });
        rest = later;
    }

    groups
}

impl Proxied<'_> {
    pub(super) fn turns(
        &self,
        history: &History,
        turn_gap: Option<Duration>,
    ) -> (TurnSource, Vec<Turn>) {
        let mut crowding = Crowding::default();
        self.calls.iter().for_each(|call| crowding.add(self.source, call));
        if crowding.is_crowded() {
            // It only holds the calls, and is counted as no turn.
            let made = self.calls.iter().filter_map(|call| history.made(call)).collect();
            return (
                TurnSource::Interleaved,
                vec![Turn { made, at: Some(self.calls[0].started), ..Turn::default() }],
            );
        }
        let mut by_turn = CallsByTurn::new(turn_gap.unwrap_or(self.source.turn_gap));
        self.calls.iter().for_each(|call| by_turn.add(call));
        let (mut turns, turn_of) = (by_turn.turns(&history.timeline), by_turn.turn_finder());
        for call in self.calls {
            turns[turn_of(call)].made.extend(history.made(call));
        }
        let mut at = self.calls[0].started;
        for turn in &mut turns {
            at = turn.made.first().map_or(at, |call| call.record.started);
            turn.at = Some(at);
        }
        (by_turn.turn_source(), turns)
    }
}

/// Of billed turns that only a proxy saw, one after another.
#[derive(Default)]
pub(super) struct Carrying(IndexMap<Arc<Target>, CarriedCalls>);

impl Carrying {
    pub(super) fn contents(&mut self, turn: &Turn) -> Contents<'static> {
        let carried = self.0.values().cloned().collect();
        for MadeCall { target, record } in &turn.made {
            let sum = self.0.entry(target.clone()).or_insert_with(|| CarriedCalls::none_of(target));
            sum.arguments += record.arguments;
            sum.results += record.delivered;
        }
        let scale = Scale {
            tax: turn.request.ratios,
            host_tools: 1.0,
            host_calls: 1.0,
            of_results: 1.0,
            is_exact: false,
        };
        Contents {
            surfaces: turn.surfaces.clone(),
            carried,
            entering: Vec::new(),
            seen: None,
            before: None,
            scale,
        }
    }
}

pub(super) fn uses(turns: &[Turn]) -> Vec<Use> {
    let made = turns
        .iter()
        .enumerate()
        .flat_map(|(place, turn)| turn.made.iter().map(move |call| (place, call)));
    made.map(|(place, call)| Use::of_record(place, call.target.clone(), &call.record)).collect()
}
