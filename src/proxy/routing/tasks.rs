//! Calls that run as tasks: listing them, and booking the result when the host fetches it.

use super::delivery::deliver;
use super::exchange::Exchange;
use super::relay::all_pages;
use super::waiting::StartedTask;
use crate::account::{CallKind, Route, Target};
use crate::mcp::protocol::{Json, Outcome};
use crate::proxy::filter::Shaping;
use crate::tools::surface::Tool;

pub(super) const LIST: &str = "tasks/list";
/// In 2025-11-25 this answers with the result. In the modern era, `tasks/get` has it inside.
pub(super) const RESULT: &str = "tasks/result";
pub(super) const GET: &str = "tasks/get";
pub(super) const UPDATE: &str = "tasks/update";
pub(super) const CANCEL: &str = "tasks/cancel";
/// A task's description is small, so a larger result is not searched for one.
const LONGEST_DESCRIPTION: usize = 64 << 10;

/// The id of the task, if this answer to a call is one.
pub(super) fn started_by(result: &Json) -> Option<String> {
    if result.byte_len() > LONGEST_DESCRIPTION || !result.mentions("\"taskId\"") {
        return None;
    }
    result.get("task").as_ref().unwrap_or(result).string("taskId")
}

pub(super) fn remember(exchange: &Exchange, id: String, tool: &Tool, shaping: Option<Shaping>) {
    let task = StartedTask {
        target: exchange.session.surface().target_of(tool),
        shaping,
        conversation: exchange.declared().conversation().cloned(),
        is_booked: false,
    };
    exchange.session.tasks.remember(id, task);
}

/// If `answer` carries a task's result, that is booked and cut like the result of any call.
pub(super) async fn deliver_result(exchange: &Exchange, server: usize, answer: Json) -> Outcome {
    let session = &exchange.session;
    let result = match exchange.method.as_str() {
        RESULT => Some(answer.clone()),
        GET => answer.get("result").filter(Json::is_object),
        _ => None,
    };
    let Some((id, result)) = exchange.fields.string("taskId").zip(result) else {
        return Ok(answer);
    };
    // An earlier proxy may have started it.
    let task = session.tasks.of(&id).unwrap_or_else(|| StartedTask {
        target: Target::new(session.servers[server].name(), CallKind::Tool, Target::UNLISTED),
        shaping: session.surface().view.default_cut().map(Into::into),
        conversation: None,
        is_booked: false,
    });
    session.tasks.remember(id.clone(), StartedTask { is_booked: true, ..task.clone() });
    let declared = exchange.declared().or_in(task.conversation);
    let mut metered = exchange
        .begin_metering_by(Route::TaskResult, task.target, None, declared)
        .await
        .of_task(&id);
    if task.is_booked {
        metered.discard();
    }
    match deliver(exchange, Ok(result.clone()), task.shaping, metered).await? {
        unchanged if unchanged == result => Ok(answer),
        cut if exchange.method == GET => Ok(answer.with("result", &cut)),
        cut => Ok(cut),
    }
}

/// The tasks of 2025-11-25, from every server that has them, on one page.
pub(super) async fn list(exchange: &Exchange) -> Outcome {
    let mut tasks = Vec::new();
    for (index, server) in exchange.session.servers.iter().enumerate() {
        if server.offers("tasks") {
            let pages = all_pages(exchange, index, None).await;
            tasks.extend(
                pages.iter().filter_map(|page| page.get("tasks")).flat_map(|it| it.elements()),
            );
        }
    }
    Ok(Json::object([("tasks", Json::array(&tasks))]))
}
