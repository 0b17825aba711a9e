//! Times as people type them.

use std::ops::Range;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::civil::DateTime;

use crate::plumbing::calendar::{Date, Period, Zone, day_after};
use crate::plumbing::time::{Timestamp, start_of_days};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// More than have passed since 1970, and few enough for microseconds to hold.
const MOST_DAYS: u32 = 1_000_000;

#[derive(Clone, Copy)]
pub(super) enum When {
    Moment(Timestamp),
    /// The others depend on a time zone.
    Clock(DateTime),
    Whole(Period, Date),
    /// The start of so many whole days, of which today is the last.
    DaysAgo(u32),
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let whole = || {
            Period::labelled(&text.replace('/', "-")).map(|(period, day)| Self::Whole(period, day))
        };
        let days = || {
            let (count, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit())?);
            let days_each = match unit.trim().to_ascii_lowercase().as_str() {
                "d" | "day" | "days" => 1,
                "w" | "week" | "weeks" => 7,
                _ => return None,
            };
            Some(Self::DaysAgo(count.parse::<u32>().ok()?.saturating_mul(days_each)))
        };
        let ago = || {
            let ago = humantime::parse_duration(if text == "now" { "0s" } else { text }).ok()?;
            Some(Self::Moment(
                SystemTime::now().checked_sub(ago).unwrap_or(SystemTime::UNIX_EPOCH).into(),
            ))
        };
        let moment = || {
            Some(Self::Moment(Timestamp(
                text.parse::<jiff::Timestamp>().ok()?.as_microsecond().max(0),
            )))
        };
        let clock = || text.parse().ok().filter(|_| text.contains(':')).map(Self::Clock);
        let known = whole().or_else(days).or_else(ago).or_else(moment).or_else(clock);
        // A year of two digits could as well be the day.
        let has_year = |it: &Self| !matches!(it, Self::Whole(_, day) if day.year() < 1970);
        known
            .filter(has_year)
            .ok_or("write it like 90m, 7d, 2026-12-01, 2026-W49, 2026-12 or 2026-12-01T09:00:00Z")
    }
}

impl When {
    pub(super) fn start(self, zone: &Zone) -> Timestamp {
        match self {
            Self::Moment(moment) => moment.min(Timestamp::LAST),
            Self::Clock(clock) => Timestamp::of_clock(clock, zone),
            Self::Whole(_, day) => Timestamp::of_clock(day.into(), zone),
            Self::DaysAgo(days) => start_of_days(days, Timestamp::now(), zone),
        }
    }

    /// The first moment after a day, week or month.
    pub(super) fn end(self, zone: &Zone) -> Timestamp {
        match self {
            Self::Whole(period, day) => {
                Timestamp::of_clock(day_after(period.last_day(day)).into(), zone)
            }
            moment => moment.start(zone),
        }
    }
}

/// From then on, for commands that have no time zone but UTC.
pub(super) fn parse_since(text: &str) -> Result<Range<Timestamp>, &'static str> {
    Ok(text.parse::<When>()?.start(&Zone::default())..Timestamp::LAST)
}

/// An age is no period, so `90d` is 90 times 24 hours.
pub(super) fn parse_age(text: &str) -> Result<Timestamp, &'static str> {
    Ok(match text.parse()? {
        When::DaysAgo(days) => {
            Timestamp::now().minus(DAY * days.min(MOST_DAYS)).max(Timestamp::default())
        }
        other => other.start(&Zone::default()),
    })
}
