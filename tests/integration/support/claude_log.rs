//! Rows as Claude Code logs them.

use serde_json::{Value, json};

pub const LOG: &str = ".claude/projects/-work-shop/c1.jsonl";

/// So many seconds after noon on a day in the past.
pub fn time(seconds: u64) -> String {
    format!("2026-06-01T{}:{:02}:{:02}.000Z", 12 + seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// A tool list, and a request that sends it.
pub fn request(tools: &[Value]) -> [Value; 2] {
    [
        json!({"type": "api-request-shape", "sessionId": "c1", "shapeHash": "s", "shape": {"tools": tools}}),
        json!({"type": "api-request", "sessionId": "c1", "id": "r", "shapeHash": "s"}),
    ]
}

/// Turn `number`, which has 20,000 tokens of input for each turn so far, and may call a tool.
pub fn reply(number: u64, tool: Option<&str>) -> Value {
    let call = tool.map(|name| json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": name, "input": {"n": number}}));
    let usage = json!({"input_tokens": 20_000 * number, "output_tokens": 10});
    json!({
        "type": "assistant", "sessionId": "c1", "cwd": "/srv/shop", "requestRef": "r", "uuid": format!("a{number}"), "timestamp": time(number),
        "message": {"id": format!("msg_{number}"), "model": "claude-sonnet-4-6", "usage": usage, "content": Vec::from_iter(call)},
    })
}

/// Of `words` tokens.
pub fn result(number: u64, words: usize) -> Value {
    let block = json!({"type": "tool_result", "tool_use_id": format!("toolu_{number}"), "content": " secret".repeat(words)});
    json!({"type": "user", "sessionId": "c1", "timestamp": time(number), "message": {"content": [block]}, "toolUseResult": "not sent"})
}

/// A cached conversation that grows by a shell's result on each turn, and ends `days_ago`.
pub fn growing(session: &str, turns: u64, growth: u64, days_ago: u64) -> String {
    let rows = (0..turns).flat_map(|turn| {
        let ago = std::time::Duration::from_secs(days_ago * 86_400 + (turns - turn) * 2);
        let (id, time) = (format!("{session}-{turn}"), humantime::format_rfc3339(std::time::SystemTime::now() - ago).to_string());
        let (read, written) = if turn == 0 { (0, 20_000) } else { (20_000 + (turn - 1) * growth, growth) };
        let usage = json!({"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": written, "output_tokens": 50});
        let call = json!({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": "make"}});
        let result = json!({"type": "tool_result", "tool_use_id": id, "content": " word".repeat(growth as usize * 3 / 4)});
        [
            json!({"type": "assistant", "sessionId": session, "timestamp": time, "message": {"id": id, "model": "claude-sonnet-4-6", "usage": usage, "content": [call]}}),
            json!({"type": "user", "sessionId": session, "timestamp": time, "message": {"content": [result]}}),
        ]
    });
    lines(&Vec::from_iter(rows))
}
