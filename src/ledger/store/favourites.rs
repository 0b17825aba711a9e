//! The tools that were called in many of the recent conversations.

use std::collections::{HashMap, HashSet};

use super::Ledger;
use super::columns::StoredCall;
use super::rows::TargetRow;
use crate::account::auto::Favourite;
use crate::account::{CallKind, Key, Target};
use crate::ledger::sql::{Access, Result, record};

/// A host waits for this, so only the end of the ledger is read.
const LATEST_ROWS: usize = 5000;
/// One or two calls are no habit.
const FEWEST_CALLS: u64 = 3;

#[derive(Default)]
struct Use {
    calls: u64,
    conversations: HashSet<Key>,
}

impl Ledger {
    /// The most used come first.
    pub fn favourites(&mut self) -> Result<Vec<Favourite>> {
        record!(Called { owner: Key, target: Key });
        record!(Seen { conversation: Key, calls: Option<bytes::Bytes> });
        let (mut uses, mut all) = (HashMap::<Key, Use>::new(), HashSet::new());
        let mut add = |conversation: Key, targets: Vec<Key>| {
            all.insert(conversation);
            for target in targets {
                let used = uses.entry(target).or_default();
                used.calls += 1;
                used.conversations.insert(conversation);
            }
        };
        let latest = format!("ORDER BY ended DESC LIMIT {LATEST_ROWS}");
        let targets: Vec<TargetRow> = self.database.transaction(Access::Read, |snapshot| {
            let calls = format!("(SELECT coalesce(conversation, source) AS owner, target FROM calls WHERE overhead + raw > 0 {latest}) AS latest");
            snapshot.each(&calls, &[], |Called { owner, target }| add(owner, vec![target]))?;
            for Seen { conversation, calls } in snapshot.all(&format!("observed WHERE kind <> 'side' {latest}"), &[])? {
                add(conversation, StoredCall::all_in(&calls)?.iter().map(|call| call.target).collect());
            }
            snapshot.all("targets WHERE kind = 'tool' ORDER BY server, name", &[])
        })?;
        let favourite = |TargetRow { id, server, name, .. }| {
            let used = uses
                .get(&id)
                .filter(|it| it.calls >= FEWEST_CALLS || it.conversations.len() > 1)?;
            let share = used.conversations.len() as f64 / all.len() as f64;
            Some(Favourite { target: Target { server, kind: CallKind::Tool, name }, share })
        };
        let mut favourites: Vec<_> = targets.into_iter().filter_map(favourite).collect();
        favourites.sort_by(|first, second| second.share.total_cmp(&first.share));
        Ok(favourites)
    }
}
