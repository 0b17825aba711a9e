//! Results that were sent twice: within one reply, or by a call that was made again.

use std::collections::BTreeMap;

use super::evidence::{Evidence, PlacedCall};
use super::{Finding, some_of};
use crate::account::{Key, Target};
use crate::plumbing::text::{counted, grouped};

/// Smaller results are equal by chance too often, and cost little.
const SMALLEST_REPEAT: u64 = 500;

/// What two calls have in common if one repeats the other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness<'a> {
    target: &'a Target,
    conversation: usize,
    arguments_digest: Key,
    result: u64,
}

#[derive(Default)]
struct Repeats {
    calls: u64,
    carried: u64,
}

fn large<'a>(evidence: &'a Evidence) -> impl Iterator<Item = PlacedCall<'a>> {
    evidence.calls().filter(|it| it.call.record.delivered >= SMALLEST_REPEAT)
}

pub(super) fn doubled(evidence: &Evidence) -> Vec<Finding> {
    let mut by_server = BTreeMap::<&str, BTreeMap<&str, u64>>::new();
    for call in large(evidence).map(|it| it.call).filter(|call| call.record.is_doubled) {
        let tools = by_server.entry(&call.target.server).or_default();
        *tools.entry(&call.target.name).or_default() += call.record.unfiltered;
    }
    let finding = |(server, tools): (&str, BTreeMap<&str, u64>)| {
        let names: Vec<_> = tools.keys().map(|&name| name.to_owned()).collect();
        let evidence = format!(
            "{} sent {} tokens both as text and as structuredContent. The protocol asks for that, and most hosts forward one; a script that prints the whole result pays for both",
            some_of(&names),
            grouped(tools.values().sum())
        );
        let change = "Filter its large results, which keeps one copy".to_owned();
        Finding::new("result-sent-twice", change, evidence).about(server, names)
    };
    by_server.into_iter().map(finding).collect()
}

pub(super) fn repeated(evidence: &Evidence) -> Vec<Finding> {
    let mut alike = BTreeMap::<Likeness, Vec<u64>>::new();
    for PlacedCall { call, conversation, later_turns } in large(evidence) {
        // Arguments of equal size may well differ.
        let Some(arguments_digest) = call.record.identity.arguments else { continue };
        let likeness = Likeness {
            target: &call.target,
            conversation,
            arguments_digest,
            result: call.record.delivered,
        };
        alike.entry(likeness).or_default().push(later_turns);
    }
    let mut by_tool = BTreeMap::<&Target, Repeats>::new();
    for (likeness, carried_by) in alike.iter().filter(|(_, calls)| calls.len() > 1) {
        let repeats = by_tool.entry(likeness.target).or_default();
        // The first is needed, and is the one that most turns carried.
        let first = carried_by.iter().max().unwrap_or(&0);
        repeats.calls += carried_by.len() as u64 - 1;
        repeats.carried += likeness.result * (carried_by.iter().sum::<u64>() - first);
    }
    let finding = |(target, Repeats { calls, carried }): (&Target, _)| {
        let evidence = format!(
            "{} had the arguments of an earlier one in the same conversation, and a result of the same size",
            counted(calls, "call")
        );
        let change =
            format!("Find out why {} is asked again for what the history holds", target.name);
        let finding = Finding::new("result-repeated", change, evidence);
        Finding { saving: carried, suggestion: true, fixed_in: "prompt", ..finding }
            .about(&target.server, vec![target.name.clone()])
    };
    by_tool.into_iter().map(finding).collect()
}
