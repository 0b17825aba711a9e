//! An audit as one screen of text, or as one page. Both are made of the same blocks.

use std::fmt::{Display, Formatter, Result};

use super::{Audit, Parts, ServerSpending, sum};
use crate::advice::actions::Outcome;
use crate::plumbing::page;
use crate::plumbing::table::{Cell, Table};
use crate::plumbing::text::{counted, dollars, grouped, html, printable, share};
use crate::query::{Frame, Outlay};

/// Of each list. `--json` has them all.
const PARTS_SHOWN: usize = 8;
const MODELS_SHOWN: usize = 4;
const DEAREST_SHOWN: usize = 3;
const CAUSES_SHOWN: usize = 2;
/// A remainder below this share is left unsaid.
const LEAST_SHARE_SHOWN: f64 = 0.01;
/// From this share of a conversation's bill, its lost caches are among what made it dear.
const TELLING_LOSS: f64 = 0.1;

struct Entry {
    name: String,
    usd: f64,
}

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
            Block::Table(table) => format!("<div class=\"narrow\">{}</div>\n", table.html()),
            Block::Command(text) => format!("<pre>{}</pre>\n", html(&text)),
        };
        let mut elements = Vec::from_iter(self.blocks().into_iter().map(element));
        if self.turns > 0 {
            let how = "<p>A click on a part zooms in, and one on the whole bill zooms out.</p>\n";
            elements.insert(
                1,
                format!("<style>{}</style>{}{how}", Frame::STYLE, Frame::of(self.by_part).html()),
            );
        }
        page::standalone("ctxtax audit", "Where the money went", &elements.concat())
    }

    fn blocks(&self) -> Vec<Block> {
        let days = format!("from {} to {} ({})", self.days.start(), self.days.end(), self.timezone);
        if self.turns == 0 {
            let heading = Block::Heading(format!("No turn is logged {days}."));
            let lines = [self.other_days()].into_iter().chain(self.left_out());
            return [heading].into_iter().chain(lines.map(Block::Line)).collect();
        }
        let work = format!(
            "{} in {}",
            counted(self.turns, "turn"),
            counted(self.conversations, "conversation")
        );
        let verb = if self.report.cost.modelled_turns > 0 { "spent or modelled" } else { "spent" };
        let spent = self
            .total_usd
            .map_or("No price is known".to_owned(), |usd| format!("{} {verb}", dollars(usd)));
        let mut blocks = vec![
            Block::Heading(format!("{spent} {days}: {work}")),
            Block::Table(Outlay::table(self.by_part, PARTS_SHOWN)),
            Block::Line("Each part is paid for again on every turn that carries it.".to_owned()),
        ];
        if let Some((usd, total_usd)) = self.usd.zip(self.total_usd) {
            blocks.extend(self.lost_caches(total_usd));
            blocks.extend(self.mcp(usd, total_usd));
            blocks.extend(self.dearest_conversations());
            blocks.extend(self.advice());
            blocks.extend(self.applied());
        }
        blocks.extend([Block::Heading("By model".to_owned()), Block::Table(self.spending())]);
        blocks.push(Block::Heading("Limits".to_owned()));
        blocks.extend(self.remarks().into_iter().map(Block::Line));
        blocks
    }

    fn other_days(&self) -> String {
        match &self.logged_days {
            Some(days) => format!(
                "The logs are from {first} to {}. `ctxtax audit --since {first}` shows them.",
                days.end(),
                first = days.start()
            ),
            None => "--since and --until choose other days.".to_owned(),
        }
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

    fn lost_caches(&self, total_usd: f64) -> Vec<Block> {
        let lost = sum(self.by_part.iter().filter_map(|part| part.lost_usd));
        if lost <= 0.0 {
            return Vec::new();
        }
        let mut causes = Vec::from_iter(
            self.cache_losses
                .iter()
                .filter_map(|it| Some(Entry { name: it.kind.to_string(), usd: it.usd? })),
        );
        let others = lost - sum(causes.iter().map(|cause| cause.usd));
        if others > lost * LEAST_SHARE_SHOWN {
            causes.push(Entry { name: "small misses, or no cache".to_owned(), usd: others });
            causes.sort_by(|one, other| other.usd.total_cmp(&one.usd));
        }
        let heading = format!(
            "Of that, {} ({}) went on sending again what a cache could have held",
            dollars(lost),
            share(lost, total_usd)
        );
        [Block::Heading(heading)].into_iter().chain(listed("Why", &causes)).collect()
    }

    fn mcp(&self, usd: f64, total_usd: f64) -> Vec<Block> {
        let least = if self.turns_without_definitions > 0 { "at least " } else { "" };
        let heading = format!("MCP's share is {least}{} ({})", dollars(usd), share(usd, total_usd));
        let Parts { definitions, results, lookups, .. } = self.parts;
        let entries = |all: Vec<(String, f64)>| {
            Vec::from_iter(
                all.into_iter()
                    .filter(|(_, usd)| *usd > 0.0)
                    .map(|(name, usd)| Entry { name, usd }),
            )
        };
        let kinds =
            [("definitions", definitions), ("calls and results", results), ("lookups", lookups)];
        let servers = |all: &[ServerSpending]| {
            entries(all.iter().map(|it| (it.name.to_owned(), it.usd)).collect())
        };
        let tools = self.tools.iter().map(|it| (format!("{}/{}", it.server, it.name), it.usd));
        let lines = [
            listed("Parts", &entries(kinds.map(|(name, usd)| (name.to_owned(), usd)).into())),
            listed("Servers", &servers(&self.servers)),
            listed("Tools", &entries(tools.collect())),
            listed("Paid for and never called", &servers(&self.never_called)),
        ];
        [Block::Heading(heading)].into_iter().chain(lines.into_iter().flatten()).collect()
    }

    fn dearest_conversations(&self) -> Vec<Block> {
        if self.conversations < 2 || self.dearest_conversations.is_empty() {
            return Vec::new();
        }
        let lines = self.dearest_conversations.iter().flat_map(|it| {
            let largest = Outlay::all(&it.parts).into_iter().take(CAUSES_SHOWN);
            let mut causes = Vec::from_iter(
                largest.map(|part| format!("{} {}", part.title, share(part.share, 1.0))),
            );
            if it.lost_usd > it.total_usd * TELLING_LOSS {
                causes.push(format!("lost caches {}", share(it.lost_usd, it.total_usd)));
            }
            [
                format!(
                    "{} for {} of {} tokens on average: {} {}, {}",
                    dollars(it.total_usd),
                    counted(it.turns, "turn"),
                    grouped(it.mean_context),
                    it.host,
                    it.id,
                    it.first_day
                ),
                format!("  {}", causes.join("; ")),
            ]
        });
        [Block::Heading("The dearest conversations".to_owned())]
            .into_iter()
            .chain(lines.map(Block::Line))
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
        let actions = (1..).zip(&self.actions).flat_map(|(number, it)| {
            let command = (!it.command.is_empty()).then(|| Block::Command(it.command.clone()));
            [Block::Line(format!("{number}. {}", it.headline()))].into_iter().chain(command)
        });
        let rest = "Each assumes that the work is done as well; `ctxtax advise` says more.";
        let conclusion = [self.advice.conclusion(), rest.to_owned()].map(Block::Line);
        [Block::Heading("What to do".to_owned())]
            .into_iter()
            .chain(actions)
            .chain(conclusion)
            .collect()
    }

    fn applied(&self) -> Vec<Block> {
        let heading = "What you have changed (no proof, since the work differs too)";
        let lines = self.applied.iter().flat_map(Outcome::lines).map(Block::Line);
        (!self.applied.is_empty())
            .then(|| Block::Heading(heading.to_owned()))
            .into_iter()
            .chain(lines)
            .collect()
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
        let prices = self.prices_date.filter(|_| self.total_usd.is_some()).map(|date| {
            format!("These are list prices (of {date}). If a subscription paid for the work, go by the shares.")
        });
        let charged = (self.report.sums.turns.bill.charged > 0.0).then(|| {
            "Where a gateway gave its own cost, that is taken instead of any price.".to_owned()
        });
        (prices
            .into_iter()
            .chain(charged)
            .chain(self.report.of_definitions())
            .chain(self.left_out()))
        .chain(self.report.of_estimates())
        .chain(self.report.of_implausible_turns())
        .chain(unpriced)
        .chain(self.report.of_unpriced_models())
        .collect()
    }
}

/// The first few in one line, or `None` if there are none.
fn listed(title: &str, entries: &[Entry]) -> Option<Block> {
    let more = entries.len().checked_sub(DEAREST_SHOWN).filter(|more| *more > 0);
    let shown =
        entries.iter().take(DEAREST_SHOWN).map(|it| format!("{} {}", it.name, dollars(it.usd)));
    let all = Vec::from_iter(shown.chain(more.map(|more| format!("{more} more"))));
    (!all.is_empty()).then(|| Block::Line(format!("{title}: {}", all.join("; "))))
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
