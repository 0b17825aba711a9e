//! A report's overview, as text.

use super::filter::Dimension;
use super::report::Breakdowns;
use std::fmt::{Display, Formatter, Result};

use super::{Breakdown, ConversationReport, Report, View};
use crate::account::{ConversationKind, Turn};
use crate::plumbing::table::{Cell, Table, bar};
use crate::plumbing::text::{counted, dollars, grouped, percent, printable};

/// What the overview shows before it points to `--by`.
const CONVERSATIONS_SHOWN: usize = 3;
const ROWS_SHOWN: usize = 8;
const TURNS_SHOWN: usize = 200;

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
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> Result {
        write!(out, "{}", self.headline())?;
        if self.turns == 0 {
            return out.write_str(if self.is_whole {
                "No calls are recorded. `ctxtax import` reads the hosts' own logs. Or put `ctxtax proxy` between a host and its servers, then look again.\n"
            } else {
                "No calls are recorded for this selection. Check its dates and names, or leave them out to see all.\n"
            });
        }
        let with_tools: Vec<_> =
            self.conversations.iter().filter(|it| it.kind != ConversationKind::Side).collect();
        let hidden = with_tools.len().saturating_sub(CONVERSATIONS_SHOWN);
        if hidden > 0 {
            writeln!(
                out,
                "\nThe latest {CONVERSATIONS_SHOWN} follow. --by conversation lists all, and --conversation ID shows one."
            )?;
        }
        with_tools[hidden..].iter().try_for_each(|conversation| write!(out, "\n{conversation}"))?;
        writeln!(
            out,
            " █ definitions and instructions   ░ arguments and results of earlier turns"
        )?;
        write!(out, "\nBy server\n{}", self.table(View::One(Breakdown::Server)))?;
        write!(
            out,
            "\nHeaviest tools\n{}",
            self.tools_table(&self.by_tool[..self.by_tool.len().min(ROWS_SHOWN)])
        )?;
        if self.by_kind.len() > 1 {
            write!(out, "\nBy kind\n{}", self.table(View::One(Breakdown::Kind)))?;
        }
        if !self.cache_losses.is_empty() {
            write!(out, "\nLost caches\n{}", self.table(View::One(Breakdown::Cache)))?;
        }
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
        if self.never_called.is_empty() { Ok(()) } else { self.write_never_called(out) }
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
}

impl Display for ConversationReport {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let (id, host) = (printable(&self.id), printable(&self.host));
        writeln!(
            out,
            "Conversation {id} ({host}, {}, {}, turns {})",
            self.started,
            printable(&self.mode),
            self.turn_source.name()
        )?;
        let highest = self.booked.turns.iter().map(|turn| turn.tax).max().unwrap_or(0);
        let step = self.booked.turns.len().div_ceil(TURNS_SHOWN).max(1) as u64;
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
        for (number, turn, _) in self.running() {
            let Some(facts) = &turn.observed else { continue };
            let events = [
                (facts.compacted, "the history was shortened"),
                (facts.cache_voided, "the tool list changed, which voids the cache"),
            ];
            events
                .iter()
                .filter(|(happened, _)| *happened)
                .try_for_each(|(_, what)| writeln!(out, " Before turn {number}, {what}."))?;
            if let Some(loss) = &turn.cache_loss {
                let (tokens, cause) = (grouped(loss.tokens), printable(&loss.kind.to_string()));
                let cost =
                    loss.usd.map(|usd| format!(", for {}", dollars(usd))).unwrap_or_default();
                writeln!(out, " Turn {number} lost {tokens} cached tokens{cost}; {cause}.")?;
            }
        }
        Ok(())
    }
}
