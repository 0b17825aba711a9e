//! Converting what released formats stored. No reader knows of those formats.
//!
//! The migrations only add tables and columns. [`convert`] then rewrites the old rows in one transaction, so
//! a conversion that is killed starts again. A push from an older ctxtax goes through the same functions.

mod pruned;

use std::collections::HashMap;

use super::columns::{StoredCall, StoredCarried};
use super::rows::{CallRow, ObservedRow, SurfaceRow};
use super::sealed;
use crate::account::{Key, Route};
use crate::ledger::sql::{Access, Database, Place, Result, record, values};

/// So many calls are in memory at once.
const AT_ONCE: usize = 5000;

/// The values of `basis.converted`.
const UNCONVERTED: i64 = 0;
const DONE: i64 = 1;
/// The digests that were replaced may still stand in the file's free space.
const UNWIPED: i64 = 2;

pub(super) fn convert(database: &mut Database, place: &Place) -> Result<()> {
    let state = |it: &mut Database| it.integer("SELECT converted FROM basis", &[]);
    let is_to_wipe = match state(database)? {
        DONE => false,
        UNWIPED => true,
        // Of several processes that start at once, one converts and wipes.
        _ => database.transaction(Access::Exclusive, |database| {
            if state(database)? != UNCONVERTED {
                return Result::Ok(false);
            }
            convert_surfaces(database)?;
            convert_calls(database)?;
            convert_turns(database)?;
            pruned::convert(database)?;
            // A reader's stored state may have plain digests too. Without it, its log is read from the start.
            database.run(
                "UPDATE imports SET state = NULL; DROP TABLE observed_carried; DROP TABLE pruned",
            )?;
            database.run(&format!("UPDATE basis SET converted = {UNWIPED}")).map(|()| true)
        })?,
    };
    let wiping = if matches!(place, Place::File(_)) {
        "VACUUM; PRAGMA wal_checkpoint(TRUNCATE);"
    } else {
        ""
    };
    if is_to_wipe
        && let Err(error) = database.run(&format!("{wiping} UPDATE basis SET converted = {DONE}"))
    {
        tracing::warn!("the converted ledger will be compacted at its next use: {error}");
    }
    Ok(())
}

/// Formats 3 and 4 marked a host that defers by a `deferred` of 0.
pub(super) fn surface(row: &mut SurfaceRow) {
    row.host_defers.get_or_insert(row.profile.is_some() && row.deferred == Some(0));
}

pub(super) fn call(row: &mut CallRow) {
    // Only a script's call can have a result and put nothing into the context.
    let is_from_script = row.arguments + row.delivered == 0 && row.raw > 0;
    row.route.get_or_insert_with(|| {
        if is_from_script { Route::Script } else { Route::Direct }.name().to_owned()
    });
    row.arguments_digest.iter_mut().for_each(seal);
}

/// Each conversation's turns must be in order of time.
pub(super) fn turns(rows: &mut [ObservedRow]) -> Result<()> {
    let mut last = HashMap::new();
    for row in rows {
        let mut calls = StoredCall::all_in(&row.calls)?;
        calls.iter_mut().flat_map(|call| &mut call.arguments_digest).for_each(seal);
        let before = last.insert(row.conversation, row.carried.clone());
        if let Some(before) = before.filter(|_| row.calls.is_none()) {
            calls = calls_between(
                &StoredCarried::all_in(&before)?,
                &StoredCarried::all_in(&row.carried)?,
            );
        }
        row.calls = StoredCall::column(calls);
    }
    Ok(())
}

fn seal(digest: &mut Key) {
    if digest.seal().is_none() {
        *digest = sealed(*digest);
    }
}

/// Format 4 has only sums, so a tool's new calls are taken to be of equal size.
fn calls_between(before: &[StoredCarried], now: &[StoredCarried]) -> Vec<StoredCall> {
    let mut calls = Vec::new();
    for now in now {
        let old = before.iter().find(|old| old.target == now.target);
        let more = |of: fn(&StoredCarried) -> u64| of(now).saturating_sub(old.map_or(0, of));
        let count = more(|it| it.calls).min(AT_ONCE as u64);
        calls.extend((0..count).map(|place| {
            StoredCall::before_turn(
                now.target,
                (more(|it| it.arguments) + place) / count,
                (more(|it| it.results) + place) / count,
            )
        }));
    }
    calls
}

fn convert_surfaces(database: &mut Database) -> Result<()> {
    for mut row in database.all::<SurfaceRow>("surfaces WHERE host_defers IS NULL", &[])? {
        surface(&mut row);
        database.execute(
            "UPDATE surfaces SET host_defers = $1 WHERE id = $2",
            values![row.host_defers, row.id],
        )?;
    }
    Ok(())
}

fn convert_calls(database: &mut Database) -> Result<()> {
    let from = format!(
        "calls WHERE (writer, sequence) > ($1, $2) AND (route IS NULL OR arguments_digest IS NOT NULL) ORDER BY writer, sequence LIMIT {AT_ONCE}"
    );
    let update =
        "UPDATE calls SET route = $1, arguments_digest = $2 WHERE writer = $3 AND sequence = $4";
    let mut after = values![i64::MIN, i64::MIN];
    loop {
        let mut rows = database.all::<CallRow>(&from, &after)?;
        let Some(last) = rows.last() else { return Ok(()) };
        after = values![last.writer, last.sequence];
        rows.iter_mut().for_each(call);
        let changes = rows
            .into_iter()
            .map(|it| values![it.route, it.arguments_digest, it.writer, it.sequence]);
        database.execute_each(update, &Vec::from_iter(changes))?;
    }
}

fn convert_turns(database: &mut Database) -> Result<()> {
    record!(Named { id: Key });
    record!(CarriedRow { target: Key, calls: u64, arguments: u64, results: u64 });
    let of_old_row = "observed_carried WHERE writer = $1 AND sequence = $2 ORDER BY target";
    let update = "UPDATE observed SET carried = $1, calls = $2 WHERE writer = $3 AND sequence = $4";
    for Named { id } in database.all("conversations", &[])? {
        let mut rows = database.all::<ObservedRow>(
            "observed WHERE conversation = $1 ORDER BY started, ended",
            &values![id],
        )?;
        let stored = Vec::from_iter(rows.iter().map(|row| row.calls.clone()));
        for row in rows.iter_mut().filter(|row| row.carried.is_none()) {
            let carried = database.all(of_old_row, &values![row.writer, row.sequence])?.into_iter();
            let carried = carried.map(|CarriedRow { target, calls, arguments, results }| {
                StoredCarried { target, calls, arguments, results }
            });
            row.carried = StoredCarried::column(carried);
        }
        turns(&mut rows)?;
        let changed = rows.into_iter().zip(stored).filter(|(row, stored)| row.calls != *stored);
        let changes =
            changed.map(|(row, _)| values![row.carried, row.calls, row.writer, row.sequence]);
        database.execute_each(update, &Vec::from_iter(changes))?;
    }
    Ok(())
}
