//! A server may answer a script's call with a task. The script is given that task's result.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::exchange::Exchange;
use super::relay::relay;
use super::tasks;
use super::waiting::Question;
use crate::mcp::protocol::{Era, Json, Outcome, RpcError};

const USUAL_PAUSE: Duration = Duration::from_millis(500);
const PAUSES: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(20)..=Duration::from_secs(10);

/// Cancels its task if the script ends first.
struct Running {
    server: usize,
    cancellation: Option<Exchange>,
}

impl Question {
    pub(super) async fn ask(host: &mpsc::Sender<Self>, interim: Json) -> Option<Json> {
        let (responses, answered) = oneshot::channel();
        host.send(Self { interim, responses }).await.ok();
        answered.await.ok().flatten()
    }
}

/// `result` itself, unless it describes a task.
pub(super) async fn finished(
    exchange: &Exchange,
    server: usize,
    result: Json,
    host: &mpsc::Sender<Question>,
) -> Outcome {
    let Some(id) = tasks::started_by(&result)
        .filter(|_| result.get("content").is_none_or(|it| it.elements().is_empty()))
    else {
        return Ok(result);
    };
    // Held any longer, this answer would hold up the server's next.
    drop(exchange.answered.lock().take());
    let about = Json::object([("taskId", Json::of(&id))]);
    let request = async |method: &str, params: Json| {
        let inner = exchange.inner(method, params);
        relay(&inner, server, inner.params.clone()).await
    };
    let mut running =
        Running { server, cancellation: Some(exchange.inner(tasks::CANCEL, about.clone())) };
    let (mut state, mut answered) = (result, Vec::new());
    let outcome = loop {
        if exchange.session.era() == Era::Legacy {
            break request(tasks::RESULT, about).await;
        }
        if let Some(outcome) = outcome_of(&state) {
            break outcome;
        }
        // A server may list a question again before it has taken in the answer.
        let questions = state.get("inputRequests").unwrap_or(Json::EMPTY_OBJECT);
        let questions = questions.without(&Vec::from_iter(answered.iter().map(String::as_str)));
        if questions.members().is_empty() {
            let pause = state
                .get("pollIntervalMs")
                .and_then(|it| it.decode())
                .map_or(USUAL_PAUSE, Duration::from_millis);
            tokio::time::sleep(pause.clamp(*PAUSES.start(), *PAUSES.end())).await;
        } else {
            answered.extend(questions.members().iter().map(|(key, _)| key.to_owned()));
            let interim = Json::object([
                ("resultType", Json::of("input_required")),
                ("inputRequests", questions),
            ]);
            let responses = Question::ask(host, interim).await.unwrap_or(Json::EMPTY_OBJECT);
            request(tasks::UPDATE, about.with("inputResponses", &responses)).await?;
        }
        state = request(tasks::GET, about.clone()).await?;
    };
    running.cancellation = None;
    outcome
}

/// `None` while the task runs.
fn outcome_of(state: &Json) -> Option<Outcome> {
    let status = state.string("status")?;
    if status == "completed" {
        // The answer to the call itself has the status alone.
        let is_first_answer = state.string("resultType").as_deref() == Some("task");
        let missing = || RpcError::internal("its task was completed without a result");
        let result = state.get("result").ok_or_else(missing);
        return (result.is_ok() || !is_first_answer).then_some(result);
    }
    let reason = state.at(&["error", "message"]).and_then(|it| it.as_string());
    let reason = reason.or(state.string("statusMessage")).map(|it| format!(": {it}"));
    let ended = RpcError::internal(format_args!(
        "its task ended as {status}{}",
        reason.unwrap_or_default()
    ));
    ["failed", "cancelled"].contains(&status.as_str()).then_some(Err(ended))
}

impl Drop for Running {
    fn drop(&mut self) {
        if let (server, Some(request)) = (self.server, self.cancellation.take()) {
            tokio::spawn(async move { relay(&request, server, request.params.clone()).await.ok() });
        }
    }
}
