//! `ctxtax login`.

use std::io::BufRead;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use clap::Args;
use tokio::sync::mpsc;
use url::Url;

use super::process::Threads;
use super::{Exit, process};
use crate::hosts::files::Environment;
use crate::proxy::servers;
use crate::settings::config::{Config, Launch, ServerConfig};
use crate::transport::oauth::{self, Interaction};

#[derive(Args)]
pub(super) struct Arguments {
    /// A server's name in the config, or its URL
    server: String,
    /// The config that names the server
    #[arg(long, short, value_name = "FILE", default_value = "ctxtax.toml")]
    config: PathBuf,
    /// Only print the address to visit
    #[arg(long)]
    no_browser: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<Exit> {
    let server = find_server(arguments)?;
    let endpoint = match &server.launch {
        Launch::Endpoint(endpoint) => endpoint,
        Launch::Program(_) => {
            bail!("server {:?} is a local program; give it credentials through `env`", server.name)
        }
        Launch::Unusable(reason) => bail!("server {:?}: {reason}", server.name),
    };
    let show = |address: &Url| {
        eprintln!(
            "Log in at:\n\n  {address}\n\nIf the browser cannot return here, paste the address that it ends at, or the code."
        );
        if !arguments.no_browser {
            process::open_browser(address.as_str());
        }
    };
    let login = async {
        let challenge = servers::login_challenge(server.clone()).await;
        oauth::login(endpoint, challenge.as_deref(), Interaction { show, pasted: pasted_lines() })
            .await
    };
    let outcome = process::block_on(Threads::One, login)
        .map_err(|error| anyhow::anyhow!(server.redact(&format!("{error:#}"))));
    outcome.with_context(|| format!("cannot log in to server {:?}", server.name))?;
    eprintln!("Logged in to server {:?}.", server.name);
    Ok(Exit::Done)
}

fn find_server(arguments: &Arguments) -> Result<Arc<ServerConfig>> {
    if arguments.server.contains("://") {
        return ServerConfig::from_url(&arguments.server).map(Arc::new);
    }
    let config = Config::load(&arguments.config, &Environment::of_process())
        .context("name the config with --config, or give the server's URL")?;
    let names: Vec<_> = config.servers.iter().map(|server| server.name.as_str()).collect();
    let server = config.servers.iter().find(|server| server.name == arguments.server);
    server.cloned().with_context(|| {
        format!(
            "{} has no server {:?}; it has {}",
            arguments.config.display(),
            arguments.server,
            names.join(", ")
        )
    })
}

fn pasted_lines() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let line = std::io::stdin()
            .lock()
            .lines()
            .map_while(Result::ok)
            .find(|line| !line.trim().is_empty());
        line.map(|line| sender.blocking_send(line))
    });
    receiver
}
