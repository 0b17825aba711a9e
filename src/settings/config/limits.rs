//! The `[limits]` table.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

use super::{Size, Span};

#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub max_message_size: Size,
    pub max_depth: NonZeroU32,
    /// Pages of one list.
    pub max_pages: NonZeroU32,
    /// Requests open at one server.
    pub max_calls_in_flight: NonZeroU32,
    /// TCP connections to a listener.
    pub max_connections: NonZeroU32,
    /// Sets of running servers: one per HTTP session, or per capability set of stateless hosts.
    pub max_sessions: NonZeroU32,
    pub max_sessions_per_caller: NonZeroU32,
    /// Of one named caller, at one replica.
    pub requests_per_minute: NonZeroU32,
    /// On SIGTERM, how long a listener goes on accepting while `/readyz` fails, and then waits for calls.
    #[serde(deserialize_with = "zero_or_more")]
    #[cfg_attr(test, schemars(with = "String"))]
    pub drain_delay: Duration,
    pub drain_timeout: Span,
    /// After this long without a request, an HTTP connection is closed.
    pub connection_idle: Span,
    /// After this long without a request or an open stream, a session's servers are stopped.
    pub session_idle: Span,
    /// How long a host's first requests wait for servers that have no cached catalogue.
    pub start_wait: Span,
    /// How long a server may take to start, or to answer a list.
    pub start_timeout: Span,
    /// How long a call may go without an answer or a sign of progress.
    pub call_timeout: Span,
    /// Payloads waiting to be counted. Beyond this they are estimated.
    pub meter_queue: Size,
    /// How long an exit or a scrape waits for exact counts.
    pub count_wait: Span,
    /// The file in which events wait for PostgreSQL.
    pub spool: Size,
}

fn zero_or_more<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Duration, D::Error> {
    match String::deserialize(text)? {
        text if humantime::parse_duration(&text) == Ok(Duration::ZERO) => Ok(Duration::ZERO),
        text => text.parse::<Span>().map(|span| span.0).map_err(serde::de::Error::custom),
    }
}

impl Default for Limits {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).expect("defaults are positive");
        Self {
            max_message_size: Size(64 << 20),
            max_depth: count(512),
            max_pages: count(10_000),
            max_calls_in_flight: count(4096),
            max_connections: count(1000),
            max_sessions: count(256),
            max_sessions_per_caller: count(32),
            requests_per_minute: count(3000),
            drain_delay: Duration::ZERO,
            drain_timeout: Span::seconds(30),
            connection_idle: Span::seconds(120),
            session_idle: Span::seconds(30 * 60),
            start_wait: Span::seconds(10),
            start_timeout: Span::seconds(60),
            call_timeout: Span::seconds(30 * 60),
            meter_queue: Size(128 << 20),
            count_wait: Span::seconds(3),
            spool: Size(256 << 20),
        }
    }
}

impl Size {
    /// What to say of a message that is larger than this limit.
    pub fn exceeded(self) -> String {
        format!("the message is larger than {self}; raise limits.max_message_size")
    }
}
