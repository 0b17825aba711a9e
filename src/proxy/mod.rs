//! The data path between a host and its MCP servers.

pub mod catalog_cache;
pub mod filter;
pub mod gather;
pub mod held;
pub mod recorder;
pub mod routing;
pub mod sandbox;
pub mod servers;
