//! The model APIs, and what the path of a request tells.

use serde_json::{Value, json};

use crate::mcp::protocol::Json;
use crate::model::counting::Endpoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Messages, also behind Bedrock's Invoke, Vertex and Foundry.
    Anthropic,
    /// Bedrock's own.
    Converse,
    Responses,
    Chat,
    Gemini,
    /// Gemini's other API, which can hold the history.
    Interactions,
}

impl Api {
    /// An MCP definition as this API takes it.
    pub fn definition(self, tool: &Json) -> Value {
        let schema = tool
            .get("inputSchema")
            .and_then(|schema| schema.decode())
            .unwrap_or(json!({"type": "object"}));
        let mut sent = json!({"name": tool.string("name"), "description": tool.string("description").unwrap_or_default()});
        let key = match self {
            Self::Anthropic | Self::Converse => "input_schema",
            Self::Gemini => "parametersJsonSchema",
            Self::Responses | Self::Chat | Self::Interactions => "parameters",
        };
        sent[key] = schema;
        match self {
            Self::Chat => sent = json!({"type": "function", "function": sent}),
            Self::Responses => (sent["type"], sent["strict"]) = (json!("function"), json!(false)),
            Self::Interactions => sent["type"] = json!("function"),
            Self::Anthropic | Self::Converse | Self::Gemini => {}
        }
        sent
    }

    /// `None` for a request that is no turn, such as one that only counts tokens.
    pub fn of_path(path: &str) -> Option<Self> {
        let endings = [
            ("/messages", Self::Anthropic),
            ("/invoke", Self::Anthropic),
            ("/invoke-with-response-stream", Self::Anthropic),
            (":rawPredict", Self::Anthropic),
            (":streamRawPredict", Self::Anthropic),
            ("/converse", Self::Converse),
            ("/converse-stream", Self::Converse),
            ("/responses", Self::Responses),
            ("/responses/compact", Self::Responses),
            ("/chat/completions", Self::Chat),
            ("/interactions", Self::Interactions),
            (":generateContent", Self::Gemini),
            (":streamGenerateContent", Self::Gemini),
        ];
        let path = decoded(path.trim_end_matches('/'));
        let found = endings.into_iter().find(|(ending, _)| path.ends_with(ending));
        found.map(|(_, api)| api).filter(|_| !path.contains("/count-tokens:"))
    }

    /// Of a path that asks for a reply which was made in the background.
    pub fn of_retrieval(path: &str) -> Option<Self> {
        let api = Self::of_path(path.trim_end_matches('/').rsplit_once('/')?.0);
        api.filter(|api| api.has_background())
    }

    pub fn has_background(self) -> bool {
        matches!(self, Self::Responses | Self::Interactions)
    }

    pub fn endpoint(self, path: &str) -> Endpoint {
        match self {
            Self::Chat => Endpoint::ChatCompletions,
            Self::Gemini if path.contains("/publishers/") => Endpoint::Vertex,
            _ => Endpoint::Usual,
        }
    }

    /// The model that Bedrock, Vertex or the Gemini API is asked for, or Azure's deployment.
    pub(super) fn model_in(path: &str) -> Option<String> {
        let path = decoded(path.trim_end_matches('/'));
        let after = |word| Some(path.split_once(word)?.1);
        let model = (after("/model/").and_then(|rest| rest.rsplit_once('/')))
            .or_else(|| after("/models/")?.rsplit_once(':'))
            .or_else(|| after("/deployments/")?.split_once('/'));
        model.map(|(model, _)| model.to_owned())
    }
}

fn decoded(path: &str) -> std::borrow::Cow<'_, str> {
    percent_encoding::percent_decode_str(path).decode_utf8_lossy()
}
