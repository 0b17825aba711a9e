//! Turning the hosts' logs and the traffic to a model into evidence.

pub mod logs;
pub mod prompt;
pub mod tap;
