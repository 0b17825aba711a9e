//! Scenario files: servers, what a user asks, and the steps that answer it.

mod replay_server;
mod task;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;
pub use replay_server::{REPLAY_COMMAND, TASK_KEY, serve};
use replay_server::{RecordedAnswer, Replay};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use task::{AgentSettings, CallRules, Task, filled};
use toml::Spanned;

use crate::hosts::files::{parse_json, parse_toml};
use crate::mcp::protocol::Json;
use crate::mcp::results::text_block;
use crate::plumbing::files;
use crate::proxy::recorder::FORMAT_VERSION;
use crate::tools::catalog::SavedCatalog;

const MAX_STEPS: usize = 10_000;

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../scenarios/", $name, ".toml")))),*] };
}
const BUILT_IN: [(&str, &str); 8] = built_in![
    "late-deliveries",
    "large-result",
    "join",
    "long-conversation",
    "thousand-tools",
    "small",
    "procedure",
    "short-tasks"
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub about: String,
    /// The turns are gone through this many times.
    repeat: Option<NonZeroU32>,
    pub servers: IndexMap<String, Spanned<Server>>,
    #[serde(default)]
    skills: IndexMap<String, Spanned<Skill>>,
    /// One conversation, which a script can play.
    #[serde(default)]
    turns: Vec<Spanned<UserTurn>>,
    /// In the place of `turns`: work for a real agent, each with a check.
    #[serde(default)]
    pub tasks: Vec<Spanned<Task>>,
    #[serde(default)]
    pub agent: AgentSettings,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    pub text: String,
}

/// The keys of a server in `ctxtax.toml`, or in place of its command `catalog` or `demo`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    /// A saved catalogue's path, or its JSON. The steps hold its results.
    #[serde(skip_serializing)]
    catalog: Option<String>,
    #[serde(skip_serializing)]
    demo: Option<String>,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<IndexMap<String, String>>,
    cwd: Option<String>,
    url: Option<String>,
    headers: Option<IndexMap<String, String>>,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Option<Vec<String>>,
    pinned_tools: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Skill {
    description: String,
    body: String,
    #[serde(default)]
    files: IndexMap<PathBuf, String>,
}

/// One message of the user's, and what answers it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserTurn {
    pub user: String,
    /// The procedure that it needs.
    pub skill: Option<String>,
    #[serde(default)]
    pub steps: Vec<Spanned<Step>>,
    /// An expression over `data`, the array of the steps' values. Without it, the last value is the answer.
    pub js: Option<String>,
    pub expect: Option<Value>,
    /// As in a task, for a real model.
    #[serde(default)]
    pub requires: Vec<String>,
    pub forbids: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// What the agent searches with.
    pub intent: String,
    /// May be left out where there is one.
    #[serde(default)]
    pub server: String,
    pub tool: String,
    /// A table, or JSON in a string.
    arguments: Option<Value>,
    /// An expression over `data`: the part of the result that the agent needs.
    pub js: Option<String>,
    /// It is made in the same model turn as the step before.
    #[serde(default)]
    pub parallel: bool,
    #[serde(default)]
    pub fails: bool,
    /// For a catalogue: the result's text, a file with that text, or the whole result as JSON.
    result: Option<String>,
    result_file: Option<PathBuf>,
    result_json: Option<String>,
}

impl Scenario {
    pub fn built_in() -> Vec<Self> {
        BUILT_IN
            .iter()
            .map(|(name, text)| Self::parse(name.as_ref(), text).expect("it is valid"))
            .collect()
    }

    pub fn built_in_named(name: &str) -> Result<Self> {
        let (_, text) = BUILT_IN
            .iter()
            .find(|(known, _)| *known == name)
            .context("there is no such scenario")?;
        Self::parse(name.as_ref(), text)
    }

    pub fn has_skills(&self) -> bool {
        !self.skills.is_empty()
    }

    /// Gives the folder that it made, if there are any.
    pub fn write_skills(&self, scratch: &Path) -> Result<Option<PathBuf>> {
        let folder = scratch.join("skills");
        for (name, skill) in &self.skills {
            let Skill { description, body, files } = skill.get_ref();
            let manifest = (
                "SKILL.md".into(),
                format!(
                    "---\nname: {}\ndescription: {}\n---\n{body}",
                    json!(name),
                    json!(description)
                ),
            );
            for (path, text) in files
                .clone()
                .into_iter()
                .chain([manifest])
                .map(|(path, text)| (Path::new(name).join(path), text))
            {
                if !path.components().all(|part| matches!(part, std::path::Component::Normal(_))) {
                    return Err(self.mistake(
                        skill,
                        format_args!("{} must be a path inside the skill", path.display()),
                    ));
                }
                files::write_private(&folder.join(path), text.as_bytes())?;
            }
        }
        Ok(self.has_skills().then_some(folder))
    }

    /// A file, or the name of a built-in scenario.
    pub fn find(path: &Path) -> Result<Self> {
        match BUILT_IN.iter().find(|(name, _)| path == Path::new(name) && !path.is_file()) {
            Some((_, text)) => Self::parse(path, text),
            None if !path.is_file() => bail!(
                "{} is no file, nor one of the built-in scenarios: {}",
                path.display(),
                BUILT_IN.map(|(name, _)| name).join(", ")
            ),
            None => Self::parse(path, &files::read_text(path)?),
        }
    }

    pub fn is_one(path: &Path) -> bool {
        let has_steps = |text: String| {
            toml::from_str::<toml::Table>(&text)
                .is_ok_and(|file| file.get("turns").is_some_and(toml::Value::is_array))
        };
        files::read_text(path)
            .map_or_else(|_| BUILT_IN.iter().any(|(name, _)| path == Path::new(name)), has_steps)
    }

    fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut scenario =
            Self { path: path.to_owned(), text: text.to_owned(), ..parse_toml(path, text)? };
        if scenario.name.is_empty() {
            scenario.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        if let Some((only, _)) = scenario.servers.first().filter(|_| scenario.servers.len() == 1) {
            let steps = scenario
                .turns
                .iter_mut()
                .flat_map(|turn| &mut turn.get_mut().steps)
                .map(Spanned::get_mut);
            steps
                .filter(|step| step.server.is_empty())
                .for_each(|step| step.server.clone_from(only));
        }
        scenario.check()?;
        Ok(scenario)
    }

    /// An error with the line of that part of the file.
    pub fn mistake<T>(&self, part: &Spanned<T>, message: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}: {message}", self.line_of(part))
    }

    pub fn place_of(&self, turn: usize) -> String {
        self.line_of(&self.turns[turn])
    }

    fn line_of<T>(&self, part: &Spanned<T>) -> String {
        format!(
            "{}:{}",
            self.path.display(),
            self.text[..part.span().start].matches('\n').count() + 1
        )
    }

    fn check(&self) -> Result<()> {
        if let Some(version) =
            self.version.as_ref().filter(|version| *version.get_ref() != FORMAT_VERSION)
        {
            return Err(self.mistake(version, "this format is not known; upgrade ctxtax"));
        }
        for (name, server) in &self.servers {
            let Server { catalog, demo, command, url, .. } = server.get_ref();
            if [catalog, demo, command, url].into_iter().flatten().count() != 1 {
                return Err(self.mistake(
                    server,
                    format_args!(
                        "server {name:?} needs one of `command`, `url`, `catalog` and `demo`"
                    ),
                ));
            }
        }
        if !self.tasks.is_empty() {
            return self.check_tasks();
        }
        for step in self.turns.iter().flat_map(|turn| &turn.get_ref().steps) {
            let names = || self.servers.keys().cloned().collect::<Vec<_>>().join(", ");
            let server = self.servers.get(&step.get_ref().server).ok_or_else(|| {
                self.mistake(step, format_args!("`server` must be one of {}", names()))
            })?;
            let result = server
                .get_ref()
                .catalog
                .as_ref()
                .map(|_| self.result_of(step.get_ref()))
                .transpose();
            step.get_ref()
                .arguments()
                .and(result)
                .map_err(|error| self.mistake(step, format_args!("{error:#}")))?;
        }
        let steps: usize = self.turns.iter().map(|turn| turn.get_ref().steps.len().max(1)).sum();
        match self.turns.last() {
            None => bail!("{}: add a [[tasks]] or a [[turns]] table", self.path.display()),
            Some(last) if last.get_ref().steps.is_empty() => {
                Err(self.mistake(last, "the last turn needs a [[turns.steps]] table"))
            }
            Some(last) if steps.saturating_mul(self.rounds()) > MAX_STEPS => Err(self.mistake(
                last,
                format_args!("there are more than the limit of {MAX_STEPS} steps; split the file"),
            )),
            Some(_) => Ok(()),
        }
    }

    fn check_tasks(&self) -> Result<()> {
        if let Some(turn) = self.turns.first() {
            return Err(self
                .mistake(turn, "a scenario has [[tasks]] or [[turns]], not both; split the file"));
        }
        if self.repeat.is_some() {
            bail!(
                "{}: `repeat` is for [[turns]]; repeat tasks with --repeats",
                self.path.display()
            );
        }
        let mut names = std::collections::HashSet::new();
        for task in &self.tasks {
            let fault = match task.get_ref() {
                Task { name, .. } if !names.insert(name) => "another task has this name",
                _ if names.len() > MAX_STEPS => {
                    "there are more than the limit of 10,000 tasks; split the file"
                }
                it if !it.can_fail() => {
                    "nothing could fail this task; give it `check`, `expect` or `requires`"
                }
                it if it
                    .servers_named()
                    .any(|glob| !self.servers.keys().any(|it| glob.matches(it))) =>
                {
                    "`requires` or `forbids` names a server that is not in [servers]"
                }
                _ => continue,
            };
            return Err(self.mistake(task, fault));
        }
        Ok(())
    }

    fn rounds(&self) -> usize {
        self.repeat.map_or(1, |repeat| repeat.get() as usize)
    }

    /// Each with its place in the file.
    pub fn turns(&self) -> impl Iterator<Item = (usize, &UserTurn)> {
        (0..self.rounds()).flat_map(|_| self.turns.iter().map(Spanned::get_ref).enumerate())
    }

    /// Real servers may share state, so their runs must not overlap.
    pub fn has_real_servers(&self) -> bool {
        self.servers
            .values()
            .map(Spanned::get_ref)
            .any(|server| server.command.is_some() || server.url.is_some())
    }

    pub fn folder(&self) -> PathBuf {
        std::path::absolute(&self.path)
            .ok()
            .and_then(|path| path.parent().map(Path::to_owned))
            .unwrap_or_default()
    }

    fn result_of(&self, step: &Step) -> Result<Json> {
        let of_text = |text: &str| {
            Json::object([("content", Json::array([&text_block(text)]))])
                .with("isError", &Json::of(&step.fails))
        };
        match (&step.result, &step.result_file, &step.result_json) {
            (Some(text), None, None) => Ok(of_text(text)),
            (None, Some(path), None) => Ok(of_text(&files::read_text(&self.folder().join(path))?)),
            (None, None, Some(json)) => {
                Json::parse(json.clone()).context("`result_json` is not JSON")
            }
            _ => bail!(
                "a catalogue cannot answer, so give one of `result`, `result_file` and `result_json`"
            ),
        }
    }

    /// Its servers and skills as in a `ctxtax.toml`. Skills, and what a catalogue is to answer, are
    /// written into `scratch`.
    pub fn config(&self, scratch: &Path) -> Result<Value> {
        self.config_in(scratch, &self.folder())
    }

    /// The same, with servers that start in the folder `work`.
    pub fn config_in(&self, scratch: &Path, work: &Path) -> Result<Value> {
        let own_folder = [("folder", Some(self.folder().display().to_string()))];
        let (program, mut tables) = (std::env::current_exe()?, json!({}));
        for (place, (name, server)) in self.servers.iter().enumerate() {
            let mut table = json!(server.get_ref());
            match server.get_ref() {
                Server { demo: Some(demo), .. } => {
                    (table["command"], table["args"]) =
                        (json!(program), json!(["demo-server", demo]))
                }
                Server { catalog: Some(catalog), .. } => {
                    let script = self
                        .script(name, catalog)
                        .map_err(|error| self.mistake(server, format_args!("{error:#}")))?;
                    let path = scratch.join(format!("replay-{place}.json"));
                    files::write_private(&path, Json::of(&script).as_bytes())?;
                    (table["command"], table["args"]) =
                        (json!(program), json!([REPLAY_COMMAND, path]));
                }
                Server { command: Some(command), cwd, args, .. } => {
                    let command = filled(command, &own_folder).unwrap_or_default();
                    table["args"] =
                        args.iter().flatten().filter_map(|it| filled(it, &own_folder)).collect();
                    table["cwd"] = json!(work.join(cwd.as_deref().unwrap_or_default()));
                    table["command"] = if command.starts_with('.') {
                        json!(self.folder().join(command))
                    } else {
                        json!(command)
                    };
                }
                _ => {}
            }
            tables[name] = table;
        }
        Ok(json!({"skills": self.write_skills(scratch)?.map(|folder| [folder]), "servers": tables}))
    }

    fn script(&self, server: &str, catalog: &str) -> Result<Replay> {
        let path = self.folder().join(catalog);
        let json = match catalog.trim_start().starts_with(['{', '[']) {
            true => parse_json("catalog".as_ref(), catalog)?,
            false => parse_json(&path, &files::read_text(&path)?)?,
        };
        let saved = SavedCatalog::read(&json)?.context("`catalog` has no `tools` array")?;
        let mut answers = Vec::new();
        for (task, steps) in self.turns.iter().map(|turn| &turn.get_ref().steps).enumerate() {
            for step in steps.iter().map(Spanned::get_ref).filter(|step| step.server == server) {
                answers.push(RecordedAnswer {
                    task,
                    tool: step.tool.clone(),
                    arguments: step.arguments()?,
                    result: self.result_of(step)?,
                });
            }
        }
        Ok(Replay::new(&saved.catalog, answers))
    }
}

impl Step {
    pub fn arguments(&self) -> Result<Json> {
        let arguments = match &self.arguments {
            None => Some(Json::EMPTY_OBJECT),
            Some(Value::String(json)) => Json::parse(json.clone()).ok(),
            Some(table) => Some(Json::of(table)),
        };
        arguments
            .filter(Json::is_object)
            .context("`arguments` must be a table, or a string that holds a JSON object")
    }
}

impl UserTurn {
    /// As text. A table or an array is its JSON.
    pub fn expected(&self) -> Option<String> {
        self.expect.as_ref().map(task::as_text)
    }
}
