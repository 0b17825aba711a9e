//! The parts that come as lists, such as definitions. Those that enter together are one piece, so a conversation
//! with a hundred tools needs no more rows than one with a single tool.

use std::collections::BTreeMap;

use super::Sums;
use super::names::Names;
use super::pieces::Pieces;
use crate::account::{CallKind, Key, PartKind, PartName, SurfaceCost, Target};
use crate::settle::contents::Contents;

#[derive(Clone, Default)]
pub(super) struct Lists {
    by_sort: BTreeMap<Sort, List>,
    /// Enough of the last turn's evidence to see that the lists are as they were.
    signature: Vec<(Key, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sort {
    kind: PartKind,
    is_tax: bool,
    is_skill: bool,
    /// These stand apart, so that the list of all the tools is the same in every conversation.
    is_loaded: bool,
}

type Members = BTreeMap<PartName, u64>;

#[derive(Clone, Default)]
struct List {
    members: Members,
    /// The name and the size of each group of members that entered together.
    groups: Vec<(usize, u64)>,
}

impl Lists {
    /// Members that are gone leave `pieces`. Those that stay keep their tokens, as one group.
    pub(super) fn follow(
        &mut self,
        contents: &Contents,
        names: &mut Names,
        pieces: &mut Pieces,
        counted: &mut Vec<u64>,
    ) {
        let of_host = contents.seen.map(|it| (it.fixed.key, it.request.host_tools));
        let signature = Vec::from_iter(
            contents.surfaces.iter().map(|it| (it.key, it.definitions)).chain(of_host),
        );
        if signature == self.signature {
            return;
        }
        self.signature = signature;
        let is_exact = contents.surfaces.iter().all(|it| it.mode != SurfaceCost::OBSERVED);
        let mut now = members_of(contents);
        self.by_sort.keys().for_each(|sort| _ = now.entry(*sort).or_default());
        for (sort, members) in now {
            let list = self.by_sort.entry(sort).or_default();
            let mut group = |sizes: Vec<(&PartName, u64)>| {
                let sizes = Vec::from_iter(sizes.into_iter().filter(|(_, size)| *size > 0));
                let whole: u64 = sizes.iter().map(|(_, size)| size).sum();
                (whole > 0).then(|| (names.of_list(&sizes, is_exact && sort.is_tax), whole))
            };
            let size_in = |members: &Members, part| members.get(part).copied().unwrap_or(0);
            if list.members.iter().any(|(part, size)| size_in(&members, part) < *size) {
                let kept = group(
                    list.members
                        .iter()
                        .map(|(part, size)| (part, size_in(&members, part).min(*size)))
                        .collect(),
                );
                let old = Vec::from_iter(list.groups.drain(..).map(|(name, _)| name));
                let before: u64 = list.members.values().sum();
                pieces.merge(&old, kept.map(|(name, size)| (name, size as f64 / before as f64)));
                old.iter().for_each(|name| counted[*name] = 0);
                if let Some((name, size)) = kept {
                    counted.resize(counted.len().max(name + 1), 0);
                    counted[name] = size;
                    list.groups.push((name, size));
                }
            }
            let gained = members
                .iter()
                .map(|(part, size)| (part, size.saturating_sub(size_in(&list.members, part))));
            list.groups.extend(group(gained.collect()));
            list.members = members;
        }
    }

    pub(super) fn add_to(&self, sums: &mut Sums, contents: &Contents) {
        let scale = contents.scale;
        for (sort, list) in &self.by_sort {
            let ratio = match sort.kind {
                PartKind::Definition if sort.is_tax => scale.tax.definitions,
                PartKind::Definition if !names_host_tools(contents) => scale.host_tools,
                PartKind::Instructions => scale.tax.texts,
                _ => 1.0,
            };
            list.groups.iter().for_each(|&(name, size)| sums.add(name, size, ratio));
        }
    }
}

fn names_host_tools(contents: &Contents) -> bool {
    contents.seen.is_some_and(|it| it.fixed.has(PartKind::Definition))
}

fn members_of(contents: &Contents) -> BTreeMap<Sort, Members> {
    let mut all = BTreeMap::<Sort, Members>::new();
    let mut add_as = |part: PartName, size: u64, is_loaded: bool| {
        let sort = Sort {
            kind: part.kind,
            is_tax: part.is_tax(),
            is_skill: part.of.kind == CallKind::Skill,
            is_loaded,
        };
        *all.entry(sort).or_default().entry(part).or_default() += size;
    };
    for surface in &contents.surfaces {
        let loaded = surface.loaded_tools().map(|(tool, size)| (tool, size, true));
        let tools = surface.tools.iter().map(|tool| (tool, tool.tokens, false)).chain(loaded);
        let (mut definitions, mut instructions) = (surface.definitions, surface.instructions);
        for (tool, size, is_loaded) in tools.filter(|(_, size, _)| *size > 0) {
            add_as(PartName::new(PartKind::Definition, tool.target()), size, is_loaded);
            definitions = definitions.saturating_sub(size);
        }
        let mut add = |part, size| add_as(part, size, false);
        for server in surface.servers.iter() {
            add(
                PartName::new(PartKind::Instructions, Target::server(&server.name)),
                server.instructions,
            );
            instructions = instructions.saturating_sub(server.instructions);
        }
        // What no server has is the proxy's own.
        add(
            PartName::new(
                PartKind::Definition,
                Target::new(Target::PROXY, CallKind::Discovery, ""),
            ),
            definitions,
        );
        add(PartName::new(PartKind::Instructions, Target::server(Target::PROXY)), instructions);
    }
    if let Some(seen) = contents.seen {
        let mut add = |part, size| add_as(part, size, false);
        seen.fixed.parts.iter().for_each(|part| add(part.part_name(), part.tokens));
        if !names_host_tools(contents) {
            add(PartName::of_host(PartKind::Definition, ""), seen.request.host_tools);
        }
    }
    all
}
