//! Which surfaces a host was sending at a given time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Key, Served, SurfaceCost};
use crate::plumbing::time::Timestamp;

#[derive(Debug, Default)]
pub struct Timeline {
    /// Per source, in order of time.
    served: HashMap<Key, Vec<Served>>,
}

impl Timeline {
    /// A proxy that is killed books no end, so a connection without one is believed only this long.
    pub const BELIEVED_OPEN: Duration = Duration::from_secs(24 * 3600);

    pub fn insert(&mut self, mut served: Served) {
        let history = self.served.entry(served.source).or_default();
        let place = history.partition_point(|earlier| earlier.at <= served.at);
        if let Some((surface, tool)) = served.surface.as_mut().zip(served.loaded.as_ref()) {
            let before = history[..place].iter().rfind(|it| it.server_set == served.server_set);
            let before =
                before.and_then(|it| it.surface.as_ref()).filter(|it| it.key == surface.key);
            *surface = Arc::new(before.unwrap_or(surface).with_loaded(tool));
        }
        history.insert(place, served);
    }

    pub fn forget(&mut self, source: Key) {
        self.served.remove(&source);
    }

    pub fn of_source(&self, source: Key) -> &[Served] {
        self.served.get(&source).map_or(&[], Vec::as_slice)
    }

    /// The newest surface of each set of servers as of `as_of`, over those of `sources` that were
    /// still connected at `connected_at`.
    pub fn surfaces_at(
        &self,
        sources: &[Key],
        connected_at: Timestamp,
        as_of: Timestamp,
    ) -> Vec<Arc<SurfaceCost>> {
        let mut newest: Vec<&Served> = Vec::new();
        for &source in sources {
            let history = self.of_source(source);
            let has_ended = |set| {
                let last = history.iter().rfind(|served| served.server_set == set);
                last.is_some_and(|last| last.surface.is_none() && last.at < connected_at)
            };
            let known = &history[..history.partition_point(|served| served.at <= as_of)];
            for served in known
                .iter()
                .filter(|served| served.surface.is_some() && !has_ended(served.server_set))
            {
                match newest.iter_mut().find(|newer| newer.server_set == served.server_set) {
                    Some(newer) if newer.at <= served.at => *newer = served,
                    Some(_) => {}
                    None => newest.push(served),
                }
            }
        }
        newest.into_iter().filter_map(|served| served.surface.clone()).collect()
    }
}
