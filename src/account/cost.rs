//! What turns cost in money, and what caching does to that.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::Serialize;

use super::{Billed, PICOS_A_DOLLAR, Turn};
use crate::model::prices::{Prices, Rates};
use crate::plumbing::text::{dollars, grouped};
use crate::plumbing::time::Timestamp;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Cost {
    /// The tax, with cached tokens counted at their price relative to plain input.
    pub weighted: u64,
    /// The whole bill, with its output, in tokens at the price of plain input. It compares plans where no price is known.
    pub weighted_bill: u64,
    /// The tax's share, and the whole bill. `None` without a price.
    pub usd: Option<f64>,
    pub total_usd: Option<f64>,
    /// Turns that the money leaves out.
    pub unpriced_turns: u64,
    /// Priced turns whose bill is modelled, as the provider's figures are not known.
    pub modelled_turns: u64,
}

/// One turn's tax and bill, in tokens at the price of plain input, and in dollars if it has a price.
struct Charge {
    tax: f64,
    bill: f64,
    money: Option<Money>,
}

struct Money {
    tax: f64,
    bill: f64,
}

impl Prices {
    /// What each turn adds to [`Cost::weighted_bill`].
    pub fn bill_weights(&self, turns: &[Turn]) -> Vec<u64> {
        self.charges(turns).map(|charge| charge.bill.round() as u64).collect()
    }

    /// Dollars for the tax if nothing is cached.
    pub fn uncached(&self, turns: &[Turn]) -> Option<f64> {
        let usd = |turn: &Turn| {
            Some(turn.tax_at(turn.request.ratios) as f64 * self.rates_of(turn)?.input)
        };
        turns.iter().map(usd).sum()
    }

    /// Gives each turn its dollars.
    pub fn charge(&self, turns: &mut [Turn]) {
        let all: Vec<_> = self.charges(turns).map(|charge| charge.money).collect();
        for (turn, money) in turns.iter_mut().zip(all) {
            (turn.usd, turn.total_usd) = money.map(|it| (it.tax, it.bill)).unzip();
        }
    }

    pub fn cost(&self, turns: &[Turn]) -> Cost {
        self.cost_within(turns, &Timestamp::ALL_TIME)
    }

    /// Of the turns in `span`. The earlier ones tell what was cached.
    pub fn cost_within(&self, turns: &[Turn], span: &Range<Timestamp>) -> Cost {
        let (mut cost, mut tax, mut bill) = (Cost::default(), 0.0, 0.0);
        let charged = turns.iter().zip(self.charges(turns));
        for (turn, charge) in charged.filter(|(turn, _)| turn.is_within(span)) {
            tax += charge.tax;
            bill += charge.bill;
            match charge.money {
                Some(money) => {
                    *cost.usd.get_or_insert(0.0) += money.tax;
                    *cost.total_usd.get_or_insert(0.0) += money.bill;
                    cost.modelled_turns += u64::from(turn.is_modelled());
                }
                None => cost.unpriced_turns += 1,
            }
        }
        Cost {
            usd: cost.usd.map(to_the_pico),
            total_usd: cost.total_usd.map(to_the_pico),
            weighted: tax.round() as u64,
            weighted_bill: bill.round() as u64,
            ..cost
        }
    }

    pub fn unpriced_models(&self, turns: &[Turn]) -> BTreeSet<String> {
        let unpriced = turns.iter().filter(|turn| self.rates_of(turn).is_none());
        let models =
            BTreeSet::from_iter(unpriced.filter_map(Turn::priced).map(|it| (it.model, it.variant)));
        models
            .into_iter()
            .filter(|(model, _)| !model.is_empty())
            .map(|(model, variant)| self.label(model, variant))
            .collect()
    }

    /// No rate applies to a turn whose gateway has said what it charged.
    pub fn rates_of(&self, turn: &Turn) -> Option<Rates> {
        if turn.reply().is_some_and(|reply| reply.charged.is_some()) {
            Some(Rates::default())
        } else {
            self.rates(turn.priced()?)
        }
    }

    fn charges<'a>(&'a self, turns: &'a [Turn]) -> impl Iterator<Item = Charge> {
        let before = [None].into_iter().chain(turns.iter().map(Some));
        turns.iter().zip(before).map(|(turn, before)| Charge::of(turn, before, self.rates_of(turn)))
    }
}

impl Charge {
    fn of(turn: &Turn, before: Option<&Turn>, rates: Option<Rates>) -> Self {
        let billed = turn.billed();
        let taxed = turn.taxed.unwrap_or_else(|| tax_of_priced(turn, before));
        let weights = rates.filter(|rates| rates.input > 0.0).unwrap_or(Rates::USUAL);
        Self {
            // The tax is weighed in the tokens that it is shown in.
            tax: taxed.tokens().at(weights) / weights.input * turn.tax as f64
                / taxed.input().max(1.0),
            bill: billed.tokens().at(weights) / weights.input,
            money: rates.map(|rates| Money {
                tax: to_the_pico(taxed.at(rates)),
                bill: to_the_pico(billed.at(rates)),
            }),
        }
    }
}

/// As the ledger's own sums are, so that both give the same figure.
pub(super) fn to_the_pico(usd: f64) -> f64 {
    (usd * PICOS_A_DOLLAR).round() / PICOS_A_DOLLAR
}

/// A priced turn has no parts. Its tax is taken to be cached as far as the turn before had it.
fn tax_of_priced(turn: &Turn, before: Option<&Turn>) -> Billed {
    let tax_of = |turn: &Turn| turn.tax_at(turn.request.ratios) as f64;
    let billed = turn.billed();
    let read = before.map_or(0.0, tax_of).min(tax_of(turn)).min(billed.read);
    let new = Billed { read: 0.0, ..billed }.first(tax_of(turn) - read);
    let taxed = Billed { read: tax_of(turn).min(billed.input()) - new.input(), ..new };
    Billed { charged: billed.charged * taxed.weight() / billed.weight().max(1.0), ..taxed }
}

impl Cost {
    /// What plans are ranked by: dollars, or the weighted bill if some turn has no price.
    pub fn bill(&self) -> f64 {
        self.complete_usd().unwrap_or(self.weighted_bill as f64)
    }

    /// How its bill compares, as in "12% higher". `None` if there is no bill to compare with.
    pub fn beside(&self, other: Self) -> Option<String> {
        let ratio = Some(self.bill() / other.bill()).filter(|ratio| ratio.is_finite())?;
        let direction = if ratio > 1.0 { "higher" } else { "lower" };
        Some(format!("{:.1}% {direction}", (ratio - 1.0).abs() * 100.0))
    }

    /// The whole bill in dollars, or else in weighted tokens.
    pub fn bill_text(&self) -> String {
        self.complete_usd()
            .map_or_else(|| format!("{} weighted", grouped(self.weighted_bill)), dollars)
    }

    /// The whole bill, if every turn has a price.
    pub fn complete_usd(&self) -> Option<f64> {
        self.total_usd.filter(|_| self.unpriced_turns == 0)
    }
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, more: Self) {
        let add = |first: Option<f64>, second: Option<f64>| {
            first.into_iter().chain(second).reduce(|sum, more| to_the_pico(sum + more))
        };
        self.weighted += more.weighted;
        self.weighted_bill += more.weighted_bill;
        self.usd = add(self.usd, more.usd);
        self.total_usd = add(self.total_usd, more.total_usd);
        self.unpriced_turns += more.unpriced_turns;
        self.modelled_turns += more.modelled_turns;
    }
}
