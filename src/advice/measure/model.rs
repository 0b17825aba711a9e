//! A measurement in one model's own tokens: by the counting model, the provider's counting endpoint or a learned ratio.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::Measurement;
use crate::hosts::files::Environment;
use crate::ledger::store::Ratio;
use crate::mcp::protocol::Json;
use crate::model::api::Api;
use crate::model::counting::{CountingModel, Endpoint, Term, TextSize};
use crate::model::prices::Prices;
use crate::model::tokens::Tokenizer;
use crate::plumbing::secrets::Secrets;
use crate::plumbing::text::{self, counted, grouped};
use crate::proxy::gather::Gathered;
use crate::settings::config::Size;
use crate::transport::http_client;

const BY_COUNTING_MODEL: &str = "counting-model";
const PATIENCE: Duration = Duration::from_secs(60);
/// A model family's openings, its API, the variables for its key and address, and its address.
const PROVIDERS: [(&[&str], Api, [&str; 3]); 3] = [
    (
        &["claude"],
        Api::Anthropic,
        ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com"],
    ),
    (
        &["gemini"],
        Api::Gemini,
        ["GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"],
    ),
    (
        &["gpt", "o1", "o3", "o4"],
        Api::Responses,
        ["OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1"],
    ),
];

#[derive(Debug, Serialize)]
pub struct InModelTokens {
    pub name: String,
    /// `counting-model`, `count-api`, `learned`, or `estimate` where nothing is known of the model.
    pub source: &'static str,
    /// Its tokens to each of ours.
    pub ratio: f64,
    pub per_turn: u64,
    /// The enabled definitions, with what the provider adds once for having tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub definitions: Option<u64>,
    /// That addition. A host with tools of its own pays it anyway, so for a host it is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead: Option<u64>,
    /// What a turn pays for `per_turn` if none of it is cached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_turns: Option<u64>,
}

impl InModelTokens {
    pub fn learned(model: &str, ratio: Option<&Ratio>, per_turn: u64) -> Self {
        let (source, observed_turns) =
            (if ratio.is_some() { "learned" } else { "estimate" }, ratio.map(|it| it.turns));
        let ratio = ratio.map_or(1.0, |it| it.ratio);
        Self {
            name: model.to_owned(),
            source,
            ratio,
            per_turn: (per_turn as f64 * ratio).round() as u64,
            definitions: None,
            overhead: None,
            usd: None,
            observed_turns,
        }
    }

    /// `None` if the model is of no known family.
    pub fn predicted(name: &str, gathered: &[Gathered], measured: &Measurement) -> Option<Self> {
        let model =
            Some(CountingModel::of(name, Endpoint::Usual)).filter(|it| it.family.is_known())?;
        let options = measured.options;
        let tokenizer = model.family.tokenizer(options.tokenizer);
        let text = |text: &str| model.written(Term::TextToken, TextSize::of(text, tokenizer));
        let (mut definitions, mut instructions) = (0.0, 0.0);
        for (server, measured) in gathered.iter().zip(&measured.servers) {
            for (item, tool) in
                server.tools().iter().zip(&measured.tools).filter(|(_, it)| it.enabled)
            {
                let Some(sent) = options.as_host_sends(server, &options.listed(item)) else {
                    continue;
                };
                definitions += match (tool.loaded, tool.cost.tokens) {
                    (_, 0) => 0.0,
                    // A host that defers sends a line with the name.
                    (Some(_), _) => text(&sent.string("name").unwrap_or_default()) + 1.0,
                    (None, _) => model.definition(model.family.style.definition(&sent, tokenizer)),
                };
            }
            instructions += options.instructions_of(server).map_or(0.0, |it| text(&it));
        }
        let is_alone = options.profile.is_none() && measured.tools.enabled > 0;
        let overhead = if is_alone { model.each(Term::Tools).max(0.0) } else { 0.0 };
        let others = measured.texts.per_turn() as f64 * model.family.usual_text_ratio();
        let per_turn = (definitions + overhead + instructions + others).round() as u64;
        Some(Self {
            name: name.to_owned(),
            source: BY_COUNTING_MODEL,
            ratio: per_turn as f64 / measured.per_turn.max(1) as f64,
            per_turn,
            definitions: Some((definitions + overhead).round() as u64),
            overhead: Some(overhead.round() as u64),
            usd: None,
            observed_turns: None,
        })
    }

    #[must_use]
    pub fn priced(self, prices: &Prices) -> Self {
        Self { usd: prices.of_plain_input(&self.name, self.per_turn), ..self }
    }

    /// Asks twice, with all the tools and with none, so that shared overhead is counted once.
    pub async fn counted(
        endpoint: &CountApi,
        tools: &[Json],
        tokenizer: Tokenizer,
        per_turn: u64,
    ) -> Result<Self> {
        let definitions = endpoint.count(tools).await?.saturating_sub(endpoint.count(&[]).await?);
        let ratio = definitions as f64
            / tools.iter().map(|tool| tokenizer.count_definition(tool)).sum::<u64>().max(1) as f64;
        let per_turn = (per_turn as f64 * ratio).round() as u64;
        Ok(Self {
            name: endpoint.model.clone(),
            source: "count-api",
            ratio,
            per_turn,
            definitions: Some(definitions),
            overhead: None,
            usd: None,
            observed_turns: None,
        })
    }
}

impl std::fmt::Display for InModelTokens {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (name, per_turn, ratio) =
            (text::printable(&self.name), grouped(self.per_turn), self.ratio);
        match (self.definitions, self.observed_turns) {
            _ if self.source == BY_COUNTING_MODEL => write!(
                out,
                "In {name}'s tokens a turn is about {per_turn} (an estimate, by how its provider writes and counts tools)."
            ),
            (Some(all), _) => write!(
                out,
                "In {name}'s tokens a turn is {per_turn}: its provider counts {} for all the definitions.",
                grouped(all)
            ),
            (_, Some(turns)) => write!(
                out,
                "In {name}'s tokens a turn is about {per_turn} (an estimate: {ratio:.2} times, learned from {}).",
                counted(turns, "observed turn")
            ),
            _ => write!(
                out,
                "For {name} this is an estimate. `ctxtax run` learns its ratio, and --count-api asks its provider."
            ),
        }?;
        self.usd
            .iter()
            .try_for_each(|usd| write!(out, " Uncached, it costs {} a turn.", text::dollars(*usd)))
    }
}

pub struct CountApi {
    api: Api,
    model: String,
    key: String,
    base: String,
}

impl CountApi {
    pub fn new(model: &str, environment: &Environment) -> Result<Self> {
        let model = model.rsplit('/').next().unwrap_or(model);
        let provider = PROVIDERS
            .into_iter()
            .find(|(openings, ..)| openings.iter().any(|opening| model.starts_with(opening)));
        let (_, api, [key, address, usual]) = provider.with_context(|| format!("the provider of {model:?} is not known; give the model's full name, such as claude-sonnet-4-5"))?;
        let variable = |name| environment.0.get(name).filter(|value: &&String| !value.is_empty());
        let key = variable(key)
            .with_context(|| format!("--count-api needs a key for {model}; set {key}"))?
            .clone();
        Ok(Self {
            api,
            model: model.to_owned(),
            key,
            base: variable(address).map_or(usual, String::as_str).trim_end_matches('/').to_owned(),
        })
    }

    async fn count(&self, tools: &[Json]) -> Result<u64> {
        let (model, tools) =
            (&self.model, tools.iter().map(|tool| self.api.definition(tool)).collect::<Vec<_>>());
        let (path, (header, key), body) = match self.api {
            Api::Anthropic | Api::Converse => (
                "/v1/messages/count_tokens".to_owned(),
                ("x-api-key", self.key.clone()),
                json!({"model": model, "messages": [{"role": "user", "content": "."}], "tools": tools}),
            ),
            Api::Gemini | Api::Interactions => {
                let tools: Vec<_> = (!tools.is_empty())
                    .then(|| json!({"functionDeclarations": tools}))
                    .into_iter()
                    .collect();
                let request = json!({"model": format!("models/{model}"), "contents": [{"parts": [{"text": "."}]}], "tools": tools});
                (
                    format!("/v1beta/models/{model}:countTokens"),
                    ("x-goog-api-key", self.key.clone()),
                    json!({"generateContentRequest": request}),
                )
            }
            Api::Responses | Api::Chat => (
                "/responses/input_tokens".to_owned(),
                ("authorization", format!("Bearer {}", self.key)),
                json!({"model": model, "input": ".", "tools": tools}),
            ),
        };
        let url = url::Url::parse(&format!("{}{path}", self.base))
            .context("the provider's base URL is no address")?;
        let request = http_client::client(&url, None)?
            .post(url)
            .timeout(PATIENCE)
            .header(header, key)
            .body(body.to_string());
        let request = request
            .header("content-type", "application/json")
            .header("anthropic-version", "2023-06-01");
        let response = request.send().await.or_else(|error| {
            bail!("cannot reach the counting endpoint: {}", http_client::describe(error))
        })?;
        let status = response.status();
        let reply =
            http_client::read_body(response, Size(1 << 20)).await.map_err(anyhow::Error::msg)?;
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let reason = Secrets::new([self.key.clone()])
            .redact(reply["error"]["message"].as_str().unwrap_or_default());
        ensure!(
            status.is_success(),
            "the counting endpoint answered {status}: {}",
            text::clip(&reason, 500)
        );
        reply["input_tokens"]
            .as_u64()
            .or(reply["totalTokens"].as_u64())
            .context("the counting endpoint gave no count")
    }
}
