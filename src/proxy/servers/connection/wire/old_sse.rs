//! The HTTP+SSE transport of 2024-11-05: one stream carries every answer.

use std::sync::Arc;

use http::HeaderMap;
use url::Url;

use super::Wire;
use super::http::{EventStream, Http};
use crate::mcp::protocol::Message;
use crate::proxy::servers::Failure;
use crate::proxy::servers::connection::Connection;
use crate::proxy::servers::connection::setup::ServerContext;
use crate::settings::config::Endpoint;

pub(in crate::proxy::servers) struct OldSse {
    http: Http,
    post_url: Url,
}

pub(super) async fn connect(
    setup: &Arc<ServerContext>,
    endpoint: &Endpoint,
) -> Result<Arc<Connection>, Failure> {
    let http = Http::new(setup, endpoint)?;
    let mut stream = http.get_stream(HeaderMap::new()).await?;
    let first = stream.next().await?.filter(|event| event.name == "endpoint");
    let post_url =
        first.and_then(|event| http.url.expose().join(&String::from_utf8_lossy(&event.data)).ok());
    // Credentials go with every POST, so they must not be led elsewhere.
    let post_url = post_url.filter(|url| url.origin() == http.url.expose().origin());
    let post_url = post_url
        .ok_or_else(|| Failure::broken("its event stream names no endpoint on its own origin"))?;
    let connection =
        Connection::new(setup.clone(), Wire::OldSse(Box::new(OldSse { http, post_url })));
    let reader = connection.clone();
    tokio::spawn(async move {
        if let Some(failure) = reader.ended.run_until_cancelled(read(&reader, stream)).await {
            reader.end(failure);
        }
    });
    Ok(connection)
}

async fn read(connection: &Arc<Connection>, mut stream: EventStream) -> Failure {
    loop {
        match stream.next_message().await {
            Ok(Some(message)) => connection.receive(&message, None).await,
            Ok(None) => return Failure::broken("it closed its event stream"),
            Err(failure) => return failure,
        }
    }
}

impl OldSse {
    pub(super) async fn send(&self, message: &Message) -> Result<(), Failure> {
        let status = self.http.post(&self.post_url, message, HeaderMap::new()).await?.status();
        if status.is_success() { Ok(()) } else { Err(Failure::Status(status)) }
    }
}
