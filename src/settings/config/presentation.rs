//! How tools are shown to the model. These settings can change while the proxy runs.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::results::{DEFAULT_BUDGET, ResultRule};
use crate::hosts::files::{ApprovalModes, HostServer, Rulings};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Every enabled definition
    #[default]
    AlwaysOn,
    /// Tool names by server, and the meta-tools
    Deferred,
    /// One line a server, and the meta-tools
    Search,
    /// One line a server, and tools are called from JavaScript
    Code,
    /// Chosen by server, to fit a token budget
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Presentation {
    pub mode: Mode,
    pub compact: bool,
    /// Results over `result_budget` tokens are held, and the model may pass filters.
    pub filter: bool,
    pub result_budget: u64,
    pub resource_tools: bool,
    /// Resource links in results are replaced by what they link to.
    pub resolve_links: bool,
    /// Skills go whole into the instructions, which is what `bench` compares them with.
    pub skills_in_prompt: bool,
    /// What `auto` lets a turn pay.
    pub auto_budget: u64,
    /// Whether `auto` lists in full the tools that the ledger shows to be called often.
    pub auto_pins: bool,
    /// Whether modern hosts show MCP Apps, even if they do not declare them.
    pub apps: bool,
}

/// One server's globs over its own tool names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolRules {
    pub mode: Option<Mode>,
    /// A tool must be in each.
    pub enabled: Vec<Vec<String>>,
    pub disabled: Vec<String>,
    pub pinned: Vec<String>,
    pub readonly: Vec<String>,
    pub confirm: Vec<String>,
    /// Its `readOnlyHint` annotations are believed.
    pub trusted: bool,
    pub results: IndexMap<String, ResultRule>,
    pub of_host: HostLists,
    /// What its entry said of asking, before `wrap` moved it. `None` is what the proxy's own entry says.
    pub approval_modes: Option<ApprovalModes>,
    /// `None` unless a host's entry was wrapped.
    pub approvals: Option<Approvals>,
    /// The most characters that the host takes in a served name.
    pub longest_name: Option<usize>,
}

/// What the host rules on a wrapped server's tools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approvals {
    /// By the server's own names, as without ctxtax.
    pub own: Rulings,
    /// By the names that the proxy lists, those of its meta-tools too.
    pub served: Rulings,
    /// The same without the rules that `wrap` added.
    pub answered: Rulings,
}

/// What the host does with a wrapped server's tools. The proxy only counts by it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostLists {
    pub enabled: Option<Vec<String>>,
    pub disabled: Vec<String>,
    pub is_always_loaded: bool,
}

impl HostLists {
    pub fn of(entry: &HostServer) -> Self {
        Self {
            enabled: entry.enabled_tools.clone(),
            disabled: entry.disabled_tools.clone(),
            is_always_loaded: entry.is_always_loaded,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct EmbeddingSettings {
    pub url: String,
    pub model: String,
    pub api_key: Option<String>,
}

impl Mode {
    pub const ALL: [Self; 5] =
        [Self::AlwaysOn, Self::Deferred, Self::Search, Self::Code, Self::Auto];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mode| mode.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::AlwaysOn => "always-on",
            Self::Deferred => "deferred",
            Self::Search => "search",
            Self::Code => "code",
            Self::Auto => "auto",
        }
    }
}

impl Default for Presentation {
    fn default() -> Self {
        // 2.5% of a 200,000-token window; MCP's client guide suggests deferring from 1 to 5%.
        Self {
            mode: Mode::AlwaysOn,
            compact: false,
            filter: false,
            resource_tools: false,
            resolve_links: false,
            skills_in_prompt: false,
            result_budget: DEFAULT_BUDGET,
            auto_budget: 5000,
            auto_pins: true,
            apps: false,
        }
    }
}
