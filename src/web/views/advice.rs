//! What `advise` says, and what came of the changes that were applied.

use anyhow::Result;
use serde_json::{Value, json};

use crate::account::Tariff;
use crate::advice::actions::{Actions, Whose};
use crate::advice::advise::Advice;
use crate::ledger::store::Ledger;
use crate::web::given::Given;
use crate::web::keeper::Visit;
use crate::web::question::Question;

pub fn advice(
    visit: &mut Visit,
    question: &Question,
    given: &Given,
    tariff: &Tariff,
) -> Result<Value> {
    let report = visit.with_latest(question.team.as_deref())?;
    let is_own = question.team.is_none() && !visit.fact(Ledger::is_of_fleet)?;
    let whose = given.environment.as_ref().filter(|_| is_own).map_or(Whose::Others, Whose::Own);
    let actions = Actions::new(&report, &tariff.prices, whose, given.profile.map(|it| it.host));
    let first = report.conversations.first().map(|it| &it.started);
    Ok(json!({
        "actions": actions.actions,
        "together": actions.together,
        "bill_usd": actions.bill,
        "applied": actions.applied,
        "is_own": matches!(whose, Whose::Own(_)),
        "conversations": report.conversations.len(),
        "since": first,
        "advice": Advice::new(&given.setting(&report.tokenizer, tariff), &report),
        "knows_definitions": !given.servers.is_empty(),
    }))
}
