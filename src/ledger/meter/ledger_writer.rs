//! The thread that gets every event onto a disk: into the ledger if that is quick, or else into its spool.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::courier::{Courier, Load};
use super::unwritten::Unwritten;
use crate::account::{Event, Key};
use crate::ledger::metrics::{Metrics, Tally};
use crate::ledger::sql::Place;
use crate::ledger::store::{Health, NumberedEvent, Spool, Vitals};
use crate::plumbing::text::counted;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Size;

const WRITE_INTERVAL: Duration = Duration::from_millis(200);
/// For another attempt after a failure, and for a look at the servers.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// How long the ledger may take before the same events are spooled too.
const LEDGER_PATIENCE: Duration = Duration::from_millis(300);
/// At exit, for each last try at the ledger. A host soon kills a server that lingers.
const LAST_PATIENCE: Duration = Duration::from_millis(1200);
/// Readers believe for a while only that a server is down, since its proxy may have been killed.
/// Dozens of proxies that start together may take this long to have their turns at the spool.
const SPOOL_PATIENCE: Duration = Duration::from_secs(20);
const REPEAT_DOWN: Duration = Duration::from_secs(30);
const REPEAT_UP: Duration = Duration::from_secs(600);

pub struct LedgerWriter {
    shared: Arc<Shared>,
    sequence: i64,
    wake: mpsc::SyncSender<()>,
    /// Dropping it ends the pause between two writes.
    running: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

struct Shared {
    writer: Key,
    unwritten: Mutex<Unwritten>,
    metrics: Arc<Metrics>,
}

struct Keeper {
    shared: Arc<Shared>,
    courier: Courier,
    spool: Option<Spool>,
    spool_limit: Size,
    said: Said,
    /// Where the latest events went.
    storage: Storage,
    /// How many lost events the log has told of.
    outage: Option<Outage>,
    losses_told: u64,
}

/// A time in which events have had no place but memory.
struct Outage {
    began: Instant,
    is_told: bool,
}

/// The vitals as last written.
struct Said {
    tallies: Vec<Tally>,
    servers: BTreeMap<String, bool>,
    when: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Storage {
    Ledger,
    Spool,
    Memory,
}

impl LedgerWriter {
    pub fn start(place: Place, spool_limit: Size, metrics: Arc<Metrics>) -> Self {
        let shared =
            Arc::new(Shared { writer: Key::random(), unwritten: Mutex::default(), metrics });
        let ((wake, woken), (running, ended)) = (mpsc::sync_channel(1), mpsc::channel());
        let keeper = Keeper {
            shared: shared.clone(),
            spool: Spool::of(&place),
            spool_limit,
            courier: Courier::start(place, shared.metrics.clone()),
            said: Said { tallies: Vec::new(), servers: BTreeMap::new(), when: Instant::now() },
            storage: Storage::Ledger,
            outage: None,
            losses_told: 0,
        };
        let thread = std::thread::spawn(move || keeper.run(&woken, &ended));
        Self { shared, sequence: 0, wake, running, thread }
    }

    pub fn append(&mut self, event: Event) {
        self.sequence += 1;
        let entry = NumberedEvent { writer: self.shared.writer, sequence: self.sequence, event };
        if !self.shared.unwritten.lock().push(entry) {
            self.shared.metrics.ledger_dropped.inc();
        }
        self.wake.try_send(()).ok();
    }

    pub fn finish(self) {
        drop((self.running, self.wake));
        self.thread.join().ok();
    }
}

impl Keeper {
    fn run(mut self, woken: &mpsc::Receiver<()>, ended: &mpsc::Receiver<()>) {
        loop {
            self.attempt(LEDGER_PATIENCE);
            woken.recv_timeout(IDLE_INTERVAL).ok();
            if ended.recv_timeout(WRITE_INTERVAL) == Err(mpsc::RecvTimeoutError::Disconnected) {
                return self.finish();
            }
        }
    }

    fn finish(mut self) {
        self.attempt(LEDGER_PATIENCE);
        if self.storage != Storage::Ledger && self.courier.is_idle_within(LAST_PATIENCE) {
            self.attempt(LAST_PATIENCE);
        }
        let left = self.shared.unwritten.lock().take().len() as u64;
        if left > 0 {
            self.shared.metrics.ledger_dropped.inc_by(left);
            self.attempt(Duration::ZERO);
        }
        if let (Storage::Spool, Some(spool)) = (self.storage, &self.spool) {
            tracing::info!("counts wait in {}, for the next proxy or report", spool.path.display());
        }
        self.tell_of_losses(|lost, told| lost > told);
        self.courier.finish();
    }

    fn attempt(&mut self, patience: Duration) {
        let vitals = self.news().map(|vitals| (self.shared.writer, vitals));
        let load = Arc::new(Load { entries: self.shared.unwritten.lock().take(), vitals });
        self.storage = match self.courier.deliver(&load, patience) {
            true => Storage::Ledger,
            false if load.is_empty() => self.storage,
            false => self.put_in_spool(&load),
        };
        if self.storage == Storage::Memory {
            let lost = self.shared.unwritten.lock().put_back(load.entries.iter().cloned());
            self.shared.metrics.ledger_dropped.inc_by(lost);
        } else {
            self.outage = None;
            self.courier.note_surfaces(&load.entries);
            if let Some((_, Vitals { tallies, servers })) = load.vitals() {
                let servers =
                    servers.iter().map(|(name, health)| (name.clone(), health.is_up)).collect();
                self.said = Said { tallies: tallies.clone(), servers, when: Instant::now() };
            }
        }
        self.tell_of_losses(|lost, told| lost > 10 * told);
    }

    fn put_in_spool(&mut self, load: &Load) -> Storage {
        let Some(spool) = &mut self.spool else { return Storage::Memory };
        let Err(error) = spool.append(&load.entries, load.vitals(), self.spool_limit) else {
            return Storage::Spool;
        };
        let outage =
            self.outage.get_or_insert_with(|| Outage { began: Instant::now(), is_told: false });
        if !outage.is_told && (!error.may_be_slow() || outage.began.elapsed() > SPOOL_PATIENCE) {
            outage.is_told = true;
            tracing::warn!(
                "cannot write the spool {}: {error}. Up to 100,000 events wait in memory, until this process exits",
                spool.path.display()
            );
        }
        Storage::Memory
    }

    fn tell_of_losses(&mut self, is_due: impl Fn(u64, u64) -> bool) {
        let lost = self.shared.metrics.ledger_dropped.get();
        if is_due(lost, self.losses_told) {
            tracing::warn!(
                "lost {} so far, which neither the ledger nor its spool could take",
                counted(lost, "event")
            );
            self.losses_told = lost;
        }
    }

    fn news(&self) -> Option<Vitals> {
        let (tallies, servers) = (self.shared.metrics.tallies(), self.shared.metrics.servers());
        let repeat = if servers.values().all(|is_up| *is_up) { REPEAT_UP } else { REPEAT_DOWN };
        let is_due = !servers.is_empty() && self.said.when.elapsed() > repeat;
        (is_due || (&tallies, &servers) != (&self.said.tallies, &self.said.servers)).then(|| {
            let at = Timestamp::now();
            Vitals {
                tallies,
                servers: servers
                    .into_iter()
                    .map(|(name, is_up)| (name, Health { is_up, at }))
                    .collect(),
            }
        })
    }
}
