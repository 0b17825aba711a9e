//! What a session keeps from one request of its host to the next.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::recent::Recent;
use crate::account::{Origin, Target};
use crate::mcp::protocol::Json;
use crate::proxy::filter::Shaping;
use crate::proxy::servers::{PendingRequest, ServerRequest};

/// What a `requestState` of ours stands for.
pub(super) enum Approval {
    Asked,
    /// The call is in a later round of its server's, which has this state of its own.
    Granted(Option<Json>),
}

/// A legacy server's call that waits for a modern host to come back with an answer.
pub(super) struct Parked {
    pub call: PendingRequest,
    pub question: ServerRequest,
}

/// Dropping it kills the script and cancels its calls.
pub(super) struct Script {
    pub task: AbortOnDropHandle<Conclusion>,
    pub questions: mpsc::Receiver<Question>,
    /// Where the host's next `inputResponses` go.
    pub asked: Option<oneshot::Sender<Option<Json>>>,
}

#[derive(Clone)]
pub(super) struct StartedTask {
    pub target: Target,
    pub shaping: Option<Shaping>,
    pub conversation: Option<String>,
    /// The host may fetch a result again, but its model reads it once.
    pub is_booked: bool,
}

#[derive(Default)]
pub(super) struct ListWatch {
    /// Lists that are being fetched for a host, which is about to get the news that way.
    pub in_progress: [AtomicUsize; 4],
    /// Each list as hosts last got it, or were last told to get it.
    pub known: [Mutex<Option<Json>>; 4],
    pub logged: Mutex<HashSet<String>>,
}

pub(super) struct Conclusion {
    pub result: Json,
    /// Empty if the script failed.
    pub origins: Vec<Origin>,
}

/// What a script's call needs the host to answer.
pub(super) struct Question {
    pub interim: Json,
    pub responses: oneshot::Sender<Option<Json>>,
}

/// Which server handed out a URI or a task id that no list holds.
pub(super) type Owners = Recent<usize>;
