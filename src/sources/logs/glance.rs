//! A quick look at the end of one of Claude Code's logs, for a status bar that cannot wait for an import.
//!
//! Nothing is tokenized. What the input grew by between two turns is shared among the results that came in, by their bytes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use bytes::Bytes;

use super::lines::is_unwanted;
use crate::account::{CacheLife, PartKind, PartName, ReplyFacts};
use crate::hosts::files::HostKind;
use crate::mcp::protocol::{Json, Members};
use crate::model::usage::ProviderUsage;
use crate::sources::prompt::Naming;

/// More than most contexts take in a log.
const MOST_BYTES: u64 = 8 << 20;
/// The name of all that came before the part of the log that was read.
pub const EARLIER: &str = "earlier history";

#[derive(Default)]
pub struct Glance {
    pub last: Option<Reply>,
    /// The tokens of the last turn's input.
    pub parts: HashMap<PartName, f64>,
    /// Of the latest turn that wrote a cache.
    pub cache: Option<CacheLife>,
    /// The history was compacted after the last turn, so its size is not known yet.
    pub is_just_compacted: bool,
}

#[derive(Clone)]
pub struct Reply {
    pub model: String,
    pub usage: ProviderUsage,
    pub facts: ReplyFacts,
}

/// The log is read backwards, so `later` is the turn that followed the rows in hand.
#[derive(Default)]
struct Reader {
    glance: Glance,
    later: Option<(String, u64)>,
    /// The bytes of each result that `later` was the first to send, by the id of its call.
    results: HashMap<String, usize>,
    /// Those of the turn in hand, as tokens, until their calls are found.
    unnamed: HashMap<String, f64>,
}

pub fn at(path: &Path) -> io::Result<Glance> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let skipped = file.metadata()?.len().saturating_sub(MOST_BYTES);
    file.seek(SeekFrom::Start(skipped))?;
    bytes.reserve(MOST_BYTES as usize);
    file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    let (bytes, mut reader) = (Bytes::from(bytes), Reader::default());
    let (mut end, mut opening) = (bytes.len(), PartName::of_host(PartKind::Fixed, ""));
    if skipped > 0 {
        opening = PartName::of_host(PartKind::Unexplained, EARLIER);
    }
    for start in memchr::memrchr_iter(b'\n', &bytes).map(|it| it + 1).chain([0]) {
        let line = bytes.slice(start..std::mem::replace(&mut end, start));
        let Some((row, _)) =
            Some(line).filter(|it| !is_unwanted(it)).and_then(|it| Members::parse(&it))
        else {
            continue;
        };
        if row.string("subtype").as_deref() == Some("compact_boundary") {
            opening = PartName::of_host(PartKind::Fixed, "");
            reader.glance.is_just_compacted = reader.glance.last.is_none();
            break;
        }
        if !row.get("isSidechain").is_some_and(Json::is_true) {
            reader.read(&row);
        }
    }
    reader.add(opening, reader.later.as_ref().map_or(0.0, |(_, input)| *input as f64));
    Ok(reader.glance)
}

impl Reader {
    fn read(&mut self, row: &Members) -> Option<()> {
        let message = row.get("message")?.members();
        if let Some(figures) = message.get("usage").map(Json::members) {
            let reply = Reply {
                model: message.string("model")?,
                usage: ProviderUsage::of_anthropic(&figures),
                facts: ReplyFacts::of_usage(&figures),
            };
            self.take(message.string("id")?, Some(reply).filter(|it| it.usage.input > 0)?);
        }
        for block in message.get("content")?.elements().iter().map(Json::members) {
            if let Some((id, content)) = block.string("tool_use_id").zip(block.get("content")) {
                self.results.insert(id, content.as_bytes().len());
            } else if let Some((tokens, name)) =
                block.string("id").and_then(|id| self.unnamed.remove(&id)).zip(block.string("name"))
            {
                let naming = Naming::of_host(HostKind::ClaudeCode);
                self.add(PartName::new(PartKind::Result, naming.of_call(&name, "")), tokens);
            }
        }
        Some(())
    }

    /// A reply has a row for each of its blocks, and the last has its whole output.
    fn take(&mut self, id: String, reply: Reply) {
        if self.later.as_ref().is_some_and(|(later, _)| *later == id) {
            return;
        }
        let results = std::mem::take(&mut self.results);
        let mut input = reply.usage.input;
        if let Some((_, later)) = self.later {
            input = input.min(later);
            let growth = (later - input) as f64;
            let written = growth.min(reply.usage.output as f64);
            self.add(PartName::of_host(PartKind::Assistant, ""), written);
            let bytes = results.values().sum::<usize>() as f64;
            self.add(
                PartName::of_host(PartKind::User, ""),
                if bytes == 0.0 { growth - written } else { 0.0 },
            );
            self.unnamed.extend(
                results
                    .into_iter()
                    .map(|(call, size)| (call, (growth - written) * size as f64 / bytes.max(1.0))),
            );
        }
        self.later = Some((id, input));
        self.glance.cache = self.glance.cache.or(CacheLife::of_usage(reply.usage));
        self.glance.last.get_or_insert(reply);
    }

    fn add(&mut self, part: PartName, tokens: f64) {
        *self.glance.parts.entry(part).or_default() += tokens;
    }
}
