//! An MCP proxy that measures what tools cost in model context, turn by turn.
//!
//! The product is the `ctxtax` binary, and this library has no stable interface.
//!
//! Modules are listed in layers. Each imports only from those above it, which a test checks.

// Helpers without knowledge of MCP.
mod addresses;
mod files;
#[cfg(test)]
mod fuzz;
mod ids;
mod text;

mod table;

// Messages with raw payloads, and what they cost.
mod protocol;

mod tokens;

mod results;

// Settings.
mod host_files;

mod config;

// What servers offer, and the arithmetic. No I/O.
mod catalog;
mod profiles;
mod tax;

// Adapters to the outside.
mod metrics;
mod store;
mod transport;

mod embeddings;
mod oauth;
mod sandbox;

// Running servers, what hosts are shown of them, and the count of it.
mod scenario;
mod servers;
mod skills;
mod surface;

mod filter;
mod meter;

// The two data paths.
mod proxy;
mod tap;

// What people read.
mod measure;
mod report;
mod wrap;

mod driver;

mod advise;
mod bench;
mod demo;
mod web;

mod cli;

#[doc(hidden)]
pub use cli::main;

#[doc(hidden)]
pub mod for_benches {
    pub use crate::catalog::search::{Document, Index};
    pub use crate::config::EmbeddingSettings;
    pub use crate::embeddings::Embedder;
    pub use crate::protocol::{Json, Message};
    pub use crate::tokens::Tokenizer;
}
