//! JSON-RPC envelopes with raw payloads, and the revisions of MCP. No I/O.

mod compact;
mod error;
pub mod headers;
mod json;
mod message;
pub mod meta;
pub mod method;
mod revision;

pub use compact::string_end;
pub use error::{RpcError, code};
pub use json::{Json, Members};
pub use message::{Id, Malformed, Message, Notification, Outcome, Request, Response};
pub use revision::{Era, Revision};
