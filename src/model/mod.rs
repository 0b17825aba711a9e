//! What a model's API is sent, how it counts that, and what it charges. No I/O.

pub mod api;
pub mod counting;
pub mod names;
pub mod prices;
pub mod requests;
pub mod tokens;
pub mod usage;
