//! A single server, described on the command line.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;

use crate::hosts::files::{Environment, Variables, wrapped};
use crate::mcp::protocol::Era;
use crate::settings::config::{Config, Launch, ServerConfig};

#[derive(Args, Clone)]
pub(super) struct OneServer {
    /// One remote server
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// What to call that one server [default: from its command or URL]
    #[arg(long)]
    name: Option<String>,
    /// Speak only this era to that one server [default: the host's own, else the other]
    #[arg(long, value_name = "ERA")]
    protocol: Option<Era>,
    /// Also trust the certificates in this PEM file for that one remote server
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    ca_file: Option<PathBuf>,
    /// One local server, and its arguments
    #[arg(last = true)]
    command: Vec<String>,
}

impl OneServer {
    /// The remote server of a wrapped entry, whose host has expanded its values already.
    pub(super) fn wrapped_remote(&self, environment: &Environment) -> Result<Config> {
        let remote = wrapped::remote(environment.0.iter());
        let remote = remote.with_context(|| {
            format!("--wrapped needs -- COMMAND, or {} set", wrapped::URL_VARIABLE)
        })?;
        let remote = Variables::none().translated(remote);
        let name = self.name.clone().unwrap_or_else(|| "server".to_owned());
        let mut config = Config::of_host([(name, remote)], environment)?;
        config.servers.iter_mut().for_each(|server| self.add_trust(Arc::make_mut(server)));
        Ok(config)
    }

    fn add_trust(&self, server: &mut ServerConfig) {
        if let Launch::Endpoint(endpoint) = &mut server.launch {
            endpoint.ca_file.clone_from(&self.ca_file);
        }
    }

    pub(super) fn is_named(&self) -> bool {
        self.url.is_some() || !self.command.is_empty()
    }

    pub(super) fn resolve(&self, environment: &Environment) -> Result<Option<ServerConfig>> {
        let mut server = match (&self.url, self.command.split_first()) {
            (Some(url), _) => ServerConfig::from_url(url).context("--url")?,
            (None, Some((command, args))) => ServerConfig::from_command(command, args),
            (None, None) => {
                anyhow::ensure!(
                    self.name.is_none() && self.protocol.is_none() && self.ca_file.is_none(),
                    "--name, --protocol and --ca-file go with --url or -- COMMAND; in a config, set them per server"
                );
                return Ok(None);
            }
        };
        server.name = self.name.clone().unwrap_or(server.name);
        server.protocol = self.protocol;
        self.add_trust(&mut server);
        Ok(Some(server.hiding_inherited(environment)))
    }
}
