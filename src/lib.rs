//! An MCP proxy that measures what tools cost in model context, turn by turn.
//!
//! The product is the `ctxtax` binary, and this library has no stable interface.
//!
//! Each folder imports only from those above it, which a test checks.

// Helpers that know nothing of MCP.
mod plumbing;

// Messages, and what results and schemas hold.
mod mcp;

// What a model's API is sent, how it counts that, and what it charges.
mod model;

// The hosts' files, and what each host makes of a server's tools.
mod hosts;

// Our own settings.
mod settings;

// Facts about calls and turns, and the arithmetic that prices them. No I/O.
mod account;

// Pipes, HTTP and logins.
mod transport;

// What servers offer, and what a host is shown of it.
mod tools;

// Counting, storing and pushing evidence.
mod ledger;

// Joining the evidence of each conversation into its turns. No I/O.
mod settle;

// Sums of those turns.
mod query;

// The MCP data path.
mod proxy;

// Evidence from the hosts' logs and from the model API.
mod sources;

// What things cost, and what to change.
mod advice;

// Whether a change lowered the real bill.
mod trial;

// Scenarios, and the agents that play them.
mod eval;

// Changing a user's set-up, and checking it.
mod install;

// The dashboard's routes and its page.
mod web;

// Flags, and the wiring behind each command.
mod cli;

#[doc(hidden)]
pub use cli::main;

#[doc(hidden)]
pub mod for_benches {
    pub use crate::mcp::protocol::{Json, Message};
    pub use crate::model::counting::{Constants, CountingModel, Family, Term};
    pub use crate::model::tokens::Tokenizer;
    pub use crate::settings::config::EmbeddingSettings;
    pub use crate::sources::tap::Recording;
    pub use crate::tools::catalog::search::{Document, Index};
    pub use crate::tools::embeddings::Embedder;
}
