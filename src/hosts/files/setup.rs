//! [`Setup`]: the settings that one host would start with, over all of its files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::agents::Agent;
use super::hosts::Precedence;
use super::places::{FoundFile, matching, repository_root};
use super::{Environment, Holds, HostFile, HostKind, Scope, ServerList, Variables, working_folder};
use crate::mcp::protocol::Json;

#[derive(Default)]
pub struct Setup {
    pub host: Option<HostKind>,
    /// The weakest first.
    pub layers: Vec<Layer>,
    /// What exists, and could not be read.
    pub unread: Vec<Unread>,
    /// Files with servers that the host would not start here, each with the reason.
    pub passed_over: Vec<String>,
    pub(super) agents: Vec<Agent>,
    /// What the host takes from `.env` files.
    pub(super) loaded: BTreeMap<String, String>,
    /// What it would take from a project's too, once its user trusts the folder.
    pub undecided_variables: Vec<String>,
    pub(super) project: PathBuf,
    pub(super) environment: Environment,
    pub(super) elsewhere: std::sync::OnceLock<Vec<Setup>>,
}

/// One file, or one flag or variable that holds settings.
pub struct Layer {
    pub file: HostFile,
    pub scope: Scope,
    /// Whether its servers count. Its rules always do.
    pub lists_servers: bool,
    /// With its section for this project in the place of all projects' sections.
    pub settings: Value,
    pub(super) has_only_servers: bool,
    /// The name of the plugin whose folder it stands for.
    pub(super) plugin: Option<String>,
}

pub struct Unread {
    /// It names the file.
    pub why: String,
    pub scope: Scope,
    /// The file is at fault. Otherwise it has a form that ctxtax does not know.
    pub is_broken: bool,
}

impl Layer {
    pub(super) fn new(file: HostFile, scope: Scope) -> Self {
        let settings = file.json.without(&["projects"]).decode().unwrap_or_default();
        Self { file, scope, lists_servers: true, settings, has_only_servers: false, plugin: None }
    }

    pub(super) fn of_rules(file: HostFile, scope: Scope) -> Self {
        Self { lists_servers: false, ..Self::new(file, scope) }
    }
}

impl Setup {
    /// As the host would start in the working folder.
    pub fn find(host: HostKind, environment: &Environment) -> Self {
        Self::find_in(host, &working_folder(), &[], environment)
    }

    /// As the host would start in `project`, with these flags of its own.
    pub fn find_in(
        host: HostKind,
        project: &Path,
        flags: &[String],
        environment: &Environment,
    ) -> Self {
        let mut setup = Self {
            host: Some(host),
            project: project.to_owned(),
            ..Self::without_files(environment)
        };
        // A project's files and the profiles count only if the other files say so.
        let mut waiting = Vec::new();
        for found in host.files(environment, project) {
            match found.scope == Scope::Project || found.holds == Holds::Profile {
                true => waiting.push((setup.layers.len(), found)),
                false => setup.add(setup.layers.len(), &found),
            }
        }
        let profile = setup.profile_name(flags).map(|name| format!("{name}.config.toml"));
        for (place, found) in waiting.into_iter().rev() {
            let is_chosen = profile.as_ref().is_some_and(|name| found.path.ends_with(name));
            match found.holds {
                Holds::Profile if !is_chosen => setup.pass_over(&found, "it is another profile's"),
                _ if found.scope == Scope::Project && setup.ignores(&found.path) => {
                    setup.pass_over(&found, "the host does not trust its folder");
                }
                _ => setup.add(place, &found),
            }
        }
        setup.add_flags(flags);
        setup.add_named_policies();
        setup.add_plugins();
        setup.load_dotenv();
        setup
    }

    /// The names that a host's config gives its servers, as far as it can be read.
    pub fn server_keys(host: HostKind, project: &Path, environment: &Environment) -> Vec<String> {
        Self::find_in(host, project, &[], environment).servers().into_keys().collect()
    }

    /// A file that the user named, and so vouches for, with the rules in its host's other files.
    pub fn of_file(file: HostFile, environment: &Environment) -> Self {
        Self::of_list(file, &ServerList::default(), environment)
    }

    /// With the rules of the project that one of its lists belongs to.
    pub fn of_list(file: HostFile, list: &ServerList, environment: &Environment) -> Self {
        let project = file.workspace(list, &environment.home().unwrap_or_default());
        let mut setup = match file.host {
            Some(host) => Self::find_in(host, &project, &[], environment),
            None => Self { project, ..Self::without_files(environment) },
        };
        setup.layers.iter_mut().for_each(|layer| layer.lists_servers = false);
        let real = file.path.canonicalize().ok();
        let own = setup.layers.iter().position(|it| it.file.path.canonicalize().ok() == real);
        let mut layer = setup.layer(file, Scope::User);
        match own {
            Some(place) => {
                let Layer { scope, has_only_servers, .. } = setup.layers[place];
                (layer.scope, layer.has_only_servers) = (scope, has_only_servers);
                setup.layers[place] = layer;
            }
            None => setup.layers.push(layer),
        }
        setup
    }

    /// With other settings in the place of those that were read from the same file.
    pub fn replace_rules(&mut self, file: &HostFile) {
        let real = file.path.canonicalize().ok();
        for layer in self.layers.iter_mut().filter(|it| it.file.path.canonicalize().ok() == real) {
            for key in ["permissions", "permission", "tools"] {
                if let Some(settings) = layer.settings.as_object_mut() {
                    settings.shift_remove(key);
                    settings.extend(
                        file.json
                            .get(key)
                            .and_then(|it| it.decode())
                            .map(|it| (key.to_owned(), it)),
                    );
                }
            }
        }
    }

    /// Only the rules of each other project that Claude Code has been used in. The user's servers run there too.
    pub fn of_other_projects(&self) -> Vec<Self> {
        let Some(host) = self.host.filter(|it| *it == HostKind::ClaudeCode) else {
            return Vec::new();
        };
        let of_project = |(folder, section): (&str, &Json)| {
            let project = PathBuf::from(folder);
            let mut setup =
                Self { host: self.host, project, ..Self::without_files(&self.environment) };
            let known = serde_json::json!({"projects": {folder: section}});
            setup.layers.push(Layer::of_rules(
                HostFile::of_value(folder.as_ref(), self.host, known),
                Scope::User,
            ));
            let files = host.files(&self.environment, &setup.project);
            let rules =
                files.iter().filter(|it| it.scope == Scope::Project && it.holds != Holds::Servers);
            rules.for_each(|found| setup.add(setup.layers.len(), found));
            setup
        };
        let lists = self
            .outside_project()
            .filter_map(|layer| Some(layer.file.json.get("projects")?.members()));
        let is_other = |(folder, _): &(&str, &Json)| {
            Path::new(folder) != self.project_key() && Path::new(folder).is_dir()
        };
        lists.flat_map(|all| Vec::from_iter(all.iter().filter(is_other).map(of_project))).collect()
    }

    pub fn without_files(environment: &Environment) -> Self {
        Self { environment: environment.clone(), ..Self::default() }
    }

    fn add(&mut self, place: usize, found: &FoundFile) {
        let (path, source) = (&found.path, found.source);
        match found.holds {
            Holds::Unknown => return self.note_unknown(found),
            Holds::Agent => return self.add_agent(found),
            _ => {}
        }
        let file = match source.variable.as_ref().and_then(|name| self.environment.given(name)) {
            Some(json) => super::parse_json(path, json).map(|json| {
                let value = json.decode().unwrap_or_default();
                let value =
                    source.under.iter().fold(value, |it, key| Value::from_iter([(key, it)]));
                HostFile::of_value(path, self.host, value)
            }),
            None => HostFile::read(path, Some(found.owner)),
        };
        let is_bare = |file: &HostFile| file.json.get("command").or(file.json.get("url")).is_some();
        if self.host == Some(HostKind::Continue) && file.as_ref().is_ok_and(is_bare) {
            return self.note_unknown(found);
        }
        let checked = file.and_then(|file| {
            file.lists().iter().try_for_each(|list| file.entries(list).map(drop))?;
            ensure!(
                !is_bare(&file),
                "{} is one bare entry; put it under `mcpServers`",
                path.display()
            );
            Ok(file)
        });
        if let Some(file) = self.or_unread(checked, found.scope) {
            let layer = Layer {
                lists_servers: found.holds != Holds::Rules
                    || (found.scope == Scope::Managed && file.has_managed_servers()),
                has_only_servers: source.precedence == Precedence::OnlyServers,
                ..self.layer(file, found.scope)
            };
            self.layers.insert(place, layer);
        }
    }

    fn note_unknown(&mut self, found: &FoundFile) {
        let why = format!("{} has a form that ctxtax does not know", found.path.display());
        self.unread.push(Unread { why, scope: found.scope, is_broken: false });
    }

    fn add_agent(&mut self, found: &FoundFile) {
        let Some(agent) = self.or_unread(Agent::read(&found.path), found.scope) else { return };
        if agent.has_servers() {
            self.passed_over
                .push(format!("{}: its servers start only with that agent", found.path.display()));
        }
        self.agents.push(agent);
    }

    /// Gemini CLI's settings may name more policy files, or folders of them.
    fn add_named_policies(&mut self) {
        let keys = [("/policyPaths", Scope::User), ("/adminPolicyPaths", Scope::Managed)];
        for (key, scope) in
            keys.into_iter().filter(|_| self.host == Some(HostKind::GeminiCli)).collect::<Vec<_>>()
        {
            let named = self
                .settings_at(key)
                .filter_map(Value::as_array)
                .flatten()
                .filter_map(Value::as_str);
            let paths = named.map(|it| match it.strip_prefix("~/").zip(self.environment.home()) {
                Some((rest, home)) => home.join(rest),
                None => self.project.join(it),
            });
            let files = paths.flat_map(|it| {
                if it.is_dir() { matching(&it, "*.toml".as_ref()) } else { vec![it] }
            });
            for path in
                files.filter(|path| crate::plumbing::files::may_exist(path)).collect::<Vec<_>>()
            {
                let file = self.or_unread(HostFile::read(&path, self.host), scope);
                self.layers.extend(file.map(|file| Layer::of_rules(file, scope)));
            }
        }
    }

    fn layer(&self, file: HostFile, scope: Scope) -> Layer {
        let section = file.json.at(&["projects", &self.project_key().to_string_lossy()]);
        let mut layer = Layer::new(file, scope);
        let section = section.and_then(|it| it.decode::<serde_json::Map<_, _>>());
        if let Some((settings, section)) = layer.settings.as_object_mut().zip(section) {
            settings.extend(section.into_iter().filter(|(key, _)| key != "mcpServers"));
        }
        layer
    }

    fn pass_over(&mut self, found: &FoundFile, why: &str) {
        let has_servers = |file: HostFile| {
            file.lists().iter().any(|list| file.servers(list).is_ok_and(|all| !all.is_empty()))
        };
        if HostFile::read(&found.path, self.host).is_ok_and(has_servers) {
            self.passed_over.push(format!("{}: {why}", found.path.display()));
        }
    }

    pub(super) fn or_unread<T>(&mut self, read: Result<T>, scope: Scope) -> Option<T> {
        let note =
            |error| self.unread.push(Unread { why: format!("{error:#}"), scope, is_broken: true });
        read.map_err(note).ok()
    }

    /// For work that must know every rule and address. A plugin has neither.
    pub fn ensure_all_read(&self) -> Result<()> {
        match self.unread.iter().find(|it| it.scope != Scope::Plugin) {
            Some(unread) => bail!("{}", unread.why),
            None => Ok(()),
        }
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    pub fn project(&self) -> &Path {
        &self.project
    }

    /// The folder under which Claude Code keeps what is set for this project.
    pub(super) fn project_key(&self) -> &Path {
        repository_root(&self.project).unwrap_or(&self.project)
    }

    pub(super) fn own_folder(&self) -> PathBuf {
        self.host.map(|host| host.own_folder(&self.environment)).unwrap_or_default()
    }

    pub(super) fn outside_project(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        self.layers.iter().filter(|layer| layer.scope != Scope::Project)
    }

    /// The strongest layer's value at a JSON pointer.
    pub fn setting(&self, pointer: &str) -> Option<&Value> {
        self.layer_with(pointer)?.settings.pointer(pointer)
    }

    pub fn layer_with(&self, pointer: &str) -> Option<&Layer> {
        self.layers.iter().rfind(|layer| layer.settings.pointer(pointer).is_some())
    }

    pub fn settings_at<'a>(&'a self, pointer: &'a str) -> impl Iterator<Item = &'a Value> {
        self.layers.iter().filter_map(move |layer| layer.settings.pointer(pointer))
    }

    /// The model that the host starts with, if its settings name one.
    pub fn model(&self) -> Option<&str> {
        let text = |pointer: &str| self.setting(pointer)?.as_str();
        let strongest = match self.host? {
            HostKind::ClaudeCode => self.variable("ANTHROPIC_MODEL"),
            HostKind::GeminiCli => self.variable("GEMINI_MODEL").or(text("/model/name")),
            HostKind::Zed => text("/agent/default_model/model"),
            HostKind::Goose => self.variable("GOOSE_MODEL").or(text("/GOOSE_MODEL")),
            _ => None,
        };
        strongest.or(text("/model")).filter(|model| !model.is_empty())
    }

    /// A variable as the host sees it.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let set = self.layer_setting(name).and_then(|it| it.settings["env"][name].as_str());
        set.or_else(|| self.loaded.get(name).or(self.environment.get(name)).map(String::as_str))
    }

    /// The layer that overrides this variable. Only Claude Code's can.
    pub fn layer_setting(&self, variable: &str) -> Option<&Layer> {
        self.layer_with(&format!("/env/{variable}"))
            .filter(|_| self.host == Some(HostKind::ClaudeCode))
    }

    /// Whether the value that the host sees is that of a `.env` file.
    pub fn has_loaded(&self, variable: &str) -> bool {
        self.loaded.contains_key(variable)
    }

    pub fn variable_names(&self) -> impl Iterator<Item = &String> {
        let set = self.settings_at("/env").filter_map(Value::as_object).flat_map(|all| all.keys());
        set.chain(self.loaded.keys()).chain(self.environment.0.keys())
    }

    /// The variables that the host adds to its own. Those in a project's settings are left out,
    /// since one such as `NODE_OPTIONS` would run a stranger's code in the user's server.
    pub fn added_variables(&self) -> BTreeMap<String, String> {
        let layers = self.outside_project().filter(|_| self.host == Some(HostKind::ClaudeCode));
        let set = layers.filter_map(|layer| layer.settings["env"].as_object()).flatten();
        let set = set.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())));
        self.loaded.clone().into_iter().chain(set).collect()
    }

    pub fn variables(&self, file: &HostFile, list: &ServerList) -> Variables {
        let home = self.environment.home().unwrap_or_default();
        Variables {
            host: file.host,
            folder: file.path.parent().unwrap_or(&file.path).to_owned(),
            workspace: file.workspace(list, &home),
            home,
        }
    }
}
