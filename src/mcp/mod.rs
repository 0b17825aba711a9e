//! MCP messages with their payloads kept as text, and what a result or a schema holds.

pub mod protocol;
pub mod results;
pub mod schema;
