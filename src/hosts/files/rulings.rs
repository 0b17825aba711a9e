//! [`Rulings`]: whether a host runs a tool, asks about it or refuses it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::HostKind;
use crate::mcp::protocol::Json;
use crate::plumbing::text::plain_name;

/// Gemini CLI's priority for `trust`, in thousandths. Codex has no rules but those of an entry.
const RANK_OF_ENTRY: i64 = 4200;

/// The laxest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ruling {
    Allowed,
    /// No rule has it, so the host asks, unless its user has told it to approve everything.
    Unruled,
    /// A rule says to ask.
    Asked,
    Refused,
}

/// What an entry itself says of its tools, in Codex's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ApprovalMode {
    /// As the host does by itself.
    Auto,
    Approve,
    Prompt,
    /// Ask, unless the tool is read-only.
    Writes,
}

/// By a tool's name, or `*` for all.
pub type ApprovalModes = IndexMap<String, ApprovalMode>;

/// The least that a tool's annotations claim it to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    #[default]
    None,
    /// It destroys nothing, and stays within its own world.
    Harmless,
    ReadOnly,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// A glob over the names that the server gives.
    pub tools: String,
    pub ruling: Ruling,
    /// It holds only for a tool that claims this much.
    pub claim: Claim,
    /// The highest wins, and of equals the last.
    pub rank: i64,
    pub is_of_project: bool,
}

/// A host's rules for the tools of one entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rulings(pub(super) Vec<Rule>);

/// How a host treats those of an entry's tools that no rule names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Usual {
    pub plain: Ruling,
    pub read_only: Ruling,
}

impl Claim {
    pub fn of(definition: &Json) -> Self {
        let Some(hints) =
            definition.mentions("Hint").then(|| definition.get("annotations")).flatten()
        else {
            return Self::None;
        };
        let hint = |name: &str| hints.get(name).and_then(|it| it.decode::<bool>());
        match (hint("destructiveHint"), hint("readOnlyHint"), hint("openWorldHint")) {
            (Some(true), ..) => Self::None,
            (_, Some(true), _) => Self::ReadOnly,
            (Some(false), _, Some(false)) => Self::Harmless,
            _ => Self::None,
        }
    }
}

impl Rule {
    pub fn new(tools: &str, ruling: Ruling, rank: i64) -> Self {
        Self { tools: tools.to_owned(), ruling, claim: Claim::None, rank, is_of_project: false }
    }

    pub fn is_for_all(&self) -> bool {
        self.tools == "*"
    }

    /// A host's rule may have `a_b` for the tool `a.b`.
    fn matches(&self, tool: &str) -> bool {
        let glob = WildMatch::new(&self.tools);
        glob.matches(tool) || glob.matches(&plain_name(tool))
    }
}

impl Rulings {
    /// What the host does by itself, and what the entry says.
    pub(super) fn of_entry(host: HostKind, modes: &ApprovalModes) -> Self {
        let mut rulings = Self::default();
        if host == HostKind::OpenCode {
            rulings.0.push(Rule::new("*", Ruling::Allowed, 0));
        }
        let for_all = ("*", modes.get("*").copied().unwrap_or(ApprovalMode::Auto));
        let for_one = modes
            .iter()
            .map(|(tool, mode)| (tool.as_str(), *mode))
            .filter(|(tool, _)| *tool != "*");
        for (tools, mode) in [for_all].into_iter().chain(for_one) {
            let (ruling, allowed_from) = match mode {
                ApprovalMode::Auto if host != HostKind::Codex => continue,
                ApprovalMode::Auto => (Ruling::Unruled, Some(Claim::Harmless)),
                ApprovalMode::Approve => (Ruling::Allowed, None),
                ApprovalMode::Prompt => (Ruling::Asked, None),
                ApprovalMode::Writes => (Ruling::Asked, Some(Claim::ReadOnly)),
            };
            let exception =
                |claim| Rule { claim, ..Rule::new(tools, Ruling::Allowed, RANK_OF_ENTRY) };
            rulings.0.push(Rule::new(tools, ruling, RANK_OF_ENTRY));
            rulings.0.extend(allowed_from.map(exception));
        }
        rulings
    }

    pub fn of(&self, tool: &str, claim: Claim) -> Ruling {
        self.strongest(|rule| rule.claim <= claim && rule.matches(tool))
    }

    pub fn usual(&self) -> Usual {
        let of = |claim| self.strongest(|rule| rule.claim <= claim && rule.is_for_all());
        Usual { plain: of(Claim::None), read_only: of(Claim::ReadOnly) }
    }

    fn strongest(&self, applies: impl Fn(&&Rule) -> bool) -> Ruling {
        self.0
            .iter()
            .filter(applies)
            .max_by_key(|rule| rule.rank)
            .map_or(Ruling::Unruled, |rule| rule.ruling)
    }

    /// Those for some tools only that no rule for all overrides, the weakest first.
    pub fn exceptions(&self) -> Vec<&Rule> {
        let mut rules: Vec<_> = self.0.iter().collect();
        rules.sort_by_key(|rule| rule.rank);
        let for_all = rules.iter().rposition(|rule| rule.is_for_all() && rule.claim == Claim::None);
        rules.drain(..for_all.map_or(0, |place| place + 1));
        rules.retain(|rule| !rule.is_for_all());
        rules
    }

    pub fn of_project(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter(|rule| rule.is_of_project)
    }

    /// The ruling, if it is that of a rule for some tools only.
    pub fn of_exception(&self, tool: &str, claim: Claim) -> Option<Ruling> {
        let applying = self.0.iter().filter(|rule| rule.claim <= claim && rule.matches(tool));
        applying
            .max_by_key(|rule| rule.rank)
            .filter(|rule| !rule.is_for_all())
            .map(|rule| rule.ruling)
    }

    #[must_use]
    pub fn refusing(mut self, tools: &[String]) -> Self {
        self.0.extend(tools.iter().map(|glob| Rule::new(glob, Ruling::Refused, i64::MAX)));
        self
    }

    /// With one more rule for all tools.
    #[must_use]
    pub fn with_usual(mut self, ruling: Ruling) -> Self {
        self.0.push(Rule::new("*", ruling, i64::MAX));
        self
    }
}
