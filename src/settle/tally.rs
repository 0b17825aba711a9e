//! Summing one conversation's turns and parts by day and by the rates that apply to them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::arms::Standing;
use super::contents::Use;
use super::context::Names;
use super::terms::Terms;
use crate::account::{
    CallKind, DefinitionsFrom, Delivery, Key, Source, Target, TokenCounts, Turn, TurnSource,
};
use crate::ledger::metrics::{LATENCY_BOUNDS, TURN_TAX_BOUNDS};
use crate::ledger::sql::Line;
use crate::ledger::store::settled::{
    DriftSums, Entry, Item, ItemKey, ItemSums, Pricing, SlotRow, TrialKey, TrialSums, TurnKey,
    TurnSums,
};
use crate::mcp::protocol::Json;
use crate::model::prices::Prices;
use crate::plumbing::calendar::Date;
use crate::plumbing::sums::Summed;
use crate::plumbing::time::Timestamp;

/// List prices change at midnight in UTC, and a few also by the time of day, on the half hour.
const DAY: Duration = Duration::from_secs(24 * 3600);
const HALF_HOUR: Duration = Duration::from_secs(1800);

pub(super) struct Tally<'a> {
    pub names: Names,
    terms: &'a Terms<'a>,
    source: &'a Source,
    turn_source: TurnSource,
    cells: IndexMap<Slot, Cell, foldhash::fast::RandomState>,
    /// For each turn, the place of its cell, and whether it is in the period.
    places: Vec<(usize, bool)>,
}

/// What of a [`SlotRow`] can differ between the turns of one conversation.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Slot {
    model: Option<Arc<str>>,
    alias: Option<Arc<str>>,
    variant: String,
    tier: u64,
    is_charged: bool,
    is_modelled: bool,
    day: Date,
    at: Timestamp,
    mode: String,
    profile: Option<String>,
    definitions_from: DefinitionsFrom,
    token_counts: TokenCounts,
}

#[derive(Default)]
struct Cell {
    /// When its first and its last turn started.
    during: Option<(Timestamp, Timestamp)>,
    turns: TurnSums,
    /// By the place of each name.
    parts: Vec<ItemSums>,
    others: BTreeMap<Item, ItemSums>,
    trial: Vec<(Standing, TrialSums)>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(
        turns: &[Turn],
        source: &'a Source,
        turn_source: TurnSource,
        terms: &'a Terms,
    ) -> Self {
        let mut tally = Self {
            names: Names::default(),
            terms,
            source,
            turn_source,
            cells: IndexMap::default(),
            places: Vec::new(),
        };
        for run in turns.chunk_by(|turn, next| {
            turn.request.model == next.request.model && turn.has_input() == next.has_input()
        }) {
            let token_counts = run[0].token_counts(&source.host);
            for turn in run {
                let place = tally.place_of(tally.slot_of(turn, token_counts));
                tally.places.push((place, turn.is_within(&terms.period)));
            }
        }
        tally
    }

    fn slot_of(&self, turn: &Turn, token_counts: TokenCounts) -> Slot {
        let (started, model) =
            (turn.at.unwrap_or_default(), turn.request.model.clone().filter(|it| !it.is_empty()));
        let day = started.day_in(&self.terms.zone);
        let usual = Timestamp::dawn(day, &self.terms.zone).max(started.floor(DAY));
        let is_steady =
            model.as_deref().is_none_or(|model| Prices::are_steady(model, [usual, started]));
        Slot {
            variant: turn.reply().map(|reply| reply.variant.clone()).unwrap_or_default(),
            is_charged: turn.reply().is_some_and(|reply| reply.charged.is_some()),
            tier: self.tier_of(turn),
            is_modelled: turn.is_modelled(),
            at: if is_steady { usual } else { started.floor(HALF_HOUR) },
            alias: turn.observed.as_ref().and_then(|facts| facts.alias.clone()),
            mode: match &turn.surfaces[..] {
                [only] => self.source.mode_of(only),
                _ => turn.mode(),
            }
            .to_owned(),
            profile: turn
                .surfaces
                .iter()
                .find_map(|it| it.profile.clone())
                .filter(|_| turn.observed.is_none()),
            definitions_from: turn
                .observed
                .as_ref()
                .map(|facts| facts.definitions_from)
                .unwrap_or_default(),
            model,
            day,
            token_counts,
        }
    }

    fn tier_of(&self, turn: &Turn) -> u64 {
        let model = turn.request.model.as_deref().unwrap_or_default();
        self.terms.tariff.prices.tier_of(model, turn.at.unwrap_or_default(), turn.priced_input())
    }

    fn place_of(&mut self, slot: Slot) -> usize {
        let entry = self.cells.entry(slot);
        let place = entry.index();
        entry.or_default();
        place
    }

    fn slot(&self, turn: usize) -> &Slot {
        self.cells.get_index(self.places[turn].0).expect("every turn has a cell").0
    }

    pub(super) fn prices(&self) -> &Prices {
        &self.terms.tariff.prices
    }

    pub(super) fn token_counts(&self, turn: usize) -> TokenCounts {
        self.slot(turn).token_counts
    }

    /// `None` for a turn outside the period.
    fn cell(&mut self, turn: usize) -> Option<&mut Cell> {
        let (place, is_within) = self.places[turn];
        is_within.then(|| &mut self.cells[place])
    }

    pub(super) fn add_shares(&mut self, turn: usize, shares: &[ItemSums]) {
        if let Some(cell) = self.cell(turn) {
            cell.parts.resize(cell.parts.len().max(shares.len()), ItemSums::default());
            cell.parts.iter_mut().zip(shares).for_each(|(sum, share)| *sum += *share);
        }
    }

    pub(super) fn add_uses(&mut self, uses: Vec<Use>) {
        for Use { turn, target, calls, errors, arguments, results, raw, micros } in uses {
            let [of_arguments, of_results] = self.names.of_calls(&target);
            let names = self.names.len();
            let Some(cell) = self.cell(turn) else { continue };
            cell.parts.resize(names, ItemSums::default());
            cell.parts[of_arguments].added += arguments;
            cell.parts[of_results] +=
                ItemSums { times: calls, errors, added: results, raw, ..ItemSums::default() };
            if let Some(micros) = micros {
                cell.observe(&LATENCY_BOUNDS, micros, |bucket| Item::Latency {
                    server: target.server.clone(),
                    bucket,
                });
            }
        }
    }

    /// `direct` are the turns that the conversation would have had without ctxtax.
    pub(super) fn add_turns(&mut self, turns: &[Turn], direct: &[Turn]) {
        if self.turn_source == TurnSource::Interleaved {
            return self.cell(0).into_iter().for_each(|cell| cell.note_time(&turns[0]));
        }
        for (place, turn) in turns.iter().enumerate() {
            self.cell(place).into_iter().for_each(|cell| cell.add(turn));
        }
        for turn in direct.iter().filter(|turn| turn.is_within(&self.terms.period)) {
            let Some(booked) = turn.booked_as else { continue };
            let (mut place, tier) = (self.places[booked].0, self.tier_of(turn));
            if tier != self.slot(booked).tier {
                place = self.place_of(Slot { tier, ..self.slot(booked).clone() });
            }
            self.cells[place].note_time(turn);
            self.cells[place].turns.direct += turn.billed();
        }
    }

    pub(super) fn add_trial(&mut self, turns: &[Turn], standings: Vec<Standing>) {
        let mut read_whole = HashSet::new();
        // A request that failed has no usage, and is not billed.
        let is_billed = |turn: &Turn| turn.observed.is_none() || !turn.is_modelled();
        for (place, (turn, standing)) in
            turns.iter().zip(standings).enumerate().filter(|(_, (turn, _))| is_billed(turn))
        {
            let sums = trial_sums(turn, &mut read_whole);
            let Some(cell) = self.cell(place) else { continue };
            match cell.trial.iter_mut().find(|(known, _)| *known == standing) {
                Some((_, known)) => *known += sums,
                None => cell.trial.push((standing, sums)),
            }
        }
    }

    /// Without the row of the conversation itself.
    pub(super) fn into_entry(self) -> Entry {
        let mut entry = Entry::default();
        for (slot, cell) in &self.cells {
            let Some((began, last)) = cell.during else { continue };
            let row = self.row_of(slot);
            let slot = row.id;
            entry.slots.insert(slot, row);
            entry.turns.push(Line {
                key: TurnKey { slot, began, last, ..TurnKey::default() },
                sums: cell.turns,
            });
            let parts = cell
                .parts
                .iter()
                .enumerate()
                .map(|(place, sums)| (self.names[place].rows.clone(), *sums));
            let others = cell.others.iter().map(|(item, sums)| (item.rows(), *sums));
            let mut items = BTreeMap::<Key, ItemSums>::new();
            for (rows, sums) in parts.chain(others).filter(|(_, sums)| !sums.is_zero()) {
                *items.entry(rows[0].id).or_default() += sums;
                entry.named.push(rows);
            }
            entry.items.extend(items.into_iter().map(|(item, sums)| Line {
                key: ItemKey { slot, item, ..ItemKey::default() },
                sums,
            }));
            for (standing, sums) in &cell.trial {
                let key = TrialKey {
                    slot,
                    standing: Json::of(standing).into_bytes(),
                    ..TrialKey::default()
                };
                entry.trial.push(Line { key, sums: *sums });
            }
        }
        entry
    }

    fn row_of(&self, slot: &Slot) -> SlotRow {
        // `--model` can still name the model of turns that only a proxy saw.
        let pricing = match slot.model {
            _ if slot.is_charged => Pricing::Charged,
            None if self.turn_source.has_usage() => Pricing::Never,
            _ => Pricing::ByRates,
        };
        let row = SlotRow {
            model: slot.model.as_deref().map(str::to_owned),
            alias: slot.alias.as_deref().map(str::to_owned),
            variant: slot.variant.clone(),
            tier: slot.tier,
            is_modelled: slot.is_modelled,
            pricing: pricing.name().to_owned(),
            at: slot.at,
            mode: slot.mode.clone(),
            turn_source: self.turn_source.name().to_owned(),
            definitions_from: slot.definitions_from.name().to_owned(),
            token_counts: Some(slot.token_counts.name().to_owned()),
            profile: slot.profile.clone(),
            pruned_before: self.terms.pruned_before,
            ..SlotRow::default()
        };
        row.on(slot.day, &self.terms.zone).with_ids()
    }
}

impl Cell {
    fn note_time(&mut self, turn: &Turn) {
        let at = turn.at.unwrap_or_default();
        self.during =
            Some(self.during.map_or((at, at), |(began, last)| (began.min(at), last.max(at))));
    }

    fn observe(&mut self, bounds: &[u64], value: u64, item: impl Fn(usize) -> Item) {
        let bucket =
            self.others.entry(item(bounds.partition_point(|bound| *bound < value))).or_default();
        bucket.times += 1.0;
        bucket.added += value as f64;
    }

    fn add(&mut self, turn: &Turn) {
        let [definitions, instructions, arguments, results, skills] =
            turn.by_kind().map(|tokens| tokens as f64);
        let facts = turn.observed.as_ref();
        let estimated = turn.made.iter().filter(|call| call.record.estimated && facts.is_none());
        self.turns += TurnSums {
            turns: 1.0,

            tax: turn.tax as f64,
            definitions,
            instructions,
            arguments,
            results,
            skills,
            discovery: turn.discovery as f64,
            always_on: turn.always_on as f64,
            cache_voided: facts.is_some_and(|facts| facts.cache_voided).into(),
            estimated_calls: estimated.count() as f64,
            estimated_outputs: turn.reply().is_some_and(|reply| reply.is_output_estimated).into(),
            unbilled_compactions: turn
                .reply()
                .is_some_and(|reply| reply.follows_unbilled_compaction)
                .into(),
            whole_requests: facts.is_some_and(|facts| facts.counted.is_some()).into(),
            implausible: facts
                .and_then(|facts| facts.usage)
                .is_some_and(|usage| !usage.is_plausible())
                .into(),
            drift: drift_of(turn).unwrap_or_default(),
            bill: turn.billed(),
            taxed: turn.taxed.unwrap_or_default(),
            ..TurnSums::default()
        };
        self.note_time(turn);
        self.observe(&TURN_TAX_BOUNDS, turn.tax, Item::TurnTax);
        if let Some(loss) = &turn.cache_loss {
            *self.others.entry(Item::Loss(loss.kind.clone())).or_default() +=
                ItemSums { times: 1.0, lost: loss.billed, ..ItemSums::default() };
        }
    }
}

fn drift_of(turn: &Turn) -> Option<DriftSums> {
    let facts = turn.observed.as_ref().filter(|facts| facts.unread_parts == Some(0))?;
    let (predicted, billed) = (facts.predicted? as f64, facts.usage?.input as f64);
    (billed > 0.0).then_some(DriftSums {
        turns: 1.0,
        predicted,
        billed,
        missed: (predicted - billed).abs(),
    })
}

/// `read_whole` has the held results that earlier turns read whole.
fn trial_sums(turn: &Turn, read_whole: &mut HashSet<Key>) -> TrialSums {
    let mut sums = TrialSums {
        turns: 1.0,
        tax: turn.tax as f64,
        lost_caches: turn.cache_loss.is_some().into(),
        without_definitions: turn.lacks_definitions().into(),
        bill: turn.billed(),
        taxed: turn.taxed.unwrap_or_default(),
        ..TrialSums::default()
    };
    for call in turn.made.iter().filter(|call| !call.record.is_answer()) {
        let is_query = call.target.kind == CallKind::Discovery && call.target.name == Target::QUERY;
        let is_whole = is_query && !call.record.failed && call.record.delivery == Delivery::Whole;
        sums.tool_errors += f64::from(call.record.failed);
        sums.held += f64::from(call.record.delivery == Delivery::Held);
        sums.read_whole +=
            f64::from(is_whole && call.record.link.is_some_and(|it| read_whole.insert(it)));
    }
    sums
}
