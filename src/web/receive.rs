//! What the routes that write share: a bounded upload, and a turn at the ledger.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{StatusCode, header};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;

use super::json_response;
use crate::ledger::sql::{self, Place};
use crate::ledger::store::{Ledger, Parcel, Sender};
use crate::settings::config::{Principal, Size};

/// These bound the memory that bodies take, and the connections to the database.
const UPLOADS_AT_ONCE: usize = 32;
const WRITERS_OF_POSTGRES: usize = 4;

const UPLOAD_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Inbox {
    place: Place,
    idle: Mutex<Vec<Ledger>>,
    uploads: Semaphore,
    writers: Arc<Semaphore>,
}

/// Why a body was not booked. Each route words it in its own protocol.
pub(super) struct Rejection {
    pub status: StatusCode,
    pub reason: String,
}

impl Rejection {
    pub(super) fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into() }
    }

    pub(super) fn too_large(limit: usize) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body broke off, or is larger than {}", Size(limit)),
        )
    }

    pub(super) fn with_body(&self, body: impl IntoResponse) -> Response {
        let again =
            (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, 1)]);
        (self.status, again, body).into_response()
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        self.with_body(format!("{}\n", self.reason))
    }
}

impl Inbox {
    pub(super) fn new(place: Place) -> Arc<Self> {
        let writers = if matches!(place, Place::File(_)) { 1 } else { WRITERS_OF_POSTGRES };
        let (uploads, writers) =
            (Semaphore::new(UPLOADS_AT_ONCE), Arc::new(Semaphore::new(writers)));
        Arc::new(Self { place, idle: Mutex::default(), uploads, writers })
    }

    /// Reads a body of at most `limit` bytes, and gives it to `book`, which may block.
    pub(super) async fn take<T: Send + 'static>(
        self: &Arc<Self>,
        body: Body,
        limit: usize,
        book: impl FnOnce(&Self, Bytes) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Rejection> {
        if hyper::body::Body::size_hint(&body).lower() > limit as u64 {
            return Err(Rejection::too_large(limit));
        }
        let _upload = self.uploads.acquire().await;
        let body = tokio::time::timeout(UPLOAD_PATIENCE, axum::body::to_bytes(body, limit)).await;
        let body = body
            .map_err(|_| Rejection::new(StatusCode::REQUEST_TIMEOUT, "the body took too long"))?;
        let body = body.map_err(|_| Rejection::too_large(limit))?;
        // The write goes on if its sender has gone, so it holds its own permit.
        let (writer, own) = (self.writers.clone().acquire_owned().await, self.clone());
        let booking = tokio::task::spawn_blocking(move || (book(&own, body), writer).0);
        booking.await.unwrap_or_else(|_| {
            Err(Rejection::new(StatusCode::INTERNAL_SERVER_ERROR, "the body could not be booked"))
        })
    }

    pub(super) fn write<T>(
        &self,
        work: impl FnOnce(&mut Ledger) -> sql::Result<T>,
    ) -> Result<T, Rejection> {
        let idle = self.idle.lock().pop().filter(Ledger::is_current);
        let written =
            idle.map_or_else(|| Ledger::create(&self.place), Ok).and_then(|mut ledger| {
                let outcome = work(&mut ledger)?;
                self.idle.lock().push(ledger);
                Ok(outcome)
            });
        // One who may only push does not learn where the ledger is.
        written
            .with_context(|| format!("cannot book what was sent in the ledger {}", self.place))
            .map_err(|error| {
                tracing::warn!("{error:#}");
                Rejection::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the ledger cannot be written; the dashboard's log says why",
                )
            })
    }
}

/// `POST /push`.
pub(super) async fn push(
    State(inbox): State<Arc<Inbox>>,
    request: Request,
) -> Result<Response, Rejection> {
    let reason = "a push needs a caller of its own, with the permission `push`; add [callers.NAME] to the dashboard's --config";
    let caller = request
        .extensions()
        .get::<Arc<Principal>>()
        .cloned()
        .ok_or_else(|| Rejection::new(StatusCode::FORBIDDEN, reason))?;
    let book = move |inbox: &Inbox, body: Bytes| {
        let parcel = Parcel::parse(&body)
            .map_err(|mistake| Rejection::new(StatusCode::BAD_REQUEST, format!("{mistake:#}")))?;
        inbox.write(|ledger| {
            ledger.receive(parcel, &Sender { user: &caller.user, team: &caller.team })
        })
    };
    let receipt = inbox.take(request.into_body(), Parcel::MOST_BYTES, book).await?;
    Ok(json_response(StatusCode::OK, &json!(receipt)))
}
