//! How a real agent's tasks ended, and what follows from that.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::model::usage::ProviderUsage;
use crate::trial::paired::{Means, Pair, Paired, Standard, Verdict};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Passed,
    Failed,
    /// It met a limit on time, turns or tokens, or the model's own. That is a failure.
    Capped,
    /// The model's endpoint failed, which says nothing of the agent or the mode.
    Endpoint,
}

/// Of one task in one run.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskOutcome {
    pub task: String,
    pub repeat: u32,
    #[serde(rename = "outcome")]
    pub ending: Ending,
    pub reason: Option<String>,
    pub turns: u64,
    pub bill_usd: Option<f64>,
    /// The bill in tokens at the price of plain input.
    pub weighted_bill: u64,
    #[serde(default)]
    pub is_bill_modelled: bool,
}

/// Of one mode, over all repeats.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Score {
    pub repeats: u32,
    /// Runs of tasks, less those that the endpoint failed.
    pub tasks: u64,
    pub successes: u64,
    pub capped: u64,
    pub endpoint_failures: u64,
    /// Wilson's, at 95%. It takes every run for a task of its own, so no verdict rests on it.
    pub interval: Option<[f64; 2]>,
    /// The provider's own figures.
    pub requests: u64,
    pub usage: ProviderUsage,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BillPart {
    pub kind: String,
    pub name: String,
    pub server: Option<String>,
    pub tokens: f64,
    pub total_usd: Option<f64>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub mode: String,
    pub filter: bool,
    #[serde(flatten)]
    pub paired: Paired,
}

impl Score {
    pub(super) fn of(outcomes: &[TaskOutcome]) -> Self {
        let count = |ending| outcomes.iter().filter(|it| it.ending == ending).count() as u64;
        let (successes, endpoint_failures) = (count(Ending::Passed), count(Ending::Endpoint));
        let tasks = outcomes.len() as u64 - endpoint_failures;
        let interval = (tasks > 0).then(|| wilson(successes as f64, tasks as f64));
        Self {
            tasks,
            successes,
            capped: count(Ending::Capped),
            endpoint_failures,
            interval,
            ..Self::default()
        }
    }
}

fn wilson(successes: f64, tasks: f64) -> [f64; 2] {
    const Z: f64 = 1.96;
    let centre = (successes + Z * Z / 2.0) / (tasks + Z * Z);
    let reach =
        Z / (tasks + Z * Z) * (successes * (tasks - successes) / tasks + Z * Z / 4.0).sqrt();
    [(centre - reach).max(0.0), (centre + reach).min(1.0)]
}

/// By task, less the runs that the endpoint failed.
pub(super) fn by_task(outcomes: &[TaskOutcome]) -> IndexMap<&str, Vec<&TaskOutcome>> {
    let mut all = IndexMap::<_, Vec<_>>::new();
    for outcome in outcomes.iter().filter(|it| it.ending != Ending::Endpoint) {
        all.entry(outcome.task.as_str()).or_default().push(outcome);
    }
    all
}

/// An endpoint may refuse what only one mode sends. So a mode is better only if it still is where the tasks that
/// it never got to finish count as failed.
pub(super) fn compared(
    changed: &[TaskOutcome],
    other: &[TaskOutcome],
    standard: Standard,
) -> Paired {
    let paired = Paired::of(&pairs(changed, other), standard);
    let answered = by_task(changed);
    let at_worst = |it: &TaskOutcome| match answered.contains_key(it.task.as_str()) {
        true => it.clone(),
        false => TaskOutcome { ending: Ending::Failed, ..it.clone() },
    };
    let at_worst =
        Paired::of(&pairs(&Vec::from_iter(changed.iter().map(at_worst)), other), standard);
    match paired.verdict == Verdict::Better && at_worst.verdict != Verdict::Better {
        true => Paired { verdict: Verdict::Undecided, ..paired },
        false => paired,
    }
}

/// Whether a task passed in both, once with a modelled bill and once with the provider's.
pub(super) fn are_billed_unlike(changed: &[TaskOutcome], other: &[TaskOutcome]) -> bool {
    let [changed, other] = [changed, other].map(|all| {
        let passed = all.iter().filter(|it| it.ending == Ending::Passed);
        HashSet::<_>::from_iter(passed.map(|it| (&it.task, it.is_bill_modelled)))
    });
    changed.iter().any(|(task, is_modelled)| other.contains(&(task, !is_modelled)))
}

/// Of the tasks that both have. Bills are in dollars if all have a price, and unknown if they cannot be compared.
pub(super) fn pairs(changed: &[TaskOutcome], other: &[TaskOutcome]) -> Vec<Pair> {
    let is_unlike = are_billed_unlike(changed, other);
    let [changed, other] = [changed, other].map(by_task);
    let has_prices =
        changed.values().chain(other.values()).flatten().all(|it| it.bill_usd.is_some());
    let means = |runs: &[&TaskOutcome]| {
        let bill = |it: &&TaskOutcome| {
            it.bill_usd.filter(|_| has_prices).unwrap_or(it.weighted_bill as f64)
        };
        let passed = runs.iter().filter(|it| it.ending == Ending::Passed).count();
        Means {
            success: passed as f64 / runs.len() as f64,
            bill: if is_unlike {
                f64::NAN
            } else {
                runs.iter().map(bill).sum::<f64>() / runs.len() as f64
            },
        }
    };
    changed
        .iter()
        .filter_map(|(task, runs)| {
            Some(Pair { changed: means(runs), other: means(other.get(task)?) })
        })
        .collect()
}
