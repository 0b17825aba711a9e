//! Editing a host's files, and back: `wrap` routes its servers through the proxy, and `apply` changes its settings.
//!
//! A file has two layers of changes, each with a backup of its own: its wrapped servers, and above those
//! the values that were [added](additions) to its settings. An edit takes both off and puts on what is
//! wanted now. So it can be repeated, with other options or after the user has changed the file.

mod additions;
mod backup;
mod carrying;
mod diff;
mod edit;
mod file_edit;
mod grant;
mod grants;
mod in_place;
mod job;
mod masked;
mod merge;
mod one_entry;
mod options;
mod plan;
pub mod program;
mod restore;
mod vault;

pub use diff::Values;
pub use file_edit::FileEdit;
pub use grants::files_without_grants;
use job::Wrapping;
pub use options::Options;
pub use plan::{Plan, Target};

fn place_of(list: &[String], name: &str) -> Vec<String> {
    list.iter().cloned().chain([name.to_owned()]).collect()
}
