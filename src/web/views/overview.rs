//! The bill of a period: its trend, and who and what it is for.

use jiff::ToSpan;
use serde_json::{Value, json};

use super::conversation::{self, Order};
use super::with;
use crate::plumbing::calendar::{Date, Period, day_after};
use crate::plumbing::time::Timestamp;
use crate::query::{BudgetUse, Dimension, Excerpt, Label, Statement};
use crate::web::question::{NAMES, Question};
use crate::web::snapshot::Snapshot;

const ROWS: usize = 100;
const CONVERSATIONS: usize = 5;
/// By default, the trend has the shortest step that gives no more bars than this.
const USUAL_BARS: usize = 45;
const MOST_BARS: usize = 400;

pub fn overview(snapshot: &Snapshot, question: &Question, context_window: u64) -> Value {
    let (report, excerpt) = (snapshot.report(question.team.as_deref()), question.excerpt());
    let (statement, today) =
        (&report.sums, Timestamp::now().day_in(&snapshot.outlook.selection.zone));
    let by = |dimension: Dimension| {
        let rows = statement.rows(&excerpt, [dimension]);
        let first = rows
            .iter()
            .take(ROWS)
            .map(|row| with(row.share, json!({"name": dimension.text(row.labels[0])})));
        (dimension.name(), json!({"count": rows.len(), "rows": Value::from_iter(first)}))
    };
    let (servers, total) = (statement.by_server(&excerpt), statement.total(&excerpt));
    let facts = json!({
        "tokenizer": report.tokenizer,
        "turn_sources": report.totals.turn_sources(),
        "context_window": context_window,
        "tools": report.tools,
        "is_empty": report.turns == 0,
        "team": question.team,
        "is_limited": question.is_limited,
        "timezone": report.timezone,
        "today": today,
        "saving": total.always_on.cast_signed() - total.cumulative.cast_signed(),
        "before": before(question, &excerpt).map(|it| statement.total(&it)),
        "trend": trend(statement, &excerpt, question, today),
        "by": Value::from_iter(NAMES.map(by)),
        "servers": {"count": servers.len(), "rows": servers[..servers.len().min(ROWS)]},
        "dearest": conversation::listed(&report.totals.statement, &excerpt, Order::Dearest, CONVERSATIONS),
        "budgets": budgets(snapshot, question, &report.spending, today),
        "pushers": {"count": report.pushers.len(), "silent": Vec::from_iter(report.pushers.iter().filter(|it| it.silent))},
        "notes": report.of_quality(),
        "unpriced_models": report.unpriced_models,
    });
    with(total, facts)
}

/// Of the periods that the question touches. Without a first day, that is only the last.
fn budgets(
    snapshot: &Snapshot,
    question: &Question,
    statement: &Statement,
    today: Date,
) -> Vec<BudgetUse> {
    let last = question.to.unwrap_or(today).min(today);
    snapshot.outlook.budgets(
        question.team.as_deref(),
        statement,
        &(question.from.unwrap_or(last).min(last)..=last),
    )
}

/// As many days as the question has, just before them.
fn before(question: &Question, excerpt: &Excerpt) -> Option<Excerpt> {
    let (from, to) = question.from.zip(question.to)?;
    let last = from.yesterday().ok()?;
    Some(Excerpt {
        days: Some(last.saturating_sub(i64::from((to - from).get_days()).days())..=last),
        ..excerpt.clone()
    })
}

/// A period without turns has a bar too, or a pause would not show.
fn trend(statement: &Statement, excerpt: &Excerpt, question: &Question, today: Date) -> Value {
    let rows_by = |step| statement.rows(excerpt, [Dimension::Time(step)]);
    let days = rows_by(Period::Day);
    let dated = || {
        days.iter()
            .filter_map(|row| if let Label::Period(day) = row.labels[0] { Some(day) } else { None })
    };
    let last = question
        .to
        .map(|to| to.min(today.max(dated().next_back().unwrap_or(today))))
        .or(dated().next_back());
    let Some((first, last)) = question.from.or(dated().next()).zip(last) else {
        return json!({"step": Period::Day, "bars": []});
    };
    // The latest come first, so that it is the oldest that a limit leaves out.
    let starts = |step: Period| {
        let earlier = move |start: &Date| Some(step.first_day(start.yesterday().ok()?));
        std::iter::successors(Some(step.first_day(last)), earlier)
            .take_while(move |start| day_after(step.last_day(*start)) > first)
    };
    let fits = |step: Period, most: usize| starts(step).nth(most).is_none();
    let asked = Period::ALL
        .into_iter()
        .find(|it| Some(it.name()) == question.get("step") && fits(*it, MOST_BARS));
    let step =
        asked.or(Period::ALL.into_iter().find(|it| fits(*it, USUAL_BARS))).unwrap_or(Period::Month);
    let rows = if step == Period::Day { days } else { rows_by(step) };
    let bar = |start: Date| {
        let row = rows.iter().find(|row| row.labels[0] == Label::Period(start));
        let (from, to) = (
            start.max(question.from.unwrap_or(start)),
            step.last_day(start).min(question.to.unwrap_or(Date::MAX)),
        );
        with(
            row.map_or(Statement::default().total(excerpt), |row| row.share),
            json!({"name": step.label(start), "from": from, "to": to}),
        )
    };
    let mut bars: Vec<_> = starts(step).take(MOST_BARS).map(bar).collect();
    bars.reverse();
    json!({"step": step, "bars": bars})
}
