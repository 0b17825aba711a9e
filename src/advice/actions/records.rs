//! [`Records`]: the changes that were lately advised, and those that stand applied.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::pace::Pace;
use super::saving::Saving;
use crate::account::Key;
use crate::hosts::change::Change;
use crate::hosts::files::{Scope, Setup};
use crate::hosts::levers::Lever;
use crate::plumbing::files;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Mode;

const FORMAT_VERSION: u32 = 1;
const MOST_OFFERS: usize = 200;

#[derive(Default, Serialize, Deserialize)]
pub struct Records {
    version: u32,
    /// The latest last.
    offers: Vec<Offer>,
    pub applied: Vec<Applied>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub change: Change,
    pub title: String,
    /// The settings against which it was priced, as [`Change::replaced`] gives them.
    pub replaced: Vec<Option<serde_json::Value>>,
    /// Of `bill_usd`.
    pub saving: Saving,
    pub bill_usd: f64,
    pub before: Pace,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Applied {
    pub change: Change,
    pub at: Timestamp,
    pub offer: Option<Offer>,
    /// The files that a change of the proxy has wrapped, and how they were wrapped before.
    pub wrapped: Vec<WrappedFile>,
    pub earlier_wrap: Option<EarlierWrap>,
    pub trial: Option<Drawing>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WrappedFile {
    pub path: PathBuf,
    pub scope: Scope,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct EarlierWrap {
    pub mode: Option<Mode>,
    pub filter: bool,
}

/// A trial in which a hook draws the arm of the host's next start.
#[derive(Clone, Serialize, Deserialize)]
pub struct Drawing {
    pub name: String,
    /// Whether the host's file has the change now, and since when.
    pub is_changed: bool,
    pub since: Timestamp,
    /// Where the change is made. A project whose own file has the last word takes no part.
    pub files: Vec<PathBuf>,
    /// The latest last.
    pub drawn: Vec<Drawn>,
}

/// A conversation that began, or was taken up, during a trial.
#[derive(Clone, Serialize, Deserialize)]
pub struct Drawn {
    pub conversation: Key,
    pub start: Key,
    pub at: Timestamp,
    /// `None` if it is not known which settings the host had read.
    pub is_changed: Option<bool>,
}

impl Applied {
    /// False once the user has changed the setting back by hand.
    pub fn stands(&self, setup: &Setup) -> bool {
        match self.change.lever {
            Lever::Proxy => setup.servers().values().any(|it| it.proxy().is_some()),
            _ => self.trial.is_some() || self.change.is_in_force(setup),
        }
    }
}

impl Records {
    fn path() -> Result<PathBuf> {
        Ok(files::data_dir()?.join("actions.json"))
    }

    pub fn read() -> Result<Self> {
        let path = Self::path()?;
        if !files::may_exist(&path) {
            return Ok(Self::default());
        }
        let read = || {
            let stored: serde_json::Value = serde_json::from_str(&files::read_text(&path)?)?;
            ensure!(
                stored["version"].as_u64().is_some_and(|it| it <= FORMAT_VERSION.into()),
                "it has a newer format; upgrade ctxtax"
            );
            Ok(serde_json::from_value(stored)?)
        };
        read().with_context(|| {
            format!("cannot use {}; move it aside to go on without it", path.display())
        })
    }

    pub fn read_or_warn() -> Self {
        Self::read().inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default()
    }

    /// No other process changes them meanwhile. They are saved even if `change` fails, since it may have changed files by then.
    pub fn change<T>(change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let path = Self::path()?;
        let cannot = || format!("cannot write {}", path.display());
        files::create_private_dir(&files::data_dir()?).with_context(cannot)?;
        let lock = files::open_private(&path.with_extension("lock")).with_context(cannot)?;
        lock.lock().with_context(cannot)?;
        let mut records = Self { version: FORMAT_VERSION, ..Self::read()? };
        let outcome = change(&mut records);
        files::write_private(&path, &serde_json::to_vec(&records)?).with_context(cannot)?;
        outcome
    }

    pub(super) fn offer(offers: Vec<Offer>) -> Result<()> {
        if offers.is_empty() {
            return Ok(());
        }
        Self::change(|records| {
            records.offers.retain(|old| offers.iter().all(|it| it.change != old.change));
            records.offers.extend(offers);
            records.offers.drain(..records.offers.len().saturating_sub(MOST_OFFERS));
            Ok(())
        })
    }

    pub fn offered(&self, id: &str) -> Option<&Offer> {
        self.offers.iter().rfind(|it| it.change.id() == id)
    }
}
