//! A copy of one request and its reply, taken as they pass. Chunks are shared, not copied.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Method, header};
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Observer;
use super::round_trip::{Copied, RoundTrip, first_of};
use crate::account::ReplyFacts;
use crate::model::api::Api;
use crate::plumbing::time::Timestamp;
use crate::transport::listener::Visitor;

pub const CONVERSATION_HEADERS: [&str; 6] = [
    "ctxtax-conversation",
    "x-claude-code-session-id",
    "thread-id",
    "session-id",
    "x-opencode-session-id",
    "x-session-id",
];
pub const AGENT_HEADERS: [&str; 3] =
    ["x-claude-code-agent-id", "x-openai-subagent", "x-parent-session-id"];

/// When the last reference goes, the observer gets it.
pub(super) struct Capture {
    round_trip: Mutex<Option<RoundTrip>>,
    observer: Arc<Observer>,
    _in_flight: TaskTrackerToken,
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Request,
    Reply,
}

impl Capture {
    /// `None` for a request that is no model turn.
    pub(super) fn begin(
        request: &http::request::Parts,
        observer: &Arc<Observer>,
    ) -> Option<Arc<Self>> {
        let (path, headers) = (request.uri.path(), &request.headers);
        let round_trip = RoundTrip {
            api: match request.method {
                Method::POST => Api::of_path(path),
                Method::GET => Api::of_retrieval(path),
                _ => None,
            }?,
            is_retrieval: request.method == Method::GET,
            charged: None,
            real_model: None,
            visitor: Visitor::of(&request.extensions),
            path: path.to_owned(),
            user_agent: first_of(headers, &[header::USER_AGENT.as_str()]).unwrap_or_default(),
            conversation: first_of(headers, &CONVERSATION_HEADERS),
            agent: first_of(headers, &AGENT_HEADERS),
            started: Timestamp::now(),
            ended: Timestamp::now(),
            request: Copied::new(headers),
            reply: Copied::default(),
            is_accepted: false,
        };
        Some(Arc::new(Self {
            round_trip: Mutex::new(Some(round_trip)),
            observer: observer.clone(),
            _in_flight: observer.in_flight.token(),
        }))
    }

    pub(super) fn accepted(&self, reply_headers: &HeaderMap) {
        if let Some(round_trip) = &mut *self.round_trip.lock() {
            (round_trip.is_accepted, round_trip.reply) = (true, Copied::new(reply_headers));
            round_trip.real_model = first_of(reply_headers, &["x-litellm-model-name"]);
            // LiteLLM gives 0 where it knows no price, and before a stream has ended.
            let usd = first_of(reply_headers, &["x-litellm-response-cost"])
                .and_then(|it| it.parse().ok());
            round_trip.charged = usd.and_then(ReplyFacts::picos_of).filter(|picos| *picos > 0);
        }
    }

    pub(super) fn copying(capture: Option<&Arc<Self>>, side: Side, body: Body) -> Body {
        match capture {
            Some(capture) => Body::new(Tee { body, side, capture: capture.clone() }),
            None => body,
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        if let Some(round_trip) =
            self.round_trip.get_mut().take().filter(|round_trip| round_trip.is_accepted)
        {
            self.observer.submit(RoundTrip { ended: Timestamp::now(), ..round_trip });
        }
    }
}

struct Tee {
    body: Body,
    side: Side,
    capture: Arc<Capture>,
}

impl HttpBody for Tee {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        if let Poll::Ready(Some(Ok(frame))) = &polled
            && let Some((chunk, round_trip)) =
                frame.data_ref().zip(self.capture.round_trip.lock().as_mut())
        {
            match self.side {
                Side::Request => round_trip.request.push(chunk),
                Side::Reply => round_trip.reply.push(chunk),
            }
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
