//! The turns of a conversation that the tap saw or a host logged. The proxy adds only what those cannot see.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::attribution::{Attribution, Sent};
use super::days::Days;
use super::names::is_same_tool;
use super::scale::{Rounding, Scaler};
use super::twins::SeenTurn;
use crate::account::{
    CallKind, CallRecord, DefinitionsFrom, Key, MadeCall, Observed, RequestFacts, SeenBy, SeenCall,
    SurfaceCost, Target, Turn, TurnSource,
};
use crate::ledger::store::History;
use crate::model::counting::Ratios;
use crate::model::prices::Prices;

pub struct Tapped<'a> {
    pub key: Key,
    pub id: String,
    /// In order. Never empty.
    pub(super) turns: Vec<SeenTurn<'a>>,
    /// The proxies that served it, and the conversations that its calls were declared under there.
    sources: Vec<Key>,
    declared_as: Vec<Key>,
    /// What those proxies booked for it.
    pub calls: Vec<CallRecord>,
}

impl<'a> Tapped<'a> {
    pub(super) fn new(key: Key, turns: Vec<SeenTurn<'a>>, history: &History) -> Self {
        let id = history.conversations.get(&key).cloned().unwrap_or_default();
        Self { key, id, turns, sources: Vec::new(), declared_as: Vec::new(), calls: Vec::new() }
    }

    pub(super) fn first(&self) -> &'a Observed {
        self.turns[0].best
    }

    pub(super) fn last(&self) -> &'a Observed {
        self.turns[self.turns.len() - 1].best
    }

    /// Its first logged turn, or else its first. Only a log knows the project.
    pub(super) fn opening(&self) -> &'a Observed {
        self.turns.iter().find_map(|turn| turn.logged).unwrap_or(self.first())
    }

    pub(super) fn turn_source(&self) -> TurnSource {
        let is_tapped = self.turns.iter().any(|turn| turn.seen_by == SeenBy::Tap);
        if is_tapped { TurnSource::Observed } else { TurnSource::Logged }
    }

    /// Only billed turns count.
    pub(super) fn models_without_price(&self, prices: &Prices) -> BTreeSet<String> {
        let billed = self
            .turns
            .iter()
            .filter(|turn| turn.request.usage.is_some() && !turn.request.model.is_empty());
        let unpriced =
            billed.filter(|turn| prices.mean_rate(&turn.request, turn.started).is_none());
        unpriced.map(|turn| turn.request.model.to_string()).collect()
    }

    pub fn has_turn_from(&self, sources: &[Key]) -> bool {
        self.turns.iter().any(|turn| sources.contains(&turn.source))
    }

    /// The conversations under which its rows are stored.
    pub fn stored_keys(&self) -> HashSet<Key> {
        self.turns.iter().map(|turn| turn.conversation).chain([self.key]).collect()
    }

    pub(super) fn note_served_by(&mut self, call: &CallRecord) {
        if !self.sources.contains(&call.source) {
            self.sources.push(call.source);
        }
        if let Some(declared) = call.conversation.filter(|it| !self.declared_as.contains(it)) {
            self.declared_as.push(declared);
        }
    }

    pub(super) fn is_served_by(&self, call: &CallRecord) -> bool {
        self.sources.contains(&call.source)
            && call.conversation.is_none_or(|declared| self.declared_as.contains(&declared))
    }

    /// The calls that the turn at `place` made, those of the host's own tools included.
    pub(super) fn made_in(&self, place: usize) -> Vec<SeenCall> {
        match self.turns[place].logged {
            Some(logged) => logged.made(None),
            None => self.turns[place].made(self.turns.get(place + 1).map(|next| next.best)),
        }
    }

    pub(super) fn account(&self, history: &History, prices: &Prices, days: &mut Days) -> Vec<Turn> {
        let (mut turns, mut scaler, mut overhead) =
            (Vec::with_capacity(self.turns.len()), Scaler::default(), 0);
        for (place, seen) in self.turns.iter().enumerate() {
            let attribution = days.at(seen.started);
            let served = history.timeline.surfaces_at(&self.sources, seen.started, seen.ended);
            let (surfaces, definitions_from) = definitions_of(seen, &served);
            let sent = Sent {
                seen,
                surfaces: &surfaces,
                scale: scaler.of(seen, &surfaces),
                usd_a_token: prices.mean_rate(&seen.request, seen.started).unwrap_or(0.0),
            };
            let mut turn = shares_of(&sent, definitions_from, attribution);
            if seen.request.compacted {
                overhead = 0;
            }
            turn.discovery = (overhead as f64 * turn.scale.unwrap_or_default().texts) as u64;
            let mut made = self.made_in(place);
            attribution.add_made(&made);
            made.retain(|call| call.target.server != Target::HOST);
            turn.calls = made.len() as u64;
            turn.made = self.with_records(place, made, history);
            overhead += turn.made.iter().map(|call| call.record.overhead).sum::<u64>();
            turns
                .push(Turn { surfaces: if served.is_empty() { surfaces } else { served }, ..turn });
        }
        if self.calls.is_empty() {
            return turns;
        }
        let seen: HashSet<_> =
            self.turns.iter().flat_map(|turn| &turn.best.carried).map(|it| &it.target).collect();
        let made = (0..self.turns.len()).flat_map(|place| self.made_in(place));
        let mut failures = HashMap::<_, u64>::new();
        made.filter(|call| call.failed)
            .for_each(|call| *failures.entry(call.target).or_default() += 1);
        let turn_of = |call: &CallRecord| {
            self.turns.partition_point(|turn| turn.started <= call.started).saturating_sub(1)
        };
        for call in &self.calls {
            let target = history.targets.get(&call.target);
            // A failure that the request or the log shows has been counted.
            let counted =
                target.and_then(|it| failures.get_mut(it)).filter(|left| call.failed && **left > 0);
            let failed = call.failed && counted.map(|left| *left -= 1).is_none();
            let was_seen = target.is_some_and(|target| seen.contains(target));
            days.at(self.turns[turn_of(call)].started)
                .add_hidden(&CallRecord { failed, ..*call }, was_seen);
        }
        turns
    }

    /// The proxy's record of a call is used where there is one, since only it knows the whole result.
    fn with_records(
        &self,
        place: usize,
        mut seen: Vec<SeenCall>,
        history: &History,
    ) -> Vec<MadeCall> {
        let from = |time| self.calls.partition_point(|call| call.started < time);
        let first = from(self.turns[place].started);
        let booked = self.calls
            [first..self.turns.get(place + 1).map_or(first, |next| from(next.started))]
            .iter();
        let mut made: Vec<_> = booked.filter_map(|call| history.made(call)).collect();
        seen.retain(|seen| !made.iter().any(|call| is_same_tool(&seen.target, &call.target)));
        for SeenCall { target, arguments, result, failed, .. } in seen {
            made.push_mut(MadeCall::plain(target, arguments, result)).record.failed = failed;
        }
        made
    }
}

/// What stood before a turn's history. Where a log does not have that, the proxy's lists come next,
/// and then the catalogue.
fn definitions_of(
    seen: &Observed,
    served: &[Arc<SurfaceCost>],
) -> (Vec<Arc<SurfaceCost>>, DefinitionsFrom) {
    match seen.request.definitions_from {
        from @ DefinitionsFrom::Request => (vec![seen.surface.clone()], from),
        _ if !served.is_empty() => (served.to_vec(), DefinitionsFrom::Catalogue),
        from @ DefinitionsFrom::Unknown => (vec![seen.surface.clone()], from),
        from @ DefinitionsFrom::Catalogue => {
            let mut called =
                seen.carried_of_mcp().map(|it| &it.target).filter(|it| it.kind == CallKind::Tool);
            // A host that defers has loaded at least the tools that it has called.
            let loaded = called.clone().filter(|_| seen.surface.host_defers);
            let surface =
                loaded.fold(seen.surface.clone(), |it, target| Arc::new(it.with_loaded(target)));
            let is_whole =
                called.all(|it| surface.by_server().any(|tools| tools[0].server == it.server));
            (vec![surface], if is_whole { from } else { DefinitionsFrom::Unknown })
        }
    }
}

/// Divides a request into the tax, the host's tools and the rest.
fn shares_of(
    sent: &Sent,
    definitions_from: DefinitionsFrom,
    attribution: &mut Attribution,
) -> Turn {
    let (request, mut rounding) = (&sent.seen.request, Rounding::default());
    let applied = Some(sent.scale).filter(|scale| scale.applies_to_figures);
    let mut turn = attribution.add_observed(sent, &mut rounding);
    let host_tools = rounding.next(request.host_tools, applied.map_or(1.0, |it| it.host_tools));
    // Whatever the provider billed and we could not count is not MCP's.
    let left = request.usage.map_or(0, |usage| usage.input.saturating_sub(turn.tax + host_tools));
    let rest = match (applied, request.counted, request.unread_parts) {
        (Some(_), ..) | (_, None, _) => left,
        (.., Some(1..)) => left.max(request.rest),
        _ => request.rest,
    };
    turn.observed = Some(RequestFacts { host_tools, rest, definitions_from, ..request.clone() });
    turn.request.ratios = if applied.is_some() { Ratios::SAME } else { sent.scale.tax };
    Turn { scale: applied.map(|it| it.tax), at: Some(sent.seen.started), ..turn }
}
