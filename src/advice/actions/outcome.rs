//! What came of a change that was applied: the work before it, beside the work after it.

use serde::Serialize;

use super::pace::{Pace, Stint};
use super::records::Applied;
use crate::plumbing::text::share;

#[derive(Serialize)]
pub struct Outcome {
    pub id: String,
    pub at: String,
    /// The share of the host's bill that it was to save. `None` if it was applied without advice.
    pub predicted_share: Option<f64>,
    /// Its trial, if it is made for only half of the starts.
    pub trial: Option<String>,
    pub before: Pace,
    pub after: Pace,
}

impl Outcome {
    /// `stints` are those of its host.
    pub(super) fn of(applied: &Applied, stints: &[Stint]) -> Self {
        let before = Some(Pace::of(stints, ..applied.at)).filter(|it| it.turns > 0);
        Self {
            id: applied.change.id(),
            at: applied.at.to_rfc3339(),
            predicted_share: applied.offer.as_ref().map(|it| it.saving.saves_usd / it.bill_usd),
            trial: applied.trial.as_ref().map(|it| it.name.clone()),
            before: before.or(applied.offer.as_ref().map(|it| it.before)).unwrap_or_default(),
            after: Pace::of(stints, applied.at..),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let predicted = self
            .predicted_share
            .map(|it| format!(", to save {} of the host's bill", share(it, 1.0)))
            .unwrap_or_default();
        let opening = format!("{}, applied on {}{predicted}", self.id, &self.at[..10]);
        match self.trial {
            Some(_) => {
                vec![opening, "  It is on trial, and `ctxtax trial` has the result.".to_owned()]
            }
            None => vec![
                opening,
                format!("  Before: {}", self.before),
                format!("  After:  {}", self.after),
            ],
        }
    }
}
