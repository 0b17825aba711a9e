//! Tasks for a real agent, and how that agent is started.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

use crate::account::Target;
use crate::hosts::files::parse_toml;
use crate::plumbing::files;

const RECIPES: [(&str, &str); 3] = [
    ("claude-code", include_str!("../../../scenarios/agents/claude-code.toml")),
    ("codex", include_str!("../../../scenarios/agents/codex.toml")),
    ("opencode", include_str!("../../../scenarios/agents/opencode.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub name: String,
    pub prompt: String,
    #[serde(default)]
    pub setup: Vec<String>,
    #[serde(default)]
    pub check: Vec<String>,
    expect: Option<Value>,
    #[serde(default, alias = "require")]
    requires: Vec<String>,
    #[serde(default, alias = "forbid")]
    forbids: Vec<String>,
}

/// `[agent]`.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    /// Empty for the built-in agent.
    pub command: Vec<String>,
    pub env: IndexMap<String, String>,
    /// The built-in agent's system prompt.
    pub system: Option<String>,
    /// That of the recipe which has it, if that is not the scenario.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
}

/// Globs, each for `tool` or `server/tool`.
#[derive(Clone, Default)]
pub struct CallRules {
    pub requires: Vec<String>,
    pub forbids: Vec<String>,
}

impl Task {
    pub fn expected(&self) -> Option<String> {
        self.expect.as_ref().map(as_text)
    }

    pub fn rules(&self) -> CallRules {
        CallRules { requires: self.requires.clone(), forbids: self.forbids.clone() }
    }

    /// The globs for servers that its rules name.
    pub(super) fn servers_named(&self) -> impl Iterator<Item = WildMatch> {
        let rules = self.requires.iter().chain(&self.forbids);
        let servers = rules.filter_map(|rule| Some(rule.split_once('/')?.0));
        // Those in brackets are the proxy's own.
        servers.filter(|it| !it.starts_with('(')).map(WildMatch::new)
    }

    pub(super) fn can_fail(&self) -> bool {
        !self.check.is_empty()
            || self.expect.is_some()
            || !self.requires.is_empty()
            || !self.forbids.is_empty()
    }
}

impl AgentSettings {
    /// A file with an `[agent]` table, or the name of a built-in recipe.
    pub fn of_recipe(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Recipe {
            agent: AgentSettings,
        }
        let text = match RECIPES.iter().find(|(name, _)| path == Path::new(name) && !path.is_file())
        {
            Some((_, text)) => (*text).to_owned(),
            None => files::read_text(path).with_context(|| {
                format!(
                    "--agent takes a file, or one of {}",
                    RECIPES.map(|(name, _)| name).join(", ")
                )
            })?,
        };
        let Recipe { agent } = parse_toml(path, &text)?;
        ensure!(!agent.command.is_empty(), "{}: [agent] needs a `command`", path.display());
        Ok(Self { folder: std::path::absolute(path)?.parent().map(Path::to_owned), ..agent })
    }
}

impl CallRules {
    /// What these calls did wrong, if anything.
    pub fn breach(&self, called: &[&Target]) -> Option<String> {
        let first_of = |glob: &String| first_match(glob, called);
        let forbidden = self
            .forbids
            .iter()
            .find_map(first_of)
            .map(|it| format!("it called {}/{}, which is forbidden", it.server, it.name));
        forbidden.or_else(|| {
            self.requires
                .iter()
                .find(|glob| first_of(glob).is_none())
                .map(|glob| format!("it never called {glob}"))
        })
    }

    /// The globs that forbid none of these tools, and so can never fail.
    pub fn idle(&self, offered: &[&Target]) -> impl Iterator<Item = &String> {
        self.forbids.iter().filter(move |glob| first_match(glob, offered).is_none())
    }
}

fn first_match<'a>(glob: &str, tools: &[&'a Target]) -> Option<&'a Target> {
    let glob = WildMatch::new(glob);
    let names = |it: &Target| {
        [
            it.name.clone(),
            format!("{}/{}", it.server, it.name),
            format!("{}__{}", it.server, it.name),
        ]
    };
    tools.iter().copied().find(|target| names(target).iter().any(|name| glob.matches(name)))
}

/// A table or an array is its JSON.
pub(super) fn as_text(expected: &Value) -> String {
    expected.as_str().map_or_else(|| expected.to_string(), str::to_owned)
}

/// With each `{{name}}` replaced by its value. `None` if one has none. A value is never looked into again.
pub fn filled(text: &str, values: &[(&str, Option<String>)]) -> Option<String> {
    static PLACE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{\{(\w+)\}\}").expect("the pattern is valid"));
    let mut is_whole = true;
    let filled = PLACE.replace_all(text, |found: &Captures| {
        match values.iter().find(|(name, _)| *name == &found[1]) {
            Some((_, value)) => {
                is_whole &= value.is_some();
                value.clone().unwrap_or_default()
            }
            None => found[0].to_owned(),
        }
    });
    is_whole.then(|| filled.into_owned())
}
