//! How each host is told to use the tap, and where it would have gone without it.

mod claude_code;
mod codex;
mod gemini_cli;
mod opencode;
mod proxies;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::hosts::files::{Environment, HostKind, Scope, Setup, flag_values, working_folder};
use crate::mcp::protocol::Json;

#[derive(Clone, Copy)]
struct Provider {
    /// In OpenCode.
    id: &'static str,
    address_variable: &'static str,
    key_variable: &'static str,
    address: &'static str,
}

const ANTHROPIC: Provider = Provider {
    id: "anthropic",
    address_variable: "ANTHROPIC_BASE_URL",
    key_variable: "ANTHROPIC_API_KEY",
    address: "https://api.anthropic.com",
};
const OPENAI: Provider = Provider {
    id: "openai",
    address_variable: "OPENAI_BASE_URL",
    key_variable: "OPENAI_API_KEY",
    address: "https://api.openai.com/v1",
};
const GOOGLE: Provider = Provider {
    id: "google",
    address_variable: "GOOGLE_GEMINI_BASE_URL",
    key_variable: "GOOGLE_GENERATIVE_AI_API_KEY",
    address: "https://generativelanguage.googleapis.com",
};
const PROVIDERS: [Provider; 3] = [ANTHROPIC, OPENAI, GOOGLE];
const LAUNCHERS: [&str; 14] = [
    "npx", "npm", "bunx", "bun", "pnpm", "pnpx", "yarn", "node", "mise", "volta", "env", "nice",
    "time", "timeout",
];
const OPENCODE_CONFIG: &str = "OPENCODE_CONFIG_CONTENT";

pub struct Pointing {
    command: Vec<String>,
    /// Where the host's own arguments begin, as in `npx @openai/codex …`. A script gets ours last.
    first_argument: usize,
    setup: Setup,
    pub routes: Vec<ApiRoute>,
    /// One for each API whose requests the tap will not see.
    pub obstacles: Vec<Untappable>,
    /// It takes the place of the user's `--settings`, and must last as long as the host.
    merged_settings: Option<NamedTempFile>,
}

/// One API that the host may use.
pub struct ApiRoute {
    /// Or why it cannot be told.
    pub upstream: Result<String, &'static str>,
    /// What the host expects at the end of a base URL, for an `--upstream` that has no path.
    pub usual_path: &'static str,
    setting: Pointer,
    /// A variable that must be so for the host to take the tap's address.
    companion: Option<Variable>,
}

/// Why a host's requests cannot pass through a tap.
pub struct Untappable(pub &'static str);

impl Untappable {
    const MANAGED: Self =
        Self("an administrator's settings fix the address, and nothing overrides them");
}

#[derive(Clone)]
struct Variable {
    name: &'static str,
    value: String,
}

enum Pointer {
    Variable(&'static str),
    CodexKey(String),
    OpenCodeProvider(String),
}

impl Pointing {
    pub fn new(command: &[String], host: Option<HostKind>, environment: &Environment) -> Self {
        let of_word =
            |word: &String| match Path::new(word).file_stem()?.to_str()?.split('@').next()? {
                "claude" | "claude-code" => Some(HostKind::ClaudeCode),
                "codex" => Some(HostKind::Codex),
                "gemini" | "gemini-cli" => Some(HostKind::GeminiCli),
                "opencode" | "opencode-ai" => Some(HostKind::OpenCode),
                _ => None,
            };
        let is_launched = Path::new(&command[0])
            .file_stem()
            .is_some_and(|first| LAUNCHERS.iter().any(|it| first == *it));
        let named = command
            .iter()
            .take(if is_launched { command.len() } else { 1 })
            .enumerate()
            .find_map(|(place, word)| Some((place + 1, of_word(word)?)));
        let first_argument = named.map_or(command.len(), |(place, _)| place);
        let flags = &command[named.map_or(1, |(place, _)| place)..];
        let setup = match host.or(named.map(|(_, host)| host)) {
            Some(host) => Setup::find_in(host, &project(host, flags), flags, environment),
            None => Setup::without_files(environment),
        };
        let found = match setup.host {
            Some(HostKind::ClaudeCode) => vec![claude_code::route(&setup)],
            Some(HostKind::Codex) => vec![codex::route(&setup, flags, environment)],
            Some(HostKind::GeminiCli) => vec![gemini_cli::route(&setup)],
            Some(HostKind::OpenCode) => opencode::routes(&setup, flags, environment),
            _ => PROVIDERS.map(|provider| Ok(provider.unnamed_route(&setup, environment))).into(),
        };
        let (mut routes, mut obstacles) = (Vec::new(), Vec::new());
        found
            .into_iter()
            .for_each(|it| it.map_or_else(|why| obstacles.push(why), |it| routes.push(it)));
        Self {
            command: command.to_vec(),
            first_argument,
            setup,
            routes,
            obstacles,
            merged_settings: None,
        }
    }

    /// Or why it cannot be told. The host passes over a project's broken file, but any other might name it.
    pub fn upstream_of(&self, route: &ApiRoute) -> Result<String, String> {
        match self
            .setup
            .unread
            .iter()
            .find(|it| !matches!(it.scope, Scope::Project | Scope::Plugin))
        {
            Some(unread) => Err(unread.why.clone()),
            None => route.upstream.clone().map_err(str::to_owned),
        }
    }

    /// The process's variables, and those that the host's own settings add.
    pub fn environment(&self, mut environment: Environment) -> Environment {
        environment.0.extend(self.setup.added_variables());
        environment
    }

    /// `taps` has the base URL for each route.
    pub fn command(&mut self, taps: &[String]) -> Result<Command> {
        let mut command =
            Command::new(crate::plumbing::files::program_to_start(&self.command[0], None));
        let (mut words, mut inserted) = (self.command.clone(), Vec::new());
        let mut variables =
            if taps.is_empty() { Vec::new() } else { proxies::exemptions(&self.setup) };
        let mut inline = self.given_to_this_start();
        for (route, tap) in self.routes.iter().zip(taps) {
            variables.extend(route.companion.clone());
            match &route.setting {
                Pointer::Variable(name) => variables.push(Variable { name, value: tap.clone() }),
                Pointer::CodexKey(key) => {
                    let setting = format!("{key}={}", json!(tap));
                    let is_same_key = |it: &str| it.split('=').next().map(str::trim) == Some(key);
                    replace_values(&mut words, &["-c", "--config"], is_same_key, &setting);
                    inserted.extend(["-c".to_owned(), setting]);
                }
                Pointer::OpenCodeProvider(id) => {
                    inline =
                        inline.with_at(&["provider", id, "options", "baseURL"], &Json::of(tap));
                    command.env(OPENCODE_CONFIG, inline.as_text());
                }
            }
        }
        command.envs(variables.iter().map(|it| (it.name, &it.value)));
        // Claude Code's settings override its variables, and only `--settings` overrides them.
        variables.retain(|it| self.setup.layer_setting(it.name).is_some());
        let set = |all: Json, it: &Variable| all.with_at(&["env", it.name], &Json::of(&it.value));
        let settings = variables.iter().fold(inline, set);
        if !variables.is_empty() {
            // The user's own settings may hold a key, which must not go on a command line.
            let file = self.merged_settings.insert(NamedTempFile::with_suffix(".json")?);
            std::fs::write(&file, settings.as_bytes())?;
            let path = file.path().to_string_lossy();
            if !replace_values(&mut words, &["--settings"], |_| true, &path) {
                inserted.extend(["--settings".to_owned(), settings.as_text().to_owned()]);
            }
        }
        command
            .args(&words[1..self.first_argument])
            .args(inserted)
            .args(&words[self.first_argument..]);
        Ok(command)
    }

    /// Claude Code's `--settings`, or OpenCode's inline config.
    fn given_to_this_start(&self) -> Json {
        let mut layers =
            self.setup.layers.iter().filter(|it| it.scope == Scope::Invocation && it.lists_servers);
        layers.next().map_or(Json::EMPTY_OBJECT, |layer| layer.file.json.clone())
    }
}

/// The folder that the host will work in.
fn project(host: HostKind, flags: &[String]) -> PathBuf {
    let named = match host {
        HostKind::Codex => flag_values(flags, &["-C", "--cd"]).pop(),
        HostKind::OpenCode if flags.iter().any(|it| it == "run") => {
            flag_values(flags, &["--dir"]).pop()
        }
        HostKind::OpenCode => flags.iter().map(String::as_str).find(|it| Path::new(it).is_dir()),
        _ => None,
    };
    named.and_then(|folder| Path::new(folder).canonicalize().ok()).unwrap_or_else(working_folder)
}

/// Gives `new` to each of these flags whose value `fits`. False if there was none.
fn replace_values(
    words: &mut [String],
    flags: &[&str],
    fits: impl Fn(&str) -> bool,
    new: &str,
) -> bool {
    let mut has_replaced = false;
    for place in 1..words.len() {
        let start = match words[place].split_once('=') {
            _ if flags.contains(&words[place - 1].as_str()) => 0,
            Some((flag, _)) if flags.contains(&flag) => flag.len() + 1,
            _ => continue,
        };
        if fits(&words[place][start..]) {
            words[place].replace_range(start.., new);
            has_replaced = true;
        }
    }
    has_replaced
}

impl Provider {
    /// For a command that names no host. It may start Gemini CLI, whose `.env` gives way to the tap's variable.
    fn unnamed_route(self, setup: &Setup, environment: &Environment) -> ApiRoute {
        let mut route = self.route(setup);
        if self.id == GOOGLE.id
            && Setup::find(HostKind::GeminiCli, environment).has_loaded(self.address_variable)
        {
            route.upstream = Err(
                "Gemini CLI's .env names a gateway; if the command starts that host, pass --host gemini-cli",
            );
        }
        route
    }

    fn route(self, setup: &Setup) -> ApiRoute {
        ApiRoute {
            usual_path: if self.address.ends_with("/v1") { "/v1" } else { "" },
            ..ApiRoute::by_variable(setup, self.address_variable, Ok(self.address.to_owned()))
        }
    }
}

impl ApiRoute {
    fn new(setting: Pointer, upstream: Result<String, &'static str>) -> Self {
        Self { upstream, usual_path: "", setting, companion: None }
    }

    fn by_variable(
        setup: &Setup,
        name: &'static str,
        otherwise: Result<String, &'static str>,
    ) -> Self {
        Self::new(
            Pointer::Variable(name),
            given(setup, name).map(str::to_owned).map_or(otherwise, Ok),
        )
    }
}

fn given<'a>(setup: &'a Setup, variable: &str) -> Option<&'a str> {
    setup.variable(variable).filter(|value| !value.is_empty())
}

/// `None` for a location that could make the address another server's.
fn vertex_origin(location: &str) -> Option<String> {
    Some(match location {
        "global" => "https://aiplatform.googleapis.com".to_owned(),
        "us" | "eu" => format!("https://aiplatform.{location}.rep.googleapis.com"),
        region => format!("https://{}-aiplatform.googleapis.com", label(region)?),
    })
}

/// `name`, if it is one part of a host name.
fn label(name: &str) -> Option<&str> {
    name.chars().all(|it| it.is_ascii_alphanumeric() || it == '-').then_some(name)
}
