//! [`Members`]: an object that has been split once, for reading several of its members.

use bytes::Bytes;

use super::string_value;
use crate::mcp::protocol::Json;
use crate::mcp::protocol::scan::scan_members;

/// The members of an object, in the order sent.
#[derive(Clone, Debug, Default)]
pub struct Members(Vec<(Bytes, Json)>);

impl Members {
    /// Checks and splits outside text in one pass. Also gives how deep it nests.
    pub fn parse(text: &Bytes) -> Option<(Self, usize)> {
        str::from_utf8(text).ok().and_then(|_| Self::split(text))
    }

    pub(super) fn split(text: &Bytes) -> Option<(Self, usize)> {
        let mut members = Vec::with_capacity(8);
        let depth = scan_members(text, |key, value| {
            let key = match text[key.clone()].contains(&b'\\') {
                true => string_value(&text[key]).into_owned().into(),
                false => text.slice(key.start + 1..key.end - 1),
            };
            members.push((key, Json(text.slice(value))));
        })?;
        Some((Self(members), depth))
    }

    /// The last member of that name, as JavaScript and Python read it.
    pub fn get(&self, key: &str) -> Option<&Json> {
        let found = self.0.iter().rev().find(|(name, _)| name == key);
        found.map(|(_, value)| value)
    }

    /// Like [`Self::get`], but `null` counts as absent.
    pub fn present(&self, key: &str) -> Option<&Json> {
        self.get(key).filter(|value| !value.is_null())
    }

    pub fn string(&self, key: &str) -> Option<String> {
        self.get(key)?.as_string()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.0.iter().map(|(key, value)| (str::from_utf8(key).expect("validated as UTF-8"), value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
