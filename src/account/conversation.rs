//! [`Conversation`]: booked turns, with all that is needed to price them under another plan.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::call::MadeCall;
use super::request::{Basis, ModelRequest, ToolList};
use super::turn::Carried;
use super::{Assumptions, CallKind, Plan, SurfaceCost, Target, Turn, listing};
use crate::model::tokens::Tokenizer;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Conversation {
    pub turns: Vec<Turn>,
    #[serde(skip)]
    pub assumptions: Assumptions,
}

/// The work that is assumed where none was recorded.
#[derive(Clone, Copy)]
pub struct UsualTask {
    pub turns: usize,
    /// How many tools it calls, once each.
    pub tools: usize,
    pub arguments: u64,
    pub result: u64,
}

impl Default for UsualTask {
    fn default() -> Self {
        Self { turns: 20, tools: 4, arguments: 20, result: 500 }
    }
}

impl Conversation {
    /// What to tell the user where [`Self::has_all_facts`] is false.
    pub const WITHOUT_FACTS: &str = "the plan and the tools' sizes in other modes are unknown, as an older \
        ctxtax booked them, or only the tap or a log has them; typical sizes stand in";

    /// Bills each turn: by the provider's figures where it has them, and else by `assumptions`.
    pub fn new(mut turns: Vec<Turn>, assumptions: Assumptions) -> Self {
        for place in 0..turns.len() {
            turns[place].taxed = None;
            let (turn, before) = (&turns[place], turns[..place].last());
            let tool_list = ToolList::of(&turn.surfaces, 0);
            let ratios = match turn.observed {
                Some(_) => turn.request.ratios,
                None => assumptions.ratios(&turn.surfaces),
            };
            let reported = turn.observed.as_ref().and_then(|facts| {
                let (model, basis) = (Some(facts.model.clone()), Basis::Provider);
                Some(ModelRequest { model, usage: facts.usage?, basis, ratios, tool_list })
            });
            turns[place].request = reported.unwrap_or_else(|| {
                let written = turn.made.iter().map(|call| call.record.arguments).sum();
                assumptions.request(turn, ratios, written, tool_list, before.map(|it| &it.request))
            });
        }
        Self { turns, assumptions }
    }

    /// Made up: tools from across the list are called at even intervals.
    ///
    /// It has no lookups, even if the surfaces are lean. A plan with another mode adds them.
    pub fn assumed(
        surfaces: &[Arc<SurfaceCost>],
        task: UsualTask,
        assumptions: Assumptions,
    ) -> Self {
        let offered = surfaces.iter().flat_map(|surface| surface.offered_tools());
        let tools: Vec<_> = offered.filter(|tool| tool.enabled).collect();
        let count = task.tools.min(tools.len()).min(task.turns.saturating_sub(1));
        let called = (0..count).map(|number| tools[number * tools.len() / count].target());
        Self::calling(surfaces, called.collect(), task, assumptions)
    }

    /// The same, with these tools.
    pub(super) fn calling(
        surfaces: &[Arc<SurfaceCost>],
        tools: Vec<Target>,
        task: UsualTask,
        assumptions: Assumptions,
    ) -> Self {
        // The last turn only reads results.
        let (count, calling_turns) = (tools.len(), task.turns.saturating_sub(1));
        let mut made = vec![Vec::new(); task.turns];
        for (number, tool) in tools.into_iter().enumerate() {
            let call = MadeCall::plain(Arc::new(tool), task.arguments, task.result);
            made[number * calling_turns / count].push(call);
        }
        let mut carried = Carried::default();
        let turn = |made: Vec<MadeCall>| {
            let turn = Turn::new(surfaces.to_vec(), carried);
            made.iter().for_each(|call| carried += Carried::of(&call.record));
            Turn { calls: made.len() as u64, made, ..turn }
        };
        Self::new(made.into_iter().map(turn).collect(), assumptions)
    }

    /// Where the definitions are unknown, the tools that were called stand in at no cost, so that
    /// holding their results can still be priced.
    pub fn with_called_tools(&self) -> Cow<'_, Self> {
        if !self.turns.iter().any(Turn::lacks_definitions) {
            return Cow::Borrowed(self);
        }
        let called: BTreeSet<_> =
            self.calls().map(|it| &*it.target).filter(|it| it.kind == CallKind::Tool).collect();
        let tools = called.into_iter().map(|target| (target.clone(), 0));
        let surface =
            Arc::new(SurfaceCost::observed(tools, std::iter::empty(), false, Tokenizer::default()));
        let mut known = self.clone();
        let lacking = known.turns.iter_mut().filter(|turn| turn.lacks_definitions());
        lacking.for_each(|turn| turn.surfaces.push(surface.clone()));
        Cow::Owned(known)
    }

    pub fn lacks_definitions(&self) -> bool {
        self.turns.iter().all(Turn::lacks_definitions)
    }

    /// What its last turn sent.
    pub fn surfaces(&self) -> &[Arc<SurfaceCost>] {
        self.turns.last().map_or(&[], |turn| &turn.surfaces)
    }

    fn all_surfaces(&self) -> impl Iterator<Item = &SurfaceCost> {
        self.turns.iter().flat_map(|turn| &turn.surfaces).map(Arc::as_ref)
    }

    pub fn calls(&self) -> impl Iterator<Item = &MadeCall> {
        self.turns.iter().flat_map(|turn| &turn.made)
    }

    /// What its last turn would pay for definitions and instructions.
    pub fn per_turn(&self, plan: &Plan) -> u64 {
        listing::per_turn(self.surfaces(), plan)
    }

    /// If not, another plan is priced with typical sizes, and without the pins and budgets it had.
    pub fn has_all_facts(&self) -> bool {
        self.all_surfaces().all(|surface| surface.serving.is_some())
    }

    /// False if the tap saw meta-tools, but no proxy booked the tools behind them.
    pub fn knows_its_tools(&self) -> bool {
        let hides_tools = |surface: &SurfaceCost| {
            surface.mode == SurfaceCost::OBSERVED && surface.has_meta_tool(Target::DESCRIBE)
        };
        self.all_surfaces().any(|surface| !surface.offered_tools().is_empty())
            && !self.all_surfaces().any(hides_tools)
    }

    /// Such a host looks tools up in its own way, which our model of lookups does not cover.
    pub fn host_defers(&self) -> bool {
        self.all_surfaces().any(|surface| surface.host_defers)
    }
}
