//! The three transports towards servers.

mod http;
mod old_sse;
mod pipes;
mod streamable;

use std::sync::Arc;

use ::http::HeaderMap;
use tokio_util::task::AbortOnDropHandle;

use super::Connection;
use super::setup::ServerContext;
use crate::mcp::protocol::Message;
use crate::proxy::servers::Failure;
use crate::settings::config::{HttpTransport, Launch};
use crate::transport::Outbox;

pub(in crate::proxy::servers) enum Wire {
    Pipes(Outbox),
    Streamable(streamable::Streamable),
    OldSse(Box<old_sse::OldSse>),
}

/// `transport` applies to a URL.
pub(in crate::proxy::servers) async fn connect(
    setup: &Arc<ServerContext>,
    transport: HttpTransport,
) -> Result<Arc<Connection>, Failure> {
    match (&setup.config.launch, transport) {
        (Launch::Unusable(reason), _) => Err(Failure::broken(reason)),
        (Launch::Program(program), _) => pipes::connect(setup, program),
        (Launch::Endpoint(endpoint), HttpTransport::StreamableHttp) => {
            streamable::connect(setup, endpoint)
        }
        (Launch::Endpoint(endpoint), HttpTransport::Sse) => old_sse::connect(setup, endpoint).await,
    }
}

impl Wire {
    /// Each request has a stream of its own, and headers.
    pub(in crate::proxy::servers) fn has_request_streams(&self) -> bool {
        matches!(self, Self::Streamable(_))
    }

    /// Sends a request. Its answer, or the failure to get one, goes to the connection.
    pub(in crate::proxy::servers) async fn start(
        &self,
        connection: &Arc<Connection>,
        id: u64,
        request: Message,
        headers: HeaderMap,
    ) -> Option<AbortOnDropHandle<()>> {
        if let Self::Streamable(wire) = self {
            let exchange = wire.clone().exchange(connection.clone(), id, request, headers);
            return Some(AbortOnDropHandle::new(tokio::spawn(exchange)));
        }
        if let Err(failure) = self.send(connection, request).await {
            connection.resolve(id, Err(failure)).await;
        }
        None
    }

    pub(in crate::proxy::servers) async fn send(
        &self,
        connection: &Arc<Connection>,
        message: Message,
    ) -> Result<(), Failure> {
        match self {
            // If the pipe has closed, its reader is about to say why.
            Self::Pipes(outbox) => {
                outbox.send(&message).await;
                Ok(())
            }
            Self::Streamable(wire) => Box::pin(wire.send(connection, &message)).await,
            Self::OldSse(wire) => Box::pin(wire.send(&message)).await,
        }
    }

    /// The handshake of a legacy connection is complete.
    pub(in crate::proxy::servers) async fn open_general_stream(
        &self,
        connection: &Arc<Connection>,
    ) {
        if let Self::Streamable(wire) = self {
            wire.open_general_stream(connection).await;
        }
    }
}
