//! `ctxtax advise`.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};

use super::found_hosts::Starting;
use super::one_server::OneServer;
use super::process::Threads;
use super::stand_in::StandIn;
use super::tariff::{ModelFlags, PriceFlags};
use super::{Exit, Shared, found_hosts, output, process, when};
use crate::account::Tariff;
use crate::advice::actions::{self, Actions, Whose};
use crate::advice::advise::{self, Advice, Setting};
use crate::advice::measure::{Texts, kept};
use crate::eval::bench::Runner;
use crate::eval::scenario::{REPLAY_COMMAND, Scenario};
use crate::hosts::files::{Environment, HostKind, parse_toml, to_toml};
use crate::ledger::store::Ledger;
use crate::model::tokens::Tokenizer;
use crate::plumbing::calendar::Zone;
use crate::plumbing::files;
use crate::plumbing::text::printable;
use crate::plumbing::time::Timestamp;
use crate::proxy::gather::Gathered;
use crate::query::{Report, Selection};
use crate::settings::config::{Config, Policy};
use crate::sources::logs::Import;
use crate::tools::skills::Library;

/// For each host. Every plan is priced on every conversation.
const LATEST_OF_FLEET: usize = 2000;

#[derive(Args)]
pub(super) struct Arguments {
    /// Configs and saved catalogues, or one scenario [default: the files of the one host that is found, or else the ledger's servers]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    server: OneServer,
    /// Advise for this host, from its conversations alone
    #[arg(long)]
    host: Option<HostKind>,
    /// Advise for this team, from its conversations in the ledger alone
    #[arg(long)]
    team: Option<String>,
    /// Start the servers of a project's file that was found, without asking
    #[arg(long, short)]
    yes: bool,
    /// Go by the turns since then, such as 7d or 2026-12-01 (UTC) [default: the last 30 days, or all if they have no bill]
    #[arg(long, value_name = "WHEN", value_parser = when::parse_since)]
    since: Option<Range<Timestamp>>,
    /// Write the settings, with the servers, to a new file
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "ctxtax.toml")]
    write: Option<PathBuf>,
    /// Write the settings to a new policy, with all else that the present policy has
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "policy.toml")]
    write_policy: Option<PathBuf>,
    /// The same, but as a trial: half of the hosts' starts get the settings
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "trial.toml")]
    write_trial: Option<PathBuf>,
    #[command(flatten)]
    models: ModelFlags,
    #[command(flatten)]
    prices: PriceFlags,
}

pub(super) fn run(arguments: Arguments, shared: &Shared) -> Result<Exit> {
    let (environment, scratch) = (Environment::of_process(), tempfile::tempdir()?);
    let outputs = [
        ("write", &arguments.write),
        ("write-policy", &arguments.write_policy),
        ("write-trial", &arguments.write_trial),
    ];
    for (flag, path) in outputs.iter().filter_map(|(flag, path)| Some((flag, path.as_ref()?))) {
        ensure!(
            !path.exists(),
            "{} exists and is left as it is; choose another with --{flag}=FILE",
            path.display()
        );
    }
    let server = arguments.server.resolve(&environment)?;
    let has_named = server.is_some() || !arguments.files.is_empty();
    let has_output = outputs.iter().any(|(_, path)| path.is_some());
    let mut usual = super::ledger::open(shared.ledger_named(None).as_deref()).ok().flatten();
    let is_of_fleet = super::ledger::is_of_fleet(usual.as_mut());
    let has_bills = usual.as_mut().map(Ledger::observed_span).transpose()?.flatten().is_some();
    let period = arguments.since.clone().or(usual
        .as_mut()
        .map(actions::usual_period)
        .transpose()?
        .flatten());
    // The actions need no server to be started.
    let wants_details = has_output || !has_bills || has_named;
    let starting = Starting {
        is_trusted: arguments.yes,
        shows_values: shared.show_values,
        ..Starting::default()
    };
    let (mut inputs, mut played) = (starting.inputs(arguments.host, &environment), None);
    let mut files = arguments.files.clone();
    let tariff = arguments.models.applied_to(arguments.prices.tariff()?)?.or_usual_model();
    match &arguments.files[..] {
        [] if has_named
            || is_of_fleet
            || arguments.team.is_some()
            || !(wants_details || shared.json) => {}
        [] => {
            let mut found = found_hosts::all(arguments.host, starting, &environment);
            found
                .iter()
                .flat_map(|it| &it.unread)
                .for_each(|why| tracing::warn!("not read: {}", printable(why)));
            found.retain(|it| !it.is_empty());
            let names: Vec<_> =
                found.iter().filter_map(|it| Some(it.profile?.host.name())).collect();
            ensure!(
                found.len() <= 1 || !has_output,
                "several hosts have servers ({}); choose one with --host",
                names.join(", ")
            );
            inputs = found.pop().filter(|_| found.is_empty()).unwrap_or(inputs);
            files.clone_from(&inputs.found_in);
        }
        [only] if Scenario::is_one(only) => {
            let (scenario, config) = (Scenario::find(only)?, scratch.path().join("servers.toml"));
            let base = scenario.config(scratch.path())?;
            files::write_private(
                &config,
                to_toml(json!({"servers": base["servers"]}))?.as_bytes(),
            )?;
            let tokenizer = shared.tokenizer.unwrap_or_default();
            let runner = Runner { tokenizer, tariff: tariff.clone(), ledger: None };
            played = Some(runner.observe(&scenario, &base)?);
            inputs.add_config(Config::load(&config, &environment)?, None);
            files = vec![config];
        }
        named => named.iter().try_for_each(|path| inputs.add_path(path, &environment))?,
    }
    server.into_iter().for_each(|server| inputs.add_config(Config::single(server), None));
    let (proxies, their_files): (Vec<_>, Vec<_>) =
        inputs.look_behind_proxies(&environment)?.into_iter().unzip();
    files.extend(their_files);
    let (mut profile, has_files) = (inputs.profile, has_named || !files.is_empty());
    // Without files, the ledger tells which tokenizer was used.
    let tokenizer = shared.tokenizer.or(inputs.tokenizer).or(has_files.then(Tokenizer::default));
    let (skills, instruction_files) =
        (Arc::new(Library::load(&inputs.skills)), inputs.instruction_files.clone());
    let (presentation, ledger) = (inputs.presentation, shared.ledger_named(inputs.ledger.take()));
    let mut servers =
        if has_files { process::block_on(Threads::One, inputs.gather())? } else { Vec::new() };
    servers.iter().for_each(Gathered::warn_of_error);
    profile = profile.map(|it| it.facing(Gathered::size_of(&servers)));
    if has_files && servers.iter().all(|server| server.catalog.is_none()) {
        // A host that was only found may still have conversations in the ledger.
        ensure!(!has_named, "no server could be measured");
        servers.clear();
    }
    let selection = Selection {
        period: period.filter(|_| played.is_none()),
        team: arguments.team.clone(),
        tokenizer,
        most_listed: is_of_fleet.then_some(LATEST_OF_FLEET),
        tariff,
        ..Selection::default()
    };
    // A scenario is played by our own driver, which is no host.
    let host = profile.map(|profile| profile.host).filter(|_| played.is_none());
    let is_hosts_whole_set =
        !has_named && !servers.is_empty() && servers.iter().all(|it| it.error.is_none());
    if let Some(host) = host.filter(|_| is_hosts_whole_set && proxies.is_empty())
        && let Ok(Some(mut ledger)) = super::ledger::open(ledger.as_deref())
        && let import = Import::new(tokenizer.unwrap_or_default(), &environment)
    {
        kept::keep(host, &servers);
        StandIn::Measured(servers.clone()).supply(&mut ledger, &import, host, &environment)?;
    }
    // A fleet's totals are kept without the model that stands in for an unknown one. The advice brings that itself.
    let read = Selection {
        tariff: Tariff { prices_all: !is_of_fleet, ..selection.tariff.clone() },
        ..selection.clone()
    };
    let report = match played {
        Some(report) => report,
        // A config may name one that no proxy has made yet.
        None if Ledger::locate(ledger.as_deref())?.is_missing() && shared.ledger.is_none() => {
            Report::read(None, &selection)?
        }
        None => super::ledger::report(ledger.as_deref(), &read)?,
    };
    let tokenizer = report.tokenizer.parse().unwrap_or_default();
    let texts = &Texts::new(&skills, &instruction_files, tokenizer)?;
    let tariff = &selection.tariff;
    let keeps_proxies_apart = arguments.write_policy.is_some() || arguments.write_trial.is_some();
    let setting = Setting {
        servers: &servers,
        texts,
        presentation,
        host,
        profile,
        tokenizer,
        tariff,
        keeps_proxies_apart,
    };
    let advice = (wants_details || shared.json).then(|| Advice::new(&setting, &report)).flatten();
    let whose = if is_of_fleet || arguments.team.is_some() {
        Whose::Others
    } else {
        Whose::Own(&environment)
    };
    let actions = Actions::new(&report, &tariff.prices, whose, arguments.host);
    let has_worked = |host| {
        report.conversations.iter().any(|it| HostKind::calling_itself(&it.host) == Some(host))
    };
    if advice.is_none()
        && (has_output || report.turns == 0 || !arguments.host.is_none_or(has_worked))
    {
        let whose =
            host.map_or("no host has a".to_owned(), |host| format!("{} has no", host.name()));
        bail!(
            "{whose} server in its config here or a conversation in the ledger; run `ctxtax audit`, or name a config or catalogue FILE, or another --ledger"
        );
    }
    match shared.json {
        true => output::json(&WholeAdvice { actions: &actions, details: advice.as_ref() }),
        false if let Some(advice) = advice.as_ref().filter(|_| arguments.server.is_named()) => {
            output::text(advice.for_author())
        }
        false => output::text(text(&actions, advice.as_ref().filter(|_| wants_details), whose)),
    }?;
    let Some(advice) = advice.filter(|_| wants_details) else { return Ok(Exit::Done) };

    if let Some(path) = &arguments.write {
        let (path, mut config) = (std::path::absolute(path)?, json!({"servers": {}}));
        for file in &files {
            advise::add_servers(file, path.parent(), &mut config, &environment)?;
        }
        if let Some(all) = config["servers"].as_object_mut() {
            all.retain(|name, _| !proxies.contains(name));
        }
        write(&path, &advice, config, &servers)?;
    }
    if let Some(path) = &arguments.write_policy {
        write_policy(path, &environment, |policy| {
            advise::policy_text(&advice.plan.settings, host, policy)
        })?;
    }
    if let Some(path) = &arguments.write_trial {
        ensure!(
            !advice.plan.changes_nothing,
            "the advice is to change nothing, so there is no trial to write"
        );
        let name = format!("advised-{}", Timestamp::now().day_in(&Zone::default()));
        write_policy(path, &environment, |policy| {
            advise::trial_text(&advice.plan.settings, &name, host, policy)
        })?;
    }
    if !(has_output
        || shared.json
        || arguments.server.is_named()
        || advice.is_applied
        || advice.plan.changes_nothing)
    {
        eprintln!(
            "\n--write saves the settings as ctxtax.toml, --write-policy as a policy, and --write-trial as a trial."
        );
    }
    Ok(Exit::Done)
}

#[derive(Serialize)]
struct WholeAdvice<'a> {
    #[serde(flatten)]
    actions: &'a Actions,
    #[serde(flatten)]
    details: Option<&'a Advice>,
}

fn text(actions: &Actions, details: Option<&Advice>, whose: Whose) -> String {
    let of_actions =
        if matches!(whose, Whose::Others) { format!("{actions:#}") } else { actions.to_string() };
    match details {
        Some(details) if actions.actions.is_empty() => details.to_string(),
        Some(details) => format!(
            "{of_actions}\nThe servers in detail, for a config or a policy of your own\n{details}"
        ),
        None => of_actions,
    }
}

/// `text` is given the present policy, since a new one without its `push` would silence every machine.
fn write_policy(
    path: &Path,
    environment: &Environment,
    text: impl FnOnce(Value) -> Result<String>,
) -> Result<()> {
    let present = Policy::read(environment)?.path;
    let settings =
        present.as_ref().map(|path| parse_toml(path, &files::read_text(path)?)).transpose()?;
    files::write_private(
        &std::path::absolute(path)?,
        text(settings.unwrap_or(json!({})))?.as_bytes(),
    )
    .with_context(|| format!("cannot write {}", path.display()))?;
    let rest = match present {
        Some(present) => format!(
            "with the other settings of {}, apart from any earlier trial",
            present.display()
        ),
        None => "with nothing else; add your fleet's `push` or `ledger`".to_owned(),
    };
    eprintln!("\n{}", printable(&format!("wrote {}, {rest}", path.display())));
    eprintln!(
        "To use it, install it as policy.toml on each machine, or name it in {}.",
        Policy::VARIABLE
    );
    Ok(())
}

fn write(path: &Path, advice: &Advice, mut config: Value, servers: &[Gathered]) -> Result<()> {
    for name in &advice.servers {
        let entry = config["servers"].get(name);
        // What replays a scenario's catalogue is temporary.
        let is_replayed =
            entry.and_then(|it| it.pointer("/args/0")).is_some_and(|it| it == REPLAY_COMMAND);
        let unusable = servers.iter().find(|it| it.name == *name && it.catalog.is_none());
        let remark = match (entry, unusable) {
            (Some(_), _) if !is_replayed => continue,
            (None, Some(server)) => format!(
                "server {name:?} is left out, so keep its entry in the host's config: {}",
                server.error.as_deref().unwrap_or_default()
            ),
            _ => {
                config["servers"][name] = json!({"command": name});
                format!("fill in the command of server {name:?}, of which only the tools are known")
            }
        };
        eprintln!("{}", printable(&remark));
    }
    files::write_private(path, advise::config_text(&advice.plan.settings, config)?.as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))?;
    let entry = json!({"command": "ctxtax", "args": ["proxy", "--config", path]});
    eprintln!(
        "\nwrote {}, with any credentials that the servers' entries hold",
        printable(&path.display().to_string())
    );
    eprintln!(
        "To use it, replace those entries in the host's config by: {}",
        printable(&entry.to_string())
    );
    Ok(())
}
