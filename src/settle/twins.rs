//! Sorting observed and logged turns into conversations, so that a turn which both have counts once.
//!
//! The tap's turn and the log's are twins if the provider billed both the same input, and they have
//! the same reply id. Where a host logs no such id, they must be of one host and end together.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::time::Duration;

use crate::account::{ConversationKind, Key, Observed, ReplyFacts, SeenBy};
use crate::ledger::store::History;
use crate::model::tokens::Tokenizer;

/// A host may log a turn only once its calls are done.
const SAME_END: Duration = Duration::from_secs(600);

/// It stands for the best account of the turn.
#[derive(Clone, Copy)]
pub(super) struct SeenTurn<'a> {
    pub best: &'a Observed,
    /// `best` itself if only a log has the turn.
    pub logged: Option<&'a Observed>,
}

impl SeenTurn<'_> {
    /// A tap may have seen nothing of what changes the price, and its host may have logged it.
    pub(super) fn reply(&self) -> ReplyFacts {
        let own = self.best.request.reply.clone();
        match self.logged.map(|it| &it.request.reply).filter(|_| own.variant.is_empty()) {
            Some(logged) => {
                ReplyFacts { variant: logged.variant.clone(), searches: logged.searches, ..own }
            }
            None => own,
        }
    }
}

impl Deref for SeenTurn<'_> {
    type Target = Observed;

    fn deref(&self) -> &Observed {
        self.best
    }
}

/// By conversation. `all` and each list are in order of time.
pub(super) fn conversations<'a>(
    history: &History,
    mut all: Vec<&'a Observed>,
) -> BTreeMap<Key, Vec<SeenTurn<'a>>> {
    drop_second_imports(&mut all, history);
    let billed = |turn: &Observed| turn.request.usage.map(|usage| (usage.input, usage.cache_read));
    let mut by_usage = HashMap::<_, Vec<usize>>::new();
    for (place, turn) in all.iter().enumerate().filter(|(_, turn)| turn.seen_by == SeenBy::Tap) {
        by_usage.entry(billed(turn)).or_default().push(place);
    }
    let mut turns: Vec<_> = all.iter().map(|&best| Some(SeenTurn { best, logged: None })).collect();
    // The tap may know a conversation by another name than its log does, or by none.
    let mut renamed = HashMap::new();
    for (place, &logged) in
        all.iter().enumerate().filter(|(_, turn)| !turn.seen_by.shows_whole_request())
    {
        let alike = by_usage.get_mut(&billed(logged)).filter(|_| !logged.seen_by.is_report());
        let twin =
            alike.and_then(|alike| Some(alike.remove(twin_among(alike, &all, logged, history)?)));
        if let Some(tapped) =
            twin.map(|twin| all[twin]).filter(|it| it.kind != ConversationKind::Side)
        {
            renamed.entry(tapped.conversation).or_insert(logged.conversation);
        }
        turns[place] = None;
        turns[twin.unwrap_or(place)] =
            Some(SeenTurn { best: all[twin.unwrap_or(place)], logged: Some(logged) });
    }
    // A tap that saw all of a session's turns of one day has booked that day's unlogged requests too.
    let session_day = |logged: &Observed| {
        let name = history.conversations.get(&logged.conversation);
        (name.and_then(|it| it.split('/').next()), logged.ended.floor(Observed::DAY_OF_UNLOGGED))
    };
    let mut is_all_tapped = HashMap::new();
    for turn in turns.iter().flatten() {
        if let Some(logged) = turn.logged.filter(|it| it.kind == ConversationKind::Main) {
            *is_all_tapped.entry(session_day(logged)).or_insert(true) &=
                turn.seen_by == SeenBy::Tap;
        }
    }
    let counts = |turn: &SeenTurn| {
        !turn.request.reply.is_unlogged || is_all_tapped.get(&session_day(turn)) != Some(&true)
    };
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for turn in turns.into_iter().flatten().filter(counts) {
        let of_log = turn.logged.map(|logged| &logged.conversation);
        let key = of_log.or(renamed.get(&turn.conversation)).unwrap_or(&turn.conversation);
        by_key.entry(*key).or_default().push(turn);
    }
    by_key
}

/// Its place in `alike`, which holds places in `all`.
fn twin_among(
    alike: &[usize],
    all: &[&Observed],
    logged: &Observed,
    history: &History,
) -> Option<usize> {
    let host = |turn: &Observed| &history.sources[&turn.source].host;
    let first = alike.partition_point(|place| all[*place].started < logged.started.minus(SAME_END));
    let near = alike.iter().map(|place| all[*place]).enumerate().skip(first);
    let near = near.take_while(|(_, tapped)| tapped.started <= logged.ended.plus(SAME_END));
    let twins = near.filter(|(_, tapped)| match tapped.reply_id.zip(logged.reply_id) {
        Some((seen, written)) => seen == written,
        None if tapped.is_named => {
            host(tapped) == host(logged) && is_same_session(tapped, logged, history)
        }
        None => host(tapped) == host(logged),
    });
    twins.min_by_key(|(_, tapped)| tapped.ended.0.abs_diff(logged.ended.0)).map(|(place, _)| place)
}

/// A sub-agent's name, and that of side requests, is the session's with more behind a slash. The tap
/// may know a sub-agent by its own id alone.
fn is_same_session(tapped: &Observed, logged: &Observed, history: &History) -> bool {
    let parts = |turn: &Observed| {
        history.conversations.get(&turn.conversation).into_iter().flat_map(|it| it.split('/'))
    };
    parts(tapped).next().is_some_and(|session| parts(logged).any(|it| it == session))
}

/// A log that was imported with two tokenizers is in the ledger twice. The default's turns are the ones that count.
fn drop_second_imports(all: &mut Vec<&Observed>, history: &History) {
    let rank = |turn: &Observed| {
        let tokenizer = history.sources[&turn.source].tokenizer.as_str();
        (tokenizer != Tokenizer::default().name(), tokenizer)
    };
    if all.iter().all(|turn| rank(turn) == rank(all[0])) {
        return;
    }
    let identity = |turn: &Observed| {
        (
            history.conversations.get(&turn.conversation),
            turn.ended,
            turn.request.usage.map(|it| it.input),
        )
    };
    let mut best = HashMap::new();
    for turn in all.iter().filter(|turn| turn.seen_by != SeenBy::Tap) {
        let known = best.entry(identity(turn)).or_insert(rank(turn));
        *known = rank(turn).min(*known);
    }
    all.retain(|turn| turn.seen_by == SeenBy::Tap || best[&identity(turn)] == rank(turn));
}
