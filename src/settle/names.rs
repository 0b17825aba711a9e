//! One name for each server and tool.
//!
//! A host changes the punctuation of a name for its model, and its log may have both spellings: Codex has
//! `my_db/ask_it` for a definition and `my-db/ask-it` for a call. Names that differ only in punctuation are
//! one, unless a proxy or a catalogue has them as they are, or one request lists them side by side.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::account::{CallKind, ServerCost, SurfaceCost, Target, ToolCost};
use crate::ledger::store::History;

/// The spellings in one history, by what is left of them without their punctuation. A target without a
/// name stands for its server.
#[derive(Default)]
pub struct Spellings(HashMap<Target, BTreeMap<Target, Claim>>);

/// Names that one request had side by side.
pub struct List<'a> {
    /// A server and a tool, or a server whose instructions it had and no tool.
    pub names: Vec<(&'a str, &'a str)>,
    /// A proxy or a catalogue gave them, so they are the servers' own.
    pub is_exact: bool,
}

/// Why a spelling may be the server's own. The best reason comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Exact,
    Called,
    Listed,
    /// It heads a server's instructions.
    Mentioned,
}

/// Gives the observed and logged turns of `history` their final names.
pub(super) fn resolve_names(history: &mut History) {
    let spellings = Spellings::of_history(history);
    if spellings.0.values().all(|group| group.len() == 1) {
        return;
    }
    let mut surfaces = HashMap::new();
    let mut targets = HashMap::new();
    for turn in &mut history.observed {
        if turn.surface.mode == SurfaceCost::OBSERVED {
            let respelled = surfaces
                .entry(turn.surface.key)
                .or_insert_with(|| spellings.surface(&turn.surface));
            turn.surface = respelled.clone();
        }
        let carried = turn.carried.iter_mut().map(|it| &mut it.target);
        for target in carried.chain(turn.calls.iter_mut().map(|it| &mut it.target)) {
            let respelled =
                targets.entry(target.clone()).or_insert_with(|| Arc::new(spellings.target(target)));
            *target = respelled.clone();
        }
    }
}

impl Spellings {
    fn of_history(history: &History) -> Self {
        let served = history.sources.keys().flat_map(|source| history.timeline.of_source(*source));
        let all = history
            .observed
            .iter()
            .map(|turn| &turn.surface)
            .chain(served.filter_map(|it| it.surface.as_ref()));
        let surfaces: HashMap<_, _> = all.map(|it| (it.key, it)).collect();
        Self::of(
            history.targets.values().map(Arc::as_ref),
            &Vec::from_iter(surfaces.values().map(|it| List::of(it))),
        )
    }

    pub fn of<'a>(called: impl Iterator<Item = &'a Target>, lists: &[List]) -> Self {
        let (mut spellings, mut noted) = (Self::default(), foldhash::HashSet::default());
        called.for_each(|target| spellings.note(target, Claim::Called));
        for list in lists {
            for (server, name) in list.names.iter().filter(|it| noted.insert((**it, list.is_exact)))
            {
                let usual = if name.is_empty() { Claim::Mentioned } else { Claim::Listed };
                spellings.note(
                    &Target::new(server, CallKind::Tool, name),
                    if list.is_exact { Claim::Exact } else { usual },
                );
            }
        }
        for group in spellings.0.values_mut().filter(|group| group.len() > 1) {
            for list in lists {
                let listed =
                    Vec::from_iter(group.iter_mut().filter(|(it, _)| list.has_tool_of(it)));
                if listed.len() > 1 {
                    listed.into_iter().for_each(|(_, claim)| *claim = Claim::Exact);
                }
            }
        }
        spellings
    }

    fn note(&mut self, target: &Target, claim: Claim) {
        let tool = Some(target.clone()).filter(|it| it.kind == CallKind::Tool);
        for spelling in tool.into_iter().chain([Target::server(&target.server)]) {
            let best =
                self.0.entry(unpunctuated(&spelling)).or_default().entry(spelling).or_insert(claim);
            *best = claim.min(*best);
        }
    }

    /// Hosts turn other marks into underscores, so the spelling with the fewest is the original.
    fn best<'a>(&'a self, spelling: &'a Target) -> &'a Target {
        let group = self
            .0
            .get(&unpunctuated(spelling))
            .filter(|it| it.get(spelling) != Some(&Claim::Exact));
        let underscores =
            |it: &Target| it.server.matches('_').count() + it.name.matches('_').count();
        let best = group.into_iter().flatten().min_by_key(|(it, claim)| (**claim, underscores(it)));
        best.map_or(spelling, |(it, _)| it)
    }

    pub fn server(&self, name: &str) -> String {
        self.best(&Target::server(name)).server.clone()
    }

    pub fn target(&self, target: &Target) -> Target {
        Target::new(&self.server(&target.server), target.kind, &self.best(target).name)
    }

    pub fn surface(&self, surface: &SurfaceCost) -> Arc<SurfaceCost> {
        let tool = |tool: &ToolCost| {
            let Target { server, name, .. } = self.target(&tool.target());
            ToolCost { server, name, ..tool.clone() }
        };
        let server = |it: &ServerCost| ServerCost { name: self.server(&it.name), ..it.clone() };
        Arc::new(SurfaceCost {
            tools: ToolCost::sorted(surface.tools.iter().map(tool).collect()),
            servers: surface.servers.iter().map(server).collect(),
            ..surface.clone()
        })
    }
}

impl<'a> List<'a> {
    pub fn of(surface: &'a SurfaceCost) -> Self {
        let tools =
            surface.offered_tools().iter().map(|tool| (tool.server.as_str(), tool.name.as_str()));
        let servers = surface.servers.iter().map(|server| (server.name.as_str(), ""));
        Self {
            names: tools.chain(servers).collect(),
            is_exact: surface.mode != SurfaceCost::OBSERVED,
        }
    }

    fn has_tool_of(&self, spelling: &Target) -> bool {
        let is_it =
            |name: &str| !name.is_empty() && (spelling.name.is_empty() || spelling.name == name);
        self.names.iter().any(|(server, name)| *server == spelling.server && is_it(name))
    }
}

/// Brackets stay, since they mark the names that ctxtax makes up, such as `(host)`.
fn unpunctuated(target: &Target) -> Target {
    let words = |name: &str| {
        let parts = name.split(|it: char| !(it.is_alphanumeric() || "()".contains(it)));
        let joined = Vec::from_iter(parts.filter(|it| !it.is_empty())).join("_");
        if joined.is_empty() { name.to_owned() } else { joined }
    };
    Target { server: words(&target.server), kind: target.kind, name: words(&target.name) }
}

/// Whether the tap's name for a target can be the proxy's. Hosts change the punctuation of names,
/// and may blur where the server's name ends.
pub(super) fn is_same_tool(seen: &Target, own: &Target) -> bool {
    let letters = |name: &str| name.chars().filter(char::is_ascii_alphanumeric).collect::<String>();
    match own.kind {
        CallKind::Resource => seen.kind == CallKind::Resource,
        _ => letters(&format!("{}{}", seen.server, seen.name)).ends_with(&letters(&own.name)),
    }
}
