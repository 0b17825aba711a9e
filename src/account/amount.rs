//! [`Amount`]: the sums of some turns.
//!
//! Pruned ledgers hold it as JSON. Fields may be added, but never renamed or given a new meaning.

use serde::{Deserialize, Serialize};

use super::{Cost, Turn};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::AddAssign)]
#[serde(default)]
pub struct Amount {
    pub turns: u64,
    pub cumulative: u64,
    pub always_on: u64,
    /// The tax's share, and the whole bill, of the turns that have a price.
    pub usd: f64,
    pub total_usd: f64,
    pub unpriced_turns: u64,
    pub modelled_turns: u64,
}

/// An [`Amount`] as reports give it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Share {
    /// One that spans two periods, or models, counts in both.
    pub conversations: u64,
    pub turns: u64,
    pub cumulative: u64,
    pub always_on: u64,
    /// `None` if no turn has a price.
    pub usd: Option<f64>,
    pub total_usd: Option<f64>,
    pub unpriced_turns: u64,
    pub modelled_turns: u64,
}

impl Amount {
    pub fn of(turn: &Turn) -> Self {
        let is_priced = turn.total_usd.is_some();
        Self {
            turns: 1,
            cumulative: turn.tax,
            always_on: turn.always_on,
            usd: turn.usd.unwrap_or(0.0),
            total_usd: turn.total_usd.unwrap_or(0.0),
            unpriced_turns: (!is_priced).into(),
            modelled_turns: (is_priced && turn.is_modelled()).into(),
        }
    }

    /// Without the weighted tokens, which an amount does not keep.
    pub fn cost(self) -> Cost {
        let Share { usd, total_usd, unpriced_turns, modelled_turns, .. } = self.share(0);
        Cost { usd, total_usd, unpriced_turns, modelled_turns, ..Cost::default() }
    }

    pub fn share(self, conversations: u64) -> Share {
        let Self { turns, cumulative, always_on, usd, total_usd, unpriced_turns, modelled_turns } =
            self;
        let has_price = turns == 0 || unpriced_turns < turns;
        let (usd, total_usd) = has_price.then_some((usd, total_usd)).unzip();
        Share {
            conversations,
            turns,
            cumulative,
            always_on,
            usd,
            total_usd,
            unpriced_turns,
            modelled_turns,
        }
    }
}
