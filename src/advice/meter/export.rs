//! The Meter's change alone, as a policy and as commands. Neither names a server's command, so neither holds a secret.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::account::Plan;
use crate::advice::actions::Notch;
use crate::hosts::files::{HostKind, to_toml};
use crate::plumbing::text::{counted, printable};
use crate::settings::config::Policy;

#[derive(Serialize)]
pub struct Export {
    /// `None` if the proxy's settings stay as they were.
    pub policy: Option<String>,
    /// To be run once that is saved.
    pub commands: Vec<String>,
    /// What neither can do.
    pub by_hand: Vec<String>,
}

impl Export {
    /// `plan` has only what differs from how the servers were served.
    pub(super) fn new(plan: &Plan, notches: &[&Notch], host: Option<HostKind>) -> Result<Self> {
        let has_policy = plan.mode.is_some() || plan.filter.is_some() || plan.disabled.count() > 0;
        let mut settings = json!({"mode": plan.mode, "filter": plan.filter});
        for (server, tools) in &plan.disabled.0 {
            settings["servers"][server]["disabled_tools"] = json!(tools);
        }
        let mut policy = json!({"version": Policy::FORMAT_VERSION});
        match (host, settings) {
            (Some(host), settings) => policy["hosts"][host.name()] = settings,
            (None, settings) => settings
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, value)| policy[key] = value.clone()),
        }
        let ids = Vec::from_iter(notches.iter().map(|it| it.change.id()));
        let apply = (!ids.is_empty()).then(|| format!("ctxtax apply {}", ids.join(" ")));
        // A host that is wrapped already gets the approvals of the new meta-tools from it.
        let wrap = host.filter(|_| has_policy).map(|host| format!("ctxtax wrap {}", host.name()));
        let to_enable = plan.enabled.0.iter().map(|(server, tools)| {
            let (count, names) = (counted(tools.len() as u64, "tool"), Vec::from_iter(tools.iter().cloned()).join(", "));
            printable(&format!("A policy can only turn tools off. Enable {count} of {server} in the file that disables them: {names}."))
        });
        Ok(Self {
            policy: has_policy.then(|| to_toml(policy)).transpose()?,
            commands: apply.into_iter().chain(wrap).collect(),
            by_hand: to_enable.collect(),
        })
    }
}
