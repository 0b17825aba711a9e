//! Moments, as the ledger keeps them.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use jiff::civil::DateTime;

use crate::plumbing::calendar::{Date, Zone, day_after};

/// The days that a command looks back over, unless it is told.
pub const USUAL_DAYS: u32 = 30;

/// Microseconds since 1970.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The start of the year 9999, past which dates cannot be written.
    pub const LAST: Self = Self(253_370_764_800_000_000);
    pub const ALL_TIME: Range<Self> = Self(0)..Self::LAST;

    /// The first moment that a clock in `zone` shows this.
    pub fn of_clock(clock: DateTime, zone: &Zone) -> Self {
        let moment = zone.rules.to_timestamp(clock).map(|it| Self(it.as_microsecond()));
        moment.unwrap_or(Self::LAST).clamp(Self(0), Self::LAST)
    }

    /// The first moment of `day`.
    pub fn dawn(day: Date, zone: &Zone) -> Self {
        Self::of_clock(day.into(), zone)
    }

    /// The last multiple of `step` since 1970 that is not after it.
    #[must_use]
    pub fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0.rem_euclid(step.as_micros() as i64))
    }

    pub fn day_in(self, zone: &Zone) -> Date {
        let moment = jiff::Timestamp::from_microsecond(self.0.clamp(0, Self::LAST.0));
        zone.rules.to_datetime(moment.unwrap_or_default()).date()
    }

    pub fn now() -> Self {
        SystemTime::now().into()
    }

    #[must_use]
    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros() as i64))
    }

    #[must_use]
    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_micros() as i64))
    }

    pub fn to_system_time(self) -> SystemTime {
        let micros = self.0.clamp(0, Self::LAST.0).unsigned_abs();
        SystemTime::UNIX_EPOCH + Duration::from_micros(micros)
    }

    pub fn to_rfc3339(self) -> String {
        humantime::format_rfc3339_seconds(self.to_system_time()).to_string()
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0).plus(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

/// Where so many whole days begin, if `last` is in the last of them.
pub fn start_of_days(days: u32, last: Timestamp, zone: &Zone) -> Timestamp {
    let first = day_after(last.day_in(zone)).checked_sub(Duration::from_hours(24) * days).ok();
    first
        .filter(|day| day.year() >= 1970)
        .map_or(Timestamp::default(), |day| Timestamp::dawn(day, zone))
}
