//! `tools/call` of a server's tool, by whichever route.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;

use super::approval::relay_approved;
use super::exchange::Exchange;
use super::relay::relay;
use super::script_tasks::{self, Question};
use super::{meta_tools, resource_tools, tasks};
use crate::account::{CallKind, Delivery, Route, Target};
use crate::ledger::meter::{Declared, MeteredCall};
use crate::mcp::protocol::{Json, Outcome, RpcError, code, headers};
use crate::proxy::filter::{Owner, Shaping, Wish};
use crate::proxy::recorder::RecordedCall;
use crate::proxy::servers::{Failure, bridge};
use crate::settings::config::{Filter, Mode};
use crate::tools::catalog::ListKind;
use crate::tools::surface::{Answer, MetaTool, Surface, Tool};

/// Books a call that no server could have served.
const NO_SERVER: &str = "(none)";

/// A [`Route`], with what the call brought along it.
pub(super) enum Via {
    Direct,
    /// Through `call_tool` or its like, with these arguments of its own.
    Wrapper {
        meta_tool: MetaTool,
        arguments: Json,
        wish: Wish,
    },
    /// Neither its arguments nor its result enter the context.
    Script {
        host: mpsc::Sender<Question>,
    },
}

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

/// Where every route to a listed tool ends.
pub(super) async fn run(exchange: &Exchange, tool: &Tool, params: Json, via: Via) -> Outcome {
    let session = &exchange.session;
    if session.only_server().is_none()
        && let Some(uri) = tool.app_uri()
    {
        session.owners.remember(uri, tool.server);
    }
    let target = Target::new(session.servers[tool.server].name(), CallKind::Tool, &tool.name);
    let (route, meta_tool) = match via {
        Via::Direct => (Route::Direct, None),
        Via::Wrapper { meta_tool, .. } => (Route::Wrapped, Some(meta_tool)),
        Via::Script { .. } => (Route::Script, Some(MetaTool::RunCode)),
    };
    let needs_confirmation = tool.needs_confirmation
        || (tool.rulings.is_some() && session.surface().is_laxer(meta_tool, tool));
    tracing::debug!("{}: the tool {:?}, by the {route:?} route", exchange.label(), tool.name);
    let metered =
        exchange.begin_metering_by(route, target, exchange.arguments(), exchange.declared()).await;
    let resolves_links =
        session.resolves_links() && route != Route::Script && tool.app_uri().is_none();
    let standing = tool.cut.clone().map(Shaping::from);
    let mut scripts_host = None;
    let (mut metered, shaping) = match via {
        Via::Direct => (metered, standing),
        Via::Wrapper { arguments, wish, .. } if wish.is_empty() => {
            (metered.unwrapping(arguments), standing)
        }
        // What the model asks for takes the place of a standing filter.
        Via::Wrapper { arguments, wish, .. } => {
            let usual =
                wish.program.as_ref().map(|_| session.surface().view.presentation.result_budget);
            let budget = standing.map(|it| it.budget).or(usual);
            (
                metered.unwrapping(arguments),
                budget.map(|it| Shaping { wish, ..Shaping::within(it) }),
            )
        }
        Via::Script { host } => {
            scripts_host = Some(host);
            (metered, None)
        }
    };
    let recorded = session.recorder.as_ref().map(|_| (params.get("arguments"), Instant::now()));
    let outcome = if needs_confirmation {
        Box::pin(relay_approved(exchange, tool, params)).await
    } else {
        relay(exchange, tool.server, Some(params)).await
    };
    let outcome = match outcome {
        Ok(result) if resolves_links => {
            Ok(Box::pin(resource_tools::resolve_links(exchange, tool.server, result)).await)
        }
        Ok(result) if let Some(host) = &scripts_host => {
            Box::pin(script_tasks::finished(exchange, tool.server, result, host)).await
        }
        outcome => outcome,
    };
    if let Some((arguments, started)) = recorded {
        let filter = shaping.as_ref().and_then(Shaping::filter);
        record(exchange, tool, (arguments, filter), &outcome, started);
    }
    if let Some(id) = outcome.as_ref().ok().and_then(tasks::started_by) {
        metered = metered.of_task(&id);
        tasks::remember(exchange, id, tool, shaping);
        return deliver(exchange, outcome, None, metered).await;
    }
    deliver(exchange, outcome, shaping, metered).await
}

fn record(
    exchange: &Exchange,
    tool: &Tool,
    (arguments, filter): (Option<Json>, Option<Filter>),
    outcome: &Outcome,
    started: Instant,
) {
    let result = outcome.clone().unwrap_or_else(|error| Answer::error(&error.message()));
    let Some(recorder) =
        exchange.session.recorder.as_ref().filter(|_| !bridge::is_interim(&result))
    else {
        return;
    };
    recorder.record(RecordedCall {
        servers: exchange
            .session
            .surface()
            .offers
            .iter()
            .map(|offer| (offer.ruleset.clone(), offer.catalog.clone()))
            .collect(),
        server: tool.server,
        tool: tool.name.clone(),
        arguments: arguments.filter(Json::is_object).unwrap_or(Json::EMPTY_OBJECT),
        result,
        filter,
        turn: Declared::from_meta(&exchange.meta).turn,
        started,
        ended: Instant::now(),
    });
}

pub(super) async fn deliver(
    exchange: &Exchange,
    outcome: Outcome,
    shaping: Option<Shaping>,
    metered: MeteredCall,
) -> Outcome {
    if let (Ok(result), Some(shaping)) = (&outcome, shaping) {
        let is_filtered = shaping.wish.program.is_some();
        // A slow filter must not hold back the server's other results.
        let answered = exchange.answered.lock().take_if(|_| is_filtered);
        drop(answered);
        let owner = Owner { caller: exchange.host_meter.caller(), origins: metered.as_origin() };
        if let Some(delivered) =
            Box::pin(exchange.session.filters.cut(&owner, result, &shaping)).await
        {
            let delivery = if is_filtered { Delivery::Filtered } else { Delivery::Held };
            tracing::debug!("{}: the result is {delivery:?}", exchange.label());
            metered.finish_cut(result, &delivered, delivery);
            return Ok(exchange.acceptable(delivered));
        }
    }
    exchange.finish_metering(metered, &outcome);
    outcome
}
