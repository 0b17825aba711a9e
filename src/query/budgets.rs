//! What was spent against each budget, and who has stopped reporting.

use std::ops::RangeInclusive;

use serde::Serialize;

use super::Selection;
use super::amount::{Amount, Share};
use super::filter::{Dimension, Query};
use super::totals::Totals;
use crate::ledger::sql::Result;
use crate::ledger::store::Pusher;
use crate::plumbing::calendar::{Date, Period};
use crate::plumbing::text::{counted, dollars};
use crate::plumbing::time::Timestamp;
use crate::settings::config::{Budget, Principal, Span};

/// One budget in one period.
#[derive(Debug, Serialize)]
pub struct BudgetUse {
    /// `None` for all teams together.
    pub team: Option<String>,
    pub period: Period,
    /// The period's label.
    pub name: String,
    pub budget_usd: Option<f64>,
    pub budget_total_usd: Option<f64>,
    #[serde(flatten)]
    pub spent: Share,
    pub exceeded: bool,
}

/// A user who pushes.
#[derive(Debug, Serialize)]
pub struct Attendance {
    pub user: String,
    pub team: String,
    /// `None` for a caller who may push, and never has.
    pub last_push: Option<String>,
    pub last_turn: Option<String>,
    pub silent: bool,
}

impl BudgetUse {
    /// Each whole period that has one of these days. An earlier one without turns is left out.
    pub fn all(
        budget: &Budget,
        totals: &mut Totals,
        days: &RangeInclusive<Date>,
    ) -> Result<Vec<Self>> {
        let period = budget.period;
        let days = period.first_day(*days.start())..=period.last_day(*days.end());
        let query = Query::default()
            .in_days(&days, &totals.zone)
            .with(Dimension::Team, budget.team.as_deref());
        let rows = totals.rows(&query, &[Dimension::Time(period)])?;
        let (mut spent, last) = (
            Vec::from_iter(rows.iter().map(|row| (row.name(0).to_owned(), row.share))),
            period.label(*days.end()),
        );
        if spent.last().is_none_or(|(name, _)| *name != last) {
            spent.push((last, Amount::default().share()));
        }
        let is_over = |limit: Option<f64>, usd: Option<f64>| {
            limit.zip(usd).is_some_and(|(limit, usd)| usd > limit)
        };
        let used = |(name, spent): (String, Share)| Self {
            team: budget.team.clone(),
            period,
            name,
            budget_usd: budget.usd,
            budget_total_usd: budget.total_usd,
            exceeded: is_over(budget.usd, spent.tax_usd)
                || is_over(budget.total_usd, spent.bill_usd),
            spent,
        };
        Ok(spent.into_iter().map(used).collect())
    }
}

impl std::fmt::Display for BudgetUse {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let limits = [
            ("bill", self.budget_total_usd, self.spent.bill_usd),
            ("tax", self.budget_usd, self.spent.tax_usd),
        ];
        let parts = limits.into_iter().filter_map(|(part, limit, usd)| {
            Some(format!(
                "a {part} of {} against {}",
                usd.map_or("no price".to_owned(), dollars),
                dollars(limit?)
            ))
        });
        write!(
            out,
            "{} budget: {} in {}, with {}.",
            if self.exceeded { "Over" } else { "Within" },
            self.team.as_ref().map_or("all teams".to_owned(), |team| format!("team {team}")),
            self.name,
            Vec::from_iter(parts).join(" and ")
        )?;
        match self.spent.unpriced_turns {
            0 => Ok(()),
            unpriced => {
                write!(out, " That leaves out {} without a price.", counted(unpriced, "turn"))
            }
        }
    }
}

impl Attendance {
    /// A caller who may push, and never has.
    pub fn of_absent(caller: &Principal) -> Self {
        let (user, team) = (caller.user.clone(), caller.team.clone());
        Self { user, team, last_push: None, last_turn: None, silent: true }
    }

    pub fn is_in(&self, selection: &Selection) -> bool {
        selection.has(Some(&self.team), Some(&self.user))
    }

    /// The users who pushed longest ago come first.
    pub fn all(pushers: &[Pusher], totals: &mut Totals, silent_after: Span) -> Result<Vec<Self>> {
        let (mut pushers, last_turns) = (Vec::from_iter(pushers), totals.last_turns(pushers)?);
        pushers.sort_by_key(|pusher| pusher.last_push);
        let attendance = |it: &Pusher| Self {
            user: it.user.clone(),
            team: it.team.clone(),
            last_push: Some(it.last_push.to_rfc3339()),
            last_turn: last_turns.get(&it.book.0).map(|at| at.to_rfc3339()),
            silent: it.last_push.plus(silent_after.0) < Timestamp::now(),
        };
        Ok(pushers.into_iter().map(attendance).collect())
    }
}
