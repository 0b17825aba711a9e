//! The forwarding path's end of the meter. Nothing here counts, waits or fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use indexmap::IndexSet;
use parking_lot::Mutex;

use super::queue::{CallWork, HostPrompt, Queue, Work};
use super::{ServedNames, Traced};
use crate::account::{
    CallKind, CallRecord, Delivery, Key, MAX_TURN, Origin, Route, Source, Target, Timeline,
};
use crate::mcp::protocol::{Json, Members, Outcome, RpcError, meta};
use crate::plumbing::time::Timestamp;
use crate::tools::surface::{Instructions, Surface};

const LONGEST_CONVERSATION_NAME: usize = 256;
/// Where Claude Code and Codex put the id that the model gave a call.
const USE_ID_KEYS: [&str; 2] = ["claudecode/toolUseId", "callId"];

/// One host's usage.
pub struct HostMeter {
    queue: Arc<Queue>,
    source: Arc<Source>,
    named_caller: Option<Key>,
    caller: Key,
    server_set: Key,
    ends_when_dropped: bool,
    served_names: Option<Arc<ServedNames>>,
    context: Mutex<HostContext>,
    has_listed: AtomicBool,
    last_call_started: AtomicI64,
}

/// What the host sends to its model beside the history.
#[derive(Default)]
struct HostContext {
    listed: Option<HostPrompt>,
    /// The tools that a host which defers has had to load.
    loaded: IndexSet<Target>,
    booked_at: Timestamp,
}

/// What a request says of its place in a conversation.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    conversation: Option<String>,
    pub turn: Option<u32>,
    use_id: Option<String>,
}

/// A call in flight. If it is dropped, as on cancellation, its arguments are still booked.
pub struct MeteredCall {
    queue: Arc<Queue>,
    work: Option<Box<CallWork>>,
}

impl HostMeter {
    pub(super) fn new(
        queue: Arc<Queue>,
        source: Source,
        named_caller: Option<Key>,
        server_set: Key,
        ends_when_dropped: bool,
        served_names: Option<Arc<ServedNames>>,
    ) -> Self {
        Self {
            queue,
            caller: named_caller.unwrap_or_else(|| Key::of(&source.host)),
            named_caller,
            source: Arc::new(source),
            server_set,
            ends_when_dropped,
            served_names,
            context: Mutex::default(),
            last_call_started: AtomicI64::new(0),
            has_listed: AtomicBool::new(false),
        }
    }

    /// Whose held results and workers this host may use. It is the same after a restart.
    pub fn caller(&self) -> Key {
        self.caller
    }

    pub fn has_been_served(&self) -> bool {
        self.context.lock().listed.is_some()
    }

    pub fn has_listed(&self) -> bool {
        self.has_listed.load(Ordering::Relaxed)
    }

    /// The host has been given this list and these instructions.
    pub fn served(&self, surface: Arc<Surface>, instructions: Arc<Instructions>) {
        self.has_listed.store(true, Ordering::Relaxed);
        self.assume(surface, instructions);
    }

    /// The host is taken to have them.
    pub fn assume(&self, surface: Arc<Surface>, instructions: Arc<Instructions>) {
        let mut context = self.context.lock();
        if !context.listed.as_ref().is_some_and(|it| it.has_same_list(&surface, &instructions)) {
            self.served_names.iter().for_each(|names| names.note(&surface));
            let server_skills =
                context.listed.take().map(|it| it.server_skills).unwrap_or_default();
            context.listed = Some(HostPrompt { surface, instructions, server_skills });
            self.book_context(&mut context);
        }
    }

    /// A host that defers has loaded this tool by the time that it is called, and keeps it loaded.
    pub fn note_use(&self, served_name: &str) {
        let HostContext { listed, loaded, .. } = &mut *self.context.lock();
        let Some(HostPrompt { surface, .. }) = &*listed else { return };
        let of_server = surface.tool(served_name).map(|tool| surface.target_of(tool));
        if let Some(target) = of_server.or_else(|| Some(surface.meta_tool(served_name)?.target()))
            && loaded.insert(target.clone())
        {
            self.book(listed.clone(), Some(target));
        }
    }

    /// A page of the skills that servers offer, each with its URI.
    pub fn note_skills(&self, lines: Vec<(String, String)>, is_first_page: bool) {
        let mut context = self.context.lock();
        if let Some(listed) = &mut context.listed {
            listed.server_skills.retain(|_, _| !is_first_page);
            listed.server_skills.extend(lines);
            self.book_context(&mut context);
        }
    }

    /// A start that books nothing for long is taken for killed, and a trial would lose its quiet conversations.
    pub fn book_sign_of_life(&self, now: Timestamp) {
        let mut context = self.context.lock();
        let is_due = context.booked_at.plus(Timeline::BELIEVED_OPEN / 4) <= now;
        if is_due && self.source.assignment.is_some() && context.listed.is_some() {
            self.book_context(&mut context);
        }
    }

    /// In the ledger a new list starts with nothing loaded, so the loaded tools are booked again.
    fn book_context(&self, HostContext { listed, loaded, booked_at }: &mut HostContext) {
        *booked_at = Timestamp::now();
        self.book(listed.clone(), None);
        loaded.iter().for_each(|tool| self.book(listed.clone(), Some(tool.clone())));
    }

    fn book(&self, listed: Option<HostPrompt>, loaded: Option<Target>) {
        self.queue.push(Work::Served {
            source: self.source.clone(),
            server_set: self.server_set,
            at: Timestamp::now(),
            listed,
            loaded,
        });
    }

    /// For [`Route::TaskResult`], the host waited without a turn of the model's. So it is taken to have
    /// begun with the last call, whose turn it then joins.
    pub fn begin(
        &self,
        target: Target,
        route: Route,
        arguments: Option<Json>,
        declared: Declared,
        traced: impl FnOnce() -> Traced,
    ) -> MeteredCall {
        let mut started = Timestamp::now();
        let last = self.last_call_started.swap(started.0, Ordering::Relaxed);
        if route == Route::TaskResult && last > 0 {
            started = started.min(Timestamp(last + 1));
        }
        let call = CallRecord {
            source: self.source.key,
            turn: declared.turn,
            started,
            route,
            delivery: if route == Route::Script { Delivery::Withheld } else { Delivery::Whole },
            ..CallRecord::default()
        };
        self.queue.backlog().open(&call);
        let work = CallWork {
            source: self.source.clone(),
            target,
            conversation: declared.conversation,
            named_caller: self.named_caller,
            traced: self.queue.is_traced.then(traced),
            use_id: declared.use_id,
            call,
            arguments,
            unwrapped: None,
            result: None,
            replacement: None,
            origins: Vec::new(),
            profile: self.context.lock().listed.as_ref().and_then(|it| it.surface.view.profile),
        };
        MeteredCall { queue: self.queue.clone(), work: Some(Box::new(work)) }
    }
}

impl Drop for HostMeter {
    fn drop(&mut self) {
        if self.ends_when_dropped && self.has_been_served() {
            self.book(None, None);
        }
    }
}

impl Declared {
    /// Falls back on the host's own id for the conversation.
    #[must_use]
    pub fn or_in(self, conversation: Option<String>) -> Self {
        let valid =
            conversation.filter(|name| (1..=LONGEST_CONVERSATION_NAME).contains(&name.len()));
        Self { conversation: self.conversation.or(valid), ..self }
    }

    /// A mistake here must not fail the call, so it is logged and the value is ignored.
    pub fn from_meta(meta: &Members) -> Self {
        let text = |value: &Json| {
            value.as_string().or_else(|| value.is_number().then(|| value.as_text().to_owned()))
        };
        let turn = meta
            .present(meta::TURN)
            .map(|turn| text(turn)?.parse().ok().filter(|turn| (1..=MAX_TURN).contains(turn)));
        let conversation = meta.present(meta::CONVERSATION).map(|name| {
            text(name).filter(|name| (1..=LONGEST_CONVERSATION_NAME).contains(&name.len()))
        });
        if turn == Some(None) || conversation == Some(None) {
            static WARNING: std::sync::Once = std::sync::Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "ignoring a declaration: {} must be a whole number from 1 to {MAX_TURN}, and {} a string of 1 to {LONGEST_CONVERSATION_NAME} bytes",
                    meta::TURN, meta::CONVERSATION
                );
            });
        }
        let use_id = USE_ID_KEYS.iter().find_map(|key| meta.string(key));
        Self { conversation: conversation.flatten(), turn: turn.flatten(), use_id }
    }

    pub fn conversation(&self) -> Option<&String> {
        self.conversation.as_ref()
    }
}

impl MeteredCall {
    /// Notes the tool's own arguments, where a meta-tool wrapped them.
    #[must_use]
    pub fn unwrapping(mut self, arguments: Json) -> Self {
        if let Some(work) = &mut self.work {
            work.unwrapped = Some(arguments);
        }
        self
    }

    /// It is a query that gives only a part of the held result.
    #[must_use]
    pub fn filtering(mut self) -> Self {
        if let Some(work) = &mut self.work {
            work.call.delivery = Delivery::Filtered;
        }
        self
    }

    /// It started this task, or reads its result.
    #[must_use]
    pub fn of_task(mut self, id: &str) -> Self {
        if let Some(work) = &mut self.work {
            work.call.link = Some(Key::of(id));
        }
        self
    }

    /// The answer of this query or script is charged to these tools.
    #[must_use]
    pub fn answering_from(mut self, origins: Vec<Origin>) -> Self {
        if let Some(work) = self.work.as_mut().filter(|it| it.target.kind == CallKind::Discovery) {
            work.origins = origins;
        }
        self
    }

    /// Its own target, as the only origin of its result.
    pub fn as_origin(&self) -> Vec<Origin> {
        self.work.iter().map(|work| Origin { target: work.target.clone(), weight: 1 }).collect()
    }

    pub fn finish_cut(mut self, raw: &Json, delivered: &Json, delivery: Delivery) {
        if let Some(work) = &mut self.work {
            work.replacement = Some(delivered.clone());
            work.call.delivery = delivery;
        }
        self.book(Some(raw.clone()), false);
    }

    pub fn finish(mut self, outcome: &Outcome) {
        match outcome {
            Ok(result) => self.book(Some(result.clone()), false),
            Err(error) => {
                if let Some(traced) = self.work.as_mut().and_then(|work| work.traced.as_mut()) {
                    traced.error_code = error.code();
                }
                self.book(Some(as_shown_to_model(error)), true);
            }
        }
    }

    /// For what the model never sees, such as an attempt that the host will repeat. Nothing is booked.
    pub fn discard(&mut self) {
        if let Some(work) = self.work.take() {
            self.queue.backlog().close(&work.call);
        }
    }

    fn book(&mut self, result: Option<Json>, failed: bool) {
        if let Some(mut work) = self.work.take() {
            work.result = result;
            work.call.failed = failed;
            work.call.ended = Timestamp::now().max(work.call.started);
            self.queue.push(Work::Call(work));
        }
    }
}

impl Drop for MeteredCall {
    fn drop(&mut self) {
        self.book(None, true);
    }
}

fn as_shown_to_model(error: &RpcError) -> Json {
    serde_json::json!({"content": [{"type": "text", "text": error.message()}]}).into()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::mcp::protocol::Era;
    use crate::settings::config::{Assignment, Size};
    use crate::tools::surface::View;

    #[test]
    fn an_idle_start_in_a_trial_shows_life_while_it_is_still_believed() {
        let assignment = Assignment { trial: "t".into(), arm: "lean".into(), per_mille: 500 };
        for (assignment, signs) in [(Some(assignment), 1), (None, 0)] {
            let source = Source {
                key: Key::random(),
                host: String::new(),
                model: None,
                affiliation: Default::default(),
                assignment,
                first_conversation: None,
                drawn_start: None,
                tokenizer: String::new(),
                turn_gap: Duration::ZERO,
                conversation_idle: Duration::ZERO,
            };
            let (queue, booked) = Queue::new(Size(1 << 20));
            let meter = HostMeter::new(Arc::new(queue), source, None, Key::random(), false, None);
            let view = View::new(Default::default(), Era::Legacy, Default::default());
            meter.served(Arc::new(Surface::new(Vec::new(), view)), Arc::default());
            meter.book_sign_of_life(Timestamp::now());
            assert_eq!(booked.try_iter().count(), 1);
            meter.book_sign_of_life(Timestamp::now().plus(Timeline::BELIEVED_OPEN / 2));
            assert_eq!(booked.try_iter().count(), signs);
        }
    }
}
