//! What is recorded of one call.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Key;
use crate::mcp::protocol::Json;
use crate::plumbing::time::Timestamp;

#[derive(Clone, Copy, Debug, Default)]
pub struct CallRecord {
    pub source: Key,
    pub target: Key,
    /// The kind of its target.
    pub kind: CallKind,
    /// The declared conversation and turn.
    pub conversation: Option<Key>,
    pub turn: Option<u32>,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub arguments: u64,
    /// The result as the server sent it, and as the host got it.
    pub raw: u64,
    pub delivered: u64,
    /// What the host would have made of the raw result.
    pub unfiltered: u64,
    /// The tokens that always-on would not have had: all of a lookup, or `call_tool`'s wrapping.
    pub overhead: u64,
    pub failed: bool,
    /// The result had its data both as text and as structured content.
    pub is_doubled: bool,
    /// The meter's queue was full, so the tokens were estimated from the size.
    pub estimated: bool,
    pub route: Route,
    pub delivery: Delivery,
    /// A digest of a held result's handle, or of a task's id. The call that made the result or the
    /// task has it, and so does each call that reads it.
    pub link: Option<Key>,
    pub identity: CallIdentity,
    /// How many of the tool's parameters it gave. Only the proxy knows.
    pub argument_count: Option<u64>,
}

/// A tool whose result went into a held result or a script's value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub target: Target,
    /// Several origins share the charge in proportion to this.
    pub weight: u64,
}

/// What the proxy and the tap can both know of a call, and so join their accounts by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallIdentity {
    /// A digest of the id that the model's reply gave it.
    pub use_id: Option<Key>,
    /// A digest of its arguments. A ledger has it sealed.
    pub arguments: Option<Key>,
}

/// How a call reached its target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    #[default]
    Direct,
    /// Through `call_tool`.
    Wrapped,
    /// From a script, so neither its arguments nor its result entered the context.
    Script,
    /// No call of its own: the host fetched the result of one that had started a task.
    TaskResult,
    /// No call of its own: the tool's share of what `query_result` gave.
    QueryAnswer,
    /// The same, of what `run_code` gave.
    ScriptAnswer,
}

/// What the model got of a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    #[default]
    Whole,
    /// A preview and a handle.
    Held,
    /// What a filter made of it.
    Filtered,
    /// Nothing, as it went to a script.
    Withheld,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum CallKind {
    #[default]
    Tool,
    Resource,
    Prompt,
    Skill,
    /// A meta-tool call that reached no server.
    Discovery,
}

/// What was called.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    pub server: String,
    pub kind: CallKind,
    /// The server's own name for a tool or prompt. Never a name that only a caller used, and
    /// never a URI, which is content.
    pub name: String,
}

impl CallRecord {
    /// Its declared conversation, or else its source.
    pub fn owner(&self) -> Key {
        self.conversation.unwrap_or(self.source)
    }

    /// 1, unless it only completes an earlier call.
    pub fn count(&self) -> u64 {
        u64::from(self.route != Route::TaskResult && !self.is_answer())
    }

    pub fn is_answer(&self) -> bool {
        matches!(self.route, Route::QueryAnswer | Route::ScriptAnswer)
    }

    pub fn is_from_script(&self) -> bool {
        self.route == Route::Script
    }
}

impl CallIdentity {
    /// A digest that is the same for any spacing or order of keys, since hosts write the model's arguments anew.
    pub fn digest_of(arguments: &Json) -> Key {
        match arguments.decode::<serde_json::Value>() {
            Some(mut value) => {
                value.sort_all_objects();
                Key::of(&value)
            }
            None => Key::of(&arguments.compact()),
        }
    }
}

impl Route {
    const ALL: [Self; 6] = [
        Self::Direct,
        Self::Wrapped,
        Self::Script,
        Self::TaskResult,
        Self::QueryAnswer,
        Self::ScriptAnswer,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Wrapped => "call_tool",
            Self::Script => "script",
            Self::TaskResult => "task",
            Self::QueryAnswer => "query_answer",
            Self::ScriptAnswer => "script_answer",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|route| route.name() == name)
    }
}

impl Delivery {
    const ALL: [Self; 4] = [Self::Whole, Self::Held, Self::Filtered, Self::Withheld];

    pub fn name(self) -> &'static str {
        match self {
            Self::Whole => "whole",
            Self::Held => "held",
            Self::Filtered => "filtered",
            Self::Withheld => "withheld",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|delivery| delivery.name() == name)
    }
}

impl CallKind {
    const ALL: [Self; 5] = [Self::Tool, Self::Resource, Self::Prompt, Self::Skill, Self::Discovery];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Resource => "resource",
            Self::Prompt => "prompt",
            Self::Skill => "skill",
            Self::Discovery => "discovery",
        }
    }

    /// Who starts its use, and when it costs.
    pub fn terms(self) -> [&'static str; 2] {
        match self {
            Self::Tool => ["the model", "every turn"],
            Self::Resource => ["the application", "from the turn it is read"],
            Self::Prompt => ["the user", "from the turn it is started"],
            Self::Skill => ["the model or the user", "a line every turn; the rest once loaded"],
            Self::Discovery => ["the model", "meta-tools every turn; lookups once made"],
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

impl Target {
    /// Stands for a name that no server lists.
    pub const UNLISTED: &str = "(unlisted)";
    /// Stands for the server of the meta-tools.
    pub const PROXY: &str = "(ctxtax)";
    /// Stands for the server of a host's own tools, and of its tool search.
    pub const HOST: &str = "(host)";
    /// Stands for the server of the configured skills.
    pub const SKILLS: &str = "(skills)";

    /// The meta-tools that the arithmetic tells apart.
    pub const SEARCH: &str = "search_tools";
    pub const DESCRIBE: &str = "describe_tools";
    pub const RUN_CODE: &str = "run_code";
    pub const QUERY: &str = "query_result";
    pub const LIST_RESOURCES: &str = "list_resources";
    pub const READ_RESOURCE: &str = "read_resource";

    /// The tools with which hosts search for others.
    pub const HOST_LOOKUPS: [&str; 2] = ["ToolSearch", "tool_search"];

    pub fn new(server: &str, kind: CallKind, name: &str) -> Self {
        Self { server: server.to_owned(), kind, name: name.to_owned() }
    }

    /// Stands for a whole server.
    pub fn server(name: &str) -> Self {
        Self::new(name, CallKind::Tool, "")
    }

    /// A tool that has nothing to do with MCP, and so is no part of the tax.
    pub fn is_hosts_own(&self) -> bool {
        self.server == Self::HOST && self.kind == CallKind::Tool
    }

    /// The host's own search for tools. Its tokens are part of the tax, but it is no MCP call.
    pub fn is_hosts_lookup(&self) -> bool {
        self.server == Self::HOST && self.kind == CallKind::Discovery
    }

    /// A search for tools, whether it is a meta-tool or the host's own.
    pub fn is_lookup(&self) -> bool {
        match self.server.as_str() {
            Self::HOST => {
                Self::HOST_LOOKUPS.contains(&self.name.as_str()) || self.kind == CallKind::Discovery
            }
            _ => {
                self.kind == CallKind::Discovery
                    && [Self::SEARCH, Self::DESCRIBE].contains(&self.name.as_str())
            }
        }
    }

    pub fn key(&self) -> Key {
        Key::of(&(&self.server, self.kind, &self.name))
    }

    /// The name in a column or label that tools share with prompts and resources.
    pub fn label(&self) -> String {
        match self.kind {
            CallKind::Tool | CallKind::Discovery => self.name.clone(),
            CallKind::Skill => format!("(skill) {}", self.name).trim_end().to_owned(),
            CallKind::Resource => "(resources)".to_owned(),
            CallKind::Prompt => format!("(prompt) {}", self.name),
        }
    }
}

/// A call that a turn made.
#[derive(Clone, Debug)]
pub struct MadeCall {
    pub target: Arc<Target>,
    pub record: CallRecord,
}

impl MadeCall {
    /// A direct call whose result passed whole.
    pub fn plain(target: Arc<Target>, arguments: u64, result: u64) -> Self {
        let record = CallRecord {
            kind: target.kind,
            arguments,
            raw: result,
            delivered: result,
            unfiltered: result,

            ..CallRecord::default()
        };
        Self { target, record }
    }
}
