//! Replacing old conversations by their totals.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::accounts::Accountant;
use super::{Selection, Totals};
use crate::account::Key;
use crate::ledger::store::{Book, CallRun, History, Ledger, Pruned, Pruning, Scope};
use crate::mcp::protocol::Json;
use crate::plumbing::time::Timestamp;
use crate::settle::{self, Found};

/// Writers wait for one step at most, and get their turn in the pause after it.
const EVENTS_A_STEP: usize = 20_000;
const PAUSE: Duration = Duration::from_millis(30);

#[derive(Default, Serialize)]
pub struct Removed {
    pub conversations: u64,
    /// Calls and observed turns.
    pub events: u64,
    /// Old conversations with these models were kept, since their totals could never be priced.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unpriced_models: BTreeSet<String>,
}

/// What becomes of an old conversation whose model has no price.
#[derive(Clone, Copy, PartialEq)]
pub enum Unpriced {
    Keep,
    Prune,
}

/// The events of a whole history, as the ledger finds them for deletion.
struct Stored {
    /// The owner and the start of each call, sorted.
    calls: Vec<(Key, Timestamp)>,
    /// By conversation.
    turns: HashMap<Key, u64>,
}

/// A conversation goes whole or not at all, since its later turns pay for the earlier ones.
pub fn prune(
    ledger: &mut Ledger,
    cut: Timestamp,
    unpriced: Unpriced,
    selection: &Selection,
) -> Result<Removed> {
    let (mut removed, mut needed_since) = (Removed::default(), cut);
    for book in ledger.books(None, None)? {
        needed_since =
            needed_since.min(prune_book(ledger, book, cut, unpriced, selection, &mut removed)?);
    }
    ledger.tidy(needed_since)?;
    Ok(removed)
}

/// Gives the time from which the hosts' starts are still needed, to tell the arms of the turns that stay.
fn prune_book(
    ledger: &mut Ledger,
    book: Book,
    cut: Timestamp,
    unpriced: Unpriced,
    selection: &Selection,
    removed: &mut Removed,
) -> Result<Timestamp> {
    let mut history = ledger.history(book, &Scope::Active(Timestamp::ALL_TIME))?;
    settle::resolve_names(&mut history);
    let (stored, mut needed_since) = (Stored::of(&history), cut);
    let has_trial = history.sources.values().any(|source| source.assignment.is_some());
    for tokenizer in
        history.sources.values().map(|source| &source.tokenizer).collect::<BTreeSet<_>>()
    {
        let mut calls = history.calls.clone();
        let found = settle::find(&history, &mut calls, tokenizer);
        let accountant = Accountant::new(&history, &found, tokenizer, selection);
        let (mut old, kept): (Vec<_>, Vec<_>) = found.iter().partition(|found| {
            if found.ended() >= cut || unpriced == Unpriced::Prune {
                return found.ended() < cut;
            }
            let models = found.models_without_price(&selection.tariff.prices);
            removed.unpriced_models.extend(models.iter().cloned());
            models.is_empty()
        });
        let in_trial = kept.into_iter().filter(|_| has_trial);
        needed_since = in_trial.map(Found::started).fold(needed_since, Ord::min);
        old.sort_by_key(|found| found.started());
        let mut events = 0;
        let same_step = |found: &&Found, _: &&Found| {
            events = Some(events + found.events()).filter(|it| *it < EVENTS_A_STEP).unwrap_or(0);
            events > 0
        };
        for step in old.chunk_by(same_step) {
            let pruned = |mut totals: Totals| {
                totals.statement.forget_ids();
                Pruned { tokenizer: tokenizer.clone(), cut, totals: Json::of(&totals).into_bytes() }
            };
            let of_teams = accountant.totals(step.to_vec(), drop).0.into_values();
            let totals = of_teams.filter(|it| !it.groups.is_empty()).map(pruned).collect();
            if ledger.prune(stored.pruning(book, step, totals))? {
                removed.conversations += step.len() as u64;
                removed.events += step.iter().map(|found| found.events() as u64).sum::<u64>();
            } else {
                tracing::warn!(
                    "some old conversations changed meanwhile, and were kept; prune again"
                );
            }
            std::thread::sleep(PAUSE);
        }
    }
    Ok(needed_since)
}

impl Stored {
    fn of(history: &History) -> Self {
        let mut calls: Vec<_> =
            history.calls.iter().map(|call| (call.owner(), call.started)).collect();
        calls.sort_unstable();
        let mut turns = HashMap::new();
        history.observed.iter().for_each(|turn| *turns.entry(turn.conversation).or_default() += 1);
        Self { calls, turns }
    }

    fn pruning(&self, book: Book, step: &[&Found], totals: Vec<Pruned>) -> Pruning {
        let (mut places, mut observed) = (BTreeSet::new(), BTreeSet::new());
        for found in step {
            for call in found.calls().iter().map(|call| (call.owner(), call.started)) {
                places.extend(
                    self.calls.partition_point(|it| *it < call)
                        ..self.calls.partition_point(|it| *it <= call),
                );
            }
            if let Found::Tapped(group) = found {
                observed.extend(group.stored_keys());
            }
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
            totals,
            rows: places.len() as u64 + turns,
            calls: runs.map(run).collect(),
            observed: Vec::from_iter(observed),
        }
    }
}
