//! An HTTP listener, and the rules on who may reach it.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use url::Url;

use crate::config::{Limits, ListenerSettings};
use crate::text::{self, names_loopback};

/// Holds the bearer token, which on a command line would show in the process list.
pub const TOKEN_VARIABLE: &str = "CTXTAX_TOKEN";
/// Load balancers probe this path without a token, and by address rather than by name.
pub const HEALTH_PATH: &str = "/healthz";

const TOO_MANY_CONNECTIONS: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\r\n\
    too many connections; raise limits.max_connections\n";

pub struct Listener {
    socket: TcpListener,
    guard: Guard,
    is_pass_through: bool,
}

struct Guard {
    settings: ListenerSettings,
    is_loopback: bool,
    is_for_browsers: bool,
}

impl Listener {
    /// `address` is `HOST:PORT`, or just a port, which means loopback.
    pub async fn bind(address: &str, settings: &ListenerSettings) -> Result<Self> {
        let resolved = resolve(address)?;
        let mut settings = settings.clone();
        settings.token = settings
            .token
            .or_else(|| std::env::var(TOKEN_VARIABLE).ok())
            .filter(|token| !token.trim().is_empty());
        let is_loopback = resolved.ip().is_loopback();
        ensure!(
            is_loopback || settings.token.is_some(),
            "{address} can be reached from other machines, so it needs a bearer token; \
             set {TOKEN_VARIABLE} or listener.token, or listen on 127.0.0.1"
        );
        Self::open(resolved, Guard { settings, is_loopback, is_for_browsers: false }, false).await
    }

    /// For another service's traffic, whose `Authorization` header is not ours to check.
    pub async fn bind_pass_through(address: &str) -> Result<Self> {
        let resolved = resolve(address)?;
        ensure!(
            resolved.ip().is_loopback(),
            "{address} can be reached from other machines, and keys would cross the network in the clear; listen on 127.0.0.1"
        );
        Self::open(
            resolved,
            Guard {
                settings: ListenerSettings::default(),
                is_loopback: true,
                is_for_browsers: false,
            },
            true,
        )
        .await
    }

    async fn open(address: SocketAddr, guard: Guard, is_pass_through: bool) -> Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket
            .with_context(|| format!("cannot listen on {address}; choose another address"))?;
        Ok(Self { socket, guard, is_pass_through })
    }

    /// A browser cannot send a bearer token, so it is asked for the token as a password.
    #[must_use]
    pub fn for_browsers(mut self) -> Self {
        self.guard.is_for_browsers = true;
        self
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.socket.local_addr()?)
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, routes: Router, limits: Limits) {
        let routes = routes.route(HEALTH_PATH, axum::routing::get(async || "ok\n"));
        let is_pass_through = self.is_pass_through;
        let routes = routes.layer(middleware::from_fn_with_state(Arc::new(self.guard), admit));
        let places = Arc::new(Semaphore::new(limits.max_connections.get() as usize));
        loop {
            let Ok((mut stream, _)) = self.socket.accept().await else {
                // Out of descriptors, most likely: wait for some to close.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let place = places.clone().try_acquire_owned();
            let service = TowerToHyperService::new(routes.clone());
            tokio::spawn(async move {
                let Ok(_place) = place else {
                    stream.write_all(TOO_MANY_CONNECTIONS).await.ok();
                    return;
                };
                stream.set_nodelay(true).ok();
                let mut http = hyper::server::conn::http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(limits.connection_idle.0);
                http.preserve_header_case(is_pass_through).auto_date_header(!is_pass_through);
                http.serve_connection(TokioIo::new(stream), service).await.ok();
            });
        }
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

async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    if request.uri().path() != HEALTH_PATH {
        if !guard.allows_origin(headers) {
            return (
                StatusCode::FORBIDDEN,
                "this Origin is not allowed; see listener.allowed_origins\n",
            )
                .into_response();
        }
        if !guard.allows_host(headers) {
            return (
                StatusCode::FORBIDDEN,
                "this Host is not allowed; see listener.allowed_hosts\n",
            )
                .into_response();
        }
        if !guard.accepts_token(headers) {
            let challenge = [(
                header::WWW_AUTHENTICATE,
                if guard.is_for_browsers { "Basic realm=\"ctxtax\"" } else { "Bearer" },
            )];
            return (StatusCode::UNAUTHORIZED, challenge, "send the listener's bearer token\n")
                .into_response();
        }
    }
    next.run(request).await
}

impl Guard {
    fn allows_origin(&self, headers: &HeaderMap) -> bool {
        headers.get_all(header::ORIGIN).iter().all(|origin| {
            let origin = origin.to_str().unwrap_or_default();
            let is_listed =
                |allowed: &String| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin);
            let is_own_page = self.is_for_browsers
                && origin.split_once("://").is_some_and(|(_, authority)| {
                    headers.get(header::HOST).is_some_and(|host| host == authority)
                });
            is_own_page
                || self.settings.allowed_origins.iter().any(is_listed)
                || host_of(origin).is_some_and(|host| names_loopback(&host))
        })
    }

    /// A foreign name that resolves to loopback is how a web page reaches a local port.
    fn allows_host(&self, headers: &HeaderMap) -> bool {
        let allowed = &self.settings.allowed_hosts;
        if !self.is_loopback && allowed.is_empty() {
            return true;
        }
        let authority =
            headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        host_of(&format!("http://{authority}")).is_some_and(|host| {
            names_loopback(&host)
                || allowed.iter().any(|name| name.eq_ignore_ascii_case(&host) || name == authority)
        })
    }

    fn accepts_token(&self, headers: &HeaderMap) -> bool {
        let Some(token) = &self.settings.token else {
            return true;
        };
        // Comparing digests tells a timing attack nothing about the token.
        self.offered_token(headers)
            .is_some_and(|offered| text::digest(offered) == text::digest(token.trim()))
    }

    fn offered_token(&self, headers: &HeaderMap) -> Option<String> {
        let (scheme, offered) =
            headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if self.is_for_browsers && scheme.eq_ignore_ascii_case("basic") {
            let login = String::from_utf8(BASE64_STANDARD.decode(offered.trim()).ok()?).ok()?;
            return Some(login.split_once(':')?.1.trim().to_owned());
        }
        scheme.eq_ignore_ascii_case("bearer").then(|| offered.trim().to_owned())
    }
}

fn host_of(url: &str) -> Option<String> {
    Url::parse(url).ok()?.host_str().map(str::to_owned)
}
