//! Where Codex sends its requests: to the provider that its flags, profile or config name.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{ApiRoute, OPENAI, Pointer, Untappable, given, proxies};
use crate::hosts::files::{Environment, HostKind, Scope, Setup};

const CHATGPT: &str = "https://chatgpt.com/backend-api";

/// Only which kind of login `auth.json` holds. No key or token is read out of it.
#[derive(Default, Deserialize)]
struct Login {
    auth_mode: Option<String>,
    #[serde(rename = "OPENAI_API_KEY")]
    key: Option<IgnoredAny>,
    tokens: Option<IgnoredAny>,
}

pub(super) fn route(
    setup: &Setup,
    flags: &[String],
    environment: &Environment,
) -> Result<ApiRoute, Untappable> {
    // Codex lets a project's file choose no provider or address.
    let found = |key: &str| {
        let mut layers = setup.layers.iter().rev().filter(|it| it.scope != Scope::Project);
        layers.find_map(|layer| {
            Some((
                layer.scope,
                key.split('.').fold(&layer.settings, |it, part| &it[part]).as_str()?,
            ))
        })
    };
    let text = |key: &str| found(key).map(|(_, value)| value).filter(|it| !it.is_empty());
    let provider = text("model_provider").filter(|id| *id != "openai");
    let key = provider
        .map_or("openai_base_url".to_owned(), |id| format!("model_providers.{id}.base_url"));
    if provider.is_some_and(|id| id.starts_with("amazon-bedrock")) {
        return Err(Untappable(
            "the host signs its requests to AWS for the address that they go to, so they cannot pass through a tap",
        ));
    }
    if flags.iter().any(|it| it == "--oss") || matches!(provider, Some("ollama" | "lmstudio")) {
        return Err(Untappable("the host lets nothing change the address of a local model"));
    }
    if found(&key).is_some_and(|(scope, _)| scope == Scope::Managed) {
        return Err(Untappable::MANAGED);
    }
    if proxies::would_catch_tap(setup) {
        return Err(Untappable(
            "the NO_PROXY in the host's .env would send them to a proxy; add 127.0.0.1 to it",
        ));
    }
    let upstream = match text(&key) {
        Some(address) => Ok(address.to_owned()),
        None if provider.is_none() && given(setup, OPENAI.address_variable).is_some() => Err(
            "OPENAI_BASE_URL is set, which only older versions of the host obey; set openai_base_url in its config",
        ),
        None if given(setup, "CODEX_API_KEY").is_some() => Ok(OPENAI.address.to_owned()),
        None if matches!(text("cli_auth_credentials_store"), Some("keyring" | "auto")) => Err(
            "its login is in the system's keyring, which may hold an API key or a ChatGPT login",
        ),
        None if Login::in_folder(&HostKind::Codex.own_folder(environment)).is_chatgpt() => Ok(
            format!("{}/codex", text("chatgpt_base_url").unwrap_or(CHATGPT).trim_end_matches('/')),
        ),
        None => Ok(OPENAI.address.to_owned()),
    };
    Ok(ApiRoute { usual_path: "/v1", ..ApiRoute::new(Pointer::CodexKey(key), upstream) })
}

impl Login {
    fn in_folder(folder: &Path) -> Self {
        let bytes = std::fs::read(folder.join("auth.json")).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn is_chatgpt(&self) -> bool {
        let by_members = self.tokens.is_some() && self.key.is_none();
        self.auth_mode.as_ref().map_or(by_members, |mode| mode.starts_with("chatgpt"))
    }
}
