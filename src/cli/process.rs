//! What belongs to the process as a whole: its runtime and signals.

use std::process::{ExitStatus, Stdio};

use anyhow::Result;
use tokio::process::Command;
use tokio::runtime::Builder;

use crate::proxy::routing::http::Stop;

/// Each takes a few MiB once it has counted tokens, and more than the cores gain nothing.
const BLOCKING_THREADS: usize = 32;

pub(super) enum Threads {
    /// For one host, whose messages then stay in order and never change threads.
    One,
    Many,
}

pub(super) fn block_on<T>(threads: Threads, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = match threads {
        Threads::One => Builder::new_current_thread(),
        Threads::Many => Builder::new_multi_thread(),
    }
    .max_blocking_threads(BLOCKING_THREADS)
    .enable_all()
    .build()?;
    let outcome = runtime.block_on(work);
    // A read of a terminal's input cannot be interrupted, so it is not waited for.
    runtime.shutdown_background();
    outcome
}

/// Completes on SIGINT, SIGTERM or SIGHUP. The signals are caught from the moment of this call.
#[cfg(unix)]
pub(super) fn stop_signal() -> Result<impl Future<Output = Stop>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate, mut hangup) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    );
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Stop::Now,
            _ = terminate.recv() => Stop::Drain,
            _ = hangup.recv() => Stop::Now,
        }
    })
}

#[cfg(not(unix))]
pub(super) fn stop_signal() -> Result<impl Future<Output = Stop>> {
    Ok(async { tokio::signal::ctrl_c().await.map_or(Stop::Now, |()| Stop::Drain) })
}

/// `None` if the input has ended, as it has in a script.
pub(super) fn ask(question: &str) -> Option<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer).unwrap_or(0) == 0 {
        eprintln!();
        return None;
    }
    Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Runs a program to its end. A terminal sends Ctrl-C to both, and what that means is the program's
/// to say; other signals are passed on.
#[cfg(unix)]
pub(super) async fn supervise(mut command: Command) -> std::io::Result<ExitStatus> {
    use std::io::IsTerminal;

    use tokio::signal::unix::{SignalKind, signal};

    let [interrupt, terminate, hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let (mut interrupt, mut terminate, mut hangup, mut child) =
        (interrupt?, terminate?, hangup?, command.spawn()?);
    let has_terminal = std::io::stdin().is_terminal() || std::io::stderr().is_terminal();
    loop {
        let received = tokio::select! {
            status = child.wait() => return status,
            _ = interrupt.recv() => libc::SIGINT,
            _ = terminate.recv() => libc::SIGTERM,
            _ = hangup.recv() => libc::SIGHUP,
        };
        if let Some(id) = child.id().filter(|_| !(received == libc::SIGINT && has_terminal)) {
            // SAFETY: `kill` takes plain integers, and the child has not been reaped.
            unsafe { libc::kill(id.cast_signed(), received) };
        }
    }
}

#[cfg(not(unix))]
pub(super) async fn supervise(mut command: Command) -> std::io::Result<ExitStatus> {
    tokio::spawn(async { while tokio::signal::ctrl_c().await.is_ok() {} });
    command.status().await
}

/// Without a shell, so that the address stays one argument.
pub(super) fn open_browser(address: &str) {
    let default = cfg_select! {
        target_os = "macos" => { "open" }
        windows => { "rundll32 url.dll,FileProtocolHandler" }
        _ => { "xdg-open" }
    };
    let browser = std::env::var("BROWSER").unwrap_or_else(|_| default.to_owned());
    let mut words = browser.split_whitespace();
    let mut command = std::process::Command::new(words.next().unwrap_or(default));
    command
        .args(words)
        .arg(address)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    if let Err(error) = command.spawn() {
        tracing::debug!("cannot start a browser: {error}");
    }
}
