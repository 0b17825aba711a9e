//! Finding a history's conversations.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::days::Days;
use super::join;
use super::proxied::{self, Proxied};
use super::tapped::Tapped;
use crate::account::{CallRecord, ConversationKind, Source, Turn, TurnSource};
use crate::ledger::store::History;
use crate::model::prices::Prices;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;

/// A conversation whose turns have not been worked out yet.
pub enum Found<'a> {
    Tapped(Tapped<'a>),
    Proxied(Proxied<'a>),
}

/// A conversation with all its turns, which have no prices yet.
pub struct Settled<'a> {
    pub id: &'a str,
    pub source: &'a Source,
    pub affiliation: Affiliation,
    pub kind: ConversationKind,
    pub turn_source: TurnSource,
    pub during: RangeInclusive<Timestamp>,
    pub turns: Vec<Turn>,
}

/// `calls` are the history's own. Those counted with another tokenizer are dropped.
pub fn find<'a>(
    history: &'a History,
    calls: &'a mut Vec<CallRecord>,
    tokenizer: &str,
) -> Vec<Found<'a>> {
    let is_counted = |source: &_| {
        history.sources.get(source).is_some_and(|source| source.tokenizer == tokenizer)
    };
    calls.retain(|call| is_counted(&call.source));
    let observed = join::split(
        history,
        history.observed.iter().filter(|turn| is_counted(&turn.source)),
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

    pub fn models_without_price(&self, prices: &Prices) -> BTreeSet<String> {
        match self {
            Self::Tapped(group) => group.models_without_price(prices),
            Self::Proxied(group) => {
                group.source.model.iter().filter(|it| !prices.knows(it)).cloned().collect()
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

    /// Works out its turns, and tells `days` what each is due to. `turn_gap` replaces the proxy's own.
    pub fn settle<'h>(
        &'h self,
        history: &'h History,
        prices: &Prices,
        turn_gap: Option<Duration>,
        days: &mut Days,
    ) -> Settled<'h> {
        let settled = |kind, turn_source, turns| Settled {
            id: self.id(),
            source: self.source(history),
            affiliation: self.affiliation(history),
            kind,
            turn_source,
            during: self.started()..=self.ended(),
            turns,
        };
        match self {
            Self::Tapped(group) => settled(
                group.opening().kind,
                group.turn_source(),
                group.account(history, prices, days),
            ),
            Self::Proxied(group) => {
                let (turn_source, turns) = group.turns(history, turn_gap);
                days.add_proxied(&turns);
                settled(ConversationKind::Main, turn_source, turns)
            }
        }
    }
}
