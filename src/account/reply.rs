//! [`ReplyFacts`]: what a reply tells of its bill beside its tokens.

use serde::{Deserialize, Serialize};

use super::{CacheCause, PICOS_A_DOLLAR};
use crate::mcp::protocol::{Json, Members};
use crate::model::prices::takes_variant;
use crate::model::usage::ProviderUsage;
use crate::plumbing::text;

/// The names that providers give to the price without a variant.
const STANDARD: [&str; 8] =
    ["", "standard", "default", "auto", "on_demand", "global", "not_available", "normal"];
/// The variants that hold for all of a session's requests.
const REGIONS: [&str; 2] = ["us", "regional"];
/// More than any request has cost.
const MOST_USD: f64 = 1e5;

/// Ledgers and pushes hold this as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplyFacts {
    /// What changes its price, as names with spaces between, such as `fast us`.
    #[serde(skip_serializing_if = "is_default")]
    pub variant: String,
    #[serde(skip_serializing_if = "is_default")]
    pub searches: u64,
    /// What a gateway says that it charged, in picodollars.
    #[serde(rename = "charged_picos", skip_serializing_if = "is_default")]
    pub charged: Option<u64>,
    /// The part of the output that was thinking, where the provider says so.
    #[serde(skip_serializing_if = "is_default")]
    pub thinking: u64,
    /// The provider's last figure is missing, so the output is what the reply's text comes to.
    #[serde(skip_serializing_if = "is_default")]
    pub is_output_estimated: bool,
    /// It stands for requests that only the host's own total shows.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unlogged: bool,
    /// Where its usage is the sum of several requests: the prompt by whose size they are priced. It is 0 if no size is known.
    #[serde(skip_serializing_if = "is_default")]
    pub priced_input: Option<u64>,
    /// A compaction came before it, whose usage its host does not log.
    #[serde(skip_serializing_if = "is_default")]
    pub follows_unbilled_compaction: bool,
    /// Why the provider says that its cache missed.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_miss: Option<CacheCause>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl ReplyFacts {
    /// From the usage figures of any API.
    pub fn of_usage(figures: &Members) -> Self {
        let at = |path: &[&str]| ProviderUsage::figure(figures, path);
        let thinking = [
            at(&["output_tokens_details", "thinking_tokens"]),
            at(&["output_tokens_details", "reasoning_tokens"]),
            at(&["completion_tokens_details", "reasoning_tokens"]),
            at(&["reasoning_output_tokens"]),
            at(&["thoughtsTokenCount"]),
            at(&["total_thought_tokens"]),
        ];
        let mut facts = Self {
            thinking: thinking.into_iter().max().unwrap_or(0),
            charged: charged(figures),
            priced_input: ProviderUsage::largest_step(figures),
            ..Self::default()
        };
        for key in ["speed", "service_tier", "serviceTier", "inference_geo"] {
            facts.add_variant(&figures.string(key).unwrap_or_default());
        }
        facts.add_variant(
            figures
                .string("trafficType")
                .unwrap_or_default()
                .trim_start_matches("ON_DEMAND")
                .trim_start_matches('_'),
        );
        if ProviderUsage::written_for_12_hours(figures) > 0 {
            facts.add_variant("12h");
        }
        // Sound, and the images that a model makes, have prices of their own.
        let details = [
            "prompt_tokens_details",
            "completion_tokens_details",
            "input_tokens_details",
            "output_tokens_details",
        ];
        let has = |key, modality| {
            let all = figures.get(key).map(Json::elements).unwrap_or_default();
            all.iter().any(|it| it.string("modality").as_deref() == Some(modality))
        };
        if details.iter().any(|key| at(&[key, "audio_tokens"]) > 0)
            || has("promptTokensDetails", "AUDIO")
            || has("candidatesTokensDetails", "AUDIO")
        {
            facts.add_variant("audio");
        }
        if has("candidatesTokensDetails", "IMAGE") {
            facts.add_variant("image-output");
        }
        facts.add_searches(at(&["server_tool_use", "web_search_requests"]));
        facts
    }

    /// For a request to `model` that was made on the side of this one. A gateway's charge for this one includes it.
    #[must_use]
    pub fn of_side_request(&self, model: &str) -> Self {
        let regions = Vec::from_iter(
            self.variant.split(' ').filter(|it| REGIONS.contains(it) && takes_variant(it, model)),
        );
        Self { variant: regions.join(" "), charged: self.charged.map(|_| 0), ..Self::default() }
    }

    /// `None` for what no request can have cost.
    pub fn picos_of(usd: f64) -> Option<u64> {
        (0.0..MOST_USD).contains(&usd).then(|| (usd * PICOS_A_DOLLAR).round() as u64)
    }

    pub fn add_variant(&mut self, name: &str) {
        let name = text::plain_name(&text::clip(name, 30)).to_ascii_lowercase();
        if !STANDARD.contains(&name.as_str()) && !self.variant.split(' ').any(|known| known == name)
        {
            self.variant = format!("{} {name}", self.variant).trim_start().to_owned();
        }
    }

    pub fn add_searches(&mut self, count: u64) {
        self.searches += count;
        if count > 0 {
            self.add_variant("web-search");
        }
    }

    /// `diagnostics` are those of one of Anthropic's messages.
    pub fn note_diagnostics(&mut self, diagnostics: &Json) {
        self.cache_miss = match diagnostics
            .get("cache_miss_reason")
            .and_then(|it| it.string("type"))
            .as_deref()
        {
            Some("tools_changed") => Some(CacheCause::ToolList),
            Some("system_changed") => Some(CacheCause::SystemPrompt),
            Some("model_changed") => Some(CacheCause::Model),
            Some("messages_changed") => Some(CacheCause::History),
            _ => self.cache_miss,
        };
    }
}

/// OpenRouter's and LiteLLM's `cost`, or xAI's ticks. With the user's own key, OpenRouter's is only its fee.
fn charged(figures: &Members) -> Option<u64> {
    let usd = |json: Option<Json>| json?.decode::<f64>();
    let has_own_key = figures.get("is_byok").is_some_and(Json::is_true);
    let upstream = figures
        .get("cost_details")
        .filter(|_| has_own_key)
        .and_then(|it| usd(it.get("upstream_inference_cost")));
    let cost = usd(figures.get("cost").cloned()).map(|cost| cost + upstream.unwrap_or(0.0));
    let cost = cost.or_else(|| Some(usd(figures.get("cost_in_usd_ticks").cloned())? / 1e10));
    cost.and_then(ReplyFacts::picos_of)
}
