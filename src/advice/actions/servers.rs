//! MCP's part: servers and tools that were never called, and the proxy.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::ServerUse;
use super::work::{Candidate, Effect, Means, Work};
use crate::account::{Plan, ToolSet};
use crate::advice::advise::{LEAST_SAVING, MODEL_ERROR};
use crate::hosts::change::{ALL_CONNECTORS, CONNECTOR, Change};
use crate::hosts::files::{Scope, wrapped};
use crate::hosts::levers::{Lever, Switched};
use crate::plumbing::text::{counted, listed};
use crate::settings::config::Mode;

const NAMES_SHOWN: usize = 3;
const NOT_NEEDED: &str = "the work is done as well without what it has not called so far";

type Uses<'a> = BTreeMap<&'a str, &'a ServerUse>;

pub(super) fn candidates(work: &Work) -> Vec<Candidate> {
    let mut uses = Uses::from_iter(work.facts.servers.iter().map(|(name, it)| (name.as_str(), it)));
    uses.retain(|server, _| is_still_on(work, server));
    let (idle, used): (Uses, Uses) = uses.into_iter().partition(|(_, it)| it.called.is_empty());
    // One switch turns all of Claude Code's connectors off. A single one has none in the user's settings.
    let keeps_a_connector = used.keys().any(|it| it.starts_with(CONNECTOR));
    let (by_hand, by_setting): (Uses, Uses) = idle.into_iter().partition(|(server, _)| {
        (keeps_a_connector && server.starts_with(CONNECTOR))
            || change_of(work, [*server]).settings(&work.setup).is_err()
    });
    let change = change_of(work, by_setting.keys().copied());
    let all = [
        servers_off(work, &by_setting, "", Means::Change(change)),
        servers_off(
            work,
            &by_hand,
            ", in the host's own list of servers",
            Means::Advice("servers-off"),
        ),
        tools_off(work, &used),
        proxy(work),
    ];
    all.into_iter().flatten().collect()
}

fn change_of<'a>(work: &Work, servers: impl IntoIterator<Item = &'a str>) -> Change {
    let values =
        servers.into_iter().map(|it| if it.starts_with(CONNECTOR) { ALL_CONNECTORS } else { it });
    Change::new(work.host, Lever::ServersOff, BTreeSet::from_iter(values))
}

/// A server that the host's own files no longer list is gone. Without such files, nothing says so.
fn is_still_on(work: &Work, server: &str) -> bool {
    let setup = &work.setup;
    !change_of(work, [server]).is_in_force(setup)
        && match setup.server_like(server) {
            Some((_, entry)) => entry.server.enabled,
            None => {
                server.starts_with(CONNECTOR)
                    || !setup.layers.iter().any(|it| it.lists_servers && it.scope == Scope::User)
            }
        }
}

fn without(servers: &Uses) -> Effect {
    let tools = servers.iter().map(|(server, it)| ((*server).to_owned(), it.unused.clone()));
    Effect {
        plan: Some(Plan { disabled: ToolSet(tools.collect()), ..Plan::default() }),
        ..Effect::default()
    }
}

fn some_of(servers: &Uses) -> String {
    match servers.len() {
        ..=NAMES_SHOWN => listed(&Vec::from_iter(servers.keys().map(|it| (*it).to_owned()))),
        count => counted(count as u64, "server"),
    }
}

fn servers_off(work: &Work, servers: &Uses, place: &str, means: Means) -> Option<Candidate> {
    (!servers.is_empty()).then(|| Candidate {
        title: format!(
            "Turn off {}, which {} never called{place}",
            some_of(servers),
            work.host.name()
        ),
        assumes: NOT_NEEDED.to_owned(),
        means,
        effect: without(servers),
    })
}

fn tools_off(work: &Work, used: &Uses) -> Option<Candidate> {
    let names_the_unused = work.host.levers()?.switches.contains_key(&Switched::McpTool);
    let change_of = |servers: &Uses| {
        let values = servers.iter().flat_map(|(server, it)| {
            // A resource has no name, and is no tool.
            let tools = if names_the_unused { &it.unused } else { &it.called }
                .iter()
                .filter(|tool| !tool.is_empty());
            tools.map(move |tool| format!("{server}/{tool}"))
        });
        Change::new(work.host, Lever::McpTools, values)
    };
    let mut servers = used.clone();
    servers.retain(|&server, &mut usage| {
        let settings =
            change_of(&Uses::from([(server, usage)])).settings(&work.setup).unwrap_or_default();
        !usage.unused.is_empty()
            && !server.contains('/')
            && settings.iter().any(|it| !it.is_in_force(&work.setup))
    });
    let count =
        Some(servers.values().map(|it| it.unused.len() as u64).sum()).filter(|count| *count > 0)?;
    Some(Candidate {
        title: format!(
            "Turn off {} of {} that {} never called",
            counted(count, "tool"),
            some_of(&servers),
            work.host.name()
        ),
        assumes: NOT_NEEDED.to_owned(),
        means: Means::Change(change_of(&servers)),
        effect: without(&servers),
    })
}

/// The best way to put one proxy before the host's servers. A riskier way has to win by more than the model's error.
fn proxy(work: &Work) -> Option<Candidate> {
    let servers = work.setup.servers();
    let proxies = || servers.values().filter_map(|it| it.proxy());
    if proxies().any(|it| wrapped::has_own_mode(it) || wrapped::config_of(it).is_some()) {
        return None;
    }
    let filters_now =
        proxies().any(|it| it.args.iter().take_while(|it| *it != "--").any(|it| it == "--filter"));
    let lean = [Mode::Deferred, Mode::Search, Mode::Code]
        .into_iter()
        .filter(|_| !work.facts.host_defers)
        .map(Some);
    let mut best = None::<(f64, Option<Mode>, bool)>;
    let effect = |mode, filter| Effect {
        plan: Some(Plan { mode, filter: Some(filter), ..Plan::default() }),
        ..Effect::default()
    };
    for mode in [None].into_iter().chain(lean) {
        let filters = [false, true].into_iter().filter(|filter| match mode {
            None => *filter && !filters_now,
            // A script can return anything.
            Some(mode) => *filter || !(filters_now || mode == Mode::Code),
        });
        for filter in filters {
            let saving = work.likely_saving(&effect(mode, filter));
            let beats = |(least, other, _): (f64, Option<Mode>, bool)| {
                saving
                    > least
                        + (work.bill() - least)
                            * if other.is_some() && other != mode {
                                MODEL_ERROR
                            } else {
                                LEAST_SAVING
                            }
            };
            if saving > 0.0 && best.is_none_or(beats) {
                best = Some((saving, mode, filter));
            }
        }
    }
    let ((_, mode, filter), host) = (best?, work.host.name());
    let title = match mode {
        Some(mode) => format!(
            "Serve the tools of {host} in {} mode{}",
            mode.name(),
            if filter { ", and hold large results" } else { "" }
        ),
        None => format!("Hold the large results of {host}, and let the model query them"),
    };
    let values = mode.map(Mode::name).into_iter().chain(filter.then_some("filter"));
    Some(Candidate {
        title,
        assumes: "the work is done as well through lookups and queries, and needs a small part of a large result".to_owned(),
        means: Means::Change(Change::new(work.host, Lever::Proxy, values)),
        effect: effect(mode, filter),
    })
}
