//! What the user has set in the Meter.

use serde::Deserialize;

use crate::account::ToolSet;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switches {
    /// Every other tool is enabled.
    pub disabled: ToolSet,
    pub names_only: bool,
    pub filter: bool,
    pub skill: Stage,
    /// The ids of changes to the host's own settings.
    #[serde(default)]
    pub levers: Vec<String>,
}

/// How a procedure reaches the model.
#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    None,
    Prompt,
    Idle,
    Loaded,
    Script,
}
