//! One conversation of a report: what it paid, and what it would have paid under other plans.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use serde::Serialize;

use super::Selection;
use super::totals::ConversationKey;
use crate::account::{
    CallKind, Conversation, ConversationKind, Cost, Key, Plan, TokenCounts, Turn, TurnSource, price,
};
use crate::ledger::sql::Result;
use crate::ledger::store::{Book, Ledger};
use crate::plumbing::cores;
use crate::plumbing::time::Timestamp;
use crate::settings::config::{Affiliation, Mode};
use crate::settle::{self, Found, Settled, Settler};
use crate::tools::catalog::ToolCount;

#[derive(Debug, Serialize)]
pub struct ConversationReport {
    pub id: String,
    pub host: String,
    #[serde(flatten)]
    pub affiliation: Affiliation,
    pub started: String,
    pub ended: String,
    pub kind: ConversationKind,
    pub model: Option<String>,
    pub profile: Option<String>,
    pub token_counts: TokenCounts,
    pub turn_source: TurnSource,
    pub tools: ToolCount,
    pub calls: u64,
    pub estimated_calls: u64,
    pub mode: String,
    pub cumulative: u64,
    pub always_on: u64,
    pub saving: i64,
    pub cost: Cost,
    /// The whole bill of always-on, and that less the bill that was paid. Both are modelled.
    pub always_on_usd: Option<f64>,
    pub saving_usd: Option<f64>,
    /// Only for an always-on conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modelled: Option<LeanModes>,
    /// The turns before the report's period, which are neither listed nor counted.
    pub earlier_turns: u64,
    #[serde(skip)]
    pub during: RangeInclusive<Timestamp>,
    #[serde(skip)]
    pub unpriced_models: BTreeSet<String>,
    #[serde(flatten)]
    pub booked: Conversation,
}

/// The cumulative tax, and the whole bill, in the lean modes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LeanModes {
    pub deferred: u64,
    pub search: u64,
    pub deferred_usd: Option<f64>,
    pub search_usd: Option<f64>,
    /// See [`Conversation::has_all_facts`].
    pub has_all_facts: bool,
    #[serde(skip)]
    pub bills: [Cost; 2],
}

/// What was paid, beside what another plan would have cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Comparison {
    pub paid: Cost,
    pub otherwise: Cost,
}

impl Comparison {
    /// How much less was paid, if every turn has a price.
    pub fn saving_usd(&self) -> Option<f64> {
        Some(self.otherwise.complete_usd()? - self.paid.complete_usd()?)
    }
}

impl ConversationReport {
    /// False for a report that has neither whole requests nor any call, and so may have been redacted.
    pub fn knows_calls(&self) -> bool {
        let tells = |turn: &Turn| {
            turn.observed.as_ref().is_some_and(|it| it.counted.is_some())
                || !turn.made.is_empty()
                || turn.of_host.as_ref().is_some_and(|it| !it.calls.is_empty())
        };
        self.turn_source != TurnSource::Reported || self.booked.turns.iter().any(tells)
    }

    /// All that follows from its turns. Those outside the selection's period bear on the others, and are then dropped.
    pub(super) fn new(settled: Settled, selection: &Selection) -> Self {
        let Settled {
            id,
            host,
            affiliation,
            kind,
            turn_source,
            mode,
            during,
            mut booked,
            direct,
            ..
        } = settled;
        let (tariff, span) = (&selection.tariff, selection.span());
        tariff.prices.charge(&mut booked.turns);
        let cost_of = |turns: &[Turn]| tariff.prices.cost_within(turns, &span);
        let tax_of = |turns: &[Turn]| -> u64 {
            turns.iter().filter(|turn| turn.is_within(&span)).map(|turn| turn.tax).sum()
        };
        // A long conversation's turns are large, so those of each plan are dropped before the next is priced.
        let figures_of = |planned: Vec<Turn>| (tax_of(&planned), cost_of(&planned));
        let (turns, (always_on, otherwise)) = (&booked.turns, figures_of(direct));
        let (cumulative, cost) = (tax_of(turns), cost_of(turns));
        let without_ctxtax = Comparison { paid: cost, otherwise };
        let can_be_lean =
            mode == Mode::AlwaysOn.name() && booked.knows_its_tools() && !booked.host_defers();
        let modelled = can_be_lean.then(|| {
            let [(deferred, of_deferred), (search, of_search)] = [Mode::Deferred, Mode::Search]
                .map(|mode| figures_of(price(&booked, &Plan::of(mode, false))));
            LeanModes {
                deferred,
                search,
                deferred_usd: of_deferred.complete_usd(),
                search_usd: of_search.complete_usd(),
                bills: [of_deferred, of_search],
                has_all_facts: booked.has_all_facts(),
            }
        });
        let earlier_turns = turns.iter().take_while(|it| !it.is_within(&span)).count() as u64;
        booked.turns.retain(|turn| turn.is_within(&span));
        let turns = &booked.turns;
        let model = turns.last().and_then(|turn| turn.request.model.as_deref());
        let is_proxied = !turn_source.has_usage();
        Self {
            id,
            affiliation,
            started: during.start().to_rfc3339(),
            ended: during.end().to_rfc3339(),
            during,
            earlier_turns,
            kind,
            model: model.map(str::to_owned),
            profile: turns
                .iter()
                .flat_map(|turn| &turn.surfaces)
                .find_map(|it| it.profile.clone())
                .filter(|_| is_proxied),
            token_counts: turns
                .last()
                .map_or(TokenCounts::Counted, |turn| turn.token_counts(&host)),
            host,
            turn_source,
            tools: count_tools(turns.last()),
            calls: turns.iter().map(|turn| turn.calls).sum(),
            estimated_calls: booked.calls().filter(|it| is_proxied && it.record.estimated).count()
                as u64,
            mode,
            cumulative,
            always_on,
            saving: always_on.cast_signed() - cumulative.cast_signed(),
            cost,
            always_on_usd: without_ctxtax.otherwise.complete_usd(),
            saving_usd: without_ctxtax.saving_usd(),
            modelled,
            unpriced_models: tariff.prices.unpriced_models(turns),
            booked,
        }
    }
}

/// A later surface has the last word on each of its servers.
fn count_tools(turn: Option<&Turn>) -> ToolCount {
    let mut servers = std::collections::HashMap::<&str, &[_]>::new();
    for surface in turn.iter().flat_map(|turn| &turn.surfaces) {
        servers.extend(
            surface
                .tools
                .chunk_by(|tool, next| tool.server == next.server)
                .map(|tools| (tools[0].server.as_str(), tools)),
        );
    }
    servers
        .into_values()
        .flatten()
        .filter(|tool| tool.kind() == CallKind::Tool)
        .map(|tool| tool.enabled)
        .collect()
}

/// The selected conversations, oldest first. `latest` narrows them to those rows.
pub fn list(
    ledger: &mut Ledger,
    selection: &Selection,
    latest: Option<Vec<ConversationKey>>,
) -> Result<Vec<Arc<ConversationReport>>> {
    let report = |settler: &Settler, found: &Found| {
        Arc::new(ConversationReport::new(settler.settle(found), selection))
    };
    let mut all = settled(ledger, selection, latest, report)?;
    all.retain(|it| !it.booked.turns.is_empty() && it.turn_source != TurnSource::Interleaved);
    all.sort_by(|one, other| (one.during.start(), &one.id).cmp(&(other.during.start(), &other.id)));
    Ok(all)
}

/// What `settle` makes of each of them.
pub(super) fn settled<T: Send>(
    ledger: &mut Ledger,
    selection: &Selection,
    latest: Option<Vec<ConversationKey>>,
    settle: impl Fn(&Settler, &Found) -> T + Sync,
) -> Result<Vec<T>> {
    let mut spans = BTreeMap::<Key, Range<Timestamp>>::new();
    for row in latest.iter().flatten() {
        let span = spans.entry(row.book).or_insert(row.started..row.ended);
        *span = span.start.min(row.started)..span.end.max(row.ended);
    }
    if latest.is_none() {
        let books = ledger.books(selection.team.as_deref(), selection.user.as_deref())?;
        spans.extend(books.into_iter().map(|book| (book.0, selection.span())));
    }
    let wanted = latest.map(|rows| HashSet::<_>::from_iter(rows.into_iter().map(|row| row.id)));
    let (terms, mut all) = (selection.terms(), Vec::new());
    for (book, span) in spans {
        settle::read_book(ledger, Book(book), &span, |_, history, found| {
            let is_wanted = |it: &&Found| {
                selection.admits(it, history)
                    && (!selection.is_only_billed || matches!(it, Found::Tapped(_)))
                    && wanted.as_ref().is_none_or(|ids| ids.contains(&it.key(history.book)))
            };
            let (chosen, settler) = (
                Vec::from_iter(found.iter().filter(is_wanted)),
                Settler::new(history, found, &terms),
            );
            all.extend(cores::map(&chosen, |it| settle(&settler, it)));
            Ok(())
        })?;
    }
    Ok(all)
}
