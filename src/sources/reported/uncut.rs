//! Giving the texts that LiteLLM's spend log has cut their length again.
//!
//! It keeps the two ends of a long text, and says how much it has left out. Copies of the ends stand in for that.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::objects::Objects;
use crate::mcp::protocol::Json;

/// No request has more characters than so many for each token that was billed.
const MOST_A_TOKEN: u64 = 16;
/// Nor is one made more than so many times as long as it was logged, which bounds the work.
const MOST_GROWTH: u64 = 256;

static CUT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\.\.\. \(litellm_truncated skipped (\d{1,9}) chars[^)]*\) \.\.\.")
        .expect("the pattern is valid")
});

/// `input` is the request's billed tokens.
pub(super) fn uncut(request: Json, input: u64) -> Json {
    let decoded = request.mentions("litellm_truncated").then(|| request.decode::<Value>());
    let Some(mut value) = decoded.flatten() else { return request };
    restore(
        &mut value,
        &mut ((input * MOST_A_TOKEN)
            .min(request.as_bytes().len() as u64 * MOST_GROWTH)
            .min(Objects::<&[u8]>::LARGEST as u64) as usize),
    );
    value.into()
}

/// `room` is how many more characters may be added.
fn restore(value: &mut Value, room: &mut usize) {
    match value {
        Value::Array(all) => all.iter_mut().for_each(|it| restore(it, room)),
        Value::Object(all) => all.values_mut().for_each(|it| restore(it, room)),
        Value::String(text) => {
            let Some(cut) = CUT.captures(text) else { return };
            let (head, tail) = (&text[..cut.get_match().start()], &text[cut.get_match().end()..]);
            // What is too long for the bill is no text, but such as an image in base64.
            let Some(length) = cut[1].parse::<usize>().ok().filter(|it| it <= room) else { return };
            *room -= length;
            let middle = String::from_iter(tail.chars().chain(head.chars()).cycle().take(length));
            *text = [head, &middle, tail].concat();
        }
        _ => {}
    }
}
