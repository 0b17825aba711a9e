//! One owner-only file of credentials per server URL.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::plumbing::{files, ids};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Credentials {
    version: u32,
    /// New at each login and constant across refreshes, so that caches can tell users apart.
    pub login_id: String,
    pub issuer: Option<String>,
    pub token_endpoint: String,
    /// The `resource` parameter that the tokens were issued for.
    pub resource: String,
    pub client: Client,
    pub tokens: Option<Tokens>,
    pub scopes: Vec<String>,
    /// Scopes that the server asked for since, to be added at the next login.
    pub wanted_scopes: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Client {
    pub id: String,
    pub secret: Option<String>,
    /// The issuer takes the secret in the body only, not as Basic authentication.
    pub secret_in_body: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    /// Seconds since 1970; a little before the access token expires.
    pub renew_at: Option<u64>,
}

/// A token endpoint's answer (RFC 6749, section 5.1).
#[derive(Deserialize)]
pub(super) struct TokenResponse {
    access_token: String,
    refresh_token: Option<String>,
    expires_in: Option<serde_json::Value>,
}

#[derive(Clone, Debug)]
pub(super) struct CredentialFile(PathBuf);

/// Whether `ctxtax login` has been run for this address.
pub fn is_logged_in(url: &str) -> bool {
    let file = Url::parse(url).ok().and_then(|url| CredentialFile::for_server(&url).ok());
    file.and_then(|file| file.load().ok()?).is_some_and(|credentials| credentials.tokens.is_some())
}

fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Tokens {
    pub(super) fn new(response: TokenResponse, previous_refresh: Option<String>) -> Self {
        // Some issuers send the lifetime as a string.
        let lifetime = response
            .expires_in
            .and_then(|seconds| seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok()));
        let renew_at =
            lifetime.map(|seconds| now().saturating_add(seconds - (seconds / 2).min(30)));
        Self {
            access: response.access_token,
            refresh: response.refresh_token.or(previous_refresh),
            renew_at,
        }
    }

    pub(super) fn are_due(&self) -> bool {
        self.refresh.is_some() && self.renew_at.is_some_and(|due| due <= now())
    }
}

impl CredentialFile {
    pub(super) fn for_server(url: &Url) -> Result<Self> {
        let name = format!("{}.json", &ids::digest(url.as_str())[..32]);
        Ok(Self(files::data_dir()?.join("credentials").join(name)))
    }

    pub(super) fn load(&self) -> Result<Option<Credentials>> {
        if !self.0.exists() {
            return Ok(None);
        }
        let path = self.0.display();
        let credentials: Credentials = serde_json::from_str(&files::read_text(&self.0)?)
            .ok()
            .with_context(|| format!("{path} is damaged; delete it and log in again"))?;
        ensure!(
            credentials.version <= FORMAT_VERSION,
            "{path} was written by a newer ctxtax; upgrade this one"
        );
        Ok(Some(credentials))
    }

    pub(super) fn save(&self, credentials: Credentials) -> Result<()> {
        let text =
            serde_json::to_vec_pretty(&Credentials { version: FORMAT_VERSION, ..credentials })?;
        files::write_private(&self.0, &text)
            .with_context(|| format!("cannot write {}", self.0.display()))
    }

    /// Excludes other processes until the returned file is dropped. It is a file of its own,
    /// because saving replaces the other.
    pub(super) async fn lock(&self) -> Result<File> {
        let path = self.0.with_extension("lock");
        let acquire = move || {
            let file = files::open_private(&path).and_then(|file| file.lock().map(|()| file));
            file.with_context(|| format!("cannot lock {}", path.display()))
        };
        tokio::task::spawn_blocking(acquire).await?
    }
}
