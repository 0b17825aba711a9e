//! [`Selection`]: what a report is to cover, and how it is to be priced.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::statement::UNLABELLED;
use crate::account::{Key, Observed, Tariff};
use crate::ledger::store::{History, Ledger, Ratio, Scope, UnreadLogs};
use crate::model::tokens::Tokenizer;
use crate::plumbing::calendar::Zone;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;
use crate::settle::Found;

/// A call may be in a period while the turn that made it is just before it.
const BEFORE: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Only the turns that started in this time count.
    pub period: Option<Range<Timestamp>>,
    /// Only conversations that have the provider's figures.
    pub is_only_billed: bool,
    pub team: Option<String>,
    pub user: Option<String>,
    /// Counts of different vocabularies cannot be added. The default is [`Ledger::usual_tokenizer`].
    pub tokenizer: Option<Tokenizer>,
    pub conversation: Option<String>,
    /// Infers turns with this gap, instead of the one that each proxy ran with.
    pub turn_gap: Option<Duration>,
    /// Only what these sources of a tap observed.
    pub tap: Option<Vec<Key>>,
    /// How many of each host's latest conversations to list. The totals are of all.
    pub most_listed: Option<usize>,
    pub tariff: Tariff,
    pub zone: Zone,
}

impl Selection {
    /// Whether it asks for the conversations of all time, as they were booked.
    pub fn is_whole(&self) -> bool {
        self.span() == Timestamp::ALL_TIME
            && !self.is_only_billed
            && self.user.is_none()
            && self.conversation.is_none()
            && self.tap.is_none()
            && self.turn_gap.is_none()
    }

    pub fn span(&self) -> Range<Timestamp> {
        self.period.clone().unwrap_or(Timestamp::ALL_TIME)
    }

    pub(super) fn scope(&self) -> Scope {
        let Range { start, end } = self.span();
        Scope::Active(
            start.minus(BEFORE).max(Timestamp::default())
                ..end.plus(Observed::LONGEST).min(Timestamp::LAST),
        )
    }

    pub(super) fn admits(&self, found: &Found, history: &History) -> bool {
        let is_tapped =
            |tap: &Vec<Key>| matches!(found, Found::Tapped(group) if group.has_turn_from(tap));
        found.ended() >= self.span().start
            && found.started() < self.span().end
            && self.conversation.as_ref().is_none_or(|wanted| wanted == found.id())
            && self.tap.as_ref().is_none_or(is_tapped)
            && self.is_about(&found.affiliation(history))
    }

    pub(super) fn is_about(&self, affiliation: &Affiliation) -> bool {
        self.has_team(affiliation.team.as_deref())
            && self
                .user
                .as_deref()
                .is_none_or(|it| it == affiliation.user.as_deref().unwrap_or(UNLABELLED))
    }

    pub(super) fn has_team(&self, team: Option<&str>) -> bool {
        self.team.as_deref().is_none_or(|it| it == team.unwrap_or(UNLABELLED))
    }

    /// Whether the figures may lack what those logs hold.
    pub(super) fn may_lack(&self, unread: &UnreadLogs) -> bool {
        unread.latest >= self.span().start
            && self.conversation.is_none()
            && self.is_about(&unread.whose)
    }

    /// With what the tap has learned of the tokens of the models that the user named.
    pub fn with_ratios_in(&self, ledger: &mut Ledger) -> Result<Self> {
        let mut selection = self.clone();
        if self.tariff.named_models().next().is_some() {
            let tokenizer = self.tokenizer_in(ledger)?;
            let named = |it: &Ratio| self.tariff.named_models().any(|model| *model == it.model);
            let learned = ledger.ratios(&tokenizer)?.into_iter().filter(named);
            selection.tariff.ratios = learned.map(|it| (it.model, it.ratio)).collect();
        }
        Ok(selection)
    }

    pub fn tokenizer_in(&self, ledger: &mut Ledger) -> Result<String> {
        let usual = match self.tokenizer {
            Some(chosen) => Some(chosen.into()),
            None => ledger.usual_tokenizer()?,
        };
        Ok(usual.unwrap_or_else(|| Tokenizer::default().into()))
    }
}
