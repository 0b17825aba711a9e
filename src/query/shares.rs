//! A report's tax by server, tool and kind.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::causes::{Causes, Figures};
use crate::account::{CallKind, LossKind, PartKind, Target};
use crate::ledger::store::settled::Item;

/// Stands for what a host's own searches for tools add to the tax. Their calls are those of a host tool.
const HOST_LOOKUPS: &str = "(lookups)";

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ToolUsage {
    pub calls: u64,
    pub errors: u64,
    /// Counted once, when they were new.
    pub argument_tokens: u64,
    pub result_tokens: u64,
    /// The results before any filter, script or cut by the host.
    pub raw_result_tokens: u64,
    /// Its definition, over all the turns that sent it.
    pub definitions: u64,
    /// Arguments and results, over all the later turns that carried them.
    pub carried: u64,
    /// `definitions` and `carried` in dollars, over the turns that have a price.
    #[serde(skip_serializing_if = "is_zero")]
    pub definitions_usd: f64,
    #[serde(skip_serializing_if = "is_zero")]
    pub carried_usd: f64,
}

fn is_zero(usd: &f64) -> bool {
    *usd == 0.0
}

#[derive(Debug, Serialize)]
pub struct LostCache {
    #[serde(flatten)]
    pub kind: LossKind,
    pub turns: u64,
    pub tokens: u64,
    /// `None` if no turn has a price.
    pub usd: Option<f64>,
    pub unpriced_turns: u64,
}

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
    /// It also has the server's tax in pruned turns that have no parts.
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

impl ToolUsage {
    pub fn usd(&self) -> f64 {
        self.definitions_usd + self.carried_usd
    }

    fn add(&mut self, kind: PartKind, figures: Figures) {
        if kind == PartKind::Definition {
            self.definitions += figures.counted as u64;
            self.definitions_usd += figures.usd();
            return;
        }
        self.calls += figures.times as u64;
        self.errors += figures.errors as u64;
        *if kind == PartKind::Arguments {
            &mut self.argument_tokens
        } else {
            &mut self.result_tokens
        } += figures.added as u64;
        self.raw_result_tokens += figures.raw as u64;
        self.carried += figures.counted as u64;
        self.carried_usd += figures.usd();
    }
}

impl Causes {
    /// The host's own too.
    fn tools(&self) -> BTreeMap<Target, ToolUsage> {
        let mut all = BTreeMap::<_, ToolUsage>::new();
        for (part, mut figures) in self.parts() {
            let is_of_call =
                matches!(part.kind, PartKind::Arguments | PartKind::Result | PartKind::Image);
            let mut target = part.of.clone();
            if target.is_hosts_lookup() {
                let carried = Figures {
                    counted: std::mem::take(&mut figures.counted),
                    picos: std::mem::take(&mut figures.picos),
                    ..Figures::default()
                };
                all.entry(Target::new(Target::HOST, target.kind, HOST_LOOKUPS))
                    .or_default()
                    .add(part.kind, carried);
                target.kind = CallKind::Tool;
            }
            if (is_of_call && (part.is_tax() || !target.name.is_empty()))
                || (part.kind == PartKind::Definition && part.is_tax())
            {
                all.entry(target).or_default().add(part.kind, figures);
            }
        }
        all
    }

    /// Heaviest first, as are the next two.
    pub(super) fn by_host_tool(&self) -> Vec<HostToolShare> {
        let share = |(target, usage): (Target, ToolUsage)| {
            let ToolUsage { calls, argument_tokens, result_tokens, carried, .. } = usage;
            HostToolShare { name: target.name, calls, argument_tokens, result_tokens, carried }
        };
        let mut all = Vec::from_iter(
            self.tools().into_iter().filter(|(target, _)| target.is_hosts_own()).map(share),
        );
        all.sort_by_key(|tool| Reverse(tool.carried));
        all
    }

    /// `is_priced` says whether any turn has a price.
    pub fn by_tool(&self, is_priced: bool) -> Vec<ToolShare> {
        let share = |(target, usage): (Target, ToolUsage)| ToolShare {
            name: target.label(),
            kind: target.kind,
            server: target.server,
            usage,
            cumulative: usage.definitions + usage.carried,
            usd: is_priced.then_some(usage.usd()),
        };
        let mut all = Vec::from_iter(
            self.tools().into_iter().filter(|(target, _)| !target.is_hosts_own()).map(share),
        );
        all.retain(|tool| {
            tool.cumulative
                + tool.usage.calls
                + tool.usage.errors
                + tool.usage.raw_result_tokens
                + tool.usage.result_tokens
                > 0
        });
        all.sort_by_key(|tool| Reverse(tool.cumulative));
        all
    }

    pub fn by_server(&self, is_priced: bool) -> Vec<ServerShare> {
        let mut servers = BTreeMap::<&str, ServerShare>::new();
        let parts = self
            .parts()
            .filter(|(part, _)| part.is_tax())
            .map(|(part, figures)| (&part.of.server, Some(part), figures));
        for (name, part, figures) in
            parts.chain(self.undivided().map(|(server, figures)| (server, None, figures)))
        {
            let (server, tokens) = (servers.entry(name).or_default(), figures.counted as u64);
            match part.map(|part| part.kind) {
                Some(PartKind::Definition) => server.definitions += tokens,
                Some(PartKind::Instructions) => server.instructions += tokens,
                Some(_) => server.carried += tokens,
                None => {}
            }
            server.calls += if name == Target::HOST { 0 } else { figures.times as u64 };
            server.cumulative += tokens;
            server.usd = is_priced.then_some(server.usd.unwrap_or(0.0) + figures.usd());
        }
        let mut all = Vec::from_iter(
            servers.into_iter().map(|(name, share)| ServerShare { name: name.to_owned(), ..share }),
        );
        all.sort_by_key(|server| Reverse(server.cumulative));
        all
    }

    /// The dearest first.
    pub(super) fn lost_caches(&self) -> Vec<LostCache> {
        let lost = |(item, figures): (&Item, &Figures)| {
            let Item::Loss(kind) = item else { return None };
            Some(LostCache {
                kind: kind.clone(),
                turns: figures.times as u64,
                tokens: figures.lost_tokens as u64,
                usd: (figures.unpriced_times < figures.times).then_some(figures.lost_usd()),
                unpriced_turns: figures.unpriced_times as u64,
            })
        };
        let mut all = Vec::from_iter(self.items.iter().filter_map(lost));
        all.sort_by(|one, other| {
            other
                .usd
                .unwrap_or(0.0)
                .total_cmp(&one.usd.unwrap_or(0.0))
                .then(other.tokens.cmp(&one.tokens))
        });
        all
    }
}
