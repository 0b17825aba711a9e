//! [`Status`]: one conversation's context, and what its next turn will cost.

use std::fmt::{Display, Formatter};

use serde::Serialize;

use crate::account::{Billed, CacheLife};
use crate::model::prices::{Priced, Prices};
use crate::model::usage::ProviderUsage;
use crate::plumbing::text::{dollars, printable};

#[derive(Serialize)]
pub struct Status {
    /// In the model's tokens, with the last reply.
    pub context: u64,
    pub largest_part: Option<LargestPart>,
    /// For its input. `None` without a price.
    pub next_turn_usd: Option<f64>,
    pub after_expiry_usd: Option<f64>,
    pub has_expired: bool,
}

#[derive(Serialize)]
pub struct LargestPart {
    pub title: String,
    pub share: f64,
}

impl Status {
    /// `last` is the usage of the conversation's latest turn. `cache` is that which the host writes, if it writes one.
    pub fn after(
        last: ProviderUsage,
        cache: Option<CacheLife>,
        priced: Priced,
        prices: &Prices,
    ) -> Self {
        let context = last.input + last.output;
        let rates = prices.rates(Priced { input: context, at: None, ..priced });
        let usd = |cache_read: u64| {
            let cache_write = if cache.is_some() { context - cache_read } else { 0 };
            let cache_write_1h = if cache == Some(CacheLife::Long) { cache_write } else { 0 };
            Some(
                Billed::of(ProviderUsage {
                    input: context,
                    cache_read,
                    cache_write,
                    cache_write_1h,
                    output: 0,
                })
                .at(rates?),
            )
        };
        let cached = if last.cache_read > 0 || cache.is_some() { last.input } else { 0 };
        Self {
            context,
            largest_part: None,
            next_turn_usd: usd(cached),
            after_expiry_usd: usd(0),
            has_expired: false,
        }
    }

    #[must_use]
    pub fn expired(self) -> Self {
        Self { next_turn_usd: self.after_expiry_usd, has_expired: true, ..self }
    }
}

impl Display for Status {
    fn fmt(&self, out: &mut Formatter) -> std::fmt::Result {
        write!(out, "context {:.0}k", self.context as f64 / 1000.0)?;
        if let Some(LargestPart { title, share }) = &self.largest_part {
            write!(out, " · {:.0}% {}", share * 100.0, printable(title))?;
        }
        match self.next_turn_usd.zip(self.after_expiry_usd) {
            Some((next, _)) if self.has_expired => {
                writeln!(out, " · cache expired, next turn {}", dollars(next))
            }
            Some((next, cold)) => writeln!(
                out,
                " · next turn {}, or {} once the cache expires",
                dollars(next),
                dollars(cold)
            ),
            None => writeln!(out, " · no price"),
        }
    }
}
