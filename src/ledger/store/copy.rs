//! Copying one ledger into another, so that no event counts twice.

use super::rows::{CallRow, ObservedCarriedRow, ObservedRow, PrunedRow};
use super::tables::{self, Stored, Table};
use super::{Ledger, push};
use crate::ledger::sql::{Access, Database, Result, StoreError};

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
        self.database.transaction(Access::Append, |own| {
            if push::has_pushed_to(other, own)? {
                return Err(StoreError::AlreadyPushed);
            }
            let doubtful =
                if overlap == Overlap::Add { Vec::new() } else { possible_overlaps(own, other)? };
            let mut events = 0;
            for &table in tables::ALL {
                let mut wanted = "TRUE".to_owned();
                if let Some((_, doubt)) = doubtful.iter().find(|(it, _)| *it == table) {
                    // Only inserting tells whether a row is new. The error rolls it back.
                    if overlap == Overlap::Refuse && copy_rows(table, doubt, other, own)? > 0 {
                        return Err(StoreError::Overlap);
                    }
                    wanted = format!("NOT ({doubt})");
                }
                let added = copy_rows(table, &wanted, other, own)?;
                if [CallRow::TABLE, ObservedRow::TABLE].contains(&table) {
                    events += added;
                }
            }
            // A turn that was replaced by a fuller one leaves a checkpoint's counts as they were.
            if events > 0 {
                own.run("DELETE FROM checkpoints")?;
            }
            Ok(events)
        })
    }
}

/// Conditions for the rows of `other` that `own` may hold in another form: events as totals, or totals as events.
fn possible_overlaps(
    own: &mut Database,
    other: &mut Database,
) -> Result<Vec<(&'static Table, String)>> {
    let shared: Vec<_> = other.all::<PrunedRow>("pruned", &[])?.iter().map(|it| it.id).collect();
    let own_prunes = own.all::<PrunedRow>("pruned", &[])?;
    if let Some(cut) =
        own_prunes.iter().filter(|it| !shared.contains(&it.id)).map(|it| it.cut.0).max()
    {
        let is_old = format!("ended < {cut}");
        let of_old_turn =
            format!("(writer, sequence) IN (SELECT writer, sequence FROM observed WHERE {is_old})");
        return Ok(vec![
            (CallRow::TABLE, is_old.clone()),
            (ObservedRow::TABLE, is_old),
            (ObservedCarriedRow::TABLE, of_old_turn),
            // Both may have pruned the same events.
            (PrunedRow::TABLE, "TRUE".to_owned()),
        ]);
    }
    let ends = "SELECT min(ended) FROM (SELECT min(ended) AS ended FROM calls UNION SELECT min(ended) FROM observed) AS ends";
    let first_end = Some(own.integer(ends, &[])?).filter(|end| *end != 0);
    Ok(Vec::from_iter(first_end.map(|end| (PrunedRow::TABLE, format!("cut > {end}")))))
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
