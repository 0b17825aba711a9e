//! Revisions of MCP, and the two eras that they fall in.

use serde::{Deserialize, Serialize};

use super::Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Era {
    /// Up to 2025-11-25: a connection opens with `initialize`.
    Legacy,
    /// 2026-07-28: every request stands alone.
    Modern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Revision {
    V2024_11_05,
    V2025_03_26,
    V2025_06_18,
    V2025_11_25,
    V2026_07_28,
}

impl Revision {
    pub const LATEST_LEGACY: Self = Self::V2025_11_25;
    pub const MODERN: Self = Self::V2026_07_28;
    const ALL: [Self; 5] = [
        Self::V2026_07_28,
        Self::V2025_11_25,
        Self::V2025_06_18,
        Self::V2025_03_26,
        Self::V2024_11_05,
    ];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|revision| revision.name() == name)
    }

    /// What `initialize` answers: the requested revision if it has a handshake, else our latest.
    pub fn negotiate(requested: &str) -> Self {
        let known = Self::parse(requested).filter(|revision| revision.era() == Era::Legacy);
        known.unwrap_or(Self::LATEST_LEGACY)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    pub fn era(self) -> Era {
        if self >= Self::MODERN { Era::Modern } else { Era::Legacy }
    }
}

/// A definition without what its host could not use.
pub fn tool_for_host(tool: &Json, server: Era, host: Era) -> Json {
    let is_object_schema = |schema: Json| schema.string("type").as_deref() == Some("object");
    match (server, host) {
        (Era::Modern, Era::Legacy) if !tool.get("outputSchema").is_none_or(is_object_schema) => {
            tool.without(&["outputSchema"])
        }
        (Era::Legacy, Era::Modern) => tool.without(&["execution"]),
        _ => tool.clone(),
    }
}
