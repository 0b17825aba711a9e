//! Helpers that know nothing of MCP.
//!
//! Each module imports only from those above it.

#[cfg(windows)]
pub mod windows;

pub mod addresses;
pub mod calendar;
pub mod cores;
pub mod files;
#[cfg(test)]
pub mod fuzz;
pub mod ids;
pub mod machine;
pub mod memo;
pub mod processes;
pub mod secrets;
pub mod sums;
pub mod text;
pub mod time;

pub mod page;
pub mod table;
pub mod zstd;
