//! A report's overview, as text.

use std::fmt::{Display, Formatter, Result};
use std::sync::Arc;

use super::filter::Dimension;
use super::parts::Outlay;
use super::report::Breakdowns;
use super::{Breakdown, ConversationReport, Report, View};
use crate::account::{ConversationKind, Turn, TurnSource};
use crate::plumbing::table::{Cell, Table, bar};
use crate::plumbing::text::{counted, dollars, grouped, percent, printable};

/// What the overview shows before it points to `--by`.
const ROWS_SHOWN: usize = 8;
const TURNS_IN_OVERVIEW: usize = 12;
/// Of a conversation that was asked for.
const TURNS_SHOWN: usize = 200;
/// Where the tax is less of the bill than this, the overview has only its servers.
const NOTABLE_TAX: f64 = 0.05;

impl Report {
    fn write_never_called(&self, out: &mut Formatter) -> Result {
        let wasted = self.never_called.iter().map(|tool| tool.cumulative).sum();
        let count = counted(self.never_called.len() as u64, "tool");
        writeln!(
            out,
            "\nPaid for and never called: {count}, {} tokens ({})",
            grouped(wasted),
            percent(wasted, self.cumulative)
        )?;
        let rows = self
            .never_called
            .iter()
            .take(ROWS_SHOWN)
            .map(|it| [Cell::from(&it.server), Cell::from(&it.name), it.cumulative.into()]);
        write!(out, "{}", Table::new(["server", "tool", "cumulative"], rows))?;
        match self.never_called.len().saturating_sub(ROWS_SHOWN) {
            0 => Ok(()),
            more => writeln!(out, " and {more} more"),
        }
    }

    fn write_tax(&self, out: &mut Formatter) -> Result {
        let is_asked_for = self.is_of_one_conversation;
        let taxed = |it: &&Arc<ConversationReport>| {
            is_asked_for || (it.kind != ConversationKind::Side && it.cumulative > 0)
        };
        let is_minor = !is_asked_for
            && self.conversations.iter().all(|it| it.turn_source == TurnSource::Logged)
            && self
                .cost
                .usd
                .zip(self.cost.total_usd)
                .is_some_and(|(tax, bill)| tax < bill * NOTABLE_TAX);
        if let Some(latest) = self.conversations.iter().rfind(taxed).filter(|_| !is_minor) {
            if self.conversation_count() > 1 {
                writeln!(
                    out,
                    "\nThe latest conversation with a tax follows. --by conversation lists all, and --conversation ID shows one."
                )?;
            }
            latest.write(if is_asked_for { TURNS_SHOWN } else { TURNS_IN_OVERVIEW }, out)?;
        }
        if self.by_server.is_empty() {
            return Ok(());
        }
        write!(out, "\nBy server\n{}", self.table(View::One(Breakdown::Server)).first(ROWS_SHOWN))?;
        if is_minor {
            return Ok(());
        }
        write!(
            out,
            "\nHeaviest tools\n{}",
            self.table(View::One(Breakdown::Tool)).first(ROWS_SHOWN)
        )?;
        if self.by_kind.len() > 1 {
            write!(out, "\nBy kind\n{}", self.table(View::One(Breakdown::Kind)))?;
        }
        if self.never_called.is_empty() { Ok(()) } else { self.write_never_called(out) }
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> Result {
        if self.turns == 0 {
            write!(out, "{}", self.headline())?;
            return out.write_str(if self.is_whole {
                "No calls are recorded. `ctxtax import` reads the hosts' own logs. Or put `ctxtax proxy` between a host and its servers, then look again.\n"
            } else {
                "No calls are recorded for this selection. Check its dates and names, or leave them out to see all.\n"
            });
        }
        write!(out, "{}", self.answer())?;
        if self.turn_sources().iter().any(|source| source.has_usage()) {
            write!(
                out,
                "\nLargest parts (--by part lists all)\n{}",
                Outlay::table(&self.by_part, ROWS_SHOWN)
            )?;
        }
        if !self.cache_losses.is_empty() {
            write!(
                out,
                "\nLost caches\n{}",
                self.table(View::One(Breakdown::Cache)).first(ROWS_SHOWN)
            )?;
        }
        self.write_tax(out)?;
        let Breakdowns { by_host, by_team, .. } = &self.breakdowns;
        if by_host.len() > 1 {
            write!(
                out,
                "\nBy host\n{}",
                self.named_table(Dimension::Host, by_host.iter().map(|it| &it.named))
            )?;
        }
        if by_team.iter().any(|it| it.team.is_some()) {
            write!(
                out,
                "\nBy team\n{}",
                self.named_table(Dimension::Team, by_team.iter().map(|it| &it.named))
            )?;
        }
        write!(out, "\n{}", self.caveats())
    }
}

impl ConversationReport {
    /// Each turn with its number and the tax so far.
    pub(super) fn running(&self) -> impl Iterator<Item = (u64, &Turn, u64)> {
        (self.earlier_turns + 1..).zip(&self.booked.turns).scan(0, |sum, (number, turn)| {
            *sum += turn.tax;
            Some((number, turn, *sum))
        })
    }

    /// With about so many rows of turns. What happened in them is left out if that would be as long.
    fn write(&self, most: usize, out: &mut Formatter) -> Result {
        let (id, host) = (printable(&self.id), printable(&self.host));
        writeln!(
            out,
            "\nConversation {id} ({host}, {}, {}, turns {})",
            self.started,
            printable(&self.mode),
            self.turn_source.name()
        )?;
        let highest = self.booked.turns.iter().map(|turn| turn.tax).max().unwrap_or(0);
        let step = self.booked.turns.len().div_ceil(most).max(1) as u64;
        if step > 1 {
            writeln!(out, "One turn in {step} is shown; --by turn lists all.")?;
        }
        let shown = self.running().filter(|(number, ..)| {
            let place = number - self.earlier_turns;
            (place - 1).is_multiple_of(step) || place == self.booked.turns.len() as u64
        });
        let rows = shown.map(|(number, turn, cumulative)| {
            let (sent, carried) =
                (turn.definitions + turn.instructions, turn.arguments + turn.results);
            [
                number.into(),
                sent.into(),
                carried.into(),
                turn.tax.into(),
                cumulative.into(),
                bar(&[('█', sent), ('░', carried)], highest),
            ]
        });
        Table::new(["turn", "definitions", "carried", "tax", "cumulative", ""], rows).fmt(out)?;
        writeln!(
            out,
            " █ definitions and instructions   ░ arguments and results of earlier turns"
        )?;
        let events =
            Vec::from_iter(self.running().flat_map(|(number, turn, _)| events_of(number, turn)));
        if step > 1 && events.len() > most / 2 {
            return Ok(());
        }
        events.iter().try_for_each(|event| writeln!(out, " {}", printable(event)))
    }
}

fn events_of(number: u64, turn: &Turn) -> Vec<String> {
    let Some(facts) = &turn.observed else { return Vec::new() };
    let changes = [
        (facts.compacted, "the history was shortened"),
        (facts.cache_voided, "the tool list changed, which voids the cache"),
    ];
    let changes = changes.into_iter().filter(|(happened, _)| *happened);
    let loss = turn.cache_loss.as_ref().map(|loss| {
        let cost = loss.usd.map(|usd| format!(", for {}", dollars(usd))).unwrap_or_default();
        format!("Turn {number} lost {} cached tokens{cost}; {}.", grouped(loss.tokens), loss.kind)
    });
    changes.map(|(_, what)| format!("Before turn {number}, {what}.")).chain(loss).collect()
}
