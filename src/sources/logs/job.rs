//! Reading one log, and handing on its turns piece by piece.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::find::{Layout, Log};
use super::hosts::opencode::{self, Storage};
use super::hosts::{Read, Reader};
use super::lines::{Line, Lines, Position};
use super::session::Session;
use super::{HOSTS, READERS_VERSION};
use crate::account::Key;
use crate::hosts::files::{Environment, HostKind, Setup};
use crate::ledger::store::{Bookmark, LogStatus, NumberedEvent};
use crate::mcp::protocol::Members;
use crate::plumbing::files;
use crate::plumbing::text::counted;
use crate::sources::reported::{Intake, Objects};

/// A shorter log is read again sooner than its reader's state is stored.
const WORTH_RESUMING: u64 = 1 << 20;
/// So many turns of one log are held before they are handed on.
const TURNS_A_PIECE: usize = 2000;
/// A log with so many replies, and the usage of none, is of a version that we cannot read.
const TELLING_REPLIES: u64 = 2;
pub(super) const UNKNOWN_VERSION: &str =
    "its replies have no usage in a form that this ctxtax knows";
const FOREIGN: &str = "it is no log of a host that ctxtax knows, nor of LiteLLM, Bedrock or an OpenTelemetry collector";

/// How the reason ends where only a part of a log is left out.
pub(super) const REST_IMPORTED: &str = "the rest was imported";

const IMPOSSIBLE_USAGE: &str =
    "a turn claims more tokens than any model takes, and was left out; the rest was imported";
pub(super) const LACKS_HISTORY: &str = "it is a fork, and the log of its parent is missing or cut short, so the \
    results that it inherits are not counted as MCP's; import the two together";

pub(super) struct Job<'a> {
    pub path: &'a Path,
    pub log: Log,
    pub key: Key,
    /// What an earlier import left.
    pub state: Option<Bytes>,
    pub statuses: &'a HashMap<Key, LogStatus>,
    pub environment: &'a Environment,
}

/// Turns, and how far they take their log.
pub(super) struct Piece {
    pub turns: Vec<NumberedEvent>,
    pub bookmark: Bookmark,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    position: Option<Position>,
    reader: Option<Reader>,
    rows: u64,
    unreadable_lines: u64,
    replies: u64,
    turns: u64,
    has_impossible_usage: bool,
}

/// False once the import has stopped.
pub(super) type Deliver<'a> = &'a mut dyn FnMut(Piece) -> bool;

impl Job<'_> {
    /// Gives what was wrong with the log, if anything.
    pub(super) fn run(&self, session: &mut Session, deliver: Deliver) -> Option<String> {
        let mut folders = HOSTS.into_iter().map(|host| host.own_folder(self.environment));
        let is_own = folders.any(|folder| folder.is_absolute() && self.path.starts_with(folder));
        session.own_home = is_own.then(|| self.environment.clone());
        let outcome = match self.log.layout {
            Layout::Lines => self.read_lines(session, deliver),
            Layout::Document => self.read_document(session, deliver),
            Layout::OpenCode => self.read_opencode(session, deliver),
            Layout::Reports => self.read_reports(session, deliver),
        };
        session.turns.clear();
        session.has_impossible_usage = false;
        // It gets no stamp, so the next import tries it again.
        outcome.unwrap_or_else(|error| Some(format!("{error:#}")))
    }

    fn read_lines(&self, session: &mut Session, deliver: Deliver) -> Result<Option<String>> {
        let stored = self.state.as_deref().and_then(State::unpack);
        let resumed =
            stored.and_then(|state| Some((Lines::resume(self.path, state.position?)?, state)));
        let (mut lines, mut state) =
            resumed.map_or_else(|| Lines::open(self.path).map(|it| (it, State::default())), Ok)?;
        while let Some(line) = lines.next()? {
            match line {
                Line::Row(row) => state.read(&row, self.path, session),
                Line::Unreadable => state.unreadable_lines += 1,
            }
            if session.turns.len() >= TURNS_A_PIECE && lines.is_between_lines() {
                state.position = lines.position();
                state.has_impossible_usage |= session.has_impossible_usage;
                ensure!(
                    deliver(state.piece(self.key, LogStatus::default(), session)),
                    "the import stopped"
                );
            }
        }
        state.position =
            Some(&lines).filter(|it| it.offset >= WORTH_RESUMING).and_then(Lines::position);
        Ok(self.finish(state, session, deliver))
    }

    fn read_document(&self, session: &mut Session, deliver: Deliver) -> Result<Option<String>> {
        let (document, _) =
            Members::parse(&files::read_text(self.path)?.into()).context("it is no JSON object")?;
        let mut state = State::default();
        state.read(&document, self.path, session);
        Ok(self.finish(state, session, deliver))
    }

    fn read_reports(&self, session: &mut Session, deliver: Deliver) -> Result<Option<String>> {
        let (mut objects, intake) = (Objects::open(self.path)?, &mut session.intake);
        let piece = |intake: &mut Intake, status| {
            let bookmark = Bookmark {
                log: self.key,
                host: "reports",
                source: Key::default(),
                status,
                state: None,
            };
            Piece { turns: std::mem::take(&mut intake.events), bookmark }
        };
        intake.unreadable = 0;
        let ending = loop {
            match objects.next() {
                Ok(Some(object)) => intake.read(&object, Some(self.path)),
                other => break other,
            }
            if intake.events.len() >= TURNS_A_PIECE {
                ensure!(deliver(piece(intake, LogStatus::default())), "the import stopped");
            }
        };
        let status = LogStatus {
            stamp: ending.is_ok().then_some(self.log.stamp),
            problem: unreadable(intake.unreadable, "record"),
        };
        deliver(piece(intake, status.clone()));
        ending
            .context("it is damaged or cut short, and only what comes before that was imported")?;
        Ok(status.problem)
    }

    fn finish(&self, mut state: State, session: &mut Session, deliver: Deliver) -> Option<String> {
        if let Some(reader) = &mut state.reader {
            session.host = reader.host();
            reader
                .transcripts()
                .into_iter()
                .for_each(|transcript| transcript.book_open_turn(session));
        }
        state.has_impossible_usage |= session.has_impossible_usage;
        // Without a stamp or a position it is read again whole, and its parent may be there by then.
        let stamp = Some(self.log.stamp).filter(|_| !state.lacks_history());
        state.position = stamp.and(state.position);
        let is_foreign = self.log.is_named && state.reader.is_none() && self.log.bytes > 0;
        let status = LogStatus {
            stamp,
            problem: is_foreign.then(|| FOREIGN.to_owned()).or_else(|| state.problem()),
        };
        deliver(state.piece(self.key, status.clone(), session));
        status.problem
    }

    fn read_opencode(&self, session: &mut Session, deliver: Deliver) -> Result<Option<String>> {
        let not_its = "it is not as OpenCode 1 writes its sessions";
        let storage = Storage::open(self.path).context(not_its)?;
        let mut problem = storage
            .has_newer_sessions()
            .then(|| "it has sessions of OpenCode 2, which are not read".to_owned());
        // A copy of a home folder has its own config.
        let home = self
            .path
            .ancestors()
            .find(|it| it.ends_with(".local/share"))
            .and_then(|it| it.parent()?.parent());
        let of_copy = home.map(|home| self.environment.with_only_home(home));
        let mut keys_by_folder = HashMap::new();
        session.host = HostKind::OpenCode;
        for stored in storage.sessions().context(not_its)? {
            let key = Key::of(&(self.key, &stored.id));
            if let Some(status) =
                self.statuses.get(&key).filter(|status| status.stamp == Some(stored.stamp))
            {
                problem = problem.or(status.problem.clone());
                continue;
            }
            let keys = keys_by_folder.entry(stored.folder.clone()).or_insert_with(|| {
                let keys =
                    |it| Setup::server_keys(HostKind::OpenCode, Path::new(&stored.folder), it);
                [self.environment].into_iter().chain(&of_copy).flat_map(keys).collect::<Vec<_>>()
            });
            session.servers.clone_from(keys);
            let mut reader = opencode::Reader::new(&stored);
            for message in storage.messages(&stored.id).context(not_its)? {
                reader.read(&message, &storage.parts(&message.id).context(not_its)?, session);
            }
            reader.transcript.close(session);
            session.servers.clear();
            let is_unknown = reader.replies >= TELLING_REPLIES && reader.turns == 0;
            let status = LogStatus {
                stamp: Some(stored.stamp),
                problem: is_unknown
                    .then(|| UNKNOWN_VERSION.to_owned())
                    .or(std::mem::take(&mut session.has_impossible_usage)
                        .then(|| IMPOSSIBLE_USAGE.to_owned()))
                    .or(unreadable(reader.unreadable_rows, "row")),
            };
            problem = problem.or(status.problem.clone());
            let source = reader.transcript.source(session).key;
            ensure!(deliver(piece(session, key, source, status, None)), "the import stopped");
        }
        let status = LogStatus { stamp: Some(self.log.stamp), problem: problem.clone() };
        deliver(piece(session, self.key, Key::default(), status, None));
        Ok(problem)
    }
}

fn unreadable(count: u64, noun: &str) -> Option<String> {
    (count > 0).then(|| format!("{} could not be read, and {REST_IMPORTED}", counted(count, noun)))
}

fn piece(
    session: &mut Session,
    log: Key,
    source: Key,
    status: LogStatus,
    state: Option<Bytes>,
) -> Piece {
    let bookmark = Bookmark { log, host: session.host.name(), source, status, state };
    Piece { turns: std::mem::take(&mut session.turns), bookmark }
}

impl State {
    fn read(&mut self, row: &Members, path: &Path, session: &mut Session) {
        self.rows += 1;
        self.reader = self.reader.take().or_else(|| Reader::for_row(row, path));
        match self.reader.as_mut().map(|reader| reader.read(row, path, session)) {
            Some(Read::Reply) => self.replies += 1,
            Some(Read::Usage) => self.turns += 1,
            _ => {}
        }
    }

    fn lacks_history(&self) -> bool {
        matches!(&self.reader, Some(Reader::Codex(reader)) if reader.lacks_history)
    }

    fn problem(&self) -> Option<String> {
        let is_unknown = match &self.reader {
            _ if self.lacks_history() => return Some(LACKS_HISTORY.to_owned()),
            None => {
                return (self.rows + self.unreadable_lines > 0).then(|| FOREIGN.to_owned());
            }
            // Each of its replies has its own usage. The other hosts log that after a reply, or not at all if it fails.
            Some(Reader::ClaudeCode(_)) => self.replies > 0,
            Some(_) => self.replies >= TELLING_REPLIES && self.turns == 0,
        };
        is_unknown
            .then(|| UNKNOWN_VERSION.to_owned())
            .or(self.has_impossible_usage.then(|| IMPOSSIBLE_USAGE.to_owned()))
            .or(unreadable(self.unreadable_lines, "line"))
    }

    fn piece(&mut self, log: Key, status: LogStatus, session: &mut Session) -> Piece {
        let transcripts = self.reader.iter_mut().flat_map(Reader::transcripts);
        let source = transcripts.map(|it| it.source(session).key).next().unwrap_or_default();
        piece(session, log, source, status, self.position.and_then(|_| self.pack()))
    }

    fn pack(&self) -> Option<Bytes> {
        let mut packed =
            flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut packed, &serde_json::to_vec(&(READERS_VERSION, self)).ok()?)
            .ok()?;
        packed.finish().ok().map(Bytes::from)
    }

    /// `None` for that of another version, whose log is then read again.
    fn unpack(packed: &[u8]) -> Option<Self> {
        let unpacked = std::io::BufReader::new(flate2::bufread::DeflateDecoder::new(packed));
        let (version, state): (u32, Self) = serde_json::from_reader(unpacked).ok()?;
        (version == READERS_VERSION).then_some(state)
    }
}
