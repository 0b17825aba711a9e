//! [`Scribe`]: writes a conversation as Claude Code would log it with every tool listed.
//!
//! No model is asked. Each turn's usage is what the counting model predicts, cached as usual.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::account::Habits;
use crate::mcp::protocol::Json;
use crate::model::api::Api;
use crate::model::counting::{CountingModel, Endpoint};
use crate::model::requests::Prompt;
use crate::model::tokens::Tokenizer;
use crate::plumbing::time::Timestamp;
use crate::sources::prompt::PromptCounter;

const MODEL: &str = "claude-sonnet-4-5";

pub(super) struct Scribe {
    session: String,
    request: Value,
    rows: Vec<Value>,
    counter: PromptCounter,
    turns: u32,
    /// The tokens that the next turn can read from the cache.
    pub cached: u64,
}

pub(super) struct Call {
    /// As `server__tool`.
    pub name: String,
    pub arguments: Value,
    pub result: String,
}

/// As Claude Code sends a server's tool.
pub(super) fn definition(server: &str, tool: &Value) -> Value {
    let name = format!("mcp__{server}__{}", tool["name"].as_str().unwrap_or_default());
    json!({"name": name, "description": tool["description"], "input_schema": tool["inputSchema"]})
}

impl Scribe {
    pub(super) fn new(session: &str, definitions: Vec<Value>) -> Self {
        let request = json!({"tools": definitions, "messages": []});
        let rows = vec![
            json!({"type": "attachment", "sessionId": session, "attachment": {"type": "model", "identity": {"modelId": MODEL}}}),
            json!({"type": "api-request-shape", "sessionId": session, "shapeHash": "all", "shape": request}),
        ];
        let counter = PromptCounter::new(Tokenizer::default());
        Self { session: session.to_owned(), request, rows, counter, turns: 0, cached: 0 }
    }

    /// That of the next turn's call of this tool.
    pub(super) fn use_id(&self, name: &str) -> String {
        format!("{}-{}-{name}", self.session, self.turns + 1)
    }

    pub(super) fn turn(&mut self, at: Timestamp, calls: &[Call]) -> Result<()> {
        let (habits, model) = (Habits::default(), CountingModel::of(MODEL, Endpoint::Usual));
        let prompt = Prompt::read(Api::Anthropic, "", &Json::of(&self.request).members())
            .context("the demo's request is broken")?;
        let input = habits.host_prompt + self.counter.predicted(&prompt, &model) as u64;
        let asked = Value::from_iter(calls.iter().map(|it| json!({"type": "tool_use", "id": self.use_id(&it.name), "name": format!("mcp__{}", it.name), "input": it.arguments})));
        let answered = Value::from_iter(calls.iter().map(|it| json!({"type": "tool_result", "tool_use_id": self.use_id(&it.name), "content": it.result})));
        let usage = json!({"input_tokens": 0, "cache_read_input_tokens": self.cached, "cache_creation_input_tokens": input - self.cached, "output_tokens": habits.turn_output});
        (self.turns, self.cached) = (self.turns + 1, input);
        let (id, timestamp) = (
            format!("{}-{}", self.session, self.turns),
            humantime::format_rfc3339_micros(at.to_system_time()).to_string(),
        );
        self.rows.extend([
            json!({"type": "api-request", "id": id, "shapeHash": "all", "timestamp": timestamp}),
            json!({"type": "assistant", "requestRef": id, "timestamp": timestamp, "message": {"id": id, "model": MODEL, "usage": usage, "content": asked}}),
            json!({"type": "user", "timestamp": timestamp, "message": {"content": answered}}),
        ]);
        if let Some(messages) = self.request["messages"].as_array_mut() {
            messages.extend([
                json!({"role": "assistant", "content": asked}),
                json!({"role": "user", "content": answered}),
            ]);
        }
        Ok(())
    }

    pub(super) fn log(&self) -> String {
        self.rows.iter().map(|row| format!("{row}\n")).collect()
    }
}
