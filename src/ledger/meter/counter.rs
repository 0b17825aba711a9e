//! The counting thread: payloads in, usage events out.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::ledger_writer::LedgerWriter;
use super::live::Live;
use super::queue::{Backlog, CallWork, Work};
use super::surfaces::SurfaceCounter;
use super::telemetry::Telemetry;
use crate::account::{
    CallIdentity, CallKind, CallRecord, Event, Key, Origin, Route, Served, Target,
};
use crate::ledger::metrics::Metrics;
use crate::mcp::protocol::{Json, meta};
use crate::mcp::results;
use crate::model::tokens::Tokenizer;

/// While calls keep coming the thread naps instead of waiting on the queue, so that the
/// forwarding path does not pay for waking it each time.
const NAP: Duration = Duration::from_millis(10);

/// No scrape asks for the turns of metrics that are pushed.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(2);

struct Counter {
    tokenizer: Tokenizer,
    backlog: Arc<Backlog>,
    ledger: Option<LedgerWriter>,
    live: Live,
    surfaces: SurfaceCounter,
    /// A digest takes longer than counting a small call, and one tool is often called again.
    last_target: Option<(Target, Key)>,
    telemetry: Option<Telemetry>,
    has_warned: bool,
}

pub(super) fn start(
    tokenizer: Tokenizer,
    queue: mpsc::Receiver<Work>,
    backlog: Arc<Backlog>,
    ledger: Option<LedgerWriter>,
    metrics: Arc<Metrics>,
    is_over_http: bool,
) {
    std::thread::spawn(move || {
        let telemetry = Telemetry::is_wanted().then(|| Telemetry::start(&metrics, is_over_http));
        let telemetry = telemetry.and_then(|started| {
            started
                .inspect_err(|error| tracing::warn!("not exporting to OpenTelemetry: {error:#}"))
                .ok()
        });
        let patience = if telemetry.is_some() { PUBLISH_INTERVAL } else { Duration::MAX };
        let mut counter = Counter {
            tokenizer,
            backlog,
            ledger,
            live: Live::new(metrics),
            surfaces: SurfaceCounter::default(),
            last_target: None,
            telemetry,
            has_warned: false,
        };
        let mut published = Instant::now();
        loop {
            match queue.recv_timeout(patience) {
                Ok(work) => std::iter::once(work)
                    .chain(queue.try_iter())
                    .for_each(|work| counter.handle(work)),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            if published.elapsed() >= patience {
                counter.publish();
                published = Instant::now();
            }
            std::thread::sleep(NAP);
        }
    });
}

impl Counter {
    fn publish(&mut self) {
        self.live.publish(&self.backlog.oldest_open());
    }

    fn finish(&mut self) {
        if let Some(ledger) = self.ledger.take() {
            ledger.finish();
        }
        if let Some(telemetry) = self.telemetry.take() {
            self.publish();
            telemetry.finish();
        }
    }

    fn handle(&mut self, work: Work) {
        let event = match work {
            Work::Served { source, server_set, at, listed, loaded } => {
                let surface = listed.map(|listed| self.surfaces.count(listed));
                Event::Served {
                    served: Served { at, source: source.key, server_set, surface, loaded },
                    source,
                }
            }
            Work::Call(mut work) => {
                let origins = std::mem::take(&mut work.origins);
                let mut event = self.count_call(*work);
                let shares = share_out(&mut event, origins);
                return [event].into_iter().chain(shares).for_each(|event| self.book(event));
            }
            Work::Publish(_done) => return self.publish(),
            Work::Finish(_done) => return self.finish(),
        };
        self.book(event);
    }

    fn book(&mut self, event: Event) {
        self.live.record(&event);
        if let Some(ledger) = &mut self.ledger {
            ledger.append(event);
        }
    }

    fn key_of(&mut self, target: &Target) -> Key {
        self.last_target.take_if(|(last, _)| last != target);
        self.last_target.get_or_insert_with(|| (target.clone(), target.key())).1
    }

    fn count_call(&mut self, mut work: CallWork) -> Event {
        let bytes = work.payload_bytes();
        if !work.call.estimated && self.backlog.is_hurried.load(Ordering::Relaxed) {
            work.estimate();
        }
        let CallWork {
            source,
            target,
            conversation,
            named_caller,
            traced,
            use_id,
            mut call,
            arguments,
            unwrapped,
            result,
            replacement,
            profile,
            origins: _,
        } = work;
        let is_in_context = call.route != Route::Script;
        let given = &arguments.clone().unwrap_or(Json::EMPTY_OBJECT);
        call.identity = CallIdentity {
            use_id: use_id.filter(|_| is_in_context).map(|id| Key::of(&id)),
            arguments: (!call.estimated).then(|| CallIdentity::digest_of(given)),
        };
        let own_arguments = unwrapped.as_ref().unwrap_or(given);
        call.argument_count =
            (!call.estimated).then(|| own_arguments.members().iter().count() as u64);
        let own_result = result.as_ref().filter(|_| target.kind == CallKind::Discovery);
        let handle = handle_of(&target, given, replacement.as_ref().or(own_result));
        call.link = handle.map(|handle| Key::of(handle.trim())).or(call.link);
        if let Some(arguments) = arguments.filter(|_| is_in_context) {
            call.arguments = self.tokenizer.count_json(&arguments);
        }
        if let Some(result) = result {
            call.raw = self.tokenizer.count_result(&result);
            let by_host =
                |result| profile.map(|profile| profile.result_cost(self.tokenizer, result));
            call.unfiltered = by_host(&result).unwrap_or(call.raw);
            call.delivered = match &replacement {
                _ if !is_in_context => 0,
                Some(cut) => by_host(cut).unwrap_or_else(|| self.tokenizer.count_result(cut)),
                None => call.unfiltered,
            };
            call.is_doubled = results::is_doubled(&result);
            call.failed |= results::is_error(&result);
        }
        if target.kind == CallKind::Discovery {
            call.overhead = call.arguments + call.delivered;
        } else if let Some(own) = unwrapped {
            call.overhead = call.arguments.saturating_sub(self.tokenizer.count_json(&own));
        }
        self.backlog.bytes.fetch_sub(bytes, Ordering::Relaxed);
        if call.estimated && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "the meter is behind, so some calls are estimated from their size; see limits.meter_queue"
            );
        }
        self.backlog.close(&call);
        (call.target, call.kind) = (self.key_of(&target), target.kind);
        call.conversation = conversation
            .as_ref()
            .map(|name| Key::of(&(name, self.tokenizer.name())).within(named_caller));
        if let Some((telemetry, traced)) = self.telemetry.as_ref().zip(traced) {
            telemetry.record(traced, &source, &target, &call);
        }
        Event::Call { source, target, conversation, call }
    }
}

/// Moves the answer of a query or a script to the tools that it came from. Its code stays overhead.
fn share_out(event: &mut Event, origins: Vec<Origin>) -> Vec<Event> {
    let mut weight_left: u64 = origins.iter().map(|origin| origin.weight).sum();
    let Event::Call { source, target, conversation, call } = event else { return Vec::new() };
    if weight_left == 0 {
        return Vec::new();
    }
    let route = if target.name == Target::QUERY { Route::QueryAnswer } else { Route::ScriptAnswer };
    (call.raw, call.unfiltered, call.overhead) = (0, 0, call.arguments);
    let share = |Origin { target, weight }| {
        let delivered = (call.delivered * weight).checked_div(weight_left).unwrap_or(0);
        (call.delivered, weight_left) = (call.delivered - delivered, weight_left - weight);
        let call = CallRecord {
            target: target.key(),
            kind: target.kind,
            route,
            arguments: 0,
            overhead: 0,
            delivered,
            failed: false,
            estimated: false,
            identity: CallIdentity::default(),
            argument_count: None,
            ..*call
        };
        Event::Call { source: source.clone(), target, conversation: conversation.clone(), call }
    };
    origins.into_iter().map(share).collect()
}

/// The held result that a query reads, or else the one that a call leaves behind.
fn handle_of(target: &Target, arguments: &Json, delivered: Option<&Json>) -> Option<String> {
    if target.kind == CallKind::Discovery && target.name == Target::QUERY {
        return arguments.string("handle");
    }
    delivered?.at(&[meta::KEY, meta::HANDLE])?.as_string()
}
