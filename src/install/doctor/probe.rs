//! Starting a wrapped entry as its host would, to hear from that very proxy how its servers fare.
//!
//! A proxy that finds [`VARIABLE`] set serves nobody and books nothing. It prints its [`Findings`] and ends.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::hosts::files::Environment;
use crate::plumbing::processes;
use crate::proxy::gather::Gathered;
use crate::tools::surface::{Departure, Surface, View};

pub const VARIABLE: &str = "CTXTAX_PROBE";

/// The value of [`VARIABLE`], as JSON.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Request {
    pub timeout: Option<Duration>,
    pub shows_values: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Findings {
    pub servers: Vec<ServerState>,
    pub departures: Vec<Departure>,
}

#[derive(Serialize, Deserialize)]
pub struct ServerState {
    pub name: String,
    pub tools: u64,
    pub error: Option<String>,
    pub needs_login: bool,
    /// The last line of its stderr.
    pub last_words: Option<String>,
}

/// How a host starts an entry.
pub struct Start {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub environment: Environment,
    pub folder: Option<PathBuf>,
}

impl Request {
    pub fn of_process(environment: &Environment) -> Option<Self> {
        serde_json::from_str(environment.given(VARIABLE)?).ok()
    }

    pub fn put_to(self, start: &Start) -> Result<Findings> {
        let mut command = Command::new(&start.program);
        processes::clear_environment(&mut command);
        command
            .args(&start.args)
            .envs(&start.environment.0)
            .env(VARIABLE, serde_json::to_string(&self)?);
        start.folder.iter().for_each(|folder| _ = command.current_dir(folder));
        let output = command.stdin(Stdio::null()).output().context("it cannot be run")?;
        serde_json::from_slice(&output.stdout).map_err(|_| {
            let said = String::from_utf8_lossy(&output.stderr);
            let error = said.lines().rev().find_map(|line| line.strip_prefix("error: "));
            anyhow!(
                "{}",
                error.unwrap_or("its program did not answer as this version of ctxtax does")
            )
        })
    }
}

impl Findings {
    pub fn of(gathered: &[Gathered], view: View) -> Self {
        let offers = Gathered::offers(gathered, |server| server.ruleset.clone());
        Self {
            servers: gathered.iter().map(ServerState::of).collect(),
            departures: Surface::new(offers, view).departures(),
        }
    }
}

impl ServerState {
    pub fn of(server: &Gathered) -> Self {
        Self {
            name: server.name.clone(),
            tools: server.tools().len() as u64,
            error: server.error.clone(),
            needs_login: server.needs_login,
            last_words: server.stderr.last().cloned(),
        }
    }
}
