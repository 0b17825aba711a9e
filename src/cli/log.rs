//! The log, on stderr.

use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};

use crate::install::doctor::Warnings;

const VARIABLE: &str = "CTXTAX_LOG";
const BUFFERED_LINES: usize = 2048;
const BUFFERED_WARNINGS: usize = 64;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// Logs through a thread of their own: a host that does not read our stderr must not stall calls.
pub(super) fn start(format: Format, warnings: Option<Warnings>) -> Vec<WorkerGuard> {
    let buffered = |lines| NonBlockingBuilder::default().buffered_lines_limit(lines);
    let (stderr, guard) = buffered(BUFFERED_LINES).finish(std::io::stderr());
    let (writer, guards) = match warnings.map(|file| buffered(BUFFERED_WARNINGS).finish(file)) {
        Some((file, other)) => {
            (BoxMakeWriter::new(stderr.and(file.with_max_level(Level::WARN))), vec![guard, other])
        }
        None => (BoxMakeWriter::new(stderr), vec![guard]),
    };
    let log =
        tracing_subscriber::fmt().with_env_filter(filter()).with_writer(writer).with_target(false);
    match format {
        Format::Text => log.without_time().init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
    guards
}

/// A bare level is for ctxtax's own lines. Libraries would log addresses and tokens.
fn filter() -> EnvFilter {
    let of_level = |level: LevelFilter| {
        EnvFilter::new(format!("ctxtax={level},opentelemetry={}", level.min(LevelFilter::WARN)))
    };
    let given = std::env::var(VARIABLE).ok().filter(|given| !given.is_empty());
    let parsed = given.and_then(|it| it.parse().map(of_level).or_else(|_| it.parse()).ok());
    parsed.unwrap_or_else(|| of_level(LevelFilter::INFO))
}
