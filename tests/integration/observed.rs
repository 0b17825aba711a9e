//! What the tap books, and what reports make of it.

use serde_json::{Value, json};

use crate::support::*;

const ARGUMENTS: &str = r#"{"id":7}"#;
const RESULT: &str = "the confidential result";

fn anthropic(system: &str, tools: &[&str], texts: &[&str]) -> Value {
    let message = |text: &&str| match text.strip_prefix("call ") {
        Some(id) => vec![
            json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "mcp__s__echo", "input": {"id": 7}}]}),
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": RESULT}]}),
        ],
        None => vec![json!({"role": "user", "content": text})],
    };
    let tools: Vec<_> =
        tools.iter().map(|name| json!({"name": name, "input_schema": {}})).collect();
    json!({"model": "m", "system": system, "tools": tools, "messages": texts.iter().flat_map(message).collect::<Vec<_>>()})
}

#[test]
fn each_api_gives_the_same_account_streamed_or_not() {
    let (name, schema) = ("mcp__s__t", json!({"type": "object"}));
    let function = |key: &str| json!({"name": name, "description": "Does t.", key: schema});
    let events = |events: &[Value]| {
        events.iter().map(|event| format!("data: {event}\r\n\r\n")).collect::<String>()
    };
    let requests = [
        (
            "/v1/messages",
            json!({
                "tools": [function("input_schema"), {"name": "Bash"}, {"name": "mcp__s__unused", "description": "Not loaded.", "defer_loading": true}],
                "messages": [
                    {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": name, "input": {"id": 7}}, {"type": "tool_use", "id": "2", "name": "Bash", "input": {}}]},
                    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": RESULT}]}, {"type": "tool_result", "tool_use_id": "2", "content": "ok"}]},
                ],
                "reply": events(&[
                    json!({"message": {"usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}}}),
                    json!({"usage": {"input_tokens": null, "output_tokens": 5}}),
                ]),
            }),
        ),
        (
            "/v1/responses",
            json!({
                "tools": [{"type": "function", "name": name, "description": "Does t.", "parameters": schema}],
                "input": [{"type": "function_call", "call_id": "1", "name": name, "arguments": "{ \"id\": 7 }"}, {"type": "function_call_output", "call_id": "1", "output": RESULT}],
                "reply": json!({"usage": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}, "output_tokens": 5}}).to_string(),
            }),
        ),
        (
            "/v1/chat/completions",
            json!({
                "tools": [{"type": "function", "function": function("parameters")}],
                "messages": [{"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": name, "arguments": ARGUMENTS}}]}, {"role": "tool", "tool_call_id": "1", "content": RESULT}],
                "reply": events(&[json!({"usage": null}), json!({"usage": {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens": 5}})]) + "data: [DONE]\n\n",
            }),
        ),
        (
            "/v1beta/models/m:streamGenerateContent?key=hunter2",
            json!({
                "tools": [{"functionDeclarations": [function("parametersJsonSchema")]}],
                "contents": [{"role": "model", "parts": [{"functionCall": {"name": name, "args": {"id": 7}}}]}, {"parts": [{"functionResponse": {"name": name, "response": {"output": RESULT}}}]}],
                "reply": json!([{"usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 2, "thoughtsTokenCount": 3}}]).to_string(),
            }),
        ),
    ];
    let mut tap = Tap::new();
    requests.iter().for_each(|(path, body)| {
        tap.post(path, &[("x-api-key", "hunter2"), ("x-session-id", &path[..8])], body)
    });
    let turns: Vec<Value> =
        tap.conversations().iter().flat_map(|it| it["turns"].as_array().unwrap().clone()).collect();
    assert_eq!(turns.len(), 4);
    for turn in turns {
        let expected =
            [tokens(&function("inputSchema").to_string()), tokens(ARGUMENTS), tokens(RESULT)];
        assert_eq!(
            [&turn["definitions"], &turn["arguments"], &turn["results"]],
            expected,
            "{turn}"
        );
        assert_eq!(
            turn["usage"],
            json!({"input": 100, "cache_read": 60, "cache_write": 0, "output": 5})
        );
    }
    let ledger = String::from_utf8_lossy(&tap.home.ledger_bytes()).into_owned();
    assert!(
        ledger.contains("/v1/mess")
            && !ledger.contains("hunter2")
            && !ledger.contains("confidential")
    );
}

#[test]
fn a_deferred_definition_is_booked_once_it_is_loaded() {
    let (mut tap, mut request) =
        (Tap::new(), anthropic("", &["ToolSearch", "mcp__s__echo"], &["go"]));
    request["tools"][1]["defer_loading"] = json!(true);
    tap.post("/v1/messages", &[], &request);
    request["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "ToolSearch", "input": {}}]}),
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "mcp__s__echo"}]}]}),
    ]);
    tap.post("/v1/messages", &[], &request);
    let turns = tap.conversations()[0]["turns"].take();
    assert_eq!(
        [&turns[0]["definitions"], &turns[1]["definitions"]],
        [0, tokens(r#"{"name":"mcp__s__echo","inputSchema":{}}"#)]
    );
    assert_eq!(turns[1]["cache_voided"], false);
}

#[test]
fn sub_agents_side_requests_compaction_and_list_changes_are_told_apart() {
    let (mut tap, tools, id) =
        (Tap::new(), ["mcp__s__echo"], [("x-claude-code-session-id", "one")]);
    let post = |headers: &[_], system, tools: &[_], texts: &[_]| {
        tap.post("/v1/messages", headers, &anthropic(system, tools, texts))
    };
    post(&id, "Make a title.", &[], &["go"]);
    post(&id, "Main.", &tools, &["go"]);
    post(&[id[0], ("x-claude-code-agent-id", "helper")], "Main.", &tools, &["look"]);
    post(&id, "Main.", &["mcp__s__echo", "mcp__s__new"], &["go", "call 1"]);
    post(&id, "Main.", &["mcp__s__echo", "mcp__s__new"], &["A summary."]);
    // Without ids, two conversations in turn, of which one is compacted.
    for texts in [
        &["first"][..],
        &["second"],
        &["first", "call a"],
        &["second", "call b"],
        &["first", "call a", "call c"],
        &["A summary.", "call c"],
    ] {
        post(&[], "Other.", &tools, texts);
    }
    let outline = |it: &Value| {
        let mark = |turn: &Value| {
            if turn["compacted"] == true {
                'c'
            } else if turn["cache_voided"] == true {
                'v'
            } else {
                '.'
            }
        };
        format!(
            "{} {}",
            it["kind"].as_str().unwrap(),
            it["turns"].as_array().unwrap().iter().map(mark).collect::<String>()
        )
    };
    let conversations = tap.conversations();
    assert_eq!(
        conversations.iter().map(outline).collect::<Vec<_>>(),
        ["side .", "main .vc", "sub-agent .", "main ...c", "main .."]
    );
    assert_eq!(
        [&conversations[2]["id"], &conversations[1]["turn_source"]],
        ["one/helper", "observed"]
    );
    assert_eq!(
        [1, 2].map(|turn| conversations[1]["turns"][turn]["results"].clone()),
        [tokens(RESULT), 0]
    );
}

#[test]
fn a_history_that_the_provider_keeps_is_still_carried() {
    let (mut tap, tools) = (Tap::new(), json!([{"type": "function", "name": "t"}]));
    let reply = json!({"id": "r1", "usage": {"input_tokens": 9}, "output": [{"type": "function_call", "call_id": "1", "name": "t", "arguments": ARGUMENTS}]});
    tap.post(
        "/v1/responses",
        &[],
        &json!({"tools": tools, "input": "go", "reply": reply.to_string()}),
    );
    tap.post("/v1/responses", &[], &json!({"tools": tools, "previous_response_id": "r1", "input": [{"type": "function_call_output", "call_id": "1", "output": RESULT}]}));
    let second = tap.conversations()[0]["turns"][1].take();
    assert_eq!([&second["arguments"], &second["results"]], [tokens(ARGUMENTS), tokens(RESULT)]);
}

#[test]
fn with_proxy_and_tap_together_nothing_is_counted_twice() {
    let (mut tap, server) = (Tap::new(), Server::legacy(&["echo", "other"]));
    let config = server.entry("s") + "disabled_tools = ['other']";
    let mut proxies = [(); 2].map(|()| tap.home.proxy(&config, &[]).greeted());
    tap.post("/v1/messages", &[], &anthropic("", &["mcp__s__echo"], &["go"]));
    proxies[0].call("echo", json!({"id": 7}));
    tap.post("/v1/messages", &[], &anthropic("", &["mcp__s__echo"], &["go", "call 1"]));
    // This host's traffic does not pass the tap.
    proxies[1].call("echo", json!({"text": RESULT}));
    proxies.iter_mut().for_each(Proxy::finish);
    let conversations = tap.conversations();
    assert_eq!(
        conversations.iter().map(|it| json!([it["turn_source"], it["calls"]])).collect::<Vec<_>>(),
        [json!(["observed", 1]), json!(["inferred", 1])]
    );
    assert_eq!(conversations[0]["tools"], json!({"enabled": 1, "total": 2}));
    let report = tap.home.json(&["report"]);
    assert_eq!(
        (&report["by_tool"][0]["calls"], &report["by_tool"][0]["cumulative"]),
        (&json!(2), &report["cumulative"])
    );
}

#[test]
fn claudes_shares_are_scaled_and_priced() {
    let mut tap = Tap::new();
    for model in ["claude-sonnet-4-5-20250929", "claude-unheard-of"] {
        let mut request = anthropic("Be brief.", &["mcp__s__echo", "Bash"], &["go", "call 1"]);
        let usage = json!({"input_tokens": 100, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 300, "output_tokens": 10});
        (request["model"], request["reply"]) =
            (json!(model), json!(json!({"usage": usage}).to_string()));
        tap.post("/v1/messages", &[("x-session-id", model)], &request);
    }
    let conversations = tap.conversations();
    let (turn, cost) = (&conversations[0]["turns"][0], &conversations[0]["cost"]);
    let figure = |key: &str| turn[key].as_f64().unwrap();
    assert_eq!(
        (figure("tax") + figure("host_tools") + figure("rest"), &conversations[0]["token_counts"]),
        (1000.0, &json!("scaled"))
    );
    let weighted = 100.0 + 600.0 * 0.1 + 300.0 * 1.25;
    // Its tax is not all in what was read from the cache, nor all outside it.
    assert!(
        (0.1 * figure("tax") + 1.0..1.25 * figure("tax"))
            .contains(&cost["weighted"].as_f64().unwrap()),
        "{cost}"
    );
    assert!(
        (cost["total_usd"].as_f64().unwrap() - (weighted * 3.0 + 10.0 * 15.0) / 1e6).abs() < 1e-12
    );
    assert_eq!(conversations[1]["cost"]["usd"], Value::Null);
    assert!(tap.home.run(&["report"]).stdout.contains("No price is known for claude-unheard-of"));

    tap.home.write(
        ".config/ctxtax/prices.toml",
        "[models.claude-unheard-of]\ninput = 1000\noutput = 0\n",
    );
    assert_eq!(tap.home.json(&["report"])["conversations"][1]["cost"]["total_usd"], 1.0);
}

/// A request of Claude's with one MCP tool and about `words` more tokens, which is billed at `input`.
fn billed(words: usize, input: u64, more: &[Value]) -> Value {
    let mut request = anthropic(&" word".repeat(words), &["mcp__s__echo"], &["go"]);
    request["tools"][0]["description"] = json!(" word".repeat(250));
    request["messages"].as_array_mut().unwrap().extend(more.iter().cloned());
    request["model"] = json!("claude-sonnet-4-5");
    request["reply"] =
        json!(json!({"usage": {"input_tokens": input, "output_tokens": 1}}).to_string());
    request
}

#[test]
fn what_the_tap_cannot_read_is_not_charged_to_mcp() {
    let message = |role, block: Value| json!({"role": role, "content": [block]});
    let pdf = json!({"type": "document", "source": {"type": "base64", "data": "JVBERi0="}});
    let unreadable = [
        message("assistant", json!({"type": "thinking", "thinking": "", "signature": "abc"})),
        message("assistant", json!({"type": "redacted_thinking", "data": "abc"})),
        message("user", json!({"type": "tool_result", "tool_use_id": "1", "content": [pdf]})),
        message(
            "user",
            json!({"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}),
        ),
        message("user", pdf),
    ];
    let mut tap = Tap::new();
    for (number, part) in unreadable.into_iter().enumerate() {
        tap.post(
            "/v1/messages",
            &[("x-session-id", &number.to_string())],
            &billed(3000, 40_000, &[part]),
        );
    }
    for turn in tap.conversations().iter().map(|it| &it["turns"][0]) {
        let [tax, rest] = ["tax", "rest"].map(|key| turn[key].as_u64().unwrap());
        assert!((265..300).contains(&tax) && tax + rest == 40_000, "{turn}");
    }
    assert_eq!(tap.home.json(&["report"])["drift"], json!([]));
}

#[test]
fn only_large_requests_teach_an_unknown_models_ratio_and_unpriced_turns_are_named() {
    let (mut tap, server) = (Tap::new(), Server::legacy(&["echo"]));
    tap.home.write(".config/ctxtax/prices.toml", "models.ours = { input = 3, output = 15 }");
    let billed = |words, input, more| {
        let mut request = billed(words, input, more);
        request["model"] = json!("ours");
        request
    };
    let mut proxy = tap.home.proxy(&server.entry("s"), &[]).greeted();
    proxy.host.result("tools/call", json!({"name": "echo", "_meta": {"ctxtax/turn": 48}}));
    proxy.finish();
    let cost = |home: &Home| {
        let report = home.json(&["report", "--model", "ours"]);
        report["conversations"][0]["cost"]["usd"].as_f64().unwrap()
    };
    let before = cost(&tap.home);
    tap.post("/v1/messages", &[("x-session-id", "small")], &billed(0, 5000, &[]));
    eventually("the turn", || (tap.home.json(&["report"])["turns"] == 50).then_some(()));
    assert_eq!(cost(&tap.home), before);
    let text = tap.home.run(&["report"]).stdout;
    assert!(text.contains("Only 1 of 50 turns have a price, and 49 are unpriced"), "{text}");

    tap.post("/v1/messages", &[("x-session-id", "large")], &billed(9730, 12_000, &[]));
    tap.conversations();
    // Each turn's tax is some 25 tokens, and is rounded.
    assert!((cost(&tap.home) / before - 1.2).abs() < 0.025);
}

#[test]
fn a_zero_is_believed_only_where_tokens_have_moved() {
    let mut tap = Tap::new();
    let streams = [
        (json!({"input_tokens": 700}), json!({"input_tokens": 0, "cache_read_input_tokens": 700})),
        (
            json!({"cache_creation_input_tokens": 700}),
            json!({"input_tokens": 700, "cache_creation_input_tokens": 0}),
        ),
        (json!({"input_tokens": 700}), json!({"input_tokens": 0, "output_tokens": 5})),
        (
            json!({"input_tokens": 100, "cache_read_input_tokens": 600}),
            json!({"input_tokens": 100, "cache_read_input_tokens": 0}),
        ),
        (
            json!({"input_tokens": 90, "cache_read_input_tokens": 600}),
            json!({"input_tokens": 100, "cache_read_input_tokens": 0}),
        ),
        (json!({"input_tokens": 800}), json!({"input_tokens": 0, "cache_read_input_tokens": 700})),
        (json!({"input_tokens": 700.0}), json!({"output_tokens": 5.0})),
    ];
    for (number, (start, delta)) in streams.iter().enumerate() {
        let mut request = billed(0, 0, &[]);
        request["reply"] = json!(format!(
            "data: {}\n\ndata: {}\n\n",
            json!({"message": {"usage": start}}),
            json!({"usage": delta})
        ));
        tap.post("/v1/messages", &[("x-session-id", &number.to_string())], &request);
    }
    let mut zeros = billed(0, 0, &[]);
    zeros["reply"] = json!(r#"{"usage": {"input_tokens": 0, "output_tokens": 0}}"#);
    tap.post("/v1/messages", &[("x-session-id", "zeros")], &zeros);
    let conversations = tap.conversations();
    assert!(
        conversations[..streams.len()].iter().all(|it| it["turns"][0]["usage"]["input"] == 700),
        "{conversations:?}"
    );
    let cost = &conversations[streams.len()]["cost"];
    assert!(cost["total_usd"].is_f64() && cost["modelled_turns"] == 1, "{cost}");
}

#[test]
fn a_tapped_conversation_takes_only_its_own_calls() {
    let same = json!({"id": 7});
    // The other proxy's host, its call's arguments and its `_meta`. It calls before the tapped host does.
    for (host, arguments, meta) in [
        ("Zed", &same, json!({})),
        ("claude-code", &json!({"id": 8}), json!({})),
        ("claude-code", &same, json!({"claudecode/toolUseId": "2"})),
        ("unheard-of", &same, json!({"ctxtax/conversation": "another"})),
        ("unheard-of", &same, json!({})),
    ] {
        let (mut tap, server) = (Tap::new(), Server::legacy(&["echo"]));
        let [mut own, mut other] = ["claude-code", host]
            .map(|name| tap.home.proxy(&server.entry("s"), &[]).greeted_as(name));
        let headers = [("user-agent", "claude-cli/2"), ("x-claude-code-session-id", "tapped")];
        tap.post("/v1/messages", &headers, &anthropic("", &["mcp__s__echo"], &["go"]));
        other
            .host
            .result("tools/call", json!({"name": "echo", "arguments": arguments, "_meta": meta}));
        own.host.result(
            "tools/call",
            json!({"name": "echo", "arguments": same, "_meta": {"claudecode/toolUseId": "1"}}),
        );
        tap.post("/v1/messages", &headers, &anthropic("", &["mcp__s__echo"], &["go", "call 1"]));
        own.finish();
        other.finish();
        let outline: Vec<_> =
            tap.conversations().iter().map(|it| json!([it["host"], it["calls"]])).collect();
        assert_eq!(outline, [json!(["claude-code", 1]), json!([host.to_lowercase(), 1])], "{meta}");
    }
}

#[test]
fn an_unknown_host_that_makes_the_same_call_by_chance_keeps_its_conversation() {
    let (mut tap, server) = (Tap::new(), Server::legacy(&["echo", "words"]));
    let mut other = tap.home.proxy(&server.entry("s"), &[]).greeted_as("unheard-of");
    let headers = [("user-agent", "claude-cli/2")];
    tap.post("/v1/messages", &headers, &anthropic("", &["mcp__s__echo"], &["go"]));
    other.call("echo", json!({"id": 7}));
    other.answered(&server, "words", json!({}), text_result("one two"));
    tap.post("/v1/messages", &headers, &anthropic("", &["mcp__s__echo"], &["go", "call 1"]));
    other.finish();
    let outline: Vec<_> =
        tap.conversations().iter().map(|it| json!([it["host"], it["calls"]])).collect();
    assert_eq!(outline, [json!(["claude-code", 1]), json!(["unheard-of", 2])]);
}
