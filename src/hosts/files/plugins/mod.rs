//! The servers that plugins and extensions bring. Each plugin becomes a layer below all others.

mod claude_code;
mod codex;
mod gemini_cli;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use super::{HostFile, HostKind, Layer, Scope, Setup, Unread};
use crate::plumbing::files;

type Servers = Map<String, Value>;

impl Setup {
    pub(super) fn add_plugins(&mut self) {
        let plugins = match self.host {
            Some(HostKind::ClaudeCode) => claude_code::find(self),
            Some(HostKind::Codex) => codex::find(self),
            Some(HostKind::GeminiCli) => gemini_cli::find(self),
            Some(HostKind::OpenCode) => return self.note_remote_config(),
            _ => return,
        };
        let layers: Vec<_> = plugins
            .into_iter()
            .filter_map(|it| self.or_unread(it, Scope::Plugin))
            .flatten()
            .collect();
        self.layers.splice(..0, layers);
    }

    /// `name@marketplace`, by which the settings enable the plugin of this name.
    pub fn plugin_id(&self, name: &str) -> Option<String> {
        let ids = ["/enabledPlugins", "/plugins"]
            .into_iter()
            .flat_map(|it| self.settings_at(it))
            .flat_map(members);
        ids.map(|(id, _)| id).find(|id| id.split('@').next() == Some(name)).cloned()
    }

    pub fn plugin_at(&self, root: &Path) -> Option<String> {
        self.layers
            .iter()
            .filter(|it| it.file.path == root)
            .find_map(|it| self.plugin_id(it.plugin.as_ref()?))
    }

    /// Whether it is enabled, and brings nothing whose use the logs would not show.
    pub fn is_plugin_passive(&self, name: &str) -> bool {
        let root = self
            .layers
            .iter()
            .find(|it| it.plugin.as_deref() == Some(name))
            .map(|it| &it.file.path);
        root.is_some_and(|root| {
            let has_hooks = self
                .layers
                .iter()
                .any(|it| it.file.path == *root && it.settings.get("hooks").is_some());
            !has_hooks && ["hooks", ".lsp.json", "bin"].iter().all(|it| !root.join(it).exists())
        })
    }

    /// OpenCode fetches settings from an organisation that its user has logged in to.
    fn note_remote_config(&mut self) {
        if self.opencode_logins().values().any(|kind| kind == "wellknown") {
            let why =
                "the host fetches more settings from the organisation that it is logged in to";
            self.unread.push(Unread {
                why: why.to_owned(),
                scope: Scope::System,
                is_broken: false,
            });
        }
    }

    /// Only the kind of each provider's login. No key or token is read out of the file.
    pub fn opencode_logins(&self) -> std::collections::BTreeMap<String, String> {
        #[derive(serde::Deserialize)]
        struct Login {
            r#type: String,
        }
        let bytes = std::fs::read(self.own_folder().join("auth.json")).unwrap_or_default();
        let logins: std::collections::BTreeMap<String, Login> =
            serde_json::from_slice(&bytes).unwrap_or_default();
        logins.into_iter().map(|(provider, login)| (provider, login.r#type)).collect()
    }
}

/// Null if the file is not there.
fn read(path: &Path) -> Result<Value> {
    let file = files::may_exist(path).then(|| HostFile::read(path, None)).transpose()?;
    Ok(file.and_then(|file| file.json.decode()).unwrap_or_default())
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// From a manifest's `mcpServers`: the servers, a file of them, or a list of either.
fn servers_of(given: &Value, root: &Path) -> Result<Servers> {
    match given {
        Value::String(path) if path.ends_with(".mcpb") || path.ends_with(".dxt") => {
            bail!("the plugin in {} has a bundle, which only the host unpacks", root.display())
        }
        Value::String(path) => {
            servers_of(&Value::Object(members_of(read(&root.join(path))?)), root)
        }
        Value::Array(parts) => {
            let all: Result<Vec<_>> = parts.iter().map(|part| servers_of(part, root)).collect();
            Ok(all?.into_iter().flatten().collect())
        }
        other => Ok(members_of(other.get("mcpServers").unwrap_or(other).clone())),
    }
}

fn members_of(value: Value) -> Servers {
    let mut all = if let Value::Object(all) = value { all } else { Servers::new() };
    all.retain(|_, entry| entry.is_object());
    all
}

/// Puts each value in the place of its `${NAME}`, in every string.
fn fill(value: &mut Value, variables: &[(&str, String)]) {
    match value {
        Value::String(text) => {
            for (name, value) in variables {
                *text = text.replace(&format!("${{{name}}}"), value);
            }
        }
        Value::Array(all) => all.iter_mut().for_each(|it| fill(it, variables)),
        Value::Object(all) => all.values_mut().for_each(|it| fill(it, variables)),
        _ => {}
    }
}

/// Gives a local server these variables, unless its entry sets them.
fn export(entry: &mut Value, variables: &[(&str, String)]) {
    if entry.get("command").is_some() && entry.get("env").is_none_or(Value::is_object) {
        for (name, value) in variables {
            if entry["env"].get(name).is_none() {
                entry["env"][name] = json!(value);
            }
        }
    }
}

fn layer(setup: &Setup, name: &str, root: PathBuf, servers: Servers) -> Layer {
    let file = HostFile::of_value(&root, setup.host, json!({"mcpServers": servers}));
    Layer { plugin: Some(name.to_owned()), ..Layer::new(file, Scope::Plugin) }
}
