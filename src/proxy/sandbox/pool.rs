//! Starting workers, and keeping the healthy ones warm.

use std::io;
use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::codec::FramedRead;

use super::frames::WorkerMessages;
use super::{Ending, Failure, InnerCall, InnerOutcome, Job, Program, Run, Trace, WORKER_COMMAND};
use crate::account::Key;
use crate::ledger::metrics::Metrics;
use crate::plumbing::processes;
use crate::settings::config::SandboxLimits;

const MAX_IDLE: usize = 4;
/// A script that waits for a tool gives up its place, but keeps its process.
const SCRIPTS_PER_WORKER: u32 = 4;
const LONGEST_CODE: usize = 1 << 20;
/// A worker that has been given this much keeps the memory, so it is not used again.
const RETIRING_INPUT: usize = 8 << 20;

pub struct Sandbox {
    pub limits: SandboxLimits,
    /// One for each job that is computing.
    places: Semaphore,
    /// One for each script, until it ends.
    scripts: Semaphore,
    /// Each with its caller. Should a script escape its engine, it still meets nobody else's data.
    idle: Mutex<Vec<(Key, Worker)>>,
    metrics: Arc<Metrics>,
}

/// Dropping it kills it.
pub(super) struct Worker {
    pub process: Child,
    pub orders: ChildStdin,
    pub reports: FramedRead<ChildStdout, WorkerMessages>,
    /// In the current job.
    pub bytes_given: usize,
}

/// A job's right to compute.
pub(super) struct Place<'a> {
    all: &'a Semaphore,
    held: Option<SemaphorePermit<'a>>,
}

impl Place<'_> {
    pub(super) fn leave(&mut self) {
        self.held = None;
    }

    /// It needs no timeout, since every job that holds a place has one.
    pub(super) async fn retake(&mut self) {
        self.held = self.all.acquire().await.ok();
    }
}

impl Sandbox {
    pub fn new(limits: SandboxLimits, metrics: Arc<Metrics>) -> Self {
        let places = Semaphore::new(limits.workers.get() as usize);
        let scripts =
            Semaphore::new(limits.workers.get().saturating_mul(SCRIPTS_PER_WORKER) as usize);
        Self { limits, places, scripts, idle: Mutex::default(), metrics }
    }

    pub async fn run(&self, caller: Key, job: Job<'_>) -> Run {
        let refusal = async |_| InnerOutcome {
            ending: Ending::Failed,
            text: "A filter cannot call tools.".to_owned(),
        };
        self.run_with_tools(caller, job, refusal).await
    }

    /// Dropping the future kills the script and drops its calls.
    pub async fn run_with_tools<Calling: Future<Output = InnerOutcome>>(
        &self,
        caller: Key,
        job: Job<'_>,
        call: impl Fn(InnerCall) -> Calling,
    ) -> Run {
        let (language, mut trace) = (job.program.language(), Trace::default());
        let attempt = async {
            if job.program.code().len() > LONGEST_CODE {
                return Err(Failure::Thrown("The code is longer than the limit of 1 MiB.".into()));
            }
            let _script = match job.program {
                Program::Script(_) => Some(self.acquire(&self.scripts).await?),
                _ => None,
            };
            let place = Place { all: &self.places, held: Some(self.take_place().await?) };
            let mut worker = self
                .take(caller)
                .map_err(|error| Failure::Broken(format!("cannot start a worker: {error}")))?;
            let outcome = worker.run(job, &self.limits, place, &mut trace, call).await;
            if matches!(outcome, Ok(_) | Err(Failure::Thrown(_)))
                && worker.bytes_given < RETIRING_INPUT
            {
                self.keep(caller, worker);
            }
            outcome
        };
        let outcome = attempt.await;
        let label = outcome.as_ref().map_or_else(Failure::label, |_| "ok");
        self.metrics.sandbox_runs.with_label_values(&[language, label]).inc();
        Run { outcome, trace }
    }

    /// One of `workers`, which a skill's programs take too.
    pub async fn take_place(&self) -> Result<SemaphorePermit<'_>, Failure> {
        self.acquire(&self.places).await
    }

    async fn acquire<'a>(&self, permits: &'a Semaphore) -> Result<SemaphorePermit<'a>, Failure> {
        let place = tokio::time::timeout(self.limits.time.0, permits.acquire()).await;
        place.ok().and_then(Result::ok).ok_or(Failure::Busy(self.limits.workers.get()))
    }

    fn take(&self, caller: Key) -> io::Result<Worker> {
        let mut idle = self.idle.lock();
        idle.retain_mut(|(_, worker)| matches!(worker.process.try_wait(), Ok(None)));
        if let Some(index) = idle.iter().rposition(|(owner, _)| *owner == caller) {
            return Ok(idle.remove(index).1);
        }
        drop(idle);
        Worker::start(&self.limits)
    }

    fn keep(&self, caller: Key, worker: Worker) {
        let mut idle = self.idle.lock();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push((caller, worker));
    }
}

impl Worker {
    fn start(limits: &SandboxLimits) -> io::Result<Self> {
        let mut command = Command::new(processes::running_program()?);
        command.arg(WORKER_COMMAND).arg(limits.memory.0.to_string()).kill_on_drop(true);
        processes::clear_environment(command.as_std_mut());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        #[cfg(unix)]
        command.arg0("ctxtax").current_dir("/");
        #[cfg(windows)]
        command.creation_flags(crate::plumbing::windows::IN_BACKGROUND);
        let mut process = command.spawn()?;
        let (orders, reports) =
            process.stdin.take().zip(process.stdout.take()).expect("both were piped");
        let reports = FramedRead::new(reports, WorkerMessages { allowance: 0 });
        Ok(Self { process, orders, reports, bytes_given: 0 })
    }
}
