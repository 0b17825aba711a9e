//! `ctxtax measure`: what a set of servers costs before anything is called.

mod baseline;
pub mod kept;
mod model;
mod modes;
mod prompt;
mod render;
mod texts;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
pub use baseline::{Allowance, Growth};
pub use model::{CountApi, InModelTokens};
use modes::{MeasuredMode, modes};
pub use prompt::{FixedPrompt, RecentWork};
use serde::Serialize;
pub use texts::Texts;

use crate::account::{CallKind, Habits, Tariff};
use crate::hosts::files::wrapped::ENTRY_NAME;
use crate::hosts::profiles::{HostProfile, Summary};
use crate::mcp::protocol::{Era, Json};
use crate::mcp::schema::compacted;
use crate::model::tokens::{DefinitionCost, Tokenizer};
use crate::plumbing::files;
use crate::proxy::gather::Gathered;
use crate::settings::config::{Mode, Presentation};
use crate::tools::catalog::{Item, ListKind, SavedCatalog, ToolCount, names};
use crate::tools::skills::Library;
use crate::tools::surface::{Offer, Surface, Tool, View};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub presentation: Presentation,
    pub tokenizer: Tokenizer,
    pub profile: Option<HostProfile>,
    pub turns: u64,
    pub context_window: u64,
    /// How many of the heaviest tools to show.
    pub top: usize,
}

#[derive(Debug, Serialize)]
pub struct Measurement {
    #[serde(skip)]
    pub configured_mode: Mode,
    pub tokenizer: Tokenizer,
    /// The host that the figures are for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Summary>,
    /// Where that host's servers were found.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<InModelTokens>,
    /// Of a host that was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fixed_prompt: Option<FixedPrompt>,
    pub tools: ToolCount,
    /// Whether the figures are of compacted schemas.
    pub compact: bool,
    /// Of the enabled tools.
    pub definitions: u64,
    pub instructions: u64,
    /// Their sum with idle skills and instruction files, which every turn pays.
    pub per_turn: u64,
    pub turns: u64,
    pub cumulative: u64,
    pub context_window: u64,
    /// Some servers or tools are missing from these figures.
    pub partial: bool,
    /// Files that exist and could not be read, each with the reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<String>,
    /// Files with servers that the host would not start here, each with the reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passed_over: Vec<String>,
    pub servers: Vec<MeasuredServer>,
    #[serde(flatten)]
    pub texts: Texts,
    pub by_kind: Vec<MeasuredKind>,
    /// What the proxy would serve.
    pub modes: Vec<MeasuredMode>,
    /// How the bill of their task is modelled.
    pub price_model: String,
    pub assumed: Habits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Growth>,
    #[serde(skip)]
    options: Options,
}

#[derive(Debug, Serialize)]
pub struct MeasuredServer {
    pub name: String,
    pub definitions: u64,
    pub instructions: u64,
    pub tools: Vec<MeasuredTool>,
    #[serde(skip)]
    pub has_catalog: bool,
    /// Why it is missing or incomplete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stderr: Vec<String>,
    /// Globs in its tool lists that match nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmatched_globs: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct MeasuredTool {
    pub name: String,
    pub enabled: bool,
    #[serde(flatten)]
    pub cost: DefinitionCost,
    /// What it adds once a host that defers has loaded it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loaded: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct MeasuredKind {
    pub kind: CallKind,
    pub count: u64,
    pub controlled_by: &'static str,
    pub costs: &'static str,
    pub per_turn: u64,
}

fn by_kind(
    gathered: &[Gathered],
    tools: ToolCount,
    definitions: u64,
    texts: &Texts,
) -> Vec<MeasuredKind> {
    let count = |kind| {
        gathered
            .iter()
            .filter_map(|server| server.catalog.as_ref())
            .map(|it| it.items(kind).len() as u64)
            .sum::<u64>()
    };
    let kinds = [
        (CallKind::Tool, tools.enabled, definitions),
        (CallKind::Resource, count(ListKind::Resources) + count(ListKind::Templates), 0),
        (CallKind::Prompt, count(ListKind::Prompts), 0),
        (CallKind::Skill, texts.skills.len() as u64, texts.skills_idle.unwrap_or(0)),
    ];
    kinds
        .map(|(kind, count, per_turn)| MeasuredKind {
            kind,
            count,
            controlled_by: kind.terms()[0],
            costs: kind.terms()[1],
            per_turn,
        })
        .into()
}

fn offers(gathered: &[Gathered]) -> Vec<Offer> {
    Gathered::offers(gathered, |server| server.ruleset.clone())
}

/// Every enabled definition as a model would get it, under names that are distinct and valid.
pub fn definitions(gathered: &[Gathered], options: Options) -> Vec<Json> {
    let view = View::new(
        Presentation { filter: false, resource_tools: false, ..options.presentation },
        Era::Legacy,
        options.tokenizer,
    );
    let surface = Surface::new(offers(gathered), view.forcing(Mode::AlwaysOn));
    let rendered = |tool: &Tool| {
        let definition = tool
            .definition
            .with_string("name", &crate::plumbing::text::plain_name(&tool.served_name));
        options
            .profile
            .map_or(Some(definition.clone()), |profile| profile.definition(ENTRY_NAME, &definition))
    };
    surface.tools.iter().filter(|tool| tool.is_enabled()).filter_map(rendered).collect()
}

impl Measurement {
    pub fn new(
        gathered: &[Gathered],
        skills: &Arc<Library>,
        texts: Texts,
        options: Options,
        tariff: &Tariff,
    ) -> Self {
        let servers: Vec<_> =
            gathered.iter().map(|server| MeasuredServer::new(server, options)).collect();
        let definitions = servers.iter().map(|server| server.definitions).sum();
        let instructions = servers.iter().map(|server| server.instructions).sum();
        let per_turn: u64 = definitions + instructions + texts.per_turn();
        let tools =
            servers.iter().flat_map(|server| &server.tools).map(|tool| tool.enabled).collect();
        Self {
            tokenizer: options.tokenizer,
            profile: options.profile.map(HostProfile::summary),
            files: Vec::new(),
            unread: Vec::new(),
            passed_over: Vec::new(),
            configured_mode: options.presentation.mode,
            model: None,
            fixed_prompt: None,
            compact: options.presentation.compact,
            tools,
            definitions,
            instructions,
            per_turn,
            turns: options.turns,
            cumulative: per_turn.saturating_mul(options.turns),
            context_window: options.context_window,
            partial: servers.iter().any(|server| server.error.is_some())
                || !texts.skill_errors.is_empty(),
            by_kind: by_kind(gathered, tools, definitions, &texts),
            texts,
            servers,
            modes: modes(gathered, skills, options, tariff),
            price_model: tariff.general_model().to_owned(),
            assumed: tariff.habits,
            baseline: None,
            options,
        }
    }

    pub fn leave_out(&mut self, unread: Vec<String>, passed_over: Vec<String>) {
        self.partial |= !unread.is_empty();
        self.unread.extend(unread);
        self.passed_over.extend(passed_over);
    }
}

impl Options {
    fn listed(self, item: &Item) -> Json {
        if self.presentation.compact { compacted(&item.raw) } else { item.raw.clone() }
    }

    fn as_host_sends(self, server: &Gathered, listed: &Json) -> Option<Json> {
        self.profile
            .map_or(Some(listed.clone()), |profile| profile.definition(&server.name, listed))
    }

    fn instructions_of(self, server: &Gathered) -> Option<String> {
        let own = server.catalog.as_ref().and_then(|catalog| catalog.identity.instructions());
        match self.profile.filter(|_| !server.tools().is_empty()) {
            Some(profile) => profile.instructions(&server.name, own.as_deref()),
            None => own,
        }
    }
}

impl MeasuredServer {
    fn new(gathered: &Gathered, options: Options) -> Self {
        let (items, Options { tokenizer, profile, .. }) = (gathered.tools(), options);
        let measure = |item: &Item| {
            let listed = options.listed(item);
            let rendered = options.as_host_sends(gathered, &listed);
            let parts = rendered
                .map(|definition| tokenizer.split_definition(&definition))
                .unwrap_or_default();
            let by_host = profile.map(|it| {
                it.cost(tokenizer, &gathered.name, &listed, gathered.ruleset.is_always_loaded)
            });
            MeasuredTool {
                name: item.key.clone(),
                enabled: gathered.ruleset.enables(&item.key),
                cost: DefinitionCost {
                    tokens: by_host.map_or(parts.tokens, |cost| cost.idle),
                    ..parts
                },
                loaded: by_host.map(|cost| cost.loaded).filter(|loaded| *loaded > 0),
            }
        };
        let tools: Vec<_> = items.iter().map(measure).collect();
        let instructions = options.instructions_of(gathered);
        let unmatched_globs =
            gathered.ruleset.unmatched(items.iter().map(|item| item.key.as_str()));
        Self {
            name: gathered.name.clone(),
            definitions: tools
                .iter()
                .filter(|tool| tool.enabled)
                .map(|tool| tool.cost.tokens)
                .sum(),
            instructions: instructions.map_or(0, |text| tokenizer.count(&text)),
            tools,
            has_catalog: gathered.catalog.is_some(),
            error: gathered.error.clone(),
            stderr: gathered.stderr.clone(),
            unmatched_globs: if gathered.error.is_none() { unmatched_globs } else { Vec::new() },
        }
    }
}

/// Writes one file per server. That of a server that failed is left as it was.
pub fn save(gathered: &[Gathered], folder: &Path) -> Result<()> {
    if gathered.iter().all(|server| server.catalog.is_none()) {
        return Ok(());
    }
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    for (server, stem) in
        gathered.iter().zip(names::prefixes(gathered.iter().map(|server| server.name.as_str())))
    {
        if let Some(catalog) = &server.catalog {
            let path = folder.join(format!("{stem}.json"));
            let text = SavedCatalog::render(&server.name, catalog, &server.ruleset);
            std::fs::write(&path, text)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

/// Removes the files that [`save`] once wrote there for servers that are gone. Gives their paths.
pub fn remove_stale(gathered: &[Gathered], folder: &Path) -> Result<Vec<PathBuf>> {
    let is_stale = |path: &PathBuf| {
        let saved = files::read_text(path)
            .ok()
            .and_then(|text| SavedCatalog::read(&Json::parse(text).ok()?).ok()??.server);
        saved.is_some_and(|name| gathered.iter().all(|server| server.name != name))
    };
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let stale = Vec::from_iter(
        paths.filter(|path| path.extension().is_some_and(|it| it == "json")).filter(is_stale),
    );
    for path in &stale {
        std::fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(stale)
}
