//! [`Plan`]: the edits of all the files that one command changes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;

use super::additions::{Added, Addition, Additions};
use super::backup::Backup;
use super::grant::Grant;
use super::vault::{Vault, real_path};
use super::{FileEdit, Options, Wrapping, edit, grants, in_place, one_entry, place_of};
use crate::hosts::change::Edit;
use crate::hosts::files::{
    Environment, Holds, HostFile, HostKind, Ruling, Scope, ServerList, Setup, working_folder,
};
use crate::hosts::levers::Setting;

/// A file to wrap or unwrap.
pub struct Target {
    pub path: PathBuf,
    pub host: Option<HostKind>,
    pub scope: Scope,
}

#[derive(Default)]
pub struct Plan {
    /// By the real path of each file.
    edits: IndexMap<PathBuf, FileEdit>,
    /// A file that fails does not stop the others.
    errors: Vec<String>,
}

impl Target {
    /// The host's files of servers that are the user's to edit, for this user and in this folder.
    pub fn all_of(host: HostKind, environment: &Environment) -> impl Iterator<Item = Self> + use<> {
        let files = host.files(environment, &working_folder()).into_iter();
        let files = files.filter(|it| {
            it.scope.is_editable() && matches!(it.holds, Holds::Servers | Holds::Profile)
        });
        files.map(|it| Self { path: it.path, host: Some(it.owner), scope: it.scope })
    }

    /// Every file that has a backup, wherever it lies and even if it is gone.
    pub fn all_wrapped() -> Result<Vec<Result<Self>>> {
        let of_backup = |it: Backup| Self { path: it.file, host: it.host, scope: Scope::User };
        Ok(Vault::all()?
            .iter()
            .filter_map(|vault| Backup::load(vault).transpose())
            .map(|it| it.map(of_backup))
            .collect())
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        real_path(&self.path) == real_path(&other.path)
    }

    /// Where its original is kept, for a file that is gone.
    pub fn copy_path(&self) -> Option<PathBuf> {
        Some(Backup::load(&Vault::of(&self.path).ok()?).ok()??.copy_path())
    }
}

impl Plan {
    /// A file that has never been wrapped takes the options of the host's other files.
    pub fn wrap(targets: &[Target], asked: &Options, environment: &Environment) -> Self {
        Self::of_each(targets, |plan, target| {
            let of_host = targets.iter().filter(|other| other.host == target.host);
            let mut of_host = of_host.filter_map(|it| HostFile::read(&it.path, it.host).ok());
            let others = of_host.find_map(|it| Options::of_wrapped(&it)).unwrap_or_default();
            plan.wrap_one(target, asked, &others, environment)
        })
    }

    pub fn unwrap(targets: &[Target], environment: &Environment) -> Self {
        Self::of_each(targets, |plan, target| {
            let edit = plan.edit(&target.path, target.host)?;
            edit.plan_unwrapping()?;
            edit.remarks.extend(rules_that_lapse(edit, environment)?);
            plan.replace_grants(target, Vec::new())
        })
    }

    fn of_each(targets: &[Target], mut add: impl FnMut(&mut Self, &Target) -> Result<()>) -> Self {
        let mut plan = Self::default();
        for target in targets {
            if let Err(error) = add(&mut plan, target) {
                plan.errors.push(format!("{error:#}"));
                plan.edits.shift_remove(&real_path(&target.path));
            }
        }
        plan
    }

    /// The edits, and the errors of the files that have none.
    pub fn finish(self) -> (Vec<FileEdit>, Vec<String>) {
        let Self { edits, mut errors } = self;
        let finished = edits.into_values().filter_map(|mut edit| match edit.finish() {
            Ok(()) => Some(edit),
            Err(error) => {
                errors.push(format!("{}: {error:#}", edit.path.display()));
                None
            }
        });
        (finished.collect(), errors)
    }

    fn edit(&mut self, path: &Path, host: Option<HostKind>) -> Result<&mut FileEdit> {
        Ok(match self.edits.entry(real_path(&std::path::absolute(path)?)) {
            indexmap::map::Entry::Occupied(known) => known.into_mut(),
            indexmap::map::Entry::Vacant(new) => new.insert(FileEdit::open(path, host)?),
        })
    }

    fn wrap_one(
        &mut self,
        target: &Target,
        asked: &Options,
        others: &Options,
        environment: &Environment,
    ) -> Result<()> {
        let without_grants = grants::files_without_grants()?;
        let edit = self.edit(&target.path, target.host)?;
        let (unwrapped, failures) = edit.unwrapped()?;
        if let Some(failure) = failures.first() {
            bail!("{}: {failure}. Run `ctxtax unwrap` on it first", edit.path.display());
        }
        let options = asked.or(Options::of_wrapped(&edit.bare.file).as_ref().unwrap_or(others));
        let mut job = Wrapping {
            file: &unwrapped.file,
            as_wrapped: &edit.bare.file,
            earlier: edit.earlier_backup.as_ref().filter(|it| !it.is_of_another(&edit.bare.file)),
            without_grants: &without_grants,
            additions: &edit.wanted_additions,
            setup: Setup::default(),
            other_projects: Default::default(),
            scope: target.scope,
            asked,
            options: &options,
            environment,
            editor: edit::open(&unwrapped.text, unwrapped.file.format)?,
            backup: Backup::new(&unwrapped.file, &unwrapped.text, options.mode)?,
            grants: Vec::new(),
            remarks: Vec::new(),
        };
        let in_file = || edit.path.display().to_string();
        unwrapped
            .file
            .lists()
            .iter()
            .try_for_each(|list| job.wrap_list(list))
            .with_context(in_file)?;
        let Wrapping { editor, backup, grants, remarks, .. } = job;
        let wrapped = if backup.entries.is_empty() {
            unwrapped.clone()
        } else {
            unwrapped.with_text(editor.text())?
        };
        edit.remarks.extend(remarks);
        edit.plan_wrapping(&unwrapped, wrapped, backup)?;
        self.replace_grants(target, grants)
    }

    /// In whichever files the earlier ones of this target stand.
    fn replace_grants(&mut self, target: &Target, grants: Vec<Grant>) -> Result<()> {
        let edit = self.edit(&target.path, target.host)?;
        let owner = real_path(&edit.path).display().to_string();
        let moved_from =
            edit.earlier_backup.as_ref().filter(|it| !it.is_of_another(&edit.bare.file));
        let owners =
            [Some(owner.clone()), moved_from.map(|it| real_path(&it.file).display().to_string())];
        let host = edit.bare.file.host;
        self.take_back(|it| owners.iter().flatten().any(|own| own == it))?;
        for grant in grants {
            self.edit(&grant.file, host)?.wanted_additions.push(grant.owned_by(&owner));
        }
        Ok(())
    }

    /// Makes these settings, which stay until they are taken back from `owner`.
    pub fn set(&mut self, owner: &str, host: HostKind, edits: Vec<Edit>) -> Result<()> {
        for Edit { file, setting: Setting { place, value, is_element } } in edits {
            let value = if is_element { Added::Element(value) } else { Added::Replacement(value) };
            let (edit, addition) =
                (self.edit(&file, Some(host))?, Addition { owner: owner.to_owned(), place, value });
            addition.ensure_room_in(&edit.bare.file)?;
            edit.wanted_additions.push(addition);
        }
        Ok(())
    }

    /// Takes out what these owners have added, in whichever files it stands.
    pub fn take_back(&mut self, is_meant: impl Fn(&str) -> bool) -> Result<()> {
        for added in Vault::all()?.iter().filter_map(|vault| Additions::load(vault).ok().flatten())
        {
            if added.all.iter().any(|it| is_meant(&it.owner)) {
                self.edit(&added.file, added.host)?
                    .wanted_additions
                    .retain(|it| !is_meant(&it.owner));
            }
        }
        Ok(())
    }

    /// The same in the files of `edits` alone. Gives those of `owners` that have nothing in any other file.
    pub fn make_room(
        &mut self,
        owners: Vec<String>,
        host: HostKind,
        edits: &[Edit],
    ) -> Result<Vec<String>> {
        for Edit { file, .. } in edits {
            self.edit(file, Some(host))?.wanted_additions.retain(|it| !owners.contains(&it.owner));
        }
        let all = Vec::from_iter(
            Vault::all()?.iter().filter_map(|vault| Additions::load(vault).ok().flatten()),
        );
        let elsewhere = || {
            all.iter()
                .filter(|it| !self.edits.contains_key(&real_path(&it.file)))
                .flat_map(|it| &it.all)
        };
        Ok(owners.into_iter().filter(|owner| !elsewhere().any(|it| it.owner == *owner)).collect())
    }

    /// For a command that is to change all its files or none.
    pub fn without_errors(self) -> Result<Self> {
        ensure!(self.errors.is_empty(), self.errors.join("\n"));
        Ok(self)
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && self.errors.is_empty()
    }
}

/// The user's own rules against tools under the names that they have behind one entry.
fn rules_that_lapse(edit: &FileEdit, environment: &Environment) -> Result<Vec<String>> {
    let mut setup = Setup::of_file(edit.bare.file.clone(), environment);
    grants::files_without_grants()?.iter().for_each(|file| setup.replace_rules(file));
    let places = edit.earlier_backup.iter().flat_map(|it| it.one_entries(&edit.bare.file));
    let lapsing = |name: String| {
        let rules = setup.rules_for(&name, Default::default());
        let strict = rules
            .rulings
            .exceptions()
            .into_iter()
            .filter(|it| it.ruling >= Ruling::Asked && !it.tools.contains('*'));
        let tools = Vec::from_iter(strict.map(|it| it.tools.as_str())).join(", ");
        (!tools.is_empty()).then(|| format!("not carried back: {name:?}: your rules against {tools}; write them for the servers' own names"))
    };
    Ok(places.filter_map(|mut place| lapsing(place.pop()?)).collect())
}

impl Wrapping<'_> {
    fn wrap_list(&mut self, list: &ServerList) -> Result<()> {
        let as_wanted = Additions::with_applied(self.file, &self.backup.original, self.additions)?;
        self.setup = Setup::of_list(as_wanted, list, self.environment);
        self.without_grants.iter().for_each(|file| self.setup.replace_rules(file));
        if let Some(broken) =
            self.setup.unread.iter().find(|it| it.is_broken && it.scope != Scope::Plugin)
        {
            bail!("the host's rules cannot be read: {}", broken.why);
        }
        let mut servers = self.file.servers(list)?;
        servers.retain(|(name, server)| match self.reason_to_leave(list, name, server) {
            Some(reason) => self.leave(name, &reason),
            None => true,
        });
        // What `apply` has set in an entry would be left behind if the entry moved.
        let is_set = |name: &str| {
            self.additions
                .iter()
                .any(|it| it.is_applied() && it.place.starts_with(&place_of(list, name)))
        };
        let (in_place, moving): (Vec<_>, Vec<_>) =
            servers.into_iter().partition(|(name, _)| self.options.mode.is_none() || is_set(name));
        let mut staying =
            Vec::from_iter(in_place.into_iter().map(|(name, written)| in_place::Staying {
                name,
                written,
                mode: None,
            }));
        if let Some(mode) = self.options.mode {
            self.remarks.extend(staying.iter().map(|it| {
                format!("stays always-on: {:?}: `ctxtax apply` has changed its entry", it.name)
            }));
            staying.extend(one_entry::wrap(self, list, moving, mode)?);
        }
        staying.iter().try_for_each(|server| in_place::wrap(self, list, server))
    }
}
