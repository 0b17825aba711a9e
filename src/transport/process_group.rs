//! Making sure that nothing a server started outlives the proxy.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;

use crate::plumbing::processes::children_of;

/// Reads the current list of groups, one list a line, and kills the last list when its input
/// closes. That happens however the proxy ends, even by SIGKILL.
const WATCHDOG_SCRIPT: &str = r#"while read -r line; do groups=$line; done; for group in $groups; do kill -s KILL -- "-$group"; done"#;

static WATCHDOG: Mutex<Watchdog> = Mutex::new(Watchdog { process: None, groups: BTreeSet::new() });

struct Watchdog {
    process: Option<Child>,
    groups: BTreeSet<i32>,
}

/// The process group that a server leads. Dropping it kills every member.
#[derive(Debug)]
pub(super) struct ProcessGroup(i32);

impl ProcessGroup {
    pub(super) fn led_by(process: u32) -> Option<Self> {
        let group = i32::try_from(process).ok().filter(|&group| group > 1)?;
        WATCHDOG.lock().update(|groups| groups.insert(group));
        Some(Self(group))
    }

    /// Updates `known` with the groups that descendants have founded, as a detached browser does.
    /// Once their parent is dead they can no longer be found.
    pub(super) fn track_offshoots(&self, known: &mut Vec<Self>) {
        known.retain(|group| group.signal(0));
        let mut unvisited = children_of(self.0);
        while let Some(process) = unvisited.pop() {
            // SAFETY: `getpgid` takes a plain integer and touches no memory.
            if unsafe { libc::getpgid(process) } == process
                && known.iter().all(|group| group.0 != process)
            {
                known.extend(Self::led_by(process.unsigned_abs()));
            }
            unvisited.extend(children_of(process));
        }
    }

    pub(super) fn terminate(&self) {
        self.signal(libc::SIGTERM);
    }

    /// Whether the group still has members.
    fn signal(&self, signal: i32) -> bool {
        // SAFETY: `killpg` takes plain integers and touches no memory.
        unsafe { libc::killpg(self.0, signal) == 0 }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        WATCHDOG.lock().update(|groups| groups.remove(&self.0));
    }
}

impl Watchdog {
    fn update(&mut self, change: impl FnOnce(&mut BTreeSet<i32>) -> bool) {
        change(&mut self.groups);
        if self.groups.is_empty() {
            return self.dismiss();
        }
        if self.process.is_none() {
            let mut command = Command::new("/bin/sh");
            command.args(["-c", WATCHDOG_SCRIPT]).env_clear().process_group(0);
            self.process = command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .ok();
        }
        let line: String =
            self.groups.iter().map(|group| format!("{group} ")).chain(["\n".to_owned()]).collect();
        let input = self.process.as_mut().and_then(|process| process.stdin.as_mut());
        if input.is_none_or(|input| input.write_all(line.as_bytes()).is_err()) {
            tracing::debug!(
                "no watchdog: servers will outlive this process if it is killed outright"
            );
            self.dismiss();
        }
    }

    fn dismiss(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }
}
