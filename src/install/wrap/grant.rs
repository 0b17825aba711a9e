//! A rule that `wrap` adds to a host's settings.

use std::path::PathBuf;

use super::additions::{Added, Addition};
use crate::hosts::files::ServerList;

/// A rule to be added to one of the host's files.
pub(super) struct Grant {
    pub file: PathBuf,
    pub place: Vec<String>,
    pub value: Added,
}

/// What a rule is for.
pub(super) struct Subject<'a> {
    pub list: &'a ServerList,
    pub entry: &'a str,
    /// A served name, or a glob over them.
    pub tools: &'a str,
    /// The rule that it stands for holds in this project only.
    pub is_of_project: bool,
}

/// What a proxy will do, by its entry or by the policy.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub lookups: bool,
    pub queries: bool,
}

impl Grant {
    pub(super) fn owned_by(&self, owner: &str) -> Addition {
        Addition { owner: owner.to_owned(), place: self.place.clone(), value: self.value.clone() }
    }
}
