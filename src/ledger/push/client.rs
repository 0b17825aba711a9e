//! The HTTP side of a push.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use tokio::runtime::{Builder, Runtime};
use url::Url;

use crate::hosts::files::Environment;
use crate::ledger::store::Receipt;
use crate::plumbing::{files, text};
use crate::settings::config::Size;
use crate::transport::http_client;
use crate::transport::listener::{PUSH_PATH, PUSH_TOKEN_VARIABLE};

const TOKEN_FILE: &str = "push-token";
const PATIENCE: Duration = Duration::from_secs(120);
/// The pauses between tries, in seconds. A parcel may safely arrive twice.
const PAUSES: [u64; 3] = [1, 2, 4];
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LARGEST_REPLY: Size = Size(1 << 20);

pub struct Client {
    runtime: Runtime,
    http: reqwest::Client,
    url: Url,
    token: String,
}

enum Failure {
    /// Another try may work, after at least this long.
    Passing(String, Duration),
    Lasting(String),
}

/// From the variable, or else from a file, since most hosts pass few variables on to a proxy.
pub fn token(environment: &Environment) -> Result<String> {
    let path = files::config_dir()?.join(TOKEN_FILE);
    let token = match environment.given(PUSH_TOKEN_VARIABLE) {
        Some(token) => token.to_owned(),
        None if path.exists() => files::read_text(&path)?,
        None => String::new(),
    };
    let (token, places) = (token.trim(), format!("{PUSH_TOKEN_VARIABLE} or {}", path.display()));
    ensure!(!token.is_empty(), "there is no token to push with; put yours in {places}");
    ensure!(
        HeaderValue::try_from(token).is_ok(),
        "the token in {places} must be one line, with nothing else"
    );
    Ok(token.to_owned())
}

impl Client {
    pub fn new(dashboard: &Url, token: String, ca_file: Option<&Path>) -> Result<Self> {
        let http = http_client::builder(dashboard, ca_file)?.timeout(PATIENCE);
        // Plain HTTP is for loopback, and must not reach the network by way of HTTP_PROXY.
        let http = if dashboard.scheme() == "http" { http.no_proxy() } else { http };
        Ok(Self {
            runtime: Builder::new_current_thread().enable_all().build()?,
            http: http.build().context("cannot set up TLS")?,
            url: dashboard.join(PUSH_PATH.trim_start_matches('/'))?,
            token,
        })
    }

    pub fn send(&self, body: &Bytes) -> Result<Receipt> {
        let mut pauses = PAUSES.into_iter().map(Duration::from_secs);
        loop {
            let reason = match self.runtime.block_on(self.try_once(body.clone())) {
                Ok(receipt) => return Ok(receipt),
                Err(Failure::Passing(_, asked)) if let Some(pause) = pauses.next() => {
                    std::thread::sleep(pause.max(asked).min(LONGEST_PAUSE));
                    continue;
                }
                Err(Failure::Passing(reason, _)) => {
                    format!("{reason}. Nothing is lost; push again later")
                }
                Err(Failure::Lasting(reason)) => reason,
            };
            return Err(anyhow!(
                "cannot push to {}: {}",
                self.url,
                reason.replace(&self.token, "***")
            ));
        }
    }

    async fn try_once(&self, body: Bytes) -> Result<Receipt, Failure> {
        let passing = |reason| Failure::Passing(reason, Duration::ZERO);
        let request = self.http.post(self.url.clone()).bearer_auth(&self.token);
        let sent = request.header(header::CONTENT_TYPE, "application/json").body(body).send().await;
        let response = sent.map_err(|error| {
            passing(http_client::describe(error).replace("`ca_file`", "--ca-file"))
        })?;
        let (status, wait) = (response.status(), response.headers().get(header::RETRY_AFTER));
        let wait = wait.and_then(|it| it.to_str().ok()?.parse().ok()).map(Duration::from_secs);
        let reply = http_client::read_body(response, LARGEST_REPLY).await.map_err(passing)?;
        let said = format!("{status}: {}", text::clip(String::from_utf8_lossy(&reply).trim(), 300));
        let not_a_dashboard = "is it the address of `ctxtax dashboard`, and is that up to date?";
        match status {
            StatusCode::OK => serde_json::from_slice(&reply).map_err(|_| {
                Failure::Lasting(format!("its reply is no receipt; {not_a_dashboard}"))
            }),
            StatusCode::UNAUTHORIZED => Err(Failure::Lasting(format!(
                "{said}; check {PUSH_TOKEN_VARIABLE}, or without that the file {TOKEN_FILE}"
            ))),
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
                Err(Failure::Lasting(format!("{status}; {not_a_dashboard}")))
            }
            StatusCode::PAYLOAD_TOO_LARGE => Err(Failure::Lasting(format!(
                "{status}; let the reverse proxy take bodies of 16 MiB"
            ))),
            _ if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
                Err(Failure::Passing(said, wait.unwrap_or_default()))
            }
            _ => Err(Failure::Lasting(said)),
        }
    }
}
