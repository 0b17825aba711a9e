//! What a 2026-07-28 request says of its host, and the session that suits it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use super::Proxy;
use super::session::Session;
use crate::hosts::profiles::HostProfile;
use crate::mcp::protocol::{Json, Members, Revision, RpcError, code, meta};
use crate::proxy::servers::Greeting;
use crate::settings::config::Mode;

/// The host that owns a session, if one does, and the caller, capabilities, mode and profile that it was started for.
pub(super) type SessionKey =
    (Option<u64>, Option<crate::account::Key>, String, Option<Mode>, Option<HostProfile>);

/// Whether a request's `_meta` has any of the keys that only the modern era defines.
pub(super) fn is_modern(meta: &Members) -> bool {
    meta.get(meta::PROTOCOL_VERSION).is_some() || meta.get(meta::CLIENT_CAPABILITIES).is_some()
}

pub(super) fn missing(key: &str) -> RpcError {
    RpcError::invalid_params(format_args!(
        "params._meta needs {key}; before 2026-07-28, send initialize first"
    ))
}

pub(super) fn profile(meta: &Members) -> Result<Greeting, RpcError> {
    let requested =
        meta.string(meta::PROTOCOL_VERSION).ok_or_else(|| missing(meta::PROTOCOL_VERSION))?;
    let object = |key| meta.get(key).filter(|value| value.is_object()).map(Json::detached);
    let capabilities =
        object(meta::CLIENT_CAPABILITIES).ok_or_else(|| missing(meta::CLIENT_CAPABILITIES))?;
    if requested != Revision::MODERN.name() {
        let data = json!({"supported": [Revision::MODERN.name()], "requested": requested});
        return Err(RpcError::new(code::UNSUPPORTED_VERSION, "Unsupported protocol version")
            .with_data(data));
    }
    let info = object(meta::CLIENT_INFO).unwrap_or_else(|| {
        Json::object([("name", Json::of("unknown")), ("version", Json::of("0"))])
    });
    Ok(Greeting {
        revision: Revision::MODERN,
        capabilities,
        info,
        initialize: Json::EMPTY_OBJECT,
        is_shared: false,
        principal: None,
    })
}

impl Proxy {
    /// `owner` is the host that the session is private to. Without one it is shared.
    pub(super) fn stateless_session(
        &self,
        owner: Option<u64>,
        profile: Greeting,
        mode: Option<Mode>,
    ) -> Result<Arc<Session>, RpcError> {
        let mut capabilities: Value = profile.capabilities.decode().unwrap_or_default();
        capabilities.sort_all_objects();
        let key = (
            owner,
            profile.caller(),
            capabilities.to_string(),
            mode,
            self.host.profile_for(&profile.info),
        );
        let mut sessions = self.stateless.lock();
        if let Some(session) = sessions.get(&key).filter(|session| !session.closed.is_cancelled()) {
            return Ok(session.clone());
        }
        let session =
            self.start_session(Greeting { is_shared: owner.is_none(), ..profile }, mode)?;
        sessions.insert(key, session.clone());
        Ok(session)
    }

    /// A host that probed with `server/discover` and then chose `initialize` needs its servers once.
    pub(super) fn close_probed_sessions(&self, host: u64) {
        let mut sessions = self.stateless.lock();
        let probed = sessions.extract_if(|(owner, ..), session| {
            *owner == Some(host) && !session.is_in_use.load(Ordering::Relaxed)
        });
        probed.for_each(|(_, session)| session.closed.cancel());
    }
}
