//! The plan that is proposed, and the findings that explain each of its changes.

use std::collections::BTreeMap;

use serde::Serialize;

use super::evidence::Evidence;
use super::search::{Candidate, Searched};
use super::{Finding, some_of};
use crate::account::{Plan, ToolSet, Total};
use crate::plumbing::text::{counted, grouped, percent};
use crate::settings::config::{DEFAULT_BUDGET, Mode};

/// Settings as a config would have them.
#[derive(Clone, Default, Serialize)]
pub struct ConfigChange {
    pub mode: Mode,
    /// The servers that have another one.
    pub modes: BTreeMap<String, Mode>,
    pub filter: bool,
    /// `None` for the default.
    pub budget: Option<u64>,
    pub compact: bool,
    /// Beside those that the config has.
    pub pinned: ToolSet,
    pub disabled: ToolSet,
}

#[derive(Serialize)]
pub struct Proposal {
    #[serde(flatten)]
    pub settings: ConfigChange,
    /// These are the settings that the latest conversation had.
    pub changes_nothing: bool,
    /// The cumulative tax as it was served, and with these settings. A cheaper plan may have more.
    pub before: u64,
    pub after: u64,
    pub saving: u64,
    pub turns_before: u64,
    pub turns_after: u64,
    /// The whole bill. `None` if some turn has no price.
    pub bill_before_usd: Option<f64>,
    pub bill_after_usd: Option<f64>,
    pub saves_usd: Option<f64>,
    #[serde(skip)]
    pub(super) served: Total,
    #[serde(skip)]
    pub(super) total: Total,
}

impl ConfigChange {
    /// Whether a config with this plan has these settings already.
    pub(super) fn is_in(&self, configured: &Plan) -> bool {
        let has_mode = |(server, mode)| mode == self.modes.get(server).unwrap_or(&self.mode);
        configured.modes.iter().all(has_mode)
            && (configured.filter, configured.compact) == (Some(self.filter), Some(self.compact))
            && configured.budget == self.budget.or(Some(DEFAULT_BUDGET))
            && self.pinned.count() + self.disabled.count() == 0
    }
}

impl Proposal {
    pub(super) fn new(evidence: &Evidence, searched: &Searched) -> Self {
        let Candidate { mode, plan, total } = searched.chosen().clone();
        let (served, current) = (evidence.total(&evidence.served), &evidence.current);
        let (bill_before_usd, bill_after_usd) =
            (served.cost.complete_usd(), total.cost.complete_usd());
        Self {
            settings: ConfigChange {
                mode,
                modes: plan.modes.into_iter().filter(|(_, own)| *own != mode).collect(),
                filter: plan.filter.unwrap_or(false),
                budget: plan.budget.filter(|budget| *budget != DEFAULT_BUDGET),
                compact: plan.compact.unwrap_or(false),
                pinned: plan.pinned.without(&current.pinned),
                disabled: plan.disabled.without(&current.disabled),
            },
            changes_nothing: searched.better.is_none(),
            before: served.cumulative,
            after: total.cumulative,
            saving: served.cumulative.saturating_sub(total.cumulative),
            turns_before: served.turns,
            turns_after: total.turns,
            bill_before_usd,
            bill_after_usd,
            saves_usd: bill_before_usd.zip(bill_after_usd).map(|(before, after)| before - after),
            served,
            total,
        }
    }
}

impl Searched {
    fn chosen(&self) -> &Candidate {
        self.better.as_ref().unwrap_or(&self.current)
    }
}

pub(super) struct Explanation<'a> {
    pub evidence: &'a Evidence<'a>,
    pub searched: &'a Searched,
    pub proposal: &'a Proposal,
}

impl Explanation<'_> {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let changes = [self.mode(), self.filter()].into_iter().flatten();
        changes.chain(self.never_called()).chain(self.pins()).collect()
    }

    /// A finding for one change to the plan as it was served.
    fn by_itself(&self, finding: Finding, change: impl FnOnce(&mut Plan)) -> Finding {
        let mut plan = self.evidence.served.clone();
        change(&mut plan);
        finding.saving(self.proposal.served, self.evidence.total(&plan))
    }

    fn mode(&self) -> Option<Finding> {
        let (chosen, current) = (&self.searched.chosen().plan, &self.evidence.current);
        let ConfigChange { mode, modes, .. } = &self.proposal.settings;
        let pays = |plan: &Plan| self.evidence.per_turn(plan);
        if chosen.modes == current.modes {
            return (*mode == Mode::AlwaysOn && modes.is_empty())
                .then(|| self.against_lean_modes());
        }
        let exceptions =
            modes.iter().map(|(server, own)| format!(", and \"{}\" for {server}", own.name()));
        let change = match mode {
            Mode::AlwaysOn if modes.is_empty() => "Go back to always-on".to_owned(),
            _ => format!("Set mode = \"{}\"{}", mode.name(), exceptions.collect::<String>()),
        };
        let (now, then) =
            (pays(current), pays(&Plan { modes: chosen.modes.clone(), ..current.clone() }));
        let evidence = format!(
            "a turn would pay {} tokens instead of {} ({}), {}",
            grouped(then),
            grouped(now),
            percent(then, now),
            if then < now { "before lookups" } else { "but would take fewer lookups" }
        );
        Some(self.by_itself(Finding::new("mode", change, evidence), |plan| {
            plan.modes.clone_from(&chosen.modes)
        }))
    }

    fn against_lean_modes(&self) -> Finding {
        let filter = self.proposal.settings.filter;
        let alike = || self.searched.alternatives.iter().filter(|it| it.filter == filter);
        let always_on = alike().find(|it| it.mode == Mode::AlwaysOn);
        let evidence = match always_on.zip(alike().find(|it| it.mode != Mode::AlwaysOn)) {
            Some((always_on, lean)) => format!(
                "the best lean mode, {}, would make the tax {} tokens instead of {}, but take {} instead of {}; its bill would be {}",
                lean.mode.name(),
                grouped(lean.total.cumulative),
                grouped(always_on.total.cumulative),
                counted(lean.total.turns, "turn"),
                grouped(always_on.total.turns),
                lean.total.cost.beside(always_on.total.cost).unwrap_or_default()
            ),
            None if self.evidence.lacks_definitions => "no lean mode can be priced, as the logs lack the definitions; `ctxtax audit --yes` reads them".to_owned(),
            None => "this host defers tools itself".to_owned(),
        };
        Finding::new("mode", "Stay always-on".to_owned(), evidence)
    }

    fn filter(&self) -> Option<Finding> {
        let (chosen, current) = (&self.searched.chosen().plan, &self.evidence.current);
        let budget = chosen.budget.unwrap_or(DEFAULT_BUDGET);
        let change = match (chosen.filter == Some(true), current.filter == Some(true)) {
            (true, _) if budget != current.budget.unwrap_or(DEFAULT_BUDGET) => {
                format!("Set filter = true, with a result budget of {}", grouped(budget))
            }
            (true, false) => "Set filter = true".to_owned(),
            (false, true) => "Set filter = false".to_owned(),
            _ => return None,
        };
        let mut largest = BTreeMap::<_, u64>::new();
        for call in self.evidence.calls().map(|it| it.call).filter(|it| it.record.raw > budget) {
            let most = largest.entry(&call.target.name).or_default();
            *most = call.record.raw.max(*most);
        }
        let mut largest = Vec::from_iter(largest);
        largest.sort_by_key(|(_, tokens)| std::cmp::Reverse(*tokens));
        let notes: Vec<_> = largest
            .iter()
            .map(|(name, tokens)| format!("{name} ({} tokens)", grouped(*tokens)))
            .collect();
        let evidence = match chosen.filter {
            Some(true) => format!(
                "results over the budget of {} came from {}; this takes it that the model needs a small part of each",
                grouped(budget),
                if notes.is_empty() { "no tool".to_owned() } else { some_of(&notes) }
            ),
            _ => "its definitions and queries cost more than it keeps out".to_owned(),
        };
        let tools = largest.iter().map(|(name, _)| (*name).clone()).collect();
        let finding = Finding { tools, ..Finding::new("filter", change, evidence) };
        Some(
            self.by_itself(finding, |plan| {
                (plan.filter, plan.budget) = (chosen.filter, chosen.budget)
            }),
        )
    }

    fn never_called(&self) -> impl Iterator<Item = Finding> {
        let Self { evidence, .. } = self;
        let is_listed = |server: &str| evidence.current.modes.get(server) == Some(&Mode::AlwaysOn);
        let unused = evidence.never_called().into_iter();
        let findings = unused
            .filter(move |(server, _)| !evidence.is_assumed && is_listed(server))
            .map(|(server, tools)| {
                let tools: Vec<_> = tools.into_iter().map(str::to_owned).collect();
                let change =
                    format!("Disable or defer {} of {server}", counted(tools.len() as u64, "tool"));
                let turns = counted(evidence.turns_listing(server), "turn");
                let paid = format!("{turns} paid for {}, and none called them", some_of(&tools));
                let finding = self.by_itself(Finding::new("never-called", change, paid), |plan| {
                    tools.iter().for_each(|tool| plan.disabled.insert(server, tool));
                });
                finding.about(server, tools)
            });
        findings.filter(|finding| finding.saving > 0)
    }

    /// A pin only makes sense in the proposed mode, so it is measured against the proposal without it.
    fn pins(&self) -> impl Iterator<Item = Finding> {
        let (chosen, pinned) = (self.searched.chosen(), &self.proposal.settings.pinned);
        let all = counted(self.evidence.conversations.len() as u64, "conversation");
        self.evidence.most_used().into_iter().filter_map(move |(tool, conversations)| {
            pinned.0.get(&tool.server)?.get(&tool.name)?;
            let mut unpinned = chosen.plan.clone();
            unpinned.pinned.0.get_mut(&tool.server)?.remove(&tool.name);
            let evidence = format!(
                "it is used in {conversations} of {all}, and listing it costs less than looking it up"
            );
            let finding = Finding::new("pin", format!("Pin {}", tool.name), evidence);
            let finding = finding.saving(self.evidence.total(&unpinned), chosen.total);
            Some(finding.about(&tool.server, vec![tool.name.clone()]))
        })
    }
}
