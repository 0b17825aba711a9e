//! The small logs of the corpus, each of which shows one way to misread a bill.

use serde_json::{Value, json};

use crate::support::fleet::{assert_near, usd};
use crate::support::*;

fn case(name: &str) -> Option<Home> {
    Some(Home::like(&corpus("cases")?.join(name)))
}

fn audit(home: &Home) -> Value {
    home.json(&["audit", "--since", "2026-01-01"])
}

#[test]
fn each_has_its_turns_and_its_bill() {
    let cases = [
        ("relay-same-id", "/turns", json!(10)),
        ("opencode-reasoning", "/by_host_and_model/0/usage/output", json!(1000)),
        ("opening-output", "/estimated_outputs", json!(2)),
        ("progress-only-agent", "/turns", json!(3)),
        ("claude-fast", "/total_usd", json!(1.05)),
        ("cache-reason", "/cache_losses/0/cause", json!("tool-list")),
        ("lookup-of-host-tools", "/usd", json!(0.0)),
        ("two-spellings", "/never_called", json!([])),
    ];
    for (name, pointer, expected) in cases {
        let Some(home) = case(name) else { return };
        let audit = audit(&home);
        assert_eq!(audit.pointer(pointer), Some(&expected), "{name}");
        assert_near(
            each(&audit["by_part"]).map(|it| usd(&it["total_usd"])).sum(),
            usd(&audit["total_usd"]),
        );
        assert!(name != "opening-output" || of_kinds(&audit, &["output"], "tokens") > 3000.0);
        assert!(name != "two-spellings" || each(&audit["servers"]).len() == 1);
    }
}

#[test]
fn a_sub_agents_own_log_adds_no_turn_to_those_of_its_parents_progress() {
    let Some(home) = case("progress-only-agent") else { return };
    let log = walkdir::WalkDir::new(home.path(".claude"))
        .into_iter()
        .flatten()
        .find(|it| it.file_type().is_file())
        .unwrap()
        .into_path();
    let rows = std::fs::read_to_string(&log).unwrap();
    let progress = rows
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|row| row["type"] == "progress");
    let mut agent = String::new();
    let own = Vec::from_iter(progress.map(|row| {
        let mut own = row["data"]["message"].clone();
        (own["sessionId"], own["agentId"], own["timestamp"]) =
            (row["sessionId"].clone(), row["data"]["agentId"].clone(), row["timestamp"].clone());
        agent = own["agentId"].as_str().unwrap().to_owned();
        own
    }));
    home.write(
        log.with_extension("").join(format!("subagents/agent-{agent}.jsonl")).to_str().unwrap(),
        claude_log::lines(&own),
    );
    let audit = audit(&home);
    assert_eq!((&audit["turns"], &audit["import"]["files"]), (&json!(3), &json!(2)));
}

#[test]
fn definitions_cost_what_removing_them_saves() {
    let Some(home) = case("average-price") else { return };
    let audit = audit(&home);
    let (cost, saving) =
        (usd(&audit["never_called"][0]["usd"]), usd(&audit["actions"][0]["saves_usd"]));
    assert!((cost / saving - 1.0).abs() < 0.02, "{cost} and {saving}");
}
