//! [`SpanTree`]: which of an export's spans are requests to a model, and whose they are.
//!
//! An agent's span repeats the usage of those below it, and a framework and the SDK beneath it may each have a
//! span for one request.

use std::collections::HashMap;

use super::otlp::Record;
use crate::settings::config::Affiliation;

pub(super) const REPLY_ID: &str = "gen_ai.response.id";
pub(super) const INPUT: [&str; 2] = ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"];
pub(super) const OUTPUT: [&str; 2] =
    ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"];

/// Libraries have many names for an operation, so these are parts of names.
const OF_REQUESTS: [&str; 5] = ["chat", "completion", "generate_content", "response", "embedding"];
const OF_AGENTS: [&str; 4] = ["agent", "workflow", "chain", "task"];

#[derive(Default)]
pub(super) struct SpanTree {
    /// By their spans' ids.
    requests: HashMap<String, Request>,
    /// For a span that has requests right below it, the span of one.
    children: HashMap<String, String>,
    /// By trace. A service may name its user in only some spans.
    owners: HashMap<String, Affiliation>,
}

struct Request {
    parent: String,
    reply_id: Option<String>,
    input: u64,
    output: Option<u64>,
}

impl SpanTree {
    pub(super) fn add(&mut self, span: &Record) {
        let whose = span.whose();
        if whose.user.is_some() {
            self.owners.entry(span.id("traceId")).or_insert(whose);
        }
        if let Some(input) = span.number(&INPUT).filter(|_| may_be_request(span)) {
            let (id, parent) = (place(span, "spanId"), place(span, "parentSpanId"));
            self.children.extend((parent != id).then(|| (parent.clone(), id.clone())));
            self.requests.insert(
                id,
                Request {
                    parent,
                    reply_id: span.text(&[REPLY_ID]),
                    input,
                    output: span.number(&OUTPUT),
                },
            );
        }
    }

    pub(super) fn whose(&self, span: &Record) -> Affiliation {
        let own = span.whose();
        match self.owners.get(&span.id("traceId")) {
            Some(of_trace) if own.user.is_none() => own.or(of_trace),
            _ => own,
        }
    }

    /// `None` if the span is no request. A span and its parent that tell of one get the reply's id, or else the parent's.
    pub(super) fn request_id(&self, span: &Record) -> Option<String> {
        let id = place(span, "spanId");
        let own = self.requests.get(&id)?;
        let twin = |id: &String| {
            self.requests.get(id).filter(|it| (it.input, it.output) == (own.input, own.output))
        };
        let child = match self.children.get(&id) {
            Some(child) => Some(twin(child)?),
            None => None,
        };
        let parent = twin(&own.parent);
        let reply_id = [Some(own), parent, child].into_iter().find_map(|it| it?.reply_id.clone());
        Some(reply_id.unwrap_or(if parent.is_some() { own.parent.clone() } else { id }))
    }
}

/// The spans below one may be in another export, so its own words have to rule an agent's out.
fn may_be_request(span: &Record) -> bool {
    let has =
        |name: &str, parts: &[&str]| parts.iter().any(|part| name.to_lowercase().contains(part));
    let is_of_client = span
        .fields
        .get("kind")
        .is_some_and(|it| ["3", "\"SPAN_KIND_CLIENT\""].contains(&it.as_text()));
    match span.text(&["gen_ai.operation.name"]) {
        Some(operation) => {
            !has(&operation, &OF_AGENTS) && (has(&operation, &OF_REQUESTS) || is_of_client)
        }
        None => !has(&span.fields.string("name").unwrap_or_default(), &OF_AGENTS),
    }
}

/// A span's id is its own only within its trace.
fn place(span: &Record, field: &str) -> String {
    span.id("traceId") + &span.id(field)
}
