//! Days, weeks and months in a time zone.

use std::str::FromStr;

use jiff::ToSpan;
pub use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Serialize};

/// Where a day begins. The default is UTC.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(with = "String"))]
#[serde(try_from = "String")]
pub struct Zone {
    pub name: String,
    pub rules: TimeZone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Day,
    /// From Monday to Sunday.
    Week,
    Month,
}

impl Default for Zone {
    fn default() -> Self {
        Self { name: "UTC".to_owned(), rules: TimeZone::UTC }
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let offset = || {
            let parsed = jiff::fmt::strtime::parse("%:::z", text).ok()?;
            parsed.offset().map(Offset::to_time_zone)
        };
        let rules = match text.eq_ignore_ascii_case("local") {
            true => TimeZone::try_system().ok(),
            false => TimeZone::get(text).ok().or_else(offset),
        };
        let rules = rules.ok_or_else(|| {
            format!("{text:?} is no time zone; write it like Europe/Berlin, +05:30, UTC or local")
        })?;
        Ok(Self { name: rules.iana_name().unwrap_or(text).to_owned(), rules })
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Period {
    pub const ALL: [Self; 3] = [Self::Day, Self::Week, Self::Month];

    pub fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }

    /// Of the period that `day` is in, as are the next two.
    pub fn first_day(self, day: Date) -> Date {
        match self {
            Self::Day => day,
            Self::Week => day.saturating_sub(day.weekday().to_monday_zero_offset().days()),
            Self::Month => day.first_of_month(),
        }
    }

    pub fn last_day(self, day: Date) -> Date {
        match self {
            Self::Day => day,
            Self::Week => self.first_day(day).saturating_add(6.days()),
            Self::Month => day.last_of_month(),
        }
    }

    /// As in ISO 8601: `2026-12-01`, `2026-W49` or `2026-12`.
    pub fn label(self, day: Date) -> String {
        let format = match self {
            Self::Day => "%Y-%m-%d",
            Self::Week => "%G-W%V",
            Self::Month => "%Y-%m",
        };
        day.strftime(format).to_string()
    }

    /// The period that has this label, and its first day.
    pub fn labelled(label: &str) -> Option<(Self, Date)> {
        let read = |format, text: String| Date::strptime(format, text).ok();
        let day = read("%Y-%m-%d", label.to_owned()).map(|day| (Self::Day, day));
        let week = || read("%G-W%V-%u", format!("{}-1", label.to_uppercase()));
        let month = || read("%Y-%m-%d", format!("{label}-01"));
        day.or_else(|| Some((Self::Week, week()?))).or_else(|| Some((Self::Month, month()?)))
    }
}

pub fn day_after(day: Date) -> Date {
    day.saturating_add(1.days())
}
