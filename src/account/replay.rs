//! [`Replay`]: what a conversation would have cost under other settings of its host.
//!
//! Each turn keeps its real growth and its real luck with the cache, so no change gives the real bill.

use std::time::Duration;

use super::bill::Caching;
use super::cost::to_the_pico;
use super::{
    Billed, CacheCause, Conversation, ConversationKind, FixedParts, HostsOwn, PartKind, Plan, Turn,
    price,
};
use crate::hosts::levers::{Cases, CompactionCosts, OwnTool, ResultKind, ResultLimit};
use crate::hosts::programs;
use crate::model::prices::{Priced, Prices, Rates};
use crate::model::usage::ProviderUsage;

const SHORT_LIFE: Duration = Duration::from_secs(5 * 60);
const LONG_LIFE: Duration = Duration::from_secs(60 * 60);
/// A first request that is larger has a history. Its fixed prompt is then taken to be usual, beside MCP's.
const LARGEST_PROMPT: u64 = 120_000;
const USUAL_PROMPT: u64 = 42_000;
/// Of the file reads that are cut, so many are fetched anyway.
const FILES_FETCHED: Cases<f64> = [1.0, 0.94, 0.94];
/// What an estimate of a part's size is multiplied by.
const SIZES: Cases<f64> = [0.75, 1.0, 1.2];
/// The share of a cache that would still have been there, had it not expired.
const STILL_CACHED: Cases<f64> = [0.8, 1.0, 1.0];
/// A pause this much shorter than a cache's life may lose it too.
const MARGIN: Cases<Duration> = [Duration::from_secs(60), Duration::ZERO, Duration::ZERO];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    Low,
    Middle,
    High,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum CacheLife {
    Short,
    Long,
}

/// What differs from how the host was set. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct HostChanges {
    pub compaction_costs: Option<CompactionCosts>,
    pub compact_at: Option<u64>,
    /// A context over this size is compacted before a pause that would lose its cache.
    pub compact_before_pause: Option<u64>,
    pub cache: Option<CacheLife>,
    pub agent_cache: Option<CacheLife>,
    pub limits: Vec<(&'static ResultLimit, u64)>,
    pub dropped: Vec<Dropped>,
}

/// What leaves the fixed prompt.
#[derive(Clone, Debug)]
pub enum Dropped {
    Tool(&'static OwnTool),
    Part { kind: PartKind, name: String, share: Cases<f64> },
}

pub struct Replay<'a> {
    steps: Vec<Step<'a>>,
    kind: ConversationKind,
    /// The size of its fixed prompt.
    prompt: u64,
    usual_output: u64,
    prices: &'a Prices,
}

struct Step<'a> {
    /// The turn, or the one that a plan has added this before.
    booked: &'a Turn,
    billed: Billed,
    /// Its own calls and fixed parts. `None` in a turn that a plan has added.
    own: Option<&'a HostsOwn>,
    rates: Option<Rates>,
    /// A smaller request has the same rates.
    is_flat: bool,
    pause: Duration,
}

/// A turn as it was replayed.
#[derive(Clone, Copy)]
pub struct Point {
    pub input: u64,
    /// The bill up to here.
    pub usd: f64,
}

/// The replayed conversation so far.
#[derive(Default)]
struct State {
    /// The last request's input: as it was, and as it is replayed.
    real: Option<u64>,
    replayed: u64,
    dropped: u64,
    /// What limits have kept out of the results that the next request brings.
    kept_out: f64,
    /// Turns that fetch what was cut. One is added whenever they come to a half.
    fetches: f64,
    usd: f64,
}

impl Case {
    pub const ALL: [Self; 3] = [Self::Low, Self::Middle, Self::High];

    pub fn of<T: Copy>(self, cases: Cases<T>) -> T {
        cases[self as usize]
    }
}

impl CacheLife {
    /// `None` if nothing was written to a cache.
    pub fn of(conversation: &Conversation) -> Option<Self> {
        conversation.turns.iter().filter_map(|turn| Self::of_usage(turn.request.usage)).max()
    }

    pub fn of_usage(usage: ProviderUsage) -> Option<Self> {
        (usage.cache_write > 0).then_some(if usage.cache_write_1h > 0 {
            Self::Long
        } else {
            Self::Short
        })
    }

    pub fn duration(self) -> Duration {
        if self == Self::Long { LONG_LIFE } else { SHORT_LIFE }
    }
}

impl HostChanges {
    /// With those of `more` in the place of its own.
    #[must_use]
    pub fn and(&self, more: &Self) -> Self {
        let stays = |(limit, _): &&(&ResultLimit, u64)| {
            !more.limits.iter().any(|(it, _)| std::ptr::eq(*it, *limit))
        };
        Self {
            compaction_costs: more.compaction_costs.or(self.compaction_costs),
            compact_at: more.compact_at.or(self.compact_at),
            compact_before_pause: more.compact_before_pause.or(self.compact_before_pause),
            cache: more.cache.or(self.cache),
            agent_cache: more.agent_cache.or(self.agent_cache),
            limits: self.limits.iter().filter(stays).chain(&more.limits).copied().collect(),
            dropped: [&self.dropped[..], &more.dropped].concat(),
        }
    }

    /// The model's tokens that leave a request with these parts.
    fn dropped_from(&self, own: &HostsOwn, kind: ConversationKind, case: Case) -> u64 {
        let FixedParts { parts, .. } = &*own.fixed;
        let shows_tools = parts.iter().any(|it| it.kind == PartKind::Definition && it.tokens > 100);
        let share_of = |kind: PartKind, name: &str| {
            let share = |dropped: &Dropped| match dropped {
                Dropped::Tool(tool) => f64::from(
                    (kind == PartKind::Definition && tool.is_named(name))
                        || (kind == PartKind::Agent && tool.has_agents),
                ),
                Dropped::Part { kind: own, name: own_name, share } => {
                    f64::from(*own == kind && own_name == name) * case.of(*share)
                }
            };
            self.dropped.iter().map(share).fold(0.0, f64::max)
        };
        let seen: f64 = parts.iter().map(|it| it.tokens as f64 * share_of(it.kind, &it.name)).sum();
        let unseen = self.dropped.iter().filter(|_| !shows_tools && kind == ConversationKind::Main);
        let unseen: u64 =
            unseen.map(|it| if let Dropped::Tool(tool) = it { tool.tokens } else { 0 }).sum();
        ((seen + unseen as f64 * own.ratio) * case.of(SIZES)) as u64
    }
}

impl<'a> Replay<'a> {
    /// `is_whole` is false if it began before these turns. `plan` is how its MCP servers are to be served.
    pub fn new(
        conversation: &'a Conversation,
        kind: ConversationKind,
        is_whole: bool,
        plan: Option<&Plan>,
        prices: &'a Prices,
    ) -> Self {
        let planned = plan.map(|plan| price(&conversation.with_called_tools(), plan));
        let (mut steps, mut next, mut last_at) = (Vec::new(), 0, None);
        for turn in planned.as_ref().unwrap_or(&conversation.turns) {
            let place = if planned.is_some() { turn.booked_as } else { Some(next) };
            let booked =
                &conversation.turns[place.unwrap_or(next).min(conversation.turns.len() - 1)];
            next = place.map_or(next, |it| it + 1);
            let rates = prices.rates_of(turn);
            let pause = std::mem::replace(&mut last_at, turn.at)
                .zip(turn.at)
                .map(|(then, now)| now.0.saturating_sub(then.0).max(0));
            steps.push(Step {
                booked,
                billed: turn.billed(),
                own: place.and(booked.of_host.as_deref()),
                is_flat: turn.billed().charged > 0.0
                    || turn.request.usage.input < LARGEST_PROMPT
                    || rates == rates_at(prices, turn, 0),
                rates,
                pause: Duration::from_micros(pause.unwrap_or(0).cast_unsigned()),
            });
        }
        let first = steps.first().map_or(0, |it| it.billed.input() as u64);
        let of_mcp = conversation.turns.first().map_or(0, |it| it.definitions);
        let mut outputs = Vec::from_iter(steps.iter().map(|it| it.billed.output as u64));
        outputs.sort_unstable();
        Self {
            prompt: if is_whole && first < LARGEST_PROMPT {
                first
            } else {
                first.min(USUAL_PROMPT + of_mcp)
            },
            usual_output: outputs.get(outputs.len() / 2).copied().unwrap_or(0),
            steps,
            kind,
            prices,
        }
    }

    /// In dollars, of the turns that have a price.
    pub fn bill(&self, changes: &HostChanges, case: Case) -> f64 {
        to_the_pico(self.course(changes, case).last().map_or(0.0, |point| point.usd))
    }

    /// A compaction, and a turn that fetches what was cut, are in the bill of the turn beside them.
    pub fn course(&self, changes: &HostChanges, case: Case) -> impl Iterator<Item = Point> {
        let (mut state, mut last_fixed) = (State::default(), None);
        let life =
            if self.kind == ConversationKind::Main { changes.cache } else { changes.agent_cache };
        self.steps.iter().map(move |step| {
            if self.kind == ConversationKind::Side || step.billed.input() == 0.0 {
                state.usd += self.usd(step, step.billed);
                return Point { input: step.billed.input() as u64, usd: state.usd };
            }
            let is_new = |own: &&HostsOwn| {
                !changes.dropped.is_empty()
                    && last_fixed.replace(own.fixed.key) != Some(own.fixed.key)
            };
            let dropped = match step.own.filter(is_new) {
                Some(own) => changes.dropped_from(own, self.kind, case).min(self.prompt * 9 / 10),
                None => state.dropped,
            };
            self.take(step, dropped, life, changes, case, &mut state);
            self.limit_results(step, changes, case, &mut state);
            Point { input: state.replayed, usd: state.usd }
        })
    }

    /// Puts a text into the fixed prompt.
    pub fn add_to_prompt(&mut self, tokens: u64) {
        self.prompt += tokens;
        for (place, step) in self.steps.iter_mut().enumerate() {
            step.grow(tokens as f64, place > 0 && step.billed.read > 0.0);
        }
    }

    /// Adds a turn, halfway, whose call brings a text that stays until the history shrinks.
    pub fn add_call(&mut self, arguments: u64, result: u64) {
        let place = self.steps.len() / 2;
        let Some(halfway) = self.steps.get(place) else { return };
        let (before, tokens) = (halfway.billed.usage(), arguments + result);
        let read = if self.steps.iter().any(|it| it.billed.read > 0.0) { before.input } else { 0 };
        let billed =
            Billed::of(Caching::of(before, None).reading(before.input + tokens, read, arguments));
        let charged = halfway.billed.charged * billed.weight() / halfway.billed.weight().max(1.0);
        let added = Step {
            billed: Billed { charged, ..billed },
            own: None,
            pause: Duration::ZERO,
            ..*halfway
        };
        let mut last = before.input as f64;
        for step in self.steps[place + 1..].iter_mut().filter(|step| step.billed.input() > 0.0) {
            if step.was_compacted()
                || step.billed.input() < std::mem::replace(&mut last, step.billed.input()) / 2.0
            {
                break;
            }
            step.grow(tokens as f64, step.billed.read > before.input as f64 / 2.0);
        }
        self.steps.insert(place + 1, added);
    }

    fn take(
        &self,
        step: &Step,
        dropped: u64,
        life: Option<CacheLife>,
        changes: &HostChanges,
        case: Case,
        state: &mut State,
    ) {
        let (real, prompt) = (step.billed.usage(), self.prompt - dropped);
        let mut input = match state.real {
            // A history that really shrank leaves no more than it did, and shrinks as far as ours is left.
            Some(before) if real.input < before => {
                let shrunk = state.replayed as f64 * real.input as f64 / before as f64;
                let least = real.input.saturating_sub(dropped);
                if step.was_compacted() {
                    least.min(state.replayed)
                } else {
                    (shrunk.round() as u64).max(prompt.min(least))
                }
            }
            Some(before) => {
                let growth = (real.input - before).saturating_sub(state.kept_out as u64);
                (state.replayed + growth + state.dropped).saturating_sub(dropped)
            }
            None => real.input.saturating_sub(dropped),
        };
        let caching = Caching::of(real, state.real);
        let mut usage = self.cached(step, caching, input, life, case, state);
        let is_cold = usage.cache_read < state.replayed / 2 && step.pause > SHORT_LIFE;
        let is_paused =
            is_cold && changes.compact_before_pause.is_some_and(|size| state.replayed > size);
        let is_full = state.real.is_some()
            && !step.was_compacted()
            && changes.compact_at.is_some_and(|size| input >= size);
        if let Some(costs) = changes.compaction_costs.filter(|_| is_paused || is_full) {
            let is_cached = case != Case::Low;
            let request = match () {
                () if is_paused => self.warm(step, state.replayed, state.replayed, life),
                () if is_cached => usage,
                () => ProviderUsage { input, ..ProviderUsage::default() },
            };
            state.usd += self
                .usd(step, Billed::of(ProviderUsage { output: case.of(costs.summary), ..request }));
            // What had just come in is still needed.
            let fresh = if is_paused { input.saturating_sub(state.replayed) } else { 0 };
            input = input.min(prompt + case.of(costs.kept) + case.of(costs.read_again) + fresh);
            let read = if is_cached && !is_cold { prompt.min(input) } else { 0 };
            usage = ProviderUsage { output: real.output, ..self.warm(step, input, read, life) };
            state.fetches += case.of(costs.turns) as f64;
        }
        let charged =
            step.billed.charged * Billed::of(usage).weight() / Billed::of(real).weight().max(1.0);
        state.usd += self.usd(
            step,
            Billed {
                searches: step.billed.searches,
                charged: charged.round(),
                ..Billed::of(usage)
            },
        );
        while state.fetches >= 0.5 {
            state.fetches -= 1.0;
            state.usd += self.usd(step, Billed::of(self.warm(step, input, input, life)));
        }
        (state.real, state.replayed, state.dropped, state.kept_out) =
            (Some(real.input), input, dropped, 0.0);
    }

    /// The usage of a request of this size, with the luck that the real one had.
    fn cached(
        &self,
        step: &Step,
        caching: Caching,
        input: u64,
        life: Option<CacheLife>,
        case: Case,
        state: &State,
    ) -> ProviderUsage {
        let (real, before) = (step.billed.usage(), state.real.map(|_| state.replayed));
        let common = before.unwrap_or(input).min(input);
        let mut read = caching.usage(input, before, 0).cache_read;
        // What is left of a lost cache is the start of the prompt, however long the history is.
        if caching.read < 0.5 && before.is_some() {
            read = read.max(real.cache_read.saturating_sub(state.dropped)).min(common.max(read));
        }
        let has_expired =
            step.booked.cache_loss.as_ref().is_some_and(|it| it.kind.cause == CacheCause::Expired);
        match life {
            Some(CacheLife::Long) if has_expired && step.pause < LONG_LIFE => {
                read = read.max((common as f64 * case.of(STILL_CACHED)) as u64);
            }
            Some(CacheLife::Short)
                if real.cache_write_1h > 0 && step.pause + case.of(MARGIN) > SHORT_LIFE =>
            {
                read = 0
            }
            // The first request may have read what another conversation had left.
            Some(CacheLife::Short)
                if real.cache_write_1h > 0 && before.is_none() && case != Case::High =>
            {
                read = 0
            }
            _ => {}
        }
        with_life(caching.reading(input, read, real.output), life)
    }

    /// A request that the change adds, or makes anew.
    fn warm(&self, step: &Step, input: u64, read: u64, life: Option<CacheLife>) -> ProviderUsage {
        with_life(
            Caching::of(step.billed.usage(), None).reading(input, read, self.usual_output),
            life,
        )
    }

    fn limit_results(&self, step: &Step, changes: &HostChanges, case: Case, state: &mut State) {
        let Some(own) = step.own.filter(|_| !changes.limits.is_empty()) else { return };
        let of_host = own.calls.iter().filter_map(|call| {
            Some((programs::result_kind(&call.target.name, call.program.as_ref())?, call.result))
        });
        let of_mcp = step.booked.made.iter().map(|call| (ResultKind::Mcp, call.record.delivered));
        for (kind, size) in of_host.chain(of_mcp) {
            let Some((limit, most)) =
                changes.limits.iter().find(|(it, most)| it.of.contains(&kind) && size > *most)
            else {
                continue;
            };
            let fetched = if kind == ResultKind::ShellFile { FILES_FETCHED } else { limit.fetched };
            let cut = size.saturating_sub(limit.preview.unwrap_or(*most));
            state.kept_out += cut as f64 * own.ratio * (1.0 - case.of(fetched));
            // A later call that only uses the same tool would have been made anyway.
            state.fetches +=
                if case == Case::Low { Case::Middle.of(fetched) } else { Case::High.of(fetched) };
        }
    }

    fn usd(&self, step: &Step, billed: Billed) -> f64 {
        let is_same_tier = step.is_flat || billed.input() == step.billed.input();
        let rates = if is_same_tier {
            step.rates
        } else {
            rates_at(self.prices, step.booked, billed.input() as u64)
        };
        // A gateway would have charged for an added request as it did for the real one.
        let is_added = step.billed.charged > 0.0 && billed.charged == 0.0;
        let charged = if is_added {
            step.billed.charged * billed.weight() / step.billed.weight().max(1.0)
        } else {
            billed.charged
        };
        rates.map_or(0.0, |rates| to_the_pico(Billed { charged, ..billed }.at(rates)))
    }
}

impl Step<'_> {
    /// What is not read is billed as the rest of the request was.
    fn grow(&mut self, tokens: f64, is_read: bool) {
        let (weight, billed) = (self.billed.weight(), &mut self.billed);
        match () {
            () if billed.input() == 0.0 => return,
            () if is_read => billed.read += tokens,
            () if billed.written_long > 0.0 => billed.written_long += tokens,
            () if billed.written > 0.0 => billed.written += tokens,
            () => billed.plain += tokens,
        }
        billed.charged *= billed.weight() / weight;
    }

    fn was_compacted(&self) -> bool {
        self.own.is_some() && self.booked.observed.as_ref().is_some_and(|facts| facts.compacted)
    }
}

fn rates_at(prices: &Prices, turn: &Turn, input: u64) -> Option<Rates> {
    prices.rates(Priced { input, ..turn.priced()? })
}

fn with_life(usage: ProviderUsage, life: Option<CacheLife>) -> ProviderUsage {
    let cache_write_1h = match life {
        Some(CacheLife::Long) => usage.cache_write,
        Some(CacheLife::Short) => 0,
        None => usage.cache_write_1h,
    };
    ProviderUsage { cache_write_1h, ..usage }
}
