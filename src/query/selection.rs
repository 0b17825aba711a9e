//! [`Selection`]: what a report is to cover, and how it is to be priced.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::filter::{Dimension, UNLABELLED};
use crate::account::{Key, Tariff};
use crate::ledger::store::{History, Ledger, Ratio, UnreadLogs};
use crate::model::tokens::Tokenizer;
use crate::plumbing::calendar::Zone;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;
use crate::settle::{Found, Terms};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Only the turns that started in this time count.
    pub period: Option<Range<Timestamp>>,
    /// Only conversations that have the provider's figures.
    pub is_only_billed: bool,
    pub team: Option<String>,
    pub user: Option<String>,
    /// The one that the report names. The default is [`Ledger::usual_tokenizer`].
    pub tokenizer: Option<Tokenizer>,
    pub conversation: Option<String>,
    /// Infers turns with this gap, instead of the one that each proxy ran with.
    pub turn_gap: Option<Duration>,
    /// Only what these sources of a tap observed.
    pub tap: Option<Vec<Key>>,
    /// How many of each host's latest conversations to list. The totals are of all.
    pub most_listed: Option<usize>,
    /// How many of the dearest conversations to explain.
    pub most_explained: usize,
    /// The labels that the report is to have rows by.
    pub by: Vec<Dimension>,
    pub tariff: Tariff,
    pub zone: Zone,
    /// If not, and there is no period, the days may be those of any time zone.
    pub shows_days: bool,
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

    pub fn terms(&self) -> Terms<'_> {
        Terms {
            turn_gap: self.turn_gap,
            period: self.span(),
            ..Terms::new(&self.tariff, self.zone.clone())
        }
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

    pub(super) fn is_about(&self, whose: &Affiliation) -> bool {
        self.has(whose.team.as_deref(), whose.user.as_deref())
    }

    pub(super) fn has(&self, team: Option<&str>, user: Option<&str>) -> bool {
        let fits = |wanted: &Option<String>, name: Option<&str>| {
            wanted.as_deref().is_none_or(|it| it == name.unwrap_or(UNLABELLED))
        };
        fits(&self.team, team) && fits(&self.user, user)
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
