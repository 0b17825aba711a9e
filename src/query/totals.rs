//! [`Totals`]: the settled tables at one moment and at today's prices. Every view gets its figures here.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;

use super::amount::{Amount, Share, Weights};
use super::filter::{Clauses, Dimension, Lines, Query, UNLABELLED};
use super::rates::{input, picos, weight};
use super::selection::Selection;
use crate::account::Key;
use crate::ledger::sql::{Database, Line, Record, Result, record};
use crate::ledger::store::Pusher;
use crate::ledger::store::settled;
use crate::ledger::store::settled::TurnSums;
use crate::plumbing::calendar::Zone;
use crate::plumbing::sums::{Summed, summed};
use crate::plumbing::time::Timestamp;

pub struct Totals<'a> {
    pub(super) database: &'a mut Database,
    pub(super) evidence: Evidence<'a>,
    /// The `WITH` clause that has the prices.
    pub(super) rates: String,
    /// The turns that were selected. A view may narrow it.
    pub query: Query,
    pub zone: Zone,
    /// Pruned turns that were left out when the scratch tables were filled.
    pub(super) left_out_turns: f64,
}

/// Where the tool lists and the called tools are.
pub(super) enum Evidence<'a> {
    WithTotals,
    /// The totals are in scratch tables.
    Apart(&'a mut Database),
    /// There is no ledger yet.
    None,
}

/// The turns that have these labels.
pub struct Row {
    pub labels: [Option<String>; 2],
    pub share: Share,
}

record!(
    /// The turns of one host and team that have the same traits.
    GroupKey {
        host: Option<String>,
        team: Option<String>,
        service: Option<String>,
        model: Option<String>,
        variant: String,
        is_modelled: bool,
        mode: String,
        turn_source: String,
        definitions_from: String,
        token_counts: Option<String>,
        profile: Option<String>,
        zone: Option<String>,
        pruned_before: Option<Timestamp>,
    }
);

const OF_GROUP: &str = "host, team, service, model, variant, is_modelled, slots.mode, slots.turn_source, definitions_from, token_counts, profile, zone, slots.pruned_before";

record!(KindKey { host: Option<String>, team: Option<String>, service: Option<String>, kind: String });
summed!(KindSums { tokens: f64, picos: f64, lost_picos: f64 });

summed!(GroupSums { amount: Amount, weights: Weights, turns: TurnSums });

pub type Group = Line<GroupKey, GroupSums>;

record!(BucketKey { host: Option<String>, mode: String, team: Option<String>, service: Option<String>, bucket: String });
summed!(Bucket { count: f64, sum: f64 });

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Dearest,
    Latest,
}

record!(ConversationKey {
    id: Key,
    book: Key,
    /// `None` once it has been pruned.
    name: Option<String>,
    parent: Option<String>,
    kind: String,
    mode: String,
    turn_source: String,
    started: Timestamp,
    ended: Timestamp,
    team: Option<String>,
    user_name: Option<String>,
    project: Option<String>,
    host: Option<String>,
    service: Option<String>,
});

const OF_CONVERSATION: &str = "settled.id, book, name, parent, kind, settled.mode, settled.turn_source, started, ended, team, user_name, project, host, service";

record!(
    /// Some turns of one conversation that have one standing in a trial. That is JSON.
    OutcomeKey { id: Key, book: Key, name: Option<String>, kind: String, started: Timestamp, ended: Timestamp, standing: Bytes }
);

summed!(Outcome {
    amount: Amount,
    /// The bill in millionths of a plain token, and the part of that which has no price.
    weight: f64,
    unpriced_weight: f64,
    tool_errors: f64,
    held: f64,
    read_whole: f64,
    lost_caches: f64,
    without_definitions: f64,
});

impl Row {
    pub fn name(&self, place: usize) -> &str {
        self.labels[place].as_deref().unwrap_or(UNLABELLED)
    }
}

impl Totals<'_> {
    /// `ending` follows the conditions.
    fn select<K: Record, S: Summed>(
        &mut self,
        columns: &str,
        query: &Query,
        lines: Lines,
        ending: &str,
    ) -> Result<Vec<Line<K, S>>> {
        let Clauses { text, parameters } = query.clauses(lines);
        self.database
            .lines(&format!("{} SELECT {columns} {text} {ending}", self.rates), &parameters)
    }

    pub fn total(&mut self, query: &Query) -> Result<Share> {
        Ok(self.rows(query, &[])?.pop().map_or(Amount::default().share(), |row| row.share))
    }

    /// By up to two labels. Periods are in order of time, and names have the dearest first.
    pub fn rows(&mut self, query: &Query, by: &[Dimension]) -> Result<Vec<Row>> {
        record!(Labels { first: Option<String>, second: Option<String> });
        let [first, second] = [0, 1]
            .map(|place| by.get(place).map_or("CAST(NULL AS TEXT)".to_owned(), |it| it.column()));
        let columns = format!("{first}, {second}, {}", Amount::sql(&query.conversations(by)));
        let mut all =
            self.select::<Labels, Amount>(&columns, query, Lines::Turns, "GROUP BY 1, 2")?;
        all.retain(|line| line.sums.turns > 0.0);
        let mut of_first = HashMap::<_, Amount>::new();
        all.iter()
            .for_each(|line| *of_first.entry(line.key.first.clone()).or_default() += line.sums);
        let rank = |amount: Amount, by: Option<&Dimension>| match by {
            Some(Dimension::Time(_)) => Reverse((0, 0)),
            _ => Reverse(((amount.bill_picos / 1e6) as u64, amount.cumulative as u64)),
        };
        all.sort_by_cached_key(|Line { key, sums }| {
            (
                rank(of_first[&key.first], by.first()),
                key.first.clone(),
                rank(*sums, by.last()),
                key.second.clone(),
            )
        });
        Ok(all
            .into_iter()
            .map(|Line { key, sums }| Row { labels: [key.first, key.second], share: sums.share() })
            .collect())
    }

    /// Every figure. A conversation counts in the group of its first turn.
    pub fn groups(&mut self, query: &Query) -> Result<Vec<Group>> {
        let sums =
            Vec::from_iter(TurnSums::names().iter().map(|name| format!("sum({name})"))).join(", ");
        let columns = format!(
            "{OF_GROUP}, {}, {}, {sums}",
            Amount::sql(&query.conversations(&[])),
            Weights::sql()
        );
        self.select(
            &columns,
            query,
            Lines::Turns,
            &format!("GROUP BY {OF_GROUP} ORDER BY {OF_GROUP}"),
        )
    }

    /// For each host and team, the tokens and the dollars of each kind of part.
    pub fn kinds(&mut self, query: &Query) -> Result<Vec<Line<KindKey, KindSums>>> {
        let Clauses { text, parameters } = query.clauses(Lines::Items);
        let sql = format!(
            "{}, by_item AS (SELECT host, team, service, item, sum({} + bill_output) AS tokens, sum({}) AS picos, sum({} - {} * rates.read) AS lost {text} GROUP BY host, team, service, item)
             SELECT host, team, service, kind, sum(tokens), sum(picos), sum(lost) FROM by_item JOIN items ON id = item AND place = 0
             WHERE kind IS NOT NULL GROUP BY host, team, service, kind",
            self.rates, input("bill"), picos("bill"), picos("lost"), input("lost")
        );
        self.database.lines(&sql, &parameters)
    }

    /// For each host, mode and team, the turns by the bucket of their tax, and the sum of that tax.
    pub fn turn_taxes(&mut self, query: &Query) -> Result<Vec<Line<BucketKey, Bucket>>> {
        let key = "host, slots.mode, team, service, (SELECT name FROM items WHERE id = item AND place = 0)";
        let ending = "AND item IN (SELECT id FROM items WHERE role = 'turn-tax') GROUP BY host, slots.mode, team, service, item";
        self.select(&format!("{key}, sum(times), sum(added)"), query, Lines::Items, ending)
    }

    /// Pruned turns that may belong to the period, and are in none of its figures.
    pub fn left_out_turns(&mut self, query: &Query) -> Result<u64> {
        record!(Any { any: i64 });
        let (Clauses { text, parameters }, span) = (query.conditions(), query.span());
        let sql = format!(
            "SELECT CAST(0 AS BIGINT), sum(turns) FROM {} JOIN slots ON slots.id = sums.slot
             WHERE {text} AND slots.dawn < {} AND slots.dusk > {} AND NOT ({})",
            query.tables(Lines::Turns),
            span.end.0,
            span.start.0,
            query.is_in_period()
        );
        let cut: f64 =
            self.database.lines::<Any, f64>(&sql, &parameters)?.iter().map(|line| line.sums).sum();
        Ok((cut + self.left_out_turns) as u64)
    }

    /// The latest time before which the ledger was pruned.
    pub(super) fn pruned_before(&mut self) -> Result<Option<Timestamp>> {
        let latest = "SELECT max(pruned_before) FROM slots";
        self.evidence().map(|ledger| ledger.integer(latest, &[]).map(Timestamp)).transpose()
    }

    /// Of the settled conversations that reach into the selection's period, and of the selection itself.
    pub(super) fn digest(&mut self, selection: &Selection) -> Result<Key> {
        let Range { start, end } = selection.span();
        let sql = format!(
            "SELECT digest FROM settled WHERE ended >= {} AND started < {} ORDER BY id",
            start.0, end.0
        );
        let mut digests = Vec::new();
        self.database.each_row(&sql, |row| digests.extend_from_slice(row))?;
        // An end after the last turn cuts nothing, and it is another one each time.
        let last = Timestamp(self.database.integer("SELECT max(ended) FROM settled", &[])?);
        let period = Some(start..if end > last { Timestamp::LAST } else { end });
        let selection = format!("{:?}", Selection { period, ..selection.clone() });
        Ok(Key::of(&(selection, settled::digest(digests))))
    }

    /// The first `most` that are not pruned, each with what it has of the query's turns.
    pub fn conversations(
        &mut self,
        query: &Query,
        order: Order,
        most: usize,
    ) -> Result<Vec<Line<ConversationKey, Amount>>> {
        let ids = match order {
            Order::Dearest => self.dearest(query, most)?,
            Order::Latest => self.latest(query, most)?,
        };
        let columns = format!("{OF_CONVERSATION}, {}", Amount::sql("CAST(1 AS FLOAT8)"));
        let query = Query { ids: Some(ids), ..query.clone() };
        let mut all = self.select::<ConversationKey, Amount>(
            &columns,
            &query,
            Lines::Turns,
            &format!("GROUP BY {OF_CONVERSATION}"),
        )?;
        all.sort_by_key(|Line { key, sums }| {
            Reverse((
                (order == Order::Dearest)
                    .then_some((sums.bill_picos as u64, sums.cumulative as u64)),
                key.started,
                key.id,
            ))
        });
        Ok(all)
    }

    fn dearest(&mut self, query: &Query, most: usize) -> Result<Vec<Key>> {
        record!(Ranked { id: Key });
        let ending = format!(
            "AND slots.pruned_before IS NULL GROUP BY 1 ORDER BY 2 DESC, sum(tax) DESC, max(began) DESC LIMIT {most}"
        );
        let all = self.select::<Ranked, f64>(
            &format!("conversation, sum({})", picos("bill")),
            query,
            Lines::TurnsToRank,
            &ending,
        )?;
        Ok(all.into_iter().map(|line| line.key.id).collect())
    }

    fn latest(&mut self, query: &Query, most: usize) -> Result<Vec<Key>> {
        record!(Ranked { id: Key });
        let (Clauses { text, parameters }, span) = (query.conditions(), query.span());
        let from = format!(
            "(SELECT settled.id FROM settled JOIN labels ON labels.id = settled.labels
              WHERE name IS NOT NULL AND ended >= {} AND started < {} AND EXISTS
                  (SELECT 1 FROM turn_sums JOIN slots ON slots.id = slot WHERE conversation = settled.id AND {text} AND {})
              ORDER BY ended DESC LIMIT {most}) AS latest",
            span.start.0, span.end.0, query.is_in_period()
        );
        Ok(self.database.all::<Ranked>(&from, &parameters)?.into_iter().map(|it| it.id).collect())
    }

    /// Of the conversations that a host in a trial may have had. A fleet has too many to hold twice.
    pub fn each_outcome(
        &mut self,
        visit: impl FnMut(Line<OutcomeKey, Outcome>) -> Result<()>,
    ) -> Result<()> {
        let (bill, none) = (weight("bill"), "CAST(0 AS FLOAT8)");
        let columns = format!(
            "settled.id, book, name, kind, started, ended, standing, {none}, turns, tax, {none}, {}, {}, turns * (1 - priced), {none},
             {bill}, {bill} * (1 - priced), tool_errors, held, read_whole, lost_caches, without_definitions",
            picos("taxed"),
            picos("bill")
        );
        let Clauses { text, parameters } = self.query.clauses(Lines::Trial);
        self.database.each_line(
            &format!("{} SELECT {columns} {text}", self.rates),
            &parameters,
            visit,
        )
    }

    /// Of the other conversations that were active in `span`. Their standing is empty.
    pub fn outside_trials(
        &mut self,
        query: &Query,
        span: &std::ops::Range<Timestamp>,
    ) -> Result<Vec<Line<OutcomeKey, Amount>>> {
        let key = "settled.id, book, name, kind, started, ended";
        let ending = format!(
            "AND ended >= {} AND started <= {} AND NOT EXISTS (SELECT 1 FROM trial_sums WHERE conversation = settled.id) GROUP BY {key}",
            span.start.0, span.end.0
        );
        let columns = format!("{key}, CAST(NULL AS BYTEA), {}", Amount::sql("CAST(0 AS FLOAT8)"));
        self.select(&columns, query, Lines::TurnsOfConversations, &ending)
    }

    /// By book, when its last conversation ended.
    pub(super) fn last_turns(&mut self, pushers: &[Pusher]) -> Result<HashMap<Key, Timestamp>> {
        record!(Last { book: Key, ended: Option<Timestamp> });
        let books = String::from_iter(pushers.iter().map(|it| format!(", ({})", it.book.0.0)));
        let from = format!(
            "(SELECT column1 AS book, (SELECT max(ended) FROM settled WHERE book = column1) AS ended FROM (VALUES (CAST(0 AS BIGINT)){books}) AS books) AS last"
        );
        Ok(self
            .database
            .all::<Last>(&from, &[])?
            .into_iter()
            .filter_map(|it| Some((it.book, it.ended?)))
            .collect())
    }

    pub(super) fn evidence(&mut self) -> Option<&mut Database> {
        match &mut self.evidence {
            Evidence::WithTotals => Some(self.database),
            Evidence::Apart(ledger) => Some(ledger),
            Evidence::None => None,
        }
    }
}
