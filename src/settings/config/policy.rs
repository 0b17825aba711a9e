//! The policy: one file of settings that a team gives to all its proxies. It can start no command.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use tracing::subscriber::NoSubscriber;
use wildmatch::WildMatch;

use super::trial::TrialEntry;
use super::{
    Affiliation, Config, Grant, Mode, PushSettings, ResultRule, Span, ToolRules, Trial, file,
};
use crate::hosts::files::{Environment, HostKind, parse_toml, variable_names};
use crate::plumbing::secrets::Secrets;
use crate::plumbing::{files, ids, machine, text};

const LONGEST_NAME: usize = 200;
const SHORTEST_PUSH_PAUSE: Span = Span::seconds(1);
const FILE_NAME: &str = "policy.toml";
const SYSTEM_FOLDERS: [&str; 3] =
    ["/etc/ctxtax", "/Library/Application Support/ctxtax", "${ProgramData}/ctxtax"];
const USER_FOLDERS: [&str; 3] =
    ["${XDG_CONFIG_HOME}/ctxtax", "${APPDATA}/ctxtax", "~/.config/ctxtax"];

#[derive(Default)]
pub struct Policy {
    /// `None` if there is no policy.
    pub path: Option<PathBuf>,
    /// With its variables filled in.
    pub ledger: Option<String>,
    /// Why the ledger that it names cannot be used. The rest of it applies all the same.
    pub ledger_mistake: Option<String>,
    pub push: PushSettings,
    pub trial: Option<Trial>,
    secrets: Secrets,
    settings: PolicySettings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PolicySettings {
    version: Option<u32>,
    ledger: Option<String>,
    team: Option<String>,
    user: Option<String>,
    push: Option<String>,
    push_every: Option<Span>,
    push_ca_file: Option<PathBuf>,
    withhold_projects: bool,
    trial: Option<TrialEntry>,
    profiles: IndexMap<String, Grant>,
    mode: Option<Mode>,
    filter: Option<bool>,
    compact: Option<bool>,
    auto_budget: Option<u64>,
    results: Results,
    servers: IndexMap<String, ServerSettings>,
    hosts: IndexMap<HostKind, Serving>,
}

/// How servers are served, to all hosts or to one.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Serving {
    mode: Option<Mode>,
    filter: Option<bool>,
    compact: Option<bool>,
    auto_budget: Option<u64>,
    results: Results,
    /// By a glob over servers' names.
    servers: IndexMap<String, ServerSettings>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Results {
    budget: Option<NonZeroU64>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ServerSettings {
    mode: Option<Mode>,
    enabled: Option<bool>,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
    pinned_tools: Vec<String>,
    readonly_tools: Vec<String>,
    confirm_tools: Vec<String>,
    tools: IndexMap<String, ResultRule>,
}

impl Policy {
    pub const FORMAT_VERSION: u32 = 1;
    pub const VARIABLE: &str = "CTXTAX_POLICY";
    /// The variable's value for no policy at all.
    /// Names the service that a proxy or a tap works for.
    pub const SERVICE_VARIABLE: &str = "CTXTAX_SERVICE";
    pub const OFF: &str = "off";

    /// Where one may be. The first that exists is the policy.
    pub fn places(environment: &Environment) -> Vec<PathBuf> {
        match environment.given(Self::VARIABLE) {
            Some(Self::OFF) => Vec::new(),
            Some(named) => vec![named.into()],
            None => {
                let system = SYSTEM_FOLDERS.iter().filter_map(|folder| environment.path(folder));
                let users = USER_FOLDERS.iter().find_map(|folder| environment.path(folder));
                system.chain(users).map(|folder| folder.join(FILE_NAME)).collect()
            }
        }
    }

    pub fn read(environment: &Environment) -> Result<Self> {
        let Some(path) = Self::find(environment) else { return Ok(Self::default()) };
        Self::parse(&path, &files::read_text(&path)?, environment)
    }

    /// In the place of a broken one, the last that worked. Otherwise one slip would switch every
    /// laptop's denied tools back on, and take it out of the team's ledger.
    pub fn in_force(environment: &Environment) -> Self {
        let read = Self::read(environment).map(|policy| policy.or_last_ledger(environment));
        read.unwrap_or_else(|error| {
            let last = Self::last_good(environment);
            let instead = if last.is_some() { "the last one that worked" } else { "none" };
            let error = text::printable(&format!("{error:#}"));
            tracing::warn!("the policy is broken, so {instead} applies: {error}");
            last.unwrap_or_default()
        })
    }

    /// The same, for a command that has warned already.
    pub fn quietly_in_force(environment: &Environment) -> Self {
        tracing::subscriber::with_default(NoSubscriber::new(), || Self::in_force(environment))
    }

    fn or_last_ledger(mut self, environment: &Environment) -> Self {
        if let Some(mistake) = &self.ledger_mistake {
            let last = Self::last_good(environment).unwrap_or_default();
            let instead = if last.ledger.is_some() {
                "keeping to the last ledger that worked"
            } else {
                "going without the policy's ledger"
            };
            tracing::warn!("{instead}: {}", text::printable(mistake));
            (self.ledger, self.secrets) = (last.ledger, last.secrets);
        }
        self
    }

    /// Keeps a copy for [`Self::in_force`], if the policy works.
    pub fn remember(environment: &Environment) {
        let keep = || {
            let path = Self::find(environment)?;
            let (text, copy) = (files::read_text(&path).ok()?, copy_of(&path)?);
            Self::parse(&path, &text, environment).ok().filter(|it| it.ledger_mistake.is_none())?;
            let is_new = files::read_text(&copy).ok().is_none_or(|kept| kept != text);
            is_new.then(|| files::write_private(&copy, text.as_bytes()))
        };
        if let Some(Err(error)) = keep() {
            tracing::debug!("cannot keep a copy of the policy: {error}");
        }
    }

    pub fn last_good(environment: &Environment) -> Option<Self> {
        let path = Self::find(environment)?;
        Self::parse(&path, &files::read_text(&copy_of(&path)?).ok()?, environment).ok()
    }

    /// One that the variable names has to be there.
    fn find(environment: &Environment) -> Option<PathBuf> {
        let is_named = environment.given(Self::VARIABLE).is_some();
        Self::places(environment).into_iter().find(|path| is_named || files::may_exist(path))
    }

    fn parse(path: &Path, text: &str, environment: &Environment) -> Result<Self> {
        let version = parse_toml::<toml::Table>(path, text)?.remove("version");
        ensure!(
            version
                .and_then(|it| it.as_integer())
                .is_none_or(|it| it <= Self::FORMAT_VERSION.into()),
            "{} has a newer format than {}; upgrade ctxtax",
            path.display(),
            Self::FORMAT_VERSION
        );
        let mut settings: PolicySettings = parse_toml(path, text)?;
        ensure!(settings.version != Some(0), "{}: `version` starts at 1", path.display());
        let resolved =
            file::with_only_ledger(settings.ledger.clone(), path, environment).and_then(|config| {
                let scheme = config.ledger.as_ref().and_then(|it| Some(it.split_once("://")?.0));
                ensure!(
                    matches!(scheme, None | Some("postgres" | "postgresql")),
                    "{}: `ledger` is the path of a SQLite file, or a postgres:// URL",
                    path.display()
                );
                Ok(config)
            });
        let ledger_mistake = resolved.as_ref().err().map(|error| format!("{error:#}"));
        let Config { ledger, own_secrets: secrets, .. } = resolved.unwrap_or_default();
        let trial = settings.trial.take().map(|entry| entry.resolve(&settings.profiles));
        let trial = trial.transpose().with_context(|| path.display().to_string())?;
        let push = settings.push(path).with_context(|| path.display().to_string())?;
        let path = Some(path.to_owned());
        Ok(Self { path, ledger, ledger_mistake, push, trial, secrets, settings })
    }

    /// Of what this machine books. A name whose variable is not set is left out.
    pub fn affiliation(&self, environment: &Environment) -> Affiliation {
        let expanded = |name: &Option<String>| {
            let mut expansion = environment.expansion();
            let name = text::clip(expansion.expand(name.as_ref()?).trim(), LONGEST_NAME);
            if let Some(variable) = expansion.unset.first() {
                tracing::warn!("booking without the policy's team or user: {variable} is not set");
            }
            Some(name).filter(|name| expansion.unset.is_empty() && !name.is_empty())
        };
        Affiliation {
            team: expanded(&self.settings.team),
            user: expanded(&self.settings.user),
            project: None,
            service: environment
                .given(Self::SERVICE_VARIABLE)
                .map(|name| text::clip(name, LONGEST_NAME)),
            machine: self.ledger.as_ref().and_then(|_| machine::id()),
        }
    }

    /// Those that a proxy needs in order to read it.
    pub fn variable_names(&self) -> impl Iterator<Item = &str> {
        let PolicySettings { ledger, team, user, .. } = &self.settings;
        [ledger, team, user].into_iter().flatten().flat_map(|value| variable_names(value))
    }

    /// Whether it has a value for this key, outside its servers' tables.
    pub fn sets(&self, key: &str, host: Option<HostKind>) -> bool {
        self.serving(host).any(|it| it.sets(key))
    }

    /// For all hosts, and then for this one.
    fn serving(&self, host: Option<HostKind>) -> impl Iterator<Item = Serving> {
        let PolicySettings { mode, filter, compact, auto_budget, results, servers, hosts, .. } =
            &self.settings;
        let (results, servers) = (results.clone(), servers.clone());
        let for_all = Serving {
            mode: *mode,
            filter: *filter,
            compact: *compact,
            auto_budget: *auto_budget,
            results,
            servers,
        };
        [for_all].into_iter().chain(host.and_then(|host| hosts.get(&host)).cloned())
    }

    /// Whether its table for this very host gives the server a mode.
    pub fn chooses_mode_for(&self, host: HostKind, server: &str) -> bool {
        self.settings.hosts.get(&host).is_some_and(|it| {
            it.mode.is_some() || it.tables_for(server).iter().any(|table| table.mode.is_some())
        })
    }

    /// Its values take the place of the config's, and its tool lists are added to the config's.
    #[must_use]
    pub fn apply(&self, mut config: Config, host: Option<HostKind>) -> Config {
        config.ledger = self.ledger.clone().or(config.ledger);
        config.own_secrets = config.own_secrets.with(&self.secrets);
        self.serving(host).fold(config, |config, serving| serving.apply(config))
    }
}

impl Serving {
    fn sets(&self, key: &str) -> bool {
        let Self { mode, filter, compact, auto_budget, results, .. } = self;
        let keys = [
            ("mode", mode.is_some()),
            ("filter", filter.is_some()),
            ("compact", compact.is_some()),
            ("auto_budget", auto_budget.is_some()),
            ("results.budget", results.budget.is_some()),
        ];
        keys.contains(&(key, true))
    }

    fn apply(&self, mut config: Config) -> Config {
        let (given, presentation) = (self, &mut config.presentation);
        presentation.mode = given.mode.unwrap_or(presentation.mode);
        presentation.filter = given.filter.unwrap_or(presentation.filter);
        presentation.compact = given.compact.unwrap_or(presentation.compact);
        presentation.auto_budget = given.auto_budget.unwrap_or(presentation.auto_budget);
        presentation.result_budget =
            given.results.budget.map_or(presentation.result_budget, Into::into);
        for server in config.servers.iter_mut().map(Arc::make_mut) {
            self.apply_to(&server.name, &mut server.tools);
        }
        config
    }

    /// The table with the exact name comes last, and so wins.
    fn tables_for(&self, server: &str) -> Vec<&ServerSettings> {
        let mut tables: Vec<_> = self.servers.iter().collect();
        tables.retain(|(glob, _)| WildMatch::new(glob).matches(server));
        tables.sort_by_key(|(glob, _)| *glob == server);
        tables.into_iter().map(|(_, table)| table).collect()
    }

    fn apply_to(&self, server: &str, rules: &mut ToolRules) {
        rules.mode.take_if(|_| self.mode.is_some());
        for given in self.tables_for(server) {
            rules.mode = given.mode.or(rules.mode);
            rules.enabled.extend(given.enabled_tools.clone());
            rules.enabled.extend((given.enabled == Some(false)).then(Vec::new));
            rules.disabled.extend(given.disabled_tools.clone());
            rules.pinned.extend(given.pinned_tools.clone());
            rules.readonly.extend(given.readonly_tools.clone());
            rules.confirm.extend(given.confirm_tools.clone());
            for (glob, rule) in std::mem::replace(&mut rules.results, given.tools.clone()) {
                rules.results.entry(glob).or_insert(rule);
            }
        }
    }
}

impl PolicySettings {
    fn push(&self, policy: &Path) -> Result<PushSettings> {
        let url =
            self.push.as_deref().map(PushSettings::parse_url).transpose().context("`push`")?;
        let every = self.push_every.unwrap_or(PushSettings::default().every);
        ensure!(
            every.0 >= SHORTEST_PUSH_PAUSE.0,
            "`push_every` must be {SHORTEST_PUSH_PAUSE} or more"
        );
        ensure!(
            url.is_none() || self.ledger.as_ref().is_none_or(|it| !it.contains("://")),
            "each machine would push the whole shared ledger as its own; keep one of `push` and `ledger`"
        );
        let ca_file = self.push_ca_file.as_ref().map(|file| policy.with_file_name("").join(file));
        Ok(PushSettings { url, every, ca_file, withholds_projects: self.withhold_projects })
    }
}

fn copy_of(policy: &Path) -> Option<PathBuf> {
    let name = ids::digest(policy.as_os_str().as_encoded_bytes());
    Some(files::cache_dir().ok()?.join("policies").join(format!("{}.toml", &name[..16])))
}
