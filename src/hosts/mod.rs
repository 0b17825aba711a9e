//! The programs that talk to a model: their files, and what they make of a server's tools.

pub mod change;
pub mod files;
pub mod frameworks;
pub mod front_matter;
pub mod levers;
pub mod mentions;
pub mod profiles;
pub mod programs;
pub mod sections;
