//! Serving hosts over Streamable HTTP, both eras at one endpoint.

mod reply;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use dashmap::DashMap;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reply::refuse;

use super::host::{Admission, Host};
use super::replicas::Routing;
use super::{Proxy, modern};
use crate::account::Key;
use crate::ledger::meter::HostMeter;
use crate::ledger::metrics;
use crate::mcp::protocol::{
    self, Era, Json, Message, Revision, RpcError, code, headers, meta, method,
};
use crate::plumbing::{ids, text};
use crate::settings::config::Mode;
use crate::transport::Outbox;
use crate::transport::listener::{Drain, Listener, Visitor};

/// Kinds of stateless host whose meters are kept at hand. One that is dropped is made again.
const MAX_HOST_METERS: usize = 1024;

/// Requests of one caller that look alike.
#[derive(PartialEq, Eq, Hash)]
struct StatelessHost {
    caller: Option<Key>,
    service: Option<String>,
    likeness: String,
}

/// `/mcp`, or one `/mcp/<mode>`.
struct Endpoint {
    mode: Option<Mode>,
    proxy: Arc<Proxy>,
    /// Legacy hosts by `Mcp-Session-Id`.
    hosts: DashMap<String, Arc<Host>>,
    host_meters: DashMap<StatelessHost, Arc<HostMeter>>,
}

/// A request without its body.
struct Arrival {
    headers: HeaderMap,
    visitor: Visitor,
}

impl From<http::request::Parts> for Arrival {
    fn from(parts: http::request::Parts) -> Self {
        Self { visitor: Visitor::of(&parts.extensions), headers: parts.headers }
    }
}

pub fn metrics_routes(proxy: &Arc<Proxy>) -> Router {
    let proxy = proxy.clone();
    Router::new().route(
        "/metrics",
        get(async move || {
            ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], proxy.meter.render_metrics().await)
        }),
    )
}

#[derive(PartialEq)]
pub enum Stop {
    /// Running calls may finish first.
    Drain,
    Now,
}

/// Serves MCP and the `other` routes until `stop` completes, then shuts the proxy down.
pub async fn serve(
    proxy: Arc<Proxy>,
    listener: Listener,
    other: Router,
    stop: impl Future<Output = Stop>,
) {
    let endpoint = |mode| {
        Arc::new(Endpoint {
            mode,
            proxy: proxy.clone(),
            hosts: DashMap::new(),
            host_meters: DashMap::new(),
        })
    };
    let endpoints: Vec<_> = Mode::ALL.map(Some).into_iter().chain([None]).map(endpoint).collect();
    let routes = endpoints.iter().fold(other, |routes, endpoint| {
        let path = endpoint.mode.map_or("/mcp".to_owned(), |mode| format!("/mcp/{}", mode.name()));
        routes.route(
            &path,
            post(handle_post).get(handle_get).delete(handle_delete).with_state(endpoint.clone()),
        )
    });
    let (drain, limits) = (Drain::default(), proxy.config.limits);
    let stopped = async {
        if stop.await == Stop::Drain {
            tracing::info!("draining");
            drain.announced.cancel();
            tokio::time::sleep(limits.drain_delay).await;
            drain.closed.cancel();
            let patience = tokio::time::Instant::now() + limits.drain_timeout.0;
            // A connection that was open already may still bring a new stream.
            while tokio::time::Instant::now() < patience {
                proxy.end_streams();
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            tracing::warn!("calls outlasted limits.drain_timeout, and are cancelled");
        }
    };
    tokio::select! {
        () = listener.serve_until(routes, limits, drain.clone()) => {}
        _ = futures_util::future::join_all(endpoints.iter().map(|endpoint| endpoint.close_idle_sessions())) => {}
        () = stopped => {}
    }
    endpoints.iter().for_each(|endpoint| endpoint.hosts.clear());
    proxy.shut_down().await;
}

impl Endpoint {
    async fn close_idle_sessions(&self) {
        let limit = self.proxy.config.limits.session_idle.0;
        loop {
            tokio::time::sleep(
                (limit / 4).clamp(Duration::from_millis(50), Duration::from_secs(10)),
            )
            .await;
            self.hosts.retain(|_, host| {
                host.legacy_session().is_some_and(|session| !session.close_if_idle(limit))
            });
            self.proxy.stateless.lock().retain(|_, session| !session.close_if_idle(limit));
        }
    }

    /// 400 without a session id; 404 for an unknown one, which tells the host to initialize again.
    /// Another caller's, or another replica's, is unknown.
    fn legacy_host(
        &self,
        Arrival { headers, visitor }: &Arrival,
    ) -> Result<Arc<Host>, (StatusCode, RpcError)> {
        let refusal = |status, reason| (status, RpcError::invalid_request(reason));
        let id = headers.get(headers::SESSION_ID).ok_or_else(|| {
            refusal(
                StatusCode::BAD_REQUEST,
                "the Mcp-Session-Id header is missing; send initialize first",
            )
        })?;
        let host = id.to_str().ok().and_then(|id| Some(self.hosts.get(id)?.clone()));
        let host = host.filter(|host| host.belongs_to(visitor)).ok_or_else(|| {
            refusal(
                StatusCode::NOT_FOUND,
                "this session is unknown or has expired; send initialize again",
            )
        })?;
        if headers.contains_key(headers::PROTOCOL_VERSION)
            && era_in_header(headers) != Some(Era::Legacy)
        {
            return Err(refusal(
                StatusCode::BAD_REQUEST,
                "the MCP-Protocol-Version header names no revision that has sessions",
            ));
        }
        Ok(host)
    }

    async fn initialize(&self, request: protocol::Request, visitor: Visitor) -> Response {
        let (host, (out, outgoing)) =
            (Host::connected(&self.proxy, Admission { mode: self.mode, visitor }), Outbox::new());
        host.handle(Ok(Message::Request(request)), &out).await;
        drop(out);
        let id = ids::unguessable();
        self.hosts.insert(id.clone(), host.clone());
        let mut response = reply::respond(outgoing, Era::Legacy, ()).await;
        if let Some(id) = host.legacy_session().and_then(|_| HeaderValue::try_from(id).ok()) {
            response.headers_mut().insert(headers::SESSION_ID, id);
        }
        response
    }

    async fn serve_modern(
        &self,
        mut request: protocol::Request,
        Arrival { headers, visitor }: Arrival,
    ) -> Response {
        let params = request.params.clone().unwrap_or(Json::EMPTY_OBJECT);
        let meta = params.get(meta::KEY).map(|meta| meta.members()).unwrap_or_default();
        let mismatch = headers::check_standard(&headers, &request.method, &params)
            .map_err(|reason| RpcError::new(code::HEADER_MISMATCH, reason));
        let profile = match mismatch.and_then(|()| modern::profile(&meta)) {
            Ok(profile) => profile,
            Err(error) => return refuse(StatusCode::BAD_REQUEST, Some(request.id), error),
        };
        match self.proxy.replica.route(&params) {
            Some(Routing::Elsewhere(result)) => return reply::at_once(request.id, result),
            Some(Routing::Here(params)) => request.params = Some(params),
            None => {}
        }
        let host_meter = self.host_meter(&profile.info, &visitor);
        let (host, (out, outgoing)) = (
            Host::stateless(
                &self.proxy,
                Admission { mode: self.mode, visitor },
                headers,
                host_meter,
            ),
            Outbox::new(),
        );
        host.handle(Ok(Message::Request(request)), &out).await;
        drop(out);
        // Here, closing the response is how a host cancels.
        reply::respond(outgoing, Era::Modern, host.gone.clone().drop_guard()).await
    }

    fn host_meter(&self, client_info: &Json, visitor: &Visitor) -> Arc<HostMeter> {
        let [name, version] = ["name", "version"]
            .map(|key| text::clip(&client_info.string(key).unwrap_or_default(), 100));
        let likeness = format!("{name}\n{version}\n{}", self.mode.map_or("", Mode::name));
        let host_meters = &self.host_meters;
        if host_meters.len() > MAX_HOST_METERS {
            host_meters.clear();
        }
        let open = || Arc::new(self.proxy.meter.for_stateless_host(&name, &likeness, visitor));
        host_meters
            .entry(StatelessHost {
                caller: visitor.key(),
                service: visitor.service.clone(),
                likeness: likeness.clone(),
            })
            .or_insert_with(open)
            .clone()
    }

    async fn read_body(
        &self,
        request: Request,
    ) -> Result<(Arrival, Bytes), (StatusCode, RpcError)> {
        let (limits, (parts, body)) = (&self.proxy.config.limits, request.into_parts());
        let content_type = parts
            .headers
            .get(header::CONTENT_TYPE)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        if !content_type.to_ascii_lowercase().starts_with("application/json") {
            return Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                RpcError::invalid_request("Content-Type must be application/json"),
            ));
        }
        let reading = Limited::new(body, limits.max_message_size.0).collect();
        let (status, reason) = match tokio::time::timeout(limits.connection_idle.0, reading).await {
            Ok(Ok(body)) => {
                let body = body.to_bytes();
                let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii();
                return Ok((parts.into(), body.slice_ref(text)));
            }
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                (StatusCode::PAYLOAD_TOO_LARGE, limits.max_message_size.exceeded())
            }
            _ => (StatusCode::REQUEST_TIMEOUT, "the body did not arrive".to_owned()),
        };
        Err((status, RpcError::invalid_request(reason)))
    }
}

fn era_in_header(headers: &HeaderMap) -> Option<Era> {
    Revision::parse(headers.get(headers::PROTOCOL_VERSION)?.to_str().ok()?).map(Revision::era)
}

fn is_modern(request: &protocol::Request, headers: &HeaderMap) -> bool {
    let in_body = request
        .params
        .as_ref()
        .and_then(|params| params.get(meta::KEY))
        .is_some_and(|meta| modern::is_modern(&meta.members()));
    in_body || (era_in_header(headers) == Some(Era::Modern) && request.method != method::INITIALIZE)
}

async fn handle_post(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Response {
    let (arrival, body) = match endpoint.read_body(request).await {
        Ok(read) => read,
        Err((status, error)) => return refuse(status, None, error),
    };
    let message = match Message::parse(&body, endpoint.proxy.config.limits.max_depth.get() as usize)
    {
        Ok(Message::Request(request)) if is_modern(&request, &arrival.headers) => {
            return endpoint.serve_modern(request, arrival).await;
        }
        Ok(Message::Request(request)) if request.method == method::INITIALIZE => {
            return endpoint.initialize(request, arrival.visitor).await;
        }
        Ok(Message::Notification(_)) if era_in_header(&arrival.headers) == Some(Era::Modern) => {
            return StatusCode::ACCEPTED.into_response();
        }
        Ok(message) => Some(message),
        Err(_) if body.starts_with(b"[") => None,
        Err(malformed) => {
            return refuse(
                StatusCode::BAD_REQUEST,
                malformed.id.filter(|_| !malformed.is_response),
                malformed.error,
            );
        }
    };
    let host = match endpoint.legacy_host(&arrival) {
        Ok(host) => host,
        Err((status, error)) => return refuse(status, None, error),
    };
    let (out, outgoing) = Outbox::within(host.unread.clone());
    match message {
        Some(message) => host.handle(Ok(message), &out).await,
        None => host.receive(&body, &out).await,
    }
    drop(out);
    reply::respond(outgoing, Era::Legacy, host.legacy_session().map(|session| session.activity()))
        .await
}

/// Sessions and their streams exist only in the legacy era.
fn with_session(
    endpoint: &Endpoint,
    parts: http::request::Parts,
    act: impl FnOnce(&Host) -> Response,
) -> Response {
    if !parts.headers.contains_key(headers::SESSION_ID) {
        return (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response();
    }
    endpoint
        .legacy_host(&parts.into())
        .map_or_else(|(status, error)| refuse(status, None, error), |host| act(&host))
}

async fn handle_get(
    State(endpoint): State<Arc<Endpoint>>,
    parts: http::request::Parts,
) -> Response {
    with_session(&endpoint, parts, |host| {
        let ((out, outgoing), session) = (Outbox::new(), host.legacy_session());
        if let Some(session) = &session {
            session.audience.open_general(out);
        }
        reply::stream(None, outgoing, session.map(|session| session.activity()))
    })
}

async fn handle_delete(
    State(endpoint): State<Arc<Endpoint>>,
    parts: http::request::Parts,
) -> Response {
    with_session(&endpoint, parts, |host| {
        host.close();
        endpoint.hosts.retain(|_, host| !host.gone.is_cancelled());
        StatusCode::OK.into_response()
    })
}
