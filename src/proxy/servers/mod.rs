//! The servers behind the proxy: connecting, supervising, and bridging the two eras.
//!
//! A [`Server`] outlives its connections. Each connection runs over one wire (a child's pipes,
//! Streamable HTTP or HTTP+SSE) and carries many [`PendingRequest`]s at once.

pub mod bridge;
mod connection;
mod failure;
mod greeting;
mod handshake;
mod pages;
mod server;
mod stderr;

use std::path::PathBuf;
use std::sync::Arc;

pub use connection::call::{CallEvent, Caller, PendingRequest, ServerRequest};
pub use connection::events::{Event, Events};
pub use failure::Failure;
pub use greeting::Greeting;
pub use pages::Pages;
pub use server::Server;
pub use server::subscriptions::Topic;
use tokio_util::task::TaskTracker;

use crate::ledger::metrics::Metrics;
use crate::proxy::catalog_cache::CatalogCache;
use crate::settings::config::{Limits, ServerConfig};
use crate::tools::catalog::ListKind;

/// What all servers of one run share.
#[derive(Default)]
pub struct Context {
    pub limits: Limits,
    pub cache: Option<CatalogCache>,
    pub metrics: Arc<Metrics>,
    /// The config file, to name in the command that logs in.
    pub config_path: Option<PathBuf>,
    /// Copy what servers write to stderr into our log, where hosts show it.
    pub relay_stderr: bool,
    /// Variables that hold the proxy's own credentials.
    pub withheld_variables: Vec<String>,
    /// Act as if nobody had logged in.
    pub withhold_tokens: bool,
    /// Whatever has to finish before the process may exit.
    pub tasks: TaskTracker,
}

impl Context {
    /// Waits for the servers that were told to stop.
    pub async fn wait_for_exits(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// What a server says to a client without a token: the start of OAuth discovery.
pub async fn login_challenge(config: Arc<ServerConfig>) -> Option<String> {
    let context = Arc::new(Context { withhold_tokens: true, ..Context::default() });
    let server = Server::start(config, &context, Arc::new(Greeting::own()), Events::default());
    let outcome = server.ensure(ListKind::Tools).await;
    server.stop();
    context.wait_for_exits().await;
    match outcome {
        Err(Failure::NeedsLogin { challenge, .. }) => challenge,
        _ => None,
    }
}
