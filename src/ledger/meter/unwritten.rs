//! The events that are on no disk yet.

use std::collections::HashMap;
use std::sync::Arc;

use crate::account::{Event, Key, SurfaceCost};
use crate::ledger::store::NumberedEvent;

/// An event takes about 250 bytes, and so does each tool of a surface.
const MOST_WEIGHT: usize = 100_000;

#[derive(Default)]
pub(super) struct Unwritten {
    entries: Vec<NumberedEvent>,
    /// Each once, however many turns have it.
    surfaces: HashMap<Key, Arc<SurfaceCost>>,
    weight: usize,
}

impl Unwritten {
    /// False if there is no room.
    pub(super) fn push(&mut self, mut entry: NumberedEvent) -> bool {
        if self.weight >= MOST_WEIGHT {
            return false;
        }
        self.weight += 1;
        if let Event::Observed { turn, .. } = &mut entry.event {
            let known = self.surfaces.entry(turn.surface.key).or_insert_with(|| {
                self.weight += turn.surface.tools.len();
                turn.surface.clone()
            });
            turn.surface = known.clone();
        }
        self.entries.push(entry);
        true
    }

    pub(super) fn take(&mut self) -> Vec<NumberedEvent> {
        std::mem::take(self).entries
    }

    /// Puts `older` before those that came meanwhile. Gives the number that no longer fit.
    pub(super) fn put_back(&mut self, older: impl Iterator<Item = NumberedEvent>) -> u64 {
        let newer = self.take();
        older.chain(newer).map(|entry| u64::from(!self.push(entry))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::account::{ConversationKind, Observed, RequestFacts, SeenBy, Source, ToolCost};
    use crate::model::tokens::Tokenizer;
    use crate::plumbing::time::Timestamp;

    fn turn(surface: i64, tools: usize) -> NumberedEvent {
        let tools = vec![ToolCost::default(); tools].into();
        let turn = Observed {
            fixed: Arc::default(),
            texts: Vec::new(),
            source: Key(0),
            conversation: Key(0),
            is_named: false,
            seen_by: SeenBy::Tap,
            kind: ConversationKind::Main,
            reply_id: None,
            started: Timestamp(0),
            ended: Timestamp(0),
            carried: Vec::new(),
            calls: Vec::new(),
            request: RequestFacts::default(),
            surface: Arc::new(SurfaceCost { key: Key(surface), tools, ..SurfaceCost::default() }),
        };
        let source = Arc::new(Source::new(Key(0), "", Tokenizer::default()));
        let event = Event::Observed { source, conversation: String::new(), turn: Box::new(turn) };
        NumberedEvent { writer: Key(0), sequence: 0, event }
    }

    #[test]
    fn it_takes_100_000_events_and_no_more() {
        let mut unwritten = Unwritten::default();
        assert!((0..100_000).all(|_| unwritten.push(turn(0, 0))));
        assert!(!unwritten.push(turn(0, 0)));
        assert_eq!(unwritten.put_back([turn(0, 0), turn(0, 0)].into_iter()), 2);
    }

    #[test]
    fn turns_share_their_surface_and_each_new_one_takes_room() {
        let mut unwritten = Unwritten::default();
        assert!((0..1000).all(|_| unwritten.push(turn(0, 549))));
        assert_eq!(Arc::strong_count(&unwritten.surfaces[&Key(0)]), 1001);
        assert_eq!((1..1000).filter(|&key| unwritten.push(turn(key, 549))).count(), 180);
    }
}
