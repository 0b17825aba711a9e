//! [`Wrapping`]: which of a file's servers can be wrapped, and the command that takes their place.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexSet;

use super::additions::Addition;
use super::backup::Backup;
use super::edit::Editor;
use super::grant::{Grant, Needs};
use super::options::{self, Flags, Options};
use super::{place_of, program};
use crate::hosts::files::{
    ApprovalModes, Environment, HostFile, HostKind, HostServer, Layer, Scope, ServerList, Setup,
    Syntax, wrapped,
};
use crate::mcp::protocol::Json;
use crate::plumbing::secrets::names_a_secret;
use crate::settings::config::{Config, Launch, Mode, Policy, ServerConfig};

/// Keys of a remote entry that change how the host signs in. Codex refuses them beside a `command`.
const HOSTS_OWN_KEYS: [&str; 5] = [
    "oauth_resource",
    "bearer_token",
    "http_headers_helper_env_vars",
    "authProviderType",
    "targetAudience",
];

/// These change how the host makes a TLS connection.
const HOSTS_OWN_VARIABLES: [&str; 2] = ["CLAUDE_CODE_CLIENT_CERT", "NODE_TLS_REJECT_UNAUTHORIZED"];

/// What the two ways of wrapping share.
pub(super) struct Wrapping<'a> {
    /// Without the earlier wrap, and with it.
    pub file: &'a HostFile,
    pub as_wrapped: &'a HostFile,
    pub earlier: Option<&'a Backup>,
    /// The host's files that an earlier wrap added rules to, as they are without those.
    pub without_grants: &'a [HostFile],
    /// What stands added to this file.
    pub additions: &'a [Addition],
    /// With the rules of the project whose list is being wrapped.
    pub setup: Setup,
    pub other_projects: OnceCell<Vec<Setup>>,
    pub scope: Scope,
    /// What was asked for now, and the same with what earlier wraps add.
    pub asked: &'a Options,
    pub options: &'a Options,
    pub environment: &'a Environment,
    pub editor: Box<dyn Editor>,
    pub backup: Backup,
    pub grants: Vec<Grant>,
    pub remarks: Vec<String>,
}

impl Wrapping<'_> {
    /// What a proxy for these servers will do, if its entry or its config says this and the policy the rest.
    pub(super) fn needs(&self, servers: &[&str], mode: Option<Mode>, filter: bool) -> Needs {
        let unnamed = |name: &&str| {
            Arc::new(ServerConfig::new((*name).to_owned(), Launch::Unusable(String::new())))
        };
        let mut config =
            Config { servers: servers.iter().map(unnamed).collect(), ..Config::default() };
        config.presentation.mode = mode.unwrap_or_default();
        config.presentation.filter = filter;
        let policy = Policy::read(self.environment).unwrap_or_default();
        let as_it_stands = policy.apply(config, self.file.host);
        let in_trial = policy.trial.iter().map(|trial| trial.changed(as_it_stands.clone()));
        let configs: Vec<_> = in_trial.chain([as_it_stands.clone()]).collect();
        let any = |is_so: fn(&Config, &ServerConfig) -> bool| {
            configs.iter().any(|it| it.servers.iter().any(|server| is_so(it, server)))
        };
        Needs {
            lookups: any(|config, server| config.mode_of(server) != Mode::AlwaysOn),
            queries: any(|config, server| {
                config.presentation.filter || !server.tools.results.is_empty()
            }),
        }
    }

    /// Without a filter, a script could return a whole file.
    pub(super) fn filters_behind_a_mode(&self) -> bool {
        self.asked
            .filter
            .unwrap_or(self.options.filter == Some(true) || self.asked.mode == Some(Mode::Code))
    }

    /// What each other project says of a server that runs in them all.
    pub(super) fn rules_in_other_projects(&self, list: &ServerList, name: &str) -> Vec<HostServer> {
        let is_everywhere = self.scope == Scope::User && list.project.is_none();
        let others = self.other_projects.get_or_init(|| self.setup.of_other_projects()).iter();
        others
            .filter(|_| is_everywhere)
            .map(|it| it.rules_for(name, ApprovalModes::new()))
            .collect()
    }

    pub(super) fn leave(&mut self, name: &str, reason: &str) -> bool {
        self.remarks.push(format!("left alone: {name:?}: {reason}"));
        false
    }

    /// The entry as an earlier wrap in place left it.
    pub(super) fn wrapped_entry(&self, list: &[String], name: &str) -> Option<HostServer> {
        let (_, entry) =
            self.as_wrapped.servers(list).ok()?.into_iter().find(|(key, _)| key == name)?;
        wrapped::own_arguments(&entry).map(|_| entry)
    }

    /// The host's other files that have an entry of this name, and those entries.
    pub(super) fn namesakes(&self, name: &str) -> impl Iterator<Item = Json> {
        let real = self.file.path.canonicalize().ok();
        let others =
            self.setup.layers.iter().filter(move |it| it.file.path.canonicalize().ok() != real);
        others.flat_map(move |Layer { file, .. }| {
            file.lists().into_iter().filter_map(move |list| file.at(&place_of(&list, name)))
        })
    }

    pub(super) fn reason_to_leave(
        &self,
        list: &ServerList,
        name: &str,
        server: &HostServer,
    ) -> Option<String> {
        let program = server.command.as_deref().map(Path::new).and_then(Path::file_stem);
        let resolved = self.setup.resolve(self.file, list, name, server.clone());
        let is_merged = self.file.host.is_some_and(|host| host.row().merges_entries)
            && self.namesakes(name).any(|it| {
                ["command", "cmd", "args", "url", "uri"].iter().any(|key| it.get(key).is_some())
            });
        let was_wrapped = self.wrapped_entry(list, name).is_some();
        let is_demo = server.args.first().is_some_and(|it| it == "demo-server");
        let reason = match &server.obstacle {
            Some(obstacle) => return Some(obstacle.to_string()),
            None if name.is_empty() => "it has no name",
            None if server.command.is_none() && server.url.is_none() => "it has no command or URL",
            None if (program.is_some_and(|program| program == "ctxtax") && !is_demo)
                || wrapped::own_arguments(server).is_some() =>
            {
                "it runs ctxtax already"
            }
            None if !resolved.enabled && !was_wrapped => "it is disabled",
            None if resolved.keeps_command.is_some() => return resolved.keeps_command,
            None if is_merged => {
                "the host merges it with an entry of the same name in another file"
            }
            None if server.command.is_none() => {
                return self.reason_to_leave_remote(list, name, &resolved);
            }
            None => return None,
        };
        Some(reason.to_owned())
    }

    fn reason_to_leave_remote(
        &self,
        list: &ServerList,
        name: &str,
        server: &HostServer,
    ) -> Option<String> {
        let (place, url) = (place_of(list, name), server.url.as_deref()?);
        let entry = self.file.at(&place)?;
        let has = |key: &&str| entry.get(key).is_some_and(|it| it.as_text() != "false");
        let options = entry.get("requestOptions").map(|it| it.members()).unwrap_or_default();
        let other_option = options.iter().map(|(key, _)| key).find(|key| *key != "headers");
        if let Some(key) = HOSTS_OWN_KEYS.into_iter().find(has).or(other_option) {
            return Some(format!("only the host can act on its `{key}`"));
        }
        if self.file.host.is_some_and(|host| host.row().syntax == Syntax::Goose)
            && entry.mentions("$")
        {
            return Some("the host fills in its variables only for a remote server".to_owned());
        }
        if let Some(Err(variable)) =
            self.file.host.map(|host| options::network_variables(host, self.environment))
        {
            return Some(format!(
                "the host would not give the proxy your {variable}, which holds a password"
            ));
        }
        if url.starts_with("https")
            && let Some(variable) =
                HOSTS_OWN_VARIABLES.iter().find(|it| self.setup.variable(it).is_some())
        {
            return Some(format!("only the host can act on {variable}"));
        }
        let query = url.split(['?', '&']).skip(1).filter_map(|pair| pair.split('=').next());
        let has_credential =
            server.headers.keys().map(String::as_str).chain(query).any(names_a_secret);
        let is_usable = self.options.remote
            || self.earlier.is_some_and(|it| it.entries.iter().any(|entry| entry.place == place))
            || (!["oauth", "auth"].iter().any(has)
                && (has_credential || crate::transport::oauth::is_logged_in(url)));
        let reason = "the host may have logged in to it. Run `ctxtax login URL` first, or pass --remote if it needs no login";
        (!is_usable).then(|| reason.to_owned())
    }

    /// A shared file does without paths of this machine, if its host passes the variables on.
    fn own_variables(&self, entry: Option<&HostServer>) -> Vec<String> {
        let passes =
            |host: HostKind| host.row().passes_environment || host.row().entry.passed.is_some();
        let can_do_without = self.scope == Scope::Project && self.file.host.is_some_and(passes);
        let moves_them = entry
            .is_some_and(|it| it.env.keys().any(|name| name == "HOME" || name.starts_with("XDG_")));
        if can_do_without && !moves_them {
            Vec::new()
        } else {
            options::own_variables(entry, self.environment)
        }
    }

    /// Those that a host which withholds variables has to let through for the proxy.
    pub(super) fn passed_variables(&self) -> Vec<String> {
        let (policy, [usual @ .., last]) =
            (Policy::read(self.environment).unwrap_or_default(), wrapped::PASSED_VARIABLES);
        let all: IndexSet<_> =
            usual.into_iter().chain(policy.variable_names()).chain([last]).collect();
        all.into_iter().map(str::to_owned).collect()
    }

    /// The program and its arguments. `earlier` is the entry that it replaces, whose flags are kept.
    pub(super) fn proxy_command(
        &self,
        first_flags: &[&str],
        entry: Option<&HostServer>,
        earlier: Option<&HostServer>,
    ) -> Result<Vec<String>> {
        // A host looks the command up in the entry's own PATH.
        let has_own_path = |it: &HostServer| {
            let mut paths = it.env.iter().filter(|(name, _)| name.eq_ignore_ascii_case("PATH"));
            it.env_file.is_some() || paths.any(|(_, folders)| !folders.contains("PATH"))
        };
        let is_shared =
            self.scope == Scope::Project && !entry.into_iter().chain(earlier).any(has_own_path);
        let program = program::for_entry(is_shared, self.environment)?;
        let mut flags = Flags::default();
        flags.set("--host", self.file.host.map(HostKind::name));
        let names_file = self.scope == Scope::User || self.file.host.is_none();
        flags.set("--host-file", self.file.path.to_str().filter(|_| names_file));
        let may_be_remote =
            entry.is_none_or(|it| it.command.is_none()) && self.scope != Scope::Project;
        let of_network = self
            .file
            .host
            .filter(|_| may_be_remote)
            .and_then(|it| options::network_variables(it, self.environment).ok());
        let variables =
            self.own_variables(entry).into_iter().chain(of_network.into_iter().flatten());
        flags.0.extend(variables.map(|it| format!("--own-env={it}")));
        flags.0.extend(earlier.map(Flags::of).unwrap_or_default().0);
        let options = if earlier.is_some() { self.asked } else { self.options };
        options.ledger.iter().for_each(|ledger| flags.set("--ledger", Some(ledger)));
        // Behind one entry, these are in the config.
        if entry.is_some() {
            flags.switch("--filter", options.filter);
            flags.switch("--compact", options.compact);
        }
        let opening = [&program, "proxy"].into_iter().chain(first_flags.iter().copied());
        Ok(opening.map(str::to_owned).chain(flags.0).collect())
    }
}

pub(super) type Servers = Vec<(String, HostServer)>;
