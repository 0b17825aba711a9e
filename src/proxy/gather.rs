//! Getting catalogues: from files, or from servers started for the purpose.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};

use crate::hosts::files::{
    Environment, HostFile, HostKind, PromptFiles, Setup, parse_json, wrapped,
};
use crate::hosts::profiles::{HostProfile, ListSize};
use crate::model::tokens::Tokenizer;
use crate::plumbing::{files, text};
use crate::proxy::servers::{Context, Events, Failure, Greeting, Server};
use crate::settings::config::{
    Config, Launch, Loaded, Presentation, Program, ServerConfig, SkillFolder, Span,
};
use crate::tools::catalog::{Catalog, Item, ListKind, Ruleset, SavedCatalog};
use crate::tools::skills;
use crate::tools::surface::Offer;

const AT_ONCE: usize = 32;
const OTHER_LISTS_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Gathered {
    pub name: String,
    pub ruleset: Arc<Ruleset>,
    pub catalog: Option<Arc<Catalog>>,
    pub error: Option<String>,
    pub needs_login: bool,
    pub stderr: Vec<String>,
}

impl Gathered {
    pub fn tools(&self) -> &[Item] {
        self.catalog.as_ref().map_or(&[], |catalog| catalog.items(ListKind::Tools))
    }

    pub fn enabled_tools(&self) -> impl Iterator<Item = &Item> {
        self.tools().iter().filter(|tool| self.ruleset.enables(&tool.key))
    }

    /// Of all their enabled definitions.
    pub fn size_of<'a>(servers: impl IntoIterator<Item = &'a Self>) -> ListSize {
        let sizes = Vec::from_iter(
            servers.into_iter().flat_map(Self::enabled_tools).map(|it| it.raw.byte_len()),
        );
        ListSize { bytes: sizes.iter().sum(), tools: sizes.len() }
    }

    /// As a proxy would hold them, each under the ruleset that it is given.
    pub fn offers<'a>(
        servers: impl IntoIterator<Item = &'a Self>,
        ruleset: impl Fn(&Self) -> Arc<Ruleset>,
    ) -> Vec<Offer> {
        let offer = |server: &Self| (server.name.clone(), ruleset(server), server.catalog.clone());
        Offer::all(servers.into_iter().map(offer).collect())
    }

    /// For a command that goes on without the server.
    pub fn warn_of_error(&self) {
        if let Some(error) = &self.error {
            let warning = format!("left out or incomplete: server {:?}: {error}", self.name);
            tracing::warn!("{}", crate::plumbing::text::printable(&warning));
        }
    }
}

enum Input {
    Saved(Gathered),
    Live(Arc<ServerConfig>, Arc<Context>),
}

/// Everything to be measured, read and checked before any server starts.
#[derive(Default)]
pub struct Inputs {
    inputs: Vec<Input>,
    /// The first that a config file names.
    pub tokenizer: Option<Tokenizer>,
    pub ledger: Option<String>,
    /// That of the last config file.
    pub presentation: Presentation,
    pub skills: Vec<SkillFolder>,
    pub instruction_files: Vec<PathBuf>,
    pub profile: Option<HostProfile>,
    /// The one that the host's settings name.
    pub model: Option<String>,
    /// The files of a host that was found.
    pub found_in: Vec<PathBuf>,
    pub prompt_files: Option<PromptFiles>,
    pub was_found: bool,
    /// As in [`Setup`].
    pub unread: Vec<String>,
    pub passed_over: Vec<String>,
    /// These two count for the configs that are added later.
    pub withheld_variables: Vec<String>,
    pub shows_values: bool,
    /// Overrides each file's `limits.start_timeout`.
    timeout: Option<Span>,
}

impl Inputs {
    pub fn new(timeout: Option<Span>, host: Option<HostKind>, environment: &Environment) -> Self {
        let mut inputs = Self { timeout, ..Self::default() };
        host.into_iter().for_each(|host| inputs.set_host(host, &Setup::without_files(environment)));
        inputs
    }

    pub fn set_host(&mut self, host: HostKind, setup: &Setup) {
        self.profile = Some(HostProfile::of_setup(host, setup));
        self.model = setup.model().map(str::to_owned);
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    pub fn has_prompt_files(&self) -> bool {
        self.prompt_files.as_ref().is_some_and(|it| !it.found.is_empty())
    }

    /// A config, a saved catalogue, a folder of those or of skills, or an instruction file.
    pub fn add_path(&mut self, path: &Path, environment: &Environment) -> Result<()> {
        let folder = if path.ends_with("SKILL.md") {
            std::path::absolute(path)?.with_file_name("")
        } else {
            path.to_owned()
        };
        if !skills::manifests(&folder).is_empty() {
            self.skills.push(SkillFolder { path: folder, is_trusted: false });
            return Ok(());
        }
        if is_instruction_file(path) {
            self.instruction_files.push(path.to_owned());
            return Ok(());
        }
        if path.is_dir() {
            return self.add_saved(path);
        }
        let host = self.profile.map(|profile| profile.host);
        match Loaded::read(path, environment)? {
            Loaded::Config(config) => {
                let file = HostFile::read(path, None)?;
                // The host's own file also says which model it uses.
                if let Some(host) = host.filter(|host| file.host == Some(*host)) {
                    self.set_host(host, &Setup::of_file(file, environment));
                }
                self.add_config(*config, Some(path));
            }
            Loaded::OtherJson(json) => self.inputs.push(Input::Saved(saved(path, &json)?)),
        }
        Ok(())
    }

    /// A saved catalogue, or a folder of them.
    pub fn add_saved(&mut self, path: &Path) -> Result<()> {
        let all = if path.is_dir() { read_folder(path)? } else { vec![read_saved(path)?] };
        self.inputs.extend(all.into_iter().map(Input::Saved));
        Ok(())
    }

    pub fn add_config(&mut self, mut config: Config, path: Option<&Path>) {
        config.limits.start_timeout = self.timeout.unwrap_or(config.limits.start_timeout);
        if self.shows_values {
            config.show_values();
        }
        let context = Arc::new(Context {
            limits: config.limits,
            config_path: path.map(Path::to_owned),
            withheld_variables: self.withheld_variables.clone(),
            ..Context::default()
        });
        self.tokenizer = self.tokenizer.or(config.tokenizer);
        self.ledger = self.ledger.take().or(config.ledger);
        self.skills.append(&mut config.skills);
        if path.is_some() {
            self.presentation = config.presentation;
        }
        self.inputs
            .extend(config.servers.into_iter().map(|server| Input::Live(server, context.clone())));
    }

    /// Replaces each server that is a ctxtax proxy with a config by that config's servers. Gives the
    /// names and files of those.
    pub fn look_behind_proxies(
        &mut self,
        environment: &Environment,
    ) -> Result<Vec<(String, PathBuf)>> {
        let mut found = Vec::new();
        self.inputs.retain(|input| {
            let proxy = input.as_proxy();
            let is_plain = proxy.is_none();
            found.extend(
                proxy.map(|(name, program, file)| (name.to_owned(), program.env.clone(), file)),
            );
            is_plain
        });
        let follow = |(name, variables, file): (_, _, PathBuf)| {
            let mut environment = environment.clone();
            environment.0.extend(variables);
            self.add_path(&file, &environment).map(|()| (name, file))
        };
        found.into_iter().map(follow).collect()
    }

    pub async fn gather(self) -> Result<Vec<Gathered>> {
        let has_texts = !self.skills.is_empty()
            || !self.instruction_files.is_empty()
            || self.prompt_files.is_some();
        ensure!(
            !self.inputs.is_empty() || has_texts,
            "there is nothing to measure: no server is enabled"
        );
        let contexts: Vec<_> = self.inputs.iter().filter_map(Input::context).collect();
        let progress = if contexts.is_empty() {
            ProgressBar::hidden()
        } else {
            ProgressBar::new(contexts.len() as u64)
        };
        progress.set_style(ProgressStyle::with_template(
            "{spinner} starting servers {pos}/{len} ({elapsed})",
        )?);
        progress.enable_steady_tick(Duration::from_millis(100));
        let gather = async |(place, input)| match input {
            Input::Saved(gathered) => (place, gathered),
            Input::Live(server, context) => {
                let gathered = ask(server, &context, self.profile).await;
                progress.inc(1);
                let done = progress.position();
                let outcome = if gathered.catalog.is_some() { "listed" } else { "failed" };
                progress.suspend(|| {
                    eprintln!(
                        "[{}/{}] {} {outcome}",
                        done,
                        contexts.len(),
                        text::printable(&gathered.name)
                    )
                });
                (place, gathered)
            }
        };
        let mut gathered: Vec<_> = stream::iter(self.inputs.into_iter().enumerate())
            .map(gather)
            .buffer_unordered(AT_ONCE)
            .collect()
            .await;
        progress.finish_and_clear();
        for context in &contexts {
            context.wait_for_exits().await;
        }
        gathered.sort_by_key(|(place, _)| *place);
        Ok(with_distinct_names(gathered.into_iter().map(|(_, gathered)| gathered).collect()))
    }
}

impl Input {
    fn as_proxy(&self) -> Option<(&str, &Program, PathBuf)> {
        let Self::Live(server, _) = self else { return None };
        let Launch::Program(program) = &server.launch else { return None };
        let file = wrapped::config_in(&program.command, &program.args)?;
        Some((&server.name, program, program.cwd.clone().unwrap_or_default().join(file)))
    }

    fn context(&self) -> Option<Arc<Context>> {
        match self {
            Self::Live(_, context) => Some(context.clone()),
            Self::Saved(_) => None,
        }
    }
}

async fn ask(
    config: Arc<ServerConfig>,
    context: &Arc<Context>,
    profile: Option<HostProfile>,
) -> Gathered {
    let mut client = Greeting::own();
    if let Some(profile) = profile {
        client.revision = profile.revision();
        client.capabilities = profile.capabilities();
    }
    let ruleset = Arc::new(Ruleset::of(&config.tools));
    let server = Server::start(config, context, Arc::new(client), Events::default());
    let failure = server.ensure(ListKind::Tools).await.err();
    let stderr = if failure.is_some() { server.stderr_tail() } else { Vec::new() };
    // Some servers add tools as soon as they have been greeted.
    if failure.is_none() {
        let others = [ListKind::Resources, ListKind::Templates, ListKind::Prompts]
            .into_iter()
            .filter(|kind| server.offers(kind.capability()));
        // These cost nothing on a turn, so a server that is slow about them is not waited for.
        tokio::time::timeout(
            OTHER_LISTS_PATIENCE,
            join_all(others.map(|kind| server.ensure(kind))),
        )
        .await
        .ok();
        server.settled().await;
    }
    server.stop();
    Gathered {
        name: server.name().to_owned(),
        ruleset,
        needs_login: matches!(failure, Some(Failure::NeedsLogin { .. })),
        catalog: server.catalog().filter(|_| failure.is_none()),
        error: failure
            .map(|failure| server.describe(&failure))
            .or_else(|| server.cut_short(ListKind::Tools)),
        stderr,
    }
}

pub fn is_instruction_file(path: &Path) -> bool {
    path.extension().is_some_and(|found| {
        ["md", "mdc", "markdown", "txt", "prompt"]
            .iter()
            .any(|known| found.eq_ignore_ascii_case(known))
    })
}

pub fn read_folder(folder: &Path) -> Result<Vec<Gathered>> {
    let entries = std::fs::read_dir(folder)
        .with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let is_json = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "json");
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_json).collect();
    ensure!(
        !paths.is_empty(),
        "{} holds no .json catalogues; make some with `ctxtax measure --save`",
        folder.display()
    );
    paths.sort();
    paths.iter().map(|path| read_saved(path)).collect()
}

fn read_saved(path: &Path) -> Result<Gathered> {
    saved(path, &parse_json(path, &files::read_text(path)?)?)
}

fn saved(path: &Path, json: &crate::mcp::protocol::Json) -> Result<Gathered> {
    let saved = SavedCatalog::read(json).with_context(|| path.display().to_string())?;
    let saved = saved.with_context(|| format!("{} has neither `mcpServers` nor a `tools` array; give a config or a saved tools/list answer", path.display()))?;
    Ok(Gathered {
        name: saved
            .server
            .unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned()),
        ruleset: Arc::new(Ruleset::disabling(&saved.disabled)),
        catalog: Some(Arc::new(saved.catalog)),
        error: saved
            .has_more_pages
            .then(|| "the file is one page of a longer list; measure the server itself".to_owned()),
        needs_login: false,
        stderr: Vec::new(),
    })
}

/// Two files may each have a server of the same name.
fn with_distinct_names(mut servers: Vec<Gathered>) -> Vec<Gathered> {
    let mut taken = HashSet::new();
    for server in &mut servers {
        let numbered = (2..).map(|number| format!("{}-{number}", server.name));
        let free = std::iter::once(server.name.clone())
            .chain(numbered)
            .find(|name| taken.insert(name.clone()));
        server.name = free.unwrap_or_default();
    }
    servers
}
