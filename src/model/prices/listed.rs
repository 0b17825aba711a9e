//! List prices from `genai-prices`.
//!
//! It only prices a whole request, and slowly for the many that a search over plans tries. So each
//! model's rates are read off a few made-up requests, and kept.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use genai_prices::{PriceCalculation, PriceRequest, Usage, UsageKey};
use parking_lot::Mutex;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Dollars, NEWER, Price};
use crate::model::names;
use crate::plumbing::memo::Memo;
use crate::plumbing::time::Timestamp;

/// Listed prices change at most on the half hour.
const PERIOD_MICROS: i64 = 30 * 60 * 1_000_000;
/// More than any context window.
const LONGEST_PROMPT: u64 = 1 << 24;
/// Names come from outside, so the memory for them is bounded.
const MOST_MODELS: usize = 10_000;
/// More prices than this would take as long to read from a file as to look up.
const MOST_RECALLED: usize = 20_000;

static KNOWN: LazyLock<Mutex<HashMap<String, Known>>> = LazyLock::new(Mutex::default);

#[derive(Serialize, Deserialize)]
enum Known {
    Never,
    Always(Arc<Price>),
    /// Most periods share a price, which the cost of one request tells.
    Dated {
        by_period: HashMap<i64, u64>,
        by_cost: HashMap<u64, Arc<Price>>,
    },
}

/// One model at one moment.
struct Listing<'a> {
    model: &'a str,
    provider: &'static str,
    at: Timestamp,
}

/// Loading the list takes longer than a short command does. So `work` starts with the prices that earlier
/// commands looked up, and adds its own.
pub fn with_recalled_prices<T>(work: impl FnOnce() -> T) -> T {
    let Some(memo) = Memo::new("prices", "") else { return work() };
    let count = || {
        let periods = |known: &Known| match known {
            Known::Dated { by_period, .. } => by_period.len(),
            _ => 1,
        };
        KNOWN.lock().values().map(periods).sum::<usize>()
    };
    KNOWN.lock().extend(memo.read::<HashMap<_, _>>().unwrap_or_default());
    let (recalled, outcome) = (count(), work());
    match count() {
        all if all == recalled => {}
        all if all > MOST_RECALLED => memo.write(&HashMap::<String, Known>::new()),
        _ => memo.write(&*KNOWN.lock()),
    }
    outcome
}

pub(super) fn price(model: &str, at: Timestamp) -> Option<Arc<Price>> {
    let mut all = KNOWN.lock();
    if !all.contains_key(model) {
        if all.len() == MOST_MODELS {
            all.clear();
        }
        let known = match NEWER.of(&as_in_newer(model)) {
            Some(price) => Known::Always(price.clone()),
            None if is_free(model) => Known::Always(Arc::default()),
            None if has_tag(model) || Listing::of(model, at).is_none() => Known::Never,
            None => Known::Dated { by_period: HashMap::new(), by_cost: HashMap::new() },
        };
        all.insert(model.to_owned(), known);
    }
    match all.get_mut(model)? {
        Known::Never => None,
        Known::Always(price) => Some(price.clone()),
        Known::Dated { by_period, by_cost } => {
            let period = at.0 / PERIOD_MICROS;
            if let Some(cost) = by_period.get(&period) {
                return by_cost.get(cost).cloned();
            }
            let listing = Listing::of(model, at)?;
            let cost =
                (listing.telling_cost(1000)? + listing.telling_cost(LONGEST_PROMPT)?).to_bits();
            let price = match by_cost.get(&cost) {
                Some(price) => price.clone(),
                None => Arc::new(listing.price_from(1)?),
            };
            by_cost.insert(cost, price.clone());
            by_period.insert(period, cost);
            Some(price)
        }
    }
}

/// OpenRouter's free models, and those that run on the user's own machine.
fn is_free(model: &str) -> bool {
    static FREE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r":free$|:[\d.]+b(-[\w-]+)?$").expect("the pattern is valid"));
    (FREE.is_match(model) || names::is_local(model)) && !model.ends_with("cloud")
}

/// The list would take `name:tag` for `name`. Bedrock's versions and OpenAI's tuned models have colons too.
fn has_tag(model: &str) -> bool {
    !model.starts_with("ft:")
        && model.rsplit_once(':').is_some_and(|(_, tag)| {
            !tag.starts_with(|it: char| it.is_ascii_digit()) && !tag.contains('/')
        })
}

/// Bedrock puts a region and a maker before a name. Only its global price is the maker's own.
fn as_in_newer(model: &str) -> String {
    static BEDROCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:^|/)(global\.)?(?:[a-z-]+\.)?(?:anthropic|openai)\.(.+?)(?:-v\d(?::\d)?)?$")
            .expect("the pattern is valid")
    });
    let model = model.to_ascii_lowercase();
    match BEDROCK.captures(&model) {
        Some(parts) if parts.get(1).is_some() => parts[2].to_owned(),
        Some(parts) => format!("regional.{}", &parts[2]),
        None => model,
    }
}

impl<'a> Listing<'a> {
    /// The provider is told by how the name is written.
    fn of(model: &'a str, at: Timestamp) -> Option<Self> {
        let model = model.trim_end_matches("[1m]");
        let bare = model.rsplit('/').next().unwrap_or(model);
        let has_maker = bare
            .split_once('.')
            .is_some_and(|(opening, _)| opening.chars().all(char::is_alphabetic));
        let candidates: &[_] = match bare {
            _ if has_maker => &[("aws", bare)],
            _ if bare.contains('@') => &[("google", bare)],
            // For LiteLLM, the list finds the provider by a prefix or else by the name.
            _ => &[("litellm", model), ("litellm", bare)],
        };
        let mut listings = candidates.iter().map(|&(provider, model)| Self { model, provider, at });
        // What costs nothing by the token is priced by something else.
        listings.find(|listing| listing.telling_cost(1000).is_some_and(|cost| cost > 0.0))
    }

    fn calculate(&self, input: u64, others: &[(UsageKey, u64)]) -> Option<PriceCalculation> {
        let mut usage = Usage::new();
        usage.insert(UsageKey::INPUT_TOKENS, input as f64);
        others.iter().for_each(|(kind, tokens)| _ = usage.insert(kind.clone(), *tokens as f64));
        let request = PriceRequest::new(self.model, &usage).with_provider_id(self.provider);
        genai_prices::calculate(&request.with_timestamp(self.at.to_system_time())).ok()
    }

    /// Of a request with every kind of token, so that it changes with any rate.
    fn telling_cost(&self, input: u64) -> Option<f64> {
        let others = [
            (UsageKey::CACHE_READ_TOKENS, 401),
            (UsageKey::CACHE_WRITE_TOKENS, 307),
            (UsageKey::CACHE_WRITE_1H_TOKENS, 103),
            (UsageKey::OUTPUT_TOKENS, 53),
        ];
        self.calculate(input, &others).map(|cost| cost.input_price + cost.output_price)
    }

    /// For a million tokens that are all of these kinds, in a prompt of `input`.
    fn rate(&self, input: u64, kinds: &[UsageKey]) -> Option<Dollars> {
        let others: Vec<_> = kinds.iter().map(|kind| (kind.clone(), input)).collect();
        let cost = self.calculate(input, &others)?;
        let usd =
            if kinds == [UsageKey::OUTPUT_TOKENS] { cost.output_price } else { cost.input_price };
        // Rounding takes away the error of the division.
        Some(Dollars((usd / input as f64 * 1e15).round() / 1e9))
    }

    /// For prompts of `least` tokens and more.
    fn price_from(&self, least: u64) -> Option<Price> {
        let input = self.rate(least, &[])?;
        let is_same_tier = |tokens| self.rate(tokens, &[]).is_some_and(|rate| rate.0 == input.0);
        let (mut last, mut beyond) = (least, LONGEST_PROMPT);
        let has_next_tier = !is_same_tier(beyond);
        while has_next_tier && beyond - last > 1 {
            let middle = last.midpoint(beyond);
            *if is_same_tier(middle) { &mut last } else { &mut beyond } = middle;
        }
        Some(Price {
            input,
            output: self.rate(least, &[UsageKey::OUTPUT_TOKENS])?,
            cache_read: self.rate(least, &[UsageKey::CACHE_READ_TOKENS]),
            cache_write: self.rate(least, &[UsageKey::CACHE_WRITE_TOKENS]),
            cache_write_1h: self
                .rate(least, &[UsageKey::CACHE_WRITE_TOKENS, UsageKey::CACHE_WRITE_1H_TOKENS]),
            long_above: has_next_tier.then_some(last),
            long: has_next_tier.then(|| self.price_from(beyond).map(Box::new)).flatten(),
            ..Price::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn input_price(model: &str, day: &str, prompt: u64) -> Option<f64> {
        let at = humantime::parse_rfc3339(&format!("{day}T12:00:00Z")).unwrap().into();
        Some((price(model, at)?.rates(prompt, 1.0).input * 1e9).round() / 1e3)
    }

    #[test]
    fn a_price_follows_the_provider_the_day_and_the_length_of_the_prompt() {
        let today = |model, prompt| input_price(model, "2026-12-01", prompt);
        assert_eq!(today("claude-sonnet-4-5", 200_000), Some(3.0));
        assert_eq!(today("claude-sonnet-4-5", 200_001), Some(6.0));
        assert_eq!(today("anthropic/claude-sonnet-4-5", 1), Some(3.0));
        assert_eq!(today("claude-3-7-sonnet@20250219", 1), Some(3.0));
        assert_eq!(today("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 1), Some(3.3));
        assert_eq!(today("global.anthropic.claude-opus-5-6-v1", 1), Some(4.0));
        assert_eq!(today("eu.anthropic.claude-opus-5-6", 1), Some(4.4));
        assert_eq!(today("claude-opus-5-6[1m]", 1), Some(4.0));
        assert_eq!(input_price("gpt-5.6-sol", "2026-08-20", 1), Some(5.0));
        assert_eq!(input_price("gpt-5.6-sol", "2026-08-21", 1), Some(4.0));
    }

    #[test]
    fn a_like_name_has_no_price() {
        for model in [
            "",
            "claude-unheard-of",
            "claude-opus-5-7",
            "claude-sonnet-9",
            "gpt-5-ultra",
            "gpt-7",
            "gemini-9-pro",
            "my-model",
        ] {
            assert_eq!(input_price(model, "2026-12-01", 1), None, "{model}");
        }
    }
}
