//! The form of the tables that `build.rs` writes and the counter reads. Both compile this file.

/// Open addressing, with room enough that a miss ends soon.
pub const SLOTS: usize = 400_000;

/// One token, packed into 64 bits. All zeroes is a free slot.
#[derive(Clone, Copy)]
pub struct Slot(pub u64);

/// What the pattern that splits a text asks of a character.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Upper,
    Lower,
    /// A letter without case.
    Caseless,
    Mark,
    Number,
    /// CR or LF.
    Newline,
    Space,
    Other,
}

pub fn hash(bytes: &[u8]) -> u64 {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (words, rest) = bytes.as_chunks();
    let rest = rest.iter().fold(bytes.len() as u64, |word, &byte| word << 8 | u64::from(byte));
    mix(words.iter().map(|word| u64::from_le_bytes(*word)).fold(0, mix), rest)
}

/// Where a search for this hash starts.
pub fn home(hash: u64) -> usize {
    (((hash >> 32) * SLOTS as u64) >> 32) as usize
}

impl Slot {
    /// The top 25 bits: the length, and enough of the hash that the bytes are seldom compared in vain.
    pub fn label(hash: u64, length: usize) -> u64 {
        (hash >> 15 & 0x1_ffff) << 8 | length as u64
    }

    pub fn new(label: u64, start: usize, rank: u32) -> Self {
        Self(label << 39 | (start as u64) << 18 | u64::from(rank))
    }

    pub fn has_label(self, label: u64) -> bool {
        self.0 >> 39 == label
    }

    /// Of its bytes, among those of all tokens.
    pub fn start(self) -> usize {
        (self.0 >> 18 & 0x1f_ffff) as usize
    }

    pub fn rank(self) -> u32 {
        (self.0 & 0x3_ffff) as u32
    }
}
