//! `ctxtax dashboard`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::{Args, value_parser};

use super::process::Threads;
use super::tariff::{ModelFlags, PriceFlags};
use super::{Exit, Shared, process};
use crate::account::Tariff;
use crate::advice::measure::Texts;
use crate::hosts::files::{Environment, HostKind};
use crate::ledger::sql::Place;
use crate::model::tokens::Tokenizer;
use crate::plumbing::calendar::Zone;
use crate::proxy::gather::{Gathered, Inputs};
use crate::query::Selection;
use crate::settings::config::{Config, Permission, Principal};
use crate::tools::skills::Library;
use crate::transport::listener::Listener;
use crate::web::{Dashboard, Given, Outlook};

pub(super) const CONTEXT_WINDOW: u64 = 200_000;

#[derive(Args)]
pub(super) struct Arguments {
    /// Configs, saved catalogues and skills for the meter and the advice; their servers are started once [default: the ledger's tools]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// HOST:PORT, or a loopback PORT
    #[arg(long, value_name = "ADDR", default_value = "7450")]
    listen: String,
    /// Take the ledger, the listener's rules, the callers, the time zone and the budgets from this ctxtax.toml
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where days begin: Europe/Berlin, +05:30 or local [default: the config's, else UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<Zone>,
    /// Advise for this host, from its conversations alone
    #[arg(long)]
    host: Option<HostKind>,
    /// The model's context window, in tokens
    #[arg(long, default_value_t = CONTEXT_WINDOW, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    context_window: u64,
    #[command(flatten)]
    models: ModelFlags,
    #[command(flatten)]
    prices: PriceFlags,
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<Exit> {
    let config = arguments
        .config
        .as_ref()
        .map(|path| Config::load(path, &Environment::of_process()))
        .transpose()?
        .unwrap_or_default();
    let ledger = shared.ledger_place(config.ledger.clone())?;
    let selection = Selection {
        tokenizer: shared.tokenizer.or(config.tokenizer),
        tariff: arguments.models.applied_to(arguments.prices.tariff()?)?,
        zone: arguments.timezone.clone().unwrap_or(config.reporting.zone.clone()),
        ..Selection::default()
    };
    if ledger.is_missing() {
        tracing::info!(
            "there is no ledger at {ledger} yet; the first proxy, import or push makes it"
        );
    }
    let given = given(&arguments.files, arguments.host, selection.tokenizer.unwrap_or_default())?;
    let dashboard =
        Dashboard::new(ledger, outlook(selection, &config), given, arguments.context_window);
    serve(dashboard, &arguments.listen, &config, |_| {})
}

/// For `demo --serve`.
pub(super) fn show(
    ledger: Place,
    files: &[PathBuf],
    address: &str,
    tokenizer: Tokenizer,
) -> Result<Exit> {
    let tariff = Tariff::default().or_usual_model();
    let selection = Selection { tokenizer: Some(tokenizer), tariff, ..Selection::default() };
    let dashboard = Dashboard::new(
        ledger,
        outlook(selection, &Config::default()),
        Given { environment: None, ..given(files, None, tokenizer)? },
        CONTEXT_WINDOW,
    );
    serve(dashboard, address, &Config::default(), process::open_browser)
}

pub(super) fn outlook(selection: Selection, config: &Config) -> Outlook {
    // Observers are not listed as silent, even if they may push.
    let only_works = |it: &&Arc<Principal>| {
        it.permissions.iter().all(|it| [Permission::Push, Permission::Call].contains(it))
    };
    let callers = config.listener.callers.iter().map(|(_, caller)| caller);
    let expected =
        callers.filter(|it| it.permissions.contains(&Permission::Push)).filter(only_works);
    Outlook {
        selection,
        reporting: config.reporting.clone(),
        expected: expected.cloned().collect(),
    }
}

fn given(files: &[PathBuf], host: Option<HostKind>, tokenizer: Tokenizer) -> Result<Given> {
    let environment = Environment::of_process();
    let mut inputs = Inputs::new(None, host, &environment);
    for file in files {
        inputs.add_path(file, &environment)?;
    }
    let (skills, presentation, profile) =
        (Arc::new(Library::load(&inputs.skills)), inputs.presentation, inputs.profile);
    let texts = Texts::new(&skills, &inputs.instruction_files, tokenizer)?;
    let servers = if files.is_empty() {
        Vec::new()
    } else {
        process::block_on(Threads::One, inputs.gather())?
    };
    servers.iter().for_each(Gathered::warn_of_error);
    Given {
        servers,
        presentation,
        profile,
        texts,
        skills,
        environment: Some(environment),
        example_skill: None,
    }
    .with_some_skill()
}

fn serve(
    dashboard: Dashboard,
    address: &str,
    config: &Config,
    when_ready: impl FnOnce(&str),
) -> Result<Exit> {
    process::block_on(Threads::Many, async {
        let (stop, listener) = (
            process::stop_signal()?,
            Listener::bind(address, &config.listener).await?.for_browsers(),
        );
        let page = format!("http://{}/", listener.address()?);
        tracing::info!("listening on {page}");
        when_ready(&page);
        tokio::select! {
            () = listener.serve(dashboard.routes(&config.listener), config.limits) => {}
            _ = stop => {}
        }
        Ok(Exit::Done)
    })
}
