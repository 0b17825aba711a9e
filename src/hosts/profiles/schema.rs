//! How hosts rewrite an input schema.

use serde_json::{Map, Value, json};

use crate::mcp::protocol::Json;
use crate::mcp::schema::compacted;

/// Codex drops the descriptions of a schema that is larger than this once it is stripped.
const CODEX_LARGEST_SCHEMA: usize = 5000;
const STRUCTURE: [&str; 9] =
    ["type", "description", "properties", "required", "items", "enum", "anyOf", "oneOf", "allOf"];
/// What Gemini CLI adds to every tool has this many tokens. The words are its own, and only their cost matters.
const WAIT_PARAMETER: (&str, usize) = ("wait_for_previous", 43);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Dialect {
    Unchanged,
    Codex,
    GeminiCli,
    /// With the Anthropic and Chat Completions APIs.
    OpenCode,
    OpenCodeResponses,
    OpenCodeGemini,
}

impl Dialect {
    pub(super) fn rewrite(self, schema: &Json) -> Option<Json> {
        let pruned =
            || compacted(&Json::object([("inputSchema", schema.clone())])).get("inputSchema");
        let start = if self == Self::Codex { pruned()? } else { schema.clone() };
        let Some(mut root @ Value::Object(_)) = start.decode().filter(|_| self != Self::Unchanged)
        else {
            return Some(start);
        };
        if !root["properties"].is_object() {
            root["properties"] = json!({});
        }
        if matches!(self, Self::OpenCode | Self::OpenCodeResponses) {
            root["additionalProperties"] = json!(false);
        }
        each_schema(&mut root, &|schema| self.rewrite_one(schema));
        match self {
            Self::Codex if root.to_string().len() > CODEX_LARGEST_SCHEMA => {
                each_schema(&mut root, &|schema| drop(schema.shift_remove("description")));
            }
            Self::GeminiCli => {
                let (name, tokens) = WAIT_PARAMETER;
                root["properties"][name] =
                    json!({"type": "boolean", "description": " wait".repeat(tokens)});
            }
            Self::OpenCodeGemini if root["properties"] == json!({}) => return None,
            _ => {}
        }
        Some(root.into())
    }

    fn rewrite_one(self, schema: &mut Map<String, Value>) {
        let others: &[&str] = match self {
            Self::Codex => &["additionalProperties", "$defs", "definitions", "$ref", "minItems"],
            Self::OpenCodeResponses => &["additionalProperties", "$defs", "definitions", "$ref"],
            Self::OpenCodeGemini => &["format", "minLength"],
            _ => return,
        };
        if let Some(only) = schema.shift_remove("const") {
            schema.insert("enum".to_owned(), json!([only]));
        }
        schema.retain(|keyword, _| STRUCTURE.iter().chain(others).any(|kept| kept == keyword));
    }
}

fn each_schema(schema: &mut Value, change: &dyn Fn(&mut Map<String, Value>)) {
    match schema {
        Value::Array(alternatives) => {
            alternatives.iter_mut().for_each(|it| each_schema(it, change))
        }
        Value::Object(keywords) => {
            change(keywords);
            for (keyword, value) in keywords {
                match (keyword.as_str(), value) {
                    ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                        named.values_mut().for_each(|it| each_schema(it, change));
                    }
                    ("items" | "additionalProperties" | "anyOf" | "oneOf" | "allOf", inner) => {
                        each_schema(inner, change)
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}
