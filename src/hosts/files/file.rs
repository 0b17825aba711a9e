//! One host file, whether JSON, TOML or YAML, and the places in it that list servers.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use jsonc_parser::ParseOptions;
use serde::de::DeserializeOwned;

use super::{HostKind, HostServer, entry, working_folder};
use crate::mcp::protocol::Json;
use crate::plumbing::files;

const MANAGED_SERVERS: &str = "managedMcpServers";
/// The folders in which a project keeps a host's files.
const SETTINGS_FOLDERS: [&str; 12] = [
    ".devin",
    ".vscode",
    ".cursor",
    ".gemini",
    ".codex",
    ".zed",
    ".opencode",
    ".roo",
    ".kiro",
    ".amp",
    ".continue",
    ".github",
];

#[derive(Clone)]
pub struct HostFile {
    pub path: PathBuf,
    /// `None` for the common `mcpServers` form in a file that no host owns.
    pub host: Option<HostKind>,
    pub format: Format,
    /// A list of named servers, as Continue has, is an object here like any other host's.
    pub json: Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Toml,
    Yaml,
}

/// An object in a file that lists servers. It stands for the keys that lead to it.
#[derive(Clone, Default)]
pub struct ServerList {
    keys: Vec<String>,
    /// Claude Code's file has a section for each project.
    pub project: Option<PathBuf>,
}

impl std::ops::Deref for ServerList {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.keys
    }
}

/// Reads JSON that may hold comments and trailing commas. Strict JSON keeps its exact text.
pub fn parse_json(path: &Path, text: &str) -> Result<Json> {
    if let Ok(json) = Json::parse(text.to_owned()) {
        return Ok(json);
    }
    let options = ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..ParseOptions::default()
    };
    let value: serde_json::Value =
        jsonc_parser::parse_to_serde_value(text, &options).map_err(|error| {
            let (line, column) = (error.line_display(), error.column_display());
            anyhow!("{}:{line}:{column}: not valid JSON: {}", path.display(), error.kind())
        })?;
    Ok(value.into())
}

pub fn parse_toml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        // The parser's own rendering quotes the line, which may hold a secret.
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
        anyhow!("{}:{line}:{column}: {}", path.display(), without_quoted_value(error.message()))
    })
}

fn parse_yaml(path: &Path, text: &str) -> Result<Json> {
    let read = || -> Result<serde_json::Value> {
        let mut value: yaml_serde::Value = yaml_serde::from_str(text)?;
        value.apply_merge()?;
        Ok(serde_json::to_value(value)?)
    };
    let mut value = read().with_context(|| format!("{}: not valid YAML", path.display()))?;
    if let Some(list) = value.get_mut("mcpServers")
        && let Some(entries) = list.as_array()
    {
        let name = |entry: &serde_json::Value| {
            entry.get("name").or(entry.get("uses"))?.as_str().map(str::to_owned)
        };
        *list = entries.iter().map(|it| (name(it).unwrap_or_default(), it.clone())).collect();
    }
    Ok(value.into())
}

/// TOML has no null, so such keys are left out.
pub fn to_toml(mut value: serde_json::Value) -> Result<String> {
    fn drop_nulls(value: &mut serde_json::Value) {
        if let Some(members) = value.as_object_mut() {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
    }
    drop_nulls(&mut value);
    Ok(toml::to_string(&value)?)
}

fn without_quoted_value(message: &str) -> String {
    match message
        .strip_prefix("invalid type: string ")
        .and_then(|rest| rest.rsplit_once(", expected "))
    {
        Some((_, expected)) => format!("found a string, expected {expected}"),
        None => message.trim_end().to_owned(),
    }
}

impl HostFile {
    pub fn read(path: &Path, host: Option<HostKind>) -> Result<Self> {
        Self::parse(path, &files::read_text(path)?, host)
    }

    pub fn parse(path: &Path, text: &str, host: Option<HostKind>) -> Result<Self> {
        let has_extension =
            |wanted: &str| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(wanted));
        let looks_like_json = has_extension("json")
            || has_extension("jsonc")
            || text.trim_start().starts_with(['{', '/']);
        let format = match () {
            () if has_extension("yaml") || has_extension("yml") => Format::Yaml,
            () if has_extension("toml") || !looks_like_json => Format::Toml,
            () => Format::Json,
        };
        let json = match format {
            // A host that has saved nothing yet may leave an empty file.
            Format::Json if host.is_some() && text.trim().is_empty() => Json::EMPTY_OBJECT,
            Format::Json => parse_json(path, text)?,
            Format::Toml => parse_toml::<serde_json::Value>(path, text)?.into(),
            Format::Yaml => parse_yaml(path, text)?,
        };
        let members = json.members();
        let has = |key| members.get(key).is_some_and(Json::is_object);
        let telling_keys: &[_] = match format {
            Format::Toml => &[("mcp_servers", HostKind::Codex)],
            Format::Yaml => &[("extensions", HostKind::Goose), ("mcpServers", HostKind::Continue)],
            Format::Json if has("mcpServers") => &[],
            Format::Json => &[
                ("context_servers", HostKind::Zed),
                ("servers", HostKind::VsCode),
                ("mcp", HostKind::OpenCode),
                ("amp.mcpServers", HostKind::Amp),
            ],
        };
        let by_keys = telling_keys.iter().find_map(|(key, host)| has(key).then_some(*host));
        let host = host.or(HostKind::owning(&std::path::absolute(path)?)).or(by_keys);
        Ok(Self { path: path.to_owned(), host, format, json })
    }

    /// For settings that stand in no file of their own. `path` says where they come from.
    pub(super) fn of_value(path: &Path, host: Option<HostKind>, value: serde_json::Value) -> Self {
        Self { path: path.to_owned(), host, format: Format::Json, json: value.into() }
    }

    /// Claude Code's managed settings may list servers beside their rules.
    pub(super) fn has_managed_servers(&self) -> bool {
        self.json.get(MANAGED_SERVERS).is_some()
    }

    /// The main list first, if there is one.
    pub fn lists(&self) -> Vec<ServerList> {
        let usual: &[&[&str]] = match (self.format, self.host) {
            (Format::Toml, _) => &[&["mcp_servers"]],
            (_, Some(HostKind::Goose)) => &[&["extensions"]],
            (_, Some(HostKind::GeminiCli)) => &[&["mcpServers"]],
            _ => &[
                &[MANAGED_SERVERS],
                &["mcpServers"],
                &["amp.mcpServers"],
                &["mcp_servers"],
                &["context_servers"],
                &["servers"],
                &["mcp", "servers"],
                &["mcp"],
            ],
        };
        // A server of OpenCode's may itself be named `servers`.
        let is_list = |keys: &&&[&str]| {
            self.json.at(keys).is_some_and(|list| match keys {
                ["mcpServers"] => !list.is_null(),
                _ => list.is_object() && list.string("type").is_none(),
            })
        };
        let main = usual.iter().find(is_list).map(|keys| ServerList {
            keys: keys.iter().map(|&key| key.to_owned()).collect(),
            project: None,
        });
        // Copilot CLI also takes a file that is nothing but the list.
        let is_bare = self.host == Some(HostKind::CopilotCli) && self.path.ends_with("mcp.json");
        let main = main.or(is_bare.then(ServerList::default));
        let projects =
            self.json.get("projects").map(|projects| projects.members()).unwrap_or_default();
        let of_projects = projects
            .iter()
            .filter(|(_, project)| project.get("mcpServers").is_some_and(|it| it.is_object()));
        let of_projects = of_projects.map(|(folder, _)| ServerList {
            keys: ["projects", folder, "mcpServers"].map(str::to_owned).into(),
            project: Some(folder.into()),
        });
        main.into_iter().chain(of_projects).collect()
    }

    pub fn at(&self, keys: &[String]) -> Option<Json> {
        self.json.at(&keys.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// The entries of one list, unread. Goose's own extensions stand among them, and are no servers.
    pub(super) fn entries(&self, list: &[String]) -> Result<IndexMap<String, Json>> {
        let (path, servers) = (self.path.display(), self.at(list).unwrap_or(Json::EMPTY_OBJECT));
        ensure!(
            servers.is_object(),
            "{path}: `{}` must be an object with one entry per server",
            list.join(".")
        );
        let is_server = |entry: &Json| {
            !matches!(entry.string("type").as_deref(), Some("builtin" | "platform" | "frontend"))
        };
        let members = servers.members();
        let entries = members.iter().filter(|(_, entry)| is_server(entry));
        Ok(entries.map(|(name, entry)| (name.to_owned(), entry.clone())).collect())
    }

    /// The entries of one list, as written.
    pub fn servers(&self, list: &[String]) -> Result<Vec<(String, HostServer)>> {
        let read = |(name, entry): (String, Json)| {
            let server = entry::read(&entry, self.host)
                .with_context(|| format!("{}: server {name:?}", self.path.display()))?;
            Ok((name, server))
        };
        self.entries(list)?.into_iter().map(read).collect()
    }

    /// The project that a list belongs to.
    pub fn workspace(&self, list: &ServerList, home: &Path) -> PathBuf {
        if let Some(project) = &list.project {
            return project.clone();
        }
        let path = std::path::absolute(&self.path).unwrap_or_default();
        let folder = path.parent().unwrap_or(&path);
        let is_for_settings = |folder: &&Path| {
            let name = folder.file_name().unwrap_or_default();
            SETTINGS_FOLDERS.iter().any(|known| name == *known)
        };
        let project = match folder.ancestors().take(2).find(is_for_settings) {
            Some(settings) => settings.parent(),
            None => path.ends_with(".mcp.json").then_some(folder),
        };
        project.filter(|project| *project != home).map_or_else(working_folder, Path::to_owned)
    }
}
