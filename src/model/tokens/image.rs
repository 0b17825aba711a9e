//! What an image costs: a function of its pixels, never of its Base64 text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

const BASE_TOKENS: u64 = 85;
const TOKENS_PER_TILE: u64 = 170;
const TILE_SIDE: f64 = 512.0;
const MAX_LONG_SIDE: f64 = 2048.0;
const MAX_SHORT_SIDE: f64 = 768.0;
/// Assumed when the header cannot be read.
const ASSUMED_SIDE: usize = 1024;
/// JPEG metadata can push the size this far into the file. A multiple of 4, as Base64 needs.
const HEADER_CHARACTERS: usize = 512 * 1024;

#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImageFormula {
    /// For high detail. OpenAI is the provider of the default vocabulary.
    #[default]
    OpenAi,
    /// From GPT-5.4, at the image's own detail.
    OpenAiPatches,
    /// From Gemini 3, at the default resolution.
    Gemini,
    /// Up to Claude 4.6.
    Claude,
    ClaudeHighResolution,
}

impl ImageFormula {
    pub fn cost(self, base64: &str) -> u64 {
        let header: Vec<u8> =
            base64.bytes().filter(u8::is_ascii_graphic).take(HEADER_CHARACTERS).collect();
        let bytes = STANDARD_PAD_INDIFFERENT.decode(header).unwrap_or_default();
        let (width, height) = imagesize::blob_size(&bytes)
            .map_or((ASSUMED_SIDE, ASSUMED_SIDE), |size| (size.width, size.height));
        self.cost_of_size(width.max(height).max(1) as f64, width.min(height).max(1) as f64)
    }

    /// Each provider first shrinks an image to its own limits.
    fn cost_of_size(self, long: f64, short: f64) -> u64 {
        match self {
            Self::OpenAi => {
                let scale = (MAX_LONG_SIDE / long).min(MAX_SHORT_SIDE / short).min(1.0);
                let tiles = |side: f64| ((side * scale).round().max(1.0) / TILE_SIDE).ceil() as u64;
                BASE_TOKENS + TOKENS_PER_TILE * tiles(long) * tiles(short)
            }
            Self::OpenAiPatches => {
                let patches = (long / 32.0).ceil() * (short / 32.0).ceil();
                (patches.min(10_000.0) * 1.2).round() as u64
            }
            Self::Gemini => 1120,
            Self::Claude => {
                let scale = (1568.0 / long).min(1.0);
                ((long * short * scale * scale / 750.0).ceil() as u64).min(1568)
            }
            Self::ClaudeHighResolution => {
                let patches = |side: f64| (side * (2576.0 / long).min(1.0) / 28.0).ceil() as u64;
                (patches(long) * patches(short)).min(4784)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_cost_what_the_provider_documents() {
        assert_eq!(ImageFormula::OpenAi.cost_of_size(1024.0, 1024.0), 765);
        assert_eq!(ImageFormula::OpenAi.cost_of_size(4096.0, 2048.0), 1105);
        assert_eq!(ImageFormula::OpenAi.cost_of_size(1.0, 1.0), 255);
        assert_eq!(ImageFormula::OpenAiPatches.cost_of_size(1920.0, 1080.0), 2448);
        assert_eq!(ImageFormula::Claude.cost_of_size(1000.0, 1000.0), 1334);
        assert_eq!(ImageFormula::Claude.cost_of_size(4000.0, 3000.0), 1568);
        assert_eq!(ImageFormula::ClaudeHighResolution.cost_of_size(2356.0, 1530.0), 4675);
        assert_eq!(ImageFormula::ClaudeHighResolution.cost_of_size(4000.0, 3000.0), 4784);
    }
}
