//! Checking JWTs against the keys that their issuer publishes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Url;

use super::refusal::Refusal;
use crate::settings::config::{JwtSettings, Principal, Size};
use crate::transport::http_client;

pub(super) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const PATIENCE: Duration = Duration::from_secs(5);
const LARGEST_DOCUMENT: Size = Size(1 << 20);
/// Keys are fetched again after this long, and serve for a day if the issuer is away.
const FRESH: Duration = Duration::from_secs(300);
const USABLE: Duration = Duration::from_secs(24 * 3600);
/// Anyone can send a token with an unknown key, so that causes a fetch only this often.
const BETWEEN_FETCHES: Duration = Duration::from_secs(5);
const CLOCK_SKEW_SECONDS: u64 = 30;

pub(super) struct Issuer {
    source: Arc<KeySource>,
    resource: Url,
    teams: Vec<Principal>,
}

struct KeySource {
    settings: JwtSettings,
    keys: Mutex<Option<Arc<Keys>>>,
    /// When it was last tried. It is held during a fetch.
    fetching: tokio::sync::Mutex<Option<Instant>>,
}

struct Keys {
    fetched: Instant,
    by_id: Vec<(Option<String>, DecodingKey)>,
}

impl Issuer {
    pub(super) fn new(settings: JwtSettings, teams: Vec<Principal>) -> Result<Self> {
        let resource = Url::parse(&settings.resource).context("listener.jwt.resource")?;
        Ok(Self {
            source: Arc::new(KeySource {
                settings,
                keys: Mutex::default(),
                fetching: Default::default(),
            }),
            resource,
            teams,
        })
    }

    /// As RFC 9728 has it.
    pub(super) fn resource_metadata(&self) -> String {
        let JwtSettings { issuer, resource, scopes, .. } = &self.source.settings;
        let mut metadata = json!({"resource": resource, "authorization_servers": [issuer], "bearer_methods_supported": ["header"]});
        if !scopes.is_empty() {
            metadata["scopes_supported"] = json!(scopes);
        }
        metadata.to_string()
    }

    pub(super) fn challenge(&self) -> String {
        let (origin, path) = (
            self.resource.origin().ascii_serialization(),
            self.resource.path().trim_end_matches('/'),
        );
        format!("resource_metadata=\"{origin}{METADATA_PATH}{path}\"")
    }

    pub(super) async fn identify(&self, token: &str) -> Result<Principal, Refusal> {
        let claims = self.verified(token).await?;
        self.require_scopes(&claims)?;
        let claim = self.source.settings.team_claim.as_deref().unwrap_or("team");
        let named = claims.pointer(claim).unwrap_or(&claims[claim]);
        let is_named = |member: &&Principal| {
            named
                .as_array()
                .map_or(std::slice::from_ref(named), Vec::as_slice)
                .iter()
                .any(|team| *team == member.team)
        };
        let member = self
            .teams
            .iter()
            .find(is_named)
            .ok_or(Refusal::Forbidden("the token names no team that is admitted here"))?;
        let user = match &claims[self.source.settings.user_claim.as_deref().unwrap_or("sub")] {
            Value::String(name) if !name.is_empty() => name.clone(),
            Value::Number(number) => number.to_string(),
            _ => {
                return Err(Refusal::Forbidden(
                    "the token names no user; see listener.jwt.user_claim",
                ));
            }
        };
        Ok(Principal { id: format!("subject {}", claims["sub"]), user, ..member.clone() })
    }

    /// Issuers name the claim `scope` or `scp`, and write it as one text or as a list.
    fn require_scopes(&self, claims: &Value) -> Result<(), Refusal> {
        let given = [&claims["scope"], &claims["scp"]].into_iter();
        let given =
            given.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        let given: Vec<_> =
            given.filter_map(Value::as_str).flat_map(str::split_whitespace).collect();
        let needed = &self.source.settings.scopes;
        match needed.iter().all(|scope| given.contains(&scope.as_str())) {
            true => Ok(()),
            false => Err(Refusal::LacksScopes(needed.join(" "))),
        }
    }

    async fn verified(&self, token: &str) -> Result<Value, Refusal> {
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| Refusal::BadToken("the token is not known"))?;
        let (settings, keys) =
            (&self.source.settings, self.source.keys_for(&header).await.ok_or(Refusal::NoKeys)?);
        let mut failure = "the token is not signed by the issuer";
        for key in keys.matching(&header) {
            let mut validation = Validation::new_for_family(key.family());
            validation.set_issuer(&[&settings.issuer]);
            validation.set_audience(&[settings.audience.as_ref().unwrap_or(&settings.resource)]);
            validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
            validation.leeway = CLOCK_SKEW_SECONDS;
            validation.validate_nbf = true;
            failure = match jsonwebtoken::decode(token, key, &validation)
                .map_err(|error| error.into_kind())
            {
                Ok(decoded) => return Ok(decoded.claims),
                Err(ErrorKind::ExpiredSignature) => "the token has expired",
                Err(ErrorKind::ImmatureSignature) => "the token is not valid yet",
                Err(ErrorKind::InvalidAudience) => "the token is for another audience",
                Err(ErrorKind::InvalidIssuer) => "the token is from another issuer",
                Err(ErrorKind::MissingRequiredClaim(_)) => {
                    "the token lacks one of exp, iss, aud and sub"
                }
                Err(_) => failure,
            };
        }
        Err(Refusal::BadToken(failure))
    }
}

impl Keys {
    fn matching(&self, header: &Header) -> impl Iterator<Item = &DecodingKey> {
        self.by_id
            .iter()
            .filter(|(id, _)| header.kid.is_none() || *id == header.kid)
            .map(|(_, key)| key)
    }
}

impl KeySource {
    fn known(&self) -> Option<Arc<Keys>> {
        self.keys.lock().clone().filter(|keys| keys.fetched.elapsed() < USABLE)
    }

    /// Only a token whose key is not at hand waits for the issuer.
    async fn keys_for(self: &Arc<Self>, header: &Header) -> Option<Arc<Keys>> {
        let known = self.known().filter(|keys| keys.matching(header).next().is_some());
        if known.as_ref().is_none_or(|keys| keys.fetched.elapsed() > FRESH) {
            let refreshed = tokio::spawn(self.clone().refresh());
            if known.is_none() {
                refreshed.await.ok();
            }
        }
        self.known()
    }

    async fn refresh(self: Arc<Self>) {
        let mut tried = self.fetching.lock().await;
        if tried.is_some_and(|at| at.elapsed() < BETWEEN_FETCHES) {
            return;
        }
        match self.fetch().await {
            Ok(keys) => *self.keys.lock() = Some(Arc::new(keys)),
            Err(error) => {
                tracing::warn!("cannot fetch the keys of {}: {error:#}", self.settings.issuer)
            }
        }
        *tried = Some(Instant::now());
    }

    async fn fetch(&self) -> Result<Keys> {
        let address = match &self.settings.jwks_url {
            Some(address) => address.clone(),
            None => self
                .discover()
                .await
                .context("set listener.jwt.jwks_url, or mend the issuer's metadata")?,
        };
        let set = self.document(&address).await?;
        let listed = set["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|key| serde_json::from_value::<Jwk>(key.clone()).ok());
        let signing =
            listed.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
        let keys = signing
            .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?)));
        // A published secret is none.
        let by_id: Vec<_> = keys.filter(|(_, key)| key.family() != AlgorithmFamily::Hmac).collect();
        ensure!(!by_id.is_empty(), "{address} holds no public signing key");
        Ok(Keys { fetched: Instant::now(), by_id })
    }

    async fn discover(&self) -> Result<String> {
        let issuer = Url::parse(&self.settings.issuer)?;
        let (origin, path) =
            (issuer.origin().ascii_serialization(), issuer.path().trim_end_matches('/'));
        let metadata = match self
            .document(&format!("{origin}{path}/.well-known/openid-configuration"))
            .await
        {
            Ok(metadata) => metadata,
            Err(_) => {
                self.document(&format!("{origin}/.well-known/oauth-authorization-server{path}"))
                    .await?
            }
        };
        ensure!(
            metadata["issuer"] == self.settings.issuer,
            "it calls itself {}",
            metadata["issuer"]
        );
        metadata["jwks_uri"].as_str().map(str::to_owned).context("it has no `jwks_uri`")
    }

    async fn document(&self, address: &str) -> Result<Value> {
        let url = JwtSettings::trusted_url(address)
            .with_context(|| format!("{address:?} is no https:// URL"))?;
        let request =
            http_client::client(&url, self.settings.ca_file.as_deref())?.get(url).timeout(PATIENCE);
        let response = request.send().await.and_then(reqwest::Response::error_for_status);
        let body = http_client::read_body(
            response.map_err(|error| anyhow::anyhow!(http_client::describe(error)))?,
            LARGEST_DOCUMENT,
        )
        .await;
        serde_json::from_slice(&body.map_err(anyhow::Error::msg)?)
            .with_context(|| format!("{address} is not JSON"))
    }
}
