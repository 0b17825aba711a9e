//! `tools/call`: of a server's tool by its name, or through a meta-tool.

use std::sync::Arc;

use super::approval::relay_approved;
use super::exchange::Exchange;
use super::relay::relay_metered;
use crate::catalog::ListKind;
use crate::protocol::{Json, Members, Outcome, RpcError, code, headers};
use crate::servers::Failure;
use crate::surface::{Answer, MetaTool, Surface, Tool};
use crate::tax::{CallKind, Target};

/// Books a call that no server could have served.
const NO_SERVER: &str = "(none)";

pub(super) async fn call(exchange: &Exchange) -> Outcome {
    let name = exchange.required("name")?;
    // Which meta-tools exist depends on the lists, and a stateless host may call before they are in.
    if MetaTool::ALL.iter().any(|tool| tool.name() == name) {
        exchange.session.wait_for_tools().await;
    }
    let surface = exchange.session.surface();
    match surface.meta_tool(&name) {
        Some(tool) => call_meta_tool(exchange, tool).await,
        None => call_directly(exchange, &name, surface).await,
    }
}

async fn call_directly(exchange: &Exchange, name: &str, mut surface: Arc<Surface>) -> Outcome {
    let session = &exchange.session;
    let named_server = session.server_by_prefix(name);
    // An only server without tool lists decides for itself what it can be called with.
    let is_open = session.only_server().is_some() && !surface.offers[0].policy.restricts();
    let mut refreshed: Result<(), Failure> = Ok(());
    if surface.tool(name).is_none()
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
    let Some(tool) = surface.tool(name).or_else(|| surface.tool_of_app(name)) else {
        let server_name = named_server.map_or(NO_SERVER, |index| session.servers[index].name());
        let metered = exchange
            .begin_metering(
                Target::new(server_name, CallKind::Tool, Target::UNLISTED),
                exchange.arguments(),
            )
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
    // Setting the name also overwrites a second `name` that a server might read instead.
    let params = exchange
        .params
        .clone()
        .filter(|_| is_open)
        .unwrap_or_else(|| exchange.params_with("name", &tool.name));
    run(exchange, tool, params, None).await
}

/// Where every route to a listed tool ends. `unwrapped` are the arguments inside a meta-tool's.
async fn run(exchange: &Exchange, tool: &Tool, params: Json, unwrapped: Option<Json>) -> Outcome {
    let session = &exchange.session;
    if session.only_server().is_none()
        && let Some(uri) = tool.app_uri()
    {
        session.owners.remember(uri, tool.server);
    }
    let target = Target::new(session.servers[tool.server].name(), CallKind::Tool, &tool.name);
    let metered = exchange.begin_metering(target, exchange.arguments()).await.unwrapping(unwrapped);
    if tool.needs_confirmation {
        relay_approved(exchange, tool, params, metered).await
    } else {
        relay_metered(exchange, tool.server, Some(params), metered).await
    }
}

async fn call_meta_tool(exchange: &Exchange, meta_tool: MetaTool) -> Outcome {
    let session = &exchange.session;
    let arguments = exchange.arguments().map(|arguments| arguments.members()).unwrap_or_default();

    let called = arguments.string("name").filter(|name| session.surface().tool(name).is_none());
    let server = called
        .and_then(|name| session.server_by_prefix(&name))
        .map(|index| &session.servers[index]);
    if let Some(server) = server
        && let Err(failure) = server.refresh(ListKind::Tools).await
    {
        return Err(server.error(failure));
    }
    let surface = session.surface();
    let answer = match meta_tool {
        MetaTool::Search => search(exchange, surface, &arguments).await,
        MetaTool::Describe => surface.describe(&arguments),
        MetaTool::Call | MetaTool::CallReadOnly => match admit(&surface, meta_tool, &arguments)
            .await
        {
            Ok((tool, arguments)) => {
                let params = exchange.params_with("name", &tool.name).with("arguments", &arguments);
                return run(exchange, tool, params, Some(arguments)).await;
            }
            Err(mistake) => Answer::error(&mistake),
        },
    };
    // A call that went wrong here is the mode's cost too: with the schema in view it would not have.
    let outcome = exchange.own_result(answer);
    let target = Target::new(Target::PROXY, CallKind::Discovery, meta_tool.name());
    exchange.begin_metering(target, exchange.arguments()).await.finish(&outcome);
    outcome
}

async fn admit<'a>(
    surface: &'a Surface,
    meta_tool: MetaTool,
    arguments: &Members,
) -> Result<(&'a Tool, Json), String> {
    let name = arguments.string("name").ok_or_else(|| {
        format!("{} needs the tool's `name`, and its `arguments`", meta_tool.name())
    })?;
    let tool = surface.find(&name)?;
    if meta_tool == MetaTool::CallReadOnly && !tool.is_read_only {
        return Err(format!("{} is not known to be read-only; use call_tool.", tool.served_name));
    }
    if let Some((stray, _)) =
        arguments.iter().find(|(key, _)| !matches!(*key, "name" | "arguments"))
    {
        return Err(format!(
            "The tool did not run: put `{stray:.100}` and its other arguments inside `arguments`."
        ));
    }
    Ok((tool, tool.checked_arguments(arguments.present("arguments")).await?))
}

async fn search(exchange: &Exchange, surface: Arc<Surface>, arguments: &Members) -> Json {
    let query = match surface.query(arguments) {
        Ok(query) => query,
        Err(mistake) => return Answer::error(&mistake),
    };
    let indexing = surface.clone();
    tokio::task::spawn_blocking(move || indexing.index().documents.len()).await.ok();
    let similarities = match &exchange.session.embedder {
        Some(embedder) => {
            embedder
                .similarities(
                    &query.text,
                    surface.index().documents.iter().map(|document| document.summary()).collect(),
                )
                .await
        }
        None => None,
    };
    surface.search(&query, similarities.as_deref())
}
