//! A cache that a turn has lost, and why.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CacheCause {
    ToolList,
    SystemPrompt,
    Model,
    Expired,
    Compaction,
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct CacheLoss {
    pub cause: CacheCause,
    /// Whose tools changed, if that is the cause. Several have commas between them.
    pub server: Option<Arc<str>>,
    /// The tokens that were paid for again.
    pub tokens: u64,
    /// What that cost more than reading them. `None` without a price.
    pub usd: Option<f64>,
}

impl CacheCause {
    pub fn description(self) -> &'static str {
        match self {
            Self::ToolList => "the tool list changed",
            Self::SystemPrompt => "the system prompt changed",
            Self::Model => "the model changed",
            Self::Expired => "the cache expired",
            Self::Compaction => "the history was compacted",
            Self::Unknown => "the cause is unknown",
        }
    }
}
