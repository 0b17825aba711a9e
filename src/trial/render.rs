//! A trial's results as text.

use std::fmt::{Display, Formatter, Result};

use super::{ArmResults, Measure, Results};
use crate::plumbing::table::{Cell, Table};
use crate::plumbing::text::{counted, dollars, grouped, printable};
use crate::trial::change::{FEWEST_UNITS, SMALLEST_SOUGHT, Verdict};

fn signed(change: f64) -> String {
    format!("{:+.1}%", change * 100.0)
}

fn money(usd: Option<f64>) -> String {
    usd.map_or("no price".to_owned(), dollars)
}

impl Results {
    pub(super) fn sentences(&self) -> Vec<String> {
        let ([control, changed], change) = (&self.arms, self.change);
        let verdict = match self.verdict {
            Verdict::Saves => format!("Verdict: {} saves.", changed.name),
            Verdict::Costs => format!("Verdict: {} costs more.", changed.name),
            Verdict::Undecided => "Verdict: undecided.".to_owned(),
        };
        let estimate = match change.estimate.zip(change.high) {
            Some((estimate, high)) => format!(
                "Against {}, it changes the whole bill of a start by {} (from {} to {}, with 95% confidence however often you look).",
                control.name,
                signed(estimate),
                signed(change.low),
                signed(high)
            ),
            None => format!(
                "Each arm needs {FEWEST_UNITS} starts with a bill before there is an interval."
            ),
        };
        let needs = self.needs.as_ref().map(|it| {
            let aim = match change.estimate.map(f64::abs) {
                Some(size) if size >= SMALLEST_SOUGHT => {
                    "If the change is as it looks now, a verdict needs about".to_owned()
                }
                Some(_) => {
                    format!("Finding a change of {}% would need about", SMALLEST_SOUGHT * 100.0)
                }
                None => "It needs at least".to_owned(),
            };
            let days = it.days.map(|days| format!(", or {} at this pace", counted(days, "day")));
            format!(
                "{aim} {} ({}{}).",
                counted(it.starts, "more start"),
                counted(it.conversations, "conversation"),
                days.unwrap_or_default()
            )
        });
        let unpriced = control.unpriced_turns + changed.unpriced_turns;
        let measure = match (self.measure, unpriced) {
            (Measure::Usd, 0) => None,
            (Measure::Usd, _) => Some(format!(
                "That leaves out {} without a price, under 1% of the tokens.",
                counted(unpriced, "turn")
            )),
            (Measure::WeightedTokens, 0) => {
                Some("Every price is 0, so the arms are compared in weighted tokens.".to_owned())
            }
            (Measure::WeightedTokens, _) => Some(format!(
                "With {} unpriced, the arms are compared in weighted tokens. `ctxtax report` says how to add the prices.",
                counted(unpriced, "turn")
            )),
        };
        let caveat = "A cheaper arm is not thereby as good at the task. This measures the bill, and not the work.".to_owned();
        [verdict, estimate].into_iter().chain(needs).chain(measure).chain([caveat]).collect()
    }

    fn table(&self) -> Table {
        let row = |it: &ArmResults| {
            [
                Cell::from(&it.name),
                it.starts.into(),
                it.conversations.into(),
                it.turns.into(),
                Cell::Figure(money(it.total_usd)),
                Cell::Figure(money(it.total_usd.map(|usd| usd / it.starts.max(1) as f64))),
                Cell::Figure(money(it.usd)),
                it.tool_errors.into(),
                Cell::Figure(format!("{} of {}", grouped(it.read_whole), grouped(it.held))),
                it.lost_caches.into(),
            ]
        };
        let header = [
            "arm",
            "starts",
            "conversations",
            "turns",
            "bill",
            "a start",
            "tax",
            "tool errors",
            "held, read whole",
            "lost caches",
        ];
        Table::new(header, self.arms.iter().map(row))
    }
}

impl Display for Results {
    fn fmt(&self, out: &mut Formatter) -> Result {
        writeln!(
            out,
            "Trial {}, from {} to {}\n\n{}",
            printable(&self.name),
            self.since,
            self.until,
            self.table()
        )?;
        self.summary
            .iter()
            .chain(&self.warnings)
            .try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        let idle: u64 = self.arms.iter().map(|arm| arm.assigned_starts - arm.starts).sum();
        if idle > 0 || !self.unassigned.is_empty() {
            writeln!(out, "\nLeft out")?;
        }
        if idle > 0 {
            writeln!(out, " {} without an observed or logged turn.", counted(idle, "start"))?;
        }
        self.unassigned.iter().try_for_each(|it| {
            let (conversations, turns) =
                (counted(it.conversations, "conversation"), counted(it.turns, "turn"));
            let ids = if it.ids.is_empty() {
                String::new()
            } else {
                format!(" The dearest: {}.", it.ids.join(", "))
            };
            writeln!(
                out,
                " {conversations} ({turns}, {}): {}.{}",
                money(it.total_usd),
                it.description,
                printable(&ids)
            )
        })
    }
}
