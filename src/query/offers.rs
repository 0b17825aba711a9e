//! Which servers and tools the hosts have now, as far as the ledger tells.
//!
//! Pruned ledgers hold this as JSON. Fields may be added, but never renamed or given a new meaning.

use std::collections::{BTreeMap, HashSet};
use std::ops::{AddAssign, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use indexmap::map::serde_seq;
use serde::{Deserialize, Serialize};

use crate::account::{ServerCost, Source, SurfaceCost, Timeline, ToolCost};
use crate::plumbing::sums::add_all;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Mode;

const TEAMS_REMEMBERED: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Offers {
    /// By server, its tools as last seen.
    offers: BTreeMap<String, Offered>,
    /// By server and team: what `offers` is chosen from, where callers have teams.
    team_offers: BTreeMap<String, BTreeMap<String, Offered>>,
    #[serde(with = "serde_seq")]
    lineups: IndexMap<HostOfTeam, Lineup>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offered {
    /// Whether a proxy served it, which outranks what the tap saw, and when.
    seen: (bool, i64),
    pub instructions: u64,
    pub tools: Vec<ToolCost>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct HostOfTeam {
    host: String,
    team: Option<String>,
}

/// A host no longer has a server that it last had before its latest start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Lineup {
    latest_start: i64,
    had_until: BTreeMap<String, i64>,
}

/// The surfaces that one connection or conversation ended with.
pub(super) struct Sighting {
    /// By a proxy, rather than paid for by a conversation.
    pub is_served: bool,
    pub host: String,
    pub team: Option<String>,
    pub during: RangeInclusive<Timestamp>,
    pub listed_at: Timestamp,
    pub surfaces: Vec<Arc<SurfaceCost>>,
}

impl Sighting {
    /// `None` if the source has been served nothing since then.
    pub(super) fn of(source: &Source, timeline: &Timeline, since: Timestamp) -> Option<Self> {
        let served = timeline.of_source(source.key);
        let listed_at = served.iter().rfind(|it| it.surface.is_some() && it.at >= since)?.at;
        let (first, last) = (served.first()?, served.last()?);
        // A connection whose end is not booked may still be open.
        let grace = if last.surface.is_some() { source.conversation_idle } else { Duration::ZERO };
        Some(Self {
            is_served: true,
            host: source.host.clone(),
            team: source.affiliation.team.clone(),
            during: first.at..=last.at.plus(grace),
            listed_at,
            surfaces: timeline.surfaces_at(&[source.key], first.at, last.at),
        })
    }
}

impl Offers {
    /// Without the servers that every host has dropped since.
    pub fn current(&self) -> impl Iterator<Item = (&String, &Offered)> {
        self.offers.iter().filter(|(server, _)| {
            let mut verdicts = (self.lineups.values())
                .filter_map(|it| Some(*it.had_until.get(*server)? >= it.latest_start))
                .peekable();
            // Totals that were pruned at format 4 name no host.
            verdicts.peek().is_none() || verdicts.any(|is_had| is_had)
        })
    }

    /// The current servers as one always-on surface, for a ledger that has no conversation to go by.
    pub fn as_surface(&self) -> SurfaceCost {
        let listed = |tool: &ToolCost| ToolCost {
            tokens: if tool.enabled { tool.size } else { 0 },
            facts: None,
            ..tool.clone()
        };
        let offered = self.current_tools().filter(|tool| tool.is_offered_by_server());
        let tools = ToolCost::sorted(offered.map(listed).collect());
        let servers: Arc<[_]> = (self.current())
            .map(|(name, &Offered { instructions, .. })| ServerCost {
                name: name.clone(),
                instructions,
                when_listed: instructions,
                mode: Some(Mode::AlwaysOn),
            })
            .collect();
        let definitions = tools.iter().map(|tool| tool.tokens).sum();
        let instructions = servers.iter().map(|server| server.instructions).sum();
        SurfaceCost {
            mode: Mode::AlwaysOn.name().to_owned(),
            always_on: definitions + instructions,
            definitions,
            instructions,
            servers,
            tools,
            ..SurfaceCost::default()
        }
    }

    pub fn current_tools(&self) -> impl Iterator<Item = &ToolCost> {
        self.current().flat_map(|(_, offer)| &offer.tools)
    }

    /// A later surface has the last word on each of its servers.
    pub(super) fn note(&mut self, mut sightings: Vec<Sighting>) {
        sightings.sort_by_key(|it| std::cmp::Reverse((it.is_served, it.listed_at)));
        let mut noted = HashSet::new();
        for sighting in &sightings {
            self.note_lineup(sighting);
            let team = sighting.team.as_deref().filter(|_| sighting.is_served);
            for surface in sighting.surfaces.iter().filter(|it| noted.insert((team, it.key))) {
                for tools in surface.tools.chunk_by(|tool, next| tool.server == next.server) {
                    let server = &tools[0].server;
                    let of_server = surface.servers.iter().find(|it| it.name == *server);
                    let offer = Offered {
                        seen: (sighting.is_served, sighting.listed_at.0),
                        instructions: of_server.map_or(0, |it| it.instructions),
                        tools: tools.to_vec(),
                    };
                    self.note_offer(server, team, offer);
                }
            }
        }
    }

    fn note_lineup(&mut self, Sighting { host, team, during, surfaces, .. }: &Sighting) {
        let offered = surfaces
            .iter()
            .flat_map(|it| it.by_server().map(|tools| &tools[0]).chain(it.own_tools()));
        let had_until: BTreeMap<_, _> =
            offered.map(|it| (it.server.clone(), during.end().0)).collect();
        // A request without tools, such as for a title, says nothing of the host's servers.
        if !had_until.is_empty() {
            let key = HostOfTeam { host: host.clone(), team: team.clone() };
            *self.lineups.entry(key).or_default() +=
                Lineup { latest_start: during.start().0, had_until };
        }
    }

    /// Teams that have different lists take turns at being last, so the costliest stands for them all.
    fn note_offer(&mut self, server: &str, team: Option<&str>, mut offer: Offered) {
        if let Some(team) = team {
            let by_team = self.team_offers.entry(server.to_owned()).or_default();
            keep_later(by_team, team, offer.clone());
            let latest = by_team.values().map(|it| it.seen).max().unwrap_or(offer.seen);
            let recent = by_team
                .values()
                .filter(|it| Timestamp(it.seen.1).plus(TEAMS_REMEMBERED).0 >= latest.1);
            let costliest =
                recent.max_by_key(|it| it.tools.iter().map(|tool| tool.tokens).sum::<u64>());
            offer = Offered { seen: latest, ..costliest.cloned().unwrap_or(offer) };
        }
        keep_later(&mut self.offers, server, offer);
    }
}

fn keep_later(offers: &mut BTreeMap<String, Offered>, key: &str, offer: Offered) {
    if offers.get(key).is_none_or(|known| known.seen <= offer.seen) {
        offers.insert(key.to_owned(), offer);
    }
}

impl AddAssign for Lineup {
    fn add_assign(&mut self, more: Self) {
        self.latest_start = self.latest_start.max(more.latest_start);
        for (server, until) in more.had_until {
            let known = self.had_until.entry(server).or_default();
            *known = until.max(*known);
        }
    }
}

impl AddAssign for Offers {
    fn add_assign(&mut self, more: Self) {
        more.offers.into_iter().for_each(|(server, offer)| self.note_offer(&server, None, offer));
        for (server, by_team) in more.team_offers {
            for (team, offer) in by_team {
                self.note_offer(&server, Some(&team), offer);
            }
        }
        add_all(&mut self.lineups, more.lineups);
    }
}
