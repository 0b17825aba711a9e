//! One account: every command prices a plan alike, from facts that the ledger holds.

use serde_json::{Value, json};

use crate::support::*;

/// 38 tools, whose calls the test answers.
fn server() -> Server {
    let described = |number| {
        let description = format!("Works on record {number}.{}", " Detail.".repeat(45));
        json!({"name": format!("tool_{number}"), "description": description, "inputSchema": {"type": "object"}})
    };
    Server::new(Offer { tools: (0..38).map(described).collect(), ..Offer::legacy(&[]) })
}

/// Plays a model that calls tools of [`server`], one a turn. Each call is a tool's number and its result's tokens.
fn converse(mut proxy: Proxy, server: &Server, calls: &[(u32, usize)]) {
    let (listed, mut turn) = (proxy.tool_names(), 0);
    let mut start = |name: &str, arguments: Value| {
        turn += 1;
        let params = json!({"name": name, "arguments": arguments, "_meta": {"ctxtax/turn": turn}});
        proxy.host.start("tools/call", params)
    };
    for (number, size) in calls {
        let name = format!("tool_{number}");
        if !listed.contains(&name) {
            proxy.host.response(&start("describe_tools", json!({"names": [name]})));
        }
        let id = match (listed.contains(&name), listed.iter().any(|it| it == "run_code")) {
            (true, _) => start(&name, json!({})),
            (false, true) => {
                start("run_code", json!({"code": format!("(await tools.s.{name}({{}})).length")}))
            }
            (false, false) => start("call_tool", json!({"name": name})),
        };
        let peer = server.process(server.starts() - 1);
        peer.answer(&peer.expect("tools/call"), text_result(&" word".repeat(*size)));
        if let Some(handle) = proxy.host.response(&id)["result"]["_meta"]["ctxtax/handle"].as_str()
        {
            proxy
                .host
                .response(&start("query_result", json!({"handle": handle, "js": "text.length"})));
        }
    }
    proxy.finish();
}

const CALLS: [(u32, usize); 4] = [(1, 100), (2, 20_000), (3, 900), (4, 10)];

fn recorded(config: &str, flags: &[&str]) -> (Home, Server) {
    let (home, server) = (Home::new(), server());
    converse(home.proxy(&(server.entry("s") + config), flags).greeted(), &server, &CALLS);
    (home, server)
}

fn row<'a>(rows: &'a Value, mode: &str, filter: bool) -> &'a Value {
    let mut rows = rows.as_array().unwrap().iter();
    rows.find(|it| it["mode"] == mode && it["filter"] == filter).unwrap()
}

#[test]
fn report_advise_bench_and_the_meter_give_one_figure() {
    let (home, _server) = recorded("", &[]);
    let modelled =
        home.json(&["report", "--model", "gpt-5"])["conversations"][0]["modelled"].take();
    let benched = home.json(&["bench", "--from-ledger"])["scenarios"][0]["runs"].take();
    let dashboard = home.start(&["dashboard", "--listen", "0"]);
    let api = |method, path: &str, body: &Value| {
        http(method, &format!("{}/api/{path}", dashboard.origin()), &[], &body.to_string()).json()
    };
    let advised = [
        home.json(&["advise", "ctxtax.toml"]),
        home.json(&["advise"]),
        api("GET", "advice", &Value::Null)["advice"].take(),
    ];
    let figures = |it: &Value| json!([it["cumulative"], it["bill_usd"]]);
    for (mode, filter) in
        [("deferred", false), ("deferred", true), ("search", false), ("code", true)]
    {
        let expected = figures(row(&benched, mode, filter));
        assert!(expected[0].is_u64() && expected[1].is_f64());
        for advice in &advised {
            assert_eq!(figures(row(&advice["alternatives"], mode, filter)), expected);
        }
        if !filter {
            assert_eq!(json!([modelled[mode], modelled[format!("{mode}_usd")]]), expected);
        }
        if mode == "deferred" {
            let switches =
                json!({"disabled": {}, "names_only": true, "filter": filter, "skill": "none"});
            let steps = api("POST", "meter", &switches)["steps"].take();
            assert_eq!(figures(steps.as_array().unwrap().last().unwrap()), expected);
        }
    }
}

#[test]
fn advice_starts_from_what_was_paid_however_it_was_served() {
    let own_budget = "[servers.s.tools.tool_3]\nbudget = 500";
    for (config, flags) in [
        (own_budget, &[][..]),
        ("mode = 'deferred'", &[]),
        ("pinned_tools = ['tool_2']", &["--mode", "search", "--filter"]),
        ("", &["--mode", "code"]),
        ("", &["--mode", "deferred", "--filter", "--host", "gemini-cli"]),
        ("", &["--filter", "--host", "claude-code"]),
    ] {
        let (home, _server) = recorded(config, flags);
        let report = home.json(&["report", "--model", "gpt-5"]);
        let (advice, conversation) =
            (home.json(&["advise", "ctxtax.toml"]), &report["conversations"][0]);
        assert_eq!(
            [&advice["plan"]["before"], &advice["plan"]["bill_before_usd"]],
            [&report["cumulative"], &report["cost"]["total_usd"]],
            "{config} {flags:?}"
        );
        let mode = conversation["mode"].as_str().unwrap();
        let same = row(&advice["alternatives"], mode, flags.contains(&"--filter"));
        assert_eq!(same["cumulative"], report["cumulative"], "{config} {flags:?}");
        let last = conversation["turns"].as_array().unwrap().last().unwrap();
        let detail = advice["scorecard"][0]["detail"].as_str().unwrap().replace(',', "");
        assert!(
            detail.starts_with(&format!("{mode} every turn pays {} tokens", last["definitions"])),
            "{detail}"
        );
    }
}

#[test]
fn a_proxy_with_other_pins_has_a_surface_of_its_own() {
    let pins = "pinned_tools = ['*']";
    let (shared, server) = recorded("", &[]);
    converse(shared.proxy(&(server.entry("s") + pins), &[]).greeted(), &server, &CALLS);
    let (both, alone) = (shared.json(&["report"]), recorded(pins, &[]).0.json(&["report"]));
    assert_eq!(both["conversations"][1]["modelled"], alone["conversations"][0]["modelled"]);
    assert!(
        alone["conversations"][0]["modelled"]["deferred"].as_u64() > alone["cumulative"].as_u64()
    );
}

#[test]
fn each_host_has_one_name_its_own_model_and_its_own_advice() {
    let (home, server) = (Home::new(), server());
    home.write(".codex/config.toml", "model = 'gpt-4.1'");
    for (host, calls) in [("codex-mcp-client", &CALLS[..1]), ("Zed", &CALLS[..])] {
        converse(home.proxy(&server.entry("s"), &[]).greeted_as(host), &server, calls);
    }
    let models = |flags: &[&str]| {
        let all = home.json(&[&["report"], flags].concat())["conversations"].take();
        Value::from_iter(all.as_array().unwrap().iter().map(|it| json!([it["host"], it["model"]])))
    };
    assert_eq!(models(&["--model", "gpt-4o"]), json!([["codex", "gpt-4.1"], ["zed", "gpt-4o"]]));
    assert_eq!(models(&["--model", "codex=gpt-5"]), json!([["codex", "gpt-5"], ["zed", null]]));

    let [repriced, report] = [&["bench", "--from-ledger"][..], &["report"]]
        .map(|command| home.json(&[command, &["--model", "zed=gpt-4o"]].concat()));
    assert_eq!(
        repriced["scenarios"][0]["runs"][0]["bill_usd"],
        report["conversations"][1]["cost"]["total_usd"]
    );
    assert!(home.run(&["report", "--model", "zd=gpt-5"]).stderr.contains("has no conversation"));

    let conversations = home.json(&["report"])["conversations"].take();
    for (place, host) in ["codex", "zed"].into_iter().enumerate() {
        let advice = home.json(&["advise", "--host", host]);
        assert_eq!(
            (&advice["conversations"], &advice["left_out"], &advice["plan"]["before"]),
            (&json!(1), &json!(1), &conversations[place]["cumulative"])
        );
    }
    assert_eq!(home.json(&["advise", "--host", "codex"])["plan"]["mode"], "always-on");
    let refusal = home.run(&["advise", "--host", "cursor"]);
    assert!(
        refusal.status == 2 && refusal.stderr.contains("cursor has no server"),
        "{}",
        refusal.stderr
    );
}

#[test]
fn a_server_that_only_its_host_can_start_is_left_out_of_the_written_config() {
    let (home, server) = (Home::new(), server());
    let servers = json!({"s": {"command": "bash", "args": ["-c", server.script()]}, "asks": {"command": "true", "env": {"KEY": "${input:key}"}}});
    home.write(".vscode/mcp.json", json!({"servers": servers}).to_string());
    let outcome = home.run(&["advise", ".vscode/mcp.json", "--write"]);
    assert!(outcome.stderr.contains("\"asks\" is left out"), "{}", outcome.stderr);
    assert!(!home.read("ctxtax.toml").contains("asks"));
}

#[test]
fn a_removed_server_is_no_longer_counted() {
    let (home, kept, removed) =
        (Home::new(), Server::legacy(&["echo"]), Server::legacy(&["a", "b"]));
    for (config, total) in
        [(kept.entry("kept") + &removed.entry("removed"), 3), (kept.entry("kept"), 1)]
    {
        let mut proxy = home.proxy(&config, &[]).greeted();
        proxy.call(&proxy.tool_names()[0], json!({}));
        proxy.finish();
        assert_eq!(home.json(&["report"])["tools"], json!({"enabled": total, "total": total}));
    }
}

#[test]
fn a_tasks_result_is_carried_once_and_adds_no_turn() {
    let result = text_result(&" word".repeat(5000));
    let eras = [
        (
            Offer::legacy(&["slow"]),
            json!({}),
            json!({"task": {"taskId": "t"}}),
            "tasks/result",
            result.clone(),
        ),
        (
            Offer::modern(&["slow"]),
            modern_meta(json!({})),
            json!({"resultType": "task", "taskId": "t"}),
            "tasks/get",
            json!({"resultType": "complete", "taskId": "t", "status": "completed", "result": result}),
        ),
    ];
    for (offer, meta, task, fetch, answer) in eras {
        let (home, server) = (Home::new(), Server::new(offer));
        let mut proxy = home.proxy(&format!("[turns]\ngap = '1ms'\n{}", server.entry("s")), &[]);
        if fetch == "tasks/result" {
            proxy = proxy.greeted();
        }
        for (method, answer) in [("tools/call", &task), (fetch, &answer), (fetch, &answer)] {
            let id =
                proxy.host.start(method, json!({"name": "slow", "taskId": "t", "_meta": meta}));
            server.peer().answer(&server.peer().expect(method), answer.clone());
            assert_eq!(proxy.host.response(&id)["result"], *answer);
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        proxy.finish();
        let report = home.json(&["report"]);
        let (turns, tool) = (&report["conversations"][0]["turns"], &report["by_tool"][0]);
        assert_eq!(
            json!([report["turns"], turns[1]["results"], tool["name"], tool["calls"]]),
            json!([2, 5000, "slow", 1])
        );
    }
}

#[test]
fn the_bill_has_the_hosts_prompt_the_output_and_the_cache() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    home.write(
        "prices.toml",
        "[models.m]\ninput = 2\noutput = 10\ncache_read = 0.5\ncache_write = 3",
    );
    let mut proxy = home.proxy(&server.entry("s"), &[]).greeted();
    proxy.call("echo", json!({"text": "a few words"}));
    proxy.finish();
    let flags =
        ["--model", "m", "--prices", "prices.toml", "--host-prompt", "5000", "--turn-output", "40"];
    let report = home.json(&[&["report"], &flags[..]].concat());
    let figure =
        |turn: usize, key| report["conversations"][0]["turns"][turn][key].as_f64().unwrap();
    let (first, second) = (5000.0 + figure(0, "tax"), 5000.0 + figure(1, "tax"));
    let expected =
        first * 3.0 + first * 0.5 + (second - first) * 3.0 + (80.0 + figure(1, "arguments")) * 10.0;
    assert!(
        (report["cost"]["total_usd"].as_f64().unwrap() * 1e6 - expected).abs() < 1e-6,
        "{report}"
    );
    assert_eq!(report["cost"]["modelled_turns"], 2);
}

/// No constant of the model was taken from these catalogues, results or questions.
#[test]
fn on_real_catalogues_each_plan_costs_about_what_was_predicted() {
    let Some((catalogs, results)) = corpus("catalogs").zip(corpus("results")) else { return };
    let step = |server: &str, tool: &str, intent: &str, arguments: &str, result: &str| {
        let result = match result.strip_prefix('@') {
            Some(file) => format!(
                "result_file = '{}'\njs = 'JSON.stringify(data).length'",
                results.join(file).display()
            ),
            None => format!("result = '{result}'"),
        };
        format!(
            "[[turns.steps]]\nserver = '{server}'\ntool = '{tool}'\nintent = '{intent}'\narguments = {arguments}\n{result}\n"
        )
    };
    let (repository, channel) = ("{ repo_path = '.' }", "{ channel_id = 'C1', text = 'Done.' }");
    let scenarios = [
        (
            vec!["git", "filesystem", "slack"],
            vec![
                vec![step("git", "git_log", "recent commits", repository, "@git-log.json")],
                vec![
                    step("git", "git_status", "which files have changed", repository, "clean"),
                    step("filesystem", "read_text_file", "read a file", "{ path = 'a' }", "text"),
                ],
                vec![step("slack", "slack_post_message", "tell the team", channel, "ok")],
            ],
        ),
        (
            vec!["github-official", "notion", "time"],
            vec![
                vec![step("time", "get_current_time", "time now", "{ timezone = 'UTC' }", "noon")],
                vec![step(
                    "github-official",
                    "search_issues",
                    "find issues",
                    "{ query = 'bug' }",
                    "@github-issues.json",
                )],
                vec![step(
                    "github-official",
                    "search_issues",
                    "find issues",
                    "{ query = 'slow' }",
                    "@github-issues.json",
                )],
                vec![step("github-official", "get_me", "who am I", "{}", "someone")],
            ],
        ),
        (
            vec!["memory", "playwright"],
            vec![
                vec![
                    step(
                        "playwright",
                        "browser_navigate",
                        "open a page",
                        "{ url = 'about:blank' }",
                        "ok",
                    ),
                    step("playwright", "browser_press_key", "press a key", "{ key = 'End' }", "ok"),
                ],
                vec![step(
                    "memory",
                    "search_nodes",
                    "search the knowledge graph",
                    "{ query = 'a' }",
                    "none",
                )],
                vec![step("playwright", "browser_close", "close the browser", "{}", "ok")],
            ],
        ),
    ];
    let mut errors = Vec::new();
    for (servers, tasks) in scenarios {
        let (home, mut text) = (Home::new(), String::new());
        for name in &servers {
            text += &format!(
                "[servers.{name}]\ncatalog = '{}'\n",
                catalogs.join(format!("{name}.json")).display()
            );
        }
        text.extend(
            tasks.iter().map(|steps| format!("[[turns]]\nuser = 'Go on.'\n{}", steps.concat())),
        );
        home.write("s.toml", text);
        let real =
            home.json(&["bench", "s.toml", "--ledger", "kept"])["scenarios"][0]["runs"].take();
        let repriced =
            home.json(&["bench", "--from-ledger", "--ledger", "kept"])["scenarios"].take();
        let predicted = repriced
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == real[0]["conversation"])
            .unwrap();
        for (real, predicted) in
            real.as_array().unwrap().iter().zip(predicted["runs"].as_array().unwrap())
        {
            let error =
                predicted["bill_usd"].as_f64().unwrap() / real["bill_usd"].as_f64().unwrap() - 1.0;
            println!("{servers:?} {} {}: {:+.1}%", real["mode"], real["filter"], error * 100.0);
            assert!(real["correct"] == true && error.abs() <= 0.15, "{real}\n{predicted}");
            errors.push(error.abs());
        }
    }
    // No ledger can foretell which searches miss, and each miss is about 6% of so short a bill.
    assert!(errors.iter().filter(|error| **error > 0.1).count() <= errors.len() / 4, "{errors:?}");
}

#[test]
fn every_turn_pays_the_same_in_measure_and_advise_and_compacting_is_never_dearer() {
    let (home, [one, other]) = (Home::new(), [server(), server()]);
    home.write("ctxtax.toml", one.entry("s") + &other.entry("t"));
    for flags in [&[][..], &["--host", "codex"], &["--host", "gemini-cli"]] {
        let [measured, advice] = ["measure", "advise"]
            .map(|command| home.json(&[&[command, "ctxtax.toml"], flags].concat()));
        let [plain, compact] =
            [0, 1].map(|place| measured["modes"][place]["per_turn"].as_u64().unwrap());
        let detail = advice["scorecard"][0]["detail"].as_str().unwrap().replace(',', "");
        assert!(
            compact <= plain && detail.contains(&format!("pays {plain} tokens")),
            "{flags:?}: {compact}, {plain}, {detail}"
        );
    }
}

#[test]
fn a_policy_is_priced_with_a_proxy_for_each_wrapped_server() {
    let (home, servers) = (Home::new(), [(); 3].map(|()| server()));
    let mut proxies = Vec::from_iter(servers.iter().zip(["s", "t", "u"]).map(|(server, name)| {
        // A proxy follows its file, so each has its own.
        let config = format!("{name}.toml");
        home.write(&config, server.entry(name));
        home.start(&["proxy", "--config", &config]).greeted()
    }));
    proxies.iter_mut().for_each(|proxy| drop(proxy.tool_names()));
    for turn in [1, 40] {
        for (proxy, server) in proxies.iter_mut().zip(&servers) {
            let meta = json!({"ctxtax/conversation": "c", "ctxtax/turn": turn});
            let id = proxy.host.start("tools/call", json!({"name": "tool_1", "_meta": meta}));
            let peer = server.process(0);
            peer.answer(&peer.expect("tools/call"), text_result("done"));
            proxy.host.response(&id);
        }
    }
    for mut proxy in proxies {
        proxy.finish();
    }
    let [as_one, apart] = ["--write=one.toml", "--write-policy"].map(|flag| {
        row(&home.json(&["advise", flag])["alternatives"], "search", false)["cumulative"]
            .as_u64()
            .unwrap()
    });
    // Each of 40 turns pays for two more sets of meta-tools, of about 160 tokens.
    assert!((40 * 2 * 130..40 * 2 * 200).contains(&(apart - as_one)), "{apart} for {as_one}");
}

#[test]
fn a_fleets_usual_mode_is_that_of_most_users_and_not_of_the_latest() {
    let central = fleet::Central::new("");
    for (user, mode) in [("ann", "always-on"), ("bob", "always-on"), ("cyd", "search")] {
        central.take(&recorded("", &["--mode", mode]).0, user);
    }
    let advice = central.home.json(&["advise"]);
    let detail = advice["scorecard"][0]["detail"].as_str().unwrap();
    assert!(
        detail.starts_with("always-on, every turn pays 4,") && advice["conversations"] == 3,
        "{detail}"
    );
}

#[test]
fn calls_with_other_arguments_of_the_same_size_are_no_repeats() {
    for (ids, repeats) in [(["a", "b", "c"], 0), (["a", "a", "a"], 1)] {
        let (home, server) = (Home::new(), server());
        let mut proxy = home.proxy(&server.entry("s"), &[]).greeted();
        for (turn, id) in (1..).zip(ids) {
            let call = proxy.host.start(
                "tools/call",
                json!({"name": "tool_1", "arguments": {"id": id}, "_meta": {"ctxtax/turn": turn}}),
            );
            let peer = server.process(0);
            peer.answer(&peer.expect("tools/call"), text_result(&" word".repeat(900)));
            proxy.host.response(&call);
        }
        proxy.finish();
        let advice = home.json(&["advise"]);
        assert_eq!(
            each(&advice["findings"]).filter(|it| it["kind"] == "result-repeated").count(),
            repeats,
            "{}",
            advice["findings"]
        );
        assert_eq!(advice["scorecard"][2]["passed"], Value::Null);
    }
}
