//! pi's sessions. Their entries form a tree, and a request has those on the way from its root.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Read, time_of};
use crate::account::{ConversationKind, Key, PartKind, SeenBy};
use crate::mcp::protocol::{Json, Members};
use crate::model::requests::{Author, Item};
use crate::model::usage::ProviderUsage;
use crate::plumbing::time::Timestamp;
use crate::sources::logs::session::Session;
use crate::sources::logs::transcript::{LoggedTurn, Transcript};
use crate::sources::prompt::Offered;

#[derive(Default, Serialize, Deserialize)]
pub(in crate::sources::logs) struct Reader {
    pub transcript: Transcript,
    /// In the order in which they were written.
    entries: IndexMap<Key, Entry>,
    /// A fork copies its parent's entries, which are older than this.
    created: Timestamp,
    has_unbilled_compaction: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Entry {
    parent: Option<Key>,
    /// How long the transcript was before it.
    length: u64,
}

impl Reader {
    /// A session's id ends the name of its file.
    pub(super) fn new(path: &Path) -> Self {
        let mut reader = Self::default();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        reader
            .transcript
            .rename(stem.rsplit('_').next().unwrap_or_default(), ConversationKind::Main);
        // pi has no MCP, so none of its definitions are unknown.
        reader.transcript.list(Offered::default(), None);
        reader
    }

    pub(super) fn read(&mut self, row: &Members, session: &mut Session) -> Option<Read> {
        let (kind, id) = (row.string("type")?, row.string("id")?);
        if kind == "session" {
            self.created = time_of(row).unwrap_or_default();
            self.transcript.rename(&id, ConversationKind::Main);
            self.transcript.note_folder(&row.string("cwd")?);
            return Some(Read::Understood);
        }
        self.enter(Key::of(&id), row.string("parentId").as_deref().map(Key::of));
        match kind.as_str() {
            "message" => return self.read_message(row, &row.get("message")?.members(), session),
            "model_change" => self.transcript.model = row.string("modelId")?,
            "compaction" => {
                self.has_unbilled_compaction = true;
                let first_kept =
                    row.string("firstKeptEntryId").and_then(|id| self.entries.get(&Key::of(&id)));
                let kept_from = first_kept.map_or(u64::MAX, |entry| entry.length);
                self.transcript.compact(|it| it.number >= kept_from);
                self.say(row.get("summary")?, Some((PartKind::Summary, "")), session);
            }
            "branch_summary" => {
                self.say(row.get("summary")?, Some((PartKind::Summary, "")), session)
            }
            "custom_message" => {
                self.say(row.get("content")?, Some((PartKind::Reminder, "")), session)
            }
            _ => return None,
        }
        Some(Read::Understood)
    }

    /// An entry that does not follow the last one leaves that branch behind.
    fn enter(&mut self, id: Key, parent: Option<Key>) {
        if self.entries.last().is_some_and(|(last, _)| Some(*last) != parent) {
            let mut ancestors = HashSet::new();
            let mut next = parent;
            while let Some(key) = next.filter(|key| ancestors.insert(*key)) {
                next = self.entries.get(&key).and_then(|entry| entry.parent);
            }
            self.transcript.keep(|it| ancestors.contains(&it.message));
        }
        self.entries.insert(id, Entry { parent, length: self.transcript.length() });
        self.transcript.message = id;
    }

    fn say(&mut self, content: &Json, plain: Option<(PartKind, &str)>, session: &mut Session) {
        self.transcript.say(None, &Item::of_content(content), plain, session);
    }

    fn read_message(
        &mut self,
        row: &Members,
        message: &Members,
        session: &mut Session,
    ) -> Option<Read> {
        let role = message.string("role")?;
        if role == "assistant" {
            return Some(self.read_reply(row, message, session).unwrap_or(Read::Reply));
        }
        self.transcript.prompted_at = time_of(row);
        match role.as_str() {
            "toolResult" => {
                let (id, content) = (message.string("toolCallId")?, message.get("content")?);
                let tokens =
                    session.result(content, &self.transcript.model, || Item::of_content(content));
                self.transcript.answer(&id, tokens);
                if message.get("isError").is_some_and(Json::is_true) {
                    self.transcript.fail(&id);
                }
            }
            "bashExecution" if !message.get("excludeFromContext").is_some_and(Json::is_true) => {
                self.say(message.get("output")?, None, session)
            }
            _ => self.say(message.get("content")?, None, session),
        }
        Some(Read::Understood)
    }

    fn read_reply(
        &mut self,
        row: &Members,
        message: &Members,
        session: &mut Session,
    ) -> Option<Read> {
        let figures = message
            .get("usage")
            .filter(|it| it.get("input").is_some_and(|it| it.is_number()))?
            .members();
        let at = |key| ProviderUsage::figure(&figures, &[key]);
        let usage = ProviderUsage {
            input: at("input") + at("cacheRead") + at("cacheWrite"),
            cache_read: at("cacheRead"),
            cache_write: at("cacheWrite"),
            cache_write_1h: at("cacheWrite1h"),
            output: at("output"),
        };
        let (reply, ended) = (message.string("responseId"), time_of(row)?);
        // An entry's id is short, and unique only in its session and the forks of that.
        let id =
            reply.clone().unwrap_or_else(|| format!("{} {}", self.transcript.message.0, ended.0));
        let mut turn = LoggedTurn {
            reply_id: reply.as_deref().map(Key::of),
            ..LoggedTurn::new(&id, usage, ended)
        };
        turn.seen_by = if ended < self.created { SeenBy::CopyInLog } else { SeenBy::Log };
        turn.reply.follows_unbilled_compaction =
            usage.input > 0 && std::mem::take(&mut self.has_unbilled_compaction);
        self.transcript.model = message.string("model").unwrap_or(self.transcript.model.clone());
        self.transcript.provider = message.string("provider").unwrap_or_default();
        self.transcript.turn(turn, session);
        let items = Vec::from_iter(
            message
                .get("content")
                .iter()
                .flat_map(|all| all.elements())
                .filter_map(|it| item_of(&it.members())),
        );
        self.transcript.add_calls(&items, session);
        self.transcript.say(None, &items, None, session);
        self.transcript.settle_calls();
        Some(Read::Usage)
    }
}

fn item_of(block: &Members) -> Option<Item> {
    match block.string("type")?.as_str() {
        "text" => Some(Item::Text { text: block.string("text")?, by: Author::Model }),
        "thinking" => Some(Item::Text { text: block.string("thinking")?, by: Author::Thinking }),
        "toolCall" => {
            let arguments = block.get("arguments").map(Json::compact).unwrap_or_default();
            Some(Item::Call { id: block.string("id")?, name: block.string("name")?, arguments })
        }
        _ => None,
    }
}
