//! Results for the terminal, and as Markdown.

use std::fmt::{Display, Formatter, Result};

use super::{Results, Run, ScenarioResult, cheapest};
use crate::plumbing::table::{Cell, Table, markdown_text};
use crate::plumbing::text::{dollars, printable};

impl ScenarioResult {
    pub(super) fn table(&self) -> Table {
        if self.has_tasks() {
            return self.comparisons_table();
        }
        let money = |usd: Option<f64>| Cell::Figure(usd.map_or("no price".to_owned(), dollars));
        let row = |(place, run): (usize, &Run)| {
            let verdict =
                run.correct.map_or("not run", |is_correct| if is_correct { "yes" } else { "NO" });
            let is_compared = place > 0 && run.per_turn != self.runs[0].per_turn;
            [
                Cell::Text(run.label()),
                run.turns.into(),
                money(run.bill_usd),
                Cell::Figure(share(run, &self.runs[0])),
                run.per_turn.first().copied().unwrap_or(0).into(),
                run.peak.into(),
                run.cumulative.into(),
                money(run.cost.usd_cached),
                Cell::Figure(
                    run.break_even
                        .map_or("never".to_owned(), |turn| format!("turn {turn}"))
                        .repeat(usize::from(is_compared)),
                ),
                verdict.into(),
            ]
        };
        let header = [
            "mode",
            "turns",
            "bill",
            "of always-on",
            "first turn",
            "peak",
            "cumulative tax",
            "its cost",
            "breaks even",
            "correct",
        ];
        Table::new(header, self.runs.iter().enumerate().map(row))
    }

    /// The verdict, and what went wrong.
    pub(super) fn remarks(&self) -> Vec<String> {
        if self.has_tasks() {
            return self.remarks_on_tasks();
        }
        let verdict = match (cheapest(&self.runs), self.runs.first()) {
            (Some(best), Some(plain)) if best.label() != plain.label() => {
                format!("Smallest bill: {}, {} of always-on's.", best.label(), share(best, plain))
            }
            (Some(_), Some(plain)) if self.runs.iter().any(|run| run.bill() < plain.bill()) => {
                "Always-on wins here: the cheaper runs are wrong.".to_owned()
            }
            (Some(_), _) => "Always-on wins here: no other mode repays its lookups.".to_owned(),
            _ => "No run was correct.".to_owned(),
        };
        let is_false_economy = |run: &&Run| {
            run.cumulative < self.runs[0].cumulative && run.bill() > self.runs[0].bill()
        };
        let dearer: Vec<_> = self.runs.iter().filter(is_false_economy).map(Run::label).collect();
        let false_economies = (!dearer.is_empty())
            .then(|| format!("These cut the tax and raise the bill: {}.", dearer.join(", ")));
        let failures = self
            .runs
            .iter()
            .filter_map(|run| Some(format!("{} failed: {}", run.label(), run.failure.as_ref()?)));
        let paged = self.runs.iter().any(|run| run.read_whole > 0).then(|| {
            "Steps with a large result have no `js`, so filtered runs read all of it, page by page. Give them `js` for the part that is needed.".to_owned()
        });
        [verdict].into_iter().chain(false_economies).chain(paged).chain(failures).collect()
    }

    pub(super) fn title(&self) -> String {
        format!("{}{}", self.name, if self.modelled { " (modelled)" } else { "" })
    }
}

fn share(run: &Run, plain: &Run) -> String {
    format!("{:.1}%", 100.0 * run.bill() / plain.bill().max(f64::MIN_POSITIVE))
}

impl Results {
    pub(super) fn method(&self) -> String {
        let date = self.prices_date.as_deref().unwrap_or_default();
        if self.scenarios.iter().all(ScenarioResult::has_tasks) {
            let is_modelled =
                self.scenarios.iter().flat_map(|it| &it.runs).any(|run| run.is_bill_modelled);
            return match is_modelled {
                true => format!(
                    "Where no provider's usage was seen, the bill is modelled, with caching, {}, at {}'s prices of {date}. The real one needs --model-url, an agent that sends its requests to CTXTAX_MODEL_URL, and replies with usage.",
                    self.assumed, self.price_model
                ),
                false => format!("The bill is the provider's own usage, at the prices of {date}."),
            };
        }
        let has_price =
            self.scenarios.iter().flat_map(|it| &it.runs).any(|run| run.cost.usd.is_some());
        let money = match has_price {
            true => format!(
                "The bill is modelled, with caching, {}, at {}'s prices of {date}.",
                self.assumed, self.price_model
            ),
            false => format!("No price is known for {}; see --prices.", self.price_model),
        };
        format!(
            "Tokens are the tax in {}, net of lookups, previews and their turns. {money}",
            self.tokenizer
        )
    }

    pub fn markdown(&self) -> String {
        let section = |it: &ScenarioResult| {
            let remarks: Vec<_> = it.remarks().iter().map(|remark| markdown_text(remark)).collect();
            format!(
                "## {}\n\n{}\n\n{}\n{}\n\n{}",
                markdown_text(&it.title()),
                markdown_text(&it.opening()),
                it.table().markdown(),
                remarks.join("\n\n"),
                it.tasks_table().map(|table| table.markdown() + "\n").unwrap_or_default()
            )
        };
        self.scenarios.iter().map(section).collect::<String>()
            + &markdown_text(&self.method())
            + "\n"
    }
}

impl Display for Results {
    fn fmt(&self, out: &mut Formatter) -> Result {
        for scenario in &self.scenarios {
            write!(
                out,
                "{}. {}\n{}",
                printable(&scenario.title()),
                printable(&scenario.opening()),
                scenario.table()
            )?;
            scenario
                .remarks()
                .iter()
                .try_for_each(|remark| writeln!(out, " {}", printable(remark)))?;
            writeln!(out)?;
        }
        writeln!(out, "{}", printable(&self.method()))
    }
}
