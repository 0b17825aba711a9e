//! The sizes that stand in where a plan needs something that never happened, such as a lookup.
//!
//! All are tokens. `docs/see/tax.md` says when each is used.

use super::Sizes;

/// The meta-tools' definitions. A test holds these to the real ones.
pub const SEARCH_AND_DESCRIBE: u64 = 109;
/// With several servers, `search_tools` also says how tools are named.
pub const NAMING: u64 = 5;
/// Where arguments stand beside the names, it says what they are.
pub const ARGUMENTS_EXPLAINED: u64 = 16;
pub const CALL_TOOL: u64 = 47;
pub const CALL_READ_ONLY_TOOL: u64 = 55;
pub const RUN_CODE: u64 = 111;
/// `query_result` without filtering, and with it.
pub const SHORT_QUERY_RESULT: u64 = 76;
pub const QUERY_RESULT: u64 = 139;
/// What filtering adds to `call_tool`, and to `call_readonly_tool`.
pub const FILTERS_OF_CALL_TOOL: u64 = 71;
pub const FILTERS_OF_READ_ONLY_TOOL: u64 = 41;

/// A server's line in the list of deferred tools: what stands before the names, or all of a folded one.
pub const LINE_OPENING: u64 = 3;
pub const FOLDED_LINE: u64 = 14;
pub const FOLDED_LINE_BYTES: usize = 60;

pub const LOOKUP_ARGUMENTS: u64 = 10;
/// A search answers with the first hit in full, and with the signatures of others while there is room.
pub const OTHER_HIT: u64 = 32;
pub const OTHER_HITS: u64 = 400;
/// There is room for a server with this many tools.
pub const SMALL_SERVER: usize = 25;
/// The signatures of one server's tools.
pub const SERVER_LISTING: u64 = 700;
/// Of the calls of a tool, the share that need more than its required arguments.
pub const SHARE_WITH_OPTIONS: f64 = 0.5;

/// What `call_tool` or a script adds to a call's arguments, beside the tool's name.
pub const WRAPPING: u64 = 8;
/// A filter's code, and what it returns.
pub const FILTER: u64 = 25;
pub const ANSWER: u64 = 60;
/// A handle with the words around it.
pub const HANDLE: u64 = 25;
pub const PREVIEW: u64 = 550;
/// A script passes on a result up to this size as it is, and picks from a larger one.
pub const PASSED_ON: u64 = 2000;
/// What a script prints of a result, to learn its shape.
pub const SAMPLE: u64 = 200;

/// For a tool of which only the name and the size of the definition are known.
pub fn sizes(name: &str, size: u64) -> Sizes {
    Sizes {
        whole: size,
        compacted: size,
        name: (name.len() as u64).div_ceil(5),
        call: (name.len() as u64).div_ceil(5) + 4,
        call_bytes: name.len() as u64 + 16,
        required: None,
        hit: size.min(40 + size / 5),
        stub: None,
        loaded_directly: 0,
    }
}

/// The share of searches among so many tools that do not show the wanted one. Of models' own searches
/// in a public set, a seventh miss the first five hits, and a reply shows more than those.
pub fn share_not_shown(tools: usize) -> f64 {
    (0.04 * (tools as f64 / SMALL_SERVER as f64).log2()).clamp(0.0, 0.12)
}
