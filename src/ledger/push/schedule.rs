//! Pushing by the policy. Each push is a process of its own, so that it can neither delay a call
//! nor swell a proxy, and so that the last one outlives the host.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::ledger::sql::Place;
use crate::model::tokens::Tokenizer;
use crate::plumbing::time::Timestamp;
use crate::plumbing::{files, processes};
use crate::settings::config::PushSettings;

pub const SCHEDULED_FLAG: &str = "scheduled";
const FORMAT_VERSION: u32 = 1;
/// A host's start is left to finish first.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Scheduler {
    url: Url,
    every: Duration,
    ledger: OsString,
    tokenizer: Tokenizer,
}

/// The right to push, which one process of a user has at a time.
pub struct Slot(#[expect(dead_code, reason = "it holds the lock")] File);

/// How the last push to the policy's dashboard went, for `doctor`.
#[derive(Serialize, Deserialize)]
pub struct LastPush {
    version: u32,
    pub at: Timestamp,
    pub error: Option<String>,
}

fn path_of(name: &str) -> Result<PathBuf> {
    Ok(files::data_dir()?.join("push").join(name))
}

impl Scheduler {
    /// `None` unless the policy names a dashboard, and the ledger is this machine's own.
    pub fn of(settings: &PushSettings, ledger: &Place, tokenizer: Tokenizer) -> Option<Self> {
        let url = settings.url.clone().filter(|_| matches!(ledger, Place::File(_)))?;
        Some(Self { url, every: settings.every.0, ledger: ledger.in_full(), tokenizer })
    }

    pub async fn keep_pushing(self) {
        tokio::time::sleep(FIRST_PAUSE).await;
        loop {
            let scheduler = self.clone();
            tokio::task::spawn_blocking(move || scheduler.push_if_due()).await.ok();
            tokio::time::sleep(self.every.min(LONGEST_PAUSE)).await;
        }
    }

    /// A file's time tells all of a machine's proxies when one of them last began a push.
    fn push_if_due(&self) {
        let is_due = || -> Result<bool> {
            let stamp = path_of("began")?;
            let age =
                stamp.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
            let is_due = age.is_none_or(|age| age >= self.every);
            if is_due {
                files::open_private(&stamp)?.set_modified(SystemTime::now())?;
            }
            Ok(is_due)
        };
        match is_due() {
            Ok(true) => self.push_now(),
            Ok(false) => {}
            Err(error) => tracing::warn!("cannot push: {error:#}"),
        }
    }

    /// It does not wait for the push.
    pub fn push_now(&self) {
        let start = || {
            // A later version may have moved the ledger to a format that this one cannot read.
            let installed = processes::own_program().ok().filter(|it| it.exists());
            let mut command = Command::new(installed.map_or_else(processes::running_program, Ok)?);
            command.args(["push", self.url.as_str(), "--import", &format!("--{SCHEDULED_FLAG}")]);
            command.args(["--tokenizer", self.tokenizer.name(), "--ledger"]).arg(&self.ledger);
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            processes::detach(&mut command);
            command.spawn()
        };
        match start() {
            Ok(mut child) => drop(std::thread::spawn(move || child.wait())),
            Err(error) => {
                let error = format!("cannot start a push: {error}");
                tracing::warn!("{error}");
                LastPush::record(Some(error)).ok();
            }
        }
    }
}

impl Slot {
    /// Waits for the push that is running. `None` if another waits already, as that will send everything.
    pub fn take() -> Result<Option<Self>> {
        let waiting = files::open_private(&path_of("waiting")?)?;
        if waiting.try_lock().is_err() {
            return Ok(None);
        }
        let running = files::open_private(&path_of("running")?)?;
        running.lock()?;
        Ok(Some(Self(running)))
    }
}

impl LastPush {
    pub fn read() -> Option<Self> {
        serde_json::from_slice(&files::read_bytes(&path_of("last.json").ok()?).ok()?).ok()
    }

    pub fn record(error: Option<String>) -> Result<()> {
        let last = Self { version: FORMAT_VERSION, at: Timestamp::now(), error };
        Ok(files::write_private(&path_of("last.json")?, &serde_json::to_vec(&last)?)?)
    }
}
