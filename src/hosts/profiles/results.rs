//! Which part of a result each host sends on, and where it cuts.

use super::HostProfile;
use crate::hosts::files::HostKind;
use crate::mcp::protocol::Json;
use crate::mcp::results::Parts;
use crate::model::tokens::{ImageFormula, Tokenizer};

/// What a host writes in place of the part that it cut: a sentence or two and a file's path.
const NOTICE: u64 = 80;
const CLAUDE_LONG_NOTICE: u64 = 330;

impl HostProfile {
    pub fn result_cost(self, tokenizer: Tokenizer, result: &Json) -> u64 {
        let parts = Parts::of(result);
        if self.summary().checked_against.is_none() || result.get("content").is_none() {
            return tokenizer.count_result(result);
        }
        let structured = || parts.structured.as_ref().map(Json::compact);
        let text = match self.host {
            HostKind::ClaudeCode | HostKind::Codex => structured().or(parts.text),
            HostKind::OpenCode => parts.text.clone().or_else(structured),
            _ => parts.text,
        };
        let drops_links = self.host == HostKind::OpenCode;
        let passing =
            parts.passing.iter().filter(|block| !(drops_links && block.get("uri").is_some()));
        let formula = if self.host == HostKind::ClaudeCode {
            ImageFormula::ClaudeHighResolution
        } else {
            ImageFormula::OpenAi
        };
        let others = tokenizer
            .count_result_with(&Json::object([("content", Json::array(passing))]), formula);
        self.cost_of_text(tokenizer, &text.unwrap_or_default()) + others
    }

    fn cost_of_text(self, tokenizer: Tokenizer, text: &str) -> u64 {
        let ends = |first: usize, last: usize| {
            let (start, end) =
                (text.floor_char_boundary(first), text.ceil_char_boundary(text.len() - last));
            tokenizer.count(&text[..start]) + tokenizer.count(&text[end..]) + NOTICE
        };
        let characters = text.chars().count();
        let bytes_of = |count: usize| count * text.len() / characters;
        match self.host {
            HostKind::ClaudeCode if characters > 100_000 => CLAUDE_LONG_NOTICE,
            HostKind::ClaudeCode if characters > 50_000 => ends(2000, 0),
            HostKind::Codex if self.defers && text.len() > 40_000 => ends(20_000, 20_000),
            HostKind::Codex if !self.defers && text.len() > 12_000 => ends(6000, 6000),
            HostKind::GeminiCli if characters > 40_000 => ends(bytes_of(8000), bytes_of(32_000)),
            HostKind::OpenCode => {
                // It keeps whole lines only.
                let line_ends = text.match_indices('\n').map(|(end, _)| end).chain([text.len()]);
                match line_ends.take(2000).take_while(|end| *end <= 50 << 10).last() {
                    Some(end) if end == text.len() => tokenizer.count(text),
                    end => ends(end.unwrap_or(0), 0),
                }
            }
            _ => tokenizer.count(text),
        }
    }

    /// A result of the proxy's own making, in a form that the host accepts.
    ///
    /// Where text is JSON, Gemini CLI takes it for the missing `structuredContent`, and then refuses
    /// what is no object. It sends only the text to its model.
    pub fn acceptable(self, result: Json) -> Json {
        if self.host != HostKind::GeminiCli {
            return result;
        }
        let first =
            result.get("content").and_then(|blocks| blocks.elements().first()?.string("text"));
        match first.and_then(|text| Json::parse(text).ok()) {
            Some(json) if !json.is_object() => {
                result.with("structuredContent", &Json::EMPTY_OBJECT)
            }
            _ => result,
        }
    }
}
