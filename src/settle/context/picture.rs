//! [`Picture`]: the parts of each turn of one conversation, which the settled rows keep only as sums by day.

use serde::Serialize;

use super::Context;
use super::names::Names;
use crate::account::{PICOS_A_DOLLAR, PartKind, PartName, Turn};
use crate::ledger::store::settled::{Item, ItemRow, ItemSums};
use crate::model::prices::Rates;

#[derive(Default)]
pub struct Picture {
    /// For each turn, the kinds that it has.
    pub turns: Vec<Vec<KindShare>>,
    /// In the order in which they entered. With the output and the fees, they add up to the bill.
    pub stays: Vec<Stay<PartName>>,
}

/// What one turn had of one kind.
#[derive(Clone, Copy, Serialize)]
pub struct KindShare {
    pub kind: PartKind,
    pub tokens: u64,
    /// `None` if the turn has no price.
    pub total_usd: Option<f64>,
    pub lost_usd: Option<f64>,
}

/// A part, from the turn that first sent it to the last that carried it.
#[derive(Clone, Copy)]
pub struct Stay<Name> {
    pub name: Name,
    /// Places among the turns.
    pub first: usize,
    pub last: usize,
    /// As it entered.
    pub tokens: f64,
    pub turns: u64,
    /// `None` if none of those turns has a price.
    pub usd: Option<f64>,
}

/// A picture while its conversation is being settled.
#[derive(Default)]
pub(in crate::settle) struct Sketch {
    turns: Vec<Vec<KindShare>>,
    stays: Vec<Stay<usize>>,
    /// By the place of each name.
    kinds: Vec<PartKind>,
}

impl Sketch {
    /// `context` has just taken the turn, and divided it into these `shares`.
    pub(in crate::settle) fn add(
        &mut self,
        turn: &Turn,
        rates: Option<Rates>,
        context: &mut Context,
        shares: &[ItemSums],
        names: &Names,
    ) {
        let (place, billed) = (self.turns.len(), turn.billed());
        // A gateway's charge is shared out by the usual rates.
        let of_tokens = match billed.charged {
            0.0 => rates.unwrap_or_default(),
            charged => Rates::USUAL.times(charged / PICOS_A_DOLLAR / billed.weight().max(1.0)),
        };
        if billed.input() > 0.0 {
            context.pieces.priced(billed, of_tokens, |piece, usd| {
                // A list that has changed is a new part.
                if piece.stay.is_none_or(|it| self.stays[it as usize].name != piece.name) {
                    piece.stay = Some(self.stays.len() as u32);
                    self.stays.push(Stay {
                        name: piece.name,
                        first: place,
                        last: place,
                        tokens: piece.tokens,
                        turns: 0,
                        usd: None,
                    });
                }
                let stay = &mut self.stays[piece.stay.unwrap_or_default() as usize];
                (stay.last, stay.turns) = (place, stay.turns + 1);
                if rates.is_some() {
                    *stay.usd.get_or_insert(0.0) += usd;
                }
            });
        }
        let kind_of = |name: usize| {
            part_of(&names[name].rows[0]).map_or(PartKind::Unexplained, |it| it.shown_kind())
        };
        self.kinds.extend((self.kinds.len()..names.len()).map(kind_of));
        let mut sums = [ItemSums::default(); PartKind::ALL.len()];
        for (share, kind) in shares.iter().zip(&self.kinds) {
            sums[*kind as usize].bill += share.bill;
            sums[*kind as usize].lost += share.lost;
        }
        let share = |(kind, ItemSums { bill, lost, .. }): (PartKind, ItemSums)| KindShare {
            kind,
            tokens: (bill.input() + bill.output) as u64,
            total_usd: rates.map(|rates| bill.at(rates)),
            lost_usd: rates.map(|rates| lost.above_read_at(rates)),
        };
        let all = PartKind::ALL.into_iter().zip(sums).map(share);
        self.turns.push(all.filter(|it| it.tokens > 0 || it.total_usd > Some(0.0)).collect());
    }

    /// A list becomes a stay for each of its parts.
    pub(in crate::settle) fn finished(self, names: &Names) -> Picture {
        let of_parts = |&Stay { name, first, last, tokens, turns, usd }: &Stay<usize>| {
            names[name].rows.iter().filter_map(move |row| {
                let (tokens, usd) = (tokens * row.share, usd.map(|usd| usd * row.share));
                Some(Stay { name: part_of(row)?, first, last, tokens, turns, usd })
            })
        };
        Picture { stays: self.stays.iter().flat_map(of_parts).collect(), turns: self.turns }
    }
}

fn part_of(row: &ItemRow) -> Option<PartName> {
    if let Item::Part(part) = Item::of(row.clone())? { Some(part) } else { None }
}
