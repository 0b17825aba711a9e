//! Counting tokens: the vocabularies, and what a definition, arguments and a result cost.

mod content;
mod fitting;
mod image;
mod o200k;
mod tokenizer;

pub use content::{DefinitionCost, estimate};
pub use image::ImageFormula;
pub use tokenizer::Tokenizer;
