//! Recorded conversations, priced under each mode.

use super::{Run, ScenarioResult};
use crate::account::{Conversation, Plan, SurfaceCost, Tariff, price};
use crate::plumbing::text::{counted, grouped};
use crate::query::{ConversationReport, Report};
use crate::settings::config::Mode;

pub fn reprice(report: &Report, tariff: &Tariff) -> Vec<ScenarioResult> {
    let can_be_lean = |it: &&ConversationReport| {
        it.mode != SurfaceCost::OBSERVED && it.booked.knows_its_tools() && !it.booked.host_defers()
    };
    report
        .conversations
        .iter()
        .map(|it| &**it)
        .filter(can_be_lean)
        .map(|it| of_conversation(it, tariff))
        .collect()
}

fn of_conversation(conversation: &ConversationReport, tariff: &Tariff) -> ScenarioResult {
    let booked = &conversation.booked;
    let run = |mode: Mode, filter: bool| {
        let is_plain = mode == Mode::AlwaysOn && !filter;
        let turns = price(booked, &if is_plain { Plan::direct() } else { Plan::of(mode, filter) });
        // The ledger does not know where the user spoke, so modes are compared at the turns without calls.
        let is_answer = |place: usize| booked.turns[place].made.is_empty();
        let answers = (1..).zip(&turns).filter(|(_, turn)| turn.booked_as.is_some_and(is_answer));
        let answers = answers.map(|(number, _)| number).collect();
        Run { answers, ..Run::new(mode.name(), filter, &turns, tariff) }
    };
    let mut about = format!(
        "Modelled from a conversation of {} with {}, which paid {} in {} mode. Prices are {}'s.",
        conversation.host,
        counted(conversation.calls, "call"),
        grouped(conversation.cumulative),
        conversation.mode,
        conversation.model.as_deref().unwrap_or_default()
    );
    if !booked.has_all_facts() {
        about += &format!(" For its calls, {}.", Conversation::WITHOUT_FACTS);
    }
    let runs = Mode::ALL.into_iter().flat_map(|mode| [run(mode, false), run(mode, true)]).collect();
    ScenarioResult { modelled: true, ..ScenarioResult::new(&conversation.id, &about, runs) }
}
