//! A request to a model: read from any API into one form, and counted part by part. No I/O.

mod count;
mod digests;
mod names;
mod offered;
mod parts;
mod tokens;

pub use count::{
    Counted, CountedFor, PairedCall, Preamble, PromptCounter, Role, calls_in, identity,
};
pub use digests::Digests;
pub use names::{Marking, Naming, UNKNOWN};
pub use offered::Offered;
pub use parts::PartSums;
pub use tokens::Tokens;
