//! From one round trip to an observed turn.

use std::collections::HashMap;
use std::sync::Arc;

use super::Recording;
use super::counting::{self, CountedRequest};
use super::round_trip::RoundTrip;
use super::threads::{Origin, Threads};
use crate::account::{Key, Observed, RequestFacts, Source};
use crate::hosts::files::{Environment, HostKind, Setup, working_folder};
use crate::hosts::frameworks;
use crate::ledger::meter::ServedNames;
use crate::model::tokens::Tokenizer;
use crate::plumbing::text;
use crate::settings::config::Affiliation;
use crate::sources::prompt::{Marking, Naming, PromptCounter};

/// What holds for everything that one tap books.
#[derive(Default)]
pub struct TapSettings {
    pub tokenizer: Tokenizer,
    pub environment: Environment,
    pub affiliation: Affiliation,
    pub served_names: Option<Arc<ServedNames>>,
}

pub(super) struct Booking {
    settings: TapSettings,
    counter: PromptCounter,
    threads: Threads,
    /// The keys in each host's config.
    servers: HashMap<HostKind, Vec<String>>,
    run: Key,
}

impl Booking {
    pub(super) fn new(settings: TapSettings) -> Self {
        let (counter, (threads, servers)) =
            (PromptCounter::new(settings.tokenizer), Default::default());
        Self { settings, counter, threads, servers, run: Key::random() }
    }

    /// Gives the source, and each turn with its conversation's name. The request's own comes first.
    pub(super) fn observe(
        &mut self,
        round_trip: &RoundTrip,
    ) -> Result<(Source, Vec<(String, Observed)>), String> {
        let reply = round_trip.reply.decoded().unwrap_or_default();
        let mut recording =
            Recording::read(&round_trip.path, &round_trip.request.decoded()?, &reply)?;
        recording.reply.facts.charged = recording.reply.facts.charged.or(round_trip.charged);
        round_trip.real_model.iter().for_each(|real| recording.resolve_alias(real));
        let (host, source) =
            (HostKind::calling_itself(&round_trip.user_agent), self.source(round_trip));
        let named = recording.prompt.conversation.as_ref().map(|id| text::clip(id, 200));
        let origin = Origin {
            source: source.key,
            host: source.host.clone(),
            conversation: round_trip.conversation.clone().or(named),
            agent: round_trip.agent.clone(),
        };
        let TapSettings { tokenizer, environment, served_names, .. } = &self.settings;
        let keys = |host| Setup::server_keys(host, &working_folder(), environment);
        let naming = Naming {
            host,
            servers: host
                .map_or(&[], |host| self.servers.entry(host).or_insert_with(|| keys(host))),
            marking: Marking::of(&recording.prompt.tools, served_names.as_deref()),
            served: served_names.as_deref().filter(|_| host.is_none()),
        };
        let held = recording
            .prompt
            .continues
            .as_ref()
            .and_then(|it| self.threads.held_history(it, &origin));
        let CountedRequest {
            turn,
            advisors,
            preamble,
            history,
            earlier_calls,
            own_calls,
            reply_id,
            held,
        } = recording.count(held, naming, &mut self.counter);

        let is_named = origin.conversation.is_some();
        let (thread, changes) = self.threads.place(origin, &preamble, history);
        thread.set_reply(reply_id, held);
        let RequestFacts { compacted, cache_voided, changed_servers, system_changed, .. } = changes;
        let key_of =
            |name: &str| Key::of(&(name, tokenizer.name())).within(round_trip.visitor.key());
        let turn = Observed {
            source: source.key,
            conversation: key_of(&thread.name),
            is_named,
            kind: thread.kind,
            started: round_trip.started,
            ended: round_trip.ended,
            calls: thread.take_new_calls(&earlier_calls, &own_calls),
            request: RequestFacts {
                compacted,
                cache_voided,
                changed_servers,
                system_changed,
                ..turn.request
            },
            ..turn
        };
        let side = format!("{}/side", thread.name);
        let advice = Vec::from_iter(advisors.iter().map(|advisor| {
            (
                side.clone(),
                Observed {
                    conversation: key_of(&side),
                    ..counting::of_advisor(&turn, advisor, *tokenizer)
                },
            )
        }));
        Ok((source, [(thread.name.clone(), turn)].into_iter().chain(advice).collect()))
    }

    fn source(&self, round_trip: &RoundTrip) -> Source {
        let (name, visitor) =
            (frameworks::client_name(&round_trip.user_agent), round_trip.visitor.affiliation());
        let key = Key::of(&(self.run.0, &name, &visitor));
        Source {
            affiliation: visitor.or(&self.settings.affiliation),
            ..Source::new(key, &name, self.settings.tokenizer)
        }
    }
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
            let mut booking = Booking::new(TapSettings::default());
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
