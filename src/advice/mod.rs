//! What things cost, and what to change.

pub mod advise;
pub mod audit;
pub mod measure;
