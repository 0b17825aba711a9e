//! The files in which hosts list their servers.

mod expand;
mod mcp_servers;

use std::path::Path;

use anyhow::{Result, anyhow};
use jsonc_parser::ParseOptions;

pub use expand::{Environment, Expansion};
pub use mcp_servers::{HostServer, read_servers};

use crate::protocol::Json;

/// Reads JSON that may hold comments and trailing commas. Strict JSON keeps its exact text.
pub fn parse_json(path: &Path, text: &str) -> Result<Json> {
    if let Ok(json) = Json::parse(text.to_owned()) {
        return Ok(json);
    }
    let options = ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..ParseOptions::default()
    };
    let value: serde_json::Value =
        jsonc_parser::parse_to_serde_value(text, &options).map_err(|error| {
            let (line, column) = (error.line_display(), error.column_display());
            anyhow!("{}:{line}:{column}: not valid JSON: {}", path.display(), error.kind())
        })?;
    Ok(value.into())
}
