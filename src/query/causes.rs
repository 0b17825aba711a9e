//! [`Causes`]: what each part, tool and server added to some turns.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::filter::{Clauses, Lines, Query};
use super::offers::Offers;
use super::rates::{input, picos};
use super::totals::Totals;
use crate::account::{CallKind, PICOS_A_DOLLAR, PartKind, PartName};
use crate::ledger::metrics::Buckets;
use crate::ledger::sql::{Line, Record, Result, StoreError};
use crate::ledger::store::settled::{Item, ItemRow};
use crate::ledger::store::targets;
use crate::plumbing::sums::{Rounding, Summed, summed};
use crate::settle::{List, Spellings};

summed!(
    /// See [`crate::ledger::store::settled::ItemSums`].
    Figures {
        times: f64,
        errors: f64,
        added: f64,
        raw: f64,
        counted: f64,
        /// The model's, over all the turns that carried it.
        tokens: f64,
        picos: f64,
        lost_tokens: f64,
        lost_picos: f64,
        unpriced_times: f64,
        /// 0 if none of its turns has a price.
        priced_lines: f64,
    }
);

#[derive(Debug, Default)]
pub struct Causes {
    pub items: BTreeMap<Item, Figures>,
    pub offers: Offers,
}

impl Figures {
    pub fn usd(self) -> f64 {
        self.picos / PICOS_A_DOLLAR
    }

    pub fn lost_usd(self) -> f64 {
        self.lost_picos / PICOS_A_DOLLAR
    }
}

impl Totals<'_> {
    /// A conversation that never called a tool knows only its host's spelling, so the names are compared once more here.
    pub fn causes(&mut self, query: &Query) -> Result<Causes> {
        let lines = self.item_lines(query)?;
        let sightings = self.sightings(query)?;
        let called = self.evidence().map(targets).transpose()?.unwrap_or_default();
        let items = || lines.chunk_by(|line, next| line.key.id == next.key.id);
        let is_list = |item: &&[Line<ItemRow, Figures>]| {
            [PartKind::Definition.name(), PartKind::Instructions.name()]
                .contains(&&*item[0].key.role)
        };
        let listed = items().filter(is_list).map(|item| List {
            names: item
                .iter()
                .filter(|it| it.key.call_kind == CallKind::Tool.name())
                .map(|it| (&*it.key.server, &*it.key.name))
                .collect(),
            is_exact: item[0].key.is_exact,
        });
        let lists = Vec::from_iter(listed.chain(sightings.iter().map(|it| List::of(&it.surface))));
        let spellings = Spellings::of(called.values().map(Arc::as_ref), &lists);
        let mut causes = Causes { offers: Offers::of(&sightings, &spellings), ..Causes::default() };
        for item in items() {
            let mut roundings = vec![Rounding::default(); Figures::names().len()];
            for Line { key, sums } in item {
                let (mut figures, mut roundings) = (*sums, roundings.iter_mut());
                figures.visit(&mut |figure| {
                    *figure = roundings.next().map_or(0.0, |it| it.next(*figure * key.share))
                });
                figures.priced_lines = sums.priced_lines;
                let item = match Item::of(key.clone())
                    .ok_or_else(|| StoreError::Damaged("items".to_owned()))?
                {
                    Item::Part(part) if part.is_tax() => {
                        Item::Part(PartName { of: spellings.target(&part.of), ..part })
                    }
                    Item::Undivided(server) => Item::Undivided(spellings.server(&server)),
                    other => other,
                };
                *causes.items.entry(item).or_default() += figures;
            }
        }
        causes.items.retain(|_, figures| !Figures { priced_lines: 0.0, ..*figures }.is_zero());
        Ok(causes)
    }

    /// A list has a line for each of its parts, each with the sums of the whole list.
    fn item_lines(&mut self, query: &Query) -> Result<Vec<Line<ItemRow, Figures>>> {
        let Clauses { text, parameters } = query.clauses(Lines::Items);
        let sql = format!(
            "{}, by_item (item, {names}) AS (SELECT item, sum(times), sum(errors), sum(added), sum(raw), sum(counted),
                 sum({} + bill_output), sum({}), sum({lost}), sum({} - {lost} * rates.read), sum(times * (1 - priced)), sum(priced)
                 {text} GROUP BY item)
             SELECT {}, {names} FROM by_item JOIN items ON id = item ORDER BY id, place",
            self.rates,
            input("bill"),
            picos("bill"),
            picos("lost"),
            ItemRow::COLUMNS,
            lost = input("lost"),
            names = Figures::names().join(", "),
        );
        self.database.lines(&sql, &parameters)
    }
}

impl Causes {
    pub fn parts(&self) -> impl Iterator<Item = (&PartName, Figures)> {
        self.items.iter().filter_map(|(item, figures)| {
            if let Item::Part(part) = item { Some((part, *figures)) } else { None }
        })
    }

    /// By server, the tax of pruned turns that have no parts.
    pub fn undivided(&self) -> impl Iterator<Item = (&String, Figures)> {
        self.items.iter().filter_map(|(item, figures)| {
            if let Item::Undivided(server) = item { Some((server, *figures)) } else { None }
        })
    }

    /// By server, the microseconds of its calls.
    pub fn latency(&self) -> BTreeMap<&str, Buckets> {
        let mut all = BTreeMap::<_, Buckets>::new();
        for (item, figures) in &self.items {
            if let Item::Latency { server, bucket } = item {
                all.entry(server.as_str()).or_default().add(
                    *bucket,
                    figures.times as u64,
                    figures.added as u64,
                );
            }
        }
        all
    }
}
