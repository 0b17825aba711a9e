//! `ctxtax report`: the tax that the ledger has seen, and who caused it.

mod attribution;
mod conversations;
mod render;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use serde::Serialize;

pub use render::View;

use crate::catalog::ToolCount;
use crate::store::History;
use crate::tax::{SurfaceCost, Target, Timestamp, Turn, TurnSource, WhatIf};
use crate::tokens::Tokenizer;
use attribution::{Attribution, ServerShare, ToolShare};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub since: Timestamp,
    /// Counts of different vocabularies cannot be added. The default is the one last used.
    pub tokenizer: Option<Tokenizer>,
    pub conversation: Option<String>,
    /// Infers turns with this gap, instead of the one that each proxy ran with.
    pub turn_gap: Option<Duration>,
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
    /// Calls whose tokens were estimated from their size.
    pub estimated_calls: u64,
    /// Oldest first.
    pub conversations: Vec<ConversationReport>,
    pub by_server: Vec<ServerShare>,
    pub by_tool: Vec<ToolShare>,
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
    pub turn_source: TurnSource,
    pub tools: ToolCount,
    pub calls: u64,
    pub estimated_calls: u64,
    pub mode: String,
    pub cumulative: u64,
    pub always_on: u64,
    pub saving: i64,
    /// Of an always-on conversation: its cumulative tax in the other modes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modelled: Option<WhatIf>,
    pub turns: Vec<Turn>,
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
        for group in conversations::split(&mut calls, &history, selection) {
            let (conversation, turns) = group.turns(&history, selection);
            attribution.add(&conversation, &turns, group.calls);
            let (cumulative, always_on): (u64, u64) = (
                turns.iter().map(|turn| turn.tax).sum(),
                turns.iter().map(|turn| turn.always_on).sum(),
            );
            let modes: BTreeSet<_> = turns
                .iter()
                .flat_map(|turn| &turn.surfaces)
                .map(|surface| surface.mode.as_str())
                .collect();
            conversations.push(ConversationReport {
                mode: modes.first().filter(|_| modes.len() == 1).unwrap_or(&"mixed").to_string(),
                modelled: group.what_if(&conversation, &turns, &history),
                always_on,
                saving: always_on.cast_signed() - cumulative.cast_signed(),
                started: group.calls[0].started.to_rfc3339(),
                ended: group.ended.to_rfc3339(),
                id: group.id,
                host: group.source.host.clone(),
                turn_source: conversation.turn_source(),
                tools: count_tools(
                    turns.last().iter().flat_map(|turn| &turn.surfaces).map(AsRef::as_ref),
                ),
                calls: group.calls.len() as u64,
                estimated_calls: group.calls.iter().filter(|call| call.estimated).count() as u64,
                cumulative,
                turns,
            });
        }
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
            by_host: by_host(&conversations),
            never_called: by_tool
                .iter()
                .filter(|tool| tool.calls == 0 && tool.server != Target::PROXY)
                .cloned()
                .collect(),
            conversations,
            by_server,
            by_tool,
        }
    }
}

fn last_tokenizer(history: &History) -> Option<String> {
    let last_served = |source: &&crate::tax::Source| {
        history.timeline.of_source(source.key).last().map(|served| served.at)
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
