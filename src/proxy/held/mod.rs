//! Held results. They are content, so they have a file or a schema of their own, apart from the ledger.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::account::Key;
use crate::ledger::sql::{Access, Database, Place, Result, Schema, StoreError, record, values};
use crate::mcp::protocol::Json;
use crate::plumbing::files;
use crate::plumbing::time::Timestamp;
use crate::settings::config::ResultSettings;

const SCHEMA: Schema = Schema {
    // "ctxh"
    application_id: 0x6374_7868,
    setup: "PRAGMA auto_vacuum = FULL",
    pragmas: "PRAGMA secure_delete = FAST",
    migrations: &[include_str!("0001.sql")],
    postgres_name: "ctxtax_held",
    postgres_migrations: &[include_str!("0001.postgres.sql")],
    flag: "--held",
};
const POSTGRES_CONNECTIONS: usize = 4;
/// Between two looks at a database that has failed.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// Every method blocks.
pub struct HeldStore {
    pub settings: ResultSettings,
    /// The error is why there is no default one.
    place: std::result::Result<Place, String>,
    /// One for each connection that is not in use, opened when it is first needed.
    idle: Mutex<Vec<Option<Database>>>,
    returned: Condvar,
    outage: Arc<Outage>,
}

/// Why the database cannot be used. While it is set, calls fail at once and only a probe waits.
type Outage = Mutex<Option<String>>;

pub struct HeldResult {
    pub result: Json,
    /// That of its tool, which queries obey too.
    pub budget: u64,
}

impl HeldStore {
    /// Unless the settings name a place, it is beside a ledger in PostgreSQL, or else in the user's folder.
    pub fn new(settings: ResultSettings, ledger: Option<&Place>) -> anyhow::Result<Self> {
        let place = match (&settings.store, ledger) {
            (Some(named), _) => Ok(Place::parse(named)?),
            (None, Some(shared @ Place::Postgres(_))) => Ok(shared.clone()),
            (None, _) => files::data_dir()
                .map(|folder| Place::File(folder.join("held.sqlite")))
                .map_err(|error| error.to_string()),
        };
        let connections =
            if matches!(place, Ok(Place::Postgres(_))) { POSTGRES_CONNECTIONS } else { 1 };
        let idle = Mutex::new((0..connections).map(|_| None).collect());
        Ok(Self { settings, place, idle, returned: Condvar::new(), outage: Arc::default() })
    }

    pub fn place(&self) -> Result<&Place> {
        self.place
            .as_ref()
            .map_err(|error| StoreError::Io(std::io::Error::other(error.clone()), SCHEMA.flag))
    }

    /// Makes room by removing the results that are nearest to their expiry.
    pub fn put(&self, handle: &str, caller: Key, held: &HeldResult) -> Result<()> {
        let bytes = held.result.byte_len();
        let room = self.settings.max_size.0.checked_sub(bytes).ok_or(StoreError::TooLarge)?;
        self.transaction(|database| {
            remove_expired(database)?;
            let evict = "DELETE FROM held WHERE (SELECT bytes FROM held_total) > $1
                         AND handle = (SELECT handle FROM held ORDER BY expires LIMIT 1)";
            while database.execute(evict, values![room as u64])? > 0 {}
            let expires = Timestamp::now().plus(self.settings.keep_for.0);
            let row = values![
                handle,
                caller,
                expires,
                held.budget,
                bytes as u64,
                held.result.clone().into_bytes()
            ];
            database.execute("INSERT INTO held VALUES ($1, $2, $3, $4, $5, $6)", row).map(drop)
        })
    }

    /// Another caller's result is as absent as an expired one.
    pub fn get(&self, handle: &str, caller: Key) -> Result<Option<HeldResult>> {
        record!(HeldRow { result: bytes::Bytes, budget: u64 });
        let from = "held WHERE handle = $1 AND caller = $2 AND expires > $3";
        let mut found = self.with_database(|database| {
            database.all(from, &values![handle, caller, Timestamp::now()])
        })?;
        Ok(found.pop().and_then(|HeldRow { result, budget }| {
            Some(HeldResult { result: Json::parse(result).ok()?, budget })
        }))
    }

    /// Removes what has expired, without making a file that is not there.
    pub fn sweep(&self) -> Result<()> {
        let place = self.place()?;
        if !place.is_missing()
            && self.transaction(remove_expired)? > 0
            && matches!(place, Place::File(_))
        {
            // The log still has the content.
            self.with_database(|database| {
                database.each_row("PRAGMA wal_checkpoint(TRUNCATE)", |_| {})
            })?;
        }
        Ok(())
    }

    /// For any command, since no proxy may run again for a long time.
    pub fn sweep_users_own() {
        let mut settings = ResultSettings::default();
        settings.store = std::env::var("CTXTAX_HELD")
            .ok()
            .filter(|named| !named.is_empty() && !named.contains("://"));
        let swept = Self::new(settings, None).and_then(|store| Ok(store.sweep()?));
        if let Err(error) = swept {
            tracing::debug!("cannot remove expired results: {error}");
        }
    }

    fn transaction<T>(&self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        self.with_database(|database| database.transaction(Access::Append, work))
    }

    /// After a failure the database is opened afresh, in case someone has replaced it.
    fn with_database<T>(&self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let (place, mut idle) = (self.place()?, self.idle.lock());
        self.returned.wait_while(&mut idle, |idle| idle.is_empty());
        if let Some(reason) = self.outage.lock().clone() {
            self.returned.notify_one();
            return Err(StoreError::Away(reason));
        }
        let kept = idle.pop().flatten().filter(Database::is_current);
        drop(idle);
        let opened = kept.map_or_else(|| Database::create(place, &SCHEMA), Ok);
        let (outcome, database) =
            match opened.and_then(|mut database| Ok((work(&mut database)?, database))) {
                Ok((value, database)) => (Ok(value), Some(database)),
                Err(error) => (Err(error), None),
            };
        if let Some(error) = outcome.as_ref().err().filter(|error| error.may_be_slow())
            && self.outage.lock().replace(error.to_string()).is_none()
        {
            let (place, outage) = (place.clone(), Arc::downgrade(&self.outage));
            std::thread::spawn(move || probe(&place, &outage));
        }
        self.idle.lock().push(database);
        self.returned.notify_one();
        outcome
    }
}

/// Ends the outage once the database can be written.
fn probe(place: &Place, outage: &Weak<Outage>) {
    while let Some(outage) = outage.upgrade() {
        let tried = Database::create(place, &SCHEMA)
            .and_then(|mut it| it.transaction(Access::Append, remove_expired));
        if !tried.is_err_and(|error| error.may_be_slow()) {
            *outage.lock() = None;
            return;
        }
        std::thread::sleep(PROBE_INTERVAL);
    }
}

/// It first takes the row of the total, so that replicas do their writing one after another.
fn remove_expired(database: &mut Database) -> Result<u64> {
    database.execute("UPDATE held_total SET bytes = bytes", Vec::new())?;
    database.execute("DELETE FROM held WHERE expires <= $1", values![Timestamp::now()])
}
