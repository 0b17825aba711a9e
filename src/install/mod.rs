//! Changing a user's set-up, undoing that, and checking it.

pub mod doctor;
pub mod drawing;
pub mod wrap;
