//! The names of one conversation's parts, each with a place by which the others refer to it.

use std::sync::Arc;

use foldhash::HashMap;

use crate::account::{CallKind, Key, PartKind, PartName, SeenCall, Target};
use crate::hosts::sections;
use crate::ledger::store::settled::{Item, ItemRow};

#[derive(Default)]
pub(in crate::settle) struct Names {
    all: Vec<Named>,
    parts: HashMap<PartName, usize>,
    calls: HashMap<Arc<Target>, [usize; 2]>,
    lists: HashMap<Key, usize>,
}

/// A part, or a list of parts that are alike in all but their names and sizes.
pub(in crate::settle) struct Named {
    pub rows: Arc<[ItemRow]>,
    /// All that is unseen in the fixed prompt behaves alike, whatever its name.
    pub kind: PartKind,
    pub is_tax: bool,
    pub is_skill: bool,
    /// `None` for a list.
    part: Option<PartName>,
}

impl Named {
    fn like(part: &PartName, rows: Arc<[ItemRow]>) -> Self {
        Self {
            rows,
            kind: if part.is_unseen_in_prompt() { PartKind::Fixed } else { part.kind },
            is_tax: part.is_tax(),
            is_skill: part.of.kind == CallKind::Skill,
            part: None,
        }
    }

    pub(super) fn is_of_lookup(&self) -> bool {
        self.part.as_ref().is_some_and(|part| part.shown_kind() == PartKind::Lookup)
    }

    /// A source may know of these without their text.
    pub(super) fn is_of_compaction(&self) -> bool {
        self.kind == PartKind::Summary
            || self.part.as_ref().is_some_and(|part| {
                *part == PartName::of_host(PartKind::Reminder, sections::COMPACTION)
            })
    }

    pub(super) fn is_list(&self) -> bool {
        self.part.is_none()
    }
}

impl std::ops::Index<usize> for Names {
    type Output = Named;

    fn index(&self, place: usize) -> &Named {
        &self.all[place]
    }
}

impl Names {
    pub(in crate::settle) fn len(&self) -> usize {
        self.all.len()
    }

    pub(in crate::settle) fn of(&mut self, part: &PartName) -> usize {
        if let Some(&known) = self.parts.get(part) {
            return known;
        }
        self.all.push(Named {
            part: Some(part.clone()),
            ..Named::like(part, Item::Part(part.clone()).rows())
        });
        self.parts.insert(part.clone(), self.all.len() - 1);
        self.all.len() - 1
    }

    /// The places of a tool's arguments, and of its results.
    pub(in crate::settle) fn of_calls(&mut self, target: &Arc<Target>) -> [usize; 2] {
        if let Some(&known) = self.calls.get(target) {
            return known;
        }
        let both = [PartKind::Arguments, PartKind::Result]
            .map(|kind| self.of(&PartName::new(kind, Target::clone(target))));
        self.calls.insert(target.clone(), both);
        both
    }

    /// `members` must not be empty.
    pub(super) fn of_list(&mut self, members: &[(&PartName, u64)], is_exact: bool) -> usize {
        let whole: u64 = members.iter().map(|(_, size)| size).sum();
        let row = |(part, size): &(&PartName, u64)| ItemRow {
            share: *size as f64 / whole as f64,
            is_exact,
            ..Item::Part(PartName::clone(part)).row()
        };
        let rows = ItemRow::with_id(members.iter().map(row).collect());
        *self.lists.entry(rows[0].id).or_insert_with(|| {
            self.all.push(Named::like(members[0].0, rows));
            self.all.len() - 1
        })
    }

    /// Of the `calls` that are of the part at `place` and ran a known program: the name with that detail, and the size.
    pub(super) fn by_program(&mut self, place: usize, calls: &[SeenCall]) -> Vec<(usize, u64)> {
        let Some(part) = self.all[place].part.as_ref() else { return Vec::new() };
        let detailed = |call: &SeenCall| {
            let size = match part.kind {
                PartKind::Arguments => call.arguments,
                PartKind::Result => call.result,
                _ => return None,
            };
            let detail =
                call.program.as_ref()?.name().filter(|_| *call.target == part.of)?.to_owned();
            Some((PartName { detail: Some(detail), ..part.clone() }, size))
        };
        let all = Vec::from_iter(calls.iter().filter_map(detailed));
        all.into_iter().map(|(part, size)| (self.of(&part), size)).collect()
    }
}
