//! Keeping a host's rules in force behind a proxy.
//!
//! A host applies its rules by tools' names, which it no longer sees behind a meta-tool or another entry.
//! So the proxy hides what the host refuses, and notes what it allows or asks about, for the surface to keep.

use std::sync::Arc;

use wildmatch::WildMatch;

use super::{Approvals, Config, Launch, Mode, ServerConfig};
use crate::hosts::files::{HostServer, Rulings};
use crate::plumbing::text::printable;

const QUERY_TOOL: &str = "query_result";

/// The host's entry that stands for several servers.
pub struct OneEntry {
    pub rulings: Rulings,
    /// Without the rules that `wrap` added.
    pub answered: Rulings,
    /// What the host leaves of its longest name for a tool's.
    pub longest_name: Option<usize>,
}

impl Config {
    /// For the server at `place`, which is the proxy's only one.
    pub fn obey_in_place(&mut self, place: usize, rules: &HostServer) {
        let server = Arc::make_mut(&mut self.servers[place]);
        let warn = |what: String| tracing::warn!("server {:?}: {}", server.name, printable(&what));
        let allow_list = rules.enabled_tools.as_ref();
        let matches =
            |globs: &[String]| globs.iter().any(|it| WildMatch::new(it).matches(QUERY_TOOL));
        let hides_query =
            allow_list.is_some_and(|it| !matches(it)) || matches(&rules.disabled_tools);
        if hides_query && (self.presentation.filter || !server.tools.results.is_empty()) {
            warn(format!(
                "results pass whole, as the host's tool list for it lacks {QUERY_TOOL}; add that"
            ));
            self.presentation.filter = false;
            server.tools.results.clear();
        }
        if server.tools.mode.unwrap_or(self.presentation.mode) != Mode::AlwaysOn {
            let of_list = allow_list.map(|_| "the host's list of allowed tools");
            match rules.binding_rules.first().map(String::as_str).or(of_list) {
                Some(rule) => {
                    warn(format!("it stays always-on, as {rule} goes by its tools' own names"));
                    server.tools.mode = Some(Mode::AlwaysOn);
                }
                None => server.take_over(rules),
            }
        }
        let [own, served, answered] = [(); 3].map(|()| rules.rulings.clone());
        server.tools.approvals = Some(Approvals { own, served, answered });
        server.stop_if_denied(rules);
    }

    /// The rules may have changed since `wrap`, and each project has its own.
    pub fn obey_behind_one_entry(&mut self, place: usize, rules: &HostServer, entry: &OneEntry) {
        self.is_behind_one_entry = true;
        let server = Arc::make_mut(&mut self.servers[place]);
        for rule in &rules.binding_rules {
            let rule = printable(rule);
            tracing::warn!(
                "server {:?}: {rule} does not hold behind one entry; run `ctxtax wrap` again",
                server.name
            );
        }
        server.take_over(rules);
        server.tools.enabled.extend(rules.is_switched_off.then(Vec::new));
        server.tools.approvals = Some(Approvals {
            own: rules.rulings.clone(),
            served: entry.rulings.clone(),
            answered: entry.answered.clone(),
        });
        server.tools.longest_name = entry.longest_name;
        server.stop_if_denied(rules);
    }
}

impl ServerConfig {
    fn take_over(&mut self, rules: &HostServer) {
        self.tools.disabled.retain(|glob| !rules.disabled_tools.contains(glob));
        self.tools.disabled.extend_from_slice(&rules.disabled_tools);
    }

    /// The host no longer sees the name or the command that its deny list has.
    fn stop_if_denied(&mut self, rules: &HostServer) {
        if let Some(rule) = &rules.blocked_by {
            self.launch = Launch::Unusable(format!("{rule} forbids it"));
        }
    }
}
