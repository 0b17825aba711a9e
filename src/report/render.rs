//! A report as text and tables.

use std::fmt::{Display, Formatter, Result};

use super::attribution::ToolShare;
use super::{ConversationReport, Report};
use crate::table::{Cell, Table, bar};
use crate::tax::{Turn, TurnSource};
use crate::text::{counted, grouped, percent, printable};

/// What the overview shows before it points to `--by`.
const CONVERSATIONS_SHOWN: usize = 3;
const ROWS_SHOWN: usize = 8;
const TURNS_SHOWN: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    Turn,
    Conversation,
    Server,
    Tool,
    Host,
}

impl Report {
    /// One view in full.
    pub fn table(&self, view: View) -> Table {
        match view {
            View::Turn => Table::new(
                [
                    "conversation",
                    "host",
                    "turn source",
                    "tokenizer",
                    "turn",
                    "calls",
                    "definitions",
                    "instructions",
                    "arguments",
                    "results",
                    "tax",
                    "cumulative",
                ],
                self.conversations.iter().flat_map(|conversation| {
                    conversation.running().map(|(number, turn, cumulative)| {
                        [
                            Cell::from(&conversation.id),
                            Cell::from(&conversation.host),
                            conversation.turn_source.name().into(),
                            Cell::from(&self.tokenizer),
                            number.into(),
                            turn.calls.into(),
                            turn.definitions.into(),
                            turn.instructions.into(),
                            turn.arguments.into(),
                            turn.results.into(),
                            turn.tax.into(),
                            cumulative.into(),
                        ]
                    })
                }),
            ),
            View::Conversation => Table::new(
                [
                    "conversation",
                    "host",
                    "started",
                    "turn source",
                    "turns",
                    "calls",
                    "estimated calls",
                    "cumulative",
                    "mode",
                    "always on",
                ],
                self.conversations.iter().map(|it| {
                    [
                        Cell::from(&it.id),
                        Cell::from(&it.host),
                        Cell::from(&it.started),
                        it.turn_source.name().into(),
                        (it.turns.len() as u64).into(),
                        it.calls.into(),
                        it.estimated_calls.into(),
                        it.cumulative.into(),
                        Cell::from(&it.mode),
                        it.always_on.into(),
                    ]
                }),
            ),
            View::Server => Table::new(
                [
                    "server",
                    "calls",
                    "definitions",
                    "instructions",
                    "carried",
                    "cumulative",
                    "share",
                ],
                self.by_server.iter().map(|it| {
                    [
                        Cell::from(&it.name),
                        it.calls.into(),
                        it.definitions.into(),
                        it.instructions.into(),
                        it.carried.into(),
                        it.cumulative.into(),
                        self.share(it.cumulative),
                    ]
                }),
            ),
            View::Tool => self.tools_table(self.by_tool.iter()),
            View::Host => Table::new(
                ["host", "conversations", "turns", "cumulative", "share"],
                self.by_host.iter().map(|it| {
                    [
                        Cell::from(&it.host),
                        it.conversations.into(),
                        it.turns.into(),
                        it.cumulative.into(),
                        self.share(it.cumulative),
                    ]
                }),
            ),
        }
    }

    fn tools_table<'a>(&self, tools: impl Iterator<Item = &'a ToolShare>) -> Table {
        let row = |it: &ToolShare| {
            [
                Cell::from(&it.server),
                Cell::from(&it.name),
                it.calls.into(),
                it.definitions.into(),
                it.usage.carried.into(),
                it.cumulative.into(),
                self.share(it.cumulative),
            ]
        };
        Table::new(
            ["server", "tool", "calls", "definitions", "carried", "cumulative", "share"],
            tools.map(row),
        )
    }

    fn share(&self, tokens: u64) -> Cell {
        Cell::Figure(percent(tokens, self.cumulative))
    }

    /// The totals, with all that qualifies them.
    pub fn headline(&self) -> String {
        let conversations = counted(self.conversations.len() as u64, "conversation");
        let mut lines =
            format!("{} tools enabled, counted with {}\n", self.tools, printable(&self.tokenizer));
        lines += &format!(
            "Cumulative tax: {} tokens over {} in {conversations}\n",
            grouped(self.cumulative),
            counted(self.turns, "turn")
        );
        if self
            .conversations
            .iter()
            .any(|conversation| conversation.turn_source == TurnSource::Inferred)
        {
            lines += "Inferred turns are an estimate: they miss turns without calls, and cannot see compaction.\n";
        }
        let cut = self
            .by_tool
            .iter()
            .map(|tool| tool.usage)
            .filter(|it| it.raw_result_tokens != it.result_tokens);
        let (raw, delivered) =
            cut.fold((0, 0), |sums, it| (sums.0 + it.raw_result_tokens, sums.1 + it.result_tokens));
        if raw > 0 {
            lines += &format!(
                "Of {} tokens from filtered or scripted tools, {} were delivered.\n",
                grouped(raw),
                grouped(delivered)
            );
        }
        if self.saving != 0 {
            let (verb, amount) =
                (if self.saving > 0 { "Saved" } else { "Lost" }, self.saving.unsigned_abs());
            lines += &format!(
                "{verb} against plain always-on, net of any lookups and their turns: {} tokens ({}, modelled).\n",
                grouped(amount),
                percent(amount, self.always_on)
            );
        }
        let modelled = self
            .conversations
            .iter()
            .filter_map(|it| Some([it.cumulative, it.modelled?.deferred, it.modelled?.search]));
        if let Some(sums) =
            modelled.reduce(|sums, more| [0, 1, 2].map(|mode| sums[mode] + more[mode]))
        {
            let [paid, deferred, search] = sums.map(grouped);
            lines += &format!(
                "Where always-on conversations paid {paid}, deferred would have cost {deferred} and search {search} (modelled).\n"
            );
        }
        if self.estimated_calls > 0 {
            lines += &format!(
                "Estimated from size, because the meter was behind: {}.\n",
                counted(self.estimated_calls, "call")
            );
        }
        for other in self.other_tokenizers.iter().map(|other| printable(other)) {
            lines +=
                &format!("Counts in {other} are left out; see them with --tokenizer {other}.\n");
        }
        lines
    }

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
        if self.conversations.is_empty() {
            return writeln!(
                out,
                "No calls are recorded. Put `ctxtax proxy` between a host and its servers, then look again."
            );
        }
        let hidden = self.conversations.len().saturating_sub(CONVERSATIONS_SHOWN);
        if hidden > 0 {
            writeln!(
                out,
                "\nThe latest {CONVERSATIONS_SHOWN} follow. --by conversation lists all, and --conversation ID shows one."
            )?;
        }
        self.conversations[hidden..]
            .iter()
            .try_for_each(|conversation| write!(out, "\n{conversation}"))?;
        writeln!(
            out,
            " █ definitions and instructions   ░ arguments and results of earlier turns"
        )?;
        write!(out, "\nBy server\n{}", self.table(View::Server))?;
        write!(
            out,
            "\nHeaviest tools\n{}",
            self.tools_table(self.by_tool.iter().take(ROWS_SHOWN))
        )?;
        if self.by_host.len() > 1 {
            write!(out, "\nBy host\n{}", self.table(View::Host))?;
        }
        if self.never_called.is_empty() { Ok(()) } else { self.write_never_called(out) }
    }
}

impl ConversationReport {
    /// Each turn with its number and the tax so far.
    fn running(&self) -> impl Iterator<Item = (u64, &Turn, u64)> {
        (1..).zip(&self.turns).scan(0, |sum, (number, turn)| {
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
        let highest = self.turns.iter().map(|turn| turn.tax).max().unwrap_or(0);
        let step = self.turns.len().div_ceil(TURNS_SHOWN).max(1) as u64;
        if step > 1 {
            writeln!(out, "One turn in {step} is shown; --by turn lists all.")?;
        }
        let shown = self
            .running()
            .filter(|(number, ..)| (number - 1) % step == 0 || *number == self.turns.len() as u64);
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
        Table::new(["turn", "definitions", "carried", "tax", "cumulative", ""], rows).fmt(out)
    }
}
