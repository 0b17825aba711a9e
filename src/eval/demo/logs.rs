//! The log that the demo's audit reads.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::scribe::{self, Call, Scribe};
use super::{conversation, setup};
use crate::hosts::files::Environment;
use crate::ledger::sql::Place;
use crate::ledger::store::Ledger;
use crate::model::tokens::Tokenizer;
use crate::plumbing::time::Timestamp;
use crate::query::{Report, Selection};
use crate::sources::logs::{FoundLogs, Import};

const MINUTE: Duration = Duration::from_secs(60);
/// Before this turn the user is away for longer than the cache lasts.
const TURN_AFTER_PAUSE: u32 = 6;

/// Imports the log, and gives its turns with what selected them.
pub fn imported(tokenizer: Tokenizer) -> Result<(Report, Selection)> {
    let (folder, now) = (tempfile::tempdir()?, Timestamp::now());
    let (log, since) = (folder.path().join("late-deliveries.jsonl"), now.minus(MINUTE * 60));
    write(&log, since)?;
    let mut ledger = Ledger::create(&Place::File(folder.path().join("ledger.sqlite")))?;
    Import::new(tokenizer, &Environment::default()).run(&FoundLogs::named(&[log])?, &mut ledger)?;
    let selection =
        Selection { period: Some(since..now), tokenizer: Some(tokenizer), ..Selection::default() };
    Ok((Report::read(Some(&mut ledger), &selection)?, selection))
}

fn write(path: &Path, mut time: Timestamp) -> Result<()> {
    let (servers, calls) = (setup::servers(), conversation());
    let tools = servers.iter().flat_map(|server| {
        let all = server.records.iter().flat_map(setup::RecordKind::tools);
        let enabled =
            all.filter(|tool| !server.disabled_tools.iter().any(|name| tool["name"] == *name));
        enabled.map(|tool| scribe::definition(&server.name, &tool))
    });
    let mut scribe = Scribe::new("late-deliveries", tools.collect());
    for turn in 1..=calls[calls.len() - 1].0 + 1 {
        time = time.plus(if turn == TURN_AFTER_PAUSE { MINUTE * 20 } else { MINUTE });
        if turn == TURN_AFTER_PAUSE {
            scribe.cached = 0;
        }
        let made = calls
            .iter()
            .filter(|(of, ..)| *of == turn)
            .map(|(_, name, arguments)| call(name, arguments));
        scribe
            .turn(time, &made.collect::<Option<Vec<_>>>().context("the demo has no such tool")?)?;
    }
    Ok(std::fs::write(path, scribe.log())?)
}

fn call(name: &str, arguments: &Value) -> Option<Call> {
    let (server, tool) = name.split_once("__")?;
    let result = setup::server(server)?.call(tool, arguments)?.to_string();
    Some(Call { name: name.to_owned(), arguments: arguments.clone(), result })
}
