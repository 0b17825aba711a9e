//! Settings, read from `ctxtax.toml` or a host's file and resolved once.

mod access;
mod file;
mod fleet;
mod host_rules;
mod limits;
mod policy;
mod presentation;
mod results;
mod schema;
mod server;
mod server_name;
mod trial;
mod units;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use access::{Grant, JwtSettings, ListenerSettings, Permission, Principal};
use anyhow::{Context, Result};
pub use fleet::{Affiliation, Budget, PushSettings, Reporting};
pub use host_rules::OneEntry;
pub use limits::Limits;
pub use policy::Policy;
pub use presentation::{Approvals, EmbeddingSettings, HostLists, Mode, Presentation, ToolRules};
pub use results::{DEFAULT_BUDGET, Filter, ResultRule, ResultSettings, SandboxLimits};
pub use schema::SCHEMA;
use serde::Deserialize;
pub use server::{Endpoint, HttpTransport, Launch, OAuthSettings, Program, ServerConfig};
pub use server_name::place_of_code;
pub use trial::{Arm, Assignment, Trial};
pub use units::{Size, Span};

use crate::hosts::files::{Environment, Format, HostFile, HostServer, Setup};
use crate::mcp::protocol::Json;
use crate::model::tokens::Tokenizer;
use crate::plumbing::files;
use crate::plumbing::secrets::{Given, Secrets};

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The enabled servers, in the file's order.
    pub servers: Vec<Arc<ServerConfig>>,
    pub presentation: Presentation,
    /// `wrap` has moved them there.
    pub is_behind_one_entry: bool,
    pub embeddings: Option<EmbeddingSettings>,
    pub tokenizer: Option<Tokenizer>,
    pub ledger: Option<String>,
    pub turns: TurnSettings,
    pub limits: Limits,
    pub listener: ListenerSettings,
    pub skills: Vec<SkillFolder>,
    pub results: ResultSettings,
    pub sandbox: SandboxLimits,
    pub trial: Option<Trial>,
    pub reporting: Reporting,
    /// The values of the variables in its tokens and databases, which servers must not inherit.
    pub own_secrets: Secrets,
}

#[derive(Clone, Debug)]
pub struct SkillFolder {
    pub path: PathBuf,
    /// Its programs may run outside the sandbox.
    pub is_trusted: bool,
}

/// How calls are grouped when the host does not say.
#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct TurnSettings {
    /// A pause this long between calls means that the model took a turn.
    pub gap: Span,
    /// A pause this long ends an undeclared conversation.
    pub conversation_idle: Span,
}

/// What a file turned out to hold.
pub enum Loaded {
    Config(Box<Config>),
    /// JSON that lists no servers, which may be a saved catalogue.
    OtherJson(Json),
}

impl Default for TurnSettings {
    fn default() -> Self {
        Self { gap: Span::millis(500), conversation_idle: Span::seconds(30 * 60) }
    }
}

impl Config {
    pub fn load(path: &Path, environment: &Environment) -> Result<Self> {
        match Loaded::read(path, environment)? {
            Loaded::Config(config) => Ok(*config),
            Loaded::OtherJson(_) => anyhow::bail!(
                "{} lists no servers; expected an `mcpServers` object, or [servers.NAME] in a .toml file",
                path.display()
            ),
        }
    }

    /// Only the ledger and how to report on it, for a command that has no use for the file's tokens.
    pub fn for_reports(path: &Path, environment: &Environment) -> Result<Self> {
        let text = files::read_text(path)?;
        let file = HostFile::parse(path, &text, None)?;
        match file.format == Format::Toml && file.lists().is_empty() {
            true => file::for_reports(path, &text, environment),
            false => Ok(Self::default()),
        }
    }

    /// Entries whose variables have been translated.
    pub fn of_host(
        servers: impl IntoIterator<Item = (String, HostServer)>,
        environment: &Environment,
    ) -> Result<Self> {
        file::from_host_servers(servers.into_iter().collect(), environment)
    }

    pub fn mode_of(&self, server: &ServerConfig) -> Mode {
        server.tools.mode.unwrap_or(self.presentation.mode)
    }

    /// For a user who has asked to see what servers say of their own arguments.
    pub fn show_values(&mut self) {
        self.servers.iter_mut().for_each(|server| Arc::make_mut(server).given = Given::default());
    }

    /// One server, given on the command line.
    pub fn single(server: ServerConfig) -> Self {
        Self { servers: vec![Arc::new(server)], ..Self::default() }
    }
}

impl Loaded {
    pub fn read(path: &Path, environment: &Environment) -> Result<Self> {
        let text = files::read_text(path)?;
        let file = HostFile::parse(path, &text, None)?;
        let config = match (file.lists().is_empty(), file.format == Format::Toml) {
            (true, true) if !path.ends_with(".codex/config.toml") => {
                file::from_toml(path, &text, environment)?
            }
            (true, _) => return Ok(Self::OtherJson(file.json)),
            (false, _) => {
                Config::of_host(Setup::of_file(file, environment).checked_servers()?, environment)
                    .with_context(|| path.display().to_string())?
            }
        };
        Ok(Self::Config(Box::new(config)))
    }
}
