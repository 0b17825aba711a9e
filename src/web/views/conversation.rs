//! One conversation turn by turn, with what made it dear.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::with;
use crate::account::Turn;
use crate::ledger::sql::Line;
use crate::query::{self, Amount, ConversationKey, ConversationReport, Dimension, Order, Query};
use crate::web::keeper::Visit;
use crate::web::question::Question;

const LISTED: usize = 100;
/// A longer conversation has a bar for one turn of each stretch, since a mean would hide a jump.
const MOST_BARS: usize = 120;
/// Its place among a turn's parts.
const NEW_RESULTS: usize = 2;
const MOST_CAUSES: usize = 10;

#[derive(Serialize)]
struct TurnView<'a> {
    turn: usize,
    started: String,
    model: Option<&'a str>,
    /// Definitions, carried results, new results, discovery and skills. They sum to the turn's tax.
    parts: [u64; 5],
    usd: Option<f64>,
    total_usd: Option<f64>,
    /// These two are over the turns so far.
    cumulative: u64,
    always_on: u64,
    causes: Vec<Cause>,
}

/// Something that a turn was the first to pay for.
#[derive(Clone, Serialize)]
struct Cause {
    turn: usize,
    what: String,
    tokens: u64,
    /// How many turns paid for those, and what that cost in all.
    turns: u64,
    usd: Option<f64>,
}

/// What a token costs from one turn on, until the history is compacted.
#[derive(Clone, Copy, Default)]
struct Carrying {
    turns: u64,
    usd: Option<f64>,
}

/// The first of the list, unless the question names another.
pub fn conversation(visit: &mut Visit, question: &Question) -> Result<Value> {
    let order =
        if question.get("order") == Some("latest") { Order::Latest } else { Order::Dearest };
    let (first, chosen, is_empty) = visit.totals(question.team.as_deref(), |totals| {
        let first = totals.conversations(&question.query(totals), order, LISTED)?;
        let whole = totals.query.clone();
        let query = match question.get("id") {
            // Two users may have given their conversations the same name.
            Some(id) => Query { conversation: Some(id.to_owned()), ..whole.clone() }
                .with(Dimension::User, question.get("of")),
            None => Query {
                ids: Some(first.iter().take(1).map(|it| it.key.id).collect()),
                ..whole.clone()
            },
        };
        let chosen = totals.conversations(&query, Order::Latest, 1)?.pop();
        let is_empty = first.is_empty() && totals.total(&whole)?.turns == 0;
        Ok((first, chosen, is_empty))
    })?;
    let selection = visit.selection(question.team.as_deref());
    let rows = Vec::from_iter(chosen.iter().map(|it| it.key.clone()));
    // It may have been pruned since.
    let read: Option<Arc<ConversationReport>> =
        visit.fact(|ledger| query::list(ledger, &selection, Some(rows)))?.pop();
    let turns = read.as_ref().map(|it| turn_views(&it.booked.turns)).unwrap_or_default();
    let width = turns.len().div_ceil(MOST_BARS).max(1);
    let bars = turns.chunks(width).filter_map(|some| {
        some.iter().max_by_key(|it| (it.parts[NEW_RESULTS], it.parts.iter().sum::<u64>()))
    });
    let dearest = turns.chunks(width).filter_map(|some| {
        some.iter().max_by(|one, other| {
            one.total_usd.unwrap_or(0.0).total_cmp(&other.total_usd.unwrap_or(0.0))
        })
    });
    let mut causes: Vec<_> = turns.iter().flat_map(|turn| &turn.causes).collect();
    causes.sort_by(|one, other| {
        other
            .usd
            .unwrap_or(0.0)
            .total_cmp(&one.usd.unwrap_or(0.0))
            .then((other.tokens * other.turns).cmp(&(one.tokens * one.turns)))
    });
    let asked =
        question.get("turn").and_then(|it| turns.get(it.parse::<usize>().ok()?.checked_sub(1)?));
    Ok(json!({
        "tokenizer": visit.tokenizer()?,
        "timezone": selection.zone.name,
        "is_empty": is_empty,
        "is_limited": question.is_limited,
        "recent": Value::from_iter(first.iter().map(summary)),
        "chosen": chosen.as_ref().filter(|_| read.is_some()).map(summary),
        "calls": read.as_ref().map(|it| it.calls),
        "bars": Vec::from_iter(bars),
        "bill_bars": Vec::from_iter(dearest),
        "causes": causes[..causes.len().min(MOST_CAUSES)],
        "turn": asked,
    }))
}

pub(super) fn summary(Line { key, sums }: &Line<ConversationKey, Amount>) -> Value {
    let facts = json!({
        "id": key.name, "host": key.host, "mode": key.mode, "started": key.started.to_rfc3339(),
        "turn_source": key.turn_source, "team": key.team, "user": key.user_name, "project": key.project,
    });
    with(sums.share(), facts)
}

fn turn_views(turns: &[Turn]) -> Vec<TurnView<'_>> {
    let (carrying, mut history, mut cumulative, mut always_on) = (carrying(turns), 0, 0, 0);
    let view = |(place, turn): (usize, &'_ Turn)| {
        (cumulative, always_on) = (cumulative + turn.tax, always_on + turn.always_on);
        TurnView {
            turn: place + 1,
            started: turn.at.unwrap_or_default().to_rfc3339(),
            model: turns[place].request.model.as_deref(),
            parts: parts(turn, &mut history),
            usd: turn.usd,
            total_usd: turn.total_usd,
            cumulative,
            always_on,
            causes: causes(&turns[..=place], carrying[place]),
        }
    };
    turns.iter().enumerate().map(view).collect()
}

fn parts(turn: &Turn, history_before: &mut u64) -> [u64; 5] {
    let [definitions, instructions, arguments, results, skills] = turn.by_kind();
    let discovery = turn.discovery.min(arguments + results);
    let history = arguments + results - discovery;
    let new = history.saturating_sub(std::mem::replace(history_before, history));
    [definitions + instructions, history - new, new, discovery, skills]
}

fn carrying(turns: &[Turn]) -> Vec<Carrying> {
    let (mut all, mut later) = (vec![Carrying::default(); turns.len()], Carrying::default());
    for (place, turn) in turns.iter().enumerate().rev() {
        let own = turn.usd.map(|usd| usd / turn.tax.max(1) as f64);
        all[place] =
            Carrying { turns: later.turns + 1, usd: own.map(|usd| usd + later.usd.unwrap_or(0.0)) };
        let was_compacted = turn.observed.as_ref().is_some_and(|it| it.compacted);
        later = if was_compacted { Carrying::default() } else { all[place] };
    }
    all
}

/// Those of the last of these turns.
fn causes(turns: &[Turn], carrying: Carrying) -> Vec<Cause> {
    let Some((turn, earlier)) = turns.split_last() else { return Vec::new() };
    let carried = |what: String, tokens: u64| Cause {
        turn: turns.len(),
        what,
        tokens,
        turns: carrying.turns,
        usd: carrying.usd.map(|usd| usd * tokens as f64),
    };
    let listed = |turn: &Turn| turn.definitions + turn.instructions;
    let list = match earlier.last() {
        None => carried("The tools' definitions".to_owned(), listed(turn)),
        Some(before) => {
            carried("More definitions".to_owned(), listed(turn).saturating_sub(listed(before)))
        }
    };
    let scale = turn.scale.unwrap_or_default().texts;
    let calls = earlier.last().into_iter().flat_map(|before| &before.made).map(|call| {
        let tokens =
            ((call.record.arguments + call.record.delivered) as f64 * scale).round() as u64;
        carried(format!("{} of {}", call.target.label(), call.target.server), tokens)
    });
    let lost = turn.cache_loss.iter().map(|loss| Cause {
        turns: 1,
        usd: loss.usd,
        ..carried(format!("A lost cache: {}", loss.kind), loss.tokens)
    });
    let mut all: Vec<_> =
        lost.chain([list]).chain(calls).filter(|cause| cause.tokens > 0).collect();
    all.sort_by_key(|cause| std::cmp::Reverse(cause.tokens));
    all.truncate(MOST_CAUSES);
    all
}
