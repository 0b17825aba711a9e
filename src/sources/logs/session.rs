//! [`Session`]: what one thread of an import counts with, and the turns that it has found.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::Arc;

use super::guessed;
use crate::account::{Event, Key, Observed, PartKind, SeenPart, Source, SurfaceCost};
use crate::hosts::files::{Environment, HostKind};
use crate::ledger::store::NumberedEvent;
use crate::mcp::protocol::Json;
use crate::model::counting::{CountingModel, Endpoint};
use crate::model::requests::{Item, Prompt};
use crate::model::tokens::Tokenizer;
use crate::settings::config::Affiliation;
use crate::sources::prompt::{
    Counted, CountedFor, Naming, Offered, Preamble, PromptCounter, Tokens,
};
use crate::sources::reported::Intake;

const REMEMBERED_LISTS: usize = 100;
const REMEMBERED_RESULTS: usize = 10_000;

pub(super) struct Session<'a> {
    pub host: HostKind,
    /// The keys in the host's config, for a host whose tool names do not show where the server's ends.
    pub servers: Vec<String>,
    /// Codex's logs by thread, since a fork's history is in its parent's.
    pub threads: &'a HashMap<String, PathBuf>,
    /// Set while the log in hand lies in one of this user's hosts' folders.
    pub own_home: Option<Environment>,
    guesses: HashMap<Key, Vec<SeenPart>>,
    importer: Key,
    affiliation: Affiliation,
    pub tokenizer: Tokenizer,
    pub turns: Vec<NumberedEvent>,
    /// A turn of the log in hand was left out, as its usage cannot be true.
    pub has_impossible_usage: bool,
    pub intake: Intake,
    counter: PromptCounter,
    /// By digests of what they were counted from.
    hasher: foldhash::quality::RandomState,
    preambles: HashMap<u64, Arc<Preamble>>,
    results: HashMap<u64, Tokens>,
    surfaces: HashMap<u64, Arc<SurfaceCost>>,
    /// The model that was last counted for.
    model: (String, CountingModel),
}

impl<'a> Session<'a> {
    pub(super) fn new(
        importer: Key,
        affiliation: Affiliation,
        tokenizer: Tokenizer,
        threads: &'a HashMap<String, PathBuf>,
    ) -> Self {
        Self {
            host: HostKind::ClaudeCode,
            servers: Vec::new(),
            threads,
            own_home: None,
            guesses: HashMap::new(),
            importer,
            affiliation,
            tokenizer,
            turns: Vec::new(),
            has_impossible_usage: false,
            intake: Intake::new(tokenizer),
            counter: PromptCounter::new(tokenizer),
            hasher: Default::default(),
            preambles: HashMap::new(),
            results: HashMap::new(),
            surfaces: HashMap::new(),
            model: (String::new(), CountingModel::of("", Endpoint::Usual)),
        }
    }

    /// Until a log names its model, the host's default stands in.
    fn reading(&mut self, model: &str) -> (&mut PromptCounter, CountedFor<'_>) {
        let model =
            if model.is_empty() { self.host.default_model().unwrap_or_default() } else { model };
        if self.model.0 != model {
            self.model = (model.to_owned(), CountingModel::of(model, Endpoint::Usual));
        }
        let naming = Naming { servers: &self.servers, ..Naming::of_host(self.host) };
        (&mut self.counter, CountedFor { naming, model: &self.model.1 })
    }

    pub(super) fn count(&mut self, item: &Item, model: &str) -> Counted {
        let (counter, reading) = self.reading(model);
        counter.item(item, &reading)
    }

    pub(super) fn of_result(&mut self, parts: &[Item], model: &str) -> Tokens {
        let (counter, reading) = self.reading(model);
        parts.iter().map(|part| counter.of_result(part, &reading).tokens).sum()
    }

    /// The parts of the texts and images among `items`. See [`PromptCounter::sections`] for `plain`.
    pub(super) fn sections(
        &mut self,
        items: &[Item],
        plain: Option<(PartKind, &str)>,
        model: &str,
    ) -> Vec<SeenPart> {
        let (counter, reading) = self.reading(model);
        let of_item = |item: &Item| match item {
            Item::Text { text, by } => counter.sections(text, *by, plain, &reading),
            Item::Image(_) => counter.item(item, &reading).parts,
            _ => Vec::new(),
        };
        items.iter().flat_map(of_item).collect()
    }

    /// Of the prompt that `read` makes of `written`. Every session of a host logs the same lists again.
    pub(super) fn preamble(
        &mut self,
        written: &Json,
        model: &str,
        read: impl FnOnce() -> Prompt,
    ) -> Arc<Preamble> {
        let key = self.hasher.hash_one((written.as_bytes(), model, self.host));
        if let Some(known) = self.preambles.get(&key) {
            return known.clone();
        }
        let (counter, reading) = self.reading(model);
        let preamble = Arc::new(counter.preamble(&read(), &reading));
        remember(&mut self.preambles, key, preamble, REMEMBERED_LISTS)
    }

    /// Of a result whose texts and images `read` takes from `written`. Forks and patches repeat results.
    pub(super) fn result(
        &mut self,
        written: &Json,
        model: &str,
        read: impl FnOnce() -> Vec<Item>,
    ) -> Tokens {
        let key = self.hasher.hash_one((written.as_bytes(), model, self.host));
        if let Some(known) = self.results.get(&key) {
            return *known;
        }
        let tokens = self.of_result(&read(), model);
        remember(&mut self.results, key, tokens, REMEMBERED_RESULTS)
    }

    /// Of the fixed prompt of a conversation in `folder`, in the model's tokens.
    pub(super) fn guesses(&mut self, folder: &str, model: &str) -> Vec<SeenPart> {
        let ratio = self.reading(model).1.model.family.usual_text_ratio();
        let parts = self.guesses.entry(Key::of(&(self.host, folder, self.own_home.is_some())));
        let parts = parts.or_insert_with(|| {
            guessed::parts(self.host, folder.as_ref(), self.own_home.as_ref(), self.tokenizer)
        });
        let scaled = |part: &SeenPart| SeenPart {
            tokens: (part.tokens as f64 * ratio) as u64,
            ..part.clone()
        };
        parts.iter().map(scaled).collect()
    }

    pub(super) fn surface(&mut self, offered: &Offered) -> Arc<SurfaceCost> {
        let tools =
            Vec::from_iter(offered.tools.iter().map(|(target, tokens)| (target, tokens.ours)));
        let instructions = Vec::from_iter(
            offered.instructions.iter().map(|(server, tokens)| (server, tokens.ours)),
        );
        let key = self.hasher.hash_one((tools, instructions, offered.host_defers));
        let known = self.surfaces.get(&key).cloned();
        known.unwrap_or_else(|| {
            remember(
                &mut self.surfaces,
                key,
                Arc::new(offered.surface(self.tokenizer)),
                REMEMBERED_LISTS,
            )
        })
    }

    pub(super) fn source(&self, project: Option<&str>) -> Source {
        let affiliation =
            Affiliation { project: project.map(str::to_owned), ..self.affiliation.clone() };
        let key = source_key(self.importer, self.host, &affiliation);
        Source { affiliation, ..Source::new(key, self.host.name(), self.tokenizer) }
    }

    /// A turn's place in the ledger depends only on its `id`, so it is booked once whichever log has it.
    pub(super) fn book(
        &mut self,
        id: Key,
        source: Arc<Source>,
        conversation: &str,
        turn: Observed,
    ) {
        self.turns.push(NumberedEvent {
            writer: Key::of(&(self.host.name(), self.tokenizer.name())),
            sequence: id.0,
            event: Event::Observed {
                source,
                conversation: conversation.to_owned(),
                turn: Box::new(turn),
            },
        });
    }
}

pub(super) fn source_key(importer: Key, host: HostKind, whose: &Affiliation) -> Key {
    let Affiliation { team, user, project, .. } = whose;
    let names = (team.is_some() || user.is_some()).then(|| Key::of(&(team, user)));
    Key::of(&(importer, host.name(), project)).within(names)
}

/// When there are `most`, it starts afresh.
fn remember<T: Clone>(known: &mut HashMap<u64, T>, key: u64, value: T, most: usize) -> T {
    if known.len() == most {
        known.clear();
    }
    known.entry(key).or_insert(value).clone()
}
