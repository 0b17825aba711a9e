//! One conversation turn by turn: what filled its context, and what each part cost while it stayed.

use indexmap::IndexMap;
use serde::Serialize;

use super::conversation::{ConversationReport, settled};
use super::parts::PartLabel;
use super::selection::Selection;
use super::totals::ConversationKey;
use crate::account::{CacheLoss, PartKind, PartName, Turn};
use crate::ledger::sql::Result;
use crate::ledger::store::Ledger;
use crate::model::usage::ProviderUsage;
use crate::plumbing::time::Timestamp;
use crate::settle::{Found, KindShare, Settler, Stay};

pub struct Pictured {
    pub report: ConversationReport,
    /// By turn.
    kinds: Vec<Vec<KindShare>>,
    /// The dearest first.
    pub stays: Vec<PartStay>,
}

/// The parts with one title that entered with one turn. Turns count from 1.
#[derive(Clone, Serialize)]
pub struct PartStay {
    pub title: String,
    pub kind: PartKind,
    pub first: usize,
    pub last: usize,
    pub tokens: u64,
    /// How many turns paid for it, and what they paid in all.
    pub turns: u64,
    pub total_usd: Option<f64>,
}

/// What each turn's request had of one kind.
#[derive(Serialize)]
pub struct Layer {
    pub kind: PartKind,
    pub title: &'static str,
    pub tokens: Vec<u64>,
}

#[derive(Serialize)]
pub struct TurnFacts<'a> {
    pub turn: usize,
    pub started: Option<String>,
    pub model: Option<&'a str>,
    pub usage: ProviderUsage,
    pub is_modelled: bool,
    pub total_usd: Option<f64>,
    /// MCP's part, in tokens and in dollars.
    pub tax: u64,
    pub usd: Option<f64>,
    pub is_compacted: bool,
    pub cache_loss: Option<Loss<'a>>,
}

#[derive(Serialize)]
pub struct Loss<'a> {
    pub why: String,
    #[serde(flatten)]
    pub loss: &'a CacheLoss,
}

#[derive(Serialize)]
pub struct OpenedTurn<'a> {
    #[serde(flatten)]
    pub facts: TurnFacts<'a>,
    /// They add up to its bill.
    pub kinds: Vec<TitledShare>,
    /// Both have the largest first.
    pub added: Vec<&'a PartStay>,
    pub carried: Vec<&'a PartStay>,
}

#[derive(Serialize)]
pub struct TitledShare {
    pub title: &'static str,
    #[serde(flatten)]
    pub share: KindShare,
}

impl Pictured {
    /// `None` if it has been pruned. The selection must be of all time.
    pub fn read(
        ledger: &mut Ledger,
        selection: &Selection,
        key: ConversationKey,
    ) -> Result<Option<Self>> {
        let draw = |settler: &Settler, found: &Found| {
            let mut settled = settler.settle_with_picture(found);
            let picture = std::mem::take(&mut settled.picture);
            Self {
                report: ConversationReport::new(settled, selection),
                kinds: picture.turns,
                stays: by_title(picture.stays),
            }
        };
        Ok(settled(ledger, selection, Some(vec![key]), draw)?
            .pop()
            .filter(|it| !it.kinds.is_empty()))
    }

    fn turns(&self) -> &[Turn] {
        &self.report.booked.turns
    }

    /// From the start of a request to its end, as far as kinds keep their order.
    pub fn layers(&self) -> Vec<Layer> {
        let layer = |kind: PartKind| {
            let of_turn = |shares: &Vec<KindShare>| {
                shares.iter().find(|it| it.kind == kind).map_or(0, |it| it.tokens)
            };
            Layer { kind, title: kind.title(), tokens: self.kinds.iter().map(of_turn).collect() }
        };
        let of_input = PartKind::ALL.into_iter().filter(|kind| *kind < PartKind::Output);
        of_input.map(layer).filter(|it| it.tokens.iter().any(|tokens| *tokens > 0)).collect()
    }

    pub fn facts(&self) -> impl Iterator<Item = TurnFacts<'_>> {
        let before = [None]
            .into_iter()
            .chain(self.turns().iter().map(|turn| Some(turn.request.usage.input)));
        (1..).zip(self.turns().iter().zip(before)).map(|(number, (turn, input_before))| TurnFacts {
            turn: number,
            started: turn.at.map(Timestamp::to_rfc3339),
            model: turn.request.model.as_deref(),
            usage: turn.request.usage,
            is_modelled: turn.is_modelled(),
            total_usd: turn.total_usd,
            tax: turn.tax,
            usd: turn.usd,
            // A history that was only rewound a little is not worth a mark.
            is_compacted: turn.observed.as_ref().is_some_and(|facts| facts.compacted)
                && Some(turn.request.usage.input) < input_before,
            cache_loss: turn
                .cache_loss
                .as_deref()
                .map(|loss| Loss { why: loss.kind.to_string(), loss }),
        })
    }

    pub fn open(&self, turn: usize) -> Option<OpenedTurn<'_>> {
        let place = turn.checked_sub(1)?;
        let mut kinds = Vec::from_iter(
            self.kinds
                .get(place)?
                .iter()
                .map(|&share| TitledShare { title: share.kind.title(), share }),
        );
        let rank = |it: &TitledShare| it.share.total_usd.unwrap_or(it.share.tokens as f64);
        kinds.sort_by(|one, other| rank(other).total_cmp(&rank(one)));
        let mut held =
            Vec::from_iter(self.stays.iter().filter(|it| (it.first..=it.last).contains(&turn)));
        held.sort_by_key(|it| std::cmp::Reverse(it.tokens));
        let (added, carried) = held.into_iter().partition(|it| it.first == turn);
        Some(OpenedTurn { facts: self.facts().nth(place)?, kinds, added, carried })
    }

    /// The last turn that had started by then, or the first.
    pub fn turn_at(&self, moment: Timestamp) -> usize {
        self.turns().partition_point(|turn| turn.at <= Some(moment)).max(1)
    }
}

fn by_title(stays: Vec<Stay<PartName>>) -> Vec<PartStay> {
    let mut sums = IndexMap::<_, Stay<PartKind>>::new();
    for Stay { name, first, last, tokens, turns, usd } in stays {
        let label = PartLabel::of(&name);
        let none = Stay { name: label.kind, first, last, tokens: 0.0, turns, usd: None };
        let sum = sums.entry((first, label.own_title())).or_insert(none);
        (sum.last, sum.turns, sum.tokens) =
            (sum.last.max(last), sum.turns.max(turns), sum.tokens + tokens);
        sum.usd = sum.usd.into_iter().chain(usd).reduce(|sum, more| sum + more);
    }
    let titled = |((_, title), it): ((usize, String), Stay<PartKind>)| PartStay {
        title,
        kind: it.name,
        first: it.first + 1,
        last: it.last + 1,
        tokens: it.tokens.round() as u64,
        turns: it.turns,
        total_usd: it.usd,
    };
    let mut all = Vec::from_iter(sums.into_iter().map(titled));
    let usd = |it: &PartStay| it.total_usd.unwrap_or(0.0);
    all.sort_by(|one, other| {
        usd(other)
            .total_cmp(&usd(one))
            .then((other.tokens * other.turns).cmp(&(one.tokens * one.turns)))
    });
    all
}
