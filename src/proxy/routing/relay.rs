//! Carrying one request to a server, and all that comes of it back to the host.

use std::time::Instant;

use futures_util::future::try_join_all;

use super::exchange::Exchange;
use super::waiting::Parked;
use crate::ledger::meter::MeteredCall;
use crate::mcp::protocol::{Era, Json, Outcome, RpcError, code, method};
use crate::plumbing::{ids, text};
use crate::proxy::servers::bridge::{self, Question, Rounds, Step};
use crate::proxy::servers::{CallEvent, Failure, Pages, PendingRequest, ServerRequest};
use crate::tools::catalog::ListKind;

/// The key of the one question in an interim result that the proxy makes.
const QUESTION_KEY: &str = "request";

pub(super) async fn relay_metered(
    exchange: &Exchange,
    server: usize,
    params: Option<Json>,
    metered: MeteredCall,
) -> Outcome {
    let outcome = relay(exchange, server, params).await;
    exchange.finish_metering(metered, &outcome);
    outcome
}

/// For reads only: tries servers until one has a result. Otherwise gives the first error.
pub(super) async fn relay_to_first(
    exchange: &Exchange,
    servers: impl IntoIterator<Item = usize>,
    params: Option<Json>,
) -> Option<(usize, Outcome)> {
    let mut first_error = None;
    for server in servers {
        match relay(exchange, server, params.clone()).await {
            Ok(result) => return Some((server, Ok(result))),
            error => first_error = first_error.or(Some((server, error))),
        }
    }
    first_error
}

pub(super) async fn relay(exchange: &Exchange, index: usize, params: Option<Json>) -> Outcome {
    let (session, server) = (&exchange.session, &exchange.session.servers[index]);
    tracing::debug!("{}: sent to server {:?}", exchange.label(), server.name());
    let _admission = server
        .admit(params.as_ref().map_or(0, Json::byte_len))
        .map_err(|failure| server.error(failure))?;
    let start = async |params: Option<Json>| {
        server
            .call(&exchange.method, params, &exchange.caller)
            .await
            .map_err(|failure| server.error(failure))
    };
    // Only a modern host's requests can be retries, so others are spared the parsing.
    let fields = params
        .as_ref()
        .filter(|_| session.era() == Era::Modern)
        .map(Json::members)
        .unwrap_or_default();
    let identity = || {
        format!("{index} {} {:?}", exchange.method, ["name", "uri"].map(|key| fields.string(key)))
    };
    let mut call = match take_parked(exchange, index, fields.present("requestState"), identity)? {
        Some(Parked { call, question }) => {
            match fields.get("inputResponses").and_then(|answers| answers.get(QUESTION_KEY)) {
                Some(answer) => {
                    call.set_parked(false);
                    question.answer(Ok(answer));
                    call
                }
                None => return park(exchange, identity(), call, question),
            }
        }
        None => start(params.clone()).await?,
    };
    let (mut rounds, mut sent, mut may_resend) = (Rounds::default(), params.clone(), true);
    let outcome = loop {
        let eras = (session.era(), call.revision().era());
        match call.next().await {
            CallEvent::Notification(notification) => exchange.notify(notification).await,
            CallEvent::Request(request) if eras.0 == Era::Legacy => {
                session.put_to_host(request, Some(&exchange.out)).await
            }
            CallEvent::Request(request) if allows_rounds(&exchange.method, &request.method) => {
                return park(exchange, identity(), call, request);
            }
            CallEvent::Request(_) => {}
            // In these two cases the server refused the request without running it.
            CallEvent::Done(Err(Failure::SessionExpired)) if std::mem::take(&mut may_resend) => {
                call = start(sent.clone()).await?
            }
            CallEvent::Done(Ok(Err(error)))
                if error.code() == Some(code::HEADER_MISMATCH)
                    && eras.1 == Era::Modern
                    && std::mem::take(&mut may_resend) =>
            {
                Box::pin(server.refresh(ListKind::Tools)).await.ok();
                call = start(sent.clone()).await?;
            }
            CallEvent::Done(Err(failure)) => return Err(server.error(failure)),
            CallEvent::Done(Ok(Ok(result))) if eras == (Era::Legacy, Era::Modern) => match rounds
                .handle_result(result, ids::unguessable)?
            {
                Step::Finished(result) => break Ok(result),
                Step::Ask(questions) => {
                    drop(call);
                    sent = Some(
                        rounds.retry_params(params.as_ref(), &ask_all(exchange, questions).await?),
                    );
                    call = start(sent.clone()).await?;
                }
            },
            CallEvent::Done(Ok(Err(error))) if eras == (Era::Modern, Era::Legacy) => {
                match bridge::url_elicitations(&error) {
                    Some(interim) if allows_rounds(&exchange.method, method::ELICIT) => {
                        return Ok(interim);
                    }
                    _ => break Err(error),
                }
            }
            CallEvent::Done(Ok(outcome)) => break outcome,
        }
    };
    if let (Ok(result), None) = (&outcome, session.only_server()) {
        session.owners.learn_from(result, index);
    }
    let revision = call.revision();
    *exchange.answered.lock() = Some(call);
    server.settled().await;
    bridge::for_host(&exchange.method, outcome, revision, session.profile.revision, || {
        session.server_info()
    })
}

fn allows_rounds(request: &str, question: &str) -> bool {
    matches!(request, method::CALL_TOOL | method::GET_PROMPT | method::READ_RESOURCE)
        && matches!(question, method::ELICIT | method::SAMPLE | method::LIST_ROOTS)
}

/// A host's refusal has no place in `inputResponses`, so it fails the call.
async fn ask_all(
    exchange: &Exchange,
    questions: Vec<Question>,
) -> Result<Vec<(String, Json)>, RpcError> {
    let session = &exchange.session;
    let ask = async |question: Question| {
        if !session.profile.can_answer(&question.method) {
            return Err(RpcError::internal(format_args!(
                "ctxtax: the server needs {:.50}, which this host has not declared",
                question.method
            )));
        }
        let answer = session
            .questions
            .ask(&exchange.out, &question.method, question.params)
            .await
            .answer()
            .await;
        answer.map(|answer| (question.key, answer))
    };
    try_join_all(questions.into_iter().map(ask)).await
}

/// `identity` is what a retry has to repeat for its state to fit.
fn park(
    exchange: &Exchange,
    identity: String,
    call: PendingRequest,
    question: ServerRequest,
) -> Outcome {
    let state = exchange.session.replica.new_state();
    let interim = bridge::input_required(
        [(QUESTION_KEY, question.method.as_str(), question.params.clone())],
        Some(&state),
    );
    call.set_parked(true);
    exchange.session.parking.lock().park(
        state,
        identity,
        Parked { call, question },
        Instant::now(),
    )?;
    Ok(interim)
}

/// State for a modern server is that server's own, and passes untouched.
fn take_parked(
    exchange: &Exchange,
    server: usize,
    state: Option<&Json>,
    identity: impl Fn() -> String,
) -> Result<Option<Parked>, RpcError> {
    let session = &exchange.session;
    let is_ours = || {
        session.servers[server].catalog().is_some_and(|catalog| catalog.identity.era == Era::Legacy)
    };
    let resume = |state: &Json| {
        session.parking.lock().resume(
            &state.as_string().unwrap_or_default(),
            &identity(),
            Instant::now(),
        )
    };
    state.filter(|_| is_ours()).map(resume).transpose()
}

/// Every page of one server's answer, for a list that is merged. What is left out is logged.
pub(super) async fn all_pages(
    exchange: &Exchange,
    index: usize,
    params: Option<Json>,
) -> Vec<Json> {
    let server = &exchange.session.servers[index];
    let (mut pages, mut next) = (Pages::new(&exchange.method, server.limits()), params.clone());
    let problem = loop {
        match relay(exchange, index, next).await.map(|page| pages.add(page)) {
            Ok(Some(cursor)) => {
                next = Some(params.clone().unwrap_or(Json::EMPTY_OBJECT).with("cursor", &cursor));
            }
            Ok(None) => break pages.cut_short,
            Err(error) => break Some(format!("{} failed: {}", exchange.method, error.message())),
        }
    };
    if let Some(problem) = problem {
        tracing::warn!("server {:?}: {}", server.name(), text::printable(&problem));
    }
    pages.pages
}
