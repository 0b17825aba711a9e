//! The routes that take OTLP and LiteLLM's payloads. Success is answered only once the ledger has committed.

use std::io::Read;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, StatusCode, header};
use parking_lot::Mutex;
use serde_json::json;

use super::json_response;
use super::receive::{Inbox, Rejection};
use crate::model::tokens::Tokenizer;
use crate::settings::config::{ListenerSettings, Permission};
use crate::sources::READERS_VERSION;
use crate::sources::reported::otlp::{Encoding, Signal};
use crate::sources::reported::{Intake, Objects, Reporter};
use crate::transport::listener::{REPORT_PATHS, Visitor};

/// Of a body, also once it is unpacked. The first is the collector's own limit.
const LARGEST_EXPORT: usize = 20 << 20;
const LARGEST_BATCH: usize = 64 << 20;

const LEFT_OUT: &str =
    "they lack a time or a usage that can be true, or the ledger was pruned past them";

pub(super) struct Reports {
    inbox: Arc<Inbox>,
    settings: ListenerSettings,
    tokenizer: Tokenizer,
    /// Each remembers the counts of the texts that it has seen, which the next requests repeat.
    idle: Mutex<Vec<Intake>>,
}

impl Reports {
    pub(super) fn routes<S>(
        inbox: Arc<Inbox>,
        settings: ListenerSettings,
        tokenizer: Tokenizer,
    ) -> Router<S> {
        let [logs, traces, litellm] = REPORT_PATHS;
        Router::new()
            .route(logs, post(|it, request| export(it, request, Signal::Logs)))
            .route(traces, post(|it, request| export(it, request, Signal::Traces)))
            .route(litellm, post(payloads))
            .with_state(Arc::new(Self { inbox, settings, tokenizer, idle: Mutex::default() }))
    }

    /// Gives how many records were left out.
    async fn take(
        self: Arc<Self>,
        request: Request,
        limit: usize,
        read: impl FnOnce(&mut Intake, Bytes) -> Result<(), Rejection> + Send + 'static,
    ) -> Result<u64, Rejection> {
        let (visitor, packing) = (
            Visitor::of(request.extensions()),
            word_in(request.headers(), header::CONTENT_ENCODING),
        );
        let may_name_others = visitor
            .principal
            .as_ref()
            .is_none_or(|it| it.permissions.contains(&Permission::Ingest));
        let own = (!may_name_others).then(|| visitor.affiliation());
        let (reporter, inbox) = (
            Reporter { own, service: visitor.service, settings: self.settings.clone() },
            self.inbox.clone(),
        );
        let book = move |inbox: &Inbox, body| {
            let body = unpacked(body, &packing, limit)?;
            let mut intake = self.idle.lock().pop().unwrap_or_else(|| Intake::new(self.tokenizer));
            (intake.reporter, intake.unreadable) = (reporter, 0);
            read(&mut intake, body)?;
            let (events, unreadable) = (std::mem::take(&mut intake.events), intake.unreadable);
            self.idle.lock().push(intake);
            let pruned = if events.is_empty() {
                0
            } else {
                inbox.write(|ledger| ledger.append_reported(events, READERS_VERSION))?
            };
            Ok(unreadable + pruned)
        };
        inbox.take(request.into_body(), limit, book).await
    }
}

async fn export(State(reports): State<Arc<Reports>>, request: Request, signal: Signal) -> Response {
    let named = word_in(request.headers(), header::CONTENT_TYPE);
    let Some(encoding) =
        [Encoding::Protobuf, Encoding::Json].into_iter().find(|it| it.content_type() == named)
    else {
        return Rejection::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send application/x-protobuf or application/json",
        )
        .into_response();
    };
    let read = move |intake: &mut Intake, body| {
        let export = signal.decode(body, encoding).ok_or_else(|| {
            Rejection::new(
                StatusCode::BAD_REQUEST,
                "the body is no OTLP export request for this route",
            )
        })?;
        intake.read_export(signal, &export);
        Ok(())
    };
    let content_type = [(header::CONTENT_TYPE, encoding.content_type())];
    match reports.take(request, LARGEST_EXPORT, read).await {
        Ok(rejected) => {
            (content_type, signal.acceptance(encoding, rejected, LEFT_OUT)).into_response()
        }
        Err(rejection) => rejection.with_body((content_type, encoding.refusal(&rejection.reason))),
    }
}

async fn payloads(
    State(reports): State<Arc<Reports>>,
    request: Request,
) -> Result<Response, Rejection> {
    let read = |intake: &mut Intake, body: Bytes| {
        let (mut objects, mut count) = (Objects::new(&body[..]), 0);
        while let Ok(Some(object)) = objects.next() {
            intake.read(&object, None);
            count += 1;
        }
        let is_empty_list = body.iter().all(|it| b"[] \r\n".contains(it));
        match intake.unreadable >= count && intake.events.is_empty() && !is_empty_list {
            true => Err(Rejection::new(
                StatusCode::BAD_REQUEST,
                "the body has none of LiteLLM's logging payloads",
            )),
            false => Ok(()),
        }
    };
    let rejected = reports.take(request, LARGEST_BATCH, read).await?;
    // LiteLLM does not read the answer.
    if rejected > 0 {
        tracing::warn!("{rejected} of LiteLLM's payloads were left out: {LEFT_OUT}");
    }
    Ok(json_response(StatusCode::OK, &json!({"rejected": rejected})))
}

/// A header's value without its parameters.
fn word_in(headers: &HeaderMap, name: HeaderName) -> String {
    let value = headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn unpacked(body: Bytes, packing: &str, limit: usize) -> Result<Bytes, Rejection> {
    match packing {
        "" | "identity" => Ok(body),
        "gzip" => {
            let mut plain = Vec::new();
            let read = flate2::bufread::MultiGzDecoder::new(&body[..])
                .take(limit as u64 + 1)
                .read_to_end(&mut plain);
            read.map_err(|_| Rejection::new(StatusCode::BAD_REQUEST, "the body is no gzip"))?;
            if plain.len() > limit { Err(Rejection::too_large(limit)) } else { Ok(plain.into()) }
        }
        _ => Err(Rejection::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send the body with gzip, or as it is",
        )),
    }
}
