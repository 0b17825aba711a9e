//! The dashboard's data and metrics, and large ledgers: late evidence, pruning and copying.

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::*;

fn get(origin: &str, path: &str) -> String {
    http("GET", &format!("{origin}{path}"), &[], "").text()
}

fn data(origin: &str, path: &str) -> Value {
    serde_json::from_str(&get(origin, &format!("/api/{path}"))).unwrap()
}

fn counters(origin: &str) -> Vec<String> {
    let is_counter =
        |line: &&str| ["_total", "_bucket", "_sum", "_count"].iter().any(|end| line.contains(end));
    get(origin, "/metrics").lines().filter(is_counter).map(str::to_owned).collect()
}

fn converse(home: &Home, server: &Server, conversation: Option<&str>, turns: &[u32]) {
    let mut proxy =
        home.proxy(&format!("{}disabled_tools = ['hidden']", server.entry("s")), &[]).greeted();
    for turn in turns {
        let place = json!({"ctxtax/turn": turn, "ctxtax/conversation": conversation});
        proxy.host.result(
            "tools/call",
            json!({"name": "echo", "arguments": {"text": "a few words"}, "_meta": place}),
        );
    }
    proxy.finish();
}

/// A ledger file of 240 old conversations of 100 calls, of three kinds: declared, undeclared, and
/// all of one source that only pauses divide.
fn large_ledger(home: &Home) -> Connection {
    let server = Server::legacy(&["echo", "hidden"]);
    let mut proxy = home.proxy(&server.entry("s"), &["--ledger", "large"]).greeted();
    proxy.call("echo", json!({"text": "hi"}));
    proxy.finish();
    let ledger = Connection::open(home.path("large")).unwrap();
    ledger.execute_batch(include_str!("fixtures/many-conversations.sql")).unwrap();
    ledger
}

/// By the ledger's own totals, and by settling all anew, as a period of hours needs.
fn both_reports(home: &Home) -> [String; 2] {
    [&[][..], &["--since", "1971-01-01T01:00:00Z"]].map(|period| {
        ["tool", "host", "part"]
            .map(|view| home.run(&[&["report", "--by", view, "--csv"], period].concat()).stdout)
            .concat()
    })
}

#[test]
fn the_settled_totals_are_those_of_a_full_read_whatever_arrives_later() {
    let home = Home::new();
    let ledger = large_ledger(&home);
    let changes = [
        "",
        "",
        // An event that is late, a conversation that is taken up again, and more of the latest.
        "SELECT 2, 1, source, target, conversation, turn, started + 1, ended + 1, 7, 7, 7, 0, 0, 0, 7, 0 FROM calls WHERE writer = 1 AND sequence = 150",
        "SELECT 2, 2, source, target, conversation, 200, unixepoch() * 1000000, unixepoch() * 1000000, 7, 7, 7, 0, 0, 0, 7, 0 FROM calls WHERE writer = 1 AND sequence = 350",
        "SELECT 3, sequence, source, target, NULL, NULL, started + 864000000000, ended + 864000000000, 7, 7, 7, 0, 0, 0, 7, 0 FROM calls WHERE writer = 1 AND conversation IS NULL",
        "",
    ];
    let mut seen = Vec::new();
    for change in changes {
        if !change.is_empty() {
            ledger.execute_batch(&format!("INSERT INTO calls (writer, sequence, source, target, conversation, turn, started, ended, arguments, raw, delivered, failed, estimated, overhead, unfiltered, doubled) {change}")).unwrap();
        }
        home.json(&["ledger", "copy", "large"]);
        let [quick, full] = both_reports(&home);
        assert_eq!(quick, full, "{change}");
        seen.push(full);
    }
    seen.dedup();
    assert_eq!(seen.len(), 4);

    let before = home.run(&["report", "--ledger", "large"]).stdout;
    ledger
        .execute_batch("UPDATE calls SET delivered = 99999 WHERE writer = 1 AND sequence = 150")
        .unwrap();
    assert_eq!(
        home.run(&["report", "--ledger", "large"]).stdout,
        before,
        "the old events were read again"
    );
}

#[test]
fn pruning_keeps_every_total_and_counter() {
    let home = Home::new();
    large_ledger(&home);
    assert_eq!(home.json(&["ledger", "copy", "large"])["events"], 24_001);
    assert_eq!(home.json(&["ledger", "copy", "large"])["events"], 0);
    assert_eq!(Home::new().json(&["ledger", "copy", &home.ledger()])["events"], 24_001);
    let exposed = || {
        let dashboard = home.start(&["dashboard", "--listen", "0"]);
        counters(&dashboard.origin())
    };
    let (before, metrics) = (home.json(&["report"]), exposed());
    for (age, left) in [("25d", 121), ("1d", 1)] {
        let removed = home.json(&["ledger", "prune", "--older-than", age]);
        assert_eq!(removed, json!({"conversations": 120, "events": 12_000}));
        let after = home.json(&["report"]);
        assert_eq!(after["conversations"].as_array().unwrap().len(), left);
        for key in [
            "tools",
            "turns",
            "cumulative",
            "always_on",
            "cost",
            "by_server",
            "by_tool",
            "by_host",
            "never_called",
        ] {
            assert_eq!(after[key], before[key], "{key}");
        }
        assert_eq!(exposed(), metrics);
    }
    assert_eq!(home.json(&["ledger", "prune", "--older-than", "1d"])["events"], 0);
    assert!(home.run(&["ledger", "prune", "--older-than", "2999-01-01"]).stderr.contains("future"));
    assert_eq!(home.json(&["report", "--since", "60d"])["cumulative"], before["cumulative"]);
}

#[test]
fn a_copy_after_either_ledger_was_pruned_doubles_nothing() {
    for pruned in [&[][..], &["--ledger", "large"]] {
        let home = Home::new();
        large_ledger(&home);
        home.json(&["ledger", "copy", "large"]);
        let total = |flags: &[&str]| home.json(&[&["report"], flags].concat())["cumulative"].take();
        let before = total(&[]);
        home.json(&[&["ledger", "prune", "--older-than", "25d"], pruned].concat());
        assert!(home.run(&["ledger", "copy", "large"]).stderr.contains("--overlap skip"));
        assert_eq!(home.json(&["ledger", "copy", "large", "--overlap", "skip"])["events"], 0);
        home.json(&["ledger", "copy", "large", "--ledger", "new"]);
        home.json(&["ledger", "copy", "large", "--ledger", "new"]);
        assert_eq!([total(&[]), total(&["--ledger", "new"])], [before.clone(), before.clone()]);
        home.json(&["ledger", "copy", "large", "--overlap", "add"]);
        assert_ne!(total(&[]), before);
    }
}

#[test]
fn counters_stay_when_the_ledger_shrinks_or_breaks_and_labels_are_not_a_hosts_own() {
    let home = Home::new();
    let ledger = large_ledger(&home);
    let dashboard = home.start(&["dashboard", "--listen", "0", "--ledger", "large"]);
    let (origin, before) = (dashboard.origin(), counters(&dashboard.origin()));
    assert!(before.iter().any(|line| {
        line.starts_with("ctxtax_turns_total{host=\"other\",mode=\"always-on\",team=\"(none)\"}")
    }));
    ledger
        .execute_batch("DELETE FROM calls WHERE writer = 1; UPDATE basis SET version = 0")
        .unwrap();
    eventually("the smaller ledger", || {
        (data(&origin, "overview")["conversations"] == 1).then_some(())
    });
    assert_eq!(counters(&origin), before);
    ledger.execute_batch("DROP TABLE sources").unwrap();
    eventually("the failure", || {
        get(&origin, "/metrics").contains("ctxtax_ledger_up 0").then_some(())
    });
    assert_eq!(counters(&origin), before);
    assert!(
        data(&origin, "overview")["error"].as_str().unwrap().contains("cannot read the ledger")
    );
}

/// `changes` are the switches that differ from those of an always-on conversation.
fn metered(dashboard: &Proxy, question: &str, changes: Value) -> Value {
    let mut switches =
        json!({"disabled": {}, "names_only": false, "filter": false, "skill": "none"});
    changes.as_object().unwrap().iter().for_each(|(key, value)| switches[key] = value.clone());
    http("POST", &format!("{}/api/meter{question}", dashboard.origin()), &[], &switches.to_string())
        .json()
}

#[test]
fn the_meter_prices_the_ledgers_tools_as_it_does_the_real_ones_and_exports_no_secret() {
    let described = |name: &str| json!({"name": name, "description": "Says the same again, at some length. ".repeat(9), "inputSchema": {"type": "object"}});
    let (home, server) = (
        Home::new(),
        Server::new(Offer {
            tools: vec![described("echo"), described("hidden")],
            ..Offer::legacy(&[])
        }),
    );
    converse(&home, &server, Some("one"), &[1, 3]);
    home.write("given.toml", format!("{}env = {{ HEADERS = 'first-secret' }}", server.entry("s")));
    let [of_ledger, of_file] = [&[][..], &["given.toml"]]
        .map(|files| home.start(&[&["dashboard", "--listen", "0"], files].concat()));
    let switches = json!({"names_only": true, "filter": true, "skill": "script"});
    let answer = metered(&of_file, "", switches.clone());
    assert_eq!(metered(&of_ledger, "", switches), answer);
    assert_eq!(answer["policy"], "version = 1\nmode = \"deferred\"\nfilter = true\n");
    assert!(
        answer["by_hand"][0].as_str().unwrap().contains("hidden")
            && !answer.to_string().contains("secret")
    );
    assert_eq!(answer["steps"][0]["cumulative"], home.json(&["report"])["cumulative"]);
    let refusal = metered(&of_ledger, "", json!({"levers": ["codex.compact-at.80000"]}));
    assert!(refusal["error"].as_str().unwrap().contains("no setting for this conversation"));
}

#[test]
fn the_page_has_a_strict_policy_and_the_listeners_rules() {
    let home = Home::new();
    assert!(
        home.run(&["dashboard", "--listen", "0.0.0.0:0"]).stderr.contains("needs a bearer token")
    );
    let dashboard = home.start(&["dashboard", "--listen", "0"]);
    let page = http("GET", &format!("{}/", dashboard.origin()), &[], "");
    let policy = page.header("content-security-policy");
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    for foreign in [("origin", "https://elsewhere.example"), ("host", "elsewhere.example")] {
        assert_eq!(
            http("GET", &format!("{}/api/overview", dashboard.origin()), &[foreign], "").status(),
            403
        );
    }
}

#[test]
fn the_meters_policy_changes_only_what_the_user_changed_and_keeps_a_called_tool() {
    let (home, server) = (Home::new(), Server::legacy(&["echo", "get_a", "get_b", "hidden"]));
    converse(&home, &server, Some("one"), &[1, 3]);
    let dashboard = home.start(&["dashboard", "--listen", "0"]);
    let untouched = metered(&dashboard, "", json!({"disabled": {"s": ["hidden"]}}));
    assert_eq!((&untouched["policy"], each(&untouched["steps"]).count()), (&Value::Null, 1));

    let fewer = metered(&dashboard, "", json!({"disabled": {"s": ["hidden", "echo", "get_a"]}}));
    assert_eq!(fewer["steps"][1]["tools"], json!({"enabled": 2, "total": 4}));
    home.write(".config/ctxtax/policy.toml", fewer["policy"].as_str().unwrap());
    let config = format!("{}disabled_tools = ['hidden']", server.entry("s"));
    assert_eq!(home.proxy(&config, &[]).greeted().tool_names(), ["echo", "get_b"]);
}

#[test]
fn a_long_conversation_keeps_its_jump_and_names_the_tool() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let mut proxy = home.proxy(&server.entry("s"), &["--mode", "deferred"]).greeted();
    for (turn, words) in [(300, 5000), (499, 1)] {
        let arguments = json!({"name": "echo", "arguments": {"text": " word".repeat(words)}});
        proxy.host.result(
            "tools/call",
            json!({"name": "call_tool", "arguments": arguments, "_meta": {"ctxtax/turn": turn}}),
        );
    }
    proxy.finish();
    let dashboard = home.start(&["dashboard", "--listen", "0"]);
    let (view, report) = (data(&dashboard.origin(), "conversation"), home.json(&["report"]));
    let inputs = Vec::from_iter(each(&view["picture"]["inputs"]).map(|it| it.as_u64().unwrap()));
    assert!(inputs.len() == 500 && inputs[300] > inputs[299] + 10_000);
    let result =
        each(&view["picture"]["stays"]).find(|it| it["title"] == "results of s/echo").unwrap();
    assert_eq!([&result["first"], &result["turns"]], [301, 200]);
    assert_eq!(
        data(&dashboard.origin(), "advice")["advice"]["plan"]["before"],
        report["cumulative"]
    );
}

#[test]
fn the_bench_page_of_a_large_ledger_has_its_sums_and_a_few_conversations() {
    let home = Home::new();
    large_ledger(&home);
    home.run(&[
        "bench",
        "--from-ledger",
        "--ledger",
        "large",
        "--since",
        "17d",
        "--html",
        "page.html",
    ]);
    let page = home.read("page.html");
    assert!(page.contains("cheapest in") && page.matches("<section>").count() == 6);
}
