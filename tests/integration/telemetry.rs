//! OpenTelemetry, decoded with the official protobuf types, and JSON logs.

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{metric, number_data_point};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use prost::Message;
use serde_json::{Value, json};

use crate::support::*;

fn attributes(pairs: &[KeyValue]) -> Value {
    let plain = |pair: &KeyValue| match pair.value.clone().and_then(|value| value.value) {
        Some(any_value::Value::StringValue(text)) => json!(text),
        Some(any_value::Value::IntValue(number)) => json!(number),
        Some(any_value::Value::BoolValue(flag)) => json!(flag),
        other => panic!("{other:?}"),
    };
    pairs.iter().map(|pair| (pair.key.clone(), plain(pair))).collect()
}

fn start(home: &Home, server: &Server, variables: &[(&str, &str)]) -> Proxy {
    home.write("ctxtax.toml", server.entry("s"));
    let mut command = home.command(&["proxy", "--config", "ctxtax.toml"]);
    command.envs(variables.iter().copied());
    Proxy::spawn(command).greeted()
}

#[test]
fn each_call_is_a_span_in_its_hosts_trace_and_the_metrics_are_pushed() {
    let (home, server, collector) = (
        Home::new(),
        Server::legacy(&["echo", "other"]),
        HttpMock::new(|_| HttpReply::status(200)),
    );
    let mut proxy = start(
        &home,
        &server,
        &[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.origin),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=k"),
        ],
    );
    let parent = |flags: &str| json!({"traceparent": format!("00-{}-{}-{flags}", "ab".repeat(16), "cd".repeat(8)), "ctxtax/turn": 1});
    for flags in ["01", "00"] {
        proxy.host.result(
            "tools/call",
            json!({"name": "echo", "arguments": {"text": "private words"}, "_meta": parent(flags)}),
        );
    }
    proxy.answered(
        &server,
        "other",
        json!({}),
        json!({"isError": true, "content": [{"type": "text", "text": "no"}]}),
    );
    let id = proxy.host.start("tools/call", json!({"name": "other"}));
    server
        .peer()
        .refuse(&server.peer().expect("tools/call"), json!({"code": -32000, "message": "no"}));
    proxy.host.response(&id);
    proxy.finish();

    let requests = collector.requests();
    assert!(
        requests
            .iter()
            .all(|request| request.header("x-key") == "k" && !request.body.contains("private"))
    );
    let sent = |path: &'static str| {
        requests
            .iter()
            .filter(move |request| request.uri == path)
            .map(|request| request.bytes.clone())
    };
    let traces: Vec<_> = sent("/v1/traces")
        .flat_map(|body| ExportTraceServiceRequest::decode(body).unwrap().resource_spans)
        .collect();
    assert_eq!(
        attributes(&traces[0].resource.as_ref().unwrap().attributes)["service.name"],
        "ctxtax"
    );
    let spans: Vec<_> =
        traces.iter().flat_map(|it| &it.scope_spans).flat_map(|it| &it.spans).collect();
    let [echo, failed, refused] = spans[..] else { panic!("{spans:?}") };
    assert_eq!(
        (echo.name.as_str(), echo.kind(), &echo.trace_id[..], &echo.parent_span_id[..]),
        ("tools/call echo", SpanKind::Server, &[0xab; 16][..], &[0xcd; 8][..])
    );
    let mut said = attributes(&echo.attributes);
    assert!(
        said["jsonrpc.request.id"].take().is_string()
            && echo.start_time_unix_nano < echo.end_time_unix_nano
    );
    assert_eq!(
        said,
        json!({
            "mcp.method.name": "tools/call", "mcp.protocol.version": "2025-11-25", "network.transport": "pipe", "jsonrpc.request.id": null,
            "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "echo", "ctxtax.server": "s", "ctxtax.tokenizer": "o200k_base",
            "ctxtax.tokens.arguments": tokens(r#"{"text":"private words"}"#), "ctxtax.tokens.raw": 2, "ctxtax.tokens.delivered": 2, "ctxtax.tokens.estimated": false,
        })
    );
    for (span, kind) in [(failed, "tool_error"), (refused, "-32000")] {
        assert_eq!(
            (
                attributes(&span.attributes)["error.type"].as_str(),
                span.status.as_ref().unwrap().code()
            ),
            (Some(kind), StatusCode::Error)
        );
    }

    let pushed =
        ExportMetricsServiceRequest::decode(sent("/v1/metrics").next_back().unwrap()).unwrap();
    let data = |name: &str| {
        pushed.resource_metrics[0].scope_metrics[0]
            .metrics
            .iter()
            .find(|metric| metric.name == name)
            .unwrap()
            .data
            .clone()
            .unwrap()
    };
    let (metric::Data::Sum(tax), metric::Data::Histogram(durations)) =
        (data("ctxtax_tax_tokens_total"), data("mcp.server.operation.duration"))
    else {
        panic!()
    };
    let total = tax.data_points.iter().map(|point| {
        if let Some(number_data_point::Value::AsInt(tokens)) = point.value {
            tokens
        } else {
            panic!()
        }
    });
    assert_eq!(
        (tax.is_monotonic, json!(total.sum::<i64>())),
        (true, home.json(&["report"])["cumulative"].take())
    );
    assert_eq!(durations.data_points.iter().map(|point| point.count).sum::<u64>(), 4);
}

#[test]
fn nothing_is_sent_unless_it_can_be_and_is_asked_for() {
    let (home, server, collector) =
        (Home::new(), Server::legacy(&["echo"]), HttpMock::new(|_| HttpReply::status(200)));
    let neither = [("OTEL_TRACES_EXPORTER", "none"), ("OTEL_METRICS_EXPORTER", "none")];
    for (variables, warning) in [
        (&[("OTEL_SDK_DISABLED", "true")][..], ""),
        (&neither, ""),
        (&[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")], "to http/protobuf"),
    ] {
        let mut proxy = start(
            &home,
            &server,
            &[variables, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.origin)]].concat(),
        );
        assert_eq!(text_of(&proxy.call("echo", json!({"text": "hi"}))), "hi");
        proxy.finish();
        proxy.logged(warning);
    }
    assert!(collector.requests().is_empty());
}

#[test]
fn json_logs_are_one_object_a_line_to_the_end() {
    let outcome = Home::new().run(&[
        "--log-format",
        "json",
        "dashboard",
        "--ledger",
        "absent",
        "--listen",
        "no\nwhere",
    ]);
    let lines: Vec<Value> =
        outcome.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (
            outcome.status,
            lines.iter().map(|line| line["level"].as_str().unwrap()).collect::<Vec<_>>()
        ),
        (2, vec!["INFO", "ERROR"])
    );
    assert!(
        lines[1]["message"].as_str().unwrap().contains("is no address")
            && lines[1]["timestamp"].is_string()
    );
}
