//! `ctxtax measure`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{Args, value_parser};

use super::one_server::OneServer;
use super::{Shared, Verdict, output, process};
use crate::config::{Config, Presentation, Span};
use crate::host_files::Environment;
use crate::measure::{self, Growth, Inputs, Measurement, Options};
use crate::text::grouped;

#[derive(Args)]
pub(super) struct Arguments {
    /// ctxtax.toml, a host's `mcpServers` file, a saved catalogue, or a folder of those catalogues
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The same as FILE
    #[arg(long, short, value_name = "FILE")]
    config: Vec<PathBuf>,
    #[command(flatten)]
    server: OneServer,
    /// Count schemas as `proxy --compact` serves them
    #[arg(long)]
    compact: bool,
    /// Show the cost over this many turns
    #[arg(long, default_value_t = 20, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000))]
    turns: u64,
    /// The model's context window, in tokens
    #[arg(long, default_value_t = 200_000, value_name = "N", value_parser = value_parser!(u64).range(1..))]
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
    /// Exit with status 1 if definitions and instructions cost more than this per turn
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// How long a server may take to start or to list [default: 60s]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
}

pub(super) fn run(arguments: Arguments, shared: &Shared) -> Result<Verdict> {
    let environment = Environment::of_process();
    let server = arguments.server.resolve(&environment)?;
    let paths: Vec<_> = arguments.files.iter().chain(&arguments.config).collect();
    ensure!(
        server.is_some() || !paths.is_empty(),
        "name what to measure: a config or catalogue FILE, --url URL, or -- COMMAND"
    );
    let mut inputs = Inputs::new(arguments.timeout);
    paths.iter().try_for_each(|path| inputs.add_path(path, &environment))?;
    server.into_iter().for_each(|server| inputs.add_config(Config::single(server), None));
    // Read first: it may be the folder that is about to be saved to.
    let baseline = arguments.baseline.as_deref().map(Growth::read_baseline).transpose()?;

    let tokenizer = shared.tokenizer.or(inputs.tokenizer).unwrap_or_default();
    let presentation = Presentation {
        compact: arguments.compact || inputs.presentation.compact,
        ..inputs.presentation
    };
    let gathered = process::block_on(false, inputs.gather())?;
    let options = Options {
        presentation,
        tokenizer,
        turns: arguments.turns,
        context_window: arguments.context_window,
        top: arguments.top,
    };
    let mut measurement = Measurement::new(&gathered, options);
    measurement.baseline = baseline.map(|baseline| Growth::between(&baseline, &measurement));
    if shared.json { output::json(&measurement) } else { output::text(&measurement) }?;

    if gathered.iter().all(|server| server.catalog.is_none()) {
        let first = &gathered[0];
        bail!(
            "no server could be measured; server {:?}: {}",
            first.name,
            first.error.as_deref().unwrap_or_default()
        );
    }
    arguments.save.map_or(Ok(()), |folder| measure::save(&gathered, &folder))?;
    if let Some(budget) = arguments.max_tokens.filter(|budget| measurement.per_turn > *budget) {
        eprintln!(
            "over budget: {} tokens per turn, and --max-tokens is {}",
            grouped(measurement.per_turn),
            grouped(budget)
        );
        return Ok(Verdict::CheckFailed);
    }
    if measurement.partial {
        eprintln!("the total is partial: not every server could be measured in full");
        return Ok(Verdict::CheckFailed);
    }
    Ok(Verdict::Done)
}
