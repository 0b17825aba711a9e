//! Folders in the Agent Skills format: finding them, reading them, and running their programs.

mod program;

use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
pub use program::run_program;
use walkdir::{DirEntry, WalkDir};

use crate::hosts::front_matter::{self, Manifest};
use crate::plumbing::files;
use crate::settings::config::SkillFolder;

const MANIFEST: &str = "SKILL.md";
const MAX_DEPTH: usize = 6;
/// Files and folders looked at under one configured folder, and under one skill.
const MAX_ENTRIES: usize = 20_000;
const LARGEST_FILE: u64 = 4 << 20;

#[derive(Debug, Default)]
pub struct Library {
    /// Those that the model may load.
    pub skills: IndexMap<String, Skill>,
    /// Those that only the user may start, as prompts.
    pub for_user: IndexMap<String, Skill>,
    /// Each names a skill that was left out.
    pub mistakes: Vec<String>,
    /// Some folder is set, even if it is empty for now.
    pub is_configured: bool,
}

#[derive(Debug)]
pub struct Skill {
    pub name: String,
    /// On one line.
    pub description: String,
    pub body: String,
    is_hidden_from_model: bool,
    /// With links resolved.
    folder: PathBuf,
    is_trusted: bool,
}

/// Changes when a skill is added, edited or removed.
pub type Stamp = Vec<(PathBuf, Option<(SystemTime, u64)>)>;

fn is_clutter(entry: &DirEntry) -> bool {
    entry.depth() > 0
        && [".git", "node_modules", "__pycache__", ".venv"]
            .iter()
            .any(|name| entry.file_name() == *name)
}

/// The `SKILL.md` of `root`, or of each skill beneath it.
pub fn manifests(root: &Path) -> Vec<PathBuf> {
    let mut walk =
        WalkDir::new(root).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
    let mut found = Vec::new();
    for _ in 0..MAX_ENTRIES {
        let Some(entry) = walk.next() else { break };
        let Some(folder) = entry.ok().filter(|entry| entry.file_type().is_dir()) else { continue };
        let manifest =
            Some(folder.path().join(MANIFEST)).filter(|path| path.exists() && !is_clutter(&folder));
        if manifest.is_some() || is_clutter(&folder) {
            walk.skip_current_dir();
        }
        found.extend(manifest);
    }
    found
}

impl Library {
    pub fn load(folders: &[SkillFolder]) -> Self {
        let mut library = Self { is_configured: !folders.is_empty(), ..Self::default() };
        let trusted: Vec<_> = folders
            .iter()
            .filter(|it| it.is_trusted)
            .filter_map(|it| it.path.canonicalize().ok())
            .collect();
        for SkillFolder { path, .. } in folders {
            let found = manifests(path);
            library.mistakes.extend(
                found
                    .is_empty()
                    .then(|| format!("{} holds no {MANIFEST}; check the path", path.display())),
            );
            for manifest in found {
                match Skill::read(&manifest, &trusted) {
                    Ok(skill) => library.add(skill),
                    Err(mistake) => library.mistakes.push(format!("{mistake:#}")),
                }
            }
        }
        library
    }

    fn add(&mut self, skill: Skill) {
        match self.skills.get(&skill.name).or(self.for_user.get(&skill.name)) {
            Some(first) if first.folder == skill.folder => {}
            Some(first) => self.mistakes.push(format!(
                "{}: {} has the name {:?} already; rename one",
                skill.folder.display(),
                first.folder.display(),
                skill.name
            )),
            None if skill.is_hidden_from_model => {
                drop(self.for_user.insert(skill.name.clone(), skill))
            }
            None => drop(self.skills.insert(skill.name.clone(), skill)),
        }
    }

    pub fn stamp(folders: &[SkillFolder]) -> Stamp {
        let stamped = |path: PathBuf| {
            let version = path.metadata().ok().and_then(|it| Some((it.modified().ok()?, it.len())));
            (path, version)
        };
        folders.iter().flat_map(|folder| manifests(&folder.path)).map(stamped).collect()
    }

    pub fn find(&self, name: &str) -> Result<&Skill> {
        self.skills.get(name).with_context(|| {
            let mut names: Vec<_> = self.skills.keys().map(String::as_str).collect();
            let wanted = crate::plumbing::text::clip(name, 100);
            names.sort_by(|first, second| {
                strsim::sorensen_dice(&wanted, second)
                    .total_cmp(&strsim::sorensen_dice(&wanted, first))
            });
            format!(
                "No skill is named {wanted}. Nearest: {}.",
                names[..names.len().min(3)].join(", ")
            )
        })
    }
}

impl Skill {
    /// Trust goes by where the folder really is, so a link in a trusted one does not pass it on.
    fn read(manifest: &Path, trusted: &[PathBuf]) -> Result<Self> {
        let folder = manifest.parent().unwrap_or(manifest).canonicalize()?;
        let is_trusted = trusted.iter().any(|root| folder.starts_with(root));
        let (name, description, body, is_hidden_from_model) = Default::default();
        let unread = Self { name, description, body, is_hidden_from_model, folder, is_trusted };
        let bytes = unread.file(MANIFEST).with_context(|| manifest.display().to_string())?;
        let text = files::decode(manifest, &bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        let named = manifest.parent().and_then(Path::file_name).or(unread.folder.file_name());
        let parsed = front_matter::parse(&text, &named.unwrap_or_default().to_string_lossy());
        let Manifest { name, description, body, is_hidden_from_model } = parsed
            .map_err(|it| anyhow::anyhow!("{}:{}: {}", manifest.display(), it.line, it.what))?;
        Ok(Self { name, description, body, is_hidden_from_model, ..unread })
    }

    /// The real path of a file in the folder, unless it is hidden. One answer serves for all that is not, so that
    /// nothing is learned about other places.
    fn locate(&self, relative: &str) -> Result<PathBuf> {
        let is_plain = Path::new(relative).components().all(|part| match part {
            Component::Normal(name) => !name.as_encoded_bytes().starts_with(b"."),
            other => other == Component::CurDir,
        });
        let path = is_plain.then(|| self.folder.join(relative).canonicalize().ok()).flatten();
        let inside = path.filter(|path| path.starts_with(&self.folder) && path.is_file());
        inside.with_context(|| format!("{relative:.200} is no file inside the skill's folder"))
    }

    pub fn file(&self, relative: &str) -> Result<Vec<u8>> {
        let path = self.locate(relative)?;
        ensure!(
            path.metadata()?.len() <= LARGEST_FILE,
            "{relative} is larger than the limit of 4 MiB"
        );
        std::fs::read(path).with_context(|| format!("cannot read {relative}"))
    }

    /// The paths of the bundled files, less hidden ones.
    pub fn files(&self) -> Vec<String> {
        let is_shown = |entry: &DirEntry| {
            !is_clutter(entry)
                && (entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."))
        };
        let entries = WalkDir::new(&self.folder)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_shown)
            .take(MAX_ENTRIES)
            .flatten();
        let paths = entries.filter_map(|entry| {
            Some(entry.path().strip_prefix(&self.folder).ok()?.to_str()?.replace('\\', "/"))
        });
        paths.filter(|path| path != MANIFEST && self.locate(path).is_ok()).collect()
    }

    /// What stands for it while it is idle.
    pub fn line(&self) -> String {
        format!("{}: {}", self.name, self.description)
    }
}

pub fn is_javascript(path: &str) -> bool {
    path.ends_with(".js") || path.ends_with(".mjs")
}

pub fn is_script(path: &str) -> bool {
    is_javascript(path) || program::interpreter(path).is_some()
}
