//! Finding a history's conversations.

use std::collections::HashSet;
use std::ops::Range;

use super::join;
use super::proxied::{self, Proxied};
use super::tapped::Tapped;
use crate::account::{CallRecord, Key, Source};
use crate::ledger::store::{Book, History};
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;

/// A conversation whose turns have not been worked out yet.
pub enum Found<'a> {
    Tapped(Tapped<'a>),
    Proxied(Proxied<'a>),
}

/// `calls` are the history's own.
pub fn find<'a>(history: &'a History, calls: &'a mut Vec<CallRecord>) -> Vec<Found<'a>> {
    let is_known = |source: &Key| history.sources.contains_key(source);
    calls.retain(|call| is_known(&call.source));
    let observed = join::split(
        history,
        history.observed.iter().filter(|turn| turn.is_turn() && is_known(&turn.source)),
        calls,
    );
    let booked = proxied::split(calls, history);
    observed.into_iter().map(Found::Tapped).chain(booked.into_iter().map(Found::Proxied)).collect()
}

impl Found<'_> {
    pub fn id(&self) -> &str {
        match self {
            Self::Tapped(group) => &group.id,
            Self::Proxied(group) => &group.id,
        }
    }

    pub fn started(&self) -> Timestamp {
        match self {
            Self::Tapped(group) => group.turns[0].started,
            Self::Proxied(group) => group.calls[0].started,
        }
    }

    /// Of its last turn or call.
    pub fn ended(&self) -> Timestamp {
        match self {
            Self::Tapped(group) => {
                let ends = group
                    .turns
                    .iter()
                    .map(|turn| turn.ended)
                    .chain(group.calls.iter().map(|call| call.ended));
                ends.max().unwrap_or_default()
            }
            Self::Proxied(group) => group.ended,
        }
    }

    pub fn calls(&self) -> &[CallRecord] {
        match self {
            Self::Tapped(group) => &group.calls,
            Self::Proxied(group) => group.calls,
        }
    }

    pub fn events(&self) -> usize {
        self.calls().len() + if let Self::Tapped(group) = self { group.turns.len() } else { 0 }
    }

    /// Only a log knows the project, and only a team's proxy knows its caller.
    pub fn affiliation(&self, history: &History) -> Affiliation {
        let of = |source| history.sources[source].affiliation.clone();
        match self {
            Self::Proxied(group) => group.source.affiliation.clone(),
            Self::Tapped(group) => {
                let callers = group.calls.chunk_by(|call, next| call.source == next.source);
                callers.fold(of(&group.opening().source), |known, calls| {
                    known.or(&of(&calls[0].source))
                })
            }
        }
    }

    /// The source whose host it counts for.
    pub(super) fn source<'h>(&self, history: &'h History) -> &'h Source {
        match self {
            Self::Tapped(group) => &history.sources[&group.opening().source],
            Self::Proxied(group) => &history.sources[&group.source.key],
        }
    }

    /// Its id in the ledger's settled tables.
    pub fn key(&self, book: Book) -> Key {
        match self {
            Self::Tapped(group) => Key::of(&(book.0, "seen", group.key)),
            Self::Proxied(group) => Key::of(&(book.0, group.calls[0].owner(), &group.id)),
        }
    }

    /// The conversations under which its observed turns are stored.
    pub(super) fn stored_keys(&self) -> HashSet<Key> {
        let Self::Tapped(group) = self else { return HashSet::new() };
        group.turns.iter().map(|turn| turn.conversation).chain([group.key]).collect()
    }

    /// It ends just after its last moment.
    pub fn span(&self) -> Range<Timestamp> {
        self.started()..Timestamp(self.ended().max(self.started()).0 + 1)
    }
}
