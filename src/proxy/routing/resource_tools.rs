//! Resources for hosts that have only tools: `list_resources`, `read_resource`, and links resolved in place.

use futures_util::future::join_all;
use serde_json::json;

use super::delivery::deliver;
use super::exchange::Exchange;
use super::relay::{relay, relay_to_first};
use super::resources;
use crate::account::Target;
use crate::mcp::protocol::{Json, Members, Outcome, method};
use crate::proxy::filter::Shaping;
use crate::proxy::servers::bridge;
use crate::tools::catalog::ListKind;
use crate::tools::surface::Answer;

const LINKS_RESOLVED: usize = 10;
const LARGEST_RESOLVED: usize = 1 << 20;

pub(super) async fn list(exchange: &Exchange, arguments: &Members) -> Json {
    let servers = exchange.session.servers.iter();
    let updates = servers.flat_map(|server| {
        [ListKind::Resources, ListKind::Templates].map(|kind| server.update_for_host(kind))
    });
    join_all(updates).await;
    let (surface, arguments) = (exchange.session.surface(), arguments.clone());
    let page = tokio::task::spawn_blocking(move || surface.resource_index(&arguments));
    page.await.unwrap_or_else(|_| Answer::error("The resources could not be listed."))
}

pub(super) async fn read(exchange: &Exchange, arguments: &Members) -> Outcome {
    let (session, uri) = (&exchange.session, arguments.string("uri").unwrap_or_default());
    let (servers, own) = resources::candidates(session, &uri).await;
    let owner = servers.first().map_or(Target::PROXY, |server| session.servers[*server].name());
    let metered = exchange
        .begin_metering(Target::new(owner, resources::kind_of(&own), ""), exchange.arguments())
        .await;
    // A server's questions about the read are asked and answered as those of this call.
    let round = ["requestState", "inputResponses"]
        .into_iter()
        .filter_map(|key| Some((key, exchange.fields.present(key)?.clone())));
    let inner = exchange.inner(
        method::READ_RESOURCE,
        Json::object([("uri", Json::of(&own))].into_iter().chain(round)),
    );
    let is_readable = !uri.is_empty() && !uri.contains('{');
    let outcome = match relay_to_first(&inner, servers.into_iter().filter(|_| is_readable), inner.params.clone()).await {
        Some((_, Ok(result))) if bridge::is_interim(&result) => Ok(result),
        Some((_, Ok(result))) => exchange.own_result(Json::object([("content", Json::array(&blocks(&result)))])),
        Some((_, Err(error))) => exchange.own_result(Answer::error(&format!("{uri:.200} cannot be read: {error}"))),
        None => exchange.own_result(Answer::error("read_resource needs a `uri` from list_resources or from a link, with a template's {parts} filled in.")),
    };
    drop(inner);
    let budget = session.surface().view.presentation.result_budget;
    deliver(exchange, outcome, Some(Shaping::within(budget)), metered).await
}

/// A read's contents as a tool's, each with its MIME type.
fn blocks(read: &Json) -> Vec<Json> {
    let block = |content: Json| match (content.string("mimeType"), content.get("blob")) {
        (Some(kind), Some(data)) if kind.starts_with("image/") && !kind.contains("svg") => {
            Json::from(json!({"type": "image", "mimeType": kind})).with("data", &data)
        }
        _ => Json::object([("type", Json::of("resource")), ("resource", content)]),
    };
    read.get("contents")
        .map(|contents| contents.elements())
        .unwrap_or_default()
        .into_iter()
        .map(block)
        .collect()
}

/// Only the server that gave a link is asked for it. One that it cannot read stays a link.
pub(super) async fn resolve_links(exchange: &Exchange, server: usize, result: Json) -> Json {
    let Some(content) =
        result.mentions("\"resource_link\"").then(|| result.get("content")).flatten()
    else {
        return result;
    };
    // The reads must not wait behind the result that they complete.
    drop(exchange.answered.lock().take());
    let mut left = LINKS_RESOLVED;
    let resolve = |block: Json| {
        let uri = block
            .get("uri")
            .filter(|_| left > 0 && block.string("type").as_deref() == Some("resource_link"));
        left -= usize::from(uri.is_some());
        async move {
            let Some(uri) = uri else { return vec![block] };
            let inner = exchange.inner(method::READ_RESOURCE, Json::object([("uri", uri)]));
            let read = relay(&inner, server, inner.params.clone())
                .await
                .ok()
                .filter(|read| read.byte_len() <= LARGEST_RESOLVED);
            read.map(|read| blocks(&read))
                .filter(|blocks| !blocks.is_empty())
                .unwrap_or_else(|| vec![block])
        }
    };
    result.with(
        "content",
        &Json::array(&join_all(content.elements().into_iter().map(resolve)).await.concat()),
    )
}
