//! `tools/call`.

use super::exchange::Exchange;
use super::relay::relay_metered;
use crate::catalog::ListKind;
use crate::protocol::{Outcome, RpcError, code, headers};
use crate::tax::{CallKind, Target};

/// Books a call that no server could have served.
const NO_SERVER: &str = "(none)";

pub(super) async fn call(exchange: &Exchange) -> Outcome {
    let (session, name) = (&exchange.session, exchange.required("name")?);
    let arguments = exchange.fields.present("arguments").cloned();
    let named_server = session.server_by_prefix(&name);
    // An only server without tool lists decides for itself what it can be called with.
    let is_open = session.only_server().is_some_and(|server| !server.policy.restricts());
    let mut surface = session.surface();
    let mut refreshed = Ok(());
    if surface.tool(&name).is_none()
        && let Some(index) = named_server
    {
        // The list may be a cached one, or the server may have added the tool without saying so.
        let server = &session.servers[index];
        refreshed = if is_open {
            server.ensure(ListKind::Tools).await
        } else {
            server.refresh(ListKind::Tools).await
        };
        surface = session.surface();
    }
    let Some(tool) = surface.tool(&name).or_else(|| surface.tool_of_app(&name)) else {
        let server_name = named_server.map_or(NO_SERVER, |index| session.servers[index].name());
        let metered = exchange
            .begin_metering(Target::new(server_name, CallKind::Tool, Target::UNLISTED), arguments)
            .await;
        let outcome = match (named_server, refreshed) {
            _ if is_open => {
                return relay_metered(exchange, 0, exchange.params.clone(), metered).await;
            }
            (Some(index), Err(failure)) => Err(session.servers[index].error(failure)),
            _ => Err(RpcError::invalid_params(format_args!("Unknown tool: {name:.200}"))),
        };
        metered.finish(&outcome);
        return outcome;
    };
    if let (Some(sent), Some(params)) = (&exchange.headers, &exchange.params) {
        let mirrored = headers::mirrored_params(&tool.definition).unwrap_or_default();
        headers::check_params(sent, params, &mirrored)
            .map_err(|reason| RpcError::new(code::HEADER_MISMATCH, reason))?;
    }
    if !is_open && let Some(uri) = tool.app_uri() {
        session.owners.remember(uri, tool.server);
    }
    let target = Target::new(session.servers[tool.server].name(), CallKind::Tool, &tool.name);
    let metered = exchange.begin_metering(target, arguments).await;
    // Setting the name also overwrites a second `name` that a server might read instead.
    let params = if is_open {
        exchange.params.clone()
    } else {
        Some(exchange.params_with("name", &tool.name))
    };
    relay_metered(exchange, tool.server, params, metered).await
}
