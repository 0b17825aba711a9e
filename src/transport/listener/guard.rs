//! The rules on who may reach a listener. A request that passes carries its [`Principal`], if it has one.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, StatusCode, header};
use url::Url;

use super::issuer::{Issuer, METADATA_PATH};
use super::peer::Peer;
use super::rate::Rates;
use super::refusal::Refusal;
use super::{HEALTH_PATH, PUSH_PATH, READY_PATH, REPORT_PATHS, TOKEN_HEADER, cors};
use crate::plumbing::addresses::names_loopback;
use crate::plumbing::ids;
use crate::settings::config::{ListenerSettings, Permission, Principal};

const WHERE_THE_TOKEN_GOES: &str = "In a browser, reload the page and give the token as the password, with any user name.\n\
    A program sends `Authorization: Bearer TOKEN`. Whoever runs the dashboard has the tokens.\n";

pub(super) struct Guard {
    settings: ListenerSettings,
    /// Keyed by digest, so the time of a lookup reveals nothing of a token. `None` stands for the
    /// listener's shared token, which belongs to no caller.
    tokens: HashMap<String, Option<Arc<Principal>>>,
    issuer: Option<Issuer>,
    rates: Rates,
    is_loopback: bool,
    pub purpose: Purpose,
    pub requests_per_minute: NonZeroU32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Proxy,
    Dashboard,
    /// A tap, with or without a proxy beside it.
    PassThrough,
}

pub(super) async fn admit(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    // A page on loopback passes the check of origins, but only a listed one may read the answers.
    let origin = request.headers().get(header::ORIGIN);
    let Some(origin) =
        origin.filter(|it| it.to_str().is_ok_and(|it| guard.lists_origin(it))).cloned()
    else {
        return serve(&guard, request, next).await;
    };
    let response = match cors::preflight(&request) {
        Some(permission) => permission,
        None => serve(&guard, request, next).await,
    };
    cors::shared_with(origin, response)
}

async fn serve(guard: &Guard, mut request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if let Some(issuer) = guard.issuer.as_ref().filter(|_| path.starts_with(METADATA_PATH)) {
        let headers = [
            (header::CONTENT_TYPE, "application/json"),
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        ];
        return (headers, issuer.resource_metadata()).into_response();
    }
    if ![HEALTH_PATH, READY_PATH].contains(&path) {
        let is_mcp = path == "/mcp" || path.starts_with("/mcp/");
        let needed = match guard.purpose {
            _ if is_mcp => Permission::Call,
            _ if path == "/metrics" => Permission::Observe,
            Purpose::Dashboard if path == PUSH_PATH => Permission::Push,
            Purpose::Dashboard if REPORT_PATHS.contains(&path) => Permission::Ingest,
            // The page keeps such a caller to its team. The metrics have no way to.
            Purpose::Dashboard => Permission::ObserveTeam,
            Purpose::PassThrough => Permission::Call,
            Purpose::Proxy => Permission::Observe,
        };
        let is_passed_on = guard.purpose == Purpose::PassThrough && !is_mcp && path != "/metrics";
        // The tools act with the credentials of whoever started the proxy.
        if is_mcp
            && guard.has_no_tokens()
            && let Some(peer) = request.extensions().get::<Arc<Peer>>().cloned()
            && peer.may_be_stranger().await
        {
            return guard.refuse(Refusal::Forbidden(
                "without a token, only the user who started this proxy may use it; set CTXTAX_TOKEN or listener.token, and send that",
            ));
        }
        let in_own_header = request.headers_mut().remove(TOKEN_HEADER);
        let token = in_own_header.and_then(|it| Some(it.to_str().ok()?.trim().to_owned()));
        if is_passed_on && token.is_none() && !guard.has_no_tokens() {
            return guard
                .refuse(Refusal::BadToken("send the listener's token in the header ctxtax-token"));
        }
        let token = token.or_else(|| guard.offered_token(request.headers()));
        match guard.check(request.headers(), token, needed).await {
            Ok(Some(principal)) => drop(request.extensions_mut().insert(principal)),
            Ok(None) => {}
            Err(refusal) => return guard.refuse(refusal),
        }
    }
    next.run(request).await
}

impl Guard {
    pub(super) fn new(settings: ListenerSettings, is_loopback: bool) -> Result<Self> {
        let named = settings.callers.iter().map(|(token, caller)| (token, Some(caller.clone())));
        let all = settings.token.iter().map(|token| (token, None)).chain(named);
        Ok(Self {
            tokens: all.map(|(token, caller)| (ids::digest(token.trim()), caller)).collect(),
            issuer: settings
                .jwt
                .clone()
                .map(|jwt| Issuer::new(jwt, settings.teams.clone()))
                .transpose()?,
            settings,
            rates: Rates::default(),
            is_loopback,
            purpose: Purpose::Proxy,
            requests_per_minute: NonZeroU32::MAX,
        })
    }

    async fn check(
        &self,
        headers: &HeaderMap,
        token: Option<String>,
        needed: Permission,
    ) -> Result<Option<Arc<Principal>>, Refusal> {
        if !self.allows_origin(headers) {
            return Err(Refusal::Forbidden(
                "this Origin is not allowed; see listener.allowed_origins",
            ));
        }
        if !self.allows_host(headers) {
            return Err(Refusal::Forbidden("this Host is not allowed; see listener.allowed_hosts"));
        }
        let Some(principal) = self.identify(token).await? else {
            return match needed == Permission::Ingest && !self.has_no_tokens() {
                true => Err(Refusal::Forbidden(
                    "reports need a caller of their own, with the permission `ingest` or `push`",
                )),
                false => Ok(None),
            };
        };
        let has = |permission| principal.permissions.contains(&permission);
        let alternative = match needed {
            Permission::ObserveTeam => Permission::Observe,
            Permission::Ingest => Permission::Push,
            other => other,
        };
        if !(has(needed) || has(alternative)) {
            return Err(Refusal::Forbidden(match needed {
                Permission::Call => "this caller lacks the permission `call`",
                Permission::Push => "this caller lacks the permission `push`",
                Permission::Ingest => "this caller lacks the permission `ingest` or `push`",
                Permission::Observe | Permission::ObserveTeam => {
                    "this caller lacks the permission `observe`"
                }
            }));
        }
        let limit = principal.grant.requests_per_minute.unwrap_or(self.requests_per_minute);
        self.rates
            .take(&principal.id, limit)
            .map_err(|wait| Refusal::TooFast(wait.as_secs() + 1))?;
        Ok(Some(principal))
    }

    fn has_no_tokens(&self) -> bool {
        self.tokens.is_empty() && self.issuer.is_none()
    }

    async fn identify(&self, token: Option<String>) -> Result<Option<Arc<Principal>>, Refusal> {
        if self.has_no_tokens() {
            return Ok(None);
        }
        let token = token.ok_or(Refusal::NoToken)?;
        match (self.tokens.get(&ids::digest(&token)), &self.issuer) {
            (Some(known), _) => Ok(known.clone()),
            (None, Some(issuer)) => {
                let named = issuer.identify(&token).await?;
                Ok(Some(Arc::new(Principal {
                    user: self.settings.user_named(&named.user),
                    ..named
                })))
            }
            (None, None) => Err(Refusal::BadToken("the token is not known")),
        }
    }

    fn refuse(&self, refusal: Refusal) -> Response {
        let unauthorized = |error: Option<String>, reason: &str| {
            let parameters: Vec<_> =
                error.into_iter().chain(self.issuer.as_ref().map(Issuer::challenge)).collect();
            let (challenge, remedy) = match self.purpose {
                Purpose::Dashboard => ("Basic realm=\"ctxtax\"".to_owned(), WHERE_THE_TOKEN_GOES),
                _ => (format!("Bearer {}", parameters.join(", ")), ""),
            };
            (
                StatusCode::UNAUTHORIZED,
                [(header::WWW_AUTHENTICATE, challenge.trim_end().to_owned())],
                format!("{reason}\n{remedy}"),
            )
                .into_response()
        };
        match refusal {
            Refusal::NoToken => unauthorized(None, "send a bearer token"),
            Refusal::BadToken(reason) => unauthorized(
                Some(format!("error=\"invalid_token\", error_description=\"{reason}\"")),
                reason,
            ),
            Refusal::Forbidden(reason) => {
                (StatusCode::FORBIDDEN, format!("{reason}\n")).into_response()
            }
            Refusal::LacksScopes(scopes) => {
                let error = format!("error=\"insufficient_scope\", scope=\"{scopes}\"");
                let reason = format!("the token needs these scopes: {scopes}");
                (StatusCode::FORBIDDEN, unauthorized(Some(error), &reason)).into_response()
            }
            Refusal::TooFast(seconds) => (
                StatusCode::TOO_MANY_REQUESTS,
                [(header::RETRY_AFTER, seconds)],
                "this caller is over its requests_per_minute\n",
            )
                .into_response(),
            Refusal::NoKeys => (
                StatusCode::SERVICE_UNAVAILABLE,
                [(header::RETRY_AFTER, 5)],
                "the issuer's keys cannot be fetched; the proxy's log says why\n",
            )
                .into_response(),
        }
    }

    fn lists_origin(&self, origin: &str) -> bool {
        self.settings
            .allowed_origins
            .iter()
            .any(|it| it.trim_end_matches('/').eq_ignore_ascii_case(origin))
    }

    fn allows_origin(&self, headers: &HeaderMap) -> bool {
        headers.get_all(header::ORIGIN).iter().all(|origin| {
            let origin = origin.to_str().unwrap_or_default();
            let is_own =
                |(_, authority)| headers.get(header::HOST).is_some_and(|host| host == authority);
            (self.purpose == Purpose::Dashboard && origin.split_once("://").is_some_and(is_own))
                || self.lists_origin(origin)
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
        let is_allowed = |host: &str| {
            names_loopback(host)
                || allowed.iter().any(|name| name.eq_ignore_ascii_case(host) || name == authority)
        };
        // The usual spelling is spared the cost of parsing a URL.
        let plain = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        plain.is_some_and(|(host, _)| is_allowed(host))
            || host_of(&format!("http://{authority}")).is_some_and(|host| is_allowed(&host))
    }

    fn offered_token(&self, headers: &HeaderMap) -> Option<String> {
        let (scheme, offered) =
            headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if self.purpose == Purpose::Dashboard && scheme.eq_ignore_ascii_case("basic") {
            let login = String::from_utf8(BASE64_STANDARD.decode(offered.trim()).ok()?).ok()?;
            return Some(login.split_once(':')?.1.trim().to_owned());
        }
        scheme.eq_ignore_ascii_case("bearer").then(|| offered.trim().to_owned())
    }
}

fn host_of(url: &str) -> Option<String> {
    Url::parse(url).ok()?.host_str().map(str::to_owned)
}
