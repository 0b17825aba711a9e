//! [`price`]: the turns that a conversation would have had under a plan.
//!
//! It starts from what was booked and changes only what the plan treats differently, so the plan that
//! served a conversation gives its booked turns exactly.

pub mod auto;
mod calls;
#[cfg(test)]
mod defaults;
mod lookups;
mod treatment;

use std::sync::Arc;

use calls::{Calls, Errands, MoreTokens};

use super::bill::Caching;
use super::listing::ListChange;
use super::request::{Basis, ModelRequest, ToolList};
use super::{Conversation, Plan, Turn};

/// Each turn has its tax and the whole request that the provider would charge for.
/// [`crate::model::prices::Prices::cost`] puts that in dollars.
pub fn price(conversation: &Conversation, plan: &Plan) -> Vec<Turn> {
    let plan = &*auto::resolved(conversation.surfaces(), plan);
    let mut calls = Calls::new(conversation, plan);
    let mut priced = Priced::new(conversation);
    let (mut carried, mut errands) = (MoreTokens::default(), Errands::default());
    for (place, booked) in conversation.turns.iter().enumerate() {
        let surfaces_before = conversation.turns[..place].last().map(|turn| &turn.surfaces);
        let is_same_list = surfaces_before.is_some_and(|before| {
            before.iter().map(Arc::as_ptr).eq(booked.surfaces.iter().map(Arc::as_ptr))
        });
        if !is_same_list {
            priced.listing = ListChange::of(&booked.surfaces, plan);
        }
        if booked.observed.as_ref().is_some_and(|facts| facts.compacted) {
            carried = MoreTokens::default();
            calls.forget_history();
        }
        // The results that the last turn left held are queried before anything else.
        priced.add_errand(place, &mut carried, std::mem::take(&mut errands.queries));

        let made = calls.treat(booked, &priced.listing, &mut errands);
        let next = conversation.turns.get(place + 1);
        let joins_next = made.feeds_script && next.is_some_and(|next| calls.are_scripted(next));
        if !joins_next {
            for errand in errands.take_preparations() {
                priced.add_errand(place, &mut carried, errand);
            }
            if made.is_needed {
                priced.add_booked(place, carried, made.change.arguments);
            }
        }
        carried += made.change;
    }
    priced.turns
}

/// The turns so far.
struct Priced<'a> {
    conversation: &'a Conversation,
    listing: ListChange,
    turns: Vec<Turn>,
    /// The booked turn that the last one was made from.
    last_base: Option<usize>,
    /// What an added turn writes beside its arguments, where the provider's figures are known.
    usual_output: u64,
    uses_cache: bool,
}

impl<'a> Priced<'a> {
    fn new(conversation: &'a Conversation) -> Self {
        let reported = || conversation.turns.iter().filter_map(|it| it.observed.as_ref()?.usage);
        let mut outputs: Vec<_> = reported().map(|usage| usage.output).collect();
        outputs.sort_unstable();
        Self {
            conversation,
            listing: ListChange::default(),
            turns: Vec::with_capacity(conversation.turns.len()),
            last_base: None,
            usual_output: outputs.get(outputs.len() / 2).copied().unwrap_or(0),
            uses_cache: reported().any(|usage| usage.cache_read + usage.cache_write > 0),
        }
    }

    /// A turn that the plan adds before the booked one at `place`, if there is anything to do in it.
    fn add_errand(&mut self, place: usize, carried: &mut MoreTokens, errand: MoreTokens) {
        if errand != MoreTokens::default() {
            let written = errand.arguments.unsigned_abs();
            let mut turn = self.changed(place, *carried);
            turn.observed.iter_mut().for_each(|facts| facts.reply.searches = 0);
            self.push(place, turn, written, self.usual_output + written);
            *carried += errand;
        }
    }

    fn add_booked(&mut self, place: usize, carried: MoreTokens, more_written: i64) {
        let booked = &self.conversation.turns[place];
        let turn =
            Turn { calls: booked.calls, booked_as: Some(place), ..self.changed(place, carried) };
        let written: u64 = booked.made.iter().map(|call| call.record.arguments).sum();
        let output = booked.request.usage.output.saturating_add_signed(more_written);
        self.push(place, turn, written.saturating_add_signed(more_written), output);
    }

    /// The booked turn at `place`, with the plan's listing and with its history changed by `carried`.
    fn changed(&self, place: usize, carried: MoreTokens) -> Turn {
        let booked = &self.conversation.turns[place];
        let ListChange { more_definitions, more_instructions, .. } = self.listing;
        let scale = booked.scale.unwrap_or_default();
        let changed = |tokens: u64, more: i64| {
            tokens.saturating_add_signed((more as f64 * scale.texts) as i64)
        };
        let more_texts = more_instructions + carried.arguments + carried.results;
        let more = more_definitions as f64 * scale.definitions + more_texts as f64 * scale.texts;
        let tax = booked.tax.saturating_add_signed(more as i64);
        // The definitions take what is left, so that the parts add up in spite of rounding.
        let results = changed(booked.results, carried.results).min(tax);
        let arguments = changed(booked.arguments, carried.arguments).min(tax - results);
        let instructions =
            changed(booked.instructions, more_instructions).min(tax - results - arguments);
        Turn {
            definitions: tax - results - arguments - instructions,
            instructions,
            arguments,
            results,
            tax,
            discovery: changed(booked.discovery, carried.overhead),
            observed: booked.observed.clone(),
            at: booked.at,
            ..Turn::default()
        }
    }

    /// Bills `turn`, which was made from the booked one at `place`. An assumed request goes by the
    /// arguments `written`; one that the provider reported has this `output`.
    fn push(&mut self, place: usize, mut turn: Turn, written: u64, output: u64) {
        let Conversation { turns: all, assumptions } = self.conversation;
        let (booked, before) = (&all[place], self.turns.last().map(|turn| &turn.request));
        let tool_list = ToolList::of(&booked.surfaces, self.listing.more_definitions);
        let ratios = booked.request.ratios;
        turn.request = match booked.request.basis {
            Basis::Assumed => assumptions.request(&turn, ratios, written, tool_list, before),
            Basis::Provider => {
                let booked_before = all[..place].last().map(|it| it.request.usage.input);
                let mut caching = Caching::of(booked.request.usage, booked_before);
                // Only the first request after a lost cache pays for it.
                if self.last_base == Some(place) {
                    caching.read = if self.uses_cache { 1.0 } else { 0.0 };
                }
                let input = booked.request.usage.input + turn.tax_at(ratios);
                let input = input.saturating_sub(booked.tax_at(ratios));
                let usage = caching.usage(input, before.map(|it| it.usage.input), output);
                ModelRequest { usage, tool_list, ..booked.request.clone() }
            }
        };
        self.last_base = Some(place);
        // A gateway would have charged in proportion.
        let growth = turn.billed().weight() / booked.billed().weight().max(1.0);
        let charged = turn.observed.iter_mut().flat_map(|facts| &mut facts.reply.charged);
        charged.for_each(|picos| *picos = (*picos as f64 * growth).round() as u64);
        turn.taxed = booked
            .taxed
            .filter(|_| turn.tax == booked.tax && turn.request.usage == booked.request.usage);
        self.turns.push(turn);
    }
}
