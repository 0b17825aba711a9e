//! Replacing old conversations by their totals.

use std::collections::HashSet;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde::Serialize;

use super::backlog::read_book;
use super::found::Found;
use super::settler::Settler;
use super::terms::Terms;
use crate::account::Key;
use crate::ledger::sql::Result;
use crate::ledger::store::settled::Replacement;
use crate::ledger::store::{Book, CallRun, History, Ledger, Pruning};
use crate::plumbing::time::Timestamp;

/// Writers wait for one step at most, and get their turn in the pause after it.
const EVENTS_A_STEP: usize = 20_000;
const PAUSE: Duration = Duration::from_millis(30);

#[derive(Default, Serialize)]
pub struct Removed {
    pub conversations: u64,
    /// Calls and observed turns.
    pub events: u64,
}

/// The events of a whole history, as the ledger finds them for deletion.
struct Stored<'a> {
    /// The owner and the start of each call, sorted.
    calls: Vec<(Key, Timestamp)>,
    /// By conversation.
    turns: HashMap<Key, u64>,
    /// The conversations that do not count, by the one that they go with. Their log was imported again with another
    /// tokenizer, or they are unlogged requests that a tap has seen.
    by_name: HashMap<&'a str, Vec<Key>>,
}

/// A conversation goes whole or not at all, since its later turns pay for the earlier ones.
pub fn prune(ledger: &mut Ledger, cut: Timestamp, terms: Terms) -> Result<Removed> {
    let terms = Terms { pruned_before: Some(cut), ..terms };
    let (mut removed, mut needed_since) = (Removed::default(), cut);
    ledger.drop_repeated_reports()?;
    for book in ledger.books(None, None)? {
        read_book(ledger, book, &Timestamp::ALL_TIME, |ledger, history, found| {
            let (mut old, kept): (Vec<_>, Vec<_>) =
                found.iter().partition(|found| found.ended() < cut);
            // The hosts' starts tell the arms of the turns that stay.
            if history.sources.values().any(|source| source.assignment.is_some()) {
                needed_since = kept.into_iter().map(Found::started).fold(needed_since, Ord::min);
            }
            old.sort_by_key(|found| found.started());
            let (settler, stored) =
                (Settler::new(history, found, &terms), Stored::of(history, found));
            let mut events = 0;
            let same_step = |found: &&Found, _: &&Found| {
                events =
                    Some(events + found.events()).filter(|it| *it < EVENTS_A_STEP).unwrap_or(0);
                events > 0
            };
            for step in old.chunk_by(same_step) {
                let gone = step.iter().map(|found| found.key(book)).collect();
                let replacement = Replacement { gone, ..settler.replacement(step, |_| true) };
                if ledger.prune(stored.pruning(book, step, replacement))? {
                    removed.conversations += step.len() as u64;
                    removed.events += step.iter().map(|found| found.events() as u64).sum::<u64>();
                } else {
                    tracing::warn!(
                        "some old conversations changed meanwhile, and were kept; prune again"
                    );
                }
                std::thread::sleep(PAUSE);
            }
            Ok(())
        })?;
    }
    ledger.tidy(needed_since)?;
    Ok(removed)
}

impl<'a> Stored<'a> {
    fn of(history: &'a History, found: &[Found]) -> Self {
        let mut calls: Vec<_> =
            found.iter().flat_map(Found::calls).map(|call| (call.owner(), call.started)).collect();
        calls.sort_unstable();
        let mut turns = HashMap::new();
        history.observed.iter().for_each(|turn| *turns.entry(turn.conversation).or_default() += 1);
        let mut by_name = HashMap::<_, Vec<_>>::new();
        let counted = BTreeSet::from_iter(found.iter().flat_map(Found::stored_keys));
        let ids = HashSet::<_>::from_iter(found.iter().map(Found::id));
        for (key, name) in history.conversations.iter().filter(|(key, _)| !counted.contains(key)) {
            let session = name.strip_suffix("/side").filter(|_| !ids.contains(name.as_str()));
            by_name.entry(session.unwrap_or(name)).or_default().push(*key);
        }
        Self { calls, turns, by_name }
    }

    fn pruning(&self, book: Book, step: &[&Found], replacement: Replacement) -> Pruning {
        let (mut places, mut observed) = (BTreeSet::new(), BTreeSet::new());
        for found in step {
            for call in found.calls().iter().map(|call| (call.owner(), call.started)) {
                places.extend(
                    self.calls.partition_point(|it| *it < call)
                        ..self.calls.partition_point(|it| *it <= call),
                );
            }
            observed.extend(found.stored_keys());
            observed.extend(self.by_name.get(found.id()).into_iter().flatten());
        }
        let (places, owner) = (Vec::from_iter(places), |place: usize| self.calls[place].0);
        let runs =
            places.chunk_by(|&place, &next| next == place + 1 && owner(place) == owner(next));
        let run = |run: &[usize]| {
            let ((owner, first), (_, last)) = (self.calls[run[0]], self.calls[run[run.len() - 1]]);
            CallRun { owner, first, last }
        };
        let turns: u64 = observed.iter().filter_map(|it| self.turns.get(it)).sum();
        Pruning {
            book,
            replacement,
            rows: places.len() as u64 + turns,
            calls: runs.map(run).collect(),
            observed: Vec::from_iter(observed),
        }
    }
}
