//! One blocking interface over SQLite and PostgreSQL.
//!
//! Statements are written once, in what both understand. Parameters are `$1`, `$2` and so on, and
//! must first appear in that order, because that is how SQLite numbers them.

use crate::plumbing::sums::Summed;
mod password_file;
mod place;
mod postgres;
mod sqlite;
mod tls;
mod value;

pub use place::Place;
pub use value::{Column, Line, Record, Value};
pub(crate) use value::{record, values};

pub type Result<T> = std::result::Result<T, StoreError>;

/// So many are kept prepared. A query has its period and its prices in its text.
const MOST_STATEMENTS: usize = 100;

const ROWS_A_STATEMENT: usize = 16;
const STATEMENTS_AT_ONCE: usize = 200;

pub struct Schema {
    /// Tells this kind of file from another program's, and names its lock in PostgreSQL.
    pub application_id: i64,
    /// Pragmas that only an empty file takes, and those for every connection.
    pub setup: &'static str,
    pub pragmas: &'static str,
    /// The format's version is the number of these that have run. Never edit a released one.
    pub migrations: &'static [&'static str],
    pub postgres_name: &'static str,
    pub postgres_migrations: &'static [&'static str],
    /// The flag that names the place.
    pub flag: &'static str,
}

#[derive(Clone, Copy)]
pub enum Access {
    /// Of one snapshot.
    Read,
    /// Beside other writers that only add.
    Append,
    /// With no other writer.
    Exclusive,
}

/// Is given each row of a query. An error ends the query.
type Visit<'a> = &'a mut dyn FnMut(&mut [Value]) -> Result<()>;

trait Engine: Send {
    fn begin(&mut self, access: Access) -> Result<()>;
    fn run(&mut self, script: &str) -> Result<()>;
    /// Once for each list of parameters. Gives the number of rows changed.
    fn execute(&mut self, sql: &str, each: &[Vec<Value>]) -> Result<u64>;
    fn query(&mut self, sql: &str, parameters: &[Value], visit: Visit) -> Result<()>;
    fn is_current(&self) -> bool;

    /// For the rest of a transaction that reads a small part of large tables.
    fn prefer_indexes(&mut self) -> Result<()> {
        Ok(())
    }

    /// From now on, a write waits long for other writers.
    fn be_patient(&mut self) -> Result<()> {
        Ok(())
    }

    /// For a query that gives one number. 0 if it gives no row.
    fn integer(&mut self, sql: &str, parameters: &[Value]) -> Result<i64> {
        let mut number = 0;
        self.query(sql, parameters, &mut |row| {
            number = Column::read(std::mem::take(&mut row[0]))
                .ok_or_else(|| StoreError::Damaged(sql.to_owned()))?;
            Ok(())
        })?;
        Ok(number)
    }
}

pub struct Database(Box<dyn Engine>);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}{remedy}", remedy = sqlite::remedy(.0))]
    Sqlite(rusqlite::Error),
    #[error("{0}")]
    Postgres(String),
    /// An earlier error, repeated without another try.
    #[error("{0}")]
    Away(String),
    #[error("{0}; choose a writable place with {1}")]
    Io(std::io::Error, &'static str),
    #[error("it has format {0}, which is newer than this ctxtax; upgrade ctxtax")]
    TooNew(i64),
    #[error("it is another program's database; choose another file with {0}")]
    Foreign(&'static str),
    #[error(
        "it is damaged: `{0}` has a value that ctxtax never writes; restore it from a backup, or move it aside to start a new one"
    )]
    Damaged(String),
    #[error("the result is larger than all that may be held; raise results.max_size")]
    TooLarge,
    #[error("it has changed since it was read")]
    Changed,
    #[error("the spool is full; raise limits.spool")]
    SpoolIsFull,
    #[error(
        "one of the two was pruned, so old events could count twice; pass --overlap skip if they were copied before, or else --overlap add"
    )]
    Overlap,
    #[error(
        "the other ledger pushes to this one, so its events would count twice; use `ctxtax push`"
    )]
    AlreadyPushed,
}

impl StoreError {
    /// Whether another try would probably wait as long for the same.
    pub fn may_be_slow(&self) -> bool {
        match self {
            Self::Sqlite(error) => {
                error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy)
            }
            other => matches!(other, Self::Postgres(_)),
        }
    }
}

impl Schema {
    fn pending(
        &self,
        migrations: &'static [&'static str],
        version: i64,
    ) -> Result<&'static [&'static str]> {
        usize::try_from(version)
            .ok()
            .and_then(|done| migrations.get(done..))
            .ok_or(StoreError::TooNew(version))
    }
}

impl Database {
    /// Makes the file, for its owner only, if need be.
    pub fn create(place: &Place, schema: &'static Schema) -> Result<Self> {
        if let Place::File(path) = place
            && !path.exists()
        {
            crate::plumbing::files::open_private(path)
                .map_err(|error| StoreError::Io(error, schema.flag))?;
        }
        Self::open(place, schema)
    }

    /// A SQLite database that is gone once it is dropped. What outgrows its cache goes to a temporary file.
    pub fn scratch(schema: &'static Schema) -> Result<Self> {
        Self::open(&Place::File(std::path::PathBuf::new()), schema)
    }

    /// Brings the schema up to date.
    pub fn open(place: &Place, schema: &'static Schema) -> Result<Self> {
        Ok(Self(match place {
            Place::File(path) => Box::new(sqlite::Sqlite::open(path, schema)?),
            Place::Postgres(address) => Box::new(postgres::Postgres::open(address, schema)?),
        }))
    }

    /// False once the file has been deleted or replaced, or the connection has closed.
    pub fn is_current(&self) -> bool {
        self.0.is_current()
    }

    pub fn transaction<T, E: From<StoreError>>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut Self) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let outcome = self.0.begin(access).map_err(E::from).and_then(|()| work(self));
        let outcome = outcome.and_then(|value| Ok(self.run("COMMIT").map(|()| value)?));
        if outcome.is_err() {
            self.run("ROLLBACK").ok();
        }
        outcome
    }

    pub fn run(&mut self, script: &str) -> Result<()> {
        self.0.run(script)
    }

    pub fn prefer_indexes(&mut self) -> Result<()> {
        self.0.prefer_indexes()
    }

    pub fn be_patient(&mut self) -> Result<()> {
        self.0.be_patient()
    }

    pub fn execute(&mut self, sql: &str, parameters: Vec<Value>) -> Result<u64> {
        self.0.execute(sql, &[parameters])
    }

    pub fn execute_each(&mut self, sql: &str, each: &[Vec<Value>]) -> Result<u64> {
        if each.is_empty() { Ok(0) } else { self.0.execute(sql, each) }
    }

    /// Several rows go in each statement, which saves most of a server's work for each.
    pub fn insert(
        &mut self,
        table: &str,
        columns: &str,
        ending: &str,
        rows: impl Iterator<Item = Vec<Value>>,
    ) -> Result<()> {
        let width = columns.split(',').count();
        let sql = |count: usize| {
            let places = Vec::from_iter((1..=count * width).map(|number| format!("${number}")));
            let rows =
                Vec::from_iter(places.chunks(width).map(|row| format!("({})", row.join(", "))));
            format!("INSERT INTO {table} ({columns}) VALUES {} {ending}", rows.join(", "))
        };
        let mut values = rows.flatten().peekable();
        while values.peek().is_some() {
            let some =
                Vec::from_iter(values.by_ref().take(width * ROWS_A_STATEMENT * STATEMENTS_AT_ONCE));
            let (full, rest) = some.split_at(some.len() - some.len() % (width * ROWS_A_STATEMENT));
            for (values, count) in [(full, ROWS_A_STATEMENT), (rest, 1)] {
                self.execute_each(
                    &sql(count),
                    &Vec::from_iter(values.chunks(width * count).map(<[_]>::to_vec)),
                )?;
            }
        }
        Ok(())
    }

    /// The bare values of each row, for copying.
    pub fn each_row(&mut self, sql: &str, mut visit: impl FnMut(&[Value])) -> Result<()> {
        self.0.query(sql, &[], &mut |row| {
            visit(row);
            Ok(())
        })
    }

    /// Selects the columns of `R`. `from` is all that follows `FROM`.
    pub fn each<R: Record>(
        &mut self,
        from: &str,
        parameters: &[Value],
        mut visit: impl FnMut(R),
    ) -> Result<()> {
        let sql = format!("SELECT {} FROM {from}", R::COLUMNS);
        self.0.query(&sql, parameters, &mut |row| R::read(row).map(&mut visit))
    }

    pub fn all<R: Record>(&mut self, from: &str, parameters: &[Value]) -> Result<Vec<R>> {
        let mut found = Vec::new();
        self.each(from, parameters, |row| found.push(row))?;
        Ok(found)
    }

    /// `sql` selects the columns of `K`, and then the figures of `S`.
    pub fn each_line<K: Record, S: Summed>(
        &mut self,
        sql: &str,
        parameters: &[Value],
        mut visit: impl FnMut(Line<K, S>) -> Result<()>,
    ) -> Result<()> {
        self.0.query(sql, parameters, &mut |row| visit(Line::read(row)?))
    }

    pub fn lines<K: Record, S: Summed>(
        &mut self,
        sql: &str,
        parameters: &[Value],
    ) -> Result<Vec<Line<K, S>>> {
        let mut found = Vec::new();
        self.each_line(sql, parameters, |line| {
            found.push(line);
            Ok(())
        })?;
        Ok(found)
    }

    pub fn integer(&mut self, sql: &str, parameters: &[Value]) -> Result<i64> {
        self.0.integer(sql, parameters)
    }
}
