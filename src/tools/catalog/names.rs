//! The names under which several servers' tools and prompts are served.

use crate::plumbing::{ids, text};

/// What every host and model API accepts: `[A-Za-z0-9_-]{1,64}`.
const MAX_LENGTH: usize = 64;
const SEPARATOR: &str = "__";
const DIGEST_LENGTH: usize = 8;
const MAX_PREFIX_LENGTH: usize = 32;

/// One prefix per server, distinct from the others.
///
/// A prefix never holds the separator or ends in `_`, so no two servers can produce the same
/// name, and a served name does not depend on which other servers are up.
pub fn prefixes<'a>(servers: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let plain = |server: &str| {
        let fitted = text::plain_name(server);
        let words: Vec<_> = fitted.split('_').filter(|word| !word.is_empty()).collect();
        words.join("_")
    };
    let prefix = |server: &str| {
        let candidate = plain(server);
        let is_shared = servers.clone().any(|other| other != server && plain(other) == candidate);
        if candidate.is_empty()
            || candidate.len() > MAX_PREFIX_LENGTH
            || (is_shared && candidate != server)
        {
            with_digest(&candidate, server, MAX_PREFIX_LENGTH, '-')
        } else {
            candidate
        }
    };
    servers.clone().map(prefix).collect()
}

/// `prefix__name`. Where that had to be altered to fit, a digest of the original keeps it
/// distinct, whatever else the server lists now or later.
pub fn qualified(prefix: &str, name: &str) -> String {
    qualified_within(prefix, name, None)
}

/// For a host that takes only so many characters.
pub fn qualified_within(prefix: &str, name: &str, longest: Option<usize>) -> String {
    let shortest = prefix.len() + SEPARATOR.len() + 1 + DIGEST_LENGTH;
    let longest = longest.unwrap_or(MAX_LENGTH).clamp(shortest, MAX_LENGTH);
    let candidate = format!("{prefix}{SEPARATOR}{}", text::plain_name(name));
    if candidate.len() <= longest && candidate.ends_with(name) {
        candidate
    } else {
        with_digest(&candidate, name, longest, '_')
    }
}

/// An only server's name for a tool, which is shortened only for such a host.
pub fn within(name: &str, longest: Option<usize>) -> String {
    match longest.filter(|longest| name.len() > *longest) {
        Some(longest) => {
            with_digest(&text::plain_name(name), name, longest.max(2 * DIGEST_LENGTH), '_')
        }
        None => name.to_owned(),
    }
}

/// The prefix and the rest of a served name.
pub fn split(served: &str) -> Option<(&str, &str)> {
    served.split_once(SEPARATOR)
}

fn with_digest(ascii: &str, original: &str, max_length: usize, joiner: char) -> String {
    let stem = &ascii[..ascii.len().min(max_length - DIGEST_LENGTH - 1)];
    format!("{stem}{joiner}{}", &ids::digest(original)[..DIGEST_LENGTH])
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ordinary_names_are_joined_as_they_are() {
        assert_eq!(prefixes(["memory", "my server"].into_iter()), ["memory", "my_server"]);
        assert_eq!(qualified("memory", "read"), "memory__read");
    }

    proptest! {
        #![proptest_config(crate::plumbing::fuzz::seeded())]

        #[test]
        fn names_fit_and_never_collide(
            servers in prop::collection::hash_set("[a_. é]{1,4}(x{40})?", 1..6),
            tools in prop::collection::hash_set("(y{70})?[a_./é]{0,4}", 1..8),
        ) {
            let mut seen = HashSet::new();
            for prefix in prefixes(servers.iter().map(String::as_str)) {
                for tool in &tools {
                    let name = qualified(&prefix, tool);
                    prop_assert!(name.len() <= 64 && text::plain_name(&name) == name, "{name}");
                    prop_assert_eq!(split(&name).unwrap().0, &prefix);
                    prop_assert!(seen.insert(name));
                }
            }
        }
    }
}
