//! The one advisor: what it offers, and that every command offers the same.

use serde_json::{Value, json};

use crate::support::claude_log::{LOG, growing, lines, reply, request, result};
use crate::support::fleet::{assert_near, usd};
use crate::support::hosts::succeeds;
use crate::support::*;

const ALL_TIME: [&str; 2] = ["--since", "2025-01-01"];

fn audit(home: &Home) -> Value {
    home.json(&[&["audit"][..], &ALL_TIME].concat())
}

fn ids(advice: &Value) -> Vec<&str> {
    each(&advice["actions"]).map(|it| it["id"].as_str().unwrap()).collect()
}

#[test]
fn every_set_of_real_logs_gets_an_action_that_matters_and_that_can_be_undone() {
    let Some(real_logs) = corpus("real-logs") else { return };
    for (set, least) in [("a", 0.2), ("b", 0.02), ("c", 0.02), ("d", 0.02), ("e", 0.02)] {
        let home = unpacked(&real_logs, set);
        let run = |args: &[&str]| {
            let outcome = Outcome::of(home.command(args).arg("--json").env("HOME", home.path(set)));
            assert_eq!(outcome.status, 0, "{set}: {}", outcome.stderr);
            outcome.json()
        };
        let audit = run(&["audit", "--since", "2025-01-01"]);
        let action = each(&audit["actions"]).find(|it| it["command"] != "").unwrap();
        let [low, middle, high] = ["low_usd", "saves_usd", "high_usd"].map(|key| usd(&action[key]));
        assert!(
            middle > least * usd(&audit["total_usd"]) && low < middle && middle < high,
            "{set}: {action}"
        );
        assert!(action["assumes"].as_str().unwrap().contains("the work is done as well"));
        let id = action["id"].as_str().unwrap();
        let file = run(&["apply", id, "--yes"])["files"][0]["file"].take();
        run(&["undo", id, "--yes"]);
        assert!(!std::path::Path::new(file.as_str().unwrap()).exists());
    }
}

#[test]
fn the_cases_about_advice_get_advice_that_works() {
    let Some(cases) = corpus("cases") else { return };
    let long = audit(&Home::like(&cases.join("long-session")));
    assert!(ids(&long)[0].starts_with("claude-code.compact-at."), "{long}");
    assert!(usd(&long["actions"][0]["saves_usd"]) > 0.4 * usd(&long["total_usd"]));

    let home = Home::like(&cases.join("remove-connector"));
    succeeds(&home, &["apply", ids(&audit(&home))[0], "--yes"]);
    assert_eq!(
        hosts::parsed(&home.read(".claude/settings.json")),
        json!({"disableClaudeAiConnectors": true})
    );

    let home = Home::like(&cases.join("advise-without-mcp"));
    home.json(&["import"]);
    assert!(home.json(&["advise"])["actions"].is_array());
    succeeds(&home, &["advise"]);
}

#[test]
fn audit_advise_and_the_page_give_the_same_actions_for_a_laptop_with_two_hosts() {
    let (home, server) = (Home::new(), Server::legacy(&["ask"]));
    for file in [".claude.json", ".gemini/settings.json"] {
        home.write(
            file,
            json!({"mcpServers": {"db": hosts::entry_of(&home, &server)}}).to_string(),
        );
    }
    home.write(LOG, growing("c1", 90, 3000, 1));
    home.write(".claude/projects/old/c2.jsonl", growing("c2", 60, 3000, 50));
    let (audit, advice) = (home.json(&["audit"]), home.json(&["advise"]));
    assert!(ids(&audit)[0].starts_with("claude-code.compact-at."), "{audit}");
    assert!(each(&audit["actions"]).eq(each(&advice["actions"]).take(3)), "{audit} {advice}");
    let sum: f64 = each(&advice["actions"]).map(|it| usd(&it["saves_usd"])).sum();
    assert!(
        (usd(&advice["actions"][0]["saves_usd"])..=sum + 1e-9)
            .contains(&usd(&advice["together"]["saves_usd"]))
    );
    let screen = succeeds(&home, &["advise"]);
    assert!(screen.starts_with("What to do") && screen.lines().count() < 20, "{screen}");
    let dashboard = home.start(&["dashboard", "--listen", "0"]);
    let page: Value = serde_json::from_str(
        &http("GET", &format!("{}/api/advice", dashboard.origin()), &[], "").text(),
    )
    .unwrap();
    assert_eq!(page["actions"], advice["actions"]);
}

#[test]
fn a_change_that_was_made_is_not_offered_again_and_its_outcome_is_shown() {
    let home = Home::new();
    home.write(LOG, growing("c1", 90, 3000, 1));
    let before = home.json(&["audit"]);
    let id = ids(&before)[0];
    succeeds(&home, &["apply", id, "--yes"]);
    // The record is dated back, as the later work has to begin after it.
    let mut records: Value =
        serde_json::from_str(&home.read(".local/share/ctxtax/actions.json")).unwrap();
    records["applied"][0]["at"] =
        json!(records["applied"][0]["at"].as_i64().unwrap() - 3_600_000_000);
    home.write(".local/share/ctxtax/actions.json", records.to_string());
    home.write(".claude/projects/shop/c2.jsonl", growing("c2", 10, 3000, 0));
    let after = home.json(&["audit"]);
    assert!(!ids(&after).iter().any(|it| it.contains("compact-at")), "{after}");
    let outcome = &after["applied"][0];
    assert_eq!(
        (&outcome["id"], &outcome["before"]["turns"], &outcome["after"]["mean_context"]),
        (&json!(id), &json!(90), &json!(33_500))
    );
    assert!(succeeds(&home, &["audit"]).contains("no proof"));

    home.write(".claude/settings.json", "{}");
    assert!(ids(&home.json(&["audit"]))[0].contains("compact-at"));
}

#[test]
fn a_server_is_turned_off_by_the_name_that_its_config_has() {
    let (home, idle) =
        (Home::new(), json!({"name": "mcp__my_docs__find", "description": " word".repeat(5000)}));
    home.write(
        ".claude.json",
        json!({"mcpServers": {"my.docs": {"command": "x"}, "db": {"command": "x"}}}).to_string(),
    );
    home.write(
        LOG,
        lines(
            &[
                &request(&[tool("mcp__db__ask"), idle])[..],
                &[reply(1, Some("mcp__db__ask")), result(1, 9), reply(2, None)],
            ]
            .concat(),
        ),
    );
    succeeds(&home, &["apply", ids(&audit(&home))[0], "--yes"]);
    assert_eq!(
        hosts::parsed(&home.read(".claude/settings.json")),
        json!({"deniedMcpServers": [{"serverName": "my.docs"}]})
    );
    assert_eq!(audit(&home)["actions"], json!([]));
}

#[test]
fn a_fleet_gets_the_lines_for_the_managed_file() {
    let home = Home::new();
    home.write(LOG, growing("c1", 90, 3000, 1));
    home.write(".config/ctxtax/policy.toml", "team = 'shop'");
    home.json(&["import"]);
    let screen = succeeds(&home, &["advise", "--team", "shop"]);
    assert!(
        screen.contains("/etc/claude-code/managed-settings.json")
            && screen.contains("{\"autoCompactWindow\":"),
        "{screen}"
    );
}

#[test]
fn a_replay_under_the_settings_that_it_had_gives_each_real_bill_exactly() {
    let Some(real_logs) = corpus("real-logs") else { return };
    for set in ["b", "e"] {
        let home = unpacked(&real_logs, set);
        home.json(&["import", set]);
        let (report, dashboard) =
            (home.json(&["report"]), home.start(&["dashboard", "--listen", "0"]));
        let switches =
            json!({"disabled": {}, "names_only": false, "filter": false, "skill": "none"})
                .to_string();
        assert!(each(&report["conversations"]).len() > 9);
        for conversation in each(&report["conversations"]) {
            let id = conversation["id"].as_str().unwrap();
            let ask = |method, view| {
                http(
                    method,
                    &format!("{}/api/{view}?id={id}&turn=1", dashboard.origin()),
                    &[],
                    &switches,
                )
                .json()
            };
            let replayed = ask("POST", "meter")["steps"][0]["bill_usd"].take();
            assert_eq!(replayed, conversation["cost"]["total_usd"], "{id}");
            if let Some(bill) = conversation["turns"][0]["total_usd"].as_f64() {
                assert_near(
                    each(&ask("GET", "turn")["kinds"]).map(|it| usd(&it["total_usd"])).sum(),
                    bill,
                );
            }
        }
    }
}

#[test]
fn advise_and_report_are_short_on_real_logs() {
    let Some(real_logs) = corpus("real-logs") else { return };
    let home = unpacked(&real_logs, "d");
    home.json(&["import", "d"]);
    for (command, most) in [("advise", 25), ("report", 50)] {
        let screen = succeeds(&home, &[command]);
        assert!((3..=most).contains(&screen.lines().count()), "{screen}");
    }
}

#[test]
fn the_price_of_a_lean_mode_goes_by_the_usage_and_not_by_the_words_of_a_tiny_result() {
    let tool = |number| json!({"name": format!("mcp__s__tool_{number}"), "description": "Does it. ".repeat(60), "input_schema": {}});
    let bills = [1, 60].map(|words| {
        let home = Home::new();
        let turns = (1..30).flat_map(|number| {
            let mut reply = reply(number, Some(&format!("mcp__s__tool_{}", number % 5)));
            let read = if number == 1 { 0 } else { 20_000 + 150 * (number - 1) };
            reply["message"]["usage"] = json!({"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": 20_000 + 150 * number - read, "output_tokens": 30});
            [reply, result(number, words)]
        });
        home.write(LOG, lines(&Vec::from_iter(request(&Vec::from_iter((0..40).map(tool))).into_iter().chain(turns))));
        home.json(&["import"]);
        let advice = home.json(&["advise"]);
        usd(&each(&advice["alternatives"]).find(|it| it["mode"] == "search").unwrap()["bill_usd"])
    });
    assert!((bills[0] / bills[1] - 1.0).abs() < 0.05, "{bills:?}");
}

#[test]
fn a_prediction_is_not_kept_for_other_settings_than_it_was_made_for() {
    let Some(real_logs) = corpus("real-logs") else { return };
    let home = unpacked(&real_logs, "e");
    home.json(&["import", "e"]);
    let audit = || home.json(&["audit", "--since", "2025-01-01"]);
    let id = audit()["actions"][0]["id"].as_str().unwrap().to_owned();
    for (settings, is_predicted) in [("{}", true), (r#"{"autoCompactWindow": 100000}"#, false)] {
        home.write(".claude/settings.json", settings);
        assert!(
            succeeds(&home, &["apply", &id, "--yes"]).contains("compacts 33,000 tokens before")
        );
        assert_eq!(audit()["applied"][0]["predicted_share"].is_number(), is_predicted);
        succeeds(&home, &["undo", &id, "--yes"]);
    }
}

#[test]
fn kept_replays_are_used_only_while_they_give_what_new_ones_would() {
    let home = Home::new();
    home.write(LOG, growing("c1", 60, 3000, 2));
    let run = |flags: &[&str]| {
        let mut command = home.command(&[&["audit", "--json"], flags].concat());
        let outcome = Outcome::of(command.env("CTXTAX_LOG", "ctxtax=debug"));
        let mut audit = outcome.json();
        (
            outcome.stderr.contains("kept replays"),
            [audit["actions"].take(), audit["applied"].take()],
        )
    };
    let mut earlier = None;
    let changes: [&dyn Fn(); 6] = [
        &|| {},
        &|| home.write(".claude/projects/p/c2.jsonl", growing("c2", 70, 3000, 9)),
        &|| home.write(".claude/settings.json", r#"{"autoCompactWindow": 150000}"#),
        &|| drop(succeeds(&home, &["apply", "claude-code.limit.shell+1000", "--yes"])),
        &|| {
            home.write(
                ".config/ctxtax/prices.toml",
                "[models.claude-sonnet-4-6]\ninput = 9\noutput = 9\n",
            )
        },
        &|| {},
    ];
    for (step, change) in changes.into_iter().enumerate() {
        change();
        let flags = ["--since", if step < 5 { "30d" } else { "5d" }];
        let (_, after_change) = run(&flags);
        assert_eq!(run(&flags), (true, after_change.clone()), "step {step}");
        std::fs::remove_dir_all(home.path(".cache")).unwrap();
        assert_eq!(run(&flags), (false, after_change.clone()), "step {step}");
        assert_ne!(earlier.replace(after_change.clone()), Some(after_change), "step {step}");
    }
}

#[test]
fn the_size_at_which_the_host_compacts_now_is_read_as_the_host_reads_it() {
    let advises_compaction = |settings: Value| {
        let home = Home::new();
        home.write(LOG, growing("c1", 100, 3000, 1));
        home.write(".claude/settings.json", settings.to_string());
        ids(&audit(&home)).iter().any(|id| id.contains("compact-at"))
    };
    assert!(advises_compaction(json!({"autoCompactWindow": 90_000})));
    assert!(!advises_compaction(json!({"autoCompactWindow": 100_000})));
    assert!(!advises_compaction(json!({"env": {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "5000"}})));
    assert!(!advises_compaction(
        json!({"modelSettings": {"sonnet": {"autoCompactWindow": 100_000}}})
    ));
}

#[test]
fn a_skill_that_was_called_or_read_is_not_turned_off() {
    let names = ["forked", "printed", "read", "idle"];
    let list =
        String::from_iter(names.map(|name| format!("- {name}:{}\n", " Use it.".repeat(150))));
    let rendered = format!(
        "<system-reminder>\nThe following skills are available for use with the Skill tool:\n\n{list}</system-reminder>"
    );
    let mut rows = vec![json!({
        "type": "attachment", "sessionId": "c1", "uuid": "l", "attachment": {"type": "skill_listing", "content": list}, "rendered": [{"content": rendered}],
    })];
    let calls = [
        ("Skill", json!({"skill": "forked"})),
        ("Bash", json!({"command": "cat a/SKILL.md \"skills/printed/SKILL.md\""})),
        ("Read", json!({"file_path": "C:\\skills\\read\\SKILL.md"})),
    ];
    for (number, (tool, input)) in (1..30).zip(calls.iter().cycle()) {
        let mut turn = reply(number, Some(tool));
        (turn["message"]["content"][0]["input"], turn["message"]["usage"]["input_tokens"]) =
            (input.clone(), json!(20_000 + 50 * number));
        rows.extend([turn, result(number, 5)]);
    }
    let home = Home::new();
    home.write(LOG, lines(&rows));
    let audit = audit(&home);
    let id = ids(&audit).into_iter().find(|id| id.contains("unused-off")).unwrap();
    succeeds(&home, &["apply", id, "--yes"]);
    assert_eq!(
        hosts::parsed(&home.read(".claude/settings.json"))["skillOverrides"],
        json!({"idle": "user-invocable-only"})
    );
}
