//! The part of a `grep` or of `lines` that fits the budget, and a footer that says just what that is.
//!
//! The rest is still under the same handle, so it is not held again.

use serde_json::json;

use super::{Reply, WHOLE_CEILING, spelled_out};
use crate::model::tokens::Tokenizer;
use crate::plumbing::text::{counted, grouped, percent};
use crate::proxy::sandbox::{Extent, Grep};

const FOOTER_TOKENS: u64 = 100;

pub(super) struct Page {
    pub handle: String,
    pub extent: Extent,
    pub limit: u64,
    pub tokenizer: Tokenizer,
}

impl Page {
    pub(super) fn of_lines(&self, text: &str) -> Reply {
        let Self { handle, extent: Extent { lines, total, .. }, .. } = self;
        let (first, last) = (*lines.start(), *lines.end());
        if self.fits(text) {
            return reply(text, format!("Lines {first}-{last} of {total}."));
        }
        let fitting = self.beginning(text);
        let Some((shown, _)) = fitting.rsplit_once('\n') else {
            let count = fitting.encode_utf16().count();
            let js = format!("text.split('\\n')[{}].slice({count}, {})", first - 1, 2 * count);
            let given = format!(
                "The first {} of line {first} of {total}",
                counted(count as u64, "character")
            );
            return reply(fitting, self.footer(&given, &json!({"handle": handle, "js": js})));
        };
        let next = first + shown.split('\n').count();
        let call = json!({"handle": handle, "lines": format!("{next}-{last}")});
        reply(shown, self.footer(&format!("Lines {first}-{} of {total}", next - 1), &call))
    }

    pub(super) fn of_matches(&self, text: Option<&str>, grep: &Grep) -> Reply {
        let mut reply = self.fitting_matches(text, grep);
        let unseen = self.extent.prose_bytes.filter(|whole| 2 * reply.text.len() < *whole);
        reply.notes.extend(unseen.map(|whole| {
            format!(
                "You have seen {} of this text. The rest may amend that in other words, so search further or read on before you conclude.",
                percent(text.map_or(0, |_| reply.text.len() as u64), whole as u64)
            )
        }));
        reply
    }

    fn fitting_matches(&self, text: Option<&str>, grep: &Grep) -> Reply {
        let Self { handle, extent: Extent { lines, total, matching, .. }, .. } = self;
        let searched = match grep.lines {
            Some(_) => format!("lines {}-{}", lines.start(), lines.end()),
            None => counted(*total as u64, "line"),
        };
        let found = format!("{} of {searched} match", grouped(*matching as u64));
        let Some(text) = text else {
            let note = format!("{found}. Alternatives are a|b, and (?i) ignores case.");
            return Reply { notes: vec![note], ..Reply::of(spelled_out(None)) };
        };
        if self.fits(text) {
            return reply(text, format!("{found}."));
        }
        // Context that nobody asked for gives way to more matches.
        let only_matches: Vec<_> =
            text.lines().filter(|line| number_of_match(line).is_some()).collect();
        let (text, form) = match grep.context {
            None => (&*only_matches.join("\n"), " without context"),
            Some(_) => (text, ""),
        };
        if self.fits(text) {
            return reply(text, format!("{found}; shown{form}, to fit."));
        }
        let fitting = self.beginning(text);
        let (shown, rest) = text.split_at(fitting.rfind('\n').unwrap_or(fitting.len()));
        let mut numbers: Vec<_> = shown.lines().filter_map(number_of_match).collect();
        numbers.dedup();
        let last = numbers.last().copied().unwrap_or(lines.start() - 1);
        if last == 0
            || !rest.starts_with('\n')
            || rest.lines().find_map(number_of_match) == Some(last)
        {
            let advice = format!(
                "{found}, but what is shown ends within a match or its context. Narrow the pattern or `context`, or use `jq` or `js`."
            );
            return reply(shown, advice);
        }
        let mut call = json!({"handle": handle, "grep": grep.pattern, "lines": format!("{}-{}", last + 1, lines.end())});
        grep.context.into_iter().for_each(|context| call["context"] = context.into());
        if numbers.len() == *matching {
            return reply(shown, format!("{found}; the last one's context is cut short."));
        }
        reply(
            shown,
            self.footer(
                &format!("{found}; these are the first {}{form}", grouped(numbers.len() as u64)),
                &call,
            ),
        )
    }

    fn fits(&self, text: &str) -> bool {
        !self.extent.is_cut && self.tokenizer.fits(text, self.limit)
    }

    fn beginning<'a>(&self, text: &'a str) -> &'a str {
        self.tokenizer.prefix(text, self.limit.saturating_sub(FOOTER_TOKENS).max(self.limit / 2))
    }

    fn footer(&self, given: &str, call: &serde_json::Value) -> String {
        let more =
            format!(" Add \"whole\":true for up to {} tokens at once.", grouped(WHOLE_CEILING));
        format!(
            "{given}; no more fit. Next: query_result {call}{}",
            if self.limit < WHOLE_CEILING { &more } else { "" }
        )
    }
}

fn reply(text: &str, footer: String) -> Reply {
    Reply { notes: vec![footer], ..Reply::of(spelled_out(Some(text.to_owned()))) }
}

/// `None` for a line of context.
fn number_of_match(line: &str) -> Option<usize> {
    line.split_once(':')?.0.parse().ok()
}
