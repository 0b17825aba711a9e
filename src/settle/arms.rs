//! Which start of a host each turn belongs to, and so which arm of a trial.
//!
//! A conversation that called a tool is tied to its host by that call, and Claude Code names its first
//! conversation to its servers. Any other goes to the one host that was running on its machine.
//! In a trial of the host's own settings, a hook names each conversation as it begins or is taken up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::found::Found;
use crate::account::{Key, Source, Timeline, Turn};
use crate::hosts::files::HostKind;
use crate::ledger::store::History;
use crate::plumbing::time::Timestamp;
use crate::settings::config::{Affiliation, Assignment};

/// A host starts all its proxies within this time, and may ask its model before they are ready.
const START_UP: Duration = Duration::from_secs(30);

const HOOK_TIME: Duration = Duration::from_secs(10);

/// The ledger holds it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Assigned(Start),
    /// Several hosts were running, and these of them were in a trial.
    Doubtful(Vec<Start>),
    Unassigned(Reason),
}

/// A start of a host that is in a trial.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub key: Key,
    pub assignment: Assignment,
}

/// Whose a turn is.
#[derive(Clone)]
enum Owner<'a> {
    Known(&'a Source),
    OneOf(Vec<&'a Source>),
    Unknown(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Outside,
    SeveralHosts,
    BothArms,
    NoBill,
}

/// The starts of hosts in one history.
pub struct Starts<'a> {
    history: &'a History,
    /// For each machine, the sources that were served a list at each moment.
    served: HashMap<Option<&'a str>, BTreeMap<Timestamp, Vec<&'a Source>>>,
    /// By the digest of a main conversation's id, the sources in a trial that are known to have served it.
    known: HashMap<Key, BTreeSet<Key>>,
    /// By the same, what a hook has booked of it.
    drawn: HashMap<Key, Vec<&'a Source>>,
}

impl Reason {
    pub fn description(self) -> &'static str {
        match self {
            Self::Outside => "their host's start was in neither arm",
            Self::SeveralHosts => "they called no tool while several hosts were running",
            Self::BothArms => {
                "their proxies were in both arms; start them with `wrap`, or with --host"
            }
            Self::NoBill => "no log or tap has their bill; run `ctxtax import`",
        }
    }
}

impl Start {
    fn of(source: &Source) -> Option<Self> {
        Some(Self {
            key: source.drawn_start.unwrap_or(source.key),
            assignment: source.assignment.clone()?,
        })
    }
}

impl<'a> Owner<'a> {
    fn known(&self) -> Option<&'a Source> {
        if let Self::Known(source) = self { Some(source) } else { None }
    }

    fn standing(self) -> Standing {
        match self {
            Self::Known(source) => {
                Start::of(source).map_or(Standing::Unassigned(Reason::Outside), Standing::Assigned)
            }
            Self::OneOf(all) => Standing::Doubtful(all.into_iter().filter_map(Start::of).collect()),
            Self::Unknown(reason) => Standing::Unassigned(reason),
        }
    }
}

/// A sub-agent's id, and that of side requests, is the main conversation's with more behind a slash.
fn main_of(id: &str) -> Key {
    Key::of(id.split('/').next().unwrap_or(id))
}

impl<'a> Starts<'a> {
    /// `None` if no host took part in a trial.
    pub fn new(history: &'a History, found: &[Found]) -> Option<Self> {
        history.sources.values().find(|source| source.assignment.is_some())?;
        let mut starts =
            Self { history, served: HashMap::new(), known: HashMap::new(), drawn: HashMap::new() };
        let (drawn, proxies): (Vec<_>, Vec<_>) =
            history.sources.values().partition(|it| it.drawn_start.is_some());
        for source in drawn.into_iter().filter(|it| !history.timeline.of_source(it.key).is_empty())
        {
            starts
                .drawn
                .entry(source.first_conversation.unwrap_or_default())
                .or_default()
                .push(source);
        }
        let in_trial = || proxies.iter().filter(|source| source.assignment.is_some());
        // A proxy that hosts reach over HTTP has no project, and stands for no start of a host.
        let is_local = |it: &&Source| it.assignment.is_some() || it.affiliation.project.is_some();
        for source in proxies.iter().copied().filter(is_local) {
            let of_machine =
                starts.served.entry(source.affiliation.machine.as_deref()).or_default();
            for served in history.timeline.of_source(source.key) {
                of_machine.entry(served.at).or_default().push(source);
            }
        }
        for source in in_trial() {
            if let Some(conversation) = source.first_conversation {
                starts.known.entry(conversation).or_default().insert(source.key);
            }
        }
        for found in found {
            let sources = found.calls().iter().map(|call| call.source);
            let sources = sources.filter(|key| history.sources[key].assignment.is_some());
            starts.known.entry(main_of(found.id())).or_default().extend(sources);
        }
        Some(starts)
    }

    /// One for each turn, or none if no host that was in a trial can have had the conversation.
    pub(super) fn of_turns(&self, found: &Found, turns: &[Turn]) -> Vec<Standing> {
        let standings = match found {
            Found::Tapped(_) if let Some(drawn) = self.drawn.get(&main_of(found.id())) => {
                turns.iter().map(|turn| self.drawn_owner(drawn, turn).standing()).collect()
            }
            Found::Tapped(_) => self.standings(found, turns),
            Found::Proxied(group) if group.source.assignment.is_some() => {
                vec![Standing::Unassigned(Reason::NoBill); turns.len()]
            }
            Found::Proxied(_) => Vec::new(),
        };
        if standings.iter().all(|it| *it == Standing::Unassigned(Reason::Outside)) {
            Vec::new()
        } else {
            standings
        }
    }

    /// A host may log a prompt a little before its hook has run.
    fn drawn_owner(&self, drawn: &[&'a Source], turn: &Turn) -> Owner<'a> {
        let at = turn.at.unwrap_or_default();
        let lead = |it: &Source| if it.assignment.is_some() { HOOK_TIME } else { Duration::ZERO };
        let begun = drawn.iter().filter(|it| self.began(it) <= at.plus(lead(it)));
        let latest = begun.max_by_key(|it| (self.began(it) <= at, self.began(it)));
        latest.map_or(Owner::Unknown(Reason::Outside), |it| Owner::Known(it))
    }

    /// One for each turn. A conversation that is taken up in a later start goes on in that one's arm.
    fn standings(&self, found: &Found, turns: &[Turn]) -> Vec<Standing> {
        let Found::Tapped(group) = found else { return Vec::new() };
        let known = self.known.get(&main_of(found.id())).into_iter().flatten();
        let known: Vec<_> = known.map(|key| &self.history.sources[key]).collect();
        let whose = found.affiliation(self.history);
        let neighbours = self.neighbours(found, &whose);
        let mut last = None::<&Source>;
        let owner_of = |turn: &Turn| {
            let started = turn.at.unwrap_or_default();
            let place = group.turns.partition_point(|it| it.started < started);
            let ended = group.turns.get(place).map_or(started, |it| it.ended);
            let is_running = |it: &&Source| self.began(it) <= ended && !self.has_ended(it, started);
            let still = last.filter(is_running);
            let own = known.iter().copied().filter(|it| {
                self.began(it) <= ended.plus(START_UP) && !self.has_ended(it, started)
            });
            let owner = self.latest(own.collect(), ended).or(still.map(Owner::Known));
            let owner = owner.unwrap_or_else(|| {
                let running = neighbours.iter().copied().filter(is_running);
                self.only(running.filter(|it| self.is_believed(it, ended)).collect(), &whose)
            });
            last = owner.known();
            owner
        };
        let mut owners: Vec<_> = turns.iter().map(owner_of).collect();
        // Once the other hosts have ended, it is plain whose the earlier turns were too.
        let mut next = None;
        for (owner, turn) in owners.iter_mut().zip(turns).rev() {
            let was_running =
                |it: &&Source| self.began(it) <= turn.at.unwrap_or_default().plus(START_UP);
            if let (Owner::OneOf(_), Some(later)) = (&owner, next.filter(was_running)) {
                *owner = Owner::Known(later);
            }
            next = owner.known();
        }
        owners.into_iter().map(Owner::standing).collect()
    }

    /// The sources of its machine and its kind of host that may have been running during it.
    fn neighbours(&self, found: &Found, whose: &Affiliation) -> Vec<&'a Source> {
        let span =
            found.started().minus(Timeline::BELIEVED_OPEN)..=found.ended().max(found.started());
        let of_machine = self.served.get(&whose.machine.as_deref());
        let all =
            of_machine.into_iter().flat_map(|it| it.range(span.clone())).flat_map(|(_, it)| it);
        let each_once: BTreeMap<_, _> = all.map(|source| (source.key, *source)).collect();
        let host = HostKind::calling_itself(&found.source(self.history).host);
        let may_be_its_host = |it: &&Source| {
            HostKind::calling_itself(&it.host).zip(host).is_none_or(|(one, other)| one == other)
        };
        each_once.into_values().filter(may_be_its_host).collect()
    }

    /// Of starts that are known to have served a conversation, the one that had its turn at `ended`.
    fn latest(&self, own: Vec<&'a Source>, ended: Timestamp) -> Option<Owner<'a>> {
        let latest = *own.iter().max_by_key(|it| (self.began(it) <= ended, self.began(it)))?;
        let is_rival =
            |it: &&Source| it.assignment != latest.assignment && self.began_together(it, latest);
        Some(if own.iter().any(is_rival) {
            Owner::Unknown(Reason::BothArms)
        } else {
            Owner::Known(latest)
        })
    }

    /// No rule here may look at an arm.
    fn only(&self, mut running: Vec<&'a Source>, whose: &Affiliation) -> Owner<'a> {
        let in_trial: Vec<_> =
            running.iter().copied().filter(|it| it.assignment.is_some()).collect();
        // Sources that began with one in a trial are other proxies of the same host.
        running.retain(|it| {
            it.assignment.is_some() || !in_trial.iter().any(|own| self.began_together(it, own))
        });
        let is_in_project = |it: &&Source| it.affiliation.project == whose.project;
        if running.iter().any(is_in_project) {
            running.retain(is_in_project);
        }
        match running[..] {
            [only] => Owner::Known(only),
            _ if running.iter().any(|it| it.assignment.is_some()) => Owner::OneOf(running),
            _ => Owner::Unknown(Reason::Outside),
        }
    }

    fn began(&self, source: &Source) -> Timestamp {
        self.history.timeline.of_source(source.key).first().map_or(Timestamp::default(), |it| it.at)
    }

    fn began_together(&self, one: &Source, other: &Source) -> bool {
        u128::from(self.began(one).0.abs_diff(self.began(other).0)) < START_UP.as_micros()
    }

    /// Whether all its proxies had ended before `at`.
    fn has_ended(&self, source: &Source, at: Timestamp) -> bool {
        let earlier =
            self.history.timeline.of_source(source.key).iter().take_while(|it| it.at < at);
        let is_open: HashMap<_, _> =
            earlier.map(|it| (it.server_set, it.surface.is_some())).collect();
        !is_open.is_empty() && !is_open.values().any(|is_open| *is_open)
    }

    fn is_believed(&self, source: &Source, at: Timestamp) -> bool {
        let lately = at.minus(Timeline::BELIEVED_OPEN)..=at;
        self.history.timeline.of_source(source.key).iter().any(|it| lately.contains(&it.at))
    }
}
