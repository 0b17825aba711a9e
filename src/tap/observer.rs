//! The thread that turns captured exchanges into observed turns.

use std::collections::HashMap;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::Api;
use super::capture::Exchange;
use super::count::{self, Counter};
use super::names::Naming;
use super::prompt::{self, Prompt};
use super::reply::Reply;
use super::threads::{Origin, Threads};
use crate::config::{Limits, TurnSettings};
use crate::host_files::{Environment, HostKind, Setup};
use crate::meter::LedgerWriter;
use crate::protocol::Members;
use crate::store::Place;
use crate::tax::{Event, Key, Observed, RequestFacts, Source};
use crate::text;
use crate::tokens::{ImageFormula, Tokenizer};

/// Bytes waiting to be counted. A request beyond this is forwarded and not booked.
const LARGEST_BACKLOG: usize = 256 << 20;
/// At exit, for replies whose host has gone to be noticed.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Observer {
    work: mpsc::Sender<Work>,
    backlog: Arc<AtomicUsize>,
    pub(super) in_flight: TaskTracker,
}

enum Work {
    Exchange(Box<Exchange>),
    Finish(oneshot::Sender<Vec<Key>>),
}

struct Booking {
    tokenizer: Tokenizer,
    environment: Environment,
    counter: Counter,
    threads: Threads,
    /// The keys in each host's config.
    servers: HashMap<HostKind, Vec<String>>,
    run: Key,
}

impl Observer {
    pub fn start(tokenizer: Tokenizer, ledger: Place, environment: Environment) -> Arc<Self> {
        let ((work, queue), backlog) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        let observer =
            Arc::new(Self { work, backlog: backlog.clone(), in_flight: TaskTracker::new() });
        let (threads, servers) = Default::default();
        let mut booking = Booking {
            tokenizer,
            environment,
            counter: Counter::new(tokenizer),
            threads,
            servers,
            run: Key::random(),
        };
        std::thread::spawn(move || {
            let (mut writer, mut sources) = (
                LedgerWriter::start(ledger, Limits::default().spool, Arc::default()),
                indexmap::IndexSet::new(),
            );
            for work in queue {
                let exchange = match work {
                    Work::Exchange(exchange) => exchange,
                    Work::Finish(done) => {
                        writer.finish();
                        return drop(done.send(sources.into_iter().collect()));
                    }
                };
                backlog.fetch_sub(exchange.bytes(), Ordering::Relaxed);
                match booking.observe(&exchange) {
                    Ok((source, conversation, turn)) => {
                        sources.insert(source.key);
                        writer.append(Event::Observed {
                            source: Arc::new(source),
                            conversation,
                            turn: Box::new(turn),
                        });
                    }
                    Err(reason) => tracing::warn!(
                        "a request was forwarded but not booked: {}",
                        text::printable(&reason)
                    ),
                }
            }
        });
        observer
    }

    pub(super) fn submit(&self, exchange: Exchange) {
        if self.backlog.fetch_add(exchange.bytes(), Ordering::Relaxed) > LARGEST_BACKLOG {
            self.backlog.fetch_sub(exchange.bytes(), Ordering::Relaxed);
            return tracing::warn!(
                "a request was forwarded but not booked: counting is 256 MiB behind"
            );
        }
        self.work.send(Work::Exchange(Box::new(exchange))).ok();
    }

    /// Books what is left, and gives the sources that it has booked under.
    pub async fn finish(&self) -> Vec<Key> {
        self.in_flight.close();
        tokio::time::timeout(PATIENCE, self.in_flight.wait()).await.ok();
        let (done, sources) = oneshot::channel();
        self.work.send(Work::Finish(done)).ok();
        sources.await.unwrap_or_default()
    }
}

impl Exchange {
    fn bytes(&self) -> usize {
        self.request.length + self.reply.length
    }
}

impl Booking {
    fn observe(&mut self, exchange: &Exchange) -> Result<(Source, String, Observed), String> {
        let body = Members::parse(&exchange.request.decoded()?)
            .map_err(|_| "its body is no JSON object")?;
        let prompt =
            Prompt::read(exchange.api, &exchange.path, &body).ok_or("its body has no messages")?;
        let reply = exchange
            .reply
            .decoded()
            .map(|body| Reply::read(exchange.api, &body))
            .unwrap_or_default();
        if reply.is_refusal {
            return Err("the provider answered with an error".to_owned());
        }
        let host = HostKind::calling_itself(&exchange.user_agent);
        let keys = |host| {
            Setup::find_readable(host, &self.environment)
                .and_then(|setup| setup.servers())
                .unwrap_or_default()
                .into_keys()
                .collect()
        };
        let naming = Naming {
            host,
            servers: host
                .map_or(&[], |host| self.servers.entry(host).or_insert_with(|| keys(host))),
            marks_mcp: prompt.tools.iter().any(|tool| tool.name.starts_with("mcp_")),
        };
        let images = if exchange.api == Api::Anthropic {
            ImageFormula::Anthropic
        } else {
            ImageFormula::OpenAi
        };
        let preamble = self.counter.preamble(&prompt, &naming);
        let mut history =
            prompt.continues.as_ref().map(|id| self.threads.history_until(id)).unwrap_or_default();
        history.extend(prompt.items.iter().map(|item| self.counter.item(item, &naming, images)));
        let added = prompt::output_items(&reply.output)
            .iter()
            .map(|item| self.counter.item(item, &naming, images))
            .collect();
        tracing::debug!(
            "tokenized {} new bytes of a request",
            std::mem::take(&mut self.counter.bytes_tokenized)
        );

        let carried = count::carried(&history);
        let written = preamble.system + history.iter().map(|item| item.tokens).sum::<u64>();
        let of_tools: u64 = carried.iter().map(|calls| calls.arguments + calls.results).sum();
        let rest = written.saturating_sub(of_tools + preamble.mentioned);
        let source = self.source(host.map_or_else(
            || exchange.user_agent.split(['/', ' ']).next().unwrap_or_default(),
            |host| host.name(),
        ));
        let conversation =
            exchange.conversation.clone().or(prompt.conversation.map(|id| text::clip(&id, 200)));
        let origin =
            Origin { host: source.host.clone(), conversation, agent: exchange.agent.clone() };
        let (thread, changes) = self.threads.place(origin, &preamble, history);
        thread.reply = reply.id.map(|id| (id, added));
        let turn = Observed {
            source: source.key,
            conversation: Key::of(&(&thread.name, self.tokenizer.name())),
            kind: thread.kind,
            started: exchange.started,
            ended: exchange.ended,
            carried,
            request: RequestFacts {
                model: text::clip(&prompt.model.unwrap_or_default(), 200),
                host_tools: preamble.host_tools,
                rest,
                counted: preamble.surface.always_on + of_tools + preamble.host_tools + rest,
                usage: reply.usage,
                compacted: changes.compacted,
                cache_voided: changes.cache_voided,
            },
            surface: Arc::new(preamble.surface),
        };
        Ok((source, thread.name.clone(), turn))
    }

    fn source(&self, host: &str) -> Source {
        let TurnSettings { gap, conversation_idle } = TurnSettings::default();
        Source {
            key: Key::of(&(self.run.0, host)),
            host: text::clip(host, 100),
            team: None,
            tokenizer: self.tokenizer.name().to_owned(),
            turn_gap: gap.0,
            conversation_idle: conversation_idle.0,
        }
    }
}
