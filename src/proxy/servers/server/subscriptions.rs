//! What hosts have asked a server to tell them, which must outlive its restarts.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, json};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::mcp::protocol::{Era, Json, Outcome, meta, method};
use crate::proxy::servers::connection::Connection;
use crate::proxy::servers::{Failure, PendingRequest, Server};
use crate::tools::catalog::ListKind;

/// How long to wait for a server to confirm a setting. It takes effect without that, too.
const CONFIRMATION_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_RELISTEN_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Resource(String),
    Task(String),
}

/// How many hosts want a topic.
#[derive(Clone, Copy, Default)]
pub(in crate::proxy::servers) struct Watchers {
    confirmed: usize,
    /// Their requests are still open, and may yet be refused or cancelled.
    asking: usize,
}

/// Counts one open request, until it ends in any way.
struct WatchAttempt<'a> {
    server: &'a Server,
    topic: &'a Topic,
}

impl<'a> WatchAttempt<'a> {
    fn begin(server: &'a Server, topic: &'a Topic) -> Self {
        server.change_watchers(topic, |it| it.asking += 1);
        Self { server, topic }
    }
}

impl Drop for WatchAttempt<'_> {
    fn drop(&mut self) {
        self.server.change_watchers(self.topic, |it| it.asking -= 1);
    }
}

impl Server {
    /// Adds one watcher. `params` are a legacy host's own, to pass on.
    pub async fn watch(&self, topic: &Topic, params: Option<Json>) -> Result<Outcome, Failure> {
        let connection = self.connection().await?;
        let attempt = WatchAttempt::begin(self, topic);
        let outcome = match self.is_watch_confirmed(topic) {
            true => Ok(Ok(Json::EMPTY_OBJECT)),
            false => self.update_watch(&connection, method::SUBSCRIBE, topic, params).await,
        };
        if matches!(outcome, Ok(Ok(_))) {
            self.change_watchers(topic, |it| it.confirmed += 1);
        }
        drop(attempt);
        outcome
    }

    pub async fn unwatch(&self, topic: &Topic, params: Option<Json>) -> Result<Outcome, Failure> {
        let left = self.change_watchers(topic, |it| it.confirmed = it.confirmed.saturating_sub(1));
        match (left, self.ready_connection()) {
            (Watchers { confirmed: 0, .. }, Some(connection)) => {
                self.update_watch(&connection, method::UNSUBSCRIBE, topic, params).await
            }
            _ => Ok(Ok(Json::EMPTY_OBJECT)),
        }
    }

    fn is_watch_confirmed(&self, topic: &Topic) -> bool {
        self.watched.lock().get(topic).is_some_and(|watchers| watchers.confirmed > 0)
    }

    fn change_watchers(&self, topic: &Topic, change: impl FnOnce(&mut Watchers)) -> Watchers {
        let mut watched = self.watched.lock();
        let mut watchers = watched.remove(topic).unwrap_or_default();
        change(&mut watchers);
        if watchers.confirmed + watchers.asking > 0 {
            watched.insert(topic.clone(), watchers);
        }
        watchers
    }

    async fn update_watch(
        &self,
        connection: &Arc<Connection>,
        method: &str,
        topic: &Topic,
        params: Option<Json>,
    ) -> Result<Outcome, Failure> {
        match (connection.revision().era(), topic) {
            (Era::Legacy, Topic::Resource(uri)) => {
                let params = params.unwrap_or(Json::EMPTY_OBJECT).with_string("uri", uri);
                return connection
                    .start_own(method, Some(params), Era::Legacy)
                    .await
                    .finish()
                    .await;
            }
            (Era::Legacy, Topic::Task(_)) => {}
            (Era::Modern, _) => self.listen(connection).await,
        }
        Ok(Ok(Json::EMPTY_OBJECT))
    }

    /// `params` are those of `logging/setLevel`. A server that is not up gets them when it is.
    pub async fn set_log_level(&self, params: &Json) -> Outcome {
        *self.log_level.lock() = params.get("level");
        let Some(connection) =
            self.ready_connection().filter(|connection| connection.revision().era() == Era::Legacy)
        else {
            return Ok(Json::EMPTY_OBJECT);
        };
        match timeout(
            CONFIRMATION_PATIENCE,
            connection.request(method::SET_LOG_LEVEL, Some(params.clone())),
        )
        .await
        {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(Failure::Refused { error, .. })) => Err(error),
            _ => Ok(Json::EMPTY_OBJECT),
        }
    }

    /// Modern requests each have a level and a legacy connection has one. So once any request
    /// wants logs, the server sends all, and they are filtered per request.
    pub(in crate::proxy::servers) async fn hear_all_logs(&self, params: Option<&Json>) {
        let wants_logs = |params: &Json| params.at(&[meta::KEY, meta::LOG_LEVEL]).is_some();
        if self.log_level.lock().is_none()
            && self.offers("logging")
            && params.is_some_and(wants_logs)
        {
            self.set_log_level(&json!({"level": "debug"}).into()).await.ok();
        }
    }

    pub(in crate::proxy::servers) async fn restore_subscriptions(
        &self,
        connection: &Arc<Connection>,
    ) {
        if connection.revision().era() == Era::Modern {
            return self.listen(connection).await;
        }
        let level = self.log_level.lock().clone().filter(|_| self.offers("logging"));
        let topics: Vec<_> = self.watched.lock().keys().cloned().collect();
        let restore = async {
            if let Some(level) = level {
                connection
                    .request(method::SET_LOG_LEVEL, Some(Json::object([("level", level)])))
                    .await
                    .ok();
            }
            let watching = topics
                .iter()
                .map(|topic| self.update_watch(connection, method::SUBSCRIBE, topic, None));
            futures_util::future::join_all(watching).await;
        };
        timeout(CONFIRMATION_PATIENCE, restore).await.ok();
    }

    /// Replaces the one `subscriptions/listen` stream to a modern server. The old one closes only
    /// when the new one is open, so that nothing falls between them.
    async fn listen(&self, connection: &Arc<Connection>) {
        let mut listening = self.listening.lock().await;
        let filter = self.listen_filter();
        if filter.is_empty() {
            *listening = None;
            return;
        }
        let params: Json = json!({"notifications": filter}).into();
        let mut call =
            connection.start_own(method::LISTEN, Some(params.clone()), Era::Modern).await;
        let was_refused = matches!(
            timeout(CONFIRMATION_PATIENCE, call.next()).await,
            Ok(crate::proxy::servers::CallEvent::Done(_))
        );
        let kept_open = || {
            AbortOnDropHandle::new(tokio::spawn(keep_listening(connection.clone(), call, params)))
        };
        *listening = (!was_refused).then(kept_open);
    }

    fn listen_filter(&self) -> Map<String, serde_json::Value> {
        let announces = |kind: &ListKind| {
            self.catalog()
                .is_some_and(|catalog| catalog.identity.has_flag(kind.capability(), "listChanged"))
        };
        let mut filter: Map<_, _> = ListKind::ALL
            .into_iter()
            .filter(announces)
            .map(|kind| (kind.listen_flag().to_owned(), true.into()))
            .collect();
        for topic in self.watched.lock().keys() {
            let (key, name) = topic.in_filter();
            if let Some(names) = filter.entry(key).or_insert(json!([])).as_array_mut() {
                names.push(name.into());
            }
        }
        filter
    }
}

impl Topic {
    pub const RESOURCES: &str = "resourceSubscriptions";
    pub const TASKS: &str = "taskIds";

    /// The list of a listen filter that it belongs in, and its entry there.
    pub fn in_filter(&self) -> (&'static str, &str) {
        match self {
            Self::Resource(uri) => (Self::RESOURCES, uri),
            Self::Task(id) => (Self::TASKS, id),
        }
    }
}

async fn keep_listening(connection: Arc<Connection>, mut call: PendingRequest, params: Json) {
    let mut delay = Duration::from_millis(250);
    while !matches!(call.finish().await, Ok(Err(_))) && !connection.ended.is_cancelled() {
        sleep(delay).await;
        delay = (delay * 2).min(LONGEST_RELISTEN_DELAY);
        call = connection.start_own(method::LISTEN, Some(params.clone()), Era::Modern).await;
    }
}
