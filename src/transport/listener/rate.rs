//! A limit on each caller's requests, which allows a minute's worth at once.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MINUTE: Duration = Duration::from_secs(60);

/// For each caller, when its allowance will be whole again.
#[derive(Default)]
pub(super) struct Rates(Mutex<HashMap<String, Instant>>);

impl Rates {
    /// The error is how long to wait.
    pub(super) fn take(&self, caller: &str, per_minute: NonZeroU32) -> Result<(), Duration> {
        let (now, mut whole_at) = (Instant::now(), self.0.lock());
        let next = whole_at.get(caller).map_or(now, |at| now.max(*at)) + MINUTE / per_minute.get();
        if next > now + MINUTE {
            return Err(next - now - MINUTE);
        }
        if whole_at.len() == whole_at.capacity() {
            whole_at.retain(|_, at| *at > now);
        }
        whole_at.insert(caller.to_owned(), next);
        Ok(())
    }
}
