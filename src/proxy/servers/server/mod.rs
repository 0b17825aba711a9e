//! [`Server`]: one configured server, whatever the state of its connection.

pub(super) mod lists;
pub(super) mod subscriptions;
pub(super) mod supervise;

use std::collections::HashMap;
use std::sync::Arc;

use lists::Fetch;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::connection::setup::ServerContext;
use super::{Caller, Context, Events, Failure, Greeting, PendingRequest, Topic, bridge};
use crate::mcp::protocol::{Era, Json, Message, Notification, RpcError, headers, method};
use crate::plumbing::text;
use crate::settings::config::{Launch, ServerConfig};
use crate::tools::catalog::{Catalog, ListKind};
use crate::transport::oauth::Authorizer;

/// So that a low limit on one message does not also limit how many can be open.
const SMALLEST_BYTE_LIMIT: usize = 16 << 20;

pub struct Server {
    pub(super) setup: Arc<ServerContext>,
    pub(super) state: watch::Sender<State>,
    /// Until then, hosts wait for a server that has no cached catalogue.
    pub(super) start_deadline: Instant,
    pub(super) list_deadlines: [std::sync::OnceLock<Instant>; 4],
    pub(super) fetching: [tokio::sync::Mutex<()>; 4],
    pub(super) watched: Mutex<HashMap<Topic, super::server::subscriptions::Watchers>>,
    pub(super) listening: tokio::sync::Mutex<Option<AbortOnDropHandle<()>>>,
    pub(super) log_level: Mutex<Option<Json>>,
    /// Cuts a wait between attempts short.
    pub(super) wanted: Notify,
    pub(super) stopping: CancellationToken,
    /// Requests that wait for the connection leave in the order that they came.
    waiting_line: tokio::sync::Mutex<()>,
    /// The number and bytes of hosts' open requests.
    load: Mutex<(usize, usize)>,
}

/// One request's share of what a server may have open.
pub struct Admission<'a> {
    server: &'a Server,
    bytes: usize,
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        let mut load = self.server.load.lock();
        *load = (load.0 - 1, load.1 - self.bytes);
    }
}

#[derive(Default)]
pub(super) struct State {
    pub status: Status,
    pub catalog: Option<Arc<Catalog>>,
    pub fetches: [Option<Fetch>; 4],
    /// The announcements that have been acted on.
    pub handled: [u64; 4],
}

#[derive(Clone, Default)]
pub(super) enum Status {
    #[default]
    Starting,
    Ready(Arc<Connection>),
    Down(Failure),
}

impl Server {
    /// Starts the server and keeps it running until [`Self::stop`].
    pub fn start(
        config: Arc<ServerConfig>,
        context: &Arc<Context>,
        profile: Arc<Greeting>,
        events: Events,
    ) -> Arc<Self> {
        let authorizer = match &config.launch {
            Launch::Endpoint(endpoint) => Authorizer::for_endpoint(endpoint),
            _ => None,
        };

        let (stderr, announced) = Default::default();
        let server = Arc::new(Self {
            setup: Arc::new(ServerContext {
                config,
                context: context.clone(),
                profile,
                events,
                authorizer,
                stderr,
                announced,
            }),
            state: watch::Sender::default(),
            start_deadline: Instant::now() + context.limits.start_wait.0,
            list_deadlines: Default::default(),
            fetching: Default::default(),
            watched: Mutex::default(),
            listening: Default::default(),
            log_level: Mutex::default(),
            wanted: Notify::new(),
            stopping: CancellationToken::new(),
            waiting_line: Default::default(),
            load: Mutex::default(),
        });
        server.load_cached_catalog();
        context.tasks.spawn(server.clone().supervise());
        server
    }

    pub fn stop(&self) {
        self.stopping.cancel();
    }

    pub fn limits(&self) -> &crate::settings::config::Limits {
        &self.setup.context.limits
    }

    pub fn name(&self) -> &str {
        &self.setup.config.name
    }

    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        self.state.borrow().catalog.clone()
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.catalog().is_some_and(|catalog| catalog.identity.offers(capability))
    }

    pub fn is_ready(&self) -> bool {
        self.ready_connection().is_some()
    }

    pub fn failure(&self) -> Option<Failure> {
        match &self.state.borrow().status {
            Status::Down(failure) => Some(failure.clone()),
            _ => None,
        }
    }

    pub fn stderr_tail(&self) -> Vec<String> {
        self.setup.stderr.lines()
    }

    /// A failure in words that are safe to show.
    pub fn describe(&self, failure: &Failure) -> String {
        text::printable(&text::clip(&self.setup.config.redact(&failure.to_string()), 1000))
    }

    /// A failure as the host's error. One that the server itself gave passes unchanged.
    pub fn error(&self, failure: Failure) -> RpcError {
        match failure {
            Failure::Refused { method, error } if ListKind::from_method(method).is_some() => error,
            failure => RpcError::internal(format_args!(
                "ctxtax: server {:?}: {}",
                self.name(),
                self.describe(&failure)
            )),
        }
    }

    /// Waits until the server has introduced itself, has failed, or has become a straggler.
    pub async fn introduced(&self) {
        let mut state = self.state.subscribe();
        let known = state
            .wait_for(|state| state.catalog.is_some() || matches!(state.status, Status::Down(_)));
        timeout_at(self.start_deadline, known).await.map(drop).ok();
    }

    pub(super) fn ready_connection(&self) -> Option<Arc<Connection>> {
        match &self.state.borrow().status {
            Status::Ready(connection) if !connection.ended.is_cancelled() => {
                Some(connection.clone())
            }
            _ => None,
        }
    }

    pub(super) async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        let mut state = self.state.subscribe();
        let _place = self.waiting_line.lock().await;
        let status = state.wait_for(|state| match &state.status {
            Status::Ready(connection) => !connection.ended.is_cancelled(),
            status => matches!(status, Status::Down(_)),
        });
        match status.await.map(|state| state.status.clone()) {
            Ok(Status::Ready(connection)) => Ok(connection),
            Ok(Status::Down(failure)) => Err(failure),
            _ => Err(Failure::Stopped),
        }
    }

    /// Like [`Self::connection`], but a remote server that is down is tried again at once, which
    /// costs little.
    async fn connection_for_host(&self) -> Result<Arc<Connection>, Failure> {
        let may_be_back = |failure: &Failure| match failure {
            Failure::NeedsLogin { .. } => {
                self.setup.authorizer.as_ref().is_some_and(|login| login.login_id().is_some())
            }
            Failure::Stopped | Failure::TimedOut { .. } => false,
            _ => matches!(self.setup.config.launch, Launch::Endpoint(_)),
        };
        if self.failure().as_ref().is_some_and(may_be_back) {
            let mut state = self.state.subscribe();
            self.wanted.notify_one();
            timeout_at(Instant::now() + self.setup.context.limits.start_wait.0, state.changed())
                .await
                .ok();
        }
        self.connection().await
    }

    /// Keeps a server that has stopped answering from using up the proxy's memory and places.
    pub fn admit(&self, bytes: usize) -> Result<Admission<'_>, Failure> {
        let (limits, mut load) = (&self.setup.context.limits, self.load.lock());
        if load.0 >= limits.max_calls_in_flight.get() as usize {
            return Err(Failure::broken(format_args!(
                "it has {} requests open; retry, or raise limits.max_calls_in_flight",
                load.0
            )));
        }
        if load.1 + bytes > limits.max_message_size.0.saturating_mul(2).max(SMALLEST_BYTE_LIMIT) {
            return Err(Failure::broken(
                "its open requests fill twice limits.max_message_size; retry when it has answered",
            ));
        }
        *load = (load.0 + 1, load.1 + bytes);
        Ok(Admission { server: self, bytes })
    }

    /// Sends a host's request, in the form that this server's era needs.
    pub async fn call(
        &self,
        method: &str,
        params: Option<Json>,
        caller: &Caller,
    ) -> Result<PendingRequest, Failure> {
        let connection = self.connection_for_host().await?;
        let profile = &self.setup.profile;
        let params = match (profile.revision.era(), connection.revision().era()) {
            (Era::Legacy, Era::Modern) => {
                // A legacy host that sets no level leaves the choice to the server.
                let level = self
                    .log_level
                    .lock()
                    .clone()
                    .or_else(|| self.offers("logging").then(|| Json::of("info")));
                Some(bridge::modern_params(params, profile, level))
            }
            (Era::Modern, Era::Legacy) => {
                Box::pin(self.hear_all_logs(params.as_ref())).await;
                params.map(|params| bridge::legacy_params(&params))
            }
            _ => params,
        };
        let mut headers = http::HeaderMap::new();
        if let Some(params) = params.as_ref().filter(|_| connection.needs_headers()) {
            headers.clone_from(&caller.headers);
            headers.extend(headers::for_request(
                method,
                params,
                &self.mirrored_params(method, params),
            ));
        }
        Ok(connection.start(method, params, caller, headers).await)
    }

    fn mirrored_params(&self, method: &str, params: &Json) -> Vec<headers::MirroredParam> {
        let called =
            params.string("name").filter(|_| method == method::CALL_TOOL).zip(self.catalog());
        let tool = called.and_then(|(name, catalog)| {
            catalog.items(ListKind::Tools).iter().find(|tool| tool.key == name).cloned()
        });
        tool.and_then(|tool| headers::mirrored_params(&tool.raw).ok()).unwrap_or_default()
    }

    /// Passes a legacy host's notification on, if the server is up and of that era.
    pub fn notify(&self, notification: Notification) {
        if let Some(connection) =
            self.ready_connection().filter(|connection| connection.revision().era() == Era::Legacy)
        {
            connection.send_if_room(Message::Notification(notification));
        }
    }
}
