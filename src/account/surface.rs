//! What is recorded of a tool list: what it cost, the plan that served it, and each tool's sizes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sizes::Sizes;
use super::{CallKind, Key, Target, typical};
use crate::model::counting::FamilySize;
use crate::model::tokens::Tokenizer;
use crate::settings::config::Mode;

/// What a tool list and its instructions cost on every turn.
#[derive(Clone, Debug, Default)]
pub struct SurfaceCost {
    /// A digest of the catalogue and the plan.
    pub key: Key,
    /// A mode's name, `mixed`, or [`Self::OBSERVED`].
    pub mode: String,
    /// The host profile that it was counted with.
    pub profile: Option<String>,
    /// The host sends a definition only once its model has asked for it.
    pub host_defers: bool,
    pub definitions: u64,
    pub instructions: u64,
    /// What a turn would pay for the same servers without ctxtax.
    pub always_on: u64,
    /// `None` if only the tap saw it, and in rows of format 4 and older.
    pub serving: Option<Serving>,
    pub servers: Arc<[ServerCost]>,
    /// In the order of [`ToolCost::sorted`].
    pub tools: Arc<[ToolCost]>,
    /// What its definitions weigh for each family of models. Empty wherever `serving` is `None`.
    pub families: Arc<[FamilySize]>,
    /// The places in `tools` of those that a host which defers has loaded.
    pub loaded: Vec<usize>,
}

/// The settings that held for every server of a surface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serving {
    pub filter: bool,
    pub compact: bool,
    /// The tokens that a result may have before it is held.
    pub budget: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ServerCost {
    pub name: String,
    /// What its instructions add to each turn: nothing in a lean mode.
    pub instructions: u64,
    /// What they add when it is always-on.
    pub when_listed: u64,
    pub mode: Option<Mode>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ToolCost {
    pub server: String,
    pub name: String,
    pub enabled: bool,
    /// What it adds to each turn: nothing if it is not listed.
    pub tokens: u64,
    /// What its definition costs when it is listed, without a host profile.
    pub size: u64,
    /// `None` wherever [`SurfaceCost::serving`] is.
    #[serde(skip)]
    pub facts: Option<ToolFacts>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ToolFacts {
    /// It stays listed in a lean mode.
    pub is_pinned: bool,
    pub is_read_only: bool,
    pub holding: Holding,
    pub sizes: Sizes,
}

/// When a tool's results are held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Holding {
    /// Above the usual budget, if filtering is on.
    #[default]
    Usual,
    Never,
    /// By a rule of its own, with this budget, whether filtering is on or not.
    Above(u64),
}

impl SurfaceCost {
    /// The mode of a surface that only the tap saw.
    pub const OBSERVED: &str = "observed";

    /// As a request to the model showed it: the tokens of each tool, and of each server's instructions.
    pub fn observed(
        tools: impl Iterator<Item = (Target, u64)>,
        instructions: impl Iterator<Item = (String, u64)>,
        host_defers: bool,
        tokenizer: Tokenizer,
    ) -> Self {
        let tool = |(Target { server, name, .. }, tokens)| ToolCost {
            server,
            name,
            enabled: true,
            tokens,
            size: tokens,
            facts: None,
        };
        let server = |(name, instructions)| ServerCost {
            name,
            instructions,
            when_listed: instructions,
            mode: None,
        };
        let (tools, servers): (Vec<_>, Vec<_>) =
            (tools.map(tool).collect(), instructions.map(server).collect());
        let tools = ToolCost::sorted(tools);
        let definitions = tools.iter().map(|tool| tool.tokens).sum();
        let instructions = servers.iter().map(|server| server.instructions).sum();
        Self {
            key: Key::of(&(Self::OBSERVED, tokenizer.name(), &tools, &servers, host_defers)),
            mode: Self::OBSERVED.to_owned(),
            host_defers,
            definitions,
            instructions,
            always_on: definitions + instructions,
            servers: servers.into(),
            tools,
            ..Self::default()
        }
    }

    /// The servers' own tools, without the meta-tools.
    pub fn offered_tools(&self) -> &[ToolCost] {
        &self.tools[..self.tools.partition_point(ToolCost::is_offered_by_server)]
    }

    /// The meta-tools, and what stands for skills.
    pub fn own_tools(&self) -> &[ToolCost] {
        &self.tools[self.offered_tools().len()..]
    }

    /// The servers' own tools, a slice for each server. No slice is empty.
    pub fn by_server(&self) -> impl Iterator<Item = &[ToolCost]> {
        let mut rest = self.offered_tools();
        std::iter::from_fn(move || {
            let server = &rest.first()?.server;
            rest.split_off(..rest.partition_point(|tool| tool.server == *server))
        })
    }

    pub fn place_of(&self, target: &Target) -> Option<usize> {
        let wanted = (target.kind != CallKind::Tool, target.server.as_str(), target.name.as_str());
        self.tools.binary_search_by(|tool| tool.rank().cmp(&wanted)).ok()
    }

    pub fn has_meta_tool(&self, name: &str) -> bool {
        self.own_tools().iter().any(|tool| tool.name == name)
    }

    /// The mode that a request's tool list shows. `deferred` and `search` list the same meta-tools.
    pub fn apparent_mode(&self) -> &str {
        match () {
            () if self.mode != Self::OBSERVED || self.tools.is_empty() || self.host_defers => {
                &self.mode
            }
            () if self.has_meta_tool(Target::RUN_CODE) => Mode::Code.name(),
            () if self.has_meta_tool(Target::DESCRIBE) => "lean",
            () => Mode::AlwaysOn.name(),
        }
    }

    /// `None` if the row does not tell.
    pub fn mode_of(&self, server: &str) -> Option<Mode> {
        let recorded = self.servers.iter().find(|it| it.name == server).and_then(|it| it.mode);
        let lists_all = || (!self.has_meta_tool(Target::DESCRIBE)).then_some(Mode::AlwaysOn);
        recorded.or_else(|| Mode::named(&self.mode)).or_else(lists_all)
    }

    /// Each tool that a host which defers has loaded, with what that adds to a turn.
    pub fn loaded_tools(&self) -> impl Iterator<Item = (&ToolCost, u64)> {
        self.loaded.iter().map(|&place| (&self.tools[place], self.loading(&self.tools[place])))
    }

    /// What skills add to its definitions.
    pub fn of_skills(&self) -> u64 {
        let idle = self.own_tools().iter().map(|tool| (tool, tool.tokens));
        let all = idle.chain(self.loaded_tools());
        all.filter(|(tool, _)| tool.kind() == CallKind::Skill).map(|(_, tokens)| tokens).sum()
    }

    /// The same surface once the host has loaded one more tool. The tools are shared, not copied.
    #[must_use]
    pub fn with_loaded(&self, target: &Target) -> Self {
        let mut surface = self.clone();
        if let Some(place) = self.place_of(target).filter(|place| !self.loaded.contains(place)) {
            surface.loaded.push(place);
            surface.definitions += self.loading(&self.tools[place]);
            surface.always_on += self.tools[place].sizes().loaded_directly;
        }
        surface
    }

    pub fn is_listed(&self, tool: &ToolCost) -> bool {
        let is_always_on = || self.mode_of(&tool.server) == Some(Mode::AlwaysOn);
        let is_pinned = tool.facts.is_some_and(|facts| facts.is_pinned);
        tool.enabled
            && (tool.tokens > 0 || is_pinned || !tool.is_offered_by_server() || is_always_on())
    }

    fn loading(&self, tool: &ToolCost) -> u64 {
        let (sizes, compact) = (tool.sizes(), self.serving.is_some_and(|it| it.compact));
        if sizes.stub.is_some() && self.is_listed(tool) { sizes.definition(compact) } else { 0 }
    }
}

impl ToolCost {
    /// The servers' tools by server and name, and then our own.
    pub fn sorted(mut tools: Vec<Self>) -> Arc<[Self]> {
        tools.sort_by(|first, second| first.rank().cmp(&second.rank()));
        tools.into()
    }

    fn rank(&self) -> (bool, &str, &str) {
        (!self.is_offered_by_server(), &self.server, &self.name)
    }

    pub fn is_offered_by_server(&self) -> bool {
        self.kind() == CallKind::Tool
    }

    pub fn kind(&self) -> CallKind {
        match self.server.as_str() {
            Target::PROXY => CallKind::Discovery,
            Target::SKILLS => CallKind::Skill,
            _ => CallKind::Tool,
        }
    }

    pub fn target(&self) -> Target {
        Target::new(&self.server, self.kind(), &self.name)
    }

    /// Typical ones where they were not recorded. [`super::Conversation::has_all_facts`] says when.
    pub fn sizes(&self) -> Sizes {
        self.facts.map_or_else(|| typical::sizes(&self.name, self.size), |facts| facts.sizes)
    }
}

impl Sizes {
    pub fn definition(self, compact: bool) -> u64 {
        if compact { self.compacted } else { self.whole }
    }
}
