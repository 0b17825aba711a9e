//! Letting a real agent do every task in every mode, and comparing what came of it.

mod attempt;
mod built_in;
mod command;
mod endpoint;
mod job;
mod journal;
mod summary;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
pub use endpoint::Endpoint;
use indicatif::{ProgressBar, ProgressStyle};
use job::Job;
use journal::{Attempt, Journal, Slot};
use parking_lot::Mutex;

use super::ScenarioResult;
use super::outcomes::Ending;
use super::variant::Variant;
use crate::account::{Key, Tariff};
use crate::eval::scenario::{AgentSettings, Scenario};
use crate::ledger::sql::Place;
use crate::model::tokens::Tokenizer;
use crate::plumbing::cores;
use crate::plumbing::text::{counted, dollars, printable};

/// After so many failures of the endpoint in a row, it is taken to be down.
const MOST_ENDPOINT_FAILURES: usize = 8;

/// What the cap takes a weighted token of a model without a price to cost.
const USUAL_USD_A_TOKEN: f64 = 3e-6;

pub struct Benchmark {
    pub tokenizer: Tokenizer,
    pub tariff: Tariff,
    /// Where the runs are kept, beside the results.
    pub ledger: Option<Place>,
    pub transcripts: Option<PathBuf>,
    /// In the place of the scenario's.
    pub agent: Option<AgentSettings>,
    pub model: Option<String>,
    pub endpoint: Option<Endpoint>,
    pub repeats: u32,
    pub at_once: usize,
    pub margin: f64,
    pub limits: Limits,
    /// What an interrupted benchmark has left is thrown away.
    pub is_fresh: bool,
    /// By all its scenarios so far.
    pub spent_usd: Mutex<f64>,
}

#[derive(Clone, Copy, serde::Serialize)]
pub struct Limits {
    /// For one prompt.
    pub time: Duration,
    /// These two hold for the built-in agent: for one prompt, and for one conversation.
    pub turns: u32,
    pub tokens: u64,
    #[serde(skip)]
    pub usd: f64,
}

/// What the threads of one scenario share.
struct Progress {
    journal: Journal,
    endpoint_failures: usize,
    /// Why no more runs are started.
    stopped: Option<String>,
}

impl Benchmark {
    pub fn run(&self, scenario: &Scenario, variants: &[Variant]) -> Result<ScenarioResult> {
        let agent = self.agent.as_ref().unwrap_or(&scenario.agent);
        ensure!(
            !agent.command.is_empty() || (self.endpoint.is_some() && self.model.is_some()),
            "scenario {:?} has tasks for a real agent; give it an [agent] with a `command`, or pass --agent, or --model-url and --model",
            scenario.name
        );
        let (jobs, variants) =
            (Job::all_of(scenario, agent)?, Variant::all_for(scenario, variants));
        let journal = Journal::open(self.identity(scenario, agent, &variants), self.is_fresh)?;
        let mut slots = Slot::all(variants.len(), jobs.len(), self.repeats);
        let bar = ProgressBar::new(slots.len() as u64).with_prefix(printable(&scenario.name));
        bar.set_style(ProgressStyle::with_template(
            "{prefix} {bar:30} {pos}/{len} runs, {msg} ({elapsed})",
        )?);
        slots.retain(|slot| !journal.has_finished(*slot));
        if let finished @ 1.. = bar.length().unwrap_or(0) - slots.len() as u64 {
            eprintln!(
                "Going on from {} that had finished; --fresh starts again.",
                counted(finished, "run")
            );
            bar.inc(finished);
        }
        *self.spent_usd.lock() += journal.attempts.iter().map(spent_on).sum::<f64>();
        // Neither a warming cache nor a slow hour may favour one mode.
        slots.sort_by_cached_key(|slot| (slot.repeat, Key::random()));

        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        let setting = attempt::Setting {
            benchmark: self,
            scenario,
            agent,
            scratch: journal.scratch.clone(),
            runtime: runtime.handle(),
        };
        let progress = Mutex::new(Progress { journal, endpoint_failures: 0, stopped: None });
        // The real servers of a scripted scenario share their state.
        let threads =
            if scenario.tasks.is_empty() && scenario.has_real_servers() { 1 } else { self.at_once };
        let outcomes = cores::map_on(threads, &slots, |slot| {
            if self.may_start(&mut progress.lock()) {
                let attempt = setting.attempt(&jobs[slot.job], &variants[slot.variant], *slot);
                self.take_in(attempt, &mut progress.lock())?;
                bar.set_message(dollars(*self.spent_usd.lock()));
                bar.inc(1);
            }
            Ok(())
        });
        bar.finish_and_clear();
        outcomes.into_iter().collect::<Result<()>>()?;

        let Progress { journal, stopped, .. } = progress.into_inner();
        let result = summary::of(self, scenario, &variants, &journal.attempts);
        if slots.iter().all(|slot| journal.has_finished(*slot)) {
            journal.remove()?;
        }
        Ok(ScenarioResult { unfinished: stopped, ..result })
    }

    /// A benchmark goes on only from runs that were made in the same way.
    fn identity(&self, scenario: &Scenario, agent: &AgentSettings, variants: &[Variant]) -> Key {
        let folder = scenario.folder();
        let tasks = scenario.tasks.iter().map(|it| it.get_ref());
        let words =
            agent.command.iter().chain(tasks.flat_map(|task| task.setup.iter().chain(&task.check)));
        let written = Vec::from_iter(
            words.map(|word| command::written_at(word, agent.folder.as_ref().unwrap_or(&folder))),
        );
        let endpoint = self.endpoint.as_ref().map(|it| it.base.as_str());
        Key::of(&(
            &scenario.text,
            &folder,
            agent,
            written,
            variants,
            &self.model,
            endpoint,
            self.limits,
            self.tokenizer.name(),
        ))
    }

    fn may_start(&self, progress: &mut Progress) -> bool {
        let (spent, cap) = (*self.spent_usd.lock(), self.limits.usd);
        if spent >= cap {
            progress.stopped.get_or_insert_with(|| {
                format!(
                    "it has spent {}, and --max-usd is {}; run it again with more to go on",
                    dollars(spent),
                    dollars(cap)
                )
            });
        }
        progress.stopped.is_none()
    }

    fn take_in(&self, attempt: Result<Attempt>, progress: &mut Progress) -> Result<()> {
        let attempt = attempt.inspect_err(|error| progress.stopped = Some(error.to_string()))?;
        *self.spent_usd.lock() += spent_on(&attempt);
        let failure = attempt.run.tasks.iter().find(|it| it.ending == Ending::Endpoint);
        progress.endpoint_failures = failure.map_or(0, |_| progress.endpoint_failures + 1);
        if let Some(reason) = failure
            .and_then(|it| it.reason.as_ref())
            .filter(|_| progress.endpoint_failures >= MOST_ENDPOINT_FAILURES)
        {
            progress.stopped = Some(format!(
                "the endpoint failed {MOST_ENDPOINT_FAILURES} runs in a row ({reason}); run it again to go on"
            ));
        }
        progress.journal.add(attempt)
    }
}

fn spent_on(Attempt { run, .. }: &Attempt) -> f64 {
    run.bill_usd.unwrap_or(run.cost.weighted_bill as f64 * USUAL_USD_A_TOKEN)
}
