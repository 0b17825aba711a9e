//! From the name that a model knows a tool by, back to its server and its own name.

use crate::account::{CallKind, Target};
use crate::hosts::files::HostKind;
use crate::hosts::files::wrapped::ENTRY_NAME;
use crate::mcp::protocol::Json;
use crate::plumbing::text;
use crate::tools::catalog::names;
use crate::tools::surface::MetaTool;

/// Stands for the server of a tool whose name does not tell.
const UNKNOWN: &str = "(unknown)";
const OPENCODE_BUILTINS: [&str; 4] = ["apply_patch", "plan_enter", "plan_exit", "web_search"];
const LONGEST_NAME: usize = 200;

pub struct Naming<'a> {
    pub host: Option<HostKind>,
    /// The keys in the host's config, which tell where a name with single underscores divides.
    pub servers: &'a [String],
    /// Some tool says that it comes from MCP, so the others do not.
    pub marks_mcp: bool,
}

impl Naming<'_> {
    /// `None` for the host's own tools.
    pub(super) fn of_definition(&self, name: &str) -> Option<Target> {
        let (server, tool) = match name.strip_prefix("mcp_") {
            Some(rest) if rest.starts_with('_') => names::split(&rest[1..])?,
            Some(rest) => self.divide(rest)?,
            None if self.host == Some(HostKind::OpenCode) => self
                .divide(name)
                .filter(|_| !OPENCODE_BUILTINS.contains(&name) && !is_resource_tool(name))?,
            None if self.host.is_some() || self.marks_mcp => return None,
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
        unwrapped(behind_proxy(server, tool), arguments)
    }

    pub fn of_hosts_own(name: &str) -> Target {
        clipped(Target::HOST, CallKind::Tool, name)
    }

    fn of_mcp_call(&self, name: &str, arguments: &str) -> Option<Target> {
        match self.of_definition(name) {
            Some(target) => Some(unwrapped(target, arguments)),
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
fn unwrapped(target: Target, arguments: &str) -> Target {
    let is_wrapper =
        [MetaTool::Call, MetaTool::CallReadOnly].iter().any(|it| it.name() == target.name);
    let inner = is_wrapper.then(|| argument(arguments, "name")).flatten();
    inner.map_or(target, |inner| behind_proxy(UNKNOWN, &inner))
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
