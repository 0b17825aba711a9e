//! Bringing the parts that enter with a turn to the growth of the provider's input.

use super::names::Names;
use super::pieces::{Piece, Pieces};
use crate::account::{PartKind, PartName};
use crate::plumbing::sums::Rounding;

/// An estimate may be too low by this share, and by a message's framing. What is left beyond that is unexplained.
const ERROR: f64 = 0.25;
const FRAMING: f64 = 20.0;

pub(super) struct Arrival {
    pub stock: usize,
    pub name: usize,
    /// In the model's tokens.
    pub estimate: f64,
}

#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub turn: u32,
    pub input: f64,
    /// What the evidence does not explain is taken to be the fixed prompt.
    pub lacks_prompt: bool,
    /// The input was worked out from the same estimates, so they differ from it only by rounding.
    pub is_modelled: bool,
    pub is_compacted: bool,
}

pub(super) fn fit(
    pieces: &mut Pieces,
    mut arrivals: Vec<Arrival>,
    circumstances: Circumstances,
    names: &mut Names,
) {
    let Circumstances { turn, input, lacks_prompt, is_modelled, .. } = circumstances;
    make_room(pieces, &mut arrivals, circumstances, names);
    let (room, wanted) = (input - pieces.tokens(|_| true), sum(&arrivals));
    let most = match lacks_prompt {
        true => wanted + f64::from(is_modelled),
        false => wanted * (1.0 + ERROR) + FRAMING * arrivals.len() as f64,
    };
    let explained = if wanted > 0.0 { room.min(most.floor()) } else { 0.0 };
    let kind = if lacks_prompt { PartKind::Fixed } else { PartKind::Unexplained };
    let left = (room > explained).then(|| names.of(&PartName::of_host(kind, "")));
    let left =
        left.map(|name| Piece { stock: name, name, tokens: room - explained, entered: turn });
    let mut rounding = Rounding::default();
    let arrived =
        arrivals.iter().filter(|_| wanted > 0.0).map(|&Arrival { stock, name, estimate }| Piece {
            stock,
            name,
            tokens: rounding.next(estimate * explained / wanted),
            entered: turn,
        });
    let all = left
        .filter(|_| lacks_prompt)
        .into_iter()
        .chain(arrived)
        .chain(left.filter(|_| !lacks_prompt));
    all.for_each(|piece| pieces.push(piece));
}

fn sum<'a>(arrivals: impl IntoIterator<Item = &'a Arrival>) -> f64 {
    arrivals.into_iter().map(|arrival| arrival.estimate).sum()
}

/// Hosts and providers also drop parts without a word. Afterwards the pieces are no larger than the input.
fn make_room(
    pieces: &mut Pieces,
    arrivals: &mut Vec<Arrival>,
    circumstances: Circumstances,
    names: &Names,
) {
    let is = |kinds: &'static [PartKind]| move |name: usize| kinds.contains(&names[name].kind);
    let is_thinking = is(&[PartKind::Thinking]);
    if circumstances.is_compacted {
        pieces.shrink(f64::MAX, is(&[PartKind::Unexplained]));
    }
    let mut room = circumstances.input - pieces.tokens(|_| true);
    // Most models are not sent their thinking again once the user has spoken.
    let thinking =
        pieces.tokens(is_thinking) + sum(arrivals.iter().filter(|it| is_thinking(it.name)));
    if arrivals.iter().any(|it| names[it.name].kind == PartKind::User)
        && sum(&*arrivals) - room > thinking / 2.0
    {
        room += pieces.shrink(f64::MAX, is_thinking);
        arrivals.retain(|it| !is_thinking(it.name));
    }
    let wanted = sum(&*arrivals);
    // A list that the evidence shows late was in the fixed prompt all along.
    if room < wanted * (1.0 - ERROR) {
        let of_lists = sum(arrivals.iter().filter(|it| names[it.name].is_list()));
        room += pieces.shrink(of_lists.min(wanted - room), is(&[PartKind::Fixed]));
    }
    if room < 0.0 || (circumstances.is_compacted && room < wanted * (1.0 - ERROR)) {
        let is_of_history =
            |name: usize| !names[name].is_list() && names[name].kind != PartKind::Fixed;
        room += pieces.shrink(wanted - room, is(&[PartKind::Unexplained, PartKind::Thinking]));
        room += pieces.shrink(wanted - room, is(&[PartKind::Result, PartKind::Image]));
        room += pieces.shrink(wanted - room, is_of_history);
        room += pieces.shrink(-room, is(&[PartKind::Fixed]));
        pieces.shrink(-room, |_| true);
    }
}
