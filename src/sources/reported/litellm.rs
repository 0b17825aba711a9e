//! LiteLLM's standard logging payloads, and the rows of its spend log.

use super::report::{Belonging, Content, Reading, Report, Unreadable, Usage, time_of, unquoted};
use super::uncut::uncut;
use crate::account::{Key, ReplyFacts, ReportKind};
use crate::hosts::frameworks;
use crate::mcp::protocol::{Json, Members};
use crate::model::requests::Prompt;
use crate::model::usage::ProviderUsage;
use crate::settings::config::Affiliation;
use crate::sources::tap::{AGENT_HEADERS, CONVERSATION_HEADERS, Recording, without_route};

const SYSTEM: &str = "litellm";

/// What stands for a text under `turn_off_message_logging`.
const REDACTED: &str = "redacted-by-litellm";

pub(super) fn is_record(row: &Members) -> bool {
    row.get("call_type").is_some() && row.get("startTime").is_some()
}

struct Record<'a> {
    row: &'a Members,
    metadata: Members,
}

pub(super) fn read(row: &Members) -> Reading {
    let record = Record {
        row,
        metadata: row.get("metadata").map(|it| unquoted(it).members()).unwrap_or_default(),
    };
    let reply = row.get("response").map_or(Json::NULL, unquoted);
    let usage = record.usage(&reply);
    // LiteLLM's own cache answers without the provider.
    let is_cached = row
        .get("cache_hit")
        .is_some_and(|it| unquoted(it).as_text().trim_matches('"').eq_ignore_ascii_case("true"));
    let has_failed =
        record.text(&["status"]).as_deref() == Some("failure") && usage.tokens.output == 0;
    if is_cached
        || has_failed
        || (usage.tokens == ProviderUsage::default() && usage.facts.charged.is_none())
    {
        return Ok(None);
    }
    let id = record.text(&["request_id", "id", "litellm_call_id"]).ok_or(Unreadable)?;
    let started = row.get("startTime").and_then(time_of).ok_or(Unreadable)?;
    let (request, usage) = (
        uncut(record.request(), usage.tokens.input),
        Usage { reply_id: Some(Key::of(&id)), ..usage },
    );
    let recording = record.recording(&request, &reply, &usage);
    let agent = record.header(&AGENT_HEADERS);
    let session = record.session().or_else(|| recording.as_ref()?.prompt.conversation.clone());
    let conversation = (session.map(|id| Belonging::session(&id, agent.as_deref())))
        .or_else(|| Belonging::by_opening(recording.as_ref()?, &reply))
        .unwrap_or_else(|| {
            Belonging::unnamed(Key::of(
                &record.text(&["session_id", "trace_id"]).unwrap_or(id.clone()),
            ))
        });
    let (kind, content) = match recording {
        Some(recording) => (ReportKind::GatewayRequest, Content::Request(Box::new(recording))),
        None => {
            let preamble = Prompt::of_definitions(request.get("tools").as_ref());
            (ReportKind::BareUsage, Content::Usage(Box::new(Usage { preamble, ..usage })))
        }
    };
    let client = record.text(&["user_agent"]).or_else(|| record.header(&["user-agent"]));
    Ok(Some(Report {
        system: SYSTEM,
        id: Key::of(&id),
        kind,
        host: client.map_or(SYSTEM.to_owned(), |it| frameworks::client_name(&it)),
        whose: Affiliation {
            user: record.text(&[
                "user_api_key_user_email",
                "user_api_key_user_id",
                "user",
                "end_user",
            ]),
            team: record.text(&["user_api_key_team_alias", "user_api_key_team_id", "team_id"]),
            service: record.text(&["user_api_key_alias"]),
            ..Affiliation::default()
        },
        conversation,
        started,
        ended: row.get("endTime").and_then(time_of).unwrap_or(started),
        content,
    }))
}

impl Record<'_> {
    /// The first of these that the row or its metadata has.
    fn text(&self, keys: &[&str]) -> Option<String> {
        let of = |key: &&str| {
            [self.row, &self.metadata]
                .iter()
                .find_map(|it| it.string(key).filter(|it| !it.is_empty()))
        };
        keys.iter().find_map(of)
    }

    fn header(&self, names: &[&str]) -> Option<String> {
        let of_requester = self.metadata.get("requester_metadata").and_then(|it| it.get("headers"));
        let all = Vec::from_iter(
            self.metadata.get("requester_custom_headers").cloned().into_iter().chain(of_requester),
        );
        names.iter().find_map(|name| {
            all.iter().find_map(|headers| headers.string(name).filter(|it| !it.is_empty()))
        })
    }

    /// The spend log gives a request without a session one of its own, so that says nothing.
    fn session(&self) -> Option<String> {
        let of_payload = self
            .row
            .string("session_id")
            .filter(|it| !it.is_empty() && self.row.get("request_id").is_none());
        self.header(&CONVERSATION_HEADERS).or(of_payload)
    }

    fn usage(&self, reply: &Json) -> Usage {
        let told = (self.metadata.present("usage_object").cloned().or_else(|| reply.get("usage")))
            .or_else(|| self.metadata.present("additional_usage_values").cloned());
        let figures = told.map(|it| it.members()).unwrap_or_default();
        let at = |path: &[&str]| ProviderUsage::figure(&figures, path);
        let of_input =
            |key| at(&["prompt_tokens_details", key]).max(at(&["input_tokens_details", key]));
        let of_row = |key| ProviderUsage::figure(self.row, &[key]).max(at(&[key]));
        let tokens = ProviderUsage {
            input: of_row("prompt_tokens"),
            cache_read: of_input("cached_tokens").max(at(&["cache_read_input_tokens"])),
            cache_write: (of_input("cache_write_tokens").max(of_input("cache_creation_tokens")))
                .max(at(&["cache_creation_input_tokens"])),
            cache_write_1h: at(&[
                "prompt_tokens_details",
                "cache_creation_token_details",
                "ephemeral_1h_input_tokens",
            ]),
            output: of_row("completion_tokens"),
        };
        let mut facts = ReplyFacts::of_usage(&figures);
        facts.add_variant(&reply.string("service_tier").unwrap_or_default());
        // LiteLLM gives 0 where it knows no price.
        let usd = ["response_cost", "spend"]
            .iter()
            .find_map(|key| unquoted(self.row.get(key)?).decode::<f64>());
        facts.charged = usd.and_then(ReplyFacts::picos_of).filter(|picos| *picos > 0);
        let model = without_route(&self.text(&["model"]).unwrap_or_default()).to_owned();
        let alias = self.text(&["model_group"]).filter(|alias| *alias != model);
        Usage { model, alias, tokens: tokens.made_whole(), facts, ..Usage::default() }
    }

    /// As far as it was logged.
    fn request(&self) -> Json {
        let of_spend_log = self
            .row
            .get("proxy_server_request")
            .map(unquoted)
            .filter(|it| !it.members().is_empty());
        if let Some(request) = of_spend_log {
            return request.get("body").filter(Json::is_object).unwrap_or(request);
        }
        let parameters = self.row.get("model_parameters").map_or(Json::EMPTY_OBJECT, unquoted);
        let key = if self.path() == "/responses" { "input" } else { "messages" };
        let messages =
            self.row.get("messages").map(unquoted).filter(|it| it.is_array() || key == "input");
        messages.map_or(parameters.clone(), |messages| parameters.with(key, &messages))
    }

    fn path(&self) -> &'static str {
        match self.row.string("call_type").unwrap_or_default() {
            kind if kind.contains("responses") => "/responses",
            kind if kind.contains("anthropic_messages") => "/messages",
            _ => "/chat/completions",
        }
    }

    fn recording(&self, request: &Json, reply: &Json, usage: &Usage) -> Option<Recording> {
        let history = ["messages", "input"].iter().find_map(|key| request.get(key))?;
        // The prompt of an image is no context.
        if usage.tokens == ProviderUsage::default()
            || history.is_object()
            || history.mentions(&format!("\"{REDACTED}\""))
        {
            return None;
        }
        let request = request.with_string("model", &usage.model).into_bytes();
        let mut recording =
            Recording::read(self.path(), &request, &reply.without(&["model"]).into_bytes()).ok()?;
        recording.alias.clone_from(&usage.alias);
        (recording.reply.usage, recording.reply.facts) = (Some(usage.tokens), usage.facts.clone());
        recording.reply.id = self.text(&["request_id", "id"]);
        Some(recording).filter(|it| !it.prompt.items.is_empty())
    }
}
