//! Keeping a server running.

use std::sync::Arc;
use std::time::Duration;

use prometheus::IntGauge;
use tokio::time::{Instant, sleep, timeout};

use super::Status;
use crate::mcp::protocol::Era;
use crate::proxy::servers::connection::{Connection, wire};
use crate::proxy::servers::{Failure, Server, handshake};
use crate::settings::config::{HttpTransport, Launch};
use crate::tools::catalog::Identity;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// Requests wait out a restart this short, rather than fail.
const BRIEF_DELAY: Duration = Duration::from_secs(1);
/// A connection that lasted this long was healthy, and the delays start again.
const HEALTHY_LIFETIME: Duration = Duration::from_secs(10);
const LOGIN_POLL: Duration = Duration::from_millis(500);

/// Ends a connection however its supervisor leaves it.
struct Supervised(Arc<Connection>);

impl Drop for Supervised {
    fn drop(&mut self) {
        if !self.0.ended.is_cancelled() {
            self.0.end(Failure::Stopped);
        }
    }
}

struct RunningGauge(IntGauge);

impl RunningGauge {
    fn in_gauge(gauge: IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for RunningGauge {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Server {
    pub(in crate::proxy::servers) async fn supervise(self: Arc<Self>) {
        self.stopping.run_until_cancelled(self.keep_running()).await;
        tracing::debug!("server {:?}: stopped", self.name());
        self.set_status(Status::Down(Failure::Stopped));
        self.listening.lock().await.take();
    }

    async fn keep_running(self: &Arc<Self>) {
        let (metrics, label) = (&self.setup.context.metrics, [self.name()]);
        let (up, failures) = (
            metrics.server_up.with_label_values(&label),
            metrics.server_failures.with_label_values(&label),
        );
        let connections = metrics.server_connections.with_label_values(&label);
        let (mut delay, mut last_logged) = (FIRST_DELAY, String::new());
        loop {
            let login = self.login_id();
            tracing::debug!("server {:?}: starting", self.name());
            let (failure, was_up) = match self.establish().await {
                Ok((connection, identity)) => {
                    let since = Instant::now();
                    tracing::debug!(
                        "server {:?}: greeted in the {:?} era",
                        self.name(),
                        identity.era
                    );
                    up.set(1);
                    let _counted = RunningGauge::in_gauge(connections.clone());
                    last_logged.clear();
                    connection
                        .0
                        .ended
                        .run_until_cancelled(self.serve(&connection.0, identity))
                        .await;
                    if since.elapsed() > HEALTHY_LIFETIME
                        || matches!(connection.0.ending(), Failure::SessionExpired)
                    {
                        delay = FIRST_DELAY;
                    }
                    (connection.0.ending(), true)
                }
                Err(failure) => (failure, false),
            };
            // Another session's process says that a program works. Its idle connection says nothing of a URL.
            let is_program = matches!(self.setup.config.launch, Launch::Program(_));
            up.set((connections.get() > 0 && (was_up || is_program)).into());
            failures.inc();
            let description = self.describe(&failure);
            if self.setup.context.relay_stderr && description != last_logged {
                tracing::warn!("server {:?}: {description}", self.name());
                last_logged = description;
            }
            let state = if was_up { "ended" } else { "did not start" };
            tracing::debug!("server {:?}: {state}; restarting in {delay:?}", self.name());
            self.set_status(if was_up && delay < BRIEF_DELAY {
                Status::Starting
            } else {
                Status::Down(failure.clone())
            });
            let pause = async {
                if !matches!(failure, Failure::NeedsLogin { .. }) {
                    return sleep(delay).await;
                }
                // Trying again is pointless until someone has logged in.
                while self.login_id().is_none_or(|current| Some(current) == login) {
                    sleep(LOGIN_POLL).await;
                }
            };
            tokio::select! {
                () = pause => {}
                () = self.wanted.notified() => {}
            }
            delay = (delay * 2).min(LONGEST_DELAY);
        }
    }

    pub(in crate::proxy::servers) fn login_id(&self) -> Option<String> {
        self.setup.authorizer.as_ref()?.login_id()
    }

    fn set_status(&self, status: Status) {
        self.state.send_modify(|state| state.status = status);
    }

    async fn serve(self: &Arc<Self>, connection: &Arc<Connection>, identity: Identity) {
        self.adopt_identity(identity).await;
        self.restore_subscriptions(connection).await;
        self.set_status(Status::Ready(connection.clone()));
        self.keep_lists_current().await;
    }

    /// Connects in the host's own era where the server has it, since that needs no bridging.
    async fn establish(&self) -> Result<(Supervised, Identity), Failure> {
        let config = &self.setup.config;
        let known = self.catalog().map(|catalog| catalog.identity.era);
        let first = config.protocol.or(known).unwrap_or(self.setup.profile.revision.era());
        let transport = match &config.launch {
            Launch::Endpoint(endpoint) => endpoint.transport,
            _ => None,
        };
        let attempts = async {
            let outcome =
                self.attempt(transport.unwrap_or(HttpTransport::StreamableHttp), first).await;
            match (outcome, &config.launch) {
                (Err(failure), Launch::Endpoint(_))
                    if failure.is_refusal()
                        && transport.is_none()
                        && config.protocol != Some(Era::Modern) =>
                {
                    self.attempt(HttpTransport::Sse, Era::Legacy).await.or(Err(failure))
                }
                // Some legacy servers die of a method that they do not know.
                (Err(Failure::Broken(_)), Launch::Program(_))
                    if first == Era::Modern && config.protocol.is_none() =>
                {
                    self.attempt(HttpTransport::StreamableHttp, Era::Legacy).await
                }
                (outcome, _) => outcome,
            }
        };
        let limit = self.setup.context.limits.start_timeout;
        timeout(limit.0, attempts)
            .await
            .unwrap_or(Err(Failure::TimedOut { limit, setting: "limits.start_timeout" }))
    }

    async fn attempt(
        &self,
        transport: HttpTransport,
        first: Era,
    ) -> Result<(Supervised, Identity), Failure> {
        let connection = Supervised(wire::connect(&self.setup, transport).await?);
        let identity = match transport {
            HttpTransport::Sse => handshake::greet(&connection.0, Era::Legacy, true).await?,
            HttpTransport::StreamableHttp => {
                handshake::greet(&connection.0, first, self.setup.config.protocol.is_some()).await?
            }
        };
        Ok((connection, identity))
    }
}
