//! Spans that follow OpenTelemetry's conventions for generative AI.

use super::otlp::Record;
use super::report::{Belonging, Call, Content, Reading, Report, Size, Unreadable, Usage};
use super::span_tree::{INPUT, OUTPUT, REPLY_ID, SpanTree};
use crate::account::{CallIdentity, Key, ReplyFacts, ReportKind};
use crate::hosts::files::HostKind;
use crate::hosts::{frameworks, programs};
use crate::mcp::protocol::Json;
use crate::model::requests::Prompt;
use crate::model::usage::ProviderUsage;
use crate::settings::config::Affiliation;
use crate::sources::prompt::{self, Marking, Naming, UNKNOWN};

/// `tree` has all the spans of the record's export.
pub(super) fn read(record: &Record, tree: &SpanTree) -> Reading {
    let operation = record.text(&["gen_ai.operation.name"]).unwrap_or_default();
    let service = record.text(&["service.name"]).filter(|it| !it.starts_with("unknown_service"));
    let host = service.as_deref().and_then(HostKind::calling_itself);
    let (kind, content, id) =
        match tree.request_id(record).and_then(|id| Some((id, usage(record)?))) {
            _ if operation == "execute_tool" => {
                (ReportKind::Fragment, Content::Call(call(record, host)), record.id("spanId"))
            }
            Some((id, usage)) => (ReportKind::Span, Content::Usage(Box::new(usage)), id),
            None => return Ok(None),
        };
    let trace = record.id("traceId");
    let (started, ended) =
        record.time("startTimeUnixNano").zip(record.time("endTimeUnixNano")).ok_or(Unreadable)?;
    let conversation = match record.text(&["gen_ai.conversation.id", "session.id"]) {
        Some(id) => Belonging::session(&id, record.text(&["agent_id"]).as_deref()),
        None => Belonging::unnamed(Key::of(&trace)),
    };
    let client = host.map(HostKind::name).or_else(|| frameworks::calling_itself(record.scope));
    Ok(Some(Report {
        system: "otel",
        id: Key::of(&(&trace, id, &content.input())),
        kind,
        host: client.unwrap_or("otel").to_owned(),
        whose: Affiliation { service: service.filter(|_| host.is_none()), ..tree.whose(record) },
        conversation: if operation.contains("embedding") {
            conversation.side()
        } else {
            conversation
        },
        started: if kind == ReportKind::Span { started } else { ended },
        ended,
        content,
    }))
}

fn usage(record: &Record) -> Option<Usage> {
    let at = |names: &[&str]| {
        names.iter().find_map(|name| record.number(&[&format!("gen_ai.usage.{name}")]))
    };
    let tokens = ProviderUsage {
        input: record.number(&INPUT)?,
        cache_read: at(&[
            "cache_read.input_tokens",
            "cache_read_input_tokens",
            "input_tokens.cached",
            "details.cache_read_tokens",
        ])
        .unwrap_or(0),
        cache_write: at(&[
            "cache_creation.input_tokens",
            "cache_write.input_tokens",
            "cache_creation_input_tokens",
            "details.cache_write_tokens",
        ])
        .unwrap_or(0),
        cache_write_1h: 0,
        output: record.number(&OUTPUT).unwrap_or(0),
    };
    let mut facts = ReplyFacts {
        thinking: at(&["reasoning.output_tokens", "reasoning_tokens"]).unwrap_or(0),
        ..ReplyFacts::default()
    };
    facts.add_variant(
        &record
            .text(&["speed", "openai.response.service_tier", "gen_ai.openai.response.service_tier"])
            .unwrap_or_default(),
    );
    // A list of names alone says nothing of their size.
    let definitions = record.json("gen_ai.tool.definitions").filter(|all| {
        ["\"parameters\"", "\"input_schema\"", "\"description\""]
            .iter()
            .any(|key| all.mentions(key))
    });
    let instructions = record.json("gen_ai.system_instructions").unwrap_or(Json::NULL);
    let system = instructions
        .as_string()
        .into_iter()
        .chain(instructions.elements().into_iter().filter_map(|it| it.string("content")));
    let [asked, answered] =
        ["gen_ai.request.model", "gen_ai.response.model"].map(|key| record.text(&[key]));
    Some(Usage {
        alias: asked
            .clone()
            .filter(|asked| answered.as_ref().is_some_and(|it| !it.starts_with(asked))),
        model: answered.or(asked).unwrap_or_default(),
        tokens: tokens.made_whole(),
        facts,
        reply_id: record.text(&[REPLY_ID]).as_deref().map(Key::of),
        preamble: Prompt {
            system: system.collect(),
            ..Prompt::of_definitions(definitions.as_ref())
        },
    })
}

fn call(record: &Record, host: Option<HostKind>) -> Call {
    let [name, id] = ["gen_ai.tool.name", "gen_ai.tool.call.id"]
        .map(|key| record.text(&[key]).unwrap_or_default());
    let told = record.text(&["gen_ai.tool.call.arguments", "tool_arguments"]);
    let identity = match &told {
        Some(arguments) => prompt::identity(&id, &name, arguments),
        None => CallIdentity { use_id: Some(Key::of(&id)), arguments: None },
    };
    let arguments = told.unwrap_or_default();
    let named =
        host.map_or(Naming::marked(Marking::Server), Naming::of_host).of_call(&name, &arguments);
    let is_of_mcp =
        record.is("gen_ai.tool.type", "extension") || record.text(&["mcp.method.name"]).is_some();
    Call {
        target: if is_of_mcp && named.is_hosts_own() {
            Naming::of_named_call(UNKNOWN, &name, &arguments)
        } else {
            named
        },
        identity,
        program: programs::of_call(&name, &arguments),
        arguments: Size::Text(arguments),
        // Exporters cut long attributes without a word.
        result: Size::Cut(
            record.text(&["gen_ai.tool.call.result", "tool_response"]).unwrap_or_default(),
        ),
        failed: record.text(&["error.type"]).is_some(),
    }
}
