//! The checks of one host: its files, its wrapped entries and its servers.

use indexmap::IndexMap;

use super::probe::{Findings, ServerState};
use super::{Diagnosis, Kind, Topic};
use crate::hosts::files::{HostKind, HostServer, Listed, Obstacle, Setup};
use crate::plumbing::text::counted;
use crate::tools::surface::{Departure, DepartureKind};

const TOOLS_NAMED: usize = 5;

impl Diagnosis {
    pub fn check_files(&mut self, host: HostKind, setup: &Setup) {
        let topic = Topic { subject: host.name(), kind: Kind::File };
        let read = setup.layers.iter().map(|layer| &layer.file.path).filter(|path| path.exists());
        let read: Vec<_> = read.map(|path| path.display().to_string()).collect();
        if !read.is_empty() {
            self.add(topic.ok(format!("read {}", read.join(", "))));
        }
        for unread in &setup.unread {
            self.add(match unread.is_broken {
                true => topic
                    .failed(unread.why.clone(), "mend that file; the host cannot use it either"),
                false => topic.note(format!("not read: {}", unread.why), None),
            });
        }
        setup
            .passed_over
            .iter()
            .for_each(|why| self.add(topic.note(format!("not checked: {why}"), None)));
    }

    pub fn check_wrapping(&mut self, host: HostKind, servers: &IndexMap<String, Listed>) {
        let topic = Topic { subject: host.name(), kind: Kind::Wrapped };
        let (wrapped, bare): (Vec<_>, Vec<_>) =
            servers.iter().partition(|(_, it)| it.proxy().is_some());
        let names = |all: &[(&String, &Listed)]| {
            Vec::from_iter(all.iter().map(|(name, _)| name.as_str())).join(", ")
        };
        if !wrapped.is_empty() {
            self.add(topic.ok(format!("wrapped: {}", names(&wrapped))));
        }
        if !bare.is_empty() {
            let remedy =
                format!("`ctxtax wrap {}` wraps each that it can, and says why not", host.name());
            self.add(topic.note(format!("not wrapped: {}", names(&bare)), Some(remedy)));
        }
    }

    /// Whether the host can start this proxy at all.
    pub fn check_entry(
        &mut self,
        host: HostKind,
        name: &str,
        entry: &HostServer,
        missing_program: Option<&String>,
    ) {
        let topic = Topic { subject: host.name(), kind: Kind::Entry };
        if let Some(program) = missing_program {
            let remedy =
                format!("run `ctxtax wrap {}` again, with the ctxtax that you keep", host.name());
            self.add(topic.failed(
                format!("{name:?} runs {program}, and there is no such program in its PATH"),
                remedy,
            ));
        }
        if !entry.enabled {
            let remedy =
                format!("have ctxtax's command allowed, or run `ctxtax unwrap {}`", host.name());
            self.add(
                topic.failed(format!("the host's rules allow {name:?} only unwrapped"), remedy),
            );
        }
    }

    /// What the proxy of the entry `name` has said.
    pub fn check_findings(
        &mut self,
        host: HostKind,
        name: &str,
        answer: anyhow::Result<Findings>,
        listed: &IndexMap<String, Listed>,
    ) {
        let topic = Topic { subject: host.name(), kind: Kind::Approvals };
        let again = format!("run `ctxtax wrap {}` again", host.name());
        let Findings { servers, departures } = match answer {
            Ok(findings) => findings,
            Err(error) => {
                let topic = Topic { kind: Kind::Entry, ..topic };
                return self
                    .add(topic.failed(format!("{name:?} would not start: {error:#}"), again));
            }
        };
        self.check_servers(host, &servers, listed);
        let is_changed =
            |it: &Departure| matches!(it.kind, DepartureKind::Stricter | DepartureKind::Laxer);
        if host.row().has_known_approvals
            && servers.iter().any(|it| it.error.is_none())
            && !departures.iter().any(is_changed)
        {
            self.add(topic.ok(format!("{name:?} keeps each tool's approval")));
        }
        for Departure { server, tools, kind } in departures {
            let more = tools
                .len()
                .checked_sub(TOOLS_NAMED + 1)
                .map(|more| format!(" and {} more", more + 1));
            let tools = format!(
                "{}{} of {server:?}",
                tools[..tools.len().min(TOOLS_NAMED)].join(", "),
                more.unwrap_or_default()
            );
            self.add(match kind {
                DepartureKind::Stricter => topic.failed(format!("the host is stricter about {tools} than it was without ctxtax"), &again),
                DepartureKind::Laxer => topic.failed(
                    format!("the host's rules for {name:?} allow {tools}, which it used to ask about; the proxy asks or refuses in its place"),
                    format!("{again}, or remove your own rule that allows all of {name:?}"),
                ),
                DepartureKind::Listed => topic.note(format!("listed in spite of the mode, so that their approvals hold: {tools}"), None),
                DepartureKind::Unfiltered => topic.note(
                    format!("results pass whole, as the host would not allow query_result with {tools}"),
                    Some(again.clone()),
                ),
            });
        }
    }

    /// `listed` has the host's own entries. Any other server stands behind a proxy's.
    pub fn check_servers(
        &mut self,
        host: HostKind,
        servers: &[ServerState],
        listed: &IndexMap<String, Listed>,
    ) {
        for server in servers {
            let (name, entry) = (&server.name, listed.get(&server.name));
            let kind = if server.needs_login { Kind::Login } else { Kind::Server };
            let topic = Topic { subject: host.name(), kind };
            let Some(error) = &server.error else {
                self.add(
                    topic.ok(format!("{name:?} answers, with {}", counted(server.tools, "tool"))),
                );
                continue;
            };
            let is_bare = entry.is_some_and(|it| it.proxy().is_none());
            let last_words = server
                .last_words
                .as_ref()
                .map(|line| format!("; it said: {line}"))
                .unwrap_or_default();
            let detail = format!("{name:?}: {error}{last_words}");
            self.add(match entry.and_then(|it| it.server.obstacle.as_ref()) {
                Some(Obstacle::OnlyHost(_)) => topic.note(format!("not started: {detail}"), None),
                _ if server.needs_login && is_bare => topic.note(
                    format!("not checked: {name:?} wants a login, which the host may have"),
                    None,
                ),
                _ if server.needs_login => topic.failed(detail, "log in with that command"),
                _ => {
                    let place = entry.map_or("the proxy's config".to_owned(), |it| {
                        it.file.display().to_string()
                    });
                    topic.failed(detail, format!("mend or remove its entry in {place}"))
                }
            });
        }
    }
}
