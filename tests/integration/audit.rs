//! `audit`: its figures, its advice, and where it gets definitions that a log lacks.

use serde_json::{Value, json};

use crate::support::claude_log::{LOG, lines, reply, request, result, time};
use crate::support::*;

const DAY: [&str; 4] = ["--since", "2026-06-01", "--until", "2026-06-01"];

fn audit(home: &Home, flags: &[&str]) -> Value {
    home.json(&[&["audit"][..], &DAY, flags].concat())
}

fn usd(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Five turns of 300,000 uncached tokens in all, with a server that is called and one that is not.
fn logged(idle_words: usize) -> Home {
    let idle = json!({"name": "mcp__idle__<b>", "description": " word".repeat(idle_words)});
    let turns = [
        reply(1, Some("mcp__db__ask")),
        result(1, 100),
        reply(2, Some("Bash")),
        result(2, 1000),
        reply(3, None),
        reply(4, None),
        reply(5, None),
    ];
    let home = Home::new();
    home.write(LOG, lines(&[&request(&[tool("mcp__db__ask"), idle])[..], &turns].concat()));
    home
}

#[test]
fn the_parts_add_up_to_the_bill_and_an_idle_server_is_the_first_thing_to_remove() {
    let home = logged(5000);
    let audit = audit(&home, &["--html", "audit.html"]);
    assert!(
        (usd(&audit["total_usd"]) - (300_000.0 * 3.0 + 50.0 * 15.0) / 1e6).abs() < 1e-9,
        "{audit}"
    );
    assert_eq!(audit["usd"], home.json(&["report"])["cost"]["usd"]);
    let parts = |keys: &[&str]| keys.iter().map(|key| usd(&audit["parts"][key])).sum::<f64>();
    assert!((parts(&["definitions", "results", "lookups"]) - usd(&audit["usd"])).abs() < 1e-9);
    assert!(
        (parts(&["host_tools", "rest"]) + usd(&audit["usd"]) - usd(&audit["total_usd"])).abs()
            < 1e-9
    );
    // The shell's 1,000 tokens are more of Claude's, and are carried by three turns.
    assert!((0.009..0.013).contains(&parts(&["host_tools"])), "{audit}");

    let (action, idle) = (&audit["actions"][0], &audit["never_called"][0]);
    assert_eq!(
        (&action["command"], &idle["name"]),
        (&json!("ctxtax apply claude-code.servers-off.idle"), &json!("idle"))
    );
    assert!((usd(&action["saves_usd"]) / usd(&idle["usd"]) - 1.0).abs() < 0.001, "{audit}");
    let (page, screen) =
        (home.read("audit.html"), home.run(&[&["audit"][..], &DAY].concat()).stdout);
    assert!(screen.lines().count() < 40 && screen.contains("list prices"), "{screen}");
    assert!(page.contains("servers-off.idle") && page.contains("idle/&lt;b&gt;"));
    assert!(
        !["shop", "secret", ".claude", "<script", "http:"].iter().any(|text| page.contains(text))
    );
}

#[test]
fn a_small_share_needs_nothing_done_and_a_turn_counts_in_its_own_period() {
    let home = logged(1);
    assert_eq!(audit(&home, &[])["actions"], json!([]));
    assert!(home.run(&[&["audit"][..], &DAY].concat()).stdout.contains("Nothing is worth doing"));
    let part = home.json(&["audit", "--since", &time(3), "--until", &time(4)]);
    assert_eq!(
        (&part["turns"], &part["by_host_and_model"][0]["usage"]["input"]),
        (&json!(1), &json!(60_000))
    );
    assert!(
        home.run(&["audit", "--until", "2026-05-31"])
            .stdout
            .contains("No turn is logged from 2026-05-02 to 2026-05-31")
    );
}

#[test]
fn no_server_is_started_unasked_and_then_its_catalogue_gives_the_definitions() {
    let (home, server) = (Home::new(), Server::legacy(&["ask"]));
    let turn = json!({"id": "m", "type": "gemini", "timestamp": time(1), "model": "gemini-2.5-pro", "tokens": {"input": 9000}});
    home.write(
        ".gemini/tmp/shop/chats/session-1.jsonl",
        lines(&[json!({"sessionId": "g", "projectHash": "h"}), turn]),
    );
    let entry: Value = toml::from_str(&server.entry("db")).unwrap();
    let (program, arguments) =
        (&entry["servers"]["db"]["command"], entry["servers"]["db"]["args"].as_array().unwrap());
    let marking = [
        &[json!("-c"), json!("touch started; exec \"$@\""), json!("sh"), program.clone()][..],
        arguments,
    ]
    .concat();
    home.write(
        ".gemini/settings.json",
        json!({"mcpServers": {"db": {"command": "sh", "args": marking}}}).to_string(),
    );
    assert_eq!(audit(&home, &[])["turns_without_definitions"], 1);
    assert!(!home.path("started").exists());

    assert_eq!(audit(&home, &["--yes"])["never_called"][0]["name"], "db");
    let measured = home.json(&["measure", "--host", "gemini-cli", "--model", "gemini-2.5-pro"]);
    std::fs::remove_file(home.path("started")).unwrap();
    // What was measured serves another ledger too.
    let audit = audit(&home, &["--ledger", "other.sqlite"]);
    assert!(
        (usd(&audit["usd"]) / usd(&measured["model"]["usd"]) - 1.0).abs() < 0.02,
        "{audit} {measured}"
    );
    assert_eq!(home.json(&["report"])["cumulative"], measured["model"]["per_turn"]);
    assert!(!home.path("started").exists());
}

#[test]
fn the_demo_shows_an_audit() {
    let audit = Home::new().json(&["demo"])["audit"].take();
    assert!(
        usd(&audit["usd"]) < usd(&audit["total_usd"])
            && usd(&audit["actions"][0]["saves_usd"]) > 0.0,
        "{audit}"
    );
}

#[test]
fn a_turn_may_carry_the_results_of_many_tools() {
    let home = Home::new();
    let of_turn = |turn| [reply(turn, Some(&format!("mcp__s__t{turn}"))), result(turn, 100)];
    home.write(LOG, lines(&Vec::from_iter((1..=60).flat_map(of_turn))));
    home.json(&["import"]);
    let turns = home.json(&["report"])["conversations"][0]["turns"].take();
    let carried =
        Vec::from_iter(turns.as_array().unwrap().iter().map(|turn| turn["tax"].as_u64().unwrap()));
    assert!(carried.is_sorted() && carried[59] > 5000, "{carried:?}");
}

#[test]
fn what_was_pruned_or_has_no_bill_is_named() {
    let (home, server) = (logged(1), Server::legacy(&["echo"]));
    home.json(&["import"]);
    home.json(&["ledger", "prune", "--older-than", "2026-06-02"]);
    assert_eq!(audit(&home, &[])["pruned_before"], "2026-06-02T00:00:00Z");
    assert!(home.run(&[&["audit"][..], &DAY].concat()).stdout.contains("were pruned"));

    let mut proxy = home.proxy(&server.entry("s"), &[]).greeted();
    proxy.host.result("tools/call", json!({"name": "echo", "arguments": {"text": "hi"}}));
    proxy.finish();
    assert_eq!(home.json(&["audit"])["conversations_without_bill"], 1);
    assert!(home.run(&["audit"]).stdout.contains("1 conversation that only a proxy saw"));
}
