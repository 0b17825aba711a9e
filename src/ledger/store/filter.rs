//! Which events of a book to read, in SQL.

use std::ops::Range;

use super::books::{self, Book};
use crate::ledger::sql::{Database, Result, Value, values};
use crate::plumbing::time::Timestamp;

pub(super) struct Filter {
    /// The book, and the first and the last moment.
    pub parameters: Vec<Value>,
    /// A condition on a table of events, which uses the first parameter.
    pub in_book: &'static str,
    pub is_whole: bool,
}

impl Filter {
    pub(super) fn new(
        snapshot: &mut Database,
        book: Book,
        span: &Range<Timestamp>,
    ) -> Result<Self> {
        let in_book = match books::has_pushers(snapshot)? {
            true => {
                snapshot.prefer_indexes()?;
                "source IN (SELECT id FROM sources WHERE book = $1)"
            }
            false => "CAST($1 AS BIGINT) = 0",
        };
        let ends = |end: &str| {
            format!(
                "SELECT {end}(ended) FROM (SELECT {end}(ended) AS ended FROM calls UNION SELECT {end}(ended) FROM observed) AS ends"
            )
        };
        let is_whole = span.start.0 <= snapshot.integer(&ends("min"), &[])?
            && snapshot.integer(&ends("max"), &[])? <= span.end.0;
        Ok(Self { parameters: values![book.0, span.start, span.end], in_book, is_whole })
    }

    /// A condition for the events of the book that ended within the span.
    pub(super) fn is_active(&self) -> String {
        // Reading all the rows in their order is much quicker than looking each up.
        let no_index = if self.is_whole { "+ 0" } else { "" };
        format!("{} AND ended {no_index} BETWEEN $2 AND $3", self.in_book)
    }
}
