//! Claude Code's logs. A reply has a row for each of its blocks, and each repeats the usage.

mod attachments;
mod model_calls;
mod unlogged;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use model_calls::{ModelCall, ModelCalls, compaction_before};
use serde::{Deserialize, Serialize};
use unlogged::Spent;

use crate::account::{ConversationKind, Key, PartKind, ReplyFacts, SeenBy};
use crate::hosts::programs::{self, Program};
use crate::mcp::protocol::{Json, Members};
use crate::model::requests::{Author, Item, Prompt};
use crate::model::usage::ProviderUsage;
use crate::plumbing::time::Timestamp;
use crate::sources::logs::hosts::{Read, time_of};
use crate::sources::logs::session::Session;
use crate::sources::logs::transcript::{LoggedTurn, Transcript};
use crate::sources::prompt::{Naming, Offered, Preamble, Tokens};

/// A request refers to a shape, and a reply to a request, soon after it was logged.
const REMEMBERED: usize = 16;
/// So many sub-agents are followed at once in their parent's log.
const MOST_AGENTS: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub(in crate::sources::logs) struct Reader {
    transcript: Transcript,
    /// Earlier versions wrote their sub-agents' rows into the parent's log, some as rows of progress.
    agents: IndexMap<String, Transcript>,
    /// A shape is the tools and the system prompt of a request.
    shapes: IndexMap<Key, Arc<Preamble>>,
    requests: IndexMap<Key, Request>,
    /// The one that the transcript has.
    shape: Option<Key>,
    /// For each row that a prompt followed, that prompt and how long the transcript was. A second prompt after the
    /// same row means that the user went back.
    branches: HashMap<Key, (Key, u64)>,
    /// The tools that a search has found, less those whose definitions have been logged since.
    found: HashSet<String>,
    defined: HashSet<String>,
    /// Those definitions, which stand in for the tool list until a shape is logged.
    loaded: Offered,
    model_calls: ModelCalls,
    spent: Spent,
    /// By the id of its call, the skill that is being loaded.
    skills: IndexMap<Key, String>,
}

#[derive(Serialize, Deserialize)]
struct Request {
    shape: Key,
    sent: Option<Timestamp>,
}

impl Reader {
    pub(super) fn transcripts(&mut self) -> Vec<&mut Transcript> {
        [&mut self.transcript].into_iter().chain(self.agents.values_mut()).collect()
    }

    pub(super) fn read(
        &mut self,
        row: &Members,
        path: &Path,
        session: &mut Session,
    ) -> Option<Read> {
        let kind = row.string("type")?;
        match kind.as_str() {
            "progress" => return self.read_progress(row, path, session),
            "cost-state" => {
                return self
                    .spent
                    .book_gaps(row, path, &self.transcript, session)
                    .map(|()| Read::Understood);
            }
            _ => {}
        }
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
            return self.as_agent("agents", session, |reader, session| {
                reader.read_kind(&kind, row, path, session)
            });
        }
        self.read_kind(&kind, row, path, session)
    }

    fn as_agent<T>(
        &mut self,
        id: &str,
        session: &mut Session,
        read: impl FnOnce(&mut Self, &mut Session) -> T,
    ) -> T {
        let agent = self
            .agents
            .shift_remove(id)
            .unwrap_or_else(|| self.transcript.beside(id, ConversationKind::SubAgent));
        let main = std::mem::replace(&mut self.transcript, agent);
        let outcome = read(self, session);
        self.agents.insert(id.to_owned(), std::mem::replace(&mut self.transcript, main));
        if self.agents.len() > MOST_AGENTS
            && let Some((_, mut idlest)) = self.agents.shift_remove_index(0)
        {
            idlest.close(session);
        }
        outcome
    }

    /// Its turns give way to those in the sub-agent's own log, if there is one.
    fn read_progress(&mut self, row: &Members, path: &Path, session: &mut Session) -> Option<Read> {
        let progress = row.get("data")?.members();
        progress.string("type").filter(|kind| kind == "agent_progress")?;
        let inner = progress.get("message")?;
        let inner = inner
            .with("timestamp", &inner.get("timestamp").or(row.get("timestamp").cloned())?)
            .members();
        self.identify(row, path);
        self.as_agent(&progress.string("agentId")?, session, |reader, session| {
            match inner.string("type")?.as_str() {
                "assistant" => reader.read_reply(&inner, SeenBy::CopyInLog, session),
                _ => reader.read_user(&inner, session).map(|()| Read::Understood),
            }
        })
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
            "assistant" => {
                return Some(self.read_reply(row, SeenBy::Log, session).unwrap_or(Read::Reply));
            }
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

    fn read_reply(
        &mut self,
        row: &Members,
        seen_by: SeenBy,
        session: &mut Session,
    ) -> Option<Read> {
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
        let mut reply = ReplyFacts::of_usage(figures);
        message.get("diagnostics").iter().for_each(|it| reply.note_diagnostics(it));
        if row
            .string("requestedModel")
            .or_else(|| message.string("requestedModel"))
            .is_some_and(|it| is_regional(&it))
            && !model.contains("anthropic.")
        {
            reply.add_variant("regional");
        }
        let turn = LoggedTurn {
            reply,
            is_unfinished: message.get("stop_reason").is_some_and(Json::is_null),
            reply_id: Some(Key::of(&id)),
            seen_by: if is_copy { SeenBy::CopyInLog } else { seen_by },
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
        self.spent.add(&turn, &self.transcript.model);
        self.transcript.turn(turn.clone(), session);
        if let Some(content) = message.get("content") {
            let items = Prompt::of_blocks(content, Author::Model).items;
            self.transcript.say(Some(Key::of(&(&id, content))), &items, None, session);
            self.transcript.add_calls(&items, session);
            self.transcript.settle_calls();
            for item in &items {
                if let Item::Call { id, name, arguments } = item
                    && name == "Skill"
                {
                    let skill = match programs::of_call(name, arguments) {
                        Some(Program::Skills(mut names)) => names.pop(),
                        _ => None,
                    };
                    remember(&mut self.skills, Key::of(id), skill.unwrap_or_default());
                }
            }
        }
        for advisor in ProviderUsage::of_advisors(figures) {
            let advice = LoggedTurn {
                seen_by: turn.seen_by,
                reply: turn.reply.of_side_request(&advisor.model),
                ..LoggedTurn::new(&format!("{id}/{}", advisor.place), advisor.usage, turn.ended)
            };
            self.spent.add(&advice, &advisor.model);
            self.transcript.side_turn(advice, &advisor.model, session);
        }
        Some(Read::Usage)
    }

    /// `toolUseResult` is what the host kept, and `message` what the model was sent.
    fn read_user(&mut self, row: &Members, session: &mut Session) -> Option<()> {
        let content = row.get("message")?.get("content")?;
        (self.transcript.prompted_at, self.transcript.message) = (time_of(row), message_of(row));
        let blocks = content.elements().into_iter().map(|block| block.members());
        let results: Vec<_> =
            blocks.filter_map(|block| Some((block.string("tool_use_id")?, block))).collect();
        results.iter().for_each(|(id, block)| self.read_result(id, block, session));
        let is_meta = row.get("isMeta").is_some_and(Json::is_true);
        if let Some(parent) = row.get("parentUuid").filter(|_| results.is_empty() && !is_meta) {
            let earlier = self
                .branches
                .entry(Key::of(&(&self.transcript.name, parent)))
                .or_insert((self.transcript.message, self.transcript.length()));
            // A row that is only repeated is no second prompt.
            let (first_prompt, length) = *earlier;
            let is_repeated = row.get("uuid").is_some() && first_prompt == self.transcript.message;
            if !is_repeated && length < self.transcript.length() {
                self.transcript.keep(|it| it.number < length);
            }
        }
        let skill = row.string("sourceToolUseID").and_then(|id| self.skills.get(&Key::of(&id)));
        let plain = match skill {
            _ if row.get("isCompactSummary").is_some_and(Json::is_true) => {
                Some((PartKind::Summary, ""))
            }
            Some(skill) => Some((PartKind::Skill, skill.as_str())),
            None => is_meta.then_some((PartKind::Reminder, "")),
        };
        if results.len() < content.elements().len() || content.is_string() {
            self.transcript.say(
                row.get("uuid").map(Key::of),
                &Prompt::of_blocks(&content, Author::User).items,
                plain,
                session,
            );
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
            let names = Vec::from_iter(
                content.elements().into_iter().filter_map(|it| it.string("tool_name")),
            );
            // A search that loaded only the host's own tools has nothing to do with MCP.
            if !names.iter().any(|name| name.starts_with("mcp__")) {
                self.transcript.change(id, |call| {
                    call.seen.target = Arc::new(Naming::of_hosts_own(&call.seen.target.name))
                });
            }
            let names = names.into_iter();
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
        let kind = attachment.string("type")?;
        self.transcript.message = message_of(row);
        let name = attachments::reminder_name(&kind);
        self.transcript.say(
            row.get("uuid").map(Key::of),
            &attachments::texts(row, &kind),
            Some((PartKind::Reminder, name)),
            session,
        );
        match kind.as_str() {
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
                    self.transcript.ask_for_summary();
                    self.transcript.turn(call.turn, session);
                }
                let kept = row
                    .get("compactMetadata")
                    .and_then(|it| it.at(&["preservedMessages", "uuids"]));
                let kept: HashSet<_> =
                    kept.iter().flat_map(Json::elements).map(|id| Key::of(&id)).collect();
                self.transcript.compact(|it| kept.contains(&it.message));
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

/// Of Bedrock's ids, only the global ones have the maker's own price.
fn is_regional(model: &str) -> bool {
    model.contains("anthropic.") && !model.contains("global.")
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
