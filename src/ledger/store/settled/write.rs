//! Replacing settled conversations, and keeping the daily totals equal to their sum.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::entry::Entry;
use super::rows::*;
use crate::account::Key;
use crate::ledger::sql::{Database, Line, Record, Result, Value, record, values};
use crate::plumbing::sums::Summed;
use crate::plumbing::time::Timestamp;

/// So many conversations are named in one statement.
const AT_ONCE: usize = 500;

record!(Known { id: Key, digest: Key });

#[derive(Default)]
pub struct Replacement {
    pub entries: Vec<Entry>,
    /// Conversations that the evidence no longer has.
    pub gone: Vec<Key>,
    pub sightings: Vec<SightingRow>,
    /// Those of the sightings.
    pub labels: Vec<LabelsRow>,
}

#[derive(Clone, Copy)]
enum Sign {
    Add = 1,
    TakeBack = -1,
}

/// Must run in a transaction that keeps other settlers out.
pub fn replace(replacement: Replacement, database: &mut Database) -> Result<()> {
    let Replacement { mut entries, mut gone, sightings, mut labels } = replacement;
    let mut known = HashMap::new();
    for some in entries.chunks(AT_ONCE) {
        let from =
            format!("settled WHERE id IN ({})", listed(some.iter().map(|it| it.conversation.id)));
        database.each(&from, &[], |Known { id, digest }| _ = known.insert(id, digest))?;
    }
    entries.retain(|it| known.get(&it.conversation.id) != Some(&it.conversation.digest));
    let ids = Vec::from_iter(entries.iter().map(|it| it.conversation.id));
    gone.extend(ids.iter().filter(|id| known.contains_key(id)));
    for some in gone.chunks(AT_ONCE) {
        remove(&listed(some.iter().copied()), database)?;
    }
    labels.extend(entries.iter().flat_map(|it| it.labels.clone()));
    add_new(
        "labels",
        BTreeMap::from_iter(labels.into_iter().map(|it| (it.id, it))).into_values(),
        database,
    )?;
    add_entries(entries, database)?;
    for some in ids.chunks(AT_ONCE) {
        database.run(&to_daily(&listed(some.iter().copied()), Sign::Add))?;
    }
    add_sightings(sightings, database)
}

fn listed(ids: impl Iterator<Item = Key>) -> String {
    Vec::from_iter(ids.map(|id| id.0.to_string())).join(", ")
}

fn remove(ids: &str, database: &mut Database) -> Result<()> {
    let slots = format!("SELECT slot FROM turn_sums WHERE conversation IN ({ids})");
    database.run(&format!(
        "{};
         DELETE FROM daily_turns WHERE entries = 0 AND slot IN ({slots});
         DELETE FROM daily_items WHERE entries = 0 AND slot IN ({slots});
         DELETE FROM turn_sums WHERE conversation IN ({ids});
         DELETE FROM item_sums WHERE conversation IN ({ids});
         DELETE FROM trial_sums WHERE conversation IN ({ids});
         DELETE FROM sightings WHERE owner IN ({ids});
         DELETE FROM settled WHERE id IN ({ids})",
        to_daily(ids, Sign::TakeBack)
    ))
}

fn to_daily(ids: &str, sign: Sign) -> String {
    let sign = sign as i8;
    let one = |daily: &str, lines: &str, labels: &str, key: &str, names: Vec<String>| {
        let each =
            |text: &dyn Fn(&String) -> String| Vec::from_iter(names.iter().map(text)).join(", ");
        format!(
            "INSERT INTO {daily} (slot, labels, {key}, entries, {})
             SELECT slot, {labels}, {key}, {sign} * count(*), {} FROM {lines} JOIN settled ON id = conversation
             WHERE conversation IN ({ids}) AND id IN ({ids}) GROUP BY slot, {labels}, {key}
             ON CONFLICT (slot, labels, {key}) DO UPDATE SET entries = {daily}.entries + excluded.entries, {}",
            names.join(", "),
            each(&|name| format!("{sign} * sum({name})")),
            each(&|name| format!("{name} = {daily}.{name} + excluded.{name}")),
        )
    };
    let turns = one(
        "daily_turns",
        "turn_sums",
        "labels",
        "day_before, model_day_before",
        TurnSums::names(),
    );
    format!(
        "{turns}; {}",
        one("daily_items", "item_sums", "team_labels", "item", ItemSums::names())
    )
}

fn add_entries(mut entries: Vec<Entry>, database: &mut Database) -> Result<()> {
    let slots = BTreeMap::from_iter(entries.iter_mut().flat_map(|it| it.slots.drain()));
    add_new("slots", slots.into_values(), database)?;
    let mut named = BTreeMap::from_iter(
        entries.iter_mut().flat_map(|it| it.named.drain(..)).map(|it| (it[0].id, it)),
    );
    for some in Vec::from_iter(named.keys().copied()).chunks(AT_ONCE) {
        let from = format!(
            "(SELECT id, id AS digest FROM items WHERE place = 0 AND id IN ({})) AS known",
            listed(some.iter().copied())
        );
        database.each(&from, &[], |known: Known| _ = named.remove(&known.id))?;
    }
    add_new("items", named.values().flat_map(|rows| rows.iter().cloned()), database)?;
    add_lines("turn_sums", entries.iter_mut().flat_map(|it| it.turns.drain(..)), database)?;
    add_lines("item_sums", entries.iter_mut().flat_map(|it| it.items.drain(..)), database)?;
    add_lines("trial_sums", entries.iter_mut().flat_map(|it| it.trial.drain(..)), database)?;
    add_new("settled", entries.into_iter().map(|it| it.conversation), database)
}

fn add_new<R: Record + Into<Vec<Value>>>(
    table: &str,
    rows: impl Iterator<Item = R>,
    database: &mut Database,
) -> Result<()> {
    database.insert(table, R::COLUMNS, "ON CONFLICT DO NOTHING", rows.map(R::into))
}

fn add_lines<K: Record + Into<Vec<Value>>, S: Summed>(
    table: &str,
    lines: impl Iterator<Item = Line<K, S>>,
    database: &mut Database,
) -> Result<()> {
    database.insert(table, &Line::<K, S>::columns(), "", lines.map(Vec::from))
}

/// Only what a host still had at its latest start is kept.
fn add_sightings(mut sightings: Vec<SightingRow>, database: &mut Database) -> Result<()> {
    let mut latest = HashMap::<Key, Timestamp>::new();
    for sighting in &sightings {
        let began = latest.entry(sighting.labels).or_default();
        *began = sighting.began.max(*began);
    }
    sightings.retain(|it| it.ended >= latest[&it.labels]);
    let owners = BTreeSet::from_iter(sightings.iter().map(|it| values![it.owner]));
    database.execute_each("DELETE FROM sightings WHERE owner = $1", &Vec::from_iter(owners))?;
    add_new("sightings", sightings.into_iter(), database)?;
    let outdated = "DELETE FROM sightings WHERE labels = $1 AND ended < (SELECT max(began) FROM sightings WHERE labels = $1)";
    database
        .execute_each(outdated, &Vec::from_iter(latest.into_keys().map(|it| values![it])))
        .map(drop)
}

/// Only these still tell which tools a host had, once its conversations have been pruned.
pub fn copy_sightings(from: &mut Database, to: &mut Database) -> Result<()> {
    let sightings = from.all("sightings", &[])?;
    let labels = from.all("labels WHERE id IN (SELECT labels FROM sightings)", &[])?;
    replace(Replacement { sightings, labels, ..Replacement::default() }, to)
}

/// Of the pruned conversations that were active in `span`.
pub(in crate::ledger::store) fn pruned_ids(
    span: &Range<Timestamp>,
    database: &mut Database,
) -> Result<Vec<Key>> {
    let from = "settled WHERE pruned_before IS NOT NULL AND ended >= $1 AND started < $2";
    Ok(database
        .all::<Known>(from, &values![span.start, span.end])?
        .into_iter()
        .map(|it| it.id)
        .collect())
}

/// Hands `take` the pruned conversations that were active in `span`, some at a time.
pub fn pruned_entries(
    span: &Range<Timestamp>,
    database: &mut Database,
    mut take: impl FnMut(Vec<Entry>) -> Result<()>,
) -> Result<()> {
    for some in pruned_ids(span, database)?.chunks(AT_ONCE) {
        take(entries(&listed(some.iter().copied()), database)?)?;
    }
    Ok(())
}

fn entries(ids: &str, database: &mut Database) -> Result<Vec<Entry>> {
    let of = |table: &str| format!("{table} WHERE conversation IN ({ids})");
    let conversations = format!("settled WHERE id IN ({ids})");
    let mut all = HashMap::<Key, Entry>::new();
    for conversation in database.all::<SettledRow>(&conversations, &[])? {
        all.entry(conversation.id).or_default().conversation = conversation.clone();
    }
    let labels = format!(
        "labels WHERE id IN (SELECT labels FROM {conversations} UNION SELECT team_labels FROM {conversations})"
    );
    let labels = HashMap::<_, _>::from_iter(
        database.all::<LabelsRow>(&labels, &[])?.into_iter().map(|it| (it.id, it)),
    );
    let slots = database.all::<SlotRow>(
        &format!("slots WHERE id IN (SELECT slot FROM {})", of("turn_sums")),
        &[],
    )?;
    let slots = HashMap::<_, _>::from_iter(slots.into_iter().map(|it| (it.id, it)));
    let named = database.all::<ItemRow>(
        &format!("items WHERE id IN (SELECT item FROM {}) ORDER BY id, place", of("item_sums")),
        &[],
    )?;
    let named = HashMap::<_, Arc<[_]>>::from_iter(
        named.chunk_by(|row, next| row.id == next.id).map(|it| (it[0].id, it.into())),
    );
    for line in database.lines::<TurnKey, _>(
        &format!("SELECT {} FROM {}", TurnLine::columns(), of("turn_sums")),
        &[],
    )? {
        let entry = all.entry(line.key.conversation).or_default();
        entry.slots.insert(line.key.slot, slots.get(&line.key.slot).cloned().unwrap_or_default());
        entry.turns.push(line);
    }
    for line in database.lines::<ItemKey, _>(
        &format!("SELECT {} FROM {}", ItemLine::columns(), of("item_sums")),
        &[],
    )? {
        let entry = all.entry(line.key.conversation).or_default();
        entry.named.extend(named.get(&line.key.item).cloned());
        entry.items.push(line);
    }
    for line in database.lines::<TrialKey, _>(
        &format!("SELECT {} FROM {}", TrialLine::columns(), of("trial_sums")),
        &[],
    )? {
        all.entry(line.key.conversation).or_default().trial.push(line);
    }
    for Entry { conversation, labels: own, .. } in all.values_mut() {
        own.extend(
            [conversation.labels, conversation.team_labels]
                .iter()
                .filter_map(|id| labels.get(id).cloned()),
        );
    }
    Ok(all.into_values().collect())
}

/// Deletes what no conversation refers to any more.
pub(in crate::ledger::store) fn tidy(database: &mut Database) -> Result<()> {
    database.run(
        "DELETE FROM slots WHERE id IN (SELECT id FROM slots EXCEPT SELECT slot FROM daily_turns);
         DELETE FROM items WHERE id IN (SELECT id FROM items EXCEPT SELECT item FROM daily_items);
         DELETE FROM labels WHERE id IN (SELECT id FROM labels EXCEPT SELECT labels FROM settled
             EXCEPT SELECT team_labels FROM settled EXCEPT SELECT labels FROM sightings)",
    )
}
