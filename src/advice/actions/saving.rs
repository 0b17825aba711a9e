//! [`Saving`]: what a change would have saved, and the range around that.

use serde::{Deserialize, Serialize};

use crate::account::{Case, DefinitionsFrom, Plan, Turn};
use crate::advice::advise::MODEL_ERROR;
use crate::hosts::levers::Cases;

/// A replay cannot be surer than this share of a saving, since a host's timing differs a little from ours.
const LEAST_DOUBT: f64 = 0.1;
/// Nor than this, where a catalogue stands in for definitions that no request has shown.
const CATALOGUE_DOUBT: f64 = 0.35;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::AddAssign)]
pub struct Saving {
    pub saves_usd: f64,
    pub low_usd: f64,
    pub high_usd: f64,
}

/// What some turns paid, and so what a change can save.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Stake {
    pub bill_usd: f64,
    pub tax_usd: f64,
    has_guessed_definitions: bool,
}

impl Stake {
    pub fn of<'a>(turns: impl IntoIterator<Item = &'a Turn>) -> Self {
        let mut stake = Self::default();
        for turn in turns {
            stake.bill_usd += turn.total_usd.unwrap_or(0.0);
            stake.tax_usd += turn.usd.unwrap_or(0.0);
            stake.has_guessed_definitions |= turn
                .observed
                .as_ref()
                .is_some_and(|it| it.definitions_from == DefinitionsFrom::Catalogue);
        }
        stake
    }
}

impl Saving {
    /// Widens the `cases` of a replay under this plan by what a replay cannot know.
    pub fn around(cases: Cases<f64>, plan: Option<&Plan>, stake: Stake) -> Self {
        let middle = Case::Middle.of(cases);
        let of_plan = match plan.is_some_and(|it| it.mode.is_some() || it.filter.is_some()) {
            true => MODEL_ERROR * (stake.bill_usd - middle).min(2.0 * stake.tax_usd),
            false => 0.0,
        };
        let is_guessed = plan.is_some() && stake.has_guessed_definitions;
        let least_doubt = if is_guessed { CATALOGUE_DOUBT } else { LEAST_DOUBT };
        let doubt = of_plan.max(least_doubt * middle.abs());
        Self {
            saves_usd: middle,
            low_usd: Case::Low.of(cases).min(middle - doubt),
            high_usd: (Case::High.of(cases).max(middle) + doubt).min(stake.bill_usd),
        }
    }

    /// With the middle case counted twice.
    pub(super) fn leans_to_gain(self) -> bool {
        self.low_usd + 2.0 * self.saves_usd + self.high_usd > 0.0
    }
}
