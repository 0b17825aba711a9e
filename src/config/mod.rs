//! Settings, read from `ctxtax.toml` or a host's file and resolved once.

mod file;
mod limits;
mod presentation;
mod results;
mod server;
mod server_name;
mod units;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Deserialize;

pub use limits::Limits;
pub use presentation::{EmbeddingSettings, Mode, Presentation, ToolRules};
pub use results::{Filter, ResultRule, ResultSettings, SandboxLimits};
pub use server::{Endpoint, HttpTransport, Launch, OAuthSettings, Program, ServerConfig};
pub use units::{Size, Span};

use crate::files;
use crate::host_files::{self, Environment};
use crate::protocol::Json;
use crate::tokens::Tokenizer;

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The enabled servers, in the file's order.
    pub servers: Vec<Arc<ServerConfig>>,
    pub presentation: Presentation,
    pub embeddings: Option<EmbeddingSettings>,
    pub tokenizer: Option<Tokenizer>,
    pub ledger: Option<String>,
    pub turns: TurnSettings,
    pub limits: Limits,
    pub listener: ListenerSettings,
    pub results: ResultSettings,
    pub sandbox: SandboxLimits,
}

/// How calls are grouped when the host does not say.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TurnSettings {
    /// A pause this long between calls means that the model took a turn.
    pub gap: Span,
    /// A pause this long ends an undeclared conversation.
    pub conversation_idle: Span,
}

/// Who may reach an HTTP listener.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListenerSettings {
    pub token: Option<String>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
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

    /// One server, given on the command line.
    pub fn single(server: ServerConfig) -> Self {
        Self { servers: vec![Arc::new(server)], ..Self::default() }
    }
}

impl Loaded {
    pub fn read(path: &Path, environment: &Environment) -> Result<Self> {
        let text = files::read_text(path)?;
        let has_extension =
            |wanted: &str| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(wanted));
        let looks_like_json = has_extension("json")
            || has_extension("jsonc")
            || text.trim_start().starts_with(['{', '/']);
        let config = if looks_like_json && !has_extension("toml") {
            let json = host_files::parse_json(path, &text)?;
            let Some(servers) = host_files::read_servers(path, &json)? else {
                return Ok(Self::OtherJson(json));
            };
            file::from_host_servers(servers, environment)
                .with_context(|| path.display().to_string())?
        } else {
            file::from_toml(path, &text, environment)?
        };
        Ok(Self::Config(Box::new(config)))
    }
}
