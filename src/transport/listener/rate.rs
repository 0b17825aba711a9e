//! A limit on each caller's requests, which allows a minute's worth at once.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use dashmap::DashMap;

const MINUTE: Duration = Duration::from_secs(60);

/// For each caller, when its allowance will be whole again.
#[derive(Default)]
pub(super) struct Rates(DashMap<String, Instant>);

impl Rates {
    /// The error is how long to wait.
    pub(super) fn take(&self, caller: &str, per_minute: NonZeroU32) -> Result<(), Duration> {
        let now = Instant::now();
        if !self.0.contains_key(caller) && self.0.len().is_power_of_two() {
            self.0.retain(|_, whole_at| *whole_at > now);
        }
        let mut whole_at = self.0.entry(caller.to_owned()).or_insert(now);
        let next = now.max(*whole_at) + MINUTE / per_minute.get();
        if next > now + MINUTE {
            return Err(next - now - MINUTE);
        }
        *whole_at = next;
        Ok(())
    }
}
