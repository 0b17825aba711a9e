//! A copy of one request and its reply, taken as they pass. Chunks are shared, not copied.

use std::io::Read;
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
use crate::model::api::Api;
use crate::plumbing::text;
use crate::plumbing::time::Timestamp;
use crate::plumbing::zstd::ZstdFrames;

/// Of a body, also once it is decompressed. A larger one is forwarded all the same.
const LARGEST_BODY: usize = 64 << 20;
/// In order of preference. Codex's sub-agents share a session but not a thread.
const CONVERSATION_HEADERS: [&str; 6] = [
    "ctxtax-conversation",
    "x-claude-code-session-id",
    "thread-id",
    "session-id",
    "x-opencode-session-id",
    "x-session-id",
];
const AGENT_HEADERS: [&str; 3] =
    ["x-claude-code-agent-id", "x-openai-subagent", "x-parent-session-id"];

/// When the last reference goes, the observer gets it.
pub(super) struct Capture {
    round_trip: Mutex<Option<RoundTrip>>,
    observer: Arc<Observer>,
    _in_flight: TaskTrackerToken,
}

/// No header but those named here is kept, so no key is.
pub(super) struct RoundTrip {
    pub api: Api,
    pub path: String,
    pub user_agent: String,
    pub conversation: Option<String>,
    pub agent: Option<String>,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub request: Copied,
    pub reply: Copied,
    is_accepted: bool,
}

#[derive(Default)]
pub(super) struct Copied {
    encoding: String,
    chunks: Vec<Bytes>,
    pub length: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Request,
    Reply,
}

fn first_of(headers: &HeaderMap, names: &[&str]) -> Option<String> {
    let value = names
        .iter()
        .find_map(|name| headers.get(*name)?.to_str().ok().filter(|value| !value.is_empty()));
    value.map(|value| text::clip(value, 200))
}

impl Capture {
    /// `None` for a request that is no model turn.
    pub(super) fn begin(
        request: &http::request::Parts,
        observer: &Arc<Observer>,
    ) -> Option<Arc<Self>> {
        let (path, headers) = (request.uri.path(), &request.headers);
        let round_trip = RoundTrip {
            api: Api::of_path(path).filter(|_| request.method == Method::POST)?,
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

impl Copied {
    fn new(headers: &HeaderMap) -> Self {
        Self {
            encoding: first_of(headers, &[header::CONTENT_ENCODING.as_str()])
                .unwrap_or_default()
                .to_ascii_lowercase(),
            ..Self::default()
        }
    }

    fn push(&mut self, chunk: &Bytes) {
        if self.length <= LARGEST_BODY {
            self.length += chunk.len();
            // A small slice would keep the whole of a read buffer alive.
            self.chunks.push(if chunk.len() < 4096 {
                Bytes::copy_from_slice(chunk)
            } else {
                chunk.clone()
            });
        }
    }

    /// As much as can be decompressed: a reply that was cut off still has its first usage figures.
    pub(super) fn decoded(&self) -> Result<Bytes, String> {
        let sent = self.chunks.concat();
        let decoder: Option<Box<dyn Read>> = match self.encoding.trim() {
            "" | "identity" => None,
            "gzip" | "x-gzip" => Some(Box::new(flate2::read::MultiGzDecoder::new(&sent[..]))),
            "deflate" if sent.first().is_some_and(|first| first & 0x0f == 8) => {
                Some(Box::new(flate2::read::ZlibDecoder::new(&sent[..])))
            }
            "deflate" => Some(Box::new(flate2::read::DeflateDecoder::new(&sent[..]))),
            "br" => Some(Box::new(brotli_decompressor::Decompressor::new(&sent[..], 4096))),
            "zstd" => Some(Box::new(ZstdFrames::new(&sent[..]))),
            other => return Err(format!("its encoding {other:?} is unknown")),
        };
        let mut plain = Vec::new();
        let was_encoded = decoder
            .map(|decoder| decoder.take(LARGEST_BODY as u64 + 1).read_to_end(&mut plain))
            .is_some();
        match if was_encoded { plain } else { sent } {
            body if body.len() > LARGEST_BODY => {
                Err("it is larger than the limit of 64 MiB".to_owned())
            }
            body => Ok(body.into()),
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

#[cfg(test)]
impl RoundTrip {
    pub(super) fn of(path: &str, user_agent: &str, bodies: [Bytes; 2]) -> Self {
        let [request, reply] =
            bodies.map(|body| Copied { chunks: vec![body], ..Copied::default() });
        Self {
            api: Api::of_path(path).unwrap(),
            path: path.to_owned(),
            user_agent: user_agent.to_owned(),
            conversation: None,
            agent: None,
            started: Timestamp::now(),
            ended: Timestamp::now(),
            request,
            reply,
            is_accepted: true,
        }
    }
}
