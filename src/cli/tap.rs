//! `ctxtax tap` and `ctxtax run`.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::Args;

use super::process::Threads;
use super::tariff::PriceFlags;
use super::{Exit, Shared, process};
use crate::hosts::files::{Environment, HostKind, project_here};
use crate::ledger::sql::Place;
use crate::ledger::store::Ledger;
use crate::plumbing::time::Timestamp;
use crate::query::{Report, Selection};
use crate::settings::config::{Affiliation, Config, Limits, Policy};
use crate::sources::tap::{self, Observer, Pointing, TapSettings, Untappable, Upstream};
use crate::transport::http_client;
use crate::transport::listener::Listener;

#[derive(Args)]
pub(super) struct Arguments {
    /// A loopback address, or a port; with --config, any address
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The model API to pass requests to
    #[arg(long, value_name = "URL")]
    upstream: String,
    /// Take the ledger, the listener's rules and the callers from this ctxtax.toml
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustFlags,
}

#[derive(Args, Default)]
pub(super) struct TrustFlags {
    /// Also trust the certificates in this PEM file [default: those of NODE_EXTRA_CA_CERTS, CODEX_CA_CERTIFICATE and SSL_CERT_FILE]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl TrustFlags {
    pub(super) fn upstream(&self, address: &str, environment: &Environment) -> Result<Upstream> {
        Upstream::new(address, &self.files(environment), environment)
    }

    fn files(&self, environment: &Environment) -> Vec<PathBuf> {
        self.ca_file
            .clone()
            .map_or_else(|| http_client::certificate_files(environment), |named| vec![named])
    }
}

#[derive(Args)]
pub(super) struct RunArguments {
    /// Which host the command starts [default: by its name]
    #[arg(long)]
    host: Option<HostKind>,
    /// The model API [default: the one that the host is set to use]
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    #[command(flatten)]
    trust: TrustFlags,
    #[command(flatten)]
    prices: PriceFlags,
    /// The host, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "HOST")]
    command: Vec<String>,
}

fn start_observer(
    shared: &Shared,
    config: &Config,
    project: Option<String>,
) -> Result<(Arc<Observer>, Place)> {
    let (ledger, environment) =
        (shared.ledger_place(config.ledger.clone())?, Environment::of_process());
    let affiliation =
        Affiliation { project, ..Policy::quietly_in_force(&environment).affiliation(&environment) };
    let tokenizer = shared.tokenizer.or(config.tokenizer).unwrap_or_default();
    Ok((
        Observer::start(
            ledger.clone(),
            TapSettings { tokenizer, environment, affiliation, served_names: None },
        ),
        ledger,
    ))
}

/// Gives its origin.
fn listen(
    listener: Listener,
    limits: Limits,
    upstream: Upstream,
    observer: &Arc<Observer>,
) -> Result<String> {
    let origin = format!("http://{}", listener.address()?);
    tokio::spawn(listener.passing_through().serve(tap::routes(upstream, observer.clone()), limits));
    Ok(origin)
}

pub(super) fn serve(arguments: &Arguments, shared: &Shared) -> Result<Exit> {
    let environment = Environment::of_process();
    let upstream =
        arguments.trust.upstream(&arguments.upstream, &environment).context("--upstream")?;
    let given =
        arguments.config.as_ref().map(|path| Config::load(path, &environment)).transpose()?;
    process::block_on(Threads::Many, async {
        let listener = match &given {
            Some(config) => Listener::bind(&arguments.listen, &config.listener).await?,
            None => Listener::bind_loopback(&arguments.listen).await?,
        };
        let (config, target) = (given.unwrap_or_default(), upstream.origin.clone());
        let (stop, (observer, _)) =
            (process::stop_signal()?, start_observer(shared, &config, None)?);
        tracing::info!(
            "listening on {}/ for {target}",
            listen(listener, config.limits, upstream, &observer)?
        );
        stop.await;
        observer.finish().await;
        Ok(Exit::Done)
    })
}

pub(super) fn run_host(arguments: &RunArguments, shared: &Shared) -> Result<Exit> {
    let mut pointing =
        Pointing::new(&arguments.command, arguments.host, &Environment::of_process());
    let environment = pointing.environment(Environment::of_process());
    let which = if pointing.routes.is_empty() { "this host's" } else { "some of this host's" };
    for Untappable(why) in &pointing.obstacles {
        eprintln!(
            "ctxtax will not see {which} requests: {why}. Afterwards, `ctxtax import` reads its turns from its own logs."
        );
    }
    let selection = Selection {
        period: Some(Timestamp::now()..Timestamp::LAST),
        tokenizer: Some(shared.tokenizer.unwrap_or_default()),
        tariff: arguments.prices.tariff()?,
        ..Selection::default()
    };
    process::block_on(Threads::Many, async {
        let ((observer, ledger), mut taps) =
            (start_observer(shared, &Config::default(), project_here())?, Vec::new());
        for route in &pointing.routes {
            let address = arguments.upstream.clone().map_or_else(|| pointing.upstream_of(route), Ok).map_err(|why| {
                anyhow!("cannot tell where the host sends its requests: {why}. Pass --upstream, or start it without ctxtax and then run `ctxtax import`")
            })?;
            let upstream = arguments
                .trust
                .upstream(&address, &environment)
                .context("cannot use the host's base URL; pass --upstream")?;
            let path = if upstream.path.is_empty() && arguments.upstream.is_some() {
                route.usual_path.to_owned()
            } else {
                upstream.path.clone()
            };
            taps.push(
                listen(
                    Listener::bind_loopback("0").await?,
                    Limits::default(),
                    upstream,
                    &observer,
                )? + &path,
            );
        }
        let mut host = tokio::process::Command::from(pointing.command(&taps)?);
        // So that wrapped servers write where the tap does.
        host.envs(shared.ledger.as_ref().map(|_| ("CTXTAX_LEDGER", ledger.in_full())));
        let status = process::supervise(host)
            .await
            .with_context(|| format!("cannot run {:?}", arguments.command[0]))?;
        let selection = Selection { tap: Some(observer.finish().await), ..selection };
        if pointing.routes.is_empty() {
            return Ok(Exit::Status(code_of(status)));
        }
        // Standard output is the host's, and its status must not be lost to a broken ledger.
        eprintln!(
            "{}",
            tokio::task::block_in_place(|| summary(&ledger, &selection, shared.json))
                .unwrap_or_else(|error| format!("cannot report: {error:#}"))
        );
        Ok(Exit::Status(code_of(status)))
    })
}

fn summary(ledger: &Place, selection: &Selection, as_json: bool) -> Result<String> {
    let report = Report::read(Some(&mut Ledger::open_with_spooled(ledger)?), selection)?;
    Ok(match report.conversations.is_empty() {
        _ if as_json => serde_json::to_string_pretty(&report)?,
        true => "ctxtax saw no model request. If the host made some, it did not use the tap; see --host.".to_owned(),
        false => format!("\n{}`ctxtax report` has each turn.", report.headline()),
    })
}

/// As a shell gives it.
fn code_of(status: ExitStatus) -> u8 {
    let signal = cfg_select! {
        unix => { std::os::unix::process::ExitStatusExt::signal(&status) }
        _ => { None::<i32> }
    };
    status.code().or(signal.map(|signal| 128 + signal)).unwrap_or(1) as u8
}
