//! One of the demo's servers: a real MCP server over stdio, with invented data.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::setup::{self, DemoServer, Field, RecordKind};
use crate::mcp::protocol::{Json, RpcError, method};
use crate::transport::plain_server;

const MAX_ROWS: u64 = 5000;

pub fn serve(name: &str) -> Result<()> {
    let server =
        setup::server(name).with_context(|| format!("there is no demo server {name:?}"))?;
    let tools: Vec<_> = server.records.iter().flat_map(RecordKind::tools).collect();
    plain_server::serve(name, server.instructions.as_deref(), |request| {
        match request.method.as_str() {
            "tools/list" => Ok(json!({"tools": tools}).into()),
            method::CALL_TOOL => {
                let params: Value =
                    request.params.as_ref().and_then(Json::decode).unwrap_or_default();
                let data =
                    server.call(params["name"].as_str().unwrap_or_default(), &params["arguments"]);
                let data = data.ok_or_else(|| RpcError::invalid_params("Unknown tool"))?;
                Ok(json!({"content": [{"type": "text", "text": data.to_string()}]}).into())
            }
            other => Err(RpcError::method_not_found(other)),
        }
    })
}

impl DemoServer {
    /// `None` if it has no such tool.
    pub(super) fn call(&self, tool: &str, arguments: &Value) -> Option<Value> {
        let mut records = self.records.iter();
        Some(
            records
                .find(|record| record.tools().iter().any(|it| it["name"] == tool))?
                .call(tool, arguments),
        )
    }
}

impl RecordKind {
    fn call(&self, tool: &str, arguments: &Value) -> Value {
        if tool.starts_with("list_") || tool.starts_with("search_") {
            let rows = (0..arguments["limit"].as_u64().unwrap_or(25).min(MAX_ROWS))
                .map(|number| self.row(number, arguments));
            return json!({"items": rows.collect::<Vec<_>>(), "next_cursor": null});
        }
        let mut row = self.row(0, arguments);
        if let Some(id) = arguments.get("id") {
            row["id"] = id.clone();
        }
        row
    }

    /// The same on every run. A field that the arguments name has that value.
    fn row(&self, number: u64, arguments: &Value) -> Value {
        let mut row = json!({"id": format!("{}-{}", self.name, 1000 + number)});
        for (place, field) in (1..).zip(&self.fields) {
            let seed = ((number + 7) * (place + 3)).wrapping_mul(2_654_435_761) >> 7;
            row[field.name()] =
                arguments.get(field.name()).cloned().unwrap_or_else(|| field.sample(seed));
        }
        row
    }
}

impl Field {
    fn sample(&self, seed: u64) -> Value {
        match (self.choices(), self.name().rsplit_once('_')) {
            ([], _) if self.is_number() => json!(seed % 900 + 20),
            ([], Some((_, "on"))) => {
                json!(format!("2026-{:02}-{:02}", seed % 12 + 1, seed % 28 + 1))
            }
            ([], Some((other, "id"))) => json!(format!("{other}-{}", 1000 + seed % 200)),
            ([], _) => json!(format!("Sample entry {}", seed % 500)),
            (choices, _) => json!(choices[seed as usize % choices.len()]),
        }
    }
}
