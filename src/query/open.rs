//! Opening the totals for a selection: the ledger's own where they can answer it, and otherwise scratch ones.

use anyhow::Result;

use super::filter::{Dimension, Query};
use super::rates;
use super::selection::Selection;
use super::totals::{Evidence, Totals};
use crate::ledger::sql::{self, Access, Database};
use crate::ledger::store::settled::{self, Replacement};
use crate::ledger::store::{Basis, Ledger};
use crate::plumbing::time::Timestamp;
use crate::settle::{self, Role, Settler};

/// Settles what is new, and gives `view` the totals. `None` stands for a ledger that is not there yet.
pub fn read<T>(
    ledger: Option<&mut Ledger>,
    selection: &Selection,
    view: impl FnMut(&mut Totals) -> Result<T>,
) -> Result<T> {
    let Some(ledger) = ledger else {
        return look(&mut settled::scratch()?, Evidence::None, selection, view);
    };
    let basis = match selection.turn_gap.is_none() && selection.tap.is_none() {
        true => settled_basis(ledger, selection),
        false => Ok(None),
    };
    // A ledger that is locked or read-only can still be read.
    let basis = basis.or_else(|error| {
        tracing::debug!("cannot keep the daily totals: {error}");
        ledger.reconnect().map(|()| None)
    })?;
    read_as_settled(ledger, basis.as_ref(), selection, view)
}

fn settled_basis(ledger: &mut Ledger, selection: &Selection) -> sql::Result<Option<Basis>> {
    let shows_days = selection.shows_days || selection.period.is_some();
    let role = if shows_days { Role::Reader } else { Role::ReaderOfAllTime };
    let Some(basis) = settle::choose_basis(ledger, &selection.terms(), role)? else {
        return Ok(None);
    };
    let is_settled = settle::catch_up(ledger, &basis, &selection.terms())?;
    if !settle::is_claimed(ledger)? {
        rates::publish(ledger, &selection.tariff)?;
    }
    Ok(is_settled.then_some(basis))
}

/// The ledger's own totals are used as they stand, if they have this `basis`.
pub fn read_as_settled<T>(
    ledger: &mut Ledger,
    basis: Option<&Basis>,
    selection: &Selection,
    mut view: impl FnMut(&mut Totals) -> Result<T>,
) -> Result<T> {
    let stored = ledger.snapshot(|snapshot| {
        let period = whole_days(snapshot, selection)?.filter(|_| basis.is_some());
        if period.is_none() || basis != Some(&Basis::read(snapshot)?) {
            return Ok(None);
        }
        look(snapshot, Evidence::WithTotals, &Selection { period, ..selection.clone() }, &mut view)
            .map(Some)
    })?;
    if let Some(seen) = stored {
        return Ok(seen);
    }
    let mut scratch = settled::scratch()?;
    let left_out_turns =
        scratch.transaction(Access::Append, |scratch| fill(scratch, ledger, selection))?;
    let whole = Selection { period: None, ..selection.clone() };
    ledger.snapshot(|ledger| {
        look(&mut scratch, Evidence::Apart(ledger), &whole, |totals| {
            totals.left_out_turns = left_out_turns;
            view(totals)
        })
    })
}

/// The selection's period, if whole days have the same turns.
fn whole_days(
    snapshot: &mut Database,
    selection: &Selection,
) -> sql::Result<Option<std::ops::Range<Timestamp>>> {
    let mut span = selection.span();
    if span.end > Timestamp(snapshot.integer("SELECT max(ended) FROM settled", &[])?) {
        span.end = Timestamp::LAST;
    }
    let is_dawn = |at: Timestamp| {
        !(1..Timestamp::LAST.0).contains(&at.0)
            || at == Timestamp::dawn(at.day_in(&selection.zone), &selection.zone)
    };
    Ok((is_dawn(span.start) && is_dawn(span.end)).then_some(span))
}

pub(super) fn look<'a, T>(
    database: &'a mut Database,
    evidence: Evidence<'a>,
    selection: &Selection,
    mut view: impl FnMut(&mut Totals) -> Result<T>,
) -> Result<T> {
    let query = Query {
        period: selection.period.clone(),
        is_billed: selection.is_only_billed.then_some(true),
        conversation: selection.conversation.clone(),
        ..Query::default()
    };
    let query = query
        .with(Dimension::Team, selection.team.as_deref())
        .with(Dimension::User, selection.user.as_deref());
    let rates = rates::clause(database, &selection.tariff)?;
    view(&mut Totals {
        database,
        evidence,
        rates,
        query,
        zone: selection.zone.clone(),
        left_out_turns: 0.0,
    })
}

/// Settles the selected conversations into `scratch`. Gives the pruned turns that it has to leave out.
fn fill(scratch: &mut Database, ledger: &mut Ledger, selection: &Selection) -> sql::Result<f64> {
    let (terms, span) = (selection.terms(), selection.span());
    let mut left_out_turns = 0.0;
    if selection.tap.is_none() && selection.conversation.is_none() {
        ledger.snapshot(|ledger| {
            settled::copy_sightings(ledger, scratch)?;
            settled::pruned_entries(&span, ledger, |mut entries| {
                entries.retain(|entry| {
                    entry.labels.iter().any(|it| {
                        it.id == entry.conversation.labels
                            && selection.has(it.team.as_deref(), it.user_name.as_deref())
                    })
                });
                for entry in &mut entries {
                    let all: f64 = entry.turns.iter().map(|line| line.sums.turns).sum();
                    let cut = entry.cut_to(&span);
                    // Another gap would have given other turns.
                    left_out_turns += if selection.turn_gap.is_some() { all } else { cut };
                }
                entries.retain(|entry| selection.turn_gap.is_none() && !entry.turns.is_empty());
                settled::replace(Replacement { entries, ..Replacement::default() }, scratch)
            })
        })?;
    }
    for book in ledger.books(selection.team.as_deref(), selection.user.as_deref())? {
        settle::read_book(ledger, book, &span, |_, history, found| {
            let chosen = Vec::from_iter(found.iter().filter(|it| selection.admits(it, history)));
            settled::replace(
                Settler::new(history, found, &terms)
                    .replacement(&chosen, |_| selection.tap.is_none()),
                scratch,
            )
        })?;
    }
    Ok(left_out_turns)
}
