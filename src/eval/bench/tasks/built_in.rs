//! The built-in agent: a plain loop of a model and the proxy's tools.

use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use url::Url;

use super::Limits;
use super::endpoint::{Endpoint, Refusal, Tap};
use crate::eval::bench::outcomes::Ending;
use crate::eval::driver::Driver;
use crate::mcp::protocol::Json;
use crate::mcp::results::{self, Parts};
use crate::model::api::Api;
use crate::settings::config::Size;
use crate::sources::tap;
use crate::tools::surface::Answer;
use crate::transport::http_client;

const REPLY_TOKENS: u64 = 8192;
const LARGEST_REPLY: Size = Size(16 << 20);

/// Seconds before each new attempt at a busy endpoint that names no time itself.
const RETRIES: [u64; 3] = [1, 4, 15];

const SYSTEM_PROMPT: &str = "Use the tools to do what the user asks. End with a short answer, with numbers in plain digits.";

pub(super) struct Model<'a> {
    pub name: &'a str,
    pub system: Option<&'a str>,
    pub endpoint: &'a Endpoint,
    pub tap: &'a Tap,
    pub limits: Limits,
    pub runtime: &'a Handle,
}

pub(super) struct BuiltIn<'a> {
    model: Model<'a>,
    pub driver: Driver,
    pub messages: Vec<Value>,
    /// How many requests the model has answered.
    pub turns: u32,
    tokens: u64,
    url: Url,
    client: reqwest::Client,
}

/// Why an agent gave no answer.
#[derive(Clone)]
pub(super) struct Stop {
    pub ending: Ending,
    pub reason: String,
}

impl Stop {
    pub(super) fn capped(reason: &str) -> Self {
        Self { ending: Ending::Capped, reason: reason.to_owned() }
    }

    fn of_endpoint(reason: String) -> Self {
        Self { ending: Ending::Endpoint, reason }
    }

    pub(super) fn of(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Overflow => Self::capped("its request was too large for the model"),
            Refusal::Failure(reason) => Self::of_endpoint(reason),
        }
    }
}

impl<'a> BuiltIn<'a> {
    pub(super) fn new(model: Model<'a>, driver: Driver) -> Result<Self> {
        let base = Some(model.endpoint.path()).filter(|path| !path.is_empty()).unwrap_or("/v1");
        let method =
            if model.endpoint.api == Api::Anthropic { "messages" } else { "chat/completions" };
        let mut url = Url::parse(&format!("{}{base}/{method}", model.tap.origin))?;
        url.set_query(model.endpoint.query.as_deref());
        Ok(Self {
            client: http_client::client(&url, None)?,
            url,
            model,
            driver,
            messages: Vec::new(),
            turns: 0,
            tokens: 0,
        })
    }

    /// The outer error is the proxy's.
    pub(super) fn answer(&mut self, prompt: &str) -> Result<Result<String, Stop>> {
        let Limits { time, turns, tokens, .. } = self.model.limits;
        let deadline = Instant::now() + time;
        self.messages.push(json!({"role": "user", "content": prompt}));
        for _ in 0..turns {
            if self.tokens >= tokens {
                return Ok(Err(Stop::capped("it met --max-tokens")));
            }
            let message = match self.ask(deadline) {
                Ok(message) => message,
                Err(stop) => return Ok(Err(stop)),
            };
            self.turns += 1;
            let results = self.run_calls(&message)?;
            let blocks = message["content"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|block| block["text"].as_str());
            let answer = results
                .is_empty()
                .then(|| blocks.chain(message["content"].as_str()).collect::<String>());
            self.messages.extend([message].into_iter().chain(results));
            if let Some(answer) = answer {
                return Ok(Ok(answer));
            }
        }
        Ok(Err(Stop::capped("it met --max-turns")))
    }

    fn ask(&mut self, deadline: Instant) -> Result<Value, Stop> {
        let (Endpoint { api, key, .. }, body) = (self.model.endpoint, self.body().to_string());
        let estimate = crate::model::tokens::estimate(body.len());
        let request = self
            .client
            .post(self.url.clone())
            .header("content-type", "application/json")
            .header("ctxtax-conversation", &self.driver.conversation);
        let request = match api {
            Api::Anthropic => {
                key.iter().fold(request.header("anthropic-version", "2023-06-01"), |it, key| {
                    it.header("x-api-key", key)
                })
            }
            _ => key.iter().fold(request, reqwest::RequestBuilder::bearer_auth),
        };
        let sent = self.model.runtime.block_on(async {
            tokio::time::timeout_at(deadline.into(), send(request.body(body))).await
        });
        if let Some(refusal) = self.model.tap.refusal() {
            return Err(Stop::of(refusal));
        }
        let bytes =
            sent.map_err(|_| Stop::capped("it ran out of time"))?.map_err(Stop::of_endpoint)?;
        self.tokens +=
            tap::usage_in(*api, &bytes).map_or(estimate, |usage| usage.input + usage.output);
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message = match api {
            Api::Anthropic => {
                reply.get("content").map(|content| json!({"role": "assistant", "content": content}))
            }
            _ => reply.pointer("/choices/0/message").filter(|it| it.is_object()).cloned(),
        };
        message.ok_or_else(|| {
            Stop::of_endpoint("the endpoint's reply has no message; check --model-api".to_owned())
        })
    }

    fn body(&self) -> Value {
        let (api, link) = (self.model.endpoint.api, &self.driver.link);
        let tools = Vec::from_iter(link.tools.iter().map(|tool| api.definition(tool)));
        let system = format!(
            "{}\n\n{}",
            self.model.system.unwrap_or(SYSTEM_PROMPT),
            link.instructions.as_deref().unwrap_or_default()
        );
        let mut messages = self.messages.clone();
        if api != Api::Anthropic {
            messages.insert(0, json!({"role": "system", "content": system}));
            return json!({"model": self.model.name, "tools": tools, "messages": messages, "max_completion_tokens": REPLY_TOKENS});
        }
        // Anthropic caches only as far as a request marks: here the fixed prompt, and the whole history.
        let cached = |text: &str| json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}});
        match messages.last_mut().map(|last| &mut last["content"]) {
            Some(Value::Array(blocks)) => blocks
                .last_mut()
                .into_iter()
                .for_each(|it| it["cache_control"] = json!({"type": "ephemeral"})),
            Some(text) => *text = json!([cached(text.as_str().unwrap_or_default())]),
            None => {}
        }
        json!({"model": self.model.name, "tools": tools, "messages": messages, "system": [cached(&system)], "max_tokens": REPLY_TOKENS})
    }

    /// The messages that carry the results.
    fn run_calls(&mut self, message: &Value) -> Result<Vec<Value>> {
        let mut run = |name: &Value, arguments: Option<Json>| -> Result<Json> {
            Ok(match arguments.filter(Json::is_object) {
                Some(arguments) => {
                    (self.driver.call(self.turns, name.as_str().unwrap_or_default(), arguments)?)
                        .unwrap_or_else(|error| Answer::error(&error.message()))
                }
                None => Answer::error("The arguments must be a JSON object."),
            })
        };
        let mut results = Vec::new();
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let written = call["function"]["arguments"]
                .as_str()
                .filter(|text| !text.is_empty())
                .unwrap_or("{}");
            let result = run(&call["function"]["name"], Json::parse(written.to_owned()).ok())?;
            results.push(json!({"role": "tool", "tool_call_id": call["id"], "content": Parts::of(&result).input()}));
        }
        let mut blocks = Vec::new();
        for call in message["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|block| block["type"] == "tool_use")
        {
            let result = run(&call["name"], Some(Json::of(&call["input"])))?;
            blocks.push(json!({"type": "tool_result", "tool_use_id": call["id"], "content": Parts::of(&result).input(), "is_error": results::is_error(&result)}));
        }
        results.extend((!blocks.is_empty()).then(|| json!({"role": "user", "content": blocks})));
        Ok(results)
    }
}

async fn send(request: reqwest::RequestBuilder) -> Result<Bytes, String> {
    let mut pauses = RETRIES.into_iter();
    loop {
        let attempt = request.try_clone().ok_or("the request cannot be made")?;
        let response = attempt.send().await.map_err(http_client::describe)?;
        let Some(pause) = pauses
            .next()
            .filter(|_| response.status() == 429 || response.status().is_server_error())
        else {
            return http_client::read_body(response, LARGEST_REPLY).await;
        };
        let asked =
            response.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
        tokio::time::sleep(Duration::from_secs(asked.unwrap_or(pause))).await;
    }
}
