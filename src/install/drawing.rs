//! A trial of one of the host's own settings.
//!
//! A host has read its settings before any hook runs. So the hook books the arm that the file had, and then draws
//! the arm of the next start.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;

use super::wrap::{Plan, program};
use crate::account::{Event, Key, Served, Source};
use crate::advice::actions::records::{Applied, Drawing, Drawn, Records};
use crate::hosts::change::{Change, Edit, Reach};
use crate::hosts::files::{Environment, Setup};
use crate::hosts::levers::{Lever, Setting};
use crate::ledger::meter::LedgerWriter;
use crate::ledger::sql::Place;
use crate::model::tokens::Tokenizer;
use crate::plumbing::time::Timestamp;
use crate::plumbing::{ids, processes};
use crate::settings::config::{Assignment, Limits, Policy, Trial};

pub const HOOK_COMMAND: &str = "draw";
const CHANGED_ARM: &str = "changed";
/// So many conversations are remembered, in order to take them out of the trial when it ends.
const MOST_DRAWN: usize = 2000;
/// A host reads its settings within this time before it gives a conversation its id.
const TIME_TO_NAME: Duration = Duration::from_secs(5);

/// What Claude Code and Codex give a `SessionStart` hook.
#[derive(Deserialize)]
pub struct SessionStart {
    session_id: String,
    cwd: Option<PathBuf>,
    #[serde(default)]
    source: String,
}

/// The owner of a change's hook among a file's additions.
pub fn hook_owner(id: &str) -> String {
    format!("{id} trial")
}

/// Adds the hook to `plan`. The first start keeps the settings as they are, unless the lot says otherwise.
pub fn begin(
    change: &Change,
    setup: &Setup,
    ledger: Option<String>,
    plan: &mut Plan,
) -> Result<Drawing> {
    let (levers, id, host) = (change.levers()?, change.id(), change.host.name());
    ensure!(
        change.lever != Lever::Proxy,
        "for a trial of the proxy, run `ctxtax advise --write-trial`"
    );
    let hooks_file =
        levers.hooks_file.as_ref().filter(|_| levers.read_at_start.contains(&change.lever));
    let hooks_file = hooks_file.with_context(|| format!("{host} cannot give this setting to one start and not to another; apply it without --trial"))?;
    ensure!(
        processes::parent_started().is_some(),
        "--trial needs Linux or macOS; apply the change without it"
    );
    ensure!(
        setup.setting("/disableAllHooks") != Some(&json!(true)),
        "--trial needs a hook, and `disableAllHooks` is set; unset it first"
    );
    if let Some(lock) = change.levers()?.lock_on("hooks", setup) {
        bail!(
            "--trial needs a hook, and with `{lock}` the host ignores your own; ask whoever manages it"
        );
    }
    if let Some(trial) = Policy::quietly_in_force(setup.environment()).trial {
        bail!(
            "the policy's trial {:?} is running, and a turn can be in only one; end that first",
            trial.name
        );
    }
    let edits = change.edits(setup, Reach::User)?;
    let mut words =
        vec![program::for_entry(false, setup.environment())?, HOOK_COMMAND.to_owned(), id.clone()];
    words.extend(ledger.map(|it| format!("--ledger={it}")));
    // With `exec`, the hook's parent is the host.
    let command = format!("exec {}", shlex::try_join(words.iter().map(String::as_str))?);
    let place = ["hooks", "SessionStart"].map(str::to_owned).into();
    let setting = Setting {
        place,
        value: json!({"hooks": [{"type": "command", "command": command}]}),
        is_element: true,
    };
    let file = change.host.own_folder(setup.environment()).join(hooks_file);
    plan.set(&hook_owner(&id), change.host, vec![Edit { file, setting }])?;
    let (now, files) = (Timestamp::now(), edits.iter().map(|it| it.file.clone()).collect());
    let is_changed = lot();
    plan.set(&id, change.host, edits.into_iter().filter(|_| is_changed).collect())?;
    Ok(Drawing {
        name: format!("{id}@{}", &now.to_rfc3339()[..16]),
        is_changed,
        since: now,
        files,
        drawn: Vec::new(),
    })
}

fn lot() -> bool {
    ids::random_bits().is_multiple_of(2)
}

/// What the hook does.
pub fn draw(
    id: &str,
    start: &SessionStart,
    ledger: Place,
    environment: &Environment,
) -> Result<()> {
    let began = Timestamp::now();
    let booked = Records::change(|records| {
        let applied = records.applied.iter_mut().find(|it| it.change.id() == id);
        let Some(Applied { change, trial: Some(drawing), .. }) = applied else { return Ok(None) };
        let setup = Setup::find_in(
            change.host,
            start.cwd.as_deref().unwrap_or(".".as_ref()),
            &[],
            environment,
        );
        let Some(drawn) = start.drawn(change, drawing, &setup, began)? else { return Ok(None) };
        drawing.drawn.drain(..drawing.drawn.len().saturating_sub(MOST_DRAWN));
        let is_new_start = drawing.drawn.iter().all(|it| it.start != drawn.start);
        drawing.drawn.push(drawn.clone());
        if is_new_start
            && lot() != drawing.is_changed
            && let Err(error) = switch_arms(change, drawing, &setup)
        {
            tracing::warn!("the next start keeps this one's arm: {error:#}");
        }
        Ok(Some(event(change, drawing, &drawn, environment)))
    })?;
    book(booked, ledger);
    Ok(())
}

/// A conversation that goes on after the trial is in neither arm.
pub fn end(change: &Change, drawing: &Drawing, ledger: Place, environment: &Environment) {
    let ended =
        |it: &Drawn| Drawn { start: Key::random(), at: Timestamp::now(), is_changed: None, ..*it };
    book(drawing.drawn.iter().map(|it| event(change, drawing, &ended(it), environment)), ledger);
}

impl SessionStart {
    /// `None` if the conversation only goes on in the same start.
    fn drawn(
        &self,
        change: &Change,
        drawing: &Drawing,
        setup: &Setup,
        at: Timestamp,
    ) -> Result<Option<Drawn>> {
        if self.source == "compact" {
            return Ok(None);
        }
        let (conversation, process) = (Key::of(&self.session_id), processes::parent());
        let process_began =
            processes::parent_started().map_or(Timestamp::default(), Timestamp::from);
        let (start, read_after) = match change.levers()?.reads_once_a_process {
            true => (Key::of(&process), process_began),
            false => (
                Key::of(&(process, conversation)),
                process_began.max(self.named_at().minus(TIME_TO_NAME)),
            ),
        };
        let is_sure = drawing.since <= read_after
            && edits(change, drawing, setup).is_some()
            && change.is_in_force(setup) == drawing.is_changed;
        let is_changed = match drawing.drawn.iter().find(|it| it.start == start) {
            Some(earlier) => earlier.is_changed,
            None => is_sure.then_some(drawing.is_changed),
        };
        Ok(Some(Drawn { conversation, start, at, is_changed }))
    }

    /// Codex's ids are UUIDs of version 7, which begin with the time in milliseconds.
    fn named_at(&self) -> Timestamp {
        let digits = self.session_id.replace('-', "");
        let time = digits.get(..12).filter(|_| digits.get(12..13) == Some("7"));
        Timestamp(time.and_then(|it| i64::from_str_radix(it, 16).ok()).unwrap_or(0) * 1000)
    }
}

/// `None` where something overrides the files of the trial.
fn edits(change: &Change, drawing: &Drawing, setup: &Setup) -> Option<Vec<Edit>> {
    change
        .edits(setup, Reach::User)
        .ok()
        .filter(|all| all.iter().map(|it| &it.file).eq(&drawing.files))
}

fn switch_arms(change: &Change, drawing: &mut Drawing, setup: &Setup) -> Result<()> {
    let Some(edits) = edits(change, drawing, setup) else { return Ok(()) };
    let (id, mut plan) = (change.id(), Plan::default());
    match drawing.is_changed {
        true => plan.take_back(|owner| owner == id)?,
        false => plan.set(&id, change.host, edits)?,
    }
    let (edits, errors) = plan.finish();
    ensure!(errors.is_empty(), errors.join("; "));
    edits.into_iter().try_for_each(|edit| edit.apply().map(drop))?;
    (drawing.is_changed, drawing.since) = (!drawing.is_changed, Timestamp::now());
    Ok(())
}

fn event(change: &Change, drawing: &Drawing, drawn: &Drawn, environment: &Environment) -> Event {
    let key = Key::of(&(drawn.start, drawn.conversation));
    let assignment = drawn.is_changed.map(|is_changed| Assignment {
        trial: drawing.name.clone(),
        arm: if is_changed { CHANGED_ARM } else { Trial::CONTROL }.to_owned(),
        per_mille: 500,
    });
    let source = Source {
        assignment,
        affiliation: Policy::quietly_in_force(environment).affiliation(environment),
        first_conversation: Some(drawn.conversation),
        drawn_start: Some(drawn.start),
        ..Source::new(key, change.host.name(), Tokenizer::default())
    };
    let served = Served {
        at: drawn.at,
        source: key,
        server_set: Key::default(),
        surface: None,
        loaded: None,
    };
    Event::Served { source: Arc::new(source), served }
}

fn book(events: impl IntoIterator<Item = Event>, ledger: Place) {
    let mut writer = LedgerWriter::start(ledger, Limits::default().spool, Arc::default());
    events.into_iter().for_each(|event| writer.append(event));
    writer.finish();
}
