//! The settings that a wrapped entry's proxy would have, worked out by the proxy's own code.

use anyhow::{Context, Result, anyhow, bail};
use clap::Parser;

use super::proxy_settings::LEDGER_VARIABLE;
use super::{Cli, Command};
use crate::hosts::files::{Environment, HostKind, HostServer, Listed, Setup, flag_values};
use crate::install::doctor::Setting;
use crate::install::doctor::probe::Start;
use crate::ledger::sql::Place;
use crate::ledger::store::Ledger;
use crate::plumbing::files;
use crate::settings::config::{Config, Policy, ToolRules};

/// What even the strictest hosts pass on.
const ALWAYS_PASSED: [&str; 13] = [
    "HOME",
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "TERM",
    "TMPDIR",
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
    "TEMP",
    "PATHEXT",
];

pub(super) struct WrappedProxy {
    pub ledger: Place,
    /// Its entry or its config does, on purpose.
    pub names_ledger: bool,
    pub settings: Vec<Setting>,
    /// Why it cannot use the policy's ledger.
    pub ledger_mistake: Option<String>,
    /// Those whose tools the host cannot tell apart, as they stand behind this one entry.
    pub merged_servers: Vec<String>,
}

/// The config after each source has had its say, the weakest first.
struct Stage {
    source: String,
    values: Vec<(String, String)>,
}

impl WrappedProxy {
    pub(super) fn of(
        host: HostKind,
        name: &str,
        entry: &HostServer,
        own: &Environment,
    ) -> Result<Self> {
        let args: Vec<_> = entry.args.iter().map(|it| own.expansion().expand(it)).collect();
        let parsed =
            Cli::try_parse_from(["ctxtax"].into_iter().chain(args.iter().map(String::as_str)));
        let first_line = |error: clap::Error| {
            anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
        };
        let Command::Proxy(arguments) = parsed.map_err(first_line)?.command else {
            bail!("it runs no proxy")
        };
        let (given, mut environment) =
            (arguments.settings, environment_of(entry, own, host.row().passes_environment));
        for variable in &given.host.own_env {
            if !(variable.gives_way() && environment.0.contains_key(&variable.name)) {
                environment.0.insert(variable.name.clone(), variable.value.clone());
            }
        }

        let policy = super::ledger::usable(Policy::in_force(&environment));
        let written = given.written(true, &environment)?;
        let chosen = given.with_policy(written.clone(), &policy);
        let mut obeying = chosen.clone();
        given.host.apply(&mut obeying, given.config.as_deref(), &environment);

        let of_policy =
            policy.path.as_ref().map_or(String::new(), |it| format!("the policy {}", it.display()));
        let of_config = given.config.as_ref().map_or(String::new(), |it| it.display().to_string());
        let of_entry = "its entry".to_owned();
        let stage = |source: &str, config: &Config| Stage {
            source: source.to_owned(),
            values: values(config),
        };
        let mut stages =
            vec![stage("the defaults", &Config::default()), stage(&of_config, &written)];
        stages.extend(match given.host.wrapped {
            true => [
                stage(&of_entry, &given.presentation.apply(written.clone())),
                stage(&of_policy, &chosen),
            ],
            false => [
                stage(&of_policy, &policy.apply(written.clone(), given.host.host)),
                stage(&of_entry, &chosen),
            ],
        });
        stages.push(stage("the host's rules", &obeying));

        let flag = flag_values(&args, &["--ledger"]).pop();
        let named = given.ledger(flag, &chosen, &policy, &environment);
        let sources = [
            (policy.ledger.as_deref(), of_policy.as_str()),
            (flag, &of_entry),
            (environment.given(LEDGER_VARIABLE), LEDGER_VARIABLE),
            (written.ledger.as_deref(), &of_config),
        ];
        let source =
            sources.into_iter().find(|(value, _)| value.is_some() && *value == named.as_deref());
        let ledger = match &named {
            Some(named) => Ledger::locate(Some(named))?,
            None => usual_ledger(&environment, own)?,
        };
        let setting = |key: &str, value: &str, from: &str| Setting {
            host: host.name(),
            entry: name.to_owned(),
            key: key.to_owned(),
            value: value.to_owned(),
            from: from.to_owned(),
        };
        let mut settings = vec![setting(
            "ledger",
            &ledger.to_string(),
            source.map_or(&stages[0].source, |(_, it)| it),
        )];
        for pair in stages.last().map_or(&[][..], |last| &last.values) {
            let first_with_it =
                stages.iter().rev().take_while(|stage| stage.values.contains(pair)).last();
            let source = first_with_it.map_or("", |stage| &stage.source);
            let is_repeated = policy.sets(&pair.0, given.host.host)
                && (given.host.wrapped || source != of_entry)
                && values(&chosen).contains(pair);
            settings.push(setting(&pair.0, &pair.1, if is_repeated { &of_policy } else { source }));
        }
        let names_ledger = source.is_some_and(|(_, it)| it == of_entry || it == of_config);
        let merged =
            written.servers.iter().filter(|_| given.host.wrapped && given.config.is_some());
        let merged_servers = merged.map(|server| server.name.clone()).collect();
        Ok(Self {
            ledger,
            names_ledger,
            settings,
            ledger_mistake: policy.ledger_mistake,
            merged_servers,
        })
    }
}

/// The error is the program that the host would not find.
pub(super) fn start_of(
    setup: &Setup,
    listed: &Listed,
    entry: &HostServer,
    own: &Environment,
) -> Result<Start, String> {
    let mut of_host = own.clone();
    of_host.0.extend(setup.added_variables());
    let expand = |text: &String| of_host.expansion().expand(text);
    let passes_all = !setup.host.is_some_and(|host| host.row().withholds_environment);
    let mut environment = environment_of(entry, &of_host, passes_all);
    // Those of an `envFile`.
    environment
        .0
        .extend(listed.server.env.iter().map(|(name, value)| (name.clone(), expand(value))));
    let command = entry.command.as_ref().map(expand).unwrap_or_default();
    let program = files::find_program(&command, environment.given("PATH")).ok_or(command)?;
    let folder = entry.cwd.as_ref().map(|folder| expand(folder).into());
    Ok(Start { program, args: entry.args.iter().map(expand).collect(), environment, folder })
}

fn environment_of(entry: &HostServer, own: &Environment, passes_all: bool) -> Environment {
    let mut given = own.clone();
    given.0.retain(|name, _| {
        passes_all
            || ALWAYS_PASSED.contains(&name.as_str())
            || entry.passed_variables.contains(name)
    });
    given.0.extend(
        entry.env.iter().map(|(name, value)| (name.clone(), own.expansion().expand(value))),
    );
    given
}

/// Where a proxy with this environment keeps the ledger if nothing names one.
fn usual_ledger(theirs: &Environment, own: &Environment) -> Result<Place> {
    let folder =
        |it: &Environment| it.path("${XDG_DATA_HOME}").or_else(|| it.path("~/.local/share"));
    if folder(theirs) == folder(own) {
        return Ledger::locate(None);
    }
    Ok(Place::File(folder(theirs).context("it has no home folder")?.join("ctxtax/ledger.sqlite")))
}

/// Those that a policy can set, by their keys there.
fn values(config: &Config) -> Vec<(String, String)> {
    let shown = config.presentation;
    let general = [
        ("mode", shown.mode.name().to_owned()),
        ("filter", shown.filter.to_string()),
        ("compact", shown.compact.to_string()),
        ("auto_budget", shown.auto_budget.to_string()),
        ("results.budget", shown.result_budget.to_string()),
    ];
    let mut all: Vec<_> = general.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    for server in &config.servers {
        let ToolRules { mode, enabled, disabled, pinned, readonly, confirm, results, .. } =
            &server.tools;
        let mut add =
            |key, value: String| all.push((format!("servers.{}.{key}", server.name), value));
        mode.iter().for_each(|mode| add("mode", mode.name().to_owned()));
        enabled.iter().for_each(|globs| add("enabled_tools", format!("{globs:?}")));
        results.keys().for_each(|glob| add("tools", format!("{glob:?}")));
        let lists = [
            ("disabled_tools", disabled),
            ("pinned_tools", pinned),
            ("readonly_tools", readonly),
            ("confirm_tools", confirm),
        ];
        for (key, globs) in lists {
            globs.iter().for_each(|glob| add(key, format!("{glob:?}")));
        }
    }
    all
}
