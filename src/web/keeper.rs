//! [`Keeper`]: the dashboard's hold on the ledger. It keeps the daily totals up with the evidence, and opens them for views.

use crate::plumbing::time::start_of_days;
use crate::query::Dimension;
use crate::query::Query;
use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dashmap::DashMap;
use parking_lot::Mutex;

use crate::advice::actions;
use crate::ledger::sql::Place;
use crate::ledger::store::{Basis, Ledger, Pusher};
use crate::plumbing::calendar::Date;
use crate::plumbing::time::Timestamp;
use crate::query::{self, Attendance, BudgetUse, Report, Selection, Totals};
use crate::settings::config::{Principal, Reporting};
use crate::settle::{self, Role};

/// How often new evidence is looked for, so that the SQL views follow without anyone asking.
const PAUSE: Duration = Duration::from_secs(2);
const CLAIM_EVERY: Duration = Duration::from_secs(3600);
/// A view waits for so many events to be settled. With more, it answers at once, and says so.
const MOST_TO_WAIT_FOR: u64 = 100_000;
/// For each host of a fleet, so many conversations are read turn by turn, for the advice and the Meter.
const LATEST: usize = 100;
/// More turns than this take too long to replay for a page.
const MOST_REPLAYED: u64 = 50_000;
/// Those are reused for this many times as long as reading them took.
const REST: u32 = 8;
const MOST_IDLE: usize = 4;

/// How the ledger is to be shown.
pub struct Outlook {
    pub selection: Selection,
    pub reporting: Reporting,
    /// The configured callers who may push.
    pub expected: Vec<Arc<Principal>>,
}

pub(super) struct Keeper {
    place: Place,
    pub outlook: Outlook,
    idle: Mutex<Vec<Ledger>>,
    /// Held while the ledger is settled. It has when this dashboard last claimed the basis.
    settling: Mutex<Option<Instant>>,
    /// By team.
    latest: DashMap<Option<String>, Recent>,
}

struct Recent {
    report: Arc<Report>,
    stands_until: Instant,
}

/// The ledger as one request sees it.
pub(super) struct Visit<'a> {
    pub outlook: &'a Outlook,
    /// `None` until the first proxy, import or push makes it.
    pub ledger: Option<Ledger>,
    /// Events that are in no figure yet.
    pub unsettled: u64,
    basis: Option<Basis>,
    keeper: &'a Keeper,
}

impl Outlook {
    pub(super) fn budgets(
        &self,
        team: Option<&str>,
        totals: &mut Totals,
        days: &RangeInclusive<Date>,
    ) -> Result<Vec<BudgetUse>> {
        let mut all = Vec::new();
        for budget in
            self.reporting.budgets.iter().filter(|it| team.is_none() || it.team.as_deref() == team)
        {
            all.extend(BudgetUse::all(budget, totals, days)?);
        }
        Ok(all)
    }

    /// Those who have never pushed come first.
    pub(super) fn attendance(
        &self,
        pushers: &[Pusher],
        totals: &mut Totals,
    ) -> Result<Vec<Attendance>> {
        let users = HashSet::<_>::from_iter(pushers.iter().map(|it| &it.user));
        let mut absent =
            Vec::from_iter(self.expected.iter().filter(|it| !users.contains(&it.user)));
        if !absent.is_empty() {
            // A token that may push may send telemetry instead.
            let days = self.reporting.silent_after.0.as_secs().div_ceil(24 * 60 * 60) + 1;
            let since = start_of_days(
                days.try_into().unwrap_or(u32::MAX),
                Timestamp::now(),
                &self.reporting.zone,
            );
            let lately = Query { period: Some(since..Timestamp::LAST), ..Query::default() };
            let rows = totals.rows(&lately, &[Dimension::User])?;
            let reporting = HashSet::<_>::from_iter(rows.iter().map(|row| row.name(0)));
            absent.retain(|it| !reporting.contains(it.user.as_str()));
        }
        let absent = absent.into_iter().map(|it| Attendance::of_absent(it));
        Ok(absent.chain(Attendance::all(pushers, totals, self.reporting.silent_after)?).collect())
    }
}

impl Keeper {
    pub(super) fn start(place: Place, outlook: Outlook) -> Arc<Self> {
        let keeper = Arc::new(Self {
            place,
            outlook,
            idle: Mutex::default(),
            settling: Mutex::default(),
            latest: DashMap::new(),
        });
        let weak = Arc::downgrade(&keeper);
        std::thread::spawn(move || {
            while let Some(keeper) = weak.upgrade() {
                if let Err(error) = keeper.visit_after(u64::MAX, |_| Ok(())) {
                    tracing::debug!("{error:#}");
                }
                std::thread::sleep(PAUSE);
            }
        });
        keeper
    }

    pub(super) fn visit<T>(&self, view: impl FnOnce(&mut Visit) -> Result<T>) -> Result<T> {
        self.visit_after(MOST_TO_WAIT_FOR, view)
    }

    /// Settles first, unless more than `most` events wait.
    fn visit_after<T>(&self, most: u64, view: impl FnOnce(&mut Visit) -> Result<T>) -> Result<T> {
        let mut visit =
            Visit { outlook: &self.outlook, ledger: None, unsettled: 0, basis: None, keeper: self };
        let read = || {
            if !self.place.is_missing() {
                let idle = self.idle.lock().pop().filter(Ledger::is_current);
                let ledger =
                    visit.ledger.insert(idle.map_or_else(|| Ledger::open(&self.place), Ok)?);
                // A ledger that is locked or read-only is read without its totals.
                match self.settle(ledger, most) {
                    Ok((basis, unsettled)) => (visit.basis, visit.unsettled) = (basis, unsettled),
                    Err(error) => ledger
                        .reconnect()
                        .map(|()| tracing::debug!("cannot keep the daily totals: {error}"))?,
                }
            }
            let seen = view(&mut visit)?;
            let mut idle = self.idle.lock();
            let has_room = idle.len() < MOST_IDLE;
            idle.extend(visit.ledger.filter(|_| has_room));
            anyhow::Ok(seen)
        };
        read().with_context(|| format!("cannot read the ledger {}", self.place))
    }

    /// Gives the basis of the totals, if they serve this dashboard, and how many events they lack.
    fn settle(&self, ledger: &mut Ledger, most: u64) -> Result<(Option<Basis>, u64)> {
        let (selection, terms) = (&self.outlook.selection, self.outlook.selection.terms());
        let waiting = |ledger: &mut Ledger| {
            anyhow::Ok(ledger.backlog()?.iter().map(|it| it.events).sum::<u64>())
        };
        let mut claimed = loop {
            match self.settling.try_lock_for(Duration::from_millis(50)) {
                Some(claimed) => break claimed,
                None if let unsettled = waiting(ledger)?
                    && unsettled > most =>
                {
                    return Ok((settle::choose_basis(ledger, &terms, Role::Reader)?, unsettled));
                }
                None => {}
            }
        };
        let is_due =
            claimed.is_none_or(|at| at.elapsed() > CLAIM_EVERY) || !settle::is_claimed(ledger)?;
        // Of two dashboards with other settings, the one that started last keeps the totals.
        let role = if claimed.is_none() || !settle::is_claimed(ledger)? {
            Role::Dashboard
        } else {
            Role::Reader
        };
        let Some(basis) = settle::choose_basis(ledger, &terms, role)? else { return Ok((None, 0)) };
        if is_due {
            ledger.claim(Timestamp::now())?;
            *claimed = Some(Instant::now());
        }
        let backlog = ledger.backlog()?;
        let unsettled = backlog.iter().map(|it| it.events).sum();
        if unsettled > most {
            return Ok((Some(basis), unsettled));
        }
        let is_kept = settle::catch_up(ledger, &basis, &terms)?;
        // A report may have settled what is new, so the idle rounds look at the prices too.
        if is_due || most == u64::MAX || !backlog.is_empty() {
            query::publish(ledger, &selection.tariff)?;
        }
        Ok((is_kept.then_some(basis), 0))
    }
}

impl Visit<'_> {
    pub(super) fn selection(&self, team: Option<&str>) -> Selection {
        Selection { team: team.map(str::to_owned), ..self.outlook.selection.clone() }
    }

    pub(super) fn totals<T>(
        &mut self,
        team: Option<&str>,
        view: impl FnMut(&mut Totals) -> Result<T>,
    ) -> Result<T> {
        let selection = self.selection(team);
        match &mut self.ledger {
            Some(ledger) => query::read_as_settled(ledger, self.basis.as_ref(), &selection, view),
            None => query::read(None, &selection, view),
        }
    }

    /// Gives what `read` takes from the ledger, or nothing if there is none yet.
    pub(super) fn fact<T: Default, E: Into<anyhow::Error>>(
        &mut self,
        read: impl FnOnce(&mut Ledger) -> Result<T, E>,
    ) -> Result<T> {
        self.ledger.as_mut().map_or(Ok(T::default()), |ledger| read(ledger).map_err(Into::into))
    }

    pub(super) fn tokenizer(&mut self) -> Result<String> {
        let selection = &self.outlook.selection;
        self.ledger.as_mut().map_or(Ok(selection.tokenizer.unwrap_or_default().into()), |ledger| {
            selection.tokenizer_in(ledger)
        })
    }

    /// The report with the conversations that `advise` goes by. Of a fleet or of
    /// very many turns, it has only each host's latest.
    pub(super) fn with_latest(&mut self, team: Option<&str>) -> Result<Arc<Report>> {
        let (started, key) = (Instant::now(), team.map(str::to_owned));
        self.keeper.latest.retain(|_, recent| recent.stands_until > started);
        if let Some(recent) = self.keeper.latest.get(&key) {
            return Ok(recent.report.clone());
        }
        let is_of_fleet = self.fact(Ledger::is_of_fleet)?;
        let mut selection =
            Selection { period: self.fact(actions::usual_period)?, ..self.selection(team) };
        let (mut report, latest) = self.totals(team, |totals| {
            let report = Report::outline(totals, &selection)?;
            selection.most_listed = (is_of_fleet || report.turns > MOST_REPLAYED).then_some(LATEST);
            let latest = report.latest(totals, &selection)?;
            Ok((report, latest))
        })?;
        if let Some(ledger) = &mut self.ledger {
            report = report
                .with_gaps(ledger, &selection)?
                .with_conversations(ledger, &selection, latest)?;
        }
        let recent = Recent {
            report: Arc::new(report),
            stands_until: Instant::now() + started.elapsed() * REST,
        };
        Ok(self.keeper.latest.entry(key).insert(recent).report.clone())
    }
}
