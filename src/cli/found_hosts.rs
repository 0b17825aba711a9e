//! The hosts that have servers here, for a command that was given no file.

use indexmap::{IndexMap, IndexSet};

use super::process;
use crate::hosts::files::{
    Environment, HostKind, HostServer, Listed, Obstacle, Scope, Setup, wrapped,
};
use crate::plumbing::secrets::{self, MASK};
use crate::plumbing::text::printable;
use crate::proxy::gather::Inputs;
use crate::settings::config::{Config, Launch, Policy, ServerConfig, Span, place_of_code};

/// What a command's flags say of starting servers.
#[derive(Clone, Copy, Default)]
pub(super) struct Starting {
    /// Those of a project start without a question.
    pub is_trusted: bool,
    pub shows_values: bool,
    pub timeout: Option<Span>,
    /// A server that is wrapped with a mode is listed by its proxy, as its host sees it.
    pub is_as_served: bool,
    /// Memory files, skills and agents are looked for too.
    pub finds_prompt: bool,
}

impl Starting {
    pub(super) fn inputs(self, host: Option<HostKind>, environment: &Environment) -> Inputs {
        let mut inputs = Inputs::new(self.timeout, host, environment);
        inputs.shows_values = self.shows_values;
        inputs
    }
}

/// Those that have servers, or files that might have.
pub(super) fn all(
    only: Option<HostKind>,
    starting: Starting,
    environment: &Environment,
) -> Vec<Inputs> {
    let policy = Policy::in_force(environment);
    let of_host = |host| {
        let setup = Setup::find(host, environment);
        let mut servers = to_start(&setup, starting);
        for listed in
            servers.values_mut().filter(|it| starting.is_as_served && it.server.obstacle.is_none())
        {
            if let Some(proxy) = listed.wrapper.take_if(|it| wrapped::has_own_mode(it)) {
                listed.server = proxy;
            }
        }
        let mut inputs = inputs(&setup, servers, &policy, starting, environment);
        inputs.prompt_files = starting.finds_prompt.then(|| setup.prompt_files()).flatten();
        inputs.unread.extend(setup.unread.into_iter().map(|it| it.why));
        inputs.passed_over = setup.passed_over;
        inputs
    };
    let says_something = |it: &Inputs| {
        it.has_prompt_files()
            || !(it.is_empty() && it.unread.is_empty() && it.passed_over.is_empty())
    };
    present(only, environment).map(of_host).filter(says_something).collect()
}

/// Those that are here and whose own prompt is known, which is all that their turns start with.
pub(super) fn bare(
    only: Option<HostKind>,
    starting: Starting,
    environment: &Environment,
) -> Vec<Inputs> {
    let of_host = |host| {
        let mut inputs = starting.inputs(Some(host), environment);
        inputs.prompt_files = Setup::find(host, environment).prompt_files();
        inputs
    };
    let is_known = |host: &HostKind| host.own_prompt().is_some() && host.is_present(environment);
    present(only, environment).filter(is_known).map(of_host).collect()
}

pub(super) fn present(
    only: Option<HostKind>,
    environment: &Environment,
) -> impl Iterator<Item = HostKind> {
    HostKind::all()
        .filter(move |host| only.map_or_else(|| host.is_present(environment), |it| it == *host))
}

/// The enabled servers. Those of a project get an obstacle, unless the user lets them start.
pub(super) fn to_start(setup: &Setup, starting: Starting) -> IndexMap<String, Listed> {
    let mut servers = setup.servers();
    servers.retain(|_, listed| listed.server.enabled);
    let mut of_project: Vec<_> =
        servers.iter_mut().filter(|(_, it)| it.scope == Scope::Project).collect();
    if of_project.is_empty() || starting.is_trusted {
        return servers;
    }
    let files: IndexSet<_> =
        of_project.iter().map(|(_, it)| it.file.display().to_string()).collect();
    files.iter().for_each(|file| eprintln!("{} came with this folder.", printable(file)));
    for (name, listed) in &of_project {
        eprintln!(
            "  {}",
            printable(&format!("{name}: {}", launch(&listed.server, starting.shows_values)))
        );
    }
    if !starting.shows_values {
        eprintln!(
            "An argument or variable can run code too. To read them first, answer no and pass --show-values."
        );
    }
    if process::ask("Start these servers?") != Some(true) {
        let why = "it is the project's, and was not started; answer yes, or pass --yes";
        for (_, listed) in &mut of_project {
            listed.server.obstacle = Some(Obstacle::OnlyHost(why.to_owned()));
        }
    }
    servers
}

/// Each server is read by itself, so that one entry's mistake costs only that server.
pub(super) fn inputs(
    setup: &Setup,
    servers: IndexMap<String, Listed>,
    policy: &Policy,
    starting: Starting,
    environment: &Environment,
) -> Inputs {
    let mut inputs = starting.inputs(None, environment);
    setup.host.into_iter().for_each(|host| inputs.set_host(host, setup));
    let files = setup.layers.iter().filter(|it| it.lists_servers && it.file.path.is_file());
    inputs.found_in = files.map(|layer| layer.file.path.clone()).collect();
    inputs.was_found = true;
    let (added, mut environment) = (setup.added_variables(), environment.clone());
    environment.0.extend(added.clone());
    let inherited =
        added.keys().filter(|_| setup.host.is_some_and(|it| it.row().passes_environment));
    for (name, Listed { mut server, wrapper, file, .. }) in servers {
        for variable in inherited.clone() {
            server
                .env
                .entry(variable.clone())
                .or_insert_with(|| added[variable].replace("${", "$${"));
        }
        let config =
            Config::of_host([(name.clone(), server)], &environment).unwrap_or_else(|error| {
                let why = format!("{}: {error:#}", file.display());
                Config::single(ServerConfig::new(name, Launch::Unusable(why)))
            });
        let config = if wrapper.is_some() { policy.apply(config, setup.host) } else { config };
        inputs.add_config(config, None);
    }
    inputs
}

/// With variables unexpanded, so that it shows which of the user's would be sent.
fn launch(server: &HostServer, shows_values: bool) -> String {
    let shown = |value: &str, hidden: fn(&str) -> String| match value {
        _ if !shows_values && !secrets::is_reference(value) => hidden(value),
        spaced if spaced.contains(' ') => format!("{spaced:?}"),
        plain => plain.to_owned(),
    };
    let value = |value: &String| shown(value, |_| MASK.to_owned());
    // Nobody could agree to `bash` or `npx` without knowing what it runs.
    let code = server.command.as_ref().and_then(|command| place_of_code(command, &server.args));
    let argument = |(place, word): (usize, &String)| {
        if code == Some(place) { shown(word, secrets::code_of) } else { value(word) }
    };
    let setting = |(name, given): (&String, &String)| format!("{name}={}", value(given));
    let words = (server.command.iter().map(|it| shown(it, secrets::program_of)))
        .chain(server.url.iter().map(|it| shown(it, secrets::origin_of)))
        .chain(server.args.iter().enumerate().map(argument));
    let folder = server.cwd.iter().map(|folder| format!("(in {folder})"));
    server
        .env
        .iter()
        .map(setting)
        .chain(words)
        .chain(server.headers.iter().map(setting))
        .chain(folder)
        .collect::<Vec<_>>()
        .join(" ")
}
