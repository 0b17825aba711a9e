//! What the evidence says of one turn beside its totals: what its request held, and which calls it made.

use std::borrow::Cow;
use std::sync::Arc;

use super::scale::Scale;
use crate::account::{CallRecord, CarriedCalls, Observed, SeenCall, SurfaceCost, Target};

pub(super) struct Contents<'a> {
    /// The request's own, or those that stand in for it.
    pub surfaces: Vec<Arc<SurfaceCost>>,
    pub carried: Cow<'a, [CarriedCalls]>,
    /// The calls of the turn before, which are new in this one.
    pub entering: Vec<SeenCall>,
    /// `None` if only a proxy saw it.
    pub seen: Option<&'a Observed>,
    /// The turn before it.
    pub before: Option<&'a Observed>,
    pub scale: Scale,
}

/// What one call adds to the figures of its tool, counted once.
pub(super) struct Use {
    /// The place of the turn that made it.
    pub turn: usize,
    pub target: Arc<Target>,
    pub calls: f64,
    pub errors: f64,
    pub arguments: f64,
    pub results: f64,
    pub raw: f64,
    /// Only a proxy knows how long a call took.
    pub micros: Option<u64>,
}

impl Use {
    pub(super) fn of_record(turn: usize, target: Arc<Target>, call: &CallRecord) -> Self {
        Self {
            turn,
            target,
            calls: call.count() as f64,
            errors: call.failed.into(),
            arguments: call.arguments as f64,
            results: call.delivered as f64,
            raw: call.raw as f64,
            micros: (call.count() > 0).then(|| call.ended.0.abs_diff(call.started.0)),
        }
    }

    pub(super) fn of_seen(turn: usize, call: &SeenCall) -> Self {
        Self {
            calls: 1.0,
            errors: call.failed.into(),
            arguments: call.arguments as f64,
            results: call.result as f64,
            raw: call.result as f64,
            ..Self::none(turn, call.target.clone())
        }
    }

    pub(super) fn none(turn: usize, target: Arc<Target>) -> Self {
        Self {
            turn,
            target,
            calls: 0.0,
            errors: 0.0,
            arguments: 0.0,
            results: 0.0,
            raw: 0.0,
            micros: None,
        }
    }
}
