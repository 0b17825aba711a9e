//! The host's own tools, skills, agents and plugins that were paid for and never used.

use std::collections::BTreeSet;

use super::facts::Listed;
use super::work::{Candidate, Effect, Means, Work};
use crate::account::{Dropped, HostChanges, PartKind};
use crate::hosts::change::Change;
use crate::hosts::levers::{Lever, Levers, Switched};
use crate::plumbing::text::{counted, listed, plain_name};

/// A skill's line is no longer than this, in the model's tokens, and its body is no shorter than that.
const LONGEST_LINE: u64 = 700;
const SHORTEST_BODY: u64 = 30;
/// Fewer turns say too little of what is never used.
const FEWEST_TURNS: usize = 20;

struct Unused {
    /// As [`Lever::UnusedOff`] takes it.
    value: String,
    dropped: Vec<Dropped>,
}

pub(super) fn candidate(work: &Work, levers: &'static Levers) -> Option<Candidate> {
    let own = Some(&work.facts.own).filter(|_| work.facts.turns > FEWEST_TURNS)?;
    let is_used = |Listed { kind, name, least, most }: &Listed| match kind {
        PartKind::Agent => own.started.contains(name),
        // A plugin's skill may be called without the plugin's name, and the user loads a body without any call.
        _ => {
            let is_opened =
                own.opened.iter().any(|it| it == name || name.rsplit(':').next() == Some(it));
            is_opened || *most > LONGEST_LINE || most - least > SHORTEST_BODY
        }
    };

    let tools = levers.tools.iter().filter(|(_, tool)| {
        let is_paid = tool.tokens > 0 || own.defined.iter().any(|name| tool.is_named(name));
        is_paid && !own.called.iter().any(|name| tool.is_named(name))
    });
    let mut all = Vec::from_iter(tools.map(|(name, tool)| Unused {
        value: format!("tool:{name}"),
        dropped: vec![Dropped::Tool(tool)],
    }));
    let has_agents = !all
        .iter()
        .flat_map(|it| &it.dropped)
        .any(|it| matches!(it, Dropped::Tool(tool) if tool.has_agents));
    let dropped =
        |it: &Listed| Dropped::Part { kind: it.kind, name: it.name.clone(), share: [1.0; 3] };
    for part @ Listed { kind, name, .. } in
        own.listed.iter().filter(|it| !is_used(it) && !it.name.contains(':'))
    {
        let can_go = match kind {
            PartKind::Agent => has_agents && levers.switches.contains_key(&Switched::Agent),
            _ => {
                levers.switches.contains_key(&Switched::Skill)
                    && !levers.spared_skills.iter().any(|it| it == name)
            }
        };
        all.extend(can_go.then(|| Unused {
            value: format!("{}:{name}", kind.name()),
            dropped: vec![dropped(part)],
        }));
    }
    let called = BTreeSet::from_iter(work.facts.called_servers.iter().map(|it| plain_name(it)));
    for plugin in BTreeSet::from_iter(own.listed.iter().filter_map(plugin_of)) {
        let its = || own.listed.iter().filter(|it| plugin_of(it) == Some(plugin));
        let has_used_server = work.setup.servers().iter().any(|(name, it)| {
            work.setup.plugin_at(&it.file) == work.setup.plugin_id(plugin)
                && called.contains(&plain_name(name))
        });
        if work.setup.is_plugin_passive(plugin) && !has_used_server && !its().any(is_used) {
            all.push(Unused {
                value: format!("plugin:{plugin}"),
                dropped: its().map(dropped).collect(),
            });
        }
    }
    all.retain(|it| {
        let settings = Change::new(work.host, Lever::UnusedOff, [&it.value]).settings(&work.setup);
        settings.is_ok_and(|all| {
            all.iter().all(|it| {
                !it.is_in_force(&work.setup)
                    && levers.lock_on(&it.place[0], &work.setup).is_none()
                    && (it.is_element
                        || work.setup.setting(&it.pointer()).is_none_or(|now| *now == true))
            })
        })
    });
    all.first()?;
    let counts = ["tool", "skill", "agent", "plugin"].into_iter().filter_map(|kind| {
        let count = all.iter().filter(|it| it.value.starts_with(kind)).count() as u64;
        (count > 0).then(|| counted(count, kind))
    });
    let what = match &all[..] {
        [only] => format!("the {}, which", only.value.replacen(':', " ", 1)),
        _ => format!("{} that", listed(&Vec::from_iter(counts))),
    };
    Some(Candidate {
        title: format!("Turn off {what} {} never used", work.host.name()),
        assumes: "the work is done as well without what it has not used so far".to_owned(),
        means: Means::Change(Change::new(
            work.host,
            Lever::UnusedOff,
            all.iter().map(|it| &it.value),
        )),
        effect: Effect::of_host(HostChanges {
            dropped: all.into_iter().flat_map(|it| it.dropped).collect(),
            ..HostChanges::default()
        }),
    })
}

fn plugin_of(listed: &Listed) -> Option<&str> {
    listed.name.split_once(':').map(|(plugin, _)| plugin)
}
