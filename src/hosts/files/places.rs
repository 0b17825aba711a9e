//! From a host's row to the files that it has on this machine.

use std::path::{Component, Path, PathBuf};

use wildmatch::WildMatch;

use super::hosts::{Holds, Precedence, Scope, Source, Within};
use super::{Environment, HostKind};
use crate::plumbing::files;

const APPS: [&str; 3] = ["${XDG_CONFIG_HOME}", "~/Library/Application Support", "${APPDATA}"];
/// What a `*` at the end of a path may stand for. It is not to match an editor's backup.
const EXTENSIONS: [&str; 5] = ["json", "jsonc", "toml", "yaml", "yml"];

#[derive(Clone)]
pub struct FoundFile {
    /// For a variable, its name.
    pub path: PathBuf,
    pub scope: Scope,
    pub holds: Holds,
    pub owner: HostKind,
    pub(super) source: &'static Source,
}

impl Scope {
    /// Whether `wrap` may change such a file.
    pub fn is_editable(self) -> bool {
        matches!(self, Self::User | Self::Project)
    }
}

impl HostKind {
    /// Where it keeps its settings or its logs. Empty if its row names none.
    pub fn own_folder(self, environment: &Environment) -> PathBuf {
        self.row().folder.iter().find_map(|it| environment.path(it)).unwrap_or_default()
    }

    /// Those that exist for a start in `project`, the weakest first.
    pub fn files(self, environment: &Environment, project: &Path) -> Vec<FoundFile> {
        let switch = self.row().project_switch.as_ref().and_then(|name| environment.given(name));
        let mut all: Vec<FoundFile> = Vec::new();
        for source in &self.row().files {
            let found = self.of_source(source, environment, project);
            if source.precedence == Precedence::ReplacesEarlier && !found.is_empty() {
                all.clear();
            }
            all.extend(found);
        }
        all.retain(|it| it.scope != Scope::Project || !matches!(switch, Some("1" | "true")));
        // In the home folder, the user's file is also where a project's would be.
        let real = |file: &FoundFile| file.path.canonicalize().unwrap_or(file.path.clone());
        let mut taken: Vec<_> =
            all.iter().filter(|it| it.scope != Scope::Project).map(real).collect();
        all.retain(|file| {
            let is_new = file.scope != Scope::Project || !taken.contains(&real(file));
            taken.push(real(file));
            is_new
        });
        all
    }

    /// The file that the first of `templates` names whose variables are set. A `*` at its end stands for any ending.
    pub fn file_to_write(self, templates: &[String], environment: &Environment) -> Option<PathBuf> {
        let of = |template: &String| {
            let existing = self.paths(template, environment).into_iter().rfind(|it| it.is_file());
            existing.or_else(|| self.paths(template.trim_end_matches('*'), environment).pop())
        };
        templates.iter().find_map(of).filter(|it| it.is_absolute())
    }

    /// Those that may hold its rules for tools. Claude Code's list of servers has none, and changes all the time.
    pub fn rule_files(self, environment: &Environment) -> Vec<PathBuf> {
        let files = self.files(environment, &working_folder()).into_iter();
        files
            .filter(|it| self != Self::ClaudeCode || it.holds != Holds::Servers)
            .map(|it| it.path)
            .collect()
    }

    /// Whether it has a file of its own here. Another host's file that it would read is no sign of it.
    pub fn is_present(self, environment: &Environment) -> bool {
        self.own_folder(environment).is_dir()
            || self.files(environment, &working_folder()).iter().any(|file| file.owner == self)
    }

    pub(super) fn of_source(
        self,
        source: &'static Source,
        environment: &Environment,
        project: &Path,
    ) -> Vec<FoundFile> {
        self.of_source_at(source, &source.path, environment, project)
    }

    /// With `templates` in the place of the source's own paths.
    pub(super) fn of_source_at(
        self,
        source: &'static Source,
        templates: &[String],
        environment: &Environment,
        project: &Path,
    ) -> Vec<FoundFile> {
        let found = |path, scope| FoundFile {
            path,
            scope,
            holds: source.holds,
            owner: source.owner.unwrap_or(self),
            source,
        };
        if let Some(name) = &source.variable {
            return Vec::from_iter(
                environment.given(name).map(|_| found(name.into(), source.scope)),
            );
        }
        let (scope, paths) = if templates[0].starts_with(['$', '~', '/']) {
            let mut choices = templates.iter().map(|it| self.paths(it, environment));
            (source.scope, choices.find(|paths| !paths.is_empty()).unwrap_or_default())
        } else {
            let mut folders = source.within.folders(project);
            if source.precedence != Precedence::FarthestWins {
                folders.reverse();
            }
            let matches = folders.iter().flat_map(|it| matching(it, Path::new(&templates[0])));
            (Scope::Project, matches.collect())
        };
        let gives_way =
            |path: &Path| source.unless.iter().any(|it| path.with_file_name(it).is_file());
        paths
            .into_iter()
            .filter(|it| files::may_exist(it) && !gives_way(it))
            .map(|it| found(it, scope))
            .collect()
    }

    /// Never empty if the template's variables are set, although the paths may not exist.
    fn paths(self, template: &str, environment: &Environment) -> Vec<PathBuf> {
        let (first, rest) = template.split_once('/').unwrap_or((template, ""));
        let mut bases: Vec<_> = match first {
            "${FOLDER}" => vec![self.own_folder(environment)],
            "${SYSTEM}" => self.row().system.iter().filter_map(|it| environment.path(it)).collect(),
            "${APPS}" => {
                let usual = environment.given("XDG_CONFIG_HOME").is_none().then_some("~/.config");
                usual.into_iter().chain(APPS).filter_map(|it| environment.path(it)).collect()
            }
            "" => Vec::from_iter(environment.path("/")),
            _ => Vec::from_iter(environment.path(first)),
        };
        if rest.is_empty() {
            bases = bases.iter().flat_map(std::env::split_paths).collect();
        }
        let within = |base: &PathBuf| {
            let found = matching(base, Path::new(rest));
            if found.is_empty() { vec![PathBuf::new()] } else { found }
        };
        bases.iter().flat_map(within).collect()
    }
}

impl Within {
    /// The nearest first.
    fn folders(self, project: &Path) -> Vec<&Path> {
        let root = repository_root(project);
        let up_to = |last: &Path| project.ancestors().filter(|it| it.starts_with(last)).collect();
        match (self, root) {
            (Self::AllParents, _) | (Self::RepositoryOrParents, None) => {
                project.ancestors().collect()
            }
            (Self::Repository | Self::RepositoryOrParents, Some(root)) => up_to(root),
            (Self::RepositoryRoot, Some(root)) => vec![root],
            _ => vec![project],
        }
    }
}

/// The paths under `base` that fit `pattern`, whose parts may hold a `*`. They come sorted.
pub(super) fn matching(base: &Path, pattern: &Path) -> Vec<PathBuf> {
    let mut found = vec![base.to_owned()];
    for part in pattern.components() {
        let name = part.as_os_str().to_string_lossy();
        let step = |path: &PathBuf| match part {
            Component::ParentDir => Vec::from_iter(path.parent().map(Path::to_owned)),
            _ if !name.contains('*') => vec![path.join(part)],
            _ => {
                let entries = path.read_dir().into_iter().flatten().flatten();
                let fits = |entry: &std::fs::DirEntry| {
                    WildMatch::new(&name).matches(&entry.file_name().to_string_lossy())
                };
                entries.filter(fits).map(|entry| entry.path()).collect()
            }
        };
        found = found.iter().flat_map(step).collect();
    }
    let has_extension =
        |path: &PathBuf| EXTENSIONS.iter().any(|it| path.extension() == Some(it.as_ref()));
    found.retain(|path| {
        !pattern.to_string_lossy().ends_with('*') || path.is_dir() || has_extension(path)
    });
    found.sort();
    found
}

pub(super) fn repository_root(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|it| it.join(".git").exists())
}

pub fn working_folder() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

/// The name of the working folder, as the hosts' logs have it.
pub fn project_here() -> Option<String> {
    Some(crate::plumbing::text::clip(&working_folder().file_name()?.to_string_lossy(), 200))
}
