//! One conversation turn by turn, with what made it dear.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::with;
use crate::account::Amount;
use crate::account::Turn;
use crate::ledger::sql::Place;
use crate::ledger::store::Ledger;
use crate::plumbing::time::Timestamp;
use crate::query::{
    Account, ConversationBill, ConversationReport, Excerpt, LossKind, Selection, Statement,
};
use crate::web::question::Question;
use crate::web::snapshot::Snapshot;

const LISTED: usize = 100;
/// A longer conversation has a bar for one turn of each stretch, since a mean would hide a jump.
const MOST_BARS: usize = 120;
/// Its place among a turn's parts.
const NEW_RESULTS: usize = 2;
const MOST_CAUSES: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Dearest,
    Latest,
}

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
pub fn conversation(snapshot: &Snapshot, question: &Question, ledger: &Place) -> Result<Value> {
    let (report, excerpt) = (snapshot.report(question.team.as_deref()), question.excerpt());
    let statement = &report.totals.statement;
    let order =
        if question.get("order") == Some("latest") { Order::Latest } else { Order::Dearest };
    let first = ranked(statement, &excerpt, order, LISTED);
    // Two users may have given their conversations the same name.
    let is_named = |bill: &&ConversationBill| {
        bill.id.as_deref() == question.get("id")
            && question.get("of").is_none_or(|it| bill.affiliation.user.as_deref() == Some(it))
    };
    let chosen = match question.get("id") {
        Some(_) => statement.0.iter().map(|bill| &**bill).rfind(is_named),
        None => first.first().map(|(bill, _)| *bill),
    };
    let read = chosen.map(|bill| turns_of(bill, snapshot, ledger)).transpose()?.flatten();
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
        "tokenizer": report.tokenizer,
        "timezone": report.timezone,
        "is_empty": report.turns == 0,
        "is_limited": question.is_limited,
        "recent": Value::from_iter(first.iter().map(|(bill, amount)| summary(bill, *amount))),
        "chosen": chosen.filter(|_| read.is_some()).map(|bill| summary(bill, Excerpt::default().amount_of(bill))),
        "calls": read.as_ref().map(|it| it.calls),
        "bars": Vec::from_iter(bars),
        "bill_bars": Vec::from_iter(dearest),
        "causes": causes[..causes.len().min(MOST_CAUSES)],
        "turn": asked,
    }))
}

/// With what each cost within the excerpt.
pub(super) fn listed(statement: &Statement, excerpt: &Excerpt, order: Order, most: usize) -> Value {
    ranked(statement, excerpt, order, most)
        .into_iter()
        .map(|(bill, amount)| summary(bill, amount))
        .collect()
}

fn ranked<'a>(
    statement: &'a Statement,
    excerpt: &Excerpt,
    order: Order,
    most: usize,
) -> Vec<(&'a ConversationBill, Amount)> {
    let unpruned = statement.0.iter().filter(|bill| bill.id.is_some());
    let mut all: Vec<_> = unpruned
        .map(|bill| (&**bill, excerpt.amount_of(bill)))
        .filter(|(_, amount)| amount.turns > 0)
        .collect();
    let rank = |(bill, amount): &(&ConversationBill, Amount)| {
        let size = (order == Order::Dearest)
            .then_some(((amount.total_usd * 1e9) as u64, amount.cumulative));
        std::cmp::Reverse((size, bill.started))
    };
    if all.len() > most {
        all.select_nth_unstable_by_key(most, rank);
        all.truncate(most);
    }
    all.sort_by_key(rank);
    all
}

fn summary(bill: &ConversationBill, amount: Amount) -> Value {
    let facts = json!({
        "id": bill.id, "host": bill.host, "mode": bill.mode, "started": bill.started.to_rfc3339(), "turn_source": bill.turn_source,
        "team": bill.affiliation.team, "user": bill.affiliation.user, "project": bill.affiliation.project,
    });
    with(amount.share(1), facts)
}

/// `None` if it has been pruned since the snapshot.
fn turns_of(
    bill: &ConversationBill,
    snapshot: &Snapshot,
    ledger: &Place,
) -> Result<Option<Arc<ConversationReport>>> {
    let is_it = |it: &&Arc<ConversationReport>| {
        Some(&it.id) == bill.id.as_ref()
            && *it.during.start() == bill.started
            && it.affiliation.user == bill.affiliation.user
            && it.affiliation.team == bill.affiliation.team
    };
    if let Some(kept) = snapshot.contents.latest.iter().find(is_it) {
        return Ok(Some(kept.clone()));
    }
    let selection = Selection {
        period: Some(bill.started..Timestamp(bill.ended.0 + 1)),
        conversation: bill.id.clone(),
        ..snapshot.outlook.selection.clone()
    };
    let account = Account::read(
        &mut Ledger::open(ledger)?,
        bill.book,
        &snapshot.whole.tokenizer,
        &selection,
    )?;
    Ok(account.listed().iter().find(is_it).cloned())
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
        ..carried(format!("A lost cache: {}", LossKind::of(loss)), loss.tokens)
    });
    let mut all: Vec<_> =
        lost.chain([list]).chain(calls).filter(|cause| cause.tokens > 0).collect();
    all.sort_by_key(|cause| std::cmp::Reverse(cause.tokens));
    all.truncate(MOST_CAUSES);
    all
}
