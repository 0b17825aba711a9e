//! Starting a proxy for each variant of a scenario, and reading what it booked.

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::agent::Agent;
use super::variant::Variant;
use super::{Run, ScenarioResult};
use crate::account::{Conversation, Tariff};
use crate::eval::driver::Driver;
use crate::eval::scenario::Scenario;
use crate::hosts::files::to_toml;
use crate::model::tokens::Tokenizer;
use crate::plumbing::{cores, ids, text};
use crate::query::Report;
use crate::settings::config::Mode;

pub struct Runner {
    pub tokenizer: Tokenizer,
    pub tariff: Tariff,
    /// Each run has a scratch ledger of its own, which is added to this one.
    pub ledger: Option<crate::ledger::sql::Place>,
}

impl Runner {
    pub fn run(&self, scenario: &Scenario, variants: &[Variant]) -> Result<ScenarioResult> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let base = scenario.config(scratch.path())?;
        let variants = Variant::all_for(scenario, variants);
        let progress =
            ProgressBar::new(variants.len() as u64).with_message(text::printable(&scenario.name));
        progress.set_style(ProgressStyle::with_template("{msg}: run {pos} of {len} ({elapsed})")?);
        // Much of a run is waiting for its proxy to exit.
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if scenario.has_real_servers() { 1 } else { (2 * count).min(variants.len()) };
        let runs = cores::map_on(threads, &variants, |variant| {
            self.run_one(scenario, &base, variant).inspect(|_| progress.inc(1))
        });
        progress.finish_and_clear();
        Ok(ScenarioResult::new(
            &scenario.name,
            &scenario.about,
            runs.into_iter().collect::<Result<_>>()?,
        ))
    }

    /// What the ledger holds after the scripted agent has been through the scenario always-on.
    pub fn observe(&self, scenario: &Scenario, base: &Value) -> Result<Report> {
        let mut driver = self.start(scenario, base, &Variant::of(Mode::AlwaysOn, false))?;
        Agent::new(&mut driver, scenario)?.perform()?;
        driver.finish(&self.tariff, self.ledger.as_ref())
    }

    fn start(&self, scenario: &Scenario, base: &Value, variant: &Variant) -> Result<Driver> {
        let id = format!("{}/{}", variant.service(scenario), &ids::unguessable()[..6]);
        let flags = ["--tokenizer", self.tokenizer.name()];
        Driver::start(
            &std::env::current_exe()?,
            &to_toml(variant.config(base.clone()))?,
            &flags,
            &id,
            None,
        )
        .with_context(|| format!("scenario {:?}", scenario.name))
    }

    fn run_one(&self, scenario: &Scenario, base: &Value, variant: &Variant) -> Result<Run> {
        let mut driver = self.start(scenario, base, variant)?;
        if *variant == Variant::of(Mode::AlwaysOn, false) {
            Agent::new(&mut driver, scenario)?.check_tools()?;
        }
        let mut agent = Agent::new(&mut driver, scenario)?;
        let ((answers, failure), read_whole) = (agent.perform()?, agent.read_whole);
        drop(agent);
        let conversation = driver.finish(&self.tariff, self.ledger.as_ref())?.conversations.pop();
        let turns = conversation.as_ref().map(|it| it.booked.turns.clone()).unwrap_or_default();
        let billed = Conversation::new(turns, self.tariff.assumptions("", None));
        Ok(Run {
            correct: Some(failure.is_none()),
            failure,
            answers,
            read_whole,
            conversation: conversation.filter(|_| self.ledger.is_some()).map(|it| it.id.clone()),
            ..variant.run_of(&billed.turns, &self.tariff)
        })
    }
}
