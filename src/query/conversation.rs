//! One conversation of a report: what it paid, and what it would have paid under other plans.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::Selection;
use super::statement::{ConversationBill, DayBill};
use crate::account::{
    CacheLoss, CallKind, Conversation, ConversationKind, Cost, Plan, SurfaceCost, Turn, TurnSource,
    price,
};
use crate::ledger::store::Book;
use crate::model::counting::Family;
use crate::plumbing::calendar::Zone;
use crate::plumbing::time::Timestamp;
use crate::settings::config::{Affiliation, Mode};
use crate::settle::{ServerTax, Settled, TrialPart};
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
    pub bills: Bills,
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
}

/// How a conversation's counts relate to its model's own tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenCounts {
    Counted,
    /// The model is known to have another tokenizer.
    Estimated,
    /// The model has another tokenizer, and the shares were brought to the provider's total.
    Scaled,
}

/// What conversations cost beside what they would have cost under another plan. Each has its own
/// `paid`, since not every conversation can be priced under every plan.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::AddAssign)]
#[serde(default)]
pub struct Bills {
    pub always_on: Comparison,
    pub deferred: Comparison,
    pub search: Comparison,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::AddAssign)]
#[serde(default)]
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
    /// All that follows from its turns. Those outside the selection's period bear on the others, and are then dropped.
    pub(super) fn new(settled: Settled, selection: &Selection) -> Self {
        let Settled { id, source, affiliation, kind, turn_source, during, turns } = settled;
        let (tariff, span) = (&selection.tariff, selection.span());
        let assumptions = tariff.assumptions(&source.host, source.model.as_deref());
        let mut booked = Conversation::new(turns, assumptions);
        CacheLoss::find_all(&mut booked.turns, &tariff.prices);
        tariff.prices.charge(&mut booked.turns);
        let direct = price(&booked, &Plan::direct());
        for turn in &direct {
            if let Some(place) = turn.booked_as {
                booked.turns[place].always_on = turn.tax;
            }
        }
        let cost_of = |turns: &[Turn]| tariff.prices.cost_within(turns, &span);
        let tax_of = |turns: &[Turn]| -> u64 {
            turns.iter().filter(|turn| turn.is_within(&span)).map(|turn| turn.tax).sum()
        };
        let (turns, cost) = (&booked.turns, cost_of(&booked.turns));
        let against = |turns| Comparison { paid: cost, otherwise: cost_of(turns) };
        let mut bills = Bills { always_on: against(&direct), ..Bills::default() };
        let mode = mode_of(turns);
        let can_be_lean =
            mode == Mode::AlwaysOn.name() && booked.knows_its_tools() && !booked.host_defers();
        let lean = can_be_lean.then(|| {
            [Mode::Deferred, Mode::Search].map(|mode| price(&booked, &Plan::of(mode, false)))
        });
        let modelled = lean.as_ref().map(|[deferred, search]| {
            (bills.deferred, bills.search) = (against(deferred), against(search));
            LeanModes {
                deferred: tax_of(deferred),
                search: tax_of(search),
                deferred_usd: bills.deferred.otherwise.complete_usd(),
                search_usd: bills.search.otherwise.complete_usd(),
                has_all_facts: booked.has_all_facts(),
            }
        });
        let (cumulative, always_on) = (tax_of(turns), tax_of(&direct));
        let (mode, earlier_turns) =
            (mode.to_owned(), turns.iter().take_while(|it| !it.is_within(&span)).count() as u64);
        booked.turns.retain(|turn| turn.is_within(&span));
        let turns = &booked.turns;
        let model = turns.last().and_then(|turn| turn.request.model.as_deref());
        let family = Family::of(model.unwrap_or(&source.host));
        Self {
            id: id.to_owned(),
            host: source.host.clone(),
            affiliation,
            started: during.start().to_rfc3339(),
            ended: during.end().to_rfc3339(),
            during,
            earlier_turns,
            kind,
            model: model.map(str::to_owned),
            profile: turns.iter().flat_map(|turn| &turn.surfaces).find_map(|it| it.profile.clone()),
            token_counts: match turns.last().and_then(|turn| turn.scale) {
                Some(_) => TokenCounts::Scaled,
                None if family.has_other_tokenizer() => TokenCounts::Estimated,
                None => TokenCounts::Counted,
            },
            turn_source,
            tools: count_tools(turns.last()),
            calls: turns.iter().map(|turn| turn.calls).sum(),
            estimated_calls: 0,
            mode,
            cumulative,
            always_on,
            saving: always_on.cast_signed() - cumulative.cast_signed(),
            cost,
            always_on_usd: bills.always_on.otherwise.complete_usd(),
            saving_usd: bills.always_on.saving_usd(),
            modelled,
            bills,
            unpriced_models: tariff.prices.unpriced_models(turns),
            booked,
        }
    }

    pub(super) fn bill(
        &self,
        book: Book,
        servers: Vec<ServerTax>,
        trial: Vec<TrialPart>,
        zone: &Zone,
    ) -> ConversationBill {
        ConversationBill {
            id: Some(self.id.clone()),
            book,
            host: self.host.clone(),
            affiliation: Affiliation { machine: None, ..self.affiliation.clone() },
            kind: self.kind,
            mode: self.mode.clone(),
            turn_source: self.turn_source,
            started: *self.during.start(),
            ended: *self.during.end(),
            conversations: 1,
            days: DayBill::all_of(&self.booked.turns, zone),
            servers,
            trial,
        }
    }
}

fn mode_of(turns: &[Turn]) -> &str {
    let surfaces = turns.iter().flat_map(|turn| &turn.surfaces);
    let mut modes: BTreeSet<_> = surfaces.map(|surface| surface.mode.as_str()).collect();
    // A proxy may have started after the first observed turn.
    if modes.len() > 1 {
        modes.remove(SurfaceCost::OBSERVED);
    }
    modes.first().filter(|_| modes.len() == 1).unwrap_or(&"mixed")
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
