//! Claude Code's events.

use super::otlp::Record;
use super::report::{Belonging, Call, Content, Reading, Report, Size, Unreadable, Usage};
use crate::account::{CallIdentity, Key, ReplyFacts, ReportKind};
use crate::hosts::files::HostKind;
use crate::hosts::programs;
use crate::model::usage::ProviderUsage;
use crate::sources::prompt::{Naming, UNKNOWN};

/// How the `query_source` of a request begins that has the conversation's history.
const OF_CONVERSATION: [&str; 4] = ["sdk", "repl_main_thread", "main", "compact"];

/// The name of every MCP tool, whose own is told apart or not at all.
const MASKED: &str = "mcp_tool";

/// `None` for another host's record.
pub(super) fn event_of(record: &Record) -> Option<String> {
    let in_body = record.fields.get("body").and_then(|it| it.string("stringValue"));
    let in_body = in_body.and_then(|it| Some(it.strip_prefix("claude_code.")?.to_owned()));
    let is_its = || record.text(&["service.name"]).is_some_and(|it| it.starts_with("claude-code"));
    in_body.or_else(|| {
        Some(
            record
                .text(&["event.name"])
                .filter(|_| is_its())?
                .trim_start_matches("claude_code.")
                .to_owned(),
        )
    })
}

pub(super) fn read(event: &str, record: &Record) -> Reading {
    let (kind, content) = match event {
        "api_request" => {
            (ReportKind::Event, Content::Usage(Box::new(usage(record).ok_or(Unreadable)?)))
        }
        "tool_result" => (ReportKind::Fragment, Content::Call(call(record))),
        "user_prompt" => (
            ReportKind::Fragment,
            Content::Prompt(Size::Bytes(record.number(&["prompt_length"]).unwrap_or(0))),
        ),
        _ => return Ok(None),
    };
    let ended = record.happened().ok_or(Unreadable)?;
    let took = record.number(&["duration_ms"]).filter(|_| kind == ReportKind::Event).unwrap_or(0);
    let [session, sequence, use_id] =
        ["session.id", "event.sequence", "tool_use_id"].map(|key| record.text(&[key]));
    let purpose = record.text(&["query_source"]).unwrap_or_default();
    let agent = record
        .text(&["agent_id", "agent.id"])
        .or_else(|| purpose.starts_with("agent").then(|| purpose.clone()));
    let conversation = match &session {
        Some(id) => Belonging::session(id, agent.as_deref()),
        None => Belonging::unnamed(Key::of(&record.text(&["prompt.id"]))),
    };
    let is_side = agent.is_none()
        && !purpose.is_empty()
        && !OF_CONVERSATION.iter().any(|it| purpose.starts_with(it));
    Ok(Some(Report {
        system: HostKind::ClaudeCode.name(),
        // A resumed session numbers its events from the start again.
        id: Key::of(&(session, event, ended, sequence, use_id)),
        kind,
        host: HostKind::ClaudeCode.name().to_owned(),
        whose: record.whose(),
        conversation: if is_side { conversation.side() } else { conversation },
        started: ended.minus(std::time::Duration::from_millis(took)),
        ended,
        content,
    }))
}

fn usage(record: &Record) -> Option<Usage> {
    let at = |key| record.number(&[key]).unwrap_or(0);
    let (cache_read, cache_write) = (at("cache_read_tokens"), at("cache_creation_tokens"));
    let tokens = ProviderUsage {
        input: record.number(&["input_tokens"])? + cache_read + cache_write,
        cache_read,
        cache_write,
        cache_write_1h: at("cache_creation_1h_tokens").min(cache_write),
        output: at("output_tokens"),
    };
    let mut facts = ReplyFacts::default();
    for key in ["speed", "service_tier", "inference_geo"] {
        facts.add_variant(&record.text(&[key]).unwrap_or_default());
    }
    facts.add_searches(at("web_search_requests"));
    Some(Usage {
        model: record.text(&["model"]).unwrap_or_default(),
        tokens,
        facts,
        ..Usage::default()
    })
}

fn call(record: &Record) -> Call {
    let [name, input] =
        ["tool_name", "tool_input"].map(|key| record.text(&[key]).unwrap_or_default());
    let detail = |key| record.json("tool_parameters")?.string(key);
    let target = match detail("mcp_server_name").zip(detail("mcp_tool_name")) {
        Some((server, tool)) => Naming::of_named_call(&server, &tool, &input),
        None if name == MASKED => Naming::of_named_call(UNKNOWN, MASKED, ""),
        None => Naming::of_host(HostKind::ClaudeCode).of_call(&name, &input),
    };
    Call {
        identity: CallIdentity {
            use_id: record.text(&["tool_use_id"]).as_deref().map(Key::of),
            arguments: None,
        },
        target,
        program: programs::of_call(&name, &input),
        arguments: Size::Bytes(
            record.number(&["tool_input_size_bytes"]).unwrap_or(input.len() as u64),
        ),
        result: record
            .number(&["tool_result_size_bytes"])
            .map_or(Size::Cut(String::new()), Size::Bytes),
        failed: record.is("success", "false"),
    }
}
