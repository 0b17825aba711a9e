//! `tools/call` of a server's tool, by whichever route.

use std::sync::Arc;

use super::delivery::deliver;
use super::exchange::Exchange;
use super::meta_tools;
use super::relay::relay;
use super::tool_call::{Via, run};
use crate::account::{CallKind, Target};
use crate::mcp::protocol::{Outcome, RpcError, code, headers};
use crate::proxy::servers::Failure;
use crate::settings::config::Mode;
use crate::tools::catalog::ListKind;
use crate::tools::surface::{Answer, MetaTool, Surface};

/// Books a call that no server could have served.
const NO_SERVER: &str = "(none)";

pub(super) async fn call(exchange: &Exchange) -> Outcome {
    let name = exchange.required("name")?;
    exchange.session.follow_hosts_rules();
    // Which meta-tools exist depends on the lists, and a stateless host may call before they are in.
    if MetaTool::ALL.iter().any(|tool| tool.name() == name) {
        exchange.session.wait_for_tools().await;
    }
    let surface = exchange.session.surface();
    match surface.meta_tool(&name) {
        Some(tool) => {
            tracing::debug!("{}: the meta-tool {name}", exchange.label());
            Box::pin(meta_tools::call(exchange, tool)).await
        }
        None => call_directly(exchange, &name, surface).await,
    }
}

async fn call_directly(exchange: &Exchange, name: &str, mut surface: Arc<Surface>) -> Outcome {
    let session = &exchange.session;
    let named_server = session.server_by_prefix(name);
    // An only server without tool lists decides for itself what it can be called with.
    let is_open = session.only_server().is_some() && !surface.offers[0].ruleset.restricts();
    let mut refreshed: Result<(), Failure> = Ok(());
    if surface.tool(name).is_none()
        && let Some(index) = named_server
    {
        // The list may be a cached one, or the server may have added the tool without saying so.
        let server = &session.servers[index];
        refreshed = if is_open {
            Box::pin(server.ensure(ListKind::Tools)).await
        } else {
            Box::pin(server.refresh(ListKind::Tools)).await
        };
        surface = session.surface();
    }
    let Some(tool) = surface.tool(name).or_else(|| surface.tool_of_app(name)) else {
        let server_name = named_server.map_or(NO_SERVER, |index| session.servers[index].name());
        let target = Target::new(server_name, CallKind::Tool, Target::UNLISTED);
        let metered = exchange.begin_metering(target, exchange.arguments()).await;
        let outcome = match (named_server, refreshed) {
            _ if is_open => relay(exchange, 0, exchange.params.clone()).await,
            (Some(index), Err(failure)) => Err(session.servers[index].error(failure)),
            _ => Err(RpcError::invalid_params(format_args!("Unknown tool: {name:.200}"))),
        };
        return deliver(exchange, outcome, surface.view.default_cut().map(Into::into), metered)
            .await;
    };
    if let (Some(sent), Some(params)) = (&exchange.headers, &exchange.params) {
        let mirrored = headers::mirrored_params(&tool.definition).unwrap_or_default();
        headers::check_params(sent, params, &mirrored)
            .map_err(|reason| RpcError::new(code::HEADER_MISMATCH, reason))?;
    }
    // A host may pass on a call of a tool that it was never shown.
    if let Some(arguments) = exchange
        .arguments()
        .filter(|_| surface.modes[tool.server] != Mode::AlwaysOn && tool.is_for_model)
        && let Err(mistake) = Box::pin(tool.refuse_guesses(arguments)).await
    {
        let outcome = exchange.own_result(Answer::error(&mistake));
        exchange
            .begin_metering(MetaTool::Call.target(), exchange.arguments())
            .await
            .finish(&outcome);
        return outcome;
    }
    // Setting the name also overwrites a second `name` that a server might read instead.
    let unchanged = exchange.params.clone().filter(|_| is_open && tool.name == name);
    let params = unchanged.unwrap_or_else(|| exchange.params_with("name", &tool.name));
    run(exchange, tool, params, Via::Direct).await
}
