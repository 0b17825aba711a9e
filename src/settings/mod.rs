//! The settings of ctxtax itself: configs, the policy, and which wins.

pub mod config;
