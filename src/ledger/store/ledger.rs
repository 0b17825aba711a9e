//! Finding and opening the ledger.

use super::surfaces::SharedSurfaces;
use super::upgrade;
use crate::ledger::sql::{Database, Place, Result, Schema};
use crate::plumbing::files;

const MIGRATIONS: &[&str] = &[
    include_str!("migrations/0001_usage.sql"),
    include_str!("migrations/0002_modes.sql"),
    include_str!("migrations/0003_observed.sql"),
    include_str!("migrations/0004_summaries.sql"),
    include_str!("migrations/0005_plans.sql"),
    include_str!("migrations/0006_fleet.sql"),
    include_str!("migrations/0007_readers.sql"),
    concat!(
        include_str!("migrations/0008_parts.sql"),
        include_str!("migrations/0008_settled.sql"),
        include_str!("migrations/0008_views.sql")
    ),
];
const SCHEMA: Schema = Schema {
    // "ctxt"
    application_id: 0x6374_7874,
    setup: "",
    pragmas: "",
    migrations: MIGRATIONS,
    postgres_name: "ctxtax",
    postgres_migrations: MIGRATIONS,
    flag: "--ledger",
};

/// Every method blocks, and must not be called from an async task.
pub struct Ledger {
    pub(super) database: Database,
    place: Place,
    pub(super) surfaces: SharedSurfaces,
}

impl Ledger {
    /// The place named by `--ledger`, or the default one.
    pub fn locate(named: Option<&str>) -> anyhow::Result<Place> {
        match named.filter(|named| !named.is_empty()) {
            Some(named) => Place::parse(named).map_err(|error| error.context("the ledger")),
            None => Ok(Place::File(files::data_dir()?.join("ledger.sqlite"))),
        }
    }

    /// Opens the ledger for writing, making it if need be.
    pub fn create(place: &Place) -> Result<Self> {
        Self::over(Database::create(place, &SCHEMA)?, place)
    }

    pub fn open(place: &Place) -> Result<Self> {
        Self::over(Database::open(place, &SCHEMA)?, place)
    }

    /// For a command, which has no spool to turn to when another writes.
    pub fn patient(mut self) -> Result<Self> {
        self.database.be_patient().map(|()| self)
    }

    fn over(mut database: Database, place: &Place) -> Result<Self> {
        upgrade::convert(&mut database, place)?;
        Ok(Self { database, place: place.clone(), surfaces: SharedSurfaces::default() })
    }

    /// After an error, which may have closed the connection.
    pub fn reconnect(&mut self) -> Result<()> {
        if !self.is_current() {
            *self = Self::open(&self.place)?;
        }
        Ok(())
    }

    /// False once the file has been deleted or replaced, or the connection has closed.
    pub fn is_current(&self) -> bool {
        self.database.is_current()
    }
}
