//! `ctxtax trial`: what the two arms of a trial were billed, and whether that differs.

pub mod change;
mod gathered;
pub mod paired;
mod render;

use std::collections::BTreeSet;
use std::ops::Range;

use gathered::{Outcomes, Stint};
use serde::Serialize;

use crate::ledger::sql::{Line, Result, StoreError};
use crate::ledger::store::TrialArm;
use crate::plumbing::time::Timestamp;
use crate::query::{Outcome, Totals, UNLABELLED};
use crate::settings::config::Trial;
use crate::settle::{Reason, Standing, Start};
use crate::trial::change::{Change, Verdict};

/// With more of the bill unpriced than this, dollars would leave out too much.
const MOST_UNPRICED: f64 = 0.01;
const DOUBT_DECIDES: &str = "There is no verdict because the conversations that several hosts could have had might overturn it. Those are fewer where each open host has its own project folder.";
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
    /// If the estimate is right. `None` once there is a verdict, or if more of the same data would bring none.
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

/// All that a ledger has of its trials.
pub struct Trials {
    arms: Vec<TrialArm>,
    stints: Vec<Stint>,
}

impl Trials {
    /// `recorded` are the arms of the ledger's starts. Only the totals still know those that were pruned.
    pub fn read(
        mut recorded: Vec<TrialArm>,
        team: Option<&str>,
        totals: &mut Totals,
    ) -> Result<Self> {
        recorded
            .retain(|arm| team.is_none_or(|it| it == arm.team.as_deref().unwrap_or(UNLABELLED)));
        let mut stints = Vec::new();
        totals.each_outcome(|Line { key: mut of, sums: outcome }| {
            let standing = serde_json::from_slice(&std::mem::take(&mut of.standing))
                .map_err(|_| StoreError::Damaged("standing".to_owned()))?;
            if let (Standing::Assigned(Start { assignment, .. }), None) = (&standing, &of.name) {
                match recorded.iter_mut().find(|arm| arm.assignment == *assignment) {
                    Some(arm) => {
                        arm.span = arm.span.start.min(of.started)..arm.span.end.max(of.ended)
                    }
                    None => recorded.push(TrialArm {
                        assignment: assignment.clone(),
                        team: None,
                        starts: 0,
                        span: of.started..of.ended,
                    }),
                }
            }
            stints.push(Stint { of, standing, outcome });
            Ok(())
        })?;
        Ok(Self { arms: recorded, stints })
    }

    /// The latest first.
    pub fn names(&self) -> Vec<&str> {
        let mut arms = Vec::from_iter(&self.arms);
        arms.sort_by_key(|arm| std::cmp::Reverse(arm.span.end));
        let each_once: indexmap::IndexSet<_> =
            arms.iter().map(|arm| arm.assignment.trial.as_str()).collect();
        each_once.into_iter().collect()
    }

    /// `None` if no host has taken part in a trial of this name.
    pub fn results(&self, name: &str, totals: &mut Totals) -> Result<Option<Results>> {
        let recorded: Vec<_> =
            self.arms.iter().filter(|arm| arm.assignment.trial == name).collect();
        let Some(began) = recorded.iter().map(|arm| arm.span.start).min() else { return Ok(None) };
        let gathered = Outcomes::of(&self.stints, name);
        let span = began..recorded.iter().map(|arm| arm.span.end).fold(gathered.last, Ord::max);

        let (mut both, [control, changed]) = (Outcome::default(), &gathered.arms);
        gathered.arms.iter().for_each(|arm| both += arm.sum());
        let has_prices = both.unpriced_weight <= both.weight * MOST_UNPRICED
            && (both.amount.bill_picos > 0.0 || both.weight == 0.0);
        let measure = if has_prices { Measure::Usd } else { Measure::WeightedTokens };
        let assigned = Change::between(&changed.bills(measure), &control.bills(measure));
        // A lean mode can change how often a tool is called, and so which conversations are in doubt.
        let change = assigned
            .or(Change::between(&changed.bills_with_doubtful(measure), &control.bills(measure)))
            .or(Change::between(&changed.bills(measure), &control.bills_with_doubtful(measure)));
        let arms = [(control, Trial::CONTROL), (changed, "changed")].map(|(arm, name)| {
            let is_own =
                |it: &&TrialArm| (it.assignment.arm == Trial::CONTROL) == (name == Trial::CONTROL);
            arm.results(&Vec::from_iter(recorded.iter().copied().filter(is_own)), name)
        });
        let mut warnings = warnings(&recorded, &arms, &both);
        if change.verdict() != assigned.verdict() {
            warnings.push(DOUBT_DECIDES.to_owned());
        }
        let outside = totals.outside_trials(&totals.query.clone(), &span)?;
        let mut results = Results {
            name: name.to_owned(),
            since: span.start.to_rfc3339(),
            until: span.end.to_rfc3339(),
            needs: change.units_needed.map(|starts| Needs::of(starts, &arms, &span)),
            warnings,
            unassigned: gathered.unassigned(&span, &outside),
            verdict: change.verdict(),
            summary: Vec::new(),
            arms,
            change,
            measure,
        };
        results.summary = results.sentences();
        Ok(Some(results))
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

fn warnings(recorded: &[&TrialArm], arms: &[ArmResults; 2], both: &Outcome) -> Vec<String> {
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
            both.without_definitions > 0.0,
            "Some logs lack the tools' definitions, so the tax is too low. The bills and the verdict do not depend on it.",
        ),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}
