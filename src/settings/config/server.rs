//! One server's settings, resolved.

use std::path::PathBuf;

use http::HeaderMap;
use indexmap::IndexMap;
use serde::Deserialize;
use url::Url;

use super::{Span, ToolRules, server_name};
use crate::mcp::protocol::Era;
use crate::plumbing::secrets::{self, Given, SecretUrl, Secrets, names_a_secret};

#[derive(Clone, Debug)]
pub struct ServerConfig {
    pub name: String,
    pub launch: Launch,
    /// The era to speak, instead of finding out.
    pub protocol: Option<Era>,
    pub tools: ToolRules,
    pub call_timeout: Option<Span>,
    pub(super) secrets: Secrets,
    pub(super) given: Given,
}

#[derive(Clone, Debug)]
pub enum Launch {
    Program(Program),
    Endpoint(Box<Endpoint>),
    /// The entry needs something that is missing here. Only this server fails, with this reason.
    Unusable(String),
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
    pub cwd: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub url: SecretUrl,
    pub headers: HeaderMap,
    pub transport: Option<HttpTransport>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    pub oauth: OAuthSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HttpTransport {
    #[serde(alias = "http")]
    StreamableHttp,
    /// HTTP+SSE, of 2024-11-05.
    Sse,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct OAuthSettings {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    pub scopes: Vec<String>,
    pub callback_port: Option<u16>,
}

impl ServerConfig {
    pub fn new(name: String, launch: Launch) -> Self {
        Self {
            name,
            launch,
            protocol: None,
            tools: ToolRules::default(),
            call_timeout: None,
            secrets: Secrets::default(),
            given: Given::default(),
        }
    }

    /// The server of `-- COMMAND ARGS…`, named after what it runs.
    pub fn from_command(command: &str, args: &[String]) -> Self {
        let program =
            Program { command: command.to_owned(), args: args.to_vec(), ..Program::default() };
        let secrets = Secrets::new(secrets::in_arguments(args.iter().map(String::as_str)).concat());
        let given = Given::new(args.iter().map(String::as_str));
        Self {
            secrets,
            given,
            ..Self::new(server_name::guess(command, args), Launch::Program(program))
        }
    }

    #[must_use]
    pub fn named(self, name: String) -> Self {
        Self { name, ..self }
    }

    pub fn from_url(url: &str) -> anyhow::Result<Self> {
        let url = parse_url(url)?;
        let name = url.expose().host_str().unwrap_or("server").to_owned();
        let secrets = Secrets::new(secrets::in_url(url.expose().as_str()));
        let endpoint = Endpoint {
            url,
            headers: HeaderMap::new(),
            transport: None,
            ca_file: None,
            oauth: OAuthSettings::default(),
        };
        Ok(Self { secrets, ..Self::new(name, Launch::Endpoint(Box::new(endpoint))) })
    }

    /// Tells this server from another of the same name, across runs, by nothing that could be a secret.
    pub fn fingerprint(&self) -> String {
        let launch = match &self.launch {
            Launch::Program(program) => secrets::program_of(&program.command),
            Launch::Endpoint(endpoint) => endpoint.url.to_string(),
            Launch::Unusable(_) => String::new(),
        };
        format!("{} {launch}", self.name)
    }

    /// The same with its arguments or its whole address. Never print or store it.
    pub fn whole_launch(&self) -> String {
        let launch = match &self.launch {
            Launch::Program(program) => format!("{} {}", program.command, program.args.join(" ")),
            Launch::Endpoint(endpoint) => endpoint.url.expose().to_string(),
            Launch::Unusable(_) => String::new(),
        };
        format!("{} {}", self.name, self.without_secrets(&launch))
    }

    /// Adds the credentials that a child inherits to those that [`Self::redact`] hides.
    #[must_use]
    pub fn hiding_inherited(mut self, environment: &crate::hosts::files::Environment) -> Self {
        let inherited = environment.0.iter().filter(|(name, _)| names_a_secret(name));
        self.secrets = self.secrets.and(inherited.map(|(_, value)| value.clone()));
        self
    }

    /// A message without the values that this server was given, which servers like to print when they fail.
    pub fn redact(&self, message: &str) -> String {
        self.given.hide(&self.without_secrets(message))
    }

    /// For content that the user has asked to record, whose paths and names must stay.
    pub fn without_secrets(&self, content: &str) -> String {
        self.secrets.redact(content)
    }
}

pub(super) fn parse_url(text: &str) -> anyhow::Result<SecretUrl> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(SecretUrl::new).ok_or_else(|| {
        anyhow::anyhow!("`url` must be an address that starts with http:// or https://")
    })
}
