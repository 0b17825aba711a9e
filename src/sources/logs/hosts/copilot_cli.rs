//! Copilot CLI's events. A turn's usage comes first, then its reply, and then its results.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Read, time_of};
use crate::account::{ConversationKind, Key, PartKind};
use crate::hosts::files::HostKind;
use crate::hosts::sections;
use crate::mcp::protocol::{Json, Members};
use crate::model::requests::{Author, Item};
use crate::model::usage::ProviderUsage;
use crate::sources::logs::session::Session;
use crate::sources::logs::transcript::{LoggedTurn, Transcript};
use crate::sources::prompt::{self, Naming};

/// Stands for the message of a skill's body, which outlasts a compaction.
const OF_SKILL: Key = Key(1);

#[derive(Default, Serialize, Deserialize)]
pub(in crate::sources::logs) struct Reader {
    main: Transcript,
    /// Their events stand among their parent's.
    agents: IndexMap<String, Transcript>,
}

impl Reader {
    /// A session's folder has its id for a name.
    pub(super) fn new(path: &Path) -> Self {
        let mut reader = Self::default();
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
        reader.main.rename(&folder.to_string_lossy(), ConversationKind::Main);
        reader
    }

    pub(super) fn transcripts(&mut self) -> Vec<&mut Transcript> {
        [&mut self.main].into_iter().chain(self.agents.values_mut()).collect()
    }

    pub(super) fn read(&mut self, row: &Members, session: &mut Session) -> Option<Read> {
        let (kind, data) = (row.string("type")?, row.get("data")?.members());
        let usage = data.get("usage").map(Json::members).unwrap_or_default();
        let agent = [row, &data, &usage]
            .iter()
            .find_map(|it| it.string("agentId").or_else(|| it.string("parentToolCallId")));
        let transcript = match agent {
            Some(id) => self
                .agents
                .entry(id)
                .or_insert_with_key(|id| self.main.beside(id, ConversationKind::SubAgent)),
            None => &mut self.main,
        };
        transcript.message = Key::default();
        let text = |key, by| {
            Vec::from_iter(
                data.string(key).filter(|it| !it.is_empty()).map(|text| Item::Text { text, by }),
            )
        };
        match kind.as_str() {
            "session.start" => {
                transcript.model = data.string("selectedModel").unwrap_or_default();
                transcript.rename(&data.string("sessionId")?, ConversationKind::Main);
                transcript.note_folder(&data.get("context")?.string("cwd")?);
            }
            "system.message" => {
                let system = (PartKind::System, HostKind::CopilotCli.name());
                transcript.say(
                    Some(Key::of("system")),
                    &text("content", Author::Host),
                    Some(system),
                    session,
                );
            }
            "hook.end" => {
                let (event, added) = (
                    sections::name_in(&data.string("hookType")?)?,
                    data.get("output")?.string("additionalContext")?,
                );
                // A session's start is told anew when it is resumed, and replaces what it told before.
                let id = (event == "sessionStart").then(|| Key::of(&event));
                transcript.say(id, &[Item::text(added)], Some((PartKind::Hook, &event)), session);
            }
            "user.message" => {
                let key = if data.present("transformedContent").is_some() {
                    "transformedContent"
                } else {
                    "content"
                };
                transcript.say(None, &text(key, Author::User), None, session);
                transcript.prompted_at = time_of(row);
            }
            "skill.invoked" => {
                let name = sections::name_in(&data.string("name")?).unwrap_or_default();
                transcript.message = OF_SKILL;
                transcript.say(
                    None,
                    &text("content", Author::User),
                    Some((PartKind::Skill, &name)),
                    session,
                );
            }
            "session.usage_record" => return book(transcript, row, &usage, session),
            "assistant.message" => {
                data.get("toolRequests")
                    .iter()
                    .flat_map(|all| all.elements())
                    .for_each(|it| _ = add_call(transcript, &it.members(), session));
                let said = Vec::from_iter(
                    text("reasoningText", Author::Thinking)
                        .into_iter()
                        .chain(text("content", Author::Model)),
                );
                transcript.say(None, &said, None, session);
                transcript.settle_calls();
                return Some(Read::Reply);
            }
            "tool.execution_start" => name_call(transcript, &data)?,
            "tool.execution_complete" => {
                let id = data.string("toolCallId")?;
                transcript.prompted_at = time_of(row);
                if data.get("success").is_some_and(|it| !it.is_true()) {
                    transcript.fail(&id);
                }
                let content = data
                    .get("result")
                    .and_then(|it| it.get("content"))
                    .or_else(|| data.get("error")?.get("message"))?;
                transcript.answer(
                    &id,
                    session.result(&content, &transcript.model, || Item::of_content(&content)),
                );
            }
            "session.compaction_complete" => {
                transcript.ask_for_summary();
                // This usage does not show that the log has that of its replies.
                data.get("compactionTokensUsed")
                    .and_then(|it| book(transcript, row, &it.members(), session));
                transcript.close(session);
                transcript.keep(|it| {
                    it.message != Key::default()
                        || data.get("success").is_some_and(|it| !it.is_true())
                });
                transcript.say(
                    None,
                    &text("summaryContent", Author::User),
                    Some((PartKind::Summary, "")),
                    session,
                );
            }
            _ => return None,
        }
        Some(Read::Understood)
    }
}

fn book(
    transcript: &mut Transcript,
    row: &Members,
    figures: &Members,
    session: &mut Session,
) -> Option<Read> {
    figures.get("inputTokens").filter(|it| it.is_number())?;
    let at = |key| ProviderUsage::figure(figures, &[key]);
    let usage = ProviderUsage {
        input: at("inputTokens"),
        cache_read: at("cacheReadTokens"),
        cache_write: at("cacheWriteTokens"),
        cache_write_1h: 0,
        output: at("outputTokens"),
    };
    let reply = figures.string("apiCallId");
    let mut turn =
        LoggedTurn::new(&reply.clone().or_else(|| row.string("id"))?, usage, time_of(row)?);
    (turn.reply_id, turn.reply.thinking) = (reply.as_deref().map(Key::of), at("reasoningTokens"));
    transcript.model = figures.string("model").unwrap_or(transcript.model.clone());
    transcript.turn(turn, session);
    Some(Read::Usage)
}

fn add_call(transcript: &mut Transcript, call: &Members, session: &mut Session) -> Option<()> {
    let (id, name) = call.string("toolCallId").zip(call.string("name"))?;
    let arguments = call.get("arguments").map(Json::compact).unwrap_or_default();
    transcript.add_calls(&[Item::Call { id, name, arguments }], session);
    name_call(transcript, call)
}

/// The name that the model knows does not show where its server's ends.
fn name_call(transcript: &mut Transcript, call: &Members) -> Option<()> {
    let (id, server, tool) =
        (call.string("toolCallId")?, call.string("mcpServerName")?, call.string("mcpToolName")?);
    let arguments = call.get("arguments").map(Json::compact).unwrap_or_default();
    transcript.change(&id, |made| {
        made.seen.target = Arc::new(Naming::of_named_call(&server, &tool, &arguments));
        made.seen.identity = prompt::identity("", &tool, &arguments);
    });
    Some(())
}
