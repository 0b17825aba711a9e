//! Where events wait while a ledger is slow, locked, full or away: a SQLite ledger, shared by this
//! machine's proxies.

use std::path::{Path, PathBuf};

use super::rows::{CallRow, ObservedRow};
use super::tables::{self, EVENTS, Rows, Stored};
use super::{Ledger, NumberedEvent, Vitals};
use crate::account::Key;
use crate::ledger::sql::{Access, Database, Place, Result, StoreError};
use crate::plumbing::{files, ids};
use crate::settings::config::Size;

/// Less the page that each empty table and index has.
const BYTES_IN_USE: &str = "SELECT (page_count - freelist_count - (SELECT count(*) FROM sqlite_schema)) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
/// From each table of events, so that neither database is locked for long.
const MOVED_AT_ONCE: usize = 5000;
/// Every process knows a scratch ledger by this name, and so finds its spool beside it.
pub(super) const SCRATCH_LEDGER: &str = "ctxtax-scratch.sqlite";

pub struct Spool {
    pub path: PathBuf,
    open: Option<Ledger>,
}

/// One step of emptying a spool.
#[derive(Default)]
struct Portion {
    events: Rows,
    /// All that events may refer to. It stays in the spool until the last of them has gone.
    rest: Rows,
    is_last: bool,
}

fn folder() -> Option<PathBuf> {
    Some(files::data_dir().ok()?.join("spool"))
}

impl Spool {
    /// `None` for a user without a data folder.
    pub fn of(ledger: &Place) -> Option<Self> {
        let name = match ledger {
            Place::File(path) if path.ends_with(SCRATCH_LEDGER) => {
                return Some(Self { path: path.with_extension("spool"), open: None });
            }
            // Every spelling of a path gives the same, even before the file exists.
            Place::File(path) => {
                let real = |part: &Path| {
                    Some(PathBuf::from_iter(
                        part.canonicalize().ok()?.iter().chain(path.strip_prefix(part).ok()?),
                    ))
                };
                path.ancestors().find_map(real)?.display().to_string()
            }
            Place::Postgres(_) => ledger.to_string(),
        };
        let path = folder()?.join(format!("{}.sqlite", &ids::digest(name)[..16]));
        Some(Self { path, open: None })
    }

    /// The spools of all the ledgers that this machine has written to.
    pub fn files() -> Vec<PathBuf> {
        let entries = folder().and_then(|it| it.read_dir().ok()).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path());
        paths.filter(|path| path.extension().is_some_and(|it| it == "sqlite")).collect()
    }

    fn ledger(&mut self) -> Result<&mut Ledger> {
        let kept = self.open.take().filter(Ledger::is_current);
        Ok(self
            .open
            .insert(kept.map_or_else(|| Ledger::create(&Place::File(self.path.clone())), Ok)?))
    }

    /// A full one still takes the vitals, since they say how many events were lost.
    pub fn append(
        &mut self,
        entries: &[NumberedEvent],
        vitals: Option<(Key, &Vitals)>,
        limit: Size,
    ) -> Result<()> {
        let ledger = self.ledger()?;
        if !entries.is_empty() && ledger.database.integer(BYTES_IN_USE, &[])? > limit.0 as i64 {
            ledger.append(&[], vitals)?;
            return Err(StoreError::SpoolIsFull);
        }
        ledger.append(entries, vitals)
    }

    /// Gives the number of events moved. Dying halfway leaves some in both, and they arrive once.
    pub fn drain_into(&mut self, ledger: &mut Ledger) -> Result<u64> {
        let mut moved = 0;
        while self.path.exists() {
            // The spool is not locked while the ledger is written, as that may stall.
            let spool = &mut self.ledger()?.database;
            let Portion { events, rest, is_last } =
                spool.transaction(Access::Read, Portion::read)?;
            if events.is_empty() && rest.is_empty() {
                break;
            }
            moved += events.count(CallRow::TABLE) + events.count(ObservedRow::TABLE);
            let all = rest.with(&events);
            ledger.database.transaction(Access::Append, |ledger| all.clone().write(ledger))?;
            spool.transaction(Access::Append, |spool| {
                if is_last { all } else { events }.delete(spool)
            })?;
            if is_last {
                break;
            }
        }
        Ok(moved as u64)
    }
}

impl Portion {
    fn read(spool: &mut Database) -> Result<Self> {
        let mut portion = Self::default();
        for &table in tables::ALL {
            match EVENTS.contains(&table) {
                true => portion.events.read(table, &format!("LIMIT {MOVED_AT_ONCE}"), spool)?,
                false => portion.rest.read(table, "", spool)?,
            }
        }
        portion.is_last = EVENTS.iter().all(|table| portion.events.count(table) < MOVED_AT_ONCE);
        Ok(portion)
    }
}

impl Ledger {
    /// For a reader: takes in what waits in this machine's spool, or warns that it is missing.
    pub fn open_with_spooled(place: &Place) -> Result<Self> {
        let mut ledger = Self::open(place)?;
        if let Some(mut spool) = Spool::of(place)
            && let Err(error) = spool.drain_into(&mut ledger)
        {
            tracing::warn!(
                "the events that wait in {} are left out: {error}",
                spool.path.display()
            );
            return Self::open(place);
        }
        Ok(ledger)
    }
}
