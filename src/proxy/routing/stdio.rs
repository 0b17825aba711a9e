//! Serving one host over standard input and output.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncRead;
use tokio::time::timeout;

use super::Proxy;
use super::host::{Admission, Host};
use crate::transport::{Line, LineReader, Outbox, stdio};

/// How long requests that were sent before the end of input get to finish, as in `cat requests | ctxtax proxy`.
const DRAIN: Duration = Duration::from_secs(3);
const LAST_WRITES: Duration = Duration::from_secs(1);

/// Serves until the host hangs up or `stop` completes, then shuts the proxy down.
pub async fn serve(proxy: Arc<Proxy>, stop: impl Future) {
    let (input, output) = stdio::open();
    let (out, mut outgoing) = Outbox::new();
    let mut writer = tokio::spawn(async move { Outbox::write_all(&mut outgoing, output).await });
    let host = Host::connected(&proxy, Admission::default());
    let read_and_drain = async {
        read(&proxy, &host, input, out).await;
        host.end_streams();
        proxy.requests.close();
        if !proxy.requests.is_empty()
            && let Some(session) = host.legacy_session()
        {
            session.wait_for_tools().await;
        }
        timeout(DRAIN, proxy.requests.wait()).await.ok();
    };
    let is_writing = tokio::select! {
        () = read_and_drain => true,
        _ = stop => true,
        _ = &mut writer => false,
        never = host.keep_showing_life() => match never {},
    };
    host.close();
    drop(host);
    proxy.shut_down().await;
    if is_writing {
        timeout(LAST_WRITES, writer).await.ok();
    }
}

async fn read(proxy: &Proxy, host: &Arc<Host>, input: impl AsyncRead + Unpin, out: Outbox) {
    let mut lines = LineReader::new(input, proxy.config.limits.max_message_size);
    while let Ok(Some(line)) = lines.next().await {
        // A message after `initialize` shows that the host is ready to be spoken to.
        if let Some(session) =
            host.legacy_session().filter(|session| !session.audience.has_general())
        {
            session.audience.open_general(out.clone());
        }
        match line {
            Line::Text(text) => host.receive(&text, &out).await,
            Line::TooLong(malformed) => host.handle(Err(malformed), &out).await,
        }
    }
}
