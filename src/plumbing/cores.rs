//! Spreading work over threads.

use std::sync::atomic::{AtomicUsize, Ordering};

/// On every core. The results are in the order of `all`.
pub fn map<'a, T: Sync, U: Send>(all: &'a [T], work: impl Fn(&'a T) -> U + Sync) -> Vec<U> {
    map_on(std::thread::available_parallelism().map_or(1, usize::from), all, work)
}

/// The same on so many threads, each of which takes the next that waits.
pub fn map_on<'a, T: Sync, U: Send>(
    threads: usize,
    all: &'a [T],
    work: impl Fn(&'a T) -> U + Sync,
) -> Vec<U> {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(places.map_while(|place| Some((place, work(all.get(place)?)))))
    };
    let mut done = std::thread::scope(|scope| {
        let helpers = Vec::from_iter((1..threads.min(all.len())).map(|_| scope.spawn(take_turns)));
        let mut done = take_turns();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_unstable_by_key(|(place, _)| *place);
    done.into_iter().map(|(_, result)| result).collect()
}
