//! The chain of receipts between a laptop's ledger and a dashboard's.
//!
//! Each parcel names the receipt before it. So a dashboard that has lost pushes can ask for them again,
//! and can tell which machines' events it already has.

use serde::{Deserialize, Serialize};

use super::Receipt;
use crate::account::Key;
use crate::ledger::sql::{Database, Result, record, values};
use crate::ledger::store::rows::ReceiptRow;
use crate::ledger::store::tables::Stored;
use crate::ledger::store::{NumberedEvent, booked};

/// What the dashboard's ledger knows of the receipt that a parcel follows. The gravest comes last.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Continuity {
    #[default]
    Unbroken,
    /// The earlier pushes were made with another user's token.
    OtherUser,
    /// The ledger is new or was restored from a backup, or the sender is a copy of another machine.
    Lost,
}

record!(LastReceipt { receipt: Key });

/// Stores a new receipt, and says what became of the one that it follows.
pub(super) fn issue(receipt: ReceiptRow, database: &mut Database) -> Result<Continuity> {
    let ReceiptRow { book, follows, .. } = receipt;
    database.execute(&ReceiptRow::TABLE.insert(), receipt.into())?;
    let Some(follows) = follows else { return Ok(Continuity::Unbroken) };
    Ok(match database.all::<ReceiptRow>("receipts WHERE id = $1", &values![follows])?.pop() {
        None => Continuity::Lost,
        Some(before) if before.book != book => Continuity::OtherUser,
        Some(before) => {
            // `before` itself stays, since the reply may be dropped and the parcel come again.
            let forget = "DELETE FROM receipts WHERE id = $1 AND book = $2";
            database.execute(forget, values![before.follows, book])?;
            Continuity::Unbroken
        }
    })
}

pub(super) fn last(destination: Key, snapshot: &mut Database) -> Result<Option<Key>> {
    let mut rows =
        snapshot.all::<LastReceipt>("destinations WHERE id = $1", &values![destination])?;
    Ok(rows.pop().map(|row| row.receipt))
}

pub(super) fn keep(destination: Key, receipt: &Receipt, database: &mut Database) -> Result<()> {
    let sql = "INSERT INTO destinations VALUES ($1, $2, $3) ON CONFLICT (id)
               DO UPDATE SET receipt = excluded.receipt, takes_corrections = excluded.takes_corrections";
    let row = receipt.id.map(|id| values![destination, id, receipt.takes_corrections]);
    database.execute_each(sql, row.as_slice()).map(drop)
}

pub(in crate::ledger::store) fn has_pushed_to(
    laptop: &mut Database,
    dashboard: &mut Database,
) -> Result<bool> {
    for LastReceipt { receipt } in laptop.all("destinations", &[])? {
        if dashboard.integer("SELECT count(*) FROM receipts WHERE id = $1", &values![receipt])? > 0
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Takes out the turns that this machine has pushed here. They have other ids, and would count twice.
pub(in crate::ledger::store) fn drop_pushed(
    turns: &mut Vec<NumberedEvent>,
    machine: &str,
    database: &mut Database,
) -> Result<()> {
    for book in books_of(machine, database)? {
        let pushed = booked::turns(turns.iter().map(|it| it.id().within(Some(book))), database)?;
        turns.retain(|it| !pushed.contains_key(&it.id().within(Some(book))));
    }
    Ok(())
}

/// The books that this machine has pushed to: one for each user whose token it has had.
pub(super) fn books_of(machine: &str, database: &mut Database) -> Result<Vec<Key>> {
    record!(Pushing { book: Key });
    let books = "(SELECT DISTINCT book FROM receipts WHERE machine = $1) AS books";
    Ok(database.all::<Pushing>(books, &values![machine])?.into_iter().map(|it| it.book).collect())
}
