//! What servers say outside any call.

use tokio::sync::{mpsc, oneshot};

use crate::mcp::protocol::Notification;
use crate::proxy::servers::ServerRequest;
use crate::tools::catalog::ListKind;

pub enum Event {
    Notification {
        server: usize,
        notification: Notification,
    },
    Request(ServerRequest),
    /// A list has changed, or its server has announced that it has.
    Changed {
        kind: ListKind,
        announced: bool,
    },
}

/// Where one server sends its events. The default discards them.
#[derive(Clone, Default)]
pub struct Events {
    pub(in crate::proxy::servers) server: usize,
    queue: Option<mpsc::Sender<(Event, oneshot::Sender<()>)>>,
}

impl Events {
    /// The receiver drops the second value once it has dealt with an event.
    pub fn channel() -> (Self, mpsc::Receiver<(Event, oneshot::Sender<()>)>) {
        let (queue, receiver) = mpsc::channel(16);
        (Self { server: 0, queue: Some(queue) }, receiver)
    }

    #[must_use]
    pub fn for_server(&self, server: usize) -> Self {
        Self { server, queue: self.queue.clone() }
    }

    /// Returns when the event has been dealt with, so that it cannot be overtaken by a result
    /// that the server sent later.
    pub(in crate::proxy::servers) async fn emit(&self, event: Event) {
        let (handled, wait) = oneshot::channel();
        if let Some(queue) = &self.queue
            && queue.send((event, handled)).await.is_ok()
        {
            wait.await.ok();
        }
    }
}
