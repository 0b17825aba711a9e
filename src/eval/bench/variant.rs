//! [`Variant`]: one way of running the proxy.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::Run;
use crate::account::{Tariff, Turn};
use crate::eval::scenario::Scenario;
use crate::hosts::files::parse_toml;
use crate::plumbing::{files, text};
use crate::settings::config::Mode;

/// The keys of a user's config that say how tools are shown. Its servers' commands are not run.
const SHOWN_BY: [&str; 6] =
    ["resource_tools", "skills_in_prompt", "mode", "filter", "compact", "auto_budget"];
const SERVER_SHOWN_BY: [&str; 7] = [
    "mode",
    "enabled_tools",
    "disabled_tools",
    "pinned_tools",
    "readonly_tools",
    "trusted",
    "tools",
];

#[derive(Clone, PartialEq, serde::Serialize)]
pub struct Variant {
    name: &'static str,
    settings: Value,
}

impl Variant {
    pub fn of(mode: Mode, filter: bool) -> Self {
        Self { name: mode.name(), settings: json!({"mode": mode, "filter": filter}) }
    }

    pub fn of_config(path: &Path) -> Result<Self> {
        Ok(Self { name: "config", settings: parse_toml(path, &files::read_text(path)?)? })
    }

    /// Those that were chosen, after one with the scenario's skills in the prompt if it has any.
    pub(super) fn all_for(scenario: &Scenario, chosen: &[Self]) -> Vec<Self> {
        let configured =
            chosen.iter().filter_map(|it| it.settings["servers"].as_object()).flatten();
        for (name, _) in configured.filter(|(name, _)| !scenario.servers.contains_key(*name)) {
            tracing::warn!(
                "scenario {:?} has no server {name:?}, so the config's settings for it are not used",
                scenario.name
            );
        }
        let in_prompt = scenario.has_skills().then(|| Self {
            name: Mode::AlwaysOn.name(),
            settings: json!({"skills_in_prompt": true}),
        });
        in_prompt.into_iter().chain(chosen.iter().cloned()).collect()
    }

    /// What a ledger calls the work of this variant.
    pub(super) fn service(&self, scenario: &Scenario) -> String {
        let filter = if self.settings["filter"] == true { "+filter" } else { "" };
        format!("bench/{}/{}{filter}", text::clip(&scenario.name, 40), self.name)
    }

    pub(super) fn run_of(&self, turns: &[Turn], tariff: &Tariff) -> Run {
        let run = Run::new(self.name, self.settings["filter"] == true, turns, tariff);
        Run { skills_in_prompt: self.settings["skills_in_prompt"] == true, ..run }
    }

    /// `base` has the scenario's servers and skills.
    pub(super) fn config(&self, mut base: Value) -> Value {
        let mut servers = base["servers"].take();
        for (name, table) in servers.as_object_mut().into_iter().flatten() {
            let own = &self.settings["servers"][name];
            SERVER_SHOWN_BY
                .into_iter()
                .filter(|key| !own[key].is_null())
                .for_each(|key| table[key] = own[key].clone());
        }
        // An estimate, or what earlier runs left in the ledger, would make runs differ.
        let mut config = json!({"auto_pins": false, "limits": {"count_wait": "10m", "start_wait": "60s"}, "results": {"budget": self.settings["results"]["budget"]}});
        SHOWN_BY.into_iter().for_each(|key| config[key] = self.settings[key].clone());
        (config["skills"], config["servers"]) = (base["skills"].take(), servers);
        config
    }
}
