//! The tap: a pass-through for a model API that books each request as a turn.
//!
//! [`forward`] passes bytes on and keeps a copy. When a reply has ended, one thread reads the
//! request into a [`prompt`], counts it, finds its conversation, and hands the counts to the ledger.

mod capture;
mod count;
mod forward;
mod mentions;
mod names;
mod observer;
mod pointing;
mod prompt;
mod reply;
mod threads;

pub use forward::{Upstream, routes};
pub use observer::Observer;
pub use pointing::Pointing;
pub use prompt::Api;
