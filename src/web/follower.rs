//! Following the ledger, however many pages and scrapers ask.
//!
//! A thread reads it, and only when someone has asked. It reads again only the books that have
//! changed. While it reads a large ledger, views get the snapshot before.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use parking_lot::{Condvar, Mutex};

use super::snapshot::{Contents, Outlook, Snapshot};
use crate::ledger::sql::Place;
use crate::ledger::store::{Book, Ledger};
use crate::plumbing::time::Timestamp;
use crate::query::{Account, ConversationReport, keep_latest};

/// For each team and host, so many conversations are kept turn by turn, for the advice and the Meter.
pub(super) const LATEST: usize = 100;
/// A snapshot is reused for this many times as long as it took, so reading never fills a core.
const REST: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST_IF_LARGE: Duration = Duration::from_secs(10);
/// With fewer turns, a view waits for a fresh snapshot, but no longer than this.
const LARGE: u64 = 200_000;
const PATIENCE: Duration = Duration::from_secs(10);
/// A prune, or a call that comes late from a spool, changes a book without a push. So each is read
/// again after a while, a few at a time.
const BOOK_BELIEVED: Duration = Duration::from_secs(10 * 60);
const OLD_BOOKS_AT_ONCE: usize = 20;
/// A proxy repeats what it knows of a server. Silence means that the proxy has gone.
const DOWN_BELIEVED: Duration = Duration::from_secs(120);
const UP_BELIEVED: Duration = Duration::from_secs(30 * 60);

pub(super) struct Follower {
    reader: Mutex<Reader>,
    state: Mutex<State>,
    has_read: Condvar,
}

#[derive(Default)]
struct State {
    last: Option<Result<Arc<Snapshot>, String>>,
    stands_until: Option<Instant>,
    is_reading: bool,
}

struct Reader {
    place: Place,
    outlook: Outlook,
    open: Option<Ledger>,
    tokenizer: String,
    books: HashMap<Book, ReadBook>,
}

struct ReadBook {
    account: Arc<Account>,
    latest: Vec<Arc<ConversationReport>>,
    /// Of its last push that had news, and of its last call.
    last_change: Timestamp,
    last_call: Option<Timestamp>,
    read_at: Instant,
}

impl Follower {
    pub(super) fn new(place: Place, outlook: Outlook) -> Arc<Self> {
        let reader =
            Reader { place, outlook, open: None, tokenizer: String::new(), books: HashMap::new() };
        Arc::new(Self {
            reader: Mutex::new(reader),
            state: Mutex::default(),
            has_read: Condvar::new(),
        })
    }

    pub(super) fn latest(self: &Arc<Self>) -> Result<Arc<Snapshot>> {
        let mut state = self.state.lock();
        if !state.is_reading && state.stands_until.is_none_or(|until| until <= Instant::now()) {
            state.is_reading = true;
            let (follower, before) = (self.clone(), state.last.clone().and_then(Result::ok));
            std::thread::spawn(move || follower.read(before));
        }
        let is_large = matches!(&state.last, Some(Ok(last)) if last.whole.turns >= LARGE);
        if !is_large {
            self.has_read.wait_while_for(&mut state, |it| it.is_reading, PATIENCE);
        }
        let last = state
            .last
            .clone()
            .context("the ledger is still being read; this takes a while the first time")?;
        last.map_err(|reason| anyhow!(reason))
    }

    fn read(&self, before: Option<Arc<Snapshot>>) {
        let (started, mut reader) = (Instant::now(), self.reader.lock());
        let read = || {
            let snapshot =
                reader.read().with_context(|| format!("cannot read the ledger {}", reader.place));
            let snapshot = snapshot.map_err(|error| format!("{error:#}"))?;
            before
                .iter()
                .flat_map(|it| it.teams_asked_for())
                .for_each(|team| drop(snapshot.report(Some(&team))));
            Ok(Arc::new(snapshot))
        };
        // Otherwise the page would show old figures for ever, and not say so.
        let read = std::panic::catch_unwind(std::panic::AssertUnwindSafe(read));
        let read = read.unwrap_or_else(|_| {
            Err("reading the ledger failed; see the dashboard's log".to_owned())
        });
        let is_large = read.as_ref().is_ok_and(|it| it.whole.turns >= LARGE);
        let rest = (started.elapsed() * REST).min(if is_large {
            LONGEST_REST_IF_LARGE
        } else {
            LONGEST_REST
        });
        *self.state.lock() = State {
            last: Some(read),
            stands_until: Some(Instant::now() + rest),
            is_reading: false,
        };
        self.has_read.notify_all();
    }
}

impl Reader {
    fn read(&mut self) -> Result<Snapshot> {
        let now = Timestamp::now();
        if self.place.is_missing() {
            return Ok(Snapshot::new(now, Contents::default(), self.outlook.clone()));
        }
        let mut ledger = self
            .open
            .take()
            .filter(Ledger::is_current)
            .map_or_else(|| Ledger::open(&self.place), Ok)?;
        let tokenizer = self.outlook.selection.tokenizer_in(&mut ledger)?;
        if std::mem::replace(&mut self.tokenizer, tokenizer) != self.tokenizer {
            self.books.clear();
        }
        let pushers = ledger.pushers()?;
        let changes: Vec<_> = pushers.iter().map(|it| (it.book, it.last_change)).collect();
        self.read_books(&mut ledger, &changes)?;
        let mut vitals = ledger.vitals()?;
        vitals.servers.retain(|_, health| {
            health.at.plus(if health.is_up { UP_BELIEVED } else { DOWN_BELIEVED }) > now
        });
        let in_order = pushers.iter().map(|it| it.book).chain([Book::DIRECT]);
        let contents = Contents {
            accounts: in_order.map(|book| self.books[&book].account.clone()).collect(),
            latest: self.latest_conversations(),
            arms: ledger.trial_arms()?,
            lost_events: ledger.lost_events()?,
            unread_logs: ledger.unread_logs()?,
            pushers,
            vitals,
        };
        let mut outlook = self.outlook.clone();
        outlook.selection.tokenizer = self.tokenizer.parse().ok();
        let snapshot = Snapshot::new(now, contents, outlook);
        // Counters must stay in one vocabulary.
        if snapshot.whole.turns > 0 {
            self.outlook = snapshot.outlook.clone();
        }
        self.open = Some(ledger);
        Ok(snapshot)
    }

    /// `changes` has each pusher's book, and when a push last changed it.
    fn read_books(&mut self, ledger: &mut Ledger, changes: &[(Book, Timestamp)]) -> Result<()> {
        let last_calls = match changes {
            [] => HashMap::new(),
            _ => ledger.last_calls(Timestamp::now().minus(BOOK_BELIEVED))?,
        };
        let mut old: Vec<_> =
            self.books.iter().filter(|(_, it)| it.read_at.elapsed() > BOOK_BELIEVED).collect();
        old.sort_by_key(|(_, it)| it.read_at);
        let old: HashSet<_> =
            old.into_iter().take(OLD_BOOKS_AT_ONCE).map(|(book, _)| *book).collect();
        for &(book, last_change) in changes.iter().chain(&[(Book::DIRECT, Timestamp::default())]) {
            let last_call = last_calls.get(&book).copied();
            let stands =
                |known: &ReadBook| known.last_change == last_change && known.last_call >= last_call;
            if book == Book::DIRECT
                || old.contains(&book)
                || !self.books.get(&book).is_some_and(stands)
            {
                let mut account = Account::of_book(
                    Account::summarise,
                    ledger,
                    book,
                    &self.tokenizer,
                    &self.outlook.selection,
                )?;
                let latest = account.take_listed();
                self.books.insert(
                    book,
                    ReadBook {
                        account: Arc::new(account),
                        latest,
                        last_change,
                        last_call,
                        read_at: Instant::now(),
                    },
                );
            }
        }
        Ok(())
    }

    /// The others are let go.
    fn latest_conversations(&mut self) -> Vec<Arc<ConversationReport>> {
        let mut latest = self.books.values().flat_map(|book| book.latest.iter().cloned()).collect();
        keep_latest(&mut latest, LATEST, |it| (it.affiliation.team.clone(), it.host.clone()));
        let kept: HashSet<_> = latest.iter().map(Arc::as_ptr).collect();
        self.books
            .values_mut()
            .for_each(|book| book.latest.retain(|it| kept.contains(&Arc::as_ptr(it))));
        latest
    }
}
