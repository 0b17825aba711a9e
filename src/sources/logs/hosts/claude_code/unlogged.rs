//! Requests that only the host's own total shows, such as those of its web search.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::model_calls::ModelCalls;
use crate::account::{Billed, Key, ReplyFacts};
use crate::mcp::protocol::Members;
use crate::model::prices::plain_name;
use crate::model::usage::ProviderUsage;
use crate::plumbing::sums::Summed;
use crate::plumbing::time::Timestamp;
use crate::sources::logs::hosts::time_of;
use crate::sources::logs::lines::{Line, Lines};
use crate::sources::logs::session::Session;
use crate::sources::logs::transcript::{LoggedTurn, Transcript};

/// A total that began longer before the log's first turn may hold another log's.
const TIME_TO_FIRST_TURN: Duration = Duration::from_secs(600);

/// What one session's log has of each request.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Spent {
    requests: HashMap<Key, Request>,
    during: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    model: String,
    /// Plain input, reads, writes, output and searches.
    figures: [u64; 5],
}

impl Spent {
    pub(super) fn add(&mut self, turn: &LoggedTurn, model: &str) {
        let ProviderUsage { input, cache_read, cache_write, output, .. } = turn.usage;
        let figures = [
            input.saturating_sub(cache_read + cache_write),
            cache_read,
            cache_write,
            output,
            turn.reply.searches,
        ];
        let known = self
            .requests
            .entry(turn.id)
            .or_insert_with(|| Request { model: model.to_owned(), figures });
        known.figures = known.figures.max(figures);
        self.during = Some(self.during.map_or((turn.ended, turn.ended), |(first, last)| {
            (first.min(turn.ended), last.max(turn.ended))
        }));
    }

    /// `total` is a row that has the session's usage so far, by model.
    pub(super) fn book_gaps(
        &self,
        total: &Members,
        log: &Path,
        transcript: &Transcript,
        session: &mut Session,
    ) -> Option<()> {
        let (first, last) = self.during?;
        let began = total
            .get("startTime")
            .and_then(|it| it.decode::<i64>())
            .map_or(first, |millis| Timestamp(millis.saturating_mul(1000)));
        if began.plus(TIME_TO_FIRST_TURN) < first {
            return None;
        }
        let mut all = self.clone();
        all.add_logs_below(&log.with_extension(""));
        let mut logged = HashMap::<&str, [u64; 5]>::new();
        for Request { model, figures } in all.requests.values() {
            logged
                .entry(model)
                .or_default()
                .iter_mut()
                .zip(figures)
                .for_each(|(sum, more)| *sum += more);
        }
        let mut gaps = HashMap::<String, Billed>::new();
        let billed = |figures: [u64; 5]| {
            let [plain, read, written, output, searches] = figures.map(|it| it as f64);
            Billed { plain, read, written, output, searches, ..Billed::default() }
        };
        for (model, figures) in total.get("modelUsage")?.members().iter() {
            let keys = [
                "inputTokens",
                "cacheReadInputTokens",
                "cacheCreationInputTokens",
                "outputTokens",
                "webSearchRequests",
            ];
            *gaps.entry(plain_name(model)).or_default() +=
                billed(keys.map(|key| ProviderUsage::figure(&figures.members(), &[key])));
        }
        for (model, figures) in logged {
            gaps.entry(plain_name(model)).and_modify(|gap| *gap += billed(figures).negated());
        }
        // A total that has less than the log is of a part of it, and tells nothing.
        for (model, gap) in gaps
            .into_iter()
            .filter(|(_, gap)| gap.input() > 0.0 && gap.plain.min(gap.read).min(gap.written) >= 0.0)
        {
            let mut turn = LoggedTurn::new(
                &format!("{} {model} unlogged", transcript.name),
                gap.usage(),
                last,
            );
            turn.reply.is_unlogged = true;
            turn.reply.add_searches(gap.searches as u64);
            transcript.side_turn(turn, &model, session);
        }
        Some(())
    }

    /// The total has the requests of sub-agents too.
    fn add_logs_below(&mut self, folder: &Path) {
        let entries = WalkDir::new(folder.join("subagents")).into_iter().flatten();
        for entry in entries.filter(|it| {
            it.file_type().is_file() && it.file_name().to_string_lossy().contains(".jsonl")
        }) {
            let (Ok(mut lines), mut calls) = (Lines::open(entry.path()), ModelCalls::default())
            else {
                continue;
            };
            while let Ok(Some(line)) = lines.next() {
                let Line::Row(row) = line else { continue };
                calls.read(&row).iter().for_each(|call| self.add(&call.turn, &call.model));
                self.add_reply(&row);
            }
        }
    }

    fn add_reply(&mut self, row: &Members) -> Option<()> {
        let message = row.get("message")?.members();
        let (id, figures, ended) =
            (message.string("id")?, message.get("usage")?.members(), time_of(row)?);
        let turn = LoggedTurn {
            reply: ReplyFacts::of_usage(&figures),
            ..LoggedTurn::new(&id, ProviderUsage::of_anthropic(&figures), ended)
        };
        self.add(&turn, &message.string("model")?);
        for advisor in ProviderUsage::of_advisors(&figures) {
            self.add(
                &LoggedTurn::new(&format!("{id}/{}", advisor.place), advisor.usage, ended),
                &advisor.model,
            );
        }
        Some(())
    }
}
