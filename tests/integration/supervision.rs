//! Servers that are missing, slow, hung, crashing or flooding.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn message(response: &Value) -> &str {
    response["error"]["message"].as_str().unwrap_or_else(|| panic!("no error: {response}"))
}

#[test]
fn a_server_that_cannot_start_fails_alone() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let config = server.entry("good")
        + "[servers.missing]\ncommand = 'no-such-program'\n[servers.unset]\ncommand = '${NOT_SET}'";
    let proxy = home.proxy(&config, &["--metrics", "0"]).greeted();
    assert_eq!(proxy.tool_names(), ["good__echo"]);
    assert!(
        message(&proxy.call("missing__t", json!({})))
            .contains(r#"server "missing": cannot run "no-such-program""#)
    );
    assert!(message(&proxy.call("unset__t", json!({}))).contains("NOT_SET is not set"));
    let metrics = proxy.metrics();
    assert!(
        metrics.contains("ctxtax_server_up{server=\"good\"} 1")
            && metrics.contains("ctxtax_server_up{server=\"missing\"} 0"),
        "{metrics}"
    );
}

#[test]
fn a_crash_fails_the_pending_call_once_and_the_server_comes_back_as_it_was() {
    let (home, server) = (Home::new(), Server::legacy(&["t", "echo"]));
    let proxy = home.proxy(&server.entry("fragile"), &[]).greeted();
    proxy.host.start("resources/subscribe", json!({"uri": "a:b"}));
    server.peer().answer(&server.peer().expect("resources/subscribe"), json!({}));
    let id = proxy.host.start("tools/call", json!({"name": "t"}));
    server.peer().expect("tools/call");
    server.peer().hang_up();
    assert!(message(&proxy.host.response(&id)).contains(r#"server "fragile": it exited"#));
    assert_eq!(proxy.call("echo", json!({"text": "back"}))["result"], text_result("back"));
    server.process(1).expect("resources/subscribe");
    assert!(!server.process(1).untaken().concat().contains("tools/call"));
}

#[test]
fn a_hung_server_times_out_and_is_replaced() {
    let (home, server) = (Home::new(), Server::new(Offer::legacy(&["t"]).manual(&["ping"])));
    let proxy = home.proxy(&(server.entry("hung") + "call_timeout = '200ms'"), &[]).greeted();
    assert!(
        message(&proxy.call("t", json!({}))).contains(r#"server "hung": no answer within 200ms"#)
    );
    server.peer().expect("notifications/cancelled");
    server.process(1).expect("notifications/initialized");
}

#[test]
fn a_flooding_server_does_not_starve_another() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let floods =
        "[servers.out]\ncommand = 'yes'\n[servers.err]\ncommand = 'sh'\nargs = ['-c', 'yes >&2']\n";
    let mut proxy = home
        .proxy(&format!("limits.start_wait = '300ms'\n{floods}{}", server.entry("good")), &[])
        .greeted();
    assert_eq!(proxy.call("good__echo", json!({"text": "heard"}))["result"], text_result("heard"));
    proxy.finish();
}

#[test]
fn a_straggler_joins_by_a_list_change() {
    let (home, quick, slow) = (
        Home::new(),
        Server::legacy(&["t"]),
        Server::new(Offer::legacy(&["t"]).manual(&["initialize"])),
    );
    let proxy = home
        .proxy(
            &format!("limits.start_wait = '200ms'\n{}{}", quick.entry("a"), slow.entry("b")),
            &[],
        )
        .greeted();
    eventually("the quick server", || (proxy.tool_names() == ["a__t"]).then_some(()));
    slow.peer().answer(
        &slow.peer().expect("initialize"),
        json!({"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}),
    );
    proxy.host.expect("notifications/tools/list_changed");
    eventually("the straggler", || (proxy.tool_names() == ["a__t", "b__t"]).then_some(()));
}

#[test]
fn a_later_start_lists_from_the_cache_and_refreshes_behind() {
    let (home, server) = (Home::new(), Server::legacy(&["old"]));
    let mut first = home.proxy(&server.entry("s"), &[]).greeted();
    first.tool_names();
    first.finish();

    *server.offer.lock() = Offer::legacy(&["new"]).manual(&["initialize"]);
    let second = home.proxy(&server.entry("s"), &[]).greeted();
    assert_eq!(second.tool_names(), ["old"]);
    let peer = server.process(1);
    peer.answer(
        &peer.expect("initialize"),
        json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}),
    );
    second.host.expect("notifications/tools/list_changed");
    assert_eq!(second.tool_names(), ["new"]);

    let other_credentials =
        format!("limits.start_wait = '100ms'\n{}env.TOKEN = 'another'", server.entry("s"));
    assert_eq!(home.proxy(&other_credentials, &[]).greeted().tool_names(), [""; 0]);
}

#[test]
fn no_descendant_outlives_the_proxy() {
    let is_alive = |pid: &str| {
        let state = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
        state.trim_ascii().first().is_some_and(|state| *state != b'Z')
    };
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let (home, server) = (Home::new(), Server::legacy(&["t"]));
        let script =
            format!("(trap '' TERM; exec sleep 300) & echo $! > grandchild; {}", server.script());
        let mut proxy = home.start(&["proxy", "--listen", "0", "--", "bash", "-c", &script]);
        for _ in 0..100 {
            assert_eq!(crate::http_hosts::stateless(&proxy, "tools/list", json!({})).status(), 200);
        }
        let grandchild = std::fs::read_to_string(home.path("grandchild")).unwrap();
        assert!(server.starts() == 1 && is_alive(grandchild.trim()));
        proxy.signal(signal);
        proxy.wait();
        eventually("the grandchild to die", || (!is_alive(grandchild.trim())).then_some(()));
    }
}

#[test]
fn requests_beyond_the_limit_are_refused_at_once() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    let proxy = home
        .proxy(&format!("limits.max_calls_in_flight = 2\n{}", server.entry("s")), &[])
        .greeted();
    for _ in 0..2 {
        proxy.host.start("tools/call", json!({"name": "t"}));
        server.peer().expect("tools/call");
    }
    assert!(message(&proxy.call("t", json!({}))).contains("limits.max_calls_in_flight"));
}

#[test]
fn a_host_that_does_not_read_holds_the_server_back_and_loses_nothing() {
    const CALLS: usize = 80;
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    let proxy =
        home.proxy(&format!("limits.meter_queue = 1\n{}", server.entry("s")), &[]).greeted();
    let start = |_| {
        proxy.host.start("tools/call", json!({"name": "t"}));
        server.peer().expect("tools/call")
    };
    let (calls, peer): (Vec<_>, _) = ((0..CALLS).map(start).collect(), server.peer());
    let not_reading = proxy.host.reading.lock();
    let (sent, progress) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let text = "x".repeat(1 << 20);
        for call in calls {
            peer.send_line(format!(
                r#"{{"jsonrpc":"2.0","id":{},"result":{{"text":"{text}"}}}}"#,
                call["id"]
            ));
            sent.send(()).ok();
        }
    });
    let accepted =
        std::iter::from_fn(|| progress.recv_timeout(std::time::Duration::from_secs(1)).ok())
            .count();
    assert!(accepted < CALLS, "the proxy buffered all {accepted} results");
    drop(not_reading);
    for _ in 0..CALLS {
        assert!(proxy.host.take_line("a result", |_| true).len() > 1 << 20);
    }
}

#[test]
fn a_failed_list_is_tried_again_and_announced() {
    let (home, good, flaky) = (
        Home::new(),
        Server::legacy(&["t"]),
        Server::new(Offer::legacy(&["t"]).manual(&["tools/list"])),
    );
    let proxy = home
        .proxy(
            &format!("limits.start_wait = '200ms'\n{}{}", good.entry("a"), flaky.entry("b")),
            &[],
        )
        .greeted();
    eventually("the good server", || (proxy.tool_names() == ["a__t"]).then_some(()));
    let list = flaky.peer().expect("tools/list");
    flaky.offer.lock().manual.clear();
    flaky.peer().refuse(&list, json!({"code": -32603, "message": "not yet"}));
    proxy.host.expect("notifications/tools/list_changed");
    eventually("both lists", || (proxy.tool_names() == ["a__t", "b__t"]).then_some(()));
}
