//! Dropping the reported turns that a better source has too.
//!
//! Books are settled apart, and a laptop's push lands in another book than its telemetry. So this is done before.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use super::Ledger;
use super::marks::{Mark, Touched};
use crate::account::{Key, TurnSource};
use crate::ledger::sql::{Access, Database, Result, record, values};
use crate::plumbing::time::Timestamp;

/// A host may log a turn only once its calls are done.
const SAME_END: Duration = Duration::from_secs(600);

/// Between the clocks of two machines, where nothing but time and usage joins their accounts.
const SKEW: Duration = Duration::from_secs(10);
/// The same for a turn of at least so many tokens, whose figures hardly come together twice.
const SKEW_OF_LARGE: Duration = Duration::from_secs(120);
const LARGE_INPUT: u64 = 2000;
const LARGE_OUTPUT: u64 = 20;

record!(Account {
    writer: Key,
    sequence: i64,
    source: Key,
    origin: Option<String>,
    standing: Option<u64>,
    started: Timestamp,
    ended: Timestamp,
    input: u64,
    cache_read: u64,
    output: u64,
    reply_id: Option<Key>,
    named: Option<bool>,
    name: String,
});

/// What two accounts of one turn have in common beside its input.
#[derive(PartialEq, Eq, Hash)]
enum Clue<'a> {
    Reply(Key),
    Session(&'a str),
    Output(u64),
}

pub(super) fn has_any(snapshot: &mut Database) -> Result<bool> {
    has_within(&Timestamp::ALL_TIME, snapshot)
}

fn has_within(span: &Range<Timestamp>, snapshot: &mut Database) -> Result<bool> {
    let first = "SELECT count(*) FROM (SELECT 1 FROM observed WHERE origin = 'reported' AND ended BETWEEN $1 AND $2 LIMIT 1) AS first";
    Ok(snapshot.integer(first, &values![span.start, span.end])? > 0)
}

impl Ledger {
    /// For all that is not settled yet. Gives the marks that it went by.
    pub fn drop_repeated_reports(&mut self) -> Result<Vec<Mark>> {
        if !self.snapshot(has_any)? {
            return Ok(Vec::new());
        }
        let marks = self.database.all("marks", &[])?;
        self.drop_repeated_reports_near(marks.iter())?;
        Ok(marks)
    }

    pub fn drop_repeated_reports_near<'a>(
        &mut self,
        marks: impl Iterator<Item = &'a Mark>,
    ) -> Result<()> {
        if !self.snapshot(has_any)? {
            return Ok(());
        }
        let mut hours = BTreeMap::<_, Timestamp>::new();
        for mark in marks {
            let end = hours.entry(mark.hour).or_default();
            *end = mark.span().end.max(*end);
        }
        for (hour, end) in hours {
            let span = hour.minus(SAME_END)..end.plus(SAME_END);
            let accounts = self.snapshot(|snapshot| accounts_within(&span, snapshot))?;
            let repeated = repeated(&accounts);
            if !repeated.is_empty() {
                self.database
                    .transaction(Access::Append, |database| delete(&repeated, database))?;
            }
        }
        Ok(())
    }
}

/// None if nothing was reported then.
fn accounts_within(span: &Range<Timestamp>, snapshot: &mut Database) -> Result<Vec<Account>> {
    if !has_within(span, snapshot)? {
        return Ok(Vec::new());
    }
    let from = "observed JOIN conversations ON id = conversation WHERE ended BETWEEN $1 AND $2 AND input > 0";
    snapshot.all(from, &values![span.start, span.end])
}

fn delete(accounts: &[&Account], database: &mut Database) -> Result<()> {
    let ids = Vec::from_iter(accounts.iter().map(|it| values![it.writer, it.sequence]));
    database.execute_each("DELETE FROM observed WHERE writer = $1 AND sequence = $2", &ids)?;
    let mut touched = Touched::default();
    accounts.iter().for_each(|it| touched.add(it.source, it.started, it.ended));
    touched.write(database)
}

/// Those that a better one tells of too.
fn repeated(all: &[Account]) -> Vec<&Account> {
    let mut ranked = Vec::from_iter(all);
    ranked.sort_by_key(|it| (it.rank(), it.writer));
    let (mut better, mut repeated) = (HashMap::<_, Vec<&Account>>::new(), Vec::new());
    // One writer has each turn once.
    for alike in ranked.chunk_by(|one, next| (one.rank(), one.writer) == (next.rank(), next.writer))
    {
        let has_twin = |account: &&Account| {
            let mut candidates = account.clues().filter_map(|clue| better.get(&clue)).flatten();
            account.rank().is_some() && candidates.any(|other| account.is_twin_of(other))
        };
        repeated.extend(alike.iter().copied().filter(has_twin));
        for account in alike {
            account.clues().for_each(|clue| better.entry(clue).or_default().push(*account));
        }
    }
    repeated
}

impl Account {
    /// `None`, which is the best, for the tap's and the logs'.
    fn rank(&self) -> Option<u64> {
        self.standing.filter(|_| self.origin.as_deref() == Some(TurnSource::Reported.name()))
    }

    /// A sub-agent's name is the session's and its own, and a source may know only one of them.
    fn sessions(&self) -> impl Iterator<Item = &str> {
        self.name.split('/').filter(|part| self.named == Some(true) && *part != "side")
    }

    fn clues(&self) -> impl Iterator<Item = ([u64; 2], Clue<'_>)> {
        let clues =
            self.reply_id.map(Clue::Reply).into_iter().chain(self.sessions().map(Clue::Session));
        clues.chain([Clue::Output(self.output)]).map(|clue| ([self.input, self.cache_read], clue))
    }

    /// They have a clue in common.
    fn is_twin_of(&self, better: &Self) -> bool {
        let ends_within =
            |gap| (better.started.minus(gap)..=better.ended.plus(gap)).contains(&self.ended);
        let replies = self.reply_id.zip(better.reply_id);
        if self.named == Some(true) && better.named == Some(true) {
            let is_same = self.sessions().any(|it| better.sessions().any(|other| other == it));
            return ends_within(SAME_END)
                && (is_same || replies.is_some_and(|(own, its)| own == its));
        }
        match replies {
            Some((own, its)) => own == its && ends_within(SAME_END),
            None => {
                let skew = if self.input >= LARGE_INPUT && self.output >= LARGE_OUTPUT {
                    SKEW_OF_LARGE
                } else {
                    SKEW
                };
                self.rank() != better.rank() && self.output == better.output && ends_within(skew)
            }
        }
    }
}
