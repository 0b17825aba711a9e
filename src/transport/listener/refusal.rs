//! Why a listener turns a request away.

pub(super) enum Refusal {
    NoToken,
    BadToken(&'static str),
    Forbidden(&'static str),
    /// All that a token needs.
    LacksScopes(String),
    /// For this many seconds.
    TooFast(u64),
    NoKeys,
}
