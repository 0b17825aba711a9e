//! The bill is the one that was charged, and the tap follows what a provider holds or clears.

use serde_json::{Value, json};

use crate::support::claude_log::{LOG, lines, reply, time};
use crate::support::fleet::{assert_near, usd};
use crate::support::*;

/// 10,000 plain tokens, 100,000 cached and 2,000 of output, with `more`.
fn anthropic_usage(more: Value) -> Value {
    with(
        json!({"input_tokens": 10_000, "cache_read_input_tokens": 100_000, "output_tokens": 2000}),
        more,
    )
}

fn openai_usage() -> Value {
    json!({"input_tokens": 110_000, "input_tokens_details": {"cached_tokens": 100_000}, "output_tokens": 2000})
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn request(model: &str, reply: Value) -> Value {
    let said = json!([{"role": "user", "content": "Go."}]);
    json!({"model": model, "messages": said, "input": said, "contents": [], "tools": [{"name": "t"}], "reply": reply.to_string()})
}

fn report_of(mut tap: Tap) -> Value {
    tap.process.stop();
    tap.home.json(&["report"])
}

fn tokens_of(report: &Value, kind: &str, name: &str) -> f64 {
    let parts = each(&report["by_part"]).filter(|it| it["kind"] == kind && it["name"] == name);
    parts.map(|it| usd(&it["tokens"])).sum()
}

#[test]
fn what_a_reply_says_of_its_price_is_booked_and_what_cannot_be_priced_has_no_price() {
    let opus = |more| request("claude-opus-5", json!({"usage": anthropic_usage(more)}));
    let gpt = |tier| request("gpt-5.5", json!({"usage": openai_usage(), "service_tier": tier}));
    let chat = |model, more| {
        let usage = json!({"prompt_tokens": 110_000, "prompt_tokens_details": {"cached_tokens": 100_000}, "completion_tokens": 2000});
        request(model, json!({"usage": with(usage, more)}))
    };
    let advice = json!({"type": "advisor_message", "model": "claude-opus-5", "input_tokens": 110_000, "output_tokens": 1500});
    let advised = anthropic_usage(
        json!({"iterations": [anthropic_usage(json!({"type": "message"})), advice]}),
    );
    let sonnet = |usage| request("claude-sonnet-4-6", json!({"usage": usage}));
    let served_by = |model| {
        request("claude-opus-5", json!({"model": model, "usage": anthropic_usage(json!({}))}))
    };
    let compacted =
        anthropic_usage(json!({"iterations": [{"type": "compaction", "input_tokens": 180_000}]}));
    let drawn = json!({"usageMetadata": {"promptTokenCount": 9, "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1290}]}});
    let for_12_hours = json!({"input_tokens": 100_000, "output_tokens": 2000, "input_tokens_details": {"cache_write_tokens": 100_000, "cache_write_details": {"ttl_12h_tokens": 100_000}}});
    let grounded = json!({
        "modelVersion": "gemini-2.5-pro", "usageMetadata": {"promptTokenCount": 1000},
        "candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}],
    });
    let [messages, responses, completions] =
        ["/v1/messages", "/v1/responses", "/v1/chat/completions"];
    let cases = [
        ("fast", messages, opus(json!({"speed": "fast"})), Some(0.30)),
        ("priority", responses, gpt("priority"), Some(0.40)),
        ("flex", responses, gpt("flex"), Some(0.08)),
        ("us", messages, opus(json!({"inference_geo": "us"})), Some(0.165)),
        ("bedrock", "/model/us.anthropic.claude-opus-5/invoke", opus(json!({})), Some(0.165)),
        (
            "vertex",
            "/v1/projects/p/locations/us-east5/publishers/anthropic/models/claude-opus-5:rawPredict",
            opus(json!({})),
            Some(0.165),
        ),
        (
            "searches",
            messages,
            opus(json!({"server_tool_use": {"web_search_requests": 8}})),
            Some(0.23),
        ),
        ("served", messages, served_by("claude-haiku-4-5"), Some(0.03)),
        ("advised", messages, sonnet(advised.clone()), Some(0.6775)),
        (
            "12 hours",
            responses,
            request("gpt-6.3-astra", json!({"usage": for_12_hours})),
            Some(2.08),
        ),
        (
            "reasoning",
            completions,
            chat("grok-4", json!({"completion_tokens_details": {"reasoning_tokens": 20_000}})),
            Some(0.435),
        ),
        ("ollama", completions, chat("deepseek-r1:14b", json!({})), Some(0.0)),
        ("free", completions, chat("deepseek/deepseek-r1:free", json!({})), Some(0.0)),
        ("gateway", completions, chat("our-alias", json!({"cost": 0.0123})), Some(0.0123)),
        (
            "grounded",
            "/v1beta/models/gemini-2.5-pro:generateContent",
            request("", grounded),
            Some(0.00125 + 0.035),
        ),
        ("routed", messages, served_by("qwen3:32b"), Some(0.0)),
        ("renamed", messages, served_by("default"), Some(0.15)),
        ("routed to an unknown", messages, served_by("acme-coder-1"), None),
        ("free of charge", completions, chat("gpt-5", json!({"cost": 0})), Some(0.0)),
        (
            "advised through a gateway",
            messages,
            sonnet(with(advised.clone(), json!({"cost": 0.5}))),
            Some(0.5),
        ),
        (
            "advised in us",
            messages,
            sonnet(with(advised.clone(), json!({"inference_geo": "us"}))),
            Some(0.6775 * 1.1),
        ),
        (
            "compacted",
            messages,
            request("claude-sonnet-4-5", json!({"usage": compacted})),
            Some(0.09 + 0.54),
        ),
        (
            "written through a gateway",
            completions,
            chat("claude-opus-5", json!({"cache_creation_input_tokens": 10_000})),
            Some(0.1625),
        ),
        (
            "audio",
            completions,
            chat("gpt-audio", json!({"completion_tokens_details": {"audio_tokens": 9}})),
            None,
        ),
        (
            "drawn",
            "/v1beta/models/gemini-2.5-flash-image:generateContent",
            request("", drawn),
            None,
        ),
        ("unknown tier", responses, gpt("unheard-of"), None),
        ("unknown region", messages, opus(json!({"inference_geo": "moon"})), None),
    ];
    let tap = Tap::new();
    cases.iter().for_each(|(name, path, body, _)| tap.post(path, &[("x-session-id", name)], body));
    let report = report_of(tap);
    for (name, _, _, expected) in cases {
        let own = each(&report["conversations"])
            .filter(|it| it["id"] == name || it["id"] == format!("{name}/side"));
        let bill = own.map(|it| it["cost"]["total_usd"].as_f64()).sum::<Option<f64>>();
        assert_eq!(
            bill.map(|it| (it * 1e6).round()),
            expected.map(|it: f64| (it * 1e6).round()),
            "{name}"
        );
    }
    assert_near(of_kinds(&report, &["fee"], "total_usd"), 0.08 + 0.035);
    assert_near(
        each(&report["by_part"]).filter_map(|it| it["total_usd"].as_f64()).sum(),
        usd(&report["cost"]["total_usd"]),
    );
}

#[test]
fn a_log_gives_its_tier_its_region_and_what_only_the_hosts_total_has() {
    let home = Home::new();
    let mut turn = reply(1, None);
    (turn["message"]["model"], turn["message"]["usage"]) =
        (json!("claude-opus-5"), anthropic_usage(json!({})));
    let total = |input: u64, read: u64, searches: u64| {
        let usage = json!({"inputTokens": input, "cacheReadInputTokens": read, "outputTokens": 2000, "webSearchRequests": searches});
        json!({"type": "cost-state", "sessionId": "c1", "modelUsage": {"claude-opus-5": usage}})
    };
    let bill = |name: &str, rows: &[Value]| {
        home.write(&format!("{name}/c1.jsonl"), lines(rows));
        home.json(&["audit", name, "--since", "2026-01", "--ledger", &format!("{name}.sqlite")])
    };
    let searched = bill("searched", &[turn.clone(), total(26_000, 100_000, 8)]);
    assert_near(usd(&searched["total_usd"]), 0.15 + 0.08 + 0.08);
    assert_eq!(tokens_of(&searched, "unexplained", "unlogged requests"), 16_000.0);
    // The user waited an hour before the first prompt.
    let mut late = total(26_000, 100_000, 8);
    late["startTime"] = json!(1_780_311_600_000_u64);
    assert_eq!(bill("late", &[turn.clone(), late])["total_usd"], searched["total_usd"]);
    let mut at_once = total(10_000, 200_000, 0);
    at_once["startTime"] = json!(1_780_315_190_000_u64);
    assert_near(usd(&bill("at-once", &[turn.clone(), at_once])["total_usd"]), 0.15 + 0.05);
    let mut taken_over = total(10_000, 9_000_000, 0);
    taken_over["startTime"] = json!(1_780_315_190_000_u64);
    assert_near(usd(&bill("taken-over", &[turn.clone(), taken_over])["total_usd"]), 0.15);
    let mut written = total(10_000, 100_000, 0);
    for key in ["cacheCreationInputTokens", "cacheCreationEphemeral1hInputTokens"] {
        written["modelUsage"]["claude-opus-5"][key] = json!(50_000);
    }
    assert_near(usd(&bill("written", &[turn.clone(), written])["total_usd"]), 0.15 + 0.5);
    // This total goes on from another session's.
    let continued =
        bill("continued", &[turn.clone(), total(50_000, 900_000, 0), total(52_000, 900_000, 0)]);
    assert_near(usd(&continued["total_usd"]), 0.15 + 0.01);
    turn["requestedModel"] = json!("us.anthropic.claude-opus-5");
    assert_near(usd(&bill("regional", &[turn])["total_usd"]), 0.165);

    let row = |kind, payload| json!({"type": kind, "timestamp": time(1), "payload": payload});
    let usage =
        json!({"input_tokens": 110_000, "cached_input_tokens": 100_000, "output_tokens": 2000});
    let codex = [
        row("session_meta", json!({"id": "t", "cwd": "/srv/shop"})),
        row(
            "event_msg",
            json!({"type": "thread_settings_applied", "thread_settings": {"service_tier": "priority"}}),
        ),
        row("turn_context", json!({"model": "gpt-5.5"})),
        row(
            "event_msg",
            json!({"type": "token_count", "info": {"last_token_usage": usage, "total_token_usage": usage}}),
        ),
    ];
    assert_near(usd(&bill("codex", &codex)["total_usd"]), 0.40);
    let mut local = codex.clone();
    local[0]["payload"]["model_provider"] = json!("lmstudio");
    local[2]["payload"]["model"] = json!("openai/gpt-oss-20b");
    assert_eq!(bill("local", &[&local[..1], &local[2..]].concat())["total_usd"], 0.0);
}

#[test]
fn whole_rows_are_kept_from_a_line_that_a_crash_has_damaged() {
    let home = Home::new();
    let torn = reply(2, None).to_string();
    home.write(LOG, format!("{}\n{}{}\n", reply(1, None), &torn[..torn.len() / 2], reply(3, None)));
    let summary = home.json(&["import"]);
    assert_eq!((&summary["new_turns"], each(&summary["problems"]).len()), (&json!(2), 1));
}

#[test]
fn an_aborted_stream_has_an_estimated_output_and_a_reply_without_usage_is_not_called_spent() {
    let start = json!({"type": "message_start", "message": {"usage": anthropic_usage(json!({"output_tokens": 1}))}});
    let delta = json!({"type": "content_block_delta", "delta": {"text": " word".repeat(500)}});
    let mut aborted = request("claude-opus-5", json!({}));
    aborted["reply"] = json!(format!("data: {start}\n\ndata: {delta}\n\n"));
    let mut tap = Tap::new();
    tap.post("/v1/messages", &[], &aborted);
    tap.post("/v1/responses", &[], &request("gpt-5", json!({})));
    tap.process.stop();
    let audit = tap.home.json(&["audit"]);
    let estimated =
        each(&audit["by_part"]).find(|it| it["kind"] == "output" && it["detail"] == "estimated");
    assert!(
        usd(&estimated.unwrap()["tokens"]) >= 500.0 && audit["estimated_outputs"] == 1,
        "{audit}"
    );
    let text = tap.home.run(&["audit"]).stdout;
    assert!(
        text.contains("spent or modelled") && text.contains("The output of 1 turn is estimated"),
        "{text}"
    );
}

#[test]
fn a_reply_that_is_made_in_the_background_is_booked_once_it_is_fetched() {
    let polls = std::sync::atomic::AtomicU32::new(0);
    let api = HttpMock::new(move |request| {
        let is_done =
            request.method == "GET" && polls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) > 0;
        let reply = json!({"id": "resp_1", "status": if is_done { "completed" } else { "queued" }, "usage": is_done.then(openai_usage)});
        HttpReply::json(reply).with(
            "x-litellm-response-cost",
            if request.uri.ends_with("completions") { "0.25" } else { "0" },
        )
    });
    let home = Home::new();
    let mut tap = home.start(&["tap", "--listen", "0", "--upstream", &api.origin]);
    let send = |method, path, body: Value| {
        http(method, &format!("{}/v1{path}", tap.origin()), &[], &body.to_string()).text()
    };
    send("POST", "/responses", with(request("gpt-5.5", json!({})), json!({"background": true})));
    (0..3).for_each(|_| drop(send("GET", "/responses/resp_1", json!({}))));
    send("POST", "/chat/completions", request("our-alias", json!({})));
    tap.stop();
    let report = home.json(&["report"]);
    assert_eq!(report["turns"], 2);
    assert_near(usd(&report["cost"]["total_usd"]), 0.16 + 0.25);
}

#[test]
fn a_history_that_the_provider_holds_keeps_its_calls_and_its_loaded_tools() {
    let (result, tool) =
        (" word".repeat(3000), json!({"name": "mcp__s__t", "description": " about".repeat(1000)}));
    let call =
        json!({"id": "k", "name": "mcp__s__t", "call_id": "k", "input": {}, "arguments": {}});
    let [of_gemini, of_claude] =
        ["function_call", "tool_use"].map(|kind| with(call.clone(), json!({"type": kind})));
    let found = json!({"type": "tool_search_output", "tools": [tool]});
    let inline =
        json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}});
    let answer = json!({"call_id": "k", "tool_use_id": "k", "result": result, "output": result, "content": result});
    let answer = |kind| json!([with(answer.clone(), json!({"type": kind}))]);
    let cases = [
        (
            "/v1beta/interactions",
            json!({"steps": [of_gemini]}),
            json!({"model": "gemini-2.5-pro", "tools": [tool], "input": "Go."}),
            json!({"previous_interaction_id": "r", "input": answer("function_result")}),
        ),
        (
            "/v1/messages",
            json!({"content": [of_claude]}),
            json!({"model": "claude-opus-5", "tools": [{"name": "t"}], "thread": {"type": "create"}, "messages": [{"role": "user", "content": [inline]}]}),
            json!({"thread": {"type": "continue", "previous_message_id": "r"}, "messages": [{"role": "user", "content": answer("tool_result")}]}),
        ),
        (
            "/v1/responses",
            json!({"output": [found, of_gemini]}),
            json!({"model": "gpt-5.5", "tools": [{"type": "tool_search"}], "input": "Go."}),
            json!({"previous_response_id": "r", "input": answer("function_call_output")}),
        ),
    ];
    for (path, output, first, second) in cases {
        let reply = |input: u64| {
            let usage = json!({"input_tokens": input, "total_input_tokens": input});
            json!({"reply": with(output.clone(), json!({"id": "r", "usage": usage})).to_string()})
        };
        let tap = Tap::new();
        tap.post(path, &[], &with(first.clone(), reply(1100)));
        tap.post(path, &[], &with(with(first, second), reply(4150)));
        let report = report_of(tap);
        let [definition, result] =
            ["definition", "result"].map(|kind| tokens_of(&report, kind, "t"));
        assert!(
            each(&report["conversations"]).len() == 1 && definition > 1400.0 && result > 2800.0,
            "{path}: {}",
            report["by_part"]
        );
    }
}

#[test]
fn results_that_the_provider_has_cleared_cost_nothing_more() {
    let exchange = |name: &str| {
        [
            json!({"role": "assistant", "content": [{"type": "tool_use", "id": name, "name": format!("mcp__s__{name}"), "input": {}}]}),
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": name, "content": " word".repeat(2000)}]}),
        ]
    };
    let edits =
        json!({"applied_edits": [{"type": "clear_tool_uses_20250919", "cleared_tool_uses": 1}]});
    let mut body = request(
        "claude-opus-5",
        json!({"usage": {"input_tokens": 5000}, "context_management": edits}),
    );
    body["messages"] = json!(["spared", "old", "new"].map(exchange).concat());
    body["context_management"] = json!({"edits": [{"type": "clear_tool_uses_20250919", "exclude_tools": ["mcp__s__spared"]}]});
    let tap = Tap::new();
    tap.post("/v1/messages", &[], &body);
    let report = report_of(tap);
    assert_eq!(
        ["spared", "old", "new"].map(|name| tokens_of(&report, "result", name) > 2000.0),
        [true, false, true]
    );
}

#[test]
fn a_deferred_function_shows_its_description_and_an_image_costs_what_its_model_counts() {
    use base64::Engine;
    let png = [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        &1920u32.to_be_bytes()[..],
        &1080u32.to_be_bytes(),
        &[8, 2, 0, 0, 0],
    ]
    .concat();
    let url =
        format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(png));
    let schema = json!({"type": "object", "description": " long".repeat(500)});
    let deferred = json!({"type": "function", "name": "mcp__s__t", "description": " about".repeat(100), "parameters": schema, "defer_loading": true});
    for (model, image) in
        [("gpt-6.3-astra", 2448.0), ("gpt-5", 1105.0), ("gemini-3.1-pro-preview", 1120.0)]
    {
        let tap = Tap::new();
        let input =
            json!([{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]);
        let body = with(
            request(model, json!({"usage": {"input_tokens": 9000}})),
            json!({"input": input, "tools": [deferred]}),
        );
        tap.post("/v1/responses", &[], &body);
        let report = report_of(tap);
        assert_eq!(tokens_of(&report, "image", ""), image, "{model}");
        assert!(
            (100.0..150.0).contains(&tokens_of(&report, "definition", "t")),
            "{}",
            report["by_part"]
        );
    }
}

#[test]
fn no_path_reaches_the_ledger_as_the_name_of_a_model_or_a_skill() {
    let (home, mut turn) = (Home::new(), reply(1, Some("Skill")));
    turn["message"]["model"] = json!("/srv/acme/models/small.gguf");
    turn["message"]["content"][0]["input"] = json!({"skill": "/srv/acme/SKILL.md"});
    let body = json!({"type": "user", "sessionId": "c1", "isMeta": true, "sourceToolUseID": "toolu_1", "message": {"content": "Do it so."}});
    home.write("c1.jsonl", lines(&[turn, body, reply(2, None)]));
    assert_eq!(
        home.json(&["audit", "c1.jsonl", "--since", "2026-01"])["unpriced_models"],
        json!(["small.gguf"])
    );
    assert!(!String::from_utf8_lossy(&home.ledger_bytes()).contains("acme"));
}

#[test]
fn a_sub_agents_log_that_comes_late_takes_its_turns_out_of_the_unlogged_ones() {
    let home = Home::new();
    let usage = json!({"inputTokens": 20_000 + 40_000 + 60_000 + 500, "outputTokens": 30});
    let total = json!({"type": "cost-state", "sessionId": "c1", "modelUsage": {"claude-sonnet-4-6": usage}});
    let parent = ".claude/projects/p/c1.jsonl";
    home.write(parent, lines(&[reply(1, None), total]));
    for (agent, unlogged) in [(None, 100_500.0), (Some(2), 60_500.0), (Some(3), 500.0)] {
        if agent == Some(3) {
            home.write(parent, home.read(parent) + "{}\n");
        }
        if let Some(number) = agent {
            home.write(
                &format!(".claude/projects/p/c1/subagents/agent-a{number}.jsonl"),
                lines(&[reply(number, None)]),
            );
        }
        let audit = home.json(&["audit", "--since", "2026-01"]);
        assert_eq!(tokens_of(&audit, "unexplained", "unlogged requests"), unlogged);
        assert_near(usd(&audit["total_usd"]), (120_500.0 * 3.0 + 30.0 * 15.0) / 1e6);
    }
}

/// Claude Code's total so far, of one model.
fn total_of(model: &str, input: u64, output: u64) -> Value {
    json!({"type": "cost-state", "sessionId": "c1", "modelUsage": {model: {"inputTokens": input, "outputTokens": output}}})
}

#[test]
fn unlogged_requests_have_their_sessions_region_and_provider_and_no_price_of_a_long_prompt() {
    for (model, more, usd_a_million) in [
        ("claude-sonnet-4-5", json!({}), 3.0),
        ("claude-opus-5", json!({"inference_geo": "us"}), 5.5),
        ("us.anthropic.claude-opus-5", json!({}), 5.5),
        ("ollama/deepseek-r1", json!({}), 0.0),
    ] {
        let (home, mut turn) = (Home::new(), reply(1, None));
        (turn["message"]["model"], turn["message"]["usage"]) =
            (json!(model), with(json!({"input_tokens": 20_000}), more));
        home.write(LOG, lines(&[turn, total_of(model, 1_000_000, 0)]));
        assert_near(usd(&home.json(&["audit", "--since", "2026-01"])["total_usd"]), usd_a_million);
    }
}

#[test]
fn unlogged_requests_stay_in_their_day_when_a_pruned_session_goes_on() {
    let (home, mut later) = (Home::new(), reply(2, None));
    later["timestamp"] = json!("2026-06-20T12:00:00Z");
    let rows = [
        reply(1, None),
        total_of("claude-sonnet-4-6", 25_000, 10),
        total_of("claude-haiku-4-5", 0, 0),
        later,
        total_of("claude-sonnet-4-6", 65_700, 20),
    ];
    home.write(LOG, lines(&rows[..3]));
    home.json(&["import"]);
    home.json(&["ledger", "prune", "--older-than", "2026-06-10"]);
    home.write(LOG, lines(&rows));
    let unlogged = |since| {
        tokens_of(&home.json(&["audit", "--since", since]), "unexplained", "unlogged requests")
    };
    assert_eq!([unlogged("2026-06-01"), unlogged("2026-06-10")], [5700.0, 700.0]);
}

#[test]
fn what_the_tap_has_seen_is_not_booked_again_from_the_hosts_total() {
    let (mut tap, mut turn) = (Tap::new(), reply(1, None));
    let post = |body: &Value| tap.post("/v1/messages", &[("x-session-id", "c1")], body);
    post(&request("claude-sonnet-4-6", turn["message"].clone()));
    post(&with(
        request("claude-sonnet-4-6", json!({"usage": {"input_tokens": 5000}})),
        json!({"tools": []}),
    ));
    tap.process.stop();
    turn["timestamp"] =
        json!(humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string());
    // Only the log has the region.
    turn["message"]["usage"]["inference_geo"] = json!("us");
    tap.home.write(LOG, lines(&[turn.clone(), total_of("claude-sonnet-4-6", 25_000, 10)]));
    let bill = || {
        let audit = tap.home.json(&["audit"]);
        assert_eq!(audit["turns"], 2);
        assert_near(usd(&audit["total_usd"]), 0.06015 * 1.1 + 0.015);
    };
    bill();
    let untapped = Home::new();
    untapped.json(&["ledger", "copy", &tap.home.ledger()]);
    let mut earlier = reply(2, None);
    earlier["timestamp"] = turn["timestamp"].clone();
    untapped.write(LOG, lines(&[earlier, turn, total_of("claude-sonnet-4-6", 165_000, 20)]));
    assert_eq!(
        tokens_of(&untapped.json(&["audit"]), "unexplained", "unlogged requests"),
        105_000.0
    );
    tap.home.json(&["ledger", "prune", "--older-than", "0s"]);
    bill();
}
