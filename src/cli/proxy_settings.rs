//! Where a proxy's settings come from, and which wins.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::Args;

use super::host_settings::HostFlags;
use super::one_server::OneServer;
use crate::hosts::files::{Environment, HostKind};
use crate::plumbing::ids;
use crate::settings::config::{Arm, Config, Launch, Mode, Policy, ServerConfig};

pub(super) const LEDGER_VARIABLE: &str = "CTXTAX_LEDGER";

#[derive(Args, Clone)]
pub(super) struct ProxySettings {
    /// ctxtax.toml, or a host's `mcpServers` file
    #[arg(long, short, value_name = "FILE", conflicts_with_all = ["command", "url"])]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub server: OneServer,
    #[command(flatten)]
    pub presentation: PresentationFlags,
    #[command(flatten)]
    pub host: HostFlags,
    /// Drawn once, at the start.
    #[arg(skip)]
    pub arm: Option<Arm>,
    /// Known only later, and only without `--host`.
    #[arg(skip)]
    pub greeted_by: Option<HostKind>,
}

/// These override the file, also when it is reloaded.
#[derive(Args, Clone, Copy)]
pub(super) struct PresentationFlags {
    /// How tools are shown to the model [default: always-on]
    #[arg(long)]
    mode: Option<Mode>,
    /// Remove from schemas what cannot affect them
    #[arg(long)]
    compact: bool,
    /// Hold large results, and let the model query them with jq or JavaScript
    #[arg(long)]
    filter: bool,
    /// With --filter, hold a result that has more tokens than this [default: 6000]
    #[arg(long, value_name = "TOKENS")]
    result_budget: Option<NonZeroU64>,
    /// Add list_resources and read_resource, for hosts that have only tools
    #[arg(long)]
    resource_tools: bool,
    /// Replace resource links in results by what they link to
    #[arg(long)]
    resolve_links: bool,
}

impl PresentationFlags {
    pub(super) fn apply(self, mut config: Config) -> Config {
        let presentation = &mut config.presentation;
        presentation.mode = self.mode.unwrap_or(presentation.mode);
        presentation.compact |= self.compact;
        presentation.filter |= self.filter;
        presentation.resource_tools |= self.resource_tools;
        presentation.resolve_links |= self.resolve_links;
        presentation.result_budget =
            self.result_budget.map_or(presentation.result_budget, Into::into);
        config
    }
}

impl ProxySettings {
    /// The config file, or the one server of the command line.
    pub(super) fn written(&self, has_skills: bool, environment: &Environment) -> Result<Config> {
        if self.config.is_none() && self.host.wrapped && !self.server.is_named() {
            return self.server.wrapped_remote(environment);
        }
        match (&self.config, self.server.resolve(environment)?) {
            (Some(path), _) => Config::load(path, environment),
            (None, Some(server)) => Ok(Config::single(self.as_host_starts(server))),
            (None, None) if has_skills => Ok(Config::default()),
            (None, None) => bail!("name the servers: --config FILE, --url URL, or -- COMMAND"),
        }
    }

    fn as_host_starts(&self, mut server: ServerConfig) -> ServerConfig {
        if let (Launch::Program(program), Some(host)) = (&mut server.launch, self.host.host)
            && let Some(words) = host.split_command(&program.command, &program.args)
        {
            let split = ServerConfig::from_command(&words[0], &words[1..]);
            server = split.named(server.name).hiding_inherited(&Environment::of_process());
        }
        server
    }

    /// A flag that someone typed overrides the policy. One that `wrap` wrote does not, or a
    /// change of policy would take a `wrap` on every laptop.
    pub(super) fn with_policy(&self, written: Config, policy: &Policy) -> Config {
        let config = match self.host.wrapped {
            true => self.keeping_approvals(&self.presentation.apply(written), policy),
            false => {
                self.presentation.apply(policy.apply(written, self.host.host.or(self.greeted_by)))
            }
        };
        // Nothing overrides an arm, or a trial could compare two that are the same.
        self.arm.iter().fold(config, |config, arm| arm.apply(config))
    }

    /// The wrapped host, if it keeps approvals where ctxtax cannot read them. A lean mode changes those,
    /// so it takes the user's `wrap --mode`, or a policy that names this very host.
    fn host_with_unknown_approvals(&self) -> Option<HostKind> {
        self.host.host.filter(|host| self.host.wrapped && !host.row().has_known_approvals)
    }

    fn keeping_approvals(&self, before: &Config, policy: &Policy) -> Config {
        let mut config = policy.apply(before.clone(), self.host.host.or(self.greeted_by));
        let Some(host) = self.host_with_unknown_approvals() else { return config };
        for (place, server) in before.servers.iter().enumerate() {
            let turns_lean = before.mode_of(server) == Mode::AlwaysOn
                && config.mode_of(&config.servers[place]) != Mode::AlwaysOn;
            if turns_lean && !policy.chooses_mode_for(host, &server.name) {
                tracing::warn!(
                    "server {:?}: it stays always-on, as a lean mode would change {host}'s approvals; to accept that, set `mode` under [hosts.{host}] in the policy",
                    server.name,
                    host = host.name()
                );
                Arc::make_mut(&mut config.servers[place]).tools.mode = Some(Mode::AlwaysOn);
            }
        }
        config
    }

    /// Gives this start of the host its place in the policy's trial, or else in the config's.
    pub(super) fn join_trial(&mut self, written: &Config, policy: &Policy, is_over_http: bool) {
        let Some(trial) = policy.trial.as_ref().or(written.trial.as_ref()) else { return };
        if is_over_http {
            return tracing::warn!(
                "taking no part in the trial {:?}: a proxy with --listen cannot tell one start of a host from another",
                trial.name
            );
        }
        let takes_part = match &trial.hosts {
            Some(hosts) => self.host.host.is_some_and(|host| hosts.contains(&host)),
            None => !(trial.has_lean_mode() && self.host_with_unknown_approvals().is_some()),
        };
        if !takes_part {
            return tracing::info!(
                "taking no part in the trial {:?}: its `hosts` do not name this one",
                trial.name
            );
        }
        let arm = trial.assign(&self.host.process().unwrap_or_else(ids::unguessable));
        tracing::info!("in the arm {:?} of the trial {:?}", arm.assignment.arm, trial.name);
        self.arm = Some(arm);
    }

    /// `config` is from [`Self::with_policy`]. `None` is the usual ledger.
    pub(super) fn ledger(
        &self,
        flag: Option<&str>,
        config: &Config,
        policy: &Policy,
        environment: &Environment,
    ) -> Option<String> {
        let gives_way = self.host.wrapped && policy.ledger.is_some();
        let flag = flag.filter(|it| !it.is_empty() && !gives_way);
        flag.or(environment.given(LEDGER_VARIABLE)).or(config.ledger.as_deref()).map(str::to_owned)
    }

    /// After a file has changed. `first` is what [`Self::written`] gave at the start.
    pub(super) fn reload(&self, first: &Config, environment: &Environment) -> Result<Config> {
        Policy::remember(environment);
        let written = match &self.config {
            Some(path) => Config::load(path, environment)?,
            None => first.clone(),
        };
        let mut config = self.with_policy(written, &Policy::in_force(environment));
        self.host.apply(&mut config, self.config.as_deref(), environment);
        Ok(config)
    }
}
