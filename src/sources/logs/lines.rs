//! Reading a log of one JSON object a line, from where an earlier import stopped.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::account::Key;
use crate::mcp::protocol::Members;
use crate::plumbing::zstd::ZstdFrames;

/// A longer line is skipped. An image in a result takes a few MiB.
const LONGEST_LINE: usize = 64 << 20;
const READ_AT_ONCE: usize = 120 << 10;
/// So many bytes before a position are checked, to see that the log has only grown.
const CHECKED_BYTES: u64 = 1024;
/// In a damaged line, a row is looked for at so many places.
const MOST_OPENINGS: usize = 200;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Position {
    offset: u64,
    check: Key,
}

pub(super) struct Lines {
    reader: Box<dyn Read>,
    /// Read, but not yet given as lines.
    rest: Bytes,
    /// `None` for a compressed log, which cannot be entered in the middle.
    file: Option<File>,
    /// The end of the last line that was given.
    pub offset: u64,
    /// The lines that were passed over just before that one, or before the end.
    pub unwanted: u64,
    /// Whole rows of the last line, which was damaged. The last comes first.
    salvaged: Vec<Members>,
}

pub(super) enum Line {
    Row(Members),
    Unreadable,
}

impl Lines {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let (file, rest) = (File::open(path)?, Bytes::new());
        Ok(match path.extension().is_some_and(|it| it == "zst") {
            true => Self {
                reader: Box::new(ZstdFrames::new(BufReader::new(file))),
                rest,
                file: None,
                offset: 0,
                unwanted: 0,
                salvaged: Vec::new(),
            },
            false => Self {
                reader: Box::new(file),
                rest,
                file: Some(File::open(path)?),
                offset: 0,
                unwanted: 0,
                salvaged: Vec::new(),
            },
        })
    }

    /// `None` if the log no longer has what was read before `position`.
    pub(super) fn resume(path: &Path, position: Position) -> Option<Self> {
        let mut file = File::open(path).ok()?;
        file.seek(SeekFrom::Start(position.offset)).ok()?;
        let lines =
            Self { reader: Box::new(file), offset: position.offset, ..Self::open(path).ok()? };
        (lines.position()?.check == position.check).then_some(lines)
    }

    pub(super) fn is_between_lines(&self) -> bool {
        self.salvaged.is_empty()
    }

    pub(super) fn position(&self) -> Option<Position> {
        let (mut file, length) = (self.file.as_ref()?, self.offset.min(CHECKED_BYTES));
        let mut last = vec![0; length as usize];
        file.seek(SeekFrom::Start(self.offset - length))
            .and_then(|_| file.read_exact(&mut last))
            .ok()?;
        Some(Position { offset: self.offset, check: Key::of(&last) })
    }

    /// `None` at the end, and at a last line that the host has not finished.
    pub(super) fn next(&mut self) -> io::Result<Option<Line>> {
        if let Some(row) = self.salvaged.pop() {
            return Ok(Some(Line::Row(row)));
        }
        let mut skipped = 0;
        self.unwanted = 0;
        loop {
            let end = memchr::memchr(b'\n', &self.rest).map(|place| place + 1);
            if end.is_none() && self.rest.len() >= LONGEST_LINE {
                skipped += std::mem::take(&mut self.rest).len();
            }
            if end.is_none() && self.read_more()? {
                continue;
            }
            let line = &self.rest[..end.unwrap_or(self.rest.len())];
            let (length, text) =
                (line.len(), line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii());
            // A row that a crash cut off has the next one on its line.
            let is_wanted =
                !text.is_empty() && (!is_unwanted(text) || ROW_OPENING.is_match_at(text, 1));
            let row = (is_wanted && skipped == 0)
                .then(|| Members::parse(&self.rest.slice_ref(text)))
                .flatten();
            if end.is_none() && row.is_none() {
                return Ok(None);
            }
            if is_wanted && row.is_none() && skipped == 0 {
                self.salvaged = whole_rows(&self.rest.slice_ref(text));
            }
            self.rest.advance(length);
            self.offset += (skipped + length) as u64;
            if is_wanted || skipped > 0 {
                return Ok(Some(row.map_or(Line::Unreadable, |(row, _)| Line::Row(row))));
            }
            self.unwanted += 1;
        }
    }

    /// False at the end of the file. A long line doubles the buffer, so it is copied only a few times.
    fn read_more(&mut self) -> io::Result<bool> {
        let wanted = self.rest.len().min(LONGEST_LINE - self.rest.len()).max(READ_AT_ONCE);
        let mut buffer = Vec::with_capacity(self.rest.len() + wanted);
        buffer.extend_from_slice(&self.rest);
        let added = self.reader.by_ref().take(wanted as u64).read_to_end(&mut buffer)?;
        self.rest = buffer.into();
        Ok(added > 0)
    }
}

/// How only a whole row of Claude Code's or Codex's begins.
static ROW_OPENING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\{"(parentUuid":|timestamp":"[^"]{20,30}",("ordinal":\d+,)?"type":)"#)
        .expect("the pattern is valid")
});

/// Those of a line that holds the pieces of several, the last first.
fn whole_rows(line: &Bytes) -> Vec<Members> {
    let openings = memchr::memmem::find_iter(line, b"{\"").take(MOST_OPENINGS);
    let (mut rows, mut end) = (Vec::new(), 0);
    for start in openings {
        let is_row = |row: &Members| {
            row.get("type").is_some()
                && ["uuid", "payload", "sessionId", "timestamp"]
                    .iter()
                    .any(|it| row.get(it).is_some())
        };
        let may_open = start >= end
            && (start == end
                || !b":[,".contains(&line[start - 1])
                || ROW_OPENING.find_at(line, start).is_some_and(|it| it.start() == start));
        let mut values = serde_json::Deserializer::from_slice(&line[start..])
            .into_iter::<serde::de::IgnoredAny>();
        if may_open
            && values.next().is_some_and(|value| value.is_ok())
            && let Some((row, _)) = Members::parse(&line.slice(start..start + values.byte_offset()))
                .filter(|(row, _)| is_row(row))
        {
            end = start + values.byte_offset();
            rows.push(row);
        }
    }
    rows.reverse();
    rows
}

/// Whether a row is of a bulky kind that only repeats others or has no bearing, and need not be parsed.
pub(super) fn is_unwanted(line: &[u8]) -> bool {
    static KINDS: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = [
            // Claude Code's.
            "api-request-blob|api-request-route|call-started|last-prompt|tools-used",
            "prompt_snapshot|file-history-snapshot|hook_progress|bash_progress",
            // Codex's.
            "world_state|task_complete|exec_command_end",
            "CommandExecution|Reasoning|AgentMessage|UserMessage",
            // Copilot CLI's.
            r"model\.messages_snapshot|session\.binary_asset",
        ];
        Regex::new(&format!(r#""type":"({})""#, kinds.join("|"))).expect("the pattern is valid")
    });
    // In a message's content, such words can be a block's type or a call's arguments.
    let found = KINDS.find(&line[..line.len().min(OPENING_BYTES)]);
    found.is_some_and(|found| {
        memchr::memmem::find(&line[..found.start()], b"\"content\":").is_none()
    })
}

/// A row says what it is within so many bytes.
pub(super) const OPENING_BYTES: usize = 300;
