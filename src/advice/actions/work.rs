//! [`Work`]: one host's conversations, and what a change would have saved of their bill.

use crate::account::{Case, HostChanges, Plan, Replay};
use crate::hosts::files::{HostKind, Setup};
use crate::hosts::levers::Cases;
use crate::model::prices::Prices;
use crate::query::ConversationReport;
use crate::settings::config::Mode;

pub(super) struct Work<'a> {
    pub host: HostKind,
    pub setup: Setup,
    pub conversations: Vec<&'a ConversationReport>,
    /// As it was paid.
    pub bill: f64,
    /// How the host is set now, which is what a saving is measured against.
    now: HostChanges,
    replays: Vec<Replay<'a>>,
    bills_now: Cases<f64>,
    prices: &'a Prices,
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
    pub(super) fn new(
        host: HostKind,
        setup: Setup,
        now: HostChanges,
        conversations: Vec<&'a ConversationReport>,
        prices: &'a Prices,
    ) -> Self {
        let bill = conversations.iter().filter_map(|it| it.cost.total_usd).sum();
        let mut work = Self {
            host,
            setup,
            conversations,
            bill,
            now,
            replays: Vec::new(),
            bills_now: [0.0; 3],
            prices,
        };
        work.replays = work.replays_under(None);
        work.bills_now = Case::ALL.map(|case| bill_of(&work.replays, &work.now, case));
        work
    }

    /// Whether the provider's figures are known of it. Otherwise only a proxy saw it.
    pub(super) fn is_billed(&self) -> bool {
        self.conversations.iter().all(|it| it.turn_source.has_usage())
    }

    /// A short conversation may well have no call. Where those are most of the turns, the calls were not reported.
    pub(super) fn knows_calls(&self) -> bool {
        let untold = self.conversations.iter().filter(|it| !it.knows_calls());
        2 * untold.map(|it| it.booked.turns.len()).sum::<usize>() <= self.turns().count()
    }

    pub(super) fn turns(&self) -> impl Iterator<Item = &'a crate::account::Turn> + Clone {
        self.conversations.iter().flat_map(|it| &it.booked.turns)
    }

    pub(super) fn likely_saving(&self, effect: &Effect) -> f64 {
        let [middle] = self.savings_in([Case::Middle], effect);
        middle
    }

    pub(super) fn savings(&self, effect: &Effect) -> Cases<f64> {
        self.savings_in(Case::ALL, effect)
    }

    fn savings_in<const N: usize>(&self, cases: [Case; N], effect: &Effect) -> [f64; N] {
        let (planned, changes) = (
            effect.plan.as_ref().map(|plan| self.replays_under(Some(plan))),
            self.now.and(&effect.changes),
        );
        let replays = planned.as_ref().unwrap_or(&self.replays);
        cases.map(|case| {
            case.of(self.bills_now) - bill_of(replays, &changes, case) + case.of(effect.saves)
        })
    }

    fn replays_under(&self, plan: Option<&Plan>) -> Vec<Replay<'a>> {
        // A host that defers looks tools up in its own way, so no lean mode is priced for it.
        let never_leaner = plan.map(|plan| Plan {
            mode: plan.mode.filter(|it| *it == Mode::AlwaysOn),
            ..plan.clone()
        });
        crate::plumbing::cores::map(&self.conversations, |it| {
            let can_be_lean = || it.booked.knows_its_tools() && !it.booked.host_defers();
            let plan = if plan.is_some() && can_be_lean() { plan } else { never_leaner.as_ref() };
            Replay::new(&it.booked, it.kind, it.earlier_turns == 0, plan, self.prices)
        })
    }
}

fn bill_of(replays: &[Replay], changes: &HostChanges, case: Case) -> f64 {
    replays.iter().map(|it| it.bill(changes, case)).sum()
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
