//! Which of the proxy's calls belong to a conversation that the tap saw or a host logged.
//!
//! A call is joined by identity: its id or its arguments are in the next request, or it names that
//! conversation. The proxy that made it then serves that conversation, and its other calls follow.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use super::names::is_same_tool;
use super::tapped::Tapped;
use super::twins;
use crate::account::{CallIdentity, CallKind, CallRecord, Key, Observed, Route, SeenCall, Target};
use crate::hosts::files::HostKind;
use crate::ledger::store::History;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;

/// From a reply to the call that it asks for, with time for the user to approve it.
const TIME_TO_CALL: Duration = Duration::from_secs(60);

/// Why a call of the proxy's is taken to be one that the tap saw. The strongest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Proof {
    UseId,
    ArgumentsAndConversation,
    ArgumentsAndHost,
    Arguments,
    /// The digests cannot be compared, as when a gateway has sealed one and a laptop the other.
    SizeOfArguments,
}

/// A call that the tap saw, and one of the proxy's that may be the same. All are places in lists.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pairing {
    proof: Proof,
    /// Of equal calls, the turn that must have had its own soonest chooses first. That leaves one for each other turn.
    latest: Timestamp,
    conversation: usize,
    turn: usize,
    new_call: usize,
    call: usize,
}

/// What the two accounts of one call may have in common.
#[derive(PartialEq, Eq, Hash)]
enum Clue {
    Digest(Key),
    SizeOfArguments(u64),
}

type Seals = HashMap<Option<String>, HashSet<Option<u32>>>;

impl Clue {
    fn of(identity: CallIdentity, size: Option<u64>) -> impl Iterator<Item = Self> {
        identity
            .use_id
            .into_iter()
            .chain(identity.arguments)
            .map(Self::Digest)
            .chain(size.map(Self::SizeOfArguments))
    }
}

struct Joining<'a> {
    history: &'a History,
    /// In order of time.
    calls: &'a [CallRecord],
    is_taken: Vec<bool>,
}

/// Takes out of `calls` those that an observed conversation accounts for.
pub(super) fn split<'a>(
    history: &History,
    observed: impl Iterator<Item = &'a Observed>,
    calls: &mut Vec<CallRecord>,
) -> Vec<Tapped<'a>> {
    let by_key = twins::conversations(history, observed.collect());
    let mut all: Vec<_> =
        by_key.into_iter().map(|(key, turns)| Tapped::new(key, turns, history)).collect();
    if all.is_empty() || calls.is_empty() {
        return all;
    }
    // A sub-agent starts after its parent, and so has the first claim on the calls of its time.
    all.sort_by_key(|tapped| std::cmp::Reverse(tapped.first().started));
    calls.sort_unstable_by_key(|call| (call.started, call.ended, call.target));

    let mut joining = Joining { history, calls, is_taken: vec![false; calls.len()] };
    joining.claim_identified_calls(&mut all);
    all.iter_mut().for_each(|tapped| joining.claim_calls_between_turns(tapped));
    all.iter_mut().for_each(|tapped| joining.claim_calls_after_last_turn(tapped));
    let mut is_taken = joining.is_taken.into_iter();
    calls.retain(|_| is_taken.next() == Some(false));
    all.iter_mut().for_each(|tapped| tapped.calls.sort_by_key(|call| call.started));
    all
}

impl Joining<'_> {
    /// Each call that the tap saw takes at most one of the proxy's, on the best evidence there is.
    fn claim_identified_calls(&mut self, all: &mut [Tapped]) {
        let mut by_clue = HashMap::<Clue, Vec<usize>>::new();
        let seals = self.seals_of_observed(all);
        for (place, call) in self.calls.iter().enumerate().filter(|(_, it)| !it.is_from_script()) {
            let clues = Clue::of(
                call.identity,
                self.may_have_other_seal(call, &seals).then_some(call.arguments),
            );
            clues.for_each(|clue| by_clue.entry(clue).or_default().push(place));
        }
        let mut candidates = Vec::new();
        for (conversation, tapped) in all.iter().enumerate() {
            for (turn, seen) in tapped.turns.iter().enumerate() {
                let idle = self.history.sources[&seen.source].conversation_idle;
                let end =
                    tapped.turns.get(turn + 1).map_or(seen.ended.plus(idle), |next| next.started);
                let span = self.started_within(seen.started, end);
                for (new_call, seen) in tapped.made_in(turn).iter().enumerate() {
                    let clues = Clue::of(
                        seen.identity,
                        (!seen.target.is_hosts_own()).then_some(seen.arguments),
                    );
                    let alike = clues.filter_map(|clue| by_clue.get(&clue)).flat_map(|places| {
                        let later = &places[places.partition_point(|place| *place < span.start)..];
                        later.iter().take_while(|place| span.contains(place))
                    });
                    candidates.extend(alike.filter_map(|&call| {
                        let proof = self.proof(tapped, seen, &self.calls[call])?;
                        Some(Pairing { proof, latest: end, conversation, turn, new_call, call })
                    }));
                }
            }
        }
        candidates.sort_unstable();
        let (mut matched, mut strangers) = (HashSet::new(), HashMap::new());
        for Pairing { proof, conversation, turn, new_call, call, .. } in candidates {
            let source = self.calls[call].source;
            if proof >= Proof::Arguments
                && *strangers
                    .entry((conversation, source))
                    .or_insert_with(|| self.serves_another_host(source, &all[conversation], all))
            {
                continue;
            }
            if !self.is_taken[call] && matched.insert((conversation, turn, new_call)) {
                all[conversation].note_served_by(&self.calls[call]);
                self.take(&mut all[conversation], call);
            }
        }
    }

    /// By machine.
    fn seals_of_observed(&self, all: &[Tapped]) -> Seals {
        let mut seals = Seals::new();
        for turn in all.iter().flat_map(|tapped| &tapped.turns) {
            let machine = &self.history.sources[&turn.source].affiliation.machine;
            let digests = turn.calls.iter().filter_map(|call| call.identity.arguments);
            seals.entry(machine.clone()).or_default().extend(digests.map(Key::seal));
        }
        seals
    }

    /// Whether a conversation that this call may belong to has digests that its own cannot be compared with.
    fn may_have_other_seal(&self, call: &CallRecord, seals: &Seals) -> bool {
        let (proxy, own) = (
            &self.history.sources[&call.source].affiliation,
            call.identity.arguments.map(Key::seal),
        );
        let mut near = seals.iter().filter(|(machine, _)| may_serve(proxy, machine));
        own.is_some_and(|own| near.any(|(_, seals)| seals.iter().any(|seal| *seal != own)))
    }

    /// Two hosts can call a tool with the same arguments. A proxy is another host's if, during the
    /// conversation, it called a tool that no model was seen to ask for at that time.
    fn serves_another_host(&self, proxy: Key, tapped: &Tapped, all: &[Tapped]) -> bool {
        let (start, end) = (tapped.first().started, tapped.last().started);
        let at_that_time =
            all.iter().filter(|it| it.first().started <= end && it.last().ended >= start);
        let seen =
            at_that_time.flat_map(|it| (0..it.turns.len()).flat_map(|turn| it.made_in(turn)));
        let seen: HashSet<_> = seen.map(|call| call.target).collect();
        let calls = self.calls[self.started_within(start, end)].iter();
        let calls =
            calls.filter(|it| it.source == proxy && !it.is_from_script() && !it.is_answer());
        let called: HashSet<_> = calls.map(|call| call.target).collect();
        (called.iter().filter_map(|key| self.history.targets.get(key)))
            .any(|own| own.kind == CallKind::Tool && !seen.iter().any(|it| may_be_named(it, own)))
    }

    fn proof(&self, tapped: &Tapped, seen: &SeenCall, call: &CallRecord) -> Option<Proof> {
        if let Some((seen_id, own_id)) = seen.identity.use_id.zip(call.identity.use_id) {
            return (seen_id == own_id).then_some(Proof::UseId);
        }
        let service = |source| self.history.sources[source].affiliation.service.as_ref();
        if service(&tapped.first().source)
            .zip(service(&call.source))
            .is_some_and(|(ours, its)| ours != its)
        {
            return None;
        }
        let target = self.history.targets.get(&call.target)?;
        let hosts = self.hosts(tapped, call);
        if !may_be_named(&seen.target, target) || hosts.is_some_and(|(ours, its)| ours != its) {
            return None;
        }
        // A sub-agent's name is its parent's, a slash, and its own.
        let declared = call.conversation.and_then(|key| self.history.conversations.get(&key));
        let names_it = |name: &String| {
            tapped
                .id
                .strip_prefix(name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                || tapped.id.rsplit('/').next() == Some(name)
        };
        let (seen_digest, own_digest) = seen.identity.arguments.zip(call.identity.arguments)?;
        if seen_digest != own_digest {
            let machine = &self.history.sources[&tapped.first().source].affiliation.machine;
            let may_be_same = seen_digest.seal() != own_digest.seal()
                && may_serve(&self.history.sources[&call.source].affiliation, machine)
                && declared.filter(|_| tapped.first().is_named).is_none_or(names_it);
            return may_be_same.then_some(Proof::SizeOfArguments);
        }
        match declared.filter(|_| tapped.first().is_named) {
            Some(name) => names_it(name).then_some(Proof::ArgumentsAndConversation),
            None if hosts.is_some() => Some(Proof::ArgumentsAndHost),
            None => Some(Proof::Arguments),
        }
    }

    /// The conversation's host and the call's, if both are known ones.
    fn hosts(&self, tapped: &Tapped, call: &CallRecord) -> Option<(HostKind, HostKind)> {
        let kind = |source| HostKind::calling_itself(&self.history.sources[source].host);
        kind(&tapped.first().source).zip(kind(&call.source))
    }

    fn claim_calls_between_turns(&mut self, tapped: &mut Tapped) {
        self.claim(tapped, self.started_within(tapped.first().started, tapped.last().ended));
    }

    /// The host may have been stopped before another turn could read their results.
    fn claim_calls_after_last_turn(&mut self, tapped: &mut Tapped) {
        let last = tapped.last();
        let idle = self.history.sources[&last.source].conversation_idle;
        self.claim(tapped, self.started_within(last.started, last.ended.plus(idle)));
    }

    /// Takes the calls in `span` that its proxies made, unless they name another conversation.
    fn claim(&mut self, tapped: &mut Tapped, span: Range<usize>) {
        for call in &self.calls[span.clone()] {
            if call.conversation == Some(tapped.key)
                || (!tapped.is_served_by(call) && self.fits_by_tool(tapped, call))
            {
                tapped.note_served_by(call);
            }
        }
        for place in span {
            if !self.is_taken[place] && tapped.is_served_by(&self.calls[place]) {
                self.take(tapped, place);
            }
        }
    }

    /// Where either account of a call has no identity, it is joined by host, tool and time.
    fn fits_by_tool(&self, tapped: &Tapped, call: &CallRecord) -> bool {
        let next = tapped.turns.partition_point(|turn| turn.started <= call.started);
        let is_nameless = |identity: CallIdentity| identity == CallIdentity::default();
        let is_seen_nameless = || {
            tapped
                .made_in(next.saturating_sub(1))
                .iter()
                .any(|it| !it.target.is_hosts_own() && is_nameless(it.identity))
        };
        let lacks_identity =
            (is_nameless(call.identity) && call.route == Route::Direct) || is_seen_nameless();
        let Some(target) = self.history.targets.get(&call.target).filter(|_| lacks_identity) else {
            return false;
        };
        let hosts = self.hosts(tapped, call);
        let count = |turn: &Observed| -> u64 {
            let of_tool = turn.carried.iter().filter(|it| is_same_tool(&it.target, target));
            of_tool.map(|it| it.calls).sum()
        };
        match (tapped.turns[..next].last(), tapped.turns.get(next)) {
            _ if hosts.is_some_and(|(ours, its)| ours != its) => false,
            (Some(before), Some(after)) => {
                count(after.best) > if after.request.compacted { 0 } else { count(before.best) }
            }
            (Some(last), None) => {
                hosts.is_some()
                    && call.started < last.ended.plus(TIME_TO_CALL)
                    && last.surface.tools.iter().any(|tool| tool.name == target.name)
            }
            (None, _) => false,
        }
    }

    fn started_within(&self, first: Timestamp, last: Timestamp) -> Range<usize> {
        let start = self.calls.partition_point(|call| call.started < first);
        start..self.calls.partition_point(|call| call.started <= last).max(start)
    }

    fn take(&mut self, tapped: &mut Tapped, place: usize) {
        self.is_taken[place] = true;
        tapped.calls.push(self.calls[place]);
    }
}

/// A proxy that a host has started works in a project, and serves no other machine.
fn may_serve(proxy: &Affiliation, machine: &Option<String>) -> bool {
    proxy.project.is_none() || proxy.machine == *machine
}

/// A host may shorten a long name, and the proxy books one that it does not know as unlisted.
fn may_be_named(seen: &Target, own: &Target) -> bool {
    is_same_tool(seen, own)
        || seen.name.contains("...")
        || [CallKind::Skill, CallKind::Discovery].contains(&own.kind)
        || own.name == Target::UNLISTED
}
