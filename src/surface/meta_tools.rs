//! The definitions of the meta-tools. Every word here is paid for on every turn.

use serde_json::json;

use super::{Exposure, Offer, Tool, directory};
use crate::config::Mode;
use crate::protocol::Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetaTool {
    Search,
    Describe,
    Call,
    CallReadOnly,
}

impl MetaTool {
    pub const ALL: [Self; 4] = [Self::Search, Self::Describe, Self::Call, Self::CallReadOnly];

    pub fn name(self) -> &'static str {
        match self {
            Self::Search => "search_tools",
            Self::Describe => "describe_tools",
            Self::Call => "call_tool",
            Self::CallReadOnly => "call_readonly_tool",
        }
    }
}

/// None while every server is always-on.
pub(super) fn definitions(
    offers: &[Offer],
    modes: &[Mode],
    tools: &[Tool],
) -> Vec<(MetaTool, Json)> {
    if modes.iter().all(|mode| *mode == Mode::AlwaysOn) {
        return Vec::new();
    }
    let pages = directory::pages(offers, modes, tools, 3);
    let continued =
        |page: &String| if page.is_empty() { String::new() } else { format!(" More tools:{page}") };
    let naming = if offers.len() > 1 { ", named server__tool" } else { "" };
    let call = json!({"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": true}});
    let define = |tool: MetaTool, description: String, properties, required: &str| {
        let schema = json!({"type": "object", "properties": properties, "required": [required]});
        let annotations = json!({"readOnlyHint": tool != MetaTool::Call});
        (tool, json!({"name": tool.name(), "description": description, "inputSchema": schema, "annotations": annotations}).into())
    };
    let mut definitions = vec![
        define(
            MetaTool::Search,
            format!(
                "Find tools by what they do; returns signatures for call_tool. Tools{naming}:{}",
                pages[0]
            ),
            json!({"query": {"type": "string"}, "server": {"type": "string"}, "limit": {"type": "integer"}}),
            "query",
        ),
        define(
            MetaTool::Describe,
            format!(
                "Get tools' full schemas. A server's name lists its tools.{}",
                continued(&pages[1])
            ),
            json!({"names": {"type": "array", "items": {"type": "string"}}}),
            "names",
        ),
        define(
            MetaTool::Call,
            format!("Call a tool by name.{}", continued(&pages[2])),
            call.clone(),
            "name",
        ),
    ];
    if tools.iter().any(|tool| tool.exposure == Exposure::Deferred && tool.is_read_only) {
        definitions.push(define(
            MetaTool::CallReadOnly,
            "Like call_tool; prefer it for tools marked read-only.".to_owned(),
            call,
            "name",
        ));
    }
    definitions
}
