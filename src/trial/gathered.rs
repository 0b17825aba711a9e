//! Sorting a statement's conversations into the arms of one trial.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{ArmResults, Measure, Unassigned};
use crate::account::Amount;
use crate::account::{ConversationKind, Key};
use crate::ledger::store::{Book, TrialArm};
use crate::plumbing::time::Timestamp;
use crate::query::{ConversationBill, Excerpt, Statement};
use crate::settings::config::Trial;
use crate::settle::{Outcome, Reason, Standing, Start};
use crate::trial::change::Bills;

const IDS_SHOWN: usize = 5;

/// In the statement's order, so that sums of dollars come out the same each time.
type ByStart = IndexMap<Key, Outcome, RandomState>;

#[derive(Default)]
pub(super) struct Outcomes<'a> {
    /// The control arm, and then the changed one.
    pub arms: [Arm<'a>; 2],
    /// When the last conversation of either ended.
    pub last: Timestamp,
    left_out: BTreeMap<Reason, Vec<LeftOut<'a>>>,
}

#[derive(Default)]
pub(super) struct Arm<'a> {
    by_start: ByStart,
    /// The turns that one of its starts may have had.
    doubtful: ByStart,
    conversations: HashSet<Conversation<'a>>,
}

struct LeftOut<'a> {
    bill: &'a ConversationBill,
    amount: Amount,
}

#[derive(PartialEq, Eq, Hash)]
enum Conversation<'a> {
    Named(Book, &'a str),
    Pruned(Book, Timestamp),
}

impl<'a> Outcomes<'a> {
    pub(super) fn of(statement: &'a Statement, trial: &str) -> Self {
        let arm_of = |Start { assignment, .. }: &Start| {
            (assignment.trial == trial).then(|| usize::from(assignment.arm != Trial::CONTROL))
        };
        let mut all = Self::default();
        for bill in statement.0.iter().map(|bill| &**bill) {
            if bill.trial.is_empty() {
                all.leave_out(Reason::Outside, bill, Excerpt::default().amount_of(bill));
            }
            for part in &bill.trial {
                let reason = match &part.standing {
                    Standing::Assigned(start) if let Some(place) = arm_of(start) => {
                        *all.arms[place].by_start.entry(start.key).or_default() += part.outcome;
                        all.arms[place].conversations.extend(Conversation::of(bill));
                        all.last = all.last.max(bill.ended);
                        continue;
                    }
                    Standing::Assigned(_) => Reason::Outside,
                    Standing::Doubtful(starts) => {
                        for (place, arm) in all.arms.iter_mut().enumerate() {
                            if let Some(start) = starts.iter().find(|it| arm_of(it) == Some(place))
                            {
                                *arm.doubtful.entry(start.key).or_default() += part.outcome;
                            }
                        }
                        Reason::SeveralHosts
                    }
                    Standing::Unassigned(reason) => *reason,
                };
                all.leave_out(reason, bill, part.outcome.amount);
            }
        }
        all
    }

    fn leave_out(&mut self, reason: Reason, bill: &'a ConversationBill, amount: Amount) {
        self.left_out.entry(reason).or_default().push(LeftOut { bill, amount });
    }

    /// The turns in the trial's time that are in neither arm.
    pub(super) fn unassigned(self, span: &Range<Timestamp>) -> Vec<Unassigned> {
        let summed = |(reason, mut all): (Reason, Vec<LeftOut>)| {
            all.retain(|it| it.bill.ended >= span.start && it.bill.started <= span.end);
            all.sort_by(|one, other| other.amount.total_usd.total_cmp(&one.amount.total_usd));
            let mut sum = Amount::default();
            all.iter().for_each(|it| sum += it.amount);
            let conversations: HashSet<_> =
                all.iter().filter_map(|it| Conversation::of(it.bill)).collect();
            let share = sum.share(conversations.len() as u64);
            (!all.is_empty()).then(|| Unassigned {
                reason,
                description: reason.description(),
                conversations: share.conversations,
                turns: share.turns,
                total_usd: share.total_usd,
                ids: all.iter().filter_map(|it| it.bill.id.clone()).take(IDS_SHOWN).collect(),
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
        let (share, starts) =
            (amount.share(self.conversations.len() as u64), self.by_start.len() as u64);
        ArmResults {
            name: recorded.last().map_or(usual_name, |it| &it.assignment.arm).to_owned(),
            // A prune forgets the starts, and keeps their bills.
            assigned_starts: starts.max(recorded.iter().map(|it| it.starts).sum()),
            starts,
            conversations: share.conversations,
            turns: share.turns,
            cumulative: share.cumulative,
            usd: share.usd,
            total_usd: share.total_usd,
            unpriced_turns: share.unpriced_turns,
            tool_errors,
            held,
            read_whole,
            lost_caches,
        }
    }
}

impl Measure {
    fn of(self, outcome: &Outcome) -> f64 {
        match self {
            Self::Usd => outcome.amount.total_usd,
            Self::WeightedTokens => outcome.weighted_bill as f64,
        }
    }
}

impl<'a> Conversation<'a> {
    /// The main one that it belongs to, if that can be told.
    fn of(bill: &'a ConversationBill) -> Option<Self> {
        match (bill.id.as_deref(), bill.kind) {
            (Some(id), ConversationKind::Main) => Some(Self::Named(bill.book, id)),
            (Some(id), _) => Some(Self::Named(bill.book, id.split('/').next()?)),
            (None, kind) => {
                (kind == ConversationKind::Main).then_some(Self::Pruned(bill.book, bill.started))
            }
        }
    }
}
