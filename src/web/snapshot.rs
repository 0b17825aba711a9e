//! [`Snapshot`]: the ledger at one moment, as a whole or for one team.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::ledger::store::{Pusher, TrialArm, UnreadLogs, Vitals};
use crate::plumbing::calendar::Date;
use crate::plumbing::time::Timestamp;
use crate::query::{
    Account, Attendance, BudgetUse, ConversationReport, Report, Selection, Statement,
};
use crate::settings::config::{Principal, Reporting};
use crate::trial;

/// What was read of the ledger.
#[derive(Default)]
pub(super) struct Contents {
    /// One for each book, without its conversations.
    pub accounts: Vec<Arc<Account>>,
    pub latest: Vec<Arc<ConversationReport>>,
    pub pushers: Vec<Pusher>,
    pub arms: Vec<TrialArm>,
    pub vitals: Vitals,
    pub lost_events: u64,
    pub unread_logs: Vec<UnreadLogs>,
}

/// How the ledger is to be shown.
#[derive(Clone)]
pub struct Outlook {
    pub selection: Selection,
    pub reporting: Reporting,
    /// The configured callers who may push.
    pub expected: Vec<Arc<Principal>>,
}

pub(super) struct Snapshot {
    pub taken: Timestamp,
    pub contents: Contents,
    pub outlook: Outlook,
    pub whole: Arc<Report>,
    /// Made when they are first asked for.
    of_teams: Mutex<HashMap<String, Arc<Report>>>,
}

impl Snapshot {
    pub(super) fn new(taken: Timestamp, contents: Contents, outlook: Outlook) -> Self {
        let whole = Arc::new(contents.report(&outlook, None));
        Self { taken, contents, outlook, whole, of_teams: Mutex::default() }
    }

    pub(super) fn report(&self, team: Option<&str>) -> Arc<Report> {
        let Some(team) = team else { return self.whole.clone() };
        let make = || Arc::new(self.contents.report(&self.outlook, Some(team)));
        // Anyone can make up names, so only real teams are kept.
        if self.whole.by_team.iter().all(|it| it.named.name != team) {
            return make();
        }
        self.of_teams.lock().entry(team.to_owned()).or_insert_with(make).clone()
    }

    pub(super) fn teams_asked_for(&self) -> Vec<String> {
        self.of_teams.lock().keys().cloned().collect()
    }

    pub(super) fn trial_arms(&self, team: Option<&str>) -> Vec<TrialArm> {
        trial::arms(&self.contents.arms, team, &self.report(team))
    }
}

impl Outlook {
    pub(super) fn budgets(
        &self,
        team: Option<&str>,
        statement: &Statement,
        days: &RangeInclusive<Date>,
    ) -> Vec<BudgetUse> {
        let budgets =
            self.reporting.budgets.iter().filter(|it| team.is_none() || it.team.as_deref() == team);
        budgets.flat_map(|it| BudgetUse::all(it, statement, days)).collect()
    }
}

impl Contents {
    fn report(&self, outlook: &Outlook, team: Option<&str>) -> Report {
        let Outlook { selection, reporting, expected } = outlook;
        let selection = Selection { team: team.map(str::to_owned), ..selection.clone() };
        let mut account = Account::default();
        self.accounts.iter().for_each(|book| account.add(book, &selection));
        account.list(self.latest.iter().cloned(), &selection);
        let mut report =
            Report::of(account, selection.tokenizer.unwrap_or_default().name(), &selection);
        let (statement, today) =
            (&report.totals.statement, Timestamp::now().day_in(&selection.zone));
        report.budgets = outlook.budgets(team, &report.spending, &(today..=today));
        let absent =
            expected.iter().filter(|it| self.pushers.iter().all(|pusher| pusher.user != it.user));
        report.pushers = absent.map(|it| Attendance::of_absent(it)).collect();
        report.pushers.extend(Attendance::all(&self.pushers, statement, reporting.silent_after));
        report.pushers.retain(|it| it.is_in(&selection));
        report.with_gaps(self.lost_events, &self.unread_logs, &selection)
    }
}
