//! Dividing the cumulative tax among servers and tools. The shares sum to the whole.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;

use crate::tax::{Call, CallKind, Conversation, Key, SurfaceCost, Target, Turn};

#[derive(Clone, Debug, Serialize)]
pub struct ToolShare {
    pub server: String,
    pub name: String,
    pub kind: CallKind,
    #[serde(flatten)]
    pub usage: Usage,
    /// Its definition, over all the turns that sent it.
    pub definitions: u64,
    pub calls: u64,
    pub cumulative: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    pub errors: u64,
    /// Counted once, when they were new.
    pub argument_tokens: u64,
    pub result_tokens: u64,
    /// The results before any filter or script.
    pub raw_result_tokens: u64,
    /// Arguments and results, over all the later turns that carried them.
    pub carried: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct ServerShare {
    pub name: String,
    pub calls: u64,
    pub definitions: u64,
    pub instructions: u64,
    pub carried: u64,
    pub cumulative: u64,
}

#[derive(Default)]
pub(super) struct Attribution {
    /// How many turns sent each surface.
    surfaces: HashMap<Key, (Arc<SurfaceCost>, u64)>,
    /// Calls and usage by target.
    targets: HashMap<Key, (u64, Usage)>,
}

impl Attribution {
    pub(super) fn add(&mut self, conversation: &Conversation, turns: &[Turn], calls: &[Call]) {
        for surface in turns.iter().flat_map(|turn| &turn.surfaces) {
            self.surfaces.entry(surface.key).or_insert_with(|| (surface.clone(), 0)).1 += 1;
        }
        let turn_of = conversation.turn_finder();
        for call in calls {
            let (count, usage) = self.targets.entry(call.target).or_default();
            *count += 1;
            usage.errors += u64::from(call.failed);
            usage.argument_tokens += call.arguments;
            usage.result_tokens += call.delivered;
            usage.raw_result_tokens += call.raw;
            usage.carried +=
                (call.arguments + call.delivered) * (turns.len() - 1 - turn_of(call)) as u64;
        }
    }

    /// Heaviest first.
    pub(super) fn finish(self, names: &HashMap<Key, Target>) -> (Vec<ServerShare>, Vec<ToolShare>) {
        let mut tools: BTreeMap<Target, (u64, u64, Usage)> = BTreeMap::new();
        let mut servers: BTreeMap<String, ServerShare> = BTreeMap::new();
        for (surface, turns) in self.surfaces.values() {
            for tool in surface.tools.iter().filter(|tool| tool.tokens > 0) {
                let kind =
                    if tool.server == Target::PROXY { CallKind::Discovery } else { CallKind::Tool };
                tools.entry(Target::new(&tool.server, kind, &tool.name)).or_default().0 +=
                    tool.tokens * turns;
            }
            for server in &surface.servers {
                servers.entry(server.name.clone()).or_default().instructions +=
                    server.instructions * turns;
            }
        }
        for (target, (calls, usage)) in
            self.targets.into_iter().filter_map(|(key, used)| Some((names.get(&key)?, used)))
        {
            let tool = tools.entry(target.clone()).or_default();
            (tool.1, tool.2) = (calls, usage);
        }
        let share = |(target, (definitions, calls, usage)): (Target, (u64, u64, Usage))| {
            let server = servers.entry(target.server.clone()).or_default();
            server.calls += calls;
            server.definitions += definitions;
            server.carried += usage.carried;
            ToolShare {
                name: target.label(),
                server: target.server,
                kind: target.kind,
                usage,
                definitions,
                calls,
                cumulative: definitions + usage.carried,
            }
        };
        let mut tools: Vec<_> = tools.into_iter().map(share).collect();
        let total = |(name, server): (String, ServerShare)| ServerShare {
            name,
            cumulative: server.definitions + server.instructions + server.carried,
            ..server
        };
        let mut servers: Vec<_> = servers.into_iter().map(total).collect();
        tools.sort_by_key(|tool| Reverse(tool.cumulative));
        servers.sort_by_key(|server| Reverse(server.cumulative));
        (servers, tools)
    }
}
