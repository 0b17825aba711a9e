//! `ctxtax bench`: the same work in each mode, through the real proxy, priced from its ledger.

mod agent;
mod answer;
mod baseline;
mod from_ledger;
mod html;
mod lookup;
mod outcomes;
mod render;
mod runner;
pub mod tasks;
mod variant;
mod verdicts;

pub use baseline::regressions;
pub use from_ledger::reprice;
use outcomes::{BillPart, Comparison, Score, TaskOutcome};
pub use runner::Runner;
use serde::{Deserialize, Serialize};
pub use variant::Variant;

use crate::account::{Habits, Tariff, Turn};
use crate::trial::paired::Verdict;

#[derive(Serialize, Deserialize)]
pub struct Results {
    #[serde(default)]
    pub tokenizer: String,
    /// Whose prices the money is in, and of when.
    #[serde(default)]
    pub price_model: String,
    pub prices_date: Option<String>,
    /// What the bills take a turn to hold beside the tax.
    #[serde(skip_deserializing)]
    pub assumed: Habits,
    pub scenarios: Vec<ScenarioResult>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ScenarioResult {
    pub name: String,
    pub about: String,
    /// Worked out from a recorded conversation, not run.
    pub modelled: bool,
    /// The label of the run with the smallest bill, of those that are not wrong.
    pub best: Option<String>,
    /// The first is plain always-on, with any skills pasted into the prompt.
    pub runs: Vec<Run>,
    /// Where a real agent did the work: each later run against the first.
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
    /// By how much success may fall in a mode that is called better.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margin: Option<f64>,
    /// Why some tasks were not run, if so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub mode: String,
    pub filter: bool,
    pub skills_in_prompt: bool,
    /// Held results that the agent read page by page, because their steps have no `js`.
    pub read_whole: u64,
    pub turns: u64,
    pub cumulative: u64,
    /// The whole bill, with the host's prompt, the output and caching. `None` without a price.
    pub bill_usd: Option<f64>,
    /// `None` where nothing was run.
    pub correct: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The tax of the heaviest turn.
    pub peak: u64,
    pub cost: RunCost,
    /// The turn from which its bill has been no larger than always-on's for the same work.
    pub break_even: Option<u64>,
    /// Its id in the ledger, if one is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// These three are of a real agent's runs. Its other figures are then those of one pass through the tasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Score>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskOutcome>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_part: Vec<BillPart>,
    /// No provider's figures are behind some of its turns.
    pub is_bill_modelled: bool,
    pub per_turn: Vec<u64>,
    /// The turns in which the model answered its user.
    #[serde(skip)]
    answers: Vec<u32>,
    /// Each turn's part of `cost.weighted_bill`.
    #[serde(skip)]
    bill_per_turn: Vec<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunCost {
    /// The cumulative tax with cached tokens at their relative price.
    pub weighted: u64,
    /// The same of the whole bill.
    pub weighted_bill: u64,
    pub usd: Option<f64>,
    pub usd_cached: Option<f64>,
}

impl Results {
    pub fn has_worse_mode(&self) -> bool {
        self.scenarios
            .iter()
            .flat_map(|it| &it.comparisons)
            .any(|it| it.paired.verdict == Verdict::Worse)
    }
}

impl Run {
    fn new(mode: &str, filter: bool, turns: &[Turn], tariff: &Tariff) -> Self {
        let per_turn: Vec<_> = turns.iter().map(|turn| turn.tax).collect();
        let cached = tariff.prices.cost(turns);
        Self {
            mode: mode.to_owned(),
            filter,
            is_bill_modelled: turns.iter().any(Turn::is_modelled),
            turns: per_turn.len() as u64,
            cumulative: per_turn.iter().sum(),
            peak: per_turn.iter().copied().max().unwrap_or(0),
            bill_usd: cached.complete_usd(),
            bill_per_turn: tariff.prices.bill_weights(turns),
            cost: RunCost {
                weighted_bill: cached.weighted_bill,
                weighted: cached.weighted,
                usd: tariff.prices.uncached(turns),
                usd_cached: cached.usd,
            },
            per_turn,
            ..Self::default()
        }
    }

    pub fn label(&self) -> String {
        let marks = [(self.filter, " --filter"), (self.skills_in_prompt, ", in the prompt")];
        marks
            .iter()
            .filter(|(applies, _)| *applies)
            .fold(self.mode.clone(), |label, (_, mark)| label + mark)
    }

    /// What runs are ranked by.
    fn bill(&self) -> f64 {
        self.bill_usd.unwrap_or(self.cost.weighted_bill as f64)
    }

    fn paid_by(&self, turn: u32) -> u64 {
        self.bill_per_turn.iter().take(turn as usize).sum()
    }
}

impl ScenarioResult {
    /// Modes take different numbers of turns, so they are compared where each answers its user.
    fn new(name: &str, about: &str, mut runs: Vec<Run>) -> Self {
        if let Some((plain, others)) = runs.split_first_mut() {
            for run in others.iter_mut().filter(|run| run.correct != Some(false)) {
                let pairs = run.answers.iter().zip(&plain.answers).rev();
                let ahead =
                    pairs.take_while(|(own, plains)| run.paid_by(**own) <= plain.paid_by(**plains));
                run.break_even = ahead.last().map(|(own, _)| u64::from(*own));
            }
        }
        let best = cheapest(&runs).map(Run::label);
        Self { name: name.to_owned(), about: about.to_owned(), best, runs, ..Self::default() }
    }
}

/// Of those that are not wrong.
fn cheapest(runs: &[Run]) -> Option<&Run> {
    let correct = runs.iter().filter(|run| run.correct != Some(false));
    correct.min_by(|first, second| first.bill().total_cmp(&second.bill()))
}
