//! `ctxtax measure`: what a set of servers costs before anything is called.

mod baseline;
mod gather;
mod render;

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

pub use baseline::Growth;
pub use gather::{Gathered, Inputs};

use crate::catalog::{ListKind, SavedCatalog, ToolCount, names};
use crate::config::{Mode, Presentation};
use crate::protocol::Era;
use crate::surface::{Offer, Surface, View};
use crate::tokens::{DefinitionCost, Tokenizer};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub presentation: Presentation,
    pub tokenizer: Tokenizer,
    pub turns: u64,
    pub context_window: u64,
    /// How many of the heaviest tools to show.
    pub top: usize,
}

#[derive(Debug, Serialize)]
pub struct Measurement {
    pub tokenizer: Tokenizer,
    pub tools: ToolCount,
    /// Whether the figures are of compacted schemas.
    pub compact: bool,
    /// Of the enabled tools.
    pub definitions: u64,
    pub instructions: u64,
    /// Their sum, which every turn pays.
    pub per_turn: u64,
    pub turns: u64,
    pub cumulative: u64,
    pub context_window: u64,
    /// Some servers or tools are missing from these figures.
    pub partial: bool,
    pub servers: Vec<MeasuredServer>,
    /// What the proxy would serve.
    pub modes: Vec<MeasuredMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Growth>,
    #[serde(skip)]
    top: usize,
}

#[derive(Debug, Serialize)]
pub struct MeasuredServer {
    pub name: String,
    pub definitions: u64,
    pub instructions: u64,
    pub tools: Vec<MeasuredTool>,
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
}

#[derive(Debug, Serialize)]
pub struct MeasuredMode {
    pub mode: Mode,
    pub compact: bool,
    /// Entries of `tools/list`.
    pub listed: u64,
    pub definitions: u64,
    pub instructions: u64,
    pub per_turn: u64,
    /// Why `auto` chose as it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

fn modes(gathered: &[Gathered], options: Options) -> Vec<MeasuredMode> {
    let offers = Offer::all(
        gathered
            .iter()
            .map(|server| (server.name.clone(), server.policy.clone(), server.catalog.clone()))
            .collect(),
    );
    let measure = |(mode, compact)| {
        let presentation = Presentation { mode, compact, ..options.presentation };
        let view = View::new(presentation, Era::Legacy, options.tokenizer);
        let surface = Surface::new(
            offers.clone(),
            if mode == Mode::AlwaysOn && !compact { view.baseline() } else { view.forcing(mode) },
        );
        let ((definitions, instructions), listed) =
            (surface.cost(), surface.listed.elements().len() as u64);
        MeasuredMode {
            mode,
            compact,
            listed,
            definitions,
            instructions,
            per_turn: definitions + instructions,
            reason: surface.reason,
        }
    };
    let compact = options.presentation.compact;
    [
        (Mode::AlwaysOn, false),
        (Mode::AlwaysOn, true),
        (Mode::Deferred, compact),
        (Mode::Search, compact),
        (Mode::Auto, compact),
        (Mode::Code, compact),
    ]
    .map(measure)
    .into()
}

impl Measurement {
    pub fn new(gathered: &[Gathered], options: Options) -> Self {
        let servers: Vec<_> = gathered
            .iter()
            .map(|server| {
                MeasuredServer::new(server, options.tokenizer, options.presentation.compact)
            })
            .collect();
        let definitions = servers.iter().map(|server| server.definitions).sum();
        let instructions = servers.iter().map(|server| server.instructions).sum();
        let per_turn: u64 = definitions + instructions;
        Self {
            tokenizer: options.tokenizer,
            compact: options.presentation.compact,
            tools: servers
                .iter()
                .flat_map(|server| &server.tools)
                .map(|tool| tool.enabled)
                .collect(),
            definitions,
            instructions,
            per_turn,
            turns: options.turns,
            cumulative: per_turn.saturating_mul(options.turns),
            context_window: options.context_window,
            partial: servers.iter().any(|server| server.error.is_some()),
            servers,
            modes: modes(gathered, options),
            baseline: None,
            top: options.top,
        }
    }
}

impl MeasuredServer {
    fn new(gathered: &Gathered, tokenizer: Tokenizer, compact: bool) -> Self {
        let items =
            gathered.catalog.as_ref().map_or(&[][..], |catalog| catalog.items(ListKind::Tools));
        let measure = |item: &crate::catalog::Item| MeasuredTool {
            name: item.key.clone(),
            enabled: gathered.policy.enables(&item.key),
            cost: tokenizer.split_definition(&if compact {
                crate::catalog::compacted(&item.raw)
            } else {
                item.raw.clone()
            }),
        };
        let tools: Vec<_> = items.iter().map(measure).collect();
        let instructions =
            gathered.catalog.as_ref().and_then(|catalog| catalog.identity.instructions());
        let unmatched_globs = gathered.policy.unmatched(items.iter().map(|item| item.key.as_str()));
        Self {
            name: gathered.name.clone(),
            definitions: tools
                .iter()
                .filter(|tool| tool.enabled)
                .map(|tool| tool.cost.tokens)
                .sum(),
            instructions: instructions.map_or(0, |text| tokenizer.count(&text)),
            tools,
            error: gathered.error.clone(),
            stderr: gathered.stderr.clone(),
            unmatched_globs: if gathered.error.is_none() { unmatched_globs } else { Vec::new() },
        }
    }
}

/// Writes one file per server. That of a server that failed is left as it was.
pub fn save(gathered: &[Gathered], folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    for (server, stem) in
        gathered.iter().zip(names::prefixes(gathered.iter().map(|server| server.name.as_str())))
    {
        if let Some(catalog) = &server.catalog {
            let path = folder.join(format!("{stem}.json"));
            let text = SavedCatalog::render(&server.name, catalog, &server.policy);
            std::fs::write(&path, text)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}
