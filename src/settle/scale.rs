//! How many of the model's tokens each of ours is expected to be.

use std::sync::Arc;

use crate::account::{DefinitionsFrom, Observed, Prediction, SurfaceCost};
use crate::model::counting::{Family, Ratios};

/// For each part of one request, by the counting model.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub tax: Ratios,
    pub host_tools: f64,
    pub host_calls: f64,
    /// For a large result, beside which the framing of its call is nothing.
    pub of_results: f64,
    /// Our tokenizer is the model's, so only what the provider renders itself can be off.
    pub is_exact: bool,
}

/// Remembers the last model's family, which is slow to find.
#[derive(Default)]
pub(super) struct Scaler(Option<(Arc<str>, &'static Family)>);

impl Scaler {
    /// `surfaces` are the request's own, or those that stand in for it.
    pub(super) fn of(&mut self, seen: &Observed, surfaces: &[Arc<SurfaceCost>]) -> Scale {
        let request = &seen.request;
        self.0.take_if(|(last, _)| *last != request.model);
        let family =
            self.0.get_or_insert_with(|| (request.model.clone(), Family::of(&request.model))).1;
        let Prediction { definitions, texts, host_tools, host_calls } = request.parts;
        let carried = |of_host: bool| -> u64 {
            let calls = seen.carried.iter().filter(|calls| calls.target.is_hosts_own() == of_host);
            calls.map(|calls| calls.arguments + calls.results).sum()
        };
        // Without a prediction, the whole request tells the ratio, or else the family does.
        let billed =
            request.usage.map(|usage| usage.input).filter(|_| family.has_other_tokenizer());
        let of_whole =
            billed.zip(request.counted).filter(|(billed, counted)| *billed.min(counted) > 0);
        let usual = of_whole
            .map_or(family.usual_text_ratio(), |(billed, counted)| billed as f64 / counted as f64);
        let ratio = |theirs: u64, ours: u64| {
            if ours.min(theirs) == 0 { usual } else { theirs as f64 / ours as f64 }
        };
        let tax = match request.definitions_from {
            DefinitionsFrom::Request => Ratios {
                definitions: ratio(definitions, surfaces.iter().map(|it| it.definitions).sum()),
                texts: ratio(
                    texts,
                    surfaces.iter().map(|it| it.instructions).sum::<u64>() + carried(false),
                ),
            },
            _ => Ratios {
                texts: ratio(texts, carried(false)),
                ..family
                    .ratios(surfaces.iter().flat_map(|it| it.families.iter()))
                    .unwrap_or_default()
            },
        };
        Scale {
            tax,
            of_results: family.usual_text_ratio(),
            is_exact: !family.has_other_tokenizer(),
            host_tools: ratio(host_tools, request.host_tools),
            host_calls: ratio(host_calls, carried(true)),
        }
    }
}
