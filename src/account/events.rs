//! What the meter and the tap report. These hold counts and names, never content.

use std::sync::Arc;
use std::time::Duration;

use super::{CallRecord, Key, Observed, SurfaceCost, Target};
use crate::model::tokens::Tokenizer;
use crate::plumbing::time::Timestamp;
use crate::settings::config::{Affiliation, Assignment, TurnSettings};

#[derive(Clone, Debug)]
pub enum Event {
    Served { source: Arc<Source>, served: Served },
    Call { source: Arc<Source>, target: Target, conversation: Option<String>, call: CallRecord },
    Observed { source: Arc<Source>, conversation: String, turn: Box<Observed> },
}

/// One host as the proxy tells it apart: a connection, or stateless requests that look alike.
#[derive(Clone, Debug)]
pub struct Source {
    pub key: Key,
    /// The name in its `clientInfo`.
    pub host: String,
    /// The model that the host's own config names.
    pub model: Option<String>,
    pub affiliation: Affiliation,
    /// The place of this start of the host in a trial.
    pub assignment: Option<Assignment>,
    /// A digest of the id of the conversation that the host started with, where it tells its servers.
    pub first_conversation: Option<Key>,
    /// Set if a hook booked it, for `first_conversation` alone. The conversations of one start have the same.
    pub drawn_start: Option<Key>,
    pub tokenizer: String,
    pub turn_gap: Duration,
    pub conversation_idle: Duration,
}

/// From `at` on, the host sends this surface with every turn.
#[derive(Clone, Debug)]
pub struct Served {
    pub at: Timestamp,
    pub source: Key,
    /// Names the set of servers. Surfaces of one set replace each other; those of different sets,
    /// as when a conversation uses two proxies, add up.
    pub server_set: Key,
    /// `None` once the connection has ended.
    pub surface: Option<Arc<SurfaceCost>>,
    /// A host that defers tools has loaded this one, beside those that it had loaded before.
    pub loaded: Option<Target>,
}

impl Source {
    /// With the usual settings for turns.
    pub fn new(key: Key, host: &str, tokenizer: Tokenizer) -> Self {
        let TurnSettings { gap, conversation_idle } = TurnSettings::default();
        Self {
            key,
            host: host.to_owned(),
            model: None,
            affiliation: Affiliation::default(),
            assignment: None,
            first_conversation: None,
            drawn_start: None,
            tokenizer: tokenizer.name().to_owned(),
            turn_gap: gap.0,
            conversation_idle: conversation_idle.0,
        }
    }

    /// A service's modes are compared, so it gets one even where no call has led to its proxy.
    pub fn mode_of<'a>(&self, surface: &'a SurfaceCost) -> &'a str {
        if self.affiliation.service.is_some() { surface.apparent_mode() } else { &surface.mode }
    }

    /// Whether `call` comes too late for an undeclared conversation that last spoke at `last_ended`.
    pub fn has_gone_idle(&self, last_ended: Timestamp, call: &CallRecord) -> bool {
        // A declared turn past the first says that the conversation goes on.
        call.turn.is_none_or(|turn| turn == 1)
            && last_ended.plus(self.conversation_idle) < call.started
    }
}
