//! [`FileEdit`]: a change to one file that has not been made yet, with all that undoes it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::additions::{Addition, Additions};
use super::backup::Backup;
use super::diff::{self, Values};
use super::{edit, in_place, one_entry, restore};
use crate::hosts::files::{HostFile, HostKind};
use crate::plumbing::files;

pub struct FileEdit {
    pub path: PathBuf,
    /// `None` if there is no such file.
    read: Option<Vec<u8>>,
    found: Version,
    /// The same without the additions.
    pub(super) bare: Version,
    /// What it is to be, before the additions that are wanted.
    planned: Version,
    text_after: String,
    pub(super) earlier_backup: Option<Backup>,
    servers: ServersChange,
    /// The earlier backup has something that the file will not have.
    keeps_earlier_copy: bool,
    /// The one entry has something of the user's.
    keeps_wrapped_text: bool,
    earlier_additions: Option<Additions>,
    pub(super) wanted_additions: Vec<Addition>,
    additions: Option<Additions>,
    /// Servers left alone, and what else the user should know.
    pub remarks: Vec<String>,
    /// What could not be undone.
    pub failures: Vec<String>,
}

/// A file's text, and what it says.
#[derive(Clone)]
pub(super) struct Version {
    pub text: String,
    pub file: HostFile,
}

enum ServersChange {
    None,
    Wrap(Backup),
    Unwrap,
}

impl Version {
    pub(super) fn with_text(&self, text: String) -> Result<Self> {
        let file = HostFile::parse(&self.file.path, &text, self.file.host);
        Ok(Self { file: file.context("the edit would break the file, so it was not made")?, text })
    }

    fn value(&self) -> Option<Value> {
        self.file.json.decode()
    }
}

impl FileEdit {
    pub(super) fn open(path: &Path, host: Option<HostKind>) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let read = files::may_exist(&path).then(|| files::read_bytes(&path)).transpose()?;
        let text = files::decode(&path, read.as_deref().unwrap_or_default())?;
        let found = Version { file: HostFile::parse(&path, &text, host)?, text };
        let earlier_additions = Additions::find(&path)?;
        let bare = match &earlier_additions {
            Some(added) => found.with_text(added.taken_from(&found.text)?)?,
            None => found.clone(),
        };
        Ok(Self {
            earlier_backup: Backup::find(&bare.file)?,
            wanted_additions: earlier_additions
                .iter()
                .flat_map(|it| it.standing_in(&found.file))
                .collect(),
            text_after: found.text.clone(),
            planned: bare.clone(),
            servers: ServersChange::None,
            keeps_earlier_copy: false,
            keeps_wrapped_text: false,
            additions: None,
            remarks: Vec::new(),
            failures: Vec::new(),
            path,
            read,
            found,
            bare,
            earlier_additions,
        })
    }

    /// The file without its wraps, and what of those cannot be undone.
    pub(super) fn unwrapped(&self) -> Result<(Version, Vec<String>)> {
        let (bare, backup) = (&self.bare, self.earlier_backup.as_ref());
        if let Some(backup) = backup.filter(|backup| backup.is_of(&bare.text)) {
            return Ok((bare.with_text(backup.original.clone())?, Vec::new()));
        }
        let mut editor = edit::open(&bare.text, bare.file.format)?;
        let untouched = editor.text();
        let mut failures = in_place::undo(&bare.file, backup, editor.as_mut())?;
        // The TOML editor does not give every file back byte for byte.
        let mut now =
            if editor.text() == untouched { bare.clone() } else { bare.with_text(editor.text())? };
        if let Some(backup) = backup {
            now = now.with_text(restore::moved_servers(&now.file, &now.text, backup)?)?;
        }
        let (text, dead) = restore::without_dead_entries(&now.file, &now.text)?;
        failures.extend(dead);
        Ok((now.with_text(text)?, failures))
    }

    pub(super) fn plan_unwrapping(&mut self) -> Result<()> {
        let (unwrapped, failures) = self.unwrapped()?;
        self.keep_what_is_not_in(&unwrapped)?;
        for edited in self.earlier_backup.iter().flat_map(Backup::edited_configs) {
            let edited = edited.display();
            self.remarks.push(format!(
                "{edited} has been edited and is kept; its changes are not carried back"
            ));
        }
        for (backup, place) in self.earlier_backup.iter().flat_map(|it| {
            it.one_entries(&self.bare.file).into_iter().map(move |place| (it, place))
        }) {
            let keys = one_entry::keys_of_user(&self.bare.file, &place);
            self.keeps_wrapped_text |= !keys.is_empty();
            self.remarks.extend((!keys.is_empty()).then(|| {
                let (name, copy) =
                    (&place[place.len() - 1], backup.lasting_path_of(&self.found.text));
                format!(
                    "not carried back: {name:?}: your `{}`; {} keeps the entry",
                    keys.join("`, `"),
                    copy.display()
                )
            }));
        }
        (self.planned, self.failures, self.servers) = (unwrapped, failures, ServersChange::Unwrap);
        Ok(())
    }

    /// `backup` holds `unwrapped`.
    pub(super) fn plan_wrapping(
        &mut self,
        unwrapped: &Version,
        wrapped: Version,
        mut backup: Backup,
    ) -> Result<()> {
        // Writing the entries afresh would move them, and their comments.
        let is_same =
            self.earlier_backup.as_ref().is_some_and(|earlier| earlier.does_the_same(&backup));
        if is_same && wrapped.value() == self.bare.value() {
            return Ok(());
        }
        self.keep_what_is_not_in(unwrapped)?;
        backup.seal(&wrapped.text);
        self.servers = if backup.entries.is_empty() {
            ServersChange::Unwrap
        } else {
            ServersChange::Wrap(backup)
        };
        self.planned = wrapped;
        Ok(())
    }

    fn keep_what_is_not_in(&mut self, unwrapped: &Version) -> Result<()> {
        let Some(earlier) = &self.earlier_backup else { return Ok(()) };
        let missing = earlier.missing_from(&unwrapped.file)?;
        self.keeps_earlier_copy = !missing.is_empty();
        self.remarks.extend(self.keeps_earlier_copy.then(|| {
            format!(
                "kept: {} has what the file no longer has of {}; delete it when you do not need it",
                earlier.lasting_path().display(),
                Vec::from_iter(missing.iter().map(|name| format!("{name:?}"))).join(", ")
            )
        }));
        Ok(())
    }

    /// Once all that concerns this file has been planned.
    pub(super) fn finish(&mut self) -> Result<()> {
        let made_file =
            self.read.is_none() || self.earlier_additions.as_ref().is_some_and(|it| it.made_file);
        let Version { text, file } = &self.planned;
        let (additions, text) = Additions::make(file, text, made_file, &self.wanted_additions)?;
        let is_same = self.earlier_additions.as_ref().is_some_and(|earlier| {
            earlier.all.len() == additions.all.len()
                && additions.all.iter().all(|it| earlier.all.contains(it))
                && earlier.are_all_in(&self.found.file)
        });
        if !(is_same && self.planned.text == self.bare.text) {
            self.text_after = self.planned.with_text(text)?.text;
            self.additions = Some(additions);
        }
        Ok(())
    }

    fn new_backup(&self) -> Option<&Backup> {
        if let ServersChange::Wrap(backup) = &self.servers { Some(backup) } else { None }
    }

    pub fn changes_anything(&self) -> bool {
        self.text_after != self.found.text
            || self.new_backup().is_some_and(|it| !it.configs.is_empty())
    }

    pub fn diff(&self, values: Values) -> String {
        let configs =
            self.new_backup().into_iter().flat_map(|backup| &backup.configs).map(|config| {
                let now = files::read_text(&config.path).unwrap_or_default();
                diff::render(&config.path, None, [&now, &config.merged], values, &[])
            });
        let added =
            self.earlier_additions.iter().flat_map(|it| &it.all).chain(&self.wanted_additions);
        let applied = Vec::from_iter(added.filter(|it| it.is_applied()));
        let own = diff::render(
            &self.path,
            self.found.file.host,
            [&self.found.text, &self.text_after],
            values,
            &applied,
        );
        [own].into_iter().chain(configs).collect()
    }

    /// Backups are written before the file and removed after it, so that a crash between the two loses nothing.
    /// Gives the path of the copy of the servers, if it made one.
    pub fn apply(self) -> Result<Option<PathBuf>> {
        let changed = || {
            format!(
                "{} has changed since it was read, and is left as it is; run the command again",
                self.path.display()
            )
        };
        ensure!(self.is_as_read(), changed());
        let like = self.read.as_deref().unwrap_or_default();
        let earlier = self.earlier_backup.as_ref().filter(|it| !it.is_of_another(&self.found.file));
        let added = self.additions.as_ref().filter(|it| !it.all.is_empty());
        earlier.filter(|_| self.keeps_earlier_copy).map(Backup::set_aside).transpose()?;
        earlier
            .filter(|_| self.keeps_wrapped_text)
            .map(|it| it.set_aside_wrapped(&self.found.text))
            .transpose()?;
        self.new_backup().map(|it| it.save(like)).transpose()?;
        added.map(|it| it.save(like)).transpose()?;
        let written = self.write().with_context(|| format!("cannot write {}", self.path.display()));
        if !matches!(written, Ok(true)) {
            self.earlier_additions.as_ref().map(|it| it.save(like)).transpose()?;
        }
        ensure!(written?, changed());
        if !matches!(self.servers, ServersChange::None) {
            earlier.map(|it| it.discard(self.new_backup())).transpose()?;
        }
        self.additions
            .as_ref()
            .filter(|it| it.all.is_empty())
            .map(Additions::discard)
            .transpose()?;
        Ok(self.new_backup().map(Backup::copy_path))
    }

    fn is_as_read(&self) -> bool {
        files::read_bytes(&self.path).ok() == self.read
    }

    /// False if someone else was quicker.
    fn write(&self) -> std::io::Result<bool> {
        let is_ours_and_empty = self.additions.as_ref().is_some_and(|it| it.made_file)
            && self.text_after.trim_matches(['{', '}', ' ', '\r', '\n']).is_empty();
        match &self.read {
            _ if self.text_after == self.found.text => Ok(true),
            None => files::write_private(&self.path, self.text_after.as_bytes()).map(|()| true),
            Some(_) if is_ours_and_empty => std::fs::remove_file(&self.path).map(|()| true),
            Some(read) => {
                files::replace(&self.path, &files::encode_like(read, &self.text_after), || {
                    self.is_as_read()
                })
            }
        }
    }
}
