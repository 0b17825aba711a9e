//! `ctxtax trial`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::tariff::PriceFlags;
use super::{Exit, Shared, ledger, output};
use crate::query::{self, Selection};
use crate::trial::Trials;

const NO_TRIAL: &str = "no host has taken part in a trial yet; a host joins one when it starts, so restart it. To begin one, run `ctxtax apply ID --trial`, or add [trial] to the config or the policy";

#[derive(Args)]
pub(super) struct Arguments {
    /// [default: the latest]
    name: Option<String>,
    /// Only this team's part in it
    #[arg(long)]
    team: Option<String>,
    /// Read the ledger that this ctxtax.toml names
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    prices: PriceFlags,
}

pub(super) fn run(arguments: Arguments, shared: &Shared) -> Result<Exit> {
    let config = ledger::config(shared, arguments.config.as_deref())?;
    let selection = Selection {
        team: arguments.team,
        tokenizer: shared.tokenizer,

        tariff: arguments.prices.tariff()?,
        zone: config.reporting.zone,
        ..Selection::default()
    };
    let mut ledger = ledger::open(config.ledger.as_deref())?.context(NO_TRIAL)?;
    let recorded = ledger.trial_arms()?;
    let results = query::read(Some(&mut ledger), &selection, |totals| {
        ledger::check_names(totals.total(&totals.query.clone())?.turns, &selection);
        let trials = Trials::read(recorded.clone(), selection.team.as_deref(), totals)
            .context("cannot read the ledger")?;
        let names = trials.names();
        let latest = names.first().with_context(|| match &selection.team {
            Some(team) => format!("in team {team:?}, {NO_TRIAL}"),
            None => NO_TRIAL.to_owned(),
        })?;
        let name = arguments.name.as_deref().unwrap_or(latest);
        trials.results(name, totals)?.with_context(|| {
            format!("there is no trial {name:?}; choose from {}", names.join(", "))
        })
    })?;
    if shared.json { output::json(&results) } else { output::text(&results) }?;
    Ok(Exit::Done)
}
