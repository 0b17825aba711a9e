//! Telling whether two names are of one tool.

use crate::account::{CallKind, Target};

/// Whether the tap's name for a target can be the proxy's. Hosts change the punctuation of names,
/// and may blur where the server's name ends.
pub(super) fn is_same_tool(seen: &Target, own: &Target) -> bool {
    let letters = |name: &str| name.chars().filter(char::is_ascii_alphanumeric).collect::<String>();
    match own.kind {
        CallKind::Resource => seen.kind == CallKind::Resource,
        _ => letters(&format!("{}{}", seen.server, seen.name)).ends_with(&letters(&own.name)),
    }
}
