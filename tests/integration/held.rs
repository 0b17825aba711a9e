//! Results over the budget: previews, queries, and the store behind them.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

const STORE: &str = ".local/share/ctxtax/held.sqlite";

fn rows(count: u64) -> String {
    Value::from_iter((1..=count).map(|id| json!({"id": id, "note": format!("confidential {id}")})))
        .to_string()
}

fn filtering(home: &Home, server: &Server, settings: &str) -> Proxy {
    let flags = ["--filter", "--result-budget", "2000"];
    home.proxy(&(settings.to_owned() + &server.entry("s")), &flags).greeted()
}

fn held(proxy: &Proxy, text: &str) -> String {
    handle_of(&proxy.call("echo", json!({"text": text}))).to_owned()
}

#[test]
fn only_a_result_over_the_budget_is_held() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = filtering(&home, &server, "");
    assert_eq!(proxy.tool_names(), ["query_result", "echo"]);
    let at_the_budget = " word".repeat(2000);
    assert_eq!(
        proxy.call("echo", json!({"text": at_the_budget}))["result"],
        text_result(&at_the_budget)
    );
    assert!(!home.path(STORE).exists());
    let over = proxy.call("echo", json!({"text": " word".repeat(2001)}));
    assert!(
        text_of(&over).contains("2,001 tokens") && text_of(&over).contains(handle_of(&over)),
        "{over}"
    );
}

#[test]
fn every_format_is_previewed_and_queried() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = filtering(&home, &server, "");
    let lines = |line: fn(u64) -> String| (1..=900).map(line).collect::<String>();
    for (text, shape) in [
        (rows(900), "JSON: [900× {id: number, note: string}]"),
        (
            lines(|id| format!("{{\"id\":{id}}}\r\n")),
            "JSON Lines, read as one array: [900× {id: number}]",
        ),
        (
            "\u{feff}id,the note\r\n".to_owned()
                + &lines(|id| format!("{id},\"a,\n\"\"b\"\"\"\r\n")),
            "CSV, read as an array of 900 row objects",
        ),
        (
            "id\tข้อความ\n".to_owned() + &lines(|id| format!("{id}\t静夜思\n")),
            "{id: number, \"ข้อความ\": \"静夜思\"}",
        ),
    ] {
        let preview = proxy.call("echo", json!({"text": text}));
        assert!(text_of(&preview).contains(shape), "{}", text_of(&preview));
        for (language, code) in [
            ("jq", "map(.id | tonumber) | add"),
            ("js", "data.reduce((sum, row) => sum + Number(row.id), 0)"),
        ] {
            assert_eq!(text_of(&proxy.query(handle_of(&preview), language, code)), "405450");
        }
    }
}

#[test]
fn a_preview_stays_within_a_thousand_tokens_whatever_the_data() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = filtering(&home, &server, "");
    let keyed = |count, key: fn(u64) -> String| {
        Value::from_iter((0..count).map(|n| (key(n), json!({"a": n})))).to_string()
    };
    for text in [
        keyed(5000, |n| format!("user-{n}")),
        keyed(150, |n| format!("{n}{}", "𠀀".repeat(300))),
        "[".repeat(50_000) + &"]".repeat(50_000),
        "𠀀".repeat(20_000),
        format!(
            "{}\n{}\n",
            (0..3000).map(|n| format!("column {n},")).collect::<String>(),
            "1,".repeat(3000)
        ),
    ] {
        let preview = proxy.call("echo", json!({"text": text}));
        assert!(
            tokens(text_of(&preview)) <= 1000 && text_of(&preview).contains(handle_of(&preview)),
            "{preview}"
        );
    }
}

#[test]
fn structured_content_and_its_schema_go_but_images_errors_and_apps_stay() {
    let typed = |name, meta| json!({"name": name, "inputSchema": {}, "outputSchema": {"type": "object"}, "_meta": meta});
    let tools = vec![
        typed("t", json!({})),
        typed("app", json!({"ui": {"resourceUri": "ui://a"}})),
        typed("whole", json!({})),
    ];
    let (home, server) = (Home::new(), Server::new(Offer { tools, ..Offer::legacy(&[]) }));
    let proxy =
        home.proxy(&(server.entry("s") + "tools.whole.hold = false"), &["--filter"]).greeted();
    let listed = proxy.host.result("tools/list", json!({}))["tools"].take();
    assert_eq!(
        [1, 2, 3].map(|index| listed[index].get("outputSchema").is_some()),
        [false, true, true]
    );

    let image = json!({"type": "image", "data": "AA==", "mimeType": "image/png"});
    let embedded = json!({"type": "resource", "resource": {"uri": "a:b", "text": rows(900)}});
    let result = json!({"content": [image, embedded], "structuredContent": {"count": 900}, "_meta": {"k": 1}});
    let cut = proxy.answered(&server, "t", json!({}), result.clone());
    assert_eq!(
        cut["result"],
        json!({"content": [cut["result"]["content"][0], image], "_meta": {"k": 1, "ctxtax/handle": handle_of(&cut)}})
    );
    assert_eq!(text_of(&proxy.query(handle_of(&cut), "jq", "length + $structured.count")), "1800");
    for exempt in ["app", "whole"] {
        assert_eq!(proxy.answered(&server, exempt, json!({}), result.clone())["result"], result);
    }
    let error = json!({"content": [embedded], "isError": true});
    assert_eq!(proxy.answered(&server, "t", json!({}), error.clone())["result"], error);

    let structured = json!({"rows": serde_json::from_str::<Value>(&rows(900)).unwrap()});
    let alone = proxy.answered(
        &server,
        "t",
        json!({}),
        json!({"content": [], "structuredContent": structured}),
    );
    assert_eq!(text_of(&proxy.query(handle_of(&alone), "js", "data.rows.length")), "900");
    let summed_up =
        json!({"content": [{"type": "text", "text": "900 rows"}], "structuredContent": structured});
    let beside = proxy.answered(&server, "t", json!({}), summed_up);
    assert_eq!((text_of(&beside), beside["result"].get("structuredContent")), ("900 rows", None));
    assert_eq!(text_of(&proxy.query(handle_of(&beside), "js", "structured.rows.length")), "900");
}

#[test]
fn a_handle_survives_a_restart_but_is_its_callers_alone() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let mut first = filtering(&home, &server, "");
    let handle = held(&first, &rows(900));
    first.finish();
    assert_eq!(text_of(&filtering(&home, &server, "").query(&handle, "jq", "length")), "900");

    let other = home.proxy(&server.entry("s"), &["--filter"]);
    let mut greeting = greeting("2025-11-25", json!({}));
    greeting["clientInfo"]["name"] = json!("another-host");
    other.host.result("initialize", greeting);
    assert!(error_of(&other.query(&handle, "jq", "length")).contains("No result is held for you"));

    assert!(
        home.has_postgres()
            || home.path(STORE).metadata().unwrap().permissions().mode() & 0o077 == 0
    );
    let ledger = home.ledger_bytes();
    for shown in
        [String::from_utf8_lossy(&ledger).into_owned(), home.run(&["report", "--json"]).stdout]
    {
        assert!(!shown.contains("confidential") && !shown.contains(&handle));
    }
}

#[test]
fn results_expire_by_age_and_by_total_size() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = filtering(&home, &server, "results.max_size = '100KB'\n");
    let handles = [(); 3].map(|()| held(&proxy, &rows(1000)));
    assert!(error_of(&proxy.query(&handles[0], "jq", "length")).contains("expired"));
    assert_eq!(text_of(&proxy.query(&handles[1], "jq", "length")), "1000");
    assert_eq!(text_of(&proxy.call("echo", json!({"text": rows(4000)}))), rows(4000));
    proxy.logged("raise results.max_size");

    let proxy = filtering(&home, &server, "results.keep_for = '50ms'\n");
    let handle = held(&proxy, &rows(900));
    eventually("the result to expire", || {
        text_of(&proxy.query(&handle, "jq", "1")).contains("kept for 50ms").then_some(())
    });
}

#[test]
fn any_command_removes_what_has_expired_since_the_last_proxy_ended() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let file = home.path(".local/share/ctxtax/held.sqlite");
    let mut proxy = filtering(&home, &server, &format!("results.store = {file:?}\n"));
    held(&proxy, &"confidential words ".repeat(5000));
    proxy.finish();
    rusqlite::Connection::open(&file).unwrap().execute("UPDATE held SET expires = 1", []).unwrap();
    let is_there =
        || String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("confidential");
    assert!(is_there());
    home.run(&["report"]);
    assert!(!is_there());
}

#[test]
fn a_result_that_cannot_be_stored_is_delivered_whole() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    home.write("held", "not a database, but someone's notes, long enough to have a header");
    let proxy = home
        .proxy(&server.entry("s"), &["--filter", "--mode", "search", "--held", "held"])
        .greeted();
    for filter in [json!(null), json!("length")] {
        let call = json!({"name": "echo", "arguments": {"text": rows(900)}, "jq": filter});
        assert_eq!(proxy.call("call_tool", call)["result"], text_result(&rows(900)));
    }
    proxy.logged("cannot be held in");
}

#[test]
fn a_store_of_format_1_opens() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let store = rusqlite::Connection::open(home.path("held.sqlite")).unwrap();
    store.execute_batch(include_str!("fixtures/held-format-1.sql")).unwrap();
    let proxy = filtering(&home, &server, "results.store = 'held.sqlite'\n");
    assert_eq!(text_of(&proxy.query("r_1", "jq", "add")), "6");
}

#[test]
fn a_servers_own_query_result_stays_callable() {
    let (home, server) = (
        Home::new(),
        Server::new(Offer { names_what_it_ran: true, ..Offer::legacy(&["query_result"]) }),
    );
    let proxy = filtering(&home, &server, "");
    assert_eq!(proxy.tool_names(), ["query_result", "s__query_result"]);
    assert_eq!(text_of(&proxy.call("s__query_result", json!({}))), "query_result");
}

#[test]
fn a_preview_names_embedded_resources_and_the_way_to_json_inside_text() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    let content = json!([{"type": "text", "text": "Found:"}, {"type": "resource", "resource": {"uri": "file:///rows", "text": rows(900)}}]);
    let proxy = filtering(&home, &server, "");
    let preview = proxy.answered(&server, "t", json!({}), json!({"content": content}));
    let shown = text_of(&preview);
    assert!(
        shown.contains("JSON, inside \"Found: …\": [900×")
            && shown.contains("From line 2: file:///rows"),
        "{shown}"
    );
    assert_eq!(text_of(&proxy.query(handle_of(&preview), "jq", "length")), "900");
}

#[test]
fn a_preview_shows_what_decides_the_next_step() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = filtering(&home, &server, "");
    let lines = |count, line: &dyn Fn(u64) -> String| (1..=count).map(line).collect::<String>();
    let log = |failure: &str| {
        lines(3000, &|n| {
            if n == 1501 { format!("{failure}\n") } else { format!("test_error_{n} ... ok\n") }
        })
    };
    let file = |n| {
        format!(
            "diff --git a/src/f{n}.rs b/src/f{n}.rs\n--- a/src/f{n}.rs\n+++ b/src/f{n}.rs\n@@ -1 +1 @@\n-old\n{}",
            "+fn error() {}\n".repeat(200)
        )
    };
    for (text, expected) in [
        (
            log("test_pay ... FAILED") + "0 errors\nSUCCESS",
            vec!["1501: test_pay ... FAILED\nFirst and last"],
        ),
        (log("cannot connect: connection refused"), vec!["1501: cannot connect"]),
        (
            lines(3000, &|n| {
                if n == 2900 { "FATAL out of disk\n".into() } else { format!("ERROR retry {n}\n") }
            }),
            vec!["1: ERROR retry 1 (and 2998 like it)", "2900: FATAL"],
        ),
        (
            lines(50, &file),
            vec!["A diff of 50 files", "1: src/f1.rs +200 -1", "src/f50.rs +200 -1"],
        ),
        (lines(400, &file), vec!["A diff of 400 files", "src/f99.rs", "more"]),
        (
            lines(40, &|n| {
                format!("pub fn step_{n}(a: u8) {{\n{}}}\n", "    let error = 1;\n".repeat(20))
            }),
            vec!["Outline", "859: pub fn step_40(a: u8)"],
        ),
        (
            "id,ms,state\n".to_owned()
                + &lines(5000, &|n| {
                    format!(
                        "{n},{},{}\n",
                        if n <= 1130 { "" } else { "5" },
                        ["up", "down"][n as usize % 2]
                    )
                }),
            vec![r#"{id: number, ms: number (1,130 blank), state: "down"|"up"}"#],
        ),
    ] {
        let preview = proxy.call("echo", json!({"text": text}));
        let shown = text_of(&preview);
        assert!(tokens(shown) <= 1000 && expected.iter().all(|it| shown.contains(it)), "{shown}");
    }
}
