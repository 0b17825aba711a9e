//! [`Host`]: one host's connection, whatever its transport.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::join_all;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::exchange::Exchange;
use super::session::Session;
use super::{Proxy, modern, router};
use crate::ledger::meter::HostMeter;
use crate::mcp::protocol::{
    Id, Json, Malformed, Members, Message, Notification, Request, Revision, RpcError, headers,
    meta, method,
};
use crate::plumbing::time::Timestamp;
use crate::proxy::servers::{Caller, Greeting};
use crate::settings::config::Mode;
use crate::transport::listener::Visitor;
use crate::transport::{Budget, Outbox};

const LIFE_CHECK: std::time::Duration = std::time::Duration::from_secs(10);

static LAST_HOST_ID: AtomicU64 = AtomicU64::new(0);

pub(super) struct Host {
    proxy: Arc<Proxy>,
    id: u64,
    /// The mode in the path that it used.
    mode: Option<Mode>,
    visitor: Visitor,
    /// Set for a stateless HTTP request, which has no connection that could own servers or a meter.
    headers: Option<Arc<HeaderMap>>,
    legacy: Mutex<Option<Arc<Session>>>,
    host_meter: OnceLock<Arc<HostMeter>>,
    in_flight: Mutex<HashMap<Id, InFlight>>,
    /// Bounds the replies that it has not read, over all its HTTP requests.
    pub unread: Budget,
    /// Cancels everything in flight.
    pub gone: CancellationToken,
}

/// How a host came in: the mode in its path, and whose token it showed.
#[derive(Default)]
pub(super) struct Admission {
    pub mode: Option<Mode>,
    pub visitor: Visitor,
}

struct InFlight {
    cancelled: CancellationToken,
    caller: Caller,
    is_stream: bool,
}

impl Host {
    pub(super) fn connected(proxy: &Arc<Proxy>, entry: Admission) -> Arc<Self> {
        Self::new(proxy, entry, None, OnceLock::new())
    }

    pub(super) fn stateless(
        proxy: &Arc<Proxy>,
        entry: Admission,
        headers: HeaderMap,
        host_meter: Arc<HostMeter>,
    ) -> Arc<Self> {
        Self::new(proxy, entry, Some(headers.into()), host_meter.into())
    }

    fn new(
        proxy: &Arc<Proxy>,
        Admission { mode, visitor }: Admission,
        headers: Option<Arc<HeaderMap>>,
        host_meter: OnceLock<Arc<HostMeter>>,
    ) -> Arc<Self> {
        let id = LAST_HOST_ID.fetch_add(1, Ordering::Relaxed);
        let gone = proxy.stopping.child_token();
        Arc::new(Self {
            proxy: proxy.clone(),
            id,
            mode,
            visitor,
            headers,
            legacy: Mutex::default(),
            host_meter,
            in_flight: Mutex::default(),
            unread: Budget::default(),
            gone,
        })
    }

    pub(super) fn belongs_to(&self, visitor: &Visitor) -> bool {
        self.visitor.key() == visitor.key()
    }

    pub(super) fn legacy_session(&self) -> Option<Arc<Session>> {
        self.legacy.lock().clone()
    }

    /// It goes by the wall clock, since a timer stands still while a laptop sleeps.
    pub(super) async fn keep_showing_life(&self) -> Infallible {
        loop {
            tokio::time::sleep(LIFE_CHECK).await;
            self.host_meter.get().inspect(|it| it.book_sign_of_life(Timestamp::now()));
        }
    }

    pub(super) fn close(&self) {
        self.gone.cancel();
        self.close_session();
    }

    fn close_session(&self) {
        if let Some(session) = self.legacy.lock().take() {
            session.closed.cancel();
        }
    }

    /// Ends the requests that would otherwise never end.
    pub(super) fn end_streams(&self) {
        self.in_flight
            .lock()
            .values()
            .filter(|request| request.is_stream)
            .for_each(|request| request.cancelled.cancel());
    }

    /// Takes one line or body. Replies go to `out`, which is dropped when none can follow.
    pub(super) async fn receive(self: &Arc<Self>, text: &Bytes, out: &Outbox) {
        if let Some(batch) =
            text.starts_with(b"[").then(|| Json::parse(text.clone()).ok()).flatten()
        {
            return self.receive_batch(batch.elements(), out).await;
        }
        self.handle(self.parse(text), out).await;
    }

    fn parse(&self, text: &Bytes) -> Result<Message, Malformed> {
        Message::parse(text, self.proxy.config.limits.max_depth.get() as usize)
    }

    pub(super) async fn handle(
        self: &Arc<Self>,
        message: Result<Message, Malformed>,
        out: &Outbox,
    ) {
        if let Some(reply) = self.dispatch(message, out) {
            out.send(&reply).await;
        }
    }

    /// Returns the reply, if there is one at once.
    fn dispatch(
        self: &Arc<Self>,
        message: Result<Message, Malformed>,
        out: &Outbox,
    ) -> Option<Message> {
        match message {
            Ok(Message::Request(request)) => {
                let id = request.id.clone();
                return self
                    .start(request, out)
                    .transpose()
                    .map(|outcome| Message::response(id, outcome));
            }
            Ok(Message::Notification(notification)) => self.handle_notification(notification),
            Ok(Message::Response(response)) => {
                self.legacy_session()?.questions.handle_answer(&response.id?, response.outcome)
            }
            Err(malformed) if malformed.is_response => {
                tracing::warn!("skipped a response from the host: {}", malformed.error);
                self.legacy_session()?
                    .questions
                    .handle_answer(&malformed.id?, Err(malformed.error));
            }
            Err(malformed) => return malformed.into_reply(),
        }
        None
    }

    /// Only 2025-03-26 has batches. Their parts run at once and are answered together.
    async fn receive_batch(self: &Arc<Self>, parts: Vec<Json>, out: &Outbox) {
        let limit = self.proxy.config.limits.max_calls_in_flight.get() as usize;
        let is_allowed = self
            .legacy_session()
            .is_some_and(|session| session.profile.revision == Revision::V2025_03_26);
        if !is_allowed || parts.is_empty() || parts.len() > limit {
            let reason =
                format!("a batch needs protocol revision 2025-03-26, and 1 to {limit} messages");
            return self
                .handle(Err(Malformed::anonymous(RpcError::invalid_request(reason))), out)
                .await;
        }
        let mut replies = Vec::new();
        for part in parts {
            let message = match self.parse(&part.into_bytes()) {
                Ok(Message::Request(Request { id, method, .. }))
                    if method == method::INITIALIZE =>
                {
                    Err(Malformed {
                        id: Some(id),
                        is_response: false,
                        error: RpcError::invalid_request("initialize cannot be in a batch"),
                    })
                }
                message => message,
            };
            let ((own, mut outgoing), out) = (Outbox::new(), out.clone());
            self.handle(message, &own).await;
            replies.push(async move {
                loop {
                    match outgoing.recv().await? {
                        reply if reply.is_reply => return Some(reply),
                        other => out.forward(other),
                    }
                }
            });
        }
        let (out, gone) = (out.clone(), self.gone.clone());
        self.proxy.requests.spawn(gone.run_until_cancelled_owned(async move {
            let replies: Vec<_> = join_all(replies).await.into_iter().flatten().collect();
            if !replies.is_empty() {
                out.send_batch(&replies).await;
            }
        }));
    }

    fn handle_notification(&self, notification: Notification) {
        match (notification.method.as_str(), self.legacy_session()) {
            (method::CANCELLED, _) => {
                let Some(params) = notification.params else { return };
                let id = params.get("requestId").as_ref().and_then(Id::new);
                if let Some(request) = id.as_ref().and_then(|id| self.in_flight.lock().remove(id)) {
                    request.caller.cancellation.set(params).ok();
                    request.cancelled.cancel();
                }
            }
            (method::INITIALIZED, _) | (_, None) => {}
            // A `tools/call` without an id would pass by the tool lists.
            (other, _) if !other.starts_with("notifications/") => {}
            (method::PROGRESS, Some(session)) => {
                if let Some(params) = notification.params {
                    session.questions.handle_progress(params);
                }
            }
            (_, Some(session)) => {
                session.servers.iter().for_each(|server| server.notify(notification.clone()))
            }
        }
    }

    /// Starts serving a request, unless its result is known at once.
    fn start(
        self: &Arc<Self>,
        Request { id, method, params }: Request,
        out: &Outbox,
    ) -> Result<Option<Json>, RpcError> {
        let fields = params.as_ref().map(Json::members).unwrap_or_default();
        let meta = fields.get(meta::KEY).map(Json::members).unwrap_or_default();
        if method == method::PING && !modern::is_modern(&meta) {
            return Ok(Some(Json::EMPTY_OBJECT));
        }
        let session = self.session_for(&method, params.as_ref(), &meta)?;
        let host_meter = self.host_meter.get_or_init(|| {
            Arc::new(self.proxy.meter.for_connection(
                &session.profile.info.string("name").unwrap_or_default(),
                self.proxy.host.model_for(&session.profile.info),
                self.proxy.host.process.as_deref(),
                &self.visitor,
            ))
        });
        let forwarded = self
            .headers
            .as_deref()
            .into_iter()
            .flatten()
            .filter(|(name, _)| name.as_str().starts_with(headers::PARAM_PREFIX));
        let caller = Caller {
            host: Some(self.id),
            headers: forwarded.map(|(name, value)| (name.clone(), value.clone())).collect(),
            ..Caller::default()
        };
        let cancelled = self.admit(&id, &method, &caller)?;
        let activity = session.activity();
        let (host_meter, out, headers) = (host_meter.clone(), out.clone(), self.headers.clone());
        let exchange = Exchange {
            id,
            method,
            params,
            fields,
            meta,
            session,
            host_meter,
            caller,
            out,
            headers,
            answered: Mutex::default(),
        };
        let host = self.clone();
        self.proxy.requests.spawn(async move {
            host.serve(exchange, &cancelled).await;
            drop(activity);
        });
        Ok(None)
    }

    fn admit(&self, id: &Id, method: &str, caller: &Caller) -> Result<CancellationToken, RpcError> {
        let (mut in_flight, config) = (self.in_flight.lock(), &self.proxy.config);
        // Each server has its own limit. This one leaves room for all, and for the proxy's own answers.
        let limit = config.limits.max_calls_in_flight.get() as usize * (config.servers.len() + 1);
        if self.proxy.requests.len() >= limit {
            return Err(RpcError::internal(format_args!(
                "ctxtax: {limit} requests are in flight; retry, or raise limits.max_calls_in_flight"
            )));
        }
        if in_flight.contains_key(id) {
            return Err(RpcError::invalid_request("a request with this id is still in flight"));
        }
        let cancelled = self.gone.child_token();
        in_flight.insert(
            id.clone(),
            InFlight {
                cancelled: cancelled.clone(),
                caller: caller.clone(),
                is_stream: method == method::LISTEN,
            },
        );
        Ok(cancelled)
    }

    async fn serve(&self, exchange: Exchange, cancelled: &CancellationToken) {
        let started = tracing::enabled!(tracing::Level::DEBUG).then(std::time::Instant::now);
        let outcome = tokio::select! {
            biased;
            () = cancelled.cancelled() => None,
            outcome = router::route(&exchange) => Some(outcome),
            () = self.proxy.draining.cancelled(), if exchange.method == method::LISTEN => None,
        };
        if let Some(started) = started {
            exchange.log_outcome(outcome.as_ref(), started.elapsed());
        }
        // A shared cache must not give one caller's answer to another.
        let private = |result: Json| {
            let is_cacheable = self.visitor.principal.is_some()
                && exchange.method != method::CALL_TOOL
                && result.get("cacheScope").is_some();
            if is_cacheable { result.with_string("cacheScope", "private") } else { result }
        };
        let outcome = outcome.map(|outcome| outcome.map(private));
        // The host may use the id again once it has the reply, or has cancelled.
        if exchange.caller.cancellation.get().is_some() {
            return;
        }
        self.in_flight.lock().remove(&exchange.id);
        match outcome {
            Some(outcome) => {
                if outcome.is_err() && exchange.method == method::INITIALIZE {
                    self.close_session();
                }
                cancelled
                    .run_until_cancelled(
                        exchange.out.send(&Message::response(exchange.id.clone(), outcome)),
                    )
                    .await;
            }
            None if exchange.method == method::LISTEN => {}
            None => exchange.out.send_now(&Message::response(
                exchange.id.clone(),
                Err(RpcError::internal("ctxtax: the connection is closing")),
            )),
        }
    }

    fn session_for(
        &self,
        method: &str,
        params: Option<&Json>,
        meta: &Members,
    ) -> Result<Arc<Session>, RpcError> {
        let mut legacy = self.legacy.lock();
        let of_caller = |profile| Greeting { principal: self.visitor.principal.clone(), ..profile };
        match &*legacy {
            _ if modern::is_modern(meta) => self.proxy.stateless_session(
                self.headers.is_none().then_some(self.id),
                of_caller(modern::profile(meta)?),
                self.mode,
            ),
            None if method == method::INITIALIZE => {
                let params = params.filter(|params| params.string("protocolVersion").is_some());
                let params = params.ok_or_else(|| {
                    RpcError::invalid_params("initialize needs a `protocolVersion` string")
                })?;
                self.proxy.close_probed_sessions(self.id);
                Ok(legacy
                    .insert(self.proxy.start_session(
                        of_caller(Greeting::from_initialize(&params.detached())),
                        self.mode,
                    )?)
                    .clone())
            }
            Some(session) => Ok(session.clone()),
            None => Err(modern::missing(meta::PROTOCOL_VERSION)),
        }
    }
}
