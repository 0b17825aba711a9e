//! What people run and read.
//!
//! Each module imports only from those above it.

pub mod driver;
pub mod measure;
pub mod wrap;

pub mod advise;
pub mod audit;
pub mod bench;
pub mod demo;
pub mod push;
pub mod trial;

pub mod doctor;
pub mod web;

pub mod cli;
