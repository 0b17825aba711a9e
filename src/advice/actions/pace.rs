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

/// What one conversation adds to a [`Pace`].
#[derive(Serialize, Deserialize)]
pub(super) struct Stint {
    started: Timestamp,
    is_main: bool,
    turns: u64,
    input: u64,
    priced_turns: u64,
    usd: f64,
}

impl Stint {
    pub(super) fn of(conversation: &ConversationReport) -> Self {
        let turns = &conversation.booked.turns;
        let priced = || turns.iter().filter_map(|turn| turn.total_usd);
        Self {
            started: *conversation.during.start(),
            is_main: conversation.kind == ConversationKind::Main,
            turns: turns.len() as u64,
            input: turns.iter().map(|turn| turn.request.usage.input).sum(),
            priced_turns: priced().count() as u64,
            usd: priced().sum(),
        }
    }
}

impl Pace {
    /// Of those that began in `span`. A host reads most settings only when it starts.
    pub(super) fn of(stints: &[Stint], span: impl RangeBounds<Timestamp>) -> Self {
        let all = || stints.iter().filter(|it| span.contains(&it.started));
        let turns: u64 = all().map(|it| it.turns).sum();
        let priced_turns: u64 = all().map(|it| it.priced_turns).sum();
        Self {
            conversations: all().filter(|it| it.is_main).count() as u64,
            turns,
            mean_context: all().map(|it| it.input).sum::<u64>() / turns.max(1),
            turn_usd: (priced_turns > 0)
                .then(|| all().map(|it| it.usd).sum::<f64>() / priced_turns as f64),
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
