//! The host's own settings for a history: when it is compacted, how long it is cached, and how large a result may be.

use super::work::{Candidate, Effect, Means, Work};
use crate::account::{CacheLife, ConversationKind, HostChanges};
use crate::hosts::change::{Change, Lever};
use crate::hosts::files::{HostKind, Setup};
use crate::hosts::levers::{Levers, Switched};
use crate::plumbing::text::grouped;

const COMPACTION_SIZES: [u64; 9] =
    [600_000, 400_000, 300_000, 250_000, 200_000, 150_000, 120_000, 100_000, 80_000];
const RESULT_SIZES: [u64; 4] = [8000, 4000, 2000, 1000];
/// A milder setting wins if it saves this share of what the best one does.
const NEARLY_AS_MUCH: f64 = 0.9;

const CACHES: [(Lever, Switched, ConversationKind); 2] = [
    (Lever::Cache, Switched::Cache, ConversationKind::Main),
    (Lever::AgentCache, Switched::AgentCache, ConversationKind::SubAgent),
];
const LIVES: [(CacheLife, &str, &str); 2] =
    [(CacheLife::Short, "5m", "five minutes"), (CacheLife::Long, "1h", "an hour")];

/// Those that the host's files set.
pub(super) fn now(host: HostKind, setup: &Setup) -> HostChanges {
    let Some(levers) = host.levers() else { return HostChanges::default() };
    let [cache, agent_cache] = CACHES.map(|(_, what, _)| {
        let switch = levers.switches.get(&what)?;
        LIVES
            .into_iter()
            .find(|(_, name, _)| switch.of(name).is_in_force(setup))
            .map(|(life, ..)| life)
    });
    HostChanges {
        compaction_costs: levers.compaction_costs,
        // A conversation that ran under it reached that size just before it was compacted.
        compact_at: levers
            .compaction
            .as_ref()
            .and_then(|dial| dial.now(setup))
            .map(|size| size + size / 5),
        cache,
        agent_cache,
        ..HostChanges::default()
    }
}

pub(super) fn candidates(work: &Work, levers: &'static Levers) -> Vec<Candidate> {
    compaction(work, levers)
        .into_iter()
        .chain(caches(work, levers))
        .chain(limits(work, levers))
        .collect()
}

/// `all` has the mildest first.
fn mildest_of_the_best(work: &Work, all: impl Iterator<Item = Candidate>) -> Option<Candidate> {
    let all = Vec::from_iter(all.map(|it| (work.likely_saving(&it.effect), it)));
    let best = all.iter().map(|(saving, _)| *saving).fold(0.0, f64::max);
    all.into_iter()
        .find(|(saving, _)| best > 0.0 && *saving >= best * NEARLY_AS_MUCH)
        .map(|(_, it)| it)
}

fn compaction(work: &Work, levers: &Levers) -> Option<Candidate> {
    let dial = levers.compaction.as_ref()?;
    let largest = work.turns().map(|turn| turn.request.usage.input).max()?;
    let sizes = dial.least..dial.now(&work.setup).unwrap_or(u64::MAX).min(largest);
    let candidate = |size| {
        Candidate {
        title: format!("Have {} compact at {} tokens", work.host.name(), grouped(size)),
        assumes: "the work is done as well from a summary, and the model reads some files again after each".to_owned(),
        means: Means::Change(Change::new(work.host, Lever::CompactAt, [size])),
        effect: Effect::of_host(HostChanges { compact_at: Some(size), ..HostChanges::default() }),
    }
    };
    mildest_of_the_best(
        work,
        COMPACTION_SIZES.into_iter().filter(|size| sizes.contains(size)).map(candidate),
    )
}

fn caches(work: &Work, levers: &Levers) -> Vec<Candidate> {
    let of_kind = |(lever, what, kind): (Lever, Switched, ConversationKind)| {
        levers.switches.get(&what)?;
        // The latest conversation tells how the host is set, where no file does.
        let latest = work.conversations.iter().rfind(|it| {
            it.kind == kind && it.booked.turns.iter().any(|it| it.request.usage.cache_write > 0)
        })?;
        let is_long = latest.booked.turns.iter().any(|it| it.request.usage.cache_write_1h > 0);
        let (life, name, words) = LIVES[usize::from(!is_long)];
        let is_main = kind == ConversationKind::Main;
        let whose = if is_main { "its" } else { "its sub-agents'" };
        let changes = HostChanges {
            cache: is_main.then_some(life),
            agent_cache: (!is_main).then_some(life),
            ..HostChanges::default()
        };
        Some(Candidate {
            title: format!("Have {} keep {whose} cache for {words}", work.host.name()),
            assumes: "your pauses stay as they were; the work is done as well, since the model sees the same".to_owned(),
            means: Means::Change(Change::new(work.host, lever, [name])),
            effect: Effect::of_host(changes),
        })
    };
    CACHES.into_iter().filter_map(of_kind).collect()
}

fn limits(work: &Work, levers: &'static Levers) -> Vec<Candidate> {
    let best = |(name, limit): (&String, &'static crate::hosts::levers::ResultLimit)| {
        let sizes = limit.dial.least..limit.dial.now(&work.setup).or(limit.dial.usual)?;
        let candidate = |size| Candidate {
            title: format!(
                "Limit the {name} results of {} to {} tokens",
                work.host.name(),
                grouped(size)
            ),
            assumes: format!(
                "the work is done as well, with the rest of {:.0}% of the cut results fetched anyway",
                limit.fetched[1] * 100.0
            ),
            means: Means::Change(Change::new(
                work.host,
                Lever::Limit,
                [name.clone(), size.to_string()],
            )),
            effect: Effect::of_host(HostChanges {
                limits: vec![(limit, size)],
                ..HostChanges::default()
            }),
        };
        mildest_of_the_best(
            work,
            RESULT_SIZES.into_iter().filter(|size| sizes.contains(size)).map(candidate),
        )
    };
    levers.limits.iter().filter_map(best).collect()
}
