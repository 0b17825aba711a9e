//! Which servers can move behind one entry with the host's approvals as they were, and the rules that takes.
//!
//! A host gives all meta-tools of an entry one ruling, so the servers that move must be alike in theirs. A tool
//! with a rule of its own stays listed, and its rule is written again for its new name.

use indexmap::IndexMap;

use super::Wrapping;
use super::grant::{Grant, Subject};
use super::job::Servers;
use crate::hosts::files::{
    ApprovalModes, HostKind, HostServer, Ruling, Rulings, ServerList, Usual,
};
use crate::settings::config::Mode;
use crate::tools::catalog::names;
use crate::tools::surface::MetaTool;

pub(super) struct Approvals {
    /// Each server that keeps its own entry, and why.
    pub staying: IndexMap<String, &'static str>,
    pub grants: Vec<Grant>,
    /// What the host will rule on the one entry's tools, before any grant for a single one.
    pub served: Rulings,
}

struct Entry<'a> {
    job: &'a Wrapping<'a>,
    list: &'a ServerList,
    name: &'a str,
    /// What it says already, if there is one.
    modes: ApprovalModes,
}

impl Approvals {
    /// Takes those out of `servers` that cannot move.
    pub(super) fn sort_out(
        job: &Wrapping,
        list: &ServerList,
        name: &str,
        modes: ApprovalModes,
        servers: &mut Servers,
    ) -> Self {
        let (entry, mut staying) = (Entry { job, list, name, modes }, IndexMap::new());
        let mut keep = |servers: &mut Servers, why, stays: &dyn Fn(&str, &HostServer) -> bool| {
            servers.retain(|(name, server)| {
                !stays(name, server) || staying.insert(name.clone(), why).is_some()
            });
        };
        keep(servers, "a project has approvals of its own for it", &|name, server| {
            let elsewhere = job.rules_in_other_projects(list, name);
            let mut elsewhere = elsewhere.iter().flat_map(|it| it.rulings.of_project());
            server.rulings.of_project().any(|rule| rule.is_for_all())
                || elsewhere.any(|it| it.ruling != Ruling::Refused)
        });
        keep(
            servers,
            "the host's approvals for its tools cannot be written for other names",
            &|name, server| {
                entry.grants_for_tools(Some(name), server).is_none()
                    || entry
                        .for_all_tools(std::slice::from_ref(&(name.to_owned(), server.clone())))
                        .is_none()
            },
        );
        let usual = commonest(servers);
        keep(
            servers,
            "the host treats its tools otherwise than the other servers'",
            &|_, server| Some(server.rulings.usual()) != usual,
        );
        let (served, mut grants) = entry.for_all_tools(servers).unwrap_or_default();
        let prefixes = names::prefixes(servers.iter().map(|(name, _)| name.as_str()));
        for ((_, server), prefix) in servers.iter().zip(&prefixes) {
            let prefix = (servers.len() > 1).then_some(prefix.as_str());
            grants.extend(entry.grants_for_tools(prefix, server).into_iter().flatten());
        }
        Self { staying, grants, served }
    }
}

/// Of equally common ones, the first.
fn commonest(servers: &Servers) -> Option<Usual> {
    let all: Vec<_> = servers.iter().map(|(_, server)| server.rulings.usual()).collect();
    all.iter().rev().copied().max_by_key(|usual| all.iter().filter(|it| *it == usual).count())
}

impl Entry<'_> {
    /// The entry's rulings once it has that of these servers, and the rule that it takes, if any.
    fn for_all_tools(&self, servers: &[(String, HostServer)]) -> Option<(Rulings, Vec<Grant>)> {
        let (_, first) = servers.first()?;
        let (wanted, mut modes) = (first.rulings.usual(), self.modes.clone());
        // The entry takes over a key that all of its servers have alike.
        let shared = first.approval_modes.get("*");
        let is_shared = servers.iter().all(|(_, it)| it.approval_modes.get("*") == shared);
        modes.extend(shared.filter(|_| is_shared).map(|mode| ("*".to_owned(), *mode)));
        let served = self.job.setup.rules_for(self.name, modes).rulings;
        if served.usual() == wanted {
            return Some((served, Vec::new()));
        }
        let subject =
            Subject { list: self.list, entry: self.name, tools: "*", is_of_project: false };
        let grant = self.job.grant(&subject, wanted.plain)?;
        Some((served.with_usual(wanted.plain), vec![grant]))
    }

    /// The proxy itself hides what is refused.
    fn grants_for_tools(&self, prefix: Option<&str>, server: &HostServer) -> Option<Vec<Grant>> {
        let longest = self.job.file.host.and_then(|host| host.longest_name_under(self.name));
        let rules =
            server.rulings.exceptions().into_iter().filter(|rule| rule.ruling != Ruling::Refused);
        let grant = |rule: &crate::hosts::files::Rule| {
            let tools = match (prefix, rule.tools.contains('*')) {
                (Some(prefix), true) => format!("{prefix}__{}", rule.tools),
                (Some(prefix), false) => names::qualified_within(prefix, &rule.tools, longest),
                (None, _) => names::within(&rule.tools, longest),
            };
            let subject = Subject {
                list: self.list,
                entry: self.name,
                tools: &tools,
                is_of_project: rule.is_of_project,
            };
            self.job.grant(&subject, rule.ruling)
        };
        rules.map(grant).collect()
    }
}

/// What the user consents to with a lean mode, since no rule can keep it as it was.
pub(super) fn what_changes(host: Option<HostKind>, mode: Mode) -> Option<String> {
    let (tool, host) = (MetaTool::calling_in(mode).name(), host?);
    let name = host.name();
    Some(match (host.row().has_known_approvals, mode) {
        (false, _) => format!(
            "approvals change: {name} keeps some where ctxtax cannot read them. It will ask about {tool} in the place of each tool, and allowing {tool} allows every tool behind it"
        ),
        (true, Mode::Code) => format!(
            "approvals: each tool is allowed or refused as before. Where {name} asked about a tool, it now asks once about the script that calls it"
        ),
        (true, _) => format!(
            "approvals: each tool is allowed, asked about or refused as before. To always allow one, add a rule for its old name and wrap again; approving {tool} for a whole session approves every tool behind it"
        ),
    })
}
