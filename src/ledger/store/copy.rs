//! Copying one ledger into another, so that no event counts twice.

use std::collections::HashSet;

use super::rows::{CallRow, ObservedRow};
use super::settled::{self, Entry, Replacement, SettledRow};
use super::tables::{self, Stored, Table};
use super::{Ledger, marks, push};
use crate::ledger::sql::{Access, Database, Result, StoreError};
use crate::plumbing::time::Timestamp;

const COPIED_AT_ONCE: usize = 5000;

/// What to do with events that a prune may have counted already. Nothing says whether it has.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Overlap {
    /// Copy nothing
    Refuse,
    /// Leave them out, as they were copied before
    Skip,
    /// Add them, as they were never copied
    Add,
}

impl Ledger {
    /// Adds all that `self` lacks, or nothing, and gives the number of new calls and observed turns.
    pub fn copy_from(&mut self, other: &mut Self, overlap: Overlap) -> Result<u64> {
        other.database.transaction(Access::Read, |other| self.take_in(other, overlap))
    }

    fn take_in(&mut self, other: &mut Database, overlap: Overlap) -> Result<u64> {
        self.database.transaction(Access::Exclusive, |own| {
            if push::has_pushed_to(other, own)? {
                return Err(StoreError::AlreadyPushed);
            }
            let doubts =
                if overlap == Overlap::Add { Doubts::default() } else { Doubts::of(own, other)? };
            let mut events = 0;
            for &table in tables::ALL {
                let mut wanted = "TRUE".to_owned();
                let is_event = [CallRow::TABLE, ObservedRow::TABLE].contains(&table);
                if let Some(doubt) = &doubts
                    .events_before
                    .filter(|_| is_event)
                    .map(|cut| format!("ended < {}", cut.0))
                {
                    // Only inserting tells whether a row is new. The error rolls it back.
                    if overlap == Overlap::Refuse && copy_rows(table, doubt, other, own)? > 0 {
                        return Err(StoreError::Overlap);
                    }
                    wanted = format!("NOT ({doubt})");
                }
                let added = copy_rows(table, &wanted, other, own)?;
                if is_event {
                    events += added;
                }
            }
            copy_pruned(other, own, doubts.pruned_after, overlap)?;
            marks::mark_sources("TRUE", Vec::new(), own)?;
            Ok(events)
        })
    }
}

/// What of another ledger this one may hold in another form: events as totals, or totals as events.
#[derive(Default)]
struct Doubts {
    events_before: Option<Timestamp>,
    pruned_after: Option<Timestamp>,
}

impl Doubts {
    fn of(own: &mut Database, other: &mut Database) -> Result<Self> {
        let shared = HashSet::<_>::from_iter(settled::pruned_ids(&Timestamp::ALL_TIME, other)?);
        let own_prunes = own.all::<SettledRow>("settled WHERE pruned_before IS NOT NULL", &[])?;
        if let Some(cut) = own_prunes
            .iter()
            .filter(|it| !shared.contains(&it.id))
            .filter_map(|it| it.pruned_before)
            .max()
        {
            // Both may have pruned the same events.
            return Ok(Self { events_before: Some(cut), pruned_after: Some(Timestamp::default()) });
        }
        let ends = "SELECT min(ended) FROM (SELECT min(ended) AS ended FROM calls UNION SELECT min(ended) FROM observed) AS ends";
        Ok(Self {
            events_before: None,
            pruned_after: Some(own.integer(ends, &[])?).filter(|end| *end != 0).map(Timestamp),
        })
    }
}

fn copy_pruned(
    from: &mut Database,
    to: &mut Database,
    doubtful_after: Option<Timestamp>,
    overlap: Overlap,
) -> Result<()> {
    let known = HashSet::<_>::from_iter(settled::pruned_ids(&Timestamp::ALL_TIME, to)?);
    let is_doubtful = |entry: &Entry| {
        doubtful_after.is_some() && entry.conversation.pruned_before > doubtful_after
    };
    settled::pruned_entries(&Timestamp::ALL_TIME, from, |mut entries| {
        entries.retain(|entry| !known.contains(&entry.conversation.id));
        if overlap == Overlap::Refuse && entries.iter().any(is_doubtful) {
            return Err(StoreError::Overlap);
        }
        entries.retain(|entry| !is_doubtful(entry));
        settled::replace(Replacement { entries, ..Replacement::default() }, to)
    })?;
    settled::copy_sightings(from, to)
}

fn copy_rows(
    table: &Table,
    condition: &str,
    from: &mut Database,
    to: &mut Database,
) -> Result<u64> {
    let (mut rows, mut added) = (Vec::new(), Ok(0));
    let mut flush = |rows: &mut Vec<_>| {
        if let Ok(earlier) = added {
            added = to.execute_each(&table.insert(), rows).map(|more| earlier + more);
        }
        rows.clear();
    };
    from.each_row(&table.select_in_order(condition), |row| {
        rows.push(row.to_vec());
        if rows.len() == COPIED_AT_ONCE {
            flush(&mut rows);
        }
    })?;
    flush(&mut rows);
    added
}
