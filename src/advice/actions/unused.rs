//! The host's own tools, skills, agents and plugins that were paid for and never used.

use std::collections::{BTreeMap, BTreeSet, HashSet};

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

/// The smallest and the largest size that each skill or agent had.
type Sizes<'a> = BTreeMap<(PartKind, &'a str), [u64; 2]>;

pub(super) fn candidate(work: &Work, levers: &'static Levers) -> Option<Candidate> {
    work.turns().nth(FEWEST_TURNS)?;
    let own = || work.turns().filter_map(|turn| turn.of_host.as_deref());
    let calls = HashSet::<_>::from_iter(
        own().flat_map(|it| &it.calls).map(|it| (it.target.name.as_str(), it.program.as_deref())),
    );
    let (mut seen, mut sizes) = (HashSet::new(), Sizes::new());
    let parts =
        Vec::from_iter(own().filter(|it| seen.insert(it.fixed.key)).flat_map(|it| &it.fixed.parts));
    for part in parts
        .iter()
        .filter(|it| matches!(it.kind, PartKind::Skill | PartKind::Agent) && !it.name.is_empty())
    {
        let [least, most] = sizes.entry((part.kind, &part.name)).or_insert([part.tokens; 2]);
        (*least, *most) = (part.tokens.min(*least), part.tokens.max(*most));
    }
    let is_used = |(kind, name): &(PartKind, &str)| match kind {
        PartKind::Agent => calls.iter().any(|(_, agent)| *agent == Some(name)),
        _ => {
            matches!(sizes[&(*kind, *name)], [least, most] if most > LONGEST_LINE || most - least > SHORTEST_BODY)
        }
    };

    let tools = levers.tools.iter().filter(|(_, tool)| {
        let is_paid = tool.tokens > 0
            || parts.iter().any(|it| it.kind == PartKind::Definition && tool.is_named(&it.name));
        is_paid && !calls.iter().any(|(name, _)| tool.is_named(name))
    });
    let mut all = Vec::from_iter(tools.map(|(name, tool)| Unused {
        value: format!("tool:{name}"),
        dropped: vec![Dropped::Tool(tool)],
    }));
    let has_agents = !all
        .iter()
        .flat_map(|it| &it.dropped)
        .any(|it| matches!(it, Dropped::Tool(tool) if tool.has_agents));
    let dropped = |&(kind, name): &(PartKind, &str)| Dropped::Part {
        kind,
        name: name.to_owned(),
        share: [1.0; 3],
    };
    for part @ (kind, name) in sizes.keys().filter(|part| !is_used(part) && !part.1.contains(':')) {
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
    let called = BTreeSet::from_iter(
        work.turns().flat_map(|turn| &turn.made).map(|call| plain_name(&call.target.server)),
    );
    for plugin in
        BTreeSet::from_iter(sizes.keys().filter_map(|(_, name)| Some(name.split_once(':')?.0)))
    {
        let its = || {
            sizes.keys().filter(|(_, name)| name.split_once(':').is_some_and(|it| it.0 == plugin))
        };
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
