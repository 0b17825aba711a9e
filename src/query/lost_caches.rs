//! What lost caches cost, summed by cause.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::account::{CacheCause, CacheLoss, Turn};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LossKind {
    pub cause: CacheCause,
    pub server: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::AddAssign)]
#[serde(default)]
pub struct LossSums {
    pub turns: u64,
    pub tokens: u64,
    /// It leaves out the unpriced turns.
    pub usd: f64,
    pub unpriced_turns: u64,
}

#[derive(Debug, Serialize)]
pub struct LostCache {
    #[serde(flatten)]
    pub kind: LossKind,
    pub turns: u64,
    pub tokens: u64,
    /// `None` if no turn has a price.
    pub usd: Option<f64>,
    pub unpriced_turns: u64,
}

impl LossKind {
    pub fn of(loss: &CacheLoss) -> Self {
        Self { cause: loss.cause, server: loss.server.as_deref().map(str::to_owned) }
    }
}

impl std::fmt::Display for LossKind {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.cause.description())?;
        self.server.iter().try_for_each(|server| write!(out, ": {server}"))
    }
}

impl LossSums {
    pub(super) fn of(turn: &Turn) -> Option<(LossKind, Self)> {
        let loss = turn.cache_loss.as_ref()?;
        let (usd, unpriced_turns) = (loss.usd.unwrap_or(0.0), loss.usd.is_none().into());
        Some((LossKind::of(loss), Self { turns: 1, tokens: loss.tokens, usd, unpriced_turns }))
    }
}

impl LostCache {
    /// The dearest first.
    pub(super) fn all(by_kind: &IndexMap<LossKind, LossSums>) -> Vec<Self> {
        let mut all: Vec<_> = by_kind.iter().collect();
        all.sort_by(|(_, one), (_, other)| {
            other.usd.total_cmp(&one.usd).then(other.tokens.cmp(&one.tokens))
        });
        let lost =
            |(kind, &LossSums { turns, tokens, usd, unpriced_turns }): (&LossKind, _)| Self {
                kind: kind.clone(),
                turns,
                tokens,
                usd: (unpriced_turns < turns).then_some(usd),
                unpriced_turns,
            };
        all.into_iter().map(lost).collect()
    }
}
