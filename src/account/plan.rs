//! [`Plan`]: a way to serve a catalogue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Holding, SurfaceCost, ToolCost};
use crate::settings::config::{DEFAULT_BUDGET, Mode};

/// Whatever a plan leaves unsaid stays as it was served, so the default plan changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// For the servers that `modes` does not name.
    pub mode: Option<Mode>,
    pub modes: BTreeMap<String, Mode>,
    pub filter: Option<bool>,
    /// The tokens that a result may have before it is held.
    pub budget: Option<u64>,
    pub compact: Option<bool>,
    /// Beside the tools that were pinned, disabled or enabled already.
    pub pinned: ToolSet,
    pub disabled: ToolSet,
    pub enabled: ToolSet,
    /// The host talks to its servers without ctxtax, so not even a tool's own filter applies.
    pub is_direct: bool,
    /// Each proxy that served the conversation stays one, with meta-tools of its own. Otherwise one serves all.
    pub keeps_proxies_apart: bool,
}

/// Tools by server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolSet(pub BTreeMap<String, BTreeSet<String>>);

/// How the model gets at a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Disabled,
    Listed,
    /// It sees the name, looks the tool up, and calls it through `call_tool`.
    Named,
    /// The same, but it does not see the name.
    Searched,
    /// It searches, and calls it from a script.
    Scripted,
}

impl Plan {
    /// Plain always-on, which savings are measured against.
    pub fn direct() -> Self {
        Self { is_direct: true, ..Self::of(Mode::AlwaysOn, false) }
    }

    /// What `--mode` and `--filter` would have made of it.
    pub fn of(mode: Mode, filter: bool) -> Self {
        Self { mode: Some(mode), filter: Some(filter), ..Self::default() }
    }

    /// Spells out how these surfaces were served, as far as that was recorded.
    pub fn serving(surfaces: &[Arc<SurfaceCost>]) -> Self {
        let mut plan = Self::default();
        for surface in surfaces {
            for tools in surface.by_server() {
                let server = &tools[0].server;
                plan.modes.extend(surface.mode_of(server).map(|mode| (server.clone(), mode)));
                for tool in tools {
                    if !tool.enabled {
                        plan.disabled.insert(server, &tool.name);
                    } else if tool.facts.is_some_and(|facts| facts.is_pinned) {
                        plan.pinned.insert(server, &tool.name);
                    }
                }
            }
        }
        // Two proxies of one host may differ, and then no one value is true.
        let first = surfaces.first().and_then(|surface| surface.serving);
        if let Some(shared) = first.filter(|_| surfaces.iter().all(|it| it.serving == first)) {
            plan.filter = Some(shared.filter);
            plan.budget = Some(shared.budget);
            plan.compact = Some(shared.compact);
        }
        plan
    }

    /// `None` if neither the plan nor the surface tells.
    pub fn mode_of(&self, surface: &SurfaceCost, server: &str) -> Option<Mode> {
        self.modes.get(server).copied().or(self.mode).or_else(|| surface.mode_of(server))
    }

    pub(super) fn filters(&self, surface: &SurfaceCost) -> bool {
        self.filter.or(surface.serving.map(|it| it.filter)).unwrap_or(false)
    }

    pub(super) fn compacts(&self, surface: &SurfaceCost) -> bool {
        self.compact.or(surface.serving.map(|it| it.compact)).unwrap_or(false)
    }

    pub(super) fn reach(&self, surface: &SurfaceCost, tool: &ToolCost) -> Reach {
        let served = surface.mode_of(&tool.server);
        self.reach_in(self.mode_of(surface, &tool.server), served, tool)
    }

    /// For a loop over a server's tools, which looks up its planned and its served mode once.
    pub(super) fn reach_in(
        &self,
        mode: Option<Mode>,
        served: Option<Mode>,
        tool: &ToolCost,
    ) -> Reach {
        let was_listed_though_lean = || served != Some(Mode::AlwaysOn) && tool.tokens > 0;
        let was_pinned = tool.facts.map_or_else(was_listed_though_lean, |facts| facts.is_pinned);
        match mode {
            _ if self.disabled.has(tool) => Reach::Disabled,
            _ if !tool.enabled && !self.enabled.has(tool) => Reach::Disabled,
            _ if was_pinned || self.pinned.has(tool) => Reach::Listed,
            // `price` has resolved `auto` by now.
            Some(Mode::AlwaysOn | Mode::Auto) => Reach::Listed,
            Some(Mode::Deferred) | None => Reach::Named,
            Some(Mode::Search) => Reach::Searched,
            Some(Mode::Code) => Reach::Scripted,
        }
    }

    /// The size above which a result is held. `None` if every result passes whole.
    pub(super) fn budget_of(&self, surface: &SurfaceCost, tool: &ToolCost) -> Option<u64> {
        match tool.facts.unwrap_or_default().holding {
            _ if self.is_direct => None,
            Holding::Never => None,
            Holding::Above(budget) => Some(budget),
            Holding::Usual => {
                let usual = self.budget.or(surface.serving.map(|it| it.budget));
                self.filters(surface).then_some(usual.unwrap_or(DEFAULT_BUDGET))
            }
        }
    }
}

impl Reach {
    pub(super) fn needs_lookup(self) -> bool {
        matches!(self, Self::Named | Self::Searched | Self::Scripted)
    }
}

impl ToolSet {
    pub fn insert(&mut self, server: &str, tool: &str) {
        self.0.entry(server.to_owned()).or_default().insert(tool.to_owned());
    }

    pub fn has(&self, tool: &ToolCost) -> bool {
        self.0.get(&tool.server).is_some_and(|tools| tools.contains(&tool.name))
    }

    #[must_use]
    pub fn without(mut self, other: &Self) -> Self {
        self.0.retain(|server, tools| {
            tools.retain(|tool| !other.0.get(server).is_some_and(|it| it.contains(tool)));
            !tools.is_empty()
        });
        self
    }

    pub fn count(&self) -> usize {
        self.0.values().map(BTreeSet::len).sum()
    }
}
