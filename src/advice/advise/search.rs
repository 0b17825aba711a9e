//! Searching for the plan with the smallest bill.
//!
//! One mode for all servers is chosen first, and then improved one setting at a time.

use serde::Serialize;

use super::evidence::Evidence;
use crate::account::{Plan, Total};
use crate::settings::config::{DEFAULT_BUDGET, Mode};

/// A smaller saving is within the model's error, and not worth a change.
pub const LEAST_SAVING: f64 = 0.02;
/// The bills of two lean modes that are nearer than this share cannot be told apart.
pub const MODEL_ERROR: f64 = 0.1;
/// Each is priced on every conversation, so only the most promising are tried.
const MOST_PINS_TRIED: usize = 20;
const MOST_SERVERS_TRIED: usize = 20;
const BUDGET_FACTORS: [u64; 2] = [2, 4];

#[derive(Clone)]
pub(super) struct Candidate {
    /// The mode of most servers. `plan` names each server's.
    pub mode: Mode,
    pub plan: Plan,
    pub total: Total,
}

/// One mode for all servers, with nothing else changed.
#[derive(Serialize)]
pub struct Alternative {
    pub mode: Mode,
    pub filter: bool,
    #[serde(flatten)]
    pub total: Total,
}

pub(super) struct Searched {
    pub current: Candidate,
    /// `None` if nothing is cheaper enough than `current`.
    pub better: Option<Candidate>,
    /// Cheapest first.
    pub alternatives: Vec<Alternative>,
}

pub(super) fn search(evidence: &Evidence) -> Searched {
    let current =
        Candidate::new(evidence, commonest_mode(&evidence.current), evidence.current.clone());
    let modes: &[_] = if evidence.can_be_lean() {
        &[Mode::AlwaysOn, Mode::Deferred, Mode::Search, Mode::Code]
    } else {
        &[Mode::AlwaysOn]
    };
    let filters_now = current.plan.filter == Some(true);
    let (mut best, mut alternatives) = (current.clone(), Vec::new());
    let has_scripts = current.plan.modes.values().any(|mode| *mode == Mode::Code);
    best.try_change(evidence, LEAST_SAVING, |plan| plan.filter = Some(!filters_now || has_scripts));
    for &mode in modes {
        let [kept, switched] = [filters_now, !filters_now].map(|filter| {
            let plan = Plan { filter: Some(filter), ..evidence.in_mode(&current.plan, mode) };
            let candidate = Candidate::new(evidence, mode, plan);
            alternatives.push(Alternative { mode, filter, total: candidate.total });
            candidate
        });
        // A filter also guards against the large result that has not come yet, and a script
        // can return anything.
        let is_switched =
            if mode == Mode::Code { !filters_now } else { switched.beats(&kept, LEAST_SAVING) };
        let mut candidate = if is_switched { switched } else { kept };
        // A tool that only one conversation used says little of the next, so it must not decide the mode.
        candidate.pin(evidence, 2);
        // The modes come safest first, and the one in use comes before them all.
        let is_rival = candidate.is_lean() && best.is_lean() && candidate.mode != best.mode;
        if candidate.beats(&best, if is_rival { MODEL_ERROR } else { 0.0 }) {
            best = candidate;
        }
    }
    best.refine(evidence);
    alternatives
        .sort_by(|first, second| first.total.cost.bill().total_cmp(&second.total.cost.bill()));
    Searched { better: best.beats(&current, LEAST_SAVING).then_some(best), current, alternatives }
}

fn commonest_mode(plan: &Plan) -> Mode {
    let count = |mode: &Mode| plan.modes.values().filter(|it| *it == mode).count();
    Mode::ALL.into_iter().rev().max_by_key(count).unwrap_or_default()
}

impl Candidate {
    fn new(evidence: &Evidence, mode: Mode, plan: Plan) -> Self {
        Self { mode, total: evidence.total(&plan), plan }
    }

    fn beats(&self, other: &Self, margin: f64) -> bool {
        self.total.cost.bill() < other.total.cost.bill() * (1.0 - margin)
    }

    /// Keeps the change if it lowers the bill by `margin`.
    fn try_change(&mut self, evidence: &Evidence, margin: f64, change: impl FnOnce(&mut Plan)) {
        let mut plan = self.plan.clone();
        change(&mut plan);
        if plan != self.plan {
            let changed = Self::new(evidence, self.mode, plan);
            if changed.beats(self, margin) {
                *self = changed;
            }
        }
    }

    fn is_lean(&self) -> bool {
        self.plan.modes.values().any(|mode| *mode != Mode::AlwaysOn)
    }

    fn refine(&mut self, evidence: &Evidence) {
        self.try_change(evidence, 0.0, |plan| plan.compact = Some(true));
        if self.plan.filter == Some(true) {
            let budget = self.plan.budget.unwrap_or(DEFAULT_BUDGET);
            for factor in BUDGET_FACTORS {
                let larger = Some(budget.saturating_mul(factor));
                self.try_change(evidence, LEAST_SAVING, |plan| plan.budget = larger);
            }
        }
        // An assumed task says nothing of which servers and tools are used.
        if evidence.is_assumed {
            return;
        }
        if evidence.servers.len() > 1 && evidence.can_be_lean() {
            let other = if self.mode == Mode::AlwaysOn { Mode::Deferred } else { Mode::AlwaysOn };
            for server in evidence.servers.iter().take(MOST_SERVERS_TRIED) {
                self.try_change(evidence, LEAST_SAVING, |plan| {
                    plan.modes.insert(server.clone(), other);
                });
            }
        }
        self.pin(evidence, 1);
        // A lean mode keeps unused tools within reach, so they are disabled only where there is none.
        if !self.is_lean() && !evidence.host_defers {
            self.try_change(evidence, LEAST_SAVING, |plan| {
                for (server, tools) in evidence.never_called() {
                    tools.iter().for_each(|tool| plan.disabled.insert(server, tool));
                }
            });
        }
    }

    /// Pins each tool that costs less listed than looked up, if enough conversations used it.
    fn pin(&mut self, evidence: &Evidence, least_conversations: usize) {
        let used = evidence.most_used().into_iter().take(MOST_PINS_TRIED);
        for (tool, _) in used.filter(|(_, conversations)| *conversations >= least_conversations) {
            if self.plan.modes.get(&tool.server).is_some_and(|mode| *mode != Mode::AlwaysOn) {
                self.try_change(evidence, 0.0, |plan| plan.pinned.insert(&tool.server, &tool.name));
            }
        }
    }
}
