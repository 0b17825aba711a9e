//! Passing a request to the one upstream, and its reply back, as the bytes come.
//!
//! This uses hyper directly, since a higher-level client adds headers and tidies paths.

use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode, Uri, header};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use rustls_platform_verifier::Verifier;
use url::Url;

use super::Observer;
use super::capture::{Capture, Side};
use crate::hosts::files::Environment;
use crate::transport::http_client;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// They speak of one connection, not of the message (RFC 9110, section 7.6.1).
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

type Sender = Box<dyn Fn(Request) -> ResponseFuture + Send + Sync>;

pub struct Upstream {
    pub origin: String,
    /// Without a slash at its end.
    pub path: String,
    send: Sender,
}

impl Upstream {
    /// It also trusts the certificates in `ca_files`, and goes through the proxy that `environment` names.
    pub fn new(address: &str, ca_files: &[PathBuf], environment: &Environment) -> Result<Self> {
        let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.context("the upstream must be an address that starts with http:// or https://")?;
        ensure!(
            url.query().is_none() && url.username().is_empty(),
            "the upstream takes no query or user name; the host sends its own key"
        );
        let origin = url.origin().ascii_serialization();
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.enforce_http(false);
        let tls = || -> Result<_> {
            let config = HttpsConnectorBuilder::new().with_tls_config(tls_config(ca_files)?);
            Ok(config.https_only().enable_http1())
        };
        let variable = |name: &str| {
            environment.given(name).or(environment.given(&name.to_lowercase())).unwrap_or_default()
        };
        let proxies = Matcher::builder()
            .all(variable("ALL_PROXY"))
            .https(variable("HTTPS_PROXY"))
            .no(variable("NO_PROXY"));
        let send = match proxies.build().intercept(&origin.parse()?) {
            _ if url.scheme() == "http" => sender(tcp),
            None => sender(tls()?.wrap_connector(tcp)),
            Some(proxy) => {
                let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                let tunnel = proxy
                    .basic_auth()
                    .into_iter()
                    .fold(tunnel, |tunnel, auth| tunnel.with_auth(auth.clone()));
                sender(tls()?.wrap_connector(tunnel))
            }
        };
        Ok(Self { origin, path: url.path().trim_end_matches('/').to_owned(), send })
    }

    /// Only the path and query of a request count, so nothing in it can name another server.
    fn address_of(&self, request: &Uri) -> Option<Uri> {
        let path = request
            .path_and_query()
            .map(|path| path.as_str())
            .filter(|path| path.starts_with('/'))?;
        let has_base = path
            .strip_prefix(&self.path)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?', ':']));
        format!("{}{}{path}", self.origin, if has_base { "" } else { &self.path }).parse().ok()
    }
}

fn tls_config(ca_files: &[PathBuf]) -> Result<ClientConfig> {
    let mut roots = Vec::new();
    ca_files
        .iter()
        .try_for_each(|path| http_client::certificates_in(path).map(|more| roots.extend(more)))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = Verifier::new_with_extra_roots(roots, provider.clone())?;
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    // It is the system's own verifier; rustls calls any other than its own dangerous.
    Ok(config
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

fn sender(connector: impl Connect + Clone + Send + Sync + 'static) -> Sender {
    let mut builder = Client::builder(TokioExecutor::new());
    let client =
        builder.pool_timer(TokioTimer::new()).http1_preserve_header_case(true).build(connector);
    Box::new(move |request| client.request(request))
}

pub fn routes(upstream: Upstream, observer: Arc<Observer>) -> Router {
    let upstream = Arc::new(upstream);
    Router::new()
        .fallback(async move |request: Request| forward(&upstream, &observer, request).await)
}

async fn forward(upstream: &Upstream, observer: &Arc<Observer>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    // Codex then uses SSE at once.
    if parts
        .headers
        .get(header::UPGRADE)
        .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        return refuse(StatusCode::UPGRADE_REQUIRED, "it does not carry WebSockets; use HTTP");
    }
    let Some(address) = upstream.address_of(&parts.uri).filter(|_| parts.method != Method::CONNECT)
    else {
        return refuse(StatusCode::BAD_REQUEST, "it passes requests to its upstream only");
    };
    if parts
        .headers
        .get(header::AUTHORIZATION)
        .is_some_and(|it| it.as_bytes().starts_with(b"AWS4-"))
    {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!("a request is signed for the tap's address, so AWS will refuse it; use a Bedrock API key, or `ctxtax import` instead of the tap");
        });
    }
    let capture = Capture::begin(&parts, observer);
    (parts.uri, parts.version) = (address, http::Version::HTTP_11);
    remove_hop_by_hop(&mut parts.headers);
    parts.headers.remove(header::HOST);
    match (upstream.send)(Request::from_parts(
        parts,
        Capture::copying(capture.as_ref(), Side::Request, body),
    ))
    .await
    {
        Ok(response) => {
            let (mut parts, body) = response.into_parts();
            remove_hop_by_hop(&mut parts.headers);
            // A request that the provider refused is no turn, and is not billed.
            let capture = capture.filter(|_| parts.status.is_success());
            if let Some(capture) = &capture {
                capture.accepted(&parts.headers);
            }
            Response::from_parts(
                parts,
                Capture::copying(capture.as_ref(), Side::Reply, Body::new(body)),
            )
        }
        Err(error) => refuse(
            StatusCode::BAD_GATEWAY,
            &format!("cannot reach {}: {:#}", upstream.origin, anyhow::Error::from(error)),
        ),
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named = headers.get_all(header::CONNECTION).iter().filter_map(|names| names.to_str().ok());
    let named: Vec<_> =
        named.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    named.iter().map(String::as_str).chain(HOP_BY_HOP).for_each(|name| drop(headers.remove(name)));
}

/// In the form that the providers' SDKs show.
fn refuse(status: StatusCode, reason: &str) -> Response {
    let body = serde_json::json!({"type": "error", "error": {"type": "api_error", "message": format!("ctxtax tap: {reason}")}});
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
