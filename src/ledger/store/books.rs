//! A ledger's books, and the users who push them.

use super::rows::PusherRow;
use super::{Ledger, reports};
use crate::account::Key;
use crate::ledger::sql::{Access, Database, Result, record, values};
use crate::plumbing::time::Timestamp;

/// Events that are accounted together: those of one user who pushes, or all the others.
///
/// No call is joined to a turn of another book. So no user can change another's figures, and a
/// fleet's ledger can be read one book at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Book(pub Key);

#[derive(Clone, Debug)]
pub struct Pusher {
    pub book: Book,
    pub user: String,
    pub team: String,
    pub last_push: Timestamp,
}

impl Book {
    /// The book of the events that were written directly, unless their user also pushes.
    pub const DIRECT: Self = Self(Key(0));

    pub(super) fn of(user: &str) -> Self {
        Self(Key::of(&("book", user)))
    }
}

impl Ledger {
    pub fn pushers(&mut self) -> Result<Vec<Pusher>> {
        let rows = self
            .database
            .transaction(Access::Read, |it| it.all("pushers ORDER BY user_name", &[]))?;
        let pusher = |PusherRow { book, user_name, team, last_push, .. }| Pusher {
            book: Book(book),
            user: user_name,
            team,
            last_push,
        };
        Ok(rows.into_iter().map(pusher).collect())
    }

    /// Whether it has the work of other people than this machine's user.
    pub fn is_of_fleet(&mut self) -> Result<bool> {
        self.database.transaction(Access::Read, |it| Ok(has_pushers(it)? || reports::has_any(it)?))
    }

    /// The books that may have events of this team and user.
    ///
    /// The direct one is last. A push may move events out of it, and they must not be read twice.
    pub fn books(&mut self, team: Option<&str>, user: Option<&str>) -> Result<Vec<Book>> {
        record!(Listed { book: Key });
        let from =
            "pushers WHERE user_name = coalesce($1, user_name) AND (team = coalesce($2, team)
            OR book IN (SELECT book FROM sources WHERE team = $2)) ORDER BY user_name";
        let listed = self
            .database
            .transaction(Access::Read, |it| it.all::<Listed>(from, &values![user, team]))?;
        Ok(listed.into_iter().map(|it| Book(it.book)).chain([Book::DIRECT]).collect())
    }
}

pub(super) fn has_pushers(snapshot: &mut Database) -> Result<bool> {
    Ok(snapshot.integer("SELECT count(*) FROM (SELECT 1 FROM pushers LIMIT 1) AS first", &[])? > 0)
}
