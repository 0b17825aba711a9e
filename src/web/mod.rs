//! `ctxtax dashboard`: the page, its data, `/metrics` for the whole ledger, and the routes that write to it.

mod exposition;
mod given;
mod keeper;
mod ledger_metrics;
mod question;
mod receive;
mod reports;
mod views;

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
pub use given::Given;
use http::{HeaderValue, StatusCode, header};
pub use keeper::Outlook;
use keeper::{Keeper, Visit};
use question::Question;
use receive::Inbox;
use reports::Reports;
use serde_json::{Value, json};

use crate::account::Tariff;
use crate::advice::meter::Switches;
use crate::ledger::sql::Place;
use crate::query::Frame;
use crate::settings::config::ListenerSettings;
use crate::transport::listener::PUSH_PATH;

/// Asks one view of the page for its data. It may block.
type View = fn(&Dashboard, &mut Visit, &Question) -> Result<Value>;

const VIEWS: [(&str, View); 8] = [
    ("overview", |it, visit, question| views::overview(visit, question, it.context_window)),
    ("courses", |_, visit, question| views::courses(visit, question)),
    ("conversation", |_, visit, question| views::conversation(visit, question)),
    ("turn", |_, visit, question| views::turn(visit, question)),
    ("tools", |_, visit, question| views::tools(visit, question)),
    ("advice", |it, visit, question| views::advice(visit, question, &it.given, &it.tariff)),
    ("meter", |it, visit, question| views::meter(visit, question, &it.given, &it.tariff, None)),
    ("trial", |_, visit, question| views::trial(visit, question)),
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($type:literal: $($name:literal)*),*) => { [$($(($name, $type, include_str!(concat!("page/", $name)))),*),*] };
}
const FILES: [(&str, &str, &str); 17] = files! {
    "text/html; charset=utf-8": "index.html",
    "text/css; charset=utf-8": "style.css",
    "image/svg+xml": "icon.svg",
    "text/javascript; charset=utf-8": "app.js" "address.js" "dom.js" "charts.js" "flame.js" "filters.js"
        "overview.js" "conversation.js" "turn.js" "tools.js" "meter.js" "switches.js" "advice.js" "trial.js"
};

pub struct Dashboard {
    ledger: Place,
    keeper: Arc<Keeper>,
    given: Given,
    /// For the advice and the Meter, which need a price for every turn.
    tariff: Tariff,
    context_window: u64,
}

impl Dashboard {
    pub fn new(ledger: Place, outlook: Outlook, given: Given, context_window: u64) -> Self {
        Self {
            tariff: outlook.selection.tariff.clone().or_usual_model(),
            keeper: Keeper::start(ledger.clone(), outlook),
            ledger,
            given,
            context_window,
        }
    }

    /// Paths are relative in the page, so that it also works under a reverse proxy's prefix.
    pub fn routes(self, settings: &ListenerSettings) -> Router {
        let (inbox, tokenizer) = (
            Inbox::new(self.ledger.clone()),
            self.keeper.outlook.selection.tokenizer.unwrap_or_default(),
        );
        let files =
            FILES.into_iter().chain([("flame.css", "text/css; charset=utf-8", Frame::STYLE)]);
        let pages = files.fold(Router::new(), |routes, (name, kind, text)| {
            let path = format!("/{}", name.trim_start_matches("index.html"));
            routes.route(&path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
        });
        let with_views = VIEWS.into_iter().fold(pages, |routes, (name, view)| {
            routes
                .route(&format!("/api/{name}"), get(move |it, question| answer(it, question, view)))
        });
        with_views
            .route("/api/meter", post(run_meter))
            .merge(ledger_metrics::routes(self.keeper.clone()))
            .merge(Reports::routes(inbox.clone(), settings.clone(), tokenizer))
            .route(PUSH_PATH, post(receive::push).with_state(inbox))
            .layer(axum::middleware::map_response(async |response| protected(response)))
            .with_state(Arc::new(self))
    }
}

/// `/metrics` alone, for a proxy that has a tap beside it.
pub fn metrics_routes(ledger: Place, outlook: Outlook) -> Router {
    ledger_metrics::routes(Keeper::start(ledger, outlook))
}

fn protected(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn json_response(status: StatusCode, body: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

fn refusal(status: StatusCode, reason: &str) -> Response {
    json_response(status, &json!({"error": reason}))
}

async fn answer(
    State(dashboard): State<Arc<Dashboard>>,
    question: Question,
    view: impl FnOnce(&Dashboard, &mut Visit, &Question) -> Result<Value> + Send + 'static,
) -> Response {
    let work = tokio::task::spawn_blocking(move || {
        let body = dashboard.keeper.visit(|visit| view(&dashboard, visit, &question))?;
        anyhow::Ok(json_response(StatusCode::OK, &body))
    });
    let outcome = work.await.unwrap_or_else(|failure| Err(failure.into()));
    outcome.unwrap_or_else(|error| refusal(StatusCode::SERVICE_UNAVAILABLE, &format!("{error:#}")))
}

async fn run_meter(dashboard: State<Arc<Dashboard>>, question: Question, body: Bytes) -> Response {
    let switches = match serde_json::from_slice::<Switches>(&body) {
        Ok(switches) => switches,
        Err(mistake) => return refusal(StatusCode::BAD_REQUEST, &mistake.to_string()),
    };
    answer(dashboard, question, move |it, visit, question| {
        views::meter(visit, question, &it.given, &it.tariff, Some(&switches))
    })
    .await
}
