//! Dollars by period and label, and budgets.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::fleet::*;
use crate::support::*;

/// Over the night from Sunday to Monday in UTC. Turn `n` costs `n` times 6 cents, and its output.
const NIGHT: [&str; 3] = ["2026-05-31T21:00:00Z", "2026-05-31T23:30:00Z", "2026-06-01T00:30:00Z"];
const OUTPUT: f64 = 10.0 * 15e-6;

fn night() -> Home {
    let home = Home::new();
    Logged::new("c", &NIGHT).write(&home);
    home.json(&["import"]);
    home
}

fn turns_by_name(list: &Value) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|it| (it["name"].as_str().unwrap(), it["turns"].clone()))
        .collect()
}

#[test]
fn a_turn_counts_in_the_period_in_which_it_happened() {
    let home = night();
    let report = home.json(&["report"]);
    assert_eq!(turns_by_name(&report["by_week"]), json!({"2026-W22": 2, "2026-W23": 1}));
    assert_near(usd(&row(&report["by_day"], "2026-06-01")["total_usd"]), 0.18 + OUTPUT);
    let zones = [
        ("Europe/Berlin", json!({"2026-05-31": 1, "2026-06-01": 2})),
        ("america/new_york", json!({"2026-05-31": 3})),
        ("+05:30", json!({"2026-06-01": 3})),
        ("-01:00", json!({"2026-05-31": 3})),
    ];
    for (zone, days) in zones {
        assert_eq!(
            turns_by_name(&home.json(&["report", "--timezone", zone])["by_day"]),
            days,
            "{zone}"
        );
    }
    assert!(home.run(&["report", "--timezone", "Berlin"]).stderr.contains("Europe/Berlin"));

    for monday in [
        "2026-06-01",
        "2026-W23",
        "2026-06",
        "2026/06/01",
        "2026-06-01 00:00",
        "2026-06-01T02:00:00+02:00",
    ] {
        assert_eq!(
            home.json(&["report", "--since", monday, "--by", "day"])["turns"],
            1,
            "{monday}"
        );
    }
    assert_eq!(
        home.json(&["report", "--since", "2026-06-01", "--timezone", "Europe/Berlin"])["turns"],
        2
    );
    assert_eq!(home.json(&["report", "--since", "2026-06-01"])["turns"], 1);
    assert!(home.run(&["report", "--since", "01/06/26"]).stderr.contains("write it like"));
    assert!(
        home.run(&["report", "--since", "2026-06-02", "--until", "2026-06-01"])
            .stderr
            .contains("before")
    );
}

#[test]
fn so_many_days_are_whole_days_in_every_command() {
    // It is about noon in this zone, so no day ends during the test.
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
    let hours_east = 12 - now / 3600 % 24;
    let midnight = now - now % 3600 - 12 * 3600;
    let at = |seconds: i64| {
        humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(seconds.unsigned_abs()))
            .to_string()
    };
    let around = |days: i64| [-1, 0].map(|seconds| at(midnight - (days - 1) * 86_400 + seconds));
    let (home, times) = (Home::new(), [around(30), around(7), around(1)].concat());
    Logged::new("c", &Vec::from_iter(times.iter().map(String::as_str))).write(&home);
    let zone = format!("{hours_east:+03}:00");
    let turns = |arguments: &[&str]| {
        home.json(&[arguments, &["--timezone", &zone]].concat())["turns"].take()
    };
    assert_eq!(turns(&["audit"]), 5);
    for (since, expected) in
        [("30d", 5), ("7d", 3), ("1 week", 3), ("1D", 1), ("24h", 2), ("4000000000d", 6)]
    {
        for command in [&["audit"][..], &["report"], &["report", "--by", "model"]] {
            assert_eq!(turns(&[command, &["--since", since]].concat()), expected, "{since}");
        }
    }
    assert_eq!(turns(&["report", "--until", "7d"]), 3);
}

#[test]
fn two_periods_add_up_to_the_whole_in_every_view() {
    let (home, server) = (night(), Server::legacy(&["echo"]));
    let mut proxy = home.proxy(&server.entry("s"), &[]).greeted();
    let call = |turn: u32| {
        let place = json!({"ctxtax/turn": turn, "ctxtax/conversation": "declared"});
        proxy.host.result(
            "tools/call",
            json!({"name": "echo", "arguments": {"text": "some words"}, "_meta": place}),
        );
        humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string()
    };
    let [between, _] = [1, 2].map(call);
    proxy.finish();
    let report = |flags: &[&str]| home.json(&[&["report", "--model", "gpt-5"], flags].concat());
    let whole = report(&[]);
    for (until, since) in [("2026-W22", "2026-06-01"), (&between, &between)] {
        let [early, late] =
            [report(&["--until", until]), report(&["--since", since, "--until", "now"])];
        assert!(late["conversations"][0]["earlier_turns"].as_u64().unwrap() > 0);
        for figure in [
            "/turns",
            "/cumulative",
            "/always_on",
            "/cost/usd",
            "/cost/total_usd",
            "/always_on_usd",
        ] {
            let of = |report: &Value| usd(report.pointer(figure).unwrap());
            assert_near(of(&early) + of(&late), of(&whole));
        }
        for report in [&early, &late, &whole] {
            for view in [
                "day", "week", "month", "user", "project", "model", "team", "host", "server",
                "kind",
            ] {
                let sum = |key| {
                    report[format!("by_{view}")]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|it| usd(&it[key]))
                        .sum::<f64>()
                };
                assert_eq!(sum("cumulative"), usd(&report["cumulative"]), "{view}");
                assert_near(sum("usd"), usd(&report["cost"]["usd"]));
            }
        }
    }
}

#[test]
fn each_row_says_how_much_of_it_is_unpriced_or_modelled() {
    let (home, server) = (night(), Server::legacy(&["echo"]));
    Logged { model: "our-own", project: "=lab", ..Logged::new("d", &NIGHT[2..]) }.write(&home);
    home.json(&["import"]);
    let mut proxy = home.proxy(&server.entry("s"), &[]).greeted_as("codex");
    proxy.call("echo", json!({"text": "hi"}));
    proxy.finish();
    let csv = home.run(&["report", "--by", "week,project", "--csv", "--until", "2026-06"]).stdout;
    let columns =
        |line: &str| [0, 1, 3, 7, 8, 9].map(|place| line.split(',').nth(place).unwrap()).join(" ");
    let expected = [
        "week project turns total_usd unpriced modelled",
        "2026-W22 shop 2 0.1803 0.0% 0.0%",
        "2026-W23 shop 1 0.1802 0.0% 0.0%",
        "2026-W23 '=lab 1  100.0% 0.0%",
    ];
    // The third bill is exactly between two figures.
    assert_eq!(Vec::from_iter(csv.replace("0.1801", "0.1802").lines().map(columns)), expected);
    let report = home.json(&["report"]);
    assert_eq!(row(&report["by_model"], "our-own")["total_usd"], Value::Null);
    assert_eq!(row(&report["by_week"], "2026-W23")["unpriced_turns"], 1);
    assert_eq!(report["by_day"][2]["modelled_turns"], 2);
    for view in ["server", "tool", "kind", "cache", "host", "team", "conversation"] {
        let csv = home.run(&["report", "--by", view, "--csv"]).stdout;
        assert!(csv.lines().next().unwrap().contains("total_usd,unpriced,modelled"), "{csv}");
    }
    for wrong in ["week,tool", "day,day", "day,team,user"] {
        assert!(home.run(&["report", "--by", wrong]).stderr.contains("two of day"), "{wrong}");
    }
}

#[test]
fn a_budget_is_for_its_whole_period_and_fails_the_report() {
    let home = Home::new();
    home.write(".config/ctxtax/policy.toml", "team = 'red'");
    Logged::new("c", &NIGHT).write(&home);
    home.json(&["import"]);
    let run = |budget: &str, flags: &[&str]| {
        home.write("budgets.toml", budget);
        home.run(&[&["report", "--config", "budgets.toml"], flags].concat())
    };
    let weekly = "[[budgets]]\nteam = 'red'\nperiod = 'week'\ntotal_usd = 0.25";
    assert_eq!(run(weekly, &["--since", "2026-05"]).status, 0);
    let in_berlin = format!("timezone = 'Europe/Berlin'\n{weekly}");
    // Only the last turn is selected, and it is within the budget by itself.
    let over = run(&in_berlin, &["--since", NIGHT[2], "--by", "team"]);
    assert_eq!(over.status, 1);
    assert!(
        over.stdout
            .contains("Over budget: team red in 2026-W23, with a bill of $0.3003 against $0.2500."),
        "{}",
        over.stdout
    );
    assert_eq!(run(&in_berlin, &[]).status, 0, "that week is past");
    assert_eq!(
        run(&in_berlin, &["--until", "2026-W23", "--json"]).json()["budgets"][0]["exceeded"],
        true
    );
    assert_eq!(
        run("[[budgets]]\nperiod = 'month'\nusd = 0", &["--until", "2026-05", "--csv"]).status,
        1
    );
    assert!(run(&weekly.replace("red", "rde"), &[]).stderr.contains("has no turn"));
    assert!(run("[[budgets]]\nperiod = 'day'", &[]).stderr.contains("has no limit"));
}

#[test]
fn a_budget_counts_the_turns_of_every_tokenizer_once() {
    let home = night();
    Logged::new("d", &["2026-06-01T09:00:00Z"]).write(&home);
    home.json(&["import", "--tokenizer", "cl100k_base"]);
    home.write("budgets.toml", "[[budgets]]\nperiod = 'day'\ntotal_usd = 1");
    for tokenizer in ["o200k_base", "cl100k_base"] {
        let flags = ["--until", "2026-06-01", "--tokenizer", tokenizer];
        let report = home.json(&[&["report", "--config", "budgets.toml"][..], &flags].concat());
        assert_near(usd(&report["budgets"][0]["total_usd"]), 0.24 + 2.0 * OUTPUT);
    }
    assert_eq!(
        home.json(&["report"])["turns"],
        home.json(&["report", "--tokenizer", "o200k_base"])["turns"]
    );
}

#[test]
fn an_empty_or_pruned_selection_says_why() {
    let home = night();
    let text = home.run(&["report", "--team", "nobody", "--by", "tool"]).stdout;
    assert!(text.contains("No calls are recorded for this selection"), "{text}");
    home.json(&["ledger", "prune", "--older-than", "2026-06-02"]);
    let csv = home.run(&["report", "--since", "2026-05", "--by", "day", "--csv"]);
    assert!(csv.stderr.contains("pruned"), "{}", csv.stderr);
}

#[test]
fn a_reply_that_comes_days_after_its_prompt_counts_on_its_own_day() {
    let home = Home::new();
    let prompt =
        json!({"type": "user", "message": {"content": "Go."}, "timestamp": "2026-05-20T10:00:00Z"});
    home.write(claude_log::LOG, claude_log::lines(&[prompt, claude_log::reply(1, None)]));
    home.json(&["import"]);
    let report = home.json(&["report", "--since", "2026-06-01", "--until", "2026-06-01"]);
    assert_eq!(turns_by_name(&report["by_day"]), json!({"2026-06-01": 1}));
}
