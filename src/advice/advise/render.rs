//! Advice as text.

use std::collections::BTreeSet;
use std::fmt::{Display, Formatter, Result};

use super::search::{Alternative, LEAST_SAVING};
use super::{Advice, ConfigChange, Finding, size};
use crate::account::Conversation;
use crate::plumbing::table::{Cell, Table};
use crate::plumbing::text::{counted, dollars, grouped, printable};
use crate::settings::config::Mode;

/// A finding that saves a smaller share of the bill is not printed.
const LEAST_SHOWN: f64 = 0.001;
const MOST_SHOWN: usize = 12;

impl Display for Advice {
    fn fmt(&self, out: &mut Formatter) -> Result {
        self.write_basis(out)?;
        writeln!(out, "\n{:>10} {:>11}  What each change saves by itself", "bill", "tax")?;
        let bill = self.plan.served.cost.bill();
        let matters = |it: &&Finding| {
            it.saves.is_none_or(|saves| saves <= 0.0 || saves >= bill * LEAST_SHOWN)
        };
        let shown = Vec::from_iter(self.findings.iter().filter(matters).take(MOST_SHOWN));
        shown.iter().try_for_each(|finding| finding.fmt(out))?;
        if shown.len() < self.findings.len() {
            writeln!(
                out,
                "{:24}--json also has {}.",
                "",
                counted((self.findings.len() - shown.len()) as u64, "smaller finding")
            )?;
        }
        writeln!(
            out,
            "\nEach mode for all servers, cheapest first\n{}",
            self.alternatives_table()
        )?;
        self.write_plan(out)?;
        for score in &self.scorecard {
            let answer =
                score.passed.map_or("Unknown", |has_passed| if has_passed { "Yes" } else { "No" });
            writeln!(out, "{:<33} {answer}: {}.", score.question, score.detail)?;
        }
        Ok(())
    }
}

impl Advice {
    /// Only what a server's author can change.
    pub fn for_author(&self) -> String {
        let own = Vec::from_iter(
            self.findings
                .iter()
                .filter(|it| it.fixed_in == "server" || it.kind == size::UNREFERENCED),
        );
        let findings = match own.len() {
            0 => "No definition is larger than it need be, as far as ctxtax can tell.\n".to_owned(),
            _ => format!(
                "{:>10} {:>11}  What each change saves over {}\n{}",
                "bill",
                "tax",
                counted(self.turns, "turn"),
                String::from_iter(own.iter().map(ToString::to_string))
            ),
        };
        let rows = self.largest.iter().map(|it| {
            [
                Cell::from(&it.tool),
                it.cost.tokens.into(),
                it.cost.description.into(),
                it.cost.schema.into(),
            ]
        });
        format!(
            "{findings}\nThe largest definitions, in {} tokens a turn\n{}",
            self.tokenizer,
            Table::new(["tool", "tokens", "description", "schema"], rows)
        )
    }

    fn write_basis(&self, out: &mut Formatter) -> Result {
        let (turns, conversations) =
            (counted(self.turns, "turn"), counted(self.conversations, "conversation"));
        let basis = match self.basis {
            "ledger" => format!("{turns} in {conversations} on record"),
            _ => format!(
                "an assumed conversation of {turns} with four tools, as the ledger has none with these servers"
            ),
        };
        writeln!(out, "Modelled over {basis}, in {} tokens.", self.tokenizer)?;
        if self.left_out > 0 {
            let count = counted(self.left_out, "conversation");
            writeln!(
                out,
                "That leaves out {count}: of other hosts or servers, without a known tool or a price, or not among the latest."
            )?;
        }
        let listed = |models: &BTreeSet<String>| {
            printable(&Vec::from_iter(models.iter().cloned()).join(", "))
        };
        match self.plan.bill_before_usd {
            Some(_) => write!(out, "Bills are at the prices of {}", listed(&self.models))?,
            None => write!(
                out,
                "Bills are in weighted tokens, for want of a price for {}",
                listed(if self.unpriced_models.is_empty() {
                    &self.models
                } else {
                    &self.unpriced_models
                })
            )?,
        }
        writeln!(out, ". Turns that were not observed assume {}.", self.assumed)?;
        if self.without_facts > 0 && self.basis == "ledger" {
            let count = counted(self.without_facts, "conversation");
            writeln!(out, "For {count}, {}.", Conversation::WITHOUT_FACTS)?;
        }
        Ok(())
    }

    fn alternatives_table(&self) -> Table {
        let row = |Alternative { mode, filter, total }: &Alternative| {
            [
                Cell::Text(format!("{}{}", mode.name(), if *filter { " --filter" } else { "" })),
                Cell::Figure(total.cost.bill_text()),
                total.cumulative.into(),
                total.turns.into(),
            ]
        };
        Table::new(["mode", "bill", "tax", "turns"], self.alternatives.iter().map(row))
    }

    fn write_plan(&self, out: &mut Formatter) -> Result {
        let (served, total, settings) = (self.plan.served, self.plan.total, &self.plan.settings);
        if self.plan.changes_nothing {
            return writeln!(
                out,
                "The advice is to change nothing: no plan lowers the bill by {}% or more against the present one ({settings}).\nThe bill was {}, with a tax of {} tokens in {}.\n",
                LEAST_SAVING * 100.0,
                served.cost.bill_text(),
                grouped(served.cumulative),
                counted(served.turns, "turn")
            );
        }
        writeln!(
            out,
            "Together ({settings}):\na bill of {} instead of {} ({}), with a tax of {} tokens instead of {}, in {} instead of {}.",
            total.cost.bill_text(),
            served.cost.bill_text(),
            total.cost.beside(served.cost).unwrap_or_default(),
            grouped(total.cumulative),
            grouped(served.cumulative),
            counted(total.turns, "turn"),
            grouped(served.turns)
        )?;
        if settings.mode == Mode::Code {
            writeln!(
                out,
                "Code mode comes with the filter even where that costs a little, because a script can return anything."
            )?;
        }
        writeln!(
            out,
            "{}",
            if self.is_applied { "The config has those settings already.\n" } else { "" }
        )
    }
}

impl Display for ConfigChange {
    fn fmt(&self, out: &mut Formatter) -> Result {
        write!(out, "mode = \"{}\"", self.mode.name())?;
        for (server, mode) in &self.modes {
            write!(out, ", {} for {}", mode.name(), printable(server))?;
        }
        write!(out, ", filter = {}", self.filter)?;
        self.budget.iter().try_for_each(|budget| write!(out, ", budget = {budget}"))?;
        write!(out, ", compact = {}", self.compact)?;
        for (tools, what) in [(&self.pinned, "pinned"), (&self.disabled, "disabled")] {
            if tools.count() > 0 {
                write!(out, ", {} more {what}", tools.count())?;
            }
        }
        Ok(())
    }
}

impl Display for Finding {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let bill = self.saves_usd.filter(|usd| *usd != 0.0).map_or("-".to_owned(), dollars);
        let tax = if self.saving > 0 { grouped(self.saving) } else { "-".to_owned() };
        let server = self.server.as_ref().map(|server| format!("{server}: ")).unwrap_or_default();
        let mark = if self.suggestion { "(a suggestion) " } else { "" };
        let change = printable(&format!("{server}{mark}{}.", self.change));
        writeln!(out, "{bill:>10} {tax:>11}  {change}\n{:24}{}", "", printable(&self.evidence))
    }
}
