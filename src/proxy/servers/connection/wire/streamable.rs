//! Streamable HTTP, in both eras: one POST per message.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::Response;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::Wire;
use super::http::{EventStream, Http, is_event_stream};
use crate::mcp::protocol::{Era, Json, Message, RpcError, headers, method};
use crate::plumbing::text;
use crate::proxy::servers::Failure;
use crate::proxy::servers::connection::Connection;
use crate::proxy::servers::connection::setup::ServerContext;
use crate::settings::config::Endpoint;
use crate::transport::{SseParser, http_client};

const DEFAULT_RETRY: Duration = Duration::from_millis(500);
const SHORTEST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// For steps that are polite rather than necessary.
const COURTESY: Duration = Duration::from_millis(500);
/// What the SDKs and their examples say, with status 400, before they look at the request.
const UNKNOWN_SESSION: [&str; 2] = ["no valid session id", "invalid or missing session id"];
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const NOTIFICATION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(in crate::proxy::servers) struct Streamable(Arc<Shared>);

struct Shared {
    http: Http,
    session: OnceLock<HeaderValue>,
}

/// A response that is no success.
struct Refusal {
    status: StatusCode,
    words: String,
    /// It has the request's id, so the server has read the request.
    is_answer: bool,
}

pub(super) fn connect(
    setup: &Arc<ServerContext>,
    endpoint: &Endpoint,
) -> Result<Arc<Connection>, Failure> {
    let wire = Streamable(Arc::new(Shared {
        http: Http::new(setup, endpoint)?,
        session: OnceLock::new(),
    }));
    let connection = Connection::new(setup.clone(), Wire::Streamable(wire.clone()));
    let ending = connection.clone();
    setup.context.tasks.spawn(async move {
        ending.ended.cancelled().await;
        if wire.0.session.get().is_some() && !matches!(ending.ending(), Failure::SessionExpired) {
            let http = &wire.0.http;
            timeout(
                COURTESY,
                http.send(
                    Method::DELETE,
                    http.url.expose(),
                    wire.session_headers(&ending),
                    Bytes::new(),
                ),
            )
            .await
            .ok();
        }
    });
    Ok(connection)
}

impl Streamable {
    fn session_headers(&self, connection: &Connection) -> HeaderMap {
        let version =
            (headers::PROTOCOL_VERSION, HeaderValue::from_static(connection.revision().name()));
        let session = self.0.session.get().map(|session| (headers::SESSION_ID, session.clone()));
        session.into_iter().chain([version]).collect()
    }

    pub(super) async fn send(
        &self,
        connection: &Arc<Connection>,
        message: &Message,
    ) -> Result<(), Failure> {
        let posting =
            self.0.http.post(self.0.http.url.expose(), message, self.session_headers(connection));
        let response = timeout(NOTIFICATION_TIMEOUT, posting)
            .await
            .map_err(|_| Failure::broken("it does not answer"))??;
        if response.status().is_success() {
            Ok(())
        } else {
            Err(Failure::Status(response.status()))
        }
    }

    /// Runs one request from its POST to its answer.
    pub(super) async fn exchange(
        self,
        connection: Arc<Connection>,
        id: u64,
        request: Message,
        headers: HeaderMap,
    ) {
        let failure = self.post(&connection, id, &request, headers).await.err();
        // A session outlives a failed request, so its supervisor does not hear of this one.
        if self.0.session.get().is_some() && !connection.ended.is_cancelled() {
            let (metrics, label) =
                (&connection.setup.context.metrics, [&connection.setup.config.name]);
            metrics.server_up.with_label_values(&label).set(failure.is_none().into());
            metrics.server_failures.with_label_values(&label).inc_by(failure.is_some().into());
        }
        let failure =
            failure.unwrap_or_else(|| Failure::broken("it ended its response without an answer"));
        connection.resolve(id, Err(failure)).await;
    }

    async fn post(
        &self,
        connection: &Arc<Connection>,
        id: u64,
        request: &Message,
        own: HeaderMap,
    ) -> Result<(), Failure> {
        let is_initialize =
            matches!(request, Message::Request(request) if request.method == method::INITIALIZE);
        let mut headers =
            if is_initialize { HeaderMap::new() } else { self.session_headers(connection) };
        headers.extend(own);
        let http = &self.0.http;
        let response =
            http.post(http.url.expose(), request, headers).await.inspect_err(|failure| {
                // Without a session there is nothing to lose by reconnecting. With one, the next
                // request finds out whether it survived.
                if matches!(failure, Failure::Broken(_)) && self.0.session.get().is_none() {
                    connection.retire(failure.clone());
                }
            })?;
        if !response.status().is_success() {
            let error = self.read_refusal(connection, request, response).await?;
            connection.resolve(id, Ok(Err(error))).await;
            return Ok(());
        }
        if let Some(session) = response.headers().get(headers::SESSION_ID).filter(|_| is_initialize)
        {
            self.0.session.set(session.clone()).ok();
        }
        let body = if is_event_stream(&response) {
            let mut stream = http.events(response);
            match stream.mislabelled_json().await? {
                Some(body) => body,
                None => return self.read_answer(connection, id, stream).await,
            }
        } else {
            self.read_body(response).await?
        };
        if body.starts_with(b"<") {
            return Err(Failure::broken(
                "it answered with a web page; is its `url` the MCP endpoint?",
            ));
        }
        if !body.is_empty() {
            connection.receive(&body, Some(id)).await;
        }
        Ok(())
    }

    async fn read_body(&self, response: Response) -> Result<Bytes, Failure> {
        let limit = self.0.http.setup.context.limits.max_message_size;
        let body = http_client::read_body(response, limit).await.map_err(Failure::Broken)?;
        Ok(body.slice_ref(body.trim_ascii()))
    }

    /// The JSON-RPC error in a response that is no success, where there is one.
    async fn read_refusal(
        &self,
        connection: &Connection,
        request: &Message,
        response: Response,
    ) -> Result<RpcError, Failure> {
        let (status, body) =
            (response.status(), self.read_body(response).await.unwrap_or_default());
        let Message::Request(request) = request else { return Err(Failure::Status(status)) };
        let words = String::from_utf8_lossy(&body).into_owned();
        let message = Json::parse(body).ok().filter(|message| message.get("jsonrpc").is_some());
        let is_answer =
            message.as_ref().and_then(|it| it.get("id")).as_ref() == Some(request.id.as_json());
        let refusal = Refusal { status, words, is_answer };
        if self.0.session.get().is_some() && self.proves_expiry(connection, &refusal).await {
            connection.retire(Failure::SessionExpired);
            return Err(Failure::SessionExpired);
        }
        let (failure, is_call) = (Failure::Status(status), request.method == method::CALL_TOOL);
        let error = message.and_then(|it| it.get("error")).filter(Json::is_object);
        match error.filter(|_| failure.is_refusal() || (is_call && is_answer)) {
            Some(error) => Ok(RpcError(error)),
            None if is_call && !refusal.words.is_empty() && !refusal.words.starts_with('<') => {
                let words = text::clip(&connection.setup.config.redact(&refusal.words), 300);
                Err(Failure::Broken(format!("{failure}: {words}")))
            }
            None => Err(failure),
        }
    }

    /// The request is then sent again, so it must be certain that it did not run.
    async fn proves_expiry(&self, connection: &Connection, refusal: &Refusal) -> bool {
        let says = |text: &str| refusal.words.to_lowercase().contains(text);
        let is_usual = match refusal.status {
            StatusCode::NOT_FOUND => refusal.words.is_empty() || says("session"),
            StatusCode::BAD_REQUEST if says("session") => UNKNOWN_SESSION.into_iter().any(says),
            _ => return false,
        };
        if is_usual && !refusal.is_answer {
            return true;
        }
        // It may be the tool's own error. A ping shows whether the session is gone.
        let (http, ping) = (&self.0.http, Message::request(0, method::PING, None));
        let probe = async {
            let response =
                http.post(http.url.expose(), &ping, self.session_headers(connection)).await.ok();
            self.read_body(response.filter(|it| it.status() == refusal.status)?).await.ok()
        };
        let Ok(Some(same)) = timeout(PROBE_TIMEOUT, probe).await else { return false };
        connection.retire(Failure::SessionExpired);
        refusal.status == StatusCode::NOT_FOUND || same == refusal.words
    }

    /// A legacy server may hang up mid-call and expect us to resume with GET.
    async fn read_answer(
        &self,
        connection: &Arc<Connection>,
        id: u64,
        mut stream: EventStream,
    ) -> Result<(), Failure> {
        loop {
            while let Some(message) = stream.next_message().await? {
                connection.receive(&message, Some(id)).await;
                if !connection.is_pending(id) {
                    timeout(COURTESY, stream.next()).await.ok();
                    return Ok(());
                }
            }
            if stream.parser.last_event_id.is_none() || connection.revision().era() == Era::Modern {
                return Ok(());
            }
            sleep(retry_delay(&stream.parser)).await;
            stream = self.resume(connection, &stream.parser).await?;
        }
    }

    async fn resume(
        &self,
        connection: &Connection,
        previous: &SseParser,
    ) -> Result<EventStream, Failure> {
        let mut headers = self.session_headers(connection);
        if let Some(id) =
            previous.last_event_id.as_ref().and_then(|id| HeaderValue::try_from(id).ok())
        {
            headers.insert("last-event-id", id);
        }
        let mut stream = self.0.http.get_stream(headers).await?;
        stream.parser.last_event_id.clone_from(&previous.last_event_id);
        stream.parser.retry = previous.retry;
        Ok(stream)
    }

    /// Opens the GET stream for messages outside any call, and keeps it open.
    pub(super) async fn open_general_stream(&self, connection: &Arc<Connection>) {
        let (wire, connection) = (self.clone(), connection.clone());
        let (opened, wait) = oneshot::channel();
        tokio::spawn(async move {
            connection
                .ended
                .run_until_cancelled(wire.read_general_stream(&connection, opened))
                .await
        });
        // Some servers send no headers before their first event.
        timeout(COURTESY, wait).await.ok();
    }

    async fn read_general_stream(&self, connection: &Arc<Connection>, opened: oneshot::Sender<()>) {
        let first = self.resume(connection, &SseParser::default()).await;
        drop(opened);
        // The stream is optional, and most servers that lack it answer 405.
        let Ok(mut stream) = first else { return };
        let mut delay = Duration::ZERO;
        loop {
            let since = Instant::now();
            while let Ok(Some(message)) = stream.next_message().await {
                connection.receive(&message, None).await;
            }
            let retry = retry_delay(&stream.parser);
            let was_useful = since.elapsed() > retry || stream.parser.retry.is_some();
            delay = if was_useful { retry } else { (delay * 2).clamp(retry, LONGEST_RETRY) };
            sleep(delay).await;
            stream = match self.resume(connection, &stream.parser).await {
                Ok(stream) => stream,
                Err(Failure::Status(StatusCode::NOT_FOUND)) => {
                    return connection.retire(Failure::SessionExpired);
                }
                Err(failure) => return connection.retire(failure),
            };
        }
    }
}

fn retry_delay(parser: &SseParser) -> Duration {
    parser.retry.unwrap_or(DEFAULT_RETRY).clamp(SHORTEST_RETRY, LONGEST_RETRY)
}
