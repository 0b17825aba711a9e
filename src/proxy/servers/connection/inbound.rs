//! Routing what a server sends: to the call that it belongs to, or to the host at large.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc::error::TrySendError;
use tokio::time::timeout;

use super::mending::mended;
use super::{Connection, MAX_OPEN_SERVER_REQUESTS, OpenQuestion, TOKEN_PREFIX};
use crate::mcp::protocol::{
    Era, Id, Json, Malformed, Message, Notification, Outcome, Request, RpcError, meta, method,
};
use crate::plumbing::text;
use crate::proxy::servers::connection::call::ReceivedAnswer;
use crate::proxy::servers::{CallEvent, Event, Failure, ServerRequest, bridge};
use crate::tools::catalog::ListKind;

/// How long one slow host may hold up a server that others share.
const SHARED_PATIENCE: Duration = Duration::from_secs(2);

impl Connection {
    /// Takes one message from the wire. `related` is the request on whose stream it came.
    pub(in crate::proxy::servers) async fn receive(
        self: &Arc<Self>,
        text: &Bytes,
        related: Option<u64>,
    ) {
        let text = &self.without_stray_prefix(text);
        let is_batch = text.starts_with(b"[");
        let batch = is_batch
            .then(|| Json::parse(text.clone()).ok().or_else(|| Json::parse(mended(text)?).ok()))
            .flatten()
            .map(|batch| batch.elements());
        let Some(batch) = batch else {
            return self.receive_one(text, related).await;
        };
        for message in batch {
            self.receive_one(&message.into_bytes(), related).await;
        }
    }

    /// A server that logs without a newline puts its next message behind the log text.
    fn without_stray_prefix(&self, text: &Bytes) -> Bytes {
        let start = memchr::memchr(b'{', text).filter(|start| {
            !matches!(text[..*start].trim_ascii(), b"" | b"[") && mentions_jsonrpc(text)
        });
        start
            .inspect(|start| self.skip("text before a message", &text[..*start]))
            .map_or_else(|| text.clone(), |start| text.slice(start..))
    }

    async fn receive_one(self: &Arc<Self>, text: &Bytes, related: Option<u64>) {
        let parse =
            |text: &Bytes| Message::parse(text, self.setup.context.limits.max_depth.get() as usize);
        let parsed = parse(text).or_else(|malformed| {
            let mended = mentions_jsonrpc(text).then(|| mended(text)).flatten();
            mended.and_then(|text| parse(&text).ok()).ok_or(malformed)
        });
        match parsed {
            Ok(Message::Response(response)) => {
                match response.id.map_or(related, |id| id.as_minted()) {
                    Some(id) => self.resolve(id, Ok(response.outcome)).await,
                    None => self.skip("a response to no request", text),
                }
            }
            Ok(Message::Notification(notification)) => {
                self.receive_notification(notification, related).await
            }
            Ok(Message::Request(request)) => self.receive_request(request, related).await,
            Err(malformed) => self.receive_malformed(malformed, text).await,
        }
    }

    pub(in crate::proxy::servers) async fn receive_malformed(
        self: &Arc<Self>,
        malformed: Malformed,
        text: &[u8],
    ) {
        self.skip(&malformed.error.message(), text);
        // A log line in JSON may have an `id` too. An oversized line comes without its text.
        let Some(id) = malformed.id.filter(|_| text.is_empty() || mentions_jsonrpc(text)) else {
            return;
        };
        let is_request = memchr::memmem::find(text, b"\"method\"").is_some() || text.is_empty();
        if malformed.is_response || !is_request {
            let failure =
                Failure::Broken(format!("its answer cannot be read: {}", malformed.error));
            self.resolve(id.as_minted().unwrap_or(0), Err(failure)).await;
        } else {
            self.send(Message::response(id, Err(malformed.error))).await.ok();
        }
    }

    /// Logs the first few, then ever fewer, so that a flood costs little.
    fn skip(&self, reason: &str, text: &[u8]) {
        let count = self.skipped.fetch_add(1, Ordering::Relaxed) + 1;
        if count <= 8 || count.is_power_of_two() {
            let config = &self.setup.config;
            // What is broken JSON may be a result, which does not belong in a log.
            let shown = if text.starts_with(b"{") { &[] } else { &text[..text.len().min(4096)] };
            let line =
                text::printable(&text::clip(&config.redact(&String::from_utf8_lossy(shown)), 120));
            tracing::warn!(
                "server {:?}: skipped output that is no message ({count} so far; {reason}) {line}",
                config.name
            );
        }
    }

    pub(in crate::proxy::servers) async fn resolve(
        &self,
        id: u64,
        outcome: Result<Outcome, Failure>,
    ) {
        let awaited_by_host =
            self.with_pending(id, |pending| pending.host.is_some() && !pending.is_parked);
        let reserved = match &outcome {
            Ok(Ok(result)) if awaited_by_host == Some(true) => {
                self.results.reserve(result.byte_len()).await
            }
            _ => None,
        };
        if let Some(pending) = self.take_pending(id) {
            pending.was_answered.store(true, Ordering::Relaxed);
            pending.answer.send(ReceivedAnswer { outcome, reserved }).ok();
        }
    }

    async fn receive_notification(&self, notification: Notification, related: Option<u64>) {
        let param = |path: &[&str]| notification.params.as_ref()?.at(path);
        let changed: Vec<_> = ListKind::ALL
            .into_iter()
            .filter(|kind| kind.changed_notification() == notification.method)
            .collect();
        if !changed.is_empty() {
            return self
                .setup
                .announced
                .send_modify(|counts| changed.iter().for_each(|kind| counts[*kind as usize] += 1));
        }
        let subscription =
            param(&[meta::KEY, meta::SUBSCRIPTION_ID]).and_then(|id| Id::new(&id)?.as_minted());
        let call = match notification.method.as_str() {
            method::CANCELLED => return self.receive_cancellation(param(&["requestId"])).await,
            method::PROGRESS => {
                let token = param(&[meta::PROGRESS_TOKEN]).and_then(|token| token.as_string());
                token.and_then(|token| token.strip_prefix(TOKEN_PREFIX)?.parse().ok())
            }
            method::ACKNOWLEDGED => subscription.or(related).or(Some(0)),
            method::LOG => related.or_else(|| self.certain_cause()),
            method::RESOURCE_UPDATED => None,
            _ => related.filter(|_| subscription.is_none()),
        };
        match call {
            Some(id) => self.deliver(id, CallEvent::Notification(notification)).await,
            None => {
                let params = notification
                    .params
                    .map(|params| bridge::without_meta(&params, &[meta::SUBSCRIPTION_ID]));
                let (server, notification) =
                    (self.setup.events.server, Notification { params, ..notification });
                self.setup.events.emit(Event::Notification { server, notification }).await;
            }
        }
    }

    /// A legacy server withdraws its own request; a modern one ends our subscription.
    async fn receive_cancellation(&self, id: Option<Json>) {
        match (id.as_ref().and_then(Id::new), self.revision().era()) {
            (Some(id), Era::Legacy) => {
                if let Some(request) = self.server_requests.lock().remove(&id) {
                    request.withdrawn.cancel();
                }
            }
            (Some(id), Era::Modern) => {
                self.resolve(
                    id.as_minted().unwrap_or(0),
                    Err(Failure::broken("it cancelled the request")),
                )
                .await
            }
            (None, _) => {}
        }
    }

    async fn receive_request(self: &Arc<Self>, request: Request, related: Option<u64>) {
        let Request { id, method, params } = request;
        let outcome = match self.server_request_places.clone().try_acquire_owned() {
            _ if method == method::PING => Ok(Json::EMPTY_OBJECT),
            _ if !self.setup.profile.can_answer(&method) => {
                Err(RpcError::method_not_found(&method))
            }
            Err(_) => Err(RpcError::internal(format_args!(
                "more than {MAX_OPEN_SERVER_REQUESTS} requests to the host are open"
            ))),
            Ok(place) => {
                let withdrawn = self.ended.child_token();
                let askers = related.map_or_else(
                    || 0..self.suspects().last().map_or(0, |it| it.id + 1),
                    |id| id..id + 1,
                );
                let question = OpenQuestion { withdrawn: withdrawn.clone(), askers };
                self.server_requests.lock().insert(id.clone(), question);
                let request = ServerRequest {
                    method,
                    params,
                    withdrawn,
                    connection: self.clone(),
                    unanswered: Some((id, place)),
                };
                let made_by_host = |id: &u64| {
                    self.with_pending(*id, |pending| pending.host.is_some()) == Some(true)
                };
                return match related.filter(made_by_host).or_else(|| self.certain_cause()) {
                    Some(call) => self.deliver(call, CallEvent::Request(request)).await,
                    None => self.place_question(request).await,
                };
            }
        };
        self.send(Message::response(id, outcome)).await.ok();
    }

    pub(super) async fn deliver(&self, id: u64, event: CallEvent) {
        let event = Box::new(event);
        let Some((events, is_parked)) =
            self.with_pending(id, |pending| (pending.events.clone(), pending.is_parked))
        else {
            return;
        };
        match *event {
            CallEvent::Notification(_) if is_parked => {}
            // A second question while the first is open waits its turn without blocking the wire.
            _ if is_parked => drop(tokio::spawn(async move { events.send(event).await.ok() })),
            _ if self.setup.profile.is_shared => {
                let was_lagging = self.with_pending(id, |pending| pending.is_lagging) == Some(true);

                let is_lagging = match events.try_send(event) {
                    Err(TrySendError::Full(event)) => {
                        was_lagging || events.send_timeout(event, SHARED_PATIENCE).await.is_err()
                    }
                    _ => false,
                };
                if is_lagging && !was_lagging {
                    tracing::warn!(
                        "server {:?}: a host reads too slowly and misses notifications",
                        self.setup.config.name
                    );
                }
                self.with_pending(id, |pending| pending.is_lagging = is_lagging);
            }
            _ => {
                let mut sending = std::pin::pin!(events.send(event));
                // The call may be parked while this waits, and then nobody would ever read.
                while timeout(SHARED_PATIENCE, &mut sending).await.is_err()
                    && self.with_pending(id, |call| call.is_parked) == Some(false)
                {}
            }
        }
    }
}

fn mentions_jsonrpc(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"\"jsonrpc\"").is_some()
}
