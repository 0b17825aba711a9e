//! The conversations that advice goes by: the ledger's, or failing that an assumed one.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::Setting;
use crate::account::{
    CallKind, Conversation, MadeCall, Plan, SurfaceCost, Target, Tariff, Total, UsualTask, price,
};
use crate::hosts::files::HostKind;
use crate::query::{ConversationReport, Report};
use crate::settings::config::Mode;

/// Up to this share of the turns is left out for want of a price, so that the rest can be advised on in dollars.
const MOST_UNPRICED: f64 = 0.2;

pub(super) struct Evidence<'a> {
    /// Oldest first. Never empty.
    pub conversations: Vec<Cow<'a, Conversation>>,
    pub is_assumed: bool,
    /// The servers that the advice is about.
    pub servers: BTreeSet<String>,
    /// What a saving is measured against: each conversation as it was served.
    pub served: Plan,
    /// The settings of most users' latest conversations, with the config's pins and disabled tools. Changing nothing keeps these.
    pub current: Plan,
    /// No lean mode is proposed to a host that has its own.
    pub host_defers: bool,
    /// Nor can one be priced without the definitions, which some logs lack.
    pub lacks_definitions: bool,
    keeps_proxies_apart: bool,
    tariff: &'a Tariff,
}

impl<'a> Evidence<'a> {
    /// `configured` is the plan of the files. `None` if neither the files nor the ledger have a tool.
    pub(super) fn new(
        setting: &Setting<'a>,
        configured: &Plan,
        report: &'a Report,
    ) -> Option<Self> {
        let (tariff, configured) = (setting.tariff, configured.clone());
        let known: HashSet<_> = (setting.servers.iter())
            .flat_map(|server| server.tools().iter().map(|tool| (&server.name, &tool.key)))
            .collect();
        let has_known_tool = |conversation: &Conversation| {
            let mut tools = conversation.surfaces().iter().flat_map(|it| it.offered_tools());
            setting.servers.is_empty() || tools.any(|it| known.contains(&(&it.server, &it.name)))
        };
        let of_host = || {
            report
                .conversations
                .iter()
                .filter(|it| setting.host.is_none_or(|host| is_of_host(it, host)))
        };
        let unpriced = of_host().filter(|it| !it.unpriced_models.is_empty());
        let is_mostly_priced = turns_in(unpriced) <= turns_in(of_host()) * MOST_UNPRICED;
        let (users, mut conversations): (Vec<_>, Vec<_>) = of_host()
            .filter(|it| it.knows_calls() && (!is_mostly_priced || it.unpriced_models.is_empty()))
            .map(|it| match it.booked.with_called_tools() {
                Cow::Borrowed(booked) => (&it.affiliation.user, tariff.with_model(booked)),
                logged => (&it.affiliation.user, logged),
            })
            .filter(|(_, it)| it.knows_its_tools() && has_known_tool(it))
            .unzip();
        let is_assumed = conversations.is_empty();
        if is_assumed {
            let surface = match setting.servers {
                [] if setting.host.is_some() => return None,
                [] => Arc::new(report.causes.offers.as_surface()),
                _ => setting.surface(Some(Mode::AlwaysOn)).current_facts(),
            };
            let (task, assumptions) = (UsualTask::default(), tariff.assumptions("", None));
            conversations.push(Cow::Owned(Conversation::assumed(&[surface], task, assumptions)));
        }
        let mut servers: BTreeSet<_> = setting.servers.iter().map(|it| it.name.clone()).collect();
        if servers.is_empty() {
            let listed =
                conversations.iter().flat_map(|it| it.surfaces()).flat_map(|it| it.by_server());
            servers.extend(listed.map(|tools| tools[0].server.clone()));
        }
        let mut current = usual_plan(&users, &conversations)?;
        // The latest conversation may not have had every server.
        for surface in conversations.iter().rev().flat_map(|it| it.surfaces()) {
            for server in surface.by_server().map(|tools| &tools[0].server) {
                if !current.modes.contains_key(server) {
                    current.modes.extend(surface.mode_of(server).map(|it| (server.clone(), it)));
                }
            }
        }
        current.modes.retain(|server, _| servers.contains(server));
        current = Plan { pinned: configured.pinned, disabled: configured.disabled, ..current };
        if is_assumed {
            current.modes.extend(configured.modes);
        }
        (!servers.is_empty()).then(|| Self {
            served: if is_assumed { current.clone() } else { Plan::default() },
            // Without the host's files its profile is only the usual one, and the conversations know better.
            host_defers: setting.profile.is_some_and(|it| it.defers && !setting.servers.is_empty())
                || conversations.iter().all(|it| it.host_defers()),
            lacks_definitions: conversations.iter().all(|it| it.lacks_definitions()),
            conversations,
            is_assumed,
            servers,
            current,
            keeps_proxies_apart: setting.keeps_proxies_apart,
            tariff,
        })
    }

    pub(super) fn can_be_lean(&self) -> bool {
        !self.host_defers && !self.lacks_definitions
    }

    /// That has its definitions, if any has.
    pub(super) fn latest(&self) -> &Conversation {
        let known = self.conversations.iter().rfind(|it| !it.lacks_definitions());
        known.unwrap_or(&self.conversations[self.conversations.len() - 1])
    }

    /// What a turn pays before any call, as a mean over the turns that a lean mode can change.
    pub(super) fn per_turn(&self, plan: &Plan) -> u64 {
        let changeable =
            || self.conversations.iter().filter(|it| !it.host_defers() && !it.lacks_definitions());
        let paid: u64 = changeable().map(|it| it.per_turn(plan) * it.turns.len() as u64).sum();
        let turns = changeable().map(|it| it.turns.len() as u64).sum();
        paid.checked_div(turns).unwrap_or_else(|| self.latest().per_turn(plan))
    }

    pub(super) fn total(&self, plan: &Plan) -> Total {
        let plan = &Plan { keeps_proxies_apart: self.keeps_proxies_apart, ..plan.clone() };
        let mut never_leaner = plan.clone();
        never_leaner.modes.retain(|_, mode| *mode == Mode::AlwaysOn);
        let each = crate::plumbing::cores::map(&self.conversations, |conversation| {
            let can_be_lean = !conversation.host_defers() && !conversation.lacks_definitions();
            self.tariff.total(&price(conversation, if can_be_lean { plan } else { &never_leaner }))
        });
        let mut total = Total::default();
        each.into_iter().for_each(|more| total += more);
        total
    }

    /// `plan` with all the servers in one mode.
    pub(super) fn in_mode(&self, plan: &Plan, mode: Mode) -> Plan {
        let modes = self.servers.iter().map(|server| (server.clone(), mode)).collect();
        Plan { modes, ..plan.clone() }
    }

    /// Each call of these servers' tools.
    pub(super) fn calls(&self) -> impl Iterator<Item = PlacedCall<'_>> {
        let all = self.conversations.iter().enumerate().flat_map(|(conversation, it)| {
            it.turns.iter().rev().zip(0..).flat_map(move |(turn, later_turns)| {
                turn.made
                    .iter()
                    .filter(|call| !call.record.is_answer())
                    .map(move |call| PlacedCall { call, conversation, later_turns })
            })
        });
        all.filter(|PlacedCall { call, .. }| {
            call.target.kind == CallKind::Tool && self.servers.contains(&call.target.server)
        })
    }

    /// The tools that were called, each with the number of conversations that did so. The most used come first.
    pub(super) fn most_used(&self) -> Vec<(&Target, usize)> {
        let mut used_in = BTreeMap::<&Target, BTreeSet<usize>>::new();
        for PlacedCall { call, conversation, .. } in self.calls() {
            used_in.entry(&call.target).or_default().insert(conversation);
        }
        let mut counts: Vec<_> =
            used_in.into_iter().map(|(it, places)| (it, places.len())).collect();
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        counts
    }

    /// By server, the tools that some conversation had enabled and that none called.
    pub(super) fn never_called(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let called: HashSet<_> =
            self.calls().map(|it| (&it.call.target.server, &it.call.target.name)).collect();
        let mut unused = BTreeMap::<_, BTreeSet<_>>::new();
        for tool in self.surfaces().flat_map(|(surface, _)| surface.offered_tools()) {
            if tool.enabled
                && self.servers.contains(&tool.server)
                && !self.current.disabled.has(tool)
                && !called.contains(&(&tool.server, &tool.name))
            {
                unused.entry(tool.server.as_str()).or_default().insert(tool.name.as_str());
            }
        }
        unused
    }

    /// How many turns paid for the definitions of this server.
    pub(super) fn turns_listing(&self, server: &str) -> u64 {
        let lists_it = |surface: &SurfaceCost| {
            self.served.mode_of(surface, server) == Some(Mode::AlwaysOn)
                && surface.offered_tools().iter().any(|tool| tool.server == server && tool.enabled)
        };
        self.surfaces().filter(|(surface, _)| lists_it(surface)).map(|(_, turns)| turns).sum()
    }

    /// Each surface once, with the number of turns that sent it.
    fn surfaces(&self) -> impl Iterator<Item = (&SurfaceCost, u64)> {
        let mut by_key = HashMap::new();
        let turns = self.conversations.iter().flat_map(|it| &it.turns);
        for surface in turns.flat_map(|turn| &turn.surfaces) {
            by_key.entry(surface.key).or_insert((&**surface, 0)).1 += 1;
        }
        by_key.into_values()
    }
}

pub(super) struct PlacedCall<'a> {
    pub call: &'a MadeCall,
    /// Its place in [`Evidence::conversations`].
    pub conversation: usize,
    /// How many turns carried it.
    pub later_turns: u64,
}

/// How most users' latest conversations were served. `users` is empty if the conversation is an assumed one.
fn usual_plan(users: &[&Option<String>], conversations: &[Cow<Conversation>]) -> Option<Plan> {
    let latest =
        HashMap::<_, _>::from_iter(users.iter().zip(0..).map(|(user, place)| (*user, place)));
    let mut votes = HashMap::<_, (usize, usize)>::new();
    for place in latest.into_values() {
        let plan = Plan::serving(conversations[place].surfaces());
        let modes = BTreeSet::from_iter(plan.modes.values().map(|mode| mode.name()));
        let (count, last) = votes.entry((modes, plan.filter)).or_default();
        (*count, *last) = (*count + 1, place.max(*last));
    }
    let chosen = votes.into_values().max().map(|(_, place)| &conversations[place]);
    Some(Plan::serving(chosen.or(conversations.last())?.surfaces()))
}

/// A host whose name we do not know may still have been named by `proxy --host`.
fn is_of_host(conversation: &ConversationReport, host: HostKind) -> bool {
    let by_profile = || HostKind::named(conversation.profile.as_ref()?.split(',').next()?);
    HostKind::calling_itself(&conversation.host).or_else(by_profile) == Some(host)
}

fn turns_in<'a>(conversations: impl Iterator<Item = &'a Arc<ConversationReport>>) -> f64 {
    conversations.map(|it| it.booked.turns.len() as f64).sum()
}
