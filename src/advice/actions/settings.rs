//! The host's own settings for a history: when it is compacted, how long it is cached, and how large a result may be.

use std::ops::Range;

use super::work::{Candidate, Effect, Means, Work};
use crate::account::{CacheLife, Case, Conversation, ConversationKind, HostChanges};
use crate::hosts::change::Change;
use crate::hosts::files::{HostKind, Setup};
use crate::hosts::levers::{Lever, Levers, ResultLimit, Switched};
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

/// One of a host's settings, with the values that are worth trying.
pub struct Knob {
    pub label: String,
    /// The mildest first.
    pub notches: Vec<Notch>,
}

pub struct Notch {
    /// The value alone, and the change as a sentence.
    pub label: String,
    pub title: String,
    pub assumes: String,
    pub change: Change,
    pub changes: HostChanges,
}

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
    let sizes = dial.least..dial.now(&work.setup).unwrap_or(u64::MAX).min(work.facts.largest_input);
    mildest_of_the_best(work, compactions(work.host, sizes).into_iter().map(Notch::candidate))
}

fn caches(work: &Work, levers: &Levers) -> Vec<Candidate> {
    let of_kind = |(lever, what, kind): (Lever, Switched, ConversationKind)| {
        levers.switches.get(&what)?;
        let latest =
            if kind == ConversationKind::Main { work.facts.cache } else { work.facts.agent_cache };
        Some(other_life(work.host, lever, latest?).candidate())
    };
    CACHES.into_iter().filter_map(of_kind).collect()
}

fn limits(work: &Work, levers: &'static Levers) -> Vec<Candidate> {
    let best = |(name, limit): (&String, &'static ResultLimit)| {
        let most = limit.dial.now(&work.setup).or(limit.dial.usual)?;
        mildest_of_the_best(
            work,
            cuts(work.host, name, limit, most).into_iter().map(Notch::candidate),
        )
    };
    levers.limits.iter().filter_map(best).collect()
}

impl Knob {
    /// Those that could have changed this conversation.
    pub fn all(host: HostKind, conversation: &Conversation, kind: ConversationKind) -> Vec<Self> {
        let Some(levers) = host.levers() else { return Vec::new() };
        let largest =
            conversation.turns.iter().map(|turn| turn.request.usage.input).max().unwrap_or(0);
        let knob = |label: &str, notches: Vec<Notch>| Self { label: label.to_owned(), notches };
        let compaction = levers
            .compaction
            .iter()
            .map(|dial| knob("Compact at", compactions(host, dial.least..largest)));
        let caches = CACHES
            .into_iter()
            .filter(|(_, what, of)| *of == kind && levers.switches.contains_key(what));
        let caches = caches.zip(CacheLife::of(conversation)).map(|((lever, ..), life)| {
            knob("Keep the cache for", vec![other_life(host, lever, life)])
        });
        let limits = levers.limits.iter().filter_map(|(name, limit)| {
            let label = format!("Cap {} results at", if name == "mcp" { "MCP" } else { name });
            Some(knob(&label, cuts(host, name, limit, limit.dial.usual?)))
        });
        compaction.chain(caches).chain(limits).filter(|it| !it.notches.is_empty()).collect()
    }
}

impl Notch {
    fn candidate(self) -> Candidate {
        Candidate {
            title: self.title,
            assumes: self.assumes,
            means: Means::Change(self.change),
            effect: Effect::of_host(self.changes),
        }
    }
}

fn compactions(host: HostKind, sizes: Range<u64>) -> Vec<Notch> {
    let notch = |size| {
        Notch {
        label: format!("{} tokens", grouped(size)),
        title: format!("Have {} compact at {} tokens", host.name(), grouped(size)),
        assumes: "the work is done as well from a summary, and the model reads some files again after each".to_owned(),
        change: Change::new(host, Lever::CompactAt, [size]),
        changes: HostChanges { compact_at: Some(size), ..HostChanges::default() },
    }
    };
    COMPACTION_SIZES.into_iter().filter(|size| sizes.contains(size)).map(notch).collect()
}

fn other_life(host: HostKind, lever: Lever, had: CacheLife) -> Notch {
    let (life, name, words) = LIVES[usize::from(had == CacheLife::Short)];
    let is_main = lever == Lever::Cache;
    let whose = if is_main { "its" } else { "its sub-agents'" };
    Notch {
        label: words.to_owned(),
        title: format!("Have {} keep {whose} cache for {words}", host.name()),
        assumes:
            "your pauses stay as they were; the work is done as well, since the model sees the same"
                .to_owned(),
        change: Change::new(host, lever, [name]),
        changes: HostChanges {
            cache: is_main.then_some(life),
            agent_cache: (!is_main).then_some(life),
            ..HostChanges::default()
        },
    }
}

/// The limits below `most`.
fn cuts(host: HostKind, name: &str, limit: &'static ResultLimit, most: u64) -> Vec<Notch> {
    let notch = |size| Notch {
        label: format!("{} tokens", grouped(size)),
        title: format!("Limit the {name} results of {} to {} tokens", host.name(), grouped(size)),
        assumes: format!(
            "the work is done as well, with the rest of {:.0}% of the cut results fetched anyway",
            Case::Middle.of(limit.fetched) * 100.0
        ),
        change: Change::new(host, Lever::Limit, [name.to_owned(), size.to_string()]),
        changes: HostChanges { limits: vec![(limit, size)], ..HostChanges::default() },
    };
    RESULT_SIZES
        .into_iter()
        .filter(|size| (limit.dial.least..most).contains(size))
        .map(notch)
        .collect()
}
