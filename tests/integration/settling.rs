//! One account, whatever the spelling, the order of the evidence, or the project that was measured.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::claude_log::{LOG, lines, reply, request, result, time};
use crate::support::fleet::*;
use crate::support::*;

fn names(list: &Value) -> Vec<&str> {
    let mut all =
        Vec::from_iter(list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()));
    all.sort_unstable();
    all
}

fn imported(home: &Home) -> Value {
    home.json(&["import"]);
    home.json(&["report"])
}

/// Codex lists the tool as `listed`, and logs its calls as `called`. Both are a server and a tool.
fn codex(home: &Home, opening: Value, listed: [&str; 2], called: Option<[&str; 2]>) {
    let (id, namespace) =
        (opening["id"].as_str().unwrap().to_owned(), format!("mcp__{}", listed[0]));
    let tool = json!({"type": "function", "name": listed[1], "description": "Does it. ".repeat(300), "parameters": {}});
    let tools = json!([{"type": "namespace", "name": namespace, "tools": [tool]}]);
    let mut rows = vec![
        ("session_meta", opening),
        ("turn_context", json!({"model": "gpt-5"})),
        ("response_item", json!({"type": "additional_tools", "tools": tools})),
    ];
    for turn in 1..=4 {
        let call = format!("{id}-{turn}");
        let usage = json!({"response_id": call, "usage": {"input_tokens": 9000 * turn, "output_tokens": 9}});
        let Some([server, tool]) = called.filter(|_| turn < 4) else {
            rows.push(("token_usage_record", usage));
            continue;
        };
        rows.extend([
            ("response_item", json!({"type": "function_call", "namespace": namespace, "name": listed[1], "arguments": "{}", "call_id": call})),
            ("token_usage_record", usage),
            ("event_msg", json!({"type": "mcp_tool_call_end", "call_id": call, "invocation": {"server": server, "tool": tool}})),
            ("response_item", json!({"type": "function_call_output", "call_id": call, "output": " word".repeat(3000)})),
        ]);
    }
    let row = |(second, (kind, payload))| json!({"timestamp": time(second), "type": kind, "payload": payload});
    home.write(
        &format!(".codex/sessions/2026/06/01/rollout-{id}.jsonl"),
        lines(&Vec::from_iter((0..).zip(rows).map(row))),
    );
}

#[test]
fn a_tool_has_one_name_and_one_price_however_its_host_spells_it() {
    let spellings = [
        (["mydb", "askit"], ["mydb", "askit"]),
        (["my_db", "ask_it"], ["my-db", "ask-it"]),
        (["codex_apps", "mail___fetch"], ["codex_apps", "mail.fetch"]),
    ];
    let lean_taxes = spellings.map(|(listed, called)| {
        let home = Home::new();
        codex(&home, json!({"id": "idle"}), listed, None);
        codex(&home, json!({"id": "busy"}), listed, Some(called));
        let report = imported(&home);
        assert_eq!(
            [names(&report["by_server"]), names(&report["by_tool"])],
            called.map(|it| vec![it])
        );
        assert_eq!(json!([report["by_tool"][0]["calls"], report["never_called"]]), json!([3, []]));
        let advice = home.json(&["advise"]);
        assert!(!advice["findings"].to_string().contains("never-called"), "{advice}");
        usd(&advice["alternatives"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["mode"] == "deferred" && it["filter"] == true)
            .unwrap()["cumulative"])
    });
    assert!(lean_taxes.iter().all(|it| (it / lean_taxes[0] - 1.0).abs() < 0.02), "{lean_taxes:?}");
}

#[test]
fn totals_that_were_pruned_before_the_first_call_take_the_real_name() {
    let home = Home::new();
    codex(&home, json!({"id": "idle"}), ["my_db", "ask_it"], None);
    home.json(&["import"]);
    home.json(&["ledger", "prune", "--older-than", &time(60)]);
    codex(&home, json!({"id": "busy"}), ["my_db", "ask_it"], Some(["my-db", "ask-it"]));
    let log = ".codex/sessions/2026/06/01/rollout-busy.jsonl";
    home.write(log, home.read(log).replace("2026-06-01", "2026-06-02"));
    let report = imported(&home);
    assert_eq!(
        json!([report["turns"], names(&report["by_server"]), names(&report["by_tool"])]),
        json!([8, ["my-db"], ["ask-it"]])
    );
}

#[test]
fn instructions_belong_to_their_server_and_names_that_are_listed_together_stay_two() {
    let home = Home::new();
    let block = format!("## plugin:kit:docs\n{}", "Ask first. ".repeat(50));
    let instructions = json!({"type": "attachment", "sessionId": "c1", "attachment": {"type": "mcp_instructions_delta", "addedBlocks": [block]}});
    let tools =
        ["mcp__plugin_kit_docs__list", "mcp__a-b__get-it", "mcp__a-b__get_it", "mcp__a_b__put"]
            .map(tool);
    let turns = [instructions, reply(1, Some("mcp__a-b__get-it")), result(1, 9), reply(2, None)];
    home.write(LOG, lines(&[&request(&tools)[..], &turns].concat()));
    let report = imported(&home);
    assert_eq!(names(&report["by_server"]), ["a-b", "a_b", "plugin_kit_docs"]);
    assert!(usd(&row(&report["by_server"], "plugin_kit_docs")["instructions"]) > 200.0);
    assert_eq!(names(&report["never_called"]), ["get_it", "list", "put"]);
}

fn gemini(home: &Home, project: &str) {
    let turn = json!({"id": project, "type": "gemini", "timestamp": time(1), "model": "gemini-2.5-pro", "tokens": {"input": 9000}});
    home.write(
        &format!(".gemini/tmp/{project}/.project_root"),
        home.path(project).display().to_string(),
    );
    home.write(
        &format!(".gemini/tmp/{project}/chats/session-1.jsonl"),
        lines(&[json!({"sessionId": project, "projectHash": "h"}), turn]),
    );
}

fn settings_with(server: &Server, name: &str) -> String {
    let entry: Value = toml::from_str(&server.entry(name)).unwrap();
    json!({"mcpServers": entry["servers"], "security": {"folderTrust": {"enabled": false}}})
        .to_string()
}

#[test]
fn a_projects_own_server_is_charged_to_no_other_project() {
    let (home, server) = (Home::new(), Server::legacy(&["ask"]));
    home.write(".gemini/settings.json", settings_with(&server, "everywhere"));
    home.write("lab/.gemini/settings.json", settings_with(&server, "own"));
    ["shop", "lab"].iter().for_each(|project| gemini(&home, project));
    let measured = Outcome::of(
        home.command(&["measure", "--host", "gemini-cli", "--yes"]).current_dir(home.path("lab")),
    );
    assert_eq!(measured.status, 0, "{}", measured.stderr);
    home.json(&["import"]);
    let servers =
        |project| names(&home.json(&["report", "--conversation", project])["by_server"]).join(" ");
    assert_eq!(["shop", "lab"].map(servers), ["everywhere", "everywhere own"]);
}

#[test]
fn a_guess_moves_no_turn_to_a_new_team_and_books_none_for_a_new_user() {
    for (pusher, config) in
        [("ann", CONFIG.replace(r#"team = "red""#, r#"team = "blue""#)), ("cyd", CONFIG.to_owned())]
    {
        let (mut central, home, server) = (Central::new(""), Home::new(), Server::legacy(&["ask"]));
        gemini(&home, "shop");
        central.take(&home, "ann");
        central.dashboard.stop();
        central.home.write("fleet.toml", config);
        central.dashboard = Central::start(&central.home);
        home.write(".gemini/settings.json", settings_with(&server, "db"));
        home.json(&["import", "--yes"]);
        assert_eq!(central.take(&home, pusher)["turns"], 1);
        let report = central.home.json(&["report"]);
        assert_eq!(
            json!([report["turns"], names(&report["by_team"]), names(&report["by_user"])]),
            json!([1, ["red"], ["ann"]])
        );
    }
}

#[test]
fn a_catalogue_reaches_the_turns_of_an_earlier_team() {
    let home = Home::new();
    gemini(&home, "shop");
    home.json(&["import"]);
    home.write(".config/ctxtax/policy.toml", "team = 'blue'");
    let log = ".gemini/tmp/shop/chats/session-1.jsonl";
    home.write(log, home.read(log) + "\n");
    home.write("db.json", json!({"tools": [tool("ask")]}).to_string());
    home.json(&["import", "--catalog", "db.json"]);
    let report = home.json(&["report"]);
    assert_eq!([names(&report["by_server"]), names(&report["by_team"])], [["db"], ["(none)"]]);
}

#[test]
fn a_dashboard_that_is_upgraded_after_its_laptop_gets_the_corrections() {
    let home = Home::new();
    home.write(LOG, lines(&[reply(1, None)]));
    let requests = std::sync::atomic::AtomicU64::new(0);
    let dashboard = HttpMock::new(move |_| {
        let number = requests.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let mut receipt = json!({"version": 1, "user": "u", "team": "t", "new_events": 0, "before_prune": 0, "id": number});
        if number >= 2 {
            receipt["takes_corrections"] = json!(true);
        }
        HttpReply::json(receipt)
    });
    let sent = [(); 4].map(|()| {
        push(&home, "ann", &[&dashboard.origin, "--import", "--json"]).json()["turns"].take()
    });
    assert_eq!(sent, [1, 0, 1, 0]);
}

fn with_input(mut turn: Value, input: u64) -> Value {
    turn["message"]["usage"]["input_tokens"] = json!(input);
    turn
}

fn inputs(report: &Value) -> Value {
    let turns = |it: &Value| {
        Value::from_iter(
            it["turns"].as_array().unwrap().iter().map(|turn| turn["usage"]["input"].clone()),
        )
    };
    report["conversations"].as_array().unwrap().iter().map(turns).collect()
}

#[test]
fn reading_a_log_again_corrects_its_turns_here_and_at_the_dashboard() {
    let (central, home) = (Central::new(""), Home::new());
    for input in [1000, 900_000, 50] {
        home.write(LOG, lines(&[with_input(reply(1, None), input)]));
        central.take(&home, "ann");
        assert_eq!(
            [&home, &central.home].map(|it| inputs(&it.json(&["report"]))),
            [json!([[input]]), json!([[input]])]
        );
    }
}

#[test]
fn a_later_reader_replaces_what_an_earlier_one_booked() {
    let home = Home::new();
    home.write(LOG, lines(&[reply(1, None)]));
    let import = || home.json(&["import", "--ledger", "own"]);
    import();
    let as_misread = "UPDATE observed SET reader = NULL, output = 5000, fullness = 5000; UPDATE imports SET stamp = 1";
    rusqlite::Connection::open(home.path("own")).unwrap().execute_batch(as_misread).unwrap();
    assert_eq!(import()["new_turns"], 0);
    assert_eq!(
        home.json(&["report", "--ledger", "own"])["conversations"][0]["turns"][0]["usage"]["output"],
        10
    );
}

#[test]
fn replies_that_share_an_id_are_as_many_turns_as_were_billed() {
    let prompt = |second| json!({"type": "user", "timestamp": time(second), "message": {"content": "Go on."}});
    for id_of in [|_| "relay".to_owned(), |turn: u64| format!("msg_{turn}")] {
        let home = Home::new();
        for (session, name) in [(1, "c1"), (2, "c2")] {
            let of_turn = |turn| {
                let second = session * 100 + turn * 10;
                let mut answer = with_input(reply(second + 1, None), 1000 * turn + session);
                (answer["message"]["id"], answer["sessionId"]) = (json!(id_of(turn)), json!(name));
                // A reply has a row for each of its blocks.
                [prompt(second), answer.clone(), answer]
            };
            let mut rows = Vec::from_iter((1..=3).flat_map(of_turn));
            rows.iter_mut().for_each(|row| row["sessionId"] = json!(name));
            home.write(&format!(".claude/projects/p/{name}.jsonl"), lines(&rows));
        }
        let expected = json!([[1001, 2001, 3001], [1002, 2002, 3002]]);
        assert_eq!(inputs(&imported(&home)), expected);
        // Another laptop of the same user has only the second session, and so numbers its turns otherwise.
        let (central, other) = (Central::new(""), Home::new());
        other.write(".claude/projects/p/c2.jsonl", home.read(".claude/projects/p/c2.jsonl"));
        let first_only = Home::new();
        first_only.write(LOG, home.read(".claude/projects/p/c1.jsonl"));
        [&other, &first_only, &home].iter().for_each(|it| drop(central.take(it, "ann")));
        assert_eq!(inputs(&central.home.json(&["report"])), expected);
        home.write("copy/c2.jsonl", home.read(".claude/projects/p/c2.jsonl"));
        assert_eq!(home.json(&["import", "copy"])["new_turns"], 0);
    }
}

#[test]
fn logs_that_cannot_be_read_show_on_the_laptop_and_at_the_dashboard_until_they_can() {
    let (central, home) = (Central::new(""), Home::new());
    let mut changed = reply(2, None);
    changed["message"]["usage"] = json!({"tokens_in": 5});
    let fails = |home: &Home| {
        let checks = home.run(&["doctor", "--json"]).json()["checks"].take();
        checks.as_array().unwrap().iter().any(|it| it["kind"] == "logs" && it["status"] == "failed")
    };
    home.write(LOG, lines(&[reply(1, None), changed]));
    central.take(&home, "ann");
    let warning = "1 log of the hosts could not be read in full (ann)";
    assert!(central.home.run(&["report"]).stdout.contains(warning));
    assert!(central.overview("red-lead", "", 1)["notes"].to_string().contains(warning));
    assert_eq!(central.home.json(&["report", "--team", "blue"])["unread_logs"], json!([]));
    assert!(fails(&home) && fails(&central.home));

    home.write(LOG, lines(&[reply(1, None), reply(2, None)]));
    central.take(&home, "ann");
    assert_eq!(central.home.json(&["report"])["unread_logs"], json!([]));
    assert!(!fails(&home) && !fails(&central.home));
}

#[test]
fn a_sub_agent_of_codex_or_opencode_is_named_after_its_parent() {
    let home = Home::new();
    codex(
        &home,
        json!({"id": "child", "session_id": "main", "parent_thread_id": "main"}),
        ["s", "t"],
        None,
    );
    let storage = ".local/share/opencode/storage";
    home.write(
        &format!("{storage}/session/p/ses_2.json"),
        json!({"id": "ses_2", "parentID": "ses_1"}).to_string(),
    );
    let answer = json!({"id": "msg_1", "role": "assistant", "modelID": "gpt-5", "time": {"created": 1_790_000_000_000_u64}, "tokens": {"input": 900, "output": 9}});
    home.write(&format!("{storage}/message/ses_2/msg_1.json"), answer.to_string());
    let report = imported(&home);
    let ids = Value::from_iter(
        report["conversations"].as_array().unwrap().iter().map(|it| json!([it["id"], it["kind"]])),
    );
    assert_eq!(ids, json!([["main/child", "sub-agent"], ["ses_1/ses_2", "sub-agent"]]));
}

#[test]
fn a_damaged_value_is_an_error_and_an_impossible_one_is_left_out_aloud() {
    for (column, value) in [
        ("input", "'many'"),
        ("output", "1.5"),
        ("cache_read", "-7"),
        ("carried", "x'5b5b'"),
        ("calls", "x'7b7d'"),
    ] {
        let home = Home::new();
        home.write(LOG, lines(&[reply(1, None)]));
        home.json(&["import", "--ledger", "own"]);
        rusqlite::Connection::open(home.path("own"))
            .unwrap()
            .execute_batch(&format!("UPDATE observed SET {column} = {value}"))
            .unwrap();
        let report = home.run(&["report", "--ledger", "own"]);
        assert!(
            report.status == 2 && report.stderr.contains(&format!("damaged: `{column}`")),
            "{}",
            report.stderr
        );
    }
    let home = Home::new();
    home.write(LOG, lines(&[with_input(reply(1, None), u32::MAX.into()), reply(2, None)]));
    assert!(home.run(&["import"]).stdout.contains("claims more tokens than any model takes"));
    assert_eq!(inputs(&home.json(&["report"])), json!([[40_000]]));
    home.write(LOG, lines(&[with_input(reply(3, None), 900_000_000)]));
    assert!(
        home.run(&["audit", "--since", "2026-06"])
            .stdout
            .contains("may be far too high: it has 1 turn")
    );
}

#[test]
fn an_import_waits_for_another_writer() {
    let home = Home::new();
    home.write(LOG, lines(&[reply(1, None)]));
    home.json(&["import", "--ledger", "own"]);
    home.write(LOG, lines(&[reply(1, None), reply(2, None)]));
    let other = rusqlite::Connection::open(home.path("own")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    std::thread::scope(|scope| {
        let import = scope.spawn(|| home.json(&["import", "--ledger", "own"]));
        std::thread::sleep(std::time::Duration::from_millis(2500));
        other.execute_batch("COMMIT").unwrap();
        assert_eq!(import.join().unwrap()["new_turns"], 1);
    });
}

const DAYS: [&str; 4] = [
    "2026-05-31T22:00:00Z",
    "2026-06-01T09:00:00Z",
    "2026-06-01T10:00:00Z",
    "2026-06-08T10:00:00Z",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 5, rng_seed: prop::test_runner::RngSeed::Fixed(1), max_shrink_iters: 8, failure_persistence: None, ..ProptestConfig::default() })]

    /// Each step is a log that has so many of a conversation's turns, and whether a push follows it.
    #[test]
    fn evidence_in_any_order_repeated_or_split_gives_one_account(
        steps in prop::collection::vec((0..2usize, 1..=4usize, any::<bool>()), 0..5)
            .prop_map(|steps| [steps, vec![(0, 4, false), (1, 4, false)]].concat())
            .prop_shuffle()
    ) {
        let (central, home, at_once) = (Central::new(""), Home::new(), Home::new());
        for (conversation, turns, is_pushed) in steps {
            Logged::new(["c", "d"][conversation], &DAYS[..turns]).write(&home);
            if is_pushed { central.take(&home, "ann") } else { home.json(&["import"]) };
        }
        central.take(&home, "ann");
        ["c", "d"].iter().for_each(|id| Logged::new(id, &DAYS).write(&at_once));
        let views = |home: &Home| ["tool", "day,model"].map(|view| home.run(&["report", "--by", view, "--csv"]).stdout);
        at_once.json(&["import"]);
        prop_assert_eq!([views(&home), views(&central.home)], [views(&at_once), views(&at_once)]);
    }
}

#[test]
fn counters_never_overshoot_while_a_tap_and_a_proxy_book_the_same_conversations() {
    const CONVERSATIONS: usize = 8;
    let (mut tap, server) = (Tap::new(), Server::legacy(&["echo"]));
    let dashboard = tap.home.start(&["dashboard", "--listen", "0"]);
    tap.home.write(".config/ctxtax/policy.toml", "version = 1\nteam = 'red'");
    let mut proxy = tap.home.proxy(&server.entry("s"), &[]).greeted();
    let counted = |series: &str| -> f64 {
        let metrics = dashboard.metrics();
        metrics
            .lines()
            .filter(|it| it.starts_with(series))
            .map(|it| it.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    };
    let mut messages = vec![json!({"role": "user", "content": "Go."})];
    for turn in 0..3 {
        for id in (0..CONVERSATIONS).map(|number| format!("c{number}")) {
            let reply = json!({"usage": {"prompt_tokens": 1000 + 100 * turn}}).to_string();
            let tools = json!([{"function": {"name": "mcp__s__echo"}}]);
            tap.post(
                "/v1/chat/completions",
                &[("ctxtax-conversation", &id)],
                &json!({"model": "gpt-5", "tools": tools, "messages": messages, "reply": reply}),
            );
        }
        // Every conversation makes the same call, and nothing in it tells whose it is.
        (0..CONVERSATIONS)
            .filter(|_| turn < 2)
            .for_each(|_| drop(proxy.call("echo", json!({"text": "same"}))));
        let call = json!({"id": format!("k{turn}"), "function": {"name": "mcp__s__echo", "arguments": r#"{"text":"same"}"#}});
        messages.extend([
            json!({"role": "assistant", "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": call["id"], "content": "same"}),
        ]);
        eventually("the turns in a report", || {
            (tap.home.json(&["report"])["turns"].as_u64()? >= 8 * (turn + 1)).then_some(())
        });
        assert!(counted("ctxtax_conversations_total") <= 8.0);
    }
    proxy.finish();
    tap.process.stop();
    eventually("every turn", || (counted("ctxtax_turns_total") >= 24.0).then_some(()));
    assert_eq!([counted("ctxtax_conversations_total"), counted("ctxtax_turns_total")], [8.0, 24.0]);
    let report = tap.home.json(&["report"]);
    assert!(
        each(&report["conversations"]).all(|it| it["team"] == "red" && it["mode"] == "always-on"),
        "{}",
        report["by_team"]
    );
}
