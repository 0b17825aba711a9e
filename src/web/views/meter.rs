//! Choosing the conversation that the Meter replays.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::conversation::{named, summary};
use crate::account::{ConversationKind, Tariff, UsualTask};
use crate::advice::meter::{ASSUMED_RESULT, Meter, Switches};
use crate::ledger::store::Ledger;
use crate::query::{self, Order};
use crate::web::given::Given;
use crate::web::keeper::Visit;
use crate::web::question::Question;

/// So many of the latest conversations and of the dearest are offered, less the sub-agents among them.
const OFFERED: usize = 100;
/// So many of the dearest are read, to find one that had the given servers.
const TRIED: usize = 10;
const ASSUMED_TURNS: RangeInclusive<usize> = 5..=200;

/// Gives the choices, or what these `switches` would have cost. A question with `turns` is for an assumed task.
pub fn meter(
    visit: &mut Visit,
    question: &Question,
    given: &Given,
    tariff: &Tariff,
    switches: Option<&Switches>,
) -> Result<Value> {
    let (team, tokenizer) = (question.team.as_deref(), visit.tokenizer()?);
    let (setting, selection) = (given.setting(&tokenizer, tariff), visit.selection(team));
    let is_listed = switches.is_none() || question.get("id").is_none();
    let ([latest, dearest], asked) = visit.totals(team, |totals| {
        let mut first = |order| -> Result<_> {
            let mut all = if is_listed {
                totals.conversations(&question.query(totals), order, OFFERED)?
            } else {
                Vec::new()
            };
            all.retain(|it| it.key.kind == ConversationKind::Main.name() && it.sums.turns > 0.0);
            Ok(all)
        };
        Ok(([first(Order::Latest)?, first(Order::Dearest)?], named(totals, question)?))
    })?;
    let turns = question.get("turns").and_then(|it| it.parse::<usize>().ok());
    let tried = match question.get("id") {
        _ if turns.is_some() => Vec::new(),
        Some(_) => Vec::from_iter(&asked),
        None => {
            let mut all = Vec::from_iter(&dearest);
            // One turn shows little, and so does a conversation that is lean already.
            all.sort_by_key(|it| (it.sums.turns < 2.0, it.sums.always_on != it.sums.cumulative));
            all.into_iter().take(TRIED).collect()
        }
    };
    let mut chosen = None;
    for line in tried {
        let read = visit
            .fact(|ledger| query::list(ledger, &selection, Some(vec![line.key.clone()])))?
            .pop();
        chosen = read
            .filter(|it| {
                asked.is_some() || given.servers.is_empty() || Meter::fits(&it.booked, &setting)
            })
            .map(|it| (line, it));
        if chosen.is_some() {
            break;
        }
    }
    let turns = turns
        .unwrap_or(UsualTask::default().turns)
        .clamp(*ASSUMED_TURNS.start(), *ASSUMED_TURNS.end());
    let meter = match &chosen {
        Some((_, report)) => Meter::of_conversation(report, setting, &given.skills),
        None => {
            let offered = visit.totals(team, |totals| {
                Ok(totals.causes(&totals.query.clone())?.offers.as_surface())
            })?;
            Meter::of_assumed_task(turns, Arc::new(offered), setting, &given.skills)
        }
    };
    if let Some(switches) = switches {
        let mut metered = meter.run(switches)?;
        if let Some(environment) = given.environment.as_ref().filter(|_| chosen.is_some())
            && !visit.fact(Ledger::is_of_fleet)?
        {
            metered.export.note_unreachable(environment);
        }
        return Ok(json!(metered));
    }
    let assumed = json!({"turns": turns, "least": ASSUMED_TURNS.start(), "most": ASSUMED_TURNS.end(), "result": ASSUMED_RESULT});
    Ok(json!({
        "tokenizer": tokenizer,
        "chosen": chosen.as_ref().map(|(line, _)| summary(line)),
        "assumed": chosen.is_none().then_some(assumed),
        "latest": Value::from_iter(latest.iter().map(summary)),
        "dearest": Value::from_iter(dearest.iter().map(summary)),
        "has_servers": !given.servers.is_empty(),
        "has_own_skills": given.example_skill.is_none(),
        "choices": meter.choices(),
    }))
}
