//! Finding the server behind a URI, to read it or subscribe to it.

use std::sync::atomic::Ordering;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::audience::Watch;
use super::exchange::Exchange;
use super::relay::{relay_metered, relay_to_first};
use super::session::Session;
use super::waiting::Owners;
use crate::account::{CallKind, Target};
use crate::mcp::protocol::{Era, Json, Outcome, RpcError, code};
use crate::proxy::servers::{Topic, bridge};
use crate::tools::catalog::ListKind;
use crate::tools::surface;

pub(super) const MAX_SUBSCRIPTIONS: usize = 1000;

impl Owners {
    pub(super) fn learn_from(&self, result: &Json, server: usize) {
        if result.mentions("\"resource_link\"") {
            let blocks =
                result.get("content").map(|content| content.elements()).unwrap_or_default();
            blocks
                .iter()
                .filter_map(|block| block.string("uri"))
                .for_each(|uri| self.remember(uri, server));
        }
        if result.mentions("\"taskId\"")
            && let Some(task) = result.get("task").as_ref().unwrap_or(result).string("taskId")
        {
            self.remember(task, server);
        }
    }
}

/// The servers that may have a URI, likeliest first, and the URI as they know it.
pub(super) async fn candidates(session: &Session, uri: &str) -> (Vec<usize>, String) {
    if session.only_server().is_some() {
        return (vec![0], uri.to_owned());
    }
    if let Some((server, own)) = surface::resolve_alias(&session.surface().offers, uri) {
        return (vec![server], own.to_owned());
    }
    let items = |index: usize, kind| {
        session.servers[index].catalog().and_then(|catalog| catalog.list(kind).cloned())
    };
    let lists_it = |&index: &usize| {
        items(index, ListKind::Resources)
            .is_some_and(|list| list.items.iter().any(|item| item.key == uri))
    };
    let mut servers: Vec<_> = (0..session.servers.len())
        .filter(|&index| session.servers[index].offers("resources"))
        .collect();
    let pairs = servers
        .iter()
        .flat_map(|&index| [(index, ListKind::Resources), (index, ListKind::Templates)]);
    let unfetched = pairs.filter(|&(index, kind)| {
        items(index, kind).is_none() && !session.servers[index].has_tried(kind)
    });
    let mut fetches: FuturesUnordered<_> =
        unfetched.map(|(index, kind)| session.servers[index].update_for_host(kind)).collect();
    // Once a server is found to list it, slower ones need not be waited for.
    while session.owners.of(uri).is_none()
        && !servers.iter().any(lists_it)
        && fetches.next().await.is_some()
    {}
    let linked = session.owners.of(uri);
    let listed = servers.iter().copied().find(lists_it);
    // Where two servers list a URI, the later one has an alias. An app's resource cannot.
    if let Some(server) =
        if uri.starts_with("ui://") { linked.or(listed) } else { listed.or(linked) }
    {
        return (vec![server], uri.to_owned());
    }
    let template_fit = |index: usize| {
        let stem = |template: &str| {
            Some(template.split('{').next().filter(|stem| uri.starts_with(stem))?.len())
        };
        items(index, ListKind::Templates)?
            .items
            .iter()
            .filter_map(|template| stem(&template.key))
            .max()
    };
    // A URI may say something private, so it goes to servers without a matching template only
    // if none has one.
    if servers.iter().any(|&index| template_fit(index).is_some()) {
        servers.retain(|&index| template_fit(index).is_some());
    }
    servers.sort_by_key(|&index| std::cmp::Reverse(template_fit(index)));
    (servers, uri.to_owned())
}

/// The skills extension serves a skill's files as resources.
pub(super) fn kind_of(uri: &str) -> CallKind {
    if uri.starts_with("skill://") || uri.ends_with("/SKILL.md") {
        CallKind::Skill
    } else {
        CallKind::Resource
    }
}

fn not_found(session: &Session, uri: &str) -> RpcError {
    let code =
        if session.era() == Era::Legacy { code::RESOURCE_NOT_FOUND } else { code::INVALID_PARAMS };
    RpcError::new(code, "Resource not found").with_data(serde_json::json!({"uri": uri}))
}

pub(super) async fn read(exchange: &Exchange) -> Outcome {
    let (session, uri) = (&exchange.session, exchange.required("uri")?);
    let (servers, own) = candidates(session, &uri).await;
    let params =
        if own == uri { exchange.params.clone() } else { Some(exchange.params_with("uri", &own)) };
    // An app's page goes to the screen, not to the model.
    let is_for_model = !uri.starts_with("ui://");
    let begin = async |server: usize| {
        exchange
            .begin_metering(Target::new(session.servers[server].name(), kind_of(&own), ""), None)
            .await
    };
    let result = if let ([server], true) = (servers.as_slice(), is_for_model) {
        relay_metered(exchange, *server, params, begin(*server).await).await?
    } else {
        let (server, outcome) = relay_to_first(exchange, servers, params)
            .await
            .ok_or_else(|| not_found(session, &uri))?;
        if is_for_model && !outcome.as_ref().is_ok_and(bridge::is_interim) {
            begin(server).await.finish(&outcome);
        }
        outcome?
    };
    let Some(contents) = (own != uri).then(|| result.get("contents")).flatten() else {
        return Ok(result);
    };
    let aliased = |content: Json| {
        if content.string("uri").as_ref() == Some(&own) {
            content.with_string("uri", &uri)
        } else {
            content
        }
    };
    Ok(result.with(
        "contents",
        &Json::array(&contents.elements().into_iter().map(aliased).collect::<Vec<_>>()),
    ))
}

/// Starts watching a URI on the first server that accepts it.
pub(super) async fn watch(
    session: &Session,
    uri: &str,
    params: Option<Json>,
) -> Result<(Watch, Json), RpcError> {
    let (servers, own) = candidates(session, uri).await;
    let (topic, mut refusal) = (Topic::Resource(own), None);
    for index in servers {
        let server = &session.servers[index];
        let is_able = server.catalog().is_none_or(|catalog| {
            catalog.identity.era == Era::Legacy
                || catalog.identity.has_flag("resources", "subscribe")
        });
        let outcome = if is_able {
            server.watch(&topic, params.clone()).await
        } else {
            Ok(Err(RpcError::method_not_found("resources/subscribe")))
        };
        match outcome.unwrap_or_else(|failure| Err(server.error(failure))) {
            Ok(result) => {
                return Ok((Watch { server: index, topic, served: uri.to_owned() }, result));
            }
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    Err(refusal.unwrap_or_else(|| not_found(session, uri)))
}

pub(super) async fn subscribe(exchange: &Exchange) -> Outcome {
    let (session, uri) = (&exchange.session, exchange.required("uri")?);
    let subscriptions = &session.audience.subscriptions;
    if subscriptions.lock().iter().any(|watch| watch.served == uri) {
        return Ok(Json::EMPTY_OBJECT);
    }
    if subscriptions.lock().len() >= MAX_SUBSCRIPTIONS {
        return Err(RpcError::invalid_params(format_args!(
            "{MAX_SUBSCRIPTIONS} resources are subscribed to; unsubscribe first"
        )));
    }
    let is_withdrawn = session.audience.begin_subscribing(&uri);
    let (watch, result) = watch(session, &uri, exchange.params.clone()).await?;
    if is_withdrawn.load(Ordering::Relaxed) {
        session.servers[watch.server].unwatch(&watch.topic, None).await.ok();
    } else {
        subscriptions.lock().push(watch);
    }
    Ok(result)
}

pub(super) async fn unsubscribe(exchange: &Exchange) -> Outcome {
    let (session, uri) = (&exchange.session, exchange.required("uri")?);
    session.audience.withdraw_subscribing(&uri);
    let ended: Vec<_> =
        session.audience.subscriptions.lock().extract_if(.., |watch| watch.served == uri).collect();
    let mut outcome = Ok(Json::EMPTY_OBJECT);
    for watch in ended {
        let server = &session.servers[watch.server];
        outcome = server
            .unwatch(&watch.topic, exchange.params.clone())
            .await
            .map_err(|failure| server.error(failure))?;
    }
    outcome
}
