//! Which servers and tools the hosts have now, as far as the ledger tells.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::filter::{Dimension, Query};
use super::totals::Totals;
use crate::account::{Key, ServerCost, SurfaceCost, ToolCost};
use crate::ledger::sql::{Result, record};
use crate::ledger::store::Surfaces;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Mode;
use crate::settle::Spellings;

const TEAMS_REMEMBERED: Duration = Duration::from_secs(7 * 24 * 3600);

/// By server.
#[derive(Debug, Default)]
pub struct Offers(BTreeMap<String, Offered>);

#[derive(Clone, Debug)]
struct Offered {
    /// Whether a proxy served it, which outranks what the tap saw, and when.
    seen: (bool, Timestamp),
    instructions: u64,
    tools: Vec<ToolCost>,
}

record!(SightingRow {
    surface: Key,
    is_served: bool,
    began: Timestamp,
    ended: Timestamp,
    listed_at: Timestamp,
    host: Option<String>,
    team: Option<String>,
});

/// A surface that a host still had at its latest start.
pub(super) struct Sighting {
    row: SightingRow,
    pub surface: Arc<SurfaceCost>,
}

impl Totals<'_> {
    pub(super) fn sightings(&mut self, query: &Query) -> Result<Vec<Sighting>> {
        let mut names = query.names.clone();
        names.retain(|(by, _)| *by != Dimension::Model);
        let conditions = Query { names, ..Query::default() }.conditions();
        let from = format!(
            "sightings JOIN labels ON id = labels WHERE {} ORDER BY listed_at, surface",
            conditions.text
        );
        let mut rows = self.database.all::<SightingRow>(&from, &conditions.parameters)?;
        let mut latest = HashMap::<_, Timestamp>::new();
        for row in &rows {
            let began = latest.entry((row.host.clone(), row.team.clone())).or_default();
            *began = row.began.max(*began);
        }
        rows.retain(|row| row.ended >= latest[&(row.host.clone(), row.team.clone())]);
        let (Some(ledger), mut surfaces) = (self.evidence(), Surfaces::default()) else {
            return Ok(Vec::new());
        };
        rows.into_iter()
            .map(|row| Ok(Sighting { surface: surfaces.get(ledger, row.surface)?, row }))
            .collect()
    }
}

impl Offers {
    /// A later surface has the last word on each of its servers. Teams that have different lists take turns at being
    /// last, so the costliest stands for them all.
    pub(super) fn of(sightings: &[Sighting], spellings: &Spellings) -> Self {
        let latest = HashMap::<_, _>::from_iter(
            sightings.iter().map(|it| ((&it.row.team, it.row.is_served, it.row.surface), it)),
        );
        let mut by_server = BTreeMap::<String, BTreeMap<Option<&str>, Offered>>::new();
        for Sighting { row, surface } in latest.into_values() {
            let surface = if surface.mode == SurfaceCost::OBSERVED {
                spellings.surface(surface)
            } else {
                surface.clone()
            };
            for tools in surface.tools.chunk_by(|tool, next| tool.server == next.server) {
                let instructions = surface
                    .servers
                    .iter()
                    .find(|it| it.name == tools[0].server)
                    .map_or(0, |it| it.instructions);
                let offer = Offered {
                    seen: (row.is_served, row.listed_at),
                    instructions,
                    tools: tools.to_vec(),
                };
                let of_teams = by_server.entry(tools[0].server.clone()).or_default();
                let known = of_teams
                    .entry(row.team.as_deref().filter(|_| row.is_served))
                    .or_insert(offer.clone());
                if (known.seen, known.tools.len()) < (offer.seen, offer.tools.len()) {
                    *known = offer;
                }
            }
        }
        let costliest = |(server, of_teams): (String, BTreeMap<_, Offered>)| {
            let (is_served, at) = of_teams.values().map(|it| it.seen).max()?;
            let recent = of_teams
                .into_values()
                .filter(|it| it.seen >= (is_served, at.minus(TEAMS_REMEMBERED)));
            Some((
                server,
                recent.max_by_key(|it| it.tools.iter().map(|tool| tool.tokens).sum::<u64>())?,
            ))
        };
        Self(by_server.into_iter().filter_map(costliest).collect())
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
        let servers: Arc<[_]> = self
            .0
            .iter()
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
        self.0.values().flat_map(|offer| &offer.tools)
    }
}
