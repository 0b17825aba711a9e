//! What servers offer, and what a host is shown of it.

pub mod catalog;
pub mod embeddings;
pub mod skills;
pub mod surface;
