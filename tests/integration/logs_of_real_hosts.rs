//! Logs that the four real hosts wrote, against what their model's side saw.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

fn all<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + Clone + use<'a> {
    value[key].as_array().unwrap().iter()
}

fn files_in(folder: &Path) -> BTreeMap<std::path::PathBuf, Vec<u8>> {
    let files = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    files
        .filter(|path| path.is_file())
        .map(|path| (path.strip_prefix(folder).unwrap().to_owned(), std::fs::read(path).unwrap()))
        .collect()
}

#[test]
fn each_sample_gives_the_totals_that_the_model_saw_however_often_it_is_imported() {
    let Some(samples) = corpus("host-logs") else { return };
    for host in ["claude-code", "codex", "gemini-cli", "opencode"] {
        let (home, files) = (Home::new(), files_in(&samples.join(host)));
        files
            .iter()
            .for_each(|(path, bytes)| home.write(&format!("copy/{}", path.display()), bytes));
        let expected: Value = serde_json::from_str(&home.read("copy/expected.json")).unwrap();
        let totals = &expected[if host == "opencode" { "totals" } else { "totals_all" }];
        assert_eq!(home.json(&["import", "copy"])["new_turns"], totals["turns"]);
        let report = home.json(&["report"]);
        assert_eq!(files_in(&home.path("copy")), files, "logs are only read");

        // The same logs once more, in the place where the host keeps them.
        files.iter().for_each(|(path, bytes)| home.write(path.to_str().unwrap(), bytes));
        let again = home.json(&["import"]);
        assert_eq!((&again["new_turns"], &again["problems"]), (&json!(0), &json!([])));
        assert_eq!(home.json(&["report"]), report);

        let turns = all(&report, "conversations").flat_map(|it| all(it, "turns"));
        let sum = |key| turns.clone().map(|turn| turn["usage"][key].as_u64().unwrap()).sum::<u64>();
        let calls: u64 = all(&report, "by_tool").map(|it| it["calls"].as_u64().unwrap()).sum();
        let booked = json!({
            "turns": report["turns"], "input": sum("input"), "cache_read": sum("cache_read"),
            "cache_write": sum("cache_write"), "output": sum("output"), "mcp_calls": calls,
        });
        assert_eq!(&booked, totals, "{host}");
        check_calls_and_definitions(host, &expected, &report);
        let ledger = String::from_utf8_lossy(&home.ledger_bytes()).into_owned();
        assert!(
            !["Triage the", "acme", "Release 2.4", "/home/user"]
                .iter()
                .any(|text| ledger.contains(text))
        );
        for command in ["audit", "advise"] {
            let outcome = home.run(&[command, "--since", "2026-12-01"]);
            assert_eq!(outcome.status, 0, "{host} {command}: {}", outcome.stderr);
        }
    }
}

fn check_calls_and_definitions(host: &str, expected: &Value, report: &Value) {
    let seen = all(expected, "conversations")
        .filter(|it| it["kind"] != "side")
        .flat_map(|it| all(it, "turns"));
    for tool in all(report, "by_tool").filter(|tool| tool["calls"] != 0) {
        let calls = seen.clone().flat_map(|turn| all(turn, "mcp_calls"));
        let calls =
            calls.filter(|call| call["server"] == tool["server"] && call["tool"] == tool["name"]);
        assert_eq!(tool["calls"], calls.clone().count(), "{tool}");
        assert_eq!(tool["errors"], calls.clone().filter(|call| call["is_error"] == true).count());
        // A call from a script has no result of its own. Codex logs one result a token longer than it sent it.
        if let Some(sent) = calls.map(|call| call["result"]["tokens"].as_u64()).sum::<Option<u64>>()
        {
            assert!(
                tool["result_tokens"].as_u64().unwrap().abs_diff(sent)
                    <= u64::from(host == "codex"),
                "{tool}"
            );
        }
    }
    for turn in seen {
        let mut booked = all(report, "conversations").flat_map(|it| all(it, "turns"));
        let booked = booked.find(|it| it["usage"]["input"] == turn["usage"]["input"]).unwrap();
        let sent = turn["mcp_definitions"]["tokens"].as_u64().unwrap();
        match host {
            // The names of its 38 deferred tools are definitions too. All are in Claude's tokens, of which there are more.
            "claude-code" => {
                let ratio = booked["definitions"].as_f64().unwrap() / (sent + 346) as f64;
                assert!((1.0..1.7).contains(&ratio), "{booked}");
            }
            "codex" => assert_eq!(booked["definitions"], sent),
            _ => assert_eq!(booked["definitions_from"], "unknown"),
        }
    }
}

#[test]
fn an_older_copy_of_a_log_changes_nothing_whether_it_comes_first_or_last() {
    let Some(samples) = corpus("host-logs") else { return };
    for host in ["claude-code", "codex"] {
        let (home, sample) = (Home::new(), samples.join(host));
        let import = |logs: &str, ledger: &str| {
            home.json(&["import", logs, "--ledger", ledger]);
            home.json(&["report", "--ledger", ledger])
        };
        let whole = import(sample.to_str().unwrap(), "whole");
        for lines in [22, 38, 55] {
            let older = format!("older-{lines}");
            for (path, bytes) in files_in(&sample) {
                let is_cut = path.extension().is_some_and(|it| it == "jsonl");
                let kept = bytes.split_inclusive(|byte| *byte == b'\n').take(if is_cut {
                    lines
                } else {
                    usize::MAX
                });
                home.write(&format!("{older}/{}", path.display()), Vec::from_iter(kept).concat());
            }
            assert!(import(&older, "whole") == whole, "{host}, {lines} lines last");
            let ledger = format!("{older}.sqlite");
            import(&older, &ledger);
            assert!(
                import(sample.to_str().unwrap(), &ledger) == whole,
                "{host}, {lines} lines first"
            );
        }
    }
}

#[test]
fn a_codex_fork_without_its_parent_says_so_and_is_mended_when_that_comes() {
    let Some(sample) = corpus("host-logs").map(|it| it.join("codex")) else { return };
    let (home, files) = (Home::new(), files_in(&sample));
    let is_fork = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains("history_base");
    let fork = sample.join(files.iter().find(|(_, bytes)| is_fork(bytes)).unwrap().0);
    let problems = home.json(&["import", fork.to_str().unwrap()])["problems"].to_string();
    assert!(problems.contains("the log of its parent is missing"), "{problems}");
    let [mended, whole] = [&[][..], &["--ledger", "whole"]].map(|ledger| {
        let summary = home.json(&[&["import", sample.to_str().unwrap()], ledger].concat());
        assert_eq!(summary["problems"], json!([]));
        home.json(&[&["report"], ledger].concat())["cumulative"].take()
    });
    assert_eq!(mended, whole);
}

#[test]
fn without_definitions_no_lean_mode_is_advised_and_a_named_catalogue_replaces_an_earlier_one() {
    let Some((samples, catalogs)) = corpus("host-logs").zip(corpus("catalogs")) else { return };
    let (home, sample) = (Home::new(), samples.join("gemini-cli"));
    let sample = sample.to_str().unwrap();
    home.json(&["import", sample]);
    let advice = home.json(&["advise"]);
    assert!(all(&advice, "alternatives").all(|it| it["mode"] == "always-on"), "{advice}");
    assert_eq!(advice["scorecard"][0]["passed"], Value::Null);

    let definitions = |catalog: &str| {
        home.json(&["import", sample, "--catalog", catalogs.join(catalog).to_str().unwrap()]);
        home.json(&["report"])["conversations"][0]["turns"][0]["definitions"].as_u64().unwrap()
    };
    assert!(definitions("time.json") < definitions("git.json"));
}
