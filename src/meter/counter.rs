//! The counting thread: payloads in, usage events out.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::ledger_writer::LedgerWriter;
use super::live::Live;
use super::queue::{Backlog, CallWork, Delivery, Held, Work};
use crate::config::Mode;
use crate::metrics::Metrics;
use crate::results;
use crate::surface::{Exposure, Surface, Tool};
use crate::tax::{CallKind, Event, Key, Served, ServerCost, SurfaceCost, Target, ToolCost};
use crate::tokens::Tokenizer;

/// While calls keep coming the thread naps instead of waiting on the queue, so that the
/// forwarding path does not pay for waking it each time.
const NAP: Duration = Duration::from_millis(10);

struct Counter {
    tokenizer: Tokenizer,
    backlog: Arc<Backlog>,
    ledger: Option<LedgerWriter>,
    live: Live,
    /// The last surface counted, by what it was counted from. Every new connection brings one.
    last_surface: Option<(Key, Arc<SurfaceCost>)>,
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
        last_surface: None,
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
                let surface = held.map(|held| self.count_surface(&held));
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
        } = work;
        if let Some(arguments) = arguments {
            call.arguments = self.tokenizer.count_json(&arguments);
        }
        if let Some(result) = result {
            call.raw = self.tokenizer.count_result(&result);
            call.delivered = match delivery {
                Delivery::Whole => call.raw,
                Delivery::Cut(delivered) => self.tokenizer.count_result(&delivered),
                Delivery::Withheld => 0,
            };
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
        call.target = target.key();
        call.conversation =
            conversation.as_ref().map(|name| Key::of(&(name, self.tokenizer.name())));
        Event::Call { source, target, conversation, call }
    }

    fn count_surface(&mut self, Held { surface, instructions }: &Held) -> Arc<SurfaceCost> {
        let names: Vec<_> = surface
            .tools
            .iter()
            .map(|tool| {
                (&surface.offers[tool.server].name, &tool.name, tool.is_enabled(), &tool.definition)
            })
            .collect();
        let key = Key::of(&(self.tokenizer.name(), &surface.listed, names, &instructions.sections));
        if let Some((_, known)) = self.last_surface.as_ref().filter(|(last, _)| *last == key) {
            return known.clone();
        }
        let tool_cost = |tool: &Tool| ToolCost {
            server: surface.offers[tool.server].name.clone(),
            name: tool.name.clone(),
            enabled: tool.is_enabled(),
            tokens: if tool.exposure == Exposure::Listed {
                self.tokenizer.count_definition(&tool.definition)
            } else {
                0
            },
        };
        let meta_tools = surface.meta_tools.iter().map(|(tool, definition)| ToolCost {
            server: Target::PROXY.to_owned(),
            name: tool.name().to_owned(),
            enabled: true,
            tokens: self.tokenizer.count_definition(definition),
        });
        let tools: Vec<_> = surface.tools.iter().map(tool_cost).chain(meta_tools).collect();
        // Each section costs what it adds to the text, so that the parts sum to the whole.
        let (mut text, mut total, mut servers) = (String::new(), 0, Vec::new());
        for (name, section) in &instructions.sections {
            text = if text.is_empty() { section.clone() } else { format!("{text}\n\n{section}") };
            let before = std::mem::replace(&mut total, self.tokenizer.count(&text));
            servers.push(ServerCost {
                name: name.clone(),
                instructions: total.saturating_sub(before),
            });
        }
        let definitions: u64 = tools.iter().map(|tool| tool.tokens).sum();
        let cost_in = |mode: Mode| {
            let view = if mode == Mode::AlwaysOn {
                surface.view.baseline()
            } else {
                surface.view.forcing(mode)
            };
            let is_plain = surface.meta_tools.is_empty() && !surface.view.presentation.compact;
            let is_as_served =
                surface.mode_name() == mode.name() && (mode != Mode::AlwaysOn || is_plain);
            if is_as_served {
                definitions + total
            } else {
                Surface::new(surface.offers.clone(), view).per_turn()
            }
        };
        let [always_on, deferred, search] =
            [Mode::AlwaysOn, Mode::Deferred, Mode::Search].map(cost_in);
        let cost = Arc::new(SurfaceCost {
            key,
            mode: surface.mode_name().to_owned(),
            always_on,
            deferred,
            search,
            definitions,
            instructions: total,
            servers,
            tools,
        });
        self.last_surface = Some((key, cost.clone()));
        cost
    }
}
