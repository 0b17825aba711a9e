//! The bill of a period: its trend, and who and what it is for.

use std::ops::RangeInclusive;

use anyhow::Result;
use jiff::ToSpan;
use serde_json::{Value, json};

use super::{conversation, with};
use crate::ledger::store::Ledger;
use crate::plumbing::calendar::{Date, Period, day_after};
use crate::plumbing::text::counted;
use crate::plumbing::time::Timestamp;
use crate::query::{Amount, Dimension, Gaps, Order, Query, Report, Totals};
use crate::web::keeper::Visit;
use crate::web::question::{NAMES, Question};

const ROWS: usize = 100;
const CONVERSATIONS: usize = 5;
/// By default, the trend has the shortest step that gives no more bars than this.
const USUAL_BARS: usize = 45;
const MOST_BARS: usize = 400;

pub fn overview(visit: &mut Visit, question: &Question, context_window: u64) -> Result<Value> {
    let (outlook, team) = (visit.outlook, question.team.as_deref());
    let (selection, pushers, tokenizer) =
        (visit.selection(team), visit.fact(Ledger::pushers)?, visit.tokenizer()?);
    let mut gaps = Some(visit.fact(|ledger| Gaps::read(ledger, &selection))?);
    let today = Timestamp::now().day_in(&selection.zone);
    let waiting = (visit.unsettled > 0).then(|| {
        format!(
            "The figures are too low for now: {} are still being settled.",
            counted(visit.unsettled, "event")
        )
    });
    visit.totals(team, |totals| {
        let report = Report { gaps: gaps.take().unwrap_or_default(), ..Report::outline(totals, &selection)? };
        let query = question.query(totals);
        let mut by = json!({});
        for dimension in NAMES {
            let rows = totals.rows(&query, &[dimension])?;
            let first = rows.iter().take(ROWS).map(|row| with(row.share, json!({"name": row.name(0)})));
            by[dimension.name()] = json!({"count": rows.len(), "rows": Value::from_iter(first)});
        }
        let is_whole = query.names.len() == totals.query.names.len() && question.from.or(question.to).is_none();
        let mut servers = if is_whole { report.causes.by_server(true) } else { totals.causes(&query)?.by_server(true) };
        servers.retain(|server| server.cumulative > 0);
        servers.sort_by(|one, other| other.usd.unwrap_or(0.0).total_cmp(&one.usd.unwrap_or(0.0)));
        let mut attendance = outlook.attendance(&pushers, totals)?;
        attendance.retain(|it| it.is_in(&selection));
        // Without a first day, only the budgets of the last period are shown.
        let last = question.to.unwrap_or(today).min(today);
        let total = totals.total(&query)?;
        let facts = json!({
            "tokenizer": tokenizer,
            "turn_sources": report.turn_sources(),
            "context_window": context_window,
            "tools": report.tools,
            "is_empty": report.turns == 0 && waiting.is_none(),
            "team": question.team,
            "is_limited": question.is_limited,
            "timezone": report.timezone,
            "today": today,
            "saving": total.always_on.cast_signed().saturating_sub_unsigned(total.cumulative),
            "before": before(question).map(|days| totals.total(&query.in_days(&days, &selection.zone))).transpose()?,
            "trend": trend(totals, &query, question, today)?,
            "by": by,
            "servers": {"count": servers.len(), "rows": servers[..servers.len().min(ROWS)]},
            "dearest": Value::from_iter(totals.conversations(&query, Order::Dearest, CONVERSATIONS)?.iter().map(conversation::summary)),
            "budgets": outlook.budgets(team, totals, &(question.from.unwrap_or(last).min(last)..=last))?,
            "pushers": {"count": attendance.len(), "silent": Vec::from_iter(attendance.iter().filter(|it| it.silent))},
            "notes": Vec::from_iter(waiting.clone().into_iter().chain(report.of_quality())),
            "unpriced_models": report.unpriced_models,
        });
        Ok(with(total, facts))
    })
}

/// As many days as the question has, just before them.
fn before(question: &Question) -> Option<RangeInclusive<Date>> {
    let (from, to) = question.from.zip(question.to)?;
    let last = from.yesterday().ok()?;
    Some(last.saturating_sub(i64::from((to - from).get_days()).days())..=last)
}

/// A period without turns has a bar too, or a pause would not show.
fn trend(totals: &mut Totals, query: &Query, question: &Question, today: Date) -> Result<Value> {
    let days = totals.rows(query, &[Dimension::Time(Period::Day)])?;
    let dated = || days.iter().filter_map(|row| row.name(0).parse::<Date>().ok());
    let last = question
        .to
        .map(|to| to.min(today.max(dated().next_back().unwrap_or(today))))
        .or(dated().next_back());
    let Some((first, last)) = question.from.or(dated().next()).zip(last) else {
        return Ok(json!({"step": Period::Day, "bars": []}));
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
    let rows =
        if step == Period::Day { days } else { totals.rows(query, &[Dimension::Time(step)])? };
    let bar = |start: Date| {
        let row = rows.iter().find(|row| row.name(0) == step.label(start));
        let (from, to) = (
            start.max(question.from.unwrap_or(start)),
            step.last_day(start).min(question.to.unwrap_or(Date::MAX)),
        );
        with(
            row.map_or(Amount::default().share(), |row| row.share),
            json!({"name": step.label(start), "from": from, "to": to}),
        )
    };
    let mut bars: Vec<_> = starts(step).take(MOST_BARS).map(bar).collect();
    bars.reverse();
    Ok(json!({"step": step, "bars": bars}))
}
