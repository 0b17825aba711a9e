//! An HTTP listener that can drain, behind a guard.

mod cors;
mod guard;
mod issuer;
mod peer;
mod rate;
mod refusal;
mod visitor;

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::routing::get;
use axum::{Router, middleware};
use futures_util::{FutureExt, TryFutureExt};
use guard::{Guard, Purpose};
use http::{HeaderValue, StatusCode, header};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use peer::Peer;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use visitor::Visitor;

use crate::settings::config::{Limits, ListenerSettings};

/// Holds the bearer token, which on a command line would show in the process list.
pub const TOKEN_VARIABLE: &str = "CTXTAX_TOKEN";
pub const PUSH_TOKEN_VARIABLE: &str = "CTXTAX_PUSH_TOKEN";
pub const PUSH_PATH: &str = "/push";

/// Where a dashboard takes reports: OTLP's logs and traces, and LiteLLM's payloads.
pub const REPORT_PATHS: [&str; 3] = ["/v1/logs", "/v1/traces", "/v1/litellm"];

/// Holds the token of a request that is passed on, whose `Authorization` is for its upstream.
pub const TOKEN_HEADER: &str = "ctxtax-token";
/// Load balancers probe these without a token, and by address rather than by name.
const HEALTH_PATH: &str = "/healthz";
const READY_PATH: &str = "/readyz";
/// A connection that was open when the socket closed may have a request on its way.
const LAST_REQUESTS: Duration = Duration::from_millis(500);

const TOO_MANY_CONNECTIONS: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\r\n\
    too many connections; raise limits.max_connections\n";

pub struct Listener {
    socket: TcpListener,
    guard: Guard,
}

/// The steps of a graceful stop, which the listener's owner takes in this order.
#[derive(Clone, Default)]
pub struct Drain {
    /// `/readyz` fails, and each connection closes after its next response.
    pub announced: CancellationToken,
    /// No more connections are accepted.
    pub closed: CancellationToken,
}

struct Connections {
    routes: Router,
    places: Arc<Semaphore>,
    http: hyper::server::conn::http1::Builder,
    open: TaskTracker,
    announced: CancellationToken,
    closed: CancellationToken,
}

impl Listener {
    /// `address` is `HOST:PORT`, or just a port, which means loopback.
    pub async fn bind(address: &str, settings: &ListenerSettings) -> Result<Self> {
        let (resolved, mut settings) = (resolve(address)?, settings.clone());
        settings.token = settings
            .token
            .or_else(|| std::env::var(TOKEN_VARIABLE).ok())
            .filter(|token| !token.trim().is_empty());
        let is_loopback = resolved.ip().is_loopback();
        ensure!(
            is_loopback || settings.token.is_some() || settings.identifies_callers(),
            "{address} can be reached from other machines, so it needs a bearer token; \
             set {TOKEN_VARIABLE} or listener.token, name callers, or listen on 127.0.0.1"
        );
        Self::open(resolved, Guard::new(settings, is_loopback)?).await
    }

    /// For the traffic of a host on this machine, which has no token.
    pub async fn bind_loopback(address: &str) -> Result<Self> {
        let resolved = resolve(address)?;
        ensure!(
            resolved.ip().is_loopback(),
            "{address} can be reached from other machines, and keys would cross the network in the clear; listen on 127.0.0.1, or pass a --config that names callers and put TLS in front"
        );
        Self::open(resolved, Guard::new(ListenerSettings::default(), true)?).await
    }

    async fn open(address: SocketAddr, guard: Guard) -> Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket
            .with_context(|| format!("cannot listen on {address}; choose another address"))?;
        Ok(Self { socket, guard })
    }

    /// A browser cannot send a bearer token, so it is asked for the token as a password.
    #[must_use]
    pub fn for_browsers(mut self) -> Self {
        self.guard.purpose = Purpose::Dashboard;
        self
    }

    /// Its routes pass requests on to a model's API.
    #[must_use]
    pub fn passing_through(mut self) -> Self {
        self.guard.purpose = Purpose::PassThrough;
        self
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.socket.local_addr()?)
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, routes: Router, limits: Limits) {
        self.serve_until(routes, limits, Drain::default()).await;
    }

    /// Ends when the drain has closed the socket, and the last response has been sent.
    pub async fn serve_until(
        mut self,
        routes: Router,
        limits: Limits,
        Drain { announced, closed }: Drain,
    ) {
        self.guard.requests_per_minute = limits.requests_per_minute;
        let is_pass_through = self.guard.purpose == Purpose::PassThrough;
        let draining = announced.clone();
        let readiness = async move || match draining.is_cancelled() {
            true => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
            false => (StatusCode::OK, "ok\n"),
        };
        let routes = routes
            .route(HEALTH_PATH, get(async || "ok\n"))
            .route(READY_PATH, get(readiness))
            .layer(middleware::from_fn_with_state(Arc::new(self.guard), guard::admit));
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(limits.connection_idle.0);
        http.preserve_header_case(is_pass_through).auto_date_header(!is_pass_through);
        let places = Arc::new(Semaphore::new(limits.max_connections.get() as usize));
        let connections = Connections {
            routes,
            places,
            http,
            open: TaskTracker::new(),
            announced,
            closed: closed.clone(),
        };

        while let Some(accepted) = closed.run_until_cancelled(self.socket.accept()).await {
            match accepted {
                Ok((stream, _)) => connections.serve(stream),
                // Out of descriptors, most likely: wait for some to close.
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
        // Those in the backlog would be reset, after their clients have sent a request.
        while let Some(Ok((stream, _))) = self.socket.accept().now_or_never() {
            connections.serve(stream);
        }
        drop(self.socket);
        connections.open.close();
        connections.open.wait().await;
    }
}

impl Connections {
    fn serve(&self, mut stream: TcpStream) {
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            tokio::spawn(async move { stream.write_all(TOO_MANY_CONNECTIONS).await });
            return;
        };
        stream.set_nodelay(true).ok();
        let (routes, announced) =
            (TowerToHyperService::new(self.routes.clone()), self.announced.child_token());
        let (Ok(own_end), Ok(its_end)) = (stream.local_addr(), stream.peer_addr()) else { return };
        let peer = Arc::new(Peer::new(own_end, its_end));
        let service = service_fn(move |mut request: http::Request<_>| {
            request.extensions_mut().insert(peer.clone());
            visitor::take_service(&mut request);
            let announced = announced.clone();
            routes.call(request).map_ok(move |mut response| {
                if announced.is_cancelled() {
                    response
                        .headers_mut()
                        .insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        let connection = self.http.serve_connection(TokioIo::new(stream), service);
        let closing = self.closed.clone().cancelled_owned().then(|()| sleep(LAST_REQUESTS));
        self.open.spawn(async move {
            let (mut connection, _place) = (pin!(connection), place);
            tokio::select! {
                _ = connection.as_mut() => return,
                () = closing => connection.as_mut().graceful_shutdown(),
            }
            connection.await.ok();
        });
    }
}

fn resolve(address: &str) -> Result<SocketAddr> {
    let resolved = match address.trim_start_matches(':').parse::<u16>() {
        Ok(port) => Some(SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        Err(_) => address
            .to_socket_addrs()
            .ok()
            .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6)),
    };
    resolved.with_context(|| format!("{address:?} is no address; write it like 127.0.0.1:8080"))
}
