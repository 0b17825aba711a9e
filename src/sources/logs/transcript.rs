//! [`Transcript`]: one conversation as its log unfolds, in terms that fit every host.
//!
//! It holds counts, names and digests, so it can be stored and taken up when the log has grown.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::context::{Call, Context, Place, Text};
use super::session::Session;
use crate::account::{
    CallIdentity, CarriedCalls, ConversationKind, DefinitionsFrom, FixedParts, Key, Observed,
    PartKind, Prediction, ReplyFacts, RequestFacts, SeenBy, SeenCall, SeenPart, Source,
    SurfaceCost, Target,
};
use crate::hosts::sections;
use crate::model::names;
use crate::model::requests::Item;
use crate::model::usage::ProviderUsage;
use crate::plumbing::text;
use crate::plumbing::time::Timestamp;
use crate::sources::prompt::{Counted, Digests, Offered, Role, Tokens};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Transcript {
    pub name: String,
    pub kind: ConversationKind,
    project: Option<String>,
    /// Its path, which is not stored.
    #[serde(skip)]
    folder: String,
    /// The model of the next turn.
    pub model: String,
    /// Who serves it, where the log says.
    pub provider: String,
    /// When the latest thing happened that a turn can follow from.
    pub prompted_at: Option<Timestamp>,
    /// The message being read.
    pub message: Key,
    /// The tool list, and what the history has of tools and servers. `None` while the log has shown neither.
    listed: Option<Offered>,
    in_history: Option<Offered>,
    /// The history has loaded a tool whose definition the log does not show.
    pub lacks_a_definition: bool,
    #[serde(skip)]
    sent: Option<Arc<Sent>>,
    digests: Option<Digests>,
    digests_before: Option<Digests>,
    context: Context,
    /// Calls that no turn has been found for yet.
    pending: IndexMap<Key, Call>,
    pending_texts: IndexMap<Key, Text>,
    /// How many calls and texts it has had.
    length: u64,
    is_shortened: bool,
    /// The latest turn, whose calls and results may still come, and the ids of all the others.
    open: Option<OpenTurn>,
    closed: HashMap<Key, FirstUse>,
    #[serde(skip)]
    source: Option<Arc<Source>>,
}

/// What a log says of a request itself.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LoggedTurn {
    /// Every log that has the turn gives it this id.
    pub id: Key,
    pub reply_id: Option<Key>,
    pub seen_by: SeenBy,
    #[serde(with = "StoredUsage")]
    pub usage: ProviderUsage,
    pub reply: ReplyFacts,
    /// The log has only the output figure with which the stream opened.
    pub is_unfinished: bool,
    pub ended: Timestamp,
}

/// What tells a turn from a later one that has the same id.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct FirstUse {
    input: u64,
    ended: Timestamp,
}

/// Unlike a report, a stored turn needs every figure.
#[derive(Serialize, Deserialize)]
#[serde(remote = "ProviderUsage")]
struct StoredUsage {
    input: u64,
    cache_read: u64,
    cache_write: u64,
    cache_write_1h: u64,
    output: u64,
}

#[derive(Serialize, Deserialize)]
struct Sent {
    offered: Offered,
    #[serde(skip)]
    surface: std::sync::OnceLock<Arc<SurfaceCost>>,
}

#[derive(Serialize, Deserialize)]
struct OpenTurn {
    logged: LoggedTurn,
    started: Timestamp,
    model: String,
    sent: Arc<Sent>,
    definitions_from: DefinitionsFrom,
    carried: Vec<CarriedCalls>,
    parts: Prediction,
    #[serde(with = "stored_parts")]
    fixed: Arc<FixedParts>,
    texts: Vec<SeenPart>,
    /// The model's tokens in what the log shows of its reply.
    written: f64,
    is_shortened: bool,
    /// Its own, and those of the turn before, where the log has both.
    digests: Option<[Digests; 2]>,
    calls: IndexMap<Key, SeenCall>,
}

mod stored_parts {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(fixed: &Arc<FixedParts>, out: S) -> Result<S::Ok, S::Error> {
        fixed.parts.serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Arc<FixedParts>, D::Error> {
        Vec::deserialize(input).map(FixedParts::new)
    }
}

impl LoggedTurn {
    pub(super) fn new(id: &str, usage: ProviderUsage, ended: Timestamp) -> Self {
        Self {
            id: Key::of(id),
            reply_id: None,
            seen_by: SeenBy::Log,
            usage: usage.made_whole(),
            reply: ReplyFacts::default(),
            is_unfinished: false,
            ended,
        }
    }
}

impl OpenTurn {
    fn first_use(&self) -> FirstUse {
        FirstUse { input: self.logged.usage.input, ended: self.logged.ended }
    }
}

impl Transcript {
    pub(super) fn rename(&mut self, name: &str, kind: ConversationKind) {
        (self.name, self.kind) = (text::clip(name, 200), kind);
    }

    /// Only the folder's own name is kept, and only that of the first.
    pub(super) fn note_folder(&mut self, folder: &str) {
        if self.project.is_none() {
            let name = folder.rsplit(['/', '\\']).find(|part| !part.is_empty());
            (self.project, self.source) = (name.map(|name| text::clip(name, 200)), None);
            folder.clone_into(&mut self.folder);
        }
    }

    pub(super) fn has_folder(&self) -> bool {
        self.project.is_some()
    }

    /// Another conversation of the same project.
    pub(super) fn beside(&self, suffix: &str, kind: ConversationKind) -> Self {
        Self {
            name: format!("{}/{suffix}", self.name),
            kind,
            project: self.project.clone(),
            provider: self.provider.clone(),
            ..Self::default()
        }
    }

    pub(super) fn source(&mut self, session: &Session) -> Arc<Source> {
        self.source.get_or_insert_with(|| Arc::new(session.source(self.project.as_deref()))).clone()
    }

    /// The tool list from now on.
    pub(super) fn list(&mut self, offered: Offered, digests: Option<Digests>) {
        (self.listed, self.digests, self.sent) = (Some(offered), digests, None);
    }

    /// Definitions, names of tools or instructions that the history now has.
    pub(super) fn mention(&mut self, offered: &Offered) {
        self.in_history.get_or_insert_default().add(offered);
        self.sent = None;
    }

    /// A request that read all that the history has so far, except the pending calls. A turn that
    /// is repeated keeps its largest figures.
    pub(super) fn turn(&mut self, logged: LoggedTurn, session: &mut Session) {
        let logged = LoggedTurn { id: self.own_id(&logged), ..logged };
        if let Some(open) = self.open.as_mut().filter(|open| open.logged.id == logged.id) {
            let size = |usage: ProviderUsage| usage.input + usage.output;
            if size(logged.usage) > size(open.logged.usage) {
                open.logged.usage = logged.usage;
                open.logged.reply = ReplyFacts {
                    cache_miss: logged.reply.cache_miss.or(open.logged.reply.cache_miss),
                    ..logged.reply
                };
            }
            open.logged.is_unfinished &= logged.is_unfinished;
            open.logged.ended = open.logged.ended.max(logged.ended);
            return;
        }
        // Where nothing has prompted it since the turn before, that may be days ago, and only its end is known.
        let is_new = |at: &Timestamp| self.open.as_ref().is_none_or(|open| *at > open.started);
        let ended_before = self.open.as_ref().map(|open| open.logged.ended);
        let started =
            self.prompted_at.filter(is_new).map(|at| ended_before.map_or(at, |end| at.max(end)));
        self.close(session);
        if self.closed.contains_key(&logged.id) {
            return;
        }
        self.context.sums().fixed.take_if(|_| self.sent.is_none());
        let sent = self.sent.get_or_insert_with(|| {
            let mut offered = self.listed.clone().unwrap_or_default();
            self.in_history.iter().for_each(|more| offered.add(more));
            Arc::new(Sent { offered, surface: Default::default() })
        });
        let (offered, sums) = (&sent.offered, self.context.sums());
        let is_known =
            (self.listed.is_some() || self.in_history.is_some()) && !self.lacks_a_definition;
        let before = std::mem::replace(&mut self.digests_before, self.digests.clone());
        let fixed = sums.fixed.get_or_insert_with(|| {
            let mut all = sums.listed.clone();
            all.extend(&offered.parts);
            all.fixed()
        });
        let mut texts = sums.said.clone();
        texts.extend(offered.parts.iter().filter(|part| !part.kind.is_listed()));
        sums.images.iter().for_each(|(tool, tokens)| texts.add_images(tool, *tokens));
        let mut texts = texts.texts();
        let shows_tools = self.digests.is_some() || offered.host_tools.ours > 0;
        if self.closed.is_empty() && self.kind == ConversationKind::Main && !shows_tools {
            // A log that shows the system prompt also shows the files. Only the definitions are missing then.
            let is_missing = |part: &SeenPart| {
                part.kind == PartKind::Definition
                    || !(fixed.has(part.kind) || fixed.has(PartKind::System))
            };
            texts.extend(session.guesses(&self.folder, &self.model).into_iter().filter(is_missing));
        }
        self.open = Some(OpenTurn {
            fixed: fixed.clone(),
            texts,
            written: 0.0,
            // A reply that comes days after its prompt is to a request that was made anew.
            started: started
                .filter(|at| at.plus(Observed::LONGEST) > logged.ended)
                .map_or(logged.ended, |at| at.min(logged.ended)),
            model: names::booked_from(&self.provider, &self.model),
            definitions_from: if is_known {
                DefinitionsFrom::Request
            } else {
                DefinitionsFrom::Unknown
            },
            carried: sums.by_tool.values().cloned().collect(),
            parts: Prediction {
                definitions: offered.all_definitions().predicted.round() as u64,
                texts: (offered.all_instructions().predicted + sums.predicted_of_mcp).round()
                    as u64,
                host_tools: offered.host_tools.predicted.round() as u64,
                host_calls: sums.predicted_of_host.round() as u64,
            },
            sent: sent.clone(),
            is_shortened: std::mem::take(&mut self.is_shortened),
            digests: self.digests.clone().zip(before).map(Into::into),
            calls: IndexMap::new(),
            logged,
        });
    }

    /// A relay may give every reply one id. A reply to a later prompt that has another input is another turn.
    fn own_id(&self, logged: &LoggedTurn) -> Key {
        let is_of_reply = |open: &&OpenTurn| {
            open.logged.reply_id.is_some() && open.logged.reply_id == logged.reply_id
        };
        let same_input = |open: &&OpenTurn| open.logged.usage.input == logged.usage.input;
        if let Some(open) = self.open.as_ref().filter(is_of_reply).filter(same_input) {
            return open.logged.id;
        }
        let open = self.open.as_ref().filter(|open| open.logged.id == logged.id);
        let first = open.map(OpenTurn::first_use).or(self.closed.get(&logged.id).copied());
        let input = logged.usage.input;
        let is_another = first.is_some_and(|first| {
            self.prompted_at > Some(first.ended)
                && logged.ended > first.ended
                && first.input.min(input) > 0
                && first.input != input
        });
        if is_another { Key::of(&(logged.id, self.prompted_at)) } else { logged.id }
    }

    /// A request beside the conversation, which had neither its history nor its tools.
    pub(super) fn side_turn(&self, logged: LoggedTurn, model: &str, session: &mut Session) {
        let mut side = self.beside("side", ConversationKind::Side);
        (side.model, side.listed) = (model.to_owned(), Some(Offered::default()));
        side.turn(logged, session);
        side.close(session);
    }

    /// Counts the calls among `items`. A call that is repeated counts once.
    pub(super) fn add_calls(&mut self, items: &[Item], session: &mut Session) {
        for item in items {
            if let Item::Call { id, .. } = item
                && self.call(Key::of(id)).is_none()
                && let Counted {
                    role: Role::Call { target, identity, program, .. }, tokens, ..
                } = session.count(item, &self.model)
            {
                self.add_call(id, target, identity, tokens);
                self.change(id, |call| call.seen.program = program);
            }
        }
    }

    pub(super) fn add_call(
        &mut self,
        id: &str,
        target: Arc<Target>,
        identity: CallIdentity,
        arguments: Tokens,
    ) {
        let call = Call {
            seen: SeenCall { identity, ..SeenCall::new(target, arguments.ours, 0) },
            predicted_arguments: arguments.predicted,
            predicted_result: 0.0,
            images: 0,
            place: self.next_place(),
        };
        self.pending.insert(Key::of(id), call);
    }

    fn next_place(&mut self) -> Place {
        self.length += 1;
        Place { message: self.message, number: self.length - 1 }
    }

    /// Adds the texts and images among `items`. What is said again under one `id` counts once.
    pub(super) fn say(
        &mut self,
        id: Option<Key>,
        items: &[Item],
        plain: Option<(PartKind, &str)>,
        session: &mut Session,
    ) {
        let parts = session.sections(items, plain, &self.model);
        if !parts.is_empty() {
            let text = Text { parts, place: self.next_place() };
            let id = id.unwrap_or(Key(text.place.number.cast_signed()));
            // A reply's own words join the history with its calls.
            match text
                .parts
                .iter()
                .any(|part| matches!(part.kind, PartKind::Assistant | PartKind::Thinking))
            {
                true => drop(self.pending_texts.insert(id, text)),
                false => self.context.put_text(id, text),
            }
        }
    }

    /// The next turn is asked for a summary, in words that the log does not show.
    pub(super) fn ask_for_summary(&mut self) {
        let parts = vec![SeenPart::new(PartKind::Reminder, sections::COMPACTION, 1)];
        let place = Place { message: Key::default(), ..self.next_place() };
        self.context.put_text(Key::of(sections::COMPACTION), Text { parts, place });
    }

    pub(super) fn call(&self, id: Key) -> Option<&Call> {
        self.pending.get(&id).or_else(|| self.context.get(id))
    }

    pub(super) fn is_pending(&self, id: &str) -> bool {
        self.pending.contains_key(&Key::of(id))
    }

    /// What the model is sent of a call's result from now on.
    pub(super) fn answer(&mut self, id: &str, result: Tokens) {
        self.is_shortened |=
            self.context.get(Key::of(id)).is_some_and(|it| it.seen.result > result.ours);
        self.change(id, |call| {
            (call.seen.result, call.predicted_result) = (result.ours, result.predicted);
            call.images = result.images;
        });
    }

    pub(super) fn fail(&mut self, id: &str) {
        self.change(id, |call| call.seen.failed = true);
    }

    pub(super) fn change(&mut self, id: &str, change: impl FnOnce(&mut Call)) {
        let id = Key::of(id);
        if let Some(call) = self.pending.get_mut(&id) {
            change(call);
        } else if let Some(mut call) = self.context.get(id).cloned() {
            change(&mut call);
            if let Some(made) = self.open.as_mut().and_then(|open| open.calls.get_mut(&id)) {
                made.clone_from(&call.seen);
            }
            self.context.put(id, call);
        }
    }

    /// The pending calls join the history, as those of the latest turn if that is still open.
    pub(super) fn settle_calls(&mut self) {
        for (id, call) in std::mem::take(&mut self.pending) {
            if let Some(open) = &mut self.open {
                open.calls.insert(id, call.seen.clone());
                open.written += call.predicted_arguments;
            }
            self.context.put(id, call);
        }
        for (id, text) in std::mem::take(&mut self.pending_texts) {
            let tokens: u64 = text.parts.iter().map(|part| part.tokens).sum();
            let is_new = !self.context.has_text(id);
            self.open.iter_mut().filter(|_| is_new).for_each(|open| open.written += tokens as f64);
            self.context.put_text(id, text);
        }
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    /// The host has taken all else out of the history.
    pub(super) fn keep(&mut self, stays: impl Fn(Place) -> bool) {
        self.is_shortened |= self.context.retain(stays);
    }

    /// A summary has taken the place of the history, except for what stays.
    pub(super) fn compact(&mut self, stays: impl Fn(Place) -> bool) {
        self.keep(stays);
        self.in_history.iter_mut().for_each(|mentioned| *mentioned = Offered::default());
        (self.is_shortened, self.sent) = (true, None);
    }

    /// No more is to come of the latest turn.
    pub(super) fn close(&mut self, session: &mut Session) {
        self.book_open_turn(session);
        self.closed.extend(self.open.take().map(|open| (open.logged.id, open.first_use())));
    }

    /// As far as it is known. A copy that has lost its usage is no turn.
    pub(super) fn book_open_turn(&mut self, session: &mut Session) {
        let source = self.source(session);
        let Some(open) =
            self.open.as_ref().filter(|open| open.logged.usage != ProviderUsage::default())
        else {
            return;
        };
        if !open.logged.usage.is_possible() {
            session.has_impossible_usage = true;
            return;
        }
        let (offered, logged) = (&open.sent.offered, &open.logged);
        let output = if logged.is_unfinished {
            logged.usage.output.max(open.written as u64)
        } else {
            logged.usage.output
        };
        let changes = open.digests.as_ref().map(|[own, before]| own.changes_since(before));
        let turn = Observed {
            source: source.key,
            conversation: Key::of(&(&self.name, session.tokenizer.name())),
            is_named: true,
            kind: self.kind,
            seen_by: logged.seen_by,
            reply_id: logged.reply_id,
            started: open.started,
            ended: logged.ended,
            surface: open.sent.surface.get_or_init(|| session.surface(offered)).clone(),
            carried: open.carried.clone(),
            calls: open.calls.values().cloned().collect(),
            fixed: open.fixed.clone(),
            texts: open.texts.clone(),
            request: RequestFacts {
                model: open.model.as_str().into(),
                host_tools: offered.host_tools.ours,
                definitions_from: open.definitions_from,
                parts: open.parts,
                usage: Some(ProviderUsage { output, ..logged.usage }),
                reply: ReplyFacts {
                    is_output_estimated: logged.is_unfinished,
                    ..logged.reply.clone()
                },
                compacted: open.is_shortened,
                ..changes.unwrap_or_default()
            },
        };
        session.book(logged.id, source, &self.name, turn);
    }
}
