//! [`Journal`]: the finished runs of a benchmark, kept until all have finished. It holds no transcript.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::account::Key;
use crate::eval::bench::Run;
use crate::eval::bench::outcomes::Ending;
use crate::model::usage::ProviderUsage;
use crate::plumbing::files;

/// It is in the file's name, so that no other version reads the file.
const FORMAT_VERSION: u32 = 1;

const SCRATCH_PREFIX: &str = "ctxtax-bench-";

/// One job in one variant, by their places.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Slot {
    pub job: usize,
    pub repeat: u32,
    pub variant: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    pub slot: Slot,
    pub run: Run,
    pub requests: u64,
    pub usage: ProviderUsage,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Entry {
    /// A benchmark that is killed leaves this folder behind, for its next start to remove.
    Scratch(PathBuf),
    Attempt(Box<Attempt>),
}

pub(super) struct Journal {
    pub attempts: Vec<Attempt>,
    pub scratch: PathBuf,
    finished: HashSet<Slot>,
    path: PathBuf,
    /// Locked for as long as it is open.
    file: File,
    _scratch: tempfile::TempDir,
}

impl Slot {
    pub(super) fn all(variants: usize, jobs: usize, repeats: u32) -> Vec<Self> {
        let of_job = |job| {
            (1..=repeats).flat_map(move |repeat| {
                (0..variants).map(move |variant| Self { job, repeat, variant })
            })
        };
        (0..jobs).flat_map(of_job).collect()
    }
}

impl Attempt {
    /// Otherwise the endpoint failed it, and it is to be made again.
    pub(super) fn is_finished(&self) -> bool {
        self.run.tasks.iter().all(|it| it.ending != Ending::Endpoint)
    }
}

impl Journal {
    pub(super) fn open(identity: Key, is_fresh: bool) -> Result<Self> {
        let folder = files::data_dir()?.join("bench");
        let path = folder.join(format!("{:016x}.v{FORMAT_VERSION}.jsonl", identity.0));
        let open = || {
            files::create_private_dir(&folder)
                .and_then(|()| File::options().read(true).append(true).create(true).open(&path))
        };
        let mut file = open().with_context(|| {
            format!("cannot keep the benchmark's progress in {}", path.display())
        })?;
        file.try_lock()
            .context("the same benchmark is running already; wait for it, or stop it")?;
        let mut written = Vec::new();
        file.read_to_end(&mut written)?;
        let scratch = tempfile::Builder::new()
            .prefix(SCRATCH_PREFIX)
            .tempdir()
            .context("cannot make a temporary folder")?;
        let (attempts, finished) = Default::default();
        let mut journal = Self {
            attempts,
            finished,
            scratch: scratch.path().to_owned(),
            path,
            file,
            _scratch: scratch,
        };
        // The last line may have been cut off.
        for entry in written
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
        {
            match entry {
                Entry::Scratch(left)
                    if left
                        .file_name()
                        .is_some_and(|it| it.to_string_lossy().starts_with(SCRATCH_PREFIX)) =>
                {
                    std::fs::remove_dir_all(left).ok();
                }
                Entry::Attempt(attempt) if !is_fresh => journal.remember(*attempt),
                _ => {}
            }
        }
        if is_fresh {
            journal.file.set_len(0)?;
        }
        journal.write(&Entry::Scratch(journal.scratch.clone()))?;
        Ok(journal)
    }

    pub(super) fn has_finished(&self, slot: Slot) -> bool {
        self.finished.contains(&slot)
    }

    pub(super) fn add(&mut self, attempt: Attempt) -> Result<()> {
        let entry = Entry::Attempt(Box::new(attempt));
        self.write(&entry)?;
        if let Entry::Attempt(attempt) = entry {
            self.remember(*attempt);
        }
        Ok(())
    }

    pub(super) fn remove(self) -> Result<()> {
        drop(self.file);
        std::fs::remove_file(&self.path)
            .with_context(|| format!("cannot remove {}", self.path.display()))
    }

    fn remember(&mut self, attempt: Attempt) {
        self.finished.extend(attempt.is_finished().then_some(attempt.slot));
        self.attempts.push(attempt);
    }

    fn write(&mut self, entry: &Entry) -> Result<()> {
        let line = format!("\n{}", serde_json::to_string(entry)?);
        self.file
            .write_all(line.as_bytes())
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
