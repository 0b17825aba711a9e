//! No route hides that a server sent one page, or cut its answer.

use serde_json::{Value, json};

use crate::support::*;

fn page(field: &str) -> String {
    format!(r#"{{"rows": {}, {field}}}"#, json!(vec![499; 10]))
}

#[test]
fn every_route_quotes_the_servers_field() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let both = format!("filter = true\n{}{}mode = 'code'", server.entry("s"), server.entry("c"));
    let lean = home.proxy(&both, &["--mode", "deferred", "--result-budget", "20"]).greeted();
    let other_home = Home::new();
    let standing =
        other_home.proxy(&(server.entry("s") + "tools.echo.jq = '.rows | add'"), &[]).greeted();
    for field in [r#""next_range": "A11:A20""#, r#""truncated": true"#] {
        let arguments = json!({"text": page(field)});
        let call = |wish: &str, code: &str| {
            lean.call("call_tool", json!({"name": "s__echo", "arguments": arguments, wish: code}))
        };
        let script = |value: &str| {
            let code = format!("const page = await tools.c.echo({arguments}); return {value}");
            lean.call("run_code", json!({"code": code}))
        };
        let held = lean.call("s__echo", arguments.clone());
        let sums = [
            call("jq", ".rows | add"),
            call("js", "data.rows.reduce((a, b) => a + b)"),
            lean.query(handle_of(&held), "jq", ".rows | add"),
            standing.call("echo", arguments.clone()),
            script("page.rows.reduce((a, b) => a + b)"),
        ];
        assert!(sums.iter().all(|sum| text_of(sum) == "4990"), "{sums:?}");
        for answer in sums.into_iter().chain([call("grep", "500"), held]) {
            assert!(notes_of(&answer).contains(field), "{answer}");
        }
    }
}

#[test]
fn a_field_of_the_structured_content_counts_too() {
    let (home, server) = (Home::new(), Server::legacy(&["rows"]));
    let proxy = home.proxy(&server.entry("s"), &["--mode", "deferred", "--filter"]).greeted();
    let mut result = text_result("[1, 2]");
    result["structuredContent"] = json!({"rows": [1, 2], "hasMore": true});
    let sum = proxy.answered(&server, "call_tool", json!({"name": "rows", "jq": "add"}), result);
    assert!(notes_of(&sum).contains(r#""hasMore": true"#), "{sum}");
}

#[test]
fn a_script_is_told_only_of_pages_that_it_did_not_go_on_from() {
    let (home, server) = (Home::new(), Server::legacy(&["list"]));
    let proxy = home.proxy(&server.entry("s"), &["--mode", "code"]).greeted();
    let (more, last) = (r#""has_more": true"#, r#""has_more": false"#);
    for (first, second, fields, is_told) in [
        (json!({}), json!({"from": "c1"}), [r#""next_cursor": "c1""#, last], false),
        (json!({"page": 1}), json!({"page": 2}), [more, last], false),
        (json!({"page": 1}), json!({"page": 2}), [more, more], true),
        (json!({"table": "a"}), json!({"table": "b"}), [more, last], true),
    ] {
        let code = format!("await tools.s.list({first}); await tools.s.list({second}); return 1");
        let id = proxy
            .host
            .start("tools/call", json!({"name": "run_code", "arguments": {"code": code}}));
        for field in fields {
            server.peer().answer(&server.peer().expect("tools/call"), text_result(&page(field)));
        }
        let answer = proxy.host.response(&id);
        assert_eq!(notes_of(&answer).contains("Not everything"), is_told, "{code}: {answer}");
    }
}

#[test]
fn a_host_that_joins_blocks_shows_the_answer_apart_from_its_notes() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = home.proxy(&server.entry("s"), &["--mode", "deferred", "--filter"]).greeted();
    let found = proxy.filtered("Mug: $9", "grep", "Mug");
    let blocks = found["result"]["content"].as_array().unwrap();
    let joined = String::from_iter(blocks.iter().map(|it| &it["text"]).filter_map(Value::as_str));
    assert!(joined.starts_with("1:Mug: $9\n1 of"), "{joined}");
}
