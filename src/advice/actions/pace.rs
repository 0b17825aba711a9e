//! [`Pace`]: how large and how dear the turns of some conversations were.

use std::ops::RangeBounds;

use serde::{Deserialize, Serialize};

use crate::account::ConversationKind;
use crate::plumbing::text::{counted, dollars, grouped};
use crate::plumbing::time::Timestamp;
use crate::query::ConversationReport;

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
            "{} tokens{cost} a turn; {:.1} turns on average in {}",
            grouped(self.mean_context),
            self.turns as f64 / self.conversations.max(1) as f64,
            counted(self.conversations, "conversation")
        )
    }
}
