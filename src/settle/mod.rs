//! Settling: joining what the sources saw of each conversation into its turns, and finding what each is due to.
//!
//! ```text
//! history ─ names ─ twins ─ join ─ Found ─ turns and their causes
//! ```

mod arms;
mod attribution;
mod causes;
mod days;
mod found;
mod join;
mod names;
mod proxied;
mod scale;
mod tapped;
mod twins;

pub use arms::{Outcome, Reason, Standing, Start, Starts, TrialPart};
pub use causes::{Causes, ServerTax, ToolUsage};
pub use days::{Attributed, Days};
pub use found::{Found, Settled, find};
pub use names::{Spellings, resolve_names};

/// Raise it when the same evidence settles to other figures, so that stored sums are made anew.
pub const VERSION: u32 = 1;
