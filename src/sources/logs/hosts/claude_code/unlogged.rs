//! Requests that only the host's own total shows, such as those of its web search.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::model_calls::ModelCalls;
use crate::account::{Key, Observed, ReplyFacts, SeenBy};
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

/// The requests that the host leaves out read no more from the cache than so many times the log's own input.
const MOST_READ: i64 = 4;

/// What one session's log has of each request.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Spent {
    requests: HashMap<Key, Request>,
    during: Option<(Timestamp, Timestamp)>,
    /// The log opens with turns of another session, whose total it has taken over.
    is_fork: bool,
    /// That of the latest turn, whose region holds for the requests beside it.
    variant: String,
    /// `None` until there has been a total.
    booked: Option<Booked>,
}

/// By a model's plain name, how much more a total has than the logs.
type Gaps = HashMap<String, Figures>;

/// Each day has turns of its own, so that a session that goes on does not move or repeat what is booked.
#[derive(Clone, Serialize, Deserialize)]
struct Booked {
    day: Timestamp,
    /// What the first total had from another log, and what earlier days have.
    earlier: Gaps,
    largest: Gaps,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Figures {
    plain: i64,
    read: i64,
    written: i64,
    /// The part of that which is kept for an hour.
    written_long: i64,
    output: i64,
    searches: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    model: String,
    figures: Figures,
}

impl Figures {
    fn of_turn(turn: &LoggedTurn) -> Self {
        let ProviderUsage { input, cache_read, cache_write, cache_write_1h, output } = turn.usage;
        Self {
            plain: input.saturating_sub(cache_read + cache_write).cast_signed(),
            read: cache_read.cast_signed(),
            written: cache_write.cast_signed(),
            written_long: cache_write_1h.cast_signed(),
            output: output.cast_signed(),
            searches: turn.reply.searches.cast_signed(),
        }
    }

    fn of_total(figures: &Members) -> Self {
        let at = |key| ProviderUsage::figure(figures, &[key]).cast_signed();
        Self {
            plain: at("inputTokens"),
            read: at("cacheReadInputTokens"),
            written: at("cacheCreationInputTokens"),
            written_long: at("cacheCreationEphemeral1hInputTokens"),
            output: at("outputTokens"),
            searches: at("webSearchRequests"),
        }
    }

    fn with(self, other: Self, join: fn(i64, i64) -> i64) -> Self {
        Self {
            plain: join(self.plain, other.plain),
            read: join(self.read, other.read),
            written: join(self.written, other.written),
            written_long: join(self.written_long, other.written_long),
            output: join(self.output, other.output),
            searches: join(self.searches, other.searches),
        }
    }

    fn input(self) -> i64 {
        self.plain + self.read + self.written
    }

    /// `None` for the gap of a total that has less than the log. That is of a part of it, and tells nothing.
    fn usage(self) -> Option<ProviderUsage> {
        let count = |figure: i64| figure.max(0).cast_unsigned();
        (self.plain.min(self.read).min(self.written) >= 0 && self.input() > 0).then(|| {
            ProviderUsage {
                input: count(self.input()),
                cache_read: count(self.read),
                cache_write: count(self.written),
                cache_write_1h: count(self.written_long.min(self.written)),
                output: count(self.output),
            }
        })
    }
}

impl Booked {
    /// Gives what of `gaps` belongs to this `day`.
    fn take(&mut self, day: Timestamp, gaps: Gaps) -> Gaps {
        if std::mem::replace(&mut self.day, day) != day {
            self.earlier.clone_from(&self.largest);
        }
        let of_day = |(model, gap): (String, Figures)| {
            let largest = self.largest.entry(model.clone()).or_default();
            *largest = largest.with(gap, i64::max);
            let earlier = self.earlier.get(&model).copied().unwrap_or_default();
            (model, gap.with(earlier, i64::saturating_sub))
        };
        gaps.into_iter().map(of_day).collect()
    }
}

impl Spent {
    pub(super) fn add(&mut self, turn: &LoggedTurn, model: &str) {
        let figures = Figures::of_turn(turn);
        self.variant.clone_from(&turn.reply.variant);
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
        let ((first, last), totals) = (self.during?, total.get("modelUsage")?.members());
        let (gaps, day) = (self.gaps(&totals, log), last.floor(Observed::DAY_OF_UNLOGGED));
        if self.booked.is_none() {
            let began = total.get("startTime").and_then(|it| it.decode::<i64>());
            let wait = began.map(|millis| first.0.saturating_sub(millis.saturating_mul(1000)));
            let wait = wait.map(|micros| Duration::from_micros(micros.max(0).cast_unsigned()));
            let earlier = if self.has_inherited(&gaps, wait) { gaps.clone() } else { Gaps::new() };
            self.booked = Some(Booked { day, largest: earlier.clone(), earlier });
        }
        for (model, gap) in self.booked.as_mut()?.take(day, gaps) {
            let Some(usage) = gap.usage() else { continue };
            let name = self.name_in_full(&model, &totals);
            let mut turn = LoggedTurn::new(
                &format!("{} {model} unlogged {}", transcript.name, day.0),
                usage,
                last,
            );
            let beside = ReplyFacts { variant: self.variant.clone(), ..ReplyFacts::default() };
            turn.reply = ReplyFacts {
                is_unlogged: true,
                priced_input: Some(0),
                ..beside.of_side_request(name)
            };
            turn.reply.add_searches(gap.searches.max(0).cast_unsigned());
            transcript.side_turn(turn, name, session);
        }
        Some(())
    }

    /// Whether the first total goes on from another session's. `wait` is from its start to the log's first turn.
    /// Most requests that the host leaves out have a prompt of their own, while a session uses its cache.
    fn has_inherited(&self, gaps: &Gaps, wait: Option<Duration>) -> bool {
        let own = self
            .requests
            .values()
            .fold(Figures::default(), |sum, it| sum.with(it.figures, i64::saturating_add));
        let most_read = if wait.is_some_and(|it| it <= NO_TIME_FOR_ANOTHER) {
            own.input().saturating_mul(MOST_READ)
        } else {
            0
        };
        let has_waited_long = wait.is_some_and(|it| it > TIME_TO_FIRST_TURN);
        let uses_no_cache = own.read + own.written == 0;
        let is_of_a_session = |gap: &Figures| {
            gap.read > most_read || (has_waited_long && (gap.written > 0 || uses_no_cache))
        };
        self.is_fork || gaps.values().any(is_of_a_session)
    }

    /// As the log or else the total has it, since a provider before a name decides the price.
    fn name_in_full<'a>(&'a self, plain: &'a str, totals: &'a Members) -> &'a str {
        let logged = BTreeSet::from_iter(self.requests.values().map(|it| it.model.as_str()));
        let mut all = logged.into_iter().chain(totals.iter().map(|(name, _)| name));
        all.find(|name| plain_name(name) == plain).unwrap_or(plain).trim_end_matches("[1m]")
    }

    fn gaps(&self, totals: &Members, log: &Path) -> Gaps {
        let mut all = self.clone();
        all.add_logs_below(&log.with_extension(""));
        let (mut gaps, mut names) = (Gaps::new(), HashMap::new());
        for (model, figures) in totals.iter() {
            let gap = gaps.entry(plain_name(model)).or_default();
            *gap = gap.with(Figures::of_total(&figures.members()), i64::saturating_add);
        }
        for Request { model, figures } in all.requests.values() {
            if let Some(gap) = gaps.get_mut(names.entry(model).or_insert_with(|| plain_name(model)))
            {
                *gap = gap.with(*figures, i64::saturating_sub);
            }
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
