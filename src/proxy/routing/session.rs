//! [`Session`]: one running set of the configured servers.
//!
//! A legacy host has its own. Modern hosts that declare the same capabilities share one, because
//! a legacy server learns its client's capabilities once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Proxy;
use super::audience::Audience;
use super::questions::Questions;
use super::recent::Recent;
use super::reload::{Follower, Settings};
use super::replicas::Replica;
use super::waiting::{Approval, ListWatch, Owners, Parked, Script, StartedTask};
use crate::hosts::files::HostKind;
use crate::hosts::profiles::HostProfile;
use crate::mcp::protocol::Era;
use crate::plumbing::text;
use crate::proxy::filter::Filters;
use crate::proxy::recorder::Recorder;
use crate::proxy::servers::bridge::Parking;
use crate::proxy::servers::{Event, Events, Greeting, Server, ServerRequest};
use crate::settings::config::{Grant, Mode};
use crate::tools::catalog::{ListKind, names};
use crate::tools::embeddings::Embedder;
use crate::tools::surface::{Instructions, Offer, Surface, View};
use crate::transport::Outbox;

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(5);
/// How long a request waits for the host to finish its handshake or open its GET stream.
const STREAM_PATIENCE: Duration = Duration::from_secs(30);
const OUTAGES_TOLD: usize = 10;
const OUTAGE_QUOTED: usize = 200;

pub(super) struct Session {
    pub profile: Arc<Greeting>,
    pub servers: Vec<Arc<Server>>,
    /// Each server's place in the config. A caller's profile may leave some out.
    places: Vec<usize>,
    prefixes: Vec<Option<String>>,
    pub replica: Arc<Replica>,
    settings: watch::Receiver<Arc<Settings>>,
    follower: Arc<Follower>,
    forced_mode: Option<Mode>,
    pub host_profile: Option<HostProfile>,
    has_own_key: bool,
    /// The id that a stdio host gives its conversation in the environment.
    pub conversation: Option<String>,
    /// With the settings that it was built from.
    surface: Mutex<Option<(Arc<Settings>, Arc<Surface>)>>,
    pub embedder: Option<Arc<Embedder>>,
    pub filters: Arc<Filters>,
    pub recorder: Option<Arc<Recorder>>,
    pub scripts: Mutex<Parking<Script>>,
    pub approvals: Mutex<Parking<Approval>>,
    /// What `initialize` answered, which no later change can amend.
    pub given_instructions: OnceLock<Arc<Instructions>>,
    pub audience: Audience,
    pub questions: Questions,
    pub lists: ListWatch,
    pub owners: Owners,
    pub tasks: Recent<StartedTask>,
    pub parking: Mutex<Parking<Parked>>,
    /// It has served more than `server/discover`.
    pub is_in_use: AtomicBool,
    activity: Arc<Mutex<Instant>>,
    pub closed: CancellationToken,
}

/// Keeps a session from counting as idle.
pub(super) struct Activity(Arc<Mutex<Instant>>);

impl Session {
    /// `forced_mode` overrides the settings, for `/mcp/<mode>`.
    pub(super) fn start(proxy: &Proxy, profile: Greeting, forced_mode: Option<Mode>) -> Arc<Self> {
        let Proxy { config, context, .. } = proxy;
        let profile = Arc::new(profile);
        let (events, receiver) = Events::channel();
        let start = |(index, server): (usize, &Arc<_>)| {
            Server::start(Arc::clone(server), context, profile.clone(), events.for_server(index))
        };
        let grant =
            profile.principal.as_ref().map(|principal| principal.grant.clone()).unwrap_or_default();
        let (places, servers): (Vec<_>, Vec<_>) = config
            .servers
            .iter()
            .enumerate()
            .filter(|(_, server)| grant.has_server(&server.name))
            .unzip();
        let prefixes = names::prefixes(servers.iter().map(|server| server.name.as_str()));
        let is_claude_code =
            profile.info.string("name").as_deref() == Some(HostKind::ClaudeCode.name());
        let session = Arc::new(Self {
            host_profile: proxy.host.profile_for(&profile.info),
            has_own_key: proxy.host.has_own_key,
            conversation: proxy.host.start.first_conversation.clone().filter(|_| is_claude_code),
            servers: servers.iter().copied().enumerate().map(start).collect(),
            places,
            replica: proxy.replica.clone(),
            prefixes: prefixes
                .into_iter()
                .map(|prefix| (servers.len() > 1).then_some(prefix))
                .collect(),
            surface: Mutex::default(),
            given_instructions: OnceLock::new(),
            audience: Audience::new(&profile),
            questions: Questions::default(),
            lists: ListWatch::default(),
            owners: Owners::default(),
            tasks: Recent::default(),
            parking: Mutex::default(),
            is_in_use: AtomicBool::new(false),
            activity: Arc::new(Mutex::new(Instant::now())),
            closed: proxy.stopping.child_token(),
            settings: proxy.follower.settings.subscribe(),
            follower: proxy.follower.clone(),
            forced_mode: forced_mode.or(grant.mode),
            embedder: proxy.embedder.clone(),
            filters: proxy.filters.clone(),
            recorder: proxy.recorder.clone(),
            scripts: Mutex::default(),
            approvals: Mutex::default(),
            profile,
        });
        context.tasks.spawn(session.clone().run(receiver));
        session
    }

    async fn run(self: Arc<Self>, mut events: mpsc::Receiver<(Event, oneshot::Sender<()>)>) {
        let mut housekeeping = tokio::time::interval(HOUSEKEEPING_INTERVAL);
        let mut settings = self.settings.clone();
        let serve = async {
            loop {
                tokio::select! {
                    Some((event, _handled)) = events.recv() => self.handle_event(event).await,
                    Ok(()) = settings.changed() => self.handle_new_settings().await,
                    _ = housekeeping.tick() => {
                        self.parking.lock().handle_timeout(Instant::now());
                        self.approvals.lock().handle_timeout(Instant::now());
                        self.scripts.lock().handle_timeout(Instant::now());
                    }
                }
            }
        };
        self.closed.run_until_cancelled(serve).await;
        self.scripts.lock().clear();
        self.parking.lock().clear();
        self.audience.dismiss();
        self.servers.iter().for_each(|server| server.stop());
    }

    async fn handle_new_settings(self: &Arc<Self>) {
        self.handle_event(Event::Changed { kind: ListKind::Tools, announced: false }).await;
        if self.surface().skills.is_configured {
            self.handle_event(Event::Changed { kind: ListKind::Prompts, announced: false }).await;
        }
    }

    async fn handle_event(self: &Arc<Self>, event: Event) {
        match event {
            Event::Notification { server, notification } => {
                self.audience.pass_on(server, notification).await
            }
            Event::Changed { kind, announced } => {
                if self.is_news(kind, announced) {
                    self.audience.announce(kind).await;
                }
            }
            Event::Request(request) => self.put_to_host(request, None).await,
        }
    }

    /// "Always allow" on a meta-tool has to be known before the very next call. A proxy that lists its one
    /// server's tools as they are leaves all rules to the host, and is spared the look.
    pub(super) fn follow_hosts_rules(&self) {
        let needs_rules = self.settings.borrow().needs_hosts_rules;
        if needs_rules {
            self.follower.look_at_hosts_rules();
        }
    }

    pub(super) fn resolves_links(&self) -> bool {
        self.settings.borrow().presentation.resolve_links
    }

    pub(super) fn era(&self) -> Era {
        self.profile.revision.era()
    }

    /// The server, when there is just one and so nothing to route or rename.
    pub(super) fn only_server(&self) -> Option<&Arc<Server>> {
        self.servers.first().filter(|_| self.servers.len() == 1)
    }

    /// The server whose prefix a served name has.
    pub(super) fn server_by_prefix(&self, served_name: &str) -> Option<usize> {
        let prefix = names::split(served_name).map(|(prefix, _)| prefix);
        self.prefixes.iter().position(|own| own.is_none() || own.as_deref() == prefix)
    }

    /// `text`, and then why each server that is down offers nothing. Its tools would seem not to exist.
    pub(super) fn with_outages(&self, text: String) -> String {
        let outages = self.servers.iter().filter_map(|server| {
            let why = text::clip(&server.describe(&server.failure()?), OUTAGE_QUOTED);
            Some(format!(
                "\nThe server {:?} is down, so its tools cannot be used: {why}",
                server.name()
            ))
        });
        outages.take(OUTAGES_TOLD).fold(text, |text, outage| text + &outage)
    }

    /// Rebuilt only when a catalogue or the settings have changed.
    pub(super) fn surface(&self) -> Arc<Surface> {
        let (mut cached, settings) = (self.surface.lock(), self.settings.borrow().clone());
        let is_current = |(offer, server): (&Offer, &Arc<Server>)| {
            offer.catalog.as_ref().map(Arc::as_ptr) == server.catalog().as_ref().map(Arc::as_ptr)
        };
        if let Some((built_from, surface)) = &*cached
            && Arc::ptr_eq(built_from, &settings)
            && surface.offers.iter().zip(&self.servers).all(is_current)
        {
            return surface.clone();
        }
        let offer = |(server, place): (&Arc<Server>, &usize)| {
            let ruleset = &settings.rulesets[*place];
            let narrowed =
                self.grant().map(|grant| Arc::new(ruleset.narrowed(server.name(), grant)));
            (
                server.name().to_owned(),
                narrowed.unwrap_or_else(|| ruleset.clone()),
                server.catalog(),
            )
        };
        let mut offers = Offer::all(self.servers.iter().zip(&self.places).map(offer).collect());
        offers.iter_mut().for_each(|offer| offer.favourites = settings.favourites.clone());
        let has_skills = self.grant().and_then(|grant| grant.skills).unwrap_or(true);
        let skills = if has_skills { settings.skills.clone() } else { Arc::default() };
        let surface = Arc::new(Surface::with_skills(offers, skills, self.view(&settings)));
        *cached = Some((settings, surface.clone()));
        surface
    }

    fn grant(&self) -> Option<&Grant> {
        self.profile.principal.as_ref().map(|principal| &*principal.grant)
    }

    fn view(&self, settings: &Settings) -> View {
        let mut view = View::new(settings.presentation, self.era(), settings.tokenizer);
        (view.profile, view.has_own_key) = (self.host_profile, self.has_own_key);
        view.presentation.filter =
            self.grant().and_then(|grant| grant.filter).unwrap_or(view.presentation.filter);
        let declares_apps =
            self.profile.capabilities.at(&["extensions", "io.modelcontextprotocol/ui"]).is_some();
        view.presentation.apps =
            declares_apps || (view.presentation.apps && self.era() == Era::Modern);
        self.forced_mode.map_or(view, |mode| view.forcing(mode))
    }

    /// Whether the instructions depend on the tool lists, as they do when `auto` decides.
    pub(super) fn is_automatic(&self) -> bool {
        self.surface().reason.is_some()
    }

    pub(super) fn instructions(&self) -> Arc<Instructions> {
        self.given_instructions
            .get()
            .cloned()
            .unwrap_or_else(|| Arc::new(Instructions::of(&self.surface())))
    }

    pub(super) fn activity(&self) -> Activity {
        Activity(self.activity.clone())
    }

    /// Closes the session if nothing has used it for `limit`. Whether it is closed.
    pub(super) fn close_if_idle(&self, limit: Duration) -> bool {
        if Arc::strong_count(&self.activity) == 1 && self.activity.lock().elapsed() > limit {
            self.closed.cancel();
        }
        self.closed.is_cancelled()
    }

    pub(super) fn mark_in_use(&self) {
        self.is_in_use.store(true, Ordering::Relaxed);
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        *self.0.lock() = Instant::now();
    }
}

impl Session {
    /// Relays a server's request on a call's stream, or else on the general one. The answer is
    /// awaited in the background, as the server may go on with other things.
    pub(super) async fn put_to_host(
        self: &Arc<Self>,
        request: ServerRequest,
        stream: Option<&Outbox>,
    ) {
        let asked = match stream.filter(|out| !out.is_closed()) {
            Some(out) => {
                Some(self.questions.ask(out, &request.method, request.params.clone()).await)
            }
            None => None,
        };
        let session = self.clone();
        tokio::spawn(async move {
            let relay = async {
                let question = match asked {
                    Some(question) => question,
                    None => {
                        let out = timeout(STREAM_PATIENCE, session.audience.wait_for_general())
                            .await
                            .ok()??;
                        session.questions.ask(&out, &request.method, request.params.clone()).await
                    }
                };
                Some(question.answer_for(&request).await)
            };
            if let Some(Some(outcome)) = request.withdrawn.run_until_cancelled(relay).await {
                request.answer(outcome);
            }
        });
    }
}
