//! From calls to turns, and from turns to tax.
//!
//! A turn pays for the definitions and instructions sent with it, and for the arguments and
//! results of all earlier turns. One more turn follows the last call, to read its result.

use std::collections::BTreeMap;
use std::time::Duration;

use super::turn::Carried;
use super::{CallRecord, Key, Timeline, Turn, TurnSource};
use crate::plumbing::time::Timestamp;

/// The highest turn that a host may declare. Skipped numbers are turns too, so one request could
/// otherwise ask for billions of them.
pub const MAX_TURN: u32 = 100_000;

/// A host that is told of a change during its last call lists again within this time, and sends
/// the new list with the closing turn.
const RELIST_GRACE: Duration = Duration::from_secs(1);

/// The calls of one conversation, summed by turn. The order in which they are added is free.
#[derive(Clone, Debug)]
pub struct CallsByTurn {
    turn_gap: Duration,
    sources: Vec<Key>,
    declared: BTreeMap<u32, Step>,
    /// Calls without a declared turn, merged wherever they come within `turn_gap` of each other.
    bursts: Vec<Step>,
}

/// The calls that one turn made.
#[derive(Clone, Copy, Debug)]
struct Step {
    started: Timestamp,
    ended: Timestamp,
    calls: u64,
    carried: Carried,
}

impl Step {
    fn of(call: &CallRecord) -> Self {
        let carried = Carried::of(call);
        Self { started: call.started, ended: call.ended, calls: call.count(), carried }
    }

    fn absorb(&mut self, other: Self) {
        self.started = self.started.min(other.started);
        self.ended = self.ended.max(other.ended);
        self.calls += other.calls;
        self.carried += other.carried;
    }
}

impl CallsByTurn {
    pub fn new(turn_gap: Duration) -> Self {
        Self { turn_gap, sources: Vec::new(), declared: BTreeMap::new(), bursts: Vec::new() }
    }

    pub fn add(&mut self, call: &CallRecord) {
        if !self.sources.contains(&call.source) {
            self.sources.push(call.source);
        }
        let mut step = Step::of(call);
        if let Some(turn) = call.turn {
            self.declared
                .entry(turn.clamp(1, MAX_TURN))
                .and_modify(|known| known.absorb(step))
                .or_insert(step);
            return;
        }
        let first =
            self.bursts.partition_point(|burst| burst.ended.plus(self.turn_gap) < step.started);
        let end =
            self.bursts.partition_point(|burst| burst.started <= step.ended.plus(self.turn_gap));
        for burst in self.bursts.drain(first..end.max(first)) {
            step.absorb(burst);
        }
        self.bursts.insert(first, step);
    }

    #[must_use]
    pub fn without_bursts_after(&self, time: Timestamp) -> Self {
        let mut earlier = self.clone();
        earlier.bursts.retain(|burst| burst.started <= time);
        earlier
    }

    /// Keeps only what later turns will pay for. The figures of the turns so far are then meaningless.
    pub fn forget_turns(&mut self) {
        let mut steps = self.steps();
        let Some((index, mut last)) = steps.pop_last() else { return };
        steps.values().for_each(|earlier| last.carried += earlier.carried);
        match self.turn_source() {
            TurnSource::Declared => {
                (self.declared, self.bursts) = ([(index as u32 + 1, last)].into(), Vec::new())
            }
            _ => self.bursts = vec![last],
        }
    }

    pub fn sources(&self) -> &[Key] {
        &self.sources
    }

    pub fn turn_source(&self) -> TurnSource {
        if self.declared.is_empty() { TurnSource::Inferred } else { TurnSource::Declared }
    }

    /// Tells which turn, counted from 0, made a call that was added.
    pub fn turn_finder(&self) -> impl Fn(&CallRecord) -> usize {
        let turns_of_bursts = self.turns_of_bursts();
        move |call| match call.turn {
            Some(turn) => turn.clamp(1, MAX_TURN) as usize - 1,
            None => {
                turns_of_bursts
                    [self.bursts.partition_point(|burst| burst.started <= call.started) - 1]
            }
        }
    }

    /// Each burst is a turn. Where turns are declared, a burst joins the declared turn before it.
    fn turns_of_bursts(&self) -> Vec<usize> {
        let mut starts: Vec<_> =
            self.declared.iter().map(|(turn, step)| (step.started, *turn as usize - 1)).collect();
        starts.sort_unstable();
        let turn_of = |(index, burst): (usize, &Step)| {
            let preceding = starts.partition_point(|(started, _)| *started <= burst.started);
            starts.get(preceding.saturating_sub(1)).map_or(index, |(_, turn)| *turn)
        };
        self.bursts.iter().enumerate().map(turn_of).collect()
    }

    fn steps(&self) -> BTreeMap<usize, Step> {
        let mut steps: BTreeMap<_, _> =
            self.declared.iter().map(|(turn, step)| (*turn as usize - 1, *step)).collect();
        for (turn, burst) in self.turns_of_bursts().into_iter().zip(&self.bursts) {
            steps.entry(turn).and_modify(|step| step.absorb(*burst)).or_insert(*burst);
        }
        steps
    }

    pub fn turns(&self, timeline: &Timeline) -> Vec<Turn> {
        let steps = self.steps();
        let mut turns = Vec::new();
        let mut carried = Carried::default();
        for (&index, step) in &steps {
            let surfaces = timeline.surfaces_at(&self.sources, step.started, step.started);
            let turn = Turn::new(surfaces, carried);
            // Skipped numbers are turns without calls.
            turns.resize(index, turn.clone());
            turns.push(Turn { calls: step.calls, ..turn });
            carried += step.carried;
        }
        if let Some(last) = steps.values().next_back() {
            let surfaces =
                timeline.surfaces_at(&self.sources, last.started, last.ended.plus(RELIST_GRACE));
            turns.push(Turn::new(surfaces, carried));
        }
        turns
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::account::{Served, SurfaceCost};

    const SECOND: i64 = 1_000_000;

    fn served(second: i64, source: i64, server_set: i64, definitions: u64) -> Served {
        let surface = Some(Arc::new(SurfaceCost { definitions, ..SurfaceCost::default() }));
        Served {
            at: Timestamp(second * SECOND),
            source: Key(source),
            server_set: Key(server_set),
            surface,
            loaded: None,
        }
    }

    fn call(second: i64, turn: Option<u32>, arguments: u64, delivered: u64) -> CallRecord {
        let (started, ended) = (Timestamp(second * SECOND), Timestamp(second * SECOND + 10));
        CallRecord { turn, started, ended, arguments, delivered, ..CallRecord::default() }
    }

    fn taxes(surfaces: impl IntoIterator<Item = Served>, calls: &[CallRecord]) -> Vec<u64> {
        let mut timeline = Timeline::default();
        surfaces.into_iter().for_each(|served| timeline.insert(served));
        let mut conversation = CallsByTurn::new(Duration::from_secs(2));
        calls.iter().for_each(|call| conversation.add(call));
        conversation.turns(&timeline).iter().map(|turn| turn.tax).collect()
    }

    #[test]
    fn the_worked_example() {
        for turns in [[Some(1), Some(2)], [None, None]] {
            let paid = taxes(
                [served(0, 0, 0, 1000)],
                &[call(1, turns[0], 20, 500), call(9, turns[1], 10, 300)],
            );
            assert_eq!(paid, [1000, 1520, 1830]);
            assert_eq!(paid.iter().sum::<u64>(), 4350);
        }
    }

    #[test]
    fn skipped_numbers_are_turns_without_calls() {
        let calls = [call(1, Some(2), 1, 9), call(2, None, 0, 5), call(3, Some(4), 0, 100)];
        assert_eq!(taxes([served(0, 0, 0, 1000)], &calls), [1000, 1000, 1015, 1015, 1115]);
    }

    #[test]
    fn a_long_call_keeps_its_turn_open() {
        let long = CallRecord { ended: Timestamp(20 * SECOND), ..call(1, None, 0, 1) };
        assert_eq!(taxes([], &[call(5, None, 0, 1), call(15, None, 0, 1), long]), [0, 3]);
    }

    #[test]
    fn a_turn_pays_for_the_list_that_the_host_held() {
        let lists = [served(0, 0, 0, 100), served(5, 0, 0, 300), served(500, 0, 0, 900)];
        assert_eq!(taxes(lists, &[call(1, None, 0, 0), call(9, None, 0, 0)]), [100, 300, 300]);
    }

    #[test]
    fn proxies_add_up_unless_they_serve_the_same_servers() {
        let calls =
            [call(1, Some(1), 0, 0), CallRecord { source: Key(1), ..call(2, Some(2), 0, 0) }];
        assert_eq!(taxes([served(0, 0, 7, 100), served(0, 1, 8, 50)], &calls), [150; 3]);
        assert_eq!(taxes([served(0, 0, 7, 100), served(0, 1, 7, 100)], &calls), [100; 3]);
    }

    proptest! {
        #![proptest_config(crate::plumbing::fuzz::seeded())]

        #[test]
        fn the_order_of_arrival_does_not_matter(
            calls in prop::collection::vec((0..60i64, 0..5i64, 0..99u64), 1..20),
        ) {
            let lasting = |&(start, length, tokens): &(i64, i64, u64)| CallRecord {
                ended: Timestamp((start + length) * SECOND + 10),
                ..call(start, None, 1, tokens)
            };
            let mut calls: Vec<_> = calls.iter().map(lasting).collect();
            let as_they_came = taxes([], &calls);
            calls.sort_by_key(|call| call.started);
            prop_assert_eq!(as_they_came, taxes([], &calls));
        }
    }
}
