//! What each host makes of definitions and results on their way to its model. No I/O.
//!
//! The figures here were read off each host's requests; `tests/hosts` checks them again.

mod results;
mod schema;

use schema::Dialect;
use serde::Serialize;
use serde_json::json;

use crate::hosts::files::{HostKind, Setup};
use crate::mcp::protocol::{Json, Revision};
use crate::model::tokens::Tokenizer;
use crate::plumbing::text::{self, plain_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HostProfile {
    pub host: HostKind,
    /// It sends a definition only once its model has asked for it.
    pub defers: bool,
    /// It defers only if MCP's definitions reach this in both bytes and number.
    defers_from: Option<ListSize>,
    dialect: Dialect,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ListSize {
    pub bytes: usize,
    pub tools: usize,
}

/// Copilot CLI defers from about 30 tools, of which 17 are its own.
const COPILOT_DEFERS_FROM: ListSize = ListSize { bytes: 0, tools: 13 };
/// Kiro's default is 5% of a window of 200,000 tokens.
const KIRO_DEFERS_FROM: ListSize = ListSize { bytes: 40_000, tools: 0 };
/// How the names begin of the models that Codex knows. It defers for no other.
const CODEX_MODELS: [&str; 13] = [
    "gpt-5.5",
    "gpt-5.6-luna",
    "gpt-5.6-sol",
    "gpt-5.6-terra",
    "gpt-6-astra",
    "gpt-6-luna",
    "gpt-6-sol",
    "gpt-6.1-sol",
    "gpt-6.1-terra",
    "gpt-6.2-astra",
    "gpt-6.2-sol",
    "gpt-6.3-astra",
    "gpt-daybreak-",
];

/// What one tool adds to a turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct ToolTokens {
    pub idle: u64,
    /// More, once a host that defers has loaded it.
    pub loaded: u64,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub name: &'static str,
    /// `None` if the profile rests on the host's documentation alone.
    pub checked_against: Option<&'static str>,
    pub defers: bool,
}

impl HostProfile {
    /// With the host's default settings.
    pub fn of(host: HostKind) -> Self {
        let dialect = match host {
            HostKind::Codex => Dialect::Codex,
            HostKind::GeminiCli => Dialect::GeminiCli,
            HostKind::OpenCode => Dialect::OpenCode,
            _ => Dialect::Unchanged,
        };
        Self {
            host,
            dialect,
            defers_from: (host == HostKind::CopilotCli).then_some(COPILOT_DEFERS_FROM),
            // VS Code defers for Claude, and no file says which model is chosen.
            defers: matches!(
                host,
                HostKind::ClaudeCode
                    | HostKind::Codex
                    | HostKind::Cursor
                    | HostKind::VsCode
                    | HostKind::CopilotCli
            ),
        }
    }

    pub fn of_setup(host: HostKind, setup: &Setup) -> Self {
        let mut profile = Self::of(host);
        let model = setup.setting("/model").and_then(|model| model.as_str());
        let is = |name, values: [&str; 2]| {
            setup.variable(name).is_some_and(|value| values.contains(&value))
        };
        match (host, model.and_then(|model| model.split_once('/'))) {
            (HostKind::ClaudeCode, _) => {
                profile.defers = !is("ENABLE_TOOL_SEARCH", ["false", "0"])
                    && !is("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", ["true", "1"]);
                profile.defers_from = threshold(setup)
                    .filter(|_| profile.defers)
                    .map(|bytes| ListSize { bytes, tools: 0 });
            }
            (HostKind::Codex, with_provider) => {
                let name = with_provider.map(|(_, name)| name).or(model);
                profile.defers =
                    name.is_none_or(|name| CODEX_MODELS.iter().any(|it| name.starts_with(it)));
            }
            (HostKind::Kiro, _)
                if setup.setting("/toolSearch.enabled").is_some_and(|it| *it == true) =>
            {
                let is_zero = |key| setup.setting(key).is_some_and(|it| *it == 0);
                let is_forced = is_zero("/toolSearch.minPct") || is_zero("/toolSearch.minTokens");
                (profile.defers, profile.defers_from) =
                    (true, (!is_forced).then_some(KIRO_DEFERS_FROM));
            }
            (HostKind::OpenCode, Some(("openai", _))) => {
                profile.dialect = Dialect::OpenCodeResponses
            }
            (HostKind::OpenCode, Some(("google", _))) => profile.dialect = Dialect::OpenCodeGemini,
            _ => {}
        }
        profile
    }

    /// With so much of MCP's definitions.
    #[must_use]
    pub fn facing(self, size: ListSize) -> Self {
        let reaches = |least: ListSize| size.bytes >= least.bytes && size.tools >= least.tools;
        Self { defers: self.defers_from.map_or(self.defers, reaches), ..self }
    }

    /// For a proxy that sees only some of the host's tools.
    #[must_use]
    pub fn beside(self, others: impl FnOnce() -> ListSize) -> Self {
        let less_others = |least: ListSize| {
            let others = others();
            ListSize {
                bytes: least.bytes.saturating_sub(others.bytes),
                tools: least.tools.saturating_sub(others.tools),
            }
        };
        Self { defers_from: self.defers_from.map(less_others), ..self }
    }

    /// The revision that it tries first.
    pub fn revision(self) -> Revision {
        if matches!(self.host, HostKind::ClaudeCode | HostKind::Codex) {
            Revision::MODERN
        } else {
            Revision::LATEST_LEGACY
        }
    }

    /// What it declares. Some servers offer a tool only to a host that has roots, or can ask its user.
    pub fn capabilities(self) -> Json {
        let (roots, elicitation) = (json!({"listChanged": true}), json!({"form": {}, "url": {}}));
        Json::from(match self.host {
            HostKind::ClaudeCode => json!({"roots": roots, "elicitation": elicitation}),
            HostKind::Codex => json!({"elicitation": elicitation}),
            HostKind::GeminiCli => json!({"roots": roots}),
            HostKind::OpenCode => json!({"roots": {}}),
            _ => json!({}),
        })
    }

    pub fn summary(self) -> Summary {
        let checked_against = match self.host {
            HostKind::ClaudeCode => Some("2.1.358"),
            HostKind::Codex => Some("0.177.3"),
            HostKind::GeminiCli => Some("0.72.0"),
            HostKind::OpenCode => Some("1.19.5"),
            _ => None,
        };
        Summary { name: self.host.name(), checked_against, defers: self.defers }
    }

    /// `key` is the server's name in the host's config.
    fn name(self, key: &str, tool: &str) -> String {
        match self.host {
            HostKind::ClaudeCode => plain_name(&format!("mcp__{key}__{tool}")),
            HostKind::Codex => plain_name(tool).replace('-', "_"),
            HostKind::GeminiCli => {
                let name = plain_name(&format!("mcp_{key}_{tool}"));
                if name.len() > 63 {
                    format!("{}...{}", &name[..30], &name[name.len() - 30..])
                } else {
                    name
                }
            }
            HostKind::OpenCode => plain_name(&format!("{key}_{tool}")),
            _ => tool.to_owned(),
        }
    }

    /// The definition as the model gets it, or `None` if the host leaves it out.
    pub fn definition(self, key: &str, tool: &Json) -> Option<Json> {
        let members = tool.members();
        let name = self.name(key, &members.string("name")?);
        let audiences =
            tool.at(&["_meta", "ui", "visibility"]).and_then(|it| it.decode::<Vec<String>>());
        let is_for_app =
            audiences.is_some_and(|audiences| !audiences.iter().any(|it| it == "model"));
        let is_claude = self.host == HostKind::ClaudeCode;
        if (is_for_app && (is_claude || self.host == HostKind::Codex))
            || (is_claude && name.len() > 128)
        {
            return None;
        }
        let longest = match (is_claude, self.defers) {
            (true, true) => 16_384,
            (true, false) => 4096,
            _ => usize::MAX,
        };
        let description = members
            .string("description")
            .map(|description| Json::of(&text::clip(&description, longest)));
        let schema = members.present("inputSchema").and_then(|schema| self.dialect.rewrite(schema));
        let sent = [
            ("name", Some(Json::of(&name))),
            ("description", description),
            ("inputSchema", schema),
        ];
        Some(Json::object(sent.into_iter().filter_map(|(key, value)| Some((key, value?)))))
    }

    pub fn cost(
        self,
        tokenizer: Tokenizer,
        key: &str,
        tool: &Json,
        is_always_loaded: bool,
    ) -> ToolTokens {
        let Some(definition) = self.definition(key, tool) else { return ToolTokens::default() };
        let whole = tokenizer.count_definition(&definition);
        let asks_to_be = self.host == HostKind::ClaudeCode
            && tool.at(&["_meta", "anthropic/alwaysLoad"]).is_some_and(|it| it.is_true());
        match self.host {
            _ if !self.defers || is_always_loaded || asks_to_be => {
                ToolTokens { idle: whole, loaded: 0 }
            }
            // One line a server, which is counted with the instructions.
            HostKind::Codex => ToolTokens { idle: 0, loaded: whole },
            _ => ToolTokens {
                idle: tokenizer.count(&definition.string("name").unwrap_or_default()) + 1,
                loaded: whole,
            },
        }
    }

    /// What every turn carries for a server beside its tools.
    pub fn instructions(self, key: &str, text: Option<&str>) -> Option<String> {
        let namespace = || format!("mcp__{}", plain_name(key).replace('-', "_"));
        match (self.host, text) {
            (HostKind::Codex, None) if self.defers => Some(format!("- {}\n", namespace())),
            (HostKind::Codex, Some(text)) if self.defers => Some(format!(
                "- {}: {}\n",
                namespace(),
                text::clip(text.lines().next().unwrap_or(text), 250)
            )),
            (HostKind::Codex, None) => Some(format!("Tools in the {} namespace.", namespace())),
            (HostKind::ClaudeCode, Some(text)) => Some(text::clip(text, 4096)),
            (_, text) => text.map(str::to_owned),
        }
    }
}

/// `ENABLE_TOOL_SEARCH=auto:N` defers from N% of the model's context window.
fn threshold(setup: &Setup) -> Option<usize> {
    /// What Claude Code reckons with where it cannot ask for a count.
    const BYTES_PER_TOKEN: f64 = 2.5;
    const WITH_SMALL_WINDOW: [&str; 6] = ["haiku", "-3-", "-4-0", "-4-1", "-4-2025", "-4-5"];
    let percent = match setup.variable("ENABLE_TOOL_SEARCH")?.strip_prefix("auto")? {
        "" => 10,
        given => given.trim_start_matches(':').parse::<u8>().unwrap_or(100),
    };
    let is_small = |model: &str| {
        !model.ends_with("[1m]") && WITH_SMALL_WINDOW.iter().any(|it| model.contains(it))
    };
    let window = if setup.model().is_some_and(is_small) { 200_000.0 } else { 1_000_000.0 };
    Some((window * f64::from(percent) / 100.0 * BYTES_PER_TOKEN) as usize)
}

impl std::fmt::Display for Summary {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.checked_against {
            Some(version) => write!(out, "{}, checked against {version}", self.name)?,
            None => write!(out, "{}, from its documentation only", self.name)?,
        }
        if self.defers { write!(out, "; it defers tools itself") } else { Ok(()) }
    }
}
