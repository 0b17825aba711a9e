//! What an always-on conversation would have cost in a lean mode. A model, not a count.

use super::{SurfaceCost, Turn};

/// Typical sizes of a lookup's arguments and of a search's result.
const LOOKUP_ARGUMENTS: u64 = 15;
const SEARCH_RESULT: u64 = 300;

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct WhatIf {
    pub deferred: u64,
    pub search: u64,
}

impl WhatIf {
    /// `first_uses` holds, per turn, the definition costs of the tools that it is the first to call.
    /// Such a turn follows an extra one, which describes those tools or searches for each.
    pub fn of(turns: &[Turn], first_uses: &[Vec<u64>]) -> Self {
        let replay = |surface: fn(&SurfaceCost) -> u64, lookup: fn(u64) -> u64| {
            let (mut cumulative, mut looked_up) = (0, 0);
            for (turn, new_tools) in turns.iter().zip(first_uses) {
                let base = turn.surfaces.iter().map(|held| surface(held)).sum::<u64>()
                    + turn.arguments
                    + turn.results;
                if !new_tools.is_empty() {
                    cumulative += base + looked_up;
                    looked_up += new_tools
                        .iter()
                        .map(|definition| LOOKUP_ARGUMENTS + lookup(*definition))
                        .sum::<u64>();
                }
                cumulative += base + looked_up;
            }
            cumulative
        };
        Self {
            deferred: replay(|surface| surface.deferred, |definition| definition),
            search: replay(|surface| surface.search, |_| SEARCH_RESULT),
        }
    }
}
