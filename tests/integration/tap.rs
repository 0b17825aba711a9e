//! What the tap passes on, seen as bytes on both sides, and `run`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::support::*;

fn read_until(stream: &mut TcpStream, end: &[u8]) -> Vec<u8> {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut read = Vec::new();
    while !read.ends_with(end) {
        let mut byte = [0];
        stream
            .read_exact(&mut byte)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&read)));
        read.extend(byte);
    }
    read
}

struct Wire {
    home: Home,
    tap: Proxy,
    upstream: TcpListener,
}

impl Wire {
    fn new() -> Self {
        let (home, upstream) = (Home::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let tap = home.start(&[
            "tap",
            "--listen",
            "0",
            "--upstream",
            &format!("http://{}/base/", upstream.local_addr().unwrap()),
        ]);
        Self { home, tap, upstream }
    }

    fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut host = TcpStream::connect(self.tap.origin().trim_start_matches("http://")).unwrap();
        host.write_all(bytes).unwrap();
        host
    }
}

fn message(opening: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    [format!("{opening}\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

#[test]
fn bytes_and_headers_pass_unchanged_and_unbuffered() {
    let wire = Wire::new();
    let head = "POST /v1/a/../messages?beta=true HTTP/1.1\r\nX-Api-Key: k\r\nanthropic-beta: a, b\r\nContent-Length: 9\r\nHost: localhost\r\n\r\n";
    let mut host = wire.send(format!("{head}not ").as_bytes());
    let (mut provider, _) = wire.upstream.accept().unwrap();
    let expected = head
        .replace("/v1", "/base/v1")
        .replace("localhost", &wire.upstream.local_addr().unwrap().to_string());
    assert_eq!(String::from_utf8(read_until(&mut provider, b"not ")).unwrap(), expected + "not ");
    host.write_all(b"JSON!").unwrap();
    read_until(&mut provider, b"JSON!");
    provider.write_all(b"HTTP/1.1 200 OK\r\nX-Request-Id: r\r\ntransfer-encoding: chunked\r\n\r\n6\r\n:ping\n\r\n").unwrap();
    let reply = String::from_utf8(read_until(&mut host, b":ping\n")).unwrap();
    assert_eq!(
        reply,
        "HTTP/1.1 200 OK\r\nX-Request-Id: r\r\ntransfer-encoding: chunked\r\n\r\n6\r\n:ping\n"
    );
    drop(host);
    assert_eq!(provider.read(&mut [0]).unwrap(), 0, "a host that hangs up cancels its request");
    wire.tap.logged("forwarded but not booked");
}

#[test]
fn only_the_upstream_is_reached_and_its_errors_are_no_turns() {
    let mut wire = Wire::new();
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let elsewhere = format!("http://{}/v1/messages", other.local_addr().unwrap());
    let mut host = wire.send(&message(
        &format!("POST {elsewhere} HTTP/1.1"),
        "Host: localhost\r\n",
        br#"{"messages":[]}"#,
    ));
    let (mut provider, _) = wire.upstream.accept().unwrap();
    read_until(&mut provider, b"[]}");
    let redirect =
        message("HTTP/1.1 307 Temporary Redirect", &format!("Location: {elsewhere}\r\n"), b"moved");
    provider.write_all(&redirect).unwrap();
    assert_eq!(read_until(&mut host, b"moved"), redirect);
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());

    let url = format!("{}/v1/responses", wire.tap.origin());
    assert_eq!(
        http("GET", &url, &[("connection", "upgrade"), ("upgrade", "websocket")], "").status(),
        426
    );
    assert_eq!(http("POST", &url, &[("origin", "https://example.com")], "{}").status(), 403);
    drop((provider, std::mem::replace(&mut wire.upstream, other)));
    assert!(http("POST", &url, &[], "{}").text().contains("cannot reach http://127.0.0.1"));
    wire.tap.stop();
    assert_eq!(wire.home.json(&["report"])["turns"], 0);
    assert!(
        wire.home
            .run(&["tap", "--listen", "0.0.0.0:0", "--upstream", &url])
            .stderr
            .contains("listen on 127.0.0.1")
    );
}

#[test]
fn compressed_bodies_pass_as_they_are_and_are_counted() {
    fn compressed(encoding: &str, text: &str) -> Vec<u8> {
        let (level, mut bytes) = (flate2::Compression::fast(), Vec::new());
        let zstd = |part: &str| {
            ruzstd::encoding::compress_to_vec(
                part.as_bytes(),
                ruzstd::encoding::CompressionLevel::Fastest,
            )
        };
        match encoding {
            "gzip" => {
                drop(flate2::read::GzEncoder::new(text.as_bytes(), level).read_to_end(&mut bytes))
            }
            "deflate" => {
                drop(flate2::read::ZlibEncoder::new(text.as_bytes(), level).read_to_end(&mut bytes))
            }
            "zstd" => bytes = [zstd(&text[..9]), zstd(&text[9..])].concat(),
            // One uncompressed meta-block, and the last, empty one.
            _ => {
                bytes = [
                    &((text.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes()[..3],
                    text.as_bytes(),
                    &[3],
                ]
                .concat()
            }
        }
        bytes
    }
    let mut wire = Wire::new();
    let request =
        json!({"model": "m", "input": "hi", "tools": [{"type": "function", "name": "t"}]})
            .to_string();
    for encoding in ["gzip", "deflate", "zstd", "br"] {
        let (sent, header) =
            (compressed(encoding, &request), format!("Content-Encoding: {encoding}\r\n"));
        let mut host = wire.send(&message(
            "POST /responses HTTP/1.1",
            &format!("Host: localhost\r\n{header}"),
            &sent,
        ));
        let (mut provider, _) = wire.upstream.accept().unwrap();
        read_until(&mut provider, &sent);
        let reply =
            compressed(encoding, "data: {\"response\": {\"usage\": {\"input_tokens\": 70}}}\n\n");
        provider
            .write_all(&message(
                "HTTP/1.1 200 OK",
                &format!("Connection: close\r\n{header}"),
                &reply,
            ))
            .unwrap();
        read_until(&mut host, &reply);
    }
    wire.tap.stop();
    let report = wire.home.json(&["report"]);
    let turns: Vec<_> = report["conversations"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["cumulative"], it["turns"][0]["usage"]["input"]]))
        .collect();
    assert_eq!(turns, vec![json!([tokens(r#"{"name":"t"}"#), 70]); 4]);
}

#[test]
fn run_points_the_host_at_a_tap_and_ends_with_its_status() {
    let (home, api) =
        (Home::new(), HttpMock::new(|_| HttpReply::json(json!({"usage": {"input_tokens": 12}}))));
    let body = json!({"model": "m", "messages": [], "tools": [{"name": "mcp__s__t"}]}).to_string();
    let request = String::from_utf8(message(
        "POST /v1/messages HTTP/1.0",
        "Host: localhost\r\n",
        body.as_bytes(),
    ))
    .unwrap();
    let host = r#"exec 3<>/dev/tcp/127.0.0.1/${ANTHROPIC_BASE_URL##*:}; printf %s "$1" >&3; tail -n 1 <&3; exit 7"#;
    let mut command =
        home.command(&["run", "--host", "claude-code", "--", "bash", "-c", host, "bash", &request]);
    let outcome = Outcome::of(command.env("ANTHROPIC_BASE_URL", &api.origin));
    assert_eq!((outcome.status, outcome.stdout.as_str()), (7, r#"{"usage":{"input_tokens":12}}"#));
    assert!(
        outcome.stderr.contains(&format!(
            "Cumulative tax: {} tokens over 1 turn",
            tokens(r#"{"name":"mcp__s__t"}"#)
        )),
        "{}",
        outcome.stderr
    );
    assert_eq!(
        home.run(&["run", "--upstream", &api.origin, "--", "bash", "-c", "kill $$"]).status,
        143
    );
}
