//! Which of a server's tools may be used.

use wildmatch::WildMatch;

use crate::settings::config::{Approvals, Grant, Mode, ResultRule, ToolRules};

/// Globs over the server's own tool names: `*` is any text and `?` one character.
#[derive(Clone, Debug, Default)]
pub struct Ruleset {
    /// A tool must be in each.
    enabled: Vec<Globs>,
    disabled: Globs,
    pinned: Globs,
    readonly: Globs,
    confirm: Globs,
    is_trusted: bool,
    shown_by_host: Option<Globs>,
    hidden_by_host: Globs,
    /// A host that defers tools leaves these alone.
    pub is_always_loaded: bool,
    results: Vec<(WildMatch, ResultRule)>,
    pub mode: Option<Mode>,
    pub approvals: Option<Approvals>,
    pub longest_name: Option<usize>,
}

#[derive(Clone, Debug, Default)]
struct Globs(Vec<WildMatch>);

/// Shown as `56/96`.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct ToolCount {
    pub enabled: u64,
    pub total: u64,
}

impl FromIterator<bool> for ToolCount {
    fn from_iter<I: IntoIterator<Item = bool>>(tools: I) -> Self {
        tools.into_iter().fold(Self::default(), |count, enabled| Self {
            enabled: count.enabled + u64::from(enabled),
            total: count.total + 1,
        })
    }
}

impl std::fmt::Display for ToolCount {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.enabled, self.total)
    }
}

impl Ruleset {
    pub fn disabling(tools: &[String]) -> Self {
        Self { disabled: Globs::new(tools), ..Self::default() }
    }

    pub fn of(rules: &ToolRules) -> Self {
        Self {
            enabled: rules.enabled.iter().map(|globs| Globs::new(globs)).collect(),
            disabled: Globs::new(&rules.disabled),
            pinned: Globs::new(&rules.pinned),
            readonly: Globs::new(&rules.readonly),
            confirm: Globs::new(&rules.confirm),
            is_trusted: rules.trusted,
            shown_by_host: rules.of_host.enabled.as_deref().map(Globs::new),
            hidden_by_host: Globs::new(&rules.of_host.disabled),
            is_always_loaded: rules.of_host.is_always_loaded,
            results: rules
                .results
                .iter()
                .map(|(glob, rule)| (WildMatch::new(glob), rule.clone()))
                .collect(),
            mode: rules.mode,
            approvals: rules.approvals.clone(),
            longest_name: rules.longest_name,
        }
    }

    /// The rule under the tool's exact name, or else the first that matches.
    pub fn result_rule(&self, tool: &str) -> Option<&ResultRule> {
        let matching = self.results.iter().filter(|(glob, _)| glob.matches(tool));
        matching.min_by_key(|(glob, _)| glob.pattern() != tool).map(|(_, rule)| rule)
    }

    pub fn cuts_results(&self) -> bool {
        self.results.iter().any(|(_, rule)| *rule != ResultRule::Whole)
    }

    #[must_use]
    pub fn extended(&self, pinned: &[String], disabled: &[String]) -> Self {
        let mut ruleset = self.clone();
        ruleset.pinned.0.extend(Globs::new(pinned).0);
        ruleset.disabled.0.extend(Globs::new(disabled).0);
        ruleset
    }

    /// For a caller with this profile.
    #[must_use]
    pub fn narrowed(&self, server: &str, grant: &Grant) -> Self {
        let mut ruleset =
            self.extended(&[], grant.disabled_tools.get(server).map_or(&[], Vec::as_slice));
        ruleset.enabled.extend(grant.enabled_tools.get(server).map(|globs| Globs::new(globs)));
        ruleset
    }

    pub fn pins(&self, tool: &str) -> bool {
        self.pinned.matches(tool)
    }

    pub fn confirms(&self, tool: &str) -> bool {
        self.confirm.matches_any_spelling(tool)
    }

    /// A server's own claim counts only if the server is trusted.
    pub fn is_read_only(&self, tool: &str, claims_so: bool) -> bool {
        self.readonly.matches(tool) || (self.is_trusted && claims_so)
    }

    /// `disabled_tools` wins over `enabled_tools`.
    pub fn enables(&self, tool: &str) -> bool {
        self.enabled.iter().all(|globs| globs.matches(tool))
            && !self.disabled.matches_any_spelling(tool)
    }

    pub fn is_hidden_by_host(&self, tool: &str) -> bool {
        self.hidden_by_host.matches_any_spelling(tool)
            || self.shown_by_host.as_ref().is_some_and(|shown| !shown.matches_any_spelling(tool))
    }

    pub fn restricts(&self) -> bool {
        !self.enabled.is_empty() || !self.disabled.0.is_empty() || !self.confirm.0.is_empty()
    }

    /// Globs that match none of `tools`, which usually means a typing mistake.
    pub fn unmatched<'a>(&self, tools: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
        let globs = self
            .enabled
            .iter()
            .chain([&self.disabled, &self.pinned, &self.readonly, &self.confirm])
            .flat_map(|globs| &globs.0)
            .chain(self.results.iter().map(|(glob, _)| glob));
        globs
            .filter(|glob| !tools.clone().any(|tool| glob.matches(tool)))
            .map(WildMatch::pattern)
            .collect()
    }
}

impl Globs {
    fn new(patterns: &[String]) -> Self {
        Self(patterns.iter().map(|pattern| WildMatch::new(pattern)).collect())
    }

    /// A rule that came from a host may have `a_b` for the tool `a.b`.
    fn matches_any_spelling(&self, tool: &str) -> bool {
        !self.0.is_empty()
            && (self.matches(tool) || self.matches(&crate::plumbing::text::plain_name(tool)))
    }

    fn matches(&self, tool: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(tool))
    }
}
