//! From a prompt to counts. Past this point nothing holds content.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::tokens::Tokens;
use super::{Digests, Marking, Naming, Offered};
use crate::account::{CallIdentity, Key, MadeIn, PartKind, PartName, SeenCall, SeenPart, Target};
use crate::hosts::files::HostKind;
use crate::hosts::programs::Program;
use crate::hosts::sections::{self, Section};
use crate::hosts::{mentions, programs};
use crate::mcp::protocol::Json;
use crate::model::counting::{CountingModel, Rendered, Term, TextSize};
use crate::model::requests::{Author, Definition, Form, Item, Presence, Prompt};
use crate::model::tokens::Tokenizer;
use crate::plumbing::text;

/// Texts whose counts are remembered, in each of two generations.
const REMEMBERED: usize = 100_000;

/// Every request repeats its history, which is looked up instead of counted again.
pub struct PromptCounter {
    pub tokenizer: Tokenizer,
    hasher: foldhash::quality::RandomState,
    recent: HashMap<u64, Rendered>,
    older: HashMap<u64, Rendered>,
    pub bytes_tokenized: usize,
}

/// Whose request is being counted, and for which model.
pub struct CountedFor<'a> {
    pub naming: Naming<'a>,
    pub model: &'a CountingModel,
}

/// One item of a history.
#[derive(Clone)]
pub struct Counted {
    pub digest: u64,
    pub tokens: Tokens,
    pub unread_parts: u64,
    pub role: Role,
    /// Of a text or an image.
    pub parts: Vec<SeenPart>,
}

#[derive(Clone)]
pub enum Role {
    Text { is_from_model: bool },
    Call { id: u64, target: Arc<Target>, identity: CallIdentity, program: Option<Program> },
    Result { id: u64, failed: bool },
}

/// A call in a history, with its result.
pub struct PairedCall {
    pub digest: u64,
    pub call: SeenCall,
    /// Of its arguments and its result.
    pub predicted: f64,
    pub images: u64,
}

/// What a request sends beside its history.
#[derive(Default, Serialize, Deserialize)]
pub struct Preamble {
    pub offered: Offered,
    /// The system prompt, and what the provider adds to the messages.
    pub system: Tokens,
    /// The part of `offered` that stands in the system prompt or the history.
    pub mentioned: Tokens,
    pub has_tools: bool,
    pub digests: Digests,
}

impl PromptCounter {
    pub fn new(tokenizer: Tokenizer) -> Self {
        let (hasher, recent, older) = Default::default();
        Self { tokenizer, hasher, recent, older, bytes_tokenized: 0 }
    }

    fn digest(&self, value: impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }

    /// `how` tells apart the ways to count one text.
    fn remembered(
        &mut self,
        text: &str,
        how: impl Hash,
        count: impl FnOnce() -> Rendered,
    ) -> Rendered {
        let digest = self.digest((text, how));
        let known = self.recent.get(&digest).or(self.older.get(&digest)).copied();
        let rendered = known.unwrap_or_else(|| {
            self.bytes_tokenized += text.len();
            count()
        });
        if self.recent.len() == REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(digest, rendered);
        rendered
    }

    fn size(&mut self, text: &str, tokenizer: Tokenizer) -> TextSize {
        let count = || Rendered { size: TextSize::of(text, tokenizer), parts: 0 };
        self.remembered(text, tokenizer.name(), count).size
    }

    fn text(&mut self, text: &str, model: &CountingModel) -> Tokens {
        let (size, stand_in) =
            (self.size(text, self.tokenizer), model.family.tokenizer(self.tokenizer));
        let by_stand_in = if stand_in == self.tokenizer { size } else { self.size(text, stand_in) };
        Tokens::of_text(size.tokens, model.written(Term::TextToken, by_stand_in))
    }

    fn call(&mut self, name: &str, arguments: &str, model: &CountingModel) -> Tokens {
        let (style, stand_in) = (model.family.style, model.family.tokenizer(self.tokenizer));
        let rendered = self
            .remembered(arguments, (style, Term::Call), || style.arguments(arguments, stand_in));
        let predicted = model.call(self.size(name, stand_in), rendered);
        Tokens::of_text(self.size(arguments, self.tokenizer).tokens, predicted)
    }

    fn definition(&mut self, tool: &Definition, model: &CountingModel) -> Tokens {
        let (style, stand_in) = (model.family.style, model.family.tokenizer(self.tokenizer));
        match &tool.form {
            _ if tool.presence == Presence::Deferred => Tokens::default(),
            Form::Text(text) | Form::OfProvider(text) => self.text(text, model),
            Form::Function(json) => {
                let render =
                    || style.definition(&Json::parse(json.clone()).unwrap_or(Json::NULL), stand_in);
                let predicted =
                    model.definition(self.remembered(json, (style, Term::Definition), render));
                Tokens::of_text(self.size(json, self.tokenizer).tokens, predicted)
            }
        }
    }

    pub fn item(&mut self, item: &Item, reading: &CountedFor) -> Counted {
        let (mut unread_parts, mut sections) = (0, Vec::new());
        let (digest, tokens, role) = match item {
            Item::Unread => {
                unread_parts = 1;
                (0, Tokens::default(), Role::Text { is_from_model: false })
            }
            Item::Text { text, by } => {
                let role = Role::Text { is_from_model: by.is_model() };
                sections = self.sections(text, *by, None, reading);
                (self.digest(text), self.text(text, reading.model), role)
            }
            Item::Image(data) => {
                let ours = reading.model.images.cost(data);
                let tokens = Tokens { ours, predicted: ours as f64, images: ours };
                sections.push(SeenPart::new(PartKind::Image, "", ours));
                (self.digest(data), tokens, Role::Text { is_from_model: false })
            }
            Item::Call { id, name, arguments } => {
                let target = Arc::new(reading.naming.of_call(name, arguments));
                // The proxy never sees a call of the host's own tools, so there is nothing to join.
                let identity = (!target.is_hosts_own()).then(|| identity(id, name, arguments));
                let role = Role::Call {
                    id: self.digest(id),
                    target,
                    identity: identity.unwrap_or_default(),
                    program: programs::of_call(name, arguments),
                };
                (
                    self.digest((id, name, arguments)),
                    self.call(name, arguments, reading.model),
                    role,
                )
            }
            Item::Result { id, parts, failed } => {
                let parts: Vec<_> =
                    parts.iter().map(|part| self.of_result(part, reading)).collect();
                unread_parts = parts.iter().map(|part| part.unread_parts).sum();
                let digests: Vec<_> = parts.iter().map(|part| part.digest).collect();
                let role = Role::Result { id: self.digest(id), failed: *failed };
                (self.digest(digests), parts.iter().map(|part| part.tokens).sum(), role)
            }
        };
        Counted { digest, tokens, unread_parts, role, parts: sections }
    }

    /// A result is one part, whatever its text looks like.
    pub fn of_result(&mut self, item: &Item, reading: &CountedFor) -> Counted {
        let Item::Text { text, .. } = item else { return self.item(item, reading) };
        let (digest, tokens) = (self.digest(text), self.text(text, reading.model));
        Counted {
            digest,
            tokens,
            unread_parts: 0,
            role: Role::Text { is_from_model: false },
            parts: Vec::new(),
        }
    }

    /// The parts of a text. `plain` is the kind and the name of what no marker claims, where its author does not tell that.
    pub fn sections(
        &mut self,
        text: &str,
        by: Author,
        plain: Option<(PartKind, &str)>,
        reading: &CountedFor,
    ) -> Vec<SeenPart> {
        let plain = plain.unwrap_or(match by {
            Author::User => (PartKind::User, ""),
            // Codex marks all else that it adds.
            Author::Host if reading.naming.host == Some(HostKind::Codex) => (PartKind::Hook, ""),
            Author::Host => (PartKind::Reminder, ""),
            Author::Model => (PartKind::Assistant, ""),
            Author::Thinking => (PartKind::Thinking, ""),
            Author::Summary => (PartKind::Summary, ""),
        });
        let is_marked = !by.is_model() && reading.naming.host.is_some();
        let all = if is_marked {
            sections::divide(text, by == Author::Host)
        } else {
            vec![(Section::Plain, text)]
        };
        let part = |(section, text): (Section, &str)| {
            let (kind, name) = match &section {
                Section::Plain => plain,
                Section::Reminder("") if plain.0 == PartKind::Reminder => plain,
                Section::Reminder(name) => (PartKind::Reminder, *name),
                Section::Memory(name) => (PartKind::Memory, &**name),
                Section::Skill(name) => (PartKind::Skill, &**name),
                Section::Agent(name) => (PartKind::Agent, &**name),
                Section::Hook(name) => (PartKind::Hook, &**name),
                Section::Deferred(name) => (PartKind::Definition, &**name),
                Section::Summary => (PartKind::Summary, ""),
                Section::Mention => return None,
            };
            // What is hidden still counts one token, so that settling sees it enter.
            let least = u64::from(matches!(kind, PartKind::Thinking | PartKind::Summary));
            Some(SeenPart::new(
                kind,
                name,
                least.max(self.text(text, reading.model).predicted.round() as u64),
            ))
        };
        all.into_iter().filter_map(part).collect()
    }

    /// The input total of a request that has all of its history.
    pub fn predicted(&mut self, prompt: &Prompt, model: &CountingModel) -> f64 {
        let reading = CountedFor { naming: Naming::marked(Marking::None), model };
        let items: f64 =
            prompt.items.iter().map(|item| self.item(item, &reading).tokens.predicted).sum();
        items + self.preamble(prompt, &reading).predicted()
    }

    pub fn preamble(&mut self, prompt: &Prompt, reading: &CountedFor) -> Preamble {
        let mut preamble =
            Preamble { digests: Digests::of_system(&prompt.system), ..Preamble::default() };
        self.add_definitions(prompt, reading, &mut preamble);
        preamble.mentioned = self.add_mentions(prompt, reading, &mut preamble.offered);
        preamble.system += prompt.system.iter().map(|text| self.text(text, reading.model)).sum();
        preamble.system.predicted += self.framing(prompt, reading.model);
        let system = (PartKind::System, reading.naming.host.map_or("", HostKind::name));
        for text in
            prompt.system.iter().filter(|text| !text.starts_with(super::digests::UNCACHED_OPENING))
        {
            preamble.offered.parts.extend(self.sections(text, Author::Host, Some(system), reading));
        }
        Preamble { has_tools: !prompt.tools.is_empty(), ..preamble }
    }

    fn add_definitions(&mut self, prompt: &Prompt, reading: &CountedFor, preamble: &mut Preamble) {
        let offered = &mut preamble.offered;
        let CountedFor { naming, model } = reading;
        for tool in &prompt.tools {
            let is_of_provider = matches!(tool.form, Form::OfProvider(_));
            let target = naming.of_definition(&tool.name).filter(|_| !is_of_provider);
            if tool.presence == Presence::UpFront {
                let server = target.as_ref().map_or(Target::HOST, |target| &target.server);
                preamble.digests.add_tool(server, tool.form.text());
            }
            offered.host_defers |= tool.presence != Presence::UpFront;
            let tokens = self.definition(tool, model);
            offered.parts.extend(target.is_none().then(|| of_host(&tool.name, tokens.predicted)));
            *target.map_or(&mut offered.host_tools, |it| offered.tools.entry(it).or_default()) +=
                tokens;
        }
        for namespace in &prompt.namespaces {
            let server = namespace.name.strip_prefix("mcp__").map(|server| text::clip(server, 200));
            let tokens = self.text(&namespace.description, model);
            offered
                .parts
                .extend(server.is_none().then(|| of_host(&namespace.name, tokens.predicted)));
            *server.map_or(&mut offered.host_tools, |it| {
                offered.instructions.entry(it).or_default()
            }) += tokens;
        }
        let terms = [
            (Term::Tools, true),
            (Term::ToolsAfterSystemPrompt, !prompt.system.is_empty()),
            (Term::DeferredTools, offered.host_defers),
            (Term::ForcedTool, prompt.forces_tool),
        ];
        let applying =
            terms.into_iter().filter(|(_, applies)| *applies && !prompt.tools.is_empty());
        // It is paid once for all tools, so no server's share has it.
        let (payer, kind) = match offered.host_tools.ours {
            0 => (&mut preamble.system.predicted, PartKind::System),
            _ => (&mut offered.host_tools.predicted, PartKind::Definition),
        };
        let framing = applying.map(|(term, _)| model.each(term)).sum::<f64>();
        *payer += framing;
        offered.parts.push(SeenPart::new(kind, PartName::TOOL_USE, framing.round() as u64));
    }

    /// Gives the sum of what it added.
    fn add_mentions(
        &mut self,
        prompt: &Prompt,
        reading: &CountedFor,
        offered: &mut Offered,
    ) -> Tokens {
        let (CountedFor { naming, model }, mut mentioned) = (reading, Tokens::default());
        let written = prompt.items.iter().filter_map(|item| match item {
            Item::Text { text, by } if !by.is_model() => Some(text),
            _ => None,
        });
        let may_mention = naming.host.is_some() || naming.marking == Marking::Mcp;
        for text in prompt.system.iter().chain(written).filter(|_| may_mention) {
            for name in mentions::deferred_tools(text) {
                let Some(target) = naming.of_definition(name) else { continue };
                let mut line = self.text(name, model);
                line += Tokens::of_text(1, model.each(Term::TextToken));
                offered.host_defers = true;
                *offered.tools.entry(target).or_default() += line;
                mentioned += line;
            }
            let is_server = |name: &str| {
                name == crate::hosts::files::wrapped::ENTRY_NAME
                    || offered.tools.keys().any(|tool| tool.server == text::plain_name(name))
            };
            for (server, instructions) in mentions::instructions(text, &is_server) {
                let tokens = self.text(instructions, model);
                *offered.instructions.entry(text::clip(server, 200)).or_default() += tokens;
                mentioned += tokens;
            }
        }
        mentioned
    }

    /// What the provider adds that has nothing to do with tools.
    fn framing(&self, prompt: &Prompt, model: &CountingModel) -> f64 {
        let counts = [
            (Term::Request, 1),
            (Term::SystemPrompt, (!prompt.system.is_empty()).into()),
            (Term::Message, prompt.messages),
            (Term::Thinking, prompt.has_thinking_budget.into()),
            (Term::OutputSchema, prompt.output_schema.is_some().into()),
        ];
        let schema = prompt.output_schema.iter().map(|schema| {
            let size =
                model.family.style.output_schema(schema, model.family.tokenizer(self.tokenizer));
            model.written(Term::OutputSchemaToken, size)
        });
        counts.into_iter().map(|(term, count)| model.each(term) * count as f64).chain(schema).sum()
    }
}

impl Preamble {
    /// All that is predicted of it, but for what the history holds as well.
    pub fn predicted(&self) -> f64 {
        self.offered.all_definitions().predicted
            + self.offered.all_instructions().predicted
            + self.offered.host_tools.predicted
            + self.system.predicted
            - self.mentioned.predicted
    }
}

fn of_host(tool: &str, tokens: f64) -> SeenPart {
    SeenPart::new(PartKind::Definition, &text::clip(tool, 200), tokens.round() as u64)
}

/// Of a call that the model made with this id and these arguments.
pub fn identity(id: &str, name: &str, arguments: &str) -> CallIdentity {
    // Gemini's calls have no ids, and are read with their name in its place.
    let has_id = !id.is_empty() && id != name;
    let arguments =
        Json::parse(if arguments.is_empty() { "{}" } else { arguments }.to_owned()).ok();
    // Gemini CLI adds this parameter to every tool, and takes it out again before the call.
    let as_called =
        arguments.map(|it| if it.is_object() { it.without(&["wait_for_previous"]) } else { it });
    CallIdentity {
        use_id: has_id.then(|| Key::of(id)),
        arguments: as_called.as_ref().map(CallIdentity::digest_of),
    }
}

/// Calls that share an id get their results in order.
pub fn calls_in(history: &[Counted], made_in: MadeIn) -> Vec<PairedCall> {
    let (mut calls, mut waiting) = (Vec::new(), HashMap::<u64, VecDeque<usize>>::new());
    for Counted { digest, tokens, role, .. } in history {
        match role {
            Role::Call { id, target, identity, program } => {
                waiting.entry(*id).or_default().push_back(calls.len());
                let call = SeenCall {
                    identity: *identity,
                    program: program.clone(),
                    made_in,
                    ..SeenCall::new(target.clone(), tokens.ours, 0)
                };
                calls.push(PairedCall {
                    digest: *digest,
                    call,
                    predicted: tokens.predicted,
                    images: 0,
                });
            }
            Role::Result { id, failed } => {
                if let Some(place) = waiting.get_mut(id).and_then(VecDeque::pop_front) {
                    let paired = &mut calls[place];
                    (paired.call.result, paired.call.failed) = (tokens.ours, *failed);
                    paired.predicted += tokens.predicted;
                    paired.images = tokens.images;
                }
            }
            Role::Text { .. } => {}
        }
    }
    calls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_was_seen_is_not_tokenized_again() {
        let (mut counter, history) =
            (PromptCounter::new(Tokenizer::default()), "some history ".repeat(100));
        let mut count = |text| counter.size(text, Tokenizer::default()).tokens;
        assert_eq!((count(&history), count("new")), (count(&history), 1));
        assert_eq!(counter.bytes_tokenized, history.len() + 3);
    }
}
