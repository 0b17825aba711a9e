//! OTLP's export requests and their answers. Protobuf is read by way of its JSON form, so there is one reader.

use std::collections::HashMap;

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::logs::v1 as logs;
use opentelemetry_proto::tonic::collector::trace::v1 as trace;
use prost::Message;
use serde_json::json;

use super::report::{of_micros, time_of, unquoted};
use crate::mcp::protocol::{Json, Members};
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;

/// A structured attribute is followed so deep.
const DEEPEST: usize = 64;

#[derive(Clone, Copy)]
pub enum Signal {
    Logs,
    Traces,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// `google.rpc.Status`, which is the body of a refusal.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

/// A log record or a span.
pub(super) struct Record<'a> {
    pub fields: Members,
    /// The name of the library that made it.
    pub scope: &'a str,
    attributes: Attributes,
    resource: &'a Attributes,
}

type Attributes = HashMap<String, Json>;

impl Encoding {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    pub fn refusal(self, reason: &str) -> Vec<u8> {
        match self {
            Self::Protobuf => Status { message: reason.to_owned() }.encode_to_vec(),
            Self::Json => json!({"message": reason}).to_string().into_bytes(),
        }
    }
}

impl Signal {
    /// The keys of the lists of resources, of scopes and of records.
    fn keys(self) -> [&'static str; 3] {
        match self {
            Self::Logs => ["resourceLogs", "scopeLogs", "logRecords"],
            Self::Traces => ["resourceSpans", "scopeSpans", "spans"],
        }
    }

    /// `None` if the body is no export request.
    pub fn decode(self, body: Bytes, encoding: Encoding) -> Option<Members> {
        let json = match (encoding, self) {
            (Encoding::Json, _) => Json::parse(body).ok().filter(Json::is_object)?,
            (_, Self::Logs) => Json::of(&logs::ExportLogsServiceRequest::decode(body).ok()?),
            (_, Self::Traces) => Json::of(&trace::ExportTraceServiceRequest::decode(body).ok()?),
        };
        // An empty export has no list at all. One of another signal must not be acknowledged.
        Some(json.members()).filter(|it| {
            it.get(self.keys()[0]).map_or(!is_request(it), |list| list.is_array() || list.is_null())
        })
    }

    /// The answer to a request of which all but so many records were booked.
    pub fn acceptance(self, encoding: Encoding, rejected: u64, reason: &str) -> Vec<u8> {
        let (count, error_message) = (rejected.cast_signed(), reason.to_owned());
        let partly = |key: &str| {
            json!({"partialSuccess": {key: rejected.to_string(), "errorMessage": reason}})
                .to_string()
                .into_bytes()
        };
        match (encoding, self) {
            (Encoding::Protobuf, _) if rejected == 0 => Vec::new(),
            (Encoding::Json, _) if rejected == 0 => b"{}".to_vec(),
            (Encoding::Json, Self::Logs) => partly("rejectedLogRecords"),
            (Encoding::Json, Self::Traces) => partly("rejectedSpans"),
            (_, Self::Logs) => {
                let partial_success = Some(logs::ExportLogsPartialSuccess {
                    rejected_log_records: count,
                    error_message,
                });
                logs::ExportLogsServiceResponse { partial_success }.encode_to_vec()
            }
            (_, Self::Traces) => {
                let partial_success =
                    Some(trace::ExportTracePartialSuccess { rejected_spans: count, error_message });
                trace::ExportTraceServiceResponse { partial_success }.encode_to_vec()
            }
        }
    }

    pub(super) fn each_record(self, request: &Members, mut take: impl FnMut(&Record)) {
        let [resources, scopes, records] = self.keys();
        let list = |parent: &Members, key| parent.get(key).map(Json::elements).unwrap_or_default();
        for of_resource in list(request, resources).iter().map(Json::members) {
            let resource = attributes(
                of_resource.get("resource").and_then(|it| it.get("attributes")).as_ref(),
            );
            for of_scope in list(&of_resource, scopes).iter().map(Json::members) {
                let scope =
                    of_scope.get("scope").and_then(|it| it.string("name")).unwrap_or_default();
                for fields in list(&of_scope, records).iter().map(Json::members) {
                    take(&Record {
                        attributes: attributes(fields.get("attributes")),
                        fields,
                        scope: &scope,
                        resource: &resource,
                    });
                }
            }
        }
    }
}

/// A collector's file may have metrics among the logs and the traces.
pub(super) fn is_request(row: &Members) -> bool {
    ["resourceLogs", "resourceSpans", "resourceMetrics"].iter().any(|key| row.get(key).is_some())
}

fn attributes(list: Option<&Json>) -> Attributes {
    let entry = |it: Members| Some((it.string("key")?, it.get("value")?.clone()));
    list.iter().flat_map(|all| all.elements()).filter_map(|it| entry(it.members())).collect()
}

/// What an `AnyValue` holds.
fn plain(value: &Json, depth: usize) -> Json {
    let members = value.members();
    let Some((kind, inner)) =
        members.iter().find(|(_, it)| !it.is_null()).filter(|_| depth < DEEPEST)
    else {
        return Json::NULL;
    };
    let values = || inner.get("values").map(|it| it.elements()).unwrap_or_default();
    match kind {
        "intValue" => unquoted(inner),
        "arrayValue" => {
            Json::array(&Vec::from_iter(values().iter().map(|it| plain(it, depth + 1))))
        }
        "kvlistValue" => {
            let entry = |it: &Json| Some((it.string("key")?, plain(&it.get("value")?, depth + 1)));
            let entries = Vec::from_iter(values().iter().filter_map(entry));
            Json::object(entries.iter().map(|(key, value)| (key.as_str(), value.clone())))
        }
        _ => inner.clone(),
    }
}

impl Record<'_> {
    /// The first of these attributes that the record or its resource has.
    fn value(&self, keys: &[&str]) -> Option<Json> {
        let all = keys
            .iter()
            .filter_map(|key| self.attributes.get(*key).or_else(|| self.resource.get(*key)));
        all.map(|it| plain(it, 0)).find(|it| !it.is_null() && it.as_bytes() != b"\"\"")
    }

    pub(super) fn text(&self, keys: &[&str]) -> Option<String> {
        self.value(keys).map(|it| it.as_string().unwrap_or_else(|| it.as_text().to_owned()))
    }

    /// Hosts send many numbers as strings.
    pub(super) fn number(&self, keys: &[&str]) -> Option<u64> {
        let number: f64 = self.text(keys)?.parse().ok()?;
        (number >= 0.0).then_some((number as u64).min(1 << 40))
    }

    pub(super) fn is(&self, key: &str, text: &str) -> bool {
        self.text(&[key]).as_deref() == Some(text)
    }

    pub(super) fn json(&self, key: &str) -> Option<Json> {
        self.value(&[key]).as_ref().map(unquoted)
    }

    /// Of a trace or a span.
    pub(super) fn id(&self, field: &str) -> String {
        self.fields.string(field).unwrap_or_default().to_ascii_lowercase()
    }

    pub(super) fn time(&self, field: &str) -> Option<Timestamp> {
        of_micros((unquoted(self.fields.get(field)?).decode::<u64>()? / 1000) as f64)
    }

    /// Of a log record.
    pub(super) fn happened(&self) -> Option<Timestamp> {
        let told = self.value(&["event.timestamp"]).as_ref().and_then(time_of);
        told.or_else(|| self.time("timeUnixNano")).or_else(|| self.time("observedTimeUnixNano"))
    }

    pub(super) fn whose(&self) -> Affiliation {
        Affiliation {
            user: self.text(&[
                "user.email",
                "enduser.id",
                "user.name",
                "user.account_uuid",
                "user.account_id",
                "user.id",
            ]),
            team: self.text(&["team", "team.name", "team.id", "department"]),
            project: self.text(&["project", "project.name"]),
            ..Affiliation::default()
        }
    }
}
