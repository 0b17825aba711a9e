//! The pieces of a request in their order, and what each is billed for its place.

use crate::account::Billed;
use crate::ledger::store::settled::ItemSums;
use crate::model::prices::Rates;
use crate::plumbing::sums::Rounding;

#[derive(Clone, Copy)]
pub(super) struct Piece {
    /// The name under which the evidence sums it, and its own. They differ by a detail at most.
    pub stock: usize,
    pub name: usize,
    /// A whole number of the model's, and never 0.
    pub tokens: f64,
    /// The turn that first sent it.
    pub entered: u32,
    /// Its place among the stays of a picture, once one has been drawn of it.
    pub stay: Option<u32>,
}

#[derive(Clone, Default)]
pub(super) struct Pieces {
    all: Vec<Piece>,
    /// The tokens of each name, so that a turn need not look at every piece.
    held: Vec<f64>,
}

/// Tokens by billing class, in the order in which the classes stand in a request.
type Classes = [f64; 4];

impl Pieces {
    pub(super) fn tokens(&self, is_wanted: impl Fn(usize) -> bool) -> f64 {
        self.held
            .iter()
            .enumerate()
            .filter(|(name, _)| is_wanted(*name))
            .map(|(_, tokens)| tokens)
            .sum()
    }

    pub(super) fn push(&mut self, piece: Piece) {
        if piece.tokens > 0.0 {
            self.held.resize(self.held.len().max(piece.name + 1), 0.0);
            self.held[piece.name] += piece.tokens;
            self.all.push(piece);
        }
    }

    fn change(&mut self, mut change: impl FnMut(&mut Piece)) {
        self.held.fill(0.0);
        for mut piece in std::mem::take(&mut self.all) {
            change(&mut piece);
            self.push(piece);
        }
    }

    /// Each is a stock, and the share of its tokens that goes.
    pub(super) fn drop_oldest(&mut self, shares: &[(usize, f64)]) {
        let Some(last) = shares.iter().map(|(stock, _)| *stock).max() else { return };
        let (mut of_stocks, mut due) = (vec![0.0; last + 1], vec![0.0; last + 1]);
        self.all
            .iter()
            .filter(|piece| piece.stock <= last)
            .for_each(|piece| of_stocks[piece.stock] += piece.tokens);
        shares.iter().for_each(|&(stock, share)| due[stock] = (of_stocks[stock] * share).round());
        self.change(|piece| {
            if let Some(due) = due.get_mut(piece.stock) {
                let dropped = piece.tokens.min(*due);
                piece.tokens -= dropped;
                *due -= dropped;
            }
        });
    }

    /// Takes up to so many tokens from the pieces with these names, from each in proportion. Gives how many it took.
    pub(super) fn shrink(&mut self, tokens: f64, is_wanted: impl Fn(usize) -> bool) -> f64 {
        let held = self.tokens(&is_wanted);
        let taken = tokens.ceil().clamp(0.0, held);
        if taken > 0.0 {
            let mut rounding = Rounding::default();
            self.change(|piece| {
                if is_wanted(piece.name) {
                    piece.tokens -= rounding.next(piece.tokens * taken / held).min(piece.tokens);
                }
            });
        }
        held - self.tokens(&is_wanted)
    }

    /// The pieces with the `old` names become one, in the place of the first. `into` is its name and its share of them.
    pub(super) fn merge(&mut self, old: &[usize], into: Option<(usize, f64)>) {
        let tokens = self.tokens(|name| old.contains(&name));
        let mut merged = into.map(|(name, share)| (name, (tokens * share).round()));
        self.change(|piece| {
            if old.contains(&piece.name) {
                (piece.name, piece.tokens) = merged.take().unwrap_or_default();
                piece.stock = piece.name;
            }
        });
    }

    /// Gives `visit` each piece, and what it costs at these `rates`.
    pub(super) fn priced(
        &mut self,
        billed: Billed,
        rates: Rates,
        mut visit: impl FnMut(&mut Piece, f64),
    ) {
        let mut left: Classes = [billed.read, billed.written_long, billed.written, billed.plain];
        let rates: Classes =
            [rates.cache_read, rates.cache_write_1h, rates.cache_write, rates.input];
        let mut class = 0;
        for piece in &mut self.all {
            let (mut due, mut usd) = (piece.tokens, 0.0);
            while class + 1 < left.len() && left[class] < due {
                usd += left[class] * rates[class];
                due -= left[class];
                class += 1;
            }
            left[class] -= due;
            visit(piece, usd + due * rates[class]);
        }
    }

    /// What each name has of a request's input. A cache is a prefix, so a token's class follows from its place.
    pub(super) fn charged(&self, billed: Billed, turn: u32, names: usize) -> Vec<ItemSums> {
        let sizes: Classes = [billed.read, billed.written_long, billed.written, billed.plain];
        let starts: Classes = std::array::from_fn(|class| sizes[..class].iter().sum());
        // Nearly all pieces are old ones in the largest class, so only those at both ends are looked at.
        let usual = (0..sizes.len())
            .max_by(|one, other| sizes[*one].total_cmp(&sizes[*other]))
            .unwrap_or(0);
        let (mut all, mut new) = (vec![Classes::default(); names], vec![Classes::default(); names]);
        all.iter_mut().zip(&self.held).for_each(|(classes, held)| classes[usual] = *held);
        let mut place = |piece: &Piece, start: f64| {
            all[piece.name][usual] -= piece.tokens;
            for class in 0..sizes.len() {
                let overlap = ((start + piece.tokens).min(starts[class] + sizes[class])
                    - start.max(starts[class]))
                .max(0.0);
                all[piece.name][class] += overlap;
                new[piece.name][class] += if piece.entered == turn { overlap } else { 0.0 };
            }
        };
        let (mut rest, mut start, mut end) = (&self.all[..], 0.0, billed.input());
        while let Some(piece) = rest.first().filter(|_| start < starts[usual]) {
            place(piece, start);
            start += piece.tokens;
            rest = &rest[1..];
        }
        for piece in rest.iter().rev() {
            if piece.entered < turn && end <= starts[usual] + sizes[usual] {
                break;
            }
            end -= piece.tokens;
            place(piece, end);
        }
        let of = |[read, written_long, written, plain]: Classes| Billed {
            read,
            written_long,
            written,
            plain,
            ..Billed::default()
        };
        let share = |(all, new): (Classes, Classes)| ItemSums {
            bill: of(all),
            lost: Billed { read: 0.0, ..of(std::array::from_fn(|class| all[class] - new[class])) },
            ..ItemSums::default()
        };
        all.into_iter().zip(new).map(share).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::plumbing::fuzz::seeded())]

        #[test]
        fn each_token_has_the_class_of_its_place(
            mut sizes in prop::collection::vec((0..3u32, 0..4usize, 1..30u8), 1..12),
            mut ends in any::<[prop::sample::Index; 3]>().prop_map(Vec::from),
        ) {
            const TURN: u32 = 2;
            sizes.sort_by_key(|(entered, ..)| *entered);
            let mut pieces = Pieces::default();
            sizes.iter().for_each(|&(entered, name, tokens)| pieces.push(Piece { stock: name, name, tokens: tokens.into(), entered, stay: None }));
            let tokens = Vec::from_iter(pieces.all.iter().flat_map(|piece| vec![*piece; piece.tokens as usize]));
            ends.sort_by_key(|end| end.index(tokens.len() + 1));
            let class_at = |place: usize| ends.iter().filter(|end| end.index(tokens.len() + 1) <= place).count();
            let (mut billed, mut expected) = (Billed::default(), vec![ItemSums::default(); 4]);
            for (place, token) in tokens.iter().enumerate() {
                let [read, written_long, written, plain] = std::array::from_fn(|class| f64::from(class == class_at(place)));
                let one = Billed { read, written_long, written, plain, ..Billed::default() };
                billed += one;
                expected[token.name].bill += one;
                expected[token.name].lost += if token.entered < TURN && read == 0.0 { one } else { Billed::default() };
            }
            let figures = |all: Vec<ItemSums>| Vec::from_iter(all.into_iter().map(|it| (it.bill, it.lost)));
            prop_assert_eq!(figures(pieces.charged(billed, TURN, 4)), figures(expected));
        }
    }
}
