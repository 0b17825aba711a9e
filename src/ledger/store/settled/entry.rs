//! [`Entry`]: all the rows of one settled conversation.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::rows::{ItemLine, ItemRow, LabelsRow, SettledRow, SlotRow, TrialLine, TurnLine, digest};
use crate::account::Key;
use crate::plumbing::time::Timestamp;

/// Stands for the day before a conversation's first.
const NO_DAY: Timestamp = Timestamp(-1);

#[derive(Clone, Default)]
pub struct Entry {
    pub conversation: SettledRow,
    pub turns: Vec<TurnLine>,
    pub items: Vec<ItemLine>,
    pub trial: Vec<TrialLine>,
    /// What the lines refer to.
    pub labels: Vec<LabelsRow>,
    pub slots: HashMap<Key, SlotRow>,
    pub named: Vec<Arc<[ItemRow]>>,
}

impl Entry {
    /// Fills in all that follows from its other rows. `conversations` is 1, unless it stands for many.
    #[must_use]
    pub fn finished(mut self, conversations: f64) -> Self {
        let id = self.conversation.id;
        self.turns
            .sort_by_key(|line| (self.slots[&line.key.slot].dawn, line.key.began, line.key.slot));
        let mut last_day = NO_DAY;
        let mut last_days = HashMap::new();
        for line in &mut self.turns {
            let slot = &self.slots[&line.key.slot];
            let has_turns = line.sums.turns > 0.0;
            let open = |last: &mut Timestamp| match has_turns && *last != slot.dawn {
                true => (conversations, std::mem::replace(last, slot.dawn)),
                false => (0.0, NO_DAY),
            };
            line.key.conversation = id;
            (line.sums.opens, line.key.day_before) = open(&mut last_day);
            (line.sums.model_opens, line.key.model_day_before) =
                open(last_days.entry(&slot.model).or_insert(NO_DAY));
        }
        self.items.iter_mut().for_each(|line| line.key.conversation = id);
        self.trial.iter_mut().for_each(|line| line.key.conversation = id);
        let rows = [Vec::from(self.conversation.clone())]
            .into_iter()
            .chain(self.turns.iter().cloned().map(Vec::from))
            .chain(self.items.iter().cloned().map(Vec::from))
            .chain(self.trial.iter().cloned().map(Vec::from));
        self.conversation.digest = digest(rows.flatten());
        self
    }

    /// Keeps the lines whose turns all lie in `period`. Gives the turns of the lines that its ends cut through.
    pub fn cut_to(&mut self, period: &Range<Timestamp>) -> f64 {
        let conversations = self.turns.iter().map(|line| line.sums.opens).fold(0.0, f64::max);
        let is_within =
            |line: &TurnLine| period.contains(&line.key.began) && period.contains(&line.key.last);
        let touches =
            |line: &TurnLine| line.key.began < period.end && period.start <= line.key.last;
        let cut = self.turns.iter().filter(|line| touches(line) && !is_within(line));
        let left_out = cut.map(|line| line.sums.turns).sum();
        self.turns.retain(is_within);
        let is_kept = |slot| self.turns.iter().any(|line| line.key.slot == slot);
        self.items.retain(|line| is_kept(line.key.slot));
        self.trial.retain(|line| is_kept(line.key.slot));
        *self = std::mem::take(self).finished(conversations);
        left_out
    }
}
