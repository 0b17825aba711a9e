//! [`Work`]: one host's past beside its present settings, and what a change would have saved of its bill.

use super::facts::Facts;
use super::past::Past;
use super::saving::Saving;
use crate::account::{Case, HostChanges, Plan};
use crate::hosts::files::{HostKind, Setup};
use crate::hosts::levers::Cases;

pub(super) struct Work<'a> {
    pub host: HostKind,
    pub facts: &'a Facts,
    pub setup: Setup,
    /// How the host is set now, which is what a saving is measured against.
    now: HostChanges,
    past: &'a Past<'a>,
}

/// What a change does to conversations.
#[derive(Clone, Default)]
pub(super) struct Effect {
    pub plan: Option<Plan>,
    pub changes: HostChanges,
    /// Dollars that it saves beside those two.
    pub saves: Cases<f64>,
}

impl<'a> Work<'a> {
    pub(super) fn new(past: &'a Past<'a>, setup: Setup, now: HostChanges) -> Self {
        Self { host: past.facts.host, facts: &past.facts, setup, now, past }
    }

    /// As it was paid.
    pub(super) fn bill(&self) -> f64 {
        self.facts.stake.bill_usd
    }

    pub(super) fn likely_saving(&self, effect: &Effect) -> f64 {
        let [middle] = self.savings_in([Case::Middle], effect);
        middle
    }

    pub(super) fn saving(&self, effect: &Effect) -> Saving {
        Saving::around(self.savings_in(Case::ALL, effect), effect.plan.as_ref(), self.facts.stake)
    }

    fn savings_in<const N: usize>(&self, cases: [Case; N], effect: &Effect) -> [f64; N] {
        let now = self.past.bills(None, &self.now, cases);
        let changed = self.past.bills(effect.plan.as_ref(), &self.now.and(&effect.changes), cases);
        std::array::from_fn(|it| now[it] - changed[it] + cases[it].of(effect.saves))
    }
}

impl Effect {
    pub(super) fn of_host(changes: HostChanges) -> Self {
        Self { changes, ..Self::default() }
    }

    pub(super) fn and(&self, more: &Self) -> Self {
        let both = |own: &Plan, more: &Plan| {
            let mut plan = Plan {
                mode: more.mode.or(own.mode),
                filter: more.filter.or(own.filter),
                ..own.clone()
            };
            more.disabled.0.iter().for_each(|(server, tools)| {
                plan.disabled.0.entry(server.clone()).or_default().extend(tools.clone())
            });
            plan
        };
        Self {
            plan: match (&self.plan, &more.plan) {
                (Some(own), Some(more)) => Some(both(own, more)),
                (own, more) => own.clone().or(more.clone()),
            },
            changes: self.changes.and(&more.changes),
            saves: std::array::from_fn(|case| self.saves[case] + more.saves[case]),
        }
    }
}

/// A change that may be worth making.
pub(super) struct Candidate {
    /// In words that can follow "Save $5:".
    pub title: String,
    pub assumes: String,
    pub means: Means,
    pub effect: Effect,
}

pub(super) enum Means {
    Change(crate::hosts::change::Change),
    /// Only the user can do it. It has this name in its id.
    Advice(&'static str),
}
