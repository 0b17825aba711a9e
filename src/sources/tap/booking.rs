//! From one round trip to an observed turn.

use crate::account::ConversationKind;
use crate::model::usage::AdvisorUsage;
use crate::sources::prompt::{Offered, PartSums};
use std::collections::HashMap;
use std::sync::Arc;

use super::Recording;
use super::round_trip::RoundTrip;
use super::threads::{Held, Origin, Threads};
use crate::account::{
    CarriedCalls, Key, MadeIn, Observed, Prediction, RequestFacts, SeenBy, SeenCall, Source,
};
use crate::hosts::files::{Environment, HostKind, Setup, working_folder};
use crate::model::requests::{Item, Prompt};
use crate::model::tokens::Tokenizer;
use crate::plumbing::text;
use crate::settings::config::Affiliation;
use crate::sources::prompt::{
    self, Counted, CountedFor, Naming, PairedCall, PromptCounter, Tokens,
};

pub(super) struct Booking {
    tokenizer: Tokenizer,
    environment: Environment,
    affiliation: Affiliation,
    counter: PromptCounter,
    threads: Threads,
    /// The keys in each host's config.
    servers: HashMap<HostKind, Vec<String>>,
    run: Key,
}

impl Booking {
    pub(super) fn new(
        tokenizer: Tokenizer,
        environment: Environment,
        affiliation: Affiliation,
    ) -> Self {
        let (counter, (threads, servers)) = (PromptCounter::new(tokenizer), Default::default());
        Self { tokenizer, environment, affiliation, counter, threads, servers, run: Key::random() }
    }

    /// Gives the source, and each turn with its conversation's name. The request's own comes first.
    pub(super) fn observe(
        &mut self,
        round_trip: &RoundTrip,
    ) -> Result<(Source, Vec<(String, Observed)>), String> {
        let reply = round_trip.reply.decoded().unwrap_or_default();
        let Recording { mut prompt, mut reply, model_name, alias, model } =
            Recording::read(&round_trip.path, &round_trip.request.decoded()?, &reply)?;
        reply.facts.charged = reply.facts.charged.or(round_trip.charged);
        let host = HostKind::calling_itself(&round_trip.user_agent);
        let source = self.source(host, &round_trip.user_agent);
        let named = prompt.conversation.as_ref().map(|id| text::clip(id, 200));
        let origin = Origin {
            host: source.host.clone(),
            conversation: round_trip.conversation.clone().or(named),
            agent: round_trip.agent.clone(),
        };
        let keys = |host| Setup::server_keys(host, &working_folder(), &self.environment);
        let naming = Naming {
            host,
            servers: host
                .map_or(&[], |host| self.servers.entry(host).or_insert_with(|| keys(host))),
            marks_mcp: prompt.tools.iter().any(|tool| tool.name.starts_with("mcp_")),
        };
        let (counter, reading) = (&mut self.counter, CountedFor { naming, model: &model });
        let of_provider = Prompt::of_provider_work(round_trip.api, &reply.output);
        let mut count = |items: &[Item]| -> Vec<_> {
            items.iter().map(|it| counter.item(it, &reading)).collect()
        };
        let held = prompt.continues.as_ref().map(|held| self.threads.held_history(held, &origin));
        let is_history_unseen = matches!(held, Some(None));
        let held = held.flatten().unwrap_or_default();
        prompt.load(held.loaded);
        let history = [held.history, count(&prompt.items)].concat();
        let output = reply.output.iter().filter(|_| prompt.is_held);
        let added = count(&Prompt::of_output(round_trip.api, output).items);
        let own_calls = prompt::calls_in(&count(&of_provider.items), MadeIn::ThisTurn);
        let mut preamble = counter.preamble(&prompt, &reading);
        let written: Tokens = history.iter().map(|item| item.tokens).sum();
        let predicted = preamble.predicted() + written.predicted;
        // The provider sent these definitions to the model, though the request did not have them.
        if !of_provider.tools.is_empty() {
            prompt.load(of_provider.tools);
            preamble = counter.preamble(&prompt, &reading);
        }
        tracing::debug!(
            "tokenized {} new bytes of a request",
            std::mem::take(&mut counter.bytes_tokenized)
        );

        let earlier_calls = prompt::calls_in(&history, MadeIn::TurnBefore);
        let all_calls = || earlier_calls.iter().chain(&own_calls);
        let of_mcp = sum(all_calls().filter(|it| !it.call.target.is_hosts_own()));
        let of_host = sum(all_calls().filter(|it| it.call.target.is_hosts_own()));
        let all_text = preamble.system.ours + written.ours + sum(own_calls.iter()).ours;
        let rest = all_text.saturating_sub(of_mcp.ours + preamble.mentioned.ours);
        let unread_parts = history.iter().map(|item: &Counted| item.unread_parts).sum::<u64>()
            + u64::from(prompt.has_provider_tools || is_history_unseen);

        let mut parts = PartSums::default();
        parts.extend(
            preamble.offered.parts.iter().chain(history.iter().flat_map(|item| &item.parts)),
        );
        all_calls().for_each(|it| parts.add_images(&it.call.target, it.images));
        if let Some((written, usage)) = reply.unfinished.take().zip(reply.usage.as_mut()) {
            usage.output = usage
                .output
                .max(counter.of_result(&Item::text(written), &reading).tokens.predicted as u64);
            reply.facts.is_output_estimated = true;
        }
        let is_named = origin.conversation.is_some();
        let (thread, changes) = self.threads.place(origin, &preamble, history);
        let calls = thread.take_new_calls(&earlier_calls, &own_calls);
        let reply_id = reply.id.as_deref().map(Key::of);
        let loaded = prompt.loaded().filter(|_| prompt.is_held).cloned().collect();
        thread.set_reply(reply.id, Held { history: added, loaded });
        let (offered, surface) = (&preamble.offered, preamble.offered.surface(self.tokenizer));
        let turn = Observed {
            source: source.key,
            conversation: Key::of(&(&thread.name, self.tokenizer.name())),
            is_named,
            seen_by: SeenBy::Tap,
            kind: thread.kind,
            reply_id,
            started: round_trip.started,
            ended: round_trip.ended,
            carried: CarriedCalls::sums(all_calls().map(|it| &it.call)),
            calls,
            fixed: parts.fixed(),
            texts: parts.texts(),
            request: RequestFacts {
                model: text::clip(&model_name, 200).into(),
                alias: alias.map(|alias| text::clip(&alias, 200).into()),
                unread_parts: Some(unread_parts),
                host_tools: offered.host_tools.ours,
                rest,
                counted: Some(surface.always_on + of_mcp.ours + offered.host_tools.ours + rest),
                predicted: Some(predicted.round() as u64),
                parts: Prediction {
                    definitions: offered.all_definitions().predicted.round() as u64,
                    texts: (offered.all_instructions().predicted + of_mcp.predicted).round() as u64,
                    host_tools: offered.host_tools.predicted.round() as u64,
                    host_calls: of_host.predicted.round() as u64,
                },
                usage: reply.usage,
                reply: reply.facts,
                ..changes
            },
            surface: Arc::new(surface),
        };
        let side = format!("{}/side", thread.name);
        let advice = reply
            .advisors
            .into_iter()
            .map(|advisor| (side.clone(), of_advisor(&turn, &side, advisor, self.tokenizer)));
        let advice = Vec::from_iter(advice);
        Ok((source, [(thread.name.clone(), turn)].into_iter().chain(advice).collect()))
    }

    fn source(&self, host: Option<HostKind>, user_agent: &str) -> Source {
        let name = host.map_or_else(
            || user_agent.split(['/', ' ']).next().unwrap_or_default(),
            |it| it.name(),
        );
        let source =
            Source::new(Key::of(&(self.run.0, name)), &text::clip(name, 100), self.tokenizer);
        Source { affiliation: self.affiliation.clone(), ..source }
    }
}

/// An advisor is another model, which the provider asks during the reply.
fn of_advisor(
    turn: &Observed,
    conversation: &str,
    advisor: AdvisorUsage,
    tokenizer: Tokenizer,
) -> Observed {
    Observed {
        conversation: Key::of(&(conversation, tokenizer.name())),
        kind: ConversationKind::Side,
        reply_id: None,
        surface: Arc::new(Offered::default().surface(tokenizer)),
        carried: Vec::new(),
        calls: Vec::new(),
        fixed: Arc::default(),
        texts: Vec::new(),
        request: RequestFacts {
            model: text::clip(&advisor.model, 200).into(),
            usage: Some(advisor.usage),
            ..RequestFacts::default()
        },
        ..turn.clone()
    }
}

fn sum<'a>(calls: impl Iterator<Item = &'a PairedCall>) -> Tokens {
    let tokens = |&PairedCall { call: SeenCall { arguments, result, .. }, predicted, .. }| {
        Tokens::of_text(arguments + result, predicted)
    };
    calls.map(tokens).sum()
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::plumbing::fuzz;

    static REQUESTS: [(&str, &str); 5] = [
        (
            "/messages",
            r####"{"model":"m","system":[{"type":"text","text":"# MCP Server Instructions\n\n## s\nBe brief."}],"metadata":{"user_id":"{\"session_id\":\"c\"}"},"tools":[{"name":"mcp__s__t","description":"d","input_schema":{},"defer_loading":true}],"messages":[{"role":"user","content":"deferred tools are now available\nmcp__s__t\nmcp__s__u"},{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"mcp__s__t","input":{"a":1}}]},{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":[{"type":"tool_reference","tool_name":"mcp__s__t"},{"type":"image","source":{"data":"iVBORw0KGgoAAAANSUhEUv//////////"}}]}]}]}"####,
        ),
        (
            "/responses",
            r####"{"model":"gpt-5","instructions":"i","previous_response_id":"r","tools":[{"type":"namespace","name":"mcp__s","description":"d","tools":[{"name":"t","parameters":{}}]},{"name":"exec","description":"x\n### `mcp__s__u`\ny"}],"input":[{"type":"function_call","call_id":"1","namespace":"mcp__s","name":"t","arguments":"{}"},{"type":"function_call_output","call_id":"1","output":"o"}]}"####,
        ),
        (
            "/chat/completions",
            r#"{"tools":[{"function":{"name":"s_t","parameters":{}}}],"messages":[{"role":"system","content":"s"},{"role":"assistant","tool_calls":[{"id":"1","function":{"name":"s_t","arguments":"{"}}]},{"tool_call_id":"1","content":[{"image_url":{"url":"data:;base64,R0lGODlhAAAAAA=="}}]}]}"#,
        ),
        (
            "/models/gemini-2.5-pro:generateContent",
            r#"{"tools":[{"functionDeclarations":[{"name":"mcp_s_t"}]}],"contents":[{"role":"model","parts":[{"functionCall":{"name":"mcp_s_t","args":{}}},{"functionResponse":{"name":"mcp_s_t","response":{"output":"o"}}}]}]}"#,
        ),
        (
            "/model/claude-opus-5/converse",
            r#"{"system":[{"text":"s"}],"toolConfig":{"tools":[{"toolSpec":{"name":"mcp__s__t","inputSchema":{"json":{"properties":{"a":{"$ref":"/properties"}}}}}}]},"messages":[{"role":"assistant","content":[{"toolUse":{"toolUseId":"1","name":"mcp__s__t","input":{"a":[1]}}},{"toolResult":{"toolUseId":"1","content":[{"json":1}]}}]}]}"#,
        ),
    ];
    const REPLY: &str = r#"{"id":"r","output":[{"type":"message","content":"a"}],"usage":{"input_tokens":9,"prompt_tokens":9,"promptTokenCount":9,"cache_read_input_tokens":2,"cachedContentTokenCount":2,"input_tokens_details":{"cached_tokens":2},"prompt_tokens_details":{"cache_write_tokens":2}}}"#;
    const STREAM: &str = "event: a\ndata: {\"message\":{\"usage\":{\"input_tokens\":9}}}\n\ndata: {\"usage\":{\"output_tokens\":1}}\n\ndata: [DONE]";

    const FRAME: &str = "\0\0\0\x2b\0\0\0\0sum!{\"usage\":{\"inputTokens\":9}}sum!";

    fn round_trips() -> impl Strategy<Value = (&'static str, [Bytes; 2])> {
        (0..REQUESTS.len()).prop_flat_map(|index| {
            let (path, sample) = &REQUESTS[index];
            let request = prop_oneof![
                fuzz::reshaped(sample).prop_map(Bytes::from),
                fuzz::damaged(std::slice::from_ref(sample))
            ];
            let reply = prop_oneof![
                fuzz::reshaped(REPLY).prop_map(Bytes::from),
                fuzz::damaged(&[STREAM, FRAME])
            ];
            (Just(*path), (request, reply).prop_map(<[_; 2]>::from))
        })
    }

    proptest! {
        #![proptest_config(fuzz::seeded())]

        #[test]
        fn any_bodies_are_booked_with_figures_that_add_up_or_are_refused(
            round_trips in prop::collection::vec(round_trips(), 1..4),
            host in select(&["claude-cli/2", "codex_exec/1", "GeminiCLI/1", "opencode/1", ""][..]),
        ) {
            let mut booking = Booking::new(Tokenizer::default(), Environment::default(), Affiliation::default());
            booking.servers.extend(HostKind::calling_itself(host).map(|host| (host, vec!["s".to_owned()])));
            for (path, bodies) in round_trips {
                if let Ok((_, turns)) = booking.observe(&RoundTrip::of(path, host, bodies)) {
                    let turn = &turns[0].1;
                    let usage = turn.request.usage.unwrap_or_default();
                    prop_assert!(usage.cache_read + usage.cache_write <= usage.input, "{usage:?}");
                    prop_assert!(turn.surface.always_on <= turn.request.counted.unwrap());
                }
            }
        }
    }
}
