//! Asking the user before a call runs: for `confirm_tools`, and where the host has not asked as it used to.

use std::time::Instant;

use serde_json::json;

use super::exchange::Exchange;
use super::relay::relay;
use super::waiting::Approval;
use crate::mcp::protocol::{Era, Json, Outcome, RpcError, method};
use crate::plumbing::{ids, text};
use crate::proxy::servers::bridge;
use crate::tools::surface::{Answer, Exposure, Tool};

const QUESTION_KEY: &str = "ctxtax/confirm";
const VALUE_SHOWN: usize = 1000;
const ROUND_KEYS: [&str; 2] = ["requestState", "inputResponses"];

enum NextStep {
    Run(Json),
    Answer(Json),
}

pub(super) async fn relay_approved(exchange: &Exchange, tool: &Tool, params: Json) -> Outcome {
    let arguments = params.get("arguments").unwrap_or(Json::EMPTY_OBJECT);
    // An approval holds for these very arguments, so the server must not read others.
    let params = params.with("arguments", &arguments);
    let call = ids::digest(format!("{} {}", tool.served_name, arguments.compact()));
    let remember = |approval| {
        let state = exchange.session.replica.new_state();
        exchange
            .session
            .approvals
            .lock()
            .park(state.clone(), call.clone(), approval, Instant::now())
            .map(|()| state)
    };
    let verdict = match (exchange.session.era(), params.string("requestState")) {
        _ if !can_ask(exchange) => {
            let surface = exchange.session.surface();
            let host_would_ask = !tool.needs_confirmation
                && tool.exposure == Exposure::Listed
                && !surface.is_laxer(None, tool);
            let way = match host_would_ask {
                true => "so call it directly, as it stands in your tool list",
                false => "and this host cannot ask for it",
            };
            refusal(tool, &format!("needs the user's confirmation, {way}"))
        }
        (Era::Legacy, _) => {
            let asked = exchange
                .session
                .questions
                .ask(&exchange.out, method::ELICIT, Some(question(tool, &arguments)))
                .await;
            judge(tool, asked.answer().await.ok(), params)
        }
        (Era::Modern, None) => {
            let asking = [(QUESTION_KEY, method::ELICIT, Some(question(tool, &arguments)))];
            return Ok(bridge::input_required(asking, Some(&remember(Approval::Asked)?)));
        }
        (Era::Modern, Some(state)) => {
            match exchange.session.approvals.lock().resume(&state, &call, Instant::now())? {
                Approval::Asked => judge(
                    tool,
                    params.at(&["inputResponses", QUESTION_KEY]),
                    params.without(&ROUND_KEYS),
                ),
                Approval::Granted(Some(own)) => NextStep::Run(params.with("requestState", &own)),
                Approval::Granted(None) => NextStep::Run(params.without(&["requestState"])),
            }
        }
    };
    // The config may have been reloaded while the user was deciding.
    let is_still_enabled = exchange.session.surface().tool(&tool.served_name).is_some();
    match if is_still_enabled { verdict } else { refusal(tool, "has been disabled") } {
        NextStep::Answer(refusal) => exchange.own_result(refusal),
        NextStep::Run(params) => {
            let result = relay(exchange, tool.server, Some(params)).await?;
            if !bridge::is_interim(&result) {
                return Ok(result);
            }
            Ok::<_, RpcError>(result.with_string(
                "requestState",
                &remember(Approval::Granted(result.get("requestState")))?,
            ))
        }
    }
}

/// An empty capability means forms; one that names only `url` does not.
fn can_ask(exchange: &Exchange) -> bool {
    let capability =
        exchange.session.profile.capabilities.get("elicitation").filter(Json::is_object);
    capability.is_some_and(|modes| modes.get("form").is_some() || modes.get("url").is_none())
}

fn question(tool: &Tool, arguments: &Json) -> Json {
    // Each value is shortened by itself, so that a long one cannot hide the next.
    let line = |(name, value): (&str, &Json)| {
        format!(
            "\n{}",
            text::printable(&format!("{name}: {}", text::clip(&value.compact(), VALUE_SHOWN)))
        )
    };
    let shown: String = arguments.members().iter().map(line).collect();
    let message =
        format!("Allow {} to run with these arguments?{shown}", text::printable(&tool.served_name));
    json!({"message": message, "requestedSchema": {"type": "object", "properties": {}}}).into()
}

fn judge(tool: &Tool, answer: Option<Json>, params: Json) -> NextStep {
    match answer.and_then(|answer| answer.string("action")).as_deref() {
        Some("accept") => NextStep::Run(params),
        _ => refusal(tool, "was not confirmed by the user"),
    }
}

fn refusal(tool: &Tool, reason: &str) -> NextStep {
    NextStep::Answer(Answer::error(&format!("{} did not run: it {reason}.", tool.served_name)))
}
