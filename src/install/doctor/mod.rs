//! `ctxtax doctor`: what works, what does not, and how to mend it.

mod hosts;
mod ledgers;
pub mod probe;
mod warnings;

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;
pub use warnings::Warnings;

use crate::hosts::files::{Environment, HostKind};
use crate::plumbing::text::{counted, printable};
use crate::settings::config::Policy;

/// How far back turns, models and warnings are looked for.
const RECENT: Duration = Duration::from_secs(7 * 24 * 3600);
const WARNINGS_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Diagnosis {
    pub healthy: bool,
    checks: Vec<Check>,
    settings: Vec<Setting>,
    warnings: Vec<Warning>,
}

#[derive(Serialize)]
pub struct Check {
    /// A host's name, `policy` or `ledger`.
    subject: &'static str,
    kind: Kind,
    status: Status,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Wrapped,
    Entry,
    Server,
    Approvals,
    Login,
    Policy,
    Ledger,
    Turns,
    Logs,
    Spool,
    Push,
    Price,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Worth knowing, and no fault.
    Note,
    Failed,
}

/// One setting of a wrapped proxy, and where it came from.
#[derive(Serialize)]
pub struct Setting {
    pub host: &'static str,
    pub entry: String,
    pub key: String,
    pub value: String,
    pub from: String,
}

#[derive(Serialize)]
struct Warning {
    host: &'static str,
    line: String,
}

/// What a group of checks is about.
#[derive(Clone, Copy)]
pub struct Topic {
    pub subject: &'static str,
    pub kind: Kind,
}

impl Topic {
    fn check(self, status: Status, detail: String, remedy: Option<String>) -> Check {
        Check { subject: self.subject, kind: self.kind, status, detail, remedy }
    }

    fn ok(self, detail: String) -> Check {
        self.check(Status::Ok, detail, None)
    }

    pub fn note(self, detail: String, remedy: Option<String>) -> Check {
        self.check(Status::Note, detail, remedy)
    }

    pub fn failed(self, detail: String, remedy: impl Into<String>) -> Check {
        self.check(Status::Failed, detail, Some(remedy.into()))
    }
}

impl Default for Diagnosis {
    fn default() -> Self {
        Self { healthy: true, checks: Vec::new(), settings: Vec::new(), warnings: Vec::new() }
    }
}

impl Diagnosis {
    pub fn add(&mut self, check: Check) {
        self.healthy &= check.status != Status::Failed;
        self.checks.push(check);
    }

    pub fn add_settings(&mut self, settings: impl IntoIterator<Item = Setting>) {
        self.settings.extend(settings);
    }

    pub fn add_warnings(&mut self, host: HostKind) {
        let lines =
            Warnings::of(host).map(|it| it.latest(SystemTime::now() - RECENT, WARNINGS_SHOWN));
        self.warnings
            .extend(lines.into_iter().flatten().map(|line| Warning { host: host.name(), line }));
    }

    pub fn check_policy(&mut self, environment: &Environment) {
        let topic = Topic { subject: "policy", kind: Kind::Policy };
        let read = Policy::read(environment).and_then(|policy| {
            policy.ledger.as_deref().map(crate::ledger::sql::Place::parse).transpose()?;
            Ok(policy)
        });
        self.add(match read {
            Ok(Policy { ledger_mistake: Some(mistake), .. }) => {
                topic.failed(mistake, "mend its `ledger`; the rest of it applies")
            }
            Ok(Policy { path: Some(path), .. }) => topic.ok(format!("{} applies", path.display())),
            Ok(_) => topic.ok("there is none".to_owned()),
            Err(error) => {
                let instead = if Policy::last_good(environment).is_some() {
                    "the last one that worked"
                } else {
                    "none"
                };
                topic.failed(
                    format!("the policy is broken: {error:#}"),
                    format!("mend it; until then proxies follow {instead}"),
                )
            }
        });
        for hidden in Policy::places(environment).iter().filter(|path| path.is_file()).skip(1) {
            self.add(topic.note(
                format!("{} is not read, as the one above comes first", hidden.display()),
                None,
            ));
        }
    }

    /// Each setting once, with the entries that have it.
    fn settings_of(&self, host: &str) -> Vec<String> {
        let mut all = indexmap::IndexMap::<_, Vec<&str>>::new();
        for Setting { entry, key, value, from, .. } in
            self.settings.iter().filter(|it| it.host == host)
        {
            all.entry(format!("{key} = {value}, from {from}")).or_default().push(entry);
        }
        all.into_iter()
            .map(|(setting, entries)| format!("{setting} ({})", entries.join(", ")))
            .collect()
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for checks in self.checks.chunk_by(|one, next| one.subject == next.subject) {
            let subject = checks[0].subject;
            writeln!(out, "{subject}")?;
            let mut line =
                |label: &str, text: &str| writeln!(out, "  {label:<8} {}", printable(text));
            for Check { status, detail, remedy, .. } in checks {
                let label = match status {
                    Status::Ok => "ok",
                    Status::Note => "note",
                    Status::Failed => "FAILED",
                };
                line(label, detail)?;
                remedy.iter().try_for_each(|remedy| line("", &format!("→ {remedy}")))?;
            }
            self.settings_of(subject).iter().try_for_each(|setting| line("setting", setting))?;
            let mut warnings = self.warnings.iter().filter(|it| it.host == subject);
            warnings.try_for_each(|warning| line("logged", &warning.line))?;
        }
        match self.checks.iter().filter(|check| check.status == Status::Failed).count() {
            0 => writeln!(out, "\nNo check failed."),
            failed => writeln!(out, "\n{} failed.", counted(failed as u64, "check")),
        }
    }
}
