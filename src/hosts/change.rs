//! [`Change`]: one use of a lever, by the id that `apply` takes, and the edits that make it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::{HostKind, Listed, Scope, Setup};
use super::levers::{Dial, Lever, Levers, Setting, Switch, Switched};
use crate::plumbing::ids;
use crate::plumbing::text::{grouped, plain_name};

/// A longer id has a digest in the place of its values.
const LONGEST_ID: usize = 70;
/// How Claude Code's logs name the connectors of claude.ai.
pub const CONNECTOR: &str = "claude_ai_";
/// Among servers, it stands for all the connectors.
pub const ALL_CONNECTORS: &str = "claude.ai";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub host: HostKind,
    pub lever: Lever,
    pub values: Vec<String>,
}

/// Whose file a change may go into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    User,
    /// The project's, which a team may share.
    Shared,
}

#[derive(Clone)]
pub struct Edit {
    pub file: PathBuf,
    pub setting: Setting,
}

/// A setting, with what bears on where it can stand.
struct Wanted<'a> {
    setting: Setting,
    beaten_by: &'a [String],
    /// The entry of a server, in whose file it has to stand.
    entry: Option<Listed>,
}

impl Change {
    pub fn new(
        host: HostKind,
        lever: Lever,
        values: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        Self { host, lever, values: values.into_iter().map(|it| it.to_string()).collect() }
    }

    /// One word for a shell, such as `codex.compact-at.150000`.
    pub fn id(&self) -> String {
        let is_plain = |value: &String| {
            value.chars().all(|it| it.is_ascii_alphanumeric() || "_-.:/".contains(it))
        };
        let whole = self.whole_id();
        match self.values.iter().all(is_plain) && whole.len() <= LONGEST_ID {
            true => whole,
            false => format!("{}-{}", self.opening(), &ids::digest(whole)[..6]),
        }
    }

    /// With all its values, however many and odd they are.
    pub fn whole_id(&self) -> String {
        format!("{}.{}", self.opening(), self.values.join("+"))
    }

    fn opening(&self) -> String {
        format!(
            "{}.{}",
            self.host.name(),
            serde_json::json!(self.lever).as_str().unwrap_or_default()
        )
    }

    /// `None` also for an id with a digest.
    pub fn parse(id: &str) -> Option<Self> {
        let [host, lever, values] = Vec::from_iter(id.splitn(3, '.')).try_into().ok()?;
        Some(Self::new(
            HostKind::named(host)?,
            serde_json::from_value(lever.into()).ok()?,
            values.split('+'),
        ))
    }

    /// Whether one of the two would undo the other.
    pub fn rivals(&self, other: &Self) -> bool {
        (self.host, self.lever) == (other.host, other.lever)
            && match self.lever {
                Lever::Limit => self.values.first() == other.values.first(),
                Lever::UnusedOff | Lever::ServersOff | Lever::McpTools => self == other,
                _ => true,
            }
    }

    /// As an administrator would write them.
    pub fn settings(&self, setup: &Setup) -> Result<Vec<Setting>> {
        Ok(self.wanted(setup)?.into_iter().map(|it| it.setting).collect())
    }

    pub fn is_in_force(&self, setup: &Setup) -> bool {
        self.settings(setup).is_ok_and(|all| all.iter().all(|it| it.is_in_force(setup)))
    }

    /// Fails if something stronger would override one.
    pub fn edits(&self, setup: &Setup, reach: Reach) -> Result<Vec<Edit>> {
        let levers = self.levers()?;
        if let Some(key) = self.compaction().and_then(|dial| dial.needs.as_ref())
            && let Some(layer) = setup.layer_with(&format!("/{key}"))
            && layer.settings[key] == false
        {
            bail!("`{key}` is false in {}; set it to true first", layer.file.path.display());
        }
        if let Some((key, _)) = self.compaction().and_then(|dial| dial.by_model(setup).next()) {
            bail!("`{key}` overrides it; change the size there, or remove that key first");
        }
        let own = match reach {
            Reach::User => self
                .host
                .file_to_write(&levers.file, setup.environment())
                .context("the home folder is not known; set HOME")?,
            Reach::Shared => setup.project().join(&levers.shared_file),
        };
        let edit = |Wanted { setting, beaten_by, entry }| {
            let key = setting.place.join(".");
            if let Some(variable) = beaten_by.iter().find(|it| setup.variable(it).is_some()) {
                bail!("the variable {variable} overrides `{key}`; unset it first");
            }
            if let Some(lock) = levers.lock_on(&setting.place[0], setup) {
                bail!("with `{lock}` the host ignores your own `{key}`; ask whoever manages it");
            }
            let strongest = setup.layer_with(&setting.pointer()).filter(|_| !setting.is_element);
            let holder = entry
                .map(|it| (it.scope, it.file))
                .or(strongest.map(|it| (it.scope, it.file.path.clone())));
            let file = match holder {
                Some((Scope::Invocation, profile)) => {
                    bail!("{} has the last word on `{key}`; change it there", profile.display())
                }
                Some((Scope::Managed, path)) => {
                    bail!("{} has the last word on `{key}`; ask whoever manages it", path.display())
                }
                Some((Scope::Project, path)) => {
                    let is_own = path.ends_with("settings.local.json");
                    ensure!(
                        is_own || reach == Reach::Shared,
                        "`{key}` belongs in {}, which your team may share; pass --shared to change it",
                        path.display()
                    );
                    path
                }
                Some((Scope::User, path)) if reach == Reach::User => path,
                _ => own.clone(),
            };
            Ok(Edit { file, setting })
        };
        self.wanted(setup)?.into_iter().map(edit).collect()
    }

    /// What the host's files have now in the places of the values that it sets.
    pub fn replaced(&self, setup: &Setup) -> Vec<Option<Value>> {
        let values = self.settings(setup).into_iter().flatten().filter(|it| !it.is_element);
        values.map(|it| setup.setting(&it.pointer()).cloned()).collect()
    }

    /// Why the file gets another number than the id has, if it does.
    pub fn remark(&self) -> Option<String> {
        let dial = self.compaction().filter(|dial| dial.offset > 0)?;
        let (host, key) = (self.host.name(), dial.place.join("."));
        Some(format!("{host} compacts {} tokens before its `{key}` is full.", grouped(dial.offset)))
    }

    fn compaction(&self) -> Option<&'static Dial> {
        self.host.levers()?.compaction.as_ref().filter(|_| self.lever == Lever::CompactAt)
    }

    pub fn levers(&self) -> Result<&'static Levers> {
        self.host
            .levers()
            .with_context(|| format!("ctxtax knows no setting of {}", self.host.name()))
    }

    fn switch(&self, what: Switched) -> Result<&'static Switch> {
        self.levers()?.switches.get(&what).with_context(|| self.lacking())
    }

    fn lacking(&self) -> String {
        format!(
            "{} has no such setting; `ctxtax advise` lists the changes that it has",
            self.host.name()
        )
    }

    fn wanted(&self, setup: &Setup) -> Result<Vec<Wanted<'static>>> {
        let (levers, values) =
            (self.levers()?, Vec::from_iter(self.values.iter().map(String::as_str)));
        match (self.lever, &values[..]) {
            (Lever::CompactAt, [tokens]) => Ok(vec![dialled(
                levers.compaction.as_ref().with_context(|| self.lacking())?,
                tokens,
            )?]),
            (Lever::Limit, [name, tokens]) => Ok(vec![dialled(
                &levers.limits.get(*name).with_context(|| self.lacking())?.dial,
                tokens,
            )?]),
            (Lever::Cache, [life @ ("5m" | "1h")]) => {
                Ok(vec![switched(self.switch(Switched::Cache)?, life)])
            }
            (Lever::AgentCache, [life @ ("5m" | "1h")]) => {
                Ok(vec![switched(self.switch(Switched::AgentCache)?, life)])
            }
            (Lever::Cache | Lever::AgentCache, _) => bail!("a cache is kept for 5m or 1h"),
            (Lever::UnusedOff, all) => all.iter().map(|it| self.unused_off(it, setup)).collect(),
            (Lever::ServersOff, all) => all.iter().map(|it| self.server_off(it, setup)).collect(),
            (Lever::McpTools, all) => self.mcp_tools(all, setup),
            _ => bail!(self.lacking()),
        }
    }

    fn unused_off(&self, value: &str, setup: &Setup) -> Result<Wanted<'static>> {
        Ok(match value.split_once(':').with_context(|| self.lacking())? {
            ("tool", name) => {
                switched(&self.levers()?.tools.get(name).with_context(|| self.lacking())?.off, name)
            }
            ("skill", name) => switched(self.switch(Switched::Skill)?, name),
            ("agent", name) => switched(self.switch(Switched::Agent)?, name),
            ("plugin", name) => {
                let id = setup
                    .plugin_id(name)
                    .with_context(|| format!("no plugin {name:?} is enabled here"))?;
                switched(self.switch(Switched::Plugin)?, &id)
            }
            _ => bail!(self.lacking()),
        })
    }

    fn server_off(&self, logged: &str, setup: &Setup) -> Result<Wanted<'static>> {
        if logged == ALL_CONNECTORS {
            return Ok(switched(self.switch(Switched::Connectors)?, logged));
        }
        let (switch, found) = (self.switch(Switched::Server)?, setup.server_like(logged));
        match found {
            Some((name, entry)) if switch.is_in_entry && entry.scope == Scope::Plugin => {
                let id = setup
                    .plugin_at(&entry.file)
                    .with_context(|| format!("the plugin of server {name:?} is not known"))?;
                Ok(Wanted {
                    setting: self.switch(Switched::PluginServer)?.within(&id, &[&name]),
                    beaten_by: &[],
                    entry: None,
                })
            }
            Some((name, entry)) => {
                Ok(Wanted { entry: switch.is_in_entry.then_some(entry), ..switched(switch, &name) })
            }
            None if switch.is_in_entry => bail!(unlisted(logged)),
            None => Ok(switched(switch, logged)),
        }
    }

    fn mcp_tools(&self, values: &[&str], setup: &Setup) -> Result<Vec<Wanted<'static>>> {
        let mut by_server = IndexMap::<_, Vec<_>>::new();
        for value in values {
            let (server, tool) = value.split_once('/').with_context(|| self.lacking())?;
            by_server.entry(server).or_default().push(tool);
        }
        if let Ok(switch) = self.switch(Switched::McpTool) {
            let off = |server: &str, tool: &str| Wanted {
                setting: switch.within(&plain_name(server), &[&plain_name(tool)]),
                beaten_by: &[],
                entry: None,
            };
            return Ok(by_server
                .iter()
                .flat_map(|(server, tools)| tools.iter().map(|tool| off(server, tool)))
                .collect());
        }
        let only = |(server, tools): (&str, Vec<&str>)| {
            let found = setup.server_like(server).filter(|(_, entry)| entry.scope != Scope::Plugin);
            let (name, entry) = found.with_context(|| unlisted(server))?;
            Ok(Wanted {
                setting: self.switch(Switched::OnlyTools)?.within(&name, &tools),
                beaten_by: &[],
                entry: Some(entry),
            })
        };
        by_server.into_iter().map(only).collect()
    }
}

fn unlisted(server: &str) -> String {
    format!("no config here lists the server {server:?}; run this in a project that has it")
}

fn dialled(dial: &'static Dial, tokens: &str) -> Result<Wanted<'static>> {
    let tokens = tokens.parse().ok().filter(|it| (dial.least..=1_000_000).contains(it));
    let tokens = tokens
        .with_context(|| format!("the size must be from {} to 1000000 tokens", dial.least))?;
    Ok(Wanted { setting: dial.at(tokens), beaten_by: &dial.beaten_by, entry: None })
}

fn switched(switch: &'static Switch, name: &str) -> Wanted<'static> {
    Wanted { setting: switch.of(name), beaten_by: &switch.beaten_by, entry: None }
}
