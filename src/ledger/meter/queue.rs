//! Work for the counting thread, bounded in bytes.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::telemetry::{Telemetry, Traced};
use crate::account::{CallRecord, Key, Origin, Route, Source, Target};
use crate::hosts::profiles::HostProfile;
use crate::mcp::protocol::Json;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Size;
use crate::tools::surface::{Instructions, Surface};

pub(super) enum Work {
    /// `listed` is `None` when the connection has ended.
    Served {
        source: Arc<Source>,
        server_set: Key,
        at: Timestamp,
        listed: Option<HostPrompt>,
        loaded: Option<Target>,
    },
    Call(Box<CallWork>),
    Publish(oneshot::Sender<()>),
    Finish(oneshot::Sender<()>),
}

/// What a host sends to its model on every turn.
#[derive(Clone)]
pub(super) struct HostPrompt {
    pub surface: Arc<Surface>,
    pub instructions: Arc<Instructions>,
    /// By URI, the line of each skill that a server has listed.
    pub server_skills: BTreeMap<String, String>,
}

pub(super) struct CallWork {
    pub source: Arc<Source>,
    pub target: Target,
    pub conversation: Option<String>,
    pub named_caller: Option<Key>,
    pub traced: Option<Traced>,
    /// The id that the model's reply gave it, where the host tells.
    pub use_id: Option<String>,
    /// Complete but for its keys and counts.
    pub call: CallRecord,
    pub arguments: Option<Json>,
    /// The tool's own arguments, where a meta-tool wrapped them.
    pub unwrapped: Option<Json>,
    pub result: Option<Json>,
    /// What the host got instead of `result`, if that was held or filtered.
    pub replacement: Option<Json>,
    pub profile: Option<HostProfile>,
    /// Of a query or a script, the tools that pay for its answer.
    pub origins: Vec<Origin>,
}

pub(super) struct Queue {
    sender: mpsc::Sender<Work>,
    backlog: Arc<Backlog>,
    limit: Size,
    pub is_traced: bool,
}

#[derive(Default)]
pub(super) struct Backlog {
    pub bytes: AtomicUsize,
    /// The process wants to exit.
    pub is_hurried: AtomicBool,
    /// Per source, when its calls began that have not been counted yet.
    uncounted: Mutex<HashMap<Key, Vec<Timestamp>>>,
}

impl HostPrompt {
    pub(super) fn has_same_list(
        &self,
        surface: &Arc<Surface>,
        instructions: &Instructions,
    ) -> bool {
        Arc::ptr_eq(&self.surface, surface) && *self.instructions == *instructions
    }
}

impl Backlog {
    pub(super) fn open(&self, call: &CallRecord) {
        self.uncounted.lock().entry(call.source).or_default().push(call.started);
    }

    pub(super) fn close(&self, call: &CallRecord) {
        if let std::collections::hash_map::Entry::Occupied(mut starts) =
            self.uncounted.lock().entry(call.source)
        {
            if let Some(index) = starts.get().iter().position(|started| *started == call.started) {
                starts.get_mut().swap_remove(index);
            }
            if starts.get().is_empty() {
                starts.remove();
            }
        }
    }

    /// Per source, when its oldest open call began.
    pub(super) fn oldest_open(&self) -> HashMap<Key, Timestamp> {
        self.uncounted
            .lock()
            .iter()
            .filter_map(|(source, starts)| Some((*source, *starts.iter().min()?)))
            .collect()
    }
}

impl Queue {
    pub(super) fn new(limit: Size) -> (Self, mpsc::Receiver<Work>) {
        let (sender, receiver) = mpsc::channel();
        (
            Self { sender, backlog: Arc::default(), limit, is_traced: Telemetry::is_wanted() },
            receiver,
        )
    }

    pub(super) fn backlog(&self) -> &Arc<Backlog> {
        &self.backlog
    }

    pub(super) fn hurry(&self) {
        self.backlog.is_hurried.store(true, Ordering::Relaxed);
    }

    /// Never waits. A call whose payloads do not fit goes in as an estimate.
    pub(super) fn push(&self, mut work: Work) {
        if let Work::Call(call) = &mut work {
            let bytes = call.payload_bytes();
            if self.backlog.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > self.limit.0 {
                self.backlog.bytes.fetch_sub(bytes, Ordering::Relaxed);
                call.estimate();
            }
        }
        self.sender.send(work).ok();
    }
}

impl CallWork {
    pub(super) fn payload_bytes(&self) -> usize {
        [&self.arguments, &self.result].into_iter().flatten().map(Json::byte_len).sum()
    }

    /// Replaces the payloads by a guess from their size.
    pub(super) fn estimate(&mut self) {
        let guess = |payload: Option<Json>| {
            payload.map_or(0, |json| crate::model::tokens::estimate(json.byte_len()))
        };
        let is_in_context = self.call.route != Route::Script;
        self.call.arguments = guess(self.arguments.take().filter(|_| is_in_context));
        self.call.raw = guess(self.result.take());
        self.call.unfiltered = self.call.raw;
        self.call.delivered = match self.replacement.take() {
            _ if !is_in_context => 0,
            Some(replacement) => guess(Some(replacement)),
            None => self.call.raw,
        };
        self.call.overhead = self
            .unwrapped
            .take()
            .map_or(0, |own| self.call.arguments.saturating_sub(guess(Some(own))));
        self.call.estimated = true;
    }
}
