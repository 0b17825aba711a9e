//! From a request's method to the code that serves it.

use futures_util::future::join_all;

use super::exchange::Exchange;
use super::relay::{relay, relay_metered, relay_to_first};
use super::{greeting, listen, lists, resources, skills, skills_extension, tasks, tools};
use crate::account::{CallKind, Target};
use crate::mcp::protocol::{Era, Json, Outcome, RpcError, code, meta, method};
use crate::proxy::servers::bridge;
use crate::tools::catalog::ListKind;
use crate::tools::surface;

/// The method and the parameters that tool lists, approvals and the routing go by.
const CHECKED_NAMES: [&str; 5] = [method::CALL_TOOL, "name", "arguments", "uri", "taskId"];

pub(super) async fn route(exchange: &Exchange) -> Outcome {
    let (session, method) = (&exchange.session, exchange.method.as_str());
    if method != method::DISCOVER {
        session.mark_in_use();
    }
    refuse_other_spellings(exchange)?;
    match method {
        method::CALL_TOOL => tools::call(exchange).await,
        // A future is as large as its largest branch, and is copied as it starts. So rare ones are boxed.
        _ => Box::pin(route_rest(exchange)).await,
    }
}

/// Some decoders, such as Go's, ignore case in names. Such a server would obey what no rule has seen.
fn refuse_other_spellings(exchange: &Exchange) -> Result<(), RpcError> {
    let letters = |name: &str| {
        let upper = name.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
        upper.filter(|it| it.is_alphanumeric()).collect::<String>()
    };
    let keys = exchange.fields.iter().map(|(key, _)| key).filter(|key| *key != meta::KEY);
    for given in keys.chain([exchange.method.as_str()]).filter(|it| !CHECKED_NAMES.contains(it)) {
        if let Some(meant) = CHECKED_NAMES.iter().find(|it| letters(it) == letters(given)) {
            return Err(RpcError::invalid_params(format_args!(
                "write `{meant}`, not `{given:.50}`"
            )));
        }
    }
    Ok(())
}

async fn route_rest(exchange: &Exchange) -> Outcome {
    let (session, method) = (&exchange.session, exchange.method.as_str());
    match (method, session.era()) {
        (method::INITIALIZE, Era::Legacy) | (method::DISCOVER, Era::Modern) => {
            greeting::greet(exchange).await
        }
        (method::GET_PROMPT, _) => get_prompt(exchange).await,
        (method::READ_RESOURCE, _) => resources::read(exchange).await,
        (skills_extension::LIST, _) => skills_extension::list(exchange).await,
        (skills_extension::GET | skills_extension::READ_DIRECTORY, _) => {
            skills_extension::by_uri(exchange).await
        }
        (method::COMPLETE, _) => complete(exchange).await,
        (method::SUBSCRIBE, Era::Legacy) => resources::subscribe(exchange).await,
        (method::UNSUBSCRIBE, Era::Legacy) => resources::unsubscribe(exchange).await,
        (method::SET_LOG_LEVEL, Era::Legacy) => set_log_level(exchange).await,
        (method::LISTEN, Era::Modern) => listen::listen(exchange).await,
        // These belong to the other era.
        (
            method::INITIALIZE
            | method::DISCOVER
            | method::PING
            | method::SUBSCRIBE
            | method::UNSUBSCRIBE
            | method::SET_LOG_LEVEL
            | method::LISTEN,
            _,
        ) => Err(RpcError::method_not_found(method)),
        (tasks::LIST, Era::Legacy) if session.only_server().is_none() => {
            tasks::list(exchange).await
        }
        _ => match ListKind::from_method(method) {
            Some(kind) => lists::list(exchange, kind).await,
            None => other(exchange).await,
        },
    }
}

/// The server and own name of a prompt. An only server is asked even for one that it does not list.
async fn find_prompt(
    exchange: &Exchange,
    served: &str,
) -> Result<(usize, Option<String>), RpcError> {
    let session = &exchange.session;
    let unknown = || RpcError::invalid_params(format_args!("Unknown prompt: {served:.200}"));
    let index = session.server_by_prefix(served).ok_or_else(unknown)?;
    let look_up = || {
        surface::merge(&session.surface().offers, ListKind::Prompts)
            .into_iter()
            .find(|listed| listed.served_key == served)
    };
    let refreshed = if look_up().is_none() {
        session.servers[index].refresh(ListKind::Prompts).await
    } else {
        Ok(())
    };
    match (look_up(), refreshed) {
        (Some(listed), _) => Ok((index, Some(listed.own_key))),
        _ if session.only_server().is_some() => Ok((index, None)),
        (None, Err(failure)) => Err(session.servers[index].error(failure)),
        (None, Ok(())) => Err(unknown()),
    }
}

async fn get_prompt(exchange: &Exchange) -> Outcome {
    let served = exchange.required("name")?;
    if let Some((_, skill)) =
        exchange.session.surface().skill_prompts().find(|(name, _)| *name == served)
    {
        return skills::as_prompt(exchange, skill).await;
    }
    let (server, own_name) = find_prompt(exchange, &served).await?;
    let target = Target::new(
        exchange.session.servers[server].name(),
        CallKind::Prompt,
        own_name.as_deref().unwrap_or(Target::UNLISTED),
    );
    let metered = exchange.begin_metering(target, exchange.arguments()).await;
    let renamed =
        own_name.filter(|own| *own != served).map(|own| exchange.params_with("name", &own));
    relay_metered(exchange, server, renamed.or_else(|| exchange.params.clone()), metered).await
}

async fn complete(exchange: &Exchange) -> Outcome {
    let session = &exchange.session;
    if session.only_server().is_some() {
        return relay(exchange, 0, exchange.params.clone()).await;
    }
    let reference = exchange.fields.get("ref").cloned().unwrap_or(Json::NULL);
    let (key, servers, own) = match (reference.string("name"), reference.string("uri")) {
        (_, Some(uri)) => {
            let (servers, own) = resources::candidates(session, &uri).await;
            ("uri", servers, own)
        }
        (Some(name), None) => {
            let (server, own) = find_prompt(exchange, &name).await?;
            ("name", vec![server], own.unwrap_or(name))
        }
        (None, None) => return Err(RpcError::invalid_params("`ref` needs a `name` or a `uri`")),
    };
    let params =
        exchange.params.as_ref().map(|params| params.with_at(&["ref", key], &Json::of(&own)));
    match relay_to_first(exchange, servers.into_iter().take(1), params).await {
        // Another server's capability is what the host was told of; this one has nothing to suggest.
        Some((_, Err(error))) if error.code() == Some(code::METHOD_NOT_FOUND) => {
            exchange.own_result(serde_json::json!({"completion": {"values": []}}).into())
        }
        Some((_, outcome)) => outcome,
        None => Err(RpcError::invalid_params(format_args!("Unknown reference: {own:.200}"))),
    }
}

async fn set_log_level(exchange: &Exchange) -> Outcome {
    let session = &exchange.session;
    let params = exchange
        .params
        .as_ref()
        .filter(|params| params.get("level").as_ref().and_then(bridge::log_rank).is_some());
    let params = params.ok_or_else(|| {
        RpcError::invalid_params("`level` must be a syslog level such as debug, info or error")
    })?;
    if let Some(server) = session.only_server() {
        return server.set_log_level(params).await;
    }
    let loggers = session
        .servers
        .iter()
        .filter(|server| server.catalog().is_none() || server.offers("logging"));
    join_all(loggers.map(|server| server.set_log_level(params))).await;
    Ok(Json::EMPTY_OBJECT)
}

/// A request about a task goes to the server that made it. Any other goes to the first server
/// that knows the method.
async fn other(exchange: &Exchange) -> Outcome {
    let session = &exchange.session;
    let task = exchange.fields.string("taskId").filter(|_| session.only_server().is_none());
    let servers = match task {
        Some(task) => {
            let owner =
                session.owners.of(&task).ok_or_else(|| RpcError::invalid_params("Unknown task"))?;
            vec![owner]
        }
        None if session.only_server().is_some() => vec![0],
        None => {
            (0..session.servers.len()).filter(|&index| session.servers[index].is_ready()).collect()
        }
    };
    let mut outcome = Err(RpcError::method_not_found(&exchange.method));
    for server in servers {
        outcome = match relay(exchange, server, exchange.params.clone()).await {
            Ok(answer) => return tasks::deliver_result(exchange, server, answer).await,
            Err(error) if error.code() == Some(code::METHOD_NOT_FOUND) => Err(error),
            Err(error) => return Err(error),
        };
    }
    outcome
}
