//! Keeping bulky results out of the context: holding them, and running code over them.
//!
//! Nothing is cut before the whole has been stored, and every cut result names its handle.

mod landmarks;
mod page;
mod preview;
mod query;
mod shaping;
mod wording;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use page::Page;
pub use shaping::{Shaping, WHOLE_CEILING, Wish};
pub use wording::spelled_out;

use crate::account::{Key, Origin};
use crate::ledger::metrics::Metrics;
use crate::mcp::protocol::{Json, meta};
use crate::mcp::results::{self, Parts, SignOfMore, text_block};
use crate::model::tokens::Tokenizer;
use crate::plumbing::{ids, text};
use crate::proxy::held::{HeldResult, HeldStore};
use crate::proxy::sandbox::{Author, Checker, Job, Output, Program, Sandbox};
use crate::settings::config::{ResultRule, SandboxLimits, ServerConfig};

const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
const CONSOLE_SHOWN: usize = 500;

pub struct Filters {
    store: Arc<HeldStore>,
    pub sandbox: Sandbox,
    pub checker: Checker,
    tokenizer: Tokenizer,
    metrics: Arc<Metrics>,
    has_warned: AtomicBool,
}

/// Who may query a result once it is held, and which tools pay for the answers.
#[derive(Clone)]
pub struct Owner {
    pub caller: Key,
    pub origins: Vec<Origin>,
}

/// What takes the place of a result's text.
#[derive(Default)]
pub struct Reply {
    /// The first text block.
    pub text: String,
    /// The second, if there are any.
    pub notes: Vec<String>,
    pub handle: Option<String>,
    pub is_error: bool,
}

impl Filters {
    pub fn new(
        store: HeldStore,
        limits: SandboxLimits,
        tokenizer: Tokenizer,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            store: Arc::new(store),
            sandbox: Sandbox::new(limits, metrics.clone()),
            checker: Checker::default(),
            tokenizer,
            metrics,
            has_warned: AtomicBool::new(false),
        }
    }

    /// Warns of a standing filter that cannot be compiled, before it costs a call.
    pub async fn check(&self, servers: &[Arc<ServerConfig>]) {
        for server in servers {
            for (tool, rule) in &server.tools.results {
                let ResultRule::Cut { filter: Some(filter), .. } = rule else { continue };
                let job =
                    Job { author: Author::Config, ..Job::on_text(filter.clone().into(), "null") };
                let failure = self
                    .sandbox
                    .run(Key::default(), job)
                    .await
                    .outcome
                    .err()
                    .map(|it| it.to_string());
                let openings = ["jq: syntax", "jq: undefined", "SyntaxError"];
                if let Some(mistake) =
                    failure.filter(|it| openings.iter().any(|opening| it.starts_with(opening)))
                {
                    tracing::warn!(
                        "server {:?}: mend the filter of {tool:?}: {}",
                        server.name,
                        text::printable(&mistake)
                    );
                }
            }
        }
    }

    /// Removes expired results, now and from time to time, also when nothing new is held.
    pub async fn keep_sweeping(&self) {
        loop {
            self.sweep().await;
            tokio::time::sleep(
                self.store.settings.keep_for.0.clamp(Duration::from_secs(1), SWEEP_INTERVAL),
            )
            .await;
        }
    }

    async fn sweep(&self) {
        let store = self.store.clone();
        if let Err(error) = blocking(move || store.sweep()).await {
            tracing::debug!("cannot remove expired results: {error}");
        }
    }

    /// What the host gets instead of `result`, if that is not to pass as it is.
    pub async fn cut(&self, owner: &Owner, result: &Json, shaping: &Shaping) -> Option<Json> {
        // No token is shorter than a byte.
        let is_small = result.byte_len() as u64 <= shaping.limit();
        if (is_small && shaping.wish.program.is_none()) || results::is_error(result) {
            return None;
        }
        let whole = result.clone();
        let parts = Arc::new(if is_small {
            Parts::of(&whole)
        } else {
            blocking(move || Parts::of(&whole)).await
        });
        if parts.input().is_empty() {
            return None;
        }
        let mut reply = self.shape(owner, result, &parts, shaping).await?;
        reply.tell_of_more(&parts).await;
        Some(reply.replacing(result, &parts.passing))
    }

    /// As [`Self::cut`], for a text of the proxy's own making.
    pub async fn cut_text(&self, owner: &Owner, text: String, shaping: &Shaping) -> Reply {
        let reply = Reply::of(text);
        if reply.text.len() as u64 <= shaping.limit() && shaping.wish.program.is_none() {
            return reply;
        }
        let result = reply.to_result();
        Box::pin(self.shape(owner, &result, &Arc::new(Parts::of(&result)), shaping))
            .await
            .unwrap_or(reply)
    }

    async fn shape(
        &self,
        owner: &Owner,
        result: &Json,
        parts: &Arc<Parts>,
        shaping: &Shaping,
    ) -> Option<Reply> {
        let handle = new_handle();
        let Some(program) = &shaping.wish.program else {
            let reply = blocking({
                let (parts, handle, shaping) = (parts.clone(), handle.clone(), shaping.clone());
                let tokenizer = self.tokenizer;
                move || wording::in_place_of(&parts, handle, &shaping, tokenizer)
            });
            let reply = reply.await?;
            self.hold(&handle, owner, result, shaping.budget).await?;
            return Some(reply);
        };
        let storing = self.hold(&handle, owner, result, shaping.budget);
        let filtering = self.evaluate(owner, parts, program, shaping, &handle);
        let (stored, mut reply) = tokio::join!(storing, filtering);
        stored?;
        if !reply.notes.iter().any(|note| note.contains(&handle)) {
            reply.notes.push(wording::whole_is_held(&handle, reply.is_error));
        }
        reply.handle.get_or_insert(handle);
        Some(reply)
    }

    async fn hold(&self, handle: &str, owner: &Owner, result: &Json, budget: u64) -> Option<()> {
        let (store, handle, result) = (self.store.clone(), handle.to_owned(), result.clone());
        let Owner { caller, origins } = owner.clone();
        let outcome = blocking(move || {
            let result =
                result.with(meta::KEY, &Json::object([(meta::ORIGINS, Json::of(&origins))]));
            store.put(&handle, caller, &HeldResult { result, budget })
        });
        let outcome = outcome.await;
        let label = if outcome.is_ok() { "stored" } else { "failed" };
        self.metrics.held_results.with_label_values(&[label]).inc();
        let had_warned = self.has_warned.swap(outcome.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (&outcome, had_warned) {
            let place = self.store.place().map(ToString::to_string).unwrap_or_default();
            tracing::warn!("delivering a result whole, as it cannot be held in {place}: {error}");
        }
        outcome.ok()
    }

    /// `handle` is that of `parts`.
    async fn evaluate(
        &self,
        owner: &Owner,
        parts: &Arc<Parts>,
        program: &Program,
        shaping: &Shaping,
        handle: &str,
    ) -> Reply {
        let job = Job {
            program: program.clone(),
            author: shaping.author,
            input: parts.input(),
            structured: parts.structured.as_ref(),
            list: parts.list(),
        };
        let run = self.sandbox.run(owner.caller, job).await;
        let (parts, tokenizer, budget) = (parts.clone(), self.tokenizer, shaping.budget);
        let Output { answer, notes, extent } = match run.outcome {
            Ok(output) => output,
            Err(failure) => {
                let text = blocking(move || wording::failure(&failure, &parts, budget, tokenizer));
                return Reply { is_error: true, ..Reply::of(text.await) };
            }
        };
        let mut console = Some(run.trace.console).filter(|console| !console.is_empty());
        let mut reply = match (extent, program.clone()) {
            (Some(extent), program) => {
                let page =
                    Page { handle: handle.to_owned(), extent, limit: shaping.limit(), tokenizer };
                blocking(move || match program {
                    Program::Grep(grep) => page.of_matches(answer.as_deref(), &grep),
                    _ => page.of_lines(&answer.unwrap_or_default()),
                })
                .await
            }
            (None, _) => {
                let answer = answer.or_else(|| Some(console.take()?.trim_end().to_owned()));
                let wish = Wish { program: None, ..shaping.wish };
                self.cut_text(owner, spelled_out(answer), &Shaping { wish, ..*shaping }).await
            }
        };
        reply.notes.extend(notes);
        reply.notes.extend(
            console.map(|console| {
                format!("Console: {}", text::clip(console.trim_end(), CONSOLE_SHOWN))
            }),
        );
        reply
    }
}

impl Reply {
    pub fn of(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn to_result(&self) -> Json {
        self.replacing(&Json::EMPTY_OBJECT, &[])
    }

    /// What the model gets of `parts` may lack the fields that say so.
    async fn tell_of_more(&mut self, parts: &Arc<Parts>) {
        let signs = signs_of_more(parts).await;
        self.notes.splice(..0, SignOfMore::note(&signs, "the server"));
    }

    /// Some hosts forward only `structuredContent` when it is there, so it has to go.
    pub fn replacing(&self, result: &Json, passing: &[Json]) -> Json {
        // Some hosts join blocks with nothing between them, which would run `9` and `1 of` together.
        let notes: String = self.notes.iter().flat_map(|note| ["\n", note]).collect();
        let notes = (!notes.is_empty()).then(|| text_block(&notes));
        let blocks: Vec<_> = [text_block(&self.text)].into_iter().chain(notes).collect();
        let content = ("content", Json::array(blocks.iter().chain(passing)));
        let members = result.members();
        let others =
            members.iter().filter(|(key, _)| !matches!(*key, "content" | "structuredContent"));
        let mut result = Json::object(
            [content].into_iter().chain(others.map(|(key, value)| (key, value.clone()))),
        );
        if let Some(handle) = &self.handle {
            result = result.with_at(&[meta::KEY, meta::HANDLE], &Json::of(handle));
        }
        if self.is_error { result.with("isError", &Json::of(&true)) } else { result }
    }
}

pub async fn signs_of_more(parts: &Arc<Parts>) -> Vec<SignOfMore> {
    let parts = parts.clone();
    blocking(move || SignOfMore::all_in(&parts)).await
}

/// In decimal, 128 bits cost fewer tokens than in hexadecimal, and always the same number.
fn new_handle() -> String {
    format!("r_{:039}", ids::random_bits())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and this task with it.
        Err(_) => std::future::pending().await,
    }
}
