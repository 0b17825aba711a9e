//! [`Crowding`]: the signs that several conversations share one connection to the proxy.

use super::{CallRecord, Key, Source};
use crate::hosts::frameworks;
use crate::plumbing::time::Timestamp;

/// One reply rarely makes so many calls.
const CROWD: usize = 6;

/// Follows calls that the proxy has to take for those of one conversation.
#[derive(Clone, Default)]
pub struct Crowding {
    /// The calls since the last pause between turns.
    burst: Vec<Asked>,
    ended: Timestamp,
    is_crowded: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Asked {
    target: Key,
    arguments: Option<Key>,
}

impl Crowding {
    /// A host for people has one conversation to a connection. A service has one connection for all.
    pub fn add(&mut self, source: &Source, call: &CallRecord) {
        let is_placed = call.conversation.is_some() || call.turn.is_some();
        let is_of_model = !call.is_from_script() && !call.is_answer();
        if self.is_crowded || is_placed || !is_of_model || !frameworks::is_library(&source.host) {
            return;
        }
        if self.ended.plus(source.turn_gap) < call.started {
            self.burst.clear();
        }
        let asked = Asked { target: call.target, arguments: call.identity.arguments };
        let is_repeat = asked.arguments.is_some() && self.burst.contains(&asked);
        self.burst.push(asked);
        self.ended = self.ended.max(call.ended);
        self.is_crowded = is_repeat || self.burst.len() >= CROWD;
    }

    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }
}
