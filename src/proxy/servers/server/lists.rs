//! Fetching a server's lists, and knowing when they are stale.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::mcp::protocol::{Era, Json, headers};
use crate::proxy::servers::connection::Connection;
use crate::proxy::servers::{Event, Failure, Pages, Server};
use crate::tools::catalog::{Catalog, Identity, ListKind, Listing};

/// How long a host waits for a newer list when there is an older one to give.
const REFRESH_PATIENCE: Duration = Duration::from_millis(700);
/// A server that announces changes without end is asked this often at most.
const RELIST_INTERVAL: Duration = Duration::from_millis(20);
const LONGEST_RELIST_INTERVAL: Duration = Duration::from_millis(500);

/// Between attempts at a tool list that the server failed to give.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// The last attempt to fetch one list.
#[derive(Clone)]
pub(in crate::proxy::servers) struct Fetch {
    finished: Instant,
    /// The announcements that it takes into account.
    announced: u64,
    outcome: Result<(), Failure>,
    /// Why the list may lack entries.
    cut_short: Option<String>,
}

impl Server {
    fn cache_key(&self) -> Option<String> {
        let profile = &self.setup.profile;
        let asker = (
            profile.revision.name(),
            profile.capabilities.compact(),
            profile.info.string("name"),
            self.login_id(),
            profile.caller().map(|caller| caller.0),
        );
        self.setup.context.cache.as_ref()?.key(&self.setup.config, &asker)
    }

    pub(in crate::proxy::servers) fn load_cached_catalog(&self) {
        let cached = self.cache_key().and_then(|key| self.setup.context.cache.as_ref()?.load(&key));
        self.state.send_modify(|state| state.catalog = cached.map(Arc::new));
    }

    /// Applies a change, and says whether it was one.
    fn update_catalog(&self, change: impl FnOnce(Option<Catalog>) -> Option<Catalog>) -> bool {
        let changed = self.state.send_if_modified(|state| {
            let updated = change(state.catalog.as_deref().cloned()).map(Arc::new);
            let changed = updated != state.catalog;
            if changed {
                state.catalog = updated;
            }
            changed
        });
        if let Some(key) = self.cache_key().filter(|_| changed) {
            let (context, state) = (self.setup.context.clone(), self.state.subscribe());
            self.setup.context.tasks.spawn_blocking(move || {
                let latest = || state.borrow().catalog.as_deref().cloned();
                if let Some(cache) = &context.cache {
                    cache.store(&key, latest);
                }
            });
        }
        changed
    }

    pub(in crate::proxy::servers) async fn adopt_identity(&self, identity: Identity) {
        let is_straggler = self.catalog().is_none();
        let offered: Vec<_> = [ListKind::Prompts, ListKind::Resources]
            .into_iter()
            .filter(|kind| identity.offers(kind.capability()))
            .collect();
        self.update_catalog(|catalog| {
            let mut catalog = catalog.unwrap_or_else(|| Catalog::new(identity.clone()));
            catalog.identity = identity;
            Some(catalog)
        });
        for kind in offered.into_iter().filter(|_| is_straggler) {
            self.setup.events.emit(Event::Changed { kind, announced: false }).await;
        }
    }

    fn holds(&self, kind: ListKind) -> bool {
        self.catalog().is_some_and(|catalog| catalog.list(kind).is_some())
    }

    /// Fetches the tools and whatever else was listed before, then follows announcements.
    pub(in crate::proxy::servers) async fn keep_lists_current(self: &Arc<Self>) {
        let mut announcements = self.setup.announced.subscribe();
        let wanted = |kind: &ListKind| *kind == ListKind::Tools || self.holds(*kind);
        for kind in ListKind::ALL.into_iter().filter(wanted) {
            if let Err(failure) = self.refresh(kind).await
                && self.setup.context.relay_stderr
            {
                tracing::warn!("server {:?}: {}", self.name(), self.describe(&failure));
            }
        }
        let (mut pause, mut retry) = (RELIST_INTERVAL, FIRST_RETRY);
        loop {
            let (announced, handled) =
                (*announcements.borrow_and_update(), self.state.borrow().handled);
            if announced == handled {
                pause = RELIST_INTERVAL;
                let has_failed =
                    self.last_fetch(ListKind::Tools).is_some_and(|fetch| fetch.outcome.is_err());
                retry = if has_failed { (retry * 2).min(LONGEST_RETRY) } else { FIRST_RETRY };
                if timeout(if has_failed { retry } else { Duration::MAX }, announcements.changed())
                    .await
                    .is_err()
                {
                    self.refresh(ListKind::Tools).await.ok();
                }
                continue;
            }
            let changed = ListKind::ALL
                .into_iter()
                .filter(|kind| announced[*kind as usize] != handled[*kind as usize]);
            for kind in changed.clone().filter(wanted) {
                self.fetch_once(kind).await.ok();
            }
            for kind in changed.filter(|kind| *kind != ListKind::Templates) {
                self.setup.events.emit(Event::Changed { kind, announced: true }).await;
            }
            self.state.send_modify(|state| state.handled = announced);
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_RELIST_INTERVAL);
        }
    }

    /// Waits briefly until the changes announced so far have been passed on, so that a host hears
    /// of a new tool before the result of the call that added it.
    pub async fn settled(&self) {
        let announced = *self.setup.announced.borrow();
        let is_settled = |handled: &[u64; 4]| {
            handled.iter().zip(&announced).all(|(handled, announced)| handled >= announced)
        };
        if !is_settled(&self.state.borrow().handled) {
            timeout(
                REFRESH_PATIENCE,
                self.state.subscribe().wait_for(|state| is_settled(&state.handled)),
            )
            .await
            .map(drop)
            .ok();
        }
    }

    /// Brings a list as up to date as a host's patience allows. Fails only if there is none to give.
    pub async fn update_for_host(self: &Arc<Self>, kind: ListKind) -> Result<(), Failure> {
        let is_ready = self.is_ready();
        let deadline = match self.holds(kind) {
            true if !is_ready || self.is_fresh(kind) => return Ok(()),
            true => Instant::now() + REFRESH_PATIENCE,
            // A server that has let one such wait run out is not given another.
            false if is_ready && kind != ListKind::Tools => {
                let first_wait = self.list_deadlines[kind as usize]
                    .get_or_init(|| Instant::now() + self.setup.context.limits.start_wait.0);
                (Instant::now() + REFRESH_PATIENCE).max(*first_wait)
            }
            false => self.start_deadline,
        };
        // In a task, so that a straggler's list still arrives and is announced.
        let this = self.clone();
        match timeout_at(deadline, tokio::spawn(async move { this.refresh(kind).await })).await {
            Ok(Ok(Err(failure))) if !self.holds(kind) => Err(failure),
            _ => Ok(()),
        }
    }

    /// Waits briefly for the first tool list of a server that is up.
    pub async fn tools_if_prompt(&self) {
        if self.catalog().is_some()
            && !self.holds(ListKind::Tools)
            && !self.has_tried(ListKind::Tools)
        {
            let mut state = self.state.subscribe();
            timeout(
                REFRESH_PATIENCE,
                state.wait_for(|state| state.fetches[ListKind::Tools as usize].is_some()),
            )
            .await
            .map(drop)
            .ok();
        }
    }

    /// Fetches a list if there is none yet, however long the server takes to start.
    pub async fn ensure(&self, kind: ListKind) -> Result<(), Failure> {
        if self.holds(kind) { Ok(()) } else { self.refresh(kind).await }
    }

    /// Only a promise counts: of announcing changes to tools, or of a lifetime.
    fn is_fresh(&self, kind: ListKind) -> bool {
        let announces = self.catalog().is_some_and(|catalog| {
            catalog.identity.era == Era::Legacy && catalog.identity.has_flag("tools", "listChanged")
        });
        let is_current = self.last_fetch(kind).is_none_or(|fetch| {
            fetch.outcome.is_ok() && fetch.announced == self.setup.announced.borrow()[kind as usize]
        });
        is_current
            && ((kind == ListKind::Tools && announces) || !self.remaining_lifetime(kind).is_zero())
    }

    /// What is left of the `ttlMs` that a modern server gave its list.
    pub fn remaining_lifetime(&self, kind: ListKind) -> Duration {
        let catalog = self.catalog().filter(|catalog| catalog.identity.era == Era::Modern);
        let lifetime = catalog
            .and_then(|catalog| catalog.list(kind)?.envelope.get("ttlMs")?.decode())
            .map(Duration::from_millis);
        let age = self
            .last_fetch(kind)
            .filter(|fetch| fetch.outcome.is_ok())
            .map(|fetch| fetch.finished.elapsed());
        lifetime.zip(age).map_or(Duration::ZERO, |(lifetime, age)| lifetime.saturating_sub(age))
    }

    fn last_fetch(&self, kind: ListKind) -> Option<Fetch> {
        self.state.borrow().fetches[kind as usize].clone()
    }

    pub fn has_tried(&self, kind: ListKind) -> bool {
        self.last_fetch(kind).is_some()
    }

    /// Why the last fetch of a list may have missed entries.
    pub fn cut_short(&self, kind: ListKind) -> Option<String> {
        self.last_fetch(kind)?.cut_short
    }

    pub async fn refresh(&self, kind: ListKind) -> Result<(), Failure> {
        if self.fetch_once(kind).await? {
            self.setup.events.emit(Event::Changed { kind, announced: false }).await;
        }
        Ok(())
    }

    /// Whether the list changed. Callers that overlap share one fetch.
    async fn fetch_once(&self, kind: ListKind) -> Result<bool, Failure> {
        let asked = Instant::now();
        let _turn = self.fetching[kind as usize].lock().await;
        let connection = self.connection().await?;
        let announced = self.setup.announced.borrow()[kind as usize];
        if let Some(fetch) = self
            .last_fetch(kind)
            .filter(|fetch| fetch.finished >= asked && fetch.announced == announced)
        {
            return fetch.outcome.map(|()| false);
        }
        let drained = match self.drain(&connection, kind).await {
            Err(Failure::SessionExpired) => self.drain(&self.connection().await?, kind).await,
            drained => drained,
        };
        let (mut changed, mut cut_short) = (false, None);
        let outcome = drained.map(|(listing, reason)| {
            cut_short = reason;
            changed = self.update_catalog(|mut catalog| {
                catalog.as_mut()?.set_list(kind, listing);
                catalog
            });
        });
        if let Some(reason) =
            cut_short.as_ref().filter(|_| changed && self.setup.context.relay_stderr)
        {
            tracing::warn!("server {:?}: {reason}", self.name());
        }
        let fetch =
            Fetch { finished: Instant::now(), announced, outcome: outcome.clone(), cut_short };
        self.state.send_modify(|state| state.fetches[kind as usize] = Some(fetch));
        outcome.map(|()| changed)
    }

    /// Every page, and why that may not have been the whole list.
    async fn drain(
        &self,
        connection: &Arc<Connection>,
        kind: ListKind,
    ) -> Result<(Listing, Option<String>), Failure> {
        let (limits, method) = (&self.setup.context.limits, kind.method());
        let declares_nothing = self
            .catalog()
            .is_some_and(|catalog| catalog.identity.capabilities().members().is_empty());
        let is_offered = self.offers(kind.capability());
        let (mut pages, mut cursor) = (Pages::new(method, limits), None::<Json>);
        let mut has_more = is_offered || declares_nothing;
        while has_more {
            let page = match connection
                .request(method, cursor.map(|cursor| Json::object([("cursor", cursor)])))
                .await
            {
                Err(Failure::Refused { .. }) if !is_offered => break,
                page => page?,
            };
            if is_offered
                && !page.get(kind.field()).is_some_and(|items| items.is_array() || items.is_null())
            {
                return Err(Failure::Broken(format!(
                    "its answer to {method} has no `{}` array",
                    kind.field()
                )));
            }
            cursor = pages.add(page);
            has_more = cursor.is_some();
        }
        let Pages { pages, mut cut_short, .. } = pages;
        let (mut listing, nameless) = Listing::from_pages(kind, &pages);
        if nameless > 0 {
            cut_short = Some(format!(
                "{nameless} entries of {method} have no `{}` and are left out",
                kind.key()
            ));
        }
        if kind == ListKind::Tools && connection.needs_headers() {
            listing.items.retain(|tool| {
                let checked = headers::mirrored_params(&tool.raw);
                checked
                    .map_err(|reason| {
                        cut_short = Some(format!("tool {:?} is left out: {reason}", tool.key))
                    })
                    .is_ok()
            });
        }
        Ok((listing, cut_short))
    }
}
