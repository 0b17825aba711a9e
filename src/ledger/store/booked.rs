//! Finding out which turns a ledger has already.

use std::collections::{BTreeMap, HashMap};

use super::marks::Touched;
use crate::account::Key;
use crate::ledger::sql::{Database, Result, Value, record, values};
use crate::plumbing::time::Timestamp;

/// So many ids are asked for in one statement.
const AT_ONCE: usize = 100;

record!(
    #[derive(Copy, PartialEq, Eq, Hash)]
    EventId { writer: Key, sequence: i64 }
);

record!(BookedTurn { sequence: i64, source: Key, conversation: Key, ended: Timestamp, input: Option<u64> });

/// A logged turn that is about to be stored.
pub(super) struct Arrival<'a> {
    pub writer: Key,
    pub sequence: &'a mut i64,
    pub source: Key,
    pub conversation: Key,
    pub ended: Timestamp,
    pub input: Option<u64>,
}

impl Arrival<'_> {
    fn ids(&self) -> [EventId; 2] {
        let other = *self.sequence ^ Key::of(&("namesake", self.input)).0;
        [*self.sequence, other].map(|sequence| EventId { writer: self.writer, sequence })
    }
}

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

/// Gives each logged turn the sequence under which it is to be stored.
///
/// A relay may give one id to replies of several conversations. A copy of a turn has its input or its time,
/// so one that has neither is another turn, and takes its second id. Each of a turn's two ids gives the
/// other, so a laptop and a dashboard agree even if they met the turns in another order.
pub(super) fn part_namesakes(arrivals: Vec<Arrival>, database: &mut Database) -> Result<()> {
    let mut known = turns(arrivals.iter().flat_map(Arrival::ids), database)?;
    let mut displaced = Touched::default();
    for arrival in arrivals {
        let [given, other] = arrival.ids();
        let Arrival { conversation, ended, input, .. } = arrival;
        let is_namesake = |it: &BookedTurn| {
            it.conversation != conversation && it.input != input && it.ended != ended
        };
        let id = if known.contains_key(&other) && known[&other].input == input
            || known.get(&given).is_some_and(is_namesake)
        {
            other
        } else {
            given
        };
        *arrival.sequence = id.sequence;
        let booked = BookedTurn {
            sequence: id.sequence,
            source: arrival.source,
            conversation,
            ended,
            input,
        };
        let booked = known.entry(id).or_insert(booked);
        // The turn may take the place of one of another conversation or time.
        if booked.conversation != conversation || booked.ended != ended {
            displaced.add(booked.source, booked.ended, booked.ended);
        }
    }
    displaced.write(database)
}
