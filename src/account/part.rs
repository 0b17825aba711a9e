//! Parts: the named stretches of a request or a reply.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CallKind, Key, Target};

/// In the order in which the parts that enter with one turn stand in its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartKind {
    /// What a first request has beyond its known parts, where its source does not show the fixed prompt.
    Fixed,
    Definition,
    System,
    Memory,
    Agent,
    Instructions,
    Summary,
    Thinking,
    Assistant,
    Arguments,
    Result,
    /// A search for tools, with its answer.
    Lookup,
    Image,
    Skill,
    Hook,
    Reminder,
    User,
    Unexplained,
    Output,
    Fee,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct PartName {
    pub kind: PartKind,
    /// What it is of. All that has nothing to do with MCP has the server [`Target::HOST`].
    pub of: Target,
    /// A shell's program, or how the size was found.
    pub detail: Option<String>,
}

/// A part that a source saw, other than a call or one of MCP's definitions.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SeenPart {
    pub kind: PartKind,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Of the tool that gave an image, if that is MCP's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// In the model's tokens, as far as the counting model can tell.
    pub tokens: u64,
    /// No source saw it. It is what the first request probably held, and only divides what is left of that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_guessed: bool,
}

/// The parts that most requests of a host repeat: its definitions, system prompt, memory files and lists.
#[derive(Debug, Default)]
pub struct FixedParts {
    /// A digest of `parts`, or 0 if there are none.
    pub key: Key,
    pub parts: Vec<SeenPart>,
}

impl PartKind {
    pub const ALL: [Self; 20] = [
        Self::Fixed,
        Self::Definition,
        Self::System,
        Self::Memory,
        Self::Agent,
        Self::Instructions,
        Self::Summary,
        Self::Thinking,
        Self::Assistant,
        Self::Arguments,
        Self::Result,
        Self::Lookup,
        Self::Image,
        Self::Skill,
        Self::Hook,
        Self::Reminder,
        Self::User,
        Self::Unexplained,
        Self::Output,
        Self::Fee,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fixed => "fixed",
            Self::Definition => "definition",
            Self::System => "system",
            Self::Memory => "memory",
            Self::Agent => "agent",
            Self::Instructions => "instructions",
            Self::Summary => "summary",
            Self::Thinking => "thinking",
            Self::Assistant => "assistant",
            Self::Arguments => "arguments",
            Self::Result => "result",
            Self::Lookup => "lookup",
            Self::Image => "image",
            Self::Skill => "skill",
            Self::Hook => "hook",
            Self::Reminder => "reminder",
            Self::User => "user",
            Self::Unexplained => "unexplained",
            Self::Output => "output",
            Self::Fee => "fee",
        }
    }

    /// For a legend.
    pub fn title(self) -> &'static str {
        match self {
            Self::Fixed => "Rest of the fixed prompt",
            Self::Definition => "Tool definitions",
            Self::System => "System prompt",
            Self::Memory => "Memory files",
            Self::Agent => "List of agents",
            Self::Instructions => "Servers' instructions",
            Self::Summary => "Summaries",
            Self::Thinking => "Earlier thinking",
            Self::Assistant => "Earlier replies",
            Self::Arguments => "Tool arguments",
            Self::Result => "Tool results",
            Self::Lookup => "Searches for tools",
            Self::Image => "Images",
            Self::Skill => "Skills",
            Self::Hook => "Hooks",
            Self::Reminder => "Reminders",
            Self::User => "Prompts",
            Self::Unexplained => "Unexplained",
            Self::Output => "Output",
            Self::Fee => "Fees",
        }
    }

    /// Whether most requests of a host repeat the parts of this kind.
    pub fn is_listed(self) -> bool {
        matches!(self, Self::Definition | Self::System | Self::Memory | Self::Skill | Self::Agent)
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

impl PartName {
    /// The detail of a part whose size no source gave.
    pub const ESTIMATED: &str = "estimated";
    /// The detail of what is unexplained in a first request that its source shows whole.
    pub const FROM_THE_START: &str = "first request";
    /// The name of what a provider adds to the system prompt of a request with tools.
    pub const TOOL_USE: &str = "tool use";
    /// The name of what only a host's own total shows.
    pub const UNLOGGED: &str = "unlogged requests";

    pub fn new(kind: PartKind, of: Target) -> Self {
        Self { kind, of, detail: None }
    }

    /// A part that has nothing to do with MCP.
    pub fn of_host(kind: PartKind, name: &str) -> Self {
        Self::new(kind, Target::new(Target::HOST, CallKind::Tool, name))
    }

    pub fn is_tax(&self) -> bool {
        !self.of.is_hosts_own()
    }

    /// It is somewhere in the fixed prompt, where no source has seen it.
    pub fn is_unseen_in_prompt(&self) -> bool {
        matches!(self.detail.as_deref(), Some(Self::ESTIMATED | Self::FROM_THE_START))
    }

    /// The kind that reports give it. The tax keeps arguments and results apart even where they are of a lookup.
    pub fn shown_kind(&self) -> PartKind {
        match self.kind {
            PartKind::Image => self.kind,
            _ if self.of.kind == CallKind::Skill => PartKind::Skill,
            PartKind::Arguments | PartKind::Result if self.of.is_lookup() => PartKind::Lookup,
            other => other,
        }
    }
}

impl SeenPart {
    pub fn new(kind: PartKind, name: &str, tokens: u64) -> Self {
        Self { kind, name: name.to_owned(), server: None, tokens, is_guessed: false }
    }

    pub fn part_name(&self) -> PartName {
        let server = self.server.as_deref().unwrap_or(Target::HOST);
        let of = Target::new(server, CallKind::Tool, &self.name);
        PartName {
            kind: self.kind,
            of,
            detail: self.is_guessed.then(|| PartName::ESTIMATED.to_owned()),
        }
    }
}

impl FixedParts {
    pub fn new(parts: Vec<SeenPart>) -> Arc<Self> {
        Arc::new(Self {
            key: if parts.is_empty() { Key::default() } else { Key::of(&parts) },
            parts,
        })
    }

    pub fn has(&self, kind: PartKind) -> bool {
        self.parts.iter().any(|part| part.kind == kind)
    }
}
