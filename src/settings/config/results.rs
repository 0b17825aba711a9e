//! The `[results]` and `[sandbox]` tables, and the rules for one tool's results.

use std::num::{NonZeroU32, NonZeroU64};

use serde::Deserialize;

use super::{Size, Span};

/// Holding a smaller result does not repay the turn that it adds. A test holds this to the price function.
pub const DEFAULT_BUDGET: u64 = 6000;

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ResultSettings {
    /// The tokens that a result may have before it is held.
    pub(super) budget: Option<NonZeroU64>,
    pub keep_for: Span,
    /// Of all held results together.
    pub max_size: Size,
    pub store: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct SandboxLimits {
    /// Running time, without the waits for tools.
    pub time: Span,
    /// Of a trusted skill's program, from its start to its end.
    pub program_time: Span,
    pub memory: Size,
    /// The answer, the console and the arguments of inner calls together.
    pub output: Size,
    /// Tool calls of one script.
    pub calls: NonZeroU32,
    pub workers: NonZeroU32,
}

/// Code that runs over a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    Jq(String),
    Js(String),
}

/// `[servers.NAME.tools.GLOB]`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(with = "WrittenRule"))]
#[serde(try_from = "WrittenRule")]
pub enum ResultRule {
    Whole,
    Cut { budget: Option<u64>, filter: Option<Filter> },
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    budget: Option<NonZeroU64>,
    jq: Option<String>,
    js: Option<String>,
    hold: Option<bool>,
}

impl TryFrom<WrittenRule> for ResultRule {
    type Error = &'static str;

    fn try_from(WrittenRule { budget, jq, js, hold }: WrittenRule) -> Result<Self, Self::Error> {
        let filter = match (jq, js) {
            (Some(_), Some(_)) => return Err("it has both `jq` and `js`; keep one"),
            (jq, js) => jq.map(Filter::Jq).or(js.map(Filter::Js)),
        };
        match (hold, budget.map(NonZeroU64::get), filter) {
            (Some(false), None, None) => Ok(Self::Whole),
            (Some(false), ..) => {
                Err("`hold = false` passes results whole; remove it, or the other keys")
            }
            (_, budget, filter) => Ok(Self::Cut { budget, filter }),
        }
    }
}

impl Default for ResultSettings {
    fn default() -> Self {
        Self {
            budget: None,
            keep_for: Span::seconds(24 * 3600),
            max_size: Size(1 << 30),
            store: None,
        }
    }
}

impl Default for SandboxLimits {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).expect("defaults are positive");
        Self {
            time: Span::seconds(5),
            program_time: Span::seconds(60),
            memory: Size(512 << 20),
            output: Size(4 << 20),
            calls: count(1000),
            workers: count(16),
        }
    }
}
