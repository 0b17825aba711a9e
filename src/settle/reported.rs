//! Completing reported turns from their neighbours.
//!
//! Reports come one by one and in any order, so no reader knows what a turn carried or how it differs from the last.

use std::collections::HashMap;

use crate::account::{
    CarriedCalls, ConversationKind, DefinitionsFrom, MadeIn, Observed, PartKind, Prediction,
    RequestFacts, SeenCall, SeenPart,
};
use crate::hosts::files::HostKind;
use crate::ledger::store::History;
use crate::model::counting::Family;

/// An input below this share of the one before it follows a compaction.
const COMPACTED_SHARE: f64 = 0.8;

/// A size that is worked out from bytes may be too low by this factor.
const MOST_STRETCH: f64 = 2.0;

/// What a conversation's history holds, as far as its fragments and its usage tell.
#[derive(Default)]
struct Held {
    calls: Vec<CarriedCalls>,
    texts: Vec<SeenPart>,
}

pub(super) fn complete(history: &mut History) {
    let mut conversations = HashMap::<_, Vec<_>>::new();
    for seen in history.observed.iter_mut().filter(|it| it.seen_by.is_report()) {
        conversations.entry(seen.conversation).or_default().push(seen);
    }
    for all in conversations.into_values() {
        let host = history.sources.get(&all[0].source).and_then(|it| HostKind::named(&it.host));
        let (mut turns, fragments): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.is_turn());
        if turns.first().is_some_and(|first| first.kind != ConversationKind::Side) {
            complete_one(&mut turns, &Vec::from_iter(fragments.iter().map(|it| &**it)));
            guess_prompt(turns[0], host);
        }
    }
}

/// Both are in order of time.
fn complete_one(turns: &mut [&mut Observed], mut fragments: &[&Observed]) {
    let mut held = Held::default();
    for place in 0..turns.len() {
        let (earlier, later) = turns.split_at_mut(place);
        let (before, turn) = (earlier.last_mut().map(|it| &mut **it), &mut *later[0]);
        let (entering, rest) =
            fragments.split_at(fragments.partition_point(|it| it.ended <= turn.started));
        fragments = rest;
        if let Some(before) = &before {
            inherit_prompt(turn, before);
            note_changes(turn, before);
        }
        if turn.seen_by.shows_whole_request() {
            held = Held { calls: turn.carried.clone(), texts: turn.texts.clone() };
        } else {
            held.take_in(entering, before, turn);
            turn.carried.clone_from(&held.calls);
            turn.texts.clone_from(&held.texts);
        }
    }
    if let Some(last) = turns.last_mut().filter(|it| !it.seen_by.shows_whole_request()) {
        last.calls.extend(fragments.iter().flat_map(|it| it.calls.clone()));
    }
}

fn input_of(turn: &Observed) -> f64 {
    turn.request.usage.map_or(0.0, |usage| usage.input as f64)
}

/// A gateway may have missed a request that telemetry tells of, and a span may leave out what has not changed.
fn inherit_prompt(turn: &mut Observed, before: &Observed) {
    let [own, earlier] = [&turn.request, &before.request].map(|it| it.definitions_from);
    if own == DefinitionsFrom::Unknown && earlier == DefinitionsFrom::Request {
        (turn.surface, turn.fixed) = (before.surface.clone(), before.fixed.clone());
        let RequestFacts { definitions_from, host_tools, parts, .. } = before.request;
        let parts = Prediction { texts: 0, host_calls: 0, ..parts };
        turn.request = RequestFacts { definitions_from, host_tools, parts, ..turn.request.clone() };
    }
}

fn note_changes(turn: &mut Observed, before: &Observed) {
    let system = |it: &Observed| -> u64 {
        it.fixed
            .parts
            .iter()
            .filter(|part| part.kind == PartKind::System)
            .map(|part| part.tokens)
            .sum()
    };
    let calls = |it: &Observed| -> u64 { it.carried.iter().map(|calls| calls.calls).sum() };
    let has_other_tools = turn.surface.key != before.surface.key
        || turn.request.host_tools != before.request.host_tools;
    turn.request.compacted = input_of(turn) < input_of(before) * COMPACTED_SHARE;
    turn.request.cache_voided = has_other_tools && !turn.surface.host_defers;
    turn.request.system_changed = system(turn) != system(before);
    // A request that is sent again shows the same last calls.
    if calls(turn) == calls(before) {
        turn.calls.retain(|call| call.made_in == MadeIn::ThisTurn);
    }
}

/// Telemetry never shows the fixed prompt, so the host's own is taken to be as it was measured.
fn guess_prompt(first: &mut Observed, host: Option<HostKind>) {
    let is_unseen = first.kind == ConversationKind::Main && first.fixed.parts.is_empty();
    let Some((host, own)) = host.filter(|_| is_unseen).and_then(|it| Some((it, it.own_prompt()?)))
    else {
        return;
    };
    let ratio = Family::of(&first.request.model).usual_text_ratio();
    let guess = |kind, name, tokens: u64| SeenPart {
        is_guessed: true,
        ..SeenPart::new(kind, name, (tokens as f64 * ratio) as u64)
    };
    first.texts.extend([
        guess(PartKind::System, host.name(), own.system),
        guess(PartKind::Definition, "", own.definitions),
    ]);
}

impl Held {
    /// Adds what came between two turns. The calls are those that `before` made.
    fn take_in(&mut self, fragments: &[&Observed], before: Option<&mut Observed>, turn: &Observed) {
        let prompts = Vec::from_iter(fragments.iter().flat_map(|it| &it.texts));
        let Some(before) = before else {
            return prompts.into_iter().for_each(|part| self.say(part.kind, part.tokens));
        };
        let (output, thinking) =
            (before.request.usage.map_or(0, |it| it.output), before.request.reply.thinking);
        let ratio = Family::of(&turn.request.model).usual_text_ratio();
        let prompted: u64 = prompts.iter().map(|part| part.tokens).sum();
        let room = input_of(turn) - input_of(before) - (output + prompted) as f64;
        let calls = sized(fragments, room / ratio);
        if turn.request.compacted {
            *self = Self::default();
            self.say(PartKind::Summary, output);
        } else {
            let arguments = calls.iter().map(|call| call.arguments as f64 * ratio).sum::<f64>();
            self.say(PartKind::Thinking, thinking);
            self.say(PartKind::Assistant, output.saturating_sub(thinking + arguments as u64));
            calls.iter().for_each(|call| self.carry(call));
        }
        prompts.into_iter().for_each(|part| self.say(part.kind, part.tokens));
        before.calls.extend(calls);
    }

    fn say(&mut self, kind: PartKind, tokens: u64) {
        match self.texts.iter_mut().find(|part| part.kind == kind) {
            Some(part) => part.tokens += tokens,
            None => self.texts.push(SeenPart::new(kind, "", tokens)),
        }
    }

    fn carry(&mut self, call: &SeenCall) {
        match self.calls.iter_mut().find(|it| it.target == call.target) {
            Some(known) => known.add(call),
            None => self.calls.push_mut(CarriedCalls::none_of(&call.target)).add(call),
        }
    }
}

/// The fragments' calls. Their results fill `room`: those that telemetry cut short, or else all within their error.
fn sized(fragments: &[&Observed], room: f64) -> Vec<SeenCall> {
    let is_cut = |fragment: &Observed| fragment.request.unread_parts > Some(0);
    let known: f64 = fragments.iter().flat_map(|it| &it.calls).map(|call| call.result as f64).sum();
    let (left, cut) = ((room - known).max(0.0), fragments.iter().filter(|it| is_cut(it)).count());
    let mut calls = Vec::new();
    for fragment in fragments {
        for call in &fragment.calls {
            let more = match cut {
                0 => call.result as f64 * (left / known.max(1.0)).min(MOST_STRETCH - 1.0),
                _ if is_cut(fragment) => left / cut as f64,
                _ => 0.0,
            };
            calls.push(SeenCall { result: call.result + more as u64, ..call.clone() });
        }
    }
    calls
}
