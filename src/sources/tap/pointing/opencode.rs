//! Where OpenCode sends its requests.

use indexmap::IndexSet;
use serde_json::Value;

use super::{ApiRoute, GOOGLE, PROVIDERS, Pointer, Untappable, given};
use crate::hosts::files::{Environment, HostServer, Scope, ServerList, Setup};

/// Naming a provider makes OpenCode offer it, so only those in use are named.
pub(super) fn routes(
    setup: &Setup,
    flags: &[String],
    environment: &Environment,
) -> Vec<Result<ApiRoute, Untappable>> {
    let models = flags.iter().map(String::as_str).chain(setup.model());
    let is_chosen = |id| {
        models.clone().any(|it| {
            it.trim_start_matches("--model=").split_once('/').is_some_and(|(of, _)| of == id)
        })
    };
    let usual =
        PROVIDERS.iter().filter(|it| is_chosen(it.id) || setup.variable(it.key_variable).is_some());
    let configured =
        setup.settings_at("/provider").filter_map(Value::as_object).flat_map(|all| all.keys());
    let ids: IndexSet<_> = usual.map(|it| it.id).chain(configured.map(String::as_str)).collect();
    let mut routes: Vec<_> =
        ids.into_iter().filter_map(|id| route(setup, id, environment).transpose()).collect();
    if routes.is_empty() {
        routes.push(Err(Untappable(
            "no provider is known to point at the tap; name the model with -m PROVIDER/MODEL",
        )));
    }
    routes
}

/// `None` for a provider whose address only the host's own catalogue has.
fn route(
    setup: &Setup,
    id: &str,
    environment: &Environment,
) -> Result<Option<ApiRoute>, Untappable> {
    if setup.opencode_logins().get(id).is_some_and(|kind| kind == "oauth") {
        return Err(Untappable("a provider's login makes the host choose the address itself"));
    }
    let own = format!("/provider/{id}");
    let pointer = format!("{own}/options/baseURL");
    let mut configured = None;
    if let Some(layer) = setup.layer_with(&pointer) {
        if layer.scope == Scope::Managed {
            return Err(Untappable::MANAGED);
        }
        let url = setup.setting(&pointer).and_then(Value::as_str).map(str::to_owned);
        // Beside the forms of the whole file, an address takes `${NAME}`.
        let translated = setup
            .variables(&layer.file, &ServerList::default())
            .translated(HostServer { url, ..HostServer::default() });
        let address = environment
            .expansion()
            .expand(&translated.url.unwrap_or_default().replace("$${", "${"));
        configured = match translated.obstacle {
            Some(_) => Some(Err("its baseURL names a file that cannot be read")),
            None => (!address.is_empty()).then_some(Ok(address)),
        };
    }
    let has_own_address = |provider: &Value| {
        let mut models = provider["models"].as_object().into_iter().flatten();
        models.any(|(_, model)| provider["api"].is_string() || model["provider"]["api"].is_string())
    };
    if configured.is_none() && setup.settings_at(&own).any(has_own_address) {
        return Err(Untappable(
            "a provider gives single models an address of their own; set its options.baseURL",
        ));
    }
    let usual = PROVIDERS.iter().find(|it| it.id == id).map(|provider| {
        let is_google = provider.id == GOOGLE.id;
        let moved = given(setup, provider.address_variable)
            .filter(|it| !is_google && *it != provider.address);
        let origin = provider.address.trim_end_matches("/v1");
        Ok(moved.map_or_else(|| format!("{origin}{}", version_path(id)), str::to_owned))
    });
    let route = |upstream| ApiRoute {
        usual_path: version_path(id),
        ..ApiRoute::new(Pointer::OpenCodeProvider(id.to_owned()), upstream)
    };
    Ok(configured.or(usual).map(route))
}

fn version_path(id: &str) -> &'static str {
    if id == GOOGLE.id { "/v1beta" } else { "/v1" }
}
