//! The thread that turns captured round trips into observed turns.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::background::Background;
use super::booking::{Booking, TapSettings};
use super::round_trip::RoundTrip;
use crate::account::{Event, Key};
use crate::ledger::meter::LedgerWriter;
use crate::ledger::sql::Place;
use crate::plumbing::text;
use crate::settings::config::Limits;

/// Bytes waiting to be counted. A request beyond this is forwarded and not booked.
const LARGEST_BACKLOG: usize = 256 << 20;
/// At exit, for replies whose host has gone to be noticed.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Observer {
    work: mpsc::Sender<ObserverWork>,
    backlog: Arc<AtomicUsize>,
    pub(super) in_flight: TaskTracker,
}

enum ObserverWork {
    RoundTrip(Box<RoundTrip>),
    Finish(oneshot::Sender<Vec<Key>>),
}

impl Observer {
    pub fn start(ledger: Place, settings: TapSettings) -> Arc<Self> {
        let ((work, queue), backlog) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        let observer =
            Arc::new(Self { work, backlog: backlog.clone(), in_flight: TaskTracker::new() });
        let mut booking = Booking::new(settings);
        std::thread::spawn(move || {
            let (mut writer, mut sources) = (
                LedgerWriter::start(ledger, Limits::default().spool, Arc::default()),
                indexmap::IndexSet::new(),
            );
            let mut background = Background::default();
            for work in queue {
                let (due, done) = match work {
                    ObserverWork::RoundTrip(round_trip) => {
                        backlog.fetch_sub(round_trip.bytes(), Ordering::Relaxed);
                        (background.take_in(*round_trip), None)
                    }
                    ObserverWork::Finish(done) => (background.give_up(), Some(done)),
                };
                sources.extend(due.iter().filter_map(|it| book(it, &mut booking, &mut writer)));
                if let Some(done) = done {
                    writer.finish();
                    return drop(done.send(sources.into_iter().collect()));
                }
            }
        });
        observer
    }

    pub(super) fn submit(&self, round_trip: RoundTrip) {
        if self.backlog.fetch_add(round_trip.bytes(), Ordering::Relaxed) > LARGEST_BACKLOG {
            self.backlog.fetch_sub(round_trip.bytes(), Ordering::Relaxed);
            return tracing::warn!(
                "a request was forwarded but not booked: counting is 256 MiB behind"
            );
        }
        self.work.send(ObserverWork::RoundTrip(Box::new(round_trip))).ok();
    }

    /// Books what is left, and gives the sources that it has booked under.
    pub async fn finish(&self) -> Vec<Key> {
        self.in_flight.close();
        tokio::time::timeout(PATIENCE, self.in_flight.wait()).await.ok();
        let (done, sources) = oneshot::channel();
        self.work.send(ObserverWork::Finish(done)).ok();
        sources.await.unwrap_or_default()
    }
}

/// Gives the source that it was booked under.
fn book(round_trip: &RoundTrip, booking: &mut Booking, writer: &mut LedgerWriter) -> Option<Key> {
    let (source, turns) = booking
        .observe(round_trip)
        .inspect_err(|why| {
            tracing::warn!("a request was forwarded but not booked: {}", text::printable(why))
        })
        .ok()?;
    let source = Arc::new(source);
    for (conversation, turn) in turns {
        writer.append(Event::Observed {
            source: source.clone(),
            conversation,
            turn: Box::new(turn),
        });
    }
    Some(source.key)
}

impl RoundTrip {
    fn bytes(&self) -> usize {
        self.request.length + self.reply.length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_wait_until_they_have_256_mib() {
        let (work, queue) = mpsc::channel();
        let observer = Observer { work, backlog: Arc::default(), in_flight: TaskTracker::new() };
        for (length, is_taken) in [(LARGEST_BACKLOG, true), (1, true), (1, false)] {
            let mut round_trip = RoundTrip::of("/messages", "", Default::default());
            round_trip.request.length = length;
            observer.submit(round_trip);
            assert_eq!(queue.try_recv().is_ok(), is_taken);
        }
    }
}
