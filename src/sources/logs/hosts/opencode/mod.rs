//! OpenCode's sessions. It changes rows in place, so a session that has changed is read again whole.

mod storage;

use std::collections::HashSet;

use storage::Stored;
pub(in crate::sources::logs) use storage::{Storage, StoredSession};

use crate::account::{ConversationKind, Key, PartKind, ReplyFacts, SeenBy};
use crate::mcp::protocol::{Json, Members};
use crate::model::requests::{Author, Item};
use crate::model::usage::ProviderUsage;
use crate::plumbing::time::Timestamp;
use crate::sources::logs::session::Session;
use crate::sources::logs::transcript::{LoggedTurn, Transcript};
use crate::sources::prompt::Tokens;

/// What it sends in the place of a result that it has cleared takes about this many.
const PLACEHOLDER_TOKENS: u64 = 7;

pub(in crate::sources::logs) struct Reader {
    pub transcript: Transcript,
    created: Timestamp,
    /// When the host cleared each call's result, the earliest last.
    cleared: Vec<(Timestamp, String)>,
    /// The ids of the messages so far, and of the first that the next compaction keeps.
    messages: Vec<String>,
    first_kept: Option<String>,
    pub replies: u64,
    pub turns: u64,
    pub unreadable_rows: u64,
}

impl Reader {
    pub(in crate::sources::logs) fn new(stored: &StoredSession) -> Self {
        let mut transcript = Transcript::default();
        match &stored.parent {
            Some(parent) => {
                transcript.rename(&format!("{parent}/{}", stored.id), ConversationKind::SubAgent)
            }
            None => transcript.rename(&stored.id, ConversationKind::Main),
        }
        transcript.note_folder(&stored.folder);
        let (cleared, messages) = Default::default();
        Self {
            transcript,
            created: of_millis(stored.created),
            cleared,
            messages,
            first_kept: None,
            replies: 0,
            turns: 0,
            unreadable_rows: 0,
        }
    }

    pub(in crate::sources::logs) fn read(
        &mut self,
        message: &Stored,
        parts: &[Stored],
        session: &mut Session,
    ) -> Option<()> {
        let unreadable = parts.iter().chain([message]).filter(|row| !row.data.is_object());
        self.unreadable_rows += unreadable.count() as u64;
        let data = message.data.members();
        self.messages.push(message.id.clone());
        if data.string("role")? != "assistant" {
            self.first_kept = parts
                .iter()
                .find_map(|part| part.data.string("tail_start_id"))
                .or(self.first_kept.take());
            self.transcript.message = Key::of(&message.id);
            parts.iter().for_each(|part| self.say(part, Author::User, session));
            return Some(());
        }
        let started = time(&message.data, &["time", "created"])?;
        let ended = time(&message.data, &["time", "completed"]).unwrap_or(started);
        self.replies += 1;
        (self.transcript.model, self.transcript.message) =
            (data.string("modelID").unwrap_or_default(), Key::of(&message.id));
        self.transcript.provider = data.string("providerID").unwrap_or_default();
        self.transcript.prompted_at = Some(started);
        while let Some((_, id)) = self.cleared.pop_if(|(time, _)| *time <= started) {
            self.transcript.close(session);
            self.transcript
                .answer(&id, Tokens::of_text(PLACEHOLDER_TOKENS, PLACEHOLDER_TOKENS as f64));
        }
        let mut has_step = false;
        let is_summary =
            data.get("summary").is_some_and(Json::is_true) && data.present("error").is_none();
        for part in parts {
            let members = part.data.members();
            match members.string("type").as_deref() {
                Some("tool") => drop(self.read_call(&part.id, &members, session)),
                Some("step-finish") => {
                    has_step |= self
                        .book(&part.id, members.get("tokens"), started..ended, session)
                        .is_some()
                }
                _ if is_summary => {}
                _ => self.say(part, Author::Model, session),
            }
        }
        if !has_step {
            self.book(&message.id, data.get("tokens"), started..ended, session);
        }
        self.transcript.settle_calls();
        if is_summary {
            let first =
                self.first_kept.take().and_then(|id| self.messages.iter().position(|it| *it == id));
            let kept: HashSet<_> =
                self.messages[first.unwrap_or(self.messages.len())..].iter().map(Key::of).collect();
            self.transcript.compact(|it| kept.contains(&it.message));
            parts.iter().for_each(|part| self.say(part, Author::Summary, session));
        }
        Some(())
    }

    fn say(&mut self, part: &Stored, by: Author, session: &mut Session) {
        let by = match part.data.string("type").as_deref() {
            Some("text") if part.data.get("ignored").is_none_or(|it| !it.is_true()) => by,
            Some("reasoning") if by == Author::Model => Author::Thinking,
            _ => return,
        };
        let plain = part
            .data
            .get("synthetic")
            .filter(|it| it.is_true() && by == Author::User)
            .map(|_| (PartKind::Reminder, ""));
        let text = Item::Text { text: part.data.string("text").unwrap_or_default(), by };
        self.transcript.say(Some(Key::of(&part.id)), &[text], plain, session);
    }

    fn book(
        &mut self,
        id: &str,
        figures: Option<&Json>,
        during: std::ops::Range<Timestamp>,
        session: &mut Session,
    ) -> Option<()> {
        let figures = figures.filter(|it| it.get("input").is_some_and(|it| it.is_number()))?;
        let at = |path: &[&str]| ProviderUsage::figure(&figures.members(), path);
        let (cache_read, cache_write) = (at(&["cache", "read"]), at(&["cache", "write"]));
        let input = at(&["input"]) + cache_read + cache_write;
        // Where the total has no room for the reasoning, the output has it already.
        let is_reasoning_apart = at(&["total"]) != input + at(&["output"]);
        let usage = ProviderUsage {
            input,
            cache_read,
            cache_write,
            cache_write_1h: 0,
            output: at(&["output"]) + if is_reasoning_apart { at(&["reasoning"]) } else { 0 },
        };
        self.turns += 1;
        // A fork's copies have new ids, so a turn goes by its time and usage. Sub-agents can have the
        // same, as they start together, but they are not forked.
        let id = match self.transcript.kind {
            ConversationKind::Main => &format!(
                "{} {} {}",
                during.start.0,
                usage.input,
                at(&["output"]) + at(&["reasoning"])
            ),
            _ => id,
        };
        let seen_by = if during.start < self.created { SeenBy::CopyInLog } else { SeenBy::Log };
        self.transcript.turn(
            LoggedTurn {
                seen_by,
                reply: ReplyFacts { thinking: at(&["reasoning"]), ..ReplyFacts::default() },
                ..LoggedTurn::new(id, usage, during.end)
            },
            session,
        );
        self.transcript.settle_calls();
        Some(())
    }

    /// Some providers number the calls of each reply anew, so the part's own id is the one to go by.
    fn read_call(&mut self, id: &str, part: &Members, session: &mut Session) -> Option<()> {
        let state = part.get("state")?;
        let members = state.members();
        let (name, arguments) =
            (part.string("tool")?, members.get("input").map(Json::compact).unwrap_or_default());
        let text = members.string("output").or_else(|| members.string("error"));
        let images = members.get("attachments").map(Json::elements).unwrap_or_default().into_iter();
        let images = images.filter_map(|it| {
            Some(Item::Image(
                it.string("url")?.strip_prefix("data:image/")?.split_once("base64,")?.1.to_owned(),
            ))
        });
        let parts = text.map(Item::text).into_iter().chain(images);
        let result = session.of_result(&Vec::from_iter(parts), &self.transcript.model);
        self.transcript.add_calls(&[Item::Call { id: id.to_owned(), name, arguments }], session);
        self.transcript.answer(id, result);
        if members.string("status").as_deref() == Some("error") {
            self.transcript.fail(id);
        }
        self.transcript.change(id, |call| {
            call.seen.identity.use_id = part.string("callID").as_ref().map(Key::of)
        });
        if let Some(time) = time(state, &["time", "compacted"]) {
            self.cleared.insert(
                self.cleared.partition_point(|(later, _)| *later > time),
                (time, id.to_owned()),
            );
        }
        Some(())
    }
}

fn time(json: &Json, path: &[&str]) -> Option<Timestamp> {
    json.at(path)?.decode().map(of_millis)
}

fn of_millis(millis: i64) -> Timestamp {
    Timestamp(millis.saturating_mul(1000))
}
