//! What a server shares with each of its connections.

use std::sync::Arc;

use tokio::sync::watch;

use super::events::Events;
use crate::proxy::servers::stderr::StderrTail;
use crate::proxy::servers::{Context, Greeting};
use crate::settings::config::ServerConfig;
use crate::transport::oauth::Authorizer;

/// What a server shares with each of its connections.
pub(in crate::proxy::servers) struct ServerContext {
    pub config: Arc<ServerConfig>,
    pub context: Arc<Context>,
    pub profile: Arc<Greeting>,
    pub events: Events,
    pub authorizer: Option<Arc<Authorizer>>,
    pub stderr: StderrTail,
    /// How often it has announced a change, per kind of list.
    pub announced: watch::Sender<[u64; 4]>,
}
