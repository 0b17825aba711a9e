//! What a model's reply tells: the provider's usage figures, and what it keeps or did itself.

use bytes::Bytes;

use super::events;
use crate::account::ReplyFacts;
use crate::mcp::protocol::{Json, Members};
use crate::model::api::Api;
use crate::model::requests::is_web_search;
use crate::model::usage::{AdvisorUsage, ProviderUsage};

#[derive(Default)]
pub struct ModelReply {
    pub usage: Option<ProviderUsage>,
    pub facts: ReplyFacts,
    pub advisors: Vec<AdvisorUsage>,
    /// What a stream had written when it broke off before its last figures.
    pub unfinished: Option<String>,
    /// It opened well, but ended in an error and with nothing billed.
    pub is_refusal: bool,
    /// It is being made in the background, and has no usage yet.
    pub is_pending: bool,
    /// How many old calls the provider took the results of.
    pub cleared_calls: usize,
    pub id: Option<String>,
    pub model: Option<String>,
    /// Its items, blocks or steps, where the API can hold them for the next request.
    pub output: Vec<Json>,
}

pub fn usage_in(api: Api, reply: &Bytes) -> Option<ProviderUsage> {
    ModelReply::read(api, reply).usage
}

impl ModelReply {
    pub(super) fn read(api: Api, body: &Bytes) -> Self {
        let (mut reply, mut figures) = (Self::default(), Json::EMPTY_OBJECT);
        let events = events::of(body);
        let (mut tier, mut diagnostics, mut status) = (None, None, None);
        for event in events.iter().filter(|event| {
            ["usage", "output_item.done", "\"status\""].iter().any(|it| event.mentions(it))
        }) {
            let inner =
                ["message", "response", "interaction"].iter().find_map(|key| event.get(key));
            let inner = inner.filter(Json::is_object).unwrap_or(event.clone()).members();
            let usage = inner.get("usage").or(inner.get("usageMetadata"));
            figures = usage.into_iter().fold(figures, updated);
            let text = |keys: [&str; 2]| {
                keys.iter().find_map(|key| inner.string(key).filter(|it| !it.is_empty()))
            };
            reply.id = text(["id", "responseId"]).or(reply.id);
            reply.model = text(["model", "modelVersion"]).or(reply.model);
            tier = inner
                .string("service_tier")
                .or_else(|| inner.get("serviceTier")?.string("type"))
                .or(tier);
            diagnostics = inner.present("diagnostics").cloned().or(diagnostics);
            status = inner.string("status").or(status);
            let edits = inner.get("context_management").and_then(|it| it.get("applied_edits"));
            let cleared = edits
                .iter()
                .flat_map(Json::elements)
                .filter_map(|it| it.get("cleared_tool_uses")?.decode());
            reply.cleared_calls = cleared.fold(reply.cleared_calls, usize::max);
            reply.output.extend(event.get("item").filter(|_| event.mentions("output_item.done")));
            let whole = inner.get(match api {
                Api::Responses => "output",
                Api::Interactions => "steps",
                _ => "content",
            });
            reply.output =
                whole.map(Json::elements).filter(|all| !all.is_empty()).unwrap_or(reply.output);
        }
        if reply.output.is_empty() {
            reply.output.extend(streamed_blocks(&events));
        }
        reply.usage = (figures != Json::EMPTY_OBJECT).then(|| usage(api, &figures.members()));
        reply.facts = ReplyFacts::of_usage(&figures.members());
        reply.advisors = ProviderUsage::of_advisors(&figures.members());
        reply.facts.add_variant(&tier.unwrap_or_default());
        diagnostics.iter().for_each(|it| reply.facts.note_diagnostics(it));
        let searches = reply.output.iter().filter(|item| is_web_search(&item.members())).count();
        let model = reply.model.as_deref().unwrap_or_default();
        reply.facts.add_searches(searches as u64 + searches_of_gemini(&events, &figures, model));
        reply.is_pending = matches!(status.as_deref(), Some("queued" | "in_progress"))
            && reply.usage.is_none_or(|usage| usage.input == 0);
        reply.unfinished = unfinished(&events).filter(|_| api == Api::Anthropic);
        reply.is_refusal = reply.usage.is_none() && events.iter().any(is_error);
        reply
    }
}

/// Anthropic's stream opens with a placeholder for the output, and `message_delta` corrects it.
fn unfinished(events: &[Json]) -> Option<String> {
    let has = |kind: &str| {
        events
            .iter()
            .any(|event| event.mentions(kind) && event.string("type").as_deref() == Some(kind))
    };
    let written = |event: &Json| {
        ["text", "thinking", "partial_json"]
            .iter()
            .find_map(|key| event.at(&["delta", key])?.as_string())
    };
    (has("message_start") && !has("message_delta"))
        .then(|| events.iter().filter_map(written).collect())
}

fn is_error(event: &Json) -> bool {
    let event = event.members();
    // The last is how Bedrock's exceptions look.
    event.present("error").is_some()
        || matches!(event.string("type").as_deref(), Some("error" | "response.failed"))
        || event.get("message").is_some_and(Json::is_string)
}

/// Anthropic's blocks and Gemini's steps open empty, and are filled in pieces.
fn streamed_blocks(events: &[Json]) -> impl Iterator<Item = Json> {
    let opens = |event: &Json| {
        event.mentions("\"content_block_start\"") || event.mentions("\"step.start\"")
    };
    events.chunk_by(move |_, next| !opens(next)).filter_map(|events| {
        let mut block = events[0].get("content_block").or_else(|| events[0].get("step"))?;
        for (piece, key) in [
            ("partial_json", "input"),
            ("arguments", "arguments"),
            ("text", "text"),
            ("thinking", "thinking"),
        ] {
            let pieces = events
                .iter()
                .filter(|it| it.mentions(piece))
                .filter_map(|it| it.at(&["delta", piece])?.as_string());
            block = match String::from_iter(pieces) {
                whole if whole.is_empty() => block,
                whole if matches!(key, "input" | "arguments") => {
                    Json::parse(whole).map_or(block.clone(), |it| block.with(key, &it))
                }
                whole if events[0].get("step").is_some() => block.with_string("content", &whole),
                whole => block.with_string(key, &whole),
            };
        }
        Some(block)
    })
}

/// Gemini 3 charges for each query, and the models before it for a request that made any.
fn searches_of_gemini(events: &[Json], figures: &Json, model: &str) -> u64 {
    let queries = |event: &Json| {
        let candidates = event.get("response").unwrap_or(event.clone()).get("candidates")?;
        let queries =
            candidates.elements().first()?.at(&["groundingMetadata", "webSearchQueries"])?;
        Some(queries.elements().len() as u64)
    };
    let counts = figures.get("grounding_tool_count").map(|it| it.elements()).unwrap_or_default();
    let counts = counts.iter().filter(|it| it.string("type").as_deref() == Some("google_search"));
    let all = (events.iter().filter(|it| it.mentions("webSearchQueries")).filter_map(queries))
        .chain(counts.filter_map(|it| it.get("count")?.decode::<u16>().map(u64::from)));
    all.max().unwrap_or(0).min(if model.contains("gemini-2") { 1 } else { u64::MAX })
}

/// Later events give running totals, and may leave out what has not changed or send 0 for it.
/// An input figure's 0 is believed if its tokens have moved to another, so that their sum stays nearer.
fn updated(figures: Json, later: &Json) -> Json {
    let later = later.members();
    let is_input = |key: &str| key.ends_with("input_tokens");
    let merged = |is_believed: &dyn Fn(&str) -> bool| {
        let given = later.iter().filter(|(key, value)| {
            !value.is_null()
                && (value.as_text() != "0" || is_believed(key) || key.starts_with("cost"))
        });
        given.fold(figures.clone(), |figures, (key, value)| figures.with(key, value))
    };
    let input = |figures: &Json| -> u64 {
        let figures = figures.members();
        let keys = figures.iter().map(|(key, _)| key).filter(|key| is_input(key));
        keys.map(|key| ProviderUsage::figure(&figures, &[key])).sum()
    };
    let (before, without_zeros, with_zeros) =
        (input(&figures), merged(&|_| false), merged(&is_input));
    let has_moved = input(&with_zeros).abs_diff(before) < input(&without_zeros).abs_diff(before);
    if has_moved { with_zeros } else { without_zeros }
}

fn usage(api: Api, figures: &Members) -> ProviderUsage {
    let at = |path: &[&str]| ProviderUsage::figure(figures, path);
    let of_openai = |input: &str, details: &str, output: &str| {
        let (input, written) = (at(&[input]), at(&[output]));
        let reasoning = at(&[&format!("{output}_details"), "reasoning_tokens"]);
        // xAI gives its reasoning beside the output, and the total has both.
        let is_apart = reasoning > written || at(&["total_tokens"]) == input + written + reasoning;
        // A gateway in front of Anthropic adds that provider's names.
        let for_an_hour =
            at(&[details, "cache_creation_token_details", "ephemeral_1h_input_tokens"]);
        let cache_write_1h = ProviderUsage::written_for_12_hours(figures).max(for_an_hour);
        let written_to_cache = [
            at(&[details, "cache_write_tokens"]),
            at(&[details, "cache_creation_tokens"]),
            at(&["cache_creation_input_tokens"]),
        ];
        ProviderUsage {
            input,
            cache_read: at(&[details, "cached_tokens"]).max(at(&["cache_read_input_tokens"])),
            cache_write: written_to_cache.into_iter().fold(cache_write_1h, u64::max),
            cache_write_1h,
            output: written + if is_apart { reasoning } else { 0 },
        }
    };
    let usage = match api {
        // Bedrock's Invoke gives Amazon's own models the figures of Converse.
        Api::Anthropic if figures.get("inputTokens").is_some() => usage(Api::Converse, figures),
        Api::Anthropic => ProviderUsage::of_anthropic(figures),
        Api::Converse => {
            // Nova's own API has other names for two figures.
            let cache_read = at(&["cacheReadInputTokens"]).max(at(&["cacheReadInputTokenCount"]));
            let cache_write =
                at(&["cacheWriteInputTokens"]).max(at(&["cacheWriteInputTokenCount"]));
            let details = figures.get("cacheDetails").map(|it| it.elements()).unwrap_or_default();
            let for_an_hour = details.iter().find(|it| it.string("ttl").as_deref() == Some("1h"));
            let for_an_hour = for_an_hour.and_then(|it| it.get("inputTokens")?.decode::<u64>());
            ProviderUsage {
                input: at(&["inputTokens"]) + cache_read + cache_write,
                cache_read,
                cache_write,
                cache_write_1h: for_an_hour.unwrap_or(0).min(cache_write),
                output: at(&["outputTokens"]),
            }
        }
        Api::Responses => of_openai("input_tokens", "input_tokens_details", "output_tokens"),
        Api::Chat => of_openai("prompt_tokens", "prompt_tokens_details", "completion_tokens"),
        Api::Interactions => ProviderUsage {
            input: at(&["total_input_tokens"]) + at(&["total_tool_use_tokens"]),
            cache_read: at(&["total_cached_tokens"]),
            output: at(&["total_output_tokens"]) + at(&["total_thought_tokens"]),
            ..ProviderUsage::default()
        },
        Api::Gemini => ProviderUsage {
            input: at(&["promptTokenCount"]) + at(&["toolUsePromptTokenCount"]),
            cache_read: at(&["cachedContentTokenCount"]),
            output: at(&["candidatesTokenCount"]) + at(&["thoughtsTokenCount"]),
            ..ProviderUsage::default()
        },
    };
    usage.made_whole()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_that_leaves_out_its_cached_part_is_made_whole() {
        let reply = r#"{"usage":{"prompt_tokens":5,"prompt_tokens_details":{"cached_tokens":90}}}"#;
        assert_eq!(usage_in(Api::Chat, &reply.into()).unwrap().input, 95);
    }
}
