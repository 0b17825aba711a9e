//! The counting thread: payloads in, usage events out.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::ledger_writer::LedgerWriter;
use super::live::Live;
use super::queue::{Backlog, CallWork, Delivery, Work};
use super::surfaces::SurfaceCounter;
use crate::metrics::Metrics;
use crate::results;
use crate::tax::{CallKind, Event, Key, Served};
use crate::tokens::Tokenizer;

/// While calls keep coming the thread naps instead of waiting on the queue, so that the
/// forwarding path does not pay for waking it each time.
const NAP: Duration = Duration::from_millis(10);

struct Counter {
    tokenizer: Tokenizer,
    backlog: Arc<Backlog>,
    ledger: Option<LedgerWriter>,
    live: Live,
    surfaces: SurfaceCounter,
    has_warned: bool,
}

pub(super) fn start(
    tokenizer: Tokenizer,
    queue: mpsc::Receiver<Work>,
    backlog: Arc<Backlog>,
    ledger: Option<LedgerWriter>,
    metrics: Arc<Metrics>,
) {
    let mut counter = Counter {
        tokenizer,
        backlog,
        ledger,
        live: Live::new(metrics),
        surfaces: SurfaceCounter::default(),
        has_warned: false,
    };
    std::thread::spawn(move || {
        while let Ok(work) = queue.recv() {
            std::iter::once(work).chain(queue.try_iter()).for_each(|work| counter.handle(work));
            std::thread::sleep(NAP);
        }
    });
}

impl Counter {
    fn handle(&mut self, work: Work) {
        let event = match work {
            Work::Served { source, server_set, at, held } => {
                let surface = held.map(|held| self.surfaces.count(&held));
                Event::Served {
                    served: Served { at, source: source.key, server_set, surface },
                    source,
                }
            }
            Work::Call(work) => self.count_call(*work),
            Work::Publish(_done) => return self.live.publish(&self.backlog.oldest_open()),
            Work::Finish(_done) => {
                return self.ledger.take().into_iter().for_each(LedgerWriter::finish);
            }
        };
        self.live.record(&event);
        if let Some(ledger) = &mut self.ledger {
            ledger.append(event);
        }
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
            mut call,
            arguments,
            unwrapped,
            result,
            delivery,
            profile,
        } = work;
        if let Some(arguments) = arguments {
            call.arguments = self.tokenizer.count_json(&arguments);
        }
        if let Some(result) = result {
            call.raw = self.tokenizer.count_result(&result);
            let by_host =
                |result| profile.map(|profile| profile.result_cost(self.tokenizer, result));
            call.unfiltered = by_host(&result).unwrap_or(call.raw);
            call.delivered = match &delivery {
                Delivery::Whole => call.unfiltered,
                Delivery::Cut(delivered) => {
                    by_host(delivered).unwrap_or_else(|| self.tokenizer.count_result(delivered))
                }
                Delivery::Withheld => 0,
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
        (call.target, call.kind) = (target.key(), target.kind);
        call.conversation =
            conversation.as_ref().map(|name| Key::of(&(name, self.tokenizer.name())));
        Event::Call { source, target, conversation, call }
    }
}
