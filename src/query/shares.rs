//! A report's tax by server, tool and kind.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::Totals;
use crate::account::{CallKind, Target};
use crate::settle::ToolUsage;

#[derive(Clone, Debug, Serialize)]
pub struct ToolShare {
    pub server: String,
    pub name: String,
    pub kind: CallKind,
    #[serde(flatten)]
    pub usage: ToolUsage,
    pub cumulative: u64,
    /// Here and in the other shares, `None` if no turn of the report has a price.
    pub usd: Option<f64>,
}

/// One of the host's own tools, which is no part of the tax.
#[derive(Debug, Serialize)]
pub struct HostToolShare {
    pub name: String,
    pub calls: u64,
    pub argument_tokens: u64,
    pub result_tokens: u64,
    pub carried: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct ServerShare {
    pub name: String,
    pub calls: u64,
    pub definitions: u64,
    pub instructions: u64,
    pub carried: u64,
    /// It also has the server's [`super::totals::Undivided`] tax.
    pub cumulative: u64,
    pub usd: Option<f64>,
}

/// Tools, resources, prompts, skills, and the proxy's own meta-tools.
#[derive(Debug, Serialize)]
pub struct KindShare {
    pub kind: CallKind,
    pub controlled_by: &'static str,
    pub costs: &'static str,
    pub calls: u64,
    pub definitions: u64,
    pub carried: u64,
    pub cumulative: u64,
    pub usd: Option<f64>,
}

pub(super) fn by_kind(tools: &[ToolShare]) -> Vec<KindShare> {
    let mut kinds = BTreeMap::new();
    for ToolShare { kind, usage, cumulative, usd, .. } in tools {
        let [controlled_by, costs] = kind.terms();
        let share = kinds.entry(*kind).or_insert(KindShare {
            kind: *kind,
            controlled_by,
            costs,
            calls: 0,
            definitions: 0,
            carried: 0,
            cumulative: 0,
            usd: None,
        });
        share.calls += usage.calls;
        share.definitions += usage.definitions;
        share.carried += usage.carried;
        share.cumulative += cumulative;
        share.usd = usd.map(|usd| usd + share.usd.unwrap_or(0.0));
    }
    kinds.into_values().collect()
}

/// Heaviest first.
pub(super) fn of_host_tools(totals: &Totals) -> Vec<HostToolShare> {
    let share = |(target, &ToolUsage { calls, argument_tokens, result_tokens, carried, .. }): (
        &Target,
        _,
    )| {
        HostToolShare { name: target.name.clone(), calls, argument_tokens, result_tokens, carried }
    };
    let mut all: Vec<_> = totals.causes.host_tools.iter().map(share).collect();
    all.sort_by(|one, other| (other.carried, &one.name).cmp(&(one.carried, &other.name)));
    all
}

/// Heaviest first.
pub(super) fn shares(totals: &Totals) -> (Vec<ServerShare>, Vec<ToolShare>) {
    let priced = |usd: f64| totals.cost.usd.map(|_| usd);
    let with_instructions = |(name, &instructions): (&String, _)| {
        let usd = priced(totals.causes.instructions_usd.get(name).copied().unwrap_or(0.0));
        (name.clone(), ServerShare { instructions, usd, ..ServerShare::default() })
    };
    let mut servers: BTreeMap<_, _> =
        totals.causes.instructions.iter().map(with_instructions).collect();
    let share = |(target, &usage): (&Target, &ToolUsage)| {
        let server = servers.entry(target.server.clone()).or_default();
        server.calls += usage.calls;
        server.definitions += usage.definitions;
        server.carried += usage.carried;
        server.usd = priced(server.usd.unwrap_or(0.0) + usage.usd());
        ToolShare {
            name: target.label(),
            server: target.server.clone(),
            kind: target.kind,
            usage,
            cumulative: usage.definitions + usage.carried,
            usd: priced(usage.usd()),
        }
    };
    let mut tools: Vec<_> =
        BTreeMap::from_iter(&totals.causes.tools).into_iter().map(share).collect();
    for (name, undivided) in &totals.undivided.by_server {
        let server = servers.entry(name.clone()).or_default();
        server.cumulative = undivided.cumulative;
        server.usd = priced(server.usd.unwrap_or(0.0) + undivided.usd);
    }
    let total = |(name, server): (String, ServerShare)| ServerShare {
        name,
        cumulative: server.cumulative + server.definitions + server.instructions + server.carried,
        ..server
    };
    let mut servers: Vec<_> = servers.into_iter().map(total).collect();
    tools.sort_by_key(|tool| Reverse(tool.cumulative));
    servers.sort_by_key(|server| Reverse(server.cumulative));
    (servers, tools)
}
