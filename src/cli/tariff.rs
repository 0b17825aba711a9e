//! The flags that say how tokens become a bill.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use crate::account::{Habits, Tariff};
use crate::hosts::files::{HostKind, parse_toml};
use crate::model::prices::Prices;
use crate::plumbing::files;

/// More than any context window.
const MOST_TOKENS: u64 = 100_000_000;

#[derive(Args, Default)]
pub(super) struct PriceFlags {
    /// Prices that add to or replace the built-in ones [default: prices.toml in the user's config folder]
    #[arg(long, env = "CTXTAX_PRICES", hide_env_values = true, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// The tokens of the host's own prompt and tools, for turns that were not observed
    #[arg(long, env = "CTXTAX_HOST_PROMPT", value_name = "N", default_value_t = Habits::default().host_prompt, value_parser = value_parser!(u64).range(..=MOST_TOKENS))]
    host_prompt: u64,
    /// The tokens that the model writes in such a turn, beside the arguments of its calls
    #[arg(long, env = "CTXTAX_TURN_OUTPUT", value_name = "N", default_value_t = Habits::default().turn_output, value_parser = value_parser!(u64).range(..=MOST_TOKENS))]
    turn_output: u64,
}

#[derive(Args)]
pub(super) struct ModelFlags {
    /// Price turns that were not observed as this model's, unless their host's config names one; HOST=NAME overrides that
    #[arg(long, value_name = "[HOST=]NAME")]
    model: Vec<String>,
}

impl PriceFlags {
    pub(super) fn tariff(&self) -> Result<Tariff> {
        let usual = || {
            files::config_dir()
                .ok()
                .map(|folder| folder.join("prices.toml"))
                .filter(|path| path.exists())
        };
        let prices = match self.prices.clone().or_else(usual) {
            Some(path) => Prices::with_own(parse_toml(&path, &files::read_text(&path)?)?),
            None => Prices::default(),
        };
        let habits = Habits { host_prompt: self.host_prompt, turn_output: self.turn_output };
        Ok(Tariff { prices, habits, ..Tariff::default() })
    }
}

impl ModelFlags {
    pub(super) fn applied_to(&self, tariff: Tariff) -> Result<Tariff> {
        with_models(tariff, &self.model)
    }
}

/// Each is `NAME` or `HOST=NAME`.
pub(super) fn with_models(mut tariff: Tariff, models: &[String]) -> Result<Tariff> {
    for given in models {
        let earlier = match given.split_once('=') {
            Some((host, model)) => {
                tariff.host_models.insert(HostKind::usual_name(host).to_owned(), model.to_owned())
            }
            None => tariff.other_model.replace(given.clone()),
        };
        ensure!(
            earlier.is_none(),
            "--model {given} follows another for the same hosts; write --model HOST=NAME for each host"
        );
    }
    Ok(tariff)
}
