//! What a surface adds to each turn, as its host renders it.

use super::{Exposure, Instructions, Surface, Tool};
use crate::hosts::files::wrapped::ENTRY_NAME;
use crate::hosts::profiles::ToolTokens;
use crate::mcp::protocol::Json;

impl Surface {
    /// The key of the host's entry that a server's tools come under. Without ctxtax, each has its own.
    fn host_key(&self, server: usize) -> &str {
        let has_own = self.view.is_baseline || self.view.has_own_key;
        self.offers.get(server).filter(|_| has_own).map_or(ENTRY_NAME, |offer| &offer.name)
    }

    /// Enabled here, and not turned off by the host's own lists.
    pub fn is_offered(&self, tool: &Tool) -> bool {
        tool.is_enabled() && !self.offers[tool.server].ruleset.is_hidden_by_host(&tool.name)
    }

    /// Whether its definition, or a stub of it, goes to the model.
    pub(super) fn is_sent(&self, tool: &Tool) -> bool {
        tool.exposure == Exposure::Listed && self.is_offered(tool)
    }

    pub fn tool_cost(&self, tool: &Tool) -> ToolTokens {
        if !self.is_sent(tool) {
            return ToolTokens::default();
        }
        let is_unprefixed = self.view.is_baseline && self.view.profile.is_some();
        let own_name = is_unprefixed.then(|| tool.definition.with_string("name", &tool.name));
        self.definition_cost(tool.server, own_name.as_ref().unwrap_or(&tool.definition))
    }

    pub fn meta_tool_cost(&self, definition: &Json) -> ToolTokens {
        self.definition_cost(0, definition)
    }

    pub(super) fn as_host_sends(&self, server: usize, definition: &Json) -> Option<Json> {
        match self.view.profile {
            Some(profile) => profile.definition(self.host_key(server), definition),
            None => Some(definition.clone()),
        }
    }

    pub(super) fn definition_cost(&self, server: usize, definition: &Json) -> ToolTokens {
        let (tokenizer, offer) = (self.view.tokenizer, self.offers.get(server));
        let is_always_loaded = offer.is_some_and(|offer| offer.ruleset.is_always_loaded);
        match self.view.profile {
            Some(profile) => {
                profile.cost(tokenizer, self.host_key(server), definition, is_always_loaded)
            }
            None => ToolTokens { idle: tokenizer.count_definition(definition), loaded: 0 },
        }
    }

    /// By server. The parts sum to the cost of the whole text.
    pub fn instruction_costs(&self, instructions: &Instructions) -> Vec<(String, u64)> {
        let count = |key: &str, text: Option<&str>| {
            let rendered = self
                .view
                .profile
                .map_or(text.map(str::to_owned), |profile| profile.instructions(key, text));
            rendered.map_or(0, |text| self.view.tokenizer.count(&text))
        };
        if self.view.is_baseline && self.view.profile.is_some() {
            let own = |offer: &super::Offer| {
                let text = offer.catalog.as_ref()?.identity.instructions();
                Some((offer.name.clone(), count(&offer.name, text.as_deref())))
            };
            return self.offers.iter().filter_map(own).collect();
        }
        let (mut text, mut total, mut costs) = (String::new(), 0, Vec::new());
        for (name, section) in &instructions.sections {
            text = if text.is_empty() { section.clone() } else { format!("{text}\n\n{section}") };
            let before = std::mem::replace(&mut total, count(self.host_key(0), Some(&text)));
            costs.push((name.clone(), total.saturating_sub(before)));
        }
        let without_any =
            self.offers.first().map(|first| (first.name.clone(), count(self.host_key(0), None)));
        costs.extend(
            without_any.filter(|(_, tokens)| *tokens > 0 && instructions.sections.is_empty()),
        );
        costs
    }

    /// What every turn pays: the definitions, and the instructions.
    pub fn cost(&self) -> (u64, u64) {
        let tools = self.tools.iter().map(|tool| self.tool_cost(tool));
        let meta_tools =
            self.meta_tools.iter().map(|(_, definition)| self.meta_tool_cost(definition));
        let instructions = self.instruction_costs(&Instructions::of(self));
        (
            tools.chain(meta_tools).map(|cost| cost.idle).sum(),
            instructions.iter().map(|(_, tokens)| tokens).sum(),
        )
    }

    pub fn per_turn(&self) -> u64 {
        let (definitions, instructions) = self.cost();
        definitions + instructions
    }
}
