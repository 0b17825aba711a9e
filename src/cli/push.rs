//! `ctxtax push`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::audit::ImportArguments;
use super::when::When;
use super::{Exit, Shared, ledger, output};
use crate::account::Key;
use crate::hosts::files::Environment;
use crate::ledger::push::{self, Client, LastPush, Packer, SCHEDULED_FLAG, Slot};
use crate::ledger::store::{Cursor, Ledger};
use crate::plumbing::calendar::Zone;
use crate::plumbing::machine;
use crate::plumbing::text::counted;
use crate::settings::config::{Policy, PushSettings};

#[derive(Args)]
pub(super) struct Arguments {
    /// The dashboard's address; the token is in CTXTAX_PUSH_TOKEN [default: the policy's `push`]
    #[arg(value_name = "URL")]
    url: Option<String>,
    /// Print what would be sent, a request on each line, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Read the hosts' logs into the ledger first
    #[arg(long)]
    import: bool,
    /// Leave out the names of projects
    #[arg(long)]
    withhold_projects: bool,
    /// Leave out turns and calls from before then, such as 30d or 2026-12-01 (UTC)
    #[arg(long, value_name = "WHEN")]
    since: Option<When>,
    /// Also send what was pushed before, as when projects are withheld from now on
    #[arg(long)]
    again: bool,
    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    #[arg(long = SCHEDULED_FLAG, hide = true)]
    is_scheduled: bool,
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<Exit> {
    let slot = arguments.is_scheduled.then(Slot::take).transpose()?;
    if let Some(None) = slot {
        return Ok(Exit::Done);
    }
    let environment = Environment::of_process();
    // Without the policy, nothing says whether projects may leave the machine.
    let policy = Policy::read(&environment).or_else(|error| {
        Policy::last_good(&environment)
            .ok_or(error.context("nothing is pushed while the policy is broken"))
    })?;
    let outcome = arguments.push(policy.push, &environment, shared);
    if arguments.is_scheduled || (arguments.url.is_none() && !arguments.dry_run) {
        LastPush::record(outcome.as_ref().err().map(|error| format!("{error:#}")))?;
    }
    outcome
}

impl Arguments {
    fn push(
        &self,
        settings: PushSettings,
        environment: &Environment,
        shared: &Shared,
    ) -> Result<Exit> {
        let named = shared.ledger_named(None);
        let url = self.url.as_deref().map(PushSettings::parse_url).transpose()?.or(settings.url);
        let url =
            url.context("name the dashboard, as in `ctxtax push https://ctxtax.example.com`")?;
        let ca_file = self.ca_file.as_deref().or(settings.ca_file.as_deref());
        let client = match self.dry_run {
            true => None,
            false => Some(Client::new(&url, push::token(environment)?, ca_file)?),
        };
        // What the ledger has is still pushed if the import fails.
        let imported =
            self.import.then(|| ImportArguments::default().import(shared, false)).transpose();
        let ledger = match ledger::open(named.as_deref())? {
            Some(ledger) => ledger,
            None => Ledger::create(&Ledger::locate(None)?).context("cannot make the ledger")?,
        };
        let mut ledger = ledger.patient()?;
        ensure!(
            ledger.pushers()?.is_empty(),
            "others push to this ledger, and all their work would be booked as yours; use `ctxtax ledger copy`"
        );
        let destination = match (self.again, self.dry_run) {
            // Nothing has been pushed there.
            (true, true) => Key::random(),
            (true, false) => ledger.forget_pushes().map(|()| Key::of(url.as_str()))?,
            (false, _) => Key::of(url.as_str()),
        };
        let since = self.since.map(|it| it.start(&Zone::default())).unwrap_or_default();
        let packer = Packer {
            ledger: &mut ledger,
            cursor: Cursor::new(destination, since),
            machine: machine::id(),
            withholds_projects: self.withhold_projects || settings.withholds_projects,
        };
        let summary = packer.push(|body| match &client {
            Some(client) => client.send(&body).map(Some),
            None => {
                output::text(format_args!("{}\n", String::from_utf8_lossy(&body))).map(|()| None)
            }
        })?;
        match (self.dry_run, shared.json) {
            (true, _) => eprintln!(
                "That is {}, in {} to {url}. Nothing was sent.",
                summary.contents(),
                counted(summary.requests, "request")
            ),
            (false, true) => output::json(&summary)?,
            (false, false) => output::text(&summary)?,
        }
        let omissions = imported?.map(|(import, _)| import.omissions()).unwrap_or_default();
        omissions.iter().for_each(|line| eprintln!("{line}"));
        Ok(Exit::Done)
    }
}
