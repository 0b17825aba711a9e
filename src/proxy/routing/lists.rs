//! The four lists, and deciding when a host needs to hear that one has changed.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;

use super::exchange::Exchange;
use super::session::Session;
use crate::mcp::protocol::{Era, Json, Outcome, RpcError};
use crate::plumbing::text::printable;
use crate::proxy::servers::bridge;
use crate::tools::catalog::ListKind;
use crate::tools::surface;

struct InProgress<'a>(&'a AtomicUsize);

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

/// One page with everything: the cursors of several servers cannot be merged.
pub(super) async fn list(exchange: &Exchange, kind: ListKind) -> Outcome {
    let session = &exchange.session;
    if exchange.fields.present("cursor").is_some() {
        return Err(RpcError::invalid_params("unknown cursor: this list has one page"));
    }
    session.follow_hosts_rules();
    let counter = &session.lists.in_progress[kind as usize];
    counter.fetch_add(1, Ordering::SeqCst);
    let in_progress = InProgress(counter);
    let mut outcomes =
        join_all(session.servers.iter().map(|server| server.update_for_host(kind))).await;
    drop(in_progress);
    let surface = session.surface();
    // An only server may have no such list, where skills or resource tools still do.
    let has_own = match kind {
        ListKind::Tools => surface.view.presentation.resource_tools || surface.skills.is_configured,
        _ => kind == ListKind::Prompts && surface.skills.is_configured,
    };
    if let (Some(server), Some(Err(failure)), false) =
        (session.only_server(), outcomes.pop(), has_own)
    {
        return Err(server.error(failure));
    }
    let items = items_of(&surface, kind);
    *session.lists.known[kind as usize].lock() = Some(items.clone());
    if kind == ListKind::Tools {
        let is_new = |remark: &String| session.lists.logged.lock().insert(remark.clone());
        if let Some(reason) = surface.reason.clone().filter(is_new) {
            tracing::info!("auto: {}", printable(&reason));
        }
        idle_rules(&surface).filter(is_new).for_each(|rule| tracing::warn!("{}", printable(&rule)));
        exchange.host_meter.served(surface, session.instructions());
    }
    exchange.own_result(session.envelope(kind).with(kind.field(), &items))
}

fn idle_rules(surface: &surface::Surface) -> impl Iterator<Item = String> {
    surface.offers.iter().flat_map(|offer| {
        let tools = offer.catalog.as_ref().and_then(|catalog| catalog.list(ListKind::Tools));
        let globs = tools.map(|tools| offer.ruleset.unmatched(tools.items.iter().map(|tool| tool.key.as_str())));
        globs.into_iter().flatten().map(|glob| format!("server {:?}: {glob:?} matches no tool; tool lists take the server's own names, without a prefix", offer.name))
    })
}

fn items_of(surface: &surface::Surface, kind: ListKind) -> Json {
    match kind {
        ListKind::Tools => surface.listed.clone(),
        _ => {
            let skills = surface.skill_prompts().filter(|_| kind == ListKind::Prompts);
            let skills = skills.map(|(name, skill)| {
                serde_json::json!({"name": name, "description": skill.description}).into()
            });
            Json::array(
                &surface::merge(&surface.offers, kind)
                    .into_iter()
                    .map(|listed| listed.item)
                    .chain(skills)
                    .collect::<Vec<_>>(),
            )
        }
    }
}

impl Session {
    /// What goes around the items: an only server's own fields, and a modern host's cache hints.
    fn envelope(&self, kind: ListKind) -> Json {
        let envelope_of = |server: &crate::proxy::servers::Server| {
            let catalog = server.catalog()?;
            Some((catalog.list(kind)?.envelope.clone(), catalog.identity.era))
        };
        let (envelope, era) = self
            .only_server()
            .and_then(|server| envelope_of(server))
            .unwrap_or((Json::EMPTY_OBJECT, self.era()));
        if self.era() == Era::Legacy {
            return if era == Era::Modern {
                bridge::legacy_result(&envelope).unwrap_or(Json::EMPTY_OBJECT)
            } else {
                envelope
            };
        }
        let sources = self
            .servers
            .iter()
            .filter(|server| server.catalog().is_none() || server.offers(kind.capability()));
        let lifetime =
            sources.clone().map(|server| server.remaining_lifetime(kind)).min().unwrap_or_default();
        let scope = |server: &std::sync::Arc<_>| {
            envelope_of(server).and_then(|(envelope, _)| envelope.string("cacheScope"))
        };
        let is_public = sources
            .map(scope)
            .reduce(|all, next| all.filter(|all| Some(all) == next.as_ref()))
            .flatten()
            .as_deref()
            == Some("public");
        // A lean list has an app's tools only for a host that declares apps.
        let surface = self.surface();
        let depends_on_host = kind == ListKind::Tools && surface.depends_on_apps();
        let is_public = is_public && !depends_on_host;
        let envelope = envelope.with("ttlMs", &Json::of(&(lifetime.as_millis() as u64)));
        envelope.with_string("cacheScope", if is_public { "public" } else { "private" })
    }

    /// A change to the tools voids the host's prompt cache, so it is told only if its list differs.
    pub(super) fn is_news(&self, kind: ListKind, announced: bool) -> bool {
        if !announced && self.lists.in_progress[kind as usize].load(Ordering::SeqCst) > 0 {
            return false;
        }
        let mut known = self.lists.known[kind as usize].lock();
        let Some(known) = known.as_mut() else {
            return announced;
        };
        let current = items_of(&self.surface(), kind);
        // Other lists are fetched on demand, so one that is missing here may still be news.
        let is_unfetched = self.servers.iter().any(|server| {
            server.offers(kind.capability())
                && server.catalog().is_some_and(|catalog| catalog.list(kind).is_none())
        });
        std::mem::replace(known, current.clone()) != current
            || (kind != ListKind::Tools && (announced || is_unfetched))
    }

    /// Waits, no longer than for a list, until every server's tools are known.
    pub(super) async fn wait_for_tools(&self) {
        let unknown = self.servers.iter().filter(|server| {
            server.catalog().is_none_or(|catalog| catalog.list(ListKind::Tools).is_none())
        });
        join_all(unknown.map(|server| server.update_for_host(ListKind::Tools))).await;
    }
}
