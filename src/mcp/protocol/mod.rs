//! JSON-RPC envelopes with raw payloads, and the revisions of MCP. No I/O.

mod compact;
mod error;
pub mod headers;
mod json;
mod message;
pub mod meta;
pub mod method;
mod revision;
mod scan;

pub use error::{RpcError, code};
pub use json::Json;
pub use json::members::Members;
pub use message::{Id, Malformed, Message, Notification, Outcome, Request, Response};
pub use revision::{Era, Revision, tool_for_host};
pub use scan::string_end;
