//! Opening a SQLite file that several processes share, and bringing its schema up to date.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::files;

const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Schema {
    /// Tells this kind of file from another program's database.
    pub application_id: i64,
    /// Pragmas that only an empty file takes.
    pub setup: &'static str,
    /// The format's version is the number of these that have run. Never edit a released one.
    pub migrations: &'static [&'static str],
    /// The flag that names the file.
    pub flag: &'static str,
}

pub(super) struct Database {
    pub connection: Connection,
    file: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}{remedy}", remedy = remedy(.0))]
    Sql(rusqlite::Error),
    #[error("{0}; choose a writable place with {1}")]
    Io(std::io::Error, &'static str),
    #[error("it has format {0}, which is newer than this ctxtax; upgrade ctxtax")]
    TooNew(i64),
    #[error("it is another program's database; choose another file with {0}")]
    Foreign(&'static str),
    #[error("the result is larger than all that may be held; raise results.max_size")]
    TooLarge,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

fn remedy(error: &rusqlite::Error) -> &'static str {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            "; close the program that holds it"
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            "; move the file aside to start a new one"
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => "; free some disk space",
        _ => "",
    }
}

impl Database {
    /// Makes the file, for its owner only, if need be.
    pub(super) fn create(path: &Path, schema: &Schema) -> Result<Self, StoreError> {
        if !path.exists() {
            files::open_private(path).map_err(|error| StoreError::Io(error, schema.flag))?;
        }
        Self::open(path, schema)
    }

    pub(super) fn open(path: &Path, schema: &Schema) -> Result<Self, StoreError> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        let mut database = Self { connection, file: file_id(path) };
        if schema.version(&database.connection)? < schema.migrations.len() {
            database.prepare(schema)?;
            database.migrate(schema)?;
        }
        // In WAL mode this cannot corrupt; a power cut loses the last writes at most.
        database.connection.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(database)
    }

    /// False once the file has been deleted or replaced.
    pub(super) fn is_still_at(&self, path: &Path) -> bool {
        file_id(path) == self.file
    }

    /// SQLite does not wait for the lock that this needs, and a host starts its proxies together.
    fn prepare(&self, schema: &Schema) -> rusqlite::Result<()> {
        let deadline = Instant::now() + BUSY_TIMEOUT;
        loop {
            let set_up = self.connection.execute_batch(schema.setup);
            match set_up.and_then(|()| self.connection.pragma_update(None, "journal_mode", "WAL")) {
                Err(_) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                outcome => return outcome,
            }
        }
    }

    fn migrate(&mut self, schema: &Schema) -> Result<(), StoreError> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Read again under the lock: another process may have been first.
        for migration in &schema.migrations[schema.version(&transaction)?..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "application_id", schema.application_id)?;
        transaction.pragma_update(None, "user_version", schema.migrations.len() as i64)?;
        Ok(transaction.commit()?)
    }
}

impl Schema {
    fn version(&self, connection: &Connection) -> Result<usize, StoreError> {
        let (application, version, objects): (i64, i64, i64) = connection.query_row(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
             FROM pragma_application_id, pragma_user_version",
            [],
            |row| row.try_into(),
        )?;
        if application != self.application_id && objects > 0 {
            return Err(StoreError::Foreign(self.flag));
        }
        let known =
            usize::try_from(version).ok().filter(|version| *version <= self.migrations.len());
        known.ok_or(StoreError::TooNew(version))
    }
}

fn file_id(path: &Path) -> Option<u64> {
    cfg_select! {
        unix => { path.metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata)) }
        _ => { path.exists().then_some(0) }
    }
}
