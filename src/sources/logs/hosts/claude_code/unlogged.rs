//! Requests that only the host's own total shows, such as those of its web search.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::model_calls::ModelCalls;
use crate::account::{Key, ReplyFacts, SeenBy};
use crate::mcp::protocol::Members;
use crate::model::prices::plain_name;
use crate::model::usage::ProviderUsage;
use crate::plumbing::time::Timestamp;
use crate::sources::logs::hosts::time_of;
use crate::sources::logs::lines::{Line, Lines};
use crate::sources::logs::session::Session;
use crate::sources::logs::transcript::{LoggedTurn, Transcript};

/// A total that began longer before the log's first turn may well hold another log's.
const TIME_TO_FIRST_TURN: Duration = Duration::from_secs(600);
/// One that began within this time of it cannot.
const NO_TIME_FOR_ANOTHER: Duration = Duration::from_secs(60);

const DAY: Duration = Duration::from_secs(86_400);

/// What one session's log has of each request.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Spent {
    requests: HashMap<Key, Request>,
    during: Option<(Timestamp, Timestamp)>,
    /// The log opens with turns of another session, whose total it has taken over.
    is_fork: bool,
    /// By model, the gap that is not today's: what the first total had from before this log, and that of earlier days.
    /// `None` until there has been a total.
    earlier: Option<HashMap<String, Figures>>,
    /// The day of the latest total, and its gaps.
    latest: Option<(Timestamp, HashMap<String, Figures>)>,
    /// What the latest turn has in common with the requests beside it.
    shared: ReplyFacts,
}

/// Plain input, reads, writes, the writes for an hour among them, output and searches.
type Figures = [i64; 6];

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    model: String,
    figures: Figures,
}

impl Spent {
    pub(super) fn add(&mut self, turn: &LoggedTurn, model: &str) {
        let ProviderUsage { input, cache_read, cache_write, cache_write_1h, output } = turn.usage;
        let figures = [
            input.saturating_sub(cache_read + cache_write),
            cache_read,
            cache_write,
            cache_write_1h,
            output,
            turn.reply.searches,
        ]
        .map(u64::cast_signed);
        self.shared = ReplyFacts { charged: None, ..turn.reply.of_side_request() };
        self.is_fork |= self.requests.is_empty() && turn.seen_by == SeenBy::CopyInLog;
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
        &mut self,
        total: &Members,
        log: &Path,
        transcript: &Transcript,
        session: &mut Session,
    ) -> Option<()> {
        let (first, last) = self.during?;
        let began = total.get("startTime").and_then(|it| it.decode::<i64>());
        let waited =
            |time| began.map(|millis| Timestamp(millis.saturating_mul(1000)).plus(time) < first);
        let totals = total.get("modelUsage")?.members();
        let gaps = self.gaps(&totals, log);
        // Most requests that the host leaves out have a prompt of their own, while any session uses a cache.
        let is_of_a_session = |&[_, read, written, ..]: &Figures| {
            (read > 0 && waited(NO_TIME_FOR_ANOTHER) != Some(false))
                || (written > 0 && waited(TIME_TO_FIRST_TURN) == Some(true))
        };
        let is_continued = self.is_fork || gaps.values().any(is_of_a_session);
        let earlier = self
            .earlier
            .get_or_insert_with(|| if is_continued { gaps.clone() } else { HashMap::new() });
        // Each day has a turn of its own, so that a session that goes on does not move or repeat what is booked.
        let day = last.floor(DAY);
        let over = self.latest.replace((day, gaps.clone())).filter(|(before, _)| *before != day);
        for (model, gap) in over.into_iter().flat_map(|(_, gaps)| gaps) {
            earlier
                .entry(model)
                .or_default()
                .iter_mut()
                .zip(gap)
                .for_each(|(known, figure)| *known = figure.max(*known));
        }
        for (model, gap) in gaps {
            let before = earlier.get(&model).copied().unwrap_or_default();
            let [plain, read, written, written_long, output, searches] =
                std::array::from_fn(|place| gap[place] - before[place]);
            // A total that has less than the log is of a part of it, and tells nothing.
            if plain.min(read).min(written) < 0 || plain + read + written == 0 {
                continue;
            }
            let [input, cache_read, cache_write, cache_write_1h, output, searches] = [
                plain + read + written,
                read,
                written,
                written_long.min(written),
                output,
                searches,
            ]
            .map(|it| it.max(0).cast_unsigned());
            let usage = ProviderUsage { input, cache_read, cache_write, cache_write_1h, output };
            let mut turn = LoggedTurn::new(
                &format!("{} {model} unlogged {}", transcript.name, day.0),
                usage,
                last,
            );
            turn.reply =
                ReplyFacts { is_unlogged: true, priced_input: Some(0), ..self.shared.clone() };
            turn.reply.add_searches(searches);
            // A provider before the name decides the price.
            let in_full = |name: &&str| plain_name(name) == model;
            let logged = self.requests.values().map(|it| it.model.as_str()).filter(in_full).max();
            let name = logged
                .or_else(|| totals.iter().map(|(name, _)| name).find(in_full))
                .unwrap_or(&model);
            if name.contains("anthropic.") {
                turn.reply.variant = turn.reply.variant.replace("regional", "").trim().to_owned();
            }
            transcript.side_turn(turn, name.trim_end_matches("[1m]"), session);
        }
        Some(())
    }

    /// By model, how much more the `totals` have than the logs.
    fn gaps(&self, totals: &Members, log: &Path) -> HashMap<String, Figures> {
        let mut all = self.clone();
        all.add_logs_below(&log.with_extension(""));
        let mut gaps = HashMap::<_, Figures>::new();
        for (model, figures) in totals.iter() {
            let keys = [
                "inputTokens",
                "cacheReadInputTokens",
                "cacheCreationInputTokens",
                "cacheCreationEphemeral1hInputTokens",
                "outputTokens",
                "webSearchRequests",
            ];
            let more =
                keys.map(|key| ProviderUsage::figure(&figures.members(), &[key]).cast_signed());
            gaps.entry(plain_name(model))
                .or_default()
                .iter_mut()
                .zip(more)
                .for_each(|(gap, more)| *gap += more);
        }
        let mut names = HashMap::new();
        for Request { model, figures } in all.requests.values() {
            let gap = gaps.get_mut(names.entry(model).or_insert_with(|| plain_name(model)));
            gap.into_iter().flatten().zip(figures).for_each(|(gap, logged)| *gap -= logged);
        }
        gaps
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
