//! Where every route to a listed tool ends.

use std::time::Instant;

use tokio::sync::mpsc;

use super::approval::relay_approved;
use super::delivery::deliver;
use super::exchange::Exchange;
use super::relay::relay;
use super::waiting::Question;
use super::{resource_tools, script_tasks, tasks};
use crate::account::{CallKind, Route, Target};
use crate::ledger::meter::Declared;
use crate::mcp::protocol::{Json, Outcome};
use crate::proxy::filter::{Shaping, Wish};
use crate::proxy::recorder::RecordedCall;
use crate::proxy::servers::bridge;
use crate::settings::config::Filter;
use crate::tools::surface::{Answer, MetaTool, Tool};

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

pub(super) fn record(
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
