//! What came of a change that was applied: the work before it, beside the work after it.

use std::ops::RangeBounds;

use serde::{Deserialize, Serialize};

use super::Whose;
use super::records::{Applied, Records};
use crate::account::ConversationKind;
use crate::hosts::files::HostKind;
use crate::plumbing::text::{counted, dollars, grouped, share};
use crate::plumbing::time::Timestamp;
use crate::query::{ConversationReport, Report};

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

/// Means over some conversations, with their sub-agents.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pace {
    pub conversations: u64,
    pub turns: u64,
    pub mean_context: u64,
    /// `None` without a priced turn.
    pub turn_usd: Option<f64>,
}

impl Pace {
    /// Of those that began in `span`. A host reads most settings only when it starts.
    pub(super) fn of(
        conversations: &[&ConversationReport],
        span: impl RangeBounds<Timestamp>,
    ) -> Self {
        let all =
            Vec::from_iter(conversations.iter().filter(|it| span.contains(it.during.start())));
        let turns = || all.iter().flat_map(|it| &it.booked.turns);
        let (count, priced) =
            (turns().count() as u64, Vec::from_iter(turns().filter_map(|it| it.total_usd)));
        Self {
            conversations: all.iter().filter(|it| it.kind == ConversationKind::Main).count() as u64,
            turns: count,
            mean_context: turns().map(|it| it.request.usage.input).sum::<u64>() / count.max(1),
            turn_usd: (!priced.is_empty())
                .then(|| priced.iter().sum::<f64>() / priced.len() as f64),
        }
    }
}

impl std::fmt::Display for Pace {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        if self.turns == 0 {
            return out.write_str("no conversation");
        }
        let cost = self.turn_usd.map(|usd| format!(" and {}", dollars(usd))).unwrap_or_default();
        write!(
            out,
            "{} tokens{cost} a turn; {} in each of {}",
            grouped(self.mean_context),
            counted(self.turns / self.conversations.max(1), "turn"),
            counted(self.conversations, "conversation")
        )
    }
}

impl Outcome {
    pub fn all(report: &Report, whose: Whose) -> Vec<Self> {
        let records = matches!(whose, Whose::Own(_)).then(|| Records::read().unwrap_or_default());
        records.iter().flat_map(|it| &it.applied).map(|it| Self::of(it, report)).collect()
    }

    fn of(applied: &Applied, report: &Report) -> Self {
        let of_host = report
            .conversations
            .iter()
            .filter(|it| HostKind::calling_itself(&it.host) == Some(applied.change.host));
        let conversations = Vec::from_iter(of_host.map(|it| &**it));
        let before = Some(Pace::of(&conversations, ..applied.at)).filter(|it| it.turns > 0);
        Self {
            id: applied.change.id(),
            at: applied.at.to_rfc3339(),
            predicted_share: applied.offer.as_ref().map(|it| it.saving.saves_usd / it.bill_usd),
            trial: applied.trial.as_ref().map(|it| it.name.clone()),
            before: before.or(applied.offer.as_ref().map(|it| it.before)).unwrap_or_default(),
            after: Pace::of(&conversations, applied.at..),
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
