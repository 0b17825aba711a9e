//! The logs of Copilot CLI and pi.

use serde_json::{Value, json};

use crate::support::fleet::row;
use crate::support::reports::{shuffled, totals};
use crate::support::*;

#[test]
fn the_samples_give_what_the_model_received() {
    let Some(samples) = corpus("context") else { return };
    for host in ["copilot-cli", "pi"] {
        let home = Home::like(&samples.join(host));
        let expected: Value = serde_json::from_str(&home.read("expected.json")).unwrap();
        let turns = Vec::from_iter(
            each(&expected["turns"]).filter(|it| host != "pi" || it["purpose"] == "main"),
        );
        let sum = |pointer: &str| {
            turns.iter().map(|it| it.pointer(pointer).unwrap().as_u64().unwrap()).sum::<u64>()
        };
        let wanted = json!({"conversations": 1, "turns": turns.len(), "input": sum("/input_total"), "cache_read": sum("/usage/cache_read_input_tokens"), "output": sum("/usage/output_tokens")});
        assert_eq!(home.json(&["import"])["problems"], json!([]));
        let report = home.json(&["report"]);
        assert_eq!(
            (totals(&report), &report["by_host"][0]["host"]),
            (wanted.clone(), &json!(host))
        );

        let received =
            json!({"by_part": Vec::from_iter(turns.iter().flat_map(|it| each(&it["parts"])))});
        let (booked, sent) = (
            of_kinds(&report, &["result"], "tokens"),
            of_kinds(&received, &["tool_result"], "tokens"),
        );
        assert!((booked - sent).abs() < 0.15 * sent, "{host}: {booked} for {sent}");
        assert_eq!(row(&report["by_part"], "triage")["kind"], "skill");
        assert_eq!(
            home.run(&["audit", "--since", "2026-01"])
                .stdout
                .contains("The bill leaves out 1 compaction"),
            host == "pi"
        );
        assert_eq!(
            each(&report["by_tool"]).any(|it| it["server"] == "orders" && it["name"] == "find_1"),
            host == "copilot-cli"
        );

        let mixed = Home::like(&samples.join(host));
        for log in walkdir::WalkDir::new(mixed.path(""))
            .into_iter()
            .map(|it| it.unwrap().into_path())
            .filter(|it| it.extension().is_some_and(|it| it == "jsonl"))
        {
            let text = std::fs::read_to_string(&log).unwrap();
            std::fs::write(log, shuffled(text.lines().chain(text.lines()).collect()).join("\n"))
                .unwrap();
        }
        mixed.json(&["import"]);
        assert_eq!(totals(&mixed.json(&["report"])), wanted);
    }
}

#[test]
fn a_branch_of_pis_carries_nothing_of_the_branch_that_it_left() {
    let entry = |id: &str, parent: Option<&str>, message: Value| json!({"type": "message", "id": id, "parentId": parent, "timestamp": format!("2026-06-01T12:00:0{id}Z"), "message": message});
    let reply = |input: u64, content: Value| json!({"role": "assistant", "model": "gpt-5", "content": content, "usage": {"input": input, "output": 5}});
    let rows = [
        json!({"type": "session", "id": "s", "timestamp": "2026-06-01T12:00:00Z", "cwd": "/srv/shop"}),
        entry("1", None, json!({"role": "user", "content": "Go."})),
        entry(
            "2",
            Some("1"),
            reply(1000, json!([{"type": "toolCall", "id": "c", "name": "read", "arguments": {}}])),
        ),
        entry(
            "3",
            Some("2"),
            json!({"role": "toolResult", "toolCallId": "c", "content": [{"type": "text", "text": "word ".repeat(500)}]}),
        ),
        entry("4", Some("3"), reply(1510, json!([]))),
        entry("5", Some("1"), json!({"role": "user", "content": "other ".repeat(600)})),
        entry("6", Some("5"), reply(1601, json!([]))),
    ];
    let home = Home::new();
    home.write(".pi/agent/sessions/--work-shop--/2026_s.jsonl", claude_log::lines(&rows));
    home.json(&["import"]);
    let report = home.json(&["report"]);
    assert!(
        (480.0..520.0).contains(&of_kinds(&report, &["result"], "tokens")),
        "{}",
        report["by_part"]
    );
    assert_eq!(row(&report["by_project"], "shop")["turns"], 3);
}

#[test]
fn a_log_of_copilots_with_usage_only_for_a_compaction_is_named() {
    let row = |kind, data| {
        format!(
            "{}\n",
            json!({"type": kind, "id": kind, "timestamp": "2026-06-01T12:00:00Z", "data": data})
        )
    };
    let log = row(
        "session.start",
        json!({"sessionId": "s", "copilotVersion": "1", "selectedModel": "gpt-5", "context": {"cwd": "/srv/shop"}}),
    ) + &row("assistant.message", json!({"content": "Done."})).repeat(3)
        + &row(
            "session.compaction_complete",
            json!({"compactionTokensUsed": {"inputTokens": 900}}),
        );
    let home = Home::new();
    home.write(".copilot/session-state/s/events.jsonl", log);
    let summary = home.json(&["import"]);
    assert!(summary["problems"][0]["reason"].to_string().contains("have no usage"), "{summary}");
}
