//! Opening the ledger for the commands that read it.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Shared;
use crate::hosts::files::Environment;
use crate::ledger::sql::Place;
use crate::ledger::store::Ledger;
use crate::query::{Report, Selection};
use crate::settings::config::{Config, Policy};

impl Shared {
    /// The flag or its variable, or else the policy's, or else `in_config`.
    pub(super) fn ledger_named(&self, in_config: Option<String>) -> Option<String> {
        let given = self.ledger.clone().filter(|named| !named.is_empty());
        given.or_else(|| usable(Policy::in_force(&Environment::of_process())).ledger).or(in_config)
    }

    /// The flag or its variable, for a command that a host is to start.
    pub(super) fn ledger_as_argument(&self) -> Result<Option<String>> {
        let named = self.ledger.as_deref().filter(|named| !named.is_empty());
        named.map(|named| Ledger::locate(Some(named))?.as_argument()).transpose()
    }

    pub(super) fn ledger_place(&self, in_config: Option<String>) -> Result<Place> {
        Ledger::locate(self.ledger_named(in_config).as_deref())
    }
}

/// Without a ledger that is no address, which would stop every proxy.
pub(super) fn usable(mut policy: Policy) -> Policy {
    if let Some(Err(error)) = policy.ledger.as_deref().map(Place::parse) {
        tracing::warn!("going without the policy's ledger: {error:#}");
        policy.ledger = None;
    }
    policy
}

/// What a config says of reports, with the ledger that is in force.
pub(super) fn config(shared: &Shared, path: Option<&Path>) -> Result<Config> {
    let read = path.map(|path| Config::for_reports(path, &Environment::of_process()));
    let config = read.transpose()?.unwrap_or_default();
    Ok(Config { ledger: shared.ledger_named(config.ledger.clone()), ..config })
}

/// The default ledger may not be there yet, but one that was named has to be.
pub(super) fn open(named: Option<&str>) -> Result<Option<Ledger>> {
    let place = Ledger::locate(named)?;
    if place.is_missing() {
        ensure!(
            named.is_none(),
            "there is no ledger at {place}; the first proxy, import or push to it makes it"
        );
        return Ok(None);
    }
    Ledger::open_with_spooled(&place)
        .map(Some)
        .with_context(|| format!("cannot read the ledger {place}"))
}

pub(super) fn report(named: Option<&str>, selection: &Selection) -> Result<Report> {
    let Some(mut ledger) = open(named)? else { return Report::read(None, selection) };
    let place = Ledger::locate(named)?;
    let report = selection
        .with_ratios_in(&mut ledger)
        .and_then(|selection| Report::read(Some(&mut ledger), &selection))
        .with_context(|| format!("cannot read the ledger {place}"))?;
    check_names(report.turns, selection);
    for host in selection.tariff.host_models.keys() {
        if !report.breakdowns.by_host.iter().any(|it| it.host == *host) {
            tracing::warn!(
                "--model names the host {host:?}, which has no conversation here; `ctxtax report --by host` lists the hosts"
            );
        }
    }
    Ok(report)
}

/// A misspelt name would look like a bill of nothing.
pub(super) fn check_names(turns: u64, selection: &Selection) {
    for (flag, name) in [("team", &selection.team), ("user", &selection.user)] {
        if let Some(name) = name.as_ref().filter(|_| turns == 0) {
            tracing::warn!(
                "the {flag} {name:?} has no turn here; `ctxtax report --by {flag}` lists the names"
            );
        }
    }
}

/// This machine's own hosts say nothing of such a ledger.
pub(super) fn is_of_fleet(ledger: Option<&mut Ledger>) -> bool {
    ledger.is_some_and(|it| it.is_of_fleet().unwrap_or(false))
}
