//! `ctxtax ledger`: copying and pruning.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::audit::ImportArguments;
use super::ledger::{config, open};
use super::tariff::PriceFlags;
use super::when::parse_age;
use super::{Exit, Shared, output};
use crate::hosts::files::Environment;
use crate::ledger::sql::Place;
use crate::ledger::store::{Ledger, Overlap};
use crate::plumbing::calendar::Zone;
use crate::plumbing::text::counted;
use crate::plumbing::time::Timestamp;
use crate::settings::config::{Config, Policy};
use crate::settle::{self, Terms};
use crate::sources::logs::{Import, Summary};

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
        #[arg(long, value_name = "WHEN", value_parser = parse_age)]
        older_than: Timestamp,
        /// Also prune what is not yet pushed, or is in logs that cannot be read
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        prices: PriceFlags,
    },
}

pub(super) fn run(arguments: Arguments, shared: &Shared) -> Result<Exit> {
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
                .and_then(Ledger::patient)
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
        Action::Prune { older_than, force, prices } => {
            ensure!(
                older_than <= Timestamp::now(),
                "--older-than is in the future, so every event would go; check the date"
            );
            let mut ledger = open(named.as_deref())?
                .with_context(|| format!("there is no ledger at {place} yet"))?
                .patient()?;
            let in_ledger = || format!("cannot prune the ledger {place}");
            let imported = import_first(&mut ledger, &place, shared).with_context(in_ledger)?;
            if !force {
                check_nothing_waits(&mut ledger, &place, older_than, &imported)
                    .with_context(in_ledger)?;
            }
            let tariff = prices.tariff()?;
            let terms = Terms::new(&tariff, zone_of_prune(&mut ledger, reporting.zone)?);
            let removed = settle::prune(&mut ledger, older_than, terms).with_context(in_ledger)?;
            let text = format!(
                "Deleted {} of {}, and kept their totals.",
                counted(removed.events, "event"),
                counted(removed.conversations, "conversation")
            );
            (json!(removed), text)
        }
    };
    if shared.json { output::json(&facts) } else { output::text(format_args!("{text}\n")) }?;
    Ok(Exit::Done)
}

/// The config's, or failing that the dashboard's.
fn zone_of_prune(ledger: &mut Ledger, configured: Zone) -> Result<Zone> {
    let is_open = configured.name == Zone::default().name && settle::is_claimed(ledger)?;
    let stored = ledger.snapshot(crate::ledger::store::Basis::read)?.zone.parse().ok();
    Ok(stored.filter(|_| is_open).unwrap_or(configured))
}

fn is_of_one_user(ledger: &mut Ledger, place: &Place) -> Result<bool> {
    Ok(matches!(place, Place::File(_)) && ledger.pushers()?.is_empty())
}

/// A prune closes the ledger to all that ended before it. So the hosts' logs are read first, if they belong in it.
fn import_first(ledger: &mut Ledger, place: &Place, shared: &Shared) -> Result<Summary> {
    let importer =
        Import::new(shared.tokenizer.unwrap_or_default(), &Environment::of_process()).importer;
    let is_default = Ledger::locate(None).is_ok_and(|it| it.to_string() == place.to_string());
    if (is_default && is_of_one_user(ledger, place)?) || !ledger.log_statuses(importer)?.is_empty()
    {
        return Ok(ImportArguments::default().import_into(place, shared, false)?.0);
    }
    Ok(Summary::default())
}

fn check_nothing_waits(
    ledger: &mut Ledger,
    place: &Place,
    cut: Timestamp,
    imported: &Summary,
) -> Result<()> {
    ensure!(
        !imported.has_log_of_unknown_version(),
        "a host's logs are in a form that this ctxtax cannot read, and their turns could never be imported afterwards; upgrade ctxtax, or pass --force"
    );
    let has_dashboard = Policy::in_force(&Environment::of_process()).push.url.is_some();
    if (has_dashboard && is_of_one_user(ledger, place)?) || ledger.has_pushed()? {
        let waiting = ledger.unpushed_before(cut)?;
        ensure!(
            waiting == 0,
            "the dashboard may lack {} from before then, or corrections to them; run `ctxtax push` first, or pass --force",
            counted(waiting, "event")
        );
    }
    Ok(())
}
