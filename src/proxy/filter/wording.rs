//! What the model reads in place of a result.

use super::{Reply, Shaping, WHOLE_CEILING};
use crate::mcp::results::{Parts, Reading};
use crate::model::tokens::Tokenizer;
use crate::plumbing::text::grouped;
use crate::proxy::filter::preview::Preview;
use crate::proxy::sandbox::Failure;

/// Of a preview. A smaller budget gets a smaller one, down to what still says something.
const MOST_TOKENS: u64 = 1000;
const FEWEST_TOKENS: u64 = 300;
/// Parts are counted apart, and joining them can add a few tokens.
const JOINTS: u64 = 10;
const NOTE_TOKENS: u64 = 80;

/// `None` if the result is within the budget.
pub(super) fn in_place_of(
    parts: &Parts,
    handle: String,
    shaping: &Shaping,
    tokenizer: Tokenizer,
) -> Option<Reply> {
    let (budget, text, list) = (shaping.budget, text_of(parts), parts.list());
    let mut reply = Reply { handle: Some(handle.clone()), ..Reply::default() };
    if !tokenizer.fits(&text, shaping.limit()) {
        let other = other_parts(parts, budget.clamp(FEWEST_TOKENS, MOST_TOKENS) / 6, tokenizer);
        let whole = match tokenizer.fits(&text, WHOLE_CEILING) {
            true => " `\"whole\":true` gives all of it.".to_owned(),
            false => {
                format!(" It is over the {} tokens that `whole` gives.", grouped(WHOLE_CEILING))
            }
        };
        let usage = format!(
            "Query it, without calling the tool again: query_result {{\"handle\":\"{handle}\"}} plus one of `jq`, `js` (an expression or body over `data`, or the raw `text`), `grep` (a regex) or `lines` (\"1-40\").{whole}{other}"
        );
        let reading = Reading::of(&text, list.as_ref());
        reply.text = preview("Held, not shown", reading, &usage, budget, tokenizer);
        return Some(reply);
    }
    // Some hosts send the model this instead of the text.
    let structured = parts.beside_text()?.compact();
    if tokenizer.fits(&structured, shaping.limit()) {
        return None;
    }
    let usage = format!(
        "Query it with query_result {{\"handle\":\"{handle}\"}}: it is `$structured` in `jq` and `structured` in `js`."
    );
    reply.notes.push(preview(
        "Its structuredContent is held",
        Reading::of(&structured, None),
        &usage,
        budget / 4,
        tokenizer,
    ));
    reply.text = text.into_owned();
    Some(reply)
}

/// Structured content is sent compact, however its server wrote it.
fn text_of(parts: &Parts) -> std::borrow::Cow<'_, str> {
    let compact = || parts.structured.as_ref().map(|it| it.compact()).unwrap_or_default().into();
    parts.text.as_deref().map_or_else(compact, Into::into)
}

pub(super) fn whole(
    parts: &Parts,
    handle: &str,
    limit: u64,
    tokenizer: Tokenizer,
) -> Result<String, String> {
    let text = text_of(parts);
    if tokenizer.fits(&text, limit) {
        return Ok(spelled_out(Some(text.into_owned())));
    }
    Err(format!(
        "It has {} tokens, and `whole` gives at most {}. Narrow it with `jq`, `js` or `grep`, or read it in pages: query_result {{\"handle\":\"{handle}\",\"lines\":\"1-\",\"whole\":true}}",
        grouped(tokenizer.count(&text)),
        grouped(limit)
    ))
}

fn other_parts(parts: &Parts, tokens: u64, tokenizer: Tokenizer) -> String {
    let structured = parts.beside_text().map(|_| {
        " Its structuredContent is `$structured` in jq and `structured` in js.".to_owned()
    });
    let embedded =
        parts.embedded.iter().take(50).map(|(uri, line)| format!(" From line {line}: {uri:.200}"));
    tokenizer.clip(&structured.into_iter().chain(embedded).collect::<String>(), tokens)
}

fn preview(
    opening: &str,
    reading: Reading,
    usage: &str,
    budget: u64,
    tokenizer: Tokenizer,
) -> String {
    let preview = Preview::new(reading, tokenizer);
    let opening = format!("{opening}: {}.", preview.size());
    let fixed = tokenizer.count(&opening) + tokenizer.count(usage) + JOINTS;
    let room = budget.clamp(FEWEST_TOKENS, MOST_TOKENS).saturating_sub(fixed);
    let shape = preview.shape(room * 3 / 4);
    let samples = preview.samples(room.saturating_sub(tokenizer.count(&shape)));
    [opening.as_str(), &shape, &samples, usage].join("\n")
}

pub(super) fn failure(
    failure: &Failure,
    parts: &Parts,
    budget: u64,
    tokenizer: Tokenizer,
) -> String {
    let room = budget.clamp(FEWEST_TOKENS, MOST_TOKENS) - NOTE_TOKENS;
    let message = tokenizer.clip(&failure.to_string(), room / 3);
    let list = parts.list();
    let reading = Reading::of(parts.input(), list.as_ref());
    let words = reading.message().map(|text| format!(" Its text is: {text}")).unwrap_or_default();
    let shape = Preview::new(reading, tokenizer).shape(room / 2);
    let other = other_parts(parts, room / 6, tokenizer);
    format!("{message}\nThe input is {shape}{other}{words}")
}

pub(super) fn whole_is_held(handle: &str, has_failed: bool) -> String {
    if has_failed {
        format!(
            "The tool ran; only the filter failed. Do not call it again: use query_result with handle {handle}"
        )
    } else {
        format!("Filtered. query_result has the whole: {handle}")
    }
}

/// Model APIs refuse an empty text block.
pub fn spelled_out(answer: Option<String>) -> String {
    match answer {
        None => "(no output)".to_owned(),
        Some(blank) if blank.trim().is_empty() => {
            crate::mcp::protocol::Json::of(&blank).as_text().to_owned()
        }
        Some(text) => text,
    }
}
