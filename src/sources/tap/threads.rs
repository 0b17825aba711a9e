//! Which conversation a request belongs to: by the host's id where there is one, and by its history.

use std::collections::{HashMap, HashSet};

use crate::account::{ConversationKind, Key, RequestFacts, SeenCall};
use crate::hosts::files::HostKind;
use crate::model::requests::{Definition, HeldHistory};
use crate::plumbing::ids;
use crate::sources::prompt::{Counted, Digests, PairedCall, Preamble, Role};

/// Beyond this, the one that has been idle longest is forgotten.
const MAX_THREADS: usize = 500;

/// What a request says of itself.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Origin {
    /// It keeps callers and services apart.
    pub source: Key,
    pub host: String,
    pub conversation: Option<String>,
    pub agent: Option<String>,
}

pub(super) struct Thread {
    origin: Origin,
    pub name: String,
    pub kind: ConversationKind,
    history: Vec<Counted>,
    digests: Digests,
    /// How many calls of each digest the last request had or made. `None` before the first.
    known_calls: Option<HashMap<u64, usize>>,
    /// The id of the last reply, and what it added.
    reply_id: Option<String>,
    reply: Held,
}

/// What a provider holds for the next request.
#[derive(Clone, Default)]
pub(super) struct Held {
    pub history: Vec<Counted>,
    /// The definitions that searches have put into it.
    pub loaded: Vec<Definition>,
}

/// The most recently used last.
#[derive(Default)]
pub(super) struct Threads(Vec<Thread>);

impl Threads {
    /// The history that a provider holds. `None` if it did not pass through the tap.
    pub(super) fn held_history(&self, held: &HeldHistory, origin: &Origin) -> Option<Held> {
        let thread = self.0.iter().rfind(|thread| match held {
            HeldHistory::UntilReply(id) => thread.reply_id.as_ref() == Some(id),
            HeldHistory::OfConversation => thread.origin == *origin,
        })?;
        let history = [&thread.history[..], &thread.reply.history].concat();
        Some(Held { history, loaded: thread.reply.loaded.clone() })
    }

    /// Of the facts, only those are set that say how the request differs from the one before it.
    pub(super) fn place(
        &mut self,
        origin: Origin,
        preamble: &Preamble,
        history: Vec<Counted>,
    ) -> (&mut Thread, RequestFacts) {
        let (mut thread, changes) =
            match self.find(&origin, preamble, &history).map(|index| self.0.remove(index)) {
                Some(thread) => {
                    let changes = thread.changes(preamble, &history);
                    (thread, changes)
                }
                None => (self.start(origin, preamble), RequestFacts::default()),
            };
        (thread.history, thread.digests) = (history, preamble.digests.clone());
        if self.0.len() == MAX_THREADS {
            self.0.remove(0);
        }
        (self.0.push_mut(thread), changes)
    }

    fn find(&self, origin: &Origin, preamble: &Preamble, history: &[Counted]) -> Option<usize> {
        let alike = |(_, thread): &(usize, &Thread)| {
            thread.origin == *origin
                && (thread.kind != ConversationKind::Side) == preamble.has_tools
        };
        let candidates = || self.0.iter().enumerate().filter(alike);
        let marks: HashSet<_> =
            history.iter().filter(|item| is_from_model(item)).map(|item| item.digest).collect();
        // A history in which the model has not spoken yet is a new one, however like another it is.
        let continued =
            candidates().filter(|(_, thread)| !marks.is_empty() && thread.is_start_of(history));
        // After compaction some of the model's words are left, or at least the id and the system prompt.
        let shared = |thread: &Thread| {
            thread
                .history
                .iter()
                .filter(|item| is_from_model(item) && marks.contains(&item.digest))
                .count()
        };
        // A known host gives each sub-agent an id or a header of its own.
        let marks_agents = HostKind::named(&origin.host).is_some();
        let has_id = origin.conversation.is_some();
        let has_same_system = |thread: &Thread| thread.digests.agent == preamble.digests.agent;
        let has_same_opening = |thread: &Thread| {
            thread.history.first().map(|it| it.digest) == history.first().map(|it| it.digest)
        };
        let overlapping = || {
            candidates().filter(|(_, thread)| {
                shared(thread) > 0
                    && (has_id || has_same_system(thread) || has_same_opening(thread))
            })
        };
        let by_id = || {
            candidates().rfind(|(_, thread)| {
                has_id
                    && (has_same_system(thread)
                        || marks_agents
                        || origin.agent.is_some()
                        || !preamble.has_tools)
            })
        };
        // Agents in two modes may open with the same words, and only their tools tell them apart.
        let has_same_tools =
            |thread: &Thread| !preamble.digests.changes_since(&thread.digests).cache_voided;
        let found =
            continued.max_by_key(|(_, thread)| (thread.history.len(), has_same_tools(thread)));
        found
            .or_else(|| overlapping().max_by_key(|(_, thread)| shared(thread)))
            .or_else(by_id)
            .map(|(index, _)| index)
    }

    fn start(&self, origin: Origin, preamble: &Preamble) -> Thread {
        let unnamed = || ids::unguessable()[..12].to_owned();
        let id = origin.conversation.clone().unwrap_or_else(unnamed);
        let is_taken =
            self.0.iter().any(|thread| thread.name == id && thread.origin.source == origin.source);
        let (kind, name) = match &origin.agent {
            _ if !preamble.has_tools => (ConversationKind::Side, format!("{id}/side")),
            Some(agent) if is_taken => (ConversationKind::SubAgent, format!("{id}/{agent}")),
            None if is_taken => (ConversationKind::SubAgent, format!("{id}/{}", unnamed())),
            // It has an id of its own, unless its host is Claude Code and its parent was not seen.
            Some(agent) if origin.host == "claude-code" => {
                (ConversationKind::SubAgent, format!("{id}/{agent}"))
            }
            Some(_) => (ConversationKind::SubAgent, id),
            None => (ConversationKind::Main, id),
        };
        Thread {
            origin,
            name,
            kind,
            history: Vec::new(),
            digests: Digests::default(),
            known_calls: None,
            reply_id: None,
            reply: Held::default(),
        }
    }
}

impl Thread {
    fn is_start_of(&self, history: &[Counted]) -> bool {
        self.history.len() <= history.len()
            && self.history.iter().zip(history).all(|(old, new)| old.digest == new.digest)
    }

    fn changes(&self, preamble: &Preamble, history: &[Counted]) -> RequestFacts {
        // Hosts also touch up a message now and then, which takes away little.
        let kept: HashSet<_> = history.iter().map(|item| item.digest).collect();
        let tokens = |is_wanted: &dyn Fn(&Counted) -> bool| {
            self.history
                .iter()
                .filter(|item| is_wanted(item))
                .map(|item| item.tokens.ours)
                .sum::<u64>()
        };
        let has_lost_much = tokens(&|item| !kept.contains(&item.digest)) * 10 > tokens(&|_| true);
        let is_side = self.kind == ConversationKind::Side;
        RequestFacts {
            compacted: has_lost_much && !is_side,
            ..preamble.digests.changes_since(&self.digests)
        }
    }

    /// Those in a request's history that no earlier one had, and those that the provider made for it.
    /// Calls without ids can be equal, so they are compared by number.
    pub(super) fn take_new_calls(
        &mut self,
        earlier: &[PairedCall],
        own: &[PairedCall],
    ) -> Vec<SeenCall> {
        let mut known = HashMap::new();
        earlier.iter().chain(own).for_each(|it| *known.entry(it.digest).or_default() += 1);
        let mut new_calls = Vec::new();
        // What the first request carries was made before the tap was there.
        if let Some(mut known) = self.known_calls.replace(known) {
            for paired in earlier {
                match known.get_mut(&paired.digest).filter(|left| **left > 0) {
                    Some(left) => *left -= 1,
                    None => new_calls.push(paired.call.clone()),
                }
            }
        }
        new_calls.extend(own.iter().map(|paired| paired.call.clone()));
        new_calls
    }

    pub(super) fn set_reply(&mut self, id: Option<String>, added: Held) {
        (self.reply_id, self.reply) = (id, added);
    }
}

fn is_from_model(item: &Counted) -> bool {
    matches!(item.role, Role::Call { .. } | Role::Text { is_from_model: true })
        && item.tokens.ours > 0
}
