//! `ctxtax ledger`, and opening the ledger for the commands that read it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::tariff::PriceFlags;
use super::when::parse_since;
use super::{Shared, Verdict, output};
use crate::hosts::files::Environment;
use crate::ledger::sql::Place;
use crate::ledger::store::{Ledger, Overlap};
use crate::plumbing::text::counted;
use crate::plumbing::time::Timestamp;
use crate::query::{self, Reading, Report, Selection};
use crate::settings::config::{Config, Policy};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Work on the ledger that this ctxtax.toml names
    #[arg(long, short, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Action {
    /// Add another ledger's events to this one; doing it twice adds nothing
    #[command(
        after_help = "Example: ctxtax ledger copy laptop.sqlite --ledger postgres://ctxtax@db.example.com/ctxtax"
    )]
    Copy {
        /// A SQLite file, or a postgres:// URL
        from: String,
        /// For events that the totals of a prune may hold already
        #[arg(long, default_value = "refuse", value_name = "HOW")]
        overlap: Overlap,
    },
    /// Delete the events of old conversations, and keep their totals
    #[command(after_help = "Example: ctxtax ledger prune --older-than 90d")]
    Prune {
        /// Conversations that ended before then: 90d or 2026-10-01
        #[arg(long, value_name = "WHEN", value_parser = parse_since)]
        older_than: Timestamp,
        #[command(flatten)]
        prices: PriceFlags,
    },
}

pub(super) fn run(arguments: Arguments, shared: &Shared) -> Result<Verdict> {
    let Config { ledger: named, reporting, .. } = config(shared, arguments.config.as_deref())?;
    let place = Ledger::locate(named.as_deref())?;
    let (facts, text) = match arguments.action {
        Action::Copy { from, overlap } => {
            let (from, mut source) =
                (Place::parse(&from)?, open(Some(&from))?.context("name the ledger to copy")?);
            ensure!(
                from.to_string() != place.to_string(),
                "{from} is the ledger itself; name the one to copy into with --ledger"
            );
            let copied = Ledger::create(&place)
                .and_then(|mut ledger| ledger.copy_from(&mut source, overlap));
            let events = copied.with_context(|| format!("cannot copy into the ledger {place}"))?;
            (
                json!({"events": events}),
                format!(
                    "Copied {} to {place}, with the totals of any that were pruned.",
                    counted(events, "new event")
                ),
            )
        }
        Action::Prune { older_than, prices } => {
            ensure!(
                older_than <= Timestamp::now(),
                "--older-than is in the future, so every event would go; check the date"
            );
            let mut ledger = open(named.as_deref())?
                .with_context(|| format!("there is no ledger at {place} yet"))?;
            let selection = Selection {
                tariff: prices.tariff()?,
                zone: reporting.zone,
                ..Selection::default()
            };
            let removed = query::prune(&mut ledger, older_than, &selection)
                .with_context(|| format!("cannot prune the ledger {place}"))?;
            let (events, conversations) =
                (counted(removed.events, "event"), counted(removed.conversations, "conversation"));
            (json!(removed), format!("Deleted {events} of {conversations}, and kept their totals."))
        }
    };
    if shared.json { output::json(&facts) } else { output::text(format_args!("{text}\n")) }?;
    Ok(Verdict::Done)
}

impl Shared {
    /// The flag or its variable, or else the policy's, or else `in_config`.
    pub(super) fn ledger_named(&self, in_config: Option<String>) -> Option<String> {
        let given = self.ledger.clone().filter(|named| !named.is_empty());
        given.or_else(|| usable(Policy::in_force(&Environment::of_process())).ledger).or(in_config)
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

pub(super) fn report(
    named: Option<&str>,
    selection: &Selection,
    reading: Reading,
) -> Result<Report> {
    let Some(mut ledger) = open(named)? else { return Ok(Report::empty(selection)) };
    let place = Ledger::locate(named)?;
    let report = selection
        .with_ratios_in(&mut ledger)
        .and_then(|selection| Report::by(reading, &mut ledger, &selection))
        .with_context(|| format!("cannot read the ledger {place}"))?;
    check_names(&report, selection);
    Ok(report)
}

/// A misspelt name would look like a bill of nothing.
pub(super) fn check_names(report: &Report, selection: &Selection) {
    for (flag, name) in [("team", &selection.team), ("user", &selection.user)] {
        if let Some(name) = name.as_ref().filter(|_| report.turns == 0) {
            tracing::warn!(
                "the {flag} {name:?} has no turn here; `ctxtax report --by {flag}` lists the names"
            );
        }
    }
    for host in selection.tariff.host_models.keys() {
        if !report.by_host.iter().any(|it| it.host == *host) {
            tracing::warn!(
                "--model names the host {host:?}, which has no conversation here; `ctxtax report --by host` lists the hosts"
            );
        }
    }
}
