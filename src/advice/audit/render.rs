//! An audit as one screen of text, or as one page. Both are made of the same blocks.

use std::fmt::{Display, Formatter, Result};

use super::{Audit, Parts};
use crate::plumbing::page;
use crate::plumbing::table::{Cell, Table, bar};
use crate::plumbing::text::{counted, dollars, html, printable};

/// Of each list. `--json` has them all.
const MODELS_SHOWN: usize = 6;
const DEAREST_SHOWN: usize = 3;

enum Block {
    Line(String),
    /// It opens a part.
    Heading(String),
    Table(Table),
    Command(String),
}

impl Audit<'_> {
    /// Self-contained, and without paths or the names of projects.
    pub fn html(&self) -> String {
        let element = |block| match block {
            Block::Line(text) => format!("<p>{}</p>\n", html(&text)),
            Block::Heading(text) => format!("<h2>{}</h2>\n", html(&text)),
            Block::Table(table) => format!("<div class=\"scroll\">{}</div>\n", table.html()),
            Block::Command(text) => format!("<pre class=\"scroll\">{}</pre>\n", html(&text)),
        };
        page::standalone(
            "ctxtax audit",
            "What MCP cost",
            &String::from_iter(self.blocks().into_iter().map(element)),
        )
    }

    fn blocks(&self) -> Vec<Block> {
        let days = format!("from {} to {} ({})", self.days.start(), self.days.end(), self.timezone);
        if self.turns == 0 {
            let lines =
                self.left_out().chain(["--since and --until choose other days.".to_owned()]);
            let heading = Block::Heading(format!("No turn is logged {days}."));
            return [heading].into_iter().chain(lines.map(Block::Line)).collect();
        }
        let work = format!(
            "{} in {}",
            counted(self.turns, "turn"),
            counted(self.conversations, "conversation")
        );
        let spent = self
            .total_usd
            .map_or("No price is known".to_owned(), |usd| format!("{} spent", dollars(usd)));
        let mut blocks =
            vec![Block::Heading(format!("{spent} {days}: {work}")), Block::Table(self.spending())];
        if let Some((usd, total_usd)) = self.usd.zip(self.total_usd) {
            let date = self.prices_date.unwrap_or_default();
            blocks.push(Block::Line(format!(
                "These are list prices (of {date}), even if a subscription paid for the work."
            )));
            let least = if self.turns_without_definitions > 0 { "at least " } else { "" };
            blocks.push(Block::Heading(format!(
                "MCP's share is {least}{} ({})",
                dollars(usd),
                share(usd, total_usd)
            )));
            let is_divided = (self.report.sums.turns.undivided as u64) < self.turns;
            blocks.extend(is_divided.then(|| Block::Table(self.parts_table(total_usd))));
            blocks.extend(self.dearest());
            blocks.extend(self.advice());
        }
        let remarks = self.remarks();
        blocks.extend((!remarks.is_empty()).then(|| Block::Heading("Limits".to_owned())));
        blocks.extend(remarks.into_iter().map(Block::Line));
        blocks
    }

    fn spending(&self) -> Table {
        let (shown, others) =
            self.by_host_and_model.split_at(self.by_host_and_model.len().min(MODELS_SHOWN));
        let amount = |usd: Option<f64>| Cell::Figure(usd.map_or("no price".to_owned(), dollars));
        let rows = shown.iter().map(|it| {
            [it.host.into(), it.model.into(), it.turns.into(), amount(it.total_usd), amount(it.usd)]
        });
        let summed = |of: fn(&super::Spending) -> Option<f64>| {
            amount(others.iter().filter_map(of).reduce(|sum, more| sum + more))
        };
        let others = (!others.is_empty()).then(|| {
            let (name, turns) =
                (format!("{} more", others.len()), others.iter().map(|it| it.turns).sum::<u64>());
            [
                "".into(),
                Cell::Text(name),
                turns.into(),
                summed(|it| it.total_usd),
                summed(|it| it.usd),
            ]
        });
        Table::new(["host", "model", "turns", "bill", "MCP"], rows.chain(others))
    }

    fn parts_table(&self, total_usd: f64) -> Table {
        let Parts { definitions, results, lookups, host_tools, rest, undivided } = self.parts;
        let is_unknown = self.turns_without_definitions == self.turns && definitions == 0.0;
        let parts = [
            ("MCP definitions", Some(definitions).filter(|_| !is_unknown), '█'),
            ("MCP results", Some(results), '█'),
            ("MCP lookups", Some(lookups), '█'),
            ("the host's own tools", Some(host_tools), '░'),
            ("prompts, messages, output", Some(rest), '░'),
        ];
        let millionths = |usd: f64| (usd * 1e6) as u64;
        let row = |(name, usd, shade): (&str, Option<f64>, char)| {
            [
                name.into(),
                Cell::Figure(usd.map_or("unknown".to_owned(), dollars)),
                Cell::Figure(usd.map(|usd| share(usd, total_usd)).unwrap_or_default()),
                bar(&[(shade, millionths(usd.unwrap_or(0.0)))], millionths(total_usd)),
            ]
        };
        let pruned = (undivided > 0.0).then_some(("pruned, and not divided", Some(undivided), '░'));
        Table::new(["part", "cost", "share", ""], parts.into_iter().chain(pruned).map(row))
    }

    fn dearest(&self) -> Vec<Block> {
        let line = |title: &str, entries: Vec<(String, f64)>| {
            let more = entries.len().checked_sub(DEAREST_SHOWN).filter(|more| *more > 0);
            let shown = entries
                .iter()
                .take(DEAREST_SHOWN)
                .map(|(name, usd)| format!("{name} {}", dollars(*usd)));
            let all: Vec<_> = shown.chain(more.map(|more| format!("{more} more"))).collect();
            (!all.is_empty()).then(|| Block::Line(format!("{title}: {}", all.join("; "))))
        };
        let servers = |all: &[super::ServerSpending]| {
            all.iter().map(|it| (it.name.to_owned(), it.usd)).collect()
        };
        let lines = [
            line("Servers", servers(&self.servers)),
            line(
                "Tools",
                self.tools
                    .iter()
                    .map(|it| (format!("{}/{}", it.server, it.name), it.usd))
                    .collect(),
            ),
            line(
                "Lost caches",
                self.cache_losses
                    .iter()
                    .filter_map(|it| Some((it.kind.to_string(), it.usd?)))
                    .collect(),
            ),
            line("Paid for and never called", servers(&self.never_called)),
        ];
        let lines: Vec<_> = lines.into_iter().flatten().collect();
        (!lines.is_empty())
            .then(|| Block::Heading("The dearest".to_owned()))
            .into_iter()
            .chain(lines)
            .collect()
    }

    fn advice(&self) -> Vec<Block> {
        let pruned_turns = self.report.pruned.as_ref().map_or(0, |it| it.turns);
        if pruned_turns == self.turns {
            return vec![Block::Heading(
                "No change can be priced, since every turn was pruned.".to_owned(),
            )];
        }
        if self.actions.is_empty() {
            let known = match (pruned_turns, self.turns_without_definitions) {
                (0, 0) => "",
                (0, _) => ", as far as the logs tell",
                _ => ", as far as the turns that were not pruned tell",
            };
            return vec![Block::Heading(format!(
                "Nothing is worth doing: no change would have saved 1% of a host's bill{known}."
            ))];
        }
        let heading = Block::Heading(
            "What to do (each saving is modelled alone, on the whole bill)".to_owned(),
        );
        let actions = (1..).zip(&self.actions).flat_map(|(number, it)| {
            [
                Block::Line(format!("{number}. Save {}. {}:", dollars(it.saves_usd), it.title)),
                Block::Command(it.command.clone()),
            ]
        });
        [heading].into_iter().chain(actions).collect()
    }

    fn left_out(&self) -> impl Iterator<Item = String> {
        let unbilled = (self.conversations_without_bill > 0).then(|| {
            format!(
                "This leaves out {} that only a proxy saw. `ctxtax report` has their tax.",
                counted(self.conversations_without_bill, "conversation")
            )
        });
        self.report.of_pruned().into_iter().chain(unbilled)
    }

    fn remarks(&self) -> Vec<String> {
        let unpriced = (self.unpriced_turns > 0).then(|| {
            format!(
                "The dollars leave out {} without a price.",
                counted(self.unpriced_turns, "turn")
            )
        });
        (self.report.of_definitions().into_iter().chain(self.left_out()))
            .chain(self.report.of_implausible_turns())
            .chain(unpriced)
            .chain(self.report.of_unpriced_models())
            .collect()
    }
}

fn share(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

impl Display for Audit<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        self.blocks().into_iter().enumerate().try_for_each(|(place, block)| match block {
            Block::Heading(text) => {
                writeln!(out, "{}{}", if place > 0 { "\n" } else { "" }, printable(&text))
            }
            Block::Line(text) => writeln!(out, " {}", printable(&text)),
            Block::Table(table) => table.fmt(out),
            Block::Command(text) => writeln!(out, "      {}", printable(&text)),
        })
    }
}
