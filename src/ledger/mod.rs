//! Counting calls, and keeping and pushing the evidence.

pub mod meter;
pub mod metrics;
pub mod push;
pub mod sql;
pub mod store;
