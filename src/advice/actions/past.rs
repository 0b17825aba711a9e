//! [`Past`]: one host's conversations, as the advisor asks about them.
//!
//! Its answers depend on the conversations and the prices alone, never on the host's files. So they can be kept,
//! and given again without the conversations.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::facts::Facts;
use crate::account::{Case, HostChanges, Key, Plan, Replay};
use crate::hosts::files::HostKind;
use crate::model::prices::Prices;
use crate::plumbing::cores;
use crate::query::ConversationReport;
use crate::settings::config::Mode;

#[derive(Serialize, Deserialize)]
pub(super) struct Past<'a> {
    pub facts: Facts,
    /// In dollars, by a digest of what was replayed.
    bills: RefCell<HashMap<Key, f64>>,
    /// `None` in a past that was kept.
    #[serde(skip)]
    replayer: Option<Replayer<'a>>,
    #[serde(skip)]
    lacked_a_bill: Cell<bool>,
}

struct Replayer<'a> {
    conversations: Vec<&'a ConversationReport>,
    /// With the servers as they were served.
    unplanned: Vec<Replay<'a>>,
    prices: &'a Prices,
}

impl<'a> Past<'a> {
    /// One for each known host. Where some of a host's conversations have the provider's figures, only those count.
    pub(super) fn all(
        conversations: &'a [Arc<ConversationReport>],
        prices: &'a Prices,
        only: Option<HostKind>,
    ) -> Vec<Self> {
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for conversation in conversations {
            let host = HostKind::calling_itself(&conversation.host);
            if let Some(host) = host.filter(|host| only.is_none_or(|it| it == *host)) {
                by_host.entry(host).or_default().push(&**conversation);
            }
        }
        let past = |(host, mut conversations): (_, Vec<&'a ConversationReport>)| {
            if conversations.iter().any(|it| it.turn_source.has_usage()) {
                conversations.retain(|it| it.turn_source.has_usage());
            }
            Self {
                facts: Facts::of(host, &conversations),
                bills: RefCell::default(),
                replayer: Some(Replayer {
                    unplanned: replays(&conversations, None, prices),
                    conversations,
                    prices,
                }),
                lacked_a_bill: Cell::default(),
            }
        };
        by_host.into_iter().map(past).collect()
    }

    /// What the conversations would have cost. A kept past that was never asked this answers 0, and is no longer whole.
    pub(super) fn bills<const N: usize>(
        &self,
        plan: Option<&Plan>,
        changes: &HostChanges,
        cases: [Case; N],
    ) -> [f64; N] {
        let keys = cases.map(|case| Key::of(&format!("{plan:?} {changes:?} {case:?}")));
        let mut bills = self.bills.borrow_mut();
        let unknown =
            Vec::from_iter(keys.into_iter().zip(cases).filter(|(key, _)| !bills.contains_key(key)));
        match &self.replayer {
            _ if unknown.is_empty() => {}
            None => self.lacked_a_bill.set(true),
            Some(Replayer { conversations, unplanned, prices }) => {
                let planned = plan.map(|plan| replays(conversations, Some(plan), prices));
                for (key, case) in unknown {
                    let each = cores::map(planned.as_ref().unwrap_or(unplanned), |it| {
                        it.bill(changes, case)
                    });
                    bills.insert(key, each.into_iter().sum());
                }
            }
        }
        keys.map(|key| bills.get(&key).copied().unwrap_or(0.0))
    }

    /// Whether every answer so far was a real one.
    pub(super) fn is_whole(&self) -> bool {
        !self.lacked_a_bill.get()
    }
}

fn replays<'a>(
    conversations: &[&'a ConversationReport],
    plan: Option<&Plan>,
    prices: &'a Prices,
) -> Vec<Replay<'a>> {
    // A host that defers looks tools up in its own way, so no lean mode is priced for it.
    let never_leaner = plan
        .map(|plan| Plan { mode: plan.mode.filter(|it| *it == Mode::AlwaysOn), ..plan.clone() });
    cores::map(conversations, |it| {
        let can_be_lean = || it.booked.knows_its_tools() && !it.booked.host_defers();
        let plan = if plan.is_some() && can_be_lean() { plan } else { never_leaner.as_ref() };
        Replay::new(&it.booked, it.kind, it.earlier_turns == 0, plan, prices)
    })
}
