//! A server's process.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::listener::{PUSH_TOKEN_VARIABLE, TOKEN_VARIABLE};
#[cfg(unix)]
use super::process_group::ProcessGroup;
#[cfg(windows)]
use crate::plumbing::windows;
use crate::plumbing::{files, processes};
use crate::settings::config::Program;

/// How long a server gets after its input closes, and again after SIGTERM. Hosts give the proxy
/// itself about two seconds.
const GRACE: Duration = Duration::from_millis(700);

const OFFSHOOT_POLL: Duration = Duration::from_millis(500);

/// Counts proxies within proxies, so that a config that lists itself cannot fork without end.
const DEPTH_VARIABLE: &str = "CTXTAX_DEPTH";
const MAX_DEPTH: u32 = 4;

pub struct Child {
    process: tokio::process::Child,
    #[cfg(unix)]
    group: Option<ProcessGroup>,
    #[cfg(unix)]
    offshoots: Vec<ProcessGroup>,
    #[cfg(windows)]
    _job: windows::Job,
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

impl Child {
    /// It inherits the environment, less the variables that are `withheld`.
    pub fn spawn(program: &Program, withheld: &[String]) -> Result<(Self, Pipes), String> {
        let mut command = command_for(program);
        for name in withheld {
            command.env_remove(name);
        }
        Self::start(program, command)
    }

    /// It gets only the variables that `program` names.
    pub fn spawn_without_environment(program: &Program) -> Result<(Self, Pipes), String> {
        let mut command = command_for(program);
        processes::clear_environment(command.as_std_mut());
        Self::start(program, command)
    }

    fn start(program: &Program, mut command: Command) -> Result<(Self, Pipes), String> {
        let depth =
            std::env::var(DEPTH_VARIABLE).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0u32);
        if depth >= MAX_DEPTH {
            return Err(format!(
                "ctxtax is nested {depth} deep; does its config list ctxtax itself?"
            ));
        }
        command
            .args(&program.args)
            .env_remove(TOKEN_VARIABLE)
            .env_remove(PUSH_TOKEN_VARIABLE)
            .envs(&program.env);
        command.env(DEPTH_VARIABLE, (depth + 1).to_string()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(folder) = &program.cwd {
            if !folder.is_dir() {
                return Err(format!("its `cwd` {} is no folder", folder.display()));
            }
            command.current_dir(folder);
        }
        #[cfg(unix)]
        command.process_group(0);
        #[cfg(windows)]
        command.creation_flags(windows::FOR_A_JOB);
        let mut process = command.spawn().map_err(|error| explain(program, &error))?;
        let pipes = match (process.stdin.take(), process.stdout.take(), process.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Pipes { stdin, stdout, stderr },
            _ => unreachable!("all three were piped"),
        };
        #[cfg(unix)]
        let group = process.id().and_then(ProcessGroup::led_by);
        #[cfg(windows)]
        // SAFETY: the handle is open until the process has been waited for.
        let job = unsafe {
            windows::Job::holding(process.raw_handle().expect("it has not been waited for"))
        };
        let child = Self {
            #[cfg(windows)]
            _job: job.map_err(|error| explain(program, &error))?,
            process,
            #[cfg(unix)]
            group,
            #[cfg(unix)]
            offshoots: Vec::new(),
        };
        Ok((child, pipes))
    }

    pub async fn exited(&mut self) -> Option<ExitStatus> {
        loop {
            match timeout(OFFSHOOT_POLL, self.process.wait()).await {
                Ok(status) => return status.ok(),
                Err(_) => self.track_offshoots(),
            }
        }
    }

    fn track_offshoots(&mut self) {
        #[cfg(unix)]
        if let Some(group) = &self.group {
            group.track_offshoots(&mut self.offshoots);
        }
    }

    /// Closes its input, waits, sends SIGTERM, waits, and kills whatever is left.
    pub async fn stop(mut self, stdin: ChildStdin) {
        self.track_offshoots();
        drop(stdin);
        if timeout(GRACE, self.process.wait()).await.is_ok() {
            return;
        }
        #[cfg(unix)]
        self.group.iter().chain(&self.offshoots).for_each(ProcessGroup::terminate);
        if timeout(GRACE, self.process.wait()).await.is_err() {
            self.process.kill().await.ok();
        }
    }
}

fn command_for(program: &Program) -> Command {
    let folders = program.env.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
    Command::new(files::program_to_start(&program.command, folders.map(|(_, it)| it.as_str())))
}

fn explain(program: &Program, error: &io::Error) -> String {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound if program.command.contains(' ') => "; put its arguments in `args`",
        io::ErrorKind::NotFound => "; install it, or give its full path",
        io::ErrorKind::PermissionDenied => "; make it executable",
        _ => "",
    };
    format!(
        "cannot run {:?}: {error}{remedy}",
        crate::plumbing::secrets::program_of(&program.command)
    )
}
