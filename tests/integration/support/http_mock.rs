//! HTTP for tests that do not await: a client, and servers made of one closure.

use std::sync::{Arc, LazyLock};

use axum::response::IntoResponse;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use super::{Offer, PATIENCE};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Response {
    inner: reqwest::Response,
    unread: String,
}

pub fn http(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Response {
    http_bytes(method, url, headers, body.as_bytes())
}

pub fn http_bytes(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Response {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .pool_max_idle_per_host(0)
            .build()
            .unwrap()
    });
    let request =
        CLIENT.request(method.parse().unwrap(), url).timeout(PATIENCE).body(body.to_owned());
    let usual = headers
        .iter()
        .all(|(name, _)| *name != "content-type")
        .then_some(&("content-type", "application/json"));
    let request = headers
        .iter()
        .chain(usual)
        .fold(request, |request, (name, value)| request.header(*name, *value));
    Response {
        inner: RUNTIME.block_on(async { request.send().await }).unwrap(),
        unread: String::new(),
    }
}

impl Response {
    pub fn status(&self) -> u16 {
        self.inner.status().as_u16()
    }

    pub fn header(&self, name: &str) -> String {
        self.inner.headers()[name].to_str().unwrap().to_owned()
    }

    pub fn text(self) -> String {
        RUNTIME.block_on(self.inner.text()).unwrap()
    }

    pub fn bytes(self) -> bytes::Bytes {
        RUNTIME.block_on(self.inner.bytes()).unwrap()
    }

    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// The next message of an event stream.
    pub fn event(&mut self) -> Value {
        loop {
            while let Some(end) = self.unread.find("\n\n") {
                let event: String = self.unread.drain(..end + 2).collect();
                if let Some((_, data)) = event.split_once("data: ") {
                    return serde_json::from_str(data).unwrap();
                }
            }
            self.unread += std::str::from_utf8(
                &RUNTIME.block_on(self.inner.chunk()).unwrap().expect("the stream ended"),
            )
            .unwrap();
        }
    }
}

#[derive(Clone)]
pub struct HttpRequest {
    pub method: String,
    pub uri: String,
    pub headers: http::HeaderMap,
    pub body: String,
    pub bytes: bytes::Bytes,
}

pub struct HttpReply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

pub struct HttpMock {
    pub origin: String,
    requests: Arc<Mutex<Vec<HttpRequest>>>,
}

impl HttpRequest {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// What a plain Streamable HTTP server with this offer answers.
    pub fn served_by(&self, offer: &Offer) -> HttpReply {
        match offer.answer(&self.json()) {
            Some(member) => HttpReply::json(format!(
                "{{\n  \"jsonrpc\": \"2.0\",\n  \"id\": {},\n  {member}\n}}",
                self.json()["id"]
            )),
            None => HttpReply::status(if self.method == "POST" { 202 } else { 405 }),
        }
    }
}

impl HttpReply {
    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new() }
    }

    pub fn json(body: impl ToString) -> Self {
        Self { body: body.to_string().into(), ..Self::status(200) }
            .with("content-type", "application/json")
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

impl HttpMock {
    pub fn new(handle: impl Fn(&HttpRequest) -> HttpReply + Send + Sync + 'static) -> Self {
        Self::start(None, handle)
    }

    pub fn start(
        tls: Option<TlsAcceptor>,
        handle: impl Fn(&HttpRequest) -> HttpReply + Send + Sync + 'static,
    ) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let origin = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr().unwrap()
        );
        let (mock, handle) = (Self { origin, requests: Arc::default() }, Arc::new(handle));
        let requests = mock.requests.clone();
        let routes = axum::Router::new()
            .fallback(
                async move |method: http::Method,
                            uri: http::Uri,
                            headers: http::HeaderMap,
                            bytes: bytes::Bytes| {
                    let body = String::from_utf8_lossy(&bytes).into_owned();
                    let request = HttpRequest {
                        method: method.to_string(),
                        uri: uri.to_string(),
                        headers,
                        body,
                        bytes,
                    };
                    requests.lock().push(request.clone());
                    let reply = handle(&request);
                    let mut response =
                        (http::StatusCode::from_u16(reply.status).unwrap(), reply.body)
                            .into_response();
                    for (name, value) in reply.headers {
                        response.headers_mut().insert(name, value.parse().unwrap());
                    }
                    response
                },
            )
            .layer(axum::extract::DefaultBodyLimit::disable());
        RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (service, tls) = (TowerToHyperService::new(routes.clone()), tls.clone());
                let http = hyper::server::conn::http1::Builder::new();
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => http
                            .serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service)
                            .await
                            .ok(),
                        None => http.serve_connection(TokioIo::new(stream), service).await.ok(),
                    }
                });
            }
        });
        mock
    }

    pub fn entry(&self, name: &str) -> String {
        format!("[servers.{name}]\nurl = '{}/mcp'\n", self.origin)
    }

    pub fn requests(&self) -> Vec<HttpRequest> {
        self.requests.lock().clone()
    }

    pub fn posts_of(&self, method: &str) -> Vec<HttpRequest> {
        self.requests().into_iter().filter(|request| request.json()["method"] == method).collect()
    }
}

/// For 127.0.0.1, by an authority whose certificate it writes to `ca.pem`.
pub fn private_tls(home: &super::Home) -> TlsAcceptor {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
            .unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth();
    let tls = tls
        .with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap())
        .unwrap();
    home.write("ca.pem", authority.pem());
    Arc::new(tls).into()
}
