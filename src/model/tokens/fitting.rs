//! Holding text to a number of tokens, without counting all of a long one.

use super::Tokenizer;

/// Most text has a token every few bytes, so a beginning this long settles the matter.
const PROBE_BYTES_PER_TOKEN: usize = 16;
/// Cutting text can add a few tokens at the cut.
const CUT_SLACK: u64 = 32;

impl Tokenizer {
    pub fn fits(self, text: &str, tokens: u64) -> bool {
        let limit = usize::try_from(tokens).unwrap_or(usize::MAX);
        if text.len() <= limit {
            return true;
        }
        let probe = &text[..text.floor_char_boundary(limit.saturating_mul(PROBE_BYTES_PER_TOKEN))];
        let is_surely_over = probe.len() < text.len() && self.count(probe) > tokens + CUT_SLACK;
        !is_surely_over && self.count(text) <= tokens
    }

    /// A beginning of `text` that fits, and is nearly the longest.
    pub fn prefix(self, text: &str, tokens: u64) -> &str {
        let (mut fitting, mut too_long) = (0, text.len() + 1);
        while too_long - fitting > 1 {
            let middle = fitting.midpoint(too_long);
            if self.fits(&text[..text.floor_char_boundary(middle)], tokens) {
                fitting = middle;
            } else {
                too_long = middle;
            }
        }
        &text[..text.floor_char_boundary(fitting)]
    }

    /// With an ellipsis if there was more.
    pub fn clip(self, text: &str, tokens: u64) -> String {
        if self.fits(text, tokens) {
            return text.to_owned();
        }
        format!("{}…", self.prefix(text, tokens.saturating_sub(3)))
    }
}
