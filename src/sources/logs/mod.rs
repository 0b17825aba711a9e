//! The hosts' own logs as a source of turns.
//!
//! A reader for each host turns rows into calls on a [`transcript::Transcript`], which makes the
//! same facts as the tap. Logs are only ever opened for reading.

mod context;
mod find;
pub mod glance;
mod guessed;
mod hosts;
mod import;
mod job;
mod lines;
mod session;
mod transcript;

pub use find::{FoundLogs, HOSTS};
pub use import::{Import, Summary};

use super::READERS_VERSION;
