//! Gemini CLI's logs. A message is written again each time it grows, and later rows patch earlier ones.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Read, time_of};
use crate::account::{ConversationKind, Key};
use crate::mcp::protocol::{Json, Members};
use crate::model::requests::{Author, Item};
use crate::model::usage::ProviderUsage;
use crate::plumbing::files;
use crate::sources::logs::session::Session;
use crate::sources::logs::transcript::{LoggedTurn, Transcript};
use crate::sources::prompt::{self, Naming};

#[derive(Serialize, Deserialize)]
pub(in crate::sources::logs) struct Reader {
    pub transcript: Transcript,
    /// A sub-agent's log lies in a folder named after its parent.
    parent: Option<String>,
    /// How long the transcript was before each message.
    messages: IndexMap<Key, u64>,
}

impl Reader {
    pub(super) fn new(path: &Path) -> Self {
        let mut transcript = Transcript::default();
        if let Some(project) =
            path.ancestors().find(|it| it.ends_with("chats")).and_then(Path::parent)
        {
            let folder = files::read_text(&project.join(".project_root"));
            transcript.note_folder(folder.as_deref().map_or(&project.to_string_lossy(), str::trim));
        }
        let folder = path.parent().and_then(Path::file_name).map(|name| name.to_string_lossy());
        let parent = folder.filter(|name| name != "chats").map(Into::into);
        Self { transcript, parent, messages: IndexMap::new() }
    }

    pub(super) fn read(&mut self, row: &Members, session: &mut Session) -> Option<Read> {
        if let Some(id) = row.string("sessionId").filter(|_| self.transcript.name.is_empty()) {
            match self.parent.as_ref().filter(|_| row.string("kind").as_deref() == Some("subagent"))
            {
                Some(parent) => {
                    self.transcript.rename(&format!("{parent}/{id}"), ConversationKind::SubAgent)
                }
                None => self.transcript.rename(&id, ConversationKind::Main),
            }
            // Early versions wrote the whole session as one document.
            return row
                .get("messages")
                .map_or(Some(Read::Understood), |all| self.read_all(all, session));
        }
        if let Some(patch) = row.get("$patch") {
            self.read_patch(patch, session);
        } else if let Some(id) = row.get("$rewindTo") {
            let place = self.messages.get_index_of(&Key::of(id)).unwrap_or(0);
            let made = *self.messages.split_off(place).first()?.1;
            self.transcript.keep(|it| it.number < made);
        } else if let Some(settings) = row.get("$set") {
            let all = settings.get("messages")?;
            let kept: HashSet<_> = all
                .elements()
                .iter()
                .filter_map(|it| it.get("id"))
                .map(|id| Key::of(&id))
                .collect();
            self.transcript.keep(|it| kept.contains(&it.message));
            return self.read_all(&all, session);
        } else {
            return self.read_message(row, session);
        }
        Some(Read::Understood)
    }

    fn read_all(&mut self, messages: &Json, session: &mut Session) -> Option<Read> {
        let read: Vec<_> = messages
            .elements()
            .iter()
            .filter_map(|it| self.read_message(&it.members(), session))
            .collect();
        [Read::Usage, Read::Reply]
            .into_iter()
            .find(|it| read.contains(it))
            .or(Some(Read::Understood))
    }

    fn read_message(&mut self, message: &Members, session: &mut Session) -> Option<Read> {
        let (id, kind) = (message.string("id")?, message.string("type")?);
        self.transcript.message = Key::of(&id);
        self.messages.entry(Key::of(&id)).or_insert(self.transcript.length());
        if kind != "gemini" {
            self.transcript.prompted_at = time_of(message);
            self.read_results(message.get("content"), None, session);
            if kind == "user" {
                self.say(message, Author::User, session);
            }
            // A newer version may have another name for a reply.
            return Some(message.present("tokens").map_or(Read::Understood, |_| Read::Reply));
        }
        let figures =
            message.get("tokens").filter(|it| it.get("input").is_some_and(|it| it.is_number()));
        let at =
            |key| figures.map_or(0, |figures| ProviderUsage::figure(&figures.members(), &[key]));
        let usage = ProviderUsage {
            input: at("input") + at("tool"),
            cache_read: at("cached"),
            output: at("output") + at("thoughts"),
            ..ProviderUsage::default()
        };
        self.transcript.model = message.string("model").unwrap_or(self.transcript.model.clone());
        // A message without figures may be the second half of the reply before it.
        let turn = figures.and(time_of(message)).map(|time| LoggedTurn::new(&id, usage, time));
        if let Some(mut turn) = turn.clone() {
            turn.reply.thinking = at("thoughts");
            self.transcript.turn(turn, session);
        }
        for call in message.get("toolCalls").iter().flat_map(|all| all.elements()) {
            self.read_call(&call.members(), session);
        }
        self.say(message, Author::Model, session);
        self.transcript.settle_calls();
        Some(if turn.is_some() { Read::Usage } else { Read::Reply })
    }

    fn say(&mut self, message: &Members, by: Author, session: &mut Session) {
        let content = message.get("content");
        let texts = content
            .and_then(Json::as_string)
            .into_iter()
            .chain(content.iter().flat_map(|it| it.elements()).filter_map(|it| it.string("text")));
        let items = Vec::from_iter(
            texts.filter(|text| !text.is_empty()).map(|text| Item::Text { text, by }),
        );
        self.transcript.say(Some(self.transcript.message), &items, None, session);
    }

    fn read_call(&mut self, call: &Members, session: &mut Session) -> Option<()> {
        let (id, name) = (call.string("id")?, call.string("name")?);
        let arguments = call.get("args").map(Json::compact).unwrap_or_default();
        // Underscores make `name` ambiguous, and early versions did not mark it at all.
        let shown = call.string("displayName").unwrap_or_default();
        let named = shown.strip_suffix(" MCP Server)").and_then(|rest| rest.split_once(" ("));
        let real = named.map(|(tool, server)| {
            (
                Naming::of_named_call(server, tool, &arguments),
                prompt::identity("", &name, &arguments),
            )
        });
        self.transcript.add_calls(&[Item::Call { id: id.clone(), name, arguments }], session);
        self.transcript.change(&id, |made| {
            made.seen.failed |= call.string("status").as_deref() == Some("error");
            if let Some((target, identity)) = real {
                (made.seen.target, made.seen.identity) = (Arc::new(target), identity);
            }
        });
        self.read_results(call.get("result"), Some(&id), session);
        Some(())
    }

    /// The `result` of a call may list those of its neighbours too, so then `only` its own is taken.
    fn read_results(&mut self, parts: Option<&Json>, only: Option<&str>, session: &mut Session) {
        for part in parts.iter().flat_map(|all| all.elements()).map(|part| part.members()) {
            let Some(answer) = part.get("functionResponse") else { continue };
            let id = answer.string("id").or(only.map(str::to_owned));
            let Some(id) = id.filter(|id| only.is_none_or(|only| only == id)) else { continue };
            let read = || Vec::from_iter(Item::of_gemini_part(&part));
            self.transcript.answer(&id, session.result(answer, &self.transcript.model, read));
        }
    }

    fn read_patch(&mut self, patch: &Json, session: &mut Session) {
        let updates = patch.get("updates").map(|all| all.elements()).unwrap_or_default();
        for update in updates.iter().chain([patch]).map(Json::members) {
            for call in update.get("toolCalls").iter().flat_map(|all| all.elements()) {
                self.read_results(
                    call.get("result").as_ref(),
                    call.string("id").as_deref(),
                    session,
                );
            }
            self.read_results(update.get("content"), None, session);
        }
        let removed: HashSet<_> =
            patch.get("removeIds").iter().flat_map(Json::elements).map(|id| Key::of(&id)).collect();
        if !removed.is_empty() {
            self.transcript.keep(|it| !removed.contains(&it.message));
        }
    }
}
