//! A log for the demo's audit, as Claude Code would write it with every tool listed.
//!
//! No model is asked. Each turn's usage is what the counting model predicts, cached as usual.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{conversation, setup};
use crate::account::counting::{CountingModel, Endpoint};
use crate::account::{Habits, Timestamp};
use crate::ledger::report::{Report, Selection};
use crate::ledger::store::{Ledger, Place};
use crate::logs::{Found, Import};
use crate::mcp::protocol::Json;
use crate::mcp::tokens::Tokenizer;
use crate::prompt::{Api, Prompt, PromptCounter};
use crate::settings::host_files::Environment;

const MODEL: &str = "claude-sonnet-4-5";
const MINUTE: Duration = Duration::from_secs(60);
/// Before this turn the user is away for longer than the cache lasts.
const TURN_AFTER_PAUSE: u32 = 6;

/// Imports the log, and gives its turns with the time that they span.
pub fn imported(tokenizer: Tokenizer) -> Result<(Report, std::ops::Range<Timestamp>)> {
    let (folder, now) = (tempfile::tempdir()?, Timestamp::now());
    let (log, since) = (folder.path().join("late-deliveries.jsonl"), now.minus(MINUTE * 60));
    write(&log, since)?;
    let mut ledger = Ledger::create(&Place::File(folder.path().join("ledger.sqlite")))?;
    Import::new(tokenizer, &Environment::default()).run(&Found::named(&[log])?, &mut ledger)?;
    let selection =
        Selection { period: Some(since..now), tokenizer: Some(tokenizer), ..Selection::default() };
    Ok((Report::read(&mut ledger, &selection)?, since..now))
}

fn write(path: &Path, mut time: Timestamp) -> Result<()> {
    let (servers, calls, habits) = (setup::servers(), conversation(), Habits::default());
    let tools = servers.iter().flat_map(|server| {
        let all = server.records.iter().flat_map(setup::RecordKind::tools);
        let enabled = all.filter(|tool| !server.disabled_tools.iter().any(|name| tool["name"] == *name));
        enabled.map(|tool| {
            let name = format!("mcp__{}__{}", server.name, tool["name"].as_str().unwrap_or_default());
            json!({"name": name, "description": tool["description"], "input_schema": tool["inputSchema"]})
        })
    });
    let mut request = json!({"tools": Value::from_iter(tools), "messages": []});
    let mut rows = vec![
        json!({"type": "api-request-shape", "sessionId": "late-deliveries", "shapeHash": "all", "shape": request}),
    ];
    let (mut counter, model, mut cached) =
        (PromptCounter::new(Tokenizer::default()), CountingModel::of(MODEL, Endpoint::Usual), 0);
    rows.insert(0, json!({"type": "attachment", "sessionId": "late-deliveries", "attachment": {"type": "model", "identity": {"modelId": MODEL}}}));
    let mut messages = Vec::new();
    for turn in 1..=calls[calls.len() - 1].0 + 1 {
        (time, cached) = if turn == TURN_AFTER_PAUSE {
            (time.plus(MINUTE * 20), 0)
        } else {
            (time.plus(MINUTE), cached)
        };
        let prompt = Prompt::read(Api::Anthropic, "", &Json::of(&request).members())
            .context("the demo's request is broken")?;
        let input = habits.host_prompt + counter.predicted(&prompt, &model) as u64;
        let (mut asked, mut answered) = (Vec::new(), Vec::new());
        for (_, name, arguments) in calls.iter().filter(|(of, ..)| *of == turn) {
            let (server, tool) =
                name.split_once("__").context("the demo's call names no server")?;
            let data = setup::server(server)
                .and_then(|it| it.call(tool, arguments))
                .context("the demo has no such tool")?;
            asked.push(json!({"type": "tool_use", "id": name, "name": format!("mcp__{name}"), "input": arguments}));
            answered.push(
                json!({"type": "tool_result", "tool_use_id": name, "content": data.to_string()}),
            );
        }
        let usage = json!({"input_tokens": 0, "cache_read_input_tokens": cached, "cache_creation_input_tokens": input - cached, "output_tokens": habits.turn_output});
        let (id, timestamp) = (turn.to_string(), time.to_rfc3339());
        rows.extend([
            json!({"type": "api-request", "id": id, "shapeHash": "all", "timestamp": timestamp}),
            json!({"type": "assistant", "requestRef": id, "timestamp": timestamp, "message": {"id": id, "model": MODEL, "usage": usage, "content": asked}}),
            json!({"type": "user", "timestamp": timestamp, "message": {"content": answered}}),
        ]);
        messages.extend([
            json!({"role": "assistant", "content": asked}),
            json!({"role": "user", "content": answered}),
        ]);
        (request["messages"], cached) = (json!(messages), input);
    }
    Ok(std::fs::write(path, String::from_iter(rows.iter().map(|row| format!("{row}\n"))))?)
}
