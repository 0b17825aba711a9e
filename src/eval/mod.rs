//! Scenarios, and the agents that play them for `bench` and `demo`.

pub mod bench;
pub mod demo;
pub mod driver;
pub mod scenario;
