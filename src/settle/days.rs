//! [`Days`]: one conversation's attribution, kept apart for each day of a period.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::attribution::Attribution;
use super::causes::{Causes, ServerTax};
use crate::account::Turn;
use crate::ledger::store::History;
use crate::plumbing::calendar::{Date, Zone};
use crate::plumbing::time::Timestamp;

pub struct Days<'a> {
    period: Range<Timestamp>,
    zone: &'a Zone,
    /// `None` stands for all time outside the period.
    by_day: BTreeMap<Option<Date>, Attribution>,
}

/// What a conversation's tax was due to.
pub struct Attributed {
    pub causes: Causes,
    /// For each day apart, if it has several.
    pub servers: Vec<ServerTax>,
}

impl<'a> Days<'a> {
    pub fn new(period: Range<Timestamp>, zone: &'a Zone) -> Self {
        Self { period, zone, by_day: BTreeMap::new() }
    }

    fn day_of(&self, started: Timestamp) -> Option<Date> {
        self.period.contains(&started).then(|| started.day_in(self.zone))
    }

    /// For the turn that started then.
    pub(super) fn at(&mut self, started: Timestamp) -> &mut Attribution {
        self.by_day.entry(self.day_of(started)).or_default()
    }

    /// All the turns of a conversation that only a proxy saw.
    pub(super) fn add_proxied(&mut self, turns: &[Turn]) {
        let days = Vec::from_iter(turns.iter().map(|it| self.day_of(it.at.unwrap_or_default())));
        let (mut rest, mut earlier) = (turns, HashMap::new());
        for run in days.chunk_by(PartialEq::eq) {
            let (of_day, later) = rest.split_at(run.len());
            self.by_day.entry(run[0]).or_default().add(of_day, &earlier);
            let carried_on =
                of_day.iter().filter(|_| !later.is_empty()).flat_map(|turn| &turn.made);
            for call in carried_on.map(|call| &call.record) {
                *earlier.entry(call.target).or_default() += call.arguments + call.delivered;
            }
            rest = later;
        }
    }

    /// `priced` are the conversation's turns within the period, with their dollars.
    pub fn finish(mut self, priced: &[Turn], history: &History) -> Attributed {
        self.by_day.remove(&None);
        let tax_usd = priced.iter().filter_map(|turn| turn.usd).sum();
        if self.by_day.len() <= 1 {
            let causes = self
                .by_day
                .into_values()
                .next()
                .unwrap_or_default()
                .finish(&history.targets, tax_usd);
            return Attributed { servers: causes.by_server(None), causes };
        }
        let mut usd_by_day = HashMap::<_, f64>::new();
        for turn in priced {
            *usd_by_day.entry(self.day_of(turn.at.unwrap_or_default())).or_default() +=
                turn.usd.unwrap_or(0.0);
        }
        let (mut whole, mut servers) = (Attribution::default(), Vec::new());
        for (day, attribution) in self.by_day {
            whole += attribution.clone();
            let usd = usd_by_day.get(&day).copied().unwrap_or(0.0);
            servers.extend(attribution.finish(&history.targets, usd).by_server(day));
        }
        Attributed { causes: whole.finish(&history.targets, tax_usd), servers }
    }
}
