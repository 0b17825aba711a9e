//! What a model's reply tells: the provider's usage figures, and what it keeps or did itself.

use crate::account::ReplyFacts;
use crate::model::requests::is_web_search;
use crate::model::usage::AdvisorUsage;
use bytes::Bytes;

use super::events;
use crate::mcp::protocol::{Json, Members};
use crate::model::api::Api;
use crate::model::usage::ProviderUsage;

#[derive(Default)]
pub(super) struct ModelReply {
    pub usage: Option<ProviderUsage>,
    pub facts: ReplyFacts,
    pub advisors: Vec<AdvisorUsage>,
    /// What a stream had written when it broke off before its last figures.
    pub unfinished: Option<String>,
    /// It opened well, but ended in an error and with nothing billed.
    pub is_refusal: bool,
    pub id: Option<String>,
    pub model: Option<String>,
    /// The items of the Responses API, whose next request may only refer to them. Of Anthropic's
    /// blocks, at least those of MCP servers that it called itself.
    pub output: Vec<Json>,
}

pub fn usage_in(api: Api, reply: &Bytes) -> Option<ProviderUsage> {
    ModelReply::read(api, reply).usage
}

impl ModelReply {
    pub(super) fn read(api: Api, body: &Bytes) -> Self {
        let (mut reply, mut figures) = (Self::default(), Json::EMPTY_OBJECT);
        let events = events::of(body);
        let (mut tier, mut diagnostics) = (None, None);
        for event in events
            .iter()
            .filter(|event| event.mentions("usage") || event.mentions("output_item.done"))
        {
            let inner = event.get("message").or_else(|| event.get("response"));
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
            reply.output.extend(event.get("item"));
            let whole = inner.get(if api == Api::Responses { "output" } else { "content" });
            reply.output =
                whole.map(Json::elements).filter(|all| !all.is_empty()).unwrap_or(reply.output);
        }
        if api == Api::Anthropic {
            reply.output.extend(streamed_mcp_blocks(&events));
        }
        reply.usage = (figures != Json::EMPTY_OBJECT).then(|| usage(api, &figures.members()));
        reply.facts = ReplyFacts::of_usage(&figures.members());
        reply.advisors = ProviderUsage::of_advisors(&figures.members());
        reply.facts.add_variant(&tier.unwrap_or_default());
        diagnostics.iter().for_each(|it| reply.facts.note_diagnostics(it));
        reply.facts.add_searches(
            reply.output.iter().filter(|item| is_web_search(&item.members())).count() as u64,
        );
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

/// A call's input comes in pieces after its block has opened.
fn streamed_mcp_blocks(events: &[Json]) -> impl Iterator<Item = Json> {
    let blocks = events.chunk_by(|_, next| !next.mentions("\"content_block_start\""));
    blocks.filter(|events| events[0].mentions("mcp_tool_")).filter_map(|events| {
        let block = events[0].get("content_block")?;
        let pieces = events.iter().filter_map(|it| it.at(&["delta", "partial_json"])?.as_string());
        Some(
            Json::parse(pieces.collect::<String>())
                .map_or(block.clone(), |input| block.with("input", &input)),
        )
    })
}

/// Later events give running totals, and may leave out what has not changed or send 0 for it.
/// An input figure's 0 is believed if its tokens have moved to another, so that their sum stays nearer.
fn updated(figures: Json, later: &Json) -> Json {
    let later = later.members();
    let is_input = |key: &str| key.ends_with("input_tokens");
    let merged = |is_believed: &dyn Fn(&str) -> bool| {
        let given = later.iter().filter(|(key, value)| {
            !value.is_null() && (value.as_text() != "0" || is_believed(key))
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
        let cache_write_1h = ProviderUsage::written_for_12_hours(figures);
        ProviderUsage {
            input,
            cache_read: at(&[details, "cached_tokens"]),
            cache_write: at(&[details, "cache_write_tokens"]).max(cache_write_1h),
            cache_write_1h,
            output: written + if is_apart { reasoning } else { 0 },
        }
    };
    let usage = match api {
        // Bedrock's Invoke gives Amazon's own models the figures of Converse.
        Api::Anthropic if figures.get("inputTokens").is_some() => usage(Api::Converse, figures),
        Api::Anthropic => ProviderUsage::of_anthropic(figures),
        Api::Converse => {
            let (cache_read, cache_write) =
                (at(&["cacheReadInputTokens"]), at(&["cacheWriteInputTokens"]));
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
