//! [`Tariff`]: everything that turns a conversation's tokens into a bill.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{Assumptions, Conversation, Cost, Habits, Key, Turn};
use crate::hosts::files::HostKind;
use crate::model::counting::Family;
use crate::model::prices::Prices;

/// For comparing plans where no model is known.
const USUAL_MODEL: &str = "gpt-5";

#[derive(Clone, Debug, Default)]
pub struct Tariff {
    pub prices: Prices,
    pub habits: Habits,
    /// The user's word on a host's model, which overrides the host's config.
    pub host_models: BTreeMap<String, String>,
    /// For a host whose config names no model that has a price.
    pub other_model: Option<String>,
    /// Where nothing else names a model, [`USUAL_MODEL`] applies.
    pub prices_all: bool,
    /// By model, its tokens to each of ours, where the tap has learned that.
    pub ratios: BTreeMap<String, f64>,
}

/// What plans are compared by: the bill, with the tax and the turns beside it.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub struct Total {
    pub turns: u64,
    pub cumulative: u64,
    pub cost: Cost,
}

impl Serialize for Total {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { turns, cumulative, cost } = self;
        serde_json::json!({"turns": turns, "cumulative": cumulative, "bill_usd": cost.complete_usd()})
            .serialize(serializer)
    }
}

impl Tariff {
    #[must_use]
    pub fn or_usual_model(self) -> Self {
        Self { prices_all: true, ..self }
    }

    /// For work of no known host.
    pub fn general_model(&self) -> &str {
        self.other_model.as_deref().unwrap_or(USUAL_MODEL)
    }

    pub fn total(&self, turns: &[Turn]) -> Total {
        Total {
            turns: turns.len() as u64,
            cumulative: Turn::cumulative(turns),
            cost: self.prices.cost(turns),
        }
    }

    /// The conversation, billed anew if it was booked under a tariff that had no model for it.
    pub fn with_model<'a>(&self, conversation: &'a Conversation) -> Cow<'a, Conversation> {
        let own = conversation.assumptions.model.as_deref();
        let assumptions = self.assumptions("", own);
        if own == assumptions.model.as_deref() {
            Cow::Borrowed(conversation)
        } else {
            Cow::Owned(Conversation::new(conversation.turns.clone(), assumptions))
        }
    }

    /// For the turns of `host` that were not observed. Its config names the `configured` model.
    pub fn assumptions(&self, host: &str, configured: Option<&str>) -> Assumptions {
        let priced = configured.filter(|model| self.prices.knows(model));
        let named = self.host_models.get(host).map(String::as_str);
        let of_host = HostKind::named(host).and_then(HostKind::default_model);
        let model = (named.or(priced).or(self.other_model.as_deref()))
            .or(of_host.filter(|_| configured.is_none()))
            .or(self.prices_all.then_some(USUAL_MODEL))
            .or(configured);
        Assumptions {
            habits: self.habits,
            model: model.map(Into::into),
            family: model.map(Family::of),
            learned_ratio: model.and_then(|model| self.ratios.get(model)).copied(),
        }
    }

    /// A digest of all in it that bears on a turn's tokens by billing class. A price alone does not.
    pub fn basis(&self) -> Key {
        let Self { prices, habits, host_models, other_model, prices_all, ratios } = self;
        // Whether a host's own model has a price decides whether another stands in.
        let priced = (other_model.is_some() || *prices_all).then(|| prices.own_models());
        Key::of(&(habits, host_models, other_model, prices_all, ratios, priced, prices.own_tiers()))
    }

    /// Whether the user has said nothing of the turns that were not observed.
    pub fn assumes_the_usual(&self) -> bool {
        self.basis() == Self { prices: self.prices.clone(), ..Self::default() }.basis()
    }

    pub fn named_models(&self) -> impl Iterator<Item = &String> {
        self.host_models.values().chain(&self.other_model)
    }
}
