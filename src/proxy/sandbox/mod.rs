//! Running code that a model wrote, in worker processes that can be killed.
//!
//! Neither engine can be interrupted from within: one call of a built-in function may run for
//! minutes. So the [`Sandbox`] keeps the clock and the counts, and kills a worker that passes a limit.

mod checker;
mod frames;
mod pool;
mod run;
mod worker;

pub use checker::Checker;
pub use frames::Ending;
pub use pool::Sandbox;
use serde::{Deserialize, Serialize};
pub use worker::serve;

use crate::mcp::protocol::Json;
use crate::settings::config::{Filter, Size, Span};

/// The hidden subcommand that starts a worker.
pub const WORKER_COMMAND: &str = "sandbox-worker";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    Jq(String),
    Js(String),
    Grep(Grep),
    Lines(String),
    /// JavaScript that may call tools. Its input, if any, is the JSON of `args`.
    Script(String),
    /// A JSON Schema. The notes of its output are the input's mistakes.
    Schema(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grep {
    pub pattern: String,
    /// The lines to show before and after each match, in the place of its record.
    pub context: Option<usize>,
    /// Where to look, written as for [`Program::Lines`].
    pub lines: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Author {
    Model,
    /// It is a standing filter.
    Config,
}

pub struct Job<'a> {
    pub program: Program,
    pub author: Author,
    pub input: &'a str,
    /// A result's structured content, where it is not the input.
    pub structured: Option<&'a Json>,
    /// [`crate::mcp::results::Parts::list`].
    pub list: Option<Json>,
}

/// `tools.<server>.<tool>(arguments)` in a script.
pub struct InnerCall {
    pub server: String,
    pub tool: String,
    pub arguments: Json,
    /// The script wants the whole result, not its data.
    pub is_raw: bool,
}

pub struct InnerOutcome {
    pub ending: Ending,
    /// What the script gets parsed, or the message of the error that it gets thrown.
    pub text: String,
}

pub struct Run {
    pub outcome: Result<Output, Failure>,
    pub trace: Trace,
}

/// What is known of a run however it ends.
#[derive(Default)]
pub struct Trace {
    pub console: String,
    /// Calls that the script made and never saw the end of.
    pub unsettled: u64,
}

#[derive(Default)]
pub struct Output {
    /// `None` for JavaScript's `undefined`, and where nothing matched.
    pub answer: Option<String>,
    /// What else the model should know of the answer.
    pub notes: Vec<String>,
    /// Of `grep` and `lines`.
    pub extent: Option<Extent>,
}

#[derive(Serialize, Deserialize)]
pub struct Extent {
    /// Those that were selected or searched, counted from 1.
    pub lines: std::ops::RangeInclusive<usize>,
    pub total: usize,
    pub matching: usize,
    /// The answer is only the beginning of what was found.
    pub is_cut: bool,
    /// The size of the searched text, if it is prose.
    pub prose_bytes: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Thrown(String),
    #[error("Stopped at the time limit of {0} (sandbox.time).")]
    Time(Span),
    #[error("Stopped at the memory limit of {0} (sandbox.memory).")]
    Memory(Size),
    #[error("Stopped at the output limit of {0} (sandbox.output); return less.")]
    Output(Size),
    #[error("Stopped at the limit of {0} tool calls (sandbox.calls).")]
    Calls(u32),
    #[error("Stopped by a stack overflow: the recursion or the nesting is too deep.")]
    Stack,
    #[error("The code did not run: all {0} workers are busy (sandbox.workers); try again.")]
    Busy(u32),
    #[error("The sandbox failed: {0}")]
    Broken(String),
}

impl Program {
    fn language(&self) -> &'static str {
        match self {
            Self::Jq(_) => "jq",
            Self::Js(_) => "js",
            Self::Grep(_) => "grep",
            Self::Lines(_) => "lines",
            Self::Script(_) => "script",
            Self::Schema(_) => "schema",
        }
    }

    fn code(&self) -> &str {
        let (Self::Jq(code)
        | Self::Js(code)
        | Self::Grep(Grep { pattern: code, .. })
        | Self::Lines(code)
        | Self::Script(code)
        | Self::Schema(code)) = self;
        code
    }
}

impl<'a> Job<'a> {
    /// A model's code, on a text alone.
    pub fn on_text(program: Program, input: &'a str) -> Self {
        Self { program, author: Author::Model, input, structured: None, list: None }
    }
}

impl From<Filter> for Program {
    fn from(filter: Filter) -> Self {
        match filter {
            Filter::Jq(code) => Self::Jq(code),
            Filter::Js(code) => Self::Js(code),
        }
    }
}

impl Failure {
    fn label(&self) -> &'static str {
        match self {
            Self::Thrown(_) => "error",
            Self::Time(_) => "time",
            Self::Memory(_) => "memory",
            Self::Output(_) => "output",
            Self::Calls(_) => "calls",
            Self::Stack => "stack",
            Self::Busy(_) => "busy",
            Self::Broken(_) => "broken",
        }
    }
}
