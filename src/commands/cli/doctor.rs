//! `ctxtax doctor`.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;
use indexmap::IndexMap;

use super::doctor_entries::WrappedProxy;
use super::tariff::PriceFlags;
use super::{Shared, Verdict, found_hosts, output, process};
use crate::commands::doctor::{Diagnosis, Kind, Topic};
use crate::ledger::store::Place;
use crate::settings::config::{Policy, Span};
use crate::settings::host_files::{Environment, HostKind, Listed, Obstacle, Scope, Setup};

#[derive(Args)]
pub(super) struct Arguments {
    /// Check only this host
    #[arg(long)]
    host: Option<HostKind>,
    /// Start the servers of a project's file, without asking
    #[arg(long, short)]
    yes: bool,
    /// How long a server may take to start or to list [default: 60s]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    #[command(flatten)]
    prices: PriceFlags,
}

struct Examination<'a> {
    arguments: &'a Arguments,
    environment: Environment,
    diagnosis: Diagnosis,
    /// By its name. The first is the one that the user's commands read.
    ledgers: IndexMap<String, Place>,
    models: BTreeSet<String>,
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<Verdict> {
    let own = shared.ledger_place(None)?;
    let mut examination = Examination {
        arguments,
        environment: Environment::of_process(),
        diagnosis: Diagnosis::default(),
        ledgers: [(own.to_string(), own)].into(),
        models: BTreeSet::new(),
    };
    for host in found_hosts::present(arguments.host, &Environment::of_process()) {
        examination.check_host(host)?;
    }
    let Examination { mut diagnosis, ledgers, mut models, environment, .. } = examination;
    diagnosis.check_policy(&environment);
    ledgers.values().for_each(|place| models.extend(diagnosis.check_ledger(place)));
    diagnosis.check_spools();
    diagnosis.check_push(&environment);
    diagnosis.check_prices(&models, arguments.prices.tariff().map(|it| it.prices));
    if shared.json { output::json(&diagnosis) } else { output::text(&diagnosis) }?;
    Ok(if diagnosis.healthy { Verdict::Done } else { Verdict::CheckFailed })
}

impl Examination<'_> {
    fn check_host(&mut self, host: HostKind) -> Result<()> {
        let setup = Setup::find(host, &self.environment);
        self.diagnosis.check_files(host, &setup);
        // A name without a version, such as `opus`, is an alias that the host resolves.
        let model = setup.model().filter(|model| model.contains(char::is_numeric));
        self.models.extend(model.map(str::to_owned));
        let listed = found_hosts::to_start(&setup, self.arguments.yes);
        self.diagnosis.check_wrapping(host, &listed);

        let mut starting = listed.clone();
        starting.retain(|name, it| self.check_proxy(host, &setup, name, it));
        let (policy, timeout) = (Policy::default(), self.arguments.timeout);
        let mut inputs = found_hosts::inputs(&setup, starting, &policy, timeout, &self.environment);
        // The servers are started directly, so that the check books nothing.
        inputs.look_behind_proxies(&self.environment)?;
        if !inputs.is_empty() {
            let gathered = process::block_on(false, inputs.gather())?;
            self.diagnosis.check_servers(host, &gathered, &listed);
        }
        self.diagnosis.add_warnings(host);
        Ok(())
    }

    /// False if there is nothing to start behind this entry.
    fn check_proxy(&mut self, host: HostKind, setup: &Setup, name: &str, listed: &Listed) -> bool {
        let Some(entry) = listed.proxy() else { return true };
        self.diagnosis.check_entry(host, name, entry, &self.environment);
        // A stranger's entry could name any ledger or file.
        if listed.scope == Scope::Project
            && matches!(listed.server.obstacle, Some(Obstacle::OnlyHost(_)))
        {
            return true;
        }
        let topic = Topic { subject: host.name(), kind: Kind::Entry };
        let proxy = match WrappedProxy::of(host, name, entry, &self.environment) {
            Ok(proxy) => proxy,
            Err(error) => {
                let remedy = "mend the entry or its config; if the config is gone, remove the entry and add its servers again";
                self.diagnosis
                    .add(topic.failed(format!("{name:?} would not start: {error:#}"), remedy));
                return listed.wrapper.is_some();
            }
        };
        for rule in proxy.merged_servers.iter().flat_map(|it| setup.rules_for(it).binding_rules) {
            let remedy = format!(
                "run `ctxtax unwrap {}` and wrap again, which leaves that server alone",
                host.name()
            );
            self.diagnosis
                .add(topic.failed(format!("{rule} does not hold behind {name:?}"), remedy));
        }
        let (own, theirs) = (self.ledgers[0].to_string(), proxy.ledger.to_string());
        if own != theirs {
            let topic = Topic { kind: Kind::Ledger, ..topic };
            let detail = format!("{name:?} books to {theirs}, and your commands read {own}");
            self.diagnosis.add(match proxy.names_ledger {
                true => {
                    topic.note(detail, Some("give them --ledger, or set CTXTAX_LEDGER".to_owned()))
                }
                false => topic.failed(
                    detail,
                    match &proxy.ledger_mistake {
                        Some(mistake) => format!("give the entry what the policy needs: {mistake}"),
                        None => format!("run `ctxtax wrap {}` again", host.name()),
                    },
                ),
            });
        }
        self.ledgers.entry(theirs).or_insert(proxy.ledger);
        self.diagnosis.add_settings(proxy.settings);
        true
    }
}
