//! Keeping what a user gave to a server out of anything that is shown.
//!
//! Messages and pages hide every [`Given`] value. A guess at which values are [`Secrets`] serves only
//! where the others must stay whole, as in a recording.

mod given;
mod guessed;

pub use given::{Given, SecretUrl, code_of, is_reference, origin_of, program_of};
pub use guessed::{Secrets, in_arguments, in_setting, in_url, names_a_secret};

pub const MASK: &str = "[redacted]";
