//! How well the counting model foretold the turns that were observed.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::account::Turn;
use crate::plumbing::text::{counted, percent};

/// Over the turns whose request was read whole.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::AddAssign)]
#[serde(default)]
pub struct DriftSums {
    turns: u64,
    predicted: u64,
    billed: u64,
    /// The sum of each turn's difference, whichever way it went.
    missed: u64,
}

#[derive(Debug, Serialize)]
pub struct Drift {
    model: String,
    #[serde(flatten)]
    sums: DriftSums,
    /// `missed` as a share of `billed`.
    error: f64,
}

impl DriftSums {
    /// With its model.
    pub(super) fn of(turn: &Turn) -> Option<(String, Self)> {
        let facts = turn.observed.as_ref().filter(|facts| facts.unread_parts == Some(0))?;
        let (predicted, billed) = (facts.predicted?, facts.usage?.input);
        let sums = Self { turns: 1, predicted, billed, missed: predicted.abs_diff(billed) };
        (billed > 0).then(|| (facts.model.to_string(), sums))
    }
}

impl Drift {
    /// The model with the most tokens first.
    pub(super) fn all(by_model: &IndexMap<String, DriftSums>) -> Vec<Self> {
        let drift = |(model, &sums): (&String, &DriftSums)| Self {
            model: model.clone(),
            sums,
            error: sums.missed as f64 / sums.billed as f64,
        };
        let mut all: Vec<_> = by_model.iter().map(drift).collect();
        all.sort_by_key(|drift| std::cmp::Reverse(drift.sums.billed));
        all
    }
}

impl std::fmt::Display for Drift {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let DriftSums { turns, predicted, billed, missed } = self.sums;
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
