//! How well the counting model foretold the turns that were observed.

use std::collections::BTreeMap;

use serde::Serialize;

use super::totals::Group;
use crate::ledger::store::settled::DriftSums;
use crate::plumbing::text::{counted, percent};

/// Over the turns whose request was read whole.
#[derive(Debug, Serialize)]
pub struct Drift {
    model: String,
    turns: u64,
    predicted: u64,
    billed: u64,
    /// The sum of each turn's difference, whichever way it went.
    missed: u64,
    /// `missed` as a share of `billed`.
    error: f64,
}

impl Drift {
    /// The model with the most tokens first.
    pub(super) fn all(groups: &[Group]) -> Vec<Self> {
        let mut by_model = BTreeMap::<_, DriftSums>::new();
        for group in groups.iter().filter(|group| group.sums.turns.drift.turns > 0.0) {
            *by_model.entry(group.key.model.clone().unwrap_or_default()).or_default() +=
                group.sums.turns.drift;
        }
        let drift = |(model, sums): (String, DriftSums)| {
            let [turns, predicted, billed, missed] =
                [sums.turns, sums.predicted, sums.billed, sums.missed].map(|it| it as u64);
            Self { model, turns, predicted, billed, missed, error: sums.missed / sums.billed }
        };
        let mut all = Vec::from_iter(by_model.into_iter().map(drift));
        all.sort_by_key(|drift| std::cmp::Reverse(drift.billed));
        all
    }
}

impl std::fmt::Display for Drift {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { turns, predicted, billed, missed, .. } = *self;
        write!(
            out,
            "The input of {} was predicted with an error of {} ({} too {} in sum) in {} read whole.",
            if self.model.is_empty() { "an unnamed model" } else { &self.model },
            percent(missed, billed),
            percent(predicted.abs_diff(billed), billed),
            if predicted > billed { "high" } else { "low" },
            counted(turns, "turn")
        )
    }
}
