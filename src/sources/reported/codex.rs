//! Codex's events.

use super::otlp::Record;
use super::report::{Belonging, Call, Content, Reading, Report, Size, Unreadable, Usage};
use crate::account::{CallIdentity, Key, ReplyFacts, ReportKind};
use crate::hosts::files::HostKind;
use crate::hosts::programs;
use crate::model::usage::ProviderUsage;
use crate::sources::prompt::Naming;

/// How the id begins of a call that a script makes. The model sees only the script's output.
const IN_SCRIPT: &str = "exec-";

/// `None` for another host's record.
pub(super) fn event_of(record: &Record) -> Option<String> {
    Some(record.text(&["event.name"])?.strip_prefix("codex.")?.to_owned())
}

pub(super) fn read(event: &str, record: &Record) -> Reading {
    let call_id = record.text(&["call_id"]).unwrap_or_default();
    let input = record.number(&["input_token_count"]);
    let (kind, content) = match (event, input) {
        ("sse_event" | "websocket_event", Some(input)) => {
            (ReportKind::Event, Content::Usage(Box::new(usage(input, record))))
        }
        ("tool_result", _) if !call_id.starts_with(IN_SCRIPT) => {
            (ReportKind::Fragment, Content::Call(call(&call_id, record)))
        }
        ("user_prompt", _) => (
            ReportKind::Fragment,
            Content::Prompt(Size::Bytes(record.number(&["prompt_length"]).unwrap_or(0))),
        ),
        _ => return Ok(None),
    };
    let (at, thread) =
        record.happened().zip(record.text(&["conversation.id"])).ok_or(Unreadable)?;
    Ok(Some(Report {
        system: HostKind::Codex.name(),
        id: Key::of(&(&thread, at, input, call_id)),
        kind,
        host: HostKind::Codex.name().to_owned(),
        whose: record.whose(),
        conversation: Belonging::session(&thread, None),
        started: at,
        ended: at,
        content,
    }))
}

fn usage(input: u64, record: &Record) -> Usage {
    let at = |key| record.number(&[key]).unwrap_or(0);
    let tokens = ProviderUsage {
        input,
        cache_read: at("cached_token_count"),
        cache_write: at("cache_write_token_count"),
        cache_write_1h: 0,
        output: at("output_token_count"),
    };
    let mut facts = ReplyFacts { thinking: at("reasoning_token_count"), ..ReplyFacts::default() };
    facts.add_variant(&record.text(&["service_tier"]).unwrap_or_default());
    Usage { model: record.text(&["model"]).unwrap_or_default(), tokens, facts, ..Usage::default() }
}

fn call(id: &str, record: &Record) -> Call {
    let [name, arguments, output] =
        ["tool_name", "arguments", "output"].map(|key| record.text(&[key]).unwrap_or_default());
    let target = match record.text(&["mcp_server"]).filter(|_| !name.starts_with("mcp__")) {
        Some(server) => Naming::of_named_call(&server, &name, &arguments),
        None => Naming::of_host(HostKind::Codex).of_call(&name, &arguments),
    };
    Call {
        target,
        identity: CallIdentity { use_id: Some(Key::of(id)), arguments: None },
        program: programs::of_call(&name, &arguments),
        arguments: Size::Text(arguments),
        result: if record.is("output_truncated", "false") {
            Size::Text(output)
        } else {
            Size::Cut(output)
        },
        failed: record.is("success", "false"),
    }
}
