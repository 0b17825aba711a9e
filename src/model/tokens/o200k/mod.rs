//! Counting with `o200k_base`, the default vocabulary, from tables in the binary itself.
//!
//! A laptop runs dozens of proxies. They share these pages, and none has anything to load.

#[allow(dead_code, reason = "`build.rs` uses the rest")]
mod layout;
mod pieces;

use std::cell::RefCell;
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

/// The tokens of short pieces that this thread has met. A few hundred make up most of any text.
struct Recent(Box<[u128]>);

thread_local! {
    static RECENT: RefCell<Recent> = RefCell::new(Recent(vec![0; 1 << Recent::BITS].into()));
}

pub(super) fn count(mut text: &str) -> usize {
    let (mut tokens, mut merging) = (0, Merging::default());
    RECENT.with_borrow_mut(|recent| {
        while !text.is_empty() {
            let length = pieces::length_of_first(text);
            tokens += match text.as_bytes().first_chunk() {
                _ if length == 1 => 1,
                Some(opening) if length <= Recent::LONGEST => {
                    recent.count(opening, length, &mut merging)
                }
                _ => merging.count(&text.as_bytes()[..length]),
            };
            text = &text[length..];
        }
    });
    tokens
}

impl Recent {
    const BITS: u32 = 12;
    /// An entry's lowest byte has the length and the count.
    const LONGEST: usize = 15;

    fn count(&mut self, opening: &[u8; 16], length: usize, merging: &mut Merging) -> usize {
        let piece = (u128::from_le_bytes(*opening) << (128 - 8 * length)) | (length as u128) << 4;
        let hash = ((piece >> 64) as u64 ^ (piece as u64).rotate_left(7))
            .swap_bytes()
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let entry = &mut self.0[(hash >> (64 - Self::BITS)) as usize];
        if *entry & !0xf != piece {
            *entry = piece | merging.count(&opening[..length]) as u128;
        }
        (*entry & 0xf) as usize
    }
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
        if rank_of(piece) != NO_RANK {
            return 1;
        }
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
