//! `ctxtax advise`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::{Shared, Verdict, found_hosts, output, process, report};
use crate::advise::{self, Advice};
use crate::bench::{Pricing, Runner};
use crate::config::{Config, Loaded};
use crate::files;
use crate::host_files::{Environment, HostFile, HostKind, Setup, to_toml};
use crate::measure::{self, Inputs};
use crate::report::{Report, Selection};
use crate::scenario::Scenario;
use crate::tax::Timestamp;
use crate::text::printable;

#[derive(Args)]
pub(super) struct Arguments {
    /// Configs and saved catalogues, or one scenario [default: the files of the one host that is found]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Advise for this host
    #[arg(long)]
    host: Option<HostKind>,
    /// Start the servers of a project's file that was found, without asking
    #[arg(long, short)]
    yes: bool,
    /// Go by conversations active since then, such as 7d
    #[arg(long, value_name = "WHEN", value_parser = report::parse_since)]
    since: Option<Timestamp>,
    /// Write the settings, with the servers, to a new file
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "ctxtax.toml")]
    write: Option<PathBuf>,
}

pub(super) fn run(arguments: Arguments, shared: &Shared) -> Result<Verdict> {
    let (environment, scratch) = (Environment::of_process(), tempfile::tempdir()?);
    if let Some(taken) = arguments.write.as_ref().filter(|path| path.exists()) {
        anyhow::bail!(
            "{} exists and is left as it is; choose another with --write=FILE",
            taken.display()
        );
    }
    let (mut inputs, mut played) = (Inputs::new(None, arguments.host, &environment), None);
    let mut files = arguments.files.clone();
    match &arguments.files[..] {
        [] => {
            let mut found = found_hosts::inputs(arguments.host, arguments.yes, None, &environment)?;
            let names: Vec<_> =
                found.iter().filter_map(|it| Some(it.profile?.host.name())).collect();
            ensure!(
                found.len() == 1,
                "several hosts have servers ({}); choose one with --host",
                names.join(", ")
            );
            inputs = found.remove(0);
            files.clone_from(&inputs.found_in);
        }
        [only] if Scenario::is_one(only) => {
            let (scenario, config) = (Scenario::find(only)?, scratch.path().join("servers.toml"));
            let base = scenario.config(scratch.path())?;
            files::write_private(
                &config,
                to_toml(json!({"servers": base["servers"]}))?.as_bytes(),
            )?;
            let pricing = Pricing { prices: Default::default(), model: String::new() };
            played = Some(
                Runner {
                    tokenizer: shared.tokenizer.unwrap_or_default(),
                    pricing,
                    ledger: None,
                    model: None,
                }
                .observe(&scenario, &base)?,
            );
            inputs.add_config(Config::load(&config, &environment)?, None);
            files = vec![config];
        }
        named => named.iter().try_for_each(|path| inputs.add_path(path, &environment))?,
    }
    let (tokenizer, profile) =
        (shared.tokenizer.or(inputs.tokenizer).unwrap_or_default(), inputs.profile);
    let servers = process::block_on(false, inputs.gather())?;
    for (name, error) in
        servers.iter().filter_map(|server| Some((&server.name, server.error.as_ref()?)))
    {
        eprintln!("{}", printable(&format!("left out or incomplete: server {name:?}: {error}")));
    }
    ensure!(servers.iter().any(|server| server.catalog.is_some()), "no server could be measured");
    let selection = Selection {
        since: arguments.since.unwrap_or_default(),
        tokenizer: Some(tokenizer),
        ..Selection::default()
    };
    let recorded = || {
        report::read_history(shared.ledger.as_deref(), selection.since)
            .map(|history| Report::new(history, &selection))
    };
    let advice = Advice::new(&servers, &played.map_or_else(recorded, Ok)?, profile, tokenizer);
    if shared.json { output::json(&advice) } else { output::text(&advice) }?;

    if let Some(path) = &arguments.write {
        let mut config = json!({"servers": {}});
        files.iter().try_for_each(|file| add_servers(file, &mut config, &environment))?;
        for server in servers
            .iter()
            .filter(|server| config["servers"].get(&server.name).is_none())
            .collect::<Vec<_>>()
        {
            eprintln!(
                "{}",
                printable(&format!(
                    "fill in the command of server {:?}, which came from a saved catalogue",
                    server.name
                ))
            );
            config["servers"][&server.name] = json!({"command": server.name});
        }
        let text = advise::config_text(&advice.plan, config)?;
        files::write_private(&std::path::absolute(path)?, text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("wrote {}", printable(&path.display().to_string()));
    }
    Ok(Verdict::Done)
}

/// As the file gives them, with variables unexpanded. A `ctxtax.toml` brings its other settings too.
fn add_servers(path: &Path, config: &mut Value, environment: &Environment) -> Result<()> {
    if path.is_dir()
        || measure::is_instruction_file(path)
        || matches!(Loaded::read(path, environment)?, Loaded::OtherJson(_))
    {
        return Ok(());
    }
    let file = HostFile::read(path, None)?;
    if file.lists().is_empty() {
        for (key, value) in file.json.decode::<serde_json::Map<String, Value>>().unwrap_or_default()
        {
            match (config[&key].as_object_mut(), value) {
                (Some(earlier), Value::Object(more)) => earlier.extend(more),
                (_, value) => config[&key] = value,
            }
        }
        return Ok(());
    }
    let setup = Setup::of_file(file.clone(), environment)?;
    let workspace = setup.variables(&file, &[]).workspace;
    for (name, (server, _)) in setup
        .servers()?
        .into_iter()
        .filter(|(_, (server, _))| server.enabled && server.obstacle.is_none())
    {
        config["servers"][name] = server.as_our_table(&workspace);
    }
    Ok(())
}
