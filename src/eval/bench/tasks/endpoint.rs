//! The model's endpoint, and a tap in front of it for one run.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::Response;
use futures_util::TryStreamExt;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use url::Url;

use crate::hosts::files::Environment;
use crate::ledger::sql::Place;
use crate::model::api::Api;
use crate::plumbing::secrets::Secrets;
use crate::plumbing::text;
use crate::settings::config::Limits;
use crate::sources::tap::{self, Observer, TapSettings, Upstream};
use crate::transport::http_client;
use crate::transport::listener::Listener;

const LARGEST_REFUSAL: usize = 1 << 20;

pub struct Endpoint {
    /// Without the path of the API's method, and without a query.
    pub(super) base: Url,
    pub(super) query: Option<String>,
    /// That which the built-in agent speaks.
    pub(super) api: Api,
    pub(super) key: Option<String>,
}

/// How the endpoint refused the latest request.
#[derive(Clone)]
pub(super) enum Refusal {
    /// The request is too large for the model, which is the mode's doing.
    Overflow,
    Failure(String),
}

pub(super) struct Tap {
    pub origin: String,
    observer: Arc<Observer>,
    refusal: Arc<Mutex<Option<Refusal>>>,
    server: JoinHandle<()>,
}

impl Endpoint {
    pub fn new(address: &str, api: Api, key: Option<String>) -> Result<Self> {
        let mut base = Url::parse(address)
            .ok()
            .filter(Url::has_host)
            .context("--model-url must start with http:// or https://")?;
        let path = base
            .path()
            .trim_end_matches('/')
            .trim_end_matches("/messages")
            .trim_end_matches("/chat/completions")
            .to_owned();
        let query = base.query().map(str::to_owned);
        base.set_path(&path);
        base.set_query(None);
        Ok(Self { base, query, api, key })
    }

    pub(super) fn path(&self) -> &str {
        self.base.path().trim_end_matches('/')
    }

    pub(super) fn secrets(&self) -> Secrets {
        Secrets::new(self.key.clone())
    }

    pub(super) async fn tap(&self, ledger: Place, settings: TapSettings) -> Result<Tap> {
        let environment = Environment::of_process();
        let upstream = Upstream::new(
            self.base.as_str(),
            &http_client::certificate_files(&environment),
            &environment,
        )
        .context("--model-url")?;
        let (listener, observer) =
            (Listener::bind_loopback("0").await?, Observer::start(ledger, settings));
        let (origin, refusal) =
            (format!("http://{}", listener.address()?), Arc::<Mutex<_>>::default());
        let (noted, secrets) = (refusal.clone(), Arc::new(self.secrets()));
        let watch = middleware::from_fn(move |request: Request, next: Next| {
            watched(request, next, noted.clone(), secrets.clone())
        });
        let routes = tap::routes(upstream, observer.clone()).layer(watch);
        let server = tokio::spawn(listener.passing_through().serve(routes, Limits::default()));
        Ok(Tap { origin, observer, refusal, server })
    }
}

async fn watched(
    request: Request,
    next: Next,
    refusal: Arc<Mutex<Option<Refusal>>>,
    secrets: Arc<Secrets>,
) -> Response {
    let is_turn =
        request.method() == http::Method::POST && Api::of_path(request.uri().path()).is_some();
    let response = next.run(request).await;
    if !is_turn || response.status().is_success() {
        refusal.lock().take_if(|_| is_turn);
        let note_break = move |_: &axum::Error| {
            let failure = Refusal::Failure("the endpoint broke off its reply".to_owned());
            *refusal.lock() = Some(failure);
        };
        let watch = |body: Body| Body::from_stream(body.into_data_stream().inspect_err(note_break));
        return if is_turn { response.map(watch) } else { response };
    }
    let (parts, body) = response.into_parts();
    let body = axum::body::to_bytes(body, LARGEST_REFUSAL).await.unwrap_or_default();
    let said = secrets.redact(&String::from_utf8_lossy(&body));
    *refusal.lock() = Some(match is_overflow(parts.status, &said) {
        true => Refusal::Overflow,
        false => Refusal::Failure(format!(
            "the endpoint answered {}: {}",
            parts.status,
            text::clip(said.trim(), 300)
        )),
    });
    Response::from_parts(parts, Body::from(body))
}

fn is_overflow(status: StatusCode, said: &str) -> bool {
    let said = said.to_lowercase();
    let signs = [
        "context_length",
        "context length",
        "context window",
        "context size",
        "too long",
        "too many tools",
        "too many tokens",
        "too large",
        "token limit",
        "maximum number of tokens",
        "context_window",
        "max_tokens_exceeded",
        "array_above_max_length",
    ];
    status == StatusCode::PAYLOAD_TOO_LARGE
        || (status == StatusCode::BAD_REQUEST && signs.iter().any(|sign| said.contains(sign)))
}

impl Tap {
    pub(super) fn refusal(&self) -> Option<Refusal> {
        self.refusal.lock().clone()
    }

    /// Books what is left.
    pub(super) async fn finish(self) {
        self.server.abort();
        self.observer.finish().await;
    }
}
