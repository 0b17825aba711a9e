//! Enough of what stands before a history to tell how it has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};

use serde::{Deserialize, Serialize};

use crate::account::RequestFacts;
use crate::plumbing::text;

/// Claude Code opens its system prompt with a line that differs each time, and that no cache sees.
pub(super) const UNCACHED_OPENING: &str = "x-anthropic-billing-header";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Digests {
    /// Of each server's tools in the cached prefix, and of them all in their order.
    servers: BTreeMap<String, u64>,
    tools: u64,
    system: u64,
    /// Of the longest part of the system prompt, which tells one agent from another.
    pub agent: u64,
}

fn digest(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

impl Digests {
    pub(super) fn of_system(system: &[String]) -> Self {
        let cached: Vec<_> =
            system.iter().filter(|text| !text.starts_with(UNCACHED_OPENING)).collect();
        let agent = digest(system.iter().max_by_key(|text| text.len()));
        Self { system: digest(cached), agent, ..Self::default() }
    }

    pub(super) fn add_tool(&mut self, server: &str, definition: &str) {
        let of_server = self.servers.entry(server.to_owned()).or_default();
        *of_server = digest((*of_server, definition));
        self.tools = digest((self.tools, *of_server));
    }

    /// Only the facts about the tool list and the system prompt are set.
    pub fn changes_since(&self, before: &Self) -> RequestFacts {
        let all = self.servers.keys().chain(before.servers.keys());
        let changed: BTreeSet<_> =
            all.filter(|it| self.servers.get(*it) != before.servers.get(*it)).collect();
        let changed = Vec::from_iter(changed.into_iter().map(String::as_str)).join(", ");
        RequestFacts {
            cache_voided: self.tools != before.tools,
            changed_servers: (!changed.is_empty()).then(|| text::clip(&changed, 200).into()),
            system_changed: self.system != before.system,
            ..RequestFacts::default()
        }
    }
}
