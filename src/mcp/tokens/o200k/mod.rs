//! Counting with `o200k_base`, the default vocabulary, from tables in the binary itself.
//!
//! A laptop runs dozens of proxies. They share these pages, and none has anything to load.

#[allow(dead_code, reason = "`build.rs` uses the rest")]
mod layout;
mod pieces;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use layout::Slot;

static SLOTS: &[u8; 8 * layout::SLOTS] = include_bytes!(concat!(env!("OUT_DIR"), "/o200k.slots"));
static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/o200k.bytes"));

const LONGEST_TOKEN: usize = 128;
/// Worse than any token's.
const NO_RANK: u32 = u32::MAX;

/// The parts of one piece while they are merged. Each is known by the place of its first byte.
#[derive(Default)]
struct Merging {
    parts: Vec<Part>,
    /// The best comes first, and of equals the leftmost. One that its part no longer has is stale.
    queue: BinaryHeap<Reverse<Merge>>,
}

#[derive(Clone, Copy)]
struct Part {
    before: u32,
    after: u32,
    /// Of the token that it would make with the next part.
    rank: u32,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merge {
    rank: u32,
    start: u32,
}

pub(super) fn count(mut text: &str) -> usize {
    let (mut tokens, mut merging) = (0, Merging::default());
    while !text.is_empty() {
        let piece;
        (piece, text) = text.split_at(pieces::length_of_first(text));
        let is_token = piece.len() == 1 || rank_of(piece.as_bytes()) != NO_RANK;
        tokens += if is_token { 1 } else { merging.count(piece.as_bytes()) };
    }
    tokens
}

fn rank_of(bytes: &[u8]) -> u32 {
    if bytes.len() > LONGEST_TOKEN {
        return NO_RANK;
    }
    let (slots, hash) = (SLOTS.as_chunks().0, layout::hash(bytes));
    let (label, mut place) = (Slot::label(hash, bytes.len()), layout::home(hash));
    loop {
        match Slot(u64::from_le_bytes(slots[place])) {
            Slot(0) => return NO_RANK,
            slot if slot.has_label(label) && BYTES[slot.start()..].starts_with(bytes) => {
                return slot.rank();
            }
            _ => place = (place + 1) % layout::SLOTS,
        }
    }
}

impl Merging {
    /// A message is far shorter than 4 GiB, so places fit 32 bits.
    fn count(&mut self, piece: &[u8]) -> usize {
        let (end, mut count) = (piece.len() as u32, piece.len());
        self.parts.clear();
        self.parts.extend((0..end).map(|it| Part {
            before: it.saturating_sub(1),
            after: it + 1,
            rank: NO_RANK,
        }));
        (0..end).for_each(|start| self.rank_pair_at(start, piece));
        while let Some(Reverse(Merge { rank, start })) = self.queue.pop() {
            let part = self.parts[start as usize];
            if part.rank != rank {
                continue;
            }
            let taken = &mut self.parts[part.after as usize];
            let after = taken.after;
            taken.rank = NO_RANK;
            self.parts[start as usize].after = after;
            self.parts.get_mut(after as usize).into_iter().for_each(|next| next.before = start);
            self.rank_pair_at(start, piece);
            if start > 0 {
                self.rank_pair_at(part.before, piece);
            }
            count -= 1;
        }
        count
    }

    fn rank_pair_at(&mut self, start: u32, piece: &[u8]) {
        let next = self.parts.get(self.parts[start as usize].after as usize);
        let rank =
            next.map_or(NO_RANK, |next| rank_of(&piece[start as usize..next.after as usize]));
        self.parts[start as usize].rank = rank;
        if rank != NO_RANK {
            self.queue.push(Reverse(Merge { rank, start }));
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_token_has_its_rank() {
        let vocabulary = tiktoken::get_encoding("o200k_base").unwrap();
        for rank in 0..vocabulary.vocab_size() as u32 {
            assert_eq!(super::rank_of(&vocabulary.decode(&[rank])), rank);
        }
    }
}
