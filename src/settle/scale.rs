//! How the counts of an observed turn relate to the tokens that its provider billed.

use std::sync::Arc;

use crate::account::{DefinitionsFrom, Observed, PLAUSIBLE_RATIO, Prediction, SurfaceCost};
use crate::model::counting::{Family, Ratios};

/// The model's tokens to each of ours, for each part of one request.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub tax: Ratios,
    pub host_tools: f64,
    pub host_calls: f64,
    /// Our tokenizer is not the model's, so the turn's figures are given in the model's tokens.
    pub applies_to_figures: bool,
}

/// Follows one conversation, since a request with unread parts takes the correction of an earlier one.
#[derive(Default)]
pub(super) struct Scaler {
    correction: Option<f64>,
    /// The last turn's model, and its family.
    family: Option<(Arc<str>, &'static Family)>,
}

impl Scaler {
    fn family_of(&mut self, model: &Arc<str>) -> &'static Family {
        self.family.take_if(|(last, _)| last != model);
        self.family.get_or_insert_with(|| (model.clone(), Family::of(model))).1
    }

    /// `surfaces` are the request's own, or those that stand in for it.
    pub(super) fn of(&mut self, seen: &Observed, surfaces: &[Arc<SurfaceCost>]) -> Scale {
        let (request, family) = (&seen.request, self.family_of(&seen.request.model));
        let billed = request.usage.map(|usage| usage.input as f64).filter(|input| *input > 0.0);
        let to_counted =
            billed.zip(request.counted.filter(|it| *it > 0)).map(|(all, it)| all / it as f64);
        let applies_to_figures = family.has_other_tokenizer() && to_counted.is_some();
        let Some(Prediction { definitions, texts, host_tools, host_calls }) = request.parts else {
            // Old rows keep the totals that they were released with.
            let ratio = to_counted.filter(|_| applies_to_figures).unwrap_or(1.0);
            return Scale {
                tax: Ratios::uniform(ratio),
                host_tools: ratio,
                host_calls: ratio,
                applies_to_figures,
            };
        };
        let carried = |of_host: bool| -> u64 {
            let calls = seen.carried.iter().filter(|calls| calls.target.is_hosts_own() == of_host);
            calls.map(|calls| calls.arguments + calls.results).sum()
        };
        let ratio = |theirs: u64, ours: u64| {
            if ours == 0 || theirs == 0 {
                family.usual_text_ratio()
            } else {
                theirs as f64 / ours as f64
            }
        };
        let sent_definitions: u64 = surfaces.iter().map(|it| it.definitions).sum();
        let sent_texts = surfaces.iter().map(|it| it.instructions).sum::<u64>() + carried(false);
        let tax = match request.definitions_from {
            DefinitionsFrom::Request => Ratios {
                definitions: ratio(definitions, sent_definitions),
                texts: ratio(texts, sent_texts),
            },
            _ => Ratios {
                texts: ratio(texts, carried(false)),
                ..family
                    .ratios(surfaces.iter().flat_map(|it| it.families.iter()))
                    .unwrap_or_default()
            },
        };

        let predicted = request.predicted.filter(|predicted| *predicted > 0 && family.is_known());
        let to_total = billed.zip(predicted).map(|(billed, predicted)| billed / predicted as f64);
        if request.unread_parts == Some(0) {
            self.correction = to_total.map(|it| it.min(*PLAUSIBLE_RATIO.end())).or(self.correction);
        }
        // The parts cannot have cost more than the whole.
        let parts = sent_definitions as f64 * tax.definitions
            + sent_texts as f64 * tax.texts
            + (host_tools + host_calls) as f64;
        let limits = to_total.into_iter().chain(billed.map(|billed| billed / parts));
        let correction = limits.fold(self.correction.unwrap_or(1.0), f64::min);
        Scale {
            tax: Ratios {
                definitions: tax.definitions * correction,
                texts: tax.texts * correction,
            },
            host_tools: ratio(host_tools, request.host_tools) * correction,
            host_calls: ratio(host_calls, carried(true)) * correction,
            applies_to_figures,
        }
    }
}

/// Scales the parts of a prompt so that, rounded, they still sum to the scaled whole.
#[derive(Default)]
pub(super) struct Rounding {
    exact: f64,
    given: u64,
}

impl Rounding {
    pub(super) fn next(&mut self, tokens: u64, ratio: f64) -> u64 {
        self.exact += tokens as f64 * ratio;
        let total = self.exact.round() as u64;
        total - std::mem::replace(&mut self.given, total)
    }
}
