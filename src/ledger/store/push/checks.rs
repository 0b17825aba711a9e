//! What a parcel must keep to. Every ledger's rows do, so a refusal never holds up a real one.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use super::{Parcel, WholeSurface};
use crate::account::{MAX_TURN, ReplyFacts, SeenPart, SurfaceCost};
use crate::hosts::programs::Program;
use crate::ledger::store::columns::{StoredCall, StoredCarried, from_json};
use crate::ledger::store::rows::ObservedRow;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Mode;

/// Far above any real count, and low enough that sums do not overflow.
const MOST_TOKENS: u64 = 1 << 44;
const LONGEST_NAME: usize = 256;

impl Parcel {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.events() <= Self::MOST_EVENTS,
            "it has more than {} events; send several",
            Self::MOST_EVENTS
        );
        ensure!(
            self.machine.as_ref().is_none_or(|it| it.len() <= LONGEST_NAME),
            "its `machine` is longer than {LONGEST_NAME} bytes"
        );
        let sources: HashSet<_> = self.sources.iter().map(|it| it.id).collect();
        let mut surfaces = HashSet::new();
        for whole in &self.surfaces {
            let base = whole.surface.base;
            ensure!(
                base.is_none_or(|it| surfaces.contains(&it)),
                "a surface comes before its base"
            );
            surfaces.extend(Some(whole.surface.id).filter(|_| base.is_none()));
            whole.check().context("a surface")?;
        }
        surfaces.extend(self.surfaces.iter().map(|it| it.surface.id));
        let refers_well = |source, surface: Option<_>| {
            ensure!(sources.contains(&source), "its source is missing");
            ensure!(surface.is_none_or(|it| surfaces.contains(&it)), "its surface is missing");
            Ok(())
        };
        counts([self.lost_events], [self.unread.map(|it| it.logs)])?;
        self.unread.iter().try_for_each(|it| times([it.latest]))?;
        for source in &self.sources {
            counts([source.turn_gap_ms, source.conversation_idle_ms], []).context("a source")?;
        }
        for row in &self.fixed_parts {
            check_parts(&row.parts).context("a list of fixed parts")?;
        }
        for row in &self.served {
            refers_well(row.source, row.surface).and(times([row.at])).context("a tool list")?;
        }
        for row in &self.turns {
            refers_well(row.source, Some(row.surface)).and(check_turn(row)).context("a turn")?;
        }
        for row in &self.calls {
            ensure!(
                row.turn.is_none_or(|it| (1..=MAX_TURN).contains(&it)),
                "a call: its turn is not from 1 to {MAX_TURN}"
            );
            let figures = [row.arguments, row.raw, row.delivered, row.overhead];
            let checked = counts(figures, [row.unfiltered, row.argument_count]);
            refers_well(row.source, None)
                .and(times([row.started, row.ended]))
                .and(checked)
                .context("a call")?;
        }
        Ok(())
    }
}

impl WholeSurface {
    fn check(&self) -> Result<()> {
        let it = &self.surface;
        // It becomes a label of the metrics.
        let is_known = Mode::named(&it.mode).is_some()
            || ["mixed", SurfaceCost::OBSERVED].contains(&&*it.mode);
        ensure!(is_known, "its mode is not known; upgrade the dashboard");
        counts([it.definitions, it.instructions], [it.always_on, it.deferred, it.search])?;
        self.servers.iter().try_for_each(|it| counts([it.instructions], [it.when_listed]))?;
        self.families.iter().try_for_each(|it| counts([it.ours, it.theirs], []))?;
        self.tools.iter().try_for_each(|it| {
            let as_listed = [it.size, it.whole, it.compacted, it.as_stub, it.loaded_directly];
            let as_deferred = [it.as_name, it.as_call, it.call_bytes, it.required_count, it.as_hit];
            counts([it.tokens], as_listed).and(counts([], as_deferred))
        })
    }
}

fn check_turn(it: &ObservedRow) -> Result<()> {
    times([it.started, it.ended])?;
    let usage = [it.input, it.cache_read, it.cache_write, it.cache_write_1h, it.output];
    counts([it.host_tools, it.rest, it.counted], usage)?;
    counts([], [it.predicted, it.predicted_definitions, it.predicted_texts, it.unread_parts])?;
    counts([], [it.predicted_host_tools, it.predicted_host_calls, it.standing, it.fullness])?;
    for carried in
        StoredCarried::all_in(&it.carried).ok().context("`carried` is no list of counts")?
    {
        counts([carried.calls, carried.arguments, carried.results], [])?;
    }
    check_parts(&it.texts)?;
    let reply: ReplyFacts =
        from_json("reply", &it.reply).ok().context("`reply` is not as ctxtax writes it")?;
    counts([reply.searches, reply.thinking], [reply.charged.map(|picos| picos >> 16)])?;
    ensure!(reply.variant.len() <= LONGEST_NAME, "its variant is longer than {LONGEST_NAME} bytes");
    from_json::<Vec<Option<Program>>>("programs", &it.programs)
        .ok()
        .context("`programs` is no list of names")?;
    let calls = StoredCall::all_in(&it.calls).ok().context("`calls` is no list of counts")?;
    calls.iter().try_for_each(|call| counts([call.arguments, call.result], []))
}

fn check_parts(column: &Option<Bytes>) -> Result<()> {
    let parts: Vec<SeenPart> = from_json("parts", column)
        .ok()
        .context("it has no list of parts; upgrade the dashboard")?;
    parts.iter().try_for_each(|part| counts([part.tokens], []))
}

fn counts<const N: usize, const M: usize>(always: [u64; N], maybe: [Option<u64>; M]) -> Result<()> {
    let mut all = always.into_iter().chain(maybe.into_iter().flatten());
    ensure!(all.all(|count| count <= MOST_TOKENS), "a count is above the limit of {MOST_TOKENS}");
    Ok(())
}

fn times<const N: usize>(all: [Timestamp; N]) -> Result<()> {
    ensure!(
        all.iter().all(|it| Timestamp::ALL_TIME.contains(it)),
        "a time is before 1970 or after 9998"
    );
    Ok(())
}
