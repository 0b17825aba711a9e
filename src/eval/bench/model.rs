//! Letting a real model do a scenario's tasks, through the real proxy.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde_json::{Value, json};
use url::Url;

use super::Run;
use super::answer::states;
use crate::eval::driver::Driver;
use crate::eval::scenario::Scenario;
use crate::mcp::protocol::Json;
use crate::mcp::results::{self, Parts};
use crate::model::api::Api;
use crate::model::usage::ProviderUsage;
use crate::plumbing::secrets::Secrets;
use crate::plumbing::text::{self, grouped};
use crate::settings::config::Size;
use crate::tools::surface::Answer;
use crate::transport::http_client;

const PATIENCE: Duration = Duration::from_secs(600);
const REPLY_TOKENS: u64 = 8192;
/// Seconds before each new attempt at a busy endpoint that names no time itself.
const RETRIES: [u64; 4] = [1, 4, 15, 60];
const SYSTEM_PROMPT: &str = "Use the tools to do what the user asks. End with a short answer, with numbers in plain digits.";

pub struct ModelOptions {
    pub name: String,
    pub api: Api,
    pub key: Option<String>,
    pub repeats: u32,
    /// For one message of the user's.
    pub max_turns: u32,
    /// Input and output, for one pass through a scenario.
    pub max_tokens: u64,
}

pub struct RealModel {
    options: ModelOptions,
    url: Url,
    client: reqwest::Client,
    runtime: tokio::runtime::Runtime,
}

#[derive(Default, Serialize)]
pub struct Trials {
    repeats: u32,
    /// Those with an expected answer.
    tasks: u64,
    successes: u64,
    /// Tasks that met the cap on turns or tokens, or the model's own. They count as failures.
    capped: u64,
    /// Wilson's, at 95%. It takes tasks to be independent, which repeats of one task are not quite.
    interval: Option<[f64; 2]>,
    /// The provider's own figures, over all repeats.
    requests: u64,
    usage: ProviderUsage,
}

impl RealModel {
    pub fn new(url: &str, options: ModelOptions) -> Result<Self> {
        let (base, ending) = (
            url.trim_end_matches('/'),
            if options.api == Api::Anthropic { "/messages" } else { "/chat/completions" },
        );
        let mut url = Url::parse(base.trim_end_matches(ending))
            .ok()
            .filter(|url| url.has_host())
            .context("--model-url must start with http:// or https://")?;
        url.set_path(&format!("{}{ending}", if url.path() == "/" { "/v1" } else { url.path() }));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { client: http_client::client(&url, None)?, options, url, runtime })
    }

    /// The run with the median bill, and the outcome of them all.
    pub(super) fn try_scenario(
        &self,
        scenario: &Scenario,
        start: impl Fn() -> Result<Driver>,
        priced: impl Fn(Driver, Option<u32>) -> Result<Run>,
    ) -> Result<Run> {
        anyhow::ensure!(
            scenario.tasks().any(|(_, task)| task.expect.is_some()),
            "scenario {:?} expects no answer, so a model cannot be judged by it; add `user` and `expect` to its turns",
            scenario.name
        );
        let (mut trials, mut runs) =
            (Trials { repeats: self.options.repeats, ..Trials::default() }, Vec::new());
        for _ in 0..self.options.repeats {
            let mut driver = start()?;
            let turns = self.converse(scenario, &mut driver, &mut trials)?;
            runs.push(priced(driver, Some(turns))?);
        }
        runs.sort_by(|first, second| first.bill().total_cmp(&second.bill()));
        trials.interval =
            (trials.tasks > 0).then(|| wilson(trials.successes as f64, trials.tasks as f64));
        let correct = trials.interval.map(|_| trials.successes == trials.tasks);
        Ok(Run { correct, model: Some(trials), ..runs.swap_remove(runs.len() / 2) })
    }

    /// Gives the number of turns that it took.
    fn converse(
        &self,
        scenario: &Scenario,
        driver: &mut Driver,
        trials: &mut Trials,
    ) -> Result<u32> {
        let (mut messages, mut turn, mut spent) = (Vec::new(), 0, 0);
        for (place, task) in scenario.tasks() {
            driver.task = Some(place);
            messages.push(json!({"role": "user", "content": task.user}));
            // An answer that the user has given already proves nothing without the call.
            let is_given_away = task.expected().is_some_and(|expected| {
                scenario.tasks().take(place + 1).any(|(_, it)| states(&it.user, &expected))
            });
            let (mut answer, mut owed) = (None, task.steps.last().filter(|_| is_given_away));
            for _ in 0..self.options.max_turns {
                if spent >= self.options.max_tokens {
                    break;
                }
                let Some((message, usage, estimate)) = self.ask(driver, &messages)? else { break };
                (turn, spent) =
                    (turn + 1, spent + usage.map_or(estimate, |usage| usage.input + usage.output));
                trials.add(usage.unwrap_or_default());
                owed = owed.filter(|step| !calls(&message, &step.get_ref().tool));
                let results = self.run_calls(&message, driver, turn)?;
                let blocks = message["content"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|block| block["text"].as_str());
                answer = results
                    .is_empty()
                    .then(|| blocks.chain(message["content"].as_str()).collect::<String>());
                messages.extend([message].into_iter().chain(results));
                if answer.is_some() {
                    break;
                }
            }
            if let Some(expected) = task.expected() {
                trials.tasks += 1;
                trials.capped += u64::from(answer.is_none());
                trials.successes += u64::from(
                    owed.is_none() && answer.is_some_and(|answer| states(&answer, &expected)),
                );
            }
        }
        Ok(turn)
    }

    /// The model's message, its provider's usage, and a guess at that for a provider that gives none.
    /// `None` if the prompt is too long for it.
    fn ask(
        &self,
        driver: &Driver,
        messages: &[Value],
    ) -> Result<Option<(Value, Option<ProviderUsage>, u64)>> {
        let ModelOptions { name, api, key, .. } = &self.options;
        let tools: Vec<_> = driver.link.tools.iter().map(|tool| api.definition(tool)).collect();
        let system = format!(
            "{SYSTEM_PROMPT}\n\n{}",
            driver.link.instructions.as_deref().unwrap_or_default()
        );
        let mut body = json!({"model": name, "tools": tools, "messages": messages});
        let mut request = self
            .client
            .post(self.url.clone())
            .timeout(PATIENCE)
            .header("content-type", "application/json");
        if *api == Api::Anthropic {
            (body["system"], body["max_tokens"]) = (json!(system), json!(REPLY_TOKENS));
            request = key
                .iter()
                .fold(request.header("anthropic-version", "2023-06-01"), |request, key| {
                    request.header("x-api-key", key)
                });
        } else {
            body["max_completion_tokens"] = json!(REPLY_TOKENS);
            body["messages"] = [json!({"role": "system", "content": system})]
                .into_iter()
                .chain(messages.iter().cloned())
                .collect();
            request = key.iter().fold(request, reqwest::RequestBuilder::bearer_auth);
        }
        let sent = body.to_string();
        let estimate = crate::model::tokens::estimate(sent.len());
        let (status, bytes) = self
            .runtime
            .block_on(send(request.body(sent)))
            .map_err(|reason| anyhow!("cannot reach the model: {reason}"))?;
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message = match api {
            Api::Anthropic => {
                reply.get("content").map(|content| json!({"role": "assistant", "content": content}))
            }
            _ => reply.pointer("/choices/0/message").cloned(),
        };
        let Some(message) = message.filter(|_| status.is_success()) else {
            let said = Secrets::new(key.clone()).redact(&String::from_utf8_lossy(&bytes));
            if is_overflow(status, &said) {
                return Ok(None);
            }
            bail!("the model's endpoint answered {status}: {}", text::clip(&said, 500));
        };
        Ok(Some((message, crate::sources::tap::usage_in(*api, &bytes), estimate)))
    }

    /// The messages that carry the results.
    fn run_calls(&self, message: &Value, driver: &mut Driver, turn: u32) -> Result<Vec<Value>> {
        let mut run = |name: &Value, arguments: Option<Json>| -> Result<(String, bool)> {
            let result = match arguments.filter(Json::is_object) {
                Some(arguments) => driver
                    .call(turn, name.as_str().unwrap_or_default(), arguments)?
                    .unwrap_or_else(|error| Answer::error(&error.message())),
                None => Answer::error("The arguments must be a JSON object."),
            };
            Ok((Parts::of(&result).input().to_owned(), results::is_error(&result)))
        };
        let mut results = Vec::new();
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let written = call["function"]["arguments"]
                .as_str()
                .filter(|text| !text.is_empty())
                .unwrap_or("{}");
            let (text, _) = run(&call["function"]["name"], Json::parse(written.to_owned()).ok())?;
            results.push(json!({"role": "tool", "tool_call_id": call["id"], "content": text}));
        }
        let mut blocks = Vec::new();
        for call in message["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|block| block["type"] == "tool_use")
        {
            let (text, is_error) = run(&call["name"], Some(Json::of(&call["input"])))?;
            blocks.push(json!({"type": "tool_result", "tool_use_id": call["id"], "content": text, "is_error": is_error}));
        }
        results.extend((!blocks.is_empty()).then(|| json!({"role": "user", "content": blocks})));
        Ok(results)
    }
}

async fn send(
    request: reqwest::RequestBuilder,
) -> Result<(http::StatusCode, bytes::Bytes), String> {
    let mut pauses = RETRIES.into_iter();
    loop {
        let attempt = request.try_clone().ok_or("the request cannot be made")?;
        let response = attempt.send().await.map_err(http_client::describe)?;
        let status = response.status();
        let Some(pause) = pauses.next().filter(|_| status == 429 || status.is_server_error())
        else {
            return Ok((status, http_client::read_body(response, Size(16 << 20)).await?));
        };
        let asked =
            response.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
        tokio::time::sleep(Duration::from_secs(asked.unwrap_or(pause)).min(PATIENCE)).await;
    }
}

fn is_overflow(status: http::StatusCode, said: &str) -> bool {
    status == 413
        || (status == 400
            && ["context", "too long", "too many tools", "array_above_max_length"]
                .iter()
                .any(|sign| said.contains(sign)))
}

/// Whether a message calls the tool: by its name, through `call_tool`, or in a script.
fn calls(message: &Value, tool: &str) -> bool {
    let all = [&message["tool_calls"], &message["content"]]
        .into_iter()
        .filter_map(Value::as_array)
        .flatten();
    let is_lookup = |call: &str| {
        ["\"search_tools\"", "\"describe_tools\""].iter().any(|name| call.contains(name))
    };
    all.filter(|block| block["type"] != "text")
        .map(Value::to_string)
        .any(|call| call.contains(tool) && !is_lookup(&call))
}

fn wilson(successes: f64, tasks: f64) -> [f64; 2] {
    const Z: f64 = 1.96;
    let centre = (successes + Z * Z / 2.0) / (tasks + Z * Z);
    let reach =
        Z / (tasks + Z * Z) * (successes * (tasks - successes) / tasks + Z * Z / 4.0).sqrt();
    [(centre - reach).max(0.0), (centre + reach).min(1.0)]
}

impl Trials {
    fn add(&mut self, more: ProviderUsage) {
        self.requests += 1;
        self.usage.input += more.input;
        self.usage.cache_read += more.cache_read;
        self.usage.cache_write += more.cache_write;
        self.usage.output += more.output;
    }

    pub(super) fn usage_line(&self) -> String {
        if self.usage.input == 0 {
            return format!("the provider reported no usage; {} tasks met a cap.", self.capped);
        }
        let [input, cached, output, requests] =
            [self.usage.input, self.usage.cache_read, self.usage.output, self.requests]
                .map(grouped);
        format!(
            "the provider counted {input} input tokens ({cached} cached) and {output} of output in {requests} requests; {} tasks met a cap.",
            self.capped
        )
    }
}

impl std::fmt::Display for Trials {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.interval {
            Some([low, high]) => write!(
                out,
                "{}/{} ({:.0}% to {:.0}%)",
                self.successes,
                self.tasks,
                low * 100.0,
                high * 100.0
            ),
            None => write!(out, "nothing expected"),
        }
    }
}
