//! What gateways and telemetry report, as a source of turns.
//!
//! Each adapter turns a record into a [`report::Report`], and [`Intake`] turns that into counts. Records come in any
//! order and more than once, so each is read alone, and is booked under an id that it gives itself.

mod bedrock;
mod claude_code;
mod codex;
mod gen_ai;
mod intake;
mod litellm;
mod objects;
pub mod otlp;
mod report;
mod span_tree;
mod uncut;

pub use intake::{Intake, Reporter};
pub use objects::Objects;
