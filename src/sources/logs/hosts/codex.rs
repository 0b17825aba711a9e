//! Codex's logs. A turn's calls come first, then its usage, and then their outputs.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Read, time_of};
use crate::account::{CallKind, ConversationKind, Key, PartKind, ReplyFacts, SeenBy, SeenCall};
use crate::hosts::files::HostKind;
use crate::mcp::protocol::{Json, Members};
use crate::model::requests::{Item, Prompt, is_web_search};
use crate::model::usage::ProviderUsage;
use crate::sources::logs::lines::{Line, Lines};
use crate::sources::logs::session::Session;
use crate::sources::logs::transcript::{LoggedTurn, Transcript};
use crate::sources::prompt::{self, Naming, Tokens};

/// A fork of a fork, and so on. Beyond this, the oldest history is left out.
const DEEPEST_FORK: usize = 32;
/// The tool that runs a script, which can call MCP tools.
const SCRIPT: &str = "exec";

#[derive(Default, Serialize, Deserialize)]
pub(in crate::sources::logs) struct Reader {
    pub transcript: Transcript,
    thread: String,
    /// The rows before this one are copies of its parent's history.
    first_own_row: u64,
    /// Whether it has `token_usage_record` rows. Older versions have only `token_count` events.
    has_records: bool,
    /// For those events: the running total, and the oldest thread that this one is known to come from.
    total: Option<[u64; 3]>,
    ancestor: String,
    /// The script whose output has not come yet, and the bytes of the result of each call that it made.
    script: Option<String>,
    script_calls: IndexMap<String, u64>,
    /// How long the transcript was before each of the user's turns.
    user_turns: Vec<u64>,
    /// The service tier that it asks for, and the searches of the reply in hand.
    tier: String,
    searches: u64,
    /// It is a fork, and the log that has its history is missing or ends too early.
    #[serde(skip)]
    pub lacks_history: bool,
    #[serde(skip)]
    forks_above: usize,
}

impl Reader {
    pub(super) fn read(&mut self, row: &Members, session: &mut Session) -> Option<Read> {
        let (kind, payload) = (row.string("type")?, row.get("payload")?.members());
        let is_inherited =
            self.forks_above > 0 || ordinal_of(row).is_some_and(|it| it < self.first_own_row);
        match (kind.as_str(), payload.string("type").unwrap_or_default().as_str()) {
            ("session_meta", _) => self.read_opening(&payload, session)?,
            ("turn_context", _) => {
                self.tier = payload
                    .get("service_tier")
                    .map_or(self.tier.clone(), |it| it.as_string().unwrap_or_default());
                self.transcript.model = payload.string("model")?;
            }
            ("event_msg", "thread_settings_applied") => {
                self.tier =
                    payload.get("thread_settings")?.string("service_tier").unwrap_or_default()
            }
            ("response_item", kind) => {
                let is_reply = kind.ends_with("_call")
                    || payload.string("role").as_deref() == Some("assistant");
                self.read_item(&payload, is_inherited, session);
                if is_inherited {
                    self.transcript.settle_calls();
                } else if is_reply {
                    return Some(Read::Reply);
                } else if kind != "reasoning" {
                    self.transcript.prompted_at = time_of(row);
                }
            }
            ("token_usage_record" | "event_msg", "" | "token_count") if is_inherited => {}
            ("token_usage_record", _) => {
                let id = payload.string("response_id")?;
                let turn = LoggedTurn::new(&id, usage(payload.get("usage")?)?, time_of(row)?);
                self.transcript.model =
                    payload.string("model").unwrap_or(self.transcript.model.clone());
                self.has_records = true;
                return Some(self.book(
                    LoggedTurn { reply_id: Some(turn.id), ..turn },
                    payload.get("usage"),
                    session,
                ));
            }
            ("event_msg", "token_count") if !self.has_records => {
                return self.read_count(row, &payload, session);
            }
            ("event_msg", "item_completed") => {
                let item =
                    payload.get("item").filter(|item| item.mentions("McpToolCall"))?.members();
                let failed = item.string("status").as_deref() == Some("failed");
                self.read_mcp_call(&item.string("id")?, &item, item.get("result"), failed);
            }
            ("event_msg", "mcp_tool_call_end") => {
                let (result, call) = (payload.get("result"), payload.get("invocation")?.members());
                let failed = result.is_some_and(|it| {
                    it.get("Err").is_some()
                        || it.at(&["Ok", "isError"]).is_some_and(|it| it.is_true())
                });
                self.read_mcp_call(&payload.string("call_id")?, &call, result, failed);
            }
            ("event_msg", "task_started") => self.user_turns.push(self.transcript.length()),
            ("event_msg", "thread_rolled_back") => {
                let kept =
                    self.user_turns.len().saturating_sub(payload.get("num_turns")?.decode()?);
                let made = *self.user_turns.split_off(kept).first()?;
                self.transcript.keep(|it| it.number < made);
            }
            ("compacted", _) => {
                self.transcript.close(session);
                self.transcript.compact(|_| false);
                let kept =
                    payload.get("replacement_history").map(Json::elements).unwrap_or_default();
                kept.iter().for_each(|item| _ = self.read_item(&item.members(), true, session));
                self.transcript.settle_calls();
            }
            _ => return None,
        }
        Some(Read::Understood)
    }

    /// A later one is a parent's, copied with its history.
    fn read_opening(&mut self, opening: &Members, session: &mut Session) -> Option<()> {
        let id = opening.string("id")?;
        if !self.transcript.name.is_empty() {
            self.ancestor = id;
            return Some(());
        }
        let parent = opening.string("parent_thread_id");
        if let Some(base) = opening.get("history_base") {
            self.lacks_history = self.inherit(base, session).is_none();
            self.has_records = true;
        }
        self.transcript.provider = opening.string("model_provider").unwrap_or_default();
        let is_agent = parent.is_some()
            || opening.get("source").is_some_and(|it| it.get("subagent").is_some());
        // Older versions name only the thread above, which may be a sub-agent's too.
        let above = |thread: &String| {
            let Line::Row(first) =
                Lines::open(session.threads.get(thread)?).ok()?.next().ok()??
            else {
                return None;
            };
            thread_above(&first.get("payload")?.members())
        };
        let main = std::iter::successors(thread_above(opening), above).take(DEEPEST_FORK).last();
        match main {
            Some(main) if is_agent => {
                self.transcript.rename(&format!("{main}/{id}"), ConversationKind::SubAgent)
            }
            _ if is_agent => self.transcript.rename(&id, ConversationKind::SubAgent),
            _ => self.transcript.rename(&id, ConversationKind::Main),
        }
        self.thread.clone_from(&id);
        let instructions = opening.get("base_instructions").and_then(|it| it.string("text"));
        self.say_system_prompt(Vec::from_iter(instructions.map(Item::text)).as_slice(), session);
        opening.string("cwd").iter().for_each(|folder| self.transcript.note_folder(folder));
        self.first_own_row =
            opening.get("subagent_history_start_ordinal").and_then(Json::decode).unwrap_or(0);
        self.ancestor = opening.string("forked_from_id").or(parent).unwrap_or(id);
        Some(())
    }

    /// Newer versions log it twice.
    fn say_system_prompt(&mut self, text: &[Item], session: &mut Session) {
        let system = (PartKind::System, HostKind::Codex.name());
        self.transcript.say(Some(Key::of("system")), text, Some(system), session);
    }

    /// A fork copies nothing, but its requests carry the history in its parent's log.
    /// `None` if not all of that was found.
    fn inherit(&mut self, base: &Json, session: &mut Session) -> Option<()> {
        let path = session
            .threads
            .get(&base.string("thread_id")?)
            .filter(|_| self.forks_above < DEEPEST_FORK)?;
        let end: u64 = base.get("end_ordinal_exclusive")?.decode()?;
        let (mut lines, mut parent) = (
            Lines::open(path).ok()?,
            Self { forks_above: self.forks_above + 1, ..Self::default() },
        );
        let mut next_ordinal = 0;
        while let Ok(Some(line)) = lines.next() {
            let Line::Row(row) = line else { continue };
            next_ordinal = ordinal_of(&row).map_or(next_ordinal, |it| it.saturating_add(1));
            if next_ordinal > end {
                break;
            }
            parent.read(&row, session);
        }
        (self.transcript, self.user_turns) = (parent.transcript, parent.user_turns);
        (!parent.lacks_history && next_ordinal.saturating_add(lines.unwanted) >= end).then_some(())
    }

    fn book(
        &mut self,
        mut turn: LoggedTurn,
        figures: Option<&Json>,
        session: &mut Session,
    ) -> Read {
        turn.reply = figures.map(|it| ReplyFacts::of_usage(&it.members())).unwrap_or_default();
        turn.reply.add_variant(&self.tier);
        turn.reply.add_searches(std::mem::take(&mut self.searches));
        self.transcript.turn(turn, session);
        self.transcript.settle_calls();
        Read::Usage
    }

    /// Such events are repeated, and copied into forks with new times. The running total tells them apart.
    fn read_count(
        &mut self,
        row: &Members,
        event: &Members,
        session: &mut Session,
    ) -> Option<Read> {
        let info = event.get("info")?;
        let last = info.get("last_token_usage").and_then(|it| usage(&it));
        let total = info.get("total_token_usage").and_then(|it| usage(&it));
        let figures = total.map(|it| [it.input, it.cache_read, it.output]);
        let before = std::mem::replace(&mut self.total, figures);
        let since = || {
            let ([input, cache_read, output], now) = (before.unwrap_or_default(), total?);
            Some(ProviderUsage {
                input: now.input.checked_sub(input)?,
                cache_read: now.cache_read.saturating_sub(cache_read),
                output: now.output.saturating_sub(output),
                ..ProviderUsage::default()
            })
        };
        let usage = last
            .or_else(since)
            .filter(|it| it.input > 0 && (before != figures || figures.is_none()))?;
        let id = match figures {
            Some(figures) => format!("{} {figures:?} {}", self.ancestor, usage.input),
            None => format!("{} {}", self.thread, row.string("timestamp")?),
        };
        let seen_by = if self.ancestor == self.thread { SeenBy::Log } else { SeenBy::CopyInLog };
        Some(self.book(
            LoggedTurn { seen_by, ..LoggedTurn::new(&id, usage, time_of(row)?) },
            info.get("last_token_usage").as_ref(),
            session,
        ))
    }

    fn read_item(
        &mut self,
        item: &Members,
        is_inherited: bool,
        session: &mut Session,
    ) -> Option<()> {
        let (read, model) = (|| Prompt::of_item(item), &self.transcript.model);
        match item.string("type")?.as_str() {
            "additional_tools" => {
                let preamble = session.preamble(item.get("tools")?, model, read);
                self.transcript.list(preamble.offered.clone(), Some(preamble.digests.clone()));
            }
            "tool_search_output" => {
                self.transcript.mention(&session.preamble(item.get("tools")?, model, read).offered)
            }
            "message" => {
                if let Some(content) =
                    item.get("content").filter(|it| it.mentions("Deferred tool namespaces"))
                {
                    self.transcript.mention(&session.preamble(content, model, read).offered);
                }
                let labels = item
                    .get("internal_chat_message_metadata_passthrough")
                    .and_then(|it| it.at(&["content_item_kinds"])?.decode::<Vec<String>>());
                for (place, text) in read().items.chunks(1).skip(1).enumerate() {
                    match labels.as_ref().and_then(|all| all.get(place)).map_or("", String::as_str)
                    {
                        "model.base_instructions" => self.say_system_prompt(text, session),
                        "compaction.summary" => {
                            self.transcript.say(None, text, Some((PartKind::Summary, "")), session)
                        }
                        "hooks.additional_context" => {
                            self.transcript.say(None, text, Some((PartKind::Hook, "")), session)
                        }
                        _ if item.string("role").as_deref() == Some("developer") => {
                            self.transcript.say(None, text, Some((PartKind::Reminder, "")), session)
                        }
                        _ => self.transcript.say(None, text, None, session),
                    }
                }
            }
            "reasoning" | "compaction" => self.transcript.say(None, &read().items, None, session),
            kind if kind.ends_with("_call_output") => {
                let (id, output) = (item.string("call_id")?, item.get("output")?);
                // Early versions wrapped the text.
                let parts =
                    || Item::of_content(&output.get("content").unwrap_or_else(|| output.clone()));
                self.transcript.answer(&id, session.result(output, model, parts));
                if self.script == Some(id) {
                    self.share_script();
                }
            }
            kind if kind.ends_with("_call") => {
                let items = read().items;
                self.searches += u64::from(!is_inherited && is_web_search(item));
                self.transcript.add_calls(&items, session);
                if let Some(Item::Call { id, name, .. }) = items.last()
                    && name == SCRIPT
                {
                    self.start_script(id, is_inherited);
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Its text may name a tool, but only the events after it say which it called. A copied history has no events.
    fn start_script(&mut self, id: &str, is_inherited: bool) {
        (self.script, self.script_calls) = (Some(id.to_owned()), IndexMap::new());
        self.transcript.change(id, |call| {
            if !is_inherited && call.seen.target.kind == CallKind::Tool {
                call.seen.target = Arc::new(Naming::of_hosts_own(SCRIPT));
            }
        });
    }

    /// It has the real names of the server and the tool. Its `result` is not what the model was sent.
    fn read_mcp_call(
        &mut self,
        id: &str,
        call: &Members,
        result: Option<&Json>,
        failed: bool,
    ) -> Option<()> {
        let arguments = call.present("arguments").map(Json::compact).unwrap_or_default();
        let tool = call.string("tool")?;
        let target = Arc::new(Naming::of_named_call(&call.string("server")?, &tool, &arguments));
        if self.transcript.call(Key::of(id)).is_none() {
            let identity = prompt::identity("", &tool, &arguments);
            self.transcript.add_call(id, target.clone(), identity, Tokens::default());
            self.script_calls.insert(id.to_owned(), result.map_or(1, |it| it.byte_len() as u64));
            if self.script.as_ref().is_some_and(|script| !self.transcript.is_pending(script)) {
                self.transcript.settle_calls();
            }
        }
        self.transcript.change(id, |call| {
            call.seen.failed = failed;
            // The host's tools for resources are logged like a server's.
            if call.seen.target.kind != CallKind::Resource {
                call.seen.target = target;
            }
        });
        Some(())
    }

    /// The model was sent only the script and its output. Its calls share those by their results' sizes.
    fn share_script(&mut self) -> Option<()> {
        let (id, calls) = (self.script.take()?, std::mem::take(&mut self.script_calls));
        let script = self.transcript.call(Key::of(&id)).filter(|_| !calls.is_empty())?.clone();
        let (whole, mut before) = (calls.values().sum::<u64>() as f64, 0.0);
        for (id, bytes) in calls {
            let until = before + bytes as f64 / whole;
            let part = |tokens: u64| {
                ((tokens as f64 * until).round() - (tokens as f64 * before).round()) as u64
            };
            self.transcript.change(&id, |call| {
                (call.seen.arguments, call.seen.result) =
                    (part(script.seen.arguments), part(script.seen.result));
                call.predicted_arguments = script.predicted_arguments * (until - before);
                call.predicted_result = script.predicted_result * (until - before);
            });
            before = until;
        }
        self.transcript.change(&id, |call| {
            call.seen = SeenCall::new(Arc::new(Naming::of_hosts_own(SCRIPT)), 0, 0);
            (call.predicted_arguments, call.predicted_result) = (0.0, 0.0);
        });
        Some(())
    }
}

fn ordinal_of(row: &Members) -> Option<u64> {
    row.get("ordinal")?.decode()
}

fn usage(figures: &Json) -> Option<ProviderUsage> {
    let figures = figures.members();
    let at = |key| ProviderUsage::figure(&figures, &[key]);
    figures.get("input_tokens").filter(|it| it.is_number()).map(|_| ProviderUsage {
        input: at("input_tokens"),
        cache_read: at("cached_input_tokens"),
        cache_write: at("cache_write_input_tokens"),
        cache_write_1h: 0,
        output: at("output_tokens"),
    })
}

/// That of the main conversation where the log says it, and otherwise the one that spawned this.
fn thread_above(opening: &Members) -> Option<String> {
    let of_session =
        opening.string("session_id").filter(|it| Some(it) != opening.string("id").as_ref());
    let spawned_by =
        || opening.get("source")?.at(&["subagent", "thread_spawn"])?.string("parent_thread_id");
    of_session.or_else(|| opening.string("parent_thread_id")).or_else(spawned_by)
}
