//! The turns of a conversation that the tap saw or a host logged. The proxy adds only what those cannot see.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::contents::{Contents, Use};
use super::names::is_same_tool;
use super::scale::Scaler;
use super::twins::SeenTurn;
use crate::account::{
    CallKind, CallRecord, CarriedCalls, DefinitionsFrom, HostsOwn, Key, MadeCall, Observed,
    RequestFacts, Route, SeenBy, SeenCall, SurfaceCost, Target, Turn, TurnSource,
};
use crate::ledger::store::History;
use crate::plumbing::sums::add_all;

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
        let source = |turn: &SeenTurn| match turn.seen_by {
            SeenBy::Tap => TurnSource::Observed,
            SeenBy::Log | SeenBy::CopyInLog => TurnSource::Logged,
            SeenBy::Report(_) => TurnSource::Reported,
        };
        self.turns.iter().map(source).min().unwrap_or(TurnSource::Logged)
    }

    pub fn has_turn_from(&self, sources: &[Key]) -> bool {
        self.turns.iter().any(|turn| sources.contains(&turn.source))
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

    /// Equal calls of two conversations can be taken for each other, so its proxy may seem to have listed only
    /// later. A request with the meta-tools was served by one all the same.
    fn served_in(&self, seen: &Observed, history: &History) -> Vec<Arc<SurfaceCost>> {
        let as_of = |moment| history.timeline.surfaces_at(&self.sources, seen.started, moment);
        match as_of(seen.ended) {
            none if none.is_empty() && seen.surface.has_meta_tool(Target::DESCRIBE) => {
                as_of(self.last().ended)
            }
            served => served,
        }
    }

    /// With their tax in our own counts.
    pub(super) fn turns(&self, history: &History) -> Vec<Turn> {
        let (mut scaler, mut overhead) = (Scaler::default(), 0);
        let turn = |(place, seen): (usize, &SeenTurn)| {
            let served = self.served_in(seen, history);
            let (surfaces, definitions_from) = definitions_of(seen, &served);
            let mut turn = Turn::carrying(surfaces, seen.carried_of_mcp());
            let scale = scaler.of(seen, &turn.surfaces);
            turn.request.ratios = scale.tax;
            turn.observed = Some(RequestFacts {
                definitions_from,
                reply: seen.reply(),
                ..seen.request.clone()
            });
            overhead = if seen.request.compacted { 0 } else { overhead };
            turn.discovery = overhead;
            let (calls, made): (_, Vec<_>) = self
                .made_in(place)
                .into_iter()
                .partition(|call| call.target.server == Target::HOST);
            turn.of_host = Some(Box::new(HostsOwn {
                fixed: seen.fixed.clone(),
                calls,
                ratio: scale.of_results,
            }));
            turn.calls = made.len() as u64;
            turn.made = self.with_records(place, made, history);
            overhead += turn.made.iter().map(|call| call.record.overhead).sum::<u64>();
            Turn {
                at: Some(seen.started),
                surfaces: if served.is_empty() { turn.surfaces } else { served },
                ..turn
            }
        };
        self.turns.iter().enumerate().map(turn).collect()
    }

    pub(super) fn contents(&self, history: &History) -> impl Iterator<Item = Contents<'a>> {
        let (mut scaler, mut answers) = (Scaler::default(), IndexMap::<_, u64>::new());
        let mut records = self.calls.iter().filter(|call| call.is_answer()).peekable();
        self.turns.iter().enumerate().map(move |(place, seen)| {
            let served = history.timeline.surfaces_at(&self.sources, seen.started, seen.ended);
            let (surfaces, _) = definitions_of(seen, &served);
            if seen.request.compacted {
                answers.clear();
            }
            while let Some(call) = records.next_if(|call| call.started < seen.started) {
                add_all(
                    &mut answers,
                    history
                        .targets
                        .get(&call.target)
                        .map(|it| ((meta_tool_of(call), it.clone()), call.delivered)),
                );
            }
            // A request shows only the meta-tool. What it answered is due to the tools whose results it read.
            let mut carried = Cow::Borrowed(&seen.best.carried[..]);
            for ((meta_tool, origin), tokens) in &answers {
                let Some(own) = carried.to_mut().iter_mut().find(|it| *it.target == *meta_tool)
                else {
                    continue;
                };
                let results = own.results.min(*tokens);
                own.results -= results;
                carried.to_mut().push(CarriedCalls { results, ..CarriedCalls::none_of(origin) });
            }
            let entering =
                place.checked_sub(1).map(|before| self.made_in(before)).unwrap_or_default();
            Contents {
                scale: scaler.of(seen, &surfaces),
                surfaces,
                carried,
                entering,
                seen: Some(seen.best),
                before: self.turns[..place].last().map(|it| it.best),
            }
        })
    }

    /// The calls that were seen, and what the proxy knows of them that a request cannot show.
    pub(super) fn uses(&self, history: &History) -> Vec<Use> {
        let (mut uses, mut failures) = (Vec::new(), HashMap::<_, f64>::new());
        for place in 0..self.turns.len() {
            uses.extend(self.made_in(place).iter().map(|call| Use::of_seen(place, call)));
        }
        if self.calls.is_empty() {
            return uses;
        }
        uses.iter().for_each(|it| *failures.entry(it.target.clone()).or_default() += it.errors);
        let seen: HashSet<_> =
            self.turns.iter().flat_map(|turn| &turn.best.carried).map(|it| &*it.target).collect();
        for MadeCall { target, record: call } in
            self.calls.iter().filter_map(|call| history.made(call))
        {
            let turn =
                self.turns.partition_point(|turn| turn.started <= call.started).saturating_sub(1);
            let whole = Use::of_record(turn, target.clone(), &call);
            let mut hidden = Use { micros: whole.micros, ..Use::none(turn, target.clone()) };
            if call.is_answer() && seen.contains(&meta_tool_of(&call)) {
                hidden.results = whole.results;
                uses.push(Use {
                    results: -whole.results,
                    raw: -whole.results,
                    ..Use::none(turn, meta_tool_of(&call).into())
                });
            } else if !call.is_answer() && (call.is_from_script() || seen.contains(&*target)) {
                // A failure that the request or the log shows has been counted.
                let counted = failures.get_mut(&target).filter(|left| call.failed && **left > 0.0);
                hidden.errors = counted.map_or(whole.errors, |left| {
                    *left -= 1.0;
                    0.0
                });
                hidden.calls = call.is_from_script().into();
                hidden.raw = call.raw.saturating_sub(call.delivered) as f64;
            }
            uses.push(hidden);
        }
        uses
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

fn meta_tool_of(answer: &CallRecord) -> Target {
    let name = if answer.route == Route::QueryAnswer { Target::QUERY } else { Target::RUN_CODE };
    Target::new(Target::PROXY, CallKind::Discovery, name)
}
