//! Why a turn read less from the cache than it could have, and what that cost.

use std::time::Duration;

use super::loss::{CacheCause, CacheLoss};
use super::{Billed, LossKind, RequestFacts, Turn};
use crate::model::counting::Family;
use crate::model::prices::Prices;

const SHORT_LIFE: Duration = Duration::from_secs(5 * 60);
const LONG_LIFE: Duration = Duration::from_secs(60 * 60);
/// No provider caches a shorter prompt by itself.
const SMALLEST_CACHED: u64 = 1024;
/// Providers cache in blocks, so a little of a prompt is always read again.
const BLOCK: u64 = 128;
/// Gemini's blocks are much larger. Without a cause, a loss must be this share of the prompt.
const SMALLEST_UNEXPLAINED_SHARE: f64 = 0.25;

/// What the turns so far tell of the provider's cache.
#[derive(Default)]
struct Cache {
    /// The host asks for it, and the provider reports what it wrote. Otherwise it caches by itself.
    is_explicit: bool,
    /// How much of the start of the prompt is kept for an hour.
    kept_long: u64,
}

impl CacheLoss {
    /// Gives each turn its loss. Only a turn with the provider's figures can have one.
    pub fn find_all(turns: &mut [Turn], prices: &Prices) {
        let usage_of = |turn: &Turn| turn.observed.as_ref()?.usage.filter(|usage| usage.input > 0);
        let was_ever_read = turns.iter().filter_map(usage_of).any(|usage| usage.cache_read > 0);
        let (mut cache, mut last) = (Cache::default(), None::<usize>);
        for place in 0..turns.len() {
            let Some(usage) = usage_of(&turns[place]) else { continue };
            if let Some(before) = last.replace(place).map(|last| &turns[last]) {
                let loss = cache.loss(before, &turns[place], prices);
                // A provider that caches by itself promises nothing, and this one may never do it.
                let is_real = |loss: &Self| {
                    cache.is_explicit || was_ever_read || loss.kind.cause != CacheCause::Unknown
                };
                turns[place].cache_loss = loss.filter(is_real).map(Box::new);
            }
            cache.is_explicit |= usage.cache_write > 0;
            // What is kept for an hour has to stand before what is not.
            cache.kept_long = match usage.cache_write_1h {
                0 => cache.kept_long.min(usage.cache_read),
                written => usage.cache_read + written,
            };
        }
    }
}

impl Cache {
    fn loss(&self, before: &Turn, turn: &Turn, prices: &Prices) -> Option<CacheLoss> {
        let (facts_before, facts) = (before.observed.as_ref()?, turn.observed.as_ref()?);
        let usage = facts.usage?;
        let readable = self.held_after(facts_before)?.min(usage.input);
        let tokens = readable.checked_sub(usage.cache_read).filter(|lost| *lost > BLOCK)?;
        let life = life_of(&facts.model, usage.cache_read + BLOCK < self.kept_long);
        let is_late = before.at.zip(turn.at).is_some_and(|(then, now)| then.plus(life) < now);
        // An explicit cache that has expired is gone whatever else changed. Another may last longer.
        let told = facts.reply.cache_miss;
        let causes = [
            (is_late && self.is_explicit, CacheCause::Expired),
            (facts.model != facts_before.model, CacheCause::Model),
            (told.is_some_and(|it| it != CacheCause::History), told.unwrap_or(CacheCause::Unknown)),
            (facts.cache_voided, CacheCause::ToolList),
            (facts.system_changed, CacheCause::SystemPrompt),
            (facts.compacted, CacheCause::Compaction),
            (is_late, CacheCause::Expired),
            (told.is_some() && tokens >= SMALLEST_CACHED, CacheCause::History),
            (
                tokens >= SMALLEST_CACHED
                    && (self.is_explicit
                        || tokens as f64 > readable as f64 * SMALLEST_UNEXPLAINED_SHARE),
                CacheCause::Unknown,
            ),
        ];
        let (_, cause) = causes.into_iter().find(|(applies, _)| *applies)?;
        // Only what an earlier turn had sent can be lost, and that stands first.
        let billed = turn.sent_again.first(tokens as f64);
        let charged =
            (turn.sent_again.charged * billed.input() / turn.sent_again.input().max(1.0)).round();
        let billed = Billed { charged, ..billed };
        let server = facts.changed_servers.clone().filter(|_| cause == CacheCause::ToolList);
        (billed.input() > BLOCK as f64).then(|| CacheLoss {
            kind: LossKind { cause, server },
            tokens: billed.input() as u64,
            usd: prices
                .rates_of(turn)
                .map(|rates| super::cost::to_the_pico(billed.above_read_at(rates))),
            billed,
        })
    }

    /// The tokens that the next request could read.
    fn held_after(&self, request: &RequestFacts) -> Option<u64> {
        let usage = request.usage?;
        let caches_by_itself = || {
            let family = Family::of(&request.model);
            family.caches_by_itself || (!family.is_known() && usage.cache_read > 0)
        };
        Some(match usage.input {
            SMALLEST_CACHED.. if !self.is_explicit && caches_by_itself() => usage.input,
            _ => usage.cache_read + usage.cache_write,
        })
    }
}

/// From GPT-5.6 on, OpenAI keeps a cache for half an hour, or for 12 hours on request.
fn life_of(model: &str, is_kept_long: bool) -> Duration {
    let version =
        model.split_once("gpt-").and_then(|(_, rest)| rest.split('-').next()?.parse::<f64>().ok());
    match (version.is_some_and(|it| (5.6..20.0).contains(&it)), is_kept_long) {
        (true, true) => LONG_LIFE * 12,
        (true, false) => LONG_LIFE / 2,
        (false, true) => LONG_LIFE,
        (false, false) => SHORT_LIFE,
    }
}
