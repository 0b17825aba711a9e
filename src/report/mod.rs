//! `ctxtax report`: the tax that the ledger has seen, and who caused it.

mod attribution;
mod conversations;
mod headline;
mod observed;
mod render;
mod replay;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use serde::Serialize;

pub use render::View;

use crate::catalog::ToolCount;
use crate::config::Mode;
use crate::store::History;
use crate::tax::{
    CallKind, ConversationKind, Cost, Key, Prices, Replay, SurfaceCost, Target, Timestamp, Turn,
    TurnSource, WhatIf, has_other_tokenizer,
};
use crate::tokens::Tokenizer;
use attribution::{Attribution, KindShare, ServerShare, ToolShare};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub since: Timestamp,
    /// Counts of different vocabularies cannot be added. The default is the one last used.
    pub tokenizer: Option<Tokenizer>,
    pub conversation: Option<String>,
    /// Infers turns with this gap, instead of the one that each proxy ran with.
    pub turn_gap: Option<Duration>,
    /// Only what these sources of a tap observed.
    pub tap: Option<Vec<Key>>,
    pub prices: Prices,
    /// For pricing turns that were not observed, with the ratio of its tokens to ours if that is known.
    pub model: Option<(String, Option<f64>)>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub tokenizer: String,
    /// Those that the ledger also holds counts in, which are left out here.
    pub other_tokenizers: BTreeSet<String>,
    pub tools: ToolCount,
    pub turns: u64,
    pub cumulative: u64,
    /// What always-on would have cost (modelled), and that less `cumulative`.
    pub always_on: u64,
    pub saving: i64,
    pub cost: Cost,
    pub prices_date: Option<String>,
    /// Calls whose tokens were estimated from their size.
    pub estimated_calls: u64,
    /// Oldest first.
    pub conversations: Vec<ConversationReport>,
    pub by_server: Vec<ServerShare>,
    pub by_tool: Vec<ToolShare>,
    pub by_kind: Vec<KindShare>,
    pub by_host: Vec<HostShare>,
    /// Tools that turns paid for, and that nothing called.
    pub never_called: Vec<ToolShare>,
}

#[derive(Debug, Serialize)]
pub struct ConversationReport {
    pub id: String,
    pub host: String,
    pub started: String,
    pub ended: String,
    pub kind: ConversationKind,
    pub model: Option<String>,
    pub profile: Option<String>,
    pub token_counts: TokenCounts,
    pub turn_source: TurnSource,
    pub tools: ToolCount,
    pub calls: u64,
    pub estimated_calls: u64,
    pub mode: String,
    pub cumulative: u64,
    pub always_on: u64,
    pub saving: i64,
    pub cost: Cost,
    #[serde(skip)]
    start: Timestamp,
    #[serde(skip)]
    pub replay: Replay,
    /// Of an always-on conversation: its cumulative tax in the other modes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modelled: Option<WhatIf>,
    pub turns: Vec<Turn>,
}

/// How a conversation's counts relate to its model's own tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenCounts {
    Counted,
    /// The model is known to have another tokenizer.
    Estimated,
    /// The same, and the shares were brought to the provider's total.
    Scaled,
}

#[derive(Debug, Default, Serialize)]
pub struct HostShare {
    pub host: String,
    pub conversations: u64,
    pub turns: u64,
    pub cumulative: u64,
}

impl Report {
    pub fn new(mut history: History, selection: &Selection) -> Self {
        let tokenizer = selection
            .tokenizer
            .map(String::from)
            .or_else(|| last_tokenizer(&history))
            .unwrap_or_else(|| Tokenizer::default().into());
        let other_tokenizers = history
            .sources
            .values()
            .map(|source| source.tokenizer.clone())
            .filter(|other| *other != tokenizer)
            .collect();
        history.sources.retain(|_, source| source.tokenizer == tokenizer);
        let mut calls = std::mem::take(&mut history.calls);
        calls.retain(|call| history.sources.contains_key(&call.source));

        let mut attribution = Attribution::default();
        let mut conversations = Vec::new();
        for group in observed::split(&history, &mut calls) {
            let (first, last) = (group.turns[0], group.turns[group.turns.len() - 1]);
            let id = history.conversations.get(&first.conversation).cloned().unwrap_or_default();
            if selection.admits(&id, last.ended)
                && selection.tap.as_ref().is_none_or(|tap| tap.contains(&last.source))
            {
                let (host, turns) = (
                    &history.sources[&first.source].host,
                    group.account(&history, &mut attribution),
                );
                let replay = replay::of_observed(&turns, &group.turns, &history);
                let report = ConversationReport::new(
                    id,
                    host,
                    [first.started, last.ended],
                    turns,
                    selection,
                );
                conversations.push(ConversationReport {
                    kind: first.kind,
                    profile: None,
                    replay,
                    ..report
                });
            }
        }
        calls.retain(|_| selection.tap.is_none());
        for group in conversations::split(&mut calls, &history, selection) {
            let (conversation, turns) = group.turns(&history, selection);
            attribution.add(&conversation, &turns, group.calls);
            let replay =
                replay::of_calls(&turns, group.calls, conversation.turn_finder(), &history);
            let was_always_on = turns
                .iter()
                .flat_map(|turn| &turn.surfaces)
                .all(|it| it.mode == Mode::AlwaysOn.name());
            conversations.push(ConversationReport {
                modelled: (was_always_on && replay.knows_lean_modes()).then(|| replay.what_if()),
                replay,
                turn_source: conversation.turn_source(),
                estimated_calls: group.calls.iter().filter(|call| call.estimated).count() as u64,
                ..ConversationReport::new(
                    group.id,
                    &group.source.host,
                    [group.calls[0].started, group.ended],
                    turns,
                    selection,
                )
            });
        }
        conversations.sort_by_key(|conversation| conversation.start);
        let (by_server, by_tool) = attribution.finish(&history.targets);
        Self {
            tokenizer,
            other_tokenizers,
            tools: match (&selection.conversation, conversations.last()) {
                (Some(_), Some(conversation)) => conversation.tools,
                _ => current_tools(&history, &conversations, selection.since),
            },
            turns: conversations.iter().map(|conversation| conversation.turns.len() as u64).sum(),
            cumulative: conversations.iter().map(|conversation| conversation.cumulative).sum(),
            estimated_calls: conversations
                .iter()
                .map(|conversation| conversation.estimated_calls)
                .sum(),
            always_on: conversations.iter().map(|conversation| conversation.always_on).sum(),
            saving: conversations.iter().map(|conversation| conversation.saving).sum(),
            cost: conversations.iter().map(|conversation| conversation.cost).sum(),
            prices_date: selection.prices.date.clone(),
            by_kind: attribution::by_kind(&by_tool),
            by_host: by_host(&conversations),
            never_called: by_tool
                .iter()
                .filter(|tool| tool.usage.calls == 0 && tool.kind == CallKind::Tool)
                .cloned()
                .collect(),
            conversations,
            by_server,
            by_tool,
        }
    }
}

impl Selection {
    fn admits(&self, id: &str, ended: Timestamp) -> bool {
        ended >= self.since && self.conversation.as_ref().is_none_or(|wanted| wanted == id)
    }
}

impl ConversationReport {
    /// All that follows from its turns.
    fn new(
        id: String,
        host: &str,
        [start, end]: [Timestamp; 2],
        turns: Vec<Turn>,
        selection: &Selection,
    ) -> Self {
        let cumulative: u64 = turns.iter().map(|turn| turn.tax).sum();
        let always_on: u64 = turns.iter().map(|turn| turn.always_on).sum();
        let surfaces = || turns.iter().flat_map(|turn| &turn.surfaces);
        let mut modes: BTreeSet<_> = surfaces().map(|surface| surface.mode.as_str()).collect();
        // A proxy may have started after the first observed turn.
        if modes.len() > 1 {
            modes.remove("observed");
        }
        let last = turns.last().and_then(|turn| turn.observed.as_ref());
        let (chosen, ratio) =
            selection.model.as_ref().map(|(model, ratio)| (model.as_str(), *ratio)).unzip();
        let model = last.map(|last| last.model.as_str()).or(chosen);
        Self {
            id,
            host: host.to_owned(),
            started: start.to_rfc3339(),
            ended: end.to_rfc3339(),
            start,
            kind: ConversationKind::Main,
            model: model.map(str::to_owned),
            profile: surfaces().find_map(|surface| surface.profile.clone()),
            token_counts: match last.and_then(|last| last.scale()) {
                Some(_) => TokenCounts::Scaled,
                None if has_other_tokenizer(model.unwrap_or(host)) => TokenCounts::Estimated,
                None => TokenCounts::Counted,
            },
            turn_source: TurnSource::Observed,
            tools: count_tools(
                turns.last().iter().flat_map(|turn| &turn.surfaces).map(AsRef::as_ref),
            ),
            calls: turns.iter().map(|turn| turn.calls).sum(),
            estimated_calls: 0,
            mode: modes.first().filter(|_| modes.len() == 1).unwrap_or(&"mixed").to_string(),
            cumulative,
            always_on,
            saving: always_on.cast_signed() - cumulative.cast_signed(),
            cost: selection.prices.cost(&turns, chosen, ratio.flatten().unwrap_or(1.0)),
            modelled: None,
            replay: Replay::default(),
            turns,
        }
    }
}

fn last_tokenizer(history: &History) -> Option<String> {
    let last_served = |source: &&crate::tax::Source| {
        let observed =
            history.observed.last().filter(|turn| turn.source == source.key).map(|turn| turn.ended);
        history.timeline.of_source(source.key).last().map(|served| served.at).max(observed)
    };
    history.sources.values().max_by_key(last_served).map(|source| source.tokenizer.clone())
}

/// A later surface has the last word on each of its servers.
fn count_tools<'a>(surfaces: impl Iterator<Item = &'a SurfaceCost>) -> ToolCount {
    let mut servers: HashMap<&str, Vec<bool>> = HashMap::new();
    for surface in surfaces {
        for tools in surface.tools.chunk_by(|first, second| first.server == second.server) {
            servers.insert(&tools[0].server, tools.iter().map(|tool| tool.enabled).collect());
        }
    }
    servers.remove(Target::PROXY);
    servers.remove(Target::SKILLS);
    servers.into_values().flatten().collect()
}

/// Every server seen in the period, as it was last seen. That includes hosts that never called.
fn current_tools(
    history: &History,
    conversations: &[ConversationReport],
    since: Timestamp,
) -> ToolCount {
    let mut served: Vec<_> = history
        .sources
        .keys()
        .flat_map(|source| history.timeline.of_source(*source))
        .filter(|served| served.at >= since)
        .collect();
    served.sort_by_key(|served| served.at);
    let paid_for = conversations
        .iter()
        .filter_map(|conversation| conversation.turns.last())
        .flat_map(|turn| &turn.surfaces);
    count_tools(
        paid_for
            .chain(served.into_iter().filter_map(|served| served.surface.as_ref()))
            .map(AsRef::as_ref),
    )
}

fn by_host(conversations: &[ConversationReport]) -> Vec<HostShare> {
    let mut hosts: BTreeMap<&str, HostShare> = BTreeMap::new();
    for conversation in conversations {
        let share = hosts.entry(&conversation.host).or_insert_with(|| HostShare {
            host: conversation.host.clone(),
            ..HostShare::default()
        });
        share.conversations += 1;
        share.turns += conversation.turns.len() as u64;
        share.cumulative += conversation.cumulative;
    }
    let mut hosts: Vec<_> = hosts.into_values().collect();
    hosts.sort_by_key(|host| std::cmp::Reverse(host.cumulative));
    hosts
}
