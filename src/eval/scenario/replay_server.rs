//! A server that lists a saved catalogue, and answers with a scenario's results.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::mcp::protocol::{Json, Outcome, Request, RpcError, meta, method};
use crate::tools::catalog::{Catalog, ListKind};
use crate::transport::plain_server;

/// The hidden subcommand that starts one.
pub const REPLAY_COMMAND: &str = "replay-server";
/// In `_meta`: the place of the user's turn that a call belongs to.
pub const TASK_KEY: &str = "ctxtax/task";

#[derive(Serialize, Deserialize)]
pub(super) struct Replay {
    instructions: Option<String>,
    tools: Json,
    answers: Vec<RecordedAnswer>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RecordedAnswer {
    pub task: usize,
    pub tool: String,
    pub arguments: Json,
    pub result: Json,
}

impl Replay {
    pub(super) fn new(catalog: &Catalog, answers: Vec<RecordedAnswer>) -> Self {
        let tools = Json::array(catalog.items(ListKind::Tools).iter().map(|tool| &tool.raw));
        Self { instructions: catalog.identity.instructions(), tools, answers }
    }

    /// The closest of that tool's answers. Equal calls get theirs in order.
    fn answer(&self, request: &Request, times_given: &mut [usize]) -> Outcome {
        let params: Value = request.params.as_ref().and_then(Json::decode).unwrap_or_default();
        match request.method.as_str() {
            "tools/list" => Ok(Json::object([("tools", self.tools.clone())])),
            method::CALL_TOOL => {
                let of_tool = self
                    .answers
                    .iter()
                    .enumerate()
                    .filter(|(_, answer)| params["name"] == answer.tool);
                let distance = |(place, answer): &(usize, &RecordedAnswer)| {
                    let has_other_arguments =
                        answer.arguments.decode::<Value>().as_ref() != params.get("arguments");
                    (
                        has_other_arguments,
                        params[meta::KEY][TASK_KEY] != answer.task,
                        times_given[*place],
                    )
                };
                let Some((place, answer)) = of_tool.min_by_key(distance) else {
                    return Ok(json!({"content": [{"type": "text", "text": "The scenario has no result for this tool."}], "isError": true}).into());
                };
                times_given[place] += 1;
                Ok(answer.result.clone())
            }
            other => Err(RpcError::method_not_found(other)),
        }
    }
}

pub fn serve(path: &Path) -> Result<()> {
    let script: Replay = serde_json::from_slice(&std::fs::read(path)?)?;
    let mut times_given = vec![0; script.answers.len()];
    plain_server::serve("replay", script.instructions.as_deref(), |request| {
        script.answer(request, &mut times_given)
    })
}
