//! A cache that a turn has lost, and why.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Billed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CacheCause {
    ToolList,
    SystemPrompt,
    Model,
    Expired,
    Compaction,
    /// Any other change to what was sent before, such as thinking that is no longer sent.
    History,
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct CacheLoss {
    #[serde(flatten)]
    pub kind: LossKind,
    /// The tokens that were paid for again.
    pub tokens: u64,
    /// What that cost more than reading them. `None` without a price.
    pub usd: Option<f64>,
    /// How those tokens were billed.
    #[serde(skip)]
    pub billed: Billed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LossKind {
    pub cause: CacheCause,
    /// Whose tools changed, if that is the cause. Several have commas between them.
    pub server: Option<Arc<str>>,
}

impl std::fmt::Display for LossKind {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.cause.description())?;
        self.server.iter().try_for_each(|server| write!(out, ": {server}"))
    }
}

impl CacheCause {
    const ALL: [Self; 7] = [
        Self::ToolList,
        Self::SystemPrompt,
        Self::Model,
        Self::Expired,
        Self::Compaction,
        Self::History,
        Self::Unknown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ToolList => "tool-list",
            Self::SystemPrompt => "system-prompt",
            Self::Model => "model",
            Self::Expired => "expired",
            Self::Compaction => "compaction",
            Self::History => "history",
            Self::Unknown => "unknown",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|cause| cause.name() == name)
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::ToolList => "the tool list changed",
            Self::SystemPrompt => "the system prompt changed",
            Self::Model => "the model changed",
            Self::Expired => "the cache expired",
            Self::Compaction => "the history was compacted",
            Self::History => "an earlier message changed",
            Self::Unknown => "the cause is unknown",
        }
    }
}
