//! All of a report that adds up, so that it can outlive the events that it came from.
//!
//! Pruned ledgers hold these as JSON. Fields may be added, but never renamed or given a new meaning.

use std::collections::BTreeSet;
use std::ops::AddAssign;
use std::sync::Arc;

use indexmap::IndexMap;
use indexmap::map::serde_seq;
use serde::{Deserialize, Serialize};

use super::conversation::{Bills, ConversationReport, TokenCounts};
use super::drift::DriftSums;
use super::lost_caches::{LossKind, LossSums};
use super::offers::Offers;
use super::statement::Statement;
use crate::account::{Amount, Cost, DefinitionsFrom, Turn, TurnSource};
use crate::ledger::metrics::{Buckets, TURN_TAX_BOUNDS};
use crate::plumbing::sums::add_all;
use crate::settle::{Causes, Spellings};
use crate::tools::catalog::ToolCount;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    #[serde(with = "serde_seq")]
    pub groups: IndexMap<Group, Sums>,
    #[serde(flatten)]
    pub causes: Causes,
    /// By host, the logged turns whose definitions are unknown, and those that have the catalogue's.
    pub without_definitions: IndexMap<String, u64>,
    pub with_catalogue: IndexMap<String, u64>,
    #[serde(flatten)]
    pub offers: Offers,
    pub cost: Cost,
    pub estimated_calls: u64,
    /// Turns whose provider gave more tokens than any model takes.
    pub implausible_turns: u64,
    /// Of always-on conversations: what they paid, and would have in `deferred` and in `search`.
    pub modelled: [u64; 3],
    pub bills: Bills,
    /// How many of those were priced with typical sizes, because theirs were not recorded.
    pub modelled_without_facts: u64,
    /// Each host with the model at whose prices its turns were billed, where they were not observed.
    pub assumed_models: BTreeSet<(String, String)>,
    pub token_counts: BTreeSet<TokenCounts>,
    pub profiles: BTreeSet<String>,
    pub unpriced_models: BTreeSet<String>,
    #[serde(with = "serde_seq")]
    pub lost_caches: IndexMap<LossKind, LossSums>,
    /// By model.
    pub drift: IndexMap<String, DriftSums>,
    pub statement: Statement,
    /// The time zones of the statement's days. There are several if it was pruned in another.
    pub zones: BTreeSet<String>,
    #[serde(skip)]
    pub undivided: Undivided,
}

/// Pruned turns of a period that cuts through what was pruned together. They are known by day and
/// server, but not by tool or by kind of token.
#[derive(Clone, Debug, Default)]
pub struct Undivided {
    pub amount: Amount,
    /// Only the tax of each.
    pub by_server: IndexMap<String, Amount>,
    pub may_lack_definitions: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Group {
    pub host: String,
    pub team: Option<String>,
    /// The turn's mode, since a conversation's may yet become `mixed`.
    pub mode: String,
    pub turn_source: TurnSource,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, derive_more::AddAssign)]
#[serde(default)]
pub struct Sums {
    pub conversations: u64,
    pub turns: u64,
    /// These five are the tax.
    pub definitions: u64,
    pub instructions: u64,
    pub arguments: u64,
    pub results: u64,
    pub skills: u64,
    /// The tax of [`Undivided`] turns.
    #[serde(skip)]
    pub undivided: u64,
    pub discovery: u64,
    pub always_on: u64,
    /// The provider's own figures.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    pub cache_voided: u64,
    pub turn_tax: Buckets,
}

impl Sums {
    /// In the order of [`crate::ledger::metrics::TAX_KINDS`].
    pub fn by_kind(&self) -> [u64; 5] {
        [self.definitions, self.instructions, self.arguments, self.results, self.skills]
    }

    pub fn tax(&self) -> u64 {
        self.by_kind().iter().sum::<u64>() + self.undivided
    }

    fn add_turn(&mut self, turn: &Turn) {
        let [definitions, instructions, arguments, results, skills] = turn.by_kind();
        let usage = turn.observed.as_ref().and_then(|facts| facts.usage).unwrap_or_default();
        *self += Self {
            turns: 1,
            definitions,
            instructions,
            arguments,
            results,
            skills,
            discovery: turn.discovery,
            always_on: turn.always_on,
            input: usage.input,
            cache_read: usage.cache_read,
            cache_write: usage.cache_write,
            output: usage.output,
            cache_voided: turn.observed.as_ref().is_some_and(|facts| facts.cache_voided).into(),
            ..Self::default()
        };
        self.turn_tax.observe(&TURN_TAX_BOUNDS, turn.tax);
    }
}

impl Totals {
    pub fn sums(&self) -> Sums {
        self.by(|_| ()).swap_remove(&()).unwrap_or_default()
    }

    pub fn by<K: Eq + std::hash::Hash>(&self, key: impl Fn(&Group) -> K) -> IndexMap<K, Sums> {
        let mut merged = IndexMap::new();
        add_all(&mut merged, self.groups.iter().map(|(group, sums)| (key(group), sums.clone())));
        merged
    }

    pub fn turn_sources(&self) -> BTreeSet<TurnSource> {
        self.groups.keys().map(|group| group.turn_source).collect()
    }

    pub fn tool_count(&self) -> ToolCount {
        let offered = self.offers.current_tools().filter(|tool| tool.is_offered_by_server());
        offered.map(|tool| tool.enabled).collect()
    }

    /// For totals that were stored before a call showed a real name.
    pub(super) fn respell(&mut self, spellings: &Spellings) {
        let renamed = self.causes.respell(spellings);
        for bill in self.statement.0.iter_mut().filter(|_| !renamed.is_empty()) {
            for server in &mut Arc::make_mut(bill).servers {
                renamed.get(&server.name).into_iter().for_each(|real| server.name.clone_from(real));
            }
        }
    }

    /// `None` also if it has several.
    pub(super) fn only_team(&self) -> Option<String> {
        let team = &self.groups.first()?.0.team;
        team.clone().filter(|_| self.groups.keys().all(|group| group.team == *team))
    }

    pub(super) fn add_conversation(&mut self, conversation: &ConversationReport) {
        let runs = conversation.booked.turns.chunk_by(|turn, next| turn.mode() == next.mode());
        for (place, turns) in runs.enumerate() {
            let group = Group {
                host: conversation.host.clone(),
                team: conversation.affiliation.team.clone(),
                mode: turns[0].mode().to_owned(),
                turn_source: conversation.turn_source,
            };
            let sums = self.groups.entry(group).or_default();
            sums.conversations += u64::from(place == 0);
            turns.iter().for_each(|turn| sums.add_turn(turn));
        }
        let turns = || conversation.booked.turns.iter();
        add_all(&mut self.lost_caches, turns().filter_map(LossSums::of));
        add_all(&mut self.drift, turns().filter_map(DriftSums::of));
        let count = |from| {
            let count = turns()
                .filter_map(|it| it.observed.as_ref())
                .filter(|it| it.definitions_from == from)
                .count();
            (count > 0).then(|| (conversation.host.clone(), count as u64))
        };
        add_all(&mut self.without_definitions, count(DefinitionsFrom::Unknown));
        add_all(&mut self.with_catalogue, count(DefinitionsFrom::Catalogue));
        let modelled =
            conversation.modelled.map(|it| [conversation.cumulative, it.deferred, it.search]);
        *self += Self {
            cost: conversation.cost,
            estimated_calls: conversation.estimated_calls,
            implausible_turns: turns()
                .filter_map(|it| it.observed.as_ref()?.usage)
                .filter(|it| !it.is_plausible())
                .count() as u64,
            modelled: modelled.unwrap_or_default(),
            bills: conversation.bills,
            modelled_without_facts: conversation
                .modelled
                .is_some_and(|it| !it.has_all_facts)
                .into(),
            assumed_models: (conversation.model.iter())
                .filter(|_| {
                    !conversation.turn_source.has_usage() && conversation.cost.usd.is_some()
                })
                .map(|model| (conversation.host.clone(), model.clone()))
                .collect(),
            token_counts: [conversation.token_counts].into(),
            profiles: conversation.profile.iter().cloned().collect(),
            unpriced_models: conversation.unpriced_models.clone(),
            ..Self::default()
        };
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        add_all(&mut self.groups, more.groups);
        self.causes += more.causes;
        add_all(&mut self.without_definitions, more.without_definitions);
        add_all(&mut self.with_catalogue, more.with_catalogue);
        add_all(&mut self.lost_caches, more.lost_caches);
        add_all(&mut self.drift, more.drift);
        self.statement.0.extend(more.statement.0);
        self.zones.extend(more.zones);
        self.undivided.may_lack_definitions |= more.undivided.may_lack_definitions;
        self.undivided.amount += more.undivided.amount;
        add_all(&mut self.undivided.by_server, more.undivided.by_server);
        self.offers += more.offers;
        self.cost += more.cost;
        self.bills += more.bills;
        self.modelled_without_facts += more.modelled_without_facts;
        self.assumed_models.extend(more.assumed_models);
        self.estimated_calls += more.estimated_calls;
        self.implausible_turns += more.implausible_turns;
        self.modelled = [0, 1, 2].map(|mode| self.modelled[mode] + more.modelled[mode]);
        self.token_counts.extend(more.token_counts);
        self.profiles.extend(more.profiles);
        self.unpriced_models.extend(more.unpriced_models);
    }
}
