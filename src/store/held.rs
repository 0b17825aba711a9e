//! Held results. They are content, so they have a file of their own, apart from the ledger.

use std::path::PathBuf;

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use super::sqlite::{Database, Schema, StoreError};
use crate::config::ResultSettings;
use crate::files;
use crate::protocol::Json;
use crate::tax::{Key, Timestamp};

const SCHEMA: Schema = Schema {
    // "ctxh"
    application_id: 0x6374_7868,
    setup: "PRAGMA auto_vacuum = FULL",
    migrations: &[include_str!("migrations/held_0001.sql")],
    flag: "--held",
};

/// Every method blocks.
pub struct HeldStore {
    pub settings: ResultSettings,
    database: Mutex<Option<Database>>,
}

pub struct HeldResult {
    pub result: Json,
    /// That of its tool, which queries obey too.
    pub budget: u64,
}

impl HeldStore {
    pub fn new(settings: ResultSettings) -> Self {
        Self { settings, database: Mutex::default() }
    }

    pub fn path(&self) -> Result<PathBuf, StoreError> {
        let default = || files::data_dir().map(|folder| folder.join("held.sqlite"));
        let path = self.settings.store.clone().map_or_else(default, Ok);
        path.map_err(|error| StoreError::Io(std::io::Error::other(error), SCHEMA.flag))
    }

    /// Makes room by removing the results that are nearest to their expiry.
    pub fn put(&self, handle: &str, caller: Key, held: &HeldResult) -> Result<(), StoreError> {
        let bytes = held.result.byte_len();
        let room = self.settings.max_size.0.checked_sub(bytes).ok_or(StoreError::TooLarge)?;
        self.with_connection(|connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            remove_expired(&transaction)?;
            let evict = "DELETE FROM held WHERE (SELECT bytes FROM held_total) > $1
                         AND rowid = (SELECT rowid FROM held ORDER BY expires LIMIT 1)";
            while transaction.prepare_cached(evict)?.execute([room as i64])? > 0 {}
            let expires = Timestamp::now().plus(self.settings.keep_for.0);
            transaction
                .prepare_cached("INSERT INTO held VALUES ($1, $2, $3, $4, $5, $6)")?
                .execute((
                    handle,
                    caller.0,
                    expires.0,
                    held.budget.cast_signed(),
                    bytes as i64,
                    held.result.as_bytes(),
                ))?;
            transaction.commit()
        })
    }

    /// Another caller's result is as absent as an expired one.
    pub fn get(&self, handle: &str, caller: Key) -> Result<Option<HeldResult>, StoreError> {
        let sql =
            "SELECT result, budget FROM held WHERE handle = $1 AND caller = $2 AND expires > $3";
        let row: Option<(Vec<u8>, i64)> = self.with_connection(|connection| {
            let mut statement = connection.prepare_cached(sql)?;
            statement
                .query_row((handle, caller.0, Timestamp::now().0), |row| row.try_into())
                .optional()
        })?;
        Ok(row.and_then(|(result, budget)| {
            Some(HeldResult { result: Json::parse(result).ok()?, budget: budget.cast_unsigned() })
        }))
    }

    /// Removes what has expired, without making a file that is not there.
    pub fn sweep(&self) -> Result<(), StoreError> {
        if !self.path()?.exists() {
            return Ok(());
        }
        self.with_connection(|connection| {
            if remove_expired(connection)? > 0 {
                // The log still has the content.
                connection.pragma_update(None, "wal_checkpoint", "TRUNCATE")?;
            }
            Ok(())
        })
    }

    /// After a failure the file is opened afresh, in case someone has replaced it.
    fn with_connection<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let (path, mut kept) = (self.path()?, self.database.lock());
        let mut database = match kept.take().filter(|open| open.is_still_at(&path)) {
            Some(open) => open,
            None => {
                let opened = Database::create(&path, &SCHEMA)?;
                opened.connection.pragma_update(None, "secure_delete", "FAST")?;
                opened
            }
        };
        let outcome = work(&mut database.connection)?;
        *kept = Some(database);
        Ok(outcome)
    }
}

fn remove_expired(connection: &Connection) -> rusqlite::Result<usize> {
    connection.prepare_cached("DELETE FROM held WHERE expires <= $1")?.execute([Timestamp::now().0])
}
