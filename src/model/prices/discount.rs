//! `discount` in a price file: one share for every model, or a share for each glob of names.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Value;
use wildmatch::WildMatch;

/// The first glob that matches applies.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Discounts(IndexMap<String, f64>);

impl Discounts {
    pub(super) fn of(&self, model: &str) -> f64 {
        let found =
            self.0.iter().find(|(glob, _)| WildMatch::new_case_insensitive(glob).matches(model));
        found.map_or(0.0, |(_, share)| *share)
    }
}

impl TryFrom<Value> for Discounts {
    type Error = &'static str;

    fn try_from(given: Value) -> Result<Self, Self::Error> {
        let by_glob = match given {
            Value::Table(by_glob) => by_glob,
            for_all => [("*".to_owned(), for_all)].into_iter().collect(),
        };
        let shares = by_glob.into_iter().map(|(glob, value)| Some((glob, share(&value)?)));
        let shares = shares.collect::<Option<_>>();
        shares
            .map(Self)
            .ok_or("a discount is a share of the list price below 1: write 0.15 or \"15%\"")
    }
}

fn share(value: &Value) -> Option<f64> {
    let share = match value {
        Value::Float(share) => *share,
        Value::Integer(0) => 0.0,
        Value::String(text) => text.trim().strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0,
        _ => return None,
    };
    (0.0..1.0).contains(&share).then_some(share)
}
