//! A stand-in for a tokenizer that cannot be included: `o200k_base`, corrected where the two differ.

use serde::Deserialize;

use crate::model::tokens::Tokenizer;

/// A text's tokens, and how much it has of what tokenizers treat differently.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub struct TextSize {
    pub tokens: u64,
    /// Digits that `o200k_base` puts into one token with the digit before.
    grouped_digits: u32,
    /// Punctuation that ends a line, and that stands between two words as in `a_b`.
    line_ends: u32,
    joints: u32,
    lower_case: u32,
    upper_case: u32,
    non_ascii: u32,
}

/// The family's tokens for each of the things that [`TextSize`] counts.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StandIn {
    token: f64,
    grouped_digit: f64,
    line_end: f64,
    joint: f64,
    lower_case: f64,
    upper_case: f64,
    non_ascii: f64,
    pub usual_ratio: f64,
}

impl TextSize {
    pub fn of(text: &str, tokenizer: Tokenizer) -> Self {
        let mut size = Self { tokens: tokenizer.count(text), ..Self::default() };
        let (mut digits, mut before, mut last) = (0u32, b' ', b' ');
        for byte in text.bytes() {
            digits = if byte.is_ascii_digit() { digits % 3 + 1 } else { 0 };
            size.grouped_digits += u32::from(digits > 1);
            size.lower_case += u32::from(byte.is_ascii_lowercase());
            size.upper_case += u32::from(byte.is_ascii_uppercase());
            // The first byte of a character of several.
            size.non_ascii += u32::from(byte >= 0xc0);
            if last.is_ascii_punctuation() {
                size.line_ends += u32::from(byte == b'\n');
                size.joints +=
                    u32::from(before.is_ascii_alphanumeric() && byte.is_ascii_alphabetic());
            }
            (before, last) = (last, byte);
        }
        size
    }
}

impl StandIn {
    pub(super) fn tokens(&self, size: TextSize) -> f64 {
        let corrections = [
            (self.grouped_digit, size.grouped_digits),
            (self.line_end, size.line_ends),
            (self.joint, size.joints),
            (self.lower_case, size.lower_case),
            (self.upper_case, size.upper_case),
            (self.non_ascii, size.non_ascii),
        ];
        let corrections = corrections.into_iter().map(|(each, count)| each * f64::from(count));
        (self.token * size.tokens as f64 + corrections.sum::<f64>()).max(0.0)
    }
}
