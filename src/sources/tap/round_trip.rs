//! One request to a model and its reply, as the tap has copied them.

use std::io::Read;

use bytes::Bytes;
use http::{HeaderMap, header};

use crate::model::api::Api;
use crate::plumbing::text;
use crate::plumbing::time::Timestamp;
use crate::plumbing::zstd::ZstdFrames;
use crate::transport::listener::Visitor;

/// Of a body, also once it is decompressed. A larger one is forwarded all the same.
pub(super) const LARGEST_BODY: usize = 64 << 20;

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
    pub is_accepted: bool,
    /// It only asks for a reply that an earlier request left to be made in the background.
    pub is_retrieval: bool,
    /// What a gateway's header says that it cost, in picodollars.
    pub charged: Option<u64>,
    /// The model that such a header names.
    pub real_model: Option<String>,
    pub visitor: Visitor,
}

#[derive(Default)]
pub(super) struct Copied {
    encoding: String,
    chunks: Vec<Bytes>,
    pub length: usize,
}

impl Copied {
    pub(super) fn new(headers: &HeaderMap) -> Self {
        Self {
            encoding: first_of(headers, &[header::CONTENT_ENCODING.as_str()])
                .unwrap_or_default()
                .to_ascii_lowercase(),
            ..Self::default()
        }
    }

    pub(super) fn push(&mut self, chunk: &Bytes) {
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
            is_retrieval: false,
            charged: None,
            real_model: None,
            visitor: Visitor::default(),
        }
    }
}

pub(super) fn first_of(headers: &HeaderMap, names: &[&str]) -> Option<String> {
    let value = names
        .iter()
        .find_map(|name| headers.get(*name)?.to_str().ok().filter(|value| !value.is_empty()));
    value.map(|value| text::clip(value, 200))
}
