//! The thread that writes the ledger, and rides out its failures.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::metrics::Metrics;
use crate::store::{Entry, Ledger, StoreError};
use crate::tax::{Event, Key};

const WRITE_INTERVAL: Duration = Duration::from_millis(200);
/// Calls kept in memory while the ledger is unavailable, at about 250 bytes each.
const MAX_UNWRITTEN: usize = 100_000;
const MAX_HELD: usize = 10_000;
/// At exit, another process may be in the middle of its own last write.
const FINAL_ATTEMPTS: usize = 2;

pub struct LedgerWriter {
    shared: Arc<Shared>,
    writer: Key,
    sequence: i64,
    wake: mpsc::SyncSender<()>,
    thread: JoinHandle<()>,
}

struct Shared {
    path: PathBuf,
    unwritten: Mutex<Vec<Entry>>,
    metrics: Arc<Metrics>,
}

impl LedgerWriter {
    pub fn start(path: PathBuf, metrics: Arc<Metrics>) -> Self {
        let shared = Arc::new(Shared { path, unwritten: Mutex::default(), metrics });
        let (wake, woken) = mpsc::sync_channel(1);
        let thread = std::thread::spawn({
            let shared = shared.clone();
            move || shared.run(&woken)
        });
        Self { shared, writer: Key::random(), sequence: 0, wake, thread }
    }

    pub fn append(&mut self, event: Event) {
        let mut unwritten = self.shared.unwritten.lock();
        if unwritten.len() >= MAX_UNWRITTEN {
            return self.shared.metrics.ledger_dropped.inc();
        }
        self.sequence += 1;
        unwritten.push(Entry { writer: self.writer, sequence: self.sequence, event });
        self.wake.try_send(()).ok();
    }

    pub fn finish(self) {
        drop(self.wake);
        self.thread.join().ok();
    }
}

impl Shared {
    fn run(&self, woken: &mpsc::Receiver<()>) {
        let (mut ledger, mut held, mut has_warned) = (None, IndexMap::new(), false);
        let mut attempt = || {
            let outcome = self.write(&mut ledger, &mut held);
            self.metrics.ledger_up.set(outcome.is_ok().into());
            if let Err(error) = &outcome
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(
                    "cannot write the ledger {}: {error}. Calls are still forwarded; up to {MAX_UNWRITTEN} counts wait in memory until exit",
                    self.path.display()
                );
            }
            outcome.is_ok()
        };
        let mut is_written = attempt();
        loop {
            let wait = if is_written { Duration::MAX } else { 5 * WRITE_INTERVAL };
            if woken.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Disconnected) {
                break;
            }
            std::thread::sleep(WRITE_INTERVAL);
            is_written = attempt();
        }
        (0..FINAL_ATTEMPTS).any(|_| attempt());
    }

    /// After a failure the file is opened afresh, in case someone has replaced it. A new file
    /// needs `held`, the surface that each host holds, or its turns would seem free.
    fn write(
        &self,
        ledger: &mut Option<Ledger>,
        held: &mut IndexMap<Key, Entry>,
    ) -> Result<(), StoreError> {
        let kept_open = ledger.take().filter(|open| open.is_still_at(&self.path));
        let mut entries: Vec<_> = held.values().filter(|_| kept_open.is_none()).cloned().collect();
        let repeated = entries.len();
        let mut open = kept_open.map_or_else(|| Ledger::create(&self.path), Ok)?;
        entries.extend_from_slice(&self.unwritten.lock());
        if !entries.is_empty() {
            open.append(&entries)?;
            self.unwritten.lock().drain(..entries.len() - repeated);
        }
        for entry in entries {
            match &entry.event {
                Event::Served { served, .. } if served.surface.is_none() => {
                    drop(held.swap_remove(&served.source))
                }
                Event::Served { served, .. } if held.len() < MAX_HELD => {
                    drop(held.insert(served.source, entry))
                }
                _ => {}
            }
        }
        *ledger = Some(open);
        Ok(())
    }
}
