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

/// `None` for a byte of a longer character.
static OF_BYTE: [Option<Class>; 256] = {
    let (mut classes, mut byte) = ([None; 256], 0u8);
    while byte.is_ascii() {
        classes[byte as usize] = Some(match byte {
            b'a'..=b'z' => Lower,
            b'A'..=b'Z' => Upper,
            b'0'..=b'9' => Number,
            b'\r' | b'\n' => Newline,
            b' ' | b'\t' | 0x0b | 0x0c => Space,
            _ => Other,
        });
        byte += 1;
    }
    classes
};

#[derive(Clone, Copy)]
struct Character {
    class: Class,
    end: usize,
}

#[inline(always)]
fn character_at(text: &str, place: usize) -> Option<Character> {
    match OF_BYTE[usize::from(*text.as_bytes().get(place)?)] {
        Some(class) => Some(Character { class, end: place + 1 }),
        None => long_character_at(text, place),
    }
}

fn long_character_at(text: &str, place: usize) -> Option<Character> {
    let character = text[place..].chars().next()?;
    let found = RANGES.get(RANGES.partition_point(|(range, _)| *range.end() < character));
    let class =
        found.filter(|(range, _)| range.contains(&character)).map_or(Other, |(_, class)| *class);
    Some(Character { class, end: place + character.len_utf8() })
}

/// The end of the run from `place` whose characters are all of the `wanted` classes.
#[inline(always)]
fn run(text: &str, mut place: usize, wanted: impl Fn(Class) -> bool) -> usize {
    while let Some(character) = character_at(text, place).filter(|it| wanted(it.class)) {
        place = character.end;
    }
    place
}

/// In bytes. It is 0 only for an empty text.
pub(super) fn length_of_first(text: &str) -> usize {
    let Some(first) = character_at(text, 0) else { return 0 };
    let letters = match first.class {
        Upper | Lower | Caseless => word(text, 0).end(),
        Mark => word(text, first.end).small.or_else(|| word(text, 0).small),
        Space | Other => word(text, first.end).end(),
        Number => {
            let next = |end| {
                character_at(text, end).filter(|it| it.class == Number).map_or(end, |it| it.end)
            };
            return next(next(first.end));
        }
        Newline => None,
    };
    letters
        .map(|end| with_contraction(text, end))
        .or_else(|| punctuation(text))
        .unwrap_or_else(|| whitespace(text))
}

/// Where the first two lines of the pattern end, without a contraction.
#[derive(Default)]
struct Word {
    small: Option<usize>,
    capital: Option<usize>,
}

impl Word {
    fn end(self) -> Option<usize> {
        self.small.or(self.capital)
    }
}

/// Letters without case may stand for capitals and for small letters alike.
#[inline(always)]
fn word(text: &str, mut place: usize) -> Word {
    let mut word = Word::default();
    while let Some(Character { class, end }) = character_at(text, place) {
        match class {
            Upper => word.capital = Some(end),
            Caseless | Mark => word.small = Some(end),
            Lower => {
                return Word {
                    small: Some(run(text, end, |it| matches!(it, Lower | Caseless | Mark))),
                    ..word
                };
            }
            _ => break,
        }
        place = end;
    }
    word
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
    (end > start)
        .then(|| end + text.as_bytes()[end..].iter().take_while(|it| b"\r\n/".contains(it)).count())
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
