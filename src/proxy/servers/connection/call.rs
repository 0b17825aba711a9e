//! Requests in flight: ours to a server ([`PendingRequest`]), and a server's to its host ([`ServerRequest`]).

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::HeaderMap;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Connection;
use crate::mcp::protocol::{
    Era, Id, Json, Message, Notification, Outcome, Revision, RpcError, method,
};
use crate::proxy::servers::Failure;
use crate::settings::config::Span;

/// Progress extends a call's time, but not beyond this.
const LONGEST_CALL: Duration = Duration::from_secs(24 * 3600);

/// On whose behalf a request is made. The default is the proxy's own.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// Tells hosts apart.
    pub host: Option<u64>,
    /// The parameters of the host's `notifications/cancelled`, once it has sent one.
    pub cancellation: Arc<OnceLock<Json>>,
    /// `Mcp-Param-*` headers that an intermediary must forward.
    pub headers: HeaderMap,
}

pub enum CallEvent {
    Notification(Notification),
    Request(ServerRequest),
    Done(Result<Outcome, Failure>),
}

pub(in crate::proxy::servers) struct ReceivedAnswer {
    pub outcome: Result<Outcome, Failure>,
    /// Holds back the server's next messages while too many results wait for the host.
    pub reserved: Option<OwnedSemaphorePermit>,
}

/// Dropping it before it is done cancels it.
pub struct PendingRequest {
    pub(in crate::proxy::servers) connection: Arc<Connection>,
    pub(in crate::proxy::servers) id: u64,
    pub(in crate::proxy::servers) is_cancellable: bool,
    pub(in crate::proxy::servers) cancellation: Arc<OnceLock<Json>>,
    pub(in crate::proxy::servers) events: mpsc::Receiver<Box<CallEvent>>,
    pub(in crate::proxy::servers) answer: oneshot::Receiver<ReceivedAnswer>,
    pub(in crate::proxy::servers) patience: Option<(Span, &'static str)>,
    pub(in crate::proxy::servers) started: Instant,
    /// Reads the response over HTTP.
    pub(in crate::proxy::servers) stream: Option<AbortOnDropHandle<()>>,
    pub(in crate::proxy::servers) reserved: Option<OwnedSemaphorePermit>,
}

impl PendingRequest {
    pub fn revision(&self) -> Revision {
        self.connection.revision()
    }

    /// Must not be called again after [`CallEvent::Done`].
    pub async fn next(&mut self) -> CallEvent {
        let Some((limit, setting)) = self.patience else {
            return self.receive().await;
        };
        let ceiling = self.started + LONGEST_CALL.max(limit.0);
        loop {
            match timeout_at((Instant::now() + limit.0).min(ceiling), self.receive()).await {
                Ok(event) => return event,
                // The time that a user takes to answer is not the server's.
                Err(_) if self.connection.awaits_host(self.id) && Instant::now() < ceiling => {}
                Err(_) => {
                    self.connection.check_alive();
                    return CallEvent::Done(Err(Failure::TimedOut { limit, setting }));
                }
            }
        }
    }

    async fn receive(&mut self) -> CallEvent {
        tokio::select! {
            // What the server sent before its answer goes first.
            biased;
            Some(event) = self.events.recv() => *event,
            answer = &mut self.answer => CallEvent::Done(answer.map_or(Err(Failure::Stopped), |answer| {
                self.reserved = answer.reserved;
                answer.outcome
            })),
        }
    }

    /// Waits for the answer, ignoring all else.
    pub(in crate::proxy::servers) async fn finish(mut self) -> Result<Outcome, Failure> {
        loop {
            if let CallEvent::Done(outcome) = self.next().await {
                return outcome;
            }
        }
    }

    /// While a call is parked nobody reads its events, so the server must not wait on them.
    pub fn set_parked(&self, parked: bool) {
        self.connection.set_parked(self.id, parked);
    }
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        let was_pending = self.connection.forget(self.id);
        if !was_pending {
            // Answered: reading the stream to its end lets the HTTP connection be used again.
            self.stream.take().map(AbortOnDropHandle::detach);
            return;
        }
        // Over modern HTTP, closing the stream is the cancellation.
        let closing_cancels = self.stream.is_some() && self.revision().era() == Era::Modern;
        if self.is_cancellable && !closing_cancels {
            let params = self
                .cancellation
                .get()
                .unwrap_or(const { &NO_REASON })
                .with("requestId", &Json::of(&self.id));
            self.connection
                .send_detached(Message::notification(method::CANCELLED, Some(params)), None);
        }
    }
}

static NO_REASON: Json = Json::EMPTY_OBJECT;

/// Dropping it unanswered refuses it.
pub struct ServerRequest {
    pub method: String,
    pub params: Option<Json>,
    /// The server has withdrawn it, or is gone.
    pub withdrawn: CancellationToken,
    pub(in crate::proxy::servers) connection: Arc<Connection>,
    pub(in crate::proxy::servers) unanswered: Option<(Id, OwnedSemaphorePermit)>,
}

impl ServerRequest {
    pub fn answer(mut self, outcome: Outcome) {
        self.reply(outcome);
    }

    /// Passes on the host's progress with this request.
    pub async fn notify(&self, notification: Notification) {
        self.connection.send(Message::Notification(notification)).await.ok();
    }

    fn reply(&mut self, outcome: Outcome) {
        if let Some((id, place)) = self.unanswered.take() {
            self.connection.forget_request(&id);
            if !self.withdrawn.is_cancelled() {
                self.connection.send_detached(Message::response(id, outcome), Some(place));
            }
        }
    }
}

impl Drop for ServerRequest {
    fn drop(&mut self) {
        if self.unanswered.is_some() {
            self.reply(Err(RpcError::internal("ctxtax has no host to ask for this request")));
        }
    }
}
