//! What each view of the page is told. The shapes are in `page/types.d.ts`.

mod advice;
mod conversation;
mod meter;
mod overview;
mod tools;

pub(super) use advice::advice;
use anyhow::Result;
pub(super) use conversation::{conversation, turn};
pub(super) use meter::meter;
pub(super) use overview::{courses, overview};
use serde_json::{Value, json};
pub(super) use tools::{tools, vitals};

use super::keeper::Visit;
use super::question::Question;
use crate::ledger::store::Ledger;
use crate::query::Share;
use crate::trial::Trials;

/// The latest, unless the question names another.
pub(super) fn trial(visit: &mut Visit, question: &Question) -> Result<Value> {
    let (recorded, team) = (visit.fact(Ledger::trial_arms)?, question.team.as_deref());
    visit.totals(team, |totals| {
        let trials = Trials::read(recorded.clone(), team, totals)?;
        let names = trials.names();
        let results = question
            .get("trial")
            .or(names.first().copied())
            .map(|name| trials.results(name, totals));
        Ok(json!({"results": results.transpose()?.flatten(), "names": names}))
    })
}

fn with(share: Share, mut facts: Value) -> Value {
    json!(share)
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, figure)| facts[key] = figure.clone());
    facts
}
