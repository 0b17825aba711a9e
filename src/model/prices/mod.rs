//! What a model's tokens cost: by the user's own file, or else by the list of `genai-prices`.

mod discount;
mod listed;
mod variants;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use discount::Discounts;
pub use listed::with_recalled_prices;
use regex::Regex;
use serde::{Deserialize, Serialize};
pub use variants::{plain_name, takes_variant};

use crate::plumbing::time::Timestamp;

/// Models that are newer than the list. Its date is that of the list too.
const NEWER_TEXT: &str = include_str!("newer.toml");
static NEWER: LazyLock<OwnPrices> =
    LazyLock::new(|| toml::from_str(NEWER_TEXT).expect("the built-in file is valid"));

/// Where most prices for long prompts begin. Daily totals are kept apart at these for every model, so that a
/// later price can have them.
const USUAL_TIERS: [u64; 2] = [200_000, 272_000];

#[derive(Clone, Debug)]
pub struct Prices {
    own: Option<OwnPrices>,
    has_list: bool,
}

/// A price file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnPrices {
    /// When they were looked up.
    #[serde(default, deserialize_with = "quoted_or_not")]
    date: Option<String>,
    /// Off list prices. Those in `models` are what is paid already.
    #[serde(default)]
    discount: Discounts,
    #[serde(default, deserialize_with = "with_whole_tiers")]
    models: BTreeMap<String, Arc<Price>>,
}

/// US dollars a million tokens. A cache price that is not given is the input price.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Price {
    input: Dollars,
    output: Dollars,
    cache_read: Option<Dollars>,
    cache_write: Option<Dollars>,
    cache_write_1h: Option<Dollars>,
    /// `long` applies to a prompt of more tokens than this.
    long_above: Option<u64>,
    long: Option<Box<Price>>,
    /// Dollars for a thousand searches of the web.
    searches: Option<Dollars>,
    /// By variant, the factor on all of the price.
    #[serde(default)]
    variants: BTreeMap<String, Dollars>,
}

/// A model as one request used it.
#[derive(Clone, Copy, Default)]
pub struct Priced<'a> {
    pub model: &'a str,
    /// The user's file may know the model by this name.
    pub alias: Option<&'a str>,
    /// Names with spaces between, such as `fast us`.
    pub variant: &'a str,
    /// `None` stands for now.
    pub at: Option<Timestamp>,
    /// The size of the prompt.
    pub input: u64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(try_from = "f64")]
struct Dollars(f64);

/// Dollars for one token of each kind.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Rates {
    pub input: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    pub cache_write_1h: f64,
    pub output: f64,
    /// For one search of the web.
    pub search: f64,
}

fn quoted_or_not<'de, D: serde::Deserializer<'de>>(date: D) -> Result<Option<String>, D::Error> {
    toml::Value::deserialize(date).map(|date| Some(date.to_string().trim_matches('"').to_owned()))
}

fn with_whole_tiers<'de, D: serde::Deserializer<'de>>(
    models: D,
) -> Result<BTreeMap<String, Arc<Price>>, D::Error> {
    let models = BTreeMap::<String, Arc<Price>>::deserialize(models)?;
    match models.iter().find(|(_, price)| price.long.is_some() != price.long_above.is_some()) {
        Some((name, _)) => Err(serde::de::Error::custom(format!(
            "{name:?} needs both `long` and `long_above`, or neither"
        ))),
        None => Ok(models),
    }
}

impl TryFrom<f64> for Dollars {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        (0.0..1e6)
            .contains(&amount)
            .then_some(Self(amount))
            .ok_or("a price is dollars a million tokens, from 0 up")
    }
}

impl Default for Prices {
    fn default() -> Self {
        Self { own: None, has_list: true }
    }
}

impl Prices {
    pub fn with_own(own: OwnPrices) -> Self {
        Self { own: Some(own), has_list: true }
    }

    /// No model has a price, so every kind of token has its usual weight.
    pub fn none() -> Self {
        Self { own: None, has_list: false }
    }

    pub fn own_models(&self) -> Vec<&String> {
        self.own.iter().flat_map(|own| own.models.keys()).collect()
    }

    /// The sizes of prompt above which the user's prices change, other than the usual ones.
    pub fn own_tiers(&self) -> BTreeSet<u64> {
        let all = self.own.iter().flat_map(|own| own.models.values()).flat_map(|it| it.tiers());
        all.filter(|tier| !USUAL_TIERS.contains(tier)).collect()
    }

    /// The least size from which a prompt is sure to have the same rates as one of `input` tokens.
    pub fn tier_of(&self, model: &str, at: Timestamp, input: u64) -> u64 {
        let listed = listed::price(model, at);
        let tiers =
            listed.iter().flat_map(|it| it.tiers()).chain(self.own_tiers()).chain(USUAL_TIERS);
        tiers.filter(|tier| *tier < input).max().map_or(0, |tier| tier + 1)
    }

    /// Whether the list has one price for the model at both moments.
    pub fn are_steady(model: &str, moments: [Timestamp; 2]) -> bool {
        let [first, second] = moments.map(|at| listed::price(model, at).map(|it| Arc::as_ptr(&it)));
        first == second
    }

    /// When the prices were looked up, and whether the user has changed any.
    pub fn date(&self) -> Option<String> {
        let listed = NEWER.date.clone()?;
        let Some(own) = &self.own else { return Some(listed) };
        let date = own.date.as_ref().map(|date| format!(" of {date}"));
        Some(format!("{listed} and your own{}", date.unwrap_or_default()))
    }

    pub fn knows(&self, model: &str) -> bool {
        self.rates(Priced { model, ..Priced::default() }).is_some()
    }

    pub fn of_plain_input(&self, model: &str, tokens: u64) -> Option<f64> {
        Some(
            self.rates(Priced { model, input: tokens, ..Priced::default() })?.input * tokens as f64,
        )
    }

    /// `None` if the model, or one of its variants, has no price.
    pub fn rates(&self, Priced { model, alias, variant, at, input }: Priced) -> Option<Rates> {
        let file = self.own.as_ref();
        let own = file.and_then(|own| alias.and_then(|it| own.of(it)).or_else(|| own.of(model)));
        let listed =
            || self.has_list.then(|| listed::price(model, at.unwrap_or_else(Timestamp::now)))?;
        let price = own.cloned().or_else(listed)?;
        let share_paid =
            file.filter(|_| own.is_none()).map_or(1.0, |own| 1.0 - own.discount.of(model));
        let factor = |name| match price.variants.get(name) {
            Some(own) => Some(own.0),
            None if price.input.0 == 0.0 || (name == "web-search" && price.searches.is_some()) => {
                Some(1.0)
            }
            None => variants::factor(name, model),
        };
        let factor: f64 = variant.split_whitespace().map(factor).product::<Option<_>>()?;
        let listed_searches =
            || variant.contains("web-search").then(|| variants::searches(model))?;
        let search = price.searches.map(|it| it.0).or_else(listed_searches).unwrap_or(0.0)
            * share_paid
            / 1e3;
        Some(Rates { search, ..price.rates(input, share_paid * factor) })
    }

    /// What to put into a price file for a model that has no price. `label` may have its variant in brackets.
    pub fn lines_for(label: &str) -> Vec<String> {
        let (model, variant) =
            label.strip_suffix(')').and_then(|it| it.rsplit_once(" (")).unwrap_or((label, ""));
        let mut lines = vec![format!("[models.{}]", serde_json::json!(model))];
        lines.extend(
            ["input", "output", "cache_read", "cache_write"].map(|key| format!("{key} = PRICE")),
        );
        lines.extend(
            variant
                .split_whitespace()
                .map(|name| format!("variants.{} = FACTOR", serde_json::json!(name))),
        );
        lines
    }

    /// How a report names a model that has no price.
    pub fn label(&self, model: &str, variant: &str) -> String {
        if variant.is_empty() || !self.knows(model) {
            model.to_owned()
        } else {
            format!("{model} ({variant})")
        }
    }
}

impl OwnPrices {
    /// By its exact name, less a provider in front and a date or a host's `[1m]` behind. A like name is another model.
    fn of(&self, model: &str) -> Option<&Arc<Price>> {
        static ENDING: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"([-@]\d{4}-?\d\d-?\d\d)?(\[1m])?$").expect("the pattern is valid")
        });
        let bare = model.rsplit('/').next().unwrap_or(model);
        let exact = self.models.get(model).or_else(|| self.models.get(bare));
        exact.or_else(|| self.models.get(&*ENDING.replace(bare, "")))
    }
}

impl Price {
    fn tiers(&self) -> impl Iterator<Item = u64> {
        std::iter::successors(Some(self), |it| it.long.as_deref()).filter_map(|it| it.long_above)
    }

    fn rates(&self, input: u64, share_paid: f64) -> Rates {
        if let Some(long) =
            self.long.as_ref().filter(|_| self.long_above.is_some_and(|it| input > it))
        {
            return long.rates(input, share_paid);
        }
        let rate = |price: Option<Dollars>| price.unwrap_or(self.input).0 * share_paid / 1e6;
        Rates {
            input: rate(None),
            cache_read: rate(self.cache_read),
            cache_write: rate(self.cache_write),
            cache_write_1h: rate(self.cache_write_1h.or(self.cache_write)),
            output: rate(Some(self.output)),
            search: 0.0,
        }
    }
}

impl Rates {
    #[must_use]
    pub fn times(self, factor: f64) -> Self {
        let Self { input, cache_read, cache_write, cache_write_1h, output, search } = self;
        let [input, cache_read, cache_write, cache_write_1h, output, search] =
            [input, cache_read, cache_write, cache_write_1h, output, search]
                .map(|rate| rate * factor);
        Self { input, cache_read, cache_write, cache_write_1h, output, search }
    }

    /// What is usual across providers, relative to plain input.
    pub const USUAL: Self = Self {
        input: 1.0,
        cache_read: 0.1,
        cache_write: 1.25,
        cache_write_1h: 2.0,
        output: 5.0,
        search: 0.0,
    };
}
