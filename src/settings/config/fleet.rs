//! Settings for many machines: whose work is booked, where it is pushed, and what it may cost.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

use super::Span;
use crate::plumbing::addresses;
use crate::plumbing::calendar::{Period, Zone};

/// Whose work a source's events are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Affiliation {
    pub team: Option<String>,
    pub user: Option<String>,
    /// The name of the folder that the host worked in.
    pub project: Option<String>,
    /// The name of the agent service that did it.
    pub service: Option<String>,
    /// A random id, where several machines write to one ledger.
    #[serde(skip)]
    pub machine: Option<String>,
}

/// How this machine pushes.
#[derive(Clone, Debug)]
pub struct PushSettings {
    /// If there is one, proxies import and push by themselves.
    pub url: Option<Url>,
    pub every: Span,
    pub ca_file: Option<PathBuf>,
    pub withholds_projects: bool,
}

/// What `report` and `dashboard` take from a config.
#[derive(Clone, Debug)]
pub struct Reporting {
    pub zone: Zone,
    pub budgets: Vec<Budget>,
    /// A user who has not pushed for this long is shown as silent.
    pub silent_after: Span,
}

/// One of `[[budgets]]`.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// `None` for all teams together.
    pub team: Option<String>,
    pub period: Period,
    /// For the tax, and for the whole bill.
    pub usd: Option<f64>,
    pub total_usd: Option<f64>,
}

impl Affiliation {
    #[must_use]
    pub fn or(self, other: &Self) -> Self {
        Self {
            team: self.team.or_else(|| other.team.clone()),
            user: self.user.or_else(|| other.user.clone()),
            project: self.project.or_else(|| other.project.clone()),
            service: self.service.or_else(|| other.service.clone()),
            machine: self.machine.or_else(|| other.machine.clone()),
        }
    }
}

impl Default for PushSettings {
    fn default() -> Self {
        Self { url: None, every: Span::seconds(15 * 60), ca_file: None, withholds_projects: false }
    }
}

impl PushSettings {
    /// The address of a dashboard, as it is typed into a browser.
    pub fn parse_url(text: &str) -> Result<Url> {
        let url =
            Url::parse(text.trim()).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        let mut url =
            url.context("write the dashboard's address like https://ctxtax.example.com")?;
        ensure!(
            addresses::is_secure(&url),
            "plain HTTP would send the token in the clear; use https://, or a loopback address"
        );
        ensure!(
            url.username().is_empty() && url.password().is_none() && url.query().is_none(),
            "the address must have no login or query; the token goes in CTXTAX_PUSH_TOKEN"
        );
        url.set_fragment(None);
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Ok(url)
    }
}

impl Default for Reporting {
    fn default() -> Self {
        // Longer than a weekend.
        let silent_after = Span::seconds(4 * 24 * 3600);
        Self { zone: Zone::default(), budgets: Vec::new(), silent_after }
    }
}

impl Budget {
    pub(super) fn check_all(budgets: &[Self]) -> Result<()> {
        for (place, budget) in budgets.iter().enumerate() {
            let (number, limits) = (place + 1, [budget.usd, budget.total_usd]);
            ensure!(
                limits.iter().any(Option::is_some),
                "budget {number} has no limit; set `total_usd` for the whole bill, or `usd` for the tax"
            );
            ensure!(
                limits.iter().flatten().all(|usd| usd.is_finite() && *usd >= 0.0),
                "budget {number}: a limit is a number of dollars, 0 or more"
            );
            ensure!(
                !budgets[..place]
                    .iter()
                    .any(|it| (&it.team, it.period) == (&budget.team, budget.period)),
                "budget {number} has the team and period of an earlier one; put both limits in one"
            );
        }
        Ok(())
    }
}
