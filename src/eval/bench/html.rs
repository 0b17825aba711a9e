//! Results as one HTML file, with charts in SVG and no script.

use super::{Results, Run, ScenarioResult};
use crate::plumbing::page;
use crate::plumbing::table::{Cell, Table};
use crate::plumbing::text::{counted, dollars, grouped, html};

const CONVERSATIONS_SHOWN: usize = 5;
const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 200.0;
const LEFT: f64 = 72.0;
const TOP: f64 = 10.0;
const MODES: [&str; 6] = ["always-on", "deferred", "search", "code", "auto", "config"];

impl Results {
    pub fn html(&self) -> String {
        let mut shown = Vec::from_iter(&self.scenarios);
        let is_of_ledger = shown.len() > 1 && shown.iter().all(|it| it.modelled);
        let overview = if is_of_ledger { self.overview() } else { String::new() };
        if is_of_ledger {
            let bill = |it: &ScenarioResult| it.runs.first().map_or(0.0, Run::bill);
            shown.sort_by(|one, other| bill(other).total_cmp(&bill(one)));
            shown.truncate(CONVERSATIONS_SHOWN);
        }
        let sections: String = shown.into_iter().map(section).collect();
        let body = format!("{overview}{sections}<p>{}</p>\n", html(&self.method()));
        page::standalone("ctxtax bench", "Always-on against the lean modes", &body)
    }

    /// Each mode over all of a ledger's conversations.
    fn overview(&self) -> String {
        let row = |(place, first): (usize, &Run)| {
            let runs = || self.scenarios.iter().filter_map(|it| it.runs.get(place));
            let bill: Option<f64> = runs().map(|run| run.bill_usd).sum();
            let wins =
                self.scenarios.iter().filter(|it| it.best == Some(first.label())).count() as u64;
            [
                Cell::Text(first.label()),
                runs().map(|run| run.turns).sum::<u64>().into(),
                Cell::Figure(bill.map_or("no price".to_owned(), dollars)),
                runs().map(|run| run.cumulative).sum::<u64>().into(),
                wins.into(),
            ]
        };
        let rows = self.scenarios.iter().take(1).flat_map(|it| it.runs.iter().enumerate()).map(row);
        format!(
            "<section><h2>All {}</h2><div class=\"scroll\">{}</div><p>The dearest follow, {CONVERSATIONS_SHOWN} at most. <code>--json</code> has them all.</p></section>\n",
            counted(self.scenarios.len() as u64, "conversation"),
            Table::new(["mode", "turns", "bill", "cumulative tax", "cheapest in"], rows).html()
        )
    }
}

fn section(scenario: &ScenarioResult) -> String {
    let running = |run: &Run| {
        run.per_turn
            .iter()
            .scan(0, |sum, tax| Some(*sum + tax).inspect(|total| *sum = *total))
            .collect()
    };
    let key = |run: &Run| {
        format!(
            "<li><svg width=\"28\" height=\"8\"><path class=\"{}\" d=\"M0 4H28\"/></svg> {}</li>",
            class(run),
            html(&run.label())
        )
    };
    let remarks: String =
        scenario.remarks().iter().map(|remark| format!("<p>{}</p>", html(remark))).collect();
    if let Some(tasks) = scenario.tasks_table() {
        let [title, answer] = [scenario.title(), scenario.opening()].map(|it| html(&it));
        let [modes, tasks] = [scenario.table(), tasks]
            .map(|it| format!("<div class=\"scroll\">{}</div>", it.html()));
        return format!(
            "<section><h2>{title}</h2><p>{answer}</p>{modes}{remarks}<h3>Runs that passed, by task</h3>{tasks}</section>\n"
        );
    }
    format!(
        "<section><h2>{}</h2><p>{}</p><div class=\"charts\">{}{}</div><ul>{}</ul><div class=\"scroll\">{}</div>{remarks}</section>\n",
        html(&scenario.title()),
        html(&scenario.about),
        chart("Tax of each turn", &scenario.runs, |run| run.per_turn.clone()),
        chart("Cumulative tax", &scenario.runs, running),
        scenario.runs.iter().map(key).collect::<String>(),
        scenario.table().html()
    )
}

fn class(run: &Run) -> String {
    format!(
        "line mode{}{}",
        MODES
            .iter()
            .position(|mode| *mode == run.mode && !run.skills_in_prompt)
            .unwrap_or(MODES.len() - 1),
        if run.filter { " filtered" } else { "" }
    )
}

fn chart(title: &str, runs: &[Run], series: impl Fn(&Run) -> Vec<u64>) -> String {
    let all: Vec<_> = runs.iter().map(series).collect();
    let highest = all.iter().flatten().copied().max().unwrap_or(0).max(4);
    let magnitude = 10u64.pow(highest.ilog10()).div_ceil(10);
    let top = highest.div_ceil(4 * magnitude) * 4 * magnitude;
    let last_turn = all.iter().map(Vec::len).max().unwrap_or(0).max(2);
    let x = |turn: usize| LEFT + WIDTH * (turn - 1) as f64 / (last_turn - 1) as f64;
    let y = |tokens: u64| TOP + HEIGHT * (1.0 - tokens as f64 / top as f64);
    let level = |tokens: u64| {
        format!(
            "<path class=\"grid\" d=\"M{LEFT} {0:.1}h{WIDTH}\"/><text x=\"{1}\" y=\"{0:.1}\" dy=\"4\" text-anchor=\"end\">{2}</text>",
            y(tokens),
            LEFT - 6.0,
            grouped(tokens)
        )
    };
    let tick = |turn: usize| {
        format!(
            "<text x=\"{:.1}\" y=\"{}\" text-anchor=\"middle\">{turn}</text>",
            x(turn),
            TOP + HEIGHT + 16.0
        )
    };
    let line = |(run, values): (&Run, &Vec<u64>)| {
        let points: Vec<_> = (1..)
            .zip(values)
            .map(|(turn, tokens)| format!("{:.1},{:.1}", x(turn), y(*tokens)))
            .collect();
        format!(
            "<polyline class=\"{}\" points=\"{}\"><title>{}</title></polyline>",
            class(run),
            points.join(" "),
            html(&run.label())
        )
    };
    let levels = (0..=4).map(|quarter| level(top / 4 * quarter));
    let parts: String = levels
        .chain((1..=last_turn).step_by(last_turn.div_ceil(10)).map(tick))
        .chain(runs.iter().zip(&all).rev().map(line))
        .collect();
    format!(
        "<figure><figcaption>{title}, in tokens by turn</figcaption><svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"{title}\">{parts}</svg></figure>",
        LEFT + WIDTH + 14.0,
        TOP + HEIGHT + 22.0
    )
}
