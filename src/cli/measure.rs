//! `ctxtax measure`.

use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use clap::{Args, value_parser};

use super::found_hosts::Starting;
use super::one_server::OneServer;
use super::process::Threads;
use super::tariff::PriceFlags;
use super::{Exit, Shared, found_hosts, output, process};
use crate::account::Tariff;
use crate::advice::measure::{
    self, CountApi, FixedPrompt, Growth, InModelTokens, Measurement, Options, RecentWork, Texts,
};
use crate::cli::text::printable;
use crate::hosts::files::{Environment, HostKind, project_here};
use crate::ledger::store::Ratio;
use crate::mcp::protocol::Json;
use crate::model::counting::Family;
use crate::plumbing::calendar::Zone;
use crate::plumbing::text::grouped;
use crate::plumbing::time::{Timestamp, USUAL_DAYS, start_of_days};
use crate::proxy::gather::{Gathered, Inputs};
use crate::query::{self, Dimension, Selection};
use crate::settings::config::{Config, Presentation, Span};
use crate::tools::skills::Library;

/// For `--count-api` without `--model`.
const USUAL_MODEL: &str = "claude-sonnet-4-5";

#[derive(Args)]
pub(super) struct Arguments {
    /// ctxtax.toml, a host's file, a saved catalogue, a folder of catalogues or skills, or an instruction file [default: every host's own files]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The same as FILE
    #[arg(long, short, value_name = "FILE")]
    config: Vec<PathBuf>,
    #[command(flatten)]
    server: OneServer,
    /// Count what this host sends to its model
    #[arg(long)]
    host: Option<HostKind>,
    /// Start the servers of a project's file that was found, without asking
    #[arg(long, short)]
    yes: bool,
    /// Also give the figure in this model's tokens and in dollars [default: the host's model]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Send the definitions to the model's provider to be counted; needs its key in the environment
    #[arg(long)]
    count_api: bool,
    /// Count schemas as `proxy --compact` serves them
    #[arg(long)]
    compact: bool,
    /// Show the cost over this many turns
    #[arg(long, default_value_t = 20, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000))]
    turns: u64,
    /// The model's context window, in tokens
    #[arg(long, default_value_t = super::dashboard::CONTEXT_WINDOW, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    context_window: u64,
    /// How many of the heaviest tools to show
    #[arg(long, default_value_t = 10, value_name = "N")]
    top: usize,
    /// Keep each server's catalogue in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Show what changed since the catalogues in this folder were saved
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// Exit with status 1 if a turn pays more than the baseline's by over this many tokens, or N% of it
    #[arg(long, value_name = "N", requires = "baseline")]
    max_increase: Option<measure::Allowance>,
    /// Print Markdown, for a comment on a pull request
    #[arg(long)]
    markdown: bool,
    /// Exit with status 1 if definitions and instructions cost more than this per turn
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// How long a server may take to start or to list [default: 60s]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    #[command(flatten)]
    prices: PriceFlags,
}

pub(super) fn run(arguments: Arguments, shared: &Shared) -> Result<Exit> {
    ensure!(!(arguments.markdown && shared.json), "choose one of --markdown and --json");
    let environment = Environment::of_process();
    let model = arguments.model.as_deref().unwrap_or(USUAL_MODEL);
    let count_api = arguments.count_api.then(|| CountApi::new(model, &environment)).transpose()?;
    let (all, empty): (Vec<_>, Vec<_>) = arguments
        .inputs(shared, &environment)?
        .into_iter()
        .partition(|it| !it.was_found || !it.is_empty() || it.has_prompt_files());
    ensure!(
        all.len() == 1 || (arguments.save.is_none() && arguments.baseline.is_none()),
        "--save and --baseline take one host; choose it with --host"
    );
    let measure = |inputs| arguments.measure(inputs, count_api.as_ref(), shared);
    let mut measurements: Vec<_> = all.into_iter().map(measure).collect::<Result<_>>()?;
    let heaviest =
        measurements.iter_mut().max_by_key(|it| it.per_turn).expect("there is at least one");
    // A host of which nothing could be read might have been the heaviest.
    empty.into_iter().for_each(|inputs| heaviest.leave_out(inputs.unread, inputs.passed_over));
    let heaviest = measurements.iter().max_by_key(|it| it.per_turn).expect("there is at least one");
    let failures = arguments.failures(heaviest, &measurements);
    match (shared.json, heaviest.files.is_empty() && heaviest.fixed_prompt.is_none()) {
        (true, true) => output::json(heaviest),
        (true, false) => output::json(
            &Json::of(heaviest)
                .with("hosts", &Json::of(&measurements))
                .decode::<serde_json::Value>(),
        ),
        (false, _) if arguments.markdown => output::text(heaviest.markdown(&failures)),
        (false, _) => output::text(
            measurements.iter().map(Measurement::to_string).collect::<Vec<_>>().join("\n"),
        ),
    }?;

    let mut servers = measurements.iter().flat_map(|it| &it.servers);
    if let Some(first) =
        servers.clone().next().filter(|_| servers.all(|server| !server.has_catalog))
    {
        bail!(
            "no server could be measured; server {:?}: {}",
            first.name,
            first.error.as_deref().unwrap_or_default()
        );
    }
    if !failures.is_empty() {
        failures.iter().for_each(|failure| eprintln!("{failure}"));
        return Ok(Exit::CheckFailed);
    }
    if let Some(budget) = arguments.max_tokens {
        eprintln!(
            "within budget: {} tokens per turn, and --max-tokens is {}",
            grouped(heaviest.per_turn),
            grouped(budget)
        );
    }
    Ok(Exit::Done)
}

impl Arguments {
    fn failures(&self, heaviest: &Measurement, all: &[Measurement]) -> Vec<String> {
        let over_budget =
            self.max_tokens.filter(|budget| heaviest.per_turn > *budget).map(|budget| {
                format!(
                    "over budget: {} tokens per turn, and --max-tokens is {}",
                    grouped(heaviest.per_turn),
                    grouped(budget)
                )
            });
        let risen = heaviest
            .baseline
            .as_ref()
            .zip(self.max_increase)
            .and_then(|(growth, allowance)| growth.excess(allowance));
        let partial = all.iter().any(|it| it.partial).then(|| {
            "the total is partial: not every file, server or skill could be measured in full"
                .to_owned()
        });
        [over_budget, risen, partial].into_iter().flatten().collect()
    }

    /// What was named, or else one set for each host that is found. Never empty.
    fn inputs(&self, shared: &Shared, environment: &Environment) -> Result<Vec<Inputs>> {
        let starting = Starting {
            is_trusted: self.yes,
            shows_values: shared.show_values,
            timeout: self.timeout,
            is_as_served: true,
            // These compare catalogues, so a host without servers is nothing to them.
            finds_prompt: self.save.is_none() && self.baseline.is_none(),
        };
        let server = self.server.resolve(environment)?;
        if server.is_none() && self.files.is_empty() && self.config.is_empty() {
            let found = found_hosts::all(self.host, starting, environment);
            if found.is_empty()
                && starting.finds_prompt
                && let bare = found_hosts::bare(self.host, starting, environment)
                && !bare.is_empty()
            {
                return Ok(bare);
            }
            let remarks = found.iter().flat_map(|it| it.unread.iter().chain(&it.passed_over));
            ensure!(
                found.iter().any(|it| !it.is_empty() || it.has_prompt_files()),
                "no host's config lists a server here; name what to measure: a config or catalogue FILE, --url URL, or -- COMMAND{}",
                String::from_iter(remarks.map(|remark| format!("\n{remark}")))
            );
            return Ok(found);
        }
        let mut inputs = starting.inputs(self.host, environment);
        self.files
            .iter()
            .chain(&self.config)
            .try_for_each(|path| inputs.add_path(path, environment))?;
        if let Some(server) = server {
            inputs.add_config(Config::single(server), None);
        }
        Ok(vec![inputs])
    }

    fn measure(
        &self,
        mut inputs: Inputs,
        count_api: Option<&CountApi>,
        shared: &Shared,
    ) -> Result<Measurement> {
        // Read first: it may be the folder that is about to be saved to.
        let mut baseline = self.baseline.as_deref().map(Growth::read_baseline).transpose()?;
        let mut options = Options {
            presentation: Presentation {
                compact: self.compact || inputs.presentation.compact,
                ..inputs.presentation
            },
            tokenizer: shared.tokenizer.or(inputs.tokenizer).unwrap_or_default(),
            profile: inputs.profile,
            turns: self.turns,
            context_window: self.context_window,
            top: self.top,
        };
        let files = take(&mut inputs.found_in);
        let skills = Arc::new(Library::load(&inputs.skills));
        let texts = Texts::new(&skills, &inputs.instruction_files, options.tokenizer)?;
        let ratios = self.learned_ratios(options, shared);
        let model = self.model_of(&inputs, &ratios);
        let (unread, passed_over) = (take(&mut inputs.unread), take(&mut inputs.passed_over));
        let prompt_files = inputs.prompt_files.clone();
        let gathered = process::block_on(Threads::One, inputs.gather())?;
        // One server of the command line says nothing of the others that were saved beside it.
        if let (Some(saved), [only]) = (&mut baseline, &gathered[..])
            && saved.len() > 1
            && self.files.is_empty()
            && self.config.is_empty()
            && files.is_empty()
        {
            saved.retain(|it| it.name == only.name);
        }
        options.profile = options.profile.map(|it| it.facing(Gathered::size_of(&gathered)));
        let tariff = self.prices.tariff()?.or_usual_model();
        let priced = model.clone().filter(|it| self.model.is_some() || tariff.prices.knows(it));
        let tariff = Tariff { other_model: priced, ..tariff };
        let mut measurement = Measurement::new(&gathered, &skills, texts, options, &tariff);
        if let Some(profile) = options.profile.filter(|_| !files.is_empty() && unread.is_empty()) {
            measure::kept::keep(profile.host, &gathered);
        }
        measurement.fixed_prompt = options.profile.zip(prompt_files).map(|(profile, found)| {
            let work = recent_work(profile.host, model.as_deref(), &tariff, shared).unwrap_or_else(
                |error| {
                    tracing::warn!("cannot say what the fixed prompt has cost: {error:#}");
                    None
                },
            );
            FixedPrompt::new(
                profile.host,
                found,
                measurement.per_turn,
                work.as_ref(),
                options.tokenizer,
            )
        });
        measurement.files = files;
        measurement.leave_out(unread, passed_over);
        measurement.baseline = baseline.map(|baseline| Growth::between(&baseline, &measurement));
        measurement.model = match count_api {
            Some(endpoint) => {
                let tools = measure::definitions(&gathered, options);
                Some(process::block_on(
                    Threads::One,
                    InModelTokens::counted(
                        endpoint,
                        &tools,
                        options.tokenizer,
                        measurement.per_turn,
                    ),
                )?)
            }
            None => model.map(|model| {
                let ratio = ratios.iter().find(|it| it.model == model);
                let learned = InModelTokens::learned(&model, ratio, measurement.per_turn);
                let observed_turns = learned.observed_turns;
                InModelTokens::predicted(&model, &gathered, &measurement)
                    .map_or(learned, |predicted| InModelTokens { observed_turns, ..predicted })
            }),
        }
        .map(|counted| counted.priced(&tariff.prices));
        if let Some(folder) = &self.save {
            measure::save(&gathered, folder)?;
            // One server may be saved beside others, but a config is the whole set.
            if !self.server.is_named() && !measurement.partial && !gathered.is_empty() {
                for path in measure::remove_stale(&gathered, folder)? {
                    eprintln!(
                        "removed {}, whose server is gone",
                        printable(&path.display().to_string())
                    );
                }
            }
        }
        Ok(measurement)
    }

    fn learned_ratios(&self, options: Options, shared: &Shared) -> Vec<Ratio> {
        let is_wanted = self.model.is_some() || options.profile.is_some();
        let ledger = is_wanted
            .then(|| super::ledger::open(shared.ledger_named(None).as_deref()).ok()?)
            .flatten();
        ledger.and_then(|mut it| it.ratios(options.tokenizer.name()).ok()).unwrap_or_default()
    }

    /// The one that was named, or that the host's settings name, or that it last used, or its default.
    fn model_of(&self, inputs: &Inputs, ratios: &[Ratio]) -> Option<String> {
        let host = inputs.profile.map(|profile| profile.host);
        let last_used = ratios.iter().find(|it| host.is_some_and(|host| it.host == host.name()));
        (self.model.as_deref().or(inputs.model.as_deref()))
            .or(last_used.map(|it| it.model.as_str()))
            .or(host.and_then(HostKind::default_model))
            .map(str::to_owned)
    }
}

/// `None` if the ledger has no turn of that host in this project.
fn recent_work(
    host: HostKind,
    model: Option<&str>,
    tariff: &Tariff,
    shared: &Shared,
) -> Result<Option<RecentWork>> {
    let Some(mut ledger) = super::ledger::open(shared.ledger_named(None).as_deref())? else {
        return Ok(None);
    };
    let zone = Zone::default();
    let selection = Selection {
        period: Some(start_of_days(USUAL_DAYS, Timestamp::now(), &zone)..Timestamp::LAST),
        is_only_billed: true,
        tariff: tariff.clone(),
        ..Selection::default()
    };
    query::read(Some(&mut ledger), &selection, |totals| {
        let here = totals
            .query
            .clone()
            .with(Dimension::Host, Some(host.name()))
            .with(Dimension::Project, project_here().as_deref());
        let work = RecentWork {
            days: USUAL_DAYS,
            turns: totals.total(&here)?.turns,
            parts: totals.causes(&here)?.by_part(),
            ratio: Family::of(model.unwrap_or(host.name())).usual_text_ratio(),
        };
        Ok(Some(work).filter(|it| it.turns > 0))
    })
}
