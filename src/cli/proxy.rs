//! `ctxtax proxy`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use clap::Args;

use super::process::Threads;
use super::proxy_settings::ProxySettings;
use super::tariff::PriceFlags;
use super::{Exit, Shared, output, process};
use crate::account::auto::Favourite;
use crate::hosts::files::{Environment, project_here};
use crate::install::doctor::probe::{self, Findings};
use crate::ledger::push::Scheduler;
use crate::ledger::sql::Place;
use crate::ledger::store::Ledger;
use crate::mcp::protocol::Era;
use crate::proxy::catalog_cache::CatalogCache;
use crate::proxy::gather::Inputs;
use crate::proxy::held::HeldStore;
use crate::proxy::recorder::Recorder;
use crate::proxy::routing::{self, KnownHost, Origins, Proxy, Stores};
use crate::proxy::servers::Context;
use crate::query::Selection;
use crate::settings::config::{Config, Mode, Policy, SkillFolder, Span};
use crate::sources::tap::{self, Observer, TapSettings, Upstream};
use crate::tools::embeddings::Embedder;
use crate::tools::surface::View;
use crate::transport::listener::Listener;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    pub settings: ProxySettings,
    /// A skill, or a folder of skills
    #[arg(long, value_name = "DIR")]
    skills: Vec<PathBuf>,
    /// Where results are held [default: beside a ledger in PostgreSQL, else in the user's data folder]
    #[arg(long, env = "CTXTAX_HELD", hide_env_values = true, value_name = "PATH-OR-URL")]
    held: Option<String>,
    /// Serve /mcp, /metrics and /healthz over HTTP instead of stdio (HOST:PORT, or a loopback PORT)
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Also pass all other paths to this model API and book each turn; /metrics is then the whole ledger's
    #[arg(long, value_name = "URL", requires = "listen")]
    upstream: Option<String>,
    /// Serve /metrics at this address
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// A pause between calls that marks a new turn, where the host declares none [default: 500ms]
    #[arg(long, value_name = "TIME")]
    turn_gap: Option<Span>,
    /// A pause that ends an undeclared conversation [default: 30m]
    #[arg(long, value_name = "TIME")]
    conversation_idle: Option<Span>,
    /// Write the calls, with their arguments and results, as a scenario for `bench`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Neither read nor write cached catalogues
    #[arg(long)]
    no_cache: bool,
    /// A file that stays locked until the proxy has ended, for `bench` to wait on
    #[arg(long, hide = true)]
    lock: Option<PathBuf>,
}

pub(super) fn run(mut arguments: Arguments, shared: &Shared) -> Result<Exit> {
    let (environment, is_over_http) = (Environment::of_process(), arguments.listen.is_some());
    let _lock = arguments
        .lock
        .as_ref()
        .map(std::fs::File::open)
        .transpose()?
        .inspect(|file| _ = file.lock_shared());
    Policy::remember(&environment);
    let policy = super::ledger::usable(Policy::in_force(&environment));
    let mut written = arguments.settings.written(!arguments.skills.is_empty(), &environment)?;
    written.skills.extend(
        arguments.skills.iter().map(|path| SkillFolder { path: path.clone(), is_trusted: false }),
    );
    arguments.settings.join_trial(&written, &policy, is_over_http);
    let settings = &arguments.settings;
    let mut config = settings.with_policy(written.clone(), &policy);
    let mut host = settings.host.apply(&mut config, settings.config.as_deref(), &environment);
    let not_for_servers =
        settings.host.restore_variables(&mut config, settings.config.as_deref(), &environment);
    host.start.affiliation = policy.affiliation(&environment);
    if is_over_http {
        // Hosts that connect are not this process's parent.
        (host.process, host.environment) = Default::default();
        host.start.is_over_http = true;
    } else {
        host.start.affiliation.project = project_here();
        host.start.assignment = settings.arm.as_ref().map(|arm| arm.assignment.clone());
        host.start.first_conversation =
            environment.given("CLAUDE_CODE_SESSION_ID").map(str::to_owned);
    }
    ensure!(
        !written.servers.is_empty() || !written.skills.is_empty(),
        "{} enables no server; add one",
        settings.config.clone().unwrap_or_default().display()
    );
    ensure!(
        arguments.record.is_none() || !config.listener.identifies_callers(),
        "--record would mix the content of all callers; record with a config that names none"
    );
    if shared.show_values {
        config.show_values();
    }
    config.results.store = arguments.held.clone().or(config.results.store);
    let embedder = config
        .embeddings
        .clone()
        .map(|settings| Embedder::new(settings, !arguments.no_cache))
        .transpose()?;
    config.turns.gap = arguments.turn_gap.unwrap_or(config.turns.gap);
    config.turns.conversation_idle =
        arguments.conversation_idle.unwrap_or(config.turns.conversation_idle);
    let named = settings.ledger(shared.ledger.as_deref(), &config, &policy, &environment);
    // A policy names a place for counts. Results are content, and stay on this machine.
    let holds_beside_ledger = named != policy.ledger;
    let ledger = match named.as_deref() {
        None => Ledger::locate(None)
            .inspect_err(|error| tracing::warn!("keeping no ledger: {error:#}"))
            .ok(),
        named => Some(Ledger::locate(named)?),
    };
    if let Some(request) = probe::Request::of_process(&environment) {
        let withheld =
            [not_for_servers, own_credentials(&config, &environment, [ledger.as_ref(), None])];
        return answer_doctor(request, config, &host, settings, withheld.concat());
    }
    let mut modes = config.servers.iter().map(|it| config.mode_of(it));
    if !config.presentation.filter && modes.clone().any(|mode| mode == Mode::Code) {
        tracing::info!(
            "what a script returns reaches the model whole, however large; add --filter"
        );
    }
    let favourites = ledger
        .clone()
        .filter(|_| config.presentation.auto_pins && modes.any(|mode| mode == Mode::Auto))
        .map(favourites_in);
    let favourites = favourites.unwrap_or_default();
    let held =
        HeldStore::new(config.results.clone(), ledger.as_ref().filter(|_| holds_beside_ledger))?;
    let tokenizer = shared.tokenizer.or(config.tokenizer).unwrap_or_default();
    let context = Context {
        limits: config.limits,
        cache: CatalogCache::in_user_folder(&environment).filter(|_| !arguments.no_cache),
        config_path: settings.config.as_ref().and_then(|path| std::path::absolute(path).ok()),
        relay_stderr: true,
        withheld_variables: [
            not_for_servers,
            own_credentials(&config, &environment, [ledger.as_ref(), held.place().ok()]),
        ]
        .concat(),
        ..Context::default()
    };
    let recorder = arguments
        .record
        .as_ref()
        .map(|path| Recorder::start(path, config.servers.clone(), config.turns.gap.0))
        .transpose()?;
    let pusher = ledger.as_ref().and_then(|place| Scheduler::of(&policy.push, place, tokenizer));
    let tap = arguments.upstream.as_ref().map(|address| {
        let ledger = ledger.clone().context("--upstream needs a ledger; name one with --ledger")?;
        let served_names = Some(host.start.served_names.insert(Arc::default()).clone());
        let settings = TapSettings {
            tokenizer,
            environment: environment.clone(),
            affiliation: host.start.affiliation.clone(),
            served_names,
        };
        TapBeside::start(
            super::tap::TrustFlags::default()
                .upstream(address, &environment)
                .context("--upstream")?,
            ledger,
            settings,
            &config,
        )
    });
    let tap = tap.transpose()?;
    let threads = if is_over_http { Threads::Many } else { Threads::One };
    process::block_on(threads, async {
        let stop = process::stop_signal()?;
        let bind = async |address: &Option<String>, path: &str| -> Result<_> {
            let Some(address) = address else { return Ok(None) };
            let listener = Listener::bind(address, &config.listener).await?;
            tracing::info!("listening on http://{}{path}", listener.address()?);
            Ok(Some(listener))
        };
        let (hosts, metrics) =
            (bind(&arguments.listen, "/mcp").await?, bind(&arguments.metrics, "/metrics").await?);
        let limits = config.limits;
        let origins = origins(settings, written, &environment);
        let proxy = Proxy::new(
            config,
            host,
            context,
            tokenizer,
            Stores { ledger, favourites, held, recorder },
            embedder,
            origins,
        );
        tokio::spawn(proxy.clone().follow_skills());
        tokio::spawn(proxy.clone().follow());
        let of_metrics = tap
            .as_ref()
            .map_or_else(|| routing::http::metrics_routes(&proxy), |tap| tap.metrics.clone());
        if let Some(listener) = metrics {
            tokio::spawn(listener.serve(of_metrics.clone(), limits));
        }
        if let Some(scheduler) = pusher.clone() {
            tokio::spawn(scheduler.keep_pushing());
        }
        match (hosts, tap) {
            (Some(listener), Some(TapBeside { observer, routes, .. })) => {
                routing::http::serve(
                    proxy,
                    listener.passing_through(),
                    of_metrics.merge(routes),
                    stop,
                )
                .await;
                observer.finish().await;
            }
            (Some(listener), None) => routing::http::serve(proxy, listener, of_metrics, stop).await,
            (None, _) => routing::stdio::serve(proxy, stop).await,
        }
        pusher.iter().for_each(Scheduler::push_now);
        Ok(Exit::Done)
    })
}

/// A tap on the proxy's own listener. Only the ledger joins what the two see, so the metrics are the ledger's.
struct TapBeside {
    observer: Arc<Observer>,
    routes: axum::Router,
    metrics: axum::Router,
}

impl TapBeside {
    fn start(
        upstream: Upstream,
        ledger: Place,
        settings: TapSettings,
        config: &Config,
    ) -> Result<Self> {
        let selection = Selection {
            tokenizer: Some(settings.tokenizer),
            tariff: PriceFlags::default().tariff()?,
            zone: config.reporting.zone.clone(),
            ..Selection::default()
        };
        let metrics = crate::web::metrics_routes(
            ledger.clone(),
            super::dashboard::outlook(selection, config),
        );
        let observer = Observer::start(ledger, settings);
        Ok(Self { routes: tap::routes(upstream, observer.clone()), observer, metrics })
    }
}

fn origins(settings: &ProxySettings, written: Config, environment: &Environment) -> Origins {
    let paths = [Vec::from_iter(settings.config.clone()), Policy::places(environment)].concat();
    let (host, settings) = (settings.host.clone(), settings.clone());
    let [for_rules, for_loading] = [environment.clone(), environment.clone()];
    Origins {
        paths,
        rule_files: Box::new(move || host.rule_files(&for_rules)),
        load: Box::new(move |greeted_by| {
            ProxySettings { greeted_by, ..settings.clone() }.reload(&written, &for_loading)
        }),
    }
}

fn answer_doctor(
    request: probe::Request,
    mut config: Config,
    host: &KnownHost,
    settings: &ProxySettings,
    withheld: Vec<String>,
) -> Result<Exit> {
    let mut view =
        View::new(config.presentation, Era::Legacy, config.tokenizer.unwrap_or_default());
    (view.profile, view.has_own_key) = (host.profile, host.has_own_key);
    let mut inputs = Inputs::new(request.timeout.map(Span), None, &host.environment);
    inputs.profile = host.profile;
    inputs.withheld_variables = [withheld, vec![probe::VARIABLE.to_owned()]].concat();
    inputs.shows_values = request.shows_values;
    config.skills.clear();
    inputs.add_config(config, settings.config.as_deref());
    let gathered = process::block_on(Threads::One, inputs.gather())?;
    output::json(&Findings::of(&gathered, view)).map(|()| Exit::Done)
}

/// A ledger that is slow or away must not keep the host waiting.
fn favourites_in(ledger: Place) -> Vec<Favourite> {
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);
    if ledger.is_missing() {
        return Vec::new();
    }
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        sender.send(Ledger::open(&ledger).and_then(|mut it| it.favourites())).ok()
    });
    let read = receiver.recv_timeout(PATIENCE).map_err(anyhow::Error::from).and_then(|it| Ok(it?));
    read.inspect_err(|error| tracing::warn!("auto goes without the ledger's history: {error}"))
        .unwrap_or_default()
}

/// The variables that would give a server, or whoever can ask it for its environment, another
/// caller's token or the database.
fn own_credentials(
    config: &Config,
    environment: &Environment,
    places: [Option<&Place>; 2],
) -> Vec<String> {
    let uses_postgres = places.iter().any(|place| matches!(place, Some(Place::Postgres(_))));
    let is_own = |name: &str, value: &str| {
        config.own_secrets.contains(value)
            || (uses_postgres && ["CTXTAX_LEDGER", "CTXTAX_HELD", "PGPASSWORD"].contains(&name))
    };
    environment
        .0
        .iter()
        .filter(|(name, value)| is_own(name, value))
        .map(|(name, _)| name.clone())
        .collect()
}
