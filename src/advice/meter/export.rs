//! The Meter's change alone, as a policy and as commands. Neither names a server's command, so neither holds a secret.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::account::Plan;
use crate::advice::actions::Notch;
use crate::hosts::files::{Environment, HostKind, Setup, to_toml};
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
    /// The host, and those of its servers that the policy names.
    #[serde(skip)]
    host: Option<HostKind>,
    #[serde(skip)]
    servers: Vec<String>,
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
            host,
            servers: plan.disabled.0.keys().cloned().collect(),
        })
    }

    /// A proxy can stand only before a server that the host's files list, and not before a built-in connector.
    pub fn note_unreachable(&mut self, environment: &Environment) {
        let Some(host) = self.host.filter(|_| !self.servers.is_empty()) else { return };
        let setup = Setup::find(host, environment);
        self.by_hand.extend(self.servers.iter().filter(|it| setup.server_like(it).is_none()).map(|server| {
            printable(&format!("No file of {} here lists {server}, so the policy cannot reach it. Wrap the project that has it, or turn its tools off in the host.", host.name()))
        }));
    }
}
