//! `[trial]`: which starts of a host get the changed settings.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Config, Grant, Mode};
use crate::hosts::files::HostKind;

const LONGEST_NAME: usize = 100;
const SHARES: std::ops::RangeInclusive<f64> = 0.01..=0.99;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct TrialEntry {
    name: String,
    profile: String,
    share: Option<f64>,
    /// Only these hosts take part.
    #[cfg_attr(test, schemars(with = "Option<Vec<String>>"))]
    hosts: Option<Vec<HostKind>>,
}

#[derive(Clone, Debug)]
pub struct Trial {
    pub name: String,
    /// It names the changed arm.
    pub profile: String,
    /// Of a thousand starts, how many get the profile.
    pub per_mille: u32,
    /// `None` for all.
    pub hosts: Option<Vec<HostKind>>,
    changes: Grant,
}

/// What the ledger records of a start's place in a trial.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub trial: String,
    pub arm: String,
    pub per_mille: u32,
}

/// One start's place in a trial. It stays the same until the proxy ends.
#[derive(Clone, Debug)]
pub struct Arm {
    pub assignment: Assignment,
    changes: Grant,
}

impl TrialEntry {
    pub(super) fn resolve(self, profiles: &IndexMap<String, Grant>) -> Result<Trial> {
        let Self { name, profile, share, hosts } = self;
        let share = share.unwrap_or(0.5);
        ensure!(
            (1..=LONGEST_NAME).contains(&name.trim().len()),
            "trial.name must have 1 to {LONGEST_NAME} bytes"
        );
        ensure!(
            SHARES.contains(&share),
            "trial.share must be from {} to {}; write 0.5 for a half",
            SHARES.start(),
            SHARES.end()
        );
        ensure!(
            profile != Trial::CONTROL,
            "trial.profile: {profile:?} is the name of the other arm; rename the profile"
        );
        let changes = profiles.get(&profile).cloned().with_context(|| {
            format!("trial.profile: there is no profile {profile:?}; add [profiles.{profile}]")
        })?;
        ensure!(
            changes.requests_per_minute.is_none(),
            "profile {profile:?}: a trial cannot change requests_per_minute; remove it"
        );
        Ok(Trial { name, profile, per_mille: (share * 1000.0).round() as u32, hosts, changes })
    }
}

impl Trial {
    /// The arm that gets the settings as they stand.
    pub const CONTROL: &str = "control";

    pub fn has_lean_mode(&self) -> bool {
        self.changes
            .mode
            .iter()
            .chain(self.changes.modes.values())
            .any(|mode| *mode != Mode::AlwaysOn)
    }

    /// `config` as the changed arm gets it.
    pub fn changed(&self, config: Config) -> Config {
        self.arm(true).apply(config)
    }

    /// `start` names one start of a host. A digest draws the lot, so its proxies agree without asking each other.
    pub fn assign(&self, start: &str) -> Arm {
        let digest = Sha256::new().chain_update(&self.name).chain_update([0]).chain_update(start);
        let lot =
            digest.finalize().iter().fold(0, |lot, byte| (lot * 256 + u32::from(*byte)) % 1000);
        self.arm(lot < self.per_mille)
    }

    fn arm(&self, is_changed: bool) -> Arm {
        let (arm, changes) = match is_changed {
            true => (self.profile.clone(), self.changes.clone()),
            false => (Self::CONTROL.to_owned(), Grant::default()),
        };
        let assignment = Assignment { trial: self.name.clone(), arm, per_mille: self.per_mille };
        Arm { assignment, changes }
    }
}

impl Arm {
    /// Its values take the place of the config's, and its tool lists are added to the config's.
    #[must_use]
    pub fn apply(&self, mut config: Config) -> Config {
        let (given, presentation) = (&self.changes, &mut config.presentation);
        presentation.mode = given.mode.unwrap_or(presentation.mode);
        presentation.filter = given.filter.unwrap_or(presentation.filter);
        presentation.compact = given.compact.unwrap_or(presentation.compact);
        presentation.result_budget =
            given.result_budget.map_or(presentation.result_budget, Into::into);
        config.skills.retain(|_| given.skills != Some(false));
        for server in config.servers.iter_mut().map(Arc::make_mut) {
            let (name, rules) = (&server.name, &mut server.tools);
            rules.mode = given.modes.get(name).copied().or(given.mode).or(rules.mode);
            rules.enabled.extend(given.enabled_tools.get(name).cloned());
            rules.enabled.extend((!given.has_server(name)).then(Vec::new));
            rules.disabled.extend(given.disabled_tools.get(name).into_iter().flatten().cloned());
            rules.pinned.extend(given.pinned_tools.get(name).into_iter().flatten().cloned());
        }
        config
    }
}
