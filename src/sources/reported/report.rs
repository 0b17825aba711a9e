//! [`Report`]: one record of a gateway or of telemetry, in terms that fit them all.

use crate::account::{CallIdentity, ConversationKind, Key, ReplyFacts, ReportKind, Target};
use crate::hosts::programs::Program;
use crate::mcp::protocol::Json;
use crate::model::api::Api;
use crate::model::requests::{Author, Item, Prompt};
use crate::model::usage::ProviderUsage;
use crate::plumbing::calendar::Zone;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;
use crate::sources::tap::Recording;

/// A session whose id is so long is the same whoever reports it.
const UNIQUE_ID: usize = 20;

pub(super) struct Report {
    /// The kind of system that wrote it, and the record's id there.
    pub system: &'static str,
    pub id: Key,
    pub kind: ReportKind,
    pub host: String,
    pub whose: Affiliation,
    pub conversation: Belonging,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub content: Content,
}

/// A record that should tell of a turn, and lacks what that takes.
pub(super) struct Unreadable;

/// `None` for a record of something else, such as a failed request.
pub(super) type Reading = Result<Option<Report>, Unreadable>;

#[derive(Clone)]
pub(super) struct Belonging {
    pub name: String,
    pub kind: ConversationKind,
    /// The name is the host's own.
    pub is_named: bool,
    /// No other user's conversation can have the name.
    pub is_unique: bool,
}

pub(super) enum Content {
    Request(Box<Recording>),
    Usage(Box<Usage>),
    Call(Call),
    /// What the user said.
    Prompt(Size),
}

#[derive(Default)]
pub(super) struct Usage {
    pub model: String,
    pub alias: Option<String>,
    pub tokens: ProviderUsage,
    pub facts: ReplyFacts,
    pub reply_id: Option<Key>,
    /// The definitions and the system prompt, as far as they are told.
    pub preamble: Prompt,
}

pub(super) struct Call {
    pub target: Target,
    pub identity: CallIdentity,
    pub program: Option<Program>,
    pub arguments: Size,
    pub result: Size,
    pub failed: bool,
}

pub(super) enum Size {
    Text(String),
    Bytes(u64),
    /// Only this beginning of it is told, which may be empty.
    Cut(String),
}

impl Content {
    /// `None` if it is no turn.
    pub(super) fn input(&self) -> Option<u64> {
        self.tokens().map(|tokens| tokens.input)
    }

    pub(super) fn tokens(&self) -> Option<ProviderUsage> {
        match self {
            Self::Request(recording) => recording.reply.usage,
            Self::Usage(usage) => Some(usage.tokens),
            Self::Call(_) | Self::Prompt(_) => None,
        }
    }

    /// A gateway charges for an image or a sound without any token.
    pub(super) fn is_free(&self) -> bool {
        let is_charged = matches!(self, Self::Usage(usage) if usage.facts.charged.is_some());
        !is_charged && self.tokens() == Some(ProviderUsage::default())
    }
}

impl Belonging {
    pub(super) fn session(id: &str, agent: Option<&str>) -> Self {
        let (name, kind) = match agent {
            Some(agent) => (format!("{id}/{agent}"), ConversationKind::SubAgent),
            None => (id.to_owned(), ConversationKind::Main),
        };
        Self { name, kind, is_named: true, is_unique: id.len() >= UNIQUE_ID }
    }

    /// `digest` is that of a trace's or a request's id.
    pub(super) fn unnamed(digest: Key) -> Self {
        Self {
            name: format!("{:016x}", digest.0),
            kind: ConversationKind::Main,
            is_named: false,
            is_unique: true,
        }
    }

    /// Of the requests beside it that have neither its history nor its tools.
    pub(super) fn side(&self) -> Self {
        let session = self.name.split('/').next().unwrap_or_default();
        Self { name: format!("{session}/side"), kind: ConversationKind::Side, ..*self }
    }

    /// Every request of a conversation repeats its first prompt and the model's first reply. The first request
    /// has that reply in `reply`.
    pub(super) fn by_opening(recording: &Recording, reply: &Json) -> Option<Self> {
        let items = &recording.prompt.items;
        let prompt = items.iter().find_map(|item| match item {
            Item::Text { text, by: Author::User } => Some(text),
            _ => None,
        });
        let mark = first_reply(items).or_else(|| first_reply(&items_of_reply(recording, reply)))?;
        // Many users of one service may open in the same way.
        let belonging = Self { is_unique: false, ..Self::unnamed(Key::of(&(prompt, mark))) };
        recording.prompt.continues.is_none().then_some(belonging)
    }
}

/// The id of its first call, or else its first words.
fn first_reply(items: &[Item]) -> Option<String> {
    let is_of_model = |item: &&Item| match item {
        Item::Text { by, .. } => by.is_model(),
        Item::Call { .. } => true,
        _ => false,
    };
    let reply = items
        .iter()
        .filter(|it| !matches!(it, Item::Unread))
        .skip_while(|it| !is_of_model(it))
        .take_while(is_of_model);
    let call = reply
        .clone()
        .find_map(|item| if let Item::Call { id, .. } = item { Some(id.as_str()) } else { None });
    let mut words = reply.filter_map(|item| {
        if let Item::Text { text, by: Author::Model } = item { Some(text.trim()) } else { None }
    });
    call.or_else(|| words.find(|it| !it.is_empty())).map(str::to_owned)
}

/// A gateway may log a reply in another API's form than its request.
fn items_of_reply(recording: &Recording, reply: &Json) -> Vec<Item> {
    let of_chat = reply.get("choices").and_then(|all| all.elements().first()?.get("message"));
    let message = of_chat
        .map(|it| (Api::Chat, it))
        .or_else(|| Some((Api::Converse, reply.at(&["output", "message"])?)));
    let read = |(api, message): (Api, Json)| {
        Prompt::read(api, "", &Json::object([("messages", Json::array([&message]))]).members())
    };
    message
        .and_then(read)
        .unwrap_or_else(|| Prompt::of_output(recording.api, &recording.reply.output))
        .items
}

/// From seconds since 1970, or from a date with a time. One without an offset is in UTC.
pub(super) fn time_of(written: &Json) -> Option<Timestamp> {
    let Some(text) = written.as_string() else { return of_micros(written.decode::<f64>()? * 1e6) };
    let in_utc = || Some(Timestamp::of_clock(text.parse().ok()?, &Zone::default()).0);
    of_micros(
        text.parse::<jiff::Timestamp>().ok().map(|it| it.as_microsecond()).or_else(in_utc)? as f64
    )
}

pub(super) fn of_micros(micros: f64) -> Option<Timestamp> {
    Some(Timestamp(micros as i64)).filter(|at| at.0 > 0 && *at < Timestamp::LAST)
}

/// Databases and telemetry often hold JSON as a string.
pub(super) fn unquoted(value: &Json) -> Json {
    value.as_string().and_then(|text| Json::parse(text).ok()).unwrap_or_else(|| value.clone())
}
