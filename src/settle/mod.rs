//! Settling: joining what the sources saw of each conversation into turns and parts, and keeping their sums.
//!
//! ```text
//! marks ─ history ─ reported ─ names ─ twins ─ join ─ turns ─ context ─ tally ─ settled rows and daily totals
//! ```

mod arms;
mod backlog;
mod contents;
mod context;
mod found;
mod join;
mod names;
mod proxied;
mod prune;
mod reported;
mod scale;
mod settler;
mod tally;
mod tapped;
mod terms;
mod twins;

pub use arms::{Reason, Standing, Start};
pub use backlog::{Role, catch_up, choose_basis, is_claimed, read_book};
pub use context::{KindShare, Stay};
pub use found::Found;
#[cfg(test)]
pub use found::find;
pub use names::{List, Spellings};
pub use prune::prune;
pub use settler::{Settled, Settler};
pub use terms::Terms;
