//! Starting a proxy for each variant of a scenario, and reading what it booked.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::agent::Agent;
use super::{RealModel, Run, ScenarioResult};
use crate::account::{Conversation, Tariff, Turn};
use crate::eval::driver::Driver;
use crate::eval::scenario::Scenario;
use crate::hosts::files::{parse_toml, to_toml};
use crate::model::tokens::Tokenizer;
use crate::plumbing::{files, ids, text};
use crate::query::Report;
use crate::settings::config::Mode;

/// The keys of a user's config that say how tools are shown. Its servers' commands are not run.
const SHOWN_BY: [&str; 6] =
    ["resource_tools", "skills_in_prompt", "mode", "filter", "compact", "auto_budget"];
const SERVER_SHOWN_BY: [&str; 7] = [
    "mode",
    "enabled_tools",
    "disabled_tools",
    "pinned_tools",
    "readonly_tools",
    "trusted",
    "tools",
];

/// One way of running the proxy.
#[derive(Clone)]
pub struct Variant {
    name: &'static str,
    settings: Value,
}

pub struct Runner {
    pub tokenizer: Tokenizer,
    pub tariff: Tariff,
    /// Otherwise each run has a ledger of its own, which is thrown away.
    pub ledger: Option<crate::ledger::sql::Place>,
    pub model: Option<RealModel>,
}

impl Variant {
    pub fn of(mode: Mode, filter: bool) -> Self {
        Self { name: mode.name(), settings: json!({"mode": mode, "filter": filter}) }
    }

    pub fn of_config(path: &Path) -> Result<Self> {
        Ok(Self { name: "config", settings: parse_toml(path, &files::read_text(path)?)? })
    }

    /// `base` has the scenario's servers and skills.
    fn config(&self, mut base: Value) -> Result<String> {
        let mut servers = base["servers"].take();
        for (name, table) in servers.as_object_mut().into_iter().flatten() {
            let own = &self.settings["servers"][name];
            SERVER_SHOWN_BY
                .into_iter()
                .filter(|key| !own[key].is_null())
                .for_each(|key| table[key] = own[key].clone());
        }
        // An estimate, or what earlier runs left in the ledger, would make runs differ.
        let mut config = json!({"auto_pins": false, "limits": {"count_wait": "10m", "start_wait": "60s"}, "results": {"budget": self.settings["results"]["budget"]}});
        SHOWN_BY.into_iter().for_each(|key| config[key] = self.settings[key].clone());
        (config["skills"], config["servers"]) = (base["skills"].take(), servers);
        to_toml(config)
    }
}

impl Runner {
    pub fn run(&self, scenario: &Scenario, variants: &[Variant]) -> Result<ScenarioResult> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let base = scenario.config(scratch.path())?;
        let configured =
            variants.iter().filter_map(|it| it.settings["servers"].as_object()).flatten();
        for (name, _) in configured.filter(|(name, _)| !scenario.servers.contains_key(*name)) {
            tracing::warn!(
                "scenario {:?} has no server {name:?}, so the config's settings for it are not used",
                scenario.name
            );
        }
        let in_prompt = scenario.has_skills().then(|| Variant {
            name: Mode::AlwaysOn.name(),
            settings: json!({"skills_in_prompt": true}),
        });
        let variants: Vec<_> = in_prompt.into_iter().chain(variants.iter().cloned()).collect();
        let progress =
            ProgressBar::new(variants.len() as u64).with_message(text::printable(&scenario.name));
        progress.set_style(ProgressStyle::with_template("{msg}: run {pos} of {len} ({elapsed})")?);
        let next = AtomicUsize::new(0);
        let work = || {
            let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|place| *place < variants.len());
            let run = |place: usize| Ok((place, self.run_one(scenario, &base, &variants[place])?));
            places.map(run).inspect(|_| progress.inc(1)).collect::<Result<Vec<_>>>()
        };
        // Much of a run is waiting for its proxy to exit.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if scenario.has_real_servers() || self.model.is_some() {
            1
        } else {
            (2 * cores).min(variants.len())
        };
        let finished: Result<Vec<_>> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .map(|worker| {
                    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        });
        progress.finish_and_clear();
        let mut runs: Vec<_> = finished?.into_iter().flatten().collect();
        runs.sort_by_key(|(place, _)| *place);
        Ok(ScenarioResult::new(
            &scenario.name,
            &scenario.about,
            runs.into_iter().map(|(_, run)| run).collect(),
        ))
    }

    /// What the ledger holds after the scripted agent has been through the scenario always-on.
    pub fn observe(&self, scenario: &Scenario, base: &Value) -> Result<Report> {
        let mut driver = self.start(scenario, base, &Variant::of(Mode::AlwaysOn, false))?;
        Agent::new(&mut driver, scenario)?.perform()?;
        driver.finish(&self.tariff)
    }

    fn start(&self, scenario: &Scenario, base: &Value, variant: &Variant) -> Result<Driver> {
        let filter = if variant.settings["filter"] == true { "+filter" } else { "" };
        let id = format!(
            "bench/{}/{}{filter}/{}",
            text::clip(&scenario.name, 40),
            variant.name,
            &ids::unguessable()[..6]
        );
        let flags = ["--tokenizer", self.tokenizer.name()];
        Driver::start(
            &std::env::current_exe()?,
            &variant.config(base.clone())?,
            &flags,
            &id,
            self.ledger.as_ref(),
        )
        .with_context(|| format!("scenario {:?}", scenario.name))
    }

    fn run_one(&self, scenario: &Scenario, base: &Value, variant: &Variant) -> Result<Run> {
        // The ledger ends one turn after the last call. A real model may go on, or be stopped before it.
        let priced = |driver: Driver, turns_taken: Option<u32>| {
            let listed: u64 =
                driver.link.tools.iter().map(|tool| self.tokenizer.count_definition(tool)).sum();
            let tax = listed
                + self.tokenizer.count(driver.link.instructions.as_deref().unwrap_or_default());
            let mut conversation = driver
                .finish(&self.tariff)?
                .conversations
                .pop()
                .and_then(std::sync::Arc::into_inner);
            let mut turns = conversation
                .as_mut()
                .map(|it| std::mem::take(&mut it.booked.turns))
                .unwrap_or_default();
            let last = turns.last().cloned().unwrap_or(Turn { tax, ..Turn::default() });
            turns_taken.into_iter().for_each(|taken| turns.resize(taken as usize, last.clone()));
            let billed = Conversation::new(turns, self.tariff.assumptions("", None));
            let filter = variant.settings["filter"] == true;
            let run = Run::new(variant.name, filter, &billed.turns, &self.tariff);
            Ok(Run {
                skills_in_prompt: variant.settings["skills_in_prompt"] == true,
                conversation: conversation.filter(|_| self.ledger.is_some()).map(|it| it.id),
                ..run
            })
        };
        if let Some(model) = &self.model {
            return model.try_scenario(scenario, || self.start(scenario, base, variant), priced);
        }
        let mut driver = self.start(scenario, base, variant)?;
        if variant.settings == Variant::of(Mode::AlwaysOn, false).settings {
            Agent::new(&mut driver, scenario)?.check_tools()?;
        }
        let mut agent = Agent::new(&mut driver, scenario)?;
        let ((answers, failure), read_whole) = (agent.perform()?, agent.read_whole);
        drop(agent);
        Ok(Run {
            correct: Some(failure.is_none()),
            failure,
            answers,
            read_whole,
            ..priced(driver, None)?
        })
    }
}
