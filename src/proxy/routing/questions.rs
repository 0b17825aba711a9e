//! Requests to a legacy host: elicitation, sampling, roots.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use tokio::sync::mpsc;

use crate::mcp::protocol::{Id, Json, Message, Notification, Outcome, RpcError, meta, method};
use crate::proxy::servers::ServerRequest;
use crate::transport::Outbox;

const TOKEN_PATH: [&str; 2] = [meta::KEY, meta::PROGRESS_TOKEN];

/// Servers choose ids without regard to each other, so each request gets a new one.
#[derive(Default)]
pub(super) struct Questions {
    last_id: AtomicU64,
    open: Arc<DashMap<u64, mpsc::Sender<Reply>>>,
}

enum Reply {
    Progress(Json),
    Answer(Outcome),
}

/// Dropping it unanswered withdraws it.
pub(super) struct OpenQuestion {
    id: u64,
    out: Outbox,
    replies: mpsc::Receiver<Reply>,
    open: Arc<DashMap<u64, mpsc::Sender<Reply>>>,
}

impl Questions {
    pub(super) async fn ask(
        &self,
        out: &Outbox,
        method: &str,
        params: Option<Json>,
    ) -> OpenQuestion {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (sender, replies) = mpsc::channel(16);
        self.open.insert(id, sender);
        let question = OpenQuestion { id, out: out.clone(), replies, open: self.open.clone() };
        let own_token = |params: Json| {
            if params.at(&TOKEN_PATH).is_some() {
                params.with_at(&TOKEN_PATH, &Json::of(&id))
            } else {
                params
            }
        };
        if !out.send(&Message::request(id, method, params.map(own_token))).await {
            self.handle_answer(&id.into(), Err(RpcError::internal("the host has disconnected")));
        }
        question
    }

    pub(super) fn handle_answer(&self, id: &Id, outcome: Outcome) {
        if let Some((_, sender)) = id.as_minted().and_then(|id| self.open.remove(&id)) {
            sender.try_send(Reply::Answer(outcome)).ok();
        }
    }

    pub(super) fn handle_progress(&self, params: Json) {
        let id = params.get(meta::PROGRESS_TOKEN).and_then(|token| Id::new(&token)?.as_minted());
        // The last place is kept for the answer.
        if let Some(sender) = id
            .and_then(|id| self.open.get(&id).map(|it| it.clone()))
            .filter(|sender| sender.capacity() > 1)
        {
            sender.try_send(Reply::Progress(params)).ok();
        }
    }
}

impl OpenQuestion {
    async fn next(&mut self) -> Reply {
        self.replies
            .recv()
            .await
            .unwrap_or_else(|| Reply::Answer(Err(RpcError::internal("the host has disconnected"))))
    }

    pub(super) async fn answer(mut self) -> Outcome {
        loop {
            if let Reply::Answer(outcome) = self.next().await {
                return outcome;
            }
        }
    }

    pub(super) async fn answer_for(mut self, request: &ServerRequest) -> Outcome {
        let token = request.params.as_ref().and_then(|params| params.at(&TOKEN_PATH));
        loop {
            match (self.next().await, &token) {
                (Reply::Answer(outcome), _) => return outcome,
                (Reply::Progress(params), Some(token)) => {
                    let params = Some(params.with(meta::PROGRESS_TOKEN, token));
                    request
                        .notify(Notification { method: method::PROGRESS.to_owned(), params })
                        .await;
                }
                (Reply::Progress(_), None) => {}
            }
        }
    }
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        if self.open.remove(&self.id).is_some() {
            self.out.send_now(&Message::notification(
                method::CANCELLED,
                Some(Json::object([("requestId", Json::of(&self.id))])),
            ));
        }
    }
}
