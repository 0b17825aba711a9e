//! `import`: logs that grow, repeat themselves, are damaged or old, and that the proxy or the tap saw too.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::claude_log::{LOG, lines, request, result, time};
use crate::support::*;

const TOOL: Option<&str> = Some("mcp__db__ask");

/// This model's tokens are ours, so the figures are exact.
fn reply(number: u64, tool: Option<&str>) -> Value {
    let mut row = claude_log::reply(number, tool);
    row["message"]["model"] = json!("gpt-5");
    row
}

/// One figure of every turn, by conversation.
fn of_turns(home: &Home, pointer: &str) -> Value {
    let report = home.json(&["report"]);
    let turns = |it: &Value| {
        Value::from_iter(
            it["turns"].as_array().unwrap().iter().map(|turn| turn.pointer(pointer).cloned()),
        )
    };
    report["conversations"].as_array().unwrap().iter().map(turns).collect()
}

fn imported(files: &[(&str, &[Value])]) -> Home {
    let home = Home::new();
    files.iter().for_each(|(name, rows)| home.write(name, lines(rows)));
    assert_eq!(home.json(&["import"])["problems"], json!([]));
    home
}

#[test]
fn a_log_that_is_imported_while_it_grows_gives_what_the_whole_does() {
    // Only a log of over 1 MiB is taken up in the middle.
    let padding = json!({"type": "progress", "sessionId": "c1", "text": "x".repeat(1 << 20)});
    let mut longer = reply(2, None);
    longer["message"]["usage"]["output_tokens"] = json!(99);
    let rows = [
        reply(1, TOOL),
        result(1, 50),
        reply(2, TOOL),
        longer,
        result(2, 7),
        reply(3, Some("Bash")),
        result(3, 5),
        reply(4, None),
    ];
    let (opening, rest) =
        (lines(&[&[padding][..], &request(&[tool("mcp__db__ask")])].concat()), lines(&rows));
    let whole = Home::new();
    whole.write(LOG, format!("{opening}{rest}"));
    whole.json(&["import"]);

    let growing = Home::new();
    growing.write(LOG, &opening);
    let mut file = std::fs::File::options().append(true).open(growing.path(LOG)).unwrap();
    for piece in rest.as_bytes().chunks(211) {
        file.write_all(piece).unwrap();
        assert_eq!(growing.json(&["import"])["problems"], json!([]));
    }
    assert_eq!(growing.json(&["report"]), whole.json(&["report"]));
    assert_eq!(of_turns(&growing, "/results"), json!([[0, 50, 57, 57]]));
    assert_eq!(of_turns(&growing, "/usage/output"), json!([[10, 99, 10, 10]]));

    // What was read is not read again, and stays when the host deletes it.
    growing.write(
        LOG,
        format!(
            "{}{rest}{}",
            opening.replacen("progress", "\"\"\"\"\"\"\"\"", 1),
            lines(&[reply(5, None)])
        ),
    );
    let summary = growing.json(&["import"]);
    assert_eq!((&summary["new_turns"], &summary["problems"]), (&json!(1), &json!([])));
    assert!(!String::from_utf8_lossy(&growing.ledger_bytes()).contains("secret"));
    std::fs::remove_file(growing.path(LOG)).unwrap();
    assert_eq!(
        (growing.json(&["import"])["files"].clone(), growing.json(&["report"])["turns"].clone()),
        (json!(0), json!(5))
    );
}

#[test]
fn an_import_that_is_killed_goes_on_where_it_stopped() {
    let home = Home::new();
    let rows: Vec<_> =
        (1..=9000).flat_map(|number| [reply(number, TOOL), result(number, 1)]).collect();
    home.write(LOG, lines(&rows));
    let first = home.start(&["import"]);
    eventually("a first piece", || {
        let count = |ledger: rusqlite::Connection| {
            ledger.query_row("SELECT count(*) FROM observed", [], |row| row.get::<_, u32>(0)).ok()
        };
        rusqlite::Connection::open_with_flags(
            home.ledger(),
            rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY,
        )
        .ok()
        .and_then(count)
        .filter(|it| *it > 0)
    });
    drop(first);
    home.json(&["import"]);
    let report = home.json(&["report"]);
    assert_eq!(
        [
            &report["turns"],
            &report["by_tool"][0]["calls"],
            &report["conversations"][0]["turns"][8999]["results"]
        ],
        [9000, 9000, 8999]
    );
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_imported() {
    let (home, good) = (
        Home::new(),
        lines(&[reply(1, TOOL), json!({"type": "new-kind"}), result(1, 3), reply(2, None)]),
    );
    let mut future = reply(7, None);
    future["message"]["usage"] = json!({"tokensIn": 5});
    home.write(LOG, format!("\u{feff}{}\r\n{{\"type\":\"assis", good.replace('\n', "\r\n")));
    home.write(".claude/projects/p/future.jsonl", lines(&[future]));
    let mut renamed = reply(9, None);
    renamed["type"] = json!("answer");
    home.write(".claude/projects/p/renamed.jsonl", lines(&[renamed]));
    home.write(".claude/projects/p/damaged.jsonl", format!("{{oops\n{}", lines(&[reply(8, None)])));
    home.write(".codex/sessions/other.jsonl", "{\"a\": 1}\n");
    home.write(".local/share/opencode/opencode.db", "no database");
    for new_turns in ["3 new turns", "0 new turns"] {
        let Outcome { status, stdout, .. } = home.run(&["import"]);
        assert!(
            status == 0
                && stdout.contains(new_turns)
                && stdout.contains("5 files could not be read in full"),
            "{stdout}"
        );
        for named in [
            "future.jsonl: its replies have no usage",
            "renamed.jsonl: its replies have no usage",
            "damaged.jsonl: 1 line",
            "other.jsonl: it is no log",
            "opencode.db: it is not as",
        ] {
            assert!(stdout.contains(named), "{stdout}");
        }
    }
    assert!(home.run(&["import", "missing"]).stderr.contains("cannot read missing"));
}

#[test]
fn the_hosts_variables_move_their_logs() {
    let home = Home::new();
    home.write("elsewhere/projects/p/c1.jsonl", lines(&[reply(1, None)]));
    assert!(home.run(&["audit"]).stdout.contains(".codex/sessions\n"));
    assert!(!Path::new(&home.ledger()).exists() || home.has_postgres());
    let outcome = Outcome::of(
        home.command(&["import", "--json"]).env("CLAUDE_CONFIG_DIR", home.path("elsewhere")),
    );
    assert_eq!(outcome.json()["new_turns"], 1);
}

#[test]
fn a_copy_counts_until_its_original_comes_and_never_twice() {
    let copy = |number| {
        let mut row = reply(number, None);
        (row["sessionId"], row["requestSessionId"]) = (json!("c2"), json!("c1"));
        row
    };
    let (mut emptied, mut own) = (copy(1), reply(3, None));
    (emptied["message"]["usage"], own["sessionId"]) = (json!({"input_tokens": 0}), json!("c2"));
    let home = imported(&[(".claude/projects/p/c2.jsonl", &[emptied, copy(2), own])]);
    assert_eq!(of_turns(&home, "/usage/input"), json!([[40_000, 60_000]]));
    home.write(LOG, lines(&[reply(1, None), reply(2, None)]));
    home.json(&["import"]);
    assert_eq!(of_turns(&home, "/usage/input"), json!([[20_000, 40_000], [60_000]]));

    home.json(&["ledger", "prune", "--older-than", "1d"]);
    home.write(".claude/projects/p/c3.jsonl", lines(&[reply(1, None)]));
    assert_eq!(
        (
            home.json(&["import"])["turns_before_prune"].clone(),
            home.json(&["report"])["turns"].clone()
        ),
        (json!(1), json!(3))
    );
}

#[test]
fn a_result_costs_until_claude_code_drops_it() {
    let prompt = |parent| json!({"type": "user", "parentUuid": parent, "timestamp": time(0), "message": {"content": "go"}});
    let system =
        |subtype, key: &str, value| json!({"type": "system", "subtype": subtype, key: value});
    let rows = [
        prompt("start"),
        reply(1, TOOL),
        result(1, 100),
        prompt("a1"),
        reply(2, TOOL),
        result(2, 20),
        reply(3, None),
        // The user goes back to the second prompt.
        prompt("a1"),
        reply(4, TOOL),
        result(4, 3),
        reply(5, TOOL),
        result(5, 4000),
        system(
            "microcompact_boundary",
            "microcompactMetadata",
            json!({"compactedToolIds": ["toolu_5"]}),
        ),
        reply(6, None),
        system(
            "compact_boundary",
            "compactMetadata",
            json!({"preservedMessages": {"uuids": ["a4"]}}),
        ),
        reply(7, None),
    ];
    assert_eq!(
        of_turns(&imported(&[(LOG, &rows)]), "/results"),
        json!([[0, 100, 120, 100, 103, 103, 3]])
    );
}

#[test]
fn older_codex_logs_count_each_turn_once_under_the_real_names() {
    let row =
        |kind, payload: Value| json!({"timestamp": time(1), "type": kind, "payload": payload});
    let count = |total: u64| {
        row(
            "event_msg",
            json!({"type": "token_count", "info": {"total_token_usage": {"input_tokens": total, "output_tokens": total / 100}}}),
        )
    };
    let opening = |id| row("session_meta", json!({"id": id, "cwd": "C:\\work\\shop"}));
    let parent = [
        opening("parent"),
        row("turn_context", json!({"model": "gpt-5"})),
        row(
            "response_item",
            json!({"type": "function_call", "name": "mcp__my_db__ask_it", "arguments": "{}", "call_id": "1"}),
        ),
        row(
            "event_msg",
            json!({"type": "mcp_tool_call_end", "call_id": "1", "invocation": {"server": "my-db", "tool": "ask-it"}, "result": {"Err": "no"}}),
        ),
        row(
            "response_item",
            json!({"type": "function_call_output", "call_id": "1", "output": "one two"}),
        ),
        count(1000),
        count(1000),
        count(2500),
    ];
    let fork = [&[opening("fork")][..], &parent, &[count(4500)]].concat();
    let home = Home::new();
    home.write(".codex/sessions/rollout-b.jsonl", lines(&fork));
    let packed = ruzstd::encoding::compress_to_vec(
        lines(&parent).as_bytes(),
        ruzstd::encoding::CompressionLevel::Fastest,
    );
    home.write(".codex/archived_sessions/rollout-a.jsonl.zst", packed);
    assert_eq!(home.json(&["import"])["new_turns"], 3);
    let report = home.json(&["report"]);
    let turns = |id| {
        report["conversations"].as_array().unwrap().iter().find(|it| it["id"] == id).unwrap()["turns"].clone()
    };
    assert_eq!(
        [
            &turns("parent")[1]["usage"]["input"],
            &turns("fork")[0]["usage"]["input"],
            &turns("fork")[0]["results"]
        ],
        [1500, 2000, 2]
    );
    let figures = ["server", "name", "calls", "errors"].map(|key| &report["by_tool"][0][key]);
    assert_eq!(
        (json!(figures), &report["conversations"][0]["project"]),
        (json!(["my-db", "ask-it", 1, 1]), &json!("shop"))
    );
}

#[test]
fn gemini_clis_patches_change_a_result_from_then_on() {
    let answer = |words| json!([{"functionResponse": {"id": "k", "name": "ask", "response": {"output": " word".repeat(words)}}}]);
    let turn = |number: u64| json!({"id": format!("m{number}"), "type": "gemini", "timestamp": time(number), "model": "our-own", "tokens": {"input": 9000, "output": 1, "thoughts": 2}});
    let mut calling = turn(1);
    calling["toolCalls"] = json!([{"id": "k", "name": "ask", "displayName": "ask (my_db MCP Server)", "result": answer(500)}]);
    let header = json!({"sessionId": "g", "projectHash": "h"});
    let patch = json!({"$patch": {"updates": [{"id": "u", "content": answer(20)}]}});
    let rows = [
        header.clone(),
        turn(1),
        calling.clone(),
        turn(2),
        patch,
        turn(3),
        json!({"$rewindTo": "m1"}),
        turn(4),
    ];
    let home = imported(&[(".gemini/tmp/shop/chats/session-1.jsonl", &rows)]);
    assert_eq!(of_turns(&home, "/results"), json!([[0, 500, 20, 0]]));
    assert_eq!(home.json(&["report"])["by_tool"][0]["result_tokens"], 500);

    let (home, mut document) = (Home::new(), header);
    document["messages"] = json!([calling, turn(2)]);
    home.write(".gemini/tmp/shop/chats/session-1.json", format!("{document:#}"));
    home.json(&["import"]);
    assert_eq!(
        (of_turns(&home, "/results"), of_turns(&home, "/usage/output")),
        (json!([[0, 500]]), json!([[3, 3]]))
    );
}

#[test]
fn opencodes_older_files_and_its_forks_are_read() {
    let home = Home::new();
    let write = |path: String, value: Value| {
        home.write(&format!(".local/share/opencode/storage/{path}.json"), value.to_string())
    };
    home.write(
        ".config/opencode/opencode.json",
        json!({"mcp": {"my_db": {"type": "local", "command": ["false"]}}}).to_string(),
    );
    for (session, created, times) in
        [("one", 0, &[1000, 2000, 3000][..]), ("fork", 3500, &[1000, 2000, 3000, 4000])]
    {
        write(
            format!("session/p/{session}"),
            json!({"directory": "/srv/shop", "time": {"created": created}}),
        );
        for time in times {
            let tokens = json!({"input": 5, "output": 1, "reasoning": 1, "cache": {"read": time, "write": 0}});
            write(
                format!("message/{session}/{session}{time}"),
                json!({"role": "assistant", "modelID": "gpt-5", "tokens": tokens, "time": {"created": time}}),
            );
        }
        let state =
            json!({"input": {}, "output": " word".repeat(300), "time": {"compacted": 2500}});
        write(
            format!("part/{session}1000/{session}-call"),
            json!({"type": "tool", "tool": "my_db_ask", "callID": "k", "state": state}),
        );
    }
    assert_eq!(home.json(&["import"])["new_turns"], 4);
    assert_eq!(of_turns(&home, "/results"), json!([[0, 300, 7], [7]]));
    let by_tool = home.json(&["report"])["by_tool"].take();
    assert_eq!(json!([&by_tool[0]["server"], &by_tool[0]["calls"]]), json!(["my_db", 1]));

    // Once the first session is deleted, the fork's copies are the only record of its turns.
    std::fs::remove_file(home.path(".local/share/opencode/storage/session/p/one.json")).unwrap();
    assert_eq!(home.json(&["import", "--ledger", "another"])["new_turns"], 4);
}

/// The tap sees the first two turns, the proxy the call, and the log all three.
#[test]
fn the_proxy_the_tap_and_a_log_give_one_conversation_whichever_comes_first() {
    for has_ids in [true, false] {
        let (mut tap, server) = (Tap::new(), Server::legacy(&["ask"]));
        let mut proxy = tap.home.proxy(&server.entry("db"), &[]).greeted_as("claude-code");
        let (mut rows, mut messages) = (Vec::new(), vec![json!({"role": "user", "content": "go"})]);
        let mut log = |mut row: Value| {
            row["timestamp"] =
                json!(humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string());
            rows.push(row.clone());
            row["message"].take()
        };
        for number in 1..=2 {
            let row = reply(number, TOOL.filter(|_| number == 1));
            let mut answer = row["message"].clone();
            answer["id"] = json!(has_ids.then_some(&answer["id"]));
            let headers = [
                ("user-agent", "claude-cli/2"),
                ("x-claude-code-session-id", if has_ids { "c1" } else { "" }),
            ];
            let request = json!({"model": "m", "tools": [{"name": "mcp__db__ask"}], "messages": messages, "reply": answer.to_string()});
            tap.post("/v1/messages", &headers, &request);
            log(row);
            if number == 1 {
                proxy.answered(&server, "ask", json!({"n": 1}), text_result(" secret"));
                messages.extend([
                    json!({"role": "assistant", "content": answer["content"]}),
                    log(result(1, 1)),
                ]);
            }
        }
        log(reply(3, None));
        tap.home.write(LOG, lines(&rows));
        proxy.finish();
        tap.process.stop();
        tap.home.json(&["import"]);
        let report = tap.home.json(&["report"]);
        let figures =
            ["id", "turn_source", "project", "calls"].map(|key| &report["conversations"][0][key]);
        assert_eq!(
            (json!(figures), &report["turns"]),
            (json!(["c1", "observed", "shop", 1]), &json!(3)),
            "{report}"
        );
        // The log has no definitions, so the last turn takes the proxy's.
        assert_eq!(
            of_turns(&tap.home, "/definitions_from"),
            json!([["request", "request", "catalogue"]])
        );
        tap.home.json(&["ledger", "prune", "--older-than", "0s"]);
        let pruned = tap.home.json(&["report"]);
        assert_eq!(
            [&pruned["turns"], &pruned["cumulative"]],
            [&report["turns"], &report["cumulative"]]
        );
    }
}

#[test]
fn a_sub_agent_of_codexs_sub_agent_belongs_to_the_main_conversation() {
    let home = Home::new();
    for (id, parent) in [("main", None), ("child", Some("main")), ("grandchild", Some("child"))] {
        let source =
            parent.map(|it| json!({"subagent": {"thread_spawn": {"parent_thread_id": it}}}));
        let rows = [
            ("session_meta", json!({"id": id, "source": source})),
            (
                "token_usage_record",
                json!({"response_id": id, "model": "gpt-5", "usage": {"input_tokens": 900}}),
            ),
        ];
        let rows = rows.map(|(kind, payload)| {
            format!(
                "{}\n",
                json!({"type": kind, "timestamp": "2026-06-01T12:00:00Z", "payload": payload})
            )
        });
        home.write(
            &format!(".codex/sessions/rollout-2026-06-01T12-00-00-{id}.jsonl"),
            rows.concat(),
        );
    }
    home.json(&["import"]);
    let report = home.json(&["report"]);
    assert_eq!(
        Vec::from_iter(each(&report["conversations"]).map(|it| &it["id"])),
        ["main", "main/child", "main/grandchild"]
    );
}
