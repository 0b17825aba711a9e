//! `ctxtax doctor`.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;
use indexmap::IndexMap;

use super::doctor_entries::{self, WrappedProxy};
use super::found_hosts::Starting;
use super::process::Threads;
use super::tariff::PriceFlags;
use super::{Exit, Shared, found_hosts, output, process};
use crate::hosts::files::{
    ApprovalModes, Environment, HostKind, HostServer, Listed, Obstacle, Scope, Setup,
};
use crate::install::doctor::probe::{Request, ServerState, Start};
use crate::install::doctor::{Diagnosis, Kind, Topic};
use crate::ledger::sql::Place;
use crate::settings::config::{Policy, Span};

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

struct Examination {
    starting: Starting,
    environment: Environment,
    diagnosis: Diagnosis,
    /// By its name. The first is the one that the user's commands read.
    ledgers: IndexMap<String, Place>,
    models: BTreeSet<String>,
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<Exit> {
    let own = shared.ledger_place(None)?;
    let mut examination = Examination {
        starting: Starting {
            finds_prompt: false,
            is_trusted: arguments.yes,
            shows_values: shared.show_values,
            timeout: arguments.timeout,
            is_as_served: false,
        },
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
    Ok(if diagnosis.healthy { Exit::Done } else { Exit::CheckFailed })
}

impl Examination {
    fn check_host(&mut self, host: HostKind) -> Result<()> {
        let setup = Setup::find(host, &self.environment);
        self.diagnosis.check_files(host, &setup);
        // A name without a version, such as `opus`, is an alias that the host resolves.
        let model = setup.model().filter(|model| model.contains(char::is_numeric));
        self.models.extend(model.map(str::to_owned));
        let listed = found_hosts::to_start(&setup, self.starting);
        self.diagnosis.check_wrapping(host, &listed);

        let (mut bare, mut starts) = (IndexMap::new(), Vec::new());
        for (name, it) in &listed {
            // A stranger's entry could name any program, ledger or file.
            let is_refused = it.scope == Scope::Project
                && matches!(it.server.obstacle, Some(Obstacle::OnlyHost(_)));
            match it.proxy().filter(|_| !is_refused) {
                Some(entry) => starts.extend(
                    self.check_entry(host, &setup, name, it, entry).map(|start| (name, start)),
                ),
                None => _ = bare.insert(name.clone(), it.clone()),
            }
        }
        let inputs =
            found_hosts::inputs(&setup, bare, &Policy::default(), self.starting, &self.environment);
        let request = Request {
            timeout: self.starting.timeout.map(|it| it.0),
            shows_values: self.starting.shows_values,
        };
        let (gathered, answers) = std::thread::scope(|scope| {
            let asked = Vec::from_iter(
                starts.iter().map(|(_, start)| scope.spawn(move || request.put_to(start))),
            );
            let gathered = if inputs.is_empty() {
                Ok(Vec::new())
            } else {
                process::block_on(Threads::One, inputs.gather())
            };
            (
                gathered,
                Vec::from_iter(
                    asked.into_iter().map(|it| it.join().expect("asking does not panic")),
                ),
            )
        });
        for ((name, _), answer) in starts.iter().zip(answers) {
            self.diagnosis.check_findings(host, name, answer, &listed);
        }
        self.diagnosis.check_servers(
            host,
            &Vec::from_iter(gathered?.iter().map(ServerState::of)),
            &listed,
        );
        self.diagnosis.add_warnings(host);
        Ok(())
    }

    /// `None` if it is known already that the proxy would not start.
    fn check_entry(
        &mut self,
        host: HostKind,
        setup: &Setup,
        name: &str,
        listed: &Listed,
        entry: &HostServer,
    ) -> Option<Start> {
        let start = doctor_entries::start_of(setup, listed, entry, &self.environment);
        self.diagnosis.check_entry(host, name, entry, start.as_ref().err());
        let topic = Topic { subject: host.name(), kind: Kind::Entry };
        let proxy = match WrappedProxy::of(host, name, entry, &self.environment) {
            Ok(proxy) => proxy,
            Err(error) => {
                let remedy = "mend the entry or its config; if the config is gone, remove the entry and add its servers again";
                self.diagnosis
                    .add(topic.failed(format!("{name:?} would not start: {error:#}"), remedy));
                return None;
            }
        };
        for rule in proxy
            .merged_servers
            .iter()
            .flat_map(|it| setup.rules_for(it, ApprovalModes::new()).binding_rules)
        {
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
        start.ok()
    }
}
