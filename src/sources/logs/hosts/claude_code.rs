//! Claude Code's logs. A reply has a row for each of its blocks, and each repeats the usage.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Read, time_of};
use crate::account::{ConversationKind, Key, SeenBy};
use crate::mcp::protocol::{Json, Members};
use crate::model::requests::{Item, Prompt};
use crate::model::usage::ProviderUsage;
use crate::plumbing::time::Timestamp;
use crate::sources::logs::lines::{Line, Lines};
use crate::sources::logs::session::Session;
use crate::sources::logs::transcript::{LoggedTurn, Transcript};
use crate::sources::prompt::{Offered, Preamble, Tokens};

/// A request refers to a shape, and a reply to a request, soon after it was logged.
const REMEMBERED: usize = 16;
/// Below a session's folder. It has the requests that are no turn of a conversation, compactions among them.
const MODEL_CALLS: &str = "subagents/model-calls/calls.jsonl.record";
/// From a compaction's reply to the row that marks it.
const TIME_TO_BOUNDARY: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
pub(in crate::sources::logs) struct Reader {
    transcript: Transcript,
    /// Early versions wrote their sub-agents' rows into the parent's log.
    inline_agent: Option<Transcript>,
    /// A shape is the tools and the system prompt of a request.
    shapes: IndexMap<Key, Arc<Preamble>>,
    requests: IndexMap<Key, Request>,
    /// The one that the transcript has.
    shape: Option<Key>,
    /// For each row that a prompt followed, how many calls had been made. A second prompt after the
    /// same row means that the user went back.
    branches: HashMap<Key, u64>,
    /// The tools that a search has found, less those whose definitions have been logged since.
    found: HashSet<String>,
    defined: HashSet<String>,
    /// Those definitions, which stand in for the tool list until a shape is logged.
    loaded: Offered,
    model_calls: ModelCalls,
}

#[derive(Serialize, Deserialize)]
struct Request {
    shape: Key,
    sent: Option<Timestamp>,
}

/// Pairs each answer in [`MODEL_CALLS`] with the model that an earlier row of the same purpose asked.
#[derive(Default, Serialize, Deserialize)]
struct ModelCalls(HashMap<String, String>);

struct ModelCall {
    purpose: String,
    model: String,
    turn: LoggedTurn,
}

impl Reader {
    pub(super) fn transcripts(&mut self) -> Vec<&mut Transcript> {
        [&mut self.transcript].into_iter().chain(&mut self.inline_agent).collect()
    }

    pub(super) fn read(
        &mut self,
        row: &Members,
        path: &Path,
        session: &mut Session,
    ) -> Option<Read> {
        let kind = row.string("type")?;
        if !matches!(
            kind.as_str(),
            "assistant" | "user" | "attachment" | "system" | "api-request" | "api-request-shape"
        ) {
            // A newer version may have another name for a reply.
            return row.get("message")?.get("usage").map(|_| Read::Reply);
        }
        self.identify(row, path);
        let is_of_agent = row.get("isSidechain").is_some_and(Json::is_true);
        if is_of_agent && self.transcript.kind == ConversationKind::Main {
            let mut agent = (self.inline_agent.take())
                .unwrap_or_else(|| self.transcript.beside("agents", ConversationKind::SubAgent));
            std::mem::swap(&mut self.transcript, &mut agent);
            let read = self.read_kind(&kind, row, path, session);
            self.inline_agent = Some(std::mem::replace(&mut self.transcript, agent));
            return read;
        }
        self.read_kind(&kind, row, path, session)
    }

    fn identify(&mut self, row: &Members, path: &Path) {
        if self.transcript.name.is_empty() {
            // A resumed log may open with rows of the session before, so the file's name is the surer one.
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let session = row.string("sessionId").unwrap_or_else(|| stem.to_string());
            match row.string("agentId").or_else(|| Some(stem.strip_prefix("agent-")?.to_owned())) {
                Some(_) if path.extension().is_some_and(|it| it == "record") => {
                    self.transcript.rename(&session, ConversationKind::Side);
                }
                Some(agent) => self
                    .transcript
                    .rename(&format!("{session}/{agent}"), ConversationKind::SubAgent),
                None if stem.len() == session.len() => {
                    self.transcript.rename(&stem, ConversationKind::Main)
                }
                None => self.transcript.rename(&session, ConversationKind::Main),
            }
        }
        if !self.transcript.has_folder() {
            row.string("cwd").iter().for_each(|folder| self.transcript.note_folder(folder));
        }
    }

    fn read_kind(
        &mut self,
        kind: &str,
        row: &Members,
        path: &Path,
        session: &mut Session,
    ) -> Option<Read> {
        match kind {
            "assistant" => return Some(self.read_reply(row, session).unwrap_or(Read::Reply)),
            "user" => self.read_user(row, session)?,
            "attachment" => self.read_attachment(row, session)?,
            "system" => self.read_system(row, path, session)?,
            "api-request" => {
                let request =
                    Request { shape: Key::of(&row.string("shapeHash")?), sent: time_of(row) };
                remember(&mut self.requests, Key::of(&row.string("id")?), request);
            }
            _ => {
                let shape = row.get("shape")?;
                let read = || {
                    Prompt::of_loaded_tools(
                        shape.get("system").as_ref(),
                        shape.get("tools").as_ref(),
                    )
                };
                let preamble = session.preamble(shape, &self.transcript.model, read);
                remember(&mut self.shapes, Key::of(&row.string("shapeHash")?), preamble);
            }
        }
        Some(Read::Understood)
    }

    fn read_reply(&mut self, row: &Members, session: &mut Session) -> Option<Read> {
        let message = row.get("message")?.members();
        let model = message.string("model").unwrap_or_default();
        // The host makes up such a reply to show an error.
        if model == "<synthetic>" {
            return Some(Read::Understood);
        }
        let figures = &message.get("usage")?.members();
        figures.get("input_tokens").filter(|it| it.is_number())?;
        let id = message.string("id").filter(|id| !id.is_empty()).or_else(|| row.string("uuid"))?;
        let is_copy =
            row.get("requestSessionId").is_some_and(|origin| Some(origin) != row.get("sessionId"));
        let turn = LoggedTurn {
            reply_id: Some(Key::of(&id)),
            seen_by: if is_copy { SeenBy::CopyInLog } else { SeenBy::Log },
            ..LoggedTurn::new(&id, ProviderUsage::of_anthropic(figures), time_of(row)?)
        };
        if let Some(request) =
            row.string("requestRef").and_then(|id| self.requests.get(&Key::of(&id)))
        {
            self.transcript.prompted_at = request.sent.max(self.transcript.prompted_at);
            if let Some(shape) =
                self.shapes.get(&request.shape).filter(|_| self.shape != Some(request.shape))
            {
                self.transcript.list(shape.offered.clone(), Some(shape.digests.clone()));
                self.shape = Some(request.shape);
            }
        }
        self.transcript.lacks_a_definition = self.shape.is_none() && !self.found.is_empty();
        (self.transcript.model, self.transcript.message) = (model, message_of(row));
        self.transcript.turn(turn, session);
        if let Some(content) = message.get("content").filter(|content| content.mentions("tool_use"))
        {
            self.transcript.add_calls(&Prompt::of_blocks(content).items, session);
            self.transcript.settle_calls();
        }
        self.read_advice(figures, &id, turn, session);
        Some(Read::Usage)
    }

    /// An advisor is another model, whose usage is not in the reply's own figures.
    fn read_advice(
        &self,
        figures: &Members,
        id: &str,
        of_reply: LoggedTurn,
        session: &mut Session,
    ) {
        let steps = figures.get("iterations").map(|steps| steps.elements()).unwrap_or_default();
        for (place, step) in steps.iter().enumerate() {
            if step.string("type").is_some_and(|kind| kind.starts_with("advisor")) {
                let turn = LoggedTurn::new(
                    &format!("{id}/{place}"),
                    ProviderUsage::of_anthropic(&step.members()),
                    of_reply.ended,
                );
                let model = step.string("model").unwrap_or_default();
                self.transcript.side_turn(
                    LoggedTurn { seen_by: of_reply.seen_by, ..turn },
                    &model,
                    session,
                );
            }
        }
    }

    /// `toolUseResult` is what the host kept, and `message` what the model was sent.
    fn read_user(&mut self, row: &Members, session: &mut Session) -> Option<()> {
        let content = row.get("message")?.get("content")?;
        (self.transcript.prompted_at, self.transcript.message) = (time_of(row), message_of(row));
        let blocks = content.elements().into_iter().map(|block| block.members());
        let results: Vec<_> =
            blocks.filter_map(|block| Some((block.string("tool_use_id")?, block))).collect();
        results.iter().for_each(|(id, block)| self.read_result(id, block, session));
        if results.is_empty() && row.get("isMeta").is_none_or(|it| !it.is_true()) {
            let parent = Key::of(&(&self.transcript.name, row.get("parentUuid")?));
            let made = *self.branches.entry(parent).or_insert(self.transcript.calls_made());
            if made < self.transcript.calls_made() {
                self.transcript.keep_calls(|call| call.number < made);
            }
        }
        Some(())
    }

    fn read_result(&mut self, id: &str, block: &Members, session: &mut Session) {
        if block.get("is_error").is_some_and(Json::is_true) {
            self.transcript.fail(id);
        }
        let Some(content) = block.get("content") else { return };
        let tokens = session.result(content, &self.transcript.model, || Item::of_content(content));
        self.transcript.answer(id, tokens);
        if content.is_array() && content.mentions("\"tool_reference\"") {
            let names = content.elements().into_iter().filter_map(|it| it.string("tool_name"));
            self.found
                .extend(names.filter(|it| it.starts_with("mcp__") && !self.defined.contains(it)));
        }
    }

    /// `opening` is how a request introduces these texts, so that they are found as the tap finds them.
    fn mention(&mut self, opening: &str, texts: &Json, session: &mut Session) {
        let read = || Prompt {
            items: vec![Item::text(format!(
                "{opening}{}",
                texts.elements().iter().filter_map(Json::as_string).collect::<Vec<_>>().join("\n")
            ))],
            ..Prompt::default()
        };
        self.transcript.mention(&session.preamble(texts, &self.transcript.model, read).offered);
    }

    fn read_attachment(&mut self, row: &Members, session: &mut Session) -> Option<()> {
        let attachment = row.get("attachment")?.members();
        match attachment.string("type")?.as_str() {
            "model" => self.transcript.model = attachment.get("identity")?.string("modelId")?,
            "deferred_tools_delta" => self.mention(
                "deferred tools are now available\n",
                attachment.get("addedNames")?,
                session,
            ),
            "mcp_instructions_delta" => {
                for block in attachment.get("addedBlocks")?.elements() {
                    self.mention("# MCP Server Instructions\n\n", &Json::array([&block]), session);
                }
            }
            "deferred_tools_record" if self.shapes.is_empty() => {
                let mut entries = attachment.get("entries")?.elements();
                entries.retain(|tool| {
                    tool.string("name").is_some_and(|name| self.defined.insert(name))
                });
                self.found.retain(|name| !self.defined.contains(name));
                let new = Json::array(&entries);
                let read = || Prompt::of_loaded_tools(None, Some(&new));
                self.loaded.add(&session.preamble(&new, &self.transcript.model, read).offered);
                self.transcript.list(self.loaded.clone(), None);
            }
            "model_call" => {
                // The conversation's own log books a compaction with its history, and then this gives way.
                let ModelCall { model, turn, .. } = self.model_calls.read(row)?;
                self.transcript.side_turn(
                    LoggedTurn { seen_by: SeenBy::CopyInLog, ..turn },
                    &model,
                    session,
                );
            }
            _ => {}
        }
        Some(())
    }

    fn read_system(&mut self, row: &Members, path: &Path, session: &mut Session) -> Option<()> {
        match row.string("subtype")?.as_str() {
            "compact_boundary" => {
                let is_fresh = self.transcript.prompted_at.is_some();
                if let Some(call) =
                    time_of(row).filter(|_| is_fresh).and_then(|it| compaction_before(it, path))
                {
                    self.transcript.model = call.model;
                    self.transcript.prompted_at = Some(call.turn.ended);
                    self.transcript.turn(call.turn, session);
                }
                let kept = row
                    .get("compactMetadata")
                    .and_then(|it| it.at(&["preservedMessages", "uuids"]));
                let kept: HashSet<_> =
                    kept.iter().flat_map(Json::elements).map(|id| Key::of(&id)).collect();
                self.transcript.compact(|call| kept.contains(&call.message));
            }
            "microcompact_boundary" => {
                let cleared = row
                    .get("microcompactMetadata")?
                    .get("compactedToolIds")?
                    .decode::<Vec<String>>()?;
                cleared.iter().for_each(|id| self.transcript.answer(id, Tokens::default()));
            }
            _ => {}
        }
        Some(())
    }
}

impl ModelCalls {
    /// `None` for any row but an answer.
    fn read(&mut self, row: &Members) -> Option<ModelCall> {
        let call = row.get("attachment")?.members();
        let purpose = call.string("source")?;
        if let Some(model) = call.get("sent").and_then(|sent| sent.string("model")) {
            self.0.insert(purpose.clone(), model);
        }
        let usage = ProviderUsage::of_anthropic(&call.get("came")?.get("usage")?.members());
        let turn = LoggedTurn::new(&row.string("uuid")?, usage, time_of(row)?);
        Some(ModelCall { model: self.0.get(&purpose).cloned().unwrap_or_default(), purpose, turn })
    }
}

/// The request that wrote the summary of a compaction which the log at `path` marks at `boundary`.
fn compaction_before(boundary: Timestamp, path: &Path) -> Option<ModelCall> {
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

fn message_of(row: &Members) -> Key {
    row.get("uuid").map(Key::of).unwrap_or_default()
}

fn remember<T>(recent: &mut IndexMap<Key, T>, key: Key, value: T) {
    recent.shift_remove(&key);
    if recent.len() == REMEMBERED {
        recent.shift_remove_index(0);
    }
    recent.insert(key, value);
}
