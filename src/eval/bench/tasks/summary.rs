//! From a benchmark's attempts to its result.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::Benchmark;
use super::journal::Attempt;
use crate::eval::bench::outcomes::{self, BillPart, Comparison, Score};
use crate::eval::bench::variant::Variant;
use crate::eval::bench::{Run, RunCost, ScenarioResult};
use crate::eval::scenario::Scenario;
use crate::trial::paired::{Standard, Verdict};

pub(super) fn of(
    benchmark: &Benchmark,
    scenario: &Scenario,
    variants: &[Variant],
    attempts: &[Attempt],
) -> ScenarioResult {
    // An attempt that the endpoint failed gives way to the next at its slot.
    let latest = BTreeMap::from_iter(
        attempts.iter().filter(|it| it.slot.repeat <= benchmark.repeats).map(|it| (it.slot, it)),
    );
    let run = |(place, variant): (usize, &Variant)| {
        let own = Vec::from_iter(latest.values().copied().filter(|it| it.slot.variant == place));
        one_pass(variant.run_of(&[], &benchmark.tariff), &own, benchmark.repeats)
    };
    let runs = Vec::from_iter(variants.iter().enumerate().map(run));
    let standard = Standard { margin: benchmark.margin, comparisons: runs.len() - 1 };
    let compare = |run: &Run| Comparison {
        mode: run.mode.clone(),
        filter: run.filter,
        paired: outcomes::compared(&run.tasks, &runs[0].tasks, standard),
    };
    let comparisons = Vec::from_iter(runs[1..].iter().map(compare));
    let better =
        runs[1..].iter().zip(&comparisons).filter(|(_, it)| it.paired.verdict == Verdict::Better);
    let best = better
        .map(|(run, _)| run)
        .min_by(|one, other| one.bill().total_cmp(&other.bill()))
        .unwrap_or(&runs[0]);
    ScenarioResult {
        name: scenario.name.clone(),
        about: scenario.about.clone(),
        best: Some(best.label()),
        comparisons,
        margin: Some(benchmark.margin),
        runs,
        ..ScenarioResult::default()
    }
}

/// Each job counts once, with the mean of its finished attempts. `attempts` are in the order of their jobs.
fn one_pass(labelled: Run, attempts: &[&Attempt], repeats: u32) -> Run {
    let finished = Vec::from_iter(attempts.iter().filter(|it| it.is_finished()));
    let jobs = || finished.chunk_by(|one, next| one.slot.job == next.slot.job);
    let weighed = || jobs().flat_map(|all| all.iter().map(|it| (&it.run, 1.0 / all.len() as f64)));
    let sum = |of: fn(&Run) -> u64| {
        weighed().map(|(run, weight)| of(run) as f64 * weight).sum::<f64>().round() as u64
    };
    let usd = |of: fn(&Run) -> Option<f64>| {
        weighed().map(|(run, weight)| Some(of(run)? * weight)).sum::<Option<f64>>()
    };
    let mut parts = IndexMap::<_, BillPart>::new();
    for (part, weight) in
        weighed().flat_map(|(run, weight)| run.by_part.iter().map(move |part| (part, weight)))
    {
        let known = parts
            .entry((&part.kind, &part.server, &part.name))
            .or_insert_with(|| BillPart { tokens: 0.0, total_usd: Some(0.0), ..part.clone() });
        known.tokens += part.tokens * weight;
        known.total_usd = known.total_usd.zip(part.total_usd).map(|(sum, usd)| sum + usd * weight);
    }
    parts.sort_by(|_, one, _, other| {
        other.total_usd.unwrap_or(0.0).total_cmp(&one.total_usd.unwrap_or(0.0))
    });

    let tasks = Vec::from_iter(attempts.iter().flat_map(|it| it.run.tasks.iter().cloned()));
    let mut score = Score {
        repeats,
        requests: attempts.iter().map(|it| it.requests).sum(),
        ..Score::of(&tasks)
    };
    attempts.iter().for_each(|it| score.usage += it.usage);
    Run {
        turns: sum(|it| it.turns),
        cumulative: sum(|it| it.cumulative),
        bill_usd: usd(|it| it.bill_usd),
        is_bill_modelled: weighed().any(|(run, _)| run.is_bill_modelled),
        correct: (score.tasks > 0).then_some(score.successes == score.tasks),
        peak: weighed().map(|(run, _)| run.peak).max().unwrap_or(0),
        cost: RunCost {
            weighted: sum(|it| it.cost.weighted),
            weighted_bill: sum(|it| it.cost.weighted_bill),
            usd: usd(|it| it.cost.usd),
            usd_cached: usd(|it| it.cost.usd_cached),
        },
        conversation: finished.first().and_then(|it| it.run.conversation.clone()),
        per_turn: jobs().flat_map(|all| all[0].run.per_turn.clone()).collect(),
        model: Some(score),
        tasks,
        by_part: parts.into_values().collect(),
        ..labelled
    }
}
