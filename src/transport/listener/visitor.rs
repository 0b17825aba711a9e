//! [`Visitor`]: who sent a request, and for which service.

use std::sync::Arc;

use http::{Extensions, Request, Uri};

use crate::account::Key;
use crate::plumbing::text;
use crate::settings::config::{Affiliation, Principal};

const SERVICE_HEADER: &str = "ctxtax-service";
const LONGEST_SERVICE: usize = 100;

#[derive(Clone, Default)]
pub struct Visitor {
    /// `None` without a token of its own.
    pub principal: Option<Arc<Principal>>,
    pub service: Option<String>,
}

#[derive(Clone)]
struct Service(String);

impl Visitor {
    /// Of a request that a listener has let in.
    pub fn of(extensions: &Extensions) -> Self {
        let service = extensions.get::<Service>().map(|it| it.0.clone());
        Self { principal: extensions.get().cloned(), service }
    }

    pub fn key(&self) -> Option<Key> {
        self.principal.as_deref().map(Key::of_caller)
    }

    pub fn affiliation(&self) -> Affiliation {
        let (team, user) =
            self.principal.as_ref().map(|it| (it.team.clone(), it.user.clone())).unzip();
        Affiliation { team, user, service: self.service.clone(), ..Affiliation::default() }
    }
}

/// Takes the service's name out of a path such as `/@support/mcp`, or out of its header.
pub(super) fn take_service<B>(request: &mut Request<B>) {
    let in_header = request.headers_mut().remove(SERVICE_HEADER);
    let in_header = in_header.map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
    let in_path = in_path(request.uri()).map(|(name, rest)| {
        *request.uri_mut() = rest;
        name
    });
    if let Some(name) = in_path.or(in_header).filter(|name| !name.is_empty()) {
        request.extensions_mut().insert(Service(text::clip(&name, LONGEST_SERVICE)));
    }
}

/// The name, and the address without it.
fn in_path(address: &Uri) -> Option<(String, Uri)> {
    let whole = address.path_and_query()?.as_str();
    let named = whole.strip_prefix("/@").or_else(|| whole.strip_prefix("/%40"))?;
    let (name, rest) = named.split_at(named.find('/')?);
    let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
    Some((name.into_owned(), rest.parse().ok()?))
}
