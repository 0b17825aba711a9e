//! [`Tokenizer`]: a named vocabulary. Any but the default is loaded on first use.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Selects `tiktoken-rs` instead of the fast counter, as in `o200k_base:reference`.
const REFERENCE_SUFFIX: &str = ":reference";

const VOCABULARIES: [&str; 11] = [
    "o200k_base",
    "cl100k_base",
    "llama3",
    "qwen2",
    "deepseek_v3",
    "deepseek_v4",
    "mistral_v3",
    "kimi_k2",
    "glm4",
    "glm5",
    "minimax_m2",
];

/// An alias, because serde would take a plain `&str` field for borrowed input.
type Vocabulary = &'static str;

/// The reference counter's regex engine gives up on very long runs of one class of character.
const LONGEST_REFERENCE_RUN: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Tokenizer {
    vocabulary: Vocabulary,
    reference: bool,
}

impl Tokenizer {
    /// The vocabulary's name. Both counters give the same figures, so they share it.
    pub fn name(self) -> &'static str {
        self.vocabulary
    }

    /// Counts `text` as ordinary text, even where it spells a special token.
    pub fn count(self, text: &str) -> u64 {
        let count = if self.reference && longest_run(text) <= LONGEST_REFERENCE_RUN {
            let counter = match self.vocabulary {
                "cl100k_base" => tiktoken_rs::cl100k_base_singleton(),
                _ => tiktoken_rs::o200k_base_singleton(),
            };
            counter.encode_ordinary(text).len()
        } else if self.vocabulary == Self::default().vocabulary {
            super::o200k::count(text)
        } else {
            let counter = tiktoken::get_encoding(self.vocabulary);
            release_freed_memory_once();
            counter.expect("every listed vocabulary is compiled in").count(text)
        };
        count as u64
    }
}

/// Loading a vocabulary frees 9 MiB in small pieces, which glibc would keep.
fn release_freed_memory_once() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        static RELEASE: std::sync::Once = std::sync::Once::new();
        // SAFETY: `malloc_trim` touches only memory that is free.
        RELEASE.call_once(|| _ = unsafe { libc::malloc_trim(0) });
    }
}

/// The longest stretch of whitespace, of letters or of punctuation, in characters.
fn longest_run(text: &str) -> usize {
    let class = |character: char| (character.is_whitespace(), character.is_alphanumeric());
    let runs = text.chars().map(class).scan((None, 0), |(previous, length), class| {
        *length = if previous.replace(class) == Some(class) { *length + 1 } else { 1 };
        Some(*length)
    });
    runs.max().unwrap_or(0)
}

impl Default for Tokenizer {
    fn default() -> Self {
        Self { vocabulary: VOCABULARIES[0], reference: false }
    }
}

impl FromStr for Tokenizer {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let (wanted, choices) = match name.strip_suffix(REFERENCE_SUFFIX) {
            Some(wanted) => (wanted, &VOCABULARIES[..2]),
            None => (name, &VOCABULARIES[..]),
        };
        match choices.iter().find(|vocabulary| **vocabulary == wanted) {
            Some(vocabulary) => Ok(Self { vocabulary, reference: wanted != name }),
            None => Err(format!(
                "unknown tokenizer {name:?}; choose one of {} (the first two also with {REFERENCE_SUFFIX})",
                VOCABULARIES.join(", ")
            )),
        }
    }
}

impl TryFrom<String> for Tokenizer {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<Tokenizer> for String {
    fn from(tokenizer: Tokenizer) -> Self {
        tokenizer.name().to_owned()
    }
}

impl fmt::Display for Tokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.vocabulary)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn tokenizer(name: &str) -> Tokenizer {
        name.parse().unwrap()
    }

    fn awkward_text() -> impl Strategy<Value = String> {
        let piece = prop_oneof![
            "\\PC{0,12}",
            "[a-zA-Z']{1,12}",
            "[ \t\r\n\u{a0}\u{3000}]{1,6}",
            "[0-9]{1,9}",
            r#"[{}\[\]",:/\\_.-]{1,6}"#,
            "[一-龥ก-๛é\u{301}😀-🙏]{1,8}",
            "[aZǅʰ中\u{301}\u{20dd}²Ⅷ \u{85}\u{b}\u{1c}\n/!]{1,8}",
            "'(s|T|re|VE|m|ll|D|ſ|l)",
            Just("<|endoftext|>".to_owned()),
            ("[A a\n=0]", 1..300usize).prop_map(|(text, times)| text.repeat(times)),
        ];
        prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..crate::plumbing::fuzz::seeded() })]

        #[test]
        fn the_fast_counter_equals_the_reference(text in awkward_text()) {
            for name in ["o200k_base", "cl100k_base"] {
                let reference = tokenizer(&format!("{name}:reference"));
                prop_assert_eq!(tokenizer(name).count(&text), reference.count(&text));
            }
        }
    }

    #[test]
    fn a_million_of_one_character_counts_exactly() {
        for name in ["o200k_base", "o200k_base:reference"] {
            assert_eq!(tokenizer(name).count(&"A".repeat(1_000_000)), 125_000);
            // 7,812 tokens of 128 spaces, and one of 64.
            assert_eq!(tokenizer(name).count(&" ".repeat(1_000_000)), 7_813);
        }
    }

    #[test]
    fn special_token_text_is_ordinary_text_in_every_vocabulary() {
        assert_eq!(Tokenizer::default().count("<|endoftext|>"), 7);
        for name in VOCABULARIES {
            assert!(tokenizer(name).count("<|endoftext|>") > 1, "{name}");
        }
    }
}
