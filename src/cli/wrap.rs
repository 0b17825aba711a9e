//! `ctxtax wrap` and `ctxtax unwrap`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;

use super::edits::{Consent, Edits};
use super::{Exit, Shared, found_hosts};
use crate::hosts::files::{Environment, HostKind, Scope, Setup};
use crate::install::wrap::{self, Options, Plan, Target};
use crate::settings::config::Mode;

#[derive(Args)]
pub(super) struct HostOrFile {
    /// A host, as for --host, or a file
    #[arg(value_name = "HOST-OR-FILE", required_unless_present = "all")]
    target: Option<PathBuf>,
    /// Every host that is found
    #[arg(long, conflicts_with_all = ["target", "host"])]
    all: bool,
    /// The host that the file belongs to, where its path does not tell
    #[arg(long)]
    host: Option<HostKind>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    target: HostOrFile,
    /// Move the servers behind one entry in this mode, instead of wrapping each in place
    #[arg(long)]
    mode: Option<Mode>,
    /// Hold large results. --filter=false turns that off again
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    filter: Option<bool>,
    /// Remove from schemas what cannot affect them. --compact=false turns that off again
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    compact: Option<bool>,
    /// Also wrap remote servers whose entry shows no credential
    #[arg(long)]
    remote: bool,
}

pub(super) fn wrap(arguments: Arguments, shared: &Shared) -> Result<Exit> {
    let Arguments { target, mode, filter, compact, remote } = arguments;
    let ledger = shared.ledger_as_argument()?;
    let (asked, environment) = (
        Options { mode, is_in_place: false, filter, compact, remote, ledger },
        Environment::of_process(),
    );
    let files = target.files(&environment)?;
    let out_of_reach =
        target.hosts(&environment).into_iter().flat_map(|host| out_of_reach(host, &environment));
    if !target.consent.dry_run && !files.is_empty() {
        wrap::program::install_copy(&environment)?;
    }
    target.carry_out(Plan::wrap(&files, &asked, &environment), out_of_reach.collect(), shared)
}

pub(super) fn unwrap(target: &HostOrFile, shared: &Shared) -> Result<Exit> {
    let environment = Environment::of_process();
    let (mut files, hosts) = (target.files(&environment)?, target.hosts(&environment));
    let (mut remarks, mut unread) = (Vec::new(), Vec::new());
    // The backups know of files in other projects, and of files that are gone.
    for wrapped in Target::all_wrapped()? {
        let Ok(wrapped) = wrapped.map_err(|error| unread.push(format!("{error:#}"))) else {
            continue;
        };
        let is_meant = target.all || wrapped.host.is_some_and(|host| hosts.contains(&host));
        let path = wrapped.path.display();
        match wrapped.copy_path() {
            _ if !is_meant || files.iter().any(|it| it.is_same_file(&wrapped)) => {}
            Some(copy) if !wrapped.path.exists() => {
                remarks.push(format!(
                    "kept: {} has the servers of {path}, which is gone",
                    copy.display()
                ));
            }
            _ if target.all => files.push(wrapped),
            _ => remarks.push(format!("still wrapped: {path}; name it, or pass --all")),
        }
    }
    remarks.extend(unread.into_iter().map(|why| format!("not read: {why}")));
    target.carry_out(Plan::unwrap(&files, &environment), remarks, shared)
}

/// Remarks on the servers that stand in no file of the user's.
fn out_of_reach(host: HostKind, environment: &Environment) -> Vec<String> {
    let setup = Setup::find(host, environment);
    let servers =
        setup.servers().into_iter().filter(|(_, it)| it.server.enabled && !it.scope.is_editable());
    let servers = servers.map(|(name, it)| {
        format!(
            "left alone: {name:?} of {}: it comes from {}, which is not yours to edit",
            host.name(),
            it.file.display()
        )
    });
    servers.chain(setup.unread.iter().map(|it| format!("not read: {}", it.why))).collect()
}

impl HostOrFile {
    /// Empty if a file is named.
    fn hosts(&self, environment: &Environment) -> Vec<HostKind> {
        match &self.target {
            Some(target) => Vec::from_iter(
                target.to_str().and_then(HostKind::named).filter(|_| !target.is_file()),
            ),
            None => found_hosts::present(None, environment).collect(),
        }
    }

    fn files(&self, environment: &Environment) -> Result<Vec<Target>> {
        let of_host = |host| Target::all_of(host, environment);
        let hosts = self.hosts(environment);
        let Some(named) = self.target.as_ref().filter(|_| hosts.is_empty()) else {
            let mut seen = std::collections::HashSet::new();
            let files = hosts.into_iter().flat_map(of_host);
            return Ok(files
                .filter(|it| seen.insert(it.path.canonicalize().unwrap_or(it.path.clone())))
                .collect());
        };
        let names: Vec<_> = HostKind::all().map(HostKind::name).collect();
        let real = named.canonicalize().with_context(|| {
            format!("{} is neither a file nor one of {}", named.display(), names.join(", "))
        })?;
        let is_this = |path: &Path| path.canonicalize().is_ok_and(|path| path == real);
        let hosts = HostKind::all().filter(|host| self.host.is_none_or(|wanted| wanted == *host));
        let known = hosts.flat_map(of_host).find(|it| is_this(&it.path));
        let (host, scope) = known.map_or((None, Scope::User), |it| (it.host, it.scope));
        Ok(vec![Target { path: named.clone(), host: self.host.or(host), scope }])
    }

    /// With `--all`, a file that fails does not stop the others.
    fn carry_out(&self, plan: Plan, mut remarks: Vec<String>, shared: &Shared) -> Result<Exit> {
        if plan.is_empty() {
            remarks.push(match &self.target {
                Some(host) => format!("{} has no config file for this user or in this folder, so there is nothing to change", host.display()),
                None => "no host has a config file for this user or in this folder".to_owned(),
            });
        }
        let mut edits = Edits::new(self.consent, shared);
        edits.carry_out(
            if self.all { plan } else { plan.without_errors()? },
            remarks,
            || Ok(()),
        )?;
        edits.finish()
    }
}
