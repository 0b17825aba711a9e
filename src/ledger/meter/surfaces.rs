//! Counting what a host has been listed.

use std::sync::Arc;

use super::queue::HostPrompt;
use crate::account::{Key, Sizes, SurfaceCost, Target, ToolCost, ToolFacts};

/// Keeps the last surface, since every new connection and every loaded tool brings the same one.
#[derive(Default)]
pub(super) struct SurfaceCounter(Option<(HostPrompt, Arc<SurfaceCost>)>);

impl SurfaceCounter {
    pub(super) fn count(&mut self, listed: HostPrompt) -> Arc<SurfaceCost> {
        let HostPrompt { surface, instructions, server_skills } = &listed;
        let last = self.0.take().filter(|(last, cost)| {
            last.has_same_list(surface, instructions) || cost.key == surface.key(instructions)
        });
        let cost = last.map_or_else(|| Arc::new(surface.facts(instructions)), |(_, cost)| cost);
        let skill_tokens = server_skills.values().map(|it| surface.view.tokenizer.count(it)).sum();
        self.0 = Some((listed, cost.clone()));
        if skill_tokens == 0 { cost } else { Arc::new(with_server_skills(&cost, skill_tokens)) }
    }
}

/// The host keeps a line in context for each skill that a server has listed.
fn with_server_skills(surface: &SurfaceCost, tokens: u64) -> SurfaceCost {
    let sizes = Sizes { whole: tokens, compacted: tokens, ..Sizes::default() };
    let lines = ToolCost {
        server: Target::SKILLS.to_owned(),
        name: "(of servers)".to_owned(),
        enabled: true,
        tokens,
        size: tokens,
        facts: Some(ToolFacts { sizes, ..ToolFacts::default() }),
    };
    SurfaceCost {
        key: Key::of(&(surface.key.0, tokens)),
        definitions: surface.definitions + tokens,
        always_on: surface.always_on + tokens,
        tools: ToolCost::sorted(surface.tools.iter().cloned().chain([lines]).collect()),
        ..surface.clone()
    }
}
