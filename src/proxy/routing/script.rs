//! `run_code` and a skill's JavaScript: a script, whose calls take the same route as a host's own.
//!
//! A modern host answers a question by repeating its request. So the script runs as a task that
//! can be parked meanwhile, and each inner call repeats itself as such a host would.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::exchange::Exchange;
use super::script_calls::InnerCalls;
use super::waiting::{Conclusion, Question, Script};
use crate::ledger::meter::MeteredCall;
use crate::mcp::protocol::{Era, Json, Members, Outcome};
use crate::plumbing::ids;
use crate::proxy::sandbox::{Job, Program};
use crate::tools::surface::{Answer, MetaTool};

pub(super) struct ScriptCode {
    pub code: String,
    pub args: Option<Json>,
    /// For its output.
    pub budget: Option<u64>,
}

pub(super) async fn run_code(exchange: &Exchange, arguments: &Members) -> Outcome {
    let target = MetaTool::RunCode.target();
    let metered = exchange.begin_metering(target, exchange.arguments()).await;
    let Some(code) = arguments.string("code").filter(|code| !code.trim().is_empty()) else {
        let outcome =
            exchange.own_result(Answer::error("run_code needs `code`, a string of JavaScript."));
        metered.finish(&outcome);
        return outcome;
    };
    let budget = exchange.session.surface().view.default_cut().map(|cut| cut.budget);
    run(exchange, ScriptCode { code, args: None, budget }, metered).await
}

pub(super) async fn run(exchange: &Exchange, source: ScriptCode, metered: MeteredCall) -> Outcome {
    let identity = ids::digest(format!("{} {:?}", source.code, source.args));
    let script = match exchange
        .fields
        .string("requestState")
        .filter(|_| exchange.session.era() == Era::Modern)
    {
        Some(state) => exchange.session.scripts.lock().resume(&state, &identity, Instant::now())?,
        None => Script::start(exchange, source),
    };
    script.follow(exchange, identity, metered).await
}

impl Script {
    fn start(exchange: &Exchange, ScriptCode { code, args, budget }: ScriptCode) -> Self {
        let (sender, questions) = mpsc::channel(1);
        let calls = Arc::new(InnerCalls::new(exchange, sender));
        let task = tokio::spawn(async move {
            let job = Job::on_text(Program::Script(code), args.as_ref().map_or("", Json::as_text));
            let Exchange { session, host_meter, .. } = &calls.outer;
            let call = |call| calls.clone().call(call);
            let run = session.filters.sandbox.run_with_tools(host_meter.caller(), job, call).await;
            calls.conclude(run, budget).await
        });
        Self { task: AbortOnDropHandle::new(task), questions, asked: None }
    }

    /// Waits for its end, or for its next question.
    async fn follow(
        mut self,
        exchange: &Exchange,
        identity: String,
        mut metered: MeteredCall,
    ) -> Outcome {
        if let Some(asked) = self.asked.take() {
            asked.send(exchange.fields.present("inputResponses").cloned()).ok();
        }
        tokio::select! {
            biased;
            concluded = &mut self.task => {
                let stopped = |_| Conclusion { result: Answer::error("The script was stopped."), origins: Vec::new() };
                let Conclusion { result, origins } = concluded.unwrap_or_else(stopped);
                let outcome = exchange.own_result(result);
                metered.answering_from(origins).finish(&outcome);
                outcome
            }
            Some(Question { interim, responses }) = self.questions.recv() => {
                metered.discard();
                self.asked = Some(responses);
                let state = exchange.session.replica.new_state();
                exchange.session.scripts.lock().park(state.clone(), identity, self, Instant::now())?;
                Ok(interim.with_string("requestState", &state))
            }
        }
    }
}
