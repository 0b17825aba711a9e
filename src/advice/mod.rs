//! What things cost, and what to change.

pub mod actions;
pub mod advise;
pub mod audit;
pub mod measure;

pub mod meter;
pub mod status;
