//! Running a task's set-up, agent and check. Nothing that one starts outlives its [`Ended`].

use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::eval::scenario::filled;
use crate::plumbing::text;
use crate::settings::config::Program;
use crate::transport::{Child, Pipes};

/// Of each of a command's outputs. The rest is read and dropped.
const MOST_BYTES: usize = 16 << 20;

/// For the output of a command that has ended. What it started may hold its pipes open.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

/// What a command is started with, beside its own words.
#[derive(Clone)]
pub(super) struct Surroundings<'a> {
    pub work: &'a Path,
    /// That of the file which names the command.
    pub folder: &'a Path,
    /// For each `{{name}}`.
    pub values: Vec<(&'static str, Option<String>)>,
    pub env: IndexMap<String, String>,
}

pub(super) struct Ended {
    /// `None` if its time ran out.
    pub status: Option<ExitStatus>,
    pub output: String,
    pub errors: String,
    _group: Child,
}

impl Surroundings<'_> {
    /// A word or a variable that needs a value which is not there is left out.
    fn program(&self, words: &[String]) -> Program {
        let values =
            [&self.values[..], &[("folder", Some(self.folder.display().to_string()))]].concat();
        let mut words = words.iter().filter_map(|word| filled(word, &values));
        let command = words.next().unwrap_or_default();
        let is_beside_file = command.starts_with('.') && self.folder.join(&command).is_file();
        let env = self
            .env
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), filled(value, &values)?)));
        Program {
            command: if is_beside_file {
                self.folder.join(command).display().to_string()
            } else {
                command
            },
            args: words.collect(),
            env: env.chain([("PWD".to_owned(), self.work.display().to_string())]).collect(),
            cwd: Some(self.work.to_owned()),
        }
    }

    pub(super) async fn run(
        &self,
        words: &[String],
        input: &str,
        limit: Duration,
    ) -> Result<Ended, String> {
        let (mut child, Pipes { mut stdin, stdout, stderr }) =
            Child::spawn(&self.program(words), &[])?;
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let status = {
            // A command need not read its input.
            let write = async move { stdin.write_all(input.as_bytes()).await.ok() };
            let mut piping = std::pin::pin!(futures_util::future::maybe_done(async {
                tokio::join!(write, collect(stdout, &mut output), collect(stderr, &mut errors));
            }));
            let keep_piping = async {
                piping.as_mut().await;
                std::future::pending().await
            };
            let status = tokio::select! {
                status = tokio::time::timeout(limit, child.exited()) => status.ok().flatten(),
                never = keep_piping => never,
            };
            tokio::time::timeout(LAST_OUTPUT, piping).await.ok();
            status
        };
        let [output, errors] =
            [output, errors].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Ended { status, output, errors, _group: child })
    }
}

async fn collect(mut pipe: impl AsyncRead + Unpin, kept: &mut Vec<u8>) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        kept.extend_from_slice(&buffer[..length.min(MOST_BYTES - kept.len())]);
    }
}

impl Ended {
    /// `None` if it succeeded.
    pub(super) fn failure(&self) -> Option<String> {
        let Some(status) = self.status else { return Some("ran out of time".to_owned()) };
        let last_words = self
            .errors
            .lines()
            .rev()
            .chain(self.output.lines().rev())
            .find(|line| !line.trim().is_empty());
        let last_words = last_words
            .map(|line| format!(": {}", text::clip(line.trim(), 200)))
            .unwrap_or_default();
        let how =
            status.code().map_or("was killed".to_owned(), |code| format!("exited with {code}"));
        (!status.success()).then(|| format!("{how}{last_words}"))
    }
}

/// When the file was last changed that a word of a command names, if it names one.
pub(super) fn written_at(word: &str, folder: &Path) -> Option<SystemTime> {
    let path = folder.join(filled(word, &[("folder", Some(folder.display().to_string()))])?);
    path.metadata().ok().filter(|it| it.is_file())?.modified().ok()
}
