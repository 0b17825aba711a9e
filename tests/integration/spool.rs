//! Counts outlive a ledger that is stalled, locked or being pruned, and take little room.

use std::net::TcpListener;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::claude_log::{lines, reply};
use crate::support::*;

fn number(database: &Connection, sql: &str) -> i64 {
    database.query_row(sql, [], |row| row.get(0)).unwrap_or(0)
}

fn spooled_calls(home: &Home) -> i64 {
    let files = home.path(".local/share/ctxtax/spool").read_dir().into_iter().flatten().flatten();
    let spools = files.map(|it| it.path()).filter(|it| it.extension() == Some("sqlite".as_ref()));
    spools.map(|it| number(&Connection::open(it).unwrap(), "SELECT count(*) FROM calls")).sum()
}

fn report(home: &Home) -> Value {
    home.json(&["report", "--ledger", "ledger"])
}

fn call(proxy: &Proxy, times: usize) {
    (0..times).for_each(|_| assert_eq!(text_of(&proxy.call("echo", json!({"text": "hi"}))), "hi"));
}

/// Until the connection is dropped.
fn locked_ledger(home: &Home, server: &Server) -> Connection {
    home.proxy(&server.entry("s"), &["--ledger", "ledger"]).greeted().finish();
    report(home);
    let lock = Connection::open(home.path("ledger")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    lock
}

#[test]
fn a_database_that_never_answers_loses_no_call_and_delays_one_result_at_most() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://nobody@{}/stalled", silent.local_addr().unwrap());
    let flags = ["--ledger", &url, "--filter", "--result-budget", "100"];
    let mut proxy = home.proxy(&server.entry("s"), &flags).greeted();
    call(&proxy, 100);
    // Each would otherwise wait for three seconds, and the last would outlast the test's patience.
    let large = json!({"name": "echo", "arguments": {"text": "word ".repeat(500)}});
    let started: Vec<_> = (0..100).map(|_| proxy.host.start("tools/call", large.clone())).collect();
    started.iter().rev().for_each(|id| assert_eq!(text_of(&proxy.host.response(id)).len(), 2500));
    proxy.finish();
    assert_eq!(spooled_calls(&home), 200);
}

#[test]
fn a_proxy_that_is_killed_while_the_ledger_is_locked_leaves_its_calls_to_the_next_report() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let lock = locked_ledger(&home, &server);
    let mut proxy = home.proxy(&server.entry("s"), &["--ledger", "ledger"]).greeted();
    call(&proxy, 6000);
    eventually("the spool", || (spooled_calls(&home) == 6000).then_some(()));
    proxy.logged("locked");
    proxy.signal(libc::SIGKILL);
    proxy.wait();
    assert!(home.run(&["report", "--ledger", "ledger"]).stderr.contains("are left out"));
    assert!(!proxy.logged("locked").contains("written again"));
    drop(lock);
    let report = home.json(&["report", "--ledger", ".local/../ledger"]);
    assert_eq!((&report["by_server"][0]["calls"], spooled_calls(&home)), (&json!(6000), 0));
}

#[test]
fn what_a_full_spool_cannot_take_is_told_in_the_log_by_doctor_and_in_reports() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let lock = locked_ledger(&home, &server);
    let config = format!("[limits]\nspool = '250KiB'\n{}", server.entry("s"));
    let mut proxy = home.proxy(&config, &["--ledger", "ledger"]).greeted();
    call(&proxy, 10);
    eventually("the spool", || (spooled_calls(&home) == 10).then_some(()));
    for _ in 0..10 {
        call(&proxy, 300);
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    proxy.logged("the spool is full; raise limits.spool");
    proxy.finish();
    drop(lock);
    let (report, log) = (report(&home), proxy.log());
    let [booked, lost] =
        [&report["by_server"][0]["calls"], &report["lost_events"]].map(|it| it.as_u64().unwrap());
    // The end of the connection is an event too.
    assert_eq!(booked + lost, 3010 + 1);
    assert!(log.contains("events so far"), "{log}");
    assert!(home.run(&["report", "--ledger", "ledger"]).stdout.contains("Lost while the ledger"));
    assert!(home.run(&["doctor", "--ledger", "ledger"]).stdout.contains("has lost"));
}

#[test]
fn calls_that_are_made_during_a_prune_are_all_booked() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let mut proxy = home.proxy(&server.entry("s"), &["--ledger", "ledger"]).greeted();
    call(&proxy, 1);
    proxy.finish();
    report(&home);
    let old = "WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 49999)
        INSERT INTO calls (writer, sequence, source, target, conversation, started, ended, arguments, raw, delivered, failed, estimated, overhead, doubled)
        SELECT 1, n, source, target, n / 10, n * 1000, n * 1000 + 1, 1, 1, 1, 0, 0, 0, 0 FROM numbers, calls";
    let ledger = Connection::open(home.path("ledger")).unwrap();
    ledger.execute_batch(old).unwrap();
    let mut made = 0;
    std::thread::scope(|scope| {
        let pruning = scope
            .spawn(|| home.json(&["ledger", "prune", "--older-than", "1d", "--ledger", "ledger"]));
        while !pruning.is_finished() {
            let mut proxy =
                home.start(&["proxy", "--config", "ctxtax.toml", "--ledger", "ledger"]).greeted();
            call(&proxy, 20);
            proxy.finish();
            made += 20;
        }
        assert_eq!(pruning.join().unwrap()["events"], 50_000);
    });
    assert_eq!(report(&home)["by_server"][0]["calls"], 50_001 + made);
    assert_eq!(number(&ledger, "SELECT count(*) FROM calls"), 1 + made);
}

fn bytes_in(ledger: &std::path::Path) -> i64 {
    number(
        &Connection::open(ledger).unwrap(),
        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    )
}

fn tool_names() -> Vec<String> {
    (0..549).map(|number| format!("tool_{number}")).collect()
}

/// The 15 that a conversation uses.
fn used_in(conversation: usize) -> impl Iterator<Item = String> {
    (0..15).map(move |place| format!("tool_{}", (conversation * 31 + place * 7) % 549))
}

#[test]
fn with_549_tools_that_the_host_defers_a_call_takes_under_1000_bytes() {
    let tools = tool_names().iter().map(|name| tool(name)).collect();
    let (home, server) =
        (Home::new(), Server::new(Offer { tools, names_what_it_ran: true, ..Offer::legacy(&[]) }));
    let flags = ["--ledger", "ledger", "--host", "claude-code", "--listen", "0"];
    let mut proxy = home.proxy(&server.entry("s"), &flags);
    let url = format!("{}/mcp", proxy.origin());
    let post = |session: &str, method: &str, params: Value| {
        let headers = [
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
            ("mcp-session-id", session),
        ];
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        http("POST", &url, &headers[..2 + usize::from(!session.is_empty())], &request.to_string())
    };
    // The first few fill the pages that each table and index starts with.
    let sizes = [0..8, 8..14, 14..68].map(|conversations| {
        for conversation in conversations.clone() {
            let session =
                post("", "initialize", greeting("2025-11-25", json!({}))).header("mcp-session-id");
            used_in(conversation).for_each(|name| {
                assert!(post(&session, "tools/call", json!({"name": name})).text().contains(&name))
            });
            http("DELETE", &url, &[("mcp-session-id", &session)], "");
        }
        eventually("the ledger", || {
            (report(&home)["by_server"][0]["calls"] == 15 * conversations.end).then_some(())
        });
        bytes_in(&home.path("ledger"))
    });
    proxy.stop();
    let (few, tenfold) = (sizes[1] - sizes[0], sizes[2] - sizes[0]);
    assert!(tenfold / 900 < 1000 && tenfold < 15 * few, "{sizes:?}");
}

#[test]
fn an_imported_turn_that_loads_a_tool_does_not_store_all_the_others_again() {
    let home = Home::new();
    let full = |name: &str| format!("mcp__s__{name}");
    let names: Vec<_> = tool_names().iter().map(|name| full(name)).collect();
    let listing = json!({"type": "deferred_tools_delta", "addedNames": names});
    let mut rows = vec![json!({"type": "attachment", "sessionId": "c1", "attachment": listing})];
    let mut loaded = Vec::new();
    for (name, turn) in used_in(0).zip(1..) {
        loaded.push(json!({"name": full(&name), "description": "Does it.", "input_schema": {"type": "object"}}));
        rows.extend(claude_log::request(&loaded).map(|mut row| {
            row["shapeHash"] = json!(name);
            row
        }));
        rows.push(reply(turn, Some(&full(&name))));
    }
    home.write(claude_log::LOG, lines(&rows));
    home.json(&["import", "--ledger", "ledger"]);
    let ledger = Connection::open(home.path("ledger")).unwrap();
    assert_eq!(number(&ledger, "SELECT count(*) FROM surface_tools"), 549 + (1..15).sum::<i64>());
    let report = report(&home);
    let turns = report["conversations"][0]["turns"].as_array().unwrap();
    let of_turns: u64 = turns.iter().map(|turn| turn["definitions"].as_u64().unwrap()).sum();
    assert_eq!(
        (&report["tools"]["total"], &report["by_server"][0]["definitions"]),
        (&json!(549), &json!(of_turns))
    );
}
