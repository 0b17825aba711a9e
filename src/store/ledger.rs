//! Opening the ledger and bringing its schema up to date.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::files;

/// The schema's version is the number of these that have run. Never edit a released one.
const MIGRATIONS: [&str; 2] =
    [include_str!("migrations/0001_usage.sql"), include_str!("migrations/0002_modes.sql")];
/// "ctxt": tells a ledger from another program's database.
const APPLICATION_ID: i64 = 0x6374_7874;
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Ledger {
    pub(super) connection: Connection,
    file: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("{0}{remedy}", remedy = remedy(.0))]
    Sql(rusqlite::Error),
    #[error("{0}; choose a writable place with --ledger")]
    Io(std::io::Error),
    #[error("it has format {0}, which is newer than this ctxtax; upgrade ctxtax")]
    TooNew(i64),
    #[error("it is another program's database; choose another file with --ledger")]
    Foreign,
}

impl From<rusqlite::Error> for LedgerError {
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
            "; move the file aside to start a new ledger"
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => "; free some disk space",
        _ => "",
    }
}

impl Ledger {
    /// The place named by `--ledger`, or the default one.
    pub fn locate(named: Option<&str>) -> anyhow::Result<PathBuf> {
        match named.filter(|named| !named.is_empty()) {
            Some(url) if url.contains("://") => {
                anyhow::bail!("the ledger must be the path of a SQLite file, not a URL")
            }
            Some(path) => Ok(std::path::absolute(path)?),
            None => Ok(files::data_dir()?.join("ledger.sqlite")),
        }
    }

    /// Opens the ledger for writing, making it if need be.
    pub fn create(path: &Path) -> Result<Self, LedgerError> {
        if !path.exists() {
            files::open_private(path).map_err(LedgerError::Io)?;
        }
        Self::open(path)
    }

    pub fn open(path: &Path) -> Result<Self, LedgerError> {
        let connection = Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        let mut ledger = Self { connection, file: file_id(path) };
        if schema_version(&ledger.connection)? < MIGRATIONS.len() {
            ledger.switch_to_wal()?;
            ledger.migrate()?;
        }
        // In WAL mode this cannot corrupt; a power cut loses the last writes at most.
        ledger.connection.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(ledger)
    }

    /// False once the file has been deleted or replaced.
    pub fn is_still_at(&self, path: &Path) -> bool {
        file_id(path) == self.file
    }

    /// SQLite does not wait for the lock that this needs, and a host starts its proxies together.
    fn switch_to_wal(&self) -> rusqlite::Result<()> {
        let deadline = Instant::now() + BUSY_TIMEOUT;
        loop {
            match self.connection.pragma_update(None, "journal_mode", "WAL") {
                Err(_) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                outcome => return outcome,
            }
        }
    }

    fn migrate(&mut self) -> Result<(), LedgerError> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Read again under the lock: another process may have been first.
        for migration in &MIGRATIONS[schema_version(&transaction)?..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
        Ok(transaction.commit()?)
    }
}

fn schema_version(connection: &Connection) -> Result<usize, LedgerError> {
    let (application, version, objects): (i64, i64, i64) = connection.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    if application != APPLICATION_ID && objects > 0 {
        return Err(LedgerError::Foreign);
    }
    usize::try_from(version)
        .ok()
        .filter(|version| *version <= MIGRATIONS.len())
        .ok_or(LedgerError::TooNew(version))
}

fn file_id(path: &Path) -> Option<u64> {
    cfg_select! {
        unix => { path.metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata)) }
        _ => { path.exists().then_some(0) }
    }
}
