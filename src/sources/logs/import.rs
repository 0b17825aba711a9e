//! Reading what is new in the logs into the ledger. Some threads read, and one writes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use serde::Serialize;

use super::READERS_VERSION;
use super::find::FoundLogs;
use super::job::{Job, LACKS_HISTORY, Piece, REST_IMPORTED, UNKNOWN_VERSION};
use super::session::{Session, source_key};
use crate::account::{Event, Key};
use crate::hosts::files::{Environment, HostKind};
use crate::ledger::store::{
    Bookmark, Importer, Ledger, LogStatus, NumberedEvent, Supply, UnreadLogs,
};
use crate::model::tokens::Tokenizer;
use crate::plumbing::machine;
use crate::plumbing::text::{counted, grouped, printable};
use crate::plumbing::time::Timestamp;
use crate::settings::config::{Affiliation, Policy};

/// Part of the key under which ledgers hold an importer's sources and bookmarks.
const IMPORTER_VERSION: u32 = 1;
const MOST_THREADS: usize = 4;
/// A transaction is kept short, because proxies wait for it.
const ROWS_AT_ONCE: usize = 1000;
const BYTES_AT_ONCE: u64 = 64 << 20;
/// Where no terminal shows a bar, a line tells of the progress this often.
const PROGRESS_EVERY: Duration = Duration::from_secs(3);
const PROBLEMS_SHOWN: usize = 10;

pub struct Import {
    /// Tells one user's logs from another's in a shared ledger.
    pub importer: Key,
    pub tokenizer: Tokenizer,
    affiliation: Affiliation,
    environment: Environment,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub files: u64,
    /// The files that were new or had changed.
    pub files_read: u64,
    pub new_turns: u64,
    /// Turns that were left out, because the ledger was pruned past them and may have them in its totals.
    pub turns_before_prune: u64,
    pub problems: Vec<Problem>,
    pub looked_in: Vec<String>,
    /// Why a file that the user named could not be read, if there is one.
    #[serde(skip)]
    pub unread_named: Option<String>,
}

/// A log that could not be read, or not all of it.
#[derive(Serialize)]
pub struct Problem {
    pub path: String,
    pub reason: String,
}

/// What one thread has read, to be written in one transaction.
#[derive(Default)]
struct Harvest {
    turns: Vec<NumberedEvent>,
    bookmarks: Vec<Bookmark>,
    problems: Vec<Problem>,
    /// Of the logs that it finishes.
    bytes: u64,
}

impl Import {
    pub fn new(tokenizer: Tokenizer, environment: &Environment) -> Self {
        let home = environment.home().map(|home| home.display().to_string());
        let affiliation = Affiliation {
            service: None,
            ..Policy::quietly_in_force(environment).affiliation(environment)
        };
        let importer = Key::of(&(home, tokenizer.name(), IMPORTER_VERSION));
        Self {
            importer: importer.within(affiliation.machine.as_ref().map(Key::of)),
            affiliation,
            tokenizer,
            environment: environment.clone(),
        }
    }

    pub fn run(&self, found: &FoundLogs, ledger: &mut Ledger) -> Result<Summary> {
        let mut statuses = ledger.log_statuses(self.importer)?;
        self.reopen_parents(found, &mut statuses, ledger)?;
        let mut summary = Summary::before_reading(found);
        let mut jobs = Vec::new();
        for (path, &log) in &found.logs {
            let key = Key::of(&path.to_string_lossy());
            let state = match statuses.get(&key) {
                Some(status) if status.stamp == Some(log.stamp) => {
                    summary
                        .problems
                        .extend(status.problem.clone().map(|reason| Problem::new(path, reason)));
                    continue;
                }
                Some(_) => ledger.log_state(self.importer, key)?,
                None => None,
            };
            jobs.push(Job {
                path,
                log,
                key,
                state,
                statuses: &statuses,
                environment: &self.environment,
            });
        }
        if !jobs.is_empty() {
            // Where two logs have a turn and neither says that it is a copy, the first to be read keeps it.
            jobs.sort_by_cached_key(|job| job.path.metadata().and_then(|it| it.modified()).ok());
            let before = ledger.logged_turns()?;
            summary.files_read = jobs.len() as u64;
            self.read_all(&jobs, found, ledger, &mut summary)?;
            ledger.drop_repeated_reports()?;
            summary.new_turns = ledger.logged_turns()?.saturating_sub(before);
        }
        let is_named =
            |it: &&Problem| found.logs.get(Path::new(&it.path)).is_some_and(|log| log.is_named);
        let is_unread =
            |it: &&Problem| !it.reason.ends_with(REST_IMPORTED) && it.reason != LACKS_HISTORY;
        summary.unread_named = summary
            .problems
            .iter()
            .filter(is_named)
            .find(is_unread)
            .map(|it| format!("cannot import {}: {}", it.path, it.reason));
        summary.problems.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(summary)
    }

    /// A sub-agent's log may come after its parent's, as in a copy. The parent's total then had its turns as unlogged requests.
    /// Such a parent loses those, and its status, so that it is read again.
    fn reopen_parents(
        &self,
        found: &FoundLogs,
        statuses: &mut HashMap<Key, LogStatus>,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let key_of = |path: &Path| Key::of(&path.to_string_lossy());
        let has_changed = |path: &Path| {
            Some(statuses.get(&key_of(path))?.stamp != Some(found.logs.get(path)?.stamp))
        };
        let late_parent = |path: &PathBuf| {
            let parent = path
                .ancestors()
                .find(|it| it.ends_with("subagents"))?
                .parent()?
                .with_extension("jsonl");
            // Two logs that grow together are those of a session at work.
            let is_parent_at_rest = !has_changed(&parent)?;
            has_changed(path)
                .is_none_or(|is_longer| is_longer && is_parent_at_rest)
                .then_some(parent)
        };
        for parent in BTreeSet::from_iter(found.logs.keys().filter_map(late_parent)) {
            let side = format!("{}/side", parent.file_stem().unwrap_or_default().to_string_lossy());
            if ledger.drop_unlogged(
                self.importer,
                key_of(&parent),
                Key::of(&(side, self.tokenizer.name())),
            )? {
                statuses.remove(&key_of(&parent));
            }
        }
        Ok(())
    }

    /// This importer's sources that have turns for `supply`, in any team that its user has been in.
    pub fn sources_by_project(
        &self,
        ledger: &mut Ledger,
        host: HostKind,
        supply: Supply,
    ) -> Result<BTreeMap<Option<String>, Vec<Key>>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (key, whose) in ledger.sources_to_supply(host.name(), supply)? {
            if key == source_key(self.importer, host, &whose) {
                all.entry(whose.project).or_default().push(key);
            }
        }
        Ok(all)
    }

    /// After an import of the hosts' own folders, so that reports and pushes tell of what it could not read.
    pub fn note_problems(&self, summary: &Summary, ledger: &mut Ledger) -> Result<()> {
        // A fork without its parent has all its turns.
        let unread =
            Vec::from_iter(summary.problems.iter().filter(|it| it.reason != LACKS_HISTORY));
        let written =
            unread.iter().filter_map(|it| Path::new(&it.path).metadata().ok()?.modified().ok());
        let unread = UnreadLogs {
            whose: self.affiliation.clone(),
            logs: unread.len() as u64,
            latest: written
                .max()
                .map_or_else(Timestamp::now, Timestamp::from)
                .min(Timestamp::now()),
        };
        let machine = Key::of(&(
            self.environment.home().map(|it| it.display().to_string()),
            &self.affiliation.machine,
        ));
        Ok(ledger.note_unread_logs(machine, &unread)?)
    }

    fn read_all(
        &self,
        jobs: &[Job],
        found: &FoundLogs,
        ledger: &mut Ledger,
        summary: &mut Summary,
    ) -> Result<()> {
        let (threads, queue) = (found.threads(), Mutex::new(jobs.iter()));
        let (sender, harvests) = mpsc::sync_channel(2);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (pruned_until, mut progress) =
            (ledger.pruned_until()?, Progress::new(jobs.iter().map(|job| job.log.bytes).sum())?);
        let importer = Importer {
            key: self.importer,
            readers_version: READERS_VERSION,
            machine: machine::known_id(),
        };
        std::thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, cores.min(MOST_THREADS).min(jobs.len())) {
                let session =
                    Session::new(self.importer, self.affiliation.clone(), self.tokenizer, &threads);
                let jobs = std::iter::from_fn(|| queue.lock().next());
                scope.spawn(move || read_jobs(jobs, session, &sender));
            }
            for Harvest { mut turns, bookmarks, problems, bytes } in harvests {
                let all = turns.len();
                turns.retain(|turn| ended(turn) >= pruned_until);
                summary.turns_before_prune += (all - turns.len()) as u64;
                ledger.append_logged(&importer, turns, bookmarks)?;
                summary.problems.extend(problems);
                progress.advance(bytes);
            }
            progress.bar.finish_and_clear();
            Ok(())
        })
    }
}

/// It stops early if the writer has.
fn read_jobs<'a>(
    jobs: impl Iterator<Item = &'a Job<'a>>,
    mut session: Session,
    writer: &mpsc::SyncSender<Harvest>,
) {
    let (mut harvest, mut is_wanted) = (Harvest::default(), true);
    for job in jobs {
        let reason = job.run(&mut session, &mut |Piece { turns, bookmark }| {
            harvest.turns.extend(turns);
            harvest.bookmarks.push(bookmark);
            if harvest.turns.len() + harvest.bookmarks.len() >= ROWS_AT_ONCE
                || harvest.bytes >= BYTES_AT_ONCE
            {
                is_wanted = writer.send(std::mem::take(&mut harvest)).is_ok();
            }
            is_wanted
        });
        harvest.problems.extend(reason.map(|reason| Problem::new(job.path, reason)));
        harvest.bytes += job.log.bytes;
        if !is_wanted {
            return;
        }
    }
    writer.send(harvest).ok();
}

fn ended(entry: &NumberedEvent) -> Timestamp {
    if let Event::Observed { turn, .. } = &entry.event { turn.ended } else { Timestamp::now() }
}

struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    fn new(bytes: u64) -> Result<Self> {
        let style = ProgressStyle::with_template("reading logs {bar:30} {bytes}/{total_bytes}")?;
        Ok(Self { bar: ProgressBar::new(bytes).with_style(style), last_line: Instant::now() })
    }

    fn advance(&mut self, bytes: u64) {
        self.bar.inc(bytes);
        if self.bar.is_hidden() && self.last_line.elapsed() > PROGRESS_EVERY {
            let [done, all] =
                [self.bar.position(), self.bar.length().unwrap_or(0)].map(indicatif::HumanBytes);
            eprintln!("reading logs: {done} of {all}");
            self.last_line = Instant::now();
        }
    }
}

impl Problem {
    fn new(path: &Path, reason: String) -> Self {
        Self { path: path.display().to_string(), reason }
    }
}

impl Summary {
    pub fn before_reading(found: &FoundLogs) -> Self {
        Self {
            files: found.logs.len() as u64,
            problems: found
                .unlisted
                .iter()
                .map(|(path, why)| Problem::new(path, why.clone()))
                .collect(),
            looked_in: found.looked_in.iter().map(|path| path.display().to_string()).collect(),
            ..Self::default()
        }
    }

    /// Whether a later ctxtax may find turns that this one cannot read.
    pub fn has_log_of_unknown_version(&self) -> bool {
        self.problems.iter().any(|it| it.reason == UNKNOWN_VERSION)
    }

    /// What was not imported, a line each.
    pub fn omissions(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.problems.is_empty() {
            lines.push(format!(
                "{} could not be read in full:",
                counted(self.problems.len() as u64, "file")
            ));
            let shown = self.problems.iter().take(PROBLEMS_SHOWN);
            lines.extend(shown.map(|it| printable(&format!("  {}: {}", it.path, it.reason))));
            lines.extend(
                (self.problems.len() > PROBLEMS_SHOWN)
                    .then(|| "  `ctxtax import --json` lists them all.".to_owned()),
            );
        }
        lines.extend((self.turns_before_prune > 0).then(|| {
            format!(
                "Not imported, because the ledger was pruned past them: {}. Its totals have those that were imported before.",
                counted(self.turns_before_prune, "turn")
            )
        }));
        lines
    }

    fn nothing_found(&self) -> String {
        let places: String =
            self.looked_in.iter().map(|it| format!("  {}\n", printable(it))).collect();
        format!(
            "No log of Claude Code, Codex, Gemini CLI, OpenCode, Copilot CLI or pi was found. ctxtax looked in:\n{places}\
             `ctxtax import PATH` reads logs from elsewhere, `ctxtax measure` counts your servers without any, and `ctxtax demo` shows an example.\n"
        )
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.files {
            0 => write!(out, "{}", self.nothing_found())?,
            all => writeln!(
                out,
                "Imported {} from {} of {}.",
                counted(self.new_turns, "new turn"),
                grouped(self.files_read),
                counted(all, "log")
            )?,
        }
        self.omissions().iter().try_for_each(|line| writeln!(out, "{line}"))
    }
}
