//! The results of a real agent, in words and tables.

use indexmap::IndexSet;

use super::outcomes::{self, Comparison, Ending, Score, TaskOutcome};
use super::{Run, ScenarioResult};
use crate::plumbing::table::{Cell, Table};
use crate::plumbing::text::{counted, dollars, grouped, listed};
use crate::trial::change::Change;
use crate::trial::paired::Verdict;

/// The reports and `--json` have every task.
const FAILURES_SHOWN: usize = 5;

impl ScenarioResult {
    pub(super) fn has_tasks(&self) -> bool {
        self.runs.iter().any(|run| run.model.is_some())
    }

    fn compared(&self) -> impl Iterator<Item = (&Run, &Comparison)> {
        self.runs.iter().skip(1).zip(&self.comparisons)
    }

    /// The answer, if there are tasks, and otherwise what the scenario is about.
    pub(super) fn opening(&self) -> String {
        if !self.has_tasks() {
            return self.about.clone();
        }
        let sentence = |(verdict, words): (Verdict, &str)| {
            let labels = Vec::from_iter(
                self.compared()
                    .filter(|(_, it)| it.paired.verdict == verdict)
                    .map(|(run, _)| run.label()),
            );
            (!labels.is_empty()).then(|| format!("{words}: {}.", listed(&labels)))
        };
        let unfinished = self.unfinished.as_ref().map(|why| format!("Not finished, as {why}."));
        let is_futile =
            self.runs.iter().flat_map(|run| &run.tasks).all(|it| it.ending != Ending::Passed);
        let futile =
            is_futile.then(|| "No task passed in any mode; the failures below say why.".to_owned());
        let verdicts = [
            (Verdict::Better, "Better than always-on"),
            (Verdict::Worse, "Worse than always-on"),
            (Verdict::Undecided, "Undecided"),
        ];
        Vec::from_iter(
            unfinished.into_iter().chain(futile).chain(verdicts.into_iter().filter_map(sentence)),
        )
        .join(" ")
    }

    pub(super) fn comparisons_table(&self) -> Table {
        let row = |(place, run): (usize, &Run)| {
            let Score { successes, tasks, .. } = run.model.clone().unwrap_or_default();
            let paired = place.checked_sub(1).map(|place| self.comparisons[place].paired);
            let verdict = paired.map(|it| match it.tasks_needed {
                Some(more) => format!("undecided: needs about {}", counted(more, "more task")),
                None => it.verdict.name().to_owned(),
            });
            [
                Cell::Text(run.label()),
                Cell::Figure(format!("{successes}/{tasks}")),
                Cell::Figure(run.bill_usd.map_or("no price".to_owned(), dollars)),
                Cell::Figure(paired.map(|it| interval(it.success, "")).unwrap_or_default()),
                Cell::Figure(paired.map(|it| interval(it.bill, "%")).unwrap_or_default()),
                Cell::Text(verdict.unwrap_or_default()),
            ]
        };
        Table::new(
            ["mode", "passed", "bill", "success, in points", "change of bill", "verdict"],
            self.runs.iter().enumerate().map(row),
        )
    }

    pub(super) fn remarks_on_tasks(&self) -> Vec<String> {
        let with = |is_wanted: fn(Ending) -> bool| {
            Vec::from_iter(self.runs.iter().flat_map(|run| {
                run.tasks.iter().filter(move |it| is_wanted(it.ending)).map(move |it| (run, it))
            }))
        };
        let line = |(run, outcome): &(&Run, &TaskOutcome)| {
            format!(
                "{}, {}: {}",
                run.label(),
                outcome.task,
                outcome.reason.as_deref().unwrap_or_default()
            )
        };
        let failures = IndexSet::<_>::from_iter(
            with(|it| matches!(it, Ending::Failed | Ending::Capped)).iter().map(line),
        );
        let more = (failures.len() > FAILURES_SHOWN)
            .then(|| "--markdown, --html and --json have every task.".to_owned());
        let unanswered = with(|it| it == Ending::Endpoint);
        let of_endpoint = unanswered.first().map(|first| {
            format!("The endpoint failed {}, which are in no figure; the same command makes them again. The first: {}", counted(unanswered.len() as u64, "run"), line(first))
        });
        let unlike = self.runs.iter().skip(1).filter(|run| outcomes::are_billed_unlike(&run.tasks, &self.runs[0].tasks)).map(|run| {
            format!("The bills of {} and always-on are not compared, since some replies had no usage and are only modelled.", run.label())
        });
        let scores = || self.runs.iter().filter_map(|run| run.model.as_ref());
        let usage = Some(scores().map(|it| it.usage.input).sum::<u64>())
            .filter(|input| *input > 0)
            .map(|input| {
                format!(
                    "The provider counted {} input tokens in {}.",
                    grouped(input),
                    counted(scores().map(|it| it.requests).sum(), "request")
                )
            });
        let method = format!(
            "A bill is that of one pass through the tasks. Better means a surely lower bill, with success at most {:.0} points lower.",
            self.margin.unwrap_or_default() * 100.0
        );
        failures
            .into_iter()
            .take(FAILURES_SHOWN)
            .chain(more)
            .chain(of_endpoint)
            .chain(unlike)
            .chain(usage)
            .chain([method])
            .collect()
    }

    /// Each task's outcome by mode.
    pub(super) fn tasks_table(&self) -> Option<Table> {
        let names = IndexSet::<_>::from_iter(
            self.runs.iter().flat_map(|run| &run.tasks).map(|it| &it.task),
        );
        let table = Table::new(["task"], names.iter().map(|name| [Cell::from(*name)]));
        let with_run = |table: Table, run: &Run| {
            table.with_column(run.label(), |place| {
                let own =
                    Vec::from_iter(run.tasks.iter().filter(|it| it.task == *names[place]).cloned());
                let Score { successes, tasks, capped, endpoint_failures, .. } = Score::of(&own);
                let notes = [(capped, "capped"), (endpoint_failures, "unanswered")]
                    .into_iter()
                    .filter(|(count, _)| *count > 0);
                Cell::Text(notes.fold(format!("{successes}/{tasks}"), |cell, (count, word)| {
                    format!("{cell}, {count} {word}")
                }))
            })
        };
        (!names.is_empty()).then(|| self.runs.iter().fold(table, with_run))
    }
}

fn interval(Change { estimate, low, high, .. }: Change, unit: &str) -> String {
    let shown = |share: f64| format!("{:+.0}{unit}", (share * 100.0).round() + 0.0);
    estimate.map_or("unknown".to_owned(), |it| {
        format!(
            "{} ({} to {})",
            shown(it),
            shown(low),
            high.filter(|it| *it < 100.0).map_or("any".to_owned(), shown)
        )
    })
}
