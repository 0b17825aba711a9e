//! Totals that stand for old events. Pruned totals replace the events; a checkpoint only saves reading them.

use std::collections::HashMap;

use bytes::Bytes;

use super::rows::PrunedRow;
use super::tables::Stored;
use super::{Book, Ledger};
use crate::account::Key;
use crate::ledger::sql::{Access, Database, Result, StoreError, record, values};
use crate::plumbing::time::Timestamp;

/// Readers with other prices or another time zone each have their own.
const CHECKPOINTS_A_BOOK: usize = 3;
/// Rows that nothing refers to any more. A surface that a host may still hold stays.
const TIDYING: [&str; 3] = [
    "DELETE FROM conversations WHERE NOT EXISTS (SELECT 1 FROM calls WHERE coalesce(conversation, source) = id)
                                 AND NOT EXISTS (SELECT 1 FROM observed WHERE conversation = id)",
    "DELETE FROM sources WHERE id IN (SELECT id FROM sources EXCEPT SELECT source FROM served
                                      EXCEPT SELECT source FROM calls EXCEPT SELECT source FROM observed)",
    "DELETE FROM surfaces WHERE id IN (SELECT id FROM surfaces EXCEPT SELECT surface FROM served
                                       EXCEPT SELECT surface FROM observed EXCEPT SELECT base FROM surfaces);
     DELETE FROM surface_tools WHERE NOT EXISTS (SELECT 1 FROM surfaces WHERE id = surface);
     DELETE FROM surface_families WHERE NOT EXISTS (SELECT 1 FROM surfaces WHERE id = surface);
     DELETE FROM surface_servers WHERE NOT EXISTS (SELECT 1 FROM surfaces WHERE id = surface)",
];
const ENDED_CONNECTIONS: &str = "
    DELETE FROM served WHERE (writer, source) IN
        (SELECT writer, source FROM served WHERE source IN (SELECT source FROM served EXCEPT SELECT source FROM calls)
         GROUP BY writer, source HAVING max(at) < $1 AND max(CASE WHEN surface IS NULL THEN at END) = max(at))";

#[derive(Debug)]
pub struct Pruned {
    pub tokenizer: String,
    pub cut: Timestamp,
    pub totals: Bytes,
}

/// One step of a prune: what to delete, and what to keep in its place.
pub struct Pruning {
    pub book: Book,
    /// One for each team.
    pub totals: Vec<Pruned>,
    /// How many calls and observed turns were read for those totals.
    pub rows: u64,
    pub calls: Vec<CallRun>,
    pub observed: Vec<Key>,
}

/// The calls of one conversation or source that started from `first` to `last`.
pub struct CallRun {
    pub owner: Key,
    pub first: Timestamp,
    pub last: Timestamp,
}

pub(super) fn pruned(snapshot: &mut Database, book: Book) -> Result<Vec<Pruned>> {
    let pruned = |PrunedRow { tokenizer, cut, totals, .. }| Pruned { tokenizer, cut, totals };
    Ok(snapshot.all("pruned WHERE book = $1", &values![book.0])?.into_iter().map(pruned).collect())
}

impl Ledger {
    /// False, with nothing changed, if these conversations have gained or lost events since they were read.
    pub fn prune(
        &mut self,
        Pruning { book, totals, rows, calls, observed }: Pruning,
    ) -> Result<bool> {
        let calls: Vec<_> =
            calls.into_iter().map(|run| values![run.owner, run.first, run.last]).collect();
        let observed: Vec<_> =
            observed.into_iter().map(|conversation| values![conversation]).collect();
        let outcome = self.database.transaction(Access::Exclusive, |database| {
            let of_run = "coalesce(conversation, source) = $1 AND started BETWEEN $2 AND $3";
            let of_conversation = "(writer, sequence) IN (SELECT writer, sequence FROM observed WHERE conversation = $1)";
            database.execute_each(&format!("DELETE FROM observed_carried WHERE {of_conversation}"), &observed)?;
            let deleted = database.execute_each(&format!("DELETE FROM calls WHERE {of_run}"), &calls)?
                + database.execute_each("DELETE FROM observed WHERE conversation = $1", &observed)?;
            if deleted != rows {
                return Err(StoreError::Changed);
            }
            let row = |Pruned { tokenizer, cut, totals }| PrunedRow { id: Key::random(), book: book.0, tokenizer, cut, totals }.into();
            database.execute_each(&PrunedRow::TABLE.insert(), &Vec::from_iter(totals.into_iter().map(row)))?;
            forget_checkpoints(database, book, Timestamp::default())
        });
        match outcome {
            Err(StoreError::Changed) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// After the last step of a prune.
    pub fn tidy(&mut self, cut: Timestamp) -> Result<()> {
        self.database.transaction(Access::Exclusive, |database| {
            database.execute(ENDED_CONNECTIONS, values![cut])?;
            database.run("DELETE FROM checkpoints")
        })?;
        TIDYING
            .iter()
            .try_for_each(|sql| self.database.transaction(Access::Exclusive, |it| it.run(sql)))
    }

    pub fn checkpoint(&mut self, book: Book, basis: Key) -> Result<Option<Bytes>> {
        record!(CheckpointRow { checkpoint: Bytes });
        let mut found = self.database.transaction(Access::Read, |snapshot| {
            snapshot.all::<CheckpointRow>(
                "checkpoints WHERE book = $1 AND basis = $2",
                &values![book.0, basis],
            )
        })?;
        Ok(found.pop().map(|row| row.checkpoint))
    }

    pub fn save_checkpoint(
        &mut self,
        book: Book,
        basis: Key,
        cut: Timestamp,
        checkpoint: Bytes,
    ) -> Result<()> {
        let replace = "INSERT INTO checkpoints VALUES ($1, $2, $3, $4, $5) ON CONFLICT (book, basis)
                       DO UPDATE SET cut = excluded.cut, saved = excluded.saved, checkpoint = excluded.checkpoint";
        let drop_oldest = format!(
            "DELETE FROM checkpoints WHERE book = $1 AND basis NOT IN
                 (SELECT basis FROM checkpoints WHERE book = $1 ORDER BY saved DESC LIMIT {CHECKPOINTS_A_BOOK})"
        );
        self.database.transaction(Access::Append, |database| {
            database.execute(replace, values![book.0, basis, cut, Timestamp::now(), checkpoint])?;
            database.execute(&drop_oldest, values![book.0]).map(drop)
        })
    }
}

/// Deletes the checkpoints whose totals may hold a conversation that ended at `ended`, and has now changed.
pub(super) fn forget_checkpoints(
    database: &mut Database,
    book: Book,
    ended: Timestamp,
) -> Result<()> {
    let sql = "DELETE FROM checkpoints WHERE book = $1 AND cut > $2";
    database.execute(sql, values![book.0, ended]).map(drop)
}

/// When the first of the conversations ended that these turns are of.
pub(super) fn first_end(turns: impl Iterator<Item = (Key, Timestamp)>) -> Timestamp {
    let mut ends = HashMap::<Key, Timestamp>::new();
    for (conversation, ended) in turns {
        let last = ends.entry(conversation).or_default();
        *last = ended.max(*last);
    }
    ends.into_values().min().unwrap_or(Timestamp::LAST)
}
