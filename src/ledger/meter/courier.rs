//! The thread that talks to the ledger. It alone waits when the ledger is locked, stalled or away.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::account::{Event, Key};
use crate::ledger::metrics::Metrics;
use crate::ledger::sql::{Place, StoreError};
use crate::ledger::store::{Ledger, NumberedEvent, Spool, Vitals};

const MAX_LISTED: usize = 10_000;

/// What is written in one transaction. Writing it twice changes nothing.
#[derive(Default)]
pub(super) struct Load {
    pub entries: Vec<NumberedEvent>,
    pub vitals: Option<(Key, Vitals)>,
}

pub(super) struct Courier {
    loads: mpsc::Sender<Arc<Load>>,
    /// Whether each load was written.
    receipts: mpsc::Receiver<bool>,
    /// The last load has no receipt yet.
    is_busy: bool,
    listed: LastLists,
    /// Hosts that have gone. Their lists are needed until their last events have left the spool.
    gone: Vec<Key>,
    thread: JoinHandle<Option<()>>,
}

/// The surface that each host was last listed. A new file needs them, or its turns would seem free.
type LastLists = Arc<Mutex<IndexMap<Key, NumberedEvent>>>;

struct Writing {
    place: Place,
    ledger: Option<Ledger>,
    spool: Option<Spool>,
    listed: LastLists,
    metrics: Arc<Metrics>,
    failures_in_a_row: u64,
    has_warned: bool,
}

impl Load {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.vitals.is_none()
    }

    pub(super) fn vitals(&self) -> Option<(Key, &Vitals)> {
        self.vitals.as_ref().map(|(writer, vitals)| (*writer, vitals))
    }
}

impl Courier {
    pub(super) fn start(place: Place, metrics: Arc<Metrics>) -> Self {
        let ((loads, waiting), (receipt, receipts)) =
            (mpsc::channel::<Arc<Load>>(), mpsc::channel());
        let (spool, listed) = (Spool::of(&place), LastLists::default());
        let mut writing = Writing {
            place,
            ledger: None,
            spool,
            listed: listed.clone(),
            metrics,
            failures_in_a_row: 0,
            has_warned: false,
        };
        let thread = std::thread::spawn(move || {
            waiting.into_iter().try_for_each(|load| receipt.send(writing.attempt(&load))).ok()
        });
        Self { loads, receipts, is_busy: false, listed, gone: Vec::new(), thread }
    }

    /// Whether the load was written in time. Each delivery also empties the spool.
    pub(super) fn deliver(&mut self, load: &Arc<Load>, patience: Duration) -> bool {
        if !self.is_idle_within(Duration::ZERO) {
            return false;
        }
        self.loads.send(load.clone()).ok();
        let receipt = self.receipts.recv_timeout(patience);
        self.is_busy = receipt.is_err();
        let is_written = receipt == Ok(true);
        if is_written {
            let mut listed = self.listed.lock();
            self.gone.drain(..).for_each(|host| drop(listed.swap_remove(&host)));
        }
        is_written
    }

    pub(super) fn is_idle_within(&mut self, patience: Duration) -> bool {
        self.is_busy = self.is_busy && self.receipts.recv_timeout(patience).is_err();
        !self.is_busy
    }

    /// Closes the ledger, which folds a file's log into it. A stalled write is not waited for.
    pub(super) fn finish(mut self) {
        if self.is_idle_within(Duration::ZERO) {
            drop(self.loads);
            self.thread.join().ok();
        }
    }

    /// For entries that are safe, in the ledger or in the spool.
    pub(super) fn note_surfaces(&mut self, entries: &[NumberedEvent]) {
        let mut listed = self.listed.lock();
        for entry in entries {
            let Event::Served { served, .. } = &entry.event else { continue };
            if served.surface.is_none() {
                self.gone.extend(Some(served.source).filter(|it| listed.contains_key(it)));
            } else if listed.len() < MAX_LISTED {
                listed.insert(served.source, entry.clone());
            }
        }
    }
}

impl Writing {
    /// It warns once for each outage.
    fn attempt(&mut self, load: &Load) -> bool {
        let outcome = self.write(load);
        self.metrics.ledger_up.set(outcome.is_ok().into());
        self.failures_in_a_row = if outcome.is_ok() { 0 } else { self.failures_in_a_row + 1 };
        match (&outcome, self.has_warned) {
            // Dozens of proxies that start together take turns at a file.
            (Err(StoreError::Sqlite(_)), _)
                if self.failures_in_a_row < 3
                    && outcome.as_ref().is_err_and(StoreError::may_be_slow) => {}
            (Err(error), false) => {
                self.has_warned = true;
                let waiting = self
                    .spool
                    .as_ref()
                    .map_or("memory".to_owned(), |it| it.path.display().to_string());
                tracing::warn!(
                    "cannot write the ledger {}: {error}. Calls are still forwarded; counts wait in {waiting}",
                    self.place
                );
            }
            (Ok(()), true) => {
                self.has_warned = false;
                tracing::info!("the ledger is being written again");
            }
            _ => {}
        }
        outcome.is_ok()
    }

    /// After a failure the ledger is opened afresh, in case someone has replaced it.
    fn write(&mut self, load: &Load) -> Result<(), StoreError> {
        let mut ledger = match self.ledger.take().filter(Ledger::is_current) {
            Some(open) => open,
            None => {
                let mut opened = Ledger::create(&self.place)?;
                let listed = Vec::from_iter(self.listed.lock().values().cloned());
                if !listed.is_empty() {
                    opened.append(&listed, None)?;
                }
                opened
            }
        };
        if !load.is_empty() {
            ledger.append(&load.entries, load.vitals())?;
        } else if self.failures_in_a_row > 0 {
            ledger.try_writing()?;
        }
        match self.spool.as_mut().map(|spool| spool.drain_into(&mut ledger)) {
            Some(Ok(moved)) if moved > 0 => {
                tracing::debug!("moved {moved} events from the spool to the ledger")
            }
            Some(Err(error)) => tracing::debug!("cannot empty the spool yet: {error}"),
            _ => {}
        }
        self.ledger = Some(ledger);
        Ok(())
    }
}
