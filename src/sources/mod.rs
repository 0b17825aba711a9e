//! Turning the hosts' logs, the traffic to a model, and the reports of gateways and telemetry into evidence.

pub mod logs;
pub mod prompt;
pub mod reported;
pub mod tap;

/// Raise it when a reader is mended or learns to read more. Every log is then read again, and what it
/// gives replaces the turns that an earlier version booked.
pub const READERS_VERSION: u32 = 3;
