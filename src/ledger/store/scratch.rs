//! [`ScratchLedger`]: the ledger of one run of the demo or a benchmark.

use std::path::Path;

use super::Ledger;
use super::spool::{SCRATCH_LEDGER, Spool};
use crate::ledger::sql::{Place, Result};

/// It is thrown away with its folder. Its spool is there too, so nothing stays in the user's folders.
#[derive(Clone)]
pub struct ScratchLedger(Place);

impl ScratchLedger {
    pub fn create(folder: &Path) -> Result<Self> {
        let place = Place::File(folder.join(SCRATCH_LEDGER));
        Ledger::create(&place).map(|_| Self(place))
    }

    pub fn place(&self) -> &Place {
        &self.0
    }

    /// With all that waits in the spool, since no later reader would find it.
    pub fn open(&self) -> Result<Ledger> {
        let mut ledger = Ledger::open(&self.0)?.patient()?;
        Spool::of(&self.0).map(|mut spool| spool.drain_into(&mut ledger)).transpose()?;
        Ok(ledger)
    }
}
