//! What each view of the page is told. The shapes are in `page/types.d.ts`.

mod conversation;
mod overview;
mod tools;

use serde_json::{Value, json};

pub(super) use conversation::conversation;
pub(super) use overview::overview;
pub(super) use tools::tools;

use super::question::Question;
use super::snapshot::Snapshot;
use crate::account::Share;
use crate::trial::{self, Results};

/// The latest, unless the question names another.
pub(super) fn trial(snapshot: &Snapshot, question: &Question) -> Value {
    let (report, arms) =
        (snapshot.report(question.team.as_deref()), snapshot.trial_arms(question.team.as_deref()));
    let names = trial::names(&arms);
    let name = question.get("trial").or(names.first().copied());
    json!({"results": name.and_then(|name| Results::of(name, &arms, &report)), "names": names})
}

fn with(share: Share, mut facts: Value) -> Value {
    json!(share)
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, figure)| facts[key] = figure.clone());
    facts
}
