//! The requests that Claude Code makes beside a conversation's turns.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::account::ReplyFacts;
use crate::mcp::protocol::Members;
use crate::model::usage::ProviderUsage;
use crate::plumbing::time::Timestamp;
use crate::sources::logs::hosts::time_of;
use crate::sources::logs::lines::{Line, Lines};
use crate::sources::logs::transcript::LoggedTurn;

/// Below a session's folder. It has the requests that are no turn of a conversation, compactions among them.
const MODEL_CALLS: &str = "subagents/model-calls/calls.jsonl.record";
/// From a compaction's reply to the row that marks it.
const TIME_TO_BOUNDARY: std::time::Duration = std::time::Duration::from_secs(60);

/// Pairs each answer in [`MODEL_CALLS`] with the model that an earlier row of the same purpose asked.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ModelCalls(HashMap<String, String>);

pub(super) struct ModelCall {
    purpose: String,
    pub model: String,
    pub turn: LoggedTurn,
}

impl ModelCalls {
    /// `None` for any row but an answer.
    pub(super) fn read(&mut self, row: &Members) -> Option<ModelCall> {
        let call = row.get("attachment")?.members();
        let purpose = call.string("source")?;
        if let Some(model) = call.get("sent").and_then(|sent| sent.string("model")) {
            self.0.insert(purpose.clone(), model);
        }
        let figures = call.get("came")?.get("usage")?.members();
        let usage = ProviderUsage::of_anthropic(&figures);
        let turn = LoggedTurn {
            reply: ReplyFacts::of_usage(&figures),
            ..LoggedTurn::new(&row.string("uuid")?, usage, time_of(row)?)
        };
        Some(ModelCall { model: self.0.get(&purpose).cloned().unwrap_or_default(), purpose, turn })
    }
}

/// The request that wrote the summary of a compaction which the log at `path` marks at `boundary`.
pub(super) fn compaction_before(boundary: Timestamp, path: &Path) -> Option<ModelCall> {
    let of_agent =
        path.ancestors().find(|folder| folder.ends_with("subagents")).and_then(Path::parent);
    let record = of_agent.map_or_else(|| path.with_extension(""), Path::to_owned).join(MODEL_CALLS);
    let (mut lines, mut calls, mut latest) =
        (Lines::open(&record).ok()?, ModelCalls::default(), None);
    while let Ok(Some(line)) = lines.next() {
        let Line::Row(row) = line else { continue };
        let is_it = |call: &ModelCall| {
            call.purpose.contains("compact")
                && (boundary.minus(TIME_TO_BOUNDARY)..=boundary).contains(&call.turn.ended)
        };
        latest = calls.read(&row).filter(is_it).or(latest);
    }
    latest
}
