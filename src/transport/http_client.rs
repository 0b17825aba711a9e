//! HTTP towards servers: TLS, private CAs, proxy variables, and bounded reads.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Certificate, Client, ClientBuilder, Response};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

use crate::hosts::files::Environment;
use crate::settings::config::Size;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

/// These name certificates that a host trusts beside the system's, and so its proxy too.
pub const CERTIFICATE_VARIABLES: [&str; 3] =
    ["NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "SSL_CERT_FILE"];
pub const PROXY_VARIABLES: [&str; 8] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
];

/// A client for `url`. It honours `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.
pub fn client(url: &Url, ca_file: Option<&Path>) -> Result<Client> {
    builder(url, ca_file)?.build().context("cannot set up TLS")
}

pub fn builder(url: &Url, ca_file: Option<&Path>) -> Result<ClientBuilder> {
    let builder = Client::builder()
        .user_agent(concat!("ctxtax/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(Policy::custom(follow_within_origin));
    if ca_file.is_none() && url.scheme() == "http" {
        // Loading the system's certificates takes longer than a call, and plain HTTP needs none.
        return Ok(builder.tls_certs_only([]));
    }
    let named = ca_file.map(certificates_in).transpose().context("`ca_file`")?;
    let certificates = named.into_iter().flatten().chain(certificates_of_hosts());
    let certificates: Result<Vec<_>, _> =
        certificates.map(|it| Certificate::from_der(&it)).collect();
    Ok(builder.tls_certs_merge(certificates?))
}

/// A file that cannot be read is passed over, as Node.js does.
pub fn certificates_of_hosts() -> Vec<CertificateDer<'static>> {
    let of_variable = |name: &str| {
        let path = std::env::var_os(name).filter(|path| !path.is_empty())?;
        certificates_in(path.as_ref())
            .inspect_err(|error| tracing::warn!("going without {name}: {error:#}"))
            .ok()
    };
    CERTIFICATE_VARIABLES.into_iter().filter_map(of_variable).flatten().collect()
}

pub fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = crate::plumbing::files::read_text(path)?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

/// Headers hold credentials, which another origin must not get.
fn follow_within_origin(attempt: Attempt) -> reqwest::redirect::Action {
    let same_origin =
        attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
    if same_origin && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

pub async fn read_body(mut response: Response, limit: Size) -> Result<Bytes, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        if body.len() + chunk.len() > limit.0 {
            return Err(limit.exceeded());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

/// The error with its causes but not its URL, which may hold a key.
pub fn describe(error: reqwest::Error) -> String {
    let description = format!("{:#}", anyhow::Error::from(error.without_url()));
    let remedy = if description.contains("UnknownIssuer") {
        "; for a private CA, name its PEM file in NODE_EXTRA_CA_CERTS, in --ca-file or in `ca_file`"
    } else {
        ""
    };
    description + remedy
}

/// Those that the hosts' own variables name.
pub fn certificate_files(environment: &Environment) -> Vec<PathBuf> {
    let named = CERTIFICATE_VARIABLES.into_iter().filter_map(|it| environment.given(it));
    named.map(PathBuf::from).filter(|it| it.is_file()).collect()
}
