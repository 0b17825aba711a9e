//! Splitting a text as the pattern of `o200k_base` does. A compiled regex would cost each proxy a megabyte.
//!
//! ```text
//! [^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?
//! [^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?
//! \p{N}{1,3}
//!  ?[^\s\p{L}\p{N}]+[\r\n/]*
//! \s*[\r\n]+|\s+(?!\S)|\s+
//! ```

use std::ops::RangeInclusive;

use super::layout::Class::{self, Caseless, Lower, Mark, Newline, Number, Other, Space, Upper};

static RANGES: &[(RangeInclusive<char>, Class)] =
    &include!(concat!(env!("OUT_DIR"), "/classes.rs"));

/// Unicode folds the long s to `s`.
const CONTRACTIONS: [&str; 8] = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'ſ"];

fn class_of(character: char) -> Class {
    match character {
        'a'..='z' => Lower,
        'A'..='Z' => Upper,
        '0'..='9' => Number,
        '\r' | '\n' => Newline,
        ' ' | '\t' | '\x0b' | '\x0c' => Space,
        '\0'..='\x7f' => Other,
        _ => {
            let found = RANGES.get(RANGES.partition_point(|(range, _)| *range.end() < character));
            found.filter(|(range, _)| range.contains(&character)).map_or(Other, |(_, class)| *class)
        }
    }
}

/// The end of the run from `start` whose characters are all of the `wanted` classes.
fn run(text: &str, start: usize, wanted: impl Fn(Class) -> bool) -> usize {
    text[start..].find(|it| !wanted(class_of(it))).map_or(text.len(), |length| start + length)
}

/// In bytes. It is 0 only for an empty text.
pub(super) fn length_of_first(text: &str) -> usize {
    let Some(first) = text.chars().next() else { return 0 };
    let class = class_of(first);
    let letters = match class {
        Upper | Lower | Caseless => ending_small(text, 0).or_else(|| capitals(text, 0)),
        Mark => ending_small(text, first.len_utf8()).or_else(|| ending_small(text, 0)),
        Space | Other => {
            ending_small(text, first.len_utf8()).or_else(|| capitals(text, first.len_utf8()))
        }
        Number => {
            return text
                .chars()
                .take(3)
                .take_while(|it| class_of(*it) == Number)
                .map(char::len_utf8)
                .sum();
        }
        Newline => None,
    };
    letters
        .map(|end| with_contraction(text, end))
        .or_else(|| punctuation(text))
        .unwrap_or_else(|| whitespace(text))
}

/// Letters without case may stand for capitals and for small letters alike.
fn ending_small(text: &str, start: usize) -> Option<usize> {
    let capitals = run(text, start, |it| matches!(it, Upper | Caseless | Mark));
    let end = run(text, capitals, |it| matches!(it, Lower | Caseless | Mark));
    Some(text[start..end].trim_end_matches(|it| class_of(it) == Upper).len() + start)
        .filter(|end| *end > start)
}

fn capitals(text: &str, start: usize) -> Option<usize> {
    Some(run(text, start, |it| it == Upper)).filter(|end| *end > start)
}

fn with_contraction(text: &str, end: usize) -> usize {
    let rest = &text.as_bytes()[end..];
    let follows = |ending: &&str| {
        rest.get(..ending.len()).is_some_and(|it| it.eq_ignore_ascii_case(ending.as_bytes()))
    };
    end + rest
        .starts_with(b"'")
        .then(|| CONTRACTIONS.into_iter().find(follows))
        .flatten()
        .map_or(0, str::len)
}

fn punctuation(text: &str) -> Option<usize> {
    let start = usize::from(text.starts_with(' '));
    let end = run(text, start, |it| matches!(it, Other | Mark));
    (end > start).then(|| text.len() - text[end..].trim_start_matches(['\r', '\n', '/']).len())
}

/// Up to its last line break. Without one, the last space goes with the word after it.
fn whitespace(text: &str) -> usize {
    let spaces = &text[..run(text, 0, |it| matches!(it, Space | Newline))];
    match (spaces.rfind(['\r', '\n']), spaces.char_indices().next_back()) {
        (Some(last_break), _) => last_break + 1,
        (None, Some((last, _))) if last > 0 && spaces.len() < text.len() => last,
        (None, _) => spaces.len(),
    }
}
