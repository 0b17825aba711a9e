//! `ctxtax import` and `ctxtax audit`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::process::Threads;
use super::stand_in::StandIn;
use super::tariff::PriceFlags;
use super::when::When;
use super::{Exit, Shared, found_hosts, output, process};
use crate::advice::actions::{Actions, Whose};
use crate::advice::audit::Audit;
use crate::advice::measure::kept;
use crate::hosts::files::{Environment, HostKind, Setup, working_folder};
use crate::ledger::sql::Place;
use crate::ledger::store::{Ledger, Supply};
use crate::mcp::protocol::Json;
use crate::model::prices::with_recalled_prices;
use crate::plumbing::calendar::Zone;
use crate::plumbing::text::{counted, printable};
use crate::plumbing::time::{Timestamp, USUAL_DAYS, start_of_days};
use crate::proxy::gather::{Gathered, Inputs};
use crate::query::{self, Report, Selection};
use crate::sources::logs::{FoundLogs, HOSTS, Import, Summary};

const DEAREST_CONVERSATIONS: usize = 3;

#[derive(Args, Default)]
pub(super) struct ImportArguments {
    /// Logs of hosts, gateways or telemetry, folders of them, or home folders [default: the hosts' own folders]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Start a host's servers without asking, where its logs lack their definitions
    #[arg(long, short)]
    yes: bool,
    /// Take such definitions from this saved catalogue, or folder of them, instead
    #[arg(long, value_name = "PATH")]
    catalog: Vec<PathBuf>,
}

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    import: ImportArguments,
    /// From then on, such as 7d or 2026-12-01 [default: the last 30 days of the period]
    #[arg(long, value_name = "WHEN")]
    since: Option<When>,
    /// The last moment; a date means the end of that day [default: now]
    #[arg(long, value_name = "WHEN")]
    until: Option<When>,
    /// Where days begin: Europe/Berlin, +05:30 or local [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<Zone>,
    /// Also write the audit as one page, without paths or prompts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    prices: PriceFlags,
}

pub(super) fn import(arguments: &ImportArguments, shared: &Shared) -> Result<Exit> {
    let (summary, _) = arguments.import(shared, false)?;
    if shared.json { output::json(&summary) } else { output::text(&summary) }?;
    summary.unread_named.map_or(Ok(Exit::Done), |reason| Err(anyhow::anyhow!(reason)))
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<Exit> {
    let zone = arguments.timezone.clone().unwrap_or_default();
    let until = arguments.until.map_or_else(Timestamp::now, |it| it.end(&zone));
    let usual = || start_of_days(USUAL_DAYS, Timestamp(until.0 - 1), &zone);
    let since = arguments.since.map_or_else(usual, |it| it.start(&zone));
    ensure!(since < until, "--since must come before --until, which is now unless you give it");
    let tokenizer = Some(shared.tokenizer.unwrap_or_default());
    let selection = Selection {
        period: Some(since..until),
        is_only_billed: true,
        most_explained: DEAREST_CONVERSATIONS,
        tokenizer,
        tariff: arguments.prices.tariff()?,
        zone,
        ..Selection::default()
    };
    let (summary, mut ledger) = arguments.import.import(shared, std::io::stdin().is_terminal())?;
    let environment = Environment::of_process();
    let is_own = arguments.import.paths.is_empty() && !super::ledger::is_of_fleet(ledger.as_mut());
    let whose = if is_own { Whose::Own(&environment) } else { Whose::Others };
    let (report, advice) = with_recalled_prices(|| advised(ledger.as_mut(), &selection, whose))
        .context("cannot read the ledger")?;
    let logged = ledger.as_mut().map(Ledger::observed_span).transpose()?.flatten();
    let audit = Audit::new(&report, &selection, logged, advice);
    if let Some(path) = &arguments.html {
        std::fs::write(path, audit.html())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    match (shared.json, summary.files + report.turns + report.unbilled) {
        (true, _) => output::json(
            &Json::of(&audit).with("import", &Json::of(&summary)).decode::<serde_json::Value>(),
        ),
        (false, 0) => output::text(&summary),
        (false, _) => output::text(format_args!(
            "{audit}{}",
            String::from_iter(summary.omissions().into_iter().map(|it| it + "\n"))
        )),
    }?;
    summary.unread_named.map_or(Ok(Exit::Done), |reason| Err(anyhow::anyhow!(reason)))
}

fn advised(
    mut ledger: Option<&mut Ledger>,
    selection: &Selection,
    whose: Whose,
) -> Result<(Report, Actions)> {
    let (report, digest) = Report::read_unlisted(ledger.as_deref_mut(), selection)?;
    let read =
        || Ok(ledger.map(|it| query::list(it, selection, None)).transpose()?.unwrap_or_default());
    Ok((report, Actions::recalled(digest, &selection.tariff.prices, whose, read)?))
}

impl ImportArguments {
    /// With the ledger, unless there was none and nothing to put into one.
    pub(super) fn import(
        &self,
        shared: &Shared,
        may_ask: bool,
    ) -> Result<(Summary, Option<Ledger>)> {
        self.import_into(&shared.ledger_place(None)?, shared, may_ask)
    }

    pub(super) fn import_into(
        &self,
        place: &Place,
        shared: &Shared,
        may_ask: bool,
    ) -> Result<(Summary, Option<Ledger>)> {
        let environment = Environment::of_process();
        if place.is_missing() {
            // A first import counts for sure, so the vocabulary loads while the logs are found.
            let tokenizer = shared.tokenizer.unwrap_or_default();
            std::thread::spawn(move || tokenizer.count(""));
        }
        let found = if self.paths.is_empty() {
            FoundLogs::of_hosts(&environment)
        } else {
            FoundLogs::named(&self.paths)?
        };
        if found.is_empty() && place.is_missing() {
            return Ok((Summary::before_reading(&found), None));
        }
        let in_ledger = || format!("cannot import into the ledger {place}");
        let (mut ledger, import) = (
            Ledger::create(place).and_then(Ledger::patient).with_context(in_ledger)?,
            Import::new(shared.tokenizer.unwrap_or_default(), &environment),
        );
        let summary = import.run(&found, &mut ledger).with_context(in_ledger)?;
        if self.paths.is_empty() {
            import.note_problems(&summary, &mut ledger).with_context(in_ledger)?;
        }
        let supply = if self.catalog.is_empty() { Supply::WhereUnknown } else { Supply::Anew };
        for host in HOSTS {
            let lacking =
                import.sources_by_project(&mut ledger, host, supply).with_context(in_ledger)?;
            if (supply == Supply::Anew || !lacking.is_empty())
                && let Some(servers) = self.catalogues(host, may_ask, &environment)?
            {
                let stand_in =
                    if supply == Supply::Anew { StandIn::Named } else { StandIn::Measured };
                stand_in(servers)
                    .supply(&mut ledger, &import, host, &environment)
                    .with_context(in_ledger)?;
            }
        }
        Ok((summary, Some(ledger)))
    }

    /// Those that were named, or that the servers list now, or that were last measured.
    fn catalogues(
        &self,
        host: HostKind,
        may_ask: bool,
        environment: &Environment,
    ) -> Result<Option<Vec<Gathered>>> {
        if !self.catalog.is_empty() {
            let mut inputs = Inputs::new(None, Some(host), environment);
            self.catalog.iter().try_for_each(|path| inputs.add_saved(path))?;
            return process::block_on(Threads::One, inputs.gather()).map(Some);
        }
        let measured = kept::load(host);
        let is_allowed = || {
            let servers = Setup::server_keys(host, &working_folder(), environment);
            let question = format!(
                "The logs of {} lack its tools' definitions. Start its {} to read them ({})?",
                host.name(),
                counted(servers.len() as u64, "server"),
                servers.join(", ")
            );
            !servers.is_empty() && process::ask(&printable(&question)) == Some(true)
        };
        if !(self.yes || (may_ask && measured.is_none() && is_allowed())) {
            return Ok(measured);
        }
        let starting = found_hosts::Starting { is_trusted: self.yes, ..Default::default() };
        let found = found_hosts::all(Some(host), starting, environment).pop();
        let Some(inputs) = found.filter(|it| !it.is_empty() && it.unread.is_empty()) else {
            return Ok(measured);
        };
        let servers = process::block_on(Threads::One, inputs.gather())?;
        servers.iter().for_each(Gathered::warn_of_error);
        kept::keep(host, &servers);
        Ok(Some(servers).filter(|all| all.iter().all(|server| server.error.is_none())).or(measured))
    }
}
