//! What a script's value may hide of the results that it was made from.
//!
//! A note is paid for on every later turn, so one is written only where the value may be wrong without it.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use indexmap::IndexSet;
use regex::Regex;

use crate::mcp::results::{Data, Reading};
use crate::plumbing::text;

const MOST_REMARKS: usize = 3;
const LONGEST_REMARK: usize = 300;
/// Values that a script makes of a text in which it looked for data.
const NOTHING: [&str; 5] = ["0", "null", "undefined", "NaN", "false"];

#[derive(Default)]
pub(super) struct Remarks {
    readings: IndexSet<String>,
    messages: IndexSet<Message>,
    tools_with_data: HashSet<String>,
    /// The tool that gave a text of this many characters, which is no count of anything in it.
    by_length: HashMap<String, String>,
}

/// A short text, which may be an error that its server did not flag.
#[derive(PartialEq, Eq, Hash)]
struct Message {
    tool: String,
    text: String,
}

impl Remarks {
    pub(super) fn add(&mut self, tool: &str, reading: &Reading) {
        if let Some(message) = reading.message() {
            self.messages.insert(Message { tool: tool.to_owned(), text: message.to_owned() });
            return;
        }
        let is_doubtful = match &reading.data {
            Data::Table(table) => table.ragged > 0 || table.blanks().iter().any(|it| *it > 0),
            Data::Json(_) => false,
            Data::Text => reading.text.starts_with(['[', '{']),
        };
        if is_doubtful || tells_of_failure(reading.words_around()) {
            self.readings.insert(format!("{tool}: {}", reading.note()));
        }
        if !matches!(reading.data, Data::Text) {
            self.tools_with_data.insert(tool.to_owned());
        }
        self.by_length.insert(length_of(reading.text), tool.to_owned());
    }

    pub(super) fn on(mut self, answer: Option<&str>) -> Vec<String> {
        let answer = answer.unwrap_or("undefined");
        let words: HashSet<_> = answer.split(|it: char| !it.is_ascii_alphanumeric()).collect();
        let has_nothing =
            answer.contains("[]") || answer == "{}" || NOTHING.iter().any(|it| words.contains(it));
        self.messages.retain(|Message { tool, text }| {
            let escaped = serde_json::Value::from(text.as_str()).to_string();
            let is_shown = answer.contains(text) || answer.contains(escaped.trim_matches('"'));
            let may_matter = tells_of_failure(text)
                || self.tools_with_data.contains(tool)
                || words.contains(length_of(text).as_str())
                || (has_nothing && !tells_of_success(text));
            may_matter && !is_shown
        });
        self.messages.sort_by_key(|message| !tells_of_failure(&message.text));
        let messages =
            self.messages.iter().map(|it| format!("{} gave the text: {}", it.tool, it.text));
        let lengths = self
            .by_length
            .get(answer)
            .map(|tool| format!("{answer} is the number of characters in the result of {tool}."));
        let all: Vec<_> = messages.chain(lengths).chain(self.readings).collect();
        let left_out = all.len().saturating_sub(MOST_REMARKS);
        let shown = all.iter().take(MOST_REMARKS).map(|it| text::clip(it, LONGEST_REMARK));
        shown.chain((left_out > 0).then(|| format!("And {left_out} more like these."))).collect()
    }
}

/// As JavaScript counts.
fn length_of(text: &str) -> String {
    text.encode_utf16().count().to_string()
}

/// Only its opening counts, since a short file may speak of errors anywhere.
fn tells_of_failure(text: &str) -> bool {
    static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)error|exception|fail|invalid|denied|refused|forbidden|unauthori|unable|cannot|can't|exceeded|timed out|\bnot?\b|warning")
            .expect("the pattern is valid")
    });
    text.lines().next().is_some_and(|first| FAILURE.is_match(first))
}

fn tells_of_success(text: &str) -> bool {
    text.eq_ignore_ascii_case("ok") || text.to_ascii_lowercase().contains("success")
}
