//! One JSON-RPC connection to a server: minting ids, and keeping track of open requests.

mod attribution;
pub(super) mod call;
pub(super) mod events;
mod inbound;
mod mending;
pub(super) mod setup;
pub(super) mod wire;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use call::ReceivedAnswer;
use http::HeaderMap;
use parking_lot::Mutex;
use setup::ServerContext;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use wire::Wire;

use super::{CallEvent, Caller, Failure, PendingRequest, bridge};
use crate::mcp::protocol::{Era, Id, Json, Message, Revision, meta, method};
use crate::transport::Budget;

/// Starts the progress tokens that we mint; the request's id follows.
const TOKEN_PREFIX: &str = "ctxtax-";
const MAX_OPEN_SERVER_REQUESTS: usize = 256;
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Connection {
    pub setup: Arc<ServerContext>,
    wire: Wire,
    revision: Mutex<Revision>,
    next_id: AtomicU64,
    /// `Err` once the connection can answer nothing more.
    pending: Mutex<Result<BTreeMap<u64, Pending>, Failure>>,
    server_requests: Mutex<HashMap<Id, OpenQuestion>>,
    server_request_places: Arc<Semaphore>,
    results: Budget,
    skipped: AtomicU64,
    is_being_checked: AtomicBool,
    ending: Mutex<Option<Failure>>,
    pub ended: CancellationToken,
}

/// A request of the server's that its host has not answered yet.
struct OpenQuestion {
    withdrawn: CancellationToken,
    /// The ids of the calls that may have asked it. A pipe does not say which of the open ones did.
    askers: Range<u64>,
}

struct Pending {
    host: Option<u64>,
    /// Nobody is reading its events.
    is_parked: bool,
    /// Its host reads too slowly, and misses notifications until it catches up.
    is_lagging: bool,
    was_answered: Arc<AtomicBool>,
    /// Boxed, since a channel makes room for 32 at once and most calls have none.
    events: mpsc::Sender<Box<CallEvent>>,
    answer: oneshot::Sender<ReceivedAnswer>,
}

impl Connection {
    pub(super) fn new(setup: Arc<ServerContext>, wire: Wire) -> Arc<Self> {
        Arc::new(Self {
            setup,
            wire,
            revision: Mutex::new(Revision::LATEST_LEGACY),
            next_id: AtomicU64::new(1),
            pending: Mutex::new(Ok(BTreeMap::new())),
            server_requests: Mutex::default(),
            server_request_places: Arc::new(Semaphore::new(MAX_OPEN_SERVER_REQUESTS)),
            results: Budget::default(),
            skipped: AtomicU64::new(0),
            is_being_checked: AtomicBool::new(false),
            ending: Mutex::default(),
            ended: CancellationToken::new(),
        })
    }

    pub(super) fn wire(&self) -> &Wire {
        &self.wire
    }

    pub(super) fn revision(&self) -> Revision {
        *self.revision.lock()
    }

    pub(super) fn needs_headers(&self) -> bool {
        self.wire.has_request_streams() && self.revision().era() == Era::Modern
    }

    pub(super) fn set_revision(&self, revision: Revision) {
        *self.revision.lock() = revision;
    }

    /// Sends a request as it is, but for its id and progress token.
    pub(super) async fn start(
        self: &Arc<Self>,
        method: &str,
        params: Option<Json>,
        caller: &Caller,
        headers: HeaderMap,
    ) -> PendingRequest {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let ((events_in, events), (answer_in, answer)) = (mpsc::channel(1), oneshot::channel());
        let limits = &self.setup.context.limits;
        let patience = match (method, caller.host) {
            (method::LISTEN, _) => None,
            (_, Some(_)) => Some((
                self.setup.config.call_timeout.unwrap_or(limits.call_timeout),
                "call_timeout",
            )),
            (_, None) => Some((limits.start_timeout, "limits.start_timeout")),
        };
        let mut call = PendingRequest {
            connection: self.clone(),
            id,
            is_cancellable: !matches!(method, method::INITIALIZE | method::DISCOVER),
            cancellation: caller.cancellation.clone(),
            events,
            answer,
            patience,
            started: Instant::now(),
            stream: None,
            reserved: None,
        };
        match &mut *self.pending.lock() {
            Ok(pending) => pending.insert(
                id,
                Pending {
                    host: caller.host,
                    is_parked: false,
                    is_lagging: false,
                    was_answered: Arc::default(),
                    events: events_in,
                    answer: answer_in,
                },
            ),
            Err(failure) => {
                answer_in
                    .send(ReceivedAnswer { outcome: Err(failure.clone()), reserved: None })
                    .ok();
                return call;
            }
        };
        let request = Message::request(id, method, params.map(|params| with_own_token(params, id)));
        let (limit, setting) = patience.unwrap_or((limits.start_timeout, "limits.start_timeout"));
        match timeout(limit.0, self.wire.start(self, id, request, headers)).await {
            Ok(stream) => call.stream = stream,
            Err(_) => self.end(Failure::TimedOut { limit, setting }),
        }
        call
    }

    /// One of the proxy's own requests, in the connection's era.
    pub(super) async fn request(
        self: &Arc<Self>,
        method: &'static str,
        params: Option<Json>,
    ) -> Result<Json, Failure> {
        let call = self.start_own(method, params, self.revision().era()).await;
        call.finish().await?.map_err(|error| Failure::Refused { method, error })
    }

    pub(super) async fn start_own(
        self: &Arc<Self>,
        method: &str,
        params: Option<Json>,
        era: Era,
    ) -> PendingRequest {
        let (params, headers) = match era {
            Era::Legacy => (params, HeaderMap::new()),
            Era::Modern => {
                let params = bridge::modern_params(params, &self.setup.profile, None);
                (
                    Some(params.clone()),
                    crate::mcp::protocol::headers::for_request(method, &params, &[]),
                )
            }
        };
        self.start(method, params, &Caller::default(), headers).await
    }

    pub(super) async fn send(self: &Arc<Self>, message: Message) -> Result<(), Failure> {
        self.wire.send(self, message).await
    }

    /// Sends a notification, unless the server has let too many pile up.
    pub(super) fn send_if_room(self: &Arc<Self>, message: Message) {
        if let Ok(place) = self.server_request_places.clone().try_acquire_owned() {
            self.send_detached(message, Some(place));
        }
    }

    /// Sends from code that cannot wait. `place` is freed once the message has left.
    pub(super) fn send_detached(
        self: &Arc<Self>,
        message: Message,
        place: Option<OwnedSemaphorePermit>,
    ) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !self.ended.is_cancelled()
        {
            let this = self.clone();
            runtime.spawn(async move {
                this.send(message).await.ok();
                drop(place);
            });
        }
    }

    fn with_pending<T>(&self, id: u64, use_it: impl FnOnce(&mut Pending) -> T) -> Option<T> {
        self.pending.lock().as_mut().ok()?.get_mut(&id).map(use_it)
    }

    fn take_pending(&self, id: u64) -> Option<Pending> {
        self.pending.lock().as_mut().ok()?.remove(&id)
    }

    pub(super) fn is_pending(&self, id: u64) -> bool {
        self.with_pending(id, |_| ()).is_some()
    }

    pub(super) fn set_parked(&self, id: u64, parked: bool) {
        self.with_pending(id, |pending| pending.is_parked = parked);
    }

    /// Whether the request was still open.
    pub(super) fn forget(&self, id: u64) -> bool {
        let was_open = self.take_pending(id).is_some();
        if was_open {
            // A host drops a question with the call that it came in, so nobody waits for that any more.
            let mut questions = self.server_requests.lock();
            questions
                .values_mut()
                .filter(|it| it.askers.end == id + 1)
                .for_each(|it| it.askers = 0..0);
        }
        was_open
    }

    pub(super) fn awaits_host(&self, call: u64) -> bool {
        self.server_requests.lock().values().any(|question| question.askers.contains(&call))
    }

    pub(super) fn forget_request(&self, id: &Id) {
        self.server_requests.lock().remove(id);
    }

    /// After a call has timed out: ends the connection if the server answers nothing at all.
    pub(super) fn check_alive(self: &Arc<Self>) {
        // A server that does one thing at a time is silent while it waits for a user.
        let is_waiting = self.suspects().iter().any(|call| self.awaits_host(call.id));
        if is_waiting || self.is_being_checked.swap(true, Ordering::Relaxed) {
            return;
        }
        let this = self.clone();
        tokio::spawn(async move {
            let probe =
                if this.revision().era() == Era::Legacy { method::PING } else { method::DISCOVER };
            let outcome = timeout(LIVENESS_TIMEOUT, this.request(probe, None)).await;
            if matches!(outcome, Err(_) | Ok(Err(Failure::TimedOut { .. }))) {
                this.end(Failure::broken("it has stopped answering"));
            }
            this.is_being_checked.store(false, Ordering::Relaxed);
        });
    }

    /// Asks for a new connection, but lets requests on their own HTTP streams run on.
    pub(super) fn retire(&self, failure: Failure) {
        self.ending.lock().get_or_insert(failure);
        self.ended.cancel();
    }

    /// Fails every open request. None is sent again, since it may have run.
    pub(super) fn end(&self, failure: Failure) {
        self.retire(failure);
        let failure = self.ending();
        let open = std::mem::replace(&mut *self.pending.lock(), Err(failure.clone()));
        for pending in open.unwrap_or_default().into_values() {
            pending
                .answer
                .send(ReceivedAnswer { outcome: Err(failure.clone()), reserved: None })
                .ok();
        }
    }

    pub(super) fn ending(&self) -> Failure {
        self.ending.lock().clone().unwrap_or(Failure::Stopped)
    }
}

/// Hosts that share a server may use the same token, so each request gets its own. A task of
/// 2025-11-25 keeps the host's, as it reports progress after its request has been answered.
fn with_own_token(params: Json, id: u64) -> Json {
    let path = [meta::KEY, meta::PROGRESS_TOKEN];
    if params.mentions(meta::PROGRESS_TOKEN)
        && params.at(&path).is_some_and(|token| !token.is_null())
        && params.get("task").is_none()
    {
        params.with_at(&path, &Json::of(&format!("{TOKEN_PREFIX}{id}")))
    } else {
        params
    }
}
