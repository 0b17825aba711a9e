//! [`MetaTool`]: the proxy's own tools.

use serde_json::{Value, json};

use super::{Offer, View};
use crate::account::directory::PAGE_BYTES;
use crate::account::{CallKind, Target};
use crate::hosts::files::{Claim, Ruling};
use crate::mcp::protocol::Json;
use crate::settings::config::{Approvals, Mode};
use crate::tools::skills::Library;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetaTool {
    Search,
    Describe,
    Call,
    CallReadOnly,
    RunCode,
    QueryResult,
    LoadSkill,
    RunSkillScript,
    ListResources,
    ReadResource,
}

impl MetaTool {
    pub const ALL: [Self; 10] = [
        Self::Search,
        Self::Describe,
        Self::Call,
        Self::CallReadOnly,
        Self::RunCode,
        Self::QueryResult,
        Self::LoadSkill,
        Self::RunSkillScript,
        Self::ListResources,
        Self::ReadResource,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Search => Target::SEARCH,
            Self::Describe => Target::DESCRIBE,
            Self::Call => "call_tool",
            Self::CallReadOnly => "call_readonly_tool",
            Self::RunCode => Target::RUN_CODE,
            Self::QueryResult => Target::QUERY,
            Self::LoadSkill => "load_skill",
            Self::RunSkillScript => "run_skill_script",
            Self::ListResources => Target::LIST_RESOURCES,
            Self::ReadResource => Target::READ_RESOURCE,
        }
    }

    pub(super) fn is_read_only(self) -> bool {
        !matches!(self, Self::Call | Self::RunCode | Self::RunSkillScript)
    }

    /// What its definition is charged to.
    pub fn server(self) -> &'static str {
        if matches!(self, Self::LoadSkill | Self::RunSkillScript) {
            Target::SKILLS
        } else {
            Target::PROXY
        }
    }

    pub fn target(self) -> Target {
        let is_skill = self.server() == Target::SKILLS;
        let kind = if is_skill { CallKind::Skill } else { CallKind::Discovery };
        Target::new(self.server(), kind, self.name())
    }

    /// Those that the settings call for. No server's tool may be served under one of their names.
    pub(super) fn in_use(
        offers: &[Offer],
        skills: &Library,
        modes: &[Mode],
        view: &View,
    ) -> Vec<Self> {
        let has_skills = skills.is_configured && !view.presentation.skills_in_prompt;
        let is_in_use = |tool: &Self| match tool {
            Self::LoadSkill | Self::RunSkillScript => has_skills,
            Self::ListResources | Self::ReadResource => view.presentation.resource_tools,
            Self::QueryResult if has_skills || view.presentation.resource_tools => true,
            Self::Search if has_skills && skill_lines(skills).is_none() => true,
            Self::Search | Self::Describe => modes.iter().any(|mode| *mode != Mode::AlwaysOn),
            Self::Call | Self::CallReadOnly => {
                modes.iter().any(|mode| matches!(mode, Mode::Deferred | Mode::Search))
            }
            Self::RunCode => modes.contains(&Mode::Code),
            Self::QueryResult => {
                !view.is_baseline
                    && (view.presentation.filter
                        || offers.iter().any(|offer| offer.ruleset.cuts_results()))
            }
        };
        Self::ALL.into_iter().filter(is_in_use).collect()
    }

    pub(super) fn define(self, description: &str, properties: Value, required: &str) -> Json {
        let mut schema = json!({"type": "object", "properties": properties});
        if !required.is_empty() {
            schema["required"] = required.split(' ').collect();
        }
        let annotations = json!({"readOnlyHint": self.is_read_only()});
        json!({"name": self.name(), "description": description, "inputSchema": schema, "annotations": annotations}).into()
    }
}

impl MetaTool {
    pub fn claim(self) -> Claim {
        if self.is_read_only() { Claim::ReadOnly } else { Claim::None }
    }

    pub(super) fn ruling(self, approvals: &Approvals) -> Ruling {
        approvals.served.of(self.name(), self.claim())
    }

    /// The one that calls a server's tools in this lean mode.
    pub fn calling_in(mode: Mode) -> Self {
        if mode == Mode::Code { Self::RunCode } else { Self::Call }
    }
}

/// `None` if they are too many for a description.
pub(super) fn skill_lines(skills: &Library) -> Option<String> {
    let lines: String = skills.skills.values().map(|skill| format!("\n{}", skill.line())).collect();
    (lines.len() <= PAGE_BYTES).then_some(lines)
}
