//! Settling one conversation: its turns, the parts of each, and its rows.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::arms::Starts;
use super::contents::Contents;
use super::context::{Context, Names, Picture, Sketch};
use super::found::Found;
use super::proxied::{self, Carrying};
use super::tally::Tally;
use super::terms::Terms;
use crate::account::{
    Billed, CacheCause, CacheLoss, Conversation, ConversationKind, Key, PartKind, PartName, Plan,
    SeenBy, SkillShares, Source, SurfaceCost, TokenCounts, Turn, TurnSource, price,
};
use crate::ledger::store::History;
use crate::ledger::store::settled::{
    Entry, ItemSums, LabelsRow, Replacement, SettledRow, SightingRow,
};
use crate::model::counting::Ratios;
use crate::model::prices::Rates;
use crate::plumbing::sums::Rounding;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;

/// A text has at most so many times the tokens that are usual for its model.
const MOST_ABOVE_USUAL: f64 = 1.15;
/// A proxy and a tap write within this time of each other.
const TIME_TO_WRITE: Duration = Duration::from_secs(2);
/// From a call to the end of the request that shows it, or from a conversation's start to its first call.
const TIME_TO_JOIN: Duration = Duration::from_secs(60);

pub struct Settled {
    pub id: String,
    pub host: String,
    pub affiliation: Affiliation,
    pub kind: ConversationKind,
    pub turn_source: TurnSource,
    pub mode: String,
    pub during: RangeInclusive<Timestamp>,
    /// Its turns have no dollars yet.
    pub booked: Conversation,
    /// The turns that it would have had without ctxtax.
    pub direct: Vec<Turn>,
    pub entry: Entry,
    pub sightings: Vec<SightingRow>,
    /// Empty unless it was asked for.
    pub picture: Picture,
}

/// Settles any of the conversations that were found in one history.
pub struct Settler<'a> {
    history: &'a History,
    terms: &'a Terms<'a>,
    starts: Option<Starts<'a>>,
    /// When the latest turn that a tap saw ended.
    last_tapped: Option<Timestamp>,
    has_open_proxy: bool,
}

impl<'a> Settler<'a> {
    /// `found` are all the history's conversations.
    pub fn new(history: &'a History, found: &[Found], terms: &'a Terms) -> Self {
        let tapped = history.observed.iter().filter(|turn| turn.seen_by == SeenBy::Tap);
        Self {
            history,
            terms,
            starts: Starts::new(history, found),
            last_tapped: tapped.map(|turn| turn.ended).max(),
            has_open_proxy: history.sources.keys().any(|source| is_open(history, *source)),
        }
    }

    pub fn settle(&self, found: &Found) -> Settled {
        self.settle_into(found, None)
    }

    /// This looks at every piece of every turn, so it is only for a conversation that someone is shown.
    pub fn settle_with_picture(&self, found: &Found) -> Settled {
        self.settle_into(found, Some(Sketch::default()))
    }

    fn settle_into(&self, found: &Found, mut sketch: Option<Sketch>) -> Settled {
        let Self { history, terms, .. } = *self;
        let source = found.source(history);
        let (kind, turn_source, turns) = match found {
            Found::Tapped(group) => {
                (group.opening().kind, group.turn_source(), group.turns(history))
            }
            Found::Proxied(group) => {
                let (turn_source, turns) = group.turns(history, terms.turn_gap);
                (ConversationKind::Main, turn_source, turns)
            }
        };
        let mut booked = Conversation::new(
            turns,
            terms.tariff.assumptions(&source.host, source.model.as_deref()),
        );
        let mut tally = Tally::new(&booked.turns, source, turn_source, terms);
        match found {
            Found::Tapped(group) => {
                let mut contents = group.contents(history);
                divide(&mut booked.turns, |_| contents.next(), &mut tally, sketch.as_mut());
                tally.add_uses(group.uses(history));
            }
            Found::Proxied(_) if turn_source == TurnSource::Interleaved => {
                tally.add_uses(proxied::uses(&booked.turns))
            }
            Found::Proxied(_) => {
                let mut carrying = Carrying::default();
                divide(
                    &mut booked.turns,
                    |turn| Some(carrying.contents(turn)),
                    &mut tally,
                    sketch.as_mut(),
                );
                tally.add_uses(proxied::uses(&booked.turns));
            }
        }
        let picture = sketch.map(|it| it.finished(&tally.names)).unwrap_or_default();
        CacheLoss::find_all(&mut booked.turns, &terms.tariff.prices);
        let direct = price(&booked, &Plan::direct());
        for turn in &direct {
            turn.booked_as.into_iter().for_each(|place| booked.turns[place].always_on = turn.tax);
        }
        tally.add_turns(&booked.turns, &direct);
        self.starts.iter().filter(|_| turn_source != TurnSource::Interleaved).for_each(|starts| {
            tally.add_trial(&booked.turns, starts.of_turns(found, &booked.turns))
        });

        let (affiliation, mode) =
            (found.affiliation(history), mode_of(&booked.turns, source).to_owned());
        let labels = LabelsRow::new(&affiliation, Some(&source.host));
        let conversation = self.row(found, kind, turn_source, &mode, &labels);
        let sighting = |surface: &SurfaceCost| SightingRow {
            owner: conversation.id,
            surface: surface.key,
            labels: labels.id,
            is_served: false,
            began: found.started(),
            ended: found.ended(),
            listed_at: found.started(),
        };
        // A request without tools, such as for a title, says nothing of the host's servers.
        let sightings = booked
            .surfaces()
            .iter()
            .filter(|it| !it.tools.is_empty())
            .map(|it| sighting(it))
            .collect();
        let entry = Entry {
            conversation,
            labels: vec![labels.without_user(), labels],
            ..tally.into_entry()
        }
        .finished(1.0);
        let (id, host, during) =
            (found.id().to_owned(), source.host.clone(), found.started()..=found.ended());
        Settled {
            id,
            host,
            affiliation,
            kind,
            turn_source,
            mode,
            during,
            booked,
            direct,
            entry,
            sightings,
            picture,
        }
    }

    fn row(
        &self,
        found: &Found,
        kind: ConversationKind,
        turn_source: TurnSource,
        mode: &str,
        labels: &LabelsRow,
    ) -> SettledRow {
        let (book, pruned_before) = (self.history.book, self.terms.pruned_before);
        let name = Some(found.id()).filter(|_| pruned_before.is_none());
        let parent =
            name.filter(|_| kind != ConversationKind::Main).and_then(|it| it.rsplit_once('/'));
        SettledRow {
            // A pruned conversation may be taken up again, and is then a new one.
            id: pruned_before
                .map_or(found.key(book), |_| Key::of(&(found.key(book), found.span()))),
            book: book.0,
            name: name.map(str::to_owned),
            parent: parent.map(|(parent, _)| parent.to_owned()),
            kind: kind.name().to_owned(),
            mode: mode.to_owned(),
            turn_source: turn_source.name().to_owned(),
            labels: labels.id,
            team_labels: labels.without_user().id,
            started: found.started(),
            ended: found.ended(),
            firm_at: self.firm_at(found).filter(|at| *at > Timestamp::now() && name.is_some()),
            pruned_before,
            digest: Key::default(),
        }
    }

    /// A tap and a proxy each see half of a conversation before anything shows that the halves are one.
    fn firm_at(&self, found: &Found) -> Option<Timestamp> {
        match found {
            Found::Proxied(_)
                if self.last_tapped.is_some_and(|last| found.ended() < last.plus(TIME_TO_JOIN)) =>
            {
                Some(found.ended().plus(TIME_TO_JOIN))
            }
            Found::Proxied(group) => {
                is_open(self.history, group.source.key).then(|| found.started().plus(TIME_TO_WRITE))
            }
            Found::Tapped(group) => {
                let may_join = self.has_open_proxy
                    && group.calls.is_empty()
                    && group.turn_source() == TurnSource::Observed;
                may_join.then(|| found.started().plus(TIME_TO_JOIN))
            }
        }
    }

    /// The rows of these conversations, and the sightings of the connections that `is_wanted`.
    pub fn replacement(
        &self,
        chosen: &[&Found],
        is_wanted: impl Fn(&Source) -> bool,
    ) -> Replacement {
        let mut replacement = Replacement::default();
        let rows = |found: &&Found| {
            let Settled { entry, sightings, .. } = self.settle(found);
            (entry, sightings)
        };
        for (entry, sightings) in crate::plumbing::cores::map(chosen, rows) {
            replacement
                .labels
                .extend(entry.labels.iter().filter(|_| !sightings.is_empty()).cloned());
            replacement.entries.extend(Some(entry).filter(|entry| !entry.turns.is_empty()));
            replacement.sightings.extend(sightings);
        }
        for source in self.history.sources.values().filter(|source| is_wanted(source)) {
            self.add_connection(source, &mut replacement);
        }
        replacement
    }

    fn add_connection(&self, source: &Source, replacement: &mut Replacement) -> Option<()> {
        let served = self.history.timeline.of_source(source.key);
        let listed_at = served.iter().rfind(|it| it.surface.is_some())?.at;
        let (began, last) = (served.first()?.at, served.last()?);
        // A connection whose end is not booked may still be open.
        let ended = last.at.plus(if last.surface.is_some() {
            source.conversation_idle
        } else {
            Duration::ZERO
        });
        let labels =
            replacement.labels.push_mut(LabelsRow::new(&source.affiliation, Some(&source.host))).id;
        for surface in self
            .history
            .timeline
            .surfaces_at(&[source.key], began, last.at)
            .iter()
            .filter(|it| !it.tools.is_empty())
        {
            let sighting = SightingRow {
                owner: source.key,
                surface: surface.key,
                labels,
                is_served: true,
                began,
                ended,
                listed_at,
            };
            replacement.sightings.push(sighting);
        }
        Some(())
    }
}

fn is_open(history: &History, source: Key) -> bool {
    history.timeline.of_source(source).last().is_some_and(|last| last.surface.is_some())
}

fn mode_of<'a>(turns: &'a [Turn], source: &Source) -> &'a str {
    let modes = turns.iter().flat_map(|turn| &turn.surfaces).map(|surface| source.mode_of(surface));
    let mut modes = std::collections::BTreeSet::from_iter(modes);
    // A proxy may have started after the first observed turn.
    if modes.len() > 1 {
        modes.remove(SurfaceCost::OBSERVED);
    }
    modes.first().filter(|_| modes.len() == 1).unwrap_or(&"mixed")
}

/// Divides each turn among its parts.
fn divide<'a>(
    turns: &mut [Turn],
    mut contents_of: impl FnMut(&Turn) -> Option<Contents<'a>>,
    tally: &mut Tally,
    mut sketch: Option<&mut Sketch>,
) {
    let mut context = Context::default();
    let has_reported = turns.iter().any(|turn| !turn.is_modelled());
    for (place, turn) in turns.iter_mut().enumerate() {
        let Some(contents) = contents_of(turn) else { return };
        let billed = turn.billed();
        // A request that failed says nothing of how large the context is.
        let mut aside = ((has_reported && turn.is_modelled()) || billed.input() == 0.0)
            .then(|| context.clone());
        // Side requests have no history in common.
        if contents.seen.is_some_and(|it| it.kind == ConversationKind::Side) {
            aside = Some(Context::default());
        }
        let context = aside.as_mut().unwrap_or(&mut context);
        let taken = context.take(&contents, billed, turn.is_modelled(), &mut tally.names);
        let mut shares = taken.shares;
        if let Some(facts) = turn.observed.as_mut().filter(|_| taken.has_dropped_thinking) {
            facts.reply.cache_miss.get_or_insert(CacheCause::History);
        }
        add_reply(&mut shares, turn, &mut tally.names);
        give_figures(turn, &mut shares, tally.token_counts(place), &tally.names);
        tally.add_shares(place, &shares);
        if let Some(sketch) = &mut sketch {
            sketch.add(turn, tally.prices().rates_of(turn), context, &shares, &tally.names);
        }
    }
}

/// Adds the output and the fees, and shares out what a gateway has charged.
fn add_reply(shares: &mut Vec<ItemSums>, turn: &Turn, names: &mut Names) {
    let (billed, reply) = (turn.billed(), turn.reply().cloned().unwrap_or_default());
    let mut add = |kind, name, bill: Billed| {
        if bill != Billed::default() {
            let detail = (kind == PartKind::Output && reply.is_output_estimated)
                .then(|| PartName::ESTIMATED.to_owned());
            let place = names.of(&PartName { detail, ..PartName::of_host(kind, name) });
            shares.resize(names.len(), ItemSums::default());
            shares[place].bill += bill;
        }
    };
    let thinking = billed.output.min(reply.thinking as f64);
    add(
        PartKind::Output,
        if reply.is_unlogged { PartName::UNLOGGED } else { "" },
        Billed { output: billed.output - thinking, ..Billed::default() },
    );
    add(PartKind::Output, "thinking", Billed { output: thinking, ..Billed::default() });
    add(PartKind::Fee, "web search", Billed { searches: billed.searches, ..Billed::default() });
    if billed.weight() == 0.0 {
        return add(
            PartKind::Fee,
            "gateway",
            Billed { charged: billed.charged, ..Billed::default() },
        );
    }
    let (mut rounding, a_token) = (Rounding::default(), billed.charged / billed.weight());
    for ItemSums { bill, lost, .. } in shares.iter_mut().filter(|_| billed.charged > 0.0) {
        bill.charged = rounding.next(bill.weight() * a_token);
        lost.charged = (lost.above_read_at(Rates::USUAL) * a_token).round();
    }
}

/// Where our tokenizer is not the model's, the turn's figures become those of its parts.
fn give_figures(
    turn: &mut Turn,
    shares: &mut [ItemSums],
    token_counts: TokenCounts,
    names: &Names,
) {
    let (mut fitted, mut taxed, mut host_tools) = (Turn::default(), Billed::default(), 0);
    for (place, share) in shares.iter_mut().enumerate() {
        let (named, tokens) = (&names[place], share.bill.input() as u64);
        turn.sent_again += share.lost;
        share.counted =
            if token_counts == TokenCounts::Scaled { tokens as f64 } else { share.counted };
        if !named.is_tax {
            host_tools += if named.kind == PartKind::Definition { tokens } else { 0 };
            continue;
        }
        taxed += share.bill;
        let SkillShares { definitions, arguments, results } = &mut fitted.skills_in;
        let (figure, of_skills) = match named.kind {
            PartKind::Definition => (&mut fitted.definitions, Some(definitions)),
            PartKind::Instructions => (&mut fitted.instructions, None),
            PartKind::Arguments => (&mut fitted.arguments, Some(arguments)),
            _ => (&mut fitted.results, Some(results)),
        };
        *figure += tokens;
        of_skills.filter(|_| named.is_skill).into_iter().for_each(|figure| *figure += tokens);
    }
    turn.taxed = Some(taxed);
    if turn.is_modelled() {
        return;
    }
    let texts = |turn: &Turn| turn.instructions + turn.arguments + turn.results;
    let ratio = |fitted: u64, counted: u64, expected: f64| {
        if counted == 0 { expected } else { fitted as f64 / counted as f64 }
    };
    let most_for_texts = turn.of_host.as_ref().map_or(f64::MAX, |it| it.ratio * MOST_ABOVE_USUAL);
    let ratios = Ratios {
        definitions: ratio(fitted.definitions, turn.definitions, turn.request.ratios.definitions),
        // The framing of tiny calls says nothing of the text that a plan would add.
        texts: ratio(texts(&fitted), texts(turn), turn.request.ratios.texts).min(most_for_texts),
    };
    turn.request.ratios = ratios;
    if token_counts == TokenCounts::Scaled {
        turn.scale = Some(ratios);
        turn.request.ratios = Ratios::SAME;
        turn.discovery = (turn.discovery as f64 * ratios.texts) as u64;
        (turn.definitions, turn.instructions, turn.arguments, turn.results) =
            (fitted.definitions, fitted.instructions, fitted.arguments, fitted.results);
        turn.tax = fitted.definitions + texts(&fitted);
        turn.skills_in = fitted.skills_in;
        turn.skills = fitted.skills_in.total();
    }
    let Some(facts) = &mut turn.observed else { return };
    facts.host_tools = if turn.scale.is_some() { host_tools } else { facts.host_tools };
    // Whatever the provider billed and we could not count is not MCP's.
    let left = turn.request.usage.input.saturating_sub(turn.tax + facts.host_tools);
    facts.rest = match (turn.scale, facts.counted, facts.unread_parts) {
        (Some(_), ..) | (_, None, _) => left,
        (.., Some(1..)) => left.max(facts.rest),
        _ => facts.rest,
    };
}
