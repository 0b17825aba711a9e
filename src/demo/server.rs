//! One of the demo's servers: a real MCP server over stdio, with invented data.

use std::io::{BufRead, Write};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::setup::{self, DemoServer, Field, Record};
use crate::protocol::{Message, Outcome, Request, Revision, RpcError, method};

const MAX_ROWS: u64 = 5000;

pub fn serve(name: &str) -> Result<()> {
    let server = setup::servers()
        .into_iter()
        .find(|server| server.name == name)
        .context("there is no such demo server")?;
    for line in std::io::stdin().lock().lines() {
        let reply = match Message::parse(&line?.into(), 64) {
            Ok(Message::Request(request)) => {
                Some(Message::response(request.id.clone(), server.answer(&request)))
            }
            Ok(_) => None,
            Err(malformed) => malformed.into_reply(),
        };
        reply.map_or(Ok(()), |reply| std::io::stdout().write_all(&reply.to_line()))?;
    }
    Ok(())
}

impl DemoServer {
    fn answer(&self, request: &Request) -> Outcome {
        let params: Value =
            request.params.as_ref().and_then(|params| params.decode()).unwrap_or_default();
        let result = match request.method.as_str() {
            method::INITIALIZE => {
                let revision =
                    Revision::negotiate(params["protocolVersion"].as_str().unwrap_or_default());
                let mut result = json!({
                    "protocolVersion": revision.name(),
                    "capabilities": {"tools": {"listChanged": true}},
                    "serverInfo": {"name": self.name, "version": env!("CARGO_PKG_VERSION")},
                });
                self.instructions.iter().for_each(|text| result["instructions"] = json!(text));
                result
            }
            method::PING => json!({}),
            "tools/list" => {
                json!({"tools": self.records.iter().flat_map(Record::tools).collect::<Vec<_>>()})
            }
            method::CALL_TOOL => {
                let record = self.records.iter().find(|record| {
                    record.tools().iter().any(|tool| tool["name"] == params["name"])
                });
                let record = record.ok_or_else(|| RpcError::invalid_params("Unknown tool"))?;
                let data =
                    record.call(params["name"].as_str().unwrap_or_default(), &params["arguments"]);
                json!({"content": [{"type": "text", "text": data.to_string()}]})
            }
            other => return Err(RpcError::method_not_found(other)),
        };
        Ok(result.into())
    }
}

impl Record {
    fn call(&self, tool: &str, arguments: &Value) -> Value {
        if tool.starts_with("list_") || tool.starts_with("search_") {
            let rows = (0..arguments["limit"].as_u64().unwrap_or(25).min(MAX_ROWS))
                .map(|number| self.row(number, arguments));
            return json!({"items": rows.collect::<Vec<_>>(), "next_cursor": null});
        }
        let mut row = self.row(0, arguments);
        arguments.get("id").into_iter().for_each(|id| row["id"] = id.clone());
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
