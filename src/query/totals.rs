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
use super::statement::{ConversationBill, DayBill, Statement};
use crate::account::{Amount, ConversationKind, Cost, DefinitionsFrom, Turn, TurnSource};
use crate::hosts::files::HostKind;
use crate::ledger::metrics::{Buckets, TURN_TAX_BOUNDS};
use crate::ledger::store::Book;
use crate::plumbing::sums::add_all;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;
use crate::settle::Causes;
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
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Group {
    pub host: String,
    pub team: Option<String>,
    /// That of the turn, since a conversation's may yet become `mixed`.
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
        self.by_kind().iter().sum()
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

    /// Totals that were pruned at format 4 have each host under the name that it gave itself.
    pub(super) fn from_pruned(json: &[u8]) -> serde_json::Result<Self> {
        let mut totals: Self = serde_json::from_slice(json)?;
        let renamed = std::mem::take(&mut totals.groups).into_iter().map(|(group, sums)| {
            (Group { host: HostKind::usual_name(&group.host).to_owned(), ..group }, sums)
        });
        add_all(&mut totals.groups, renamed);
        if totals.statement.0.is_empty() {
            totals.statement = totals.undated_statement();
        }
        Ok(totals)
    }

    /// For totals that were pruned without a statement. Their dollars are known only in sum.
    fn undated_statement(&self) -> Statement {
        let by_host_and_team = self.by(|group| (group.host.clone(), group.team.clone()));
        let cost = Some(self.cost).filter(|_| by_host_and_team.len() == 1);
        let bill = |((host, team), sums): ((String, Option<String>), Sums)| {
            let amount = Amount {
                turns: sums.turns,
                cumulative: sums.tax(),
                always_on: sums.always_on,
                usd: cost.and_then(|it| it.usd).unwrap_or(0.0),
                total_usd: cost.and_then(|it| it.total_usd).unwrap_or(0.0),
                unpriced_turns: cost
                    .filter(|it| it.total_usd.is_some())
                    .map_or(sums.turns, |it| it.unpriced_turns),
                modelled_turns: cost.map_or(0, |it| it.modelled_turns),
            };
            Arc::new(ConversationBill {
                id: None,
                book: Book::DIRECT,
                host,
                affiliation: Affiliation { team, ..Affiliation::default() },
                kind: ConversationKind::Main,
                mode: "mixed".to_owned(),
                turn_source: TurnSource::Inferred,
                started: Timestamp::default(),
                ended: Timestamp::default(),
                conversations: sums.conversations,
                days: vec![DayBill { day: None, model: None, amount }],
                servers: Vec::new(),
                trial: Vec::new(),
            })
        };
        Statement(by_host_and_team.into_iter().map(bill).collect())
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
        self.offers += more.offers;
        self.cost += more.cost;
        self.bills += more.bills;
        self.modelled_without_facts += more.modelled_without_facts;
        self.assumed_models.extend(more.assumed_models);
        self.estimated_calls += more.estimated_calls;
        self.modelled = [0, 1, 2].map(|mode| self.modelled[mode] + more.modelled[mode]);
        self.token_counts.extend(more.token_counts);
        self.profiles.extend(more.profiles);
        self.unpriced_models.extend(more.unpriced_models);
    }
}
