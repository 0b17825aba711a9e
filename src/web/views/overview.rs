//! The bill of a period: its parts, its trend, and who and what it is for.

use anyhow::Result;
use serde_json::{Value, json};

use super::{conversation, with};
use crate::ledger::store::Ledger;
use crate::plumbing::text::counted;
use crate::query::{Frame, Gaps, Order, Report};
use crate::web::keeper::Visit;
use crate::web::question::{NAMES, Question};

const ROWS: usize = 100;
const CONVERSATIONS: usize = 5;

pub fn overview(visit: &mut Visit, question: &Question, context_window: u64) -> Result<Value> {
    let (outlook, team) = (visit.outlook, question.team.as_deref());
    let (selection, pushers, tokenizer) =
        (visit.selection(team), visit.fact(Ledger::pushers)?, visit.tokenizer()?);
    let mut gaps = Some(visit.fact(|ledger| Gaps::read(ledger, &selection))?);
    let waiting = (visit.unsettled > 0).then(|| {
        format!(
            "The figures are too low for now: {} are still being settled.",
            counted(visit.unsettled, "event")
        )
    });
    visit.totals(team, |totals| {
        let (query, days) = (question.query(totals), question.days(totals));
        let mut attendance = outlook.attendance(&pushers, totals)?;
        attendance.retain(|it| it.is_in(&selection));
        // Without a first day, only the budgets of the last period are shown.
        let last = days.to.unwrap_or(days.today).min(days.today);
        let budgets = outlook.budgets(team, totals, &(days.from.unwrap_or(last).min(last)..=last))?;
        let whole = std::mem::replace(&mut totals.query, query.clone());
        let mut report = Report { gaps: gaps.take().unwrap_or_default(), ..Report::outline(totals, &selection)? };
        let mut by = json!({});
        for dimension in NAMES {
            let rows = totals.rows(&query, &[dimension])?;
            let first = rows.iter().take(ROWS).map(|row| with(row.share, json!({"name": row.name(0)})));
            by[dimension.name()] = json!({"count": rows.len(), "rows": Value::from_iter(first)});
        }
        let mut servers = std::mem::take(&mut report.by_server);
        servers.retain(|server| server.cumulative > 0);
        servers.sort_by(|one, other| other.usd.unwrap_or(0.0).total_cmp(&one.usd.unwrap_or(0.0)));
        let trend = totals.trend(&query, days, question.step())?;
        let facts = json!({
            "tokenizer": tokenizer,
            "turn_sources": report.turn_sources(),
            "context_window": context_window,
            "tools": report.tools,
            "is_empty": report.turns == 0 && waiting.is_none() && totals.total(&whole)?.turns == 0,
            "team": question.team,
            "is_limited": question.is_limited,
            "timezone": report.timezone,
            "today": days.today,
            "saving": report.saving,
            "turns_without_definitions": report.turns_without_definitions,
            "flame": Frame::of(&report.by_part),
            "cache_losses": Value::from_iter(report.cache_losses.iter().map(|it| json!({"why": it.kind.to_string(), "usd": it.usd}))),
            "change": trend.compared.as_ref().map(|days| totals.change(&query, days)).transpose()?,
            "trend": trend,
            "by": by,
            "servers": {"count": servers.len(), "rows": servers[..servers.len().min(ROWS)]},
            "dearest": Value::from_iter(totals.conversations(&query, Order::Dearest, CONVERSATIONS)?.iter().map(conversation::summary)),
            "budgets": budgets,
            "pushers": {"count": attendance.len(), "silent": Vec::from_iter(attendance.iter().filter(|it| it.silent))},
            "warnings": Vec::from_iter(waiting.clone().into_iter().chain(report.of_unpriced_models())),
            "notes": report.of_quality(),
        });
        Ok(with(report.sums.amount.share(), facts))
    })
}

/// The change and the trend of each name in the overview's tables. They take as long again, so the page asks for them apart.
pub fn courses(visit: &mut Visit, question: &Question) -> Result<Value> {
    visit.totals(question.team.as_deref(), |totals| {
        let (query, mut by) = (question.query(totals), json!({}));
        let trend = totals.trend(&query, question.days(totals), question.step())?;
        for dimension in NAMES {
            let mut all = totals.courses(&query, dimension, &trend)?;
            all.truncate(ROWS);
            by[dimension.name()] = json!(all);
        }
        Ok(by)
    })
}
