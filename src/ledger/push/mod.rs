//! `ctxtax push`: sending a ledger's new counts to a dashboard.

mod client;
mod schedule;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
pub use client::{Client, token};
pub use schedule::{LastPush, SCHEDULED_FLAG, Scheduler, Slot};
use serde::Serialize;

use crate::ledger::store::{Continuity, Cursor, Ledger, Parcel, Receipt};
use crate::plumbing::text::{counted, printable};
use crate::settings::config::Size;

const CANNOT_WRITE: &str = "cannot write the ledger";

/// The parcels of one push, in turn.
pub struct Packer<'a> {
    pub ledger: &'a mut Ledger,
    pub cursor: Cursor,
    pub machine: Option<String>,
    pub withholds_projects: bool,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub requests: u64,
    pub turns: u64,
    pub calls: u64,
    /// The dashboard's word, summed over the requests.
    #[serde(flatten)]
    pub receipt: Receipt,
}

impl Packer<'_> {
    /// Even with nothing new there is one request, which tells the dashboard that this machine is there.
    ///
    /// `send` gives no receipt in a dry run, and then nothing is marked as pushed.
    pub fn push(
        mut self,
        mut send: impl FnMut(Bytes) -> Result<Option<Receipt>>,
    ) -> Result<Summary> {
        let (mut summary, first) = (Summary::default(), self.cursor);
        loop {
            let (parcel, body) = self.next()?;
            if parcel.events() == 0 && summary.requests > 0 {
                return Ok(summary);
            }
            summary.requests += 1;
            if let Some(receipt) = send(body)? {
                let (is_lost, before) = (receipt.continuity == Continuity::Lost, &summary.receipt);
                // Replicas that do not share a ledger would keep this going for ever.
                ensure!(
                    !(is_lost && before.continuity == Continuity::Lost),
                    "the dashboard does not know the receipt that it has just given; let all its replicas use one ledger"
                );
                if is_lost {
                    self.ledger.forget_pushes().context(CANNOT_WRITE)?;
                }
                let has_corrections =
                    self.ledger.reopen_corrections(&self.cursor, &receipt).context(CANNOT_WRITE)?;
                self.ledger.mark_pushed(&parcel, &self.cursor, &receipt).context(CANNOT_WRITE)?;
                summary.receipt = Receipt {
                    new_events: before.new_events.saturating_add(receipt.new_events),
                    before_prune: before.before_prune.saturating_add(receipt.before_prune),
                    continuity: receipt.continuity.max(before.continuity),
                    ..receipt
                };
                self.cursor =
                    if is_lost || has_corrections { first } else { self.cursor.after(&parcel) };
            } else {
                self.cursor = self.cursor.after(&parcel);
            }
            summary.turns += parcel.turns() as u64;
            summary.calls += parcel.calls() as u64;
        }
    }

    fn next(&mut self) -> Result<(Parcel, Bytes)> {
        let mut most = Parcel::MOST_EVENTS;
        loop {
            let mut parcel =
                self.ledger.next_parcel(&self.cursor, most).context("cannot read the ledger")?;
            parcel.machine.clone_from(&self.machine);
            if self.withholds_projects {
                parcel.withhold_projects();
            }
            let body = parcel.to_sealed_json().into_bytes();
            if body.len() <= Parcel::MOST_BYTES {
                return Ok((parcel, body));
            }
            most = parcel.events() / 2;
            ensure!(
                most > 0,
                "one event with its tool list is larger than the limit of {}; leave it out with --since",
                Size(Parcel::MOST_BYTES)
            );
        }
    }
}

impl Summary {
    pub fn contents(&self) -> String {
        format!("{} and {}", counted(self.turns, "turn"), counted(self.calls, "proxied call"))
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Receipt { user, team, new_events, before_prune, continuity, .. } = &self.receipt;
        writeln!(
            out,
            "Pushed {} as {} of team {}.",
            self.contents(),
            printable(user),
            printable(team)
        )?;
        match continuity {
            Continuity::Unbroken => Ok(()),
            Continuity::Lost => {
                writeln!(
                    out,
                    "The dashboard did not know the last push, as when its ledger was restored or this machine is a copy of another. So all was sent again, and it lacked {}.",
                    counted(*new_events, "event")
                )
            }
            Continuity::OtherUser => writeln!(
                out,
                "This machine's earlier pushes were made with another user's token. They stay that user's."
            ),
        }?;
        match before_prune {
            0 => Ok(()),
            some => writeln!(
                out,
                "Not booked, because the dashboard's ledger was pruned past them: {}. Its totals have those that were pushed before.",
                counted(*some, "event")
            ),
        }
    }
}
