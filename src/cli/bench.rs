//! `ctxtax bench`.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;

use super::tariff::{PriceFlags, with_models};
use super::{Exit, Shared, output, when};
use crate::account::Tariff;
use crate::advice::actions::{Actions, Whose};
use crate::eval::bench::tasks::{Benchmark, Endpoint, Limits};
use crate::eval::bench::{self, Results, Runner, ScenarioResult, Variant};
use crate::eval::scenario::{AgentSettings, Scenario};
use crate::hosts::files::Environment;
use crate::ledger::store::Ledger;
use crate::model::api::Api;
use crate::plumbing::text::printable;
use crate::plumbing::time::Timestamp;
use crate::query::{Report, Selection};
use crate::settings::config::{Mode, Span};

#[derive(Args)]
pub(super) struct Arguments {
    /// A scenario file, or the name of a built-in one [default: all that are built in]
    #[arg(value_name = "SCENARIO", conflicts_with = "from_ledger")]
    scenarios: Vec<PathBuf>,
    /// Beside always-on, run only these modes
    #[arg(long, value_delimiter = ',', conflicts_with = "from_ledger")]
    mode: Vec<Mode>,
    /// Run each of those modes with the filter, without it, or both
    #[arg(long, value_name = "WHEN", default_value = "both", conflicts_with = "from_ledger")]
    filter: Filtering,
    /// Beside always-on, run with this ctxtax.toml's modes, tool lists and filters
    #[arg(long, short, value_name = "FILE", conflicts_with = "from_ledger")]
    config: Option<PathBuf>,
    /// Reprice the ledger's conversations instead, by a model
    #[arg(long)]
    from_ledger: bool,
    /// With --from-ledger: only the turns since then, such as 7d or 2026-12-01 (UTC)
    #[arg(long, value_name = "WHEN", value_parser = when::parse_since, requires = "from_ledger")]
    since: Option<Range<Timestamp>>,
    /// Print Markdown
    #[arg(long)]
    markdown: bool,
    /// Also write a page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Exit with status 1 if a run is worse than in this output of --json
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// By how many percent the cumulative tax, or a real agent's bill, may exceed the baseline's
    #[arg(long, default_value_t = 1.0, value_name = "PERCENT")]
    tolerance: f64,
    /// The model whose prices to use, and with --model-url the one to ask; with --from-ledger, also HOST=NAME [default: gpt-5]
    #[arg(long, value_name = "NAME")]
    model: Vec<String>,
    #[command(flatten)]
    prices: PriceFlags,
    #[command(flatten)]
    real: RealAgentFlags,
}

#[derive(Args)]
#[command(next_help_heading = "With a real agent or model")]
struct RealAgentFlags {
    /// The agent that does the tasks: claude-code, codex, opencode, or a file with an [agent] table [default: the scenario's, else a built-in one]
    #[arg(long, value_name = "RECIPE", conflicts_with = "from_ledger")]
    agent: Option<PathBuf>,
    /// The model's endpoint, whose usage is then the bill; its key is CTXTAX_MODEL_KEY
    #[arg(long, value_name = "URL", conflicts_with = "from_ledger")]
    model_url: Option<String>,
    /// [default: anthropic for a Claude model or a /messages URL, else openai]
    #[arg(long, value_name = "API")]
    model_api: Option<ModelApi>,
    /// How often each task is run in each mode
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    repeats: u32,
    /// The built-in agent's turns for one prompt
    #[arg(long, default_value_t = 15, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    max_turns: u32,
    /// The built-in agent's input and output tokens for one conversation
    #[arg(long, default_value_t = 1_000_000, value_name = "N")]
    max_tokens: u64,
    /// The time for one prompt
    #[arg(long, default_value = "5m", value_name = "TIME")]
    timeout: Span,
    /// Start no more runs once they have cost this many dollars
    #[arg(long, default_value_t = 20.0, value_name = "USD", value_parser = not_negative)]
    max_usd: f64,
    /// How many runs at once
    #[arg(long, short, default_value_t = 4, value_name = "N", value_parser = value_parser!(u8).range(1..=64))]
    jobs: u8,
    /// By how many points success may fall in a mode that is called better
    #[arg(long, default_value_t = 10.0, value_name = "POINTS", value_parser = not_negative)]
    margin: f64,
    /// Keep what was said in each run in this folder
    #[arg(long, value_name = "DIR")]
    transcripts: Option<PathBuf>,
    /// Start again, instead of going on where the same benchmark stopped
    #[arg(long)]
    fresh: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Filtering {
    With,
    Without,
    Both,
}

fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| *number >= 0.0).ok_or("write a number, 0 or more")
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ModelApi {
    Openai,
    Anthropic,
}

#[derive(Serialize)]
struct WithActions<'a> {
    #[serde(flatten)]
    results: &'a Results,
    #[serde(flatten)]
    actions: Option<&'a Actions>,
}

pub(super) fn run(arguments: Arguments, shared: &Shared) -> Result<Exit> {
    ensure!(!(arguments.markdown && shared.json), "choose one of --markdown and --json");
    let baseline = arguments.baseline.as_deref().map(Results::read).transpose()?;
    let tariff = with_models(arguments.prices.tariff()?, &arguments.model)?.or_usual_model();
    ensure!(
        arguments.from_ledger || tariff.host_models.is_empty(),
        "a scenario has no host, so --model HOST=NAME needs --from-ledger"
    );
    let mut actions = None;
    let (tokenizer, scenarios) = if arguments.from_ledger {
        let selection = Selection {
            period: arguments.since.clone(),
            tokenizer: shared.tokenizer,
            tariff: tariff.clone(),
            ..Selection::default()
        };
        let report = super::ledger::report(shared.ledger_named(None).as_deref(), &selection)?;
        let (environment, named) = (Environment::of_process(), shared.ledger_named(None));
        let is_of_fleet =
            super::ledger::is_of_fleet(super::ledger::open(named.as_deref())?.as_mut());
        let whose = if is_of_fleet { Whose::Others } else { Whose::Own(&environment) };
        actions = Some(Actions::new(&report, &tariff.prices, whose, None));
        (report.tokenizer.clone(), repriced(&report, &tariff)?)
    } else {
        (shared.tokenizer.unwrap_or_default().into(), arguments.run_scenarios(&tariff, shared)?)
    };
    let results = Results {
        tokenizer,
        price_model: tariff.general_model().to_owned(),
        prices_date: tariff.prices.date(),
        assumed: tariff.habits,
        scenarios,
    };
    match (shared.json, arguments.markdown) {
        (true, _) => output::json(&WithActions { results: &results, actions: actions.as_ref() }),
        (_, true) => output::text(results.markdown()),
        _ => output::text(format_args!(
            "{results}{}",
            actions.iter().map(|it| format!("\n{it}")).collect::<String>()
        )),
    }?;
    if let Some(path) = &arguments.html {
        std::fs::write(path, results.html())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let regressions = baseline
        .map(|before| bench::regressions(&before, &results, arguments.tolerance))
        .transpose()?;
    regressions
        .iter()
        .flatten()
        .for_each(|regression| eprintln!("regression: {}", printable(regression)));
    let has_failed =
        results.scenarios.iter().flat_map(|it| &it.runs).any(|run| run.failure.is_some());
    if results.has_worse_mode() || regressions.map_or(has_failed, |found| !found.is_empty()) {
        return Ok(Exit::CheckFailed);
    }
    for scenario in &results.scenarios {
        let unanswered =
            scenario.runs.iter().find(|run| run.model.as_ref().is_some_and(|it| it.tasks == 0));
        let why = scenario
            .unfinished
            .clone()
            .or(unanswered.map(|run| format!("the endpoint failed every run of {}", run.label())));
        why.into_iter().try_for_each(|why| {
            Err(anyhow!("scenario {:?} is not finished: {why}", scenario.name))
        })?;
    }
    Ok(Exit::Done)
}

fn repriced(report: &Report, tariff: &Tariff) -> Result<Vec<ScenarioResult>> {
    let repriced = bench::reprice(report, tariff);
    let left_out = report.conversations.len() - repriced.len();
    if left_out > 0 {
        eprintln!(
            "left out: {left_out} conversations that no proxy saw, or whose host defers tools itself"
        );
    }
    ensure!(
        !repriced.is_empty(),
        "the ledger has no conversation to reprice; route a host through the proxy with `ctxtax wrap`"
    );
    Ok(repriced)
}

impl Arguments {
    fn run_scenarios(&self, tariff: &Tariff, shared: &Shared) -> Result<Vec<ScenarioResult>> {
        let named =
            self.scenarios.iter().map(|path| Scenario::find(path)).collect::<Result<Vec<_>>>()?;
        ensure!(
            !named.is_empty() || (self.real.model_url.is_none() && self.real.agent.is_none()),
            "a real model costs money, so name the scenarios for it, such as `small`"
        );
        let modes =
            if self.mode.is_empty() && self.config.is_none() { &Mode::ALL[..] } else { &self.mode };
        let others = modes
            .iter()
            .flat_map(|&mode| [(mode, false), (mode, true)])
            .filter(|it| *it != (Mode::AlwaysOn, false))
            .filter(|(_, filter)| {
                self.filter != if *filter { Filtering::Without } else { Filtering::With }
            });
        let mut variants: Vec<_> = [(Mode::AlwaysOn, false)]
            .into_iter()
            .chain(others)
            .map(|(mode, filter)| Variant::of(mode, filter))
            .collect();
        variants.extend(self.config.as_deref().map(Variant::of_config).transpose()?);
        // The ledger that the environment names is the user's real one.
        let kept = shared
            .ledger
            .as_deref()
            .filter(|named| std::env::var("CTXTAX_LEDGER").as_deref() != Ok(named));
        let runner = Runner {
            tokenizer: shared.tokenizer.unwrap_or_default(),
            ledger: kept.map(|named| Ledger::locate(Some(named))).transpose()?,
            tariff: tariff.clone(),
        };
        let benchmark = self.real.benchmark(&runner)?;
        let run = |scenario: &Scenario| {
            let is_scripted = scenario.tasks.is_empty()
                && benchmark.endpoint.is_none()
                && benchmark.agent.is_none();
            if is_scripted {
                runner.run(scenario, &variants)
            } else {
                benchmark.run(scenario, &variants)
            }
        };
        if named.is_empty() { Scenario::built_in() } else { named }.iter().map(run).collect()
    }
}

impl RealAgentFlags {
    fn benchmark(&self, Runner { tokenizer, tariff, ledger }: &Runner) -> Result<Benchmark> {
        let model = tariff.other_model.clone();
        Ok(Benchmark {
            tokenizer: *tokenizer,
            tariff: tariff.clone(),
            ledger: ledger.clone(),
            transcripts: self.transcripts.clone(),
            agent: self.agent.as_deref().map(AgentSettings::of_recipe).transpose()?,
            endpoint: self
                .model_url
                .as_ref()
                .map(|url| self.endpoint(url, model.as_deref().unwrap_or_default()))
                .transpose()?,
            model,
            repeats: self.repeats,
            at_once: self.jobs.into(),
            margin: self.margin / 100.0,
            limits: Limits {
                time: self.timeout.0,
                turns: self.max_turns,
                tokens: self.max_tokens,
                usd: self.max_usd,
            },
            is_fresh: self.fresh,
            spent_usd: Default::default(),
        })
    }

    fn endpoint(&self, url: &str, model: &str) -> Result<Endpoint> {
        let looks_anthropic = !url.contains("/chat/completions")
            && (model.starts_with("claude") || url.trim_end_matches('/').ends_with("/messages"));
        let is_anthropic = self.model_api.map_or(looks_anthropic, |api| api == ModelApi::Anthropic);
        let key = std::env::var("CTXTAX_MODEL_KEY").ok().filter(|key| !key.is_empty());
        Endpoint::new(url, if is_anthropic { Api::Anthropic } else { Api::Chat }, key)
    }
}
