//! The settings that follow the config, the policy and the host's rules while the proxy runs: modes, tool lists and skills.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Proxy;
use crate::account::auto::Favourite;
use crate::hosts::files::HostKind;
use crate::model::tokens::Tokenizer;
use crate::plumbing::text::printable;
use crate::settings::config::{Config, Mode, Presentation, ServerConfig, SkillFolder};
use crate::tools::catalog::Ruleset;
use crate::tools::skills::Library;

const POLL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Settings {
    pub skills: Arc<Library>,
    pub presentation: Presentation,
    pub tokenizer: Tokenizer,
    /// One per running server.
    pub rulesets: Vec<Arc<Ruleset>>,
    /// As they were at the start, so that the list stays the same and the prompt cache holds.
    pub favourites: Arc<[Favourite]>,
    /// The host no longer sees every call under the tool's own name.
    pub needs_hosts_rules: bool,
}

/// Where a proxy's settings come from.
pub struct Origins {
    /// The config and the places of the policy.
    pub paths: Vec<PathBuf>,
    /// The host's files with rules, as they are now.
    pub rule_files: Box<dyn Fn() -> Vec<PathBuf> + Send + Sync>,
    pub load: Box<Load>,
}

/// It is given the host that has greeted a proxy which was not told its host.
type Load = dyn Fn(Option<HostKind>) -> anyhow::Result<Config> + Send + Sync;

pub(super) struct Follower {
    pub settings: watch::Sender<Arc<Settings>>,
    running: Config,
    origins: Origins,
    greeted_by: OnceLock<HostKind>,
    rules_applied: Mutex<Vec<Version>>,
}

#[derive(Clone, PartialEq)]
struct Version {
    path: PathBuf,
    /// Both are `None` for a file that is not there.
    modified: Option<SystemTime>,
    bytes: Option<u64>,
}

fn versions(paths: &[PathBuf]) -> Vec<Version> {
    let version = |path: &PathBuf| {
        let metadata = path.metadata().ok();
        let modified = metadata.as_ref().and_then(|it| it.modified().ok());
        Version { path: path.clone(), modified, bytes: metadata.map(|it| it.len()) }
    };
    paths.iter().map(version).collect()
}

impl Settings {
    /// A running server that `current` no longer has is left without tools.
    fn new(
        running: &Config,
        current: &Config,
        tokenizer: Tokenizer,
        skills: Arc<Library>,
        favourites: Arc<[Favourite]>,
    ) -> Arc<Self> {
        let ruleset =
            |name: &String| match current.servers.iter().find(|server| server.name == *name) {
                Some(server) => Ruleset::of(&server.tools),
                None => Ruleset::disabling(&["*".to_owned()]),
            };
        let rulesets =
            running.servers.iter().map(|server| Arc::new(ruleset(&server.name))).collect();
        let needs_rules = |server: &Arc<ServerConfig>| {
            let is_lean = current.mode_of(server) != Mode::AlwaysOn;
            let is_plain = !is_lean && !current.presentation.filter && !current.is_behind_one_entry;
            server.tools.approvals.is_some() && !is_plain
        };
        Arc::new(Self {
            needs_hosts_rules: current.servers.iter().any(needs_rules),
            presentation: current.presentation,
            tokenizer,
            rulesets,
            skills,
            favourites,
        })
    }
}

fn load_skills(folders: &[SkillFolder]) -> Arc<Library> {
    let library = Library::load(folders);
    library
        .mistakes
        .iter()
        .for_each(|mistake| tracing::warn!("skill left out: {}", printable(mistake)));
    Arc::new(library)
}

impl Proxy {
    /// Reads the skills again whenever one is added, edited or removed.
    pub async fn follow_skills(self: Arc<Self>) {
        let mut known = self.skills_stamp.clone();
        while !self.config.skills.is_empty() {
            tokio::time::sleep(POLL).await;
            let (proxy, before) = (self.clone(), std::mem::take(&mut known));
            let look = tokio::task::spawn_blocking(move || {
                let stamp = Library::stamp(&proxy.config.skills);
                if stamp != before {
                    let skills = load_skills(&proxy.config.skills);
                    proxy.follower.settings.send_modify(|settings| {
                        *settings = Arc::new(Settings { skills, ..Settings::clone(settings) })
                    });
                }
                stamp
            });
            known = look.await.unwrap_or_default();
        }
    }

    /// Loads the settings again whenever the config or the policy changes.
    pub async fn follow(self: Arc<Self>) {
        let paths = &self.follower.origins.paths;
        let (mut applied, mut seen) = (versions(paths), versions(paths));
        loop {
            tokio::time::sleep(POLL).await;
            // A file that has just changed may be half written.
            if std::mem::replace(&mut seen, versions(paths)) != seen || seen == applied {
                continue;
            }
            let changed = seen.iter().zip(&applied).find(|(now, before)| now != before);
            let path = changed.map_or(&paths[0], |(now, _)| &now.path).display().to_string();
            applied.clone_from(&seen);
            if let Some(config) = self.follower.reload() {
                let launches = |config: &Config| {
                    Vec::from_iter(config.servers.iter().map(|it| it.whole_launch()))
                };
                let is_whole = launches(&config) == launches(&self.config);
                let note = if is_whole { "" } else { "; restart to add or change servers" };
                tracing::info!("reloaded modes and tool lists from {path}{note}");
            }
        }
    }
}

impl Follower {
    pub(super) fn new(
        config: &Config,
        tokenizer: Tokenizer,
        favourites: Arc<[Favourite]>,
        origins: Origins,
    ) -> Self {
        let settings =
            Settings::new(config, config, tokenizer, load_skills(&config.skills), favourites);
        let rules_applied = Mutex::new(versions(&(origins.rule_files)()));
        Self {
            settings: watch::Sender::new(settings),
            running: config.clone(),
            origins,
            greeted_by: OnceLock::new(),
            rules_applied,
        }
    }

    /// The policy may have settings for this host alone.
    pub(super) fn meet(&self, host: HostKind) {
        if self.greeted_by.set(host).is_ok() {
            self.reload();
        }
    }

    pub(super) fn look_at_hosts_rules(&self) {
        let now = versions(&(self.origins.rule_files)());
        let mut applied = self.rules_applied.lock();
        if *applied != now {
            *applied = now;
            self.reload();
        }
    }

    /// If that fails, the settings stay as they are.
    fn reload(&self) -> Option<Config> {
        let warn = |error| {
            tracing::warn!("keeping the previous settings: {}", printable(&format!("{error:#}")))
        };
        let config = (self.origins.load)(self.greeted_by.get().copied()).map_err(warn).ok()?;
        let Settings { tokenizer, skills, favourites, .. } =
            Settings::clone(&self.settings.borrow());
        self.settings.send_replace(Settings::new(
            &self.running,
            &config,
            tokenizer,
            skills,
            favourites,
        ));
        Some(config)
    }
}
