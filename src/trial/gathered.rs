//! Sorting conversations into the arms of one trial.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::change::Bills;
use super::{ArmResults, Measure, Unassigned};
use crate::account::{ConversationKind, Key, PICOS_A_DOLLAR};
use crate::ledger::sql::Line;
use crate::ledger::store::TrialArm;
use crate::plumbing::time::Timestamp;
use crate::query::{Amount, Outcome, OutcomeKey, WEIGHT_OF_PLAIN};
use crate::settings::config::Trial;
use crate::settle::{Reason, Standing, Start};

const IDS_SHOWN: usize = 5;

/// Sorted, so that sums of powers come out the same each time.
type ByStart = BTreeMap<Key, Outcome>;

/// Some turns of one conversation that have one standing.
pub(super) struct Stint {
    pub of: OutcomeKey,
    pub standing: Standing,
    pub outcome: Outcome,
}

#[derive(Default)]
pub(super) struct Outcomes<'a> {
    /// The control arm, and then the changed one.
    pub arms: [Arm<'a>; 2],
    /// When the last conversation of either ended.
    pub last: Timestamp,
    /// By conversation.
    left_out: BTreeMap<Reason, BTreeMap<Key, LeftOut<'a>>>,
}

#[derive(Default)]
pub(super) struct Arm<'a> {
    by_start: ByStart,
    /// The turns that one of its starts may have had.
    doubtful: ByStart,
    conversations: HashSet<Conversation<'a>>,
}

struct LeftOut<'a> {
    of: &'a OutcomeKey,
    amount: Amount,
}

#[derive(PartialEq, Eq, Hash)]
enum Conversation<'a> {
    Named { book: Key, name: &'a str },
    Pruned(Key),
}

impl<'a> Outcomes<'a> {
    pub(super) fn of(stints: &'a [Stint], trial: &str) -> Self {
        let arm_of = |Start { assignment, .. }: &Start| {
            (assignment.trial == trial).then(|| usize::from(assignment.arm != Trial::CONTROL))
        };
        let mut all = Self::default();
        for Stint { of, standing, outcome } in stints {
            let reason = match standing {
                Standing::Assigned(start) if let Some(place) = arm_of(start) => {
                    *all.arms[place].by_start.entry(start.key).or_default() += *outcome;
                    all.arms[place].conversations.extend(Conversation::of(of));
                    all.last = all.last.max(of.ended);
                    continue;
                }
                Standing::Assigned(_) => Reason::Outside,
                Standing::Doubtful(starts) => {
                    for (place, arm) in all.arms.iter_mut().enumerate() {
                        if let Some(start) = starts.iter().find(|it| arm_of(it) == Some(place)) {
                            *arm.doubtful.entry(start.key).or_default() += *outcome;
                        }
                    }
                    Reason::SeveralHosts
                }
                Standing::Unassigned(reason) => *reason,
            };
            all.leave_out(reason, of, outcome.amount);
        }
        all
    }

    fn leave_out(&mut self, reason: Reason, of: &'a OutcomeKey, amount: Amount) {
        self.left_out
            .entry(reason)
            .or_default()
            .entry(of.id)
            .or_insert(LeftOut { of, amount: Amount::default() })
            .amount += amount;
    }

    /// The turns in the trial's time that are in neither arm.
    pub(super) fn unassigned(
        mut self,
        span: &Range<Timestamp>,
        outside: &'a [Line<OutcomeKey, Amount>],
    ) -> Vec<Unassigned> {
        outside.iter().for_each(|line| self.leave_out(Reason::Outside, &line.key, line.sums));
        let summed = |(reason, all): (Reason, BTreeMap<Key, LeftOut>)| {
            let mut all = Vec::from_iter(all.into_values());
            all.retain(|it| it.of.ended >= span.start && it.of.started <= span.end);
            all.sort_by(|one, other| other.amount.bill_picos.total_cmp(&one.amount.bill_picos));
            let mut sum = Amount::default();
            all.iter().for_each(|it| sum += it.amount);
            let conversations: HashSet<_> =
                all.iter().filter_map(|it| Conversation::of(it.of)).collect();
            let share = Amount { conversations: conversations.len() as f64, ..sum }.share();
            (!all.is_empty()).then(|| Unassigned {
                reason,
                description: reason.description(),
                conversations: share.conversations,
                turns: share.turns,
                total_usd: share.bill_usd,
                ids: all.iter().filter_map(|it| it.of.name.clone()).take(IDS_SHOWN).collect(),
            })
        };
        self.left_out.into_iter().filter_map(summed).collect()
    }
}

impl Arm<'_> {
    pub(super) fn sum(&self) -> Outcome {
        let mut sum = Outcome::default();
        self.by_start.values().for_each(|outcome| sum += *outcome);
        sum
    }

    pub(super) fn bills(&self, measure: Measure) -> Bills {
        self.by_start.values().map(|it| measure.of(it)).collect()
    }

    /// As if it had had every turn that it may have had.
    pub(super) fn bills_with_doubtful(&self, measure: Measure) -> Bills {
        let doubtful = |start| self.doubtful.get(start).map_or(0.0, |it| measure.of(it));
        let billed = self.by_start.iter().map(|(start, it)| measure.of(it) + doubtful(start));
        let others = self.doubtful.keys().filter(|start| !self.by_start.contains_key(*start));
        billed.chain(others.map(doubtful)).collect()
    }

    pub(super) fn results(&self, recorded: &[&TrialArm], usual_name: &str) -> ArmResults {
        let Outcome { amount, tool_errors, held, read_whole, lost_caches, .. } = self.sum();
        let (share, starts) = (
            Amount { conversations: self.conversations.len() as f64, ..amount }.share(),
            self.by_start.len() as u64,
        );
        ArmResults {
            name: recorded.last().map_or(usual_name, |it| &it.assignment.arm).to_owned(),
            // A prune forgets the starts, and keeps their bills.
            assigned_starts: starts.max(recorded.iter().map(|it| it.starts).sum()),
            starts,
            conversations: share.conversations,
            turns: share.turns,
            cumulative: share.cumulative,
            usd: share.tax_usd,
            total_usd: share.bill_usd,
            unpriced_turns: share.unpriced_turns,
            tool_errors: tool_errors as u64,
            held: held as u64,
            read_whole: read_whole as u64,
            lost_caches: lost_caches as u64,
        }
    }
}

impl Measure {
    fn of(self, outcome: &Outcome) -> f64 {
        match self {
            Self::Usd => outcome.amount.bill_picos / PICOS_A_DOLLAR,
            Self::WeightedTokens => outcome.weight / WEIGHT_OF_PLAIN,
        }
    }
}

impl<'a> Conversation<'a> {
    /// The main one that it belongs to, if that can be told.
    fn of(key: &'a OutcomeKey) -> Option<Self> {
        match (key.name.as_deref(), ConversationKind::parse(&key.kind)) {
            (Some(name), ConversationKind::Main) => Some(Self::Named { book: key.book, name }),
            (Some(name), _) => Some(Self::Named { book: key.book, name: name.split('/').next()? }),
            (None, kind) => (kind == ConversationKind::Main).then_some(Self::Pruned(key.id)),
        }
    }
}
