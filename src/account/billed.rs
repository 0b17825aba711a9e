//! [`Billed`]: tokens by the class in which a provider bills them, before any price is applied.

use crate::model::prices::Rates;
use crate::model::usage::ProviderUsage;
use crate::plumbing::sums::summed;

/// Money that is summed is in these, since a token's price is a whole number of them.
pub const PICOS_A_DOLLAR: f64 = 1e12;

summed!(Billed {
    plain: f64,
    read: f64,
    written: f64,
    /// Written to a cache that is kept for an hour or more.
    written_long: f64,
    output: f64,
    searches: f64,
    /// In picodollars, where a gateway has said what it charged. No rate applies then.
    charged: f64,
});

impl Billed {
    pub fn of(usage: ProviderUsage) -> Self {
        let read = usage.cache_read.min(usage.input);
        let all_written = usage.cache_write.min(usage.input - read);
        let written_long = usage.cache_write_1h.min(all_written);
        Self {
            plain: (usage.input - read - all_written) as f64,
            read: read as f64,
            written: (all_written - written_long) as f64,
            written_long: written_long as f64,
            output: usage.output as f64,
            ..Self::default()
        }
    }

    pub fn usage(self) -> ProviderUsage {
        ProviderUsage {
            input: self.input() as u64,
            cache_read: self.read as u64,
            cache_write: (self.written + self.written_long) as u64,
            cache_write_1h: self.written_long as u64,
            output: self.output as u64,
        }
    }

    pub fn input(self) -> f64 {
        self.plain + self.read + self.written + self.written_long
    }

    /// In dollars.
    pub fn at(self, rates: Rates) -> f64 {
        self.plain * rates.input
            + self.read * rates.cache_read
            + self.written * rates.cache_write
            + self.written_long * rates.cache_write_1h
            + self.output * rates.output
            + self.searches * rates.search
            + self.charged / PICOS_A_DOLLAR
    }

    /// Without what a gateway charged.
    #[must_use]
    pub fn tokens(self) -> Self {
        Self { charged: 0.0, ..self }
    }

    /// Its tokens as so many of plain input, at the usual rates.
    pub fn weight(self) -> f64 {
        self.tokens().at(Rates::USUAL)
    }

    /// The dollars that its input cost above reading it all from the cache.
    pub fn above_read_at(self, rates: Rates) -> f64 {
        self.at(rates) - self.input() * rates.cache_read
    }

    /// The first `tokens` of its input. A cache is a prefix, and what is kept long stands before what is not.
    #[must_use]
    pub fn first(self, tokens: f64) -> Self {
        let mut left = tokens.max(0.0);
        let mut take = |class: f64| {
            let taken = class.min(left);
            left -= taken;
            taken
        };
        Self {
            read: take(self.read),
            written_long: take(self.written_long),
            written: take(self.written),
            plain: take(self.plain),
            ..Self::default()
        }
    }
}
