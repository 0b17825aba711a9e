//! Keeping the ledger's settled tables up with its evidence.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use super::found::{self, Found};
use super::settler::Settler;
use super::terms::Terms;
use super::{names, reported};
use crate::ledger::sql::Result;
use crate::ledger::store::settled::Replacement;
use crate::ledger::store::{Basis, Book, History, Ledger, Mark};
use crate::plumbing::time::Timestamp;

/// Raise it when the same evidence settles to other rows. Every ledger is then settled again.
const VERSION: u32 = 1;
/// So many events of one book are settled in one transaction.
const EVENTS_AT_ONCE: u64 = 200_000;
/// Evidence bears on the conversations that come this near to it, or as near as a source's `conversation_idle`.
const NEAR: Duration = Duration::from_secs(1800);
/// A dashboard keeps its basis for this long after it last said so.
const CLAIM: Duration = Duration::from_secs(24 * 3600);
/// A ledger of more events is not settled anew for the sake of one report.
const MOST_TO_ADOPT: u64 = 500_000;

/// Who asks for the totals.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Reader,
    /// A reader that shows no days, and so can use those of any time zone.
    ReaderOfAllTime,
    /// A dashboard that is starting. The ledger keeps its totals as this needs them.
    Dashboard,
}

/// The basis of the stored totals if they can serve these terms, after changing it where that is worth it.
pub fn choose_basis(ledger: &mut Ledger, terms: &Terms, role: Role) -> Result<Option<Basis>> {
    let stored = ledger.snapshot(Basis::read)?;
    let keeps_zone = role == Role::ReaderOfAllTime && stored.version > 0;
    let zone = if keeps_zone { stored.zone.clone() } else { terms.zone.name.clone() };
    let wanted = Basis { version: VERSION, zone, assumptions: terms.tariff.basis() };
    if wanted != stored {
        let is_free = stored.version < VERSION
            || (!is_claimed(ledger)? && ledger.event_count()? <= MOST_TO_ADOPT);
        if role != Role::Dashboard && !(is_free && terms.tariff.assumes_the_usual()) {
            return Ok(None);
        }
        ledger.adopt(&wanted)?;
    }
    Ok(Some(wanted))
}

/// Whether a dashboard relies on the basis.
pub fn is_claimed(ledger: &mut Ledger) -> Result<bool> {
    Ok(ledger.claimed()?.plus(CLAIM) > Timestamp::now())
}

/// Settles all that is marked by now. False if another process has changed the basis meanwhile.
pub fn catch_up(ledger: &mut Ledger, basis: &Basis, terms: &Terms) -> Result<bool> {
    let terms = Terms::new(terms.tariff, basis.zone.parse().unwrap_or(terms.zone.clone()));
    let checked =
        HashSet::<_>::from_iter(ledger.drop_repeated_reports()?.into_iter().map(|it| it.revision));
    for backlog in ledger.backlog()? {
        let mut first = Timestamp(i64::MIN);
        loop {
            let (all, mut events) = (ledger.marks(backlog.book(), first)?.into_iter(), 0);
            let marks = Vec::from_iter(all.take_while(|mark| {
                let has_room = events < EVENTS_AT_ONCE;
                events += mark.events;
                has_room && mark.hour <= backlog.last
            }));
            let Some(last) = marks.last() else { break };
            ledger.drop_repeated_reports_near(
                marks.iter().filter(|it| !checked.contains(&it.revision)),
            )?;
            let replacement = replacement_for(ledger, backlog.book(), &marks, &terms)?;
            if ledger.settle(basis, &marks, replacement)? {
                first = Timestamp(last.hour.0 + 1);
            } else if ledger.snapshot(Basis::read)? != *basis {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// `marks` are in order of time.
fn replacement_for(
    ledger: &mut Ledger,
    book: Book,
    marks: &[Mark],
    terms: &Terms,
) -> Result<Replacement> {
    let marked = hull(marks.iter().map(Mark::span));
    let stored = ledger.settled_in(book, &widened(&marked, NEAR))?;
    let known = hull(stored.iter().map(|it| it.started..it.ended).chain([marked.clone()]));
    read_around(ledger, book, &marked, known, |ledger, history, found| {
        let near = merged(marks.iter().map(|mark| widened(&mark.span(), near_in(history))));
        let is_near = |span: &Range<Timestamp>| {
            near.get(near.partition_point(|it| it.end <= span.start))
                .is_some_and(|it| it.start < span.end)
        };
        let touched =
            merged(found.iter().map(Found::span).filter(is_near).chain(near.iter().cloned()));
        let is_inside = |span: Range<Timestamp>| {
            touched
                .get(touched.partition_point(|it| it.end < span.end))
                .is_some_and(|it| it.start <= span.start)
        };
        // A conversation that has changed may have taken the calls of those that only a proxy saw in its time.
        let chosen = Vec::from_iter(found.iter().filter(|it| {
            is_near(&it.span()) || (matches!(it, Found::Proxied(_)) && is_inside(it.span()))
        }));
        let mut replacement = Settler::new(history, found, terms).replacement(&chosen, |_| true);
        let keys = HashSet::<_>::from_iter(found.iter().map(|it| it.key(book)));
        let stored = ledger.settled_in(book, &hull(touched.iter().cloned()))?.into_iter();
        let was_read = |started, ended: Timestamp| {
            is_near(&(ended..Timestamp(ended.0 + 1))) || is_inside(started..ended)
        };
        replacement.gone = stored
            .filter(|it| !keys.contains(&it.id) && was_read(it.started, it.ended))
            .map(|it| it.id)
            .collect();
        Ok(replacement)
    })
}

/// `work` is given all the conversations of a history that has those of `period` whole, with all that bears on them.
pub fn read_book<T>(
    ledger: &mut Ledger,
    book: Book,
    period: &Range<Timestamp>,
    work: impl FnOnce(&mut Ledger, &History, &[Found]) -> Result<T>,
) -> Result<T> {
    read_around(ledger, book, period, period.clone(), work)
}

/// `expected` is how far the conversations of `period` are thought to reach.
fn read_around<T>(
    ledger: &mut Ledger,
    book: Book,
    period: &Range<Timestamp>,
    expected: Range<Timestamp>,
    work: impl FnOnce(&mut Ledger, &History, &[Found]) -> Result<T>,
) -> Result<T> {
    let (mut needed, mut margin) = (expected, NEAR * 4);
    loop {
        let span = widened(&needed, margin);
        let mut history = ledger.history(book, &span)?;
        reported::complete(&mut history);
        names::resolve_names(&mut history);
        let mut calls = std::mem::take(&mut history.calls);
        let found = found::find(&history, &mut calls);
        let near = widened(period, near_in(&history));
        let touched =
            found.iter().map(Found::span).filter(|it| it.start < near.end && near.start < it.end);
        needed = widened(&hull(touched.chain([near.clone()])), near_in(&history));
        if span.start <= needed.start && needed.end <= span.end {
            return work(ledger, &history, &found);
        }
        needed = hull([needed, span]);
        margin =
            margin.saturating_mul(4).min(Duration::from_micros(Timestamp::LAST.0.unsigned_abs()));
    }
}

fn near_in(history: &History) -> Duration {
    history.sources.values().map(|source| source.conversation_idle).fold(NEAR, Ord::max)
}

fn widened(span: &Range<Timestamp>, by: Duration) -> Range<Timestamp> {
    span.start.minus(by).max(Timestamp::default())..span.end.plus(by).min(Timestamp::LAST)
}

fn hull(spans: impl IntoIterator<Item = Range<Timestamp>>) -> Range<Timestamp> {
    spans
        .into_iter()
        .reduce(|all, more| all.start.min(more.start)..all.end.max(more.end))
        .unwrap_or_default()
}

/// In order, and apart from each other.
fn merged(spans: impl Iterator<Item = Range<Timestamp>>) -> Vec<Range<Timestamp>> {
    let mut spans = Vec::from_iter(spans);
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, earlier| {
        let overlaps = next.start <= earlier.end;
        earlier.end = if overlaps { earlier.end.max(next.end) } else { earlier.end };
        overlaps
    });
    spans
}
