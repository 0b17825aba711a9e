//! A script's tool calls, and what the model is told of them and of the script's value.

use std::hash::BuildHasher;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::exchange::Exchange;
use super::script_pages::Pages;
use super::tool_call;
use super::tool_call::Via;
use super::waiting::{Conclusion, Question};
use crate::account::{Origin, Target};
use crate::mcp::protocol::{Era, Json, method};
use crate::mcp::results::{self, Parts};
use crate::plumbing::text::{self, counted};
use crate::proxy::filter::{Owner, Reply, Shaping, signs_of_more, spelled_out};
use crate::proxy::sandbox::{Ending, InnerCall, InnerOutcome, Run};
use crate::proxy::servers::bridge;
use crate::tools::surface::{Cut, Tool};

const CALLS_LISTED: usize = 25;
const MAX_ROUNDS: usize = 20;

/// What a script's calls share.
pub(super) struct InnerCalls {
    pub outer: Exchange,
    questions: mpsc::Sender<Question>,
    started: Mutex<Vec<StartedCall>>,
    received: Mutex<IndexMap<Target, Received>>,
    pages: Mutex<Pages>,
}

/// A call that was sent.
struct StartedCall {
    path: String,
    /// Their beginning.
    arguments: String,
    end: End,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum End {
    Unknown,
    Done,
    Failed,
}

/// The results that a script has had from one tool.
struct Received {
    bytes: u64,
    digests: Vec<u64>,
    cut: Option<Cut>,
    /// The images and the like of its last result that had any, which the script did not get.
    left_out: Option<LeftOut>,
}

struct LeftOut {
    /// Of that result's text.
    digest: u64,
    blocks: Vec<Json>,
}

impl End {
    fn words(self) -> &'static str {
        match self {
            Self::Unknown => "cancelled, and may have taken effect",
            Self::Done => "done",
            Self::Failed => "failed",
        }
    }
}

impl InnerCalls {
    pub(super) fn new(exchange: &Exchange, questions: mpsc::Sender<Question>) -> Self {
        let (started, received, pages) = Default::default();
        let outer = exchange.inner(method::CALL_TOOL, Json::EMPTY_OBJECT);
        Self { outer, questions, started, received, pages }
    }

    pub(super) async fn call(
        self: Arc<Self>,
        InnerCall { server, tool, arguments, is_raw }: InnerCall,
    ) -> InnerOutcome {
        let surface = self.outer.session.surface();
        let tool = match surface.find_for_script(&server, &tool) {
            Ok(tool) => tool,
            Err(mistake) => {
                let text = self.outer.session.with_outages(mistake);
                return InnerOutcome { ending: Ending::Failed, text };
            }
        };
        let path = surface.script_path(tool);
        let error =
            |ending, message: &str| InnerOutcome { ending, text: format!("{path}: {message}") };
        let arguments = match self.outer.checked_arguments(tool, Some(&arguments)).await {
            Ok(arguments) => arguments,
            Err(mistake) => return error(Ending::Refused, &mistake),
        };
        let place = {
            let mut started = self.started.lock();
            let arguments = text::clip(&arguments.compact(), 60);
            started.push(StartedCall { path: path.clone(), arguments, end: End::Unknown });
            started.len() - 1
        };
        let outcome = match self.run_rounds(tool, arguments.clone()).await {
            Ok(result) if results::is_error(&result) => {
                error(Ending::Failed, Parts::of(&result).input())
            }
            Ok(result) => {
                let parts = Arc::new(Parts::of(&result));
                let left_out = if is_raw { &[][..] } else { &parts.passing };
                self.note_result(surface.target_of(tool), tool, parts.input(), left_out);
                let signs = signs_of_more(&parts).await;
                self.pages.lock().add(&path, &arguments, signs);
                let (text, list) =
                    if is_raw { (result.as_text(), None) } else { (parts.input(), parts.list()) };
                InnerOutcome {
                    ending: Ending::Answered { tool: path, list },
                    text: text.to_owned(),
                }
            }
            Err(message) => error(Ending::Failed, &message),
        };
        let has_failed = matches!(outcome.ending, Ending::Failed);
        self.started.lock()[place].end = if has_failed { End::Failed } else { End::Done };
        outcome
    }

    fn note_result(&self, target: Target, tool: &Tool, text: &str, left_out: &[Json]) {
        let mut received = self.received.lock();
        let nothing =
            || Received { bytes: 0, digests: Vec::new(), cut: tool.cut.clone(), left_out: None };
        let received = received.entry(target).or_insert_with(nothing);
        received.bytes += text.len() as u64;
        received.digests.push(digest(text));
        if !left_out.is_empty() {
            received.left_out = Some(LeftOut { digest: digest(text), blocks: left_out.to_vec() });
        }
    }

    /// The other blocks of a result whose text is the script's answer.
    fn take_blocks_of(&self, answer: &str) -> Vec<Json> {
        let mut received = self.received.lock();
        let mut left_out = received.values_mut().map(|it| &mut it.left_out);
        let own = left_out.find_map(|it| it.take_if(|it| it.digest == digest(answer)));
        own.map(|it| it.blocks).unwrap_or_default()
    }

    /// A result that is returned as it is gets all of its tool's rule. Any other value gets the budget of
    /// the tool that gave the most, and is charged to all in proportion.
    fn sources_of(&self, answer: &str, usual_budget: Option<u64>) -> (Vec<Origin>, Shaping) {
        let (received, digest) = (self.received.lock(), digest(answer));
        // With filtering on, no rule means no limit. A skill has a budget even with filtering off.
        let unruled =
            usual_budget.filter(|_| !self.outer.session.surface().view.presentation.filter);
        let within = |budget: Option<u64>| Shaping::within(budget.or(unruled).unwrap_or(u64::MAX));
        if let Some((target, only)) = received.iter().find(|(_, it)| it.digests.contains(&digest)) {
            let shaping = only.cut.clone().map_or_else(|| within(None), Shaping::from);
            return (vec![Origin { target: target.clone(), weight: 1 }], shaping);
        }
        let largest = received.values().max_by_key(|it| it.bytes);
        let budget = largest.map_or(usual_budget, |it| it.cut.as_ref().map(|cut| cut.budget));
        let origins =
            received.iter().map(|(target, it)| Origin { target: target.clone(), weight: it.bytes });
        (origins.collect(), within(budget))
    }

    async fn run_rounds(&self, tool: &Tool, arguments: Json) -> Result<Json, String> {
        let first = Json::object([("name", Json::of(&tool.name)), ("arguments", arguments)]);
        let mut params = first.clone();
        for _ in 0..MAX_ROUNDS {
            let inner = self.outer.inner(method::CALL_TOOL, params);
            let sent = inner.params.clone().unwrap_or(Json::EMPTY_OBJECT);
            let result =
                tool_call::run(&inner, tool, sent, Via::Script { host: self.questions.clone() })
                    .await
                    .map_err(|error| error.message())?;
            if inner.session.era() == Era::Legacy || !bridge::is_interim(&result) {
                return Ok(result);
            }
            drop(inner);
            let state = result.get("requestState");
            let responses = Question::ask(&self.questions, result).await;
            let round = [("requestState", state), ("inputResponses", responses)];
            params = round.into_iter().fold(first.clone(), |params, (key, value)| match value {
                Some(value) => params.with(key, &value),
                None => params,
            });
        }
        Err(format!("it still needs input after {MAX_ROUNDS} rounds"))
    }

    pub(super) async fn conclude(
        &self,
        Run { outcome, trace }: Run,
        budget: Option<u64>,
    ) -> Conclusion {
        let is_error = outcome.is_err();
        let mut blocks = Vec::new();
        let console = results::take_media(trace.console.trim_end(), &mut blocks);
        let mut console = Some(console).filter(|console| !console.is_empty());
        let (answer, notes) = match outcome {
            Ok(output) => {
                let answer = output.answer.map(|it| results::take_media(&it, &mut blocks));
                let answer = answer.or_else(|| console.take());
                blocks.extend(answer.iter().flat_map(|answer| self.take_blocks_of(answer)));
                (spelled_out(answer), output.notes)
            }
            Err(failure) => (format!("{failure}\n{}", self.list_calls()), Vec::new()),
        };
        let Exchange { session, host_meter, .. } = &self.outer;
        let (origins, shaping) = self.sources_of(&answer, budget);
        let owner = Owner { caller: host_meter.caller(), origins };
        let reply = session.filters.cut_text(&owner, answer, &shaping).await;
        let mut reply = Reply { is_error: is_error || reply.is_error, ..reply };
        if let Some(console) = console {
            // After a flood, the beginning says enough.
            let console = if is_error { text::clip(&console, 2000) } else { console };
            let left =
                shaping.budget.saturating_sub(session.surface().view.tokenizer.count(&reply.text));
            let shown = session.filters.cut_text(&owner, console, &Shaping::within(left)).await;
            reply.notes.push(format!("Console:\n{}", shown.text));
        }
        reply.notes.extend(notes);
        if !is_error {
            reply.notes.splice(..0, self.pages.lock().notes());
            reply.notes.extend(self.remarks(trace.unsettled));
        }
        Conclusion {
            result: reply.replacing(&Json::EMPTY_OBJECT, &blocks),
            origins: if is_error { Vec::new() } else { owner.origins },
        }
    }

    /// What the value of a script that succeeded does not show.
    fn remarks(&self, unsettled: u64) -> impl Iterator<Item = String> {
        let failed = self.started.lock().iter().filter(|call| call.end == End::Failed).count();
        let unawaited = || {
            format!(
                "The script ended without awaiting {}. Any not listed here was never sent. {}",
                counted(unsettled, "call"),
                self.list_calls()
            )
        };
        let left_out = || {
            "A result had images or links. To see them, return it, or its tools.<server>.<tool>.raw(args).".to_owned()
        };
        let remarks = [
            (unsettled > 0).then(unawaited),
            (unsettled == 0 && failed > 0)
                .then(|| format!("{} failed.", counted(failed as u64, "call"))),
            self.received.lock().values().any(|it| it.left_out.is_some()).then(left_out),
        ];
        remarks.into_iter().flatten()
    }

    /// So that the model does not repeat what has had an effect.
    fn list_calls(&self) -> String {
        let started = self.started.lock();
        if started.is_empty() {
            return "No tool was called.".to_owned();
        }
        let (earlier, latest) = started.split_at(started.len().saturating_sub(CALLS_LISTED));
        let mut counts = IndexMap::new();
        for call in earlier {
            *counts.entry((&call.path, call.end)).or_insert(0) += 1;
        }
        let summed = counts.iter().map(|((path, end), count)| {
            format!("\n{path}, {}: {}", counted(*count, "call"), end.words())
        });
        let listed = latest
            .iter()
            .map(|call| format!("\n{}({}): {}", call.path, call.arguments, call.end.words()));
        format!("Calls that already ran:{}", summed.chain(listed).collect::<String>())
    }
}

/// The console trims what it prints.
fn digest(text: &str) -> u64 {
    foldhash::fast::FixedState::default().hash_one(text.trim())
}
