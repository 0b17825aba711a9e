//! The sums of some turns, with their prices applied.

use serde::Serialize;

use super::rates::{WEIGHT_OF_PLAIN, input, picos, weight};
use crate::account::{Cost, PICOS_A_DOLLAR};
use crate::plumbing::sums::summed;

summed!(Amount {
    conversations: f64,
    turns: f64,
    cumulative: f64,
    always_on: f64,
    /// Of the turns that have a price.
    tax_picos: f64,
    bill_picos: f64,
    unpriced_turns: f64,
    modelled_turns: f64,
});

summed!(
    /// What only a whole report gives.
    Weights { tax: f64, bill: f64, direct: f64, direct_picos: f64 }
);

/// An [`Amount`] as reports give it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Share {
    /// One that spans two periods, or models, counts in both.
    pub conversations: u64,
    pub turns: u64,
    pub cumulative: u64,
    pub always_on: u64,
    /// `None` if no turn has a price.
    #[serde(rename = "usd")]
    pub tax_usd: Option<f64>,
    #[serde(rename = "total_usd")]
    pub bill_usd: Option<f64>,
    pub unpriced_turns: u64,
    pub modelled_turns: u64,
}

impl Amount {
    /// `conversations` counts those.
    pub(super) fn sql(conversations: &str) -> String {
        format!(
            "{conversations}, sum(turns), sum(tax), sum(always_on), sum({}), sum({}), sum(turns * (1 - priced)), sum(turns * is_modelled * priced)",
            picos("taxed"),
            picos("bill")
        )
    }

    pub fn share(self) -> Share {
        let has_price = self.turns == 0.0 || self.unpriced_turns < self.turns;
        Share {
            conversations: self.conversations as u64,
            turns: self.turns as u64,
            cumulative: self.cumulative as u64,
            always_on: self.always_on as u64,
            tax_usd: has_price.then_some(self.tax_picos / PICOS_A_DOLLAR),
            bill_usd: has_price.then_some(self.bill_picos / PICOS_A_DOLLAR),
            unpriced_turns: self.unpriced_turns as u64,
            modelled_turns: self.modelled_turns as u64,
        }
    }

    pub(super) fn cost(self, weights: Weights) -> Cost {
        let share = self.share();
        Cost {
            weighted: (weights.tax / WEIGHT_OF_PLAIN).round() as u64,
            weighted_bill: (weights.bill / WEIGHT_OF_PLAIN).round() as u64,
            usd: share.tax_usd.filter(|_| share.turns > 0),
            total_usd: share.bill_usd.filter(|_| share.turns > 0),
            unpriced_turns: share.unpriced_turns,
            modelled_turns: share.modelled_turns,
        }
    }
}

impl Weights {
    pub(super) fn sql() -> String {
        // The tax is weighed in the tokens that it is shown in.
        let shown = format!("CASE WHEN tax * {0} > 0 THEN tax / {0} ELSE 1 END", input("taxed"));
        format!(
            "sum({} * {shown}), sum({}), sum({}), sum({})",
            weight("taxed"),
            weight("bill"),
            weight("direct"),
            picos("direct")
        )
    }
}
