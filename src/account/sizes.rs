//! The sizes of one tool in each form that a model may get.

/// A tool's tokens in each form, as the host renders it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizes {
    pub whole: u64,
    pub compacted: u64,
    /// In the list of deferred tools.
    pub name: u64,
    /// There too, with its required arguments, in tokens and in bytes.
    pub call: u64,
    pub call_bytes: u64,
    /// How many those are. `None` if they are too much to spell out there.
    pub required: Option<u64>,
    /// As the first hit of a search.
    pub hit: u64,
    /// What a host that defers sends until it has loaded the tool. `None` if it always sends it whole.
    pub stub: Option<u64>,
    /// What loading it would add if the host talked to the server without ctxtax.
    pub loaded_directly: u64,
}
