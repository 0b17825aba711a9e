//! `ctxtax apply` and `ctxtax undo`, and the hook of a trial.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;

use super::edits::{Consent, Edits};
use super::{Exit, Shared, output};
use crate::advice::actions::records::{Applied, EarlierWrap, Records, WrappedFile};
use crate::hosts::change::{Change, Reach};
use crate::hosts::files::{Environment, HostFile, HostKind, Scope, Setup};
use crate::hosts::levers::Lever;
use crate::install::drawing;
use crate::install::wrap::{Options, Plan, Target, program};
use crate::plumbing::text::printable;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Mode;

const MOST_HOOK_INPUT: u64 = 1 << 20;

#[derive(Args)]
pub(super) struct Arguments {
    /// As `audit` or `advise` gives it
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    /// Make it for a random half of the host's starts, so that `ctxtax trial` can prove the saving
    #[arg(long, conflicts_with = "shared")]
    trial: bool,
    /// Make it in this project's file, which your team may share
    #[arg(long)]
    shared: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Args)]
pub(super) struct UndoArguments {
    /// [default: list what is applied]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

pub(super) fn apply(arguments: &Arguments, shared: &Shared) -> Result<Exit> {
    let (records, environment) = (Records::read()?, Environment::of_process());
    let named = |id: &String| {
        let change = records.offered(id).map(|it| it.change.clone()).or_else(|| Change::parse(id));
        change.with_context(|| format!("{id:?} is no change that ctxtax can make; `ctxtax advise` gives the command of each that is"))
    };
    let mut changes = arguments.ids.iter().map(named).collect::<Result<Vec<_>>>()?;
    // The proxy goes before the servers that are left on.
    changes.sort_by_key(|change| change.lever == Lever::Proxy);
    let mut edits = Edits::new(arguments.consent, shared);
    for change in changes {
        arguments
            .make(&change, &mut edits, &environment, shared)
            .with_context(|| format!("cannot apply {}", change.id()))?;
    }
    edits.finish()
}

impl Arguments {
    fn make(
        &self,
        change: &Change,
        edits: &mut Edits,
        environment: &Environment,
        shared: &Shared,
    ) -> Result<()> {
        let (records, id, setup) =
            (Records::read()?, change.id(), Setup::find(change.host, environment));
        setup.ensure_all_read()?;
        let rival = records.applied.iter().find(|it| it.change.rivals(change));
        let mut on_trial =
            records.applied.iter().filter(|it| it.trial.is_some() && it.change.host == change.host);
        if let Some(running) = on_trial.find(|it| self.trial || it.change.rivals(change)) {
            bail!("a trial is running; end it first, with `ctxtax undo {}`", running.change.id());
        }
        if let Some(rival) = rival.filter(|_| self.trial) {
            bail!(
                "a trial needs the settings as they were; run `ctxtax undo {}` first",
                rival.change.id()
            );
        }
        if change.is_in_force(&setup) {
            return edits.remark(format!("{id} is in force already."));
        }
        let mut applied = Applied {
            change: change.clone(),
            at: Timestamp::now(),
            offer: records
                .offered(&id)
                .filter(|it| it.replaced == change.replaced(&setup))
                .cloned(),
            wrapped: Vec::new(),
            earlier_wrap: None,
            trial: None,
        };
        let (reach, mut plan) =
            (if self.shared { Reach::Shared } else { Reach::User }, Plan::default());
        let rivals = records.applied.iter().filter(|it| it.change.rivals(change));
        let mut replaced = Vec::from_iter(rivals.map(|it| it.change.id()));
        if (self.trial || change.lever == Lever::Proxy) && !self.consent.dry_run {
            program::install_copy(environment)?;
        }
        if self.trial {
            applied.trial =
                Some(drawing::begin(change, &setup, shared.ledger_as_argument()?, &mut plan)?);
        } else if change.lever == Lever::Proxy {
            let targets = targets(change.host, reach, environment);
            applied.wrapped = targets
                .iter()
                .map(|it| WrappedFile { path: it.path.clone(), scope: it.scope })
                .collect();
            applied.earlier_wrap =
                rival.map_or_else(|| earlier_wrap(&targets), |it| it.earlier_wrap);
            let options =
                Options { ledger: shared.ledger_as_argument()?, ..proxy_options(change)? };
            plan = Plan::wrap(&targets, &options, environment).without_errors()?;
            ensure!(
                !plan.is_empty(),
                "{} has no file of servers that is yours alone; pass --shared for the project's",
                change.host.name()
            );
        } else {
            // A rival in another project's or profile's file stays.
            let wanted = change.edits(&setup, reach)?;
            replaced = plan.make_room(replaced, change.host, &wanted)?;
            plan.set(&id, change.host, wanted)?;
        }
        let keep = || {
            Records::change(|records| {
                records
                    .applied
                    .retain(|it| it.change != *change && !replaced.contains(&it.change.id()));
                records.applied.push(applied);
                Ok(())
            })
        };
        if edits.carry_out(plan, Vec::from_iter(change.remark()), keep)? {
            edits.remark(self.next_steps(change))?;
        }
        Ok(())
    }

    fn next_steps(&self, change: &Change) -> String {
        let undo = format!("`ctxtax undo {}`", change.id());
        match change.host {
            HostKind::Codex if self.trial => format!(
                "Trust the hook with /hooks in Codex. After some work, `ctxtax import` and `ctxtax trial` give the result, and {undo} ends the trial."
            ),
            _ if self.trial => format!(
                "After some work, `ctxtax import` and `ctxtax trial` give the result, and {undo} ends the trial."
            ),
            _ => format!(
                "After some work, `ctxtax audit` shows what came of it. {undo} takes it back."
            ),
        }
    }
}

fn targets(host: HostKind, reach: Reach, environment: &Environment) -> Vec<Target> {
    Target::all_of(host, environment)
        .filter(|it| reach == Reach::Shared || it.scope != Scope::Project)
        .collect()
}

fn earlier_wrap(targets: &[Target]) -> Option<EarlierWrap> {
    let options = targets
        .iter()
        .find_map(|it| Options::of_wrapped(&HostFile::read(&it.path, it.host).ok()?))?;
    Some(EarlierWrap { mode: options.mode, filter: options.filter == Some(true) })
}

fn proxy_options(change: &Change) -> Result<Options> {
    let mut options = Options::default();
    for value in &change.values {
        match value.as_str() {
            "filter" => options.filter = Some(true),
            mode => {
                options.mode = Some(
                    Mode::named(mode)
                        .with_context(|| format!("{mode:?} is neither a mode nor `filter`"))?,
                )
            }
        }
    }
    Ok(options)
}

pub(super) fn undo(arguments: &UndoArguments, shared: &Shared) -> Result<Exit> {
    let (records, environment) = (Records::read()?, Environment::of_process());
    if arguments.ids.is_empty() {
        return list(&records.applied, shared);
    }
    let mut edits = Edits::new(arguments.consent, shared);
    for id in &arguments.ids {
        let id = &Change::parse(id).map_or(id.clone(), |it| it.id());
        let (applied, mut plan) =
            (records.applied.iter().find(|it| it.change.id() == *id), Plan::default());
        match applied.filter(|it| it.change.lever == Lever::Proxy) {
            Some(applied) => plan = without_proxy(applied, &environment)?,
            None => plan.take_back(|owner| owner == id || owner == drawing::hook_owner(id))?,
        }
        ensure!(
            applied.is_some() || !plan.is_empty(),
            "{id:?} is not applied; `ctxtax undo` lists what is"
        );
        let forget = || {
            if let Some(Applied { change, trial: Some(trial), .. }) = applied {
                drawing::end(change, trial, shared.ledger_place(None)?, &environment);
            }
            Records::change(|records| {
                records.applied.retain(|it| it.change.id() != *id);
                Ok(())
            })
        };
        let is_overruled = |it: &&Applied| !it.stands(&Setup::find(it.change.host, &environment));
        let remark = applied
            .filter(is_overruled)
            .map(|_| format!("What has been changed since {id} was applied stays as it is."));
        edits.carry_out(plan, Vec::from_iter(remark), forget)?;
    }
    edits.finish()
}

fn without_proxy(applied: &Applied, environment: &Environment) -> Result<Plan> {
    let target = |WrappedFile { path, scope }: &WrappedFile| Target {
        path: path.clone(),
        host: Some(applied.change.host),
        scope: *scope,
    };
    let targets = Vec::from_iter(applied.wrapped.iter().filter(|it| it.path.exists()).map(target));
    let plan = match applied.earlier_wrap {
        Some(EarlierWrap { mode, filter }) => Plan::wrap(
            &targets,
            &Options {
                mode,
                is_in_place: mode.is_none(),
                filter: Some(filter),
                ..Options::default()
            },
            environment,
        ),
        None => Plan::unwrap(&targets, environment),
    };
    plan.without_errors()
}

fn list(applied: &[Applied], shared: &Shared) -> Result<Exit> {
    if shared.json {
        let entry = |it: &Applied| json!({"id": it.change.id(), "at": it.at.to_rfc3339(), "trial": it.trial.as_ref().map(|it| &it.name)});
        return output::json(&json!({"applied": Vec::from_iter(applied.iter().map(entry))}))
            .map(|()| Exit::Done);
    }
    let line = |it: &Applied| {
        let title = it.offer.as_ref().map(|offer| format!("  {}", offer.title)).unwrap_or_default();
        let trial = if it.trial.is_some() { " (on trial)" } else { "" };
        printable(&format!("{}  {}{title}{trial}", &it.at.to_rfc3339()[..10], it.change.id()))
            + "\n"
    };
    let text = match applied {
        [] => "Nothing is applied. `ctxtax advise` says what is worth changing.\n".to_owned(),
        all => all.iter().map(line).collect(),
    };
    output::text(text).map(|()| Exit::Done)
}

/// A host gives the model what its hook prints, and shows the user a hook that fails. So it does neither.
pub(super) fn draw(id: &str, shared: &Shared) -> Exit {
    let run = || {
        let start = serde_json::from_reader(std::io::stdin().lock().take(MOST_HOOK_INPUT))?;
        drawing::draw(id, &start, shared.ledger_place(None)?, &Environment::of_process())
    };
    run().unwrap_or_else(|error: anyhow::Error| {
        tracing::warn!("this start is in neither arm of the trial: {error:#}")
    });
    Exit::Done
}
