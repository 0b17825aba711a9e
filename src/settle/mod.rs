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
