//! The hosts that ctxtax knows. What is known of each is a row of `hosts.toml`.

use std::path::Path;
use std::sync::LazyLock;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum, Deserialize, Serialize,
)]
#[serde(try_from = "String", into = "&str")]
pub enum HostKind {
    #[value(alias = "claude")]
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    #[value(alias = "gemini")]
    GeminiCli,
    #[value(name = "opencode")]
    OpenCode,
    Cursor,
    #[value(name = "vscode", alias = "vs-code")]
    VsCode,
    Windsurf,
    Zed,
    Cline,
    #[value(alias = "roo")]
    RooCode,
    Kiro,
    Amp,
    Goose,
    Continue,
    #[value(alias = "copilot")]
    CopilotCli,
    Pi,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Row {
    /// How its name begins in an MCP `clientInfo` or an HTTP `User-Agent`, in lower case.
    client_names: Vec<String>,
    /// What it uses unless told otherwise, in the version that its profile was checked against.
    default_model: Option<String>,
    /// Where it keeps its settings or its logs.
    pub(super) folder: Vec<String>,
    /// Where an administrator puts its settings, on each system.
    pub(super) system: Vec<String>,
    /// How the paths end that tell a file as its own.
    endings: Vec<String>,
    pub(super) files: Vec<Source>,
    /// A variable that makes it pass over a project's files.
    pub(super) project_switch: Option<String>,
    pub syntax: Syntax,
    /// Two entries of one name become one, key by key. Otherwise the stronger replaces the other.
    pub merges_entries: bool,
    /// A `command` without `args` may be a whole command line.
    pub(super) splits_command: bool,
    /// Its servers get its whole environment, and not only what their entries name.
    pub passes_environment: bool,
    /// Its servers get only a few variables, and those that their entries name. Of other hosts that is not known.
    pub withholds_environment: bool,
    /// All of its approvals stand in files, which `wrap` can read and add to.
    pub has_known_approvals: bool,
    /// The most characters that an entry's key and a tool's name may have together.
    pub longest_name: Option<usize>,
    pub entry: EntryForm,
}

/// How a host writes a local server's entry.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EntryForm {
    /// The keys for the program and for its variables.
    pub command: String,
    pub env: String,
    /// The key that names variables to let through from the host's own environment.
    pub passed: Option<String>,
    /// The program and its arguments are one list.
    has_one_array: bool,
    /// The entry repeats its name.
    pub has_name: bool,
    /// How a value refers to the host's variable `NAME`.
    pub reference: Option<String>,
    /// What every entry has.
    pub fixed: Map<String, Value>,
}

static ROWS: LazyLock<indexmap::IndexMap<String, Row>> =
    LazyLock::new(|| toml::from_str(include_str!("hosts.toml")).expect("the table is valid"));

impl HostKind {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::from_str(name, true).ok()
    }

    /// The rows stand in the order of the variants.
    pub fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    pub fn name(self) -> &'static str {
        ROWS.get_index(self as usize).map_or("", |(name, _)| name)
    }

    /// What an entry's key leaves for the name of a tool.
    pub fn longest_name_under(self, key: &str) -> Option<usize> {
        self.row().longest_name.map(|longest| longest.saturating_sub(key.len()))
    }

    pub fn default_model(self) -> Option<&'static str> {
        self.row().default_model.as_deref()
    }

    /// By the name in an MCP `clientInfo`, or an HTTP `User-Agent`.
    pub fn calling_itself(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let opens = |host: &Self| host.row().client_names.iter().any(|it| name.starts_with(it));
        Self::all().find(opens).or_else(|| Self::named(&name))
    }

    /// One name for a known host, whatever it calls itself.
    pub fn usual_name(name: &str) -> &str {
        Self::calling_itself(name).map_or(name, |host| host.name())
    }

    /// By where a file lies. `.mcp.json` is shared by several hosts, and so tells nothing.
    pub(super) fn owning(path: &Path) -> Option<Self> {
        Self::all().find(|host| host.row().endings.iter().any(|ending| path.ends_with(ending)))
    }

    /// The words that the host would run, if it takes `command` for a whole command line.
    pub fn split_command(self, command: &str, args: &[String]) -> Option<Vec<String>> {
        let is_line = self.row().splits_command && args.is_empty() && !Path::new(command).is_file();
        is_line.then(|| shlex::split(command))?.filter(|words| words.len() > 1)
    }
}

impl TryFrom<String> for HostKind {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let known = || Vec::from_iter(Self::all().map(Self::name)).join(", ");
        Self::named(&name).ok_or_else(|| format!("{name:?} is no host; choose one of {}", known()))
    }
}

impl From<HostKind> for &str {
    fn from(host: HostKind) -> Self {
        host.name()
    }
}

impl Default for EntryForm {
    fn default() -> Self {
        Self {
            command: "command".to_owned(),
            env: "env".to_owned(),
            passed: None,
            has_one_array: false,
            has_name: false,
            reference: None,
            fixed: Map::new(),
        }
    }
}

impl EntryForm {
    pub fn of(host: Option<HostKind>) -> &'static Self {
        static USUAL: LazyLock<EntryForm> = LazyLock::new(EntryForm::default);
        host.map_or(&USUAL, |host| &host.row().entry)
    }

    /// The keys that start `command`, whose first word is the program.
    pub fn launching(&self, command: &[String]) -> Map<String, Value> {
        let mut entry = self.fixed.clone();
        if self.has_one_array {
            entry.insert(self.command.clone(), json!(command));
        } else {
            entry.insert(self.command.clone(), json!(command[0]));
            entry.insert("args".to_owned(), json!(command[1..]));
        }
        entry
    }
}

/// One line of a row's `files`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Source {
    pub path: Vec<String>,
    /// In the place of a path: a variable that holds the settings, and the key that they stand under.
    pub variable: Option<String>,
    pub under: Option<String>,
    pub scope: Scope,
    pub holds: Holds,
    pub within: Within,
    pub precedence: Precedence,
    /// The host that it belongs to, if this one only reads it too.
    pub owner: Option<HostKind>,
    /// A file in the same folder that is read in its place.
    pub unless: Option<String>,
}

/// Whose settings they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// An administrator's defaults.
    System,
    Plugin,
    #[default]
    User,
    /// In the working folder or above it, which may be a stranger's repository.
    Project,
    /// From a flag or a variable of this one start.
    Invocation,
    /// An administrator's, which nothing overrides.
    Managed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Holds {
    #[default]
    Servers,
    /// Servers that count only when the user chooses this file.
    Profile,
    Rules,
    /// A sub-agent, as Markdown. Its front matter may name tools and servers.
    Agent,
    /// Perhaps servers or rules, in a form that ctxtax cannot read.
    Unknown,
}

/// The folders in which a project's file is looked for.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Within {
    #[default]
    WorkingFolder,
    RepositoryRoot,
    Repository,
    RepositoryOrParents,
    AllParents,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Precedence {
    #[default]
    Usual,
    FarthestWins,
    /// The files before it are not read.
    ReplacesEarlier,
    /// No other file's servers run.
    OnlyServers,
}

/// How a host's entries refer to variables.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Syntax {
    #[default]
    None,
    /// `${NAME}` and `${NAME:-default}`.
    Braces,
    /// Those, and `$NAME`.
    Shell,
    /// `${env:NAME}`, `${workspaceFolder}` and the like.
    Editor,
    /// `{env:NAME}` and `{file:path}`.
    OpenCode,
    /// As `Shell`, but not in the command or `envs`, and from the entry's own variables.
    Goose,
    /// `${{ secrets.NAME }}`.
    Secrets,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_has_its_own_row() {
        assert_eq!(ROWS.len(), HostKind::all().count());
        for host in HostKind::all() {
            assert_eq!(host.name(), host.to_possible_value().unwrap().get_name());
        }
    }
}
