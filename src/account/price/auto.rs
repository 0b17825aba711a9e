//! `auto`: defer as little as it takes to fit the budget, and nothing if that would raise the bill.

use std::borrow::Cow;
use std::sync::Arc;

use crate::account::listing::per_turn;
use crate::account::{Assumptions, Conversation, Plan, SurfaceCost, Target, UsualTask, price};
use crate::model::prices::Prices;
use crate::settings::config::{Mode, Presentation};

/// Each is priced, so only so many are tried.
const MOST_PINS: usize = 20;

/// A tool that the user has called, and in which share of the recent conversations.
#[derive(Clone, Debug)]
pub struct Favourite {
    pub target: Target,
    pub share: f64,
}

pub struct Choice {
    /// It gives a mode other than `auto` to every server.
    pub plan: Plan,
    pub reason: Reason,
    /// What a turn pays if none of the servers in question is deferred.
    pub always_on: u64,
}

pub enum Reason {
    HostDefers,
    WithinBudget,
    /// Deferring would bring a turn down to this many tokens.
    WouldNotRepay(u64),
    OverBudget,
}

/// With `auto` decided by the default budget.
pub(super) fn resolved<'a>(surfaces: &[Arc<SurfaceCost>], plan: &'a Plan) -> Cow<'a, Plan> {
    if plan.mode.iter().chain(plan.modes.values()).any(|mode| *mode == Mode::Auto) {
        Cow::Owned(choose(surfaces, plan, Presentation::default().auto_budget, &[]).plan)
    } else {
        Cow::Borrowed(plan)
    }
}

/// Decides for the servers to which `wanted` gives `auto`. The others keep their modes.
///
/// `favourites` come most used first. Those that cost less listed than looked up are pinned.
pub fn choose(
    surfaces: &[Arc<SurfaceCost>],
    wanted: &Plan,
    budget: u64,
    favourites: &[Favourite],
) -> Choice {
    let mut heaviest_first = Vec::new();
    for surface in surfaces {
        for tools in surface.by_server() {
            if wanted.mode_of(surface, &tools[0].server) == Some(Mode::Auto) {
                let enabled = tools.iter().filter(|tool| tool.enabled);
                let weight: u64 = enabled.map(|tool| tool.sizes().whole).sum();
                heaviest_first.push((std::cmp::Reverse(weight), &tools[0].server));
            }
        }
    }
    heaviest_first.sort();
    let mut listed = wanted.clone();
    for mode in listed.mode.iter_mut().chain(listed.modes.values_mut()) {
        *mode = if *mode == Mode::Auto { Mode::AlwaysOn } else { *mode };
    }
    let always_on = per_turn(surfaces, &listed);
    let choice = |plan, reason| Choice { plan, reason, always_on };
    if surfaces.iter().any(|surface| surface.host_defers) {
        return choice(listed, Reason::HostDefers);
    }
    if always_on <= budget {
        return choice(listed, Reason::WithinBudget);
    }
    let servers: Vec<_> = heaviest_first.into_iter().map(|(_, server)| server).collect();
    let mut lean = fitted(surfaces, listed.clone(), &servers, budget);
    let usual = Conversation::assumed(surfaces, UsualTask::default(), Assumptions::default());
    if bill(&usual, &lean) >= bill(&usual, &listed) {
        return choice(listed, Reason::WouldNotRepay(per_turn(surfaces, &lean)));
    }
    let is_offered = |target: &Target| {
        servers.contains(&&target.server)
            && surfaces
                .iter()
                .any(|it| it.place_of(target).is_some_and(|place| it.tools[place].enabled))
    };
    let mut pinning = listed;
    for favourite in favourites.iter().filter(|it| is_offered(&it.target)).take(MOST_PINS) {
        if repays_listing(surfaces, &lean, favourite) {
            pinning.pinned.insert(&favourite.target.server, &favourite.target.name);
        }
    }
    if pinning.pinned.count() > 0 {
        lean = fitted(surfaces, pinning, &servers, budget);
    }
    choice(lean, Reason::OverBudget)
}

fn fitted(surfaces: &[Arc<SurfaceCost>], mut plan: Plan, servers: &[&String], budget: u64) -> Plan {
    for mode in [Mode::Deferred, Mode::Search] {
        for server in servers {
            plan.modes.insert((*server).clone(), mode);
            if per_turn(surfaces, &plan) <= budget {
                return plan;
            }
        }
    }
    plan
}

/// Every conversation pays for the definition, and only those that call the tool save a lookup.
fn repays_listing(
    surfaces: &[Arc<SurfaceCost>],
    lean: &Plan,
    Favourite { target, share }: &Favourite,
) -> bool {
    let mut pinned = lean.clone();
    pinned.pinned.insert(&target.server, &target.name);
    let saving = |tools| {
        let task =
            Conversation::calling(surfaces, tools, UsualTask::default(), Assumptions::default());
        bill(&task, lean) - bill(&task, &pinned)
    };
    share * saving(vec![target.clone()]) + (1.0 - share) * saving(Vec::new()) > 0.0
}

fn bill(conversation: &Conversation, plan: &Plan) -> f64 {
    Prices::none().cost(&price(conversation, plan)).weighted_bill as f64
}
