//! What the provider charges a turn for: its input, the cached part of that, and its output.

use std::sync::Arc;

use super::request::{Basis, ModelRequest, ToolList};
use super::{SurfaceCost, Turn};
use crate::model::counting::{Family, Ratios};
use crate::model::usage::ProviderUsage;
use crate::plumbing::text::grouped;

/// What a turn is taken to hold beside the tax, where the provider's figures are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Habits {
    /// The host's system prompt and own tools, which every turn reads again.
    pub host_prompt: u64,
    /// What the model writes in a turn beside the arguments of its calls.
    pub turn_output: u64,
}

/// How to bill the turns of one conversation that were not observed.
#[derive(Clone, Debug, Default)]
pub struct Assumptions {
    pub habits: Habits,
    pub model: Option<Arc<str>>,
    pub family: Option<&'static Family>,
    /// That model's tokens to each of ours as the tap has learned it, for where no counting model applies.
    pub learned_ratio: Option<f64>,
}

impl Default for Habits {
    fn default() -> Self {
        Self { host_prompt: 10_000, turn_output: 100 }
    }
}

impl std::fmt::Display for Habits {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (prompt, output) = (grouped(self.host_prompt), grouped(self.turn_output));
        write!(out, "a host prompt of {prompt} tokens and {output} of output a turn")
    }
}

impl Assumptions {
    /// For a turn that sent these surfaces.
    pub fn ratios(&self, surfaces: &[Arc<SurfaceCost>]) -> Ratios {
        let by_family = self
            .family
            .and_then(|family| family.ratios(surfaces.iter().flat_map(|it| it.families.iter())));
        by_family.unwrap_or(Ratios::uniform(self.learned_ratio.unwrap_or(1.0)))
    }

    /// A turn reads all of the request `before` it from the cache, unless the tool list has changed,
    /// and writes the rest to the cache. `written` is the arguments of its calls.
    pub(super) fn request(
        &self,
        turn: &Turn,
        ratios: Ratios,
        written: u64,
        tool_list: ToolList,
        before: Option<&ModelRequest>,
    ) -> ModelRequest {
        let (model, rest) = match &turn.observed {
            Some(facts) => (Some(facts.model.clone()), facts.host_tools + facts.rest),
            None => (self.model.clone(), self.habits.host_prompt),
        };
        let input = rest + turn.tax_at(ratios);
        let cached = before.filter(|before| before.tool_list == tool_list);
        let cache_read = cached.map_or(0, |before| before.usage.input.min(input));
        let usage = ProviderUsage {
            input,
            cache_read,
            cache_write: input - cache_read,
            cache_write_1h: 0,
            output: self.habits.turn_output + (written as f64 * ratios.texts).round() as u64,
        };
        ModelRequest { model, usage, basis: Basis::Assumed, ratios, tool_list }
    }
}

/// How much an observed request got from the cache, in shares that also fit one of another size.
#[derive(Clone, Copy)]
pub(super) struct Caching {
    /// Of what it had in common with the request before.
    pub read: f64,
    /// Of what it did not read.
    written: f64,
    /// Of what it wrote.
    for_an_hour: f64,
}

impl Caching {
    pub(super) fn of(usage: ProviderUsage, input_before: Option<u64>) -> Self {
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        Self {
            read: share(usage.cache_read, in_common(usage.input, input_before)),
            written: share(usage.cache_write, usage.input.saturating_sub(usage.cache_read)),
            for_an_hour: share(usage.cache_write_1h, usage.cache_write),
        }
    }

    pub(super) fn usage(self, input: u64, input_before: Option<u64>, output: u64) -> ProviderUsage {
        self.reading(input, part(self.read, in_common(input, input_before)), output)
    }

    /// A request that reads so much, and writes as this one did.
    pub(super) fn reading(self, input: u64, read: u64, output: u64) -> ProviderUsage {
        let cache_read = read.min(input);
        let cache_write = part(self.written, input - cache_read);
        let cache_write_1h = part(self.for_an_hour, cache_write);
        ProviderUsage { input, cache_read, cache_write, cache_write_1h, output }
    }
}

/// A first request may share any of its prompt with an earlier conversation.
fn in_common(input: u64, input_before: Option<u64>) -> u64 {
    input_before.filter(|before| *before > 0).map_or(input, |before| before.min(input))
}

fn part(share: f64, whole: u64) -> u64 {
    (share * whole as f64).round() as u64
}
