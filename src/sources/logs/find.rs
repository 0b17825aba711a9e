//! Finding the hosts' logs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use walkdir::WalkDir;

use crate::account::Key;
use crate::hosts::files::{Environment, HostKind};
use crate::plumbing::time::Timestamp;
use crate::sources::reported::Intake;

/// The hosts whose logs can be read.
pub const HOSTS: [HostKind; 6] = [
    HostKind::ClaudeCode,
    HostKind::Codex,
    HostKind::GeminiCli,
    HostKind::OpenCode,
    HostKind::CopilotCli,
    HostKind::Pi,
];
/// Workflow agents lie deepest, five folders below Claude Code's `projects`.
const DEEPEST: usize = 16;
const OTHER_FORMAT: &str =
    "records are read only as JSON, plain or compressed with gzip or zstd; unpack or convert it";

#[derive(Default)]
pub struct FoundLogs {
    /// The folders and files that were searched, whether they exist or not.
    pub looked_in: Vec<PathBuf>,
    pub(super) logs: IndexMap<PathBuf, Log>,
    /// Folders that could not be listed, each with the reason.
    pub(super) unlisted: Vec<(PathBuf, String)>,
}

#[derive(Clone, Copy)]
pub(super) struct Log {
    pub layout: Layout,
    /// The user named this very file.
    pub is_named: bool,
    pub bytes: u64,
    /// It changes whenever the log or its reader does.
    pub stamp: Key,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    Lines,
    Document,
    OpenCode,
    /// Of a gateway or of telemetry.
    Reports,
}

/// Why a folder or a file is searched.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    OfHost,
    /// It may have reports too.
    Named,
}

/// Where the hosts keep their logs, by their own variables.
fn places(environment: &Environment) -> Vec<PathBuf> {
    let [claude, codex, gemini, opencode, copilot, pi] =
        HOSTS.map(|host| host.own_folder(environment));
    let of_home = environment
        .path("~/.config/claude/projects")
        .filter(|_| environment.given("CLAUDE_CONFIG_DIR").is_none());
    let mut places = vec![claude.join("projects")];
    places.extend(of_home);
    places.extend([codex.join("sessions"), codex.join("archived_sessions"), gemini.join("tmp")]);
    places.push(
        environment.given("OPENCODE_DB").map_or(opencode.clone(), |file| opencode.join(file)),
    );
    places.extend([copilot.join("session-state"), pi.join("sessions")]);
    places.retain(|place| place.is_absolute());
    places
}

impl FoundLogs {
    pub fn of_hosts(environment: &Environment) -> Self {
        let mut found = Self::default();
        places(environment).into_iter().for_each(|place| found.search(place, Reason::OfHost));
        found
    }

    /// Each is a log, a folder of logs, or a home folder.
    pub fn named(paths: &[PathBuf]) -> Result<Self> {
        let mut found = Self::default();
        for path in paths {
            let path =
                path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
            let as_home =
                places(&Environment([("HOME".to_owned(), path.display().to_string())].into()));
            if as_home.iter().any(|place| place.exists()) {
                as_home.into_iter().for_each(|place| found.search(place, Reason::OfHost));
            } else {
                found.search(path, Reason::Named);
            }
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.logs.is_empty()
    }

    fn search(&mut self, place: PathBuf, reason: Reason) {
        self.looked_in.push(place.clone());
        let Ok(root) = place.canonicalize() else { return };
        let mut entries = WalkDir::new(root).max_depth(DEEPEST).follow_links(true).into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    let cause =
                        error.io_error().filter(|it| it.kind() != std::io::ErrorKind::NotFound);
                    self.unlisted.extend(
                        error
                            .path()
                            .zip(cause)
                            .map(|(path, why)| (path.to_owned(), why.to_string())),
                    );
                    continue;
                }
            };
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
            let layout = match entry.file_type() {
                kind if kind.is_dir() && name == "storage" && path.join("session").is_dir() => {
                    entries.skip_current_dir();
                    Layout::OpenCode
                }
                kind if kind.is_dir() && holds_no_logs(path) => {
                    entries.skip_current_dir();
                    continue;
                }
                kind if !kind.is_file() => continue,
                _ if reason == Reason::Named && may_have_reports(path, entry.depth() == 0) => {
                    Layout::Reports
                }
                _ => match layout_of(&name, entry.depth() == 0) {
                    Some(layout) => layout,
                    None if reason == Reason::Named && may_be_export(path) => {
                        self.unlisted.push((path.to_owned(), OTHER_FORMAT.to_owned()));
                        continue;
                    }
                    None => continue,
                },
            };
            let is_named = reason == Reason::Named && entry.depth() == 0;
            self.add(entry.into_path(), layout, is_named);
        }
    }

    fn add(&mut self, path: PathBuf, layout: Layout, is_named: bool) {
        let Ok(metadata) = path.metadata() else { return };
        let own = stamp_of(&metadata);
        let stamp = match layout {
            // A folder's own time does not change with the files deep in it.
            Layout::OpenCode if metadata.is_dir() => Key::random(),
            Layout::OpenCode => Key::of(&(own, stamp(&write_ahead_log(&path)))),
            _ => own,
        };
        self.logs.insert(path, Log { layout, is_named, bytes: metadata.len(), stamp });
    }

    /// Claude Code names a log after its conversation.
    pub fn named_after(&self, conversation: &str) -> Option<&PathBuf> {
        self.logs.keys().find(|path| path.file_stem().is_some_and(|stem| stem == conversation))
    }

    /// Codex's logs by thread, whose id ends the name.
    pub(super) fn threads(&self) -> HashMap<String, PathBuf> {
        let of = |path: &PathBuf| {
            let stem = path.file_name()?.to_str()?.strip_prefix("rollout-")?.split('.').next()?;
            // Before it stands a time such as 2026-12-28T08-00-52.
            Some((stem.get(20..)?.to_owned(), path.clone()))
        };
        self.logs.keys().filter_map(of).collect()
    }
}

/// Hosts keep whole results, snapshots and the like beside their logs.
fn holds_no_logs(folder: &Path) -> bool {
    let ends = [
        "tool-results",
        "tool-outputs",
        "opencode/tool-output",
        "opencode/snapshot",
        "opencode/worktree",
        "opencode/bin",
        "opencode/log",
        "node_modules",
        ".git",
    ];
    ends.iter().any(|end| folder.ends_with(end))
}

/// Buckets and collectors name their files in many ways, so its first records decide.
fn may_have_reports(path: &Path, is_named: bool) -> bool {
    let ending = ending_of(path);
    // A rotated log ends in a number or a date.
    let is_likely = ["json", "jsonl", "ndjson", "log", "txt", "gz", "zst"]
        .contains(&ending.as_str())
        || !ending.contains(char::is_alphabetic);
    (is_named || is_likely) && ending != "db" && Intake::is_file_of_reports(path)
}

/// An archive or a table, which may hold records that cannot be read.
fn may_be_export(path: &Path) -> bool {
    let endings = [
        "avro", "br", "bz2", "csv", "lz4", "orc", "parquet", "pb", "snappy", "tar", "tgz", "xz",
        "zip",
    ];
    endings.contains(&ending_of(path).as_str())
}

fn ending_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// A file that the user named is tried whatever its name.
fn layout_of(name: &str, is_named: bool) -> Option<Layout> {
    match name {
        _ if name.ends_with(".db") && (is_named || name.starts_with("opencode")) => {
            Some(Layout::OpenCode)
        }
        _ if name.ends_with(".json") && (is_named || name.starts_with("session-")) => {
            Some(Layout::Document)
        }
        // These are lists of prompts and of sessions, which have no turns.
        "history.jsonl" | "session_index.jsonl" | "journal.jsonl" if !is_named => None,
        _ if is_named
            || [".jsonl", ".jsonl.zst", ".jsonl.record"].iter().any(|it| name.ends_with(it)) =>
        {
            Some(Layout::Lines)
        }
        _ => None,
    }
}

pub(super) fn write_ahead_log(database: &Path) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}

pub(super) fn stamp(path: &Path) -> Option<Key> {
    path.metadata().ok().as_ref().map(stamp_of)
}

fn stamp_of(metadata: &std::fs::Metadata) -> Key {
    Key::of(&(
        metadata.len(),
        metadata.modified().ok().map(Timestamp::from),
        super::READERS_VERSION,
    ))
}
