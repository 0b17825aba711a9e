//! [`Terms`]: the settings under which conversations are settled.

use std::ops::Range;
use std::time::Duration;

use crate::account::Tariff;
use crate::plumbing::calendar::Zone;
use crate::plumbing::time::Timestamp;

/// All that settling depends on beside the evidence.
#[derive(Clone)]
pub struct Terms<'a> {
    pub tariff: &'a Tariff,
    pub zone: Zone,
    /// In the place of each proxy's own.
    pub turn_gap: Option<Duration>,
    /// Only its turns are summed.
    pub period: Range<Timestamp>,
    /// The rows are to outlive their evidence.
    pub pruned_before: Option<Timestamp>,
}

impl<'a> Terms<'a> {
    pub fn new(tariff: &'a Tariff, zone: Zone) -> Self {
        Self { tariff, zone, turn_gap: None, period: Timestamp::ALL_TIME, pruned_before: None }
    }
}
