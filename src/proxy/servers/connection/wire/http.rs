//! What both HTTP transports need: authorized requests, and event streams.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use reqwest::{Client, Response};
use url::Url;

use crate::mcp::protocol::Message;
use crate::plumbing::secrets::SecretUrl;
use crate::proxy::servers::Failure;
use crate::proxy::servers::connection::setup::ServerContext;
use crate::settings::config::{Endpoint, Size};
use crate::transport::{SseEvent, SseParser, http_client};

pub(super) const EVENT_STREAM: &str = "text/event-stream";

/// Requests to one server. They carry its configured headers and its own token, and nothing of
/// what a host sent us.
pub(super) struct Http {
    client: Client,
    pub url: SecretUrl,
    configured: HeaderMap,
    pub setup: Arc<ServerContext>,
}

pub(super) struct EventStream {
    response: Response,
    pub parser: SseParser,
    limit: Size,
}

impl Http {
    pub(super) fn new(setup: &Arc<ServerContext>, endpoint: &Endpoint) -> Result<Self, Failure> {
        let client = http_client::client(endpoint.url.expose(), endpoint.ca_file.as_deref())
            .map_err(Failure::broken)?;
        Ok(Self {
            client,
            url: endpoint.url.clone(),
            configured: endpoint.headers.clone(),
            setup: setup.clone(),
        })
    }

    pub(super) async fn post(
        &self,
        url: &Url,
        message: &Message,
        mut headers: HeaderMap,
    ) -> Result<Response, Failure> {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        self.send(Method::POST, url, headers, message.to_line().into()).await
    }

    pub(super) async fn get_stream(&self, mut headers: HeaderMap) -> Result<EventStream, Failure> {
        headers.insert(header::ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        let response = self.send(Method::GET, self.url.expose(), headers, Bytes::new()).await?;
        match response.status() {
            StatusCode::OK if is_event_stream(&response) => Ok(self.events(response)),
            StatusCode::OK => Err(Failure::Status(StatusCode::METHOD_NOT_ALLOWED)),
            status => Err(Failure::Status(status)),
        }
    }

    pub(super) fn events(&self, response: Response) -> EventStream {
        EventStream {
            response,
            parser: SseParser::default(),
            limit: self.setup.context.limits.max_message_size,
        }
    }

    /// A request that is refused for its token has not run, so it is sent once more with a new one.
    pub(super) async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response, Failure> {
        let attempt = async |token: Option<&str>| {
            let request =
                self.client.request(method.clone(), url.clone()).headers(self.configured.clone());
            let request = request.headers(headers.clone()).body(body.clone());
            let request = token.into_iter().fold(request, reqwest::RequestBuilder::bearer_auth);
            request.send().await.map_err(|error| {
                Failure::Broken(format!("cannot reach it: {}", http_client::describe(error)))
            })
        };
        let Some(authorizer) = &self.setup.authorizer else {
            return attempt(None).await;
        };
        let token = if self.setup.context.withhold_tokens {
            None
        } else {
            authorizer.token().await.map_err(Failure::broken)?
        };
        let mut response = attempt(token.as_deref()).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(spent) = token
            && let Some(renewed) = authorizer.replace(&spent).await.map_err(Failure::broken)?
        {
            response = attempt(Some(&renewed)).await?;
        }
        let challenges = response
            .headers()
            .get_all(header::WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let challenge =
            challenges.map(str::to_owned).reduce(|first, second| format!("{first}, {second}"));
        let reason = match (response.status(), &challenge) {
            (StatusCode::UNAUTHORIZED, _) => Some("it needs a login".to_owned()),
            (StatusCode::FORBIDDEN, Some(challenge)) => {
                let scopes =
                    authorizer.note_missing_scopes(challenge).await.map_err(Failure::broken)?;
                scopes.map(|scopes| format!("it needs a login with the scopes {scopes:.200}"))
            }
            _ => None,
        };
        match reason {
            Some(reason) => {
                Err(Failure::NeedsLogin { reason, command: self.login_command(), challenge })
            }
            None => Ok(response),
        }
    }

    fn login_command(&self) -> String {
        match &self.setup.context.config_path {
            Some(path) => format!(
                "ctxtax login {} --config {}",
                quoted(&self.setup.config.name),
                quoted(&path.display().to_string())
            ),
            None => format!("ctxtax login {}", quoted(&self.url.to_string())),
        }
    }
}

/// One word for a POSIX shell.
fn quoted(word: &str) -> String {
    let is_plain = word
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || "_-./:@".contains(character));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    let content_type =
        response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    content_type
        .is_some_and(|content_type| content_type.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

impl EventStream {
    /// The whole body, if it is plain JSON in spite of its label. Call this before anything is read.
    pub(super) async fn mislabelled_json(&mut self) -> Result<Option<Bytes>, Failure> {
        let mut body = Vec::new();
        let content = |body: &[u8]| body.iter().position(|it| it.is_ascii_graphic());
        while let Ok(Some(chunk)) = self.response.chunk().await {
            body.extend_from_slice(&chunk);
            if content(&body).is_some_and(|start| body[start] != b'{') {
                self.parser.handle_bytes(&body);
                return Ok(None);
            }
            if body.len() > self.limit.0 {
                return Err(Failure::Broken(self.limit.exceeded()));
            }
        }
        Ok(content(&body).map(|start| Bytes::copy_from_slice(body[start..].trim_ascii())))
    }

    /// `None` when the stream ends or breaks.
    pub(super) async fn next(&mut self) -> Result<Option<SseEvent>, Failure> {
        loop {
            tokio::task::coop::consume_budget().await;
            match self.parser.poll_event() {
                Some(event) if event.data.len() <= self.limit.0 => return Ok(Some(event)),
                None if self.parser.buffered() <= self.limit.0 + "data: \n".len() => {}
                _ => return Err(Failure::Broken(self.limit.exceeded())),
            }
            match self.response.chunk().await {
                Ok(Some(chunk)) => self.parser.handle_bytes(&chunk),
                Ok(None) | Err(_) => return Ok(None),
            }
        }
    }

    /// The next JSON-RPC message, passing over other kinds of event.
    pub(super) async fn next_message(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            match self.next().await? {
                Some(event) if !matches!(event.name.as_str(), "" | "message") => {}
                event => return Ok(event.map(|event| event.data)),
            }
        }
    }
}
