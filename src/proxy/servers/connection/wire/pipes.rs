//! The stdio transport: a child process and its three pipes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::process::{ChildStderr, ChildStdout};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Wire;
use crate::plumbing::text;
use crate::proxy::servers::Failure;
use crate::proxy::servers::connection::Connection;
use crate::proxy::servers::connection::setup::ServerContext;
use crate::settings::config::{Program, Size};
use crate::transport::{Child, Line, LineReader, Outbox, Outgoing, Pipes};

/// How long a process's last words may take to arrive.
const LAST_WORDS: Duration = Duration::from_millis(200);
const TAIL_LINES: usize = 12;
const LONGEST_STDERR_LINE: Size = Size(64 << 10);
const RELAYED_LINES_PER_SECOND: u32 = 200;

pub(super) fn connect(
    setup: &Arc<ServerContext>,
    program: &Program,
) -> Result<Arc<Connection>, Failure> {
    let (child, pipes) =
        Child::spawn(program, &setup.context.withheld_variables).map_err(Failure::Broken)?;
    let (outbox, outgoing) = Outbox::new();
    let connection = Connection::new(setup.clone(), Wire::Pipes(outbox));
    setup.stderr.0.lock().clear();
    setup.context.tasks.spawn(run(connection.clone(), child, pipes, outgoing));
    Ok(connection)
}

async fn run(
    connection: Arc<Connection>,
    mut child: Child,
    pipes: Pipes,
    mut outgoing: UnboundedReceiver<Outgoing>,
) {
    let Pipes { mut stdin, stdout, stderr } = pipes;
    let mut stderr =
        AbortOnDropHandle::new(tokio::spawn(read_stderr(connection.setup.clone(), stderr)));
    let mut stdout = AbortOnDropHandle::new(tokio::spawn(read_stdout(connection.clone(), stdout)));
    let output_is_open = tokio::select! {
        () = connection.ended.cancelled() => return child.stop(stdin).await,
        _ = &mut stdout => false,
        _ = Outbox::write_all(&mut outgoing, &mut stdin) => true,
        _ = child.exited() => true,
    };
    // It may have answered just before it went; a grandchild may hold the pipes open for ever.
    if output_is_open {
        timeout(LAST_WORDS, &mut stdout).await.ok();
    }
    let status = timeout(LAST_WORDS, child.exited()).await.ok().flatten();
    timeout(LAST_WORDS, &mut stderr).await.ok();
    connection.end(match status {
        Some(status) => Failure::Broken(format!("it exited ({status})")),
        None => Failure::broken("it closed its input or output"),
    });
    child.stop(stdin).await;
}

async fn read_stdout(connection: Arc<Connection>, stdout: ChildStdout) {
    let mut lines = LineReader::new(stdout, connection.setup.context.limits.max_message_size);
    while let Ok(Some(line)) = lines.next().await {
        match line {
            Line::Text(text) => connection.receive(&text, None).await,
            Line::TooLong(malformed) => connection.receive_malformed(malformed, b"").await,
        }
    }
}

async fn read_stderr(setup: Arc<ServerContext>, stderr: ChildStderr) {
    let mut lines = LineReader::new(stderr, LONGEST_STDERR_LINE);
    let (mut second, mut relayed) = (Instant::now(), 0);
    while let Ok(Some(line)) = lines.next().await {
        let line = match line {
            Line::Text(text) => text::printable(&text::clip(
                &setup.config.redact(&String::from_utf8_lossy(&text)),
                2000,
            )),
            Line::TooLong(_) => format!("(a line longer than {LONGEST_STDERR_LINE})"),
        };
        if second.elapsed().as_secs() >= 1 {
            (second, relayed) = (Instant::now(), 0);
        }
        relayed += 1;
        if setup.context.relay_stderr && relayed <= RELAYED_LINES_PER_SECOND {
            let note = if relayed == RELAYED_LINES_PER_SECOND {
                " (skipping the rest of this second)"
            } else {
                ""
            };
            tracing::info!("[{}] {line}{note}", text::printable(&setup.config.name));
        }
        let mut tail = setup.stderr.0.lock();
        tail.push_back(text::clip(&line, 300));
        if tail.len() > TAIL_LINES {
            tail.pop_front();
        }
    }
}
