//! Showing a change to a file.

use std::path::Path;

use diffy::{DiffOptions, PatchFormatter};

use super::additions::Addition;
use super::masked;
use crate::hosts::files::{HostFile, HostKind};
use crate::plumbing::text;

const LONGEST_LINE: usize = 2000;

/// What is shown of the user's arguments, variables and headers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Values {
    Hidden,
    Shown,
}

/// The values of `applied` are shown in any case.
pub(super) fn render(
    path: &Path,
    host: Option<HostKind>,
    versions: [&str; 2],
    values: Values,
    applied: &[&Addition],
) -> String {
    if versions[0] == versions[1] {
        return String::new();
    }
    let [before, after] = versions.map(|text| match values {
        Values::Shown => text.to_owned(),
        Values::Hidden if text.trim().is_empty() => String::new(),
        Values::Hidden => HostFile::parse(path, text, host)
            .map(|it| masked::text_of(&it, applied))
            .unwrap_or_default(),
    });
    let patch = DiffOptions::new().set_context_len(2).create_patch(&before, &after);
    let plain = PatchFormatter::new().missing_newline_message(false).suppress_blank_empty(false);
    // Its own two lines of names would put quotes around some paths.
    let hunks = plain.fmt_patch(&patch).to_string();
    let hunks = match before == after {
        true => "Only hidden values or the layout change; --show-values shows them.",
        false => hunks.splitn(3, '\n').nth(2).unwrap_or_default(),
    };
    let shown =
        |line: &str| text::printable(&text::clip(line, LONGEST_LINE).replace('\t', "    ")) + "\n";
    format!("--- {0}\n+++ {0}\n{hunks}", path.display()).lines().map(shown).collect()
}
