//! Reporting on a large ledger without reading it all.
//!
//! The totals of old conversations are kept in the ledger for each book, with two counts that change if an event
//! arrives late or such a conversation is taken up again. Then that book is read once more.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Selection;
use super::accounts::{Account, Accountant, TeamTotals};
use crate::account::Key;
use crate::ledger::store::{Book, History, Ledger, Scope};
use crate::mcp::protocol::Json;
use crate::model::prices::Prices;
use crate::plumbing::time::Timestamp;
use crate::settle::{self, Found};

/// Younger events may still be on their way.
const SETTLING: Duration = Duration::from_secs(600);
/// The latest conversations are reported one by one: this many, unless they have too many events.
const LISTED: std::ops::RangeInclusive<usize> = 3..=100;
const LISTED_EVENTS: usize = 50_000;
const LISTED_EVENTS_OF_ONE_USER: usize = 200;
/// Fewer are read sooner than a checkpoint is written.
const WORTH_SETTLING: usize = 500;

#[derive(Default, Serialize, Deserialize)]
struct Checkpoint {
    /// A digest of all that the totals depend on beside the events.
    basis: Key,
    /// The totals are of conversations that ended before this.
    cut: i64,
    /// The others need the events from here on.
    tail: i64,
    witness: Witness,
    totals: TeamTotals,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Witness {
    earlier_events: u64,
    /// Conversations that began before the cut and ended after it.
    straddling: usize,
}

impl Account {
    /// The totals of one whole book, but only its latest conversations.
    pub fn summarise(
        ledger: &mut Ledger,
        book: Book,
        tokenizer: &str,
        selection: &Selection,
    ) -> Result<Self> {
        // A checkpoint serves every team.
        let selection = &Selection { team: None, ..selection.clone() };
        let tariff = format!("{:?}", selection.tariff);
        let program = (env!("CARGO_PKG_VERSION"), settle::VERSION, Prices::built_in_digest());
        let basis = Key::of(&(program, tokenizer, tariff, &selection.zone.name));
        let stored = ledger
            .checkpoint(book, basis)?
            .and_then(|json| serde_json::from_slice::<Checkpoint>(&json).ok());
        if let Some(stored) = stored
            && let Some(account) = stored.continued(ledger, book, tokenizer, selection)?
        {
            return Ok(account);
        }
        let from_the_start = Checkpoint { basis, ..Checkpoint::default() }
            .continued(ledger, book, tokenizer, selection)?;
        Ok(from_the_start.expect("nothing comes before the start"))
    }
}

impl Checkpoint {
    /// `None` if it no longer holds.
    fn continued(
        mut self,
        ledger: &mut Ledger,
        book: Book,
        tokenizer: &str,
        selection: &Selection,
    ) -> Result<Option<Account>> {
        let (tail, cut) = (Timestamp(self.tail), Timestamp(self.cut));
        let mut history = ledger.history(book, &Scope::Tail(tail))?;
        let spellings = settle::resolve_names(&mut history);
        let mut calls = std::mem::take(&mut history.calls);
        let ends = calls
            .iter()
            .map(|call| call.ended)
            .chain(history.observed.iter().map(|turn| turn.ended));
        let ends: Vec<_> = ends.filter(|ended| *ended >= tail).collect();
        let mut open = settle::find(&history, &mut calls, tokenizer);
        let accountant = Accountant::new(&history, &open, tokenizer, selection);
        open.retain(|found| self.cut == 0 || found.ended() >= cut);
        open.sort_by_cached_key(|found| Reverse(found.ended()));
        let witness = |cut: Timestamp, open: &[Found]| Witness {
            earlier_events: history.earlier_events
                + ends.iter().filter(|ended| **ended < cut).count() as u64,
            straddling: open.iter().filter(|found| found.started() < cut).count(),
        };
        if self.cut > 0 && witness(cut, &open) != self.witness {
            return Ok(None);
        }

        let cut = next_cut(&open, book);
        let (mut listed, settled) =
            open.split_at(open.partition_point(|found| found.ended() >= cut));
        if settled.iter().map(Found::events).sum::<usize>() < WORTH_SETTLING {
            listed = &open;
        } else {
            self.totals += accountant.totals(settled.iter().collect(), drop);
            (self.cut, self.tail, self.witness) =
                (cut.0, tail_for(cut, listed, &history).max(tail).0, witness(cut, listed));
            if let Err(error) =
                ledger.save_checkpoint(book, self.basis, cut, Json::of(&self).into_bytes())
            {
                tracing::debug!("cannot save a checkpoint: {error}");
            }
        }
        accountant.account(listed.iter().collect(), self.totals, &spellings).map(Some)
    }
}

/// `open` has the latest first.
fn next_cut(open: &[Found], book: Book) -> Timestamp {
    let (mut events, most) =
        (0, if book == Book::DIRECT { LISTED_EVENTS } else { LISTED_EVENTS_OF_ONE_USER });
    let listed = open.iter().take(*LISTED.end()).zip(1..).take_while(|(found, count)| {
        events += found.events();
        count <= LISTED.start() || events <= most
    });
    listed
        .last()
        .map_or(Timestamp::default(), |(oldest, _)| oldest.ended())
        .min(Timestamp::now().minus(SETTLING))
}

/// Far enough back to see what came before each conversation that only a pause sets apart.
fn tail_for(cut: Timestamp, listed: &[Found], history: &History) -> Timestamp {
    let is_named = |found: &Found| matches!(found, Found::Proxied(group) if group.calls[0].conversation.is_some());
    let earliest =
        listed.iter().filter(|found| !is_named(found)).map(Found::started).fold(cut, Ord::min);
    earliest.minus(
        history.sources.values().map(|source| source.conversation_idle).max().unwrap_or_default(),
    )
}
