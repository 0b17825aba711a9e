//! What `wrap` is asked for, and what earlier wraps of a file asked for.

use std::path::Path;

use super::backup::Backup;
use crate::hosts::files::{
    Environment, HostFile, HostKind, HostServer, SYSTEM_ROOT_VARIABLE, flag_values, wrapped,
};
use crate::settings::config::{Mode, Policy};
use crate::transport::http_client::{CERTIFICATE_VARIABLES, PROXY_VARIABLES};

/// With the folder that each stands for where it is not set.
const FOLDERS: [(&str, &str); 2] =
    [("XDG_DATA_HOME", "~/.local/share"), ("XDG_CONFIG_HOME", "~/.config")];

/// What is `None` stays as an earlier wrap had it.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// With a mode, the servers move behind one entry.
    pub mode: Option<Mode>,
    /// The servers come back from behind that entry.
    pub is_in_place: bool,
    pub filter: Option<bool>,
    pub compact: Option<bool>,
    /// Also wrap remote servers whose entry shows no credential.
    pub remote: bool,
    pub ledger: Option<String>,
}

impl Options {
    /// As the first wrapped entries of this file have them. `None` if it has none.
    pub fn of_wrapped(file: &HostFile) -> Option<Self> {
        let backup = Backup::find(file).ok().flatten();
        let servers =
            file.lists().into_iter().flat_map(|list| file.servers(&list).unwrap_or_default());
        let of_entry = |(_, server): (String, HostServer)| {
            let mut configs = backup.iter().flat_map(|backup| &backup.configs);
            let config =
                configs.find(|it| wrapped::config_of(&server).map(Path::new) == Some(&it.path));
            let of_config = config.and_then(|it| toml::from_str::<toml::Table>(&it.text).ok());
            let flags = &server.args
                [..wrapped::own_arguments(&server).or(config.map(|_| server.args.len()))?];
            let is_on = |key: &str| match &of_config {
                Some(table) => table.get(key)?.as_bool(),
                None => Some(flags.contains(&format!("--{key}"))),
            };
            Some(Self {
                mode: of_config
                    .as_ref()
                    .and_then(|table| Mode::named(table.get("mode")?.as_str()?))
                    .or(backup.as_ref().and_then(|it| it.mode)),
                filter: is_on("filter"),
                compact: is_on("compact"),
                is_in_place: false,
                remote: false,
                ledger: flag_values(flags, &["--ledger"]).pop().map(str::to_owned),
            })
        };
        let mut all: Vec<_> = servers.filter_map(of_entry).collect();
        all.sort_by_key(|it| it.mode.is_none());
        all.into_iter().reduce(|first, other| first.or(&other))
    }

    #[must_use]
    pub fn or(&self, earlier: &Self) -> Self {
        Self {
            mode: self.mode.or(earlier.mode).filter(|_| !self.is_in_place),
            is_in_place: self.is_in_place,
            filter: self.filter.or(earlier.filter),
            compact: self.compact.or(earlier.compact),
            remote: self.remote,
            ledger: self.ledger.clone().or(earlier.ledger.clone()),
        }
    }
}

/// The proxy's flags in an entry, as `wrap` or the user wrote them.
#[derive(Default)]
pub(super) struct Flags(pub Vec<String>);

impl Flags {
    /// Less those that every `wrap` writes afresh.
    pub(super) fn of(entry: &HostServer) -> Self {
        let own = entry.args.iter().skip(1).take_while(|it| *it != "--");
        let mut flags = Self(own.filter(|it| *it != wrapped::FLAG).cloned().collect());
        for name in ["--host", "--host-file", "--name", "--config", "--own-env"] {
            flags.set(name, None);
        }
        flags
    }

    pub(super) fn set(&mut self, name: &str, value: Option<&str>) {
        while let Some(place) = self.0.iter().position(|it| it.split('=').next() == Some(name)) {
            let end = place + if self.0[place] == name { 2 } else { 1 };
            self.0.drain(place..end.min(self.0.len()));
        }
        self.0.extend(value.into_iter().flat_map(|value| [name, value]).map(str::to_owned));
    }

    /// `None` leaves it as it is.
    pub(super) fn switch(&mut self, name: &str, is_on: Option<bool>) {
        if is_on.is_some_and(|is_on| is_on != self.0.iter().any(|it| it == name)) {
            self.0.retain(|it| it != name);
            self.0.extend((is_on == Some(true)).then(|| name.to_owned()));
        }
    }
}

/// As `NAME=VALUE`, the variables by which the user's own commands find the ledger and the policy.
/// A host may start its servers without them, and an entry's `env` may move them for its server.
pub(super) fn own_variables(entry: Option<&HostServer>, environment: &Environment) -> Vec<String> {
    let is_moved = |name: &str| {
        entry.is_some_and(|it| it.env.contains_key(name) || it.env.contains_key("HOME"))
    };
    let folders = FOLDERS.into_iter().filter_map(|(name, usual)| {
        let usual = environment.path(usual)?;
        let folder = environment.given(name).map_or(usual.clone(), Into::into);
        (folder != usual || is_moved(name)).then_some((name, folder))
    });
    let files = [Policy::VARIABLE, SYSTEM_ROOT_VARIABLE].into_iter().filter_map(|name| {
        let given = environment.given(name).filter(|it| *it != Policy::OFF)?;
        Some((name, std::path::absolute(given).ok()?))
    });
    folders.chain(files).map(|(name, path)| format!("{name}={}", path.display())).collect()
}

/// As `NAME=VALUE`, what a proxy needs in order to reach a remote server as its host did, and may not be given.
/// The error names a variable that cannot stand on a command line.
pub(super) fn network_variables(
    host: HostKind,
    environment: &Environment,
) -> Result<Vec<String>, &'static str> {
    let row = host.row();
    if row.passes_environment || row.entry.passed.is_some() {
        return Ok(Vec::new());
    }
    // A company's proxy comes and goes with the network, so its address is written down only where it must be.
    let proxies = PROXY_VARIABLES.into_iter().filter(|_| row.withholds_environment);
    let given = CERTIFICATE_VARIABLES
        .into_iter()
        .chain(proxies)
        .filter_map(|name| Some((name, environment.given(name)?)));
    given
        .map(
            |(name, value)| {
                if value.contains('@') { Err(name) } else { Ok(format!("{name}={value}")) }
            },
        )
        .collect()
}
