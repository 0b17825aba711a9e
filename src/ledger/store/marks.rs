//! Marks: which hours of which book have evidence that is not settled yet.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use crate::account::Key;
use crate::ledger::sql::{Database, Result, Value, record, values};
use crate::plumbing::time::Timestamp;

const HOUR: Duration = Duration::from_secs(3600);
const MARK_AGAIN: &str = "ON CONFLICT (book, hour) DO UPDATE SET revision = excluded.revision, events = marks.events + excluded.events,
    ended = CASE WHEN excluded.ended > marks.ended THEN excluded.ended ELSE marks.ended END";

record!(Mark { book: Key, hour: Timestamp, ended: Timestamp, events: u64, revision: Key });

/// The marks that one transaction is to leave, by source.
#[derive(Clone, Default)]
pub(super) struct Touched(HashMap<Key, BTreeMap<Timestamp, Mark>>);

impl Mark {
    pub fn span(&self) -> Range<Timestamp> {
        self.hour..self.ended.max(self.hour).plus(Duration::from_micros(1))
    }

    fn absorb(&mut self, other: &Self) {
        self.hour = other.hour;
        self.ended = self.ended.max(other.ended);
        self.events += other.events;
    }
}

impl Touched {
    /// An event of `source` bears on the conversations of that time.
    pub(super) fn add(&mut self, source: Key, started: Timestamp, ended: Timestamp) {
        let mark = Mark { hour: started.floor(HOUR), ended, events: 1, ..Mark::default() };
        self.0.entry(source).or_default().entry(mark.hour).or_default().absorb(&mark);
    }

    /// After the sources have been written. The marks are taken in one order, so that writers cannot deadlock.
    pub(super) fn write(self, database: &mut Database) -> Result<()> {
        let mut marks = BTreeMap::<_, Mark>::new();
        for (source, of_source) in self.0 {
            let book =
                Key(database.integer("SELECT book FROM sources WHERE id = $1", &values![source])?);
            for (hour, mark) in of_source {
                marks.entry((book, hour)).or_insert(Mark { book, ..Mark::default() }).absorb(&mark);
            }
        }
        write(marks.into_values(), database)
    }
}

pub(super) fn write(marks: impl Iterator<Item = Mark>, database: &mut Database) -> Result<()> {
    let revision = Key::random();
    let rows = Vec::from_iter(marks.map(|mark| Mark { revision, ..mark }.into()));
    database
        .execute_each(&format!("INSERT INTO marks VALUES ($1, $2, $3, $4, $5) {MARK_AGAIN}"), &rows)
        .map(drop)
}

/// Marks all the evidence of the sources that meet `condition`, in the book that they have now.
pub(super) fn mark_sources(
    condition: &str,
    parameters: Vec<Value>,
    database: &mut Database,
) -> Result<()> {
    let hour = HOUR.as_micros();
    let revision = Key::random().0;
    let of = |table: &str, started: &str, ended: &str| {
        format!(
            "SELECT book, {started} / {hour} * {hour} AS hour, {ended} AS ended FROM {table} JOIN sources ON id = source WHERE {condition}"
        )
    };
    let events = [
        of("calls", "started", "ended"),
        of("observed", "started", "ended"),
        of("served", "at", "at"),
    ];
    let sql = format!(
        "INSERT INTO marks SELECT book, hour, max(ended), count(*), {revision} FROM ({}) AS events
         WHERE TRUE GROUP BY book, hour ORDER BY book, hour {MARK_AGAIN}",
        events.join(" UNION ALL ")
    );
    database.execute(&sql, parameters).map(drop)
}

/// False if one of them is gone, since another process has settled it. One that has changed stays.
pub(super) fn clear(marks: &[Mark], database: &mut Database) -> Result<bool> {
    let keys = Vec::from_iter(marks.iter().map(|it| values![it.book, it.hour]));
    let standing = database
        .execute_each("UPDATE marks SET events = 0 WHERE book = $1 AND hour = $2", &keys)?;
    let read = Vec::from_iter(marks.iter().map(|it| values![it.book, it.hour, it.revision]));
    database
        .execute_each("DELETE FROM marks WHERE book = $1 AND hour = $2 AND revision = $3", &read)?;
    Ok(standing == marks.len() as u64)
}
