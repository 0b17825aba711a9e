//! A prune loses no dollar of any day, and nothing that is still on its way.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use crate::support::fleet::*;
use crate::support::*;

const TIMES: [&str; 6] = [
    "2026-04-30T09:00:00Z",
    "2026-05-31T21:00:00Z",
    "2026-05-31T23:30:00Z",
    "2026-06-01T00:30:00Z",
    "2026-06-08T10:00:00Z",
    "2026-07-01T10:00:00Z",
];
const PRUNE: [&str; 4] = ["ledger", "prune", "--older-than", "2026-06-20"];

/// The turns and the dollars of each row of each view.
fn figures(report: &Value) -> Value {
    let micros = |usd: &Value| usd.as_f64().map(|it| (it * 1e7).round());
    let view = |view: &str| {
        let rows = report[format!("by_{view}")].as_array().unwrap().iter();
        let row = |it: &Value| {
            (
                it["name"].as_str().unwrap().to_owned(),
                json!([
                    it["turns"],
                    it["cumulative"],
                    micros(&it["usd"]),
                    micros(&it["total_usd"])
                ]),
            )
        };
        rows.map(row).collect::<Value>()
    };
    let views =
        ["day", "week", "month", "project", "model", "host", "team", "user", "server"].map(view);
    json!([
        report["turns"],
        report["cumulative"],
        micros(&report["cost"]["total_usd"]),
        views,
        report["by_part"]
    ])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: prop::test_runner::RngSeed::Fixed(1), max_shrink_iters: 8, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_grouping_of_a_period_has_the_same_bill_before_and_after(
        conversations in prop::collection::vec((subsequence(&TIMES[..], 1..5), select(&["shop", "lab"][..])), 2..5),
        since in select(&["2026-04", "2026-05", "2026-W23"][..]),
        until in select(&["2026-06-01", "2026-06", "now"][..]),
    ) {
        let home = Home::new();
        for (number, (times, project)) in conversations.iter().enumerate() {
            Logged { project, ..Logged::new(&format!("c{number}"), times) }.write(&home);
        }
        home.json(&["import"]);
        let read = |command| home.json(&[command, "--since", since, "--until", until]);
        let before = read("report");
        home.json(&PRUNE);
        prop_assert_eq!(figures(&read("report")), figures(&before));
        let (audit, bill) = (read("audit"), before["cost"]["total_usd"].as_f64().unwrap_or(0.0));
        assert_near(usd(&audit["total_usd"]), bill);
        assert_near(audit["parts"].as_object().unwrap().values().map(usd).sum(), bill);
        assert_near(audit["by_host_and_model"].as_array().unwrap().iter().map(|it| usd(&it["total_usd"])).sum(), bill);
    }
}

#[test]
fn a_report_says_which_pruned_turns_it_has_and_which_it_cannot_tell() {
    let home = Home::new();
    Logged::new("c", &TIMES[1..4]).write(&home);
    home.json(&["import"]);
    home.json(&PRUNE);
    let text = |since| home.run(&["report", "--since", since]).stdout;
    assert!(
        text("2026-05").contains("The totals have 3 turns") && !text("2026-05").contains("eft out")
    );
    assert!(
        text("2026-06").contains("The totals have 1 turn")
            && text("2026-06").contains("results of s/echo")
    );
    assert!(text("2026-05-31T22:00:00Z").contains("Left out here: 2 turns"));
    // In Berlin, June begins between the two turns of May 31 in UTC.
    let in_berlin =
        home.run(&["audit", "--since", "2026-06", "--timezone", "Europe/Berlin"]).stdout;
    assert!(
        in_berlin.contains("1 turn in 1 conversation")
            && in_berlin.contains("Left out here: 2 turns"),
        "{in_berlin}"
    );
    assert!(in_berlin.contains("every turn was pruned"), "{in_berlin}");
}

#[test]
fn what_is_only_logged_or_not_yet_pushed_is_not_lost() {
    let (central, home) = (Central::new(""), Home::new());
    Logged::new("pushed", &TIMES[..1]).write(&home);
    central.take(&home, "ann");
    Logged::new("imported", &TIMES[..2]).write(&home);
    home.json(&["import"]);
    Logged::new("logged", &TIMES[..4]).write(&home);
    let refused = home.run(&PRUNE);
    assert!(
        refused.status == 2 && refused.stderr.contains("may lack 6 events from before then"),
        "{}",
        refused.stderr
    );
    central.take(&home, "ann");
    assert_eq!(home.json(&PRUNE)["events"], 7);
    assert_eq!([&home, &central.home].map(|it| it.json(&["report"])["turns"].take()), [7, 7]);
}

#[test]
fn a_log_that_only_a_later_version_can_read_stops_it() {
    let home = Home::new();
    let mut changed = claude_log::reply(2, None);
    changed["message"]["usage"] = json!({"tokens_in": 5});
    home.write(claude_log::LOG, claude_log::lines(&[claude_log::reply(1, None), changed]));
    home.json(&["import"]);
    assert!(home.run(&PRUNE).stderr.contains("upgrade ctxtax, or pass --force"));
    assert_eq!(home.json(&[&PRUNE[..], &["--force"]].concat())["events"], 1);
}

#[test]
fn a_pruned_turn_without_a_price_gets_one_later() {
    let home = Home::new();
    Logged { model: "our-own", ..Logged::new("c", &TIMES[..1]) }.write(&home);
    home.json(&["import"]);
    assert_eq!(home.json(&PRUNE)["events"], 1);
    assert_eq!(home.json(&["report"])["cost"]["unpriced_turns"], 1);
    home.write(".config/ctxtax/prices.toml", "[models.our-own]\ninput = 1\noutput = 0");
    assert_near(usd(&home.json(&["report"])["cost"]["total_usd"]), 0.02);
    home.write(
        ".config/ctxtax/prices.toml",
        "[models.our-own]\ninput = 1\noutput = 0\nlong_above = 9\nlong = { input = 2, output = 0 }",
    );
    assert!(home.run(&["report"]).stdout.contains("`long_above`"));
}
