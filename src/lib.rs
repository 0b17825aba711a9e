pub mod catalog;
pub mod config;
pub mod files;
pub mod host_files;
pub mod protocol;
pub mod tax;
pub mod text;
pub mod tokens;
