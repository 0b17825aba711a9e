//! Counting what passes, away from the forwarding path.
//!
//! The proxy hands payloads to a [`HostMeter`], which only queues them. One thread counts them and
//! keeps the metrics; another writes the ledger. Neither can delay a call, and a stuck ledger
//! cannot delay the counting.

mod counter;
mod courier;
mod host_meter;
mod ledger_writer;
mod live;
mod queue;
mod served_names;
mod surfaces;
mod telemetry;
mod unwritten;

use std::sync::Arc;
use std::time::Duration;

pub use host_meter::{Declared, HostMeter, MeteredCall};
pub use ledger_writer::LedgerWriter;
use queue::{Queue, Work};
pub use served_names::ServedNames;
pub use telemetry::Traced;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::account::{Key, Source};
use crate::ledger::metrics::{self, Metrics};
use crate::ledger::sql::Place;
use crate::ledger::store::sealed;
use crate::model::tokens::Tokenizer;
use crate::plumbing::text;
use crate::settings::config::{Affiliation, Assignment, Config};
use crate::transport::listener::Visitor;

/// After the wait for exact counts, for the estimates and the last write.
const LAST_PATIENCE: Duration = Duration::from_secs(30);

pub struct Meter {
    queue: Arc<Queue>,
    metrics: Arc<Metrics>,
    /// A source with this run's settings, but no identity.
    settings: Source,
    server_set: Key,
    patience: Duration,
    served_names: Option<Arc<ServedNames>>,
}

/// What holds for everything that one proxy books.
#[derive(Clone, Debug, Default)]
pub struct HostStart {
    /// Hosts connect over HTTP, and may be on any machine.
    pub is_over_http: bool,
    pub affiliation: Affiliation,
    pub assignment: Option<Assignment>,
    /// The id of the conversation that the host started with.
    pub first_conversation: Option<String>,
    /// To be kept for a tap in the same process.
    pub served_names: Option<Arc<ServedNames>>,
}

impl Meter {
    /// Without a ledger there are only metrics.
    pub fn start(
        config: &Config,
        tokenizer: Tokenizer,
        ledger: Option<Place>,
        host: HostStart,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (queue, work) = Queue::new(config.limits.meter_queue);
        metrics.info.with_label_values(&[env!("CARGO_PKG_VERSION"), tokenizer.name()]).set(1);
        let writer =
            ledger.map(|place| LedgerWriter::start(place, config.limits.spool, metrics.clone()));
        counter::start(
            tokenizer,
            work,
            queue.backlog().clone(),
            writer,
            metrics.clone(),
            host.is_over_http,
        );
        let server_set = server_set(config, host.is_over_http);
        let settings = Source {
            key: Key::default(),
            host: String::new(),
            model: None,
            affiliation: host.affiliation,
            assignment: host.assignment,
            first_conversation: host.first_conversation.as_deref().map(Key::of),
            drawn_start: None,
            tokenizer: tokenizer.name().to_owned(),
            turn_gap: config.turns.gap.0,
            conversation_idle: config.turns.conversation_idle.0,
        };
        Self {
            queue: Arc::new(queue),
            metrics,
            settings,
            server_set,
            patience: config.limits.count_wait.0,
            served_names: host.served_names,
        }
    }

    /// A meter that ends with the host's connection.
    ///
    /// The proxies of one host `process` come to the same source, and so add up.
    pub fn for_connection(
        &self,
        host: &str,
        model: Option<String>,
        process: Option<&str>,
        visitor: &Visitor,
    ) -> HostMeter {
        let Source { tokenizer, turn_gap, conversation_idle, affiliation, .. } = &self.settings;
        let key = process.map_or_else(Key::random, |process| {
            Key::of(&(process, tokenizer, turn_gap, conversation_idle, &affiliation.machine))
        });
        self.for_host(key, host, model, visitor, true)
    }

    /// The meter of a caller's stateless requests that look alike. Other processes come to the same one.
    pub fn for_stateless_host(&self, host: &str, likeness: &str, visitor: &Visitor) -> HostMeter {
        let Source { tokenizer, turn_gap, conversation_idle, .. } = &self.settings;
        let key = Key::of(&(likeness, self.server_set.0, tokenizer, turn_gap, conversation_idle));
        // A source is labelled once, and those of earlier versions have no user.
        let key = visitor.principal.as_ref().map_or(key, |it| Key::of(&(key, &it.user)));
        self.for_host(
            key.within(visitor.key()).within(visitor.service.as_ref().map(Key::of)),
            host,
            None,
            visitor,
            false,
        )
    }

    fn for_host(
        &self,
        key: Key,
        host: &str,
        model: Option<String>,
        visitor: &Visitor,
        ends_when_dropped: bool,
    ) -> HostMeter {
        let source = Source {
            key,
            host: text::clip(host, 100),
            model: model.map(|model| text::clip(&model, 200)),
            affiliation: visitor.affiliation().or(&self.settings.affiliation),
            ..self.settings.clone()
        };
        HostMeter::new(
            self.queue.clone(),
            source,
            visitor.key(),
            self.server_set,
            ends_when_dropped,
            self.served_names.clone(),
        )
    }

    /// The metrics, including every call that has been answered.
    pub async fn render_metrics(&self) -> String {
        let (done, wait) = oneshot::channel();
        self.queue.push(Work::Publish(done));
        timeout(self.patience, wait).await.ok();
        metrics::render(&self.metrics.gather())
    }

    /// Counts and writes what is left. If counting takes too long, the rest is estimated.
    pub async fn finish(&self) {
        let (done, mut wait) = oneshot::channel();
        self.queue.push(Work::Finish(done));
        if timeout(self.patience, &mut wait).await.is_err() {
            self.queue.hurry();
            if timeout(LAST_PATIENCE, wait).await.is_err() {
                tracing::warn!("the last calls could not be counted in time");
            }
        }
    }
}

/// Two proxies of one host may differ only in their servers' arguments. A listener's replicas have to agree,
/// and share no secret to seal those with.
fn server_set(config: &Config, is_over_http: bool) -> Key {
    let servers = config.servers.iter();
    match is_over_http {
        true => Key::of(&Vec::from_iter(servers.map(|it| it.fingerprint()))),
        false => sealed(Key::of(&Vec::from_iter(servers.map(|it| it.whole_launch())))),
    }
}
