//! What `proxy` is told of the host that it serves.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;

use crate::advice::measure::kept;
use crate::hosts::files::{
    ApprovalModes, Environment, HOST_START_VARIABLE, HostFile, HostKind, HostServer, Rulings,
    Setup, wrapped,
};
use crate::hosts::profiles::HostProfile;
use crate::install::doctor::Warnings;
use crate::install::wrap;
use crate::ledger::meter::HostStart;
use crate::plumbing::processes;
use crate::proxy::gather::Gathered;
use crate::proxy::routing::KnownHost;
use crate::settings::config::{Config, HostLists, Launch, OneEntry, Policy};
use crate::transport::http_client::{CERTIFICATE_VARIABLES, PROXY_VARIABLES};

#[derive(Args, Clone)]
pub(super) struct HostFlags {
    /// Count as this host renders tools and results [default: by its clientInfo]
    #[arg(long)]
    pub host: Option<HostKind>,
    /// The host's file, for its own tool lists and settings [default: the host's usual files]
    #[arg(long, value_name = "FILE")]
    host_file: Option<PathBuf>,
    /// Set by `wrap`: this is one of a host's proxies, which add up to one conversation
    #[arg(long)]
    pub wrapped: bool,
    /// Set by `wrap`: a variable for the proxy, which its servers do not get
    #[arg(long, value_name = "NAME=VALUE", value_parser = OwnVariable::parse)]
    pub own_env: Vec<OwnVariable>,
}

#[derive(Clone)]
pub(super) struct OwnVariable {
    pub name: String,
    pub value: String,
    /// What the host gave.
    inherited: Option<String>,
}

impl OwnVariable {
    /// To a value that the host gives: the policy, the network or its certificates may have moved since `wrap`.
    pub(super) fn gives_way(&self) -> bool {
        let name = self.name.as_str();
        name == Policy::VARIABLE
            || CERTIFICATE_VARIABLES.contains(&name)
            || PROXY_VARIABLES.contains(&name)
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let (name, value) =
            text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
        Ok(Self { name: name.to_owned(), value: value.to_owned(), inherited: None })
    }
}

impl HostFlags {
    /// # Safety
    ///
    /// No other thread may be running.
    pub(super) unsafe fn set_own_variables(&mut self) {
        for variable in &mut self.own_env {
            variable.inherited = std::env::var(&variable.name).ok();
            if variable.gives_way() && variable.inherited.is_some() {
                continue;
            }
            // SAFETY: the caller has promised that no other thread reads the environment.
            unsafe { std::env::set_var(&variable.name, &variable.value) };
        }
    }

    pub(super) fn warnings(&self) -> Option<Warnings> {
        self.host.filter(|_| self.wrapped).and_then(Warnings::of)
    }

    /// Gives the servers the environment that they had before `wrap`, and names the variables to withhold.
    pub(super) fn restore_variables(
        &self,
        config: &mut Config,
        file: Option<&Path>,
        environment: &Environment,
    ) -> Vec<String> {
        let mut withheld: Vec<_> = self.own_env.iter().map(|it| it.name.clone()).collect();
        let mut inherited: Vec<_> = self.own_env.iter().collect();
        if self.wrapped && self.host.is_some_and(|host| host.row().entry.passed.is_some()) {
            let servers = self.setup(environment).map(|it| it.servers()).unwrap_or_default();
            let own = servers.into_iter().find_map(|(name, listed)| match file {
                Some(file) => {
                    Some(listed.server).filter(|it| wrapped::config_of(it) == file.to_str())
                }
                None => listed.wrapper.filter(|_| config.servers.iter().any(|it| it.name == name)),
            });
            let added = own.iter().flat_map(wrapped::added_variables).collect::<Vec<_>>();
            inherited.retain(|it| !added.contains(&&it.name));
            withheld.extend(added.into_iter().cloned());
        }
        for server in config.servers.iter_mut().map(Arc::make_mut) {
            let Launch::Program(program) = &mut server.launch else { continue };
            for (name, value) in
                inherited.iter().filter_map(|it| Some((&it.name, it.inherited.clone()?)))
            {
                program.env.entry(name.clone()).or_insert(value);
            }
        }
        withheld
    }

    /// Trouble with the host's files never stops the proxy. `file` is its config, unless it has one server.
    pub(super) fn apply(
        &self,
        config: &mut Config,
        file: Option<&Path>,
        environment: &Environment,
    ) -> KnownHost {
        let (setup, has_own_key) = (self.setup(environment), file.is_none());
        if let Some(setup) = &setup {
            self.apply_rules(config, file, setup, environment);
        }
        let others = |host| {
            let is_other = |it: &&Gathered| config.servers.iter().all(|own| own.name != it.name);
            Gathered::size_of(kept::load(host).iter().flatten().filter(is_other))
        };
        let profile = |host| {
            let profile =
                setup.as_ref().map_or(HostProfile::of(host), |it| HostProfile::of_setup(host, it));
            profile.beside(|| others(host))
        };
        KnownHost {
            start: HostStart::default(),
            profile: self.host.map(profile),
            model: setup.as_ref().and_then(Setup::model).map(str::to_owned),
            has_own_key,
            process: self.process(),
            environment: environment.clone(),
        }
    }

    /// Names the host's process, if this proxy is one of several that add up.
    pub(super) fn process(&self) -> Option<String> {
        let named = std::env::var(HOST_START_VARIABLE).ok().filter(|name| !name.is_empty());
        named.or_else(|| (self.wrapped || self.host.is_some()).then(processes::parent).flatten())
    }

    /// The host's files that may hold rules for this proxy's tools.
    pub(super) fn rule_files(&self, environment: &Environment) -> Vec<PathBuf> {
        self.host
            .filter(|_| self.wrapped)
            .map(|host| host.rule_files(environment))
            .unwrap_or_default()
    }

    fn apply_rules(
        &self,
        config: &mut Config,
        file: Option<&Path>,
        setup: &Setup,
        environment: &Environment,
    ) {
        let mut listed = setup.servers();
        let unread = setup.ensure_all_read().err();
        let runs_file =
            |server: &_| file.is_some() && wrapped::config_of(server).map(Path::new) == file;
        let own = listed.iter().find(|(_, it)| runs_file(&it.server));
        let (key, own) = own.map_or_else(
            || (wrapped::ENTRY_NAME, setup.rules_for(wrapped::ENTRY_NAME, ApprovalModes::new())),
            |(key, listed)| (key.as_str(), listed.server.clone()),
        );
        let one_entry = OneEntry {
            rulings: own.rulings.refusing(&own.disabled_tools),
            answered: file
                .and_then(|file| self.users_own_rulings(file, environment))
                .unwrap_or_default(),
            longest_name: setup.host.and_then(|it| it.longest_name_under(key)),
        };
        let for_all: ApprovalModes =
            own.approval_modes.into_iter().filter(|(tools, _)| tools == "*").collect();
        for place in 0..config.servers.len() {
            let server = &config.servers[place];
            let modes = server.tools.approval_modes.clone().unwrap_or_else(|| for_all.clone());
            let mut rules = match listed.swap_remove(&server.name) {
                Some(entry) if file.is_none() => entry.server,
                // All that is left of a moved server's entry may be the user's switch.
                left => {
                    let mut rules = setup.rules_for(&server.name, modes);
                    rules.is_switched_off |=
                        left.is_some_and(|it| !it.server.enabled && it.server.is_only_a_switch());
                    rules
                }
            };
            rules
                .binding_rules
                .extend(unread.iter().map(|why| format!("what could not be read ({why:#})")));
            if file.is_none() {
                Arc::make_mut(&mut config.servers[place]).tools.of_host = HostLists::of(&rules);
            }
            match file {
                _ if !self.wrapped => {}
                None => config.obey_in_place(place, &rules),
                Some(_) => config.obey_behind_one_entry(place, &rules, &one_entry),
            }
        }
    }

    /// For the entry that runs `config`, by the rules that `wrap` did not add.
    fn users_own_rulings(&self, config: &Path, environment: &Environment) -> Option<Rulings> {
        let mut setup = self.setup(environment).filter(|_| self.wrapped)?;
        let files = wrap::files_without_grants().ok()?;
        files.iter().for_each(|file| setup.replace_rules(file));
        let runs_config =
            |server: &HostServer| wrapped::config_of(server).map(Path::new) == Some(config);
        let (key, listed) = setup.servers().into_iter().find(|(_, it)| runs_config(&it.server))?;
        let mut as_written = files.iter().flat_map(|file| {
            file.lists().into_iter().flat_map(|list| file.servers(&list).unwrap_or_default())
        });
        let entry =
            as_written.find(|(_, it)| runs_config(it)).map_or(listed.server.clone(), |(_, it)| it);
        Some(
            setup
                .rules_for(&key, entry.approval_modes)
                .rulings
                .refusing(&listed.server.disabled_tools),
        )
    }

    fn setup(&self, environment: &Environment) -> Option<Setup> {
        let named = self.host_file.as_ref().and_then(|path| {
            let warn = |error| tracing::warn!("going without the host's own file: {error:#}");
            HostFile::read(path, self.host).map_err(warn).ok()
        });
        let of_file = named.map(|file| Setup::of_file(file, environment));
        let mut setup = of_file.or_else(|| Some(Setup::find(self.host?, environment)))?;
        if self.wrapped {
            setup.add_flags(&processes::parents_arguments());
        }
        Some(setup)
    }
}
