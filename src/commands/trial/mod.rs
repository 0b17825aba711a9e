//! `ctxtax trial`: what the two arms of a trial were billed, and whether that differs.

mod render;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use serde::Serialize;

use crate::account::change::{Bills, Change, Verdict};
use crate::account::{ConversationKind, Key, Timestamp};
use crate::ledger::report::{
    Amount, ConversationBill, Excerpt, Outcome, Reason, Report, Standing, UNLABELLED,
};
use crate::ledger::store::{Book, TrialArm};
use crate::settings::config::Trial;

/// With more of the bill unpriced than this, dollars would leave out too much.
const MOST_UNPRICED: f64 = 0.01;
const IDS_SHOWN: usize = 5;
const MICROS_A_DAY: f64 = 86_400e6;

#[derive(Serialize)]
pub struct Results {
    pub name: String,
    pub since: String,
    pub until: String,
    /// The other arm first, and then the changed one.
    pub arms: [ArmResults; 2],
    /// Of the mean bill of a host's start.
    pub change: Change,
    pub verdict: Verdict,
    pub measure: Measure,
    /// If the estimate is right. `None` once there is a verdict.
    pub needs: Option<Needs>,
    pub unassigned: Vec<Unassigned>,
    /// What makes the comparison less sure than its interval says.
    pub warnings: Vec<String>,
    /// The result in sentences.
    pub summary: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct ArmResults {
    pub name: String,
    /// Of hosts, and how many of those have a bill.
    pub assigned_starts: u64,
    pub starts: u64,
    /// A sub-agent's turns count with its parent's.
    pub conversations: u64,
    pub turns: u64,
    pub cumulative: u64,
    pub usd: Option<f64>,
    pub total_usd: Option<f64>,
    pub unpriced_turns: u64,
    pub tool_errors: u64,
    pub held: u64,
    pub read_whole: u64,
    pub lost_caches: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    Usd,
    WeightedTokens,
}

#[derive(Serialize)]
pub struct Needs {
    pub starts: u64,
    pub conversations: u64,
    /// At the pace so far. `None` in the first day.
    pub days: Option<u64>,
}

#[derive(Serialize)]
pub struct Unassigned {
    pub reason: Reason,
    pub description: &'static str,
    pub conversations: u64,
    pub turns: u64,
    pub total_usd: Option<f64>,
    /// Those of the dearest.
    pub ids: Vec<String>,
}

/// The turns of one arm.
#[derive(Default)]
struct Gathered<'a> {
    by_start: HashMap<Key, Outcome>,
    conversations: HashSet<Conversation<'a>>,
    last: Timestamp,
}

#[derive(PartialEq, Eq, Hash)]
enum Conversation<'a> {
    Named(Book, &'a str),
    Pruned(Book, Timestamp),
}

/// Those that the ledger has `recorded`, and those that only its pruned totals still know. `report` is of the same team.
pub fn arms(recorded: &[TrialArm], team: Option<&str>, report: &Report) -> Vec<TrialArm> {
    let is_of_team =
        |arm: &&TrialArm| team.is_none_or(|it| it == arm.team.as_deref().unwrap_or(UNLABELLED));
    let mut recorded: Vec<_> = recorded.iter().filter(is_of_team).cloned().collect();
    for bill in report.totals.statement.0.iter().filter(|bill| bill.id.is_none()) {
        for part in &bill.trial {
            let Standing::Assigned { assignment, .. } = &part.standing else { continue };
            match recorded.iter_mut().find(|arm| arm.assignment == *assignment) {
                Some(arm) => {
                    arm.span = arm.span.start.min(bill.started)..arm.span.end.max(bill.ended)
                }
                None => recorded.push(TrialArm {
                    assignment: assignment.clone(),
                    team: None,
                    starts: 0,
                    span: bill.started..bill.ended,
                }),
            }
        }
    }
    recorded
}

/// The latest first.
pub fn names(arms: &[TrialArm]) -> Vec<&str> {
    let mut arms = Vec::from_iter(arms);
    arms.sort_by_key(|arm| std::cmp::Reverse(arm.span.end));
    let each_once: indexmap::IndexSet<_> =
        arms.iter().map(|arm| arm.assignment.trial.as_str()).collect();
    each_once.into_iter().collect()
}

impl Results {
    /// `None` if no host has taken part in a trial of this name.
    pub fn of(name: &str, all_arms: &[TrialArm], report: &Report) -> Option<Self> {
        let recorded: Vec<_> = all_arms.iter().filter(|arm| arm.assignment.trial == name).collect();
        let began = recorded.iter().map(|arm| arm.span.start).min()?;
        let bills = || report.totals.statement.0.iter().map(|bill| &**bill);
        let gathered = [true, false].map(|is_control| Gathered::of(bills(), name, is_control));
        let ends = recorded.iter().map(|arm| arm.span.end).chain(gathered.iter().map(|it| it.last));
        let span = began..ends.max()?;

        let mut both = gathered[0].sum();
        both += gathered[1].sum();
        let has_prices = both.weighted_unpriced as f64 <= both.weighted_bill as f64 * MOST_UNPRICED;
        let measure = if has_prices { Measure::Usd } else { Measure::WeightedTokens };
        let change = Change::between(&gathered[1].bills(measure), &gathered[0].bills(measure));
        let arms = [0, 1].map(|place| {
            let own =
                recorded.iter().filter(|it| (it.assignment.arm == Trial::CONTROL) == (place == 0));
            gathered[place]
                .results(&Vec::from_iter(own.copied()), [Trial::CONTROL, "changed"][place])
        });
        let mut results = Self {
            name: name.to_owned(),
            since: span.start.to_rfc3339(),
            until: span.end.to_rfc3339(),
            needs: change.units_needed.map(|starts| Needs::of(starts, &arms, &span)),
            warnings: warnings(&recorded, &arms, &both, report),
            unassigned: unassigned(bills(), name, &span),
            verdict: change.verdict(),
            summary: Vec::new(),
            arms,
            change,
            measure,
        };
        results.summary = results.sentences();
        Some(results)
    }
}

impl<'a> Gathered<'a> {
    fn of(
        bills: impl Iterator<Item = &'a ConversationBill>,
        trial: &str,
        is_control: bool,
    ) -> Self {
        let mut gathered = Self::default();
        for bill in bills {
            for part in &bill.trial {
                if let Standing::Assigned { start, assignment } = &part.standing
                    && assignment.trial == trial
                    && (assignment.arm == Trial::CONTROL) == is_control
                {
                    *gathered.by_start.entry(*start).or_default() += part.outcome;
                    gathered.conversations.extend(Conversation::of(bill));
                    gathered.last = gathered.last.max(bill.ended);
                }
            }
        }
        gathered
    }

    fn sum(&self) -> Outcome {
        let mut sum = Outcome::default();
        self.in_order().for_each(|outcome| sum += *outcome);
        sum
    }

    /// So that sums of dollars come out the same each time.
    fn in_order(&self) -> impl Iterator<Item = &Outcome> {
        BTreeMap::from_iter(&self.by_start).into_values()
    }

    fn bills(&self, measure: Measure) -> Bills {
        let bill = |it: &Outcome| match measure {
            Measure::Usd => it.amount.total_usd,
            Measure::WeightedTokens => it.weighted_bill as f64,
        };
        self.in_order().map(bill).collect()
    }

    fn results(&self, recorded: &[&TrialArm], usual_name: &str) -> ArmResults {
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

impl Needs {
    fn of(starts: u64, arms: &[ArmResults; 2], span: &Range<Timestamp>) -> Self {
        let so_far = (arms[0].starts + arms[1].starts).max(1) as f64;
        let growth = starts as f64 / so_far;
        let days = span.end.0.abs_diff(span.start.0) as f64 / MICROS_A_DAY;
        let conversations =
            (growth * (arms[0].conversations + arms[1].conversations) as f64).ceil() as u64;
        Self {
            starts,
            conversations: conversations.max(starts),
            days: (days >= 1.0).then(|| (days * growth).ceil() as u64),
        }
    }
}

/// The turns in the trial's time that are in neither arm.
fn unassigned<'a>(
    bills: impl Iterator<Item = &'a ConversationBill>,
    trial: &str,
    span: &Range<Timestamp>,
) -> Vec<Unassigned> {
    let mut by_reason = BTreeMap::<Reason, Vec<(&ConversationBill, Amount)>>::new();
    for bill in bills.filter(|bill| bill.ended >= span.start && bill.started <= span.end) {
        if bill.trial.is_empty() {
            by_reason
                .entry(Reason::Outside)
                .or_default()
                .push((bill, Excerpt::default().amount_of(bill)));
        }
        for part in &bill.trial {
            let reason = match &part.standing {
                Standing::Assigned { assignment, .. } if assignment.trial == trial => continue,
                Standing::Assigned { .. } => Reason::Outside,
                Standing::Unassigned(reason) => *reason,
            };
            by_reason.entry(reason).or_default().push((bill, part.outcome.amount));
        }
    }
    let summed = |(reason, mut all): (Reason, Vec<(&ConversationBill, Amount)>)| {
        all.sort_by(|(_, one), (_, other)| other.total_usd.total_cmp(&one.total_usd));
        let mut sum = Amount::default();
        all.iter().for_each(|(_, amount)| sum += *amount);
        let conversations: HashSet<_> =
            all.iter().filter_map(|(bill, _)| Conversation::of(bill)).collect();
        let share = sum.share(conversations.len() as u64);
        Unassigned {
            reason,
            description: reason.description(),
            conversations: share.conversations,
            turns: share.turns,
            total_usd: share.total_usd,
            ids: all.iter().filter_map(|(bill, _)| bill.id.clone()).take(IDS_SHOWN).collect(),
        }
    };
    by_reason.into_iter().map(summed).collect()
}

fn warnings(
    recorded: &[&TrialArm],
    arms: &[ArmResults; 2],
    both: &Outcome,
    report: &Report,
) -> Vec<String> {
    // In standard deviations. Chance alone gets this far about once in 15,000 looks.
    const LOPSIDED: f64 = 4.0;
    let shares: BTreeSet<_> = recorded.iter().map(|it| it.assignment.per_mille).collect();
    let profiles: BTreeSet<_> =
        recorded.iter().map(|it| &it.assignment.arm).filter(|it| *it != Trial::CONTROL).collect();
    let is_edited = shares.len() > 1 || profiles.len() > 1;
    let (share, starts) = (
        f64::from(shares.first().copied().unwrap_or(0)) / 1000.0,
        (arms[0].starts + arms[1].starts) as f64,
    );
    let is_lopsided = (arms[1].starts as f64 - share * starts).abs()
        > LOPSIDED * (starts * share * (1.0 - share)).sqrt();
    let all = [
        (
            is_edited,
            "The trial's share or profile was changed while it ran, so its arms may not be alike. Give a changed trial a new name.",
        ),
        (
            is_lopsided && !is_edited,
            "The arms' sizes are too far from the trial's share to be chance. One arm may be losing conversations, so do not trust the result.",
        ),
        (
            both.without_definitions > 0,
            "Some logs lack the tools' definitions, so the tax is too low. The bills and the verdict do not depend on it.",
        ),
        (
            !report.other_tokenizers.is_empty(),
            "Conversations that were counted with another tokenizer are left out; see --tokenizer.",
        ),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}
