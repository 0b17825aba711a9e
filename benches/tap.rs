//! What the tap adds before the first byte of a reply: `cargo bench --bench tap`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;

const ROUNDS: usize = 200;
const REPLY: &str = r#"{"usage":{"input_tokens":250000,"output_tokens":1}}"#;

/// Reads one message with a `content-length`. False at the end of the stream.
fn read_message(reader: &mut BufReader<TcpStream>) -> Result<bool> {
    let mut length = None;
    for line in reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()) {
        length = line.strip_prefix("content-length: ").map(str::parse).transpose()?.or(length);
    }
    std::io::copy(&mut reader.by_ref().take(length.unwrap_or(0)), &mut std::io::sink())?;
    Ok(length.is_some())
}

fn provide(stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, reply) = (
        BufReader::with_capacity(1 << 18, stream),
        format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{REPLY}", REPLY.len()),
    );
    while read_message(&mut reader)? {
        reader.get_mut().write_all(reply.as_bytes())?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let (provider, home) = (TcpListener::bind("127.0.0.1:0")?, tempfile::tempdir()?);
    let direct = provider.local_addr()?.to_string();
    std::thread::spawn(move || {
        provider
            .incoming()
            .flatten()
            .for_each(|stream| drop(std::thread::spawn(|| provide(stream))))
    });
    let mut tap = Command::new(env!("CARGO_BIN_EXE_ctxtax"))
        .args(["tap", "--listen", "0", "--upstream", &format!("http://{direct}")])
        .env_clear()
        .env("HOME", home.path())
        .stderr(Stdio::piped())
        .spawn()?;
    let said = BufReader::new(tap.stderr.take().context("no pipe")?)
        .lines()
        .next()
        .context("the tap did not start")??;
    let tapped = said.split('/').nth(2).context("the tap gave no address")?;

    let text = |number| format!("Delivery {number} was late at the harbour. ").repeat(133);
    let messages: Vec<_> =
        (0..200).map(|number| json!({"role": "user", "content": text(number)})).collect();
    let body =
        json!({"model": "m", "tools": [{"name": "mcp__s__t"}], "messages": messages}).to_string();
    let request = format!(
        "POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut routes = [
        (BufReader::new(TcpStream::connect(&direct)?), Vec::new()),
        (BufReader::new(TcpStream::connect(tapped)?), Vec::new()),
    ];
    for _ in 0..ROUNDS {
        for (connection, times) in &mut routes {
            connection.get_ref().set_nodelay(true)?;
            let started = Instant::now();
            connection.get_mut().write_all(request.as_bytes())?;
            connection.fill_buf()?;
            times.push(started.elapsed());
            read_message(connection)?;
            // A model takes its time, which is when the tap counts.
            std::thread::sleep(Duration::from_millis(25));
        }
    }
    tap.kill().and_then(|()| tap.wait())?;
    let [direct, tapped] = routes.map(|(_, mut times)| {
        times.sort();
        [50, 99].map(|percentile| times[times.len() * percentile / 100].as_secs_f64() * 1000.0)
    });
    println!("first byte after a request of {} bytes   median      p99", body.len());
    println!("direct        {:>8.2} ms {:>8.2} ms", direct[0], direct[1]);
    println!("added by tap  {:>8.2} ms {:>8.2} ms", tapped[0] - direct[0], tapped[1] - direct[1]);
    Ok(())
}
