//! Hosts that reach the proxy over HTTP.

use serde_json::{Value, json};

use crate::support::*;

fn listening(home: &Home, config: &str) -> (Proxy, String) {
    let proxy = home.proxy(config, &["--listen", "0"]);
    let url = format!("{}/mcp", proxy.origin());
    (proxy, url)
}

pub fn request(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
}

pub fn stateless(proxy: &Proxy, method: &str, params: Value) -> Response {
    post_modern(&format!("{}/mcp", proxy.origin()), method, params)
}

pub fn post_modern(url: &str, method: &str, params: Value) -> Response {
    post_modern_with(url, &[], method, params)
}

pub fn post_modern_with(
    url: &str,
    headers: &[(&str, &str)],
    method: &str,
    mut params: Value,
) -> Response {
    for (key, value) in modern_meta(json!({"elicitation": {}})).as_object().unwrap() {
        params["_meta"][key] = value.clone();
    }
    params["_meta"]["progressToken"] = json!("same");
    let name = params["name"].as_str().unwrap_or("none").to_owned();
    http(
        "POST",
        url,
        &[
            &[("mcp-protocol-version", "2026-07-28"), ("mcp-method", method), ("mcp-name", &name)],
            headers,
        ]
        .concat(),
        &request(method, params),
    )
}

fn open_session(url: &str) -> String {
    http("POST", url, &[], &request("initialize", greeting("2025-11-25", json!({}))))
        .header("mcp-session-id")
}

#[test]
fn sessions_have_their_own_servers_and_the_right_statuses() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    let (_proxy, url) =
        listening(&home, &format!("limits.max_sessions = 2\n{}", server.entry("s")));
    let (first, second) = (open_session(&url), open_session(&url));
    assert!(
        http("POST", &url, &[], &request("initialize", greeting("2025-11-25", json!({}))))
            .text()
            .contains("limits.max_sessions")
    );
    let mut streams =
        [&first, &second].map(|session| http("GET", &url, &[("mcp-session-id", session)], ""));
    for index in [1, 0] {
        server
            .process(index)
            .notify("notifications/message", json!({"level": "info", "data": index}));
        assert_eq!(streams[index].event()["params"]["data"], index);
    }

    let status =
        |headers: &[_]| http("POST", &url, headers, &request("tools/list", json!({}))).status();
    assert_eq!(status(&[("mcp-session-id", &first)]), 200);
    assert_eq!(status(&[]), 400);
    assert_eq!(status(&[("mcp-session-id", "stale")]), 404);
    assert_eq!(status(&[("mcp-session-id", &first), ("mcp-protocol-version", "1999-01-01")]), 400);
    assert_eq!(http("DELETE", &url, &[("mcp-session-id", &first)], "").status(), 200);
    assert_eq!(status(&[("mcp-session-id", &first)]), 404);
    assert_eq!(status(&[("mcp-session-id", &second)]), 200);
}

#[test]
fn an_idle_session_expires() {
    let (home, server) = (Home::new(), Server::legacy(&[]));
    let (_proxy, url) =
        listening(&home, &format!("limits.session_idle = '50ms'\n{}", server.entry("s")));
    let session = open_session(&url);
    let notification = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
    eventually("the session to expire", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        (http("POST", &url, &[("mcp-session-id", &session)], notification).status() == 404)
            .then_some(())
    });
}

#[test]
fn hosts_that_share_a_server_and_an_id_get_only_their_own_messages() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    let (_proxy, url) = listening(&home, &server.entry("s"));
    let start = |who: &'static str| {
        let url = url.clone();
        let host = std::thread::spawn(move || {
            post_modern(&url, "tools/call", json!({"name": "t", "arguments": {"who": who}}))
        });
        (host, server.peer().expect("tools/call"))
    };
    let (staying, leaving) = (start("staying"), start("leaving"));
    // Nothing says which of the two calls this belongs to.
    assert!(
        server
            .peer()
            .request("elicitation/create", json!({"message": "secret"}))
            .get("error")
            .is_some()
    );
    let [(mut staying, call), (leaving, left)] = [staying, leaving].map(|(host, call)| {
        let params = &call["params"];
        server.peer().notify("notifications/progress", json!({"progressToken": params["_meta"]["progressToken"], "message": params["arguments"]["who"]}));
        let mut stream = host.join().unwrap();
        assert_eq!(stream.event()["params"], json!({"progressToken": "same", "message": params["arguments"]["who"]}));
        (stream, call)
    });
    drop(leaving);
    assert_eq!(server.peer().expect("notifications/cancelled")["params"]["requestId"], left["id"]);
    server.peer().answer(&left, text_result("leaving"));
    server.peer().answer(&call, text_result("staying"));
    assert_eq!(staying.event()["result"]["content"][0]["text"], "staying");
    assert_eq!(server.starts(), 1);
}

#[test]
fn the_listener_checks_origin_host_token_and_size() {
    let upstream = HttpMock::new(|request| request.served_by(&Offer::legacy(&[])));
    let settings = "limits.max_message_size = 1000\nlistener = { token = 'letmein', allowed_origins = ['https://app.example'] }";
    let home = Home::new();
    let (proxy, url) = listening(&home, &format!("{settings}\n{}", upstream.entry("s")));
    let (token, body) = (
        ("authorization", "Bearer letmein"),
        request("initialize", greeting("2025-11-25", json!({}))),
    );
    for (headers, status) in [
        (vec![token], 200),
        (vec![token, ("origin", "https://app.example")], 200),
        (vec![], 401),
        (vec![("authorization", "Bearer wrong")], 401),
        (vec![token, ("origin", "https://other.example")], 403),
        (vec![token, ("host", "other.example")], 403),
    ] {
        assert_eq!(http("POST", &url, &headers, &body).status(), status, "{headers:?}");
    }
    assert_eq!(http("POST", &url, &[token], &" ".repeat(1001)).status(), 413);
    assert_eq!(http("POST", &url, &[token], "{").json()["error"]["code"], -32700);
    assert_eq!(http("GET", &format!("{}/metrics", proxy.origin()), &[], "").status(), 401);
    assert_eq!(http("GET", &format!("{}/healthz", proxy.origin()), &[], "").status(), 200);
    assert!(
        !upstream.requests().is_empty()
            && upstream.requests().iter().all(|request| request.header("authorization").is_empty())
    );
}

#[test]
fn another_address_needs_a_token() {
    let outcome = Home::new().run(&["proxy", "--listen", "0.0.0.0:0", "--", "true"]);
    assert!(outcome.status == 2 && outcome.stderr.contains("CTXTAX_TOKEN"), "{}", outcome.stderr);
}

#[test]
fn connections_are_limited_in_number_and_idle_time() {
    use std::io::Read;
    let home = Home::new();
    let (proxy, _) = listening(
        &home,
        "limits = { max_connections = 1, connection_idle = '3s' }\nservers.s.command = 'true'",
    );
    let connect =
        || std::net::TcpStream::connect(proxy.origin().trim_start_matches("http://")).unwrap();
    let (mut idle, mut excess, mut refusal) = (connect(), connect(), String::new());
    excess.read_to_string(&mut refusal).unwrap();
    assert!(refusal.starts_with("HTTP/1.1 503"), "{refusal}");
    idle.set_read_timeout(Some(PATIENCE)).unwrap();
    idle.read_to_end(&mut Vec::new()).expect("the idle connection is closed");
}
