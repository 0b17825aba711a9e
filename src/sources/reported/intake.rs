//! [`Intake`]: from records to events for the ledger. Past this point nothing holds content.

use std::path::Path;
use std::sync::Arc;

use super::objects::{Object, Objects};
use super::otlp::{self, Signal};
use super::report::{self, Belonging, Call, Content, Reading, Report, Size, Unreadable, Usage};
use super::span_tree::SpanTree;
use super::{bedrock, claude_code, codex, gen_ai, litellm};
use crate::account::{
    ConversationKind, DefinitionsFrom, Event, Key, Observed, PartKind, Prediction, RequestFacts,
    SeenBy, SeenCall, SeenPart, Source, SurfaceCost,
};
use crate::hosts::files::HostKind;
use crate::ledger::store::NumberedEvent;
use crate::mcp::protocol::{Json, Members};
use crate::model::counting::{CountingModel, Endpoint};
use crate::model::names;
use crate::model::tokens::Tokenizer;
use crate::plumbing::text;
use crate::settings::config::{Affiliation, ListenerSettings};
use crate::sources::prompt::{CountedFor, Marking, Naming, Offered, PartSums, PromptCounter};
use crate::sources::tap::{self, CountedRequest};

/// Of the texts that tools read and write, which are denser than prose.
const BYTES_A_TOKEN: f64 = 3.5;

const LONGEST_NAME: usize = 200;

/// So many of a file's objects are looked at to tell whether it has reports.
const TELLING_OBJECTS: usize = 3;

/// The keys under which LiteLLM's API and CloudWatch list records.
const LISTS: [&str; 3] = ["data", "logEvents", "events"];

/// Who hands in the records.
#[derive(Clone, Default)]
pub struct Reporter {
    /// Set for one who may not name others. It is booked in the place of whom the records name.
    pub own: Option<Affiliation>,
    pub service: Option<String>,
    /// They say what the ledger calls a user.
    pub settings: ListenerSettings,
}

pub struct Intake {
    pub reporter: Reporter,
    pub events: Vec<NumberedEvent>,
    /// Records that should tell of a turn, and could not be read.
    pub unreadable: u64,
    counter: PromptCounter,
    no_tools: Arc<SurfaceCost>,
}

impl Intake {
    pub fn new(tokenizer: Tokenizer) -> Self {
        Self {
            reporter: Reporter::default(),
            events: Vec::new(),
            unreadable: 0,
            counter: PromptCounter::new(tokenizer),
            no_tools: Arc::new(Offered::default().surface(tokenizer)),
        }
    }

    /// An archive that cannot be unpacked is taken for one, so that it is not passed over in silence.
    pub fn is_file_of_reports(path: &Path) -> bool {
        let Ok(mut objects) = Objects::open(path) else { return false };
        for _ in 0..TELLING_OBJECTS {
            match objects.next() {
                Ok(Some(Object::Whole(text))) => match Members::parse(&text) {
                    Some((row, _)) if is_record(&row) || listed_in(&row).next().is_some() => {
                        return true;
                    }
                    _ => {}
                },
                Ok(Some(Object::Broken)) => {}
                Ok(None) => break,
                Err(_) => return path.extension().is_some_and(|it| it == "gz"),
            }
        }
        false
    }

    /// Of any kind that is known. `log` is the file that has it.
    pub fn read(&mut self, object: &Object, log: Option<&Path>) {
        let Some((row, _)) = (match object {
            Object::Whole(text) => Members::parse(text),
            Object::Broken => None,
        }) else {
            self.unreadable += 1;
            return;
        };
        let records = if is_record(&row) { vec![row] } else { listed_in(&row).collect() };
        self.unreadable += u64::from(records.is_empty());
        for record in &records {
            if otlp::is_request(record) {
                [Signal::Logs, Signal::Traces]
                    .into_iter()
                    .for_each(|signal| self.read_export(signal, record));
            } else {
                self.take(if bedrock::is_record(record) {
                    bedrock::read(record, log)
                } else {
                    litellm::read(record)
                });
            }
        }
    }

    pub fn read_export(&mut self, signal: Signal, request: &Members) {
        let mut spans = SpanTree::default();
        if matches!(signal, Signal::Traces) {
            signal.each_record(request, |record| spans.add(record));
        }
        signal.each_record(request, |record| {
            self.take(match signal {
                Signal::Traces => gen_ai::read(record, &spans),
                Signal::Logs if let Some(event) = codex::event_of(record) => {
                    codex::read(&event, record)
                }
                Signal::Logs if let Some(event) = claude_code::event_of(record) => {
                    claude_code::read(&event, record)
                }
                Signal::Logs => Ok(None),
            })
        });
    }

    fn take(&mut self, reading: Reading) {
        match reading {
            Ok(Some(report)) if report.content.tokens().is_some_and(|it| !it.is_possible()) => {
                self.unreadable += 1
            }
            Ok(Some(report)) if !report.content.is_free() => self.book(report),
            Ok(_) => {}
            Err(Unreadable) => self.unreadable += 1,
        }
    }

    fn book(
        &mut self,
        Report { system, id, kind, host, whose, mut conversation, started, ended, content }: Report,
    ) {
        let (known_host, tokenizer) = (HostKind::named(&host), self.counter.tokenizer);
        let (turn, advisors) = match content {
            Content::Request(recording) => {
                let marking = Marking::of(&recording.prompt.tools, None);
                let naming = Naming { host: known_host, ..Naming::marked(marking) };
                let CountedRequest { turn, advisors, .. } =
                    recording.count_alone(naming, &mut self.counter);
                if turn.kind == ConversationKind::Side {
                    conversation = conversation.side();
                }
                (turn, advisors)
            }
            Content::Usage(usage) => (self.of_usage(*usage, known_host), Vec::new()),
            Content::Call(call) => (self.of_call(call), Vec::new()),
            Content::Prompt(size) => {
                let texts = vec![SeenPart::new(PartKind::User, "", self.tokens(&size))];
                (Observed { texts, ..self.fragment() }, Vec::new())
            }
        };
        let affiliation = self.reporter.affiliation(whose);
        let key = Key::of(&("reported", &host, &affiliation, tokenizer.name()));
        let source = Arc::new(Source { affiliation, ..Source::new(key, &host, tokenizer) });
        let (ended, started) = (ended.max(started), started.max(ended.minus(Observed::LONGEST)));
        let turn = Observed { source: key, seen_by: SeenBy::Report(kind), started, ended, ..turn };
        let writer = Key::of(&("reported", system)).within(self.reporter.key());
        for advisor in &advisors {
            let of_advisor = tap::of_advisor(&turn, advisor, tokenizer);
            self.push(
                writer,
                Key::of(&(id, advisor.place)),
                &source,
                &conversation.side(),
                of_advisor,
            );
        }
        self.push(writer, id, &source, &conversation, turn);
    }

    fn push(
        &mut self,
        writer: Key,
        id: Key,
        source: &Arc<Source>,
        conversation: &Belonging,
        turn: Observed,
    ) {
        let Belonging { name, kind, is_named, is_unique } = conversation;
        let Affiliation { service, team, user, .. } = &source.affiliation;
        let owner = (!is_unique).then(|| Key::of(&(writer, service, team, user)));
        let key = Key::of(&(name, &source.tokenizer)).within(owner).within(self.reporter.key());
        let turn =
            Box::new(Observed { conversation: key, kind: *kind, is_named: *is_named, ..turn });
        let event = Event::Observed {
            source: source.clone(),
            conversation: text::clip(name, LONGEST_NAME),
            turn,
        };
        self.events.push(NumberedEvent { writer, sequence: id.0, event });
    }

    /// Without what every report tells of itself.
    fn of_usage(
        &mut self,
        Usage { model, alias, tokens, facts, reply_id, preamble }: Usage,
        host: Option<HostKind>,
    ) -> Observed {
        let marking = match Marking::of(&preamble.tools, None) {
            Marking::None => Marking::Server,
            marked => marked,
        };
        let reading = CountedFor {
            naming: Naming { host, ..Naming::marked(marking) },
            model: &CountingModel::of(&model, Endpoint::Usual),
        };
        let offered = self.counter.preamble(&preamble, &reading).offered;
        let mut parts = PartSums::default();
        parts.extend(&offered.parts);
        let request = RequestFacts {
            model: names::booked(&model).into(),
            alias: alias.map(|it| names::booked(&it).into()),
            host_tools: offered.host_tools.ours,
            definitions_from: if preamble.tools.is_empty() {
                DefinitionsFrom::Unknown
            } else {
                DefinitionsFrom::Request
            },
            parts: Prediction {
                definitions: offered.all_definitions().predicted.round() as u64,
                host_tools: offered.host_tools.predicted.round() as u64,
                ..Prediction::default()
            },
            usage: Some(tokens),
            reply: facts,
            ..RequestFacts::default()
        };
        Observed {
            reply_id,
            fixed: parts.fixed(),
            ..Observed::new(Arc::new(offered.surface(self.counter.tokenizer)), request)
        }
    }

    fn of_call(
        &self,
        Call { target, identity, program, arguments, result, failed }: Call,
    ) -> Observed {
        let call = SeenCall {
            identity,
            program,
            failed,
            ..SeenCall::new(Arc::new(target), self.tokens(&arguments), self.tokens(&result))
        };
        let mut fragment = self.fragment();
        fragment.request.unread_parts = Some(matches!(result, Size::Cut(_)).into());
        Observed { calls: vec![call], ..fragment }
    }

    fn fragment(&self) -> Observed {
        Observed::new(self.no_tools.clone(), RequestFacts::default())
    }

    fn tokens(&self, size: &Size) -> u64 {
        match size {
            Size::Text(text) | Size::Cut(text) => self.counter.tokenizer.count(text),
            Size::Bytes(bytes) => (*bytes as f64 / BYTES_A_TOKEN).ceil() as u64,
        }
    }
}

impl Reporter {
    /// It keeps what one user reports apart from what any other does.
    fn key(&self) -> Option<Key> {
        self.own.as_ref().map(|it| Key::of(&it.user))
    }

    fn affiliation(&self, told: Affiliation) -> Affiliation {
        let clipped = |name: Option<String>| name.map(|it| text::clip(&it, LONGEST_NAME));
        let Affiliation { team, user, .. } = self.own.clone().unwrap_or_else(|| Affiliation {
            user: told.user.as_ref().map(|name| self.settings.user_named(name)),
            ..told.clone()
        });
        let service = self.service.clone().or(told.service);
        Affiliation {
            team: clipped(team),
            user: clipped(user),
            project: clipped(told.project),
            service: clipped(service),
            machine: None,
        }
    }
}

fn is_record(row: &Members) -> bool {
    otlp::is_request(row) || bedrock::is_record(row) || litellm::is_record(row)
}

/// CloudWatch has each record as the text of a `message`.
fn listed_in(row: &Members) -> impl Iterator<Item = Members> {
    let list = LISTS.iter().find_map(|key| row.get(key)).map(Json::elements).unwrap_or_default();
    let record = |it: Json| {
        it.get("message")
            .filter(Json::is_string)
            .map_or(it, |text| report::unquoted(&text))
            .members()
    };
    list.into_iter().map(record).filter(is_record)
}
