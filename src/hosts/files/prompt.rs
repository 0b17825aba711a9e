//! The files that a host puts into its fixed prompt: memory files, rules, skills and agents.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

use super::hosts::Source;
use super::places::matching;
use super::{HostKind, Scope, Setup};
use crate::hosts::{front_matter, sections};
use crate::plumbing::files;

/// Imports are followed so far, as Claude Code does.
const DEEPEST_IMPORT: usize = 5;
const MOST_MEMORY_FILES: usize = 500;
const AUTO_MEMORY_LINES: usize = 200;
/// Codex's default for `project_doc_max_bytes`.
const PROJECT_DOC_BYTES: u64 = 32 * 1024;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Row {
    own: Option<OwnPrompt>,
    /// Its list of skills has their descriptions. Otherwise it has their paths.
    describes_skills: bool,
    /// `@path` in a memory file brings in that file.
    follows_imports: bool,
    memory: Vec<Source>,
    named_memory: Option<NamedMemory>,
    skills: Vec<Source>,
    agents: Vec<Source>,
    in_plugins: PluginPatterns,
}

/// Memory files whose names or patterns a setting gives. Each takes the place of `{name}` in the sources.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedMemory {
    setting: String,
    /// Without the setting.
    #[serde(default)]
    usual: Vec<String>,
    sources: Vec<Source>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PluginPatterns {
    memory: Vec<String>,
    skills: Vec<String>,
    agents: Vec<String>,
}

/// What a host sends by itself under its default settings, in o200k tokens.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnPrompt {
    pub system: u64,
    pub definitions: u64,
    /// Its own skills, agents and reminders.
    pub lists: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PromptFileKind {
    Memory,
    Skill,
    Agent,
}

#[derive(Clone)]
pub struct PromptFile {
    pub kind: PromptFileKind,
    /// As the host's logs name its part.
    pub name: String,
    pub path: PathBuf,
    /// What every request has of it.
    pub always: String,
    /// What is sent only once it is used: a skill's body, or a rule for some files.
    pub on_use: String,
}

#[derive(Clone, Default)]
pub struct PromptFiles {
    pub found: Vec<PromptFile>,
    /// Each names a file, and why it is left out.
    pub unread: Vec<String>,
}

struct Candidate {
    path: PathBuf,
    scope: Scope,
    plugin: Option<String>,
}

impl HostKind {
    fn prompt_row(self) -> Option<&'static Row> {
        static ROWS: LazyLock<HashMap<HostKind, Row>> = LazyLock::new(|| {
            toml::from_str(include_str!("prompt.toml")).expect("the table is valid")
        });
        ROWS.get(&self)
    }

    /// `None` where it has not been measured.
    pub fn own_prompt(self) -> Option<OwnPrompt> {
        self.prompt_row()?.own
    }
}

impl Setup {
    /// `None` for a host whose files of this sort are not known.
    pub fn prompt_files(&self) -> Option<PromptFiles> {
        let (row, mut files) = (self.host?.prompt_row()?, PromptFiles::default());
        let (mut seen, plugins) = (HashSet::new(), &row.in_plugins);
        for candidate in self
            .candidates(&row.memory, &plugins.memory)
            .into_iter()
            .chain(row.named_memory.iter().flat_map(|it| self.named_memory(it)))
            .chain(self.auto_memory())
        {
            self.add_memory(row, &candidate, DEEPEST_IMPORT, &mut seen, &mut files);
        }
        let lists = [
            (PromptFileKind::Skill, self.candidates(&row.skills, &plugins.skills)),
            (PromptFileKind::Agent, self.candidates(&row.agents, &plugins.agents)),
        ];
        for (kind, candidates) in lists {
            let entries = candidates.iter().filter_map(|it| self.entry(row, kind, it, &mut files));
            let by_name = IndexMap::<_, _>::from_iter(entries.map(|it| (it.name.clone(), it)));
            files.found.extend(by_name.into_values());
        }
        Some(files)
    }

    fn candidates(&self, sources: &'static [Source], in_plugins: &[String]) -> Vec<Candidate> {
        let own = self.host.iter().flat_map(|host| {
            sources
                .iter()
                .flat_map(|source| host.of_source(source, &self.environment, &self.project))
        });
        let own = own.map(|found| Candidate { path: found.path, scope: found.scope, plugin: None });
        let of_plugins =
            self.layers.iter().filter_map(|layer| Some((layer.plugin.as_ref()?, &layer.file.path)));
        let of_plugins = of_plugins.flat_map(|(name, root)| {
            let paths = in_plugins.iter().flat_map(|pattern| matching(root, pattern.as_ref()));
            paths.map(|path| Candidate { path, scope: Scope::Plugin, plugin: Some(name.clone()) })
        });
        of_plugins.chain(own).filter(|it| it.path.is_file()).collect()
    }

    fn named_memory(
        &self,
        NamedMemory { setting, usual, sources }: &'static NamedMemory,
    ) -> Vec<Candidate> {
        let given = self
            .settings_at(setting)
            .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        let mut names = Vec::from_iter(given.filter_map(Value::as_str).take(MOST_MEMORY_FILES));
        if names.is_empty() {
            names.extend(usual.iter().map(String::as_str));
        }
        let mut all = Vec::new();
        for (source, name) in
            sources.iter().flat_map(|source| names.iter().map(move |name| (source, name)))
        {
            let template = [source.path[0].replace("{name}", name)];
            let found = self.host.iter().flat_map(|host| {
                host.of_source_at(source, &template, &self.environment, &self.project)
            });
            all.extend(found.map(|it| Candidate { path: it.path, scope: it.scope, plugin: None }));
        }
        all.retain(|it| it.path.is_file());
        all
    }

    /// The notes that Claude Code keeps on a project.
    fn auto_memory(&self) -> Option<Candidate> {
        let is_on = self.host == Some(HostKind::ClaudeCode) && !self.is_off("/autoMemoryEnabled");
        let slug = self
            .project_key()
            .to_string_lossy()
            .replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        let path = self.own_folder().join("projects").join(slug).join("memory/MEMORY.md");
        (is_on && path.is_file()).then_some(Candidate { path, scope: Scope::User, plugin: None })
    }

    fn is_off(&self, pointer: &str) -> bool {
        self.setting(pointer).is_some_and(|it| *it == false)
    }

    fn add_memory(
        &self,
        row: &Row,
        candidate: &Candidate,
        depth: usize,
        seen: &mut HashSet<PathBuf>,
        files: &mut PromptFiles,
    ) {
        let Candidate { path, scope, .. } = candidate;
        let is_new = seen.len() < MOST_MEMORY_FILES
            && seen.insert(path.canonicalize().unwrap_or(path.clone()));
        if !is_new || self.excludes_memory(path) {
            return;
        }
        let Some(mut text) = files.read(path) else { return };
        let name = sections::memory_name(
            &path.to_string_lossy(),
            if *scope == Scope::User { "User" } else { "" },
        );
        if name.starts_with("auto/") {
            text = text.split_inclusive('\n').take(AUTO_MEMORY_LINES).collect();
        }
        if self.host == Some(HostKind::Codex) && *scope == Scope::Project {
            let most = self
                .setting("/project_doc_max_bytes")
                .and_then(Value::as_u64)
                .unwrap_or(PROJECT_DOC_BYTES);
            text.truncate(text.floor_char_boundary(most as usize));
        }
        let imports =
            Vec::from_iter(self.imports(&text, path).filter(|_| row.follows_imports && depth > 0));
        let (always, on_use) =
            if is_for_some_files(&text) { (String::new(), text) } else { (text, String::new()) };
        files.found.push(PromptFile {
            kind: PromptFileKind::Memory,
            name,
            path: path.clone(),
            always,
            on_use,
        });
        for path in imports {
            self.add_memory(
                row,
                &Candidate { path, scope: *scope, plugin: None },
                depth - 1,
                seen,
                files,
            );
        }
    }

    fn excludes_memory(&self, path: &Path) -> bool {
        let mut globs = self
            .settings_at("/claudeMdExcludes")
            .filter_map(Value::as_array)
            .flatten()
            .filter_map(Value::as_str);
        (self.host == Some(HostKind::ClaudeCode)
            && self.variable("CLAUDE_CODE_DISABLE_CLAUDE_MDS") == Some("1"))
            || globs.any(|glob| WildMatch::new(glob).matches(&path.to_string_lossy()))
    }

    /// The files that `text`, which lies at `path`, names with `@` outside its code blocks.
    fn imports(&self, text: &str, path: &Path) -> impl Iterator<Item = PathBuf> {
        let words = text.split("```").step_by(2).flat_map(str::split_whitespace);
        let resolved = |named: &str| match named.strip_prefix("~/") {
            Some(rest) => Some(self.environment.home()?.join(rest)),
            None => Some(path.parent()?.join(named)),
        };
        words
            .filter_map(|word| word.strip_prefix('@'))
            .filter_map(resolved)
            .filter(|it| it.is_file())
    }

    /// A skill's or an agent's. `None` if the model is not told of it.
    fn entry(
        &self,
        row: &Row,
        kind: PromptFileKind,
        candidate: &Candidate,
        files: &mut PromptFiles,
    ) -> Option<PromptFile> {
        let path = &candidate.path;
        let named =
            if path.ends_with("SKILL.md") { path.parent()?.file_name() } else { path.file_stem() };
        let manifest = front_matter::parse(&files.read(path)?, &named?.to_string_lossy())
            .map_err(|it| {
                files.unread.push(format!("{}, line {}: {}", path.display(), it.line, it.what))
            })
            .ok()?;
        let name = match &candidate.plugin {
            Some(plugin) => format!("{plugin}:{}", manifest.name),
            None => manifest.name,
        };
        let switch = self.setting(&format!("/skillOverrides/{name}")).and_then(Value::as_str);
        let always = match kind {
            PromptFileKind::Agent if self.denies_agent(&name) => return None,
            PromptFileKind::Agent => format!("- {name}: {}\n", manifest.description),
            _ if manifest.is_hidden_from_model || self.disables_skill(&name) => return None,
            _ if matches!(switch, Some("off" | "user-invocable-only")) => return None,
            _ if switch == Some("name-only") => format!("- {name}\n"),
            _ if row.describes_skills => format!("- {name}: {}\n", manifest.description),
            _ => format!("- {name}: (file: r0/{name}/SKILL.md)\n"),
        };
        // An agent's body is the prompt of another conversation.
        let on_use = if kind == PromptFileKind::Skill { manifest.body } else { String::new() };
        Some(PromptFile { kind, name, path: path.clone(), always, on_use })
    }

    fn disables_skill(&self, name: &str) -> bool {
        let mut switches = self.settings_at("/skills/config").filter_map(Value::as_array).flatten();
        self.is_off("/skills/include_instructions")
            || self.is_off("/skills/enabled")
            || switches.any(|it| it["name"] == name && it["enabled"] == false)
    }

    fn denies_agent(&self, name: &str) -> bool {
        let mut denied =
            self.settings_at("/permissions/deny").filter_map(Value::as_array).flatten();
        denied.any(|rule| *rule == "Agent" || *rule == format!("Agent({name})"))
    }
}

impl PromptFiles {
    fn read(&mut self, path: &Path) -> Option<String> {
        files::read_text(path).map_err(|error| self.unread.push(format!("{error:#}"))).ok()
    }
}

/// A rule with `paths` in its front matter is loaded only once such a file is read.
fn is_for_some_files(text: &str) -> bool {
    let mut lines = text.trim_start().lines().map(str::trim_end);
    lines.next() == Some("---")
        && lines.take_while(|line| *line != "---").any(|line| line.starts_with("paths:"))
}
