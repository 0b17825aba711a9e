//! Which of the booked lookups a plan still needs.
//!
//! When a lookup is made, nobody knows which call it will serve. So a run of lookups is taken to
//! serve the deferred tools that are first called after it, and before the next run.

use std::collections::{HashSet, VecDeque};

use super::treatment::{Purpose, Treatment};
use crate::account::listing::ListChange;
use crate::account::plan::Reach;
use crate::account::{Conversation, Plan, Target};

pub(super) struct BookedLookups<'a> {
    /// One for each booked lookup, in order.
    fates: VecDeque<Fate>,
    /// The tools that the kept lookups find.
    pub found: HashSet<&'a Target>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Kept,
    Dropped,
    /// It led to no call, and any plan that has lookups would have had it.
    Fruitless,
}

impl<'a> BookedLookups<'a> {
    pub(super) fn new(conversation: &'a Conversation, plan: &Plan) -> Self {
        let mut lookups = Self { fates: VecDeque::new(), found: HashSet::new() };
        if !conversation.calls().any(|call| Purpose::of(call) == Purpose::Lookup) {
            return lookups;
        }
        let turns = conversation.turns.iter();
        let calls: Vec<_> =
            turns.flat_map(|turn| turn.made.iter().map(move |call| (turn, call))).collect();
        let is_lookup = |call| Purpose::of(call) == Purpose::Lookup;
        let (mut called, listing) = (HashSet::new(), ListChange::of(conversation.surfaces(), plan));
        for run in calls.chunk_by(|(_, call), (_, next)| is_lookup(call) || !is_lookup(next)) {
            let (made, later) = run.split_at(run.partition_point(|(_, call)| is_lookup(call)));
            let has_searched = made.iter().any(|(_, call)| call.target.name == Target::SEARCH);
            let mut fate = Fate::Fruitless;
            for (turn, call) in later {
                let Some(treatment) = Treatment::of(turn, call, plan) else { continue };
                let Treatment { reach, served, .. } = treatment;
                if !served.needs_lookup() || !called.insert(&*call.target) {
                    continue;
                }
                // A lookup by name needs a plan that shows names.
                let would_find = has_searched || reach == served || reach == Reach::Named;
                let is_spared =
                    reach != served && treatment.is_shown_enough(call, &listing) == Some(true);
                if reach.needs_lookup() && !is_spared && would_find && !made.is_empty() {
                    lookups.found.insert(&call.target);
                    fate = Fate::Kept;
                } else if fate == Fate::Fruitless {
                    fate = Fate::Dropped;
                }
            }
            lookups.fates.extend(made.iter().map(|_| fate));
        }
        lookups
    }

    pub(super) fn next_fate(&mut self) -> Fate {
        self.fates.pop_front().unwrap_or(Fate::Kept)
    }
}
