//! Showing the edits of a host's files, asking, and making them.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;

use super::{Exit, Shared, output, process};
use crate::install::wrap::{FileEdit, Plan, Values};
use crate::plumbing::text::printable;

#[derive(Args, Clone, Copy)]
pub(super) struct Consent {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Show the change, and do not make it
    #[arg(long)]
    pub dry_run: bool,
}

/// All that one command edits.
#[derive(Serialize)]
pub(super) struct Edits<'a> {
    files: Vec<EditSummary>,
    remarks: Vec<String>,
    errors: Vec<String>,
    #[serde(skip)]
    is_declined: bool,
    #[serde(skip)]
    consent: Consent,
    #[serde(skip)]
    shared: &'a Shared,
}

#[derive(Serialize)]
struct EditSummary {
    file: PathBuf,
    diff: String,
    remarks: Vec<String>,
    changed: bool,
    backup: Option<PathBuf>,
}

impl<'a> Edits<'a> {
    pub(super) fn new(consent: Consent, shared: &'a Shared) -> Self {
        Self {
            files: Vec::new(),
            remarks: Vec::new(),
            errors: Vec::new(),
            is_declined: false,
            consent,
            shared,
        }
    }

    /// A file that fails does not stop the others. `when_agreed` runs before any is written, and also if none has
    /// to be. Gives whether it has run.
    pub(super) fn carry_out(
        &mut self,
        plan: Plan,
        remarks: Vec<String>,
        when_agreed: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        let (edits, errors) = plan.finish();
        let has_failed = edits.is_empty() && !errors.is_empty();
        self.errors.extend(errors);
        let summaries = edits.iter().map(|edit| self.show(edit)).collect::<Result<Vec<_>>>()?;
        remarks.into_iter().try_for_each(|remark| self.remark(remark))?;
        let must_ask = !self.consent.yes && edits.iter().any(FileEdit::changes_anything);
        let ask = || {
            process::ask("Make this change?")
                .context("nothing was changed: there is no answer to read; pass --yes")
        };
        let is_wanted = !(self.consent.dry_run || has_failed);
        let is_agreed = is_wanted && (!must_ask || ask()?);
        self.is_declined |= is_wanted && !is_agreed;
        is_agreed.then(when_agreed).transpose()?;
        for (edit, mut summary) in edits.into_iter().zip(summaries) {
            if is_agreed && edit.changes_anything() {
                self.make(edit, &mut summary)?;
            }
            self.files.push(summary);
        }
        Ok(is_agreed)
    }

    pub(super) fn remark(&mut self, remark: String) -> Result<()> {
        self.say(&(printable(&remark) + "\n"))?;
        self.remarks.push(remark);
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Exit> {
        if self.shared.json {
            output::json(&self)?;
        }
        ensure!(self.errors.is_empty(), self.errors.join("\n"));
        Ok(if self.is_declined { Exit::CheckFailed } else { Exit::Done })
    }

    fn show(&mut self, edit: &FileEdit) -> Result<EditSummary> {
        self.errors
            .extend(edit.failures.iter().map(|why| format!("{}: {why}", edit.path.display())));
        let diff = edit.diff(if self.shared.show_values { Values::Shown } else { Values::Hidden });
        match diff.is_empty() {
            true => self.say(&format!(
                "{}: nothing to change\n",
                printable(&edit.path.display().to_string())
            ))?,
            false => self.say(&diff)?,
        }
        edit.remarks.iter().try_for_each(|remark| self.say(&(printable(remark) + "\n")))?;
        Ok(EditSummary {
            file: edit.path.clone(),
            diff,
            remarks: edit.remarks.clone(),
            changed: false,
            backup: None,
        })
    }

    fn make(&mut self, edit: FileEdit, summary: &mut EditSummary) -> Result<()> {
        match edit.apply() {
            Ok(backup) => (summary.backup, summary.changed) = (backup, true),
            Err(error) => {
                self.errors.push(format!("{error:#}"));
                return Ok(());
            }
        }
        let kept = summary
            .backup
            .as_ref()
            .map(|path| format!(" The original is kept in {}.", path.display()));
        self.say(
            &(printable(&format!(
                "Changed {}; restart the host.{}",
                summary.file.display(),
                kept.unwrap_or_default()
            )) + "\n"),
        )
    }

    fn say(&self, text: &str) -> Result<()> {
        if !self.shared.json {
            return output::text(text);
        }
        eprint!("{text}");
        Ok(())
    }
}
