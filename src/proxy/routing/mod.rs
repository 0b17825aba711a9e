//! The data path from hosts to servers and back.
//!
//! A transport ([`stdio`] or [`http`]) feeds messages to a `Host`, which finds the `Session` (a set
//! of running servers) that each request belongs to. The router picks the server, and the relay
//! carries the call there, across eras if need be.

mod approval;
mod audience;
mod delivery;
mod exchange;
mod greeting;
mod host;
pub mod http;
mod known_host;
mod listen;
mod lists;
mod meta_tools;
mod modern;
mod questions;
mod recent;
mod relay;
mod reload;
mod replicas;
mod resource_tools;
mod resources;
mod router;
mod script;
mod script_calls;
mod script_pages;
mod script_tasks;
mod session;
mod skills;
mod skills_extension;
pub mod stdio;
mod tasks;
mod tool_call;
mod tools;
mod waiting;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

pub use known_host::KnownHost;
use parking_lot::Mutex;
pub use reload::Origins;
use session::Session;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::account::auto::Favourite;
use crate::ledger::meter::Meter;
use crate::ledger::sql::Place;
use crate::mcp::protocol::RpcError;
use crate::model::tokens::Tokenizer;
use crate::proxy::filter::Filters;
use crate::proxy::held::HeldStore;
use crate::proxy::recorder::Recorder;
use crate::proxy::servers::{Context, Greeting};
use crate::settings::config::{Config, Mode};
use crate::tools::embeddings::Embedder;
use crate::tools::skills::{Library, Stamp};

const ABANDONED: std::time::Duration = std::time::Duration::from_secs(60);

pub struct Proxy {
    config: Config,
    host: KnownHost,
    context: Arc<Context>,
    /// Of the skills as they were at the start.
    skills_stamp: Stamp,
    meter: Meter,
    filters: Arc<Filters>,
    recorder: Option<Arc<Recorder>>,
    follower: Arc<reload::Follower>,
    embedder: Option<Arc<Embedder>>,
    sessions: Mutex<Vec<Weak<Session>>>,
    /// The sessions of modern hosts.
    stateless: Mutex<HashMap<modern::SessionKey, Arc<Session>>>,
    /// Requests being served.
    requests: TaskTracker,
    replica: Arc<replicas::Replica>,
    /// Streams end, and other requests may finish.
    draining: CancellationToken,
    stopping: CancellationToken,
}

/// Where a proxy keeps things.
pub struct Stores {
    pub ledger: Option<Place>,
    /// From that ledger.
    pub favourites: Vec<Favourite>,
    pub held: HeldStore,
    pub recorder: Option<Recorder>,
}

impl Proxy {
    pub fn new(
        config: Config,
        host: KnownHost,
        context: Context,
        tokenizer: Tokenizer,
        Stores { ledger, favourites, held, recorder }: Stores,
        embedder: Option<Arc<Embedder>>,
        origins: Origins,
    ) -> Arc<Self> {
        let skills_stamp = Library::stamp(&config.skills);
        let follower =
            Arc::new(reload::Follower::new(&config, tokenizer, favourites.into(), origins));
        let meter =
            Meter::start(&config, tokenizer, ledger, host.start.clone(), context.metrics.clone());
        let filters =
            Arc::new(Filters::new(held, config.sandbox, tokenizer, context.metrics.clone()));
        tokio::spawn({
            let (filters, servers) = (filters.clone(), config.servers.clone());
            async move { tokio::join!(filters.check(&servers), filters.keep_sweeping()) }
        });
        let (sessions, stateless, requests, draining, stopping) = Default::default();
        Arc::new(Self {
            replica: Arc::new(replicas::Replica::new(&config)),
            draining,
            config,
            host,
            context: Arc::new(context),
            skills_stamp,
            meter,
            filters,
            recorder: recorder.map(Arc::new),
            follower,
            embedder,
            sessions,
            stateless,
            requests,
            stopping,
        })
    }

    fn start_session(
        &self,
        profile: Greeting,
        mode: Option<Mode>,
    ) -> Result<Arc<Session>, RpcError> {
        let mut sessions = self.sessions.lock();
        sessions.retain(|session| {
            session.upgrade().is_some_and(|session| !session.closed.is_cancelled())
        });
        let (caller, limit) = (profile.caller(), self.config.limits.max_sessions_per_caller);
        let own = || {
            sessions
                .iter()
                .filter_map(Weak::upgrade)
                .filter(|it| caller.is_some() && it.profile.caller() == caller)
        };
        // Few hosts end their sessions, so one that has been left makes room.
        if own().count() >= limit.get() as usize
            && !own().any(|session| session.close_if_idle(ABANDONED))
        {
            return Err(RpcError::internal(format_args!(
                "ctxtax: this caller has {limit} sessions open; raise limits.max_sessions_per_caller"
            )));
        }
        let limit = self.config.limits.max_sessions;
        if sessions.len() >= limit.get() as usize
            && !sessions
                .iter()
                .filter_map(Weak::upgrade)
                .any(|session| session.close_if_idle(ABANDONED))
        {
            return Err(RpcError::internal(format_args!(
                "ctxtax: {limit} sessions are open; raise limits.max_sessions"
            )));
        }
        if self.host.profile.is_none() && !self.host.start.is_over_http {
            self.host
                .profile_for(&profile.info)
                .into_iter()
                .for_each(|it| self.follower.meet(it.host));
        }
        let session = Session::start(self, profile, mode);
        sessions.push(Arc::downgrade(&session));
        Ok(session)
    }

    /// Streams never end by themselves. Their hosts open them again, on another replica.
    fn end_streams(&self) {
        self.draining.cancel();
        self.sessions
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|session| session.audience.dismiss());
    }

    /// Stops every server, and writes what the meter still holds.
    pub async fn shut_down(&self) {
        self.stopping.cancel();
        self.stateless.lock().clear();
        self.requests.close();
        self.requests.wait().await;
        if let Some(recorder) = &self.recorder {
            recorder.finish();
        }
        tokio::join!(self.meter.finish(), self.context.wait_for_exits());
    }
}
