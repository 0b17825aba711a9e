//! From what a file says to a [`Config`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use http::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use serde::Deserialize;

use super::access::{CallerEntry, Grant, TeamEntry};
use super::server::parse_url;
use super::trial::TrialEntry;
use super::{
    Budget, Config, EmbeddingSettings, Endpoint, HostLists, HttpTransport, Launch, Limits,
    ListenerSettings, Mode, OAuthSettings, Presentation, Program, Reporting, ResultRule,
    ResultSettings, SandboxLimits, ServerConfig, SkillFolder, Span, ToolRules, TurnSettings,
};
use crate::hosts::files::{ApprovalModes, Environment, Expansion, HostServer, parse_toml};
use crate::mcp::protocol::Era;
use crate::model::tokens::Tokenizer;
use crate::plumbing::calendar::Zone;
use crate::plumbing::secrets::{self, Given, Secrets};

const MAX_SERVERS: usize = 500;

/// The settings of ctxtax.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(title = "ctxtax.toml"))]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    /// How tools are shown to the model.
    mode: Mode,
    /// Remove from schemas what cannot affect them.
    compact: bool,
    /// Hold large results, and let the model query them.
    filter: bool,
    /// Add tools that list and read resources.
    resource_tools: bool,
    /// Replace resource links in results by what they link to.
    resolve_links: bool,
    /// Skills, or folders of skills.
    skills: Vec<String>,
    /// The same, whose programs may run outside the sandbox.
    trusted_skills: Vec<String>,
    /// Put skills whole into the instructions.
    skills_in_prompt: bool,
    /// The tokens that the mode `auto` lets a turn pay.
    auto_budget: Option<u64>,
    /// Whether `auto` lists the tools that are called often.
    auto_pins: Option<bool>,
    /// Whether 2026-07-28 hosts show MCP Apps, even if they do not declare them.
    apps: bool,
    embeddings: Option<EmbeddingSettings>,
    /// The vocabulary to count with, such as o200k_base.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    tokenizer: Option<Tokenizer>,
    /// The path of a SQLite file, or a postgres:// URL.
    ledger: Option<String>,
    turns: TurnSettings,
    limits: Limits,
    listener: ListenerSettings,
    results: ResultSettings,
    sandbox: SandboxLimits,
    servers: IndexMap<String, WrittenServer>,
    callers: IndexMap<String, CallerEntry>,
    teams: IndexMap<String, TeamEntry>,
    profiles: IndexMap<String, Grant>,
    trial: Option<TrialEntry>,
    /// Where days begin, such as Europe/Berlin.
    timezone: Zone,
    budgets: Vec<Budget>,
    /// A user who has not pushed for this long is shown as silent.
    silent_after: Option<Span>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
struct WrittenServer {
    command: Option<String>,
    args: Vec<String>,
    env: IndexMap<String, String>,
    cwd: Option<String>,
    url: Option<String>,
    headers: IndexMap<String, String>,
    #[cfg_attr(test, schemars(with = "Option<String>", extend("enum" = ["streamable-http", "http", "sse"])))]
    transport: Option<HttpTransport>,
    ca_file: Option<String>,
    oauth: OAuthSettings,
    protocol: Option<Era>,
    enabled: Option<bool>,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
    mode: Option<Mode>,
    pinned_tools: Vec<String>,
    readonly_tools: Vec<String>,
    confirm_tools: Vec<String>,
    trusted: bool,
    /// Written by `wrap`: what the server's entry told its host of asking, by tool or `*`.
    host_approvals: Option<ApprovalModes>,
    tools: IndexMap<String, ResultRule>,
    call_timeout: Option<Span>,
    #[serde(skip)]
    is_always_loaded: bool,
    #[serde(skip)]
    obstacle: Option<String>,
}

/// Where the dialects differ.
#[derive(Clone, Copy)]
enum Dialect<'a> {
    /// Paths are relative to the file's folder, and an unset variable fails its server.
    Ours { folder: &'a Path },
    /// Paths are relative to the working directory, and an unset variable stays as written.
    Host,
}

pub(super) fn from_toml(path: &Path, text: &str, environment: &Environment) -> Result<Config> {
    resolve_ours(parse_toml(path, text)?, path, environment)
}

pub(super) fn for_reports(path: &Path, text: &str, environment: &Environment) -> Result<Config> {
    let File { ledger, timezone, budgets, silent_after, .. } = parse_toml(path, text)?;
    resolve_ours(
        File { ledger, timezone, budgets, silent_after, ..File::default() },
        path,
        environment,
    )
}

pub(super) fn with_only_ledger(
    ledger: Option<String>,
    path: &Path,
    environment: &Environment,
) -> Result<Config> {
    resolve_ours(File { ledger, ..File::default() }, path, environment)
}

fn resolve_ours(file: File, path: &Path, environment: &Environment) -> Result<Config> {
    let absolute = std::path::absolute(path)?;
    let folder = absolute.parent().unwrap_or(Path::new("/"));
    file.resolve(Dialect::Ours { folder }, environment).with_context(|| path.display().to_string())
}

pub(super) fn from_host_servers(
    servers: IndexMap<String, HostServer>,
    environment: &Environment,
) -> Result<Config> {
    let entry = |server: HostServer| WrittenServer {
        command: server.command,
        args: server.args,
        env: server.env,
        cwd: server.cwd,
        url: server.url,
        headers: server.headers,
        transport: (server.transport.as_deref() == Some("sse")).then_some(HttpTransport::Sse),
        enabled: Some(server.enabled),
        enabled_tools: server.enabled_tools,
        disabled_tools: server.disabled_tools,
        confirm_tools: server.confirm_tools,
        is_always_loaded: server.is_always_loaded,
        obstacle: server.obstacle.map(|it| it.to_string()),
        ..WrittenServer::default()
    };
    let servers = servers.into_iter().map(|(name, server)| (name, entry(server))).collect();
    File { servers, ..File::default() }.resolve(Dialect::Host, environment)
}

impl File {
    fn resolve(mut self, dialect: Dialect, environment: &Environment) -> Result<Config> {
        if self.servers.len() > MAX_SERVERS {
            bail!(
                "{} servers are more than the limit of {MAX_SERVERS}; split the file",
                self.servers.len()
            );
        }
        let names: Vec<_> = self.servers.keys().cloned().collect();
        let (mut servers, mut mistakes) = (Vec::new(), Vec::new());
        for (name, entry) in
            self.servers.into_iter().filter(|(_, entry)| entry.enabled != Some(false))
        {
            match entry.resolve(&name, dialect, environment) {
                Ok(server) => servers.push(Arc::new(server)),
                Err(mistake) => mistakes.push(format!("server {name:?}: {mistake:#}")),
            }
        }
        let tokens = self.callers.values().map(|caller| &caller.token).chain(&self.listener.token);
        mistakes.extend(
            tokens
                .chain(&self.listener.hash_users)
                .chain(&self.ledger)
                .chain(&self.results.store)
                .filter_map(|it| missing_braces(it)),
        );
        let mut expansion = environment.expansion();
        self.listener.token = self.listener.token.map(|token| expansion.expand(&token));
        self.listener.hash_users = self.listener.hash_users.map(|salt| expansion.expand(&salt));
        self.callers.values_mut().for_each(|caller| caller.token = expansion.expand(&caller.token));
        let mut database = |named: String| match expansion.expand(&named) {
            url if url.contains("://") => url,
            empty if empty.trim().is_empty() => {
                mistakes.push(format!(
                    "the database {named:?} is empty; name a file or a postgres:// URL"
                ));
                empty
            }
            path => dialect.path(&path, environment).display().to_string(),
        };
        let ledger = self.ledger.map(&mut database);
        self.results.store = self.results.store.map(database);
        let own_secrets =
            expansion.substituted.iter().filter(|value| !Path::new(value).is_absolute());
        let own_secrets = Secrets::new(own_secrets.map(|value| value.trim().to_owned()));
        if let Some(jwt) = &mut self.listener.jwt {
            jwt.ca_file = jwt
                .ca_file
                .take()
                .map(|path| dialect.path(&expansion.expand(&path.to_string_lossy()), environment));
            let addresses = [&mut jwt.issuer, &mut jwt.resource]
                .into_iter()
                .chain(&mut jwt.audience)
                .chain(&mut jwt.jwks_url);
            addresses.for_each(|value| *value = expansion.expand(value));
        }
        let folders = self
            .skills
            .iter()
            .map(|path| (path, false))
            .chain(self.trusted_skills.iter().map(|path| (path, true)));
        let skills = folders
            .map(|(path, is_trusted)| SkillFolder {
                path: dialect.path(&expansion.expand(path), environment),
                is_trusted,
            })
            .collect();
        if let Some(EmbeddingSettings { url, api_key, .. }) = &mut self.embeddings {
            api_key.iter_mut().chain([url]).for_each(|value| *value = expansion.expand(value));
        }
        mistakes.extend(unset_variable(&expansion));
        if !mistakes.is_empty() {
            bail!("{}", mistakes.join("\n"));
        }
        let trial = self.trial.map(|entry| entry.resolve(&self.profiles)).transpose()?;
        Budget::check_all(&self.budgets)?;
        self.listener.admit(self.callers, self.teams, self.profiles, &names)?;
        let defaults = Presentation::default();
        Ok(Config {
            own_secrets,
            servers,
            is_behind_one_entry: false,
            presentation: Presentation {
                mode: self.mode,
                compact: self.compact,
                filter: self.filter,
                resource_tools: self.resource_tools,
                resolve_links: self.resolve_links,
                skills_in_prompt: self.skills_in_prompt,
                result_budget: self.results.budget.map_or(defaults.result_budget, Into::into),
                auto_budget: self.auto_budget.unwrap_or(defaults.auto_budget),
                auto_pins: self.auto_pins.unwrap_or(true),
                apps: self.apps,
            },
            embeddings: self.embeddings,
            tokenizer: self.tokenizer,
            ledger,
            turns: self.turns,
            limits: self.limits,
            listener: self.listener,
            skills,
            results: self.results,
            sandbox: self.sandbox,
            trial,
            reporting: Reporting {
                zone: self.timezone,
                budgets: self.budgets,
                silent_after: self.silent_after.unwrap_or(Reporting::default().silent_after),
            },
        })
    }
}

impl WrittenServer {
    fn resolve(
        mut self,
        name: &str,
        dialect: Dialect,
        environment: &Environment,
    ) -> Result<ServerConfig> {
        if name.is_empty() {
            bail!("give the server a name");
        }
        let mut expansion = environment.expansion();
        self.expand(&mut expansion);
        let unset = unset_variable(&expansion);
        let mut secrets = std::mem::take(&mut expansion.substituted);
        secrets.retain(|value| !Path::new(value).is_absolute());
        secrets.extend(self.secrets());
        let given = self.args.iter().chain(self.env.values()).chain(self.headers.values());
        // A server with an unset variable never starts, and the reason must name that variable.
        let given = Given::new(given.filter(|_| unset.is_none()).map(String::as_str));
        let launch = match (unset, &self.command, &self.url) {
            _ if self.obstacle.is_some() => {
                Launch::Unusable(self.obstacle.clone().unwrap_or_default())
            }
            (_, Some(_), Some(_)) => bail!("it has both `command` and `url`; keep one"),
            (_, None, None) => bail!("it needs a `command` or a `url`"),
            (Some(reason), _, url) if url.is_some() || matches!(dialect, Dialect::Ours { .. }) => {
                Launch::Unusable(reason)
            }
            (unset, Some(command), _) => {
                if let Some(reason) = unset {
                    tracing::warn!("server {name:?}: {reason}");
                }
                Launch::Program(self.program(command, dialect, environment)?)
            }
            (_, _, Some(url)) => {
                let endpoint = self.endpoint(url, dialect, environment)?;
                secrets.extend(secrets::in_url(endpoint.url.expose().as_str()));
                Launch::Endpoint(Box::new(endpoint))
            }
        };
        let server = ServerConfig {
            name: name.to_owned(),
            launch,
            protocol: self.protocol,
            tools: ToolRules {
                mode: self.mode,
                enabled: Vec::from_iter(self.enabled_tools),
                disabled: self.disabled_tools,
                pinned: self.pinned_tools,
                readonly: self.readonly_tools,
                confirm: self.confirm_tools,
                trusted: self.trusted,
                results: self.tools,
                approval_modes: self.host_approvals,
                of_host: HostLists {
                    is_always_loaded: self.is_always_loaded,
                    ..HostLists::default()
                },
                ..ToolRules::default()
            },
            call_timeout: self.call_timeout,
            secrets: Secrets::new(secrets),
            given,
        };
        Ok(server.hiding_inherited(environment))
    }

    fn expand(&mut self, expansion: &mut Expansion) {
        let OAuthSettings { client_id, client_secret, .. } = &mut self.oauth;
        let single = [
            &mut self.command,
            &mut self.cwd,
            &mut self.url,
            &mut self.ca_file,
            client_id,
            client_secret,
        ];
        let many =
            self.args.iter_mut().chain(self.env.values_mut()).chain(self.headers.values_mut());
        for value in single.into_iter().flatten().chain(many) {
            *value = expansion.expand(value);
        }
    }

    fn secrets(&self) -> impl Iterator<Item = String> {
        let named = self.env.iter().chain(&self.headers);
        let in_arguments = secrets::in_arguments(self.args.iter().map(String::as_str));
        let all = named.map(|(name, value)| secrets::in_setting(name, value)).chain(in_arguments);
        all.flatten().chain(self.oauth.client_secret.clone())
    }

    fn program(
        &self,
        command: &str,
        dialect: Dialect,
        environment: &Environment,
    ) -> Result<Program> {
        if command.trim().is_empty() {
            bail!("`command` is empty; name the program to run");
        }
        let is_path = command.contains(std::path::is_separator);
        Ok(Program {
            command: if is_path {
                dialect.path(command, environment).display().to_string()
            } else {
                command.to_owned()
            },
            args: self.args.clone(),
            env: self.env.clone(),
            cwd: self.cwd.as_ref().map(|cwd| dialect.path(cwd, environment)),
        })
    }

    fn endpoint(&self, url: &str, dialect: Dialect, environment: &Environment) -> Result<Endpoint> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let header =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, mut value) = header.with_context(|| {
                format!("header {name:?} holds a character that HTTP does not allow")
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Endpoint {
            url: parse_url(url)?,
            headers,
            transport: self.transport,
            ca_file: self.ca_file.as_ref().map(|file| dialect.path(file, environment)),
            oauth: self.oauth.clone(),
        })
    }
}

impl Dialect<'_> {
    fn path(self, written: &str, environment: &Environment) -> PathBuf {
        match (self, written.strip_prefix("~/").zip(environment.home())) {
            (_, Some((rest, home))) => home.join(rest),
            (Self::Ours { folder }, None) => folder.join(written),
            (Self::Host, None) => written.into(),
        }
    }
}

/// Taken as written, `$TOKEN` would be a password that anyone can guess.
fn missing_braces(value: &str) -> Option<String> {
    let is_variable = |name: &&str| {
        !name.is_empty()
            && name.bytes().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == b'_')
    };
    let name = value.trim().strip_prefix('$').filter(is_variable)?;
    Some(format!("${name} is not expanded; write ${{{name}}}"))
}

fn unset_variable(expansion: &Expansion) -> Option<String> {
    let name = expansion.unset.first()?;
    Some(format!(
        "the environment variable {name} is not set; set it, or write ${{{name}:-default}}"
    ))
}
