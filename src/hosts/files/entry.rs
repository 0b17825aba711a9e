//! One server's entry, in any host's dialect.

use std::path::Path;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{ApprovalMode, ApprovalModes, HostKind, Rulings};
use crate::mcp::protocol::{Json, Members};

pub const URL_KEYS: [&str; 4] = ["url", "httpUrl", "serverUrl", "uri"];
/// With these the host fetches credentials, or runs the server on another machine.
const HELPERS: [&str; 4] =
    ["headersHelper", "http_headers_helper", "targetServiceAccount", "environment_id"];

/// The file is the host's, so keys that we do not know are no mistake.
#[derive(Clone, Debug, Default)]
pub struct HostServer {
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
    pub env_file: Option<String>,
    /// What the host is to let through from its own environment.
    pub passed_variables: Vec<String>,
    pub cwd: Option<String>,
    pub url: Option<String>,
    pub headers: IndexMap<String, String>,
    /// Codex's, with `${NAME}` for the variable that each comes from.
    pub headers_from_variables: IndexMap<String, String>,
    /// The `type` key.
    pub transport: Option<String>,
    pub enabled: bool,
    /// A setting outside its entry turns off the server of this name.
    pub is_switched_off: bool,
    pub enabled_tools: Option<Vec<String>>,
    pub disabled_tools: Vec<String>,
    pub confirm_tools: Vec<String>,
    /// Rules that restrict its tools in a way that those three cannot express.
    pub binding_rules: Vec<String>,
    /// What its entry says of asking, and the same with the host's other rules.
    pub approval_modes: ApprovalModes,
    pub rulings: Rulings,
    /// Why the host would not run it under another name, or with another command.
    pub keeps_name: Option<String>,
    pub keeps_command: Option<String>,
    /// The deny list that has it.
    pub blocked_by: Option<String>,
    /// The host is not to defer its tools.
    pub is_always_loaded: bool,
    pub obstacle: Option<Obstacle>,
}

/// Why ctxtax cannot start a server.
#[derive(Clone, Debug)]
pub enum Obstacle {
    /// The host may well be able to.
    OnlyHost(String),
    /// A file that the entry names cannot be read.
    Lacking(String),
    Unreadable(String),
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::OnlyHost(why) | Self::Lacking(why) | Self::Unreadable(why)) = self;
        out.write_str(why)
    }
}

impl HostServer {
    /// It starts nothing, like `{"enabled": false}`.
    pub fn is_only_a_switch(&self) -> bool {
        self.command.is_none() && self.url.is_none()
    }

    pub(super) fn block(&mut self, rule: String) {
        (self.enabled, self.blocked_by) = (false, Some(rule));
    }

    /// Its table in a `ctxtax.toml`, where a relative path would start from that file's folder.
    pub fn as_our_table(&self, workspace: &Path) -> Value {
        let anchored =
            |path: &String| match path.starts_with(['$', '~']) || Path::new(path).is_absolute() {
                true => path.clone(),
                false => workspace.join(path).display().to_string(),
            };
        let cwd = self.cwd.as_ref().map(anchored);
        let command = self.command.as_ref().map(|command| match &cwd {
            _ if !command.contains(std::path::is_separator) => command.clone(),
            Some(cwd) if command.starts_with('.') => {
                Path::new(cwd).join(command).display().to_string()
            }
            _ => anchored(command),
        });
        let mut table = json!({
            "command": command, "args": self.args, "env": self.env, "cwd": cwd,
            "url": self.url, "headers": self.headers, "transport": self.transport.as_ref().filter(|it| *it == "sse"),
            "enabled_tools": self.enabled_tools, "disabled_tools": self.disabled_tools, "confirm_tools": self.confirm_tools,
        });
        let is_set = |key: &String, value: &mut Value| {
            key == "enabled_tools" || (*value != json!([]) && *value != json!({}))
        };
        if let Some(keys) = table.as_object_mut() {
            keys.retain(is_set);
        }
        table
    }
}

/// People write `"PORT": 8080`, and hosts let it pass.
#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

impl From<Scalar> for String {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Text(text) => text,
            Scalar::Number(number) => number.to_string(),
            Scalar::Flag(flag) => flag.to_string(),
        }
    }
}

pub(super) fn read(entry: &Json, host: Option<HostKind>) -> Result<HostServer> {
    if !entry.is_object() {
        bail!("the entry must be an object with a `command` or a `url`");
    }
    let entry = entry.members();
    // Zed once nested the command, Cline nests the transport, and OpenCode gives one array.
    let nested = |key| entry.get(key).filter(|it| it.is_object()).map(Json::members);
    let nested = nested("command").or_else(|| nested("transport"));
    let launch = nested.as_ref().unwrap_or(&entry);
    let (command, args) = if entry.get("command").is_some_and(Json::is_array) {
        let mut line = list(&entry, &["command"])?.unwrap_or_default().into_iter();
        (line.next(), line.collect())
    } else {
        let keys: &[_] = if nested.is_some() { &["path", "command"] } else { &["command", "cmd"] };
        (text(launch, keys)?, list(launch, &["args"])?.unwrap_or_default())
    };
    let flag = |key| field::<bool>(&entry, &[key], "true or false");
    let is_switched_on = flag("enabled")? != Some(false) && flag("disabled")? != Some(true);
    let (url, transport) = (text(launch, &URL_KEYS)?, text(launch, &["type"])?);
    let obstacle = match (transport.as_deref(), HELPERS.iter().find(|it| entry.get(it).is_some())) {
        (Some(kind @ ("ws" | "sdk")), _) => {
            Some(format!("only the host speaks its transport, {kind}"))
        }
        (_, Some(key)) => Some(format!("only the host can act on its `{key}`")),
        _ if host.is_some() && command.is_none() && url.is_none() => {
            Some("it has no `command` or `url`; an extension may provide it".to_owned())
        }
        _ => None,
    };
    let bearer = text(&entry, &["bearer_token_env_var"])?
        .map(|name| ("Authorization".to_owned(), format!("Bearer ${{{name}}}")));
    let from_variables = table(&entry, &["env_http_headers"])?
        .into_iter()
        .map(|(header, name)| (header, format!("${{{name}:-}}")));
    let mut headers = table(launch, &["headers", "http_headers"])?;
    if let Some(options) = entry.get("requestOptions") {
        headers.extend(table(&options.members(), &["headers"])?);
    }
    let key = text(&entry, &["apiKey"])?.filter(|_| host == Some(HostKind::Continue));
    headers.extend(key.map(|key| ("Authorization".to_owned(), format!("Bearer {key}"))));
    let passed = entry.get("env_vars").or(entry.get("env_keys")).map(Json::elements);
    let name_of = |it: &Json| it.as_string().or_else(|| it.string("name"));
    let approval_modes = approval_modes(&entry, host);
    let asked_for = approval_modes.iter().filter(|(_, mode)| **mode == ApprovalMode::Prompt);
    Ok(HostServer {
        command,
        args,
        env: table(launch, &["env", "environment", "envs"])?,
        env_file: text(&entry, &["envFile"])?,
        passed_variables: passed.iter().flatten().filter_map(name_of).collect(),
        cwd: text(launch, &["cwd"])?,
        url,
        headers,
        headers_from_variables: from_variables.chain(bearer).collect(),
        transport,
        // Claude Code reads neither key.
        enabled: is_switched_on || host == Some(HostKind::ClaudeCode),
        enabled_tools: allow_list(&entry)?,
        disabled_tools: list(&entry, &["disabled_tools", "excludeTools", "disabledTools"])?
            .unwrap_or_default(),
        confirm_tools: asked_for.map(|(tool, _)| tool.clone()).collect(),
        approval_modes,
        keeps_command: (entry.get("sandboxEnabled").is_some_and(Json::is_true)).then(|| {
            "the host runs it in a sandbox, where no proxy could keep a ledger".to_owned()
        }),
        is_always_loaded: entry.get("alwaysLoad").is_some_and(Json::is_true)
            || entry.get("omit_tools_from").is_some_and(|it| it.mentions("deferred")),
        obstacle: obstacle.map(Obstacle::OnlyHost),
        ..HostServer::default()
    })
}

/// `None` if every tool is allowed, which Goose writes as `[]` and Copilot CLI as `["*"]`.
fn allow_list(entry: &Members) -> Result<Option<Vec<String>>> {
    let of_goose = list(entry, &["available_tools"])?.filter(|tools| !tools.is_empty());
    let of_copilot = entry.get("tools").and_then(|it| it.decode::<Vec<String>>());
    let of_copilot = of_copilot.filter(|tools| !tools.iter().any(|tool| tool == "*"));
    Ok(list(entry, &["enabled_tools", "includeTools"])?.or(of_goose).or(of_copilot))
}

fn approval_modes(entry: &Members, host: Option<HostKind>) -> ApprovalModes {
    let approved = |tool: String| (tool, ApprovalMode::Approve);
    match host {
        Some(HostKind::Codex) => {
            let tools = entry.get("tools").map(Json::members).unwrap_or_default();
            let modes = tools.iter().map(|(tool, rules)| (tool, rules.get("approval_mode")));
            let modes = modes.chain([("*", entry.get("default_tools_approval_mode").cloned())]);
            // A mode of a later version is taken for the strictest.
            let known = |mode: Json| mode.decode().unwrap_or(ApprovalMode::Prompt);
            modes.filter_map(|(tool, mode)| Some((tool.to_owned(), known(mode?)))).collect()
        }
        Some(HostKind::GeminiCli) => entry
            .get("trust")
            .filter(|it| it.is_true())
            .map(|_| approved("*".to_owned()))
            .into_iter()
            .collect(),
        Some(HostKind::ClaudeCode | HostKind::OpenCode) => ApprovalModes::new(),
        _ => {
            let lists = ["autoApprove", "alwaysAllow"].into_iter().filter_map(|key| entry.get(key));
            lists.filter_map(Json::decode::<Vec<String>>).flatten().map(approved).collect()
        }
    }
}

fn text(entry: &Members, keys: &[&str]) -> Result<Option<String>> {
    field(entry, keys, "a string")
}

fn list(entry: &Members, keys: &[&str]) -> Result<Option<Vec<String>>> {
    let list = field::<Vec<Scalar>>(entry, keys, "a list of strings")?;
    Ok(list.map(|list| list.into_iter().map(String::from).collect()))
}

fn table(entry: &Members, keys: &[&str]) -> Result<IndexMap<String, String>> {
    let table = field::<IndexMap<String, Option<Scalar>>>(entry, keys, "an object of strings")?;
    Ok(table
        .into_iter()
        .flatten()
        .filter_map(|(name, value)| Some((name, value?.into())))
        .collect())
}

/// The value under the first of `keys` that is there. The error never quotes it: it may be secret.
fn field<T: DeserializeOwned>(entry: &Members, keys: &[&str], expected: &str) -> Result<Option<T>> {
    let found = keys.iter().find_map(|key| Some((key, entry.present(key)?)));
    found
        .map(|(key, value)| value.decode().with_context(|| format!("`{key}` must be {expected}")))
        .transpose()
}
