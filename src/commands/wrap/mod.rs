//! `wrap` and `unwrap`: routing a host's servers through the proxy by editing its file, and back.
//!
//! Wrapping always starts from the unwrapped text, which is also what the backup holds. So it can
//! be repeated, with other options or after the user has added a server.

mod backup;
mod diff;
mod edit;
mod in_place;
mod job;
mod merge;
mod one_entry;
mod options;
pub mod program;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::plumbing::files;
use crate::plumbing::secrets::Secrets;
use crate::settings::host_files::{Environment, HostFile, HostKind, Scope, Setup};
use backup::Backup;
use job::Wrapping;
pub use options::Options;

/// A change to one file that has not been made yet.
pub struct FileEdit {
    pub path: PathBuf,
    read: Vec<u8>,
    before: HostFile,
    text_before: String,
    text_after: String,
    /// What to keep for `unwrap`. `None` when unwrapping.
    backup: Option<Backup>,
    /// Servers left alone, and rules that cannot be carried.
    pub remarks: Vec<String>,
}

/// A file to wrap or unwrap.
pub struct Target {
    pub path: PathBuf,
    pub host: Option<HostKind>,
    pub scope: Scope,
}

impl FileEdit {
    fn unchanged(path: &Path, host: Option<HostKind>) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let read = files::read_bytes(&path)?;
        let text = files::decode(&path, &read)?;
        let before = HostFile::parse(&path, &text, host)?;
        Ok(Self {
            path,
            read,
            before,
            text_before: text.clone(),
            text_after: text,
            backup: None,
            remarks: Vec::new(),
        })
    }

    pub fn unwrap(path: &Path, host: Option<HostKind>) -> Result<Self> {
        let mut change = Self::unchanged(path, host)?;
        let backup = Backup::find(&change.before)?;
        if let Some(backup) = backup.as_ref().filter(|backup| backup.is_of(&change.text_before)) {
            change.text_after.clone_from(&backup.original);
        } else {
            let mut editor = edit::open(&change.text_before, change.before.format)?;
            let untouched = editor.text();
            change.remarks = in_place::undo(&change.before, backup.as_ref(), editor.as_mut())?;
            backup
                .iter()
                .try_for_each(|backup| one_entry::undo(&change.before, backup, editor.as_mut()))?;
            // The TOML editor does not give every file back byte for byte.
            if editor.text() != untouched {
                change.text_after = editor.text();
            }
        }
        for edited in backup.iter().flat_map(Backup::edited_configs) {
            change.remarks.push(format!(
                "{} has been edited and is kept; its changes are not carried back",
                edited.display()
            ));
        }
        Ok(change)
    }

    /// A file that has never been wrapped takes the options of `others`, the host's other files.
    pub fn wrap(
        Target { path, host, scope }: &Target,
        asked: &Options,
        others: &Options,
        environment: &Environment,
    ) -> Result<Self> {
        let mut change = Self::unwrap(path, *host)?;
        let file = HostFile::parse(&change.path, &change.text_after, *host)?;
        let options = asked.or(Options::of_wrapped(&change.before).as_ref().unwrap_or(others));
        let earlier = Backup::find(&change.before)?;
        let mut job = Wrapping {
            file: &file,
            as_wrapped: &change.before,
            earlier: earlier.as_ref(),
            setup: Setup::default(),
            scope: *scope,
            asked,
            options: &options,
            environment,
            editor: edit::open(&change.text_after, file.format)?,
            backup: Backup::new(&change.path, &change.text_after)?,
            remarks: Vec::new(),
        };
        let in_file = || change.path.display().to_string();
        file.lists().iter().try_for_each(|list| job.wrap_list(list)).with_context(in_file)?;
        let recipe = job.recipe()?;
        let Wrapping { editor, mut backup, remarks, .. } = job;
        let text =
            if backup.entries.is_empty() { change.text_after.clone() } else { editor.text() };
        HostFile::parse(&change.path, &text, *host)
            .context("the edit would break the file, so it was not made")?;
        backup.seal(&text, &recipe);
        // Writing the entries afresh would move them, and their comments.
        if earlier.as_ref().is_some_and(|earlier| earlier.does_the_same(&backup, &change.before))
            && backup.entries.len() == earlier.map_or(0, |it| it.entries_left_in(&file))
        {
            (change.text_after, change.remarks) = (change.text_before.clone(), remarks);
            return Ok(change);
        }
        (change.text_after, change.remarks, change.backup) = (text, remarks, Some(backup));
        Ok(change)
    }

    pub fn changes_anything(&self) -> bool {
        self.text_after != self.text_before
            || self.backup.as_ref().is_some_and(|backup| !backup.configs.is_empty())
    }

    /// With credentials hidden.
    pub fn diff(&self) -> String {
        // A secret may be on either side only, or in another form on each.
        let in_text = |path: &Path, text: &str| {
            let settings =
                HostFile::parse(path, text, self.before.host).ok().and_then(|it| it.json.decode());
            Secrets::in_file(&settings.unwrap_or_default())
        };
        let secrets =
            in_text(&self.path, &self.text_before).with(&in_text(&self.path, &self.text_after));
        let configs = self.backup.iter().flat_map(|backup| &backup.configs);
        let created = configs.map(|config| {
            let now = files::read_text(&config.path).unwrap_or_default();
            let own = in_text(&config.path, &now).with(&in_text(&config.path, &config.merged));
            diff::render(&config.path, &now, &config.merged, &own.with(&secrets))
        });
        [diff::render(&self.path, &self.text_before, &self.text_after, &secrets)]
            .into_iter()
            .chain(created)
            .collect()
    }

    /// Gives the path of the backup, if it made one.
    pub fn apply(self) -> Result<Option<PathBuf>> {
        let path = self.path.display();
        let is_unchanged = || files::read_bytes(&self.path).is_ok_and(|now| now == self.read);
        let changed = format!(
            "{path} has changed since it was read, and is left as it is; run the command again"
        );
        ensure!(is_unchanged(), "{changed}");
        let earlier = Backup::find(&self.before)?;
        let saved = self.backup.as_ref().map(|backup| backup.save(&self.read)).transpose()?;
        let replaced = files::replace(
            &self.path,
            &files::encode_like(&self.read, &self.text_after),
            is_unchanged,
        );
        if !matches!(replaced, Ok(true)) {
            earlier.iter().try_for_each(|earlier| earlier.save(&self.read).map(drop))?;
        }
        ensure!(replaced.with_context(|| format!("cannot write {path}"))?, "{changed}");
        earlier.iter().filter(|_| self.backup.is_none()).try_for_each(Backup::discard)?;
        Ok(saved)
    }
}

fn place_of(list: &[String], name: &str) -> Vec<String> {
    list.iter().cloned().chain([name.to_owned()]).collect()
}
