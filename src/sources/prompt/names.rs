//! From the name that a model knows a tool by, back to its server and its own name.

use crate::account::{CallKind, Target};
use crate::hosts::files::HostKind;
use crate::hosts::files::wrapped::ENTRY_NAME;
use crate::ledger::meter::ServedNames;
use crate::mcp::protocol::Json;
use crate::model::requests::Definition;
use crate::plumbing::text;
use crate::tools::catalog::names;
use crate::tools::surface::MetaTool;

/// Stands for the server of a tool whose name does not tell.
pub const UNKNOWN: &str = "(unknown)";
const OPENCODE_BUILTINS: [&str; 4] = ["apply_patch", "plan_enter", "plan_exit", "web_search"];
const LONGEST_NAME: usize = 200;

pub struct Naming<'a> {
    pub host: Option<HostKind>,
    /// The keys in the host's config, which tell where a name with single underscores divides.
    pub servers: &'a [String],
    pub marking: Marking,
    /// Those of a proxy in this process.
    pub served: Option<&'a ServedNames>,
}

/// How the names in a request of an unknown host tell MCP's tools from the host's own.
#[derive(Clone, Copy, PartialEq)]
pub enum Marking {
    /// They begin with `mcp_`.
    Mcp,
    /// They are as a proxy gives them: `server__tool`, or a meta-tool's.
    Server,
    /// Nothing tells, so all are taken for MCP's.
    None,
}

impl Marking {
    pub fn of(tools: &[Definition], served: Option<&ServedNames>) -> Self {
        let has = |is_wanted: fn(&str) -> bool| tools.iter().any(|tool| is_wanted(&tool.name));
        // A server may have a tool with the name of one meta-tool, but hardly two.
        let is_meta = |tool: &&Definition| MetaTool::ALL.iter().any(|it| it.name() == tool.name);
        let has_meta_tools = tools.iter().filter(is_meta).nth(1).is_some();
        if has(|name| name.starts_with("mcp_")) {
            Self::Mcp
        } else if served.is_some() || has_meta_tools || has(|name| names::split(name).is_some()) {
            Self::Server
        } else {
            Self::None
        }
    }
}

impl Naming<'_> {
    pub fn of_host(host: HostKind) -> Self {
        Self { host: Some(host), ..Self::marked(Marking::Mcp) }
    }

    pub fn marked(marking: Marking) -> Self {
        Self { host: None, servers: &[], marking, served: None }
    }

    /// `None` for the host's own tools.
    pub(super) fn of_definition(&self, name: &str) -> Option<Target> {
        if let Some(target) = self.served.and_then(|it| it.target(name)) {
            return Some(target);
        }
        let is_of_proxy = || {
            names::split(name).is_some()
                || (self.served.is_none() && MetaTool::ALL.iter().any(|it| it.name() == name))
        };
        let (server, tool) = match name.strip_prefix("mcp_") {
            Some(rest) if rest.starts_with('_') => names::split(&rest[1..])?,
            Some(rest) => self.divide(rest)?,
            None if self.host == Some(HostKind::OpenCode) => self
                .divide(name)
                .filter(|_| !OPENCODE_BUILTINS.contains(&name) && !is_resource_tool(name))?,
            None if self.host.is_some() || self.marking == Marking::Mcp => return None,
            None if self.marking == Marking::Server && !is_of_proxy() => return None,
            None => (UNKNOWN, name),
        };
        Some(behind_proxy(server, tool))
    }

    fn divide<'n>(&self, name: &'n str) -> Option<(&'n str, &'n str)> {
        let keys = self
            .servers
            .iter()
            .map(|key| text::plain_name(key))
            .filter(|key| name.starts_with(&format!("{key}_")));
        let end = keys.map(|key| key.len()).max().or_else(|| {
            name.find('_')
                .filter(|_| self.servers.is_empty() || self.host != Some(HostKind::OpenCode))
        })?;
        Some((&name[..end], &name[end + 1..]))
    }

    /// Follows `call_tool`, Codex's scripts and hosts' resource tools to what they reach.
    pub fn of_call(&self, name: &str, arguments: &str) -> Target {
        self.of_mcp_call(name, arguments).unwrap_or_else(|| Self::of_hosts_own(name))
    }

    /// For a log that names the server and the tool apart.
    pub fn of_named_call(server: &str, tool: &str, arguments: &str) -> Target {
        unwrapped(behind_proxy(server, tool), arguments, None)
    }

    pub fn of_hosts_own(name: &str) -> Target {
        clipped(Target::HOST, CallKind::Tool, name)
    }

    fn of_mcp_call(&self, name: &str, arguments: &str) -> Option<Target> {
        match self.of_definition(name) {
            Some(target) => Some(unwrapped(target, arguments, self.served)),
            None if is_resource_tool(name) => Some(clipped(
                argument(arguments, "server").as_deref().unwrap_or(UNKNOWN),
                CallKind::Resource,
                "",
            )),
            None if name == "exec" && arguments.contains("tools.mcp__") => {
                let (_, rest) = arguments.split_once("tools.mcp__")?;
                let called =
                    rest.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').next()?;
                self.of_definition(&format!("mcp__{called}"))
            }
            None if matches!(name, "ToolSearch" | "tool_search")
                || (name == "exec" && arguments.contains("ALL_TOOLS")) =>
            {
                Some(Target::new(Target::HOST, CallKind::Discovery, name))
            }
            None => None,
        }
    }
}

fn argument(arguments: &str, key: &str) -> Option<String> {
    Json::parse(arguments.to_owned()).ok()?.string(key)
}

/// The tool that a call of `call_tool` reaches.
fn unwrapped(target: Target, arguments: &str, served: Option<&ServedNames>) -> Target {
    let is_wrapper =
        [MetaTool::Call, MetaTool::CallReadOnly].iter().any(|it| it.name() == target.name);
    let inner = is_wrapper.then(|| argument(arguments, "name")).flatten();
    inner.map_or(target, |inner| {
        served.and_then(|it| it.target(&inner)).unwrap_or_else(|| behind_proxy(UNKNOWN, &inner))
    })
}

fn is_resource_tool(name: &str) -> bool {
    name.contains("McpResource") || name.contains("_mcp_resource")
}

/// Behind ctxtax's own entry, a name holds its server once more.
fn behind_proxy(server: &str, tool: &str) -> Target {
    let is_ours = server == UNKNOWN || server.starts_with(ENTRY_NAME);
    let is_meta =
        |meta: &MetaTool| meta.name() == tool && (is_ours || *meta == MetaTool::QueryResult);
    match names::split(tool).filter(|_| is_ours) {
        _ if is_ours && [MetaTool::LoadSkill, MetaTool::RunSkillScript].iter().any(is_meta) => {
            Target::new(Target::SKILLS, CallKind::Skill, tool)
        }
        _ if MetaTool::ALL.iter().any(is_meta) => {
            Target::new(Target::PROXY, CallKind::Discovery, tool)
        }
        Some((server, tool)) => clipped(server, CallKind::Tool, tool),
        None => clipped(server, CallKind::Tool, tool),
    }
}

fn clipped(server: &str, kind: CallKind, name: &str) -> Target {
    Target::new(&text::clip(server, LONGEST_NAME), kind, &text::clip(name, LONGEST_NAME))
}
