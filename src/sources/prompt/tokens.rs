//! A size in our tokens and in those of the model.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::AddAssign)]
pub struct Tokens {
    /// By the chosen tokenizer.
    pub ours: u64,
    /// What the model's provider is expected to count.
    pub predicted: f64,
    /// The part of either that is of images.
    pub images: u64,
}

impl Tokens {
    pub fn of_text(ours: u64, predicted: f64) -> Self {
        Self { ours, predicted, images: 0 }
    }
}

impl std::iter::Sum for Tokens {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|tokens| sum += tokens);
        sum
    }
}
