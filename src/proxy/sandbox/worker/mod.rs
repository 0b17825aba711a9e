//! The worker process: it confines itself, then runs one job after another.

mod confine;
mod jq;
mod js;
mod lines;
mod literals;
mod meanings;
mod readings;
mod remarks;
mod schemas;
mod source;
mod syntax;

use std::io::{self, BufWriter};
use std::sync::mpsc;

use anyhow::{Context, Result};

use super::frames::{self, Order, Task, WorkerMessage};
use super::{Output, Program};

/// Both engines recurse, on nested data as well as in code.
const STACK_BYTES: usize = 32 << 20;

/// An answer, or the message of an error in the code.
type Evaluation = Result<Output, String>;
/// Large values that are freed only after the answer has been sent.
type Leftovers = Vec<Box<dyn std::any::Any>>;
type Orders = mpsc::Receiver<(Order, String)>;

/// Serves until the proxy closes the pipe. This thread only reads, so it notices that even while a
/// script spins, and no worker outlives a killed proxy.
pub fn serve(memory: usize) -> Result<()> {
    keep_freed_memory();
    let (sender, orders) = mpsc::channel();
    let (started, has_started) = mpsc::channel();
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        started.send(()).ok();
        // A panic in an engine has been printed by now, and the proxy reads it as the cause.
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&orders, memory))).ok();
        std::process::exit(1);
    })?;
    has_started.recv()?;
    confine::confine(memory + STACK_BYTES).context("cannot confine the worker")?;
    while let Ok(order) = frames::read(&mut io::stdin().lock()) {
        sender.send(order)?;
    }
    Ok(())
}

/// Otherwise each job faults in again the pages that the last one gave back.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (option, value) in [
        (libc::M_TOP_PAD, 8 << 20),
        (libc::M_TRIM_THRESHOLD, 48 << 20),
        (libc::M_MMAP_THRESHOLD, 16 << 20),
        (libc::M_ARENA_MAX, 1),
        (libc::M_MXFAST, 0),
    ] {
        // SAFETY: `mallopt` takes plain integers, and no other thread runs yet.
        unsafe { libc::mallopt(option, value) };
    }
}

fn work(orders: &Orders, memory: usize) {
    let (mut next_engine, mut schemas) = (None, schemas::Schemas::default());
    while let Ok((Order::Run(task), input)) = orders.recv() {
        let (mut used_engine, mut leftovers) = (None, Leftovers::new());
        let mut engine = || next_engine.take().unwrap_or_else(|| js::Engine::new(memory));
        let evaluation = match &task.program {
            Program::Jq(code) => readings::filter(&task, &input, |reading| {
                jq::run(source::unfenced(code), &task, reading, &mut leftovers)
            }),
            Program::Js(code) => readings::filter(&task, &input, |reading| {
                used_engine.insert(engine()).filter(code, reading, task.structured.as_ref())
            }),
            Program::Script(code) => used_engine.insert(engine()).script(code, &input, orders),
            Program::Grep(grep) => lines::grep(grep, &input)
                .map(|output| readings::with_message_if_empty(output, &input)),
            Program::Lines(range) => lines::select(range, &input),
            Program::Schema(schema) => Ok(Output {
                notes: schemas.mistakes(schema, &input).unwrap_or_default(),
                ..Output::default()
            }),
        };
        match evaluation {
            Ok(Output { answer, notes, extent }) => {
                let done = WorkerMessage::Done { has_answer: answer.is_some(), notes, extent };
                report(&done, &answer.unwrap_or_default());
            }
            Err(message) => report(&WorkerMessage::Thrown, &message),
        }
        // The next script's engine is made while nobody waits for it.
        if used_engine.take().is_some() {
            next_engine = Some(js::Engine::new(memory));
        }
    }
}

fn report(report: &WorkerMessage, body: &str) {
    if frames::write(&mut BufWriter::new(unbuffered_stdout()), report, body).is_err() {
        std::process::exit(0);
    }
}

/// Standard output would otherwise split a frame at its last line break.
#[cfg(unix)]
fn unbuffered_stdout() -> &'static std::fs::File {
    use std::os::fd::FromRawFd;

    // SAFETY: descriptor 1 is open for the life of the process, and a static is never dropped.
    static STDOUT: std::sync::LazyLock<std::fs::File> =
        std::sync::LazyLock::new(|| unsafe { std::fs::File::from_raw_fd(1) });
    &STDOUT
}

#[cfg(not(unix))]
fn unbuffered_stdout() -> io::Stdout {
    io::stdout()
}
