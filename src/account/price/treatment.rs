//! What a call is for, and how a plan treats its tool.

use crate::account::listing::ListChange;
use crate::account::plan::Reach;
use crate::account::{CallKind, CallRecord, MadeCall, Plan, Route, Sizes, Target, Turn};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A search, a description, or a `call_tool` that was refused.
    Lookup,
    Query,
    Script,
    /// Any other meta-tool.
    Meta,
    Work,
}

/// How the plan, and the plan that served it, treat the tool of one call.
#[derive(Clone, Copy)]
pub(super) struct Treatment {
    pub reach: Reach,
    pub served: Reach,
    pub budget: Option<u64>,
    pub served_budget: Option<u64>,
    pub has_served_budget: bool,
    /// `call_tool` takes a filter.
    pub takes_filter: bool,
    pub sizes: Sizes,
}

impl Purpose {
    pub(super) fn of(call: &MadeCall) -> Self {
        match call.record.route {
            Route::QueryAnswer => return Self::Query,
            Route::ScriptAnswer => return Self::Script,
            _ => {}
        }
        // A host's own lookups, which the tap sees, have no overhead and stay under every plan.
        if call.record.kind != CallKind::Discovery || call.record.overhead == 0 {
            return Self::Work;
        }
        match call.target.name.as_str() {
            Target::QUERY => Self::Query,
            Target::RUN_CODE => Self::Script,
            Target::LIST_RESOURCES => Self::Meta,
            _ => Self::Lookup,
        }
    }
}

impl Treatment {
    /// `None` for a resource, a prompt, a skill, or a tool that no list had.
    pub(super) fn of(turn: &Turn, call: &MadeCall, plan: &Plan) -> Option<Self> {
        let mut surfaces = turn.surfaces.iter().filter(|_| call.target.kind == CallKind::Tool);
        let (surface, tool) =
            surfaces.find_map(|it| Some((it, &it.tools[it.place_of(&call.target)?])))?;
        let (as_served, budget) = (Plan::default(), plan.budget_of(surface, tool));
        let is_unsaid = plan.filter.is_none() && plan.budget.is_none();
        let (is_recorded, served_budget) =
            (surface.serving.is_some(), as_served.budget_of(surface, tool));
        Some(Self {
            reach: plan.reach(surface, tool),
            served: as_served.reach(surface, tool),
            budget,
            served_budget,
            has_served_budget: is_unsaid || (is_recorded && budget == served_budget),
            takes_filter: plan.filters(surface),
            sizes: tool.sizes(),
        })
    }

    /// Whether the list of deferred tools shows all that this call needs. `None` if nobody can tell.
    pub(super) fn is_shown_enough(self, call: &MadeCall, listing: &ListChange) -> Option<bool> {
        let shows_arguments =
            self.reach == Reach::Named && listing.with_arguments.contains(&call.target.server);
        match self.sizes.required.filter(|_| shows_arguments) {
            Some(required) => Some(call.record.argument_count? <= required),
            None => Some(false),
        }
    }

    pub(super) fn is_newly_scripted(self, call: &CallRecord) -> bool {
        self.reach == Reach::Scripted && self.served != self.reach && !call.is_from_script()
    }
}
