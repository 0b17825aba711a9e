//! Deleting the evidence of conversations whose sums are to stay as they are.

use super::Ledger;
use super::books::Book;
use super::marks::{self, Mark};
use super::settled::{self, Replacement};
use super::settling::unless_changed;
use crate::account::Key;
use crate::ledger::sql::{Access, Database, Result, StoreError, values};
use crate::plumbing::time::Timestamp;

/// Rows that nothing refers to any more. A surface that a host may still hold stays.
const TIDYING: [&str; 4] = [
    "DELETE FROM conversations WHERE NOT EXISTS (SELECT 1 FROM calls WHERE coalesce(conversation, source) = id)
         AND NOT EXISTS (SELECT 1 FROM observed WHERE conversation = id)",
    "DELETE FROM sources WHERE id IN
         (SELECT id FROM sources EXCEPT SELECT source FROM served EXCEPT SELECT source FROM calls EXCEPT SELECT source FROM observed)",
    "DELETE FROM fixed_parts WHERE id IN (SELECT id FROM fixed_parts EXCEPT SELECT fixed FROM observed)",
    "DELETE FROM surfaces WHERE id IN (SELECT id FROM surfaces EXCEPT SELECT surface FROM served
         EXCEPT SELECT surface FROM observed EXCEPT SELECT surface FROM sightings EXCEPT SELECT base FROM surfaces);
     DELETE FROM surface_tools WHERE NOT EXISTS (SELECT 1 FROM surfaces WHERE id = surface);
     DELETE FROM surface_families WHERE NOT EXISTS (SELECT 1 FROM surfaces WHERE id = surface);
     DELETE FROM surface_servers WHERE NOT EXISTS (SELECT 1 FROM surfaces WHERE id = surface)",
];
const ENDED_CONNECTIONS: &str = "
    DELETE FROM served WHERE (writer, source) IN
        (SELECT writer, source FROM served WHERE source IN (SELECT source FROM served EXCEPT SELECT source FROM calls)
         GROUP BY writer, source HAVING max(at) < $1 AND max(CASE WHEN surface IS NULL THEN at END) = max(at))";

/// Calls and prompts that telemetry told of, in conversations whose turns a better source has.
const LONE_FRAGMENTS: &str = "
    DELETE FROM observed WHERE origin = 'reported' AND ended < $1 AND input IS NULL AND NOT EXISTS
        (SELECT 1 FROM observed AS turns WHERE turns.conversation = observed.conversation AND turns.input IS NOT NULL)";

/// One step of a prune: what to delete, and what to keep in its place.
pub struct Pruning {
    pub book: Book,
    pub replacement: Replacement,
    /// How many calls and observed turns were read for that.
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

/// What ended before this may be in the book's totals already. The direct book's may hold anyone's.
pub(super) fn pruned_until(book: Option<Book>, database: &mut Database) -> Result<Timestamp> {
    let of_book = book.map(|it| format!("AND book IN (0, {})", it.0.0)).unwrap_or_default();
    let latest =
        format!("SELECT max(pruned_before) FROM settled WHERE pruned_before IS NOT NULL {of_book}");
    database.integer(&latest, &[]).map(Timestamp)
}

impl Ledger {
    pub fn pruned_until(&mut self) -> Result<Timestamp> {
        self.snapshot(|snapshot| pruned_until(None, snapshot))
    }

    /// False, with nothing changed, if these conversations have gained or lost events since they were read.
    pub fn prune(
        &mut self,
        Pruning { book, replacement, rows, calls, observed }: Pruning,
    ) -> Result<bool> {
        let calls: Vec<_> =
            calls.into_iter().map(|run| values![run.owner, run.first, run.last]).collect();
        let observed: Vec<_> =
            observed.into_iter().map(|conversation| values![conversation]).collect();
        // A settler that read these events before now will write their conversations again. The mark undoes that.
        let spans = || replacement.entries.iter().map(|it| &it.conversation);
        let mark = Mark {
            book: book.0,
            hour: spans().map(|it| it.started).min().unwrap_or_default(),
            ended: spans().map(|it| it.ended).max().unwrap_or_default(),
            ..Mark::default()
        };
        unless_changed(self.database.transaction(Access::Exclusive, |database| {
            let of_run = "coalesce(conversation, source) = $1 AND started BETWEEN $2 AND $3";
            let deleted = database
                .execute_each(&format!("DELETE FROM calls WHERE {of_run}"), &calls)?
                + database
                    .execute_each("DELETE FROM observed WHERE conversation = $1", &observed)?;
            if deleted != rows {
                return Err(StoreError::Changed);
            }
            settled::replace(replacement, database)?;
            marks::write([mark].into_iter(), database)
        }))
    }

    /// After the last step of a prune.
    pub fn tidy(&mut self, cut: Timestamp) -> Result<()> {
        self.database.transaction(Access::Exclusive, |database| {
            database.execute(ENDED_CONNECTIONS, values![cut])?;
            database.execute(LONE_FRAGMENTS, values![cut])?;
            settled::tidy(database)
        })?;
        TIDYING
            .iter()
            .try_for_each(|sql| self.database.transaction(Access::Exclusive, |it| it.run(sql)))
    }
}
