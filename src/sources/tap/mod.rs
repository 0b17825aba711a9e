//! The tap: a pass-through for a model API that books each request as a turn.
//!
//! [`forward`] passes bytes on and keeps a copy. When a reply has ended, one thread counts the
//! request, finds its conversation, and hands the counts to the ledger.

mod background;
mod booking;
mod capture;
mod counting;
mod events;
mod forward;
mod observer;
mod pointing;
mod recording;
mod reply;
mod round_trip;
mod threads;

pub use booking::TapSettings;
pub use capture::{AGENT_HEADERS, CONVERSATION_HEADERS};
pub use counting::{CountedRequest, of_advisor};
pub use forward::{Upstream, routes};
pub use observer::Observer;
pub use pointing::{Pointing, Untappable};
pub use recording::{Recording, without_route};
pub use reply::usage_in;
