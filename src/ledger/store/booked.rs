//! Finding out which turns a ledger has already.

use std::collections::{BTreeMap, HashMap};

use crate::account::Key;
use crate::ledger::sql::{Database, Result, Value, record, values};
use crate::plumbing::time::Timestamp;

/// So many ids are asked for in one statement.
const AT_ONCE: usize = 100;

record!(
    #[derive(Copy, PartialEq, Eq, Hash)]
    EventId { writer: Key, sequence: i64 }
);

record!(BookedTurn { sequence: i64, conversation: Key, ended: Timestamp, input: Option<u64> });

impl EventId {
    /// As a push stores it in that book.
    pub(super) fn within(self, book: Option<Key>) -> Self {
        Self { writer: self.writer.within(book), ..self }
    }
}

pub(super) fn turns(
    ids: impl Iterator<Item = EventId>,
    database: &mut Database,
) -> Result<HashMap<EventId, BookedTurn>> {
    let mut by_writer = BTreeMap::<Key, Vec<i64>>::new();
    ids.for_each(|id| by_writer.entry(id.writer).or_default().push(id.sequence));
    let places = Vec::from_iter((2..AT_ONCE + 2).map(|number| format!("${number}")));
    let from = format!("observed WHERE writer = $1 AND sequence IN ({})", places.join(", "));
    let mut found = HashMap::new();
    for (writer, sequences) in by_writer {
        for some in sequences.chunks(AT_ONCE) {
            let mut parameters = values![writer];
            parameters.extend(some.iter().copied().map(Value::from));
            parameters.resize(AT_ONCE + 1, Value::Null);
            database.each(&from, &parameters, |turn: BookedTurn| {
                found.insert(EventId { writer, sequence: turn.sequence }, turn);
            })?;
        }
    }
    Ok(found)
}
