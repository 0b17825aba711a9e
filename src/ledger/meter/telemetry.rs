//! OpenTelemetry: a span for each counted call, and the metrics pushed. The `OTEL_*` variables turn it on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use opentelemetry::metrics::{AsyncInstrument, Histogram, MeterProvider};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, Status, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use prometheus::proto::MetricType;

use crate::account::{CallKind, CallRecord, Source, Target};
use crate::ledger::metrics::Metrics;
use crate::ledger::metrics::series::{self, Series};
use crate::plumbing::ids;
use crate::plumbing::time::Timestamp;

/// The bounds that the MCP conventions advise, in seconds.
const DURATION_BOUNDS: [f64; 14] =
    [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const LAST_EXPORT: Duration = Duration::from_secs(3);

/// What a span says of a request, beside its counts.
#[derive(Default)]
pub struct Traced {
    pub method: String,
    pub request_id: String,
    pub protocol_version: &'static str,
    /// `traceparent` and `tracestate`.
    pub context: HashMap<String, String>,
    pub error_code: Option<i64>,
}

pub(super) struct Telemetry {
    traces: Option<(SdkTracerProvider, SdkTracer)>,
    metrics: Option<(SdkMeterProvider, Histogram<f64>)>,
    transport: &'static str,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_ascii_lowercase())
        .filter(|value| !value.is_empty())
}

fn for_signal(signal: &str, setting: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{setting}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
}

/// Unlike an SDK, it sends nothing unless it is asked to.
fn is_wanted(signal: &str) -> bool {
    let exporters = variable(&format!("OTEL_{signal}_EXPORTER"));
    variable("OTEL_SDK_DISABLED").as_deref() != Some("true")
        && exporters.map_or_else(
            || for_signal(signal, "ENDPOINT").is_some(),
            |all| all.split(',').any(|one| one.trim() == "otlp"),
        )
}

impl Telemetry {
    pub(super) fn is_wanted() -> bool {
        is_wanted("TRACES") || is_wanted("METRICS")
    }

    /// It blocks, as does `finish`.
    pub(super) fn start(metrics: &Arc<Metrics>, is_over_http: bool) -> Result<Self> {
        for protocol in ["TRACES", "METRICS"]
            .into_iter()
            .filter(|signal| is_wanted(signal))
            .filter_map(|signal| for_signal(signal, "PROTOCOL"))
        {
            ensure!(
                protocol == "http/protobuf",
                "{protocol} is not spoken; set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf"
            );
        }
        let (resource, mut telemetry) = (
            resource(),
            Self {
                traces: None,
                metrics: None,
                transport: if is_over_http { "tcp" } else { "pipe" },
            },
        );
        if is_wanted("TRACES") {
            let provider = SdkTracerProvider::builder()
                .with_resource(resource.clone())
                .with_batch_exporter(SpanExporter::builder().with_http().build()?)
                .build();
            telemetry.traces = Some((provider.clone(), provider.tracer("ctxtax")));
        }
        if is_wanted("METRICS") {
            let provider = SdkMeterProvider::builder()
                .with_resource(resource)
                .with_periodic_exporter(MetricExporter::builder().with_http().build()?)
                .build();
            let meter = provider.meter("ctxtax");
            for series in series::ALL {
                let metrics = metrics.clone();
                let callback =
                    move |observer: &dyn AsyncInstrument<u64>| observe(&metrics, series, observer);
                if series.name.ends_with("_total") {
                    meter
                        .u64_observable_counter(series.name)
                        .with_description(series.help)
                        .with_callback(callback)
                        .build();
                } else {
                    meter
                        .u64_observable_gauge(series.name)
                        .with_description(series.help)
                        .with_callback(callback)
                        .build();
                }
            }
            let duration = meter
                .f64_histogram("mcp.server.operation.duration")
                .with_unit("s")
                .with_boundaries(DURATION_BOUNDS.into());
            telemetry.metrics = Some((provider, duration.build()));
        }
        Ok(telemetry)
    }

    pub(super) fn record(
        &self,
        traced: Traced,
        source: &Source,
        target: &Target,
        call: &CallRecord,
    ) {
        let is_tool = traced.method == crate::mcp::protocol::method::CALL_TOOL;
        // What a caller names a resource or a skill by is content, or of its own making.
        let subject = Some(&target.name).filter(|_| {
            matches!(target.kind, CallKind::Tool | CallKind::Discovery | CallKind::Prompt)
        });
        let failure = traced.error_code.map(|code| code.to_string()).or_else(|| {
            call.failed.then(|| if call.raw > 0 { "tool_error" } else { "cancelled" }.to_owned())
        });
        let optional = [
            ("gen_ai.operation.name", is_tool.then(|| "execute_tool".to_owned())),
            (if is_tool { "gen_ai.tool.name" } else { "gen_ai.prompt.name" }, subject.cloned()),
            ("error.type", failure.clone()),
            ("rpc.response.status_code", traced.error_code.map(|code| code.to_string())),
            ("ctxtax.team", source.affiliation.team.clone()),
        ];
        let mut attributes = vec![
            KeyValue::new("mcp.method.name", traced.method.clone()),
            KeyValue::new("mcp.protocol.version", traced.protocol_version),
            KeyValue::new("network.transport", self.transport),
            KeyValue::new("ctxtax.server", target.server.clone()),
        ];
        attributes.extend(
            optional.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key, value?))),
        );
        if let Some((_, duration)) = &self.metrics {
            duration.record((call.ended.0 - call.started.0) as f64 / 1e6, &attributes);
        }
        let Some((_, tracer)) = &self.traces else { return };
        let counts = [
            ("ctxtax.tokens.arguments", call.arguments),
            ("ctxtax.tokens.raw", call.raw),
            ("ctxtax.tokens.delivered", call.delivered),
        ];
        attributes.extend(counts.map(|(key, tokens)| KeyValue::new(key, tokens.cast_signed())));
        attributes.extend([
            KeyValue::new("ctxtax.tokens.estimated", call.estimated),
            KeyValue::new("ctxtax.tokenizer", source.tokenizer.clone()),
            KeyValue::new("jsonrpc.request.id", traced.request_id),
        ]);
        let parent =
            TraceContextPropagator::new().extract_with_context(&Context::new(), &traced.context);
        let name =
            subject.map_or(traced.method.clone(), |subject| format!("{} {subject}", traced.method));
        let span = tracer
            .span_builder(name)
            .with_kind(SpanKind::Server)
            .with_start_time(system_time(call.started))
            .with_attributes(attributes);
        let mut span = span.start_with_context(tracer, &parent);
        if failure.is_some() {
            span.set_status(Status::error(""));
        }
        span.end_with_timestamp(system_time(call.ended));
    }

    pub(super) fn finish(self) {
        std::thread::scope(|both| {
            both.spawn(|| {
                self.traces.map(|(provider, _)| provider.shutdown_with_timeout(LAST_EXPORT))
            });
            self.metrics.map(|(provider, _)| provider.shutdown_with_timeout(LAST_EXPORT))
        });
    }
}

/// Many short-lived proxies push the same series, so each is an instance of its own.
fn resource() -> Resource {
    let given = Resource::builder().build();
    let is_unset = |attribute: &KeyValue| {
        given.get(&attribute.key).is_none_or(|value| value.as_str().starts_with("unknown_service"))
    };
    let defaults = [
        ("service.name", "ctxtax".to_owned()),
        ("service.version", env!("CARGO_PKG_VERSION").to_owned()),
        ("service.instance.id", ids::unguessable()),
    ];
    Resource::builder()
        .with_attributes(
            defaults.into_iter().map(|(key, value)| KeyValue::new(key, value)).filter(is_unset),
        )
        .build()
}

fn observe(metrics: &Metrics, series: &Series, observer: &dyn AsyncInstrument<u64>) {
    for family in metrics.gather().iter().filter(|family| family.name() == series.name) {
        for metric in family.get_metric() {
            let value = match family.get_field_type() {
                MetricType::COUNTER => metric.get_counter().get_value(),
                MetricType::GAUGE => metric.get_gauge().get_value(),
                _ => return,
            };
            let labels: Vec<_> = metric
                .get_label()
                .iter()
                .map(|label| KeyValue::new(label.name().to_owned(), label.value().to_owned()))
                .collect();
            observer.observe(value as u64, &labels);
        }
    }
}

fn system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(time.0.unsigned_abs())
}
