//! The totals that formats 4 to 7 kept of pruned conversations, as settled rows.
//!
//! Those totals have dollars by conversation, day and server, but tokens and tools only for all that was pruned
//! together. So each conversation is undivided, and one more entry without turns spans them all. That entry takes
//! the undivided sums back and gives them by tool, so a period that holds all of it has every figure.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::Value;

use crate::account::{
    Billed, Key, PICOS_A_DOLLAR, PartKind, PartName, SurfaceCost, Target, ToolCost, TurnSource,
};
use crate::hosts::files::HostKind;
use crate::ledger::sql::{Database, Line, Result, StoreError, record};
use crate::ledger::store::settled::*;
use crate::ledger::store::surfaces;
use crate::ledger::store::tables::Rows;
use crate::mcp::protocol::Json;
use crate::model::tokens::Tokenizer;
use crate::plumbing::calendar::{Date, Zone, day_after};
use crate::plumbing::sums::Summed;
use crate::plumbing::time::Timestamp;

record!(PrunedRow { id: Key, book: Key, cut: Timestamp, totals: Bytes });

struct Batch {
    row: PrunedRow,
    totals: Value,
    zone: Zone,
}

pub(super) fn convert(database: &mut Database) -> Result<()> {
    record!(Listed { id: Key });
    for Listed { id } in database.all("pruned", &[])? {
        let row: PrunedRow =
            database.all("pruned WHERE id = $1", &[id.into()])?.pop().unwrap_or_default();
        let totals: Value = serde_json::from_slice(&row.totals)
            .map_err(|_| StoreError::Damaged("totals".to_owned()))?;
        let zone =
            totals["zones"][0].as_str().and_then(|name| name.parse().ok()).unwrap_or_default();
        let batch = Batch { row, totals, zone };
        let mut entries = Vec::from_iter(
            batch.bills().iter().enumerate().map(|(place, bill)| batch.entry(place, bill)),
        );
        entries.extend(batch.divisions(&entries));
        let sightings = batch.sightings(&entries, database)?;
        replace(Replacement { entries, sightings, ..Replacement::default() }, database)?;
    }
    Ok(())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn charged(usd: &Value) -> Billed {
    Billed { charged: (number(usd) * PICOS_A_DOLLAR).round(), ..Billed::default() }
}

fn decoded<T: serde::de::DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

fn rest_of_bill() -> Item {
    Item::Part(PartName::of_host(PartKind::Unexplained, "pruned"))
}

fn add_item(entry: &mut Entry, slot: Key, item: &Item, sums: ItemSums) {
    if !sums.is_zero() {
        let item = entry.named.push_mut(item.rows())[0].id;
        entry.items.push(Line { key: ItemKey { slot, item, ..ItemKey::default() }, sums });
    }
}

impl Batch {
    /// Format 4 has no statement. Its dollars are known only in sum, so they can be given to a single group alone.
    fn bills(&self) -> Vec<Value> {
        let (groups, cost) = (list(&self.totals["groups"]), &self.totals["cost"]);
        let is_one = groups
            .iter()
            .all(|it| ["host", "team"].iter().all(|key| it[0][key] == groups[0][0][key]));
        let undated = |(place, pair): (usize, &Value)| {
            let (group, mut amount) = (&pair[0], pair[1].clone());
            let kinds = ["definitions", "instructions", "arguments", "results", "skills"];
            amount["cumulative"] =
                kinds.iter().map(|kind| number(&pair[1][kind])).sum::<f64>().into();
            match (is_one && cost["total_usd"].is_number(), place) {
                (true, 0) => ["usd", "total_usd", "unpriced_turns"]
                    .iter()
                    .for_each(|key| amount[key] = cost[key].clone()),
                (true, _) => {}
                (false, _) => amount["unpriced_turns"] = amount["turns"].clone(),
            }
            serde_json::json!({"host": group["host"], "affiliation": {"team": group["team"]}, "mode": group["mode"], "ended": self.row.cut.0 - 1,
                "turn_source": group["turn_source"], "conversations": pair[1]["conversations"], "days": [{"amount": amount}]})
        };
        match list(&self.totals["statement"]) {
            [] => groups.iter().enumerate().map(undated).collect(),
            bills => bills.to_vec(),
        }
    }

    fn blank(&self, place: usize, bill: &Value) -> Entry {
        let host = bill["host"].as_str().map(HostKind::usual_name);
        let labels = LabelsRow::new(&decoded(&bill["affiliation"]).unwrap_or_default(), host);
        let conversation = SettledRow {
            id: Key::of(&(self.row.id, place)),
            book: self.row.book,
            kind: text(&bill["kind"]).unwrap_or("main".to_owned()),
            mode: text(&bill["mode"]).unwrap_or_default(),
            turn_source: text(&bill["turn_source"]).unwrap_or_default(),
            labels: labels.id,
            team_labels: labels.without_user().id,
            started: decoded(&bill["started"]).unwrap_or_default(),
            ended: decoded(&bill["ended"]).unwrap_or_default(),
            pruned_before: Some(self.row.cut),
            ..SettledRow::default()
        };
        Entry { conversation, labels: vec![labels.without_user(), labels], ..Entry::default() }
    }

    /// Gives the id of the line's slot. Without a day, that spans the conversation.
    fn add_turns(&self, entry: &mut Entry, day: &Value, pricing: Pricing, sums: TurnSums) -> Key {
        let SettledRow { mode, turn_source, started, ended, pruned_before, .. } =
            entry.conversation.clone();
        let slot = SlotRow {
            model: text(&day["model"]),
            pricing: pricing.name().to_owned(),
            definitions_from: text(&day["definitions_from"]).unwrap_or_default(),
            is_modelled: !TurnSource::parse(&turn_source).has_usage(),
            mode,
            turn_source,
            pruned_before,
            dawn: Timestamp::dawn(started.day_in(&self.zone), &self.zone),
            dusk: Timestamp::dawn(day_after(ended.day_in(&self.zone)), &self.zone),
            ..SlotRow::default()
        };
        let slot = decoded::<Date>(&day["day"])
            .into_iter()
            .fold(slot, |it, day| it.on(day, &self.zone))
            .with_ids();
        let key = TurnKey {
            slot: slot.id,
            began: started.max(slot.dawn),
            last: ended.min(Timestamp(slot.dusk.0 - 1)),
            ..TurnKey::default()
        };
        entry.slots.insert(slot.id, slot);
        entry.turns.push_mut(Line { key, sums }).key.slot
    }

    /// The unpriced turns come apart from the others. `add` is given the pricing and the sums of each.
    fn split(amount: &Value, mut add: impl FnMut(Pricing, TurnSums)) {
        let (turns, unpriced) = (number(&amount["turns"]), number(&amount["unpriced_turns"]));
        let bill = charged(&amount["total_usd"]);
        let all = TurnSums {
            tax: number(&amount["cumulative"]),
            always_on: number(&amount["always_on"]),
            taxed: charged(&amount["usd"]),
            direct: bill,
            bill,
            ..TurnSums::default()
        };
        let mut figures = Some(all);
        for (pricing, turns) in [(Pricing::Charged, turns - unpriced), (Pricing::Never, unpriced)] {
            if turns > 0.0 {
                add(
                    pricing,
                    TurnSums { turns, undivided: turns, ..figures.take().unwrap_or_default() },
                );
            }
        }
    }

    fn entry(&self, place: usize, bill: &Value) -> Entry {
        let mut entry = self.blank(place, bill);
        let lacks_definitions = bill["host"]
            .as_str()
            .is_some_and(|host| self.totals["without_definitions"][host].is_number());
        for mut day in list(&bill["days"]).iter().cloned() {
            day["definitions_from"] = if lacks_definitions { "unknown" } else { "request" }.into();
            let is_then = |it: &&Value| it["day"].is_null() || it["day"] == day["day"];
            let tax_then: f64 = list(&bill["days"])
                .iter()
                .filter(|it| {
                    list(&bill["servers"]).first().is_none_or(|server| server["day"].is_null())
                        || is_then(it)
                })
                .map(|it| number(&it["amount"]["cumulative"]))
                .sum();
            Self::split(&day["amount"], |pricing, sums| {
                let slot = self.add_turns(&mut entry, &day, pricing, sums);
                let servers = Vec::from_iter(list(&bill["servers"]).iter().filter(is_then));
                let all_usd: f64 = servers.iter().map(|it| number(&it["usd"])).sum();
                let mut rest = ItemSums { bill: sums.bill, ..ItemSums::default() };
                for server in servers {
                    let own = Billed {
                        charged: (sums.taxed.charged * number(&server["usd"])
                            / all_usd.max(f64::MIN_POSITIVE))
                        .round(),
                        ..Billed::default()
                    };
                    let counted =
                        (number(&server["cumulative"]) * sums.tax / tax_then.max(1.0)).round();
                    add_item(
                        &mut entry,
                        slot,
                        &Item::Undivided(text(&server["name"]).unwrap_or_default()),
                        ItemSums { counted, bill: own, ..ItemSums::default() },
                    );
                    rest.bill += own.negated();
                }
                add_item(&mut entry, slot, &rest_of_bill(), rest);
            });
        }
        for part in list(&bill["trial"]) {
            let outcome = &part["outcome"];
            let mut counts = Some(outcome);
            Self::split(&outcome["amount"], |pricing, sums| {
                let slot = self.add_turns(&mut entry, &Value::Null, pricing, TurnSums::default());
                let counts = counts.take().unwrap_or(&Value::Null);
                let unpriced = number(&outcome["weighted_unpriced"]);
                let plain = if pricing == Pricing::Never {
                    unpriced
                } else {
                    number(&outcome["weighted_bill"]) - unpriced
                };
                let sums = TrialSums {
                    turns: sums.turns,
                    tax: sums.tax,
                    tool_errors: number(&counts["tool_errors"]),
                    held: number(&counts["held"]),
                    read_whole: number(&counts["read_whole"]),
                    lost_caches: number(&counts["lost_caches"]),
                    without_definitions: number(&counts["without_definitions"]),
                    bill: Billed { plain, ..sums.bill },
                    taxed: sums.taxed,
                };
                let standing = Json::of(&part["standing"]).into_bytes();
                entry
                    .trial
                    .push(Line { key: TrialKey { slot, standing, ..TrialKey::default() }, sums });
            });
        }
        entry.finished(number(&bill["conversations"]))
    }

    /// An entry for each host, team and mode, with its tokens. The first also has the tools, which are of them all.
    fn divisions(&self, undivided: &[Entry]) -> Vec<Entry> {
        let started = undivided.iter().map(|it| it.conversation.started).min();
        let ended = undivided.iter().map(|it| it.conversation.ended).max();
        let groups = list(&self.totals["groups"]).iter().enumerate();
        let division = |(place, pair): (usize, &Value)| {
            let (mut bill, old) = (pair[0].clone(), &pair[1]);
            (bill["started"], bill["ended"]) =
                (serde_json::json!(started), serde_json::json!(ended));
            bill["affiliation"]["team"] = bill["team"].clone();
            let mut entry = self.blank(undivided.len() + place, &bill);
            let [input, read, written, output] =
                ["input", "cache_read", "cache_write", "output"].map(|key| number(&old[key]));
            let [
                definitions,
                instructions,
                arguments,
                results,
                skills,
                discovery,
                cache_voided,
                turns,
            ] = [
                "definitions",
                "instructions",
                "arguments",
                "results",
                "skills",
                "discovery",
                "cache_voided",
                "turns",
            ]
            .map(|key| number(&old[key]));
            let bill = Billed {
                plain: input - read - written,
                read,
                written,
                output,
                ..Billed::default()
            };
            let sums = TurnSums {
                definitions,
                instructions,
                arguments,
                results,
                skills,
                discovery,
                cache_voided,
                undivided: -turns,
                bill,
                ..TurnSums::default()
            };
            let slot = self.add_turns(&mut entry, &Value::Null, Pricing::Charged, sums);
            add_item(&mut entry, slot, &rest_of_bill(), ItemSums { bill, ..ItemSums::default() });
            add_buckets(&mut entry, slot, &old["turn_tax"], Item::TurnTax);
            if place == 0 {
                self.add_causes(&mut entry, slot, undivided);
            }
            entry.finished(0.0)
        };
        groups.map(division).collect()
    }

    fn add_causes(&self, entry: &mut Entry, slot: Key, undivided: &[Entry]) {
        let totals = &self.totals;
        let always_on = &totals["bills"]["always_on"];
        let sums = &mut entry.turns[0].sums;
        sums.estimated_calls = number(&totals["estimated_calls"]);
        sums.taxed.plain = number(&totals["cost"]["weighted"]);
        sums.direct.charged = charged(&always_on["otherwise"]["total_usd"]).charged
            - charged(&always_on["paid"]["total_usd"]).charged;
        let mut rest = Billed::default();
        let mut add_part = |entry: &mut Entry, kind, of: &Target, sums: ItemSums| {
            rest += sums.bill.negated();
            add_item(entry, slot, &Item::Part(PartName::new(kind, of.clone())), sums);
        };
        for pair in list(&totals["tools"]).iter().chain(list(&totals["host_tools"])) {
            let (Some(target), usage) = (decoded::<Target>(&pair[0]), &pair[1]) else { continue };
            let [times, errors, arguments, added, raw, definitions, counted] = [
                "calls",
                "errors",
                "argument_tokens",
                "result_tokens",
                "raw_result_tokens",
                "definitions",
                "carried",
            ]
            .map(|key| number(&usage[key]));
            add_part(
                entry,
                PartKind::Definition,
                &target,
                ItemSums {
                    counted: definitions,
                    bill: charged(&usage["definitions_usd"]),
                    ..ItemSums::default()
                },
            );
            add_part(
                entry,
                PartKind::Arguments,
                &target,
                ItemSums { added: arguments, ..ItemSums::default() },
            );
            add_part(
                entry,
                PartKind::Result,
                &target,
                ItemSums {
                    times,
                    errors,
                    added,
                    raw,
                    counted,
                    bill: charged(&usage["carried_usd"]),
                    ..ItemSums::default()
                },
            );
        }
        for (server, tokens) in members(&totals["instructions"]) {
            let sums = ItemSums {
                counted: number(tokens),
                bill: charged(&totals["instructions_usd"][server]),
                ..ItemSums::default()
            };
            add_part(entry, PartKind::Instructions, &Target::server(server), sums);
        }
        let mut of_servers = BTreeMap::<String, ItemSums>::new();
        for (line, rows) in undivided
            .iter()
            .flat_map(|it| it.items.iter().zip(&it.named))
            .filter(|(_, rows)| **rows != rest_of_bill().rows())
        {
            *of_servers.entry(rows[0].server.clone()).or_default() += line.sums;
        }
        for (server, sums) in of_servers {
            rest += sums.bill;
            add_item(entry, slot, &Item::Undivided(server), sums.negated());
        }
        add_item(entry, slot, &rest_of_bill(), ItemSums { bill: rest, ..ItemSums::default() });
        for (server, buckets) in members(&totals["latency"]) {
            add_buckets(entry, slot, buckets, |bucket| Item::Latency {
                server: server.clone(),
                bucket,
            });
        }
        for pair in list(&totals["lost_caches"]) {
            let lost = Billed { plain: number(&pair[1]["tokens"]), ..charged(&pair[1]["usd"]) };
            let sums = ItemSums { times: number(&pair[1]["turns"]), lost, ..ItemSums::default() };
            decoded(&pair[0])
                .into_iter()
                .for_each(|kind| add_item(entry, slot, &Item::Loss(kind), sums));
        }
    }

    /// A surface for each server, as the host last had it.
    fn sightings(&self, entries: &[Entry], database: &mut Database) -> Result<Vec<SightingRow>> {
        let (mut sightings, mut rows) = (Vec::new(), Rows::default());
        for (server, offer) in members(&self.totals["offers"]) {
            let lineups = list(&self.totals["lineups"]).iter().map(|pair| &pair[1]);
            let mut verdicts = lineups
                .filter_map(|it| {
                    Some(it["had_until"][server].as_i64()? >= it["latest_start"].as_i64()?)
                })
                .peekable();
            let Some(last) = entries.iter().map(|it| &it.conversation).max_by_key(|it| it.ended)
            else {
                continue;
            };
            if verdicts.peek().is_none() || verdicts.any(|is_had| is_had) {
                let instructions = [(server.clone(), number(&offer["instructions"]) as u64)];
                let surface = SurfaceCost {
                    key: Key::of(&(server, offer)),
                    tools: ToolCost::sorted(decoded(&offer["tools"]).unwrap_or_default()),
                    ..SurfaceCost::observed(
                        std::iter::empty(),
                        instructions.into_iter(),
                        false,
                        Tokenizer::default(),
                    )
                };
                surfaces::add_new(vec![&surface], &mut rows, database)?;
                let listed_at = decoded(&offer["seen"][1]).unwrap_or_default();
                let is_served = offer["seen"][0] == true;
                sightings.push(SightingRow {
                    owner: self.row.id,
                    surface: surface.key,
                    labels: last.labels,
                    is_served,
                    began: listed_at,
                    ended: last.ended.max(listed_at),
                    listed_at,
                });
            }
        }
        rows.write(database).map(|_| sightings)
    }
}

/// The first bucket holds the sum of all the values.
fn add_buckets(entry: &mut Entry, slot: Key, buckets: &Value, item: impl Fn(usize) -> Item) {
    for (bucket, count) in list(&buckets["counts"]).iter().enumerate() {
        let added = if bucket == 0 { number(&buckets["sum"]) } else { 0.0 };
        add_item(
            entry,
            slot,
            &item(bucket),
            ItemSums { times: number(count), added, ..ItemSums::default() },
        );
    }
}
