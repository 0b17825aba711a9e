//! A reader for each host's log. The formats are private and change often, so an unknown row is skipped.

mod claude_code;
mod codex;
mod copilot_cli;
mod gemini_cli;
pub(super) mod opencode;
mod pi;

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::session::Session;
use super::transcript::Transcript;
use crate::hosts::files::HostKind;
use crate::mcp::protocol::Members;
use crate::plumbing::time::Timestamp;

/// For the hosts that write one JSON object a line.
#[derive(Serialize, Deserialize)]
pub(super) enum Reader {
    ClaudeCode(Box<claude_code::Reader>),
    Codex(Box<codex::Reader>),
    GeminiCli(Box<gemini_cli::Reader>),
    CopilotCli(Box<copilot_cli::Reader>),
    Pi(Box<pi::Reader>),
}

/// What became of a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Read {
    /// Of no known kind, or of no interest.
    Skipped,
    Understood,
    /// A reply of the model's, whose usage should be in it or follow it.
    Reply,
    Usage,
}

impl Reader {
    /// `None` if the row could be any host's.
    pub(super) fn for_row(row: &Members, path: &Path) -> Option<Self> {
        let has = |key| row.get(key).is_some();
        if has("payload") && has("type") {
            Some(Self::Codex(Box::default()))
        } else if has("sessionId") && has("projectHash") {
            Some(Self::GeminiCli(Box::new(gemini_cli::Reader::new(path))))
        } else if has("type")
            && (has("sessionId") || has("uuid") || has("leafUuid") || has("messageId"))
        {
            Some(Self::ClaudeCode(Box::default()))
        } else if has("data") && has("id") && row.string("type").is_some_and(|it| it.contains('.'))
        {
            Some(Self::CopilotCli(Box::new(copilot_cli::Reader::new(path))))
        } else if has("type") && has("id") && has("timestamp") && (has("parentId") || has("cwd")) {
            Some(Self::Pi(Box::new(pi::Reader::new(path))))
        } else {
            None
        }
    }

    pub(super) fn host(&self) -> HostKind {
        match self {
            Self::ClaudeCode(_) => HostKind::ClaudeCode,
            Self::Codex(_) => HostKind::Codex,
            Self::GeminiCli(_) => HostKind::GeminiCli,
            Self::CopilotCli(_) => HostKind::CopilotCli,
            Self::Pi(_) => HostKind::Pi,
        }
    }

    pub(super) fn read(&mut self, row: &Members, path: &Path, session: &mut Session) -> Read {
        session.host = self.host();
        match self {
            Self::ClaudeCode(reader) => reader.read(row, path, session),
            Self::Codex(reader) => reader.read(row, session),
            Self::GeminiCli(reader) => reader.read(row, session),
            Self::CopilotCli(reader) => reader.read(row, session),
            Self::Pi(reader) => reader.read(row, session),
        }
        .unwrap_or(Read::Skipped)
    }

    /// The log's own comes first.
    pub(super) fn transcripts(&mut self) -> Vec<&mut Transcript> {
        match self {
            Self::ClaudeCode(reader) => reader.transcripts(),
            Self::Codex(reader) => vec![&mut reader.transcript],
            Self::GeminiCli(reader) => vec![&mut reader.transcript],
            Self::CopilotCli(reader) => reader.transcripts(),
            Self::Pi(reader) => vec![&mut reader.transcript],
        }
    }
}

fn time_of(row: &Members) -> Option<Timestamp> {
    humantime::parse_rfc3339_weak(&row.string("timestamp")?).ok().map(Timestamp::from)
}
