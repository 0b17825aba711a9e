//! What gateways and telemetry report.

use std::io::Write;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde_json::{Value, json};

use super::each;

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(bytes.as_ref()).unwrap();
    packed.finish().unwrap()
}

pub fn shuffled<T>(mut all: Vec<T>) -> Vec<T> {
    all.shuffle(&mut rand::rngs::SmallRng::seed_from_u64(31));
    all
}

/// Those that the samples' `expected.json` has, from a report.
pub fn totals(report: &Value) -> Value {
    let turns = || each(&report["conversations"]).flat_map(|it| each(&it["turns"]));
    let sum = |key: &str| turns().map(|turn| turn["usage"][key].as_u64().unwrap()).sum::<u64>();
    json!({
        "conversations": each(&report["conversations"]).len(), "turns": report["turns"],
        "input": sum("input"), "cache_read": sum("cache_read"), "output": sum("output"),
    })
}

/// One of LiteLLM's payloads. Each turn of a conversation but the first has one more call of `fs__read`.
pub fn payload(conversation: &str, turn: u64) -> Value {
    let call = |number: u64| json!({"role": "assistant", "tool_calls": [{"id": format!("{conversation}-{number}"), "type": "function", "function": {"name": "fs__read", "arguments": "{\"key\": \"hunter2\"}"}}]});
    let mut messages = vec![
        json!({"role": "system", "content": "Help."}),
        json!({"role": "user", "content": "Go."}),
    ];
    for number in 0..turn {
        messages.extend([call(number), json!({"role": "tool", "tool_call_id": format!("{conversation}-{number}"), "content": "hunter2 ".repeat(100)})]);
    }
    let tools = ["fs__read", "own_tool"].map(|name| json!({"type": "function", "function": {"name": name, "description": "Does it.", "parameters": {"type": "object"}}}));
    let (input, started) = (70 + 225 * turn, 1_780_000_000 + 5 * turn);
    json!({
        "id": format!("chatcmpl-{conversation}-{turn}"), "call_type": "acompletion", "status": "success", "session_id": "",
        "startTime": started, "endTime": started + 1, "model": "openai/gpt-5", "model_group": "support-default",
        "prompt_tokens": input, "completion_tokens": 20, "response_cost": 0.25,
        "metadata": {"user_api_key_user_id": "dee", "user_api_key_team_alias": "support", "user_api_key_alias": "helpdesk"},
        "messages": messages, "model_parameters": {"tools": tools},
        "response": {"choices": [{"message": call(turn)}], "usage": {"prompt_tokens": input, "completion_tokens": 20}},
    })
}

pub fn attributes(all: &Value) -> Value {
    let value = |it: &Value| match it {
        Value::Number(number) => json!({"intValue": number.to_string()}),
        other => json!({"stringValue": other}),
    };
    all.as_object()
        .unwrap()
        .iter()
        .map(|(key, it)| json!({"key": key, "value": value(it)}))
        .collect()
}

/// An export of Claude Code's events, each given by its attributes.
pub fn export(events: &[Value]) -> Value {
    let records = Vec::from_iter(events.iter().map(|it| json!({"attributes": attributes(it)})));
    let resource = attributes(
        &json!({"service.name": "claude-code", "team": "green", "user.email": "eve@example.com"}),
    );
    json!({"resourceLogs": [{"resource": {"attributes": resource}, "scopeLogs": [{"logRecords": records}]}]})
}

pub fn api_request(session: &str, time: &str, input: u64) -> Value {
    json!({"event.name": "api_request", "event.timestamp": time, "session.id": session, "model": "claude-sonnet-4-6", "input_tokens": input, "output_tokens": 50})
}
