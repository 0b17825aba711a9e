//! Which events of a book to read.

use std::ops::Range;

use super::{Book, books};
use crate::ledger::sql::{Database, Result, Value, values};
use crate::plumbing::time::Timestamp;

/// Which events of a book to read.
#[derive(Clone)]
pub enum Scope {
    /// All events of the sources and conversations that were active in that time, because later turns
    /// still pay for earlier ones.
    Active(Range<Timestamp>),
    /// All events of what was active since then. A source that declares nothing may have been in use
    /// for years, so only its calls since then are read.
    Tail(Timestamp),
}

/// A scope in SQL. Its three parameters are the book, and the first and last moment.
pub(super) struct Filter {
    pub span: Range<Timestamp>,
    pub parameters: Vec<Value>,
    /// A condition on a table of events, which uses the first parameter.
    pub in_book: &'static str,
}

impl Filter {
    pub(super) fn new(snapshot: &mut Database, book: Book, scope: &Scope) -> Result<Self> {
        let span = match scope {
            Scope::Active(span) => span.clone(),
            Scope::Tail(since) => *since..Timestamp::LAST,
        };
        let in_book = match books::has_pushers(snapshot)? {
            true => {
                snapshot.prefer_indexes()?;
                "source IN (SELECT id FROM sources WHERE book = $1)"
            }
            false => "CAST($1 AS BIGINT) = 0",
        };
        Ok(Self { parameters: values![book.0, span.start, span.end], span, in_book })
    }

    /// A condition for the events of the book that ended within the span.
    pub(super) fn is_active(&self) -> String {
        // Reading all the rows in their order is much quicker than looking each up.
        let no_index = if self.is_whole() { "+ 0" } else { "" };
        format!("{} AND ended {no_index} BETWEEN $2 AND $3", self.in_book)
    }

    pub(super) fn is_whole(&self) -> bool {
        self.span == Timestamp::ALL_TIME
    }
}
