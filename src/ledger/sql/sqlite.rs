//! A SQLite file that several processes share.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};

use super::{Access, Engine, MOST_STATEMENTS, Result, Schema, StoreError, Value, Visit};

/// How long a write waits for another: that of a proxy, which has a spool to turn to, and that of a command.
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Sqlite {
    connection: Connection,
    path: PathBuf,
    file: Option<u64>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

pub(super) fn remedy(error: &rusqlite::Error) -> &'static str {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            "; close the program that holds it"
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            "; name the right file, or move the file aside to start a new one"
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => "; free some disk space",
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
            "; SQLite must write to the file and its folder even to read it, so make them writable or copy the file to a writable disk"
        }
        _ => "",
    }
}

impl Sqlite {
    pub(super) fn open(path: &Path, schema: &Schema) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(MOST_STATEMENTS);
        let mut database = Self { connection, path: path.to_owned(), file: file_id(path) };
        if !database.pending(schema)?.is_empty() {
            database.prepare(schema)?;
            database.migrate(schema)?;
        }
        // In WAL mode this cannot corrupt; a power cut loses the last writes at most.
        database.run("PRAGMA synchronous = NORMAL")?;
        database.run(schema.pragmas)?;
        Ok(database)
    }

    fn pending(&self, schema: &Schema) -> Result<&'static [&'static str]> {
        let (application, version, objects): (i64, i64, i64) = self.connection.query_row(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
             FROM pragma_application_id, pragma_user_version",
            [],
            |row| row.try_into(),
        )?;
        if application != schema.application_id && objects > 0 {
            return Err(StoreError::Foreign(schema.flag));
        }
        schema.pending(schema.migrations, version)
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

    /// The version is read again under the lock: another process may have been first.
    fn migrate(&mut self, schema: &Schema) -> Result<()> {
        self.begin(Access::Exclusive)?;
        for migration in self.pending(schema)? {
            self.run(migration)?;
        }
        let (id, version) = (schema.application_id, schema.migrations.len());
        self.run(&format!("PRAGMA application_id = {id}; PRAGMA user_version = {version}; COMMIT"))
    }
}

impl Engine for Sqlite {
    fn begin(&mut self, access: Access) -> Result<()> {
        self.run(if matches!(access, Access::Read) { "BEGIN" } else { "BEGIN IMMEDIATE" })
    }

    fn run(&mut self, script: &str) -> Result<()> {
        Ok(self.connection.execute_batch(script)?)
    }

    fn execute(&mut self, sql: &str, each: &[Vec<Value>]) -> Result<u64> {
        let mut statement = self.connection.prepare_cached(sql)?;
        each.iter()
            .map(|parameters| Ok(statement.execute(params_from_iter(parameters))? as u64))
            .sum()
    }

    fn query(&mut self, sql: &str, parameters: &[Value], visit: Visit) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut row = vec![Value::Null; statement.column_count()];
        let mut rows = statement.query(params_from_iter(parameters))?;
        while let Some(found) = rows.next()? {
            for (index, value) in row.iter_mut().enumerate() {
                *value = match found.get_ref(index)? {
                    ValueRef::Integer(number) => Value::Integer(number),
                    ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned()),
                    ValueRef::Blob(bytes) => Value::Bytes(Bytes::copy_from_slice(bytes)),
                    ValueRef::Null => Value::Null,
                    ValueRef::Real(figure) => figure.into(),
                };
            }
            visit(&mut row)?;
        }
        Ok(())
    }

    fn be_patient(&mut self) -> Result<()> {
        Ok(self.connection.busy_timeout(PATIENCE)?)
    }

    fn is_current(&self) -> bool {
        file_id(&self.path) == self.file
    }
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => rusqlite::types::Null.to_sql(parameter),
            Self::Integer(number) => number.to_sql(parameter),
            Self::Real(bits) => f64::from_bits(*bits).to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Bytes(bytes) => bytes[..].to_sql(parameter),
        }
    }
}

fn file_id(path: &Path) -> Option<u64> {
    cfg_select! {
        unix => { path.metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata)) }
        _ => { path.exists().then_some(0) }
    }
}
