//! A surface as the ledger records it: the plan that serves it, and each tool's size in each form.

use std::sync::Arc;

use super::{Instructions, MetaTool, Surface, Tool, View, directory};
use crate::account::{Key, ServerCost, Serving, Sizes, SurfaceCost, ToolCost, ToolFacts};
use crate::hosts::profiles::ToolTokens;
use crate::mcp::protocol::Json;
use crate::mcp::schema::compacted;
use crate::model::counting::FamilySize;
use crate::settings::config::{Mode, Presentation};
use crate::tools::catalog::{self, Detail, ListKind, Required};

impl Surface {
    /// A digest of everything that [`Self::facts`] depends on. It is much quicker to work out.
    pub fn key(&self, instructions: &Instructions) -> Key {
        let servers = self.offers.iter().zip(&self.modes).map(|(offer, mode)| {
            let catalog = offer.catalog.as_ref().map(|catalog| {
                let tools = catalog.items(ListKind::Tools).iter().map(|tool| &tool.raw);
                (catalog.identity.instructions(), tools.collect::<Vec<_>>())
            });
            (&offer.name, mode, offer.ruleset.is_always_loaded, catalog)
        });
        let tools = self.tools.iter().map(|tool| {
            (
                self.is_offered(tool),
                tool.is_pinned,
                tool.is_read_only,
                format!("{:?}", tool.holding),
            )
        });
        let (servers, tools): (Vec<_>, Vec<_>) = (servers.collect(), tools.collect());
        let view = format!("{:?}", self.view);
        Key::of(&(view, servers, tools, &self.meta_tool_definitions(), &instructions.sections))
    }

    fn meta_tool_definitions(&self) -> Vec<&Json> {
        self.meta_tools.iter().map(|(_, definition)| definition).collect()
    }

    /// With the instructions that a host would be given now.
    pub fn current_facts(&self) -> Arc<SurfaceCost> {
        Arc::new(self.facts(&Instructions::of(self)))
    }

    pub fn facts(&self, instructions: &Instructions) -> SurfaceCost {
        let offered = self.tools.iter().filter(|tool| self.is_offered(tool));
        let offered = offered.map(|tool| (tool.server, &tool.definition));
        let all = offered.chain(self.meta_tools.iter().map(|(_, definition)| (0, definition)));
        let sent: Vec<_> = all.filter_map(|(server, it)| self.as_host_sends(server, it)).collect();
        let families = FamilySize::of_all(&sent, self.view.tokenizer).into();
        SurfaceCost { families, ..self.facts_for_no_model(instructions) }
    }

    /// Without [`SurfaceCost::families`], which take longest.
    pub(super) fn facts_for_no_model(&self, instructions: &Instructions) -> SurfaceCost {
        let view = self.view;
        let Presentation { filter, compact, result_budget, .. } = view.presentation;
        let presentation = Presentation { compact: false, ..view.presentation };
        let in_full = self.seen_as(View { presentation, ..view }.forcing(Mode::AlwaysOn));
        let is_direct =
            self.meta_tools.is_empty() && !compact && (view.profile.is_none() || view.has_own_key);
        let direct = (!is_direct).then(|| self.seen_as(view.baseline()));

        let offered = self.tools.iter().enumerate().map(|(place, tool)| {
            let mut cost = self.tool_facts(tool, &in_full.tools[place].definition);
            if let Some(ToolFacts { sizes, .. }) = &mut cost.facts
                && sizes.stub.is_some()
            {
                let direct = direct.as_ref().unwrap_or(self);
                sizes.loaded_directly = direct.tool_cost(&direct.tools[place]).loaded;
            }
            cost
        });
        let own = self.meta_tools.iter().map(|(tool, it)| self.meta_tool_facts(*tool, it));
        let tools = ToolCost::sorted(offered.chain(own).collect());
        let servers = self.server_facts(instructions, &in_full);
        let definitions: u64 = tools.iter().map(|tool| tool.tokens).sum();
        let instruction_tokens: u64 = servers.iter().map(|server| server.instructions).sum();
        SurfaceCost {
            key: self.key(instructions),
            mode: self.mode_name().to_owned(),
            profile: view.profile.map(|profile| profile.summary().to_string()),
            host_defers: view.profile.is_some_and(|profile| profile.defers),
            definitions,
            instructions: instruction_tokens,
            always_on: direct.map_or(definitions + instruction_tokens, |it| it.per_turn()),
            serving: Some(Serving { filter, compact, budget: result_budget }),
            servers: servers.into(),
            tools,
            ..SurfaceCost::default()
        }
    }

    fn server_facts(&self, instructions: &Instructions, in_full: &Self) -> Vec<ServerCost> {
        let server =
            |name: &str, mode| ServerCost { name: name.to_owned(), mode, ..Default::default() };
        let mut servers: indexmap::IndexMap<_, _> = (self.offers.iter().zip(&self.modes))
            .map(|(offer, mode)| (offer.name.clone(), server(&offer.name, Some(*mode))))
            .collect();
        for (name, tokens) in self.instruction_costs(instructions) {
            servers.entry(name.clone()).or_insert(server(&name, None)).instructions = tokens;
        }
        for (name, tokens) in in_full.instruction_costs(&Instructions::of(in_full)) {
            servers.entry(name.clone()).or_insert(server(&name, None)).when_listed = tokens;
        }
        servers.into_values().collect()
    }

    fn tool_facts(&self, tool: &Tool, uncompacted: &Json) -> ToolCost {
        let (tokenizer, offer) = (self.view.tokenizer, &self.offers[tool.server]);
        let whole = self.definition_cost(tool.server, uncompacted);
        let compacted = match compacted(uncompacted) {
            same if same == *uncompacted => whole,
            shorter => self.definition_cost(tool.server, &shorter),
        };
        let as_served = if self.view.presentation.compact { compacted } else { whole };
        let Required { outline, count } = catalog::required(&tool.definition);
        let name = format!(" {}", directory::short_name(offer, tool));
        let call = format!("{name}{outline}");
        let sizes = Sizes {
            call: tokenizer.count(&call),
            call_bytes: call.len() as u64,
            required: count,
            compacted: sizes_of(compacted).whole,
            name: tokenizer.count(&name),
            hit: tokenizer.count(&self.signature(tool, Detail::Full)),
            ..sizes_of(whole)
        };
        ToolCost {
            server: offer.name.clone(),
            name: tool.name.clone(),
            enabled: self.is_offered(tool),
            tokens: if self.is_sent(tool) { as_served.idle } else { 0 },
            size: match self.view.profile {
                Some(_) => tokenizer.count_definition(&tool.definition),
                None => as_served.idle,
            },
            facts: Some(ToolFacts {
                is_pinned: tool.is_pinned,
                is_read_only: tool.is_read_only,
                holding: tool.holding,
                sizes,
            }),
        }
    }

    fn meta_tool_facts(&self, tool: MetaTool, definition: &Json) -> ToolCost {
        let cost = self.meta_tool_cost(definition);
        ToolCost {
            server: tool.server().to_owned(),
            name: tool.name().to_owned(),
            enabled: true,
            tokens: cost.idle,
            size: self.view.tokenizer.count_definition(definition),
            facts: Some(ToolFacts { sizes: sizes_of(cost), ..ToolFacts::default() }),
        }
    }
}

fn sizes_of(ToolTokens { idle, loaded }: ToolTokens) -> Sizes {
    let (whole, stub) = if loaded > 0 { (loaded, Some(idle)) } else { (idle, None) };
    Sizes { whole, compacted: whole, stub, ..Sizes::default() }
}
