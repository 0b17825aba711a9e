//! One conversation turn by turn, with what made it dear.

use anyhow::Result;
use serde_json::{Value, json};

use super::with;
use crate::ledger::sql::Line;
use crate::query::{
    Amount, ConversationKey, Dimension, Frame, Order, Parent, Pictured, Query, Totals,
};
use crate::web::keeper::Visit;
use crate::web::question::Question;

/// Of conversations, of sub-agents, and of the parts that a turn carried.
const LISTED: usize = 100;
/// Of parts and of turns.
const DEAREST: usize = 25;

type Summed = Line<ConversationKey, Amount>;

/// The first of the list, unless the question names another.
pub fn conversation(visit: &mut Visit, question: &Question) -> Result<Value> {
    let order =
        if question.get("order") == Some("latest") { Order::Latest } else { Order::Dearest };
    let (mut answer, chosen, children) = visit.totals(question.team.as_deref(), |totals| {
        let (listed, whole) =
            (totals.conversations(&question.query(totals), order, LISTED)?, totals.query.clone());
        let only = |id| Query { ids: Some(vec![id]), ..whole.clone() };
        let chosen = match listed.first().filter(|_| question.get("id").is_none()) {
            Some(first) => totals.conversations(&only(first.key.id), order, 1)?.pop(),
            None => named(totals, question)?,
        };
        let mut answer = json!({
            "timezone": totals.zone.name,
            "is_empty": listed.is_empty() && totals.total(&whole)?.turns == 0,
            "listed": Value::from_iter(listed.iter().map(summary)),
        });
        let Some(chosen) = chosen else { return Ok((answer, None, Vec::new())) };
        let parent = chosen.key.name.clone().map(|name| Parent { book: chosen.key.book, name });
        let of_children = Query { parent, ..whole.clone() };
        answer["flame"] = json!(Frame::of(&totals.causes(&only(chosen.key.id))?.by_part()));
        answer["of_children"] = json!(totals.total(&of_children)?);
        Ok((answer, Some(chosen), totals.conversations(&of_children, Order::Dearest, LISTED)?))
    })?;
    answer["tokenizer"] = json!(visit.tokenizer()?);
    let Some((pictured, chosen)) = picture(visit, question, chosen.as_ref())?.zip(chosen) else {
        return Ok(answer);
    };
    let child = |line: &Summed| {
        let mut child = summary(line);
        (child["first"], child["last"]) =
            (json!(pictured.turn_at(line.key.started)), json!(pictured.turn_at(line.key.ended)));
        child
    };
    let mut dearest = Vec::from_iter(pictured.facts());
    dearest.sort_by(|one, other| {
        other
            .total_usd
            .unwrap_or(0.0)
            .total_cmp(&one.total_usd.unwrap_or(0.0))
            .then(other.usage.input.cmp(&one.usage.input))
    });
    dearest.truncate(DEAREST);
    let turns = &pictured.report.booked.turns;
    answer["chosen"] = summary(&chosen);
    answer["picture"] = json!({
        "layers": pictured.layers(),
        "inputs": Vec::from_iter(turns.iter().map(|turn| turn.request.usage.input)),
        "bills": Vec::from_iter(turns.iter().map(|turn| turn.total_usd)),
        "marks": Vec::from_iter(pictured.facts().filter(|it| it.is_compacted || it.cache_loss.is_some())),
        "dearest_turns": dearest,
        "stays": pictured.stays[..pictured.stays.len().min(DEAREST)],
        "children": Value::from_iter(children.iter().map(child)),
        "calls": pictured.report.calls,
        "saving": pictured.report.saving,
        "lacks_definitions": turns.iter().any(crate::account::Turn::lacks_definitions),
    });
    Ok(answer)
}

/// `null` if there is no such turn.
pub fn turn(visit: &mut Visit, question: &Question) -> Result<Value> {
    let chosen = visit.totals(question.team.as_deref(), |totals| named(totals, question))?;
    let pictured = picture(visit, question, chosen.as_ref())?;
    let number = question.get("turn").and_then(|it| it.parse().ok());
    let Some(mut opened) = pictured.as_ref().zip(number).and_then(|(it, number)| it.open(number))
    else {
        return Ok(Value::Null);
    };
    let count = opened.carried.len();
    opened.carried.truncate(LISTED);
    let mut answer = json!(opened);
    answer["carried"] = json!({"count": count, "rows": opened.carried});
    Ok(answer)
}

/// The one that the question names, with all of its turns. Two users may have given theirs the same name.
pub(super) fn named(totals: &mut Totals, question: &Question) -> Result<Option<Summed>> {
    let Some(id) = question.get("id") else { return Ok(None) };
    let query = Query { conversation: Some(id.to_owned()), ..totals.query.clone() }
        .with(Dimension::User, question.get("of"));
    Ok(totals.conversations(&query, Order::Latest, 1)?.pop())
}

/// It may have been pruned since it was found.
fn picture(
    visit: &mut Visit,
    question: &Question,
    chosen: Option<&Summed>,
) -> Result<Option<Pictured>> {
    let selection = visit.selection(question.team.as_deref());
    chosen.map_or(Ok(None), |it| {
        visit.fact(|ledger| Pictured::read(ledger, &selection, it.key.clone()))
    })
}

pub(super) fn summary(Line { key, sums }: &Summed) -> Value {
    let facts = json!({
        "id": key.name, "parent": key.parent, "kind": key.kind, "host": key.host, "mode": key.mode, "started": key.started.to_rfc3339(),
        "turn_source": key.turn_source, "team": key.team, "user": key.user_name, "project": key.project, "service": key.service,
    });
    with(sums.share(), facts)
}
