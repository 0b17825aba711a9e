//! A conversation's context, turn by turn: which parts it holds, how large each is, and where it stands.
//!
//! The evidence gives only estimates, summed by name. A sum that has grown is a part that has entered, and one that
//! has shrunk is a part that was dropped. The growth of the provider's input bounds what entered, so the parts of
//! every turn add up to that input.

mod fit;
mod lists;
mod names;
mod picture;
mod pieces;

use fit::{Arrival, Circumstances, Fitter};
use lists::Lists;
pub(super) use names::Names;
pub(super) use picture::Sketch;
pub use picture::{KindShare, Picture, Stay};
use pieces::Pieces;

use super::contents::Contents;
use crate::account::{Billed, ConversationKind, DefinitionsFrom, PartKind, PartName, Target};
use crate::ledger::store::settled::ItemSums;

#[derive(Clone, Default)]
pub(super) struct Context {
    pieces: Pieces,
    lists: Lists,
    fitter: Fitter,
    /// By name, the sum that the evidence last gave, in the tokens that it was counted in.
    counted: Vec<u64>,
    /// How many turns have been taken.
    turns: u32,
}

pub(super) struct Taken {
    /// What each name had of the turn, by its place in [`Names`].
    pub shares: Vec<ItemSums>,
    pub has_dropped_thinking: bool,
}

/// One name's sum in the evidence of a turn.
#[derive(Clone, Copy)]
struct Sum {
    counted: u64,
    /// The model's tokens to each of those.
    ratio: f64,
}

impl Context {
    /// Takes in one more turn.
    pub(super) fn take(
        &mut self,
        contents: &Contents,
        billed: Billed,
        is_modelled: bool,
        names: &mut Names,
    ) -> Taken {
        let mut sums = Sums::default();
        self.lists.follow(contents, names, &mut self.pieces, &mut self.counted);
        self.lists.add_to(&mut sums, contents);
        sums.add_history(contents, names);
        let arrivals = self.follow(&sums.0, contents, names);
        let seen = contents.seen;
        let shows_prompt = seen.is_some_and(|it| match it.seen_by.shows_whole_request() {
            true => it.has_system_prompt() || !it.texts.is_empty(),
            false => it.has_system_prompt() && it.request.host_tools > 0,
        });
        let is_side = seen.is_some_and(|it| it.kind == ConversationKind::Side && !shows_prompt);
        let remainder = match seen {
            Some(seen) if seen.request.reply.is_unlogged => {
                PartName::of_host(PartKind::Unexplained, PartName::UNLOGGED)
            }
            Some(_) if is_side => PartName::of_host(PartKind::Unexplained, "side requests"),
            _ if is_modelled => PartName {
                detail: Some(PartName::ESTIMATED.to_owned()),
                ..PartName::of_host(PartKind::Fixed, "")
            },
            _ if self.turns == 0 && !shows_prompt => PartName::of_host(PartKind::Fixed, ""),
            _ => PartName {
                detail: (self.turns == 0).then(|| PartName::FROM_THE_START.to_owned()),
                ..PartName::of_host(PartKind::Unexplained, "")
            },
        };
        let circumstances = Circumstances {
            turn: self.turns,
            input: billed.input(),
            remainder,
            guesses: seen.iter().flat_map(|it| &it.texts).filter(|it| it.is_guessed).collect(),
            is_compacted: seen.is_some_and(|it| it.request.compacted),
            has_exact_texts: shows_prompt && contents.scale.is_exact,
            lacks_definitions: seen.is_some_and(|it| {
                it.request.definitions_from != DefinitionsFrom::Request || !shows_prompt
            }),
            before: contents.before.map(|it| &it.request),
        };
        let has_dropped_thinking =
            self.fitter.fit(&mut self.pieces, arrivals, &circumstances, names);
        let mut shares = self.pieces.charged(billed, self.turns, names.len());
        shares
            .iter_mut()
            .zip(&self.counted)
            .for_each(|(share, counted)| share.counted = *counted as f64);
        self.turns += 1;
        Taken { shares, has_dropped_thinking }
    }

    /// Drops what the evidence no longer has, and gives what it has gained.
    fn follow(
        &mut self,
        sums: &[Option<Sum>],
        contents: &Contents,
        names: &mut Names,
    ) -> Vec<Arrival> {
        self.counted.resize(names.len(), 0);
        let (mut arrivals, mut dropped) = (Vec::new(), Vec::new());
        for (name, before) in self.counted.iter_mut().enumerate() {
            let Sum { counted, ratio } =
                sums.get(name).copied().flatten().unwrap_or(Sum { counted: 0, ratio: 1.0 });
            let before = std::mem::replace(before, counted);
            if counted < before {
                dropped.push((name, (before - counted) as f64 / before as f64));
            }
            let mut gained = counted.saturating_sub(before);
            for (detailed, size) in (gained > 0)
                .then(|| names.by_program(name, &contents.entering))
                .into_iter()
                .flatten()
            {
                let size = size.min(gained);
                arrivals.push(Arrival {
                    stock: name,
                    name: detailed,
                    estimate: size as f64 * ratio,
                });
                gained -= size;
            }
            arrivals.extend((gained > 0).then_some(Arrival {
                stock: name,
                name,
                estimate: gained as f64 * ratio,
            }));
        }
        self.pieces.drop_oldest(&dropped);
        arrivals.sort_by_key(|arrival| (names[arrival.name].kind, names[arrival.name].is_tax));
        arrivals
    }
}

/// By the place of each name.
#[derive(Default)]
struct Sums(Vec<Option<Sum>>);

impl Sums {
    fn add(&mut self, name: usize, counted: u64, ratio: f64) {
        self.0.resize(self.0.len().max(name + 1), None);
        self.0[name].get_or_insert(Sum { counted: 0, ratio }).counted += counted;
    }

    fn add_history(&mut self, contents: &Contents, names: &mut Names) {
        let ratio_of = |target: &Target| {
            if target.is_hosts_own() { contents.scale.host_calls } else { contents.scale.tax.texts }
        };
        for calls in contents.carried.iter() {
            let [arguments, results] = names.of_calls(&calls.target);
            self.add(arguments, calls.arguments, ratio_of(&calls.target));
            self.add(results, calls.results, ratio_of(&calls.target));
        }
        for part in contents.seen.iter().flat_map(|seen| &seen.texts).filter(|it| !it.is_guessed) {
            let name = part.part_name();
            if part.kind == PartKind::Image {
                let results = names.of(&PartName::new(PartKind::Result, name.of.clone()));
                let of_results = self.0.get_mut(results).into_iter().flatten();
                of_results.for_each(|sum| sum.counted = sum.counted.saturating_sub(part.tokens));
            }
            self.add(names.of(&name), part.tokens, 1.0);
        }
    }
}
