//! What only the user can change: a long memory file, and ways of working that lose the cache.

use super::work::{Candidate, Effect, Means, Work};
use crate::account::{Dropped, HostChanges, PartKind};
use crate::hosts::levers::Cases;
use crate::plumbing::text::grouped;

/// In tokens. A longer memory file most likely holds what only some tasks need.
const LONGEST_MEMORY: u64 = 2000;
/// The share of such a file that could go.
const MOVABLE: Cases<f64> = [0.2, 0.5, 0.7];
/// The share of the changes of model that could have waited for a new conversation.
const AVOIDABLE: Cases<f64> = [0.3, 0.7, 1.0];
const LARGE_CONTEXT: u64 = 80_000;

pub(super) fn candidates(work: &Work) -> Vec<Candidate> {
    let host = work.host.name();
    let of_model = Candidate {
        title: format!(
            "Change {host}'s model between conversations, since a change within one loses its cache"
        ),
        assumes: "the work is done as well, and most of those changes can wait".to_owned(),
        means: Means::Advice("one-model"),
        effect: Effect {
            saves: AVOIDABLE.map(|share| share * work.facts.lost_to_models),
            ..Effect::default()
        },
    };
    let of_pauses = Candidate {
        title: format!(
            "Compact in {host} before you leave a conversation of over {} tokens, while its cache is warm",
            grouped(LARGE_CONTEXT)
        ),
        assumes: "the work is done as well from a summary, and you know when a pause will be long"
            .to_owned(),
        means: Means::Advice("compact-before-pauses"),
        effect: Effect::of_host(HostChanges {
            compact_before_pause: Some(LARGE_CONTEXT),
            ..HostChanges::default()
        }),
    };
    [of_model, of_pauses].into_iter().chain(long_memory(work)).collect()
}

fn long_memory(work: &Work) -> Option<Candidate> {
    let (name, &tokens) = work.facts.memory.iter().max_by_key(|(_, tokens)| **tokens)?;
    let dropped = Dropped::Part { kind: PartKind::Memory, name: name.clone(), share: MOVABLE };
    (tokens > LONGEST_MEMORY).then(|| Candidate {
        title: format!("Move what only some tasks need from {name} ({} tokens a turn) into skills, or rules for some paths", grouped(tokens)),
        assumes: "half of it is seldom needed, and the work is done as well".to_owned(),
        means: Means::Advice("shorter-memory"),
        effect: Effect::of_host(HostChanges { dropped: vec![dropped], ..HostChanges::default() }),
    })
}
