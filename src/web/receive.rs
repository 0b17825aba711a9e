//! `POST /push`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;

use super::json_response;
use crate::ledger::sql::Place;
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

impl Inbox {
    pub(super) fn new(place: Place) -> Arc<Self> {
        let writers = if matches!(place, Place::File(_)) { 1 } else { WRITERS_OF_POSTGRES };
        let (uploads, writers) =
            (Semaphore::new(UPLOADS_AT_ONCE), Arc::new(Semaphore::new(writers)));
        Arc::new(Self { place, idle: Mutex::default(), uploads, writers })
    }

    fn book(&self, body: &[u8], caller: &Principal) -> Response {
        let parcel = match Parcel::parse(body) {
            Ok(parcel) => parcel,
            Err(mistake) => {
                return (StatusCode::BAD_REQUEST, format!("{mistake:#}\n")).into_response();
            }
        };
        let idle = self.idle.lock().pop().filter(Ledger::is_current);
        let booked = idle.map_or_else(|| Ledger::create(&self.place), Ok).and_then(|mut ledger| {
            let receipt =
                ledger.receive(parcel, &Sender { user: &caller.user, team: &caller.team })?;
            self.idle.lock().push(ledger);
            Ok(receipt)
        });
        match booked.with_context(|| format!("cannot book a push in the ledger {}", self.place)) {
            Ok(receipt) => json_response(StatusCode::OK, &json!(receipt)),
            // One who may only push does not learn where the ledger is.
            Err(error) => {
                tracing::warn!("{error:#}");
                let reason = "the ledger cannot be written; the dashboard's log says why\n";
                (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, 1)], reason)
                    .into_response()
            }
        }
    }
}

pub(super) async fn receive(State(inbox): State<Arc<Inbox>>, request: Request) -> Response {
    let Some(caller) = request.extensions().get::<Arc<Principal>>().cloned() else {
        let reason = "a push needs a caller of its own, with the permission `push`; add [callers.NAME] to the dashboard's --config\n";
        return (StatusCode::FORBIDDEN, reason).into_response();
    };
    let _upload = inbox.uploads.acquire().await;
    let body = axum::body::to_bytes(request.into_body(), Parcel::MOST_BYTES);
    let body = match tokio::time::timeout(UPLOAD_PATIENCE, body).await {
        Ok(Ok(body)) => body,
        Ok(Err(_)) => {
            let reason =
                format!("the body broke off, or is larger than {}\n", Size(Parcel::MOST_BYTES));
            return (StatusCode::PAYLOAD_TOO_LARGE, reason).into_response();
        }
        Err(_) => return (StatusCode::REQUEST_TIMEOUT, "the body took too long\n").into_response(),
    };
    // The write goes on if its sender has gone, so it holds its own permit.
    let (writer, own) = (inbox.writers.clone().acquire_owned().await, inbox.clone());
    let booking = tokio::task::spawn_blocking(move || (own.book(&body, &caller), writer).0);
    booking.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
