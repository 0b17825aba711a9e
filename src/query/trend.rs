//! How a bill went over time, and how it compares with as many days before.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::ToSpan;
use serde::Serialize;

use super::amount::{Amount, Share};
use super::filter::{Dimension, Query, UNLABELLED};
use super::totals::{Row, Totals};
use crate::ledger::sql::Result;
use crate::plumbing::calendar::{Date, Period, day_after};
use crate::plumbing::time::Timestamp;

/// By default, a trend has the shortest step that gives no more bars than this.
const USUAL_BARS: usize = 45;
const MOST_BARS: usize = 400;
const WEEK: i64 = 7;
/// By so much the work of one day may begin later than that of the next.
const MOST_LATER: Duration = Duration::from_secs(2 * 3600);
/// A change must rest on at least one in so many of the days that it stands for.
const FEWEST_COMPARED: i64 = 4;
/// With more of its turns unpriced, a bill cannot be compared.
const MOST_UNPRICED: f64 = 0.01;

/// The days that were asked for.
#[derive(Clone, Copy)]
pub struct Days {
    pub from: Option<Date>,
    pub to: Option<Date>,
    pub today: Date,
}

#[derive(Serialize)]
pub struct Trend {
    pub step: Period,
    /// A period without turns has one too, or a pause would not show.
    pub bars: Vec<Bar>,
    /// `None` if the ledger has too few whole days to compare.
    pub compared: Option<Compared>,
}

#[derive(Serialize)]
pub struct Bar {
    pub name: String,
    pub from: Date,
    pub to: Date,
    /// Some of its period is not over, is outside the selection, or is older than the ledger.
    pub is_partial: bool,
    #[serde(flatten)]
    pub share: Share,
}

/// Two runs of whole days, equally long and with the same weekdays.
#[derive(Clone, Serialize)]
pub struct Compared {
    pub now: RangeInclusive<Date>,
    pub before: RangeInclusive<Date>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "lowercase")]
pub enum Change {
    Relative {
        by: f64,
        before_usd: f64,
        now_usd: f64,
    },
    /// It had no bill before.
    New,
    /// It had none in either run.
    Idle,
    Unpriced,
}

/// How the bill of one name went.
#[derive(Serialize)]
pub struct Course {
    pub name: String,
    /// For each bar of the trend.
    pub bills: Vec<f64>,
    pub change: Option<Change>,
}

impl Totals<'_> {
    /// `query` must have those `days`. `step` is taken if it gives few enough bars.
    pub fn trend(&mut self, query: &Query, days: Days, step: Option<Period>) -> Result<Trend> {
        let by_day = self.rows(query, &[Dimension::Time(Period::Day)])?;
        let dated = || by_day.iter().filter_map(|row| row.name(0).parse::<Date>().ok());
        // A filter must not move the days that are compared.
        let latest = self.day_of("max(dawn) FROM slots")?;
        let (oldest, latest) = (self.first_whole_day()?, dated().next().map(|_| latest));
        let last =
            days.to.map(|to| to.min(days.today.max(latest.unwrap_or(days.today)))).or(latest);
        let Some((first, last)) = days.from.or(dated().next()).zip(last) else {
            return Ok(Trend { step: Period::Day, bars: Vec::new(), compared: None });
        };
        // The latest come first, so that it is the oldest that a limit leaves out.
        let starts = |step: Period| {
            let earlier = move |start: &Date| Some(step.first_day(start.yesterday().ok()?));
            std::iter::successors(Some(step.first_day(last)), earlier)
                .take_while(move |start| day_after(step.last_day(*start)) > first)
        };
        let fits = |step: &Period, most: usize| starts(*step).nth(most).is_none();
        let usual = Period::ALL.into_iter().find(|it| fits(it, USUAL_BARS));
        let step = step.filter(|it| fits(it, MOST_BARS)).or(usual).unwrap_or(Period::Month);
        let rows =
            if step == Period::Day { by_day } else { self.rows(query, &[Dimension::Time(step)])? };
        let bar = |start: Date| {
            let (name, end) = (step.label(start), step.last_day(start));
            let (from, to) =
                (start.max(days.from.unwrap_or(start)), end.min(days.to.unwrap_or(end)));
            let share = rows
                .iter()
                .find(|row| row.name(0) == name)
                .map_or(Amount::default().share(), |row| row.share);
            Bar {
                name,
                from,
                to,
                is_partial: from.max(oldest) > start || to < end || end >= days.today,
                share,
            }
        };
        let mut bars = Vec::from_iter(starts(step).take(MOST_BARS).map(bar));
        bars.reverse();
        Ok(Trend { step, bars, compared: Compared::of(days, oldest, last) })
    }

    /// The ledger's first day, unless work begins much later on that than on the next: then the ledger began in mid-day.
    fn first_whole_day(&mut self) -> Result<Date> {
        let first = self.day_of("min(dawn) FROM slots")?;
        let soon = Timestamp::dawn(first.saturating_add(WEEK.days()), &self.zone);
        let mut start_from = |day: Date| -> Result<Option<i64>> {
            let dawn = Timestamp::dawn(day, &self.zone);
            let sql = format!(
                "SELECT min(started) FROM settled WHERE started >= {0} AND ended BETWEEN {0} AND {1}",
                dawn.0, soon.0
            );
            let start = Timestamp(self.database.integer(&sql, &[])?);
            Ok((start >= dawn)
                .then(|| start.0 - Timestamp::dawn(start.day_in(&self.zone), &self.zone).0))
        };
        let starts = start_from(first)?.zip(start_from(day_after(first))?);
        let is_late = starts.is_some_and(|(own, next)| own > next + MOST_LATER.as_micros() as i64);
        Ok(if is_late { day_after(first) } else { first })
    }

    fn day_of(&mut self, selected: &str) -> Result<Date> {
        Ok(Timestamp(self.database.integer(&format!("SELECT {selected}"), &[])?).day_in(&self.zone))
    }

    pub fn change(&mut self, query: &Query, days: &Compared) -> Result<Change> {
        let [before, now] = [&days.before, &days.now].map(|days| query.in_days(days, &self.zone));
        Ok(Change::between(self.total(&before)?, self.total(&now)?))
    }

    /// The dearest first, and then those that had a bill only in the days before. It is empty if no turn has a name.
    pub fn courses(&mut self, query: &Query, by: Dimension, trend: &Trend) -> Result<Vec<Course>> {
        let rows = self.rows(query, &[by, Dimension::Time(trend.step)])?;
        if rows.iter().all(|row| row.name(0) == UNLABELLED) {
            return Ok(Vec::new());
        }
        let places = HashMap::<_, _>::from_iter(
            trend.bars.iter().zip(0..).map(|(bar, place)| (bar.name.as_str(), place)),
        );
        let (mut bills, none) = (IndexMap::<_, Vec<f64>>::new(), vec![0.0; trend.bars.len()]);
        for row in &rows {
            let own = bills.entry(row.name(0).to_owned()).or_insert_with(|| none.clone());
            if let Some(&place) = places.get(row.name(1)) {
                own[place] = row.share.bill_usd.unwrap_or(0.0);
            }
        }
        let mut shares = |days: Option<&RangeInclusive<Date>>| -> Result<IndexMap<String, Share>> {
            let rows =
                days.map(|days| self.rows(&query.in_days(days, &self.zone), &[by])).transpose()?;
            Ok(rows.iter().flatten().map(|row: &Row| (row.name(0).to_owned(), row.share)).collect())
        };
        let compared = trend.compared.as_ref();
        let (before, now) =
            (shares(compared.map(|it| &it.before))?, shares(compared.map(|it| &it.now))?);
        for name in before.keys() {
            bills.entry(name.clone()).or_insert_with(|| none.clone());
        }
        let course = |(name, bills): (String, Vec<f64>)| {
            let [before, now] = [&before, &now]
                .map(|it| it.get(&name).copied().unwrap_or(Amount::default().share()));
            Course { change: compared.map(|_| Change::between(before, now)), name, bills }
        };
        Ok(bills.into_iter().map(course).collect())
    }
}

impl Compared {
    /// Without a first day, it is of the week up to `last`. Today is not over, and no day before the `oldest` is whole.
    fn of(days: Days, oldest: Date, last: Date) -> Option<Self> {
        let last = last.min(days.today.yesterday().ok()?);
        let first = days.from.unwrap_or(last.saturating_sub((WEEK - 1).days()));
        let days_from = |first: Date| i64::from((last - first).get_days()) + 1;
        let length = days_from(first);
        let shift = ((length + WEEK - 1) / WEEK * WEEK)
            .try_into()
            .ok()
            .and_then(|days: i32| jiff::Span::new().try_days(days).ok())?;
        let first = first.max(oldest.checked_add(shift).ok()?);
        (first <= last && days_from(first) * FEWEST_COMPARED >= length).then(|| Self {
            now: first..=last,
            before: first.saturating_sub(shift)..=last.saturating_sub(shift),
        })
    }
}

impl Change {
    fn between(before: Share, now: Share) -> Self {
        let bill = |it: Share| {
            it.bill_usd.filter(|_| it.unpriced_turns as f64 <= it.turns as f64 * MOST_UNPRICED)
        };
        match bill(before).zip(bill(now)) {
            None => Self::Unpriced,
            Some((0.0, 0.0)) => Self::Idle,
            Some((0.0, _)) => Self::New,
            Some((before_usd, now_usd)) => {
                Self::Relative { by: now_usd / before_usd - 1.0, before_usd, now_usd }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Days of June 2026, whose 1st is a Monday.
    fn compared(asked: Option<(i8, i8)>, oldest: i8, today: i8) -> Option<[i8; 4]> {
        let day = |day| Date::new(2026, 6, day).unwrap();
        let days = Days {
            from: asked.map(|it| day(it.0)),
            to: asked.map(|it| day(it.1)),
            today: day(today),
        };
        let Compared { now, before } =
            Compared::of(days, day(oldest), days.to.unwrap_or(days.today).min(days.today))?;
        Some([now.start(), now.end(), before.start(), before.end()].map(|it| it.day()))
    }

    #[test]
    fn only_whole_days_that_the_ledger_has_are_compared_weekday_by_weekday() {
        assert_eq!(compared(Some((15, 21)), 1, 30), Some([15, 21, 8, 14]));
        assert_eq!(compared(Some((15, 21)), 1, 18), Some([15, 17, 8, 10]), "a week in progress");
        assert_eq!(compared(Some((15, 21)), 12, 30), Some([19, 21, 12, 14]), "a young ledger");
        assert_eq!(compared(Some((15, 21)), 15, 30), None);
        assert_eq!(compared(Some((16, 29)), 15, 30), None, "one day of fourteen");
        assert_eq!(compared(Some((9, 30)), 1, 12), Some([9, 11, 2, 4]), "days still to come");
        assert_eq!(compared(Some((22, 22)), 1, 30), Some([22, 22, 15, 15]));
        assert_eq!(compared(Some((22, 22)), 1, 22), None);
        assert_eq!(compared(None, 1, 30), Some([23, 29, 16, 22]));
    }
}
