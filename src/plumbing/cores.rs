//! Work on every core.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The results keep the order of `all`.
pub fn map<'a, T: Sync, U: Send>(all: &'a [T], work: impl Fn(&'a T) -> U + Sync) -> Vec<U> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let next = AtomicUsize::new(0);
    let share = || {
        let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(places.map_while(|place| Some((place, work(all.get(place)?)))))
    };
    let mut done = std::thread::scope(|scope| {
        let helpers = Vec::from_iter((1..cores.min(all.len())).map(|_| scope.spawn(share)));
        let mut done = share();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_unstable_by_key(|(place, _)| *place);
    done.into_iter().map(|(_, result)| result).collect()
}
