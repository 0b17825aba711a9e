//! The settings that would have cost least, found by pricing the real surfaces over the recorded use.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;

use super::usage::{Served, Usage};
use super::{Finding, some_of};
use crate::catalog::search::terms;
use crate::config::{Mode, Presentation};
use crate::measure::Gathered;
use crate::profiles::Profile;
use crate::protocol::{Era, Json};
use crate::surface::{Offer, Surface, View};
use crate::tax::{Key, Replay, Treatment, Use};
use crate::text::{counted, grouped, percent};
use crate::tokens::Tokenizer;

/// Showing the names avoids the worst misses of a search, so `deferred` wins unless it costs this much more.
const WORTH_OF_NAMES: f64 = 1.1;
const MOST_PINS_TRIED: usize = 20;

#[derive(Clone, Default, Serialize)]
pub struct Plan {
    pub mode: Mode,
    pub filter: bool,
    pub compact: bool,
    /// By server.
    pub pinned: BTreeMap<String, Vec<String>>,
    pub disabled: BTreeMap<String, Vec<String>>,
    /// The cumulative tax, modelled: as served, and with these settings.
    pub before: u64,
    pub after: u64,
    pub saving: u64,
}

pub(super) struct Planner<'a> {
    servers: &'a [Gathered],
    usage: &'a Usage,
    view: View,
    /// For asking what a search returns.
    searched: Surface,
    lookups: RefCell<HashMap<Key, u64>>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        servers: &'a [Gathered],
        usage: &'a Usage,
        profile: Option<Profile>,
        tokenizer: Tokenizer,
    ) -> Self {
        let view = View { profile, ..View::new(Presentation::default(), Era::Legacy, tokenizer) };
        let searched =
            Surface::new(offers(servers.iter(), &Plan::default()), view.forcing(Mode::Search));
        Self { servers, usage, view, searched, lookups: RefCell::default() }
    }

    fn per_turn(&self, plan: &Plan) -> u64 {
        self.per_turn_of(self.servers.iter(), plan)
    }

    fn per_turn_of(&self, servers: impl Iterator<Item = &'a Gathered>, plan: &Plan) -> u64 {
        let presentation =
            Presentation { filter: plan.filter, compact: plan.compact, ..self.view.presentation };
        let is_plain = plan.mode == Mode::AlwaysOn && !plan.filter && !plan.compact;
        let view = if is_plain {
            self.view.baseline()
        } else {
            View { presentation, ..self.view }.forcing(plan.mode)
        };
        Surface::new(offers(servers, plan), view).per_turn()
    }

    pub(super) fn per_turn_now(&self) -> u64 {
        self.per_turn(&Plan::default())
    }

    /// What a search for the words of the tool's name returns.
    fn lookup(&self, key: Key, name: &str) -> u64 {
        *self.lookups.borrow_mut().entry(key).or_insert_with(|| {
            let arguments =
                Json::object([("query", Json::of(&terms::words(name).join(" ")))]).members();
            self.searched.query(&arguments).map_or(0, |query| {
                self.view.tokenizer.count_result(&self.searched.search(&query, None))
            })
        })
    }

    fn cost(&self, plan: &Plan) -> u64 {
        self.cost_after(&|_| plan.clone())
    }

    /// Of all conversations, each with its own servers and with `change` made to its own settings.
    fn cost_after(&self, change: &dyn Fn(Plan) -> Plan) -> u64 {
        let mut known = HashMap::new();
        let cost = |(conversation, served): (_, &'a Served)| {
            let (plan, per_turn) = known.entry(served).or_insert_with(|| {
                let plan =
                    change(Plan { mode: served.mode, filter: served.filter, ..Plan::default() });
                let servers = self.servers.iter().filter(|it| served.servers.contains(&it.name));
                let per_turn = self.per_turn_of(servers, &plan);
                (plan, per_turn)
            });
            self.cost_of(conversation, plan, *per_turn)
        };
        self.usage.conversations.iter().zip(&self.usage.served).map(cost).sum()
    }

    fn cost_of(&self, conversation: &Replay, plan: &Plan, per_turn: u64) -> u64 {
        let lookup = |call: &Use| {
            let (_, target) =
                self.usage.tools.get(&call.target).filter(|_| plan.mode != Mode::AlwaysOn)?;
            let is_pinned =
                plan.pinned.get(&target.server).is_some_and(|pinned| pinned.contains(&target.name));
            (!is_pinned).then(|| self.lookup(call.target, &target.name))
        };
        let treatment = Treatment {
            surface: &|_| per_turn,
            lookup: &lookup,
            searches: true,
            budget: plan.filter.then_some(self.view.presentation.result_budget),
        };
        conversation.cumulative(&treatment)
    }

    pub(super) fn advise(&self) -> (Plan, Vec<Finding>) {
        let (mut plan, mut findings) = (Plan::default(), Vec::new());
        let before = self.cost_after(&|served| served);
        let saving_of =
            |change: &dyn Fn(Plan) -> Plan| before.saturating_sub(self.cost_after(change));
        plan.filter = self.cost(&Plan { filter: true, ..plan.clone() }) < self.cost(&plan);
        if plan.filter
            && let saving @ 1.. = saving_of(&|served| Plan { filter: true, ..served })
        {
            findings.push(self.filter_finding(saving));
        }
        plan.compact = self.cost(&Plan { compact: true, ..plan.clone() }) < self.cost(&plan);
        plan.mode = self.best_mode(&plan);
        if plan.mode == Mode::AlwaysOn || !self.all_had(plan.mode) {
            findings.push(
                self.mode_finding(
                    plan.mode,
                    saving_of(&|served| Plan { mode: plan.mode, ..served }),
                ),
            );
        }
        if !self.usage.is_assumed {
            let unused = self.never_called();
            let finding = |(server, tools): (&String, &Vec<String>)| {
                let turns = Some(self.usage.turns_listing(server)).filter(|turns| *turns > 0)?;
                let saving = saving_of(&|served| Plan {
                    disabled: [(server.clone(), tools.clone())].into(),
                    ..served
                });
                let evidence = format!(
                    "{} paid for {}, and none called them",
                    counted(turns, "turn"),
                    some_of(tools)
                );
                let change =
                    format!("Disable or defer {} of {server}", counted(tools.len() as u64, "tool"));
                (saving > 0).then(|| {
                    Finding::for_config("never-called", saving, change, evidence)
                        .about(server, tools.clone())
                })
            };
            findings.extend(unused.iter().filter_map(finding));
            // A lean mode keeps them within reach, so they are disabled only where there is none.
            if plan.mode != Mode::AlwaysOn {
                findings.extend(self.pin(&mut plan));
            } else if !self.host_defers() {
                plan.disabled = unused;
            }
        }
        let after = self.cost(&plan);
        (Plan { before, after, saving: before.saturating_sub(after), ..plan }, findings)
    }

    fn all_had(&self, mode: Mode) -> bool {
        self.usage.served.iter().all(|served| served.mode == mode)
    }

    fn host_defers(&self) -> bool {
        self.view.profile.is_some_and(|profile| profile.defers)
    }

    fn best_mode(&self, plan: &Plan) -> Mode {
        let [always_on, deferred, search] = [Mode::AlwaysOn, Mode::Deferred, Mode::Search]
            .map(|mode| self.cost(&Plan { mode, ..plan.clone() }) as f64);
        match () {
            () if self.host_defers() || always_on <= search * WORTH_OF_NAMES => Mode::AlwaysOn,
            () if deferred <= search * WORTH_OF_NAMES => Mode::Deferred,
            () => Mode::Search,
        }
    }

    fn mode_finding(&self, mode: Mode, saving: u64) -> Finding {
        let (now, lean) = (self.per_turn_now(), self.per_turn(&Plan { mode, ..Plan::default() }));
        let always_on = if self.all_had(mode) { "Stay always-on" } else { "Go back to always-on" };
        let (change, evidence) = match mode {
            Mode::AlwaysOn if self.host_defers() => {
                (always_on.to_owned(), "this host defers tools itself".to_owned())
            }
            Mode::AlwaysOn => (
                always_on.to_owned(),
                format!(
                    "a turn pays {} tokens, too few to repay lookups and their turns",
                    grouped(now)
                ),
            ),
            _ => (
                format!("Set mode = \"{}\"", mode.name()),
                format!(
                    "a turn would pay {} tokens instead of {} ({}), before lookups",
                    grouped(lean),
                    grouped(now),
                    percent(lean, now)
                ),
            ),
        };
        Finding::for_config("mode", saving, change, evidence)
    }

    fn filter_finding(&self, saving: u64) -> Finding {
        let mut largest = BTreeMap::new();
        for (_, target, call, _) in self
            .usage
            .calls()
            .filter(|(.., call, _)| call.result > self.view.presentation.result_budget)
        {
            largest
                .entry(&target.name)
                .and_modify(|most: &mut u64| *most = call.result.max(*most))
                .or_insert(call.result);
        }
        let mut largest = Vec::from_iter(largest);
        largest.sort_by_key(|(_, tokens)| std::cmp::Reverse(*tokens));
        let notes: Vec<_> = largest
            .iter()
            .map(|(name, tokens)| format!("{name} ({} tokens)", grouped(*tokens)))
            .collect();
        let evidence = format!(
            "results over the budget: {}. The saving holds if a part of each is all that is needed",
            some_of(&notes)
        );
        Finding {
            tools: largest.into_iter().map(|(name, _)| name.clone()).collect(),
            ..Finding::for_config("filter", saving, "Set filter = true".to_owned(), evidence)
        }
    }

    fn never_called(&self) -> BTreeMap<String, Vec<String>> {
        let called: BTreeSet<_> = self.usage.calls().map(|(_, target, ..)| target).collect();
        let was_served = |server| self.usage.served.iter().any(|it| it.servers.contains(server));
        let all: BTreeSet<_> = self
            .usage
            .tools
            .values()
            .map(|(_, target)| target)
            .filter(|target| was_served(&target.server))
            .collect();
        let mut unused = BTreeMap::<_, Vec<_>>::new();
        all.difference(&called).for_each(|target| {
            unused.entry(target.server.clone()).or_default().push(target.name.clone())
        });
        unused
    }

    /// Pins, one at a time, each tool whose lookups cost more than its definition would.
    fn pin(&self, plan: &mut Plan) -> Vec<Finding> {
        let mut used_in = BTreeMap::<_, BTreeSet<usize>>::new();
        for (conversation, target, ..) in self.usage.calls() {
            used_in.entry(target).or_default().insert(conversation);
        }
        let mut most_used = Vec::from_iter(used_in);
        most_used.sort_by_key(|(_, conversations)| std::cmp::Reverse(conversations.len()));
        let (mut findings, mut cost) = (Vec::new(), self.cost(plan));
        for (target, conversations) in most_used.into_iter().take(MOST_PINS_TRIED) {
            let mut pinned = plan.clone();
            pinned.pinned.entry(target.server.clone()).or_default().push(target.name.clone());
            let new_cost = self.cost(&pinned);
            if new_cost < cost {
                let evidence = format!(
                    "it is used in {} of {}, and listing it costs less than looking it up",
                    conversations.len(),
                    counted(self.usage.conversations.len() as u64, "conversation")
                );
                findings.push(
                    Finding::for_config(
                        "pin",
                        cost - new_cost,
                        format!("Pin {}", target.name),
                        evidence,
                    )
                    .about(&target.server, vec![target.name.clone()]),
                );
                (*plan, cost) = (pinned, new_cost);
            }
        }
        findings
    }
}

fn offers<'a>(servers: impl Iterator<Item = &'a Gathered>, plan: &Plan) -> Vec<Offer> {
    let offer = |server: &Gathered| {
        let [pinned, disabled] = [&plan.pinned, &plan.disabled]
            .map(|all| all.get(&server.name).map_or(&[][..], Vec::as_slice));
        (
            server.name.clone(),
            Arc::new(server.policy.extended(pinned, disabled)),
            server.catalog.clone(),
        )
    };
    Offer::all(servers.map(offer).collect())
}
