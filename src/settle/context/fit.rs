//! Bringing the parts that enter with a turn to the growth of the provider's input.

use std::ops::RangeInclusive;

use super::names::Names;
use super::pieces::{Piece, Pieces};
use crate::account::{PartKind, PartName, RequestFacts, SeenPart};
use crate::plumbing::sums::Rounding;

/// An estimate may be too low by this share, and by a message's framing. What is left beyond that is unexplained.
const ERROR: f64 = 0.3;
const FRAMING: f64 = 30.0;
/// The most that a part is taken to have whose text no source shows, such as an encrypted summary.
const LARGEST_HIDDEN: f64 = 16_000.0;
/// What a conversation's estimates have been off by so far may lie within this, and counts from so many tokens on.
const PLAUSIBLE_BIAS: RangeInclusive<f64> = 0.5..=2.0;
const TELLING_TOKENS: f64 = 2000.0;

pub(super) struct Arrival {
    pub stock: usize,
    pub name: usize,
    /// In the model's tokens.
    pub estimate: f64,
}

pub(super) struct Circumstances<'a> {
    pub turn: u32,
    pub input: f64,
    /// The name of what the evidence does not explain.
    pub remainder: PartName,
    /// What that probably is, if it is the fixed prompt.
    pub guesses: Vec<&'a SeenPart>,
    pub is_compacted: bool,
    /// The request is known whole, and its texts were counted with the model's own tokenizer.
    pub has_exact_texts: bool,
    /// A search for tools may have loaded definitions that the evidence does not have.
    pub lacks_definitions: bool,
    pub before: Option<&'a RequestFacts>,
}

/// Learns by how much the estimates of one conversation are off.
#[derive(Clone, Default)]
pub(super) struct Fitter {
    estimated: f64,
    grown: f64,
}

impl Fitter {
    fn bias(&self) -> f64 {
        (self.grown + TELLING_TOKENS) / (self.estimated + TELLING_TOKENS)
    }

    /// Adds the arrivals to `pieces`, which then add up to the input. True if earlier thinking was dropped.
    pub(super) fn fit(
        &mut self,
        pieces: &mut Pieces,
        mut arrivals: Vec<Arrival>,
        circumstances: &Circumstances,
        names: &mut Names,
    ) -> bool {
        let bias = self.bias();
        arrivals.iter_mut().for_each(|arrival| arrival.estimate *= bias);
        let hidden = size_hidden_parts(&mut arrivals, circumstances, names);
        let has_dropped_thinking = make_room(pieces, &mut arrivals, circumstances, names);
        let room = circumstances.input - pieces.tokens(|_| true);
        let unclaimed = room - sum(&arrivals);
        let hidden = arrivals
            .iter_mut()
            .find(|it| Some(it.name) == hidden && (0.0..LARGEST_HIDDEN).contains(&unclaimed));
        let has_hidden = hidden.map(|arrival| arrival.estimate += unclaimed).is_some();

        if circumstances.has_exact_texts {
            blame_definitions(&mut arrivals, room, names);
        }
        let (wanted, is_prompt) = (sum(&arrivals), circumstances.remainder.kind == PartKind::Fixed);
        let is_within_error = !is_prompt
            && wanted > 0.0
            && room <= wanted * (1.0 + ERROR) + FRAMING * arrivals.len() as f64;
        let explained = if is_within_error { room } else { room.min(wanted.round()) };
        if !is_prompt
            && !has_hidden
            && !has_dropped_thinking
            && PLAUSIBLE_BIAS.contains(&(room * bias / wanted))
        {
            self.estimated += wanted / bias;
            self.grown += room;
        }
        let entered = circumstances.turn;
        let left = divide_remainder(room - explained, circumstances, names);
        let mut rounding = Rounding::default();
        let arrived =
            arrivals.iter().filter(|_| wanted > 0.0).map(|&Arrival { stock, name, estimate }| {
                Piece {
                    stock,
                    name,
                    tokens: rounding.next(estimate * explained / wanted),
                    entered,
                    stay: None,
                }
            });
        let (before, after): (&[_], &[_]) =
            if is_prompt || entered == 0 { (&left, &[]) } else { (&[], &left) };
        before
            .iter()
            .copied()
            .chain(arrived)
            .chain(after.iter().copied())
            .for_each(|piece| pieces.push(piece));
        has_dropped_thinking
    }
}

/// Guesses that would not fit are scaled down together.
fn divide_remainder(tokens: f64, circumstances: &Circumstances, names: &mut Names) -> Vec<Piece> {
    let Circumstances { remainder, guesses, turn: entered, .. } = circumstances;
    let guesses = if remainder.kind == PartKind::Fixed { &guesses[..] } else { &[] };
    let guessed: f64 = guesses.iter().map(|part| part.tokens as f64).sum();
    let share = (tokens / guessed).min(1.0);
    let mut parts = Vec::from_iter(
        guesses.iter().map(|it| (it.part_name(), (it.tokens as f64 * share).floor())),
    );
    parts.push((remainder.clone(), tokens - parts.iter().map(|(_, tokens)| tokens).sum::<f64>()));
    let piece = |(part, tokens): (PartName, f64)| {
        let name = names.of(&part);
        Piece { stock: name, name, tokens, entered: *entered, stay: None }
    };
    parts.into_iter().filter(|(_, tokens)| *tokens > 0.0).map(piece).collect()
}

/// Thinking is shown at most as a summary, so the reply's own figures size it. Gives the name of an arrival
/// that nothing tells the size of.
fn size_hidden_parts(
    arrivals: &mut [Arrival],
    circumstances: &Circumstances,
    names: &Names,
) -> Option<usize> {
    let of_kinds =
        |kinds: &[PartKind]| sum(arrivals.iter().filter(|it| kinds.contains(&names[it.name].kind)));
    let visible = of_kinds(&[PartKind::Assistant, PartKind::Arguments]);
    let is_hidden = |it: &&Arrival| {
        (names[it.name].is_of_compaction() && it.estimate < FRAMING)
            || (circumstances.lacks_definitions && names[it.name].is_of_lookup())
    };
    let hidden = arrivals.iter().rfind(is_hidden).map(|it| it.name);
    let thinking = arrivals.iter_mut().find(|it| names[it.name].kind == PartKind::Thinking);
    let Some((thinking, before)) = thinking.zip(circumstances.before) else { return hidden };
    match before.usage {
        _ if before.reply.thinking > 0 => thinking.estimate = before.reply.thinking as f64,
        Some(usage) if !before.reply.is_output_estimated => {
            thinking.estimate = thinking.estimate.max(usage.output as f64 - visible)
        }
        _ => return hidden.or(Some(thinking.name)),
    }
    hidden
}

/// Only the provider knows how it writes definitions, so a gap is theirs as far as their error reaches.
fn blame_definitions(arrivals: &mut [Arrival], room: f64, names: &Names) {
    let is_definition = |it: &Arrival| names[it.name].kind == PartKind::Definition;
    let definitions = sum(arrivals.iter().filter(|it| is_definition(it)));
    if definitions > 0.0 {
        let factor = 1.0 + ((room - sum(&*arrivals)) / definitions).clamp(-ERROR, ERROR);
        arrivals.iter_mut().filter(|it| is_definition(it)).for_each(|it| it.estimate *= factor);
    }
}

fn sum<'a>(arrivals: impl IntoIterator<Item = &'a Arrival>) -> f64 {
    arrivals.into_iter().map(|arrival| arrival.estimate).sum()
}

/// Hosts and providers also drop parts without a word. Afterwards the pieces are no larger than the input.
/// True if earlier thinking was among them.
fn make_room(
    pieces: &mut Pieces,
    arrivals: &mut Vec<Arrival>,
    circumstances: &Circumstances,
    names: &Names,
) -> bool {
    let is = |kinds: &'static [PartKind]| move |name: usize| kinds.contains(&names[name].kind);
    let is_thinking = is(&[PartKind::Thinking]);
    if circumstances.is_compacted {
        pieces.shrink(f64::MAX, is(&[PartKind::Unexplained]));
    }
    let mut room = circumstances.input - pieces.tokens(|_| true);
    // Most models are not sent their thinking again once the user has spoken, and some never are.
    let (old, new) =
        (pieces.tokens(is_thinking), sum(arrivals.iter().filter(|it| is_thinking(it.name))));
    let (excess, is_prompted) =
        (sum(&*arrivals) - room, arrivals.iter().any(|it| names[it.name].kind == PartKind::User));
    let drops_old = old > 0.0
        && (is_prompted || circumstances.is_compacted || room < 0.0)
        && excess > new + old / 2.0;
    if drops_old {
        room += pieces.shrink(f64::MAX, is_thinking);
    }
    if drops_old || (excess > new * (1.0 - ERROR) && new > sum(&*arrivals) * ERROR) {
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
    drops_old
}
