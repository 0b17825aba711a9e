//! [`Facts`]: all that the advisor takes from one host's conversations, beside their replays.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::pace::Stint;
use super::saving::Stake;
use crate::account::{CacheCause, CacheLife, CallKind, ConversationKind, PartKind, Turn};
use crate::hosts::files::HostKind;
use crate::hosts::programs::Program;
use crate::query::ConversationReport;

#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    pub host: HostKind,
    pub stake: Stake,
    pub turns: usize,
    /// Whether the provider's figures are known. Otherwise only a proxy saw the work.
    pub is_billed: bool,
    /// A short conversation may well have no call. Where those are most of the turns, the calls were not reported.
    pub knows_calls: bool,
    pub largest_input: u64,
    /// The latest conversation tells how the host is set, where no file does.
    pub cache: Option<CacheLife>,
    pub agent_cache: Option<CacheLife>,
    pub host_defers: bool,
    /// The dollars of the caches that a change of model lost.
    pub lost_to_models: f64,
    /// By name, each file's size in the latest turn that had it.
    pub memory: BTreeMap<String, u64>,
    pub own: OwnUse,
    /// Of the servers whose tools the host listed itself, and not through a proxy's lean mode.
    pub servers: BTreeMap<String, ServerUse>,
    /// Any server that was called.
    pub called_servers: BTreeSet<String>,
    pub stints: Vec<Stint>,
}

/// What the host's own tools, skills and agents were offered and used for.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct OwnUse {
    pub defined: BTreeSet<String>,
    pub called: BTreeSet<String>,
    /// The programs and agents that those calls started.
    pub started: BTreeSet<String>,
    /// The skills that they loaded or read.
    pub opened: BTreeSet<String>,
    /// Skills and agents, in order of kind and name.
    pub listed: Vec<Listed>,
}

/// With the smallest and the largest size that it had.
#[derive(Serialize, Deserialize)]
pub(super) struct Listed {
    pub kind: PartKind,
    pub name: String,
    pub least: u64,
    pub most: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ServerUse {
    pub unused: BTreeSet<String>,
    pub called: BTreeSet<String>,
}

impl Facts {
    /// `conversations` has the oldest first.
    pub(super) fn of(host: HostKind, conversations: &[&ConversationReport]) -> Self {
        let turns = Vec::from_iter(conversations.iter().flat_map(|it| &it.booked.turns));
        let untold = conversations.iter().filter(|it| !it.knows_calls());
        let cache_of = |kind| {
            let latest_first = conversations.iter().rev().filter(move |it| it.kind == kind);
            latest_first.into_iter().find_map(|it| CacheLife::of(&it.booked))
        };
        let losses = turns.iter().filter_map(|turn| turn.cache_loss.as_ref());
        let last_prompts =
            conversations.iter().filter_map(|it| it.booked.turns.last()?.of_host.as_ref());
        let memory =
            last_prompts.flat_map(|it| &it.fixed.parts).filter(|it| it.kind == PartKind::Memory);
        let called = BTreeSet::from_iter(
            turns.iter().flat_map(|turn| &turn.made).map(|call| &call.target.server),
        );
        Self {
            host,
            stake: Stake::of(turns.iter().copied()),
            turns: turns.len(),
            is_billed: conversations.iter().all(|it| it.turn_source.has_usage()),
            knows_calls: 2 * untold.map(|it| it.booked.turns.len()).sum::<usize>() <= turns.len(),
            largest_input: turns.iter().map(|turn| turn.request.usage.input).max().unwrap_or(0),
            cache: cache_of(ConversationKind::Main),
            agent_cache: cache_of(ConversationKind::SubAgent),
            host_defers: conversations.last().is_some_and(|it| it.booked.host_defers()),
            lost_to_models: losses
                .filter(|it| it.kind.cause == CacheCause::Model)
                .filter_map(|it| it.usd)
                .sum(),
            memory: memory.map(|it| (it.name.clone(), it.tokens)).collect(),
            own: OwnUse::of(&turns),
            servers: servers(&turns),
            called_servers: called.into_iter().cloned().collect(),
            stints: conversations.iter().map(|it| Stint::of(it)).collect(),
        }
    }
}

impl OwnUse {
    fn of(turns: &[&Turn]) -> Self {
        let own = || turns.iter().filter_map(|turn| turn.of_host.as_deref());
        let calls = own().flat_map(|it| &it.calls).map(|it| (&it.target.name, &it.program));
        let (mut all, mut seen, mut sizes) = (Self::default(), HashSet::new(), BTreeMap::new());
        for (tool, program) in HashSet::<_>::from_iter(calls) {
            all.called.insert(tool.clone());
            match program {
                Some(Program::Named(name)) => _ = all.started.insert(name.clone()),
                Some(Program::Skills(names)) => all.opened.extend(names.clone()),
                None => {}
            }
        }
        for part in own().filter(|it| seen.insert(it.fixed.key)).flat_map(|it| &it.fixed.parts) {
            match part.kind {
                PartKind::Definition => _ = all.defined.insert(part.name.clone()),
                kind @ (PartKind::Skill | PartKind::Agent) if !part.name.is_empty() => {
                    let listed = sizes.entry((kind, &part.name)).or_insert_with(|| Listed {
                        kind,
                        name: part.name.clone(),
                        least: u64::MAX,
                        most: 0,
                    });
                    (listed.least, listed.most) =
                        (listed.least.min(part.tokens), listed.most.max(part.tokens));
                }
                _ => {}
            }
        }
        Self { listed: sizes.into_values().collect(), ..all }
    }
}

fn servers(turns: &[&Turn]) -> BTreeMap<String, ServerUse> {
    let (mut servers, mut seen) = (BTreeMap::<_, ServerUse>::new(), HashSet::new());
    for surface in turns.iter().flat_map(|turn| &turn.surfaces).filter(|it| seen.insert(it.key)) {
        for tool in surface.offered_tools().iter().filter(|tool| tool.tokens > 0) {
            servers.entry(tool.server.clone()).or_default().unused.insert(tool.name.clone());
        }
    }
    let called =
        HashSet::<_>::from_iter(turns.iter().flat_map(|turn| &turn.made).map(|call| &call.target));
    for target in called.into_iter().filter(|target| target.kind != CallKind::Discovery) {
        if let Some(usage) = servers.get_mut(&target.server) {
            usage.unused.remove(&target.name);
            usage.called.insert(target.name.clone());
        }
    }
    servers
}
