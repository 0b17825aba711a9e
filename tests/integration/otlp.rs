//! Telemetry, from a collector's files and as the dashboard receives it.

use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsServiceRequest, ExportLogsServiceResponse,
};
use prost::Message;
use serde_json::{Value, json};

use crate::support::fleet::{Central, Logged, row, token};
use crate::support::reports::*;
use crate::support::*;

const JSON: (&str, &str) = ("content-type", "application/json");

fn central(more: &str) -> Central {
    let home = Home::new();
    let config = fleet::CONFIG.replace(
        "[callers]",
        "[callers]\ncollector = { token = 'collector-0123456789abcdef', team = 'infra' }",
    );
    home.write("fleet.toml", format!("{more}\n{config}\n[teams.infra]\npermissions = ['ingest']"));
    Central { dashboard: Central::start(&home), home }
}

fn send(
    central: &Central,
    caller: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: impl AsRef<[u8]>,
) -> Response {
    let bearer = format!("Bearer {}", token(caller));
    let headers = [headers, &[("authorization", &bearer)]].concat();
    http_bytes("POST", &format!("{}{path}", central.dashboard.origin()), &headers, body.as_ref())
}

fn protobuf(export: &Value) -> Vec<u8> {
    serde_json::from_value::<ExportLogsServiceRequest>(export.clone()).unwrap().encode_to_vec()
}

/// Three turns, a large result of MCP's after the first and a shell's after the second.
fn events() -> Vec<Value> {
    let result = |time: &str, more: Value| {
        let mut event = json!({"event.name": "tool_result", "event.timestamp": time, "session.id": "s", "tool_use_id": time, "tool_input_size_bytes": "40"});
        event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        event
    };
    vec![
        api_request("s", "2026-06-01T12:00:00Z", 20_000),
        result(
            "2026-06-01T12:00:01Z",
            json!({"tool_name": "mcp_tool", "tool_result_size_bytes": "30000", "tool_input": "{\"key\":\"hunter2\"}", "tool_parameters": "{\"mcp_server_name\":\"db\",\"mcp_tool_name\":\"query\"}"}),
        ),
        api_request("s", "2026-06-01T12:00:02Z", 30_050),
        result(
            "2026-06-01T12:00:03Z",
            json!({"tool_name": "Bash", "tool_result_size_bytes": "3000", "tool_input": "{\"command\":\"git log hunter2\"}"}),
        ),
        api_request("s", "2026-06-01T12:00:04Z", 31_100),
    ]
}

#[test]
fn exports_in_any_encoding_and_order_are_booked_once_and_without_their_content() {
    let central = central("");
    let packed = [("content-type", "application/x-protobuf"), ("content-encoding", "gzip")];
    for event in shuffled(events()) {
        let answer =
            send(&central, "collector", "/v1/logs", &packed, gzip(protobuf(&export(&[event]))));
        assert_eq!((answer.status(), answer.header("content-type")), (200, packed[0].1.to_owned()));
        assert!(answer.bytes().is_empty());
        central.ask("lead", "GET", "/api/overview", "").text();
    }
    assert_eq!(
        send(&central, "collector", "/v1/logs", &[JSON], export(&events()).to_string()).json(),
        json!({})
    );

    let report = central.home.json(&["report"]);
    assert_eq!(
        totals(&report),
        json!({"conversations": 1, "turns": 3, "input": 81_150, "cache_read": 0, "output": 150})
    );
    assert_eq!(
        (
            &row(&report["by_user"], "eve@example.com")["turns"],
            &row(&report["by_team"], "green")["turns"]
        ),
        (&json!(3), &json!(3))
    );
    let result = |name: &str| {
        each(&report["by_part"]).find(|it| it["kind"] == "result" && it["name"] == name).unwrap()
    };
    assert!(
        (19_800..20_100).contains(&result("query")["tokens"].as_u64().unwrap()),
        "{}",
        result("query")
    );
    assert_eq!(
        (&result("query")["server"], &result("Bash")["detail"]),
        (&json!("db"), &json!("git"))
    );
    assert_eq!(of_kinds(&report, &["unexplained"], "tokens"), 0.0);
    assert!(central.home.run(&["report"]).stdout.contains("OTEL_LOG_TOOL_DETAILS=1"));
    assert!(!String::from_utf8_lossy(&central.home.ledger_bytes()).contains("hunter2"));
}

#[test]
fn a_push_token_books_for_its_own_user_and_other_tokens_not_at_all() {
    let central = central("listener.token = 'shared-0123456789abcdef'");
    let body = export(&events()).to_string();
    for (caller, status) in [("lead", 403), ("shared", 403), ("nobody", 401), ("ann", 200)] {
        assert_eq!(send(&central, caller, "/v1/logs", &[JSON], &body).status(), status, "{caller}");
    }
    assert_eq!(
        send(&central, "ann", "/v1/litellm", &[JSON], json!([payload("a", 0)]).to_string())
            .status(),
        200
    );
    assert_eq!(central.ask("collector", "GET", "/api/overview", "").status(), 403);
    let report = central.home.json(&["report"]);
    assert_eq!(
        (&row(&report["by_user"], "ann")["turns"], &row(&report["by_team"], "red")["turns"]),
        (&json!(4), &json!(4))
    );
}

#[test]
fn hashed_users_stay_hashed() {
    let central = central("listener.hash_users = 'salt-0123456789abcdef'");
    send(&central, "collector", "/v1/logs", &[JSON], export(&events()).to_string()).text();
    assert_eq!(central.home.json(&["report"])["turns"], 3);
    assert!(!String::from_utf8_lossy(&central.home.ledger_bytes()).contains("eve@"));
}

#[test]
fn refusals_are_as_the_specification_says() {
    let central = central("");
    let post = |path, headers: &[(&str, &str)], body: &[u8]| {
        send(&central, "collector", path, headers, body)
    };
    let bomb = gzip(vec![b' '; 65 << 20]);
    let packed = [JSON, ("content-encoding", "gzip")];
    for path in ["/v1/logs", "/v1/traces", "/v1/litellm"] {
        assert_eq!(post(path, &packed, &bomb).status(), 413);
        assert_eq!(post(path, &packed, b"plain").status(), 400);
        assert_eq!(post(path, &[JSON], b"{\"resourceLogs\": ").status(), 400);
        assert_eq!(post(path, &[JSON, ("content-encoding", "br")], b"{}").status(), 415);
    }
    assert_eq!(post("/v1/logs", &[("content-type", "text/plain")], b"{}").status(), 415);
    for body in [&b"[]"[..], b"{\"resourceSpans\": []}"] {
        assert_eq!(
            post("/v1/logs", &[JSON], body).json(),
            json!({"message": "the body is no OTLP export request for this route"})
        );
    }

    let partly = export(&[
        api_request("s", "2026-06-01T12:00:00Z", 100),
        api_request("s", "never", 100),
        api_request("s", "2026-06-01T12:00:09Z", u64::from(u32::MAX)),
    ]);
    assert_eq!(
        post("/v1/logs", &[JSON], partly.to_string().as_bytes()).json()["partialSuccess"]["rejectedLogRecords"],
        "2"
    );
    let answer =
        post("/v1/logs", &[("content-type", "application/x-protobuf")], &protobuf(&partly)).bytes();
    assert_eq!(
        ExportLogsServiceResponse::decode(answer)
            .unwrap()
            .partial_success
            .unwrap()
            .rejected_log_records,
        2
    );
    assert_eq!(central.home.json(&["report"])["turns"], 1);
}

#[test]
fn what_cannot_be_written_is_not_acknowledged() {
    let home = Home::new();
    home.write("file", "");
    let dashboard = home.start(&["dashboard", "--listen", "0", "--ledger", "file/ledger.sqlite"]);
    let answer = http(
        "POST",
        &format!("{}/v1/logs", dashboard.origin()),
        &[],
        &export(&events()).to_string(),
    );
    assert_eq!((answer.status(), answer.header("retry-after")), (503, "1".to_owned()));
}

#[test]
fn a_conversation_that_is_also_pushed_counts_once_whichever_comes_first() {
    let times = ["2026-06-01T12:00:00Z", "2026-06-01T12:01:00Z"];
    for is_pushed_first in [true, false] {
        let (central, laptop) = (central(""), Home::new());
        Logged::new("both", &times).write(&laptop);
        laptop.json(&["import"]);
        let logged = laptop.json(&["report"]);
        let event = |session, (turn, time): (&Value, &str)| {
            let mut event = api_request(session, time, 0);
            let figure = |key: &str| turn["usage"][key].as_u64().unwrap();
            (event["cache_read_tokens"], event["input_tokens"]) =
                (json!(figure("cache_read")), json!(figure("input") - figure("cache_read")));
            event
        };
        let turns = || each(&logged["conversations"][0]["turns"]).zip(times);
        let events = Vec::from_iter(
            ["both", "other"]
                .into_iter()
                .flat_map(|session| turns().map(move |it| event(session, it))),
        );
        for is_push in [is_pushed_first, !is_pushed_first, false] {
            match is_push {
                true => drop(central.take(&laptop, "ann")),
                false => drop(send(
                    &central,
                    "collector",
                    "/v1/logs",
                    &[JSON],
                    export(&events).to_string(),
                )),
            }
            central.home.json(&["report"]);
        }
        let report = central.home.json(&["report"]);
        let sources = Vec::from_iter(
            each(&report["conversations"]).map(|it| format!("{} {}", it["id"], it["turn_source"])),
        );
        assert_eq!(
            (sources, &report["turns"]),
            (vec![r#""both" "logged""#.to_owned(), r#""other" "reported""#.to_owned()], &json!(4))
        );
    }
}

#[test]
fn spans_give_the_bill_by_service_and_an_agents_span_is_no_turn() {
    let span = |second: u64, id: u64, told: Value| {
        let nanos = (1_780_000_000 + second) * 1_000_000_000;
        json!({"traceId": "0af7651916cd43dd8448eb211c80319c", "spanId": format!("{id:016x}"), "startTimeUnixNano": nanos.to_string(), "endTimeUnixNano": nanos + 500_000_000, "attributes": attributes(&told)})
    };
    let tools = json!([{"type": "function", "name": "db__query", "description": "Runs SQL.", "parameters": {}}, {"type": "function", "name": "own", "description": "Local."}]);
    let chat = |input: u64| json!({"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-5", "gen_ai.response.id": format!("r{input}"), "gen_ai.usage.input_tokens": input, "gen_ai.usage.cache_read.input_tokens": 100, "gen_ai.usage.output_tokens": 10, "gen_ai.tool.definitions": tools.to_string()});
    let spans = [
        span(
            0,
            1,
            json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 5400}),
        ),
        span(0, 2, chat(200)),
        span(
            1,
            3,
            json!({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "db__query"}),
        ),
        span(2, 4, chat(5200)),
        span(2, 5, chat(5200)),
    ];
    let home = Home::new();
    let resource = json!({"attributes": attributes(&json!({"service.name": "triage"}))});
    home.write(
        "traces.json",
        json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]})
            .to_string(),
    );
    home.json(&["import", "traces.json"]);
    let report = home.json(&["report"]);
    assert_eq!(
        totals(&report),
        json!({"conversations": 1, "turns": 2, "input": 5400, "cache_read": 200, "output": 20})
    );
    assert_eq!(row(&report["by_service"], "triage")["turns"], 2);
    assert_eq!(Vec::from_iter(each(&report["by_tool"]).map(|it| &it["name"])), ["query"]);
    assert_eq!(of_kinds(&report, &["result"], "tokens"), 4990.0);
}

#[test]
fn a_prune_keeps_the_totals_and_takes_no_report_again() {
    let central = central("");
    let post =
        || send(&central, "collector", "/v1/logs", &[JSON], export(&events()).to_string()).json();
    post();
    let before = central.home.json(&["report"]);
    central.home.json(&["ledger", "prune", "--older-than", "2026-06-03"]);
    assert_eq!(post()["partialSuccess"]["rejectedLogRecords"], "5");
    assert_eq!(central.home.json(&["report"])["by_part"], before["by_part"]);
    assert_eq!(central.home.sql("SELECT count(*) FROM observed"), ["0"]);
}

#[test]
fn telemetry_fills_in_a_turn_that_the_gateway_has_missed() {
    let (central, session) = (central(""), "0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f");
    let mut payloads = [payload("a", 0), payload("a", 2)];
    payloads.iter_mut().for_each(|it| {
        it["metadata"]["requester_custom_headers"] = json!({"x-claude-code-session-id": session})
    });
    let events = [0, 1, 2].map(|turn| {
        api_request(session, &format!("2026-05-28T20:26:{}Z", 41 + 5 * turn), 70 + 225 * turn)
    });
    send(&central, "collector", "/v1/logs", &[JSON], export(&events).to_string()).text();
    send(&central, "collector", "/v1/litellm", &[JSON], json!(payloads).to_string()).text();
    let report = central.home.json(&["report"]);
    assert_eq!(
        totals(&report),
        json!({"conversations": 1, "turns": 3, "input": 885, "cache_read": 0, "output": 90})
    );
    assert_eq!(report["turns_without_definitions"], 0);
}

#[test]
fn a_user_who_sends_telemetry_in_the_place_of_pushes_is_not_silent() {
    let central = central("");
    let silent = || {
        let metrics = central.ask("lead", "GET", "/metrics", "").text();
        let counts = metrics.lines().filter(|line| line.contains("state=\"silent\""));
        counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>()
    };
    let (before, now) = (silent(), jiff::Timestamp::now().to_string());
    let body = export(&[api_request("s", &now, 20_000)]).to_string();
    assert_eq!(send(&central, "ann", "/v1/logs", &[JSON], &body).status(), 200);
    eventually("ann is not silent", || (silent() == before - 1).then_some(()));
}

#[test]
fn each_request_among_spans_counts_once_for_its_own_user_whatever_its_operation_is_called() {
    let span = |id: u64, parent: u64, input: u64, mut told: Value| {
        told["gen_ai.usage.input_tokens"] = json!(input);
        let nanos = (1_780_000_000 + input / 100) * 1_000_000_000;
        json!({"traceId": "01", "spanId": format!("{id:016x}"), "parentSpanId": format!("{parent:016x}"), "startTimeUnixNano": nanos, "endTimeUnixNano": nanos, "attributes": attributes(&told)})
    };
    let of = |operation: &str, user: &str| json!({"gen_ai.operation.name": operation, "gen_ai.request.model": "gpt-5", "gen_ai.conversation.id": "1", "user.id": user});
    let mut with_id = of("chat", "ana");
    with_id["gen_ai.response.id"] = json!("r");
    let spans = [
        span(1, 0, 15_000, json!({"model_name": "gpt-5"})),
        span(2, 1, 1000, of("chat", "ana")),
        span(3, 2, 1000, with_id),
        span(4, 1, 2000, of("responses", "ana")),
        span(5, 4, 2000, of("acompletion", "ana")),
        span(8, 1, 1500, of("chat", "ana")),
        span(9, 8, 700, of("chat", "ana")),
        span(10, 8, 800, of("chat", "ana")),
        span(11, 0, 9000, of("AGENT", "ana")),
        span(6, 1, 4000, of("chat", "bo")),
        span(7, 1, 8000, of("embeddings", "bo")),
    ];
    let home = Home::new();
    let resource = json!({"attributes": attributes(&json!({"service.name": "triage"}))});
    let export = json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": shuffled(spans.into())}]}]});
    home.write("traces.json", export.to_string());
    home.json(&["import", "traces.json"]);
    let report = home.json(&["report"]);
    assert_eq!(totals(&report)["input"], 16_500);
    assert_eq!(["ana", "bo"].map(|user| &row(&report["by_user"], user)["turns"]), [4, 2]);
}

#[test]
fn a_large_turn_counts_once_although_the_clocks_of_its_two_sources_differ() {
    let (home, mut logged) = (Home::new(), payload("a", 1));
    logged["prompt_tokens"] = json!(9000);
    let mut event = api_request("s", "2026-05-28T20:27:20Z", 9000);
    event["output_tokens"] = json!(20);
    home.write("both.jsonl", format!("{logged}\n{}", export(&[event])));
    home.json(&["import", "both.jsonl"]);
    assert_eq!(home.json(&["report"])["turns"], 1);
}
