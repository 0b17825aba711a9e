//! Spans that follow OpenTelemetry's conventions for generative AI.

use super::otlp::Record;
use super::report::{Belonging, Call, Content, Reading, Report, Size, Unreadable, Usage};
use crate::account::{CallIdentity, Key, ReplyFacts, ReportKind};
use crate::hosts::files::HostKind;
use crate::hosts::{frameworks, programs};
use crate::mcp::protocol::Json;
use crate::model::requests::Prompt;
use crate::model::usage::ProviderUsage;
use crate::settings::config::Affiliation;
use crate::sources::prompt::{self, Marking, Naming, UNKNOWN};
use std::collections::HashMap;

/// An agent's span repeats the usage of those below it. Its operation has one of these in its name.
const OF_AGENTS: [&str; 4] = ["agent", "workflow", "chain", "task"];

const REPLY_ID: &str = "gen_ai.response.id";
const INPUT: [&str; 2] = ["input_tokens", "prompt_tokens"];
const OUTPUT: [&str; 2] = ["output_tokens", "completion_tokens"];

/// The requests of one export, by their spans' ids. A framework and the SDK beneath it may each have a span for one request.
#[derive(Default)]
pub(super) struct Spans {
    requests: HashMap<String, Request>,
    /// For a span that has a request below it, that request's span.
    children: HashMap<String, String>,
}

struct Request {
    parent: String,
    reply_id: Option<String>,
    /// Its input and its output.
    tokens: [Option<u64>; 2],
}

impl Spans {
    pub(super) fn note(&mut self, record: &Record) {
        let tokens = [INPUT, OUTPUT].map(|names| figure(record, &names));
        if tokens[0].is_some() && is_request(record) {
            let (span, parent) = (hex(record, "spanId"), hex(record, "parentSpanId"));
            self.children.insert(parent.clone(), span.clone());
            self.requests
                .insert(span, Request { parent, reply_id: record.text(&[REPLY_ID]), tokens });
        }
    }

    /// The same for a span and its parent if they tell of one request: the reply's id, or else the parent's.
    fn id_of_request(&self, span: String) -> String {
        let Some(own) = self.requests.get(&span) else { return span };
        let twin =
            |id: Option<&String>| self.requests.get(id?).filter(|it| it.tokens == own.tokens);
        let (parent, child) = (twin(Some(&own.parent)), twin(self.children.get(&span)));
        let reply_id = [Some(own), parent, child].into_iter().find_map(|it| it?.reply_id.clone());
        reply_id.unwrap_or(if parent.is_some() { own.parent.clone() } else { span })
    }

    pub(super) fn read(&self, record: &Record) -> Reading {
        let operation = record.text(&["gen_ai.operation.name"]).unwrap_or_default();
        let service =
            record.text(&["service.name"]).filter(|it| !it.starts_with("unknown_service"));
        let host = service.as_deref().and_then(HostKind::calling_itself);
        let (kind, content, id) = match usage(record) {
            _ if operation == "execute_tool" => {
                (ReportKind::Fragment, Content::Call(call(record, host)), hex(record, "spanId"))
            }
            Some(usage) if is_request(record) => (
                ReportKind::Span,
                Content::Usage(Box::new(usage)),
                self.id_of_request(hex(record, "spanId")),
            ),
            _ => return Ok(None),
        };
        let trace = hex(record, "traceId");
        let (started, ended) = record
            .time("startTimeUnixNano")
            .zip(record.time("endTimeUnixNano"))
            .ok_or(Unreadable)?;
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
            whose: Affiliation { service: service.filter(|_| host.is_none()), ..record.whose() },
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
}

/// Libraries have many names for a request's operation. A span without any must at least name its model.
fn is_request(record: &Record) -> bool {
    match record.text(&["gen_ai.operation.name"]) {
        Some(operation) => !OF_AGENTS.iter().any(|it| operation.contains(it)),
        None => record.text(&["gen_ai.request.model", "gen_ai.response.model"]).is_some(),
    }
}

fn hex(record: &Record, field: &str) -> String {
    record.fields.string(field).unwrap_or_default().to_ascii_lowercase()
}

fn figure(record: &Record, names: &[&str]) -> Option<u64> {
    names.iter().find_map(|name| record.number(&[&format!("gen_ai.usage.{name}")]))
}

fn usage(record: &Record) -> Option<Usage> {
    let at = |names: &[&str]| figure(record, names);
    let tokens = ProviderUsage {
        input: at(&INPUT)?,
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
        output: at(&OUTPUT).unwrap_or(0),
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
