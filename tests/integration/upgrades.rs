//! Ledgers that releases wrote, on either database.

use serde_json::{Value, json};

use crate::support::fleet::*;
use crate::support::*;

const MIGRATIONS: [&str; 6] = [
    include_str!("../../src/ledger/store/migrations/0001_usage.sql"),
    include_str!("../../src/ledger/store/migrations/0002_modes.sql"),
    include_str!("../../src/ledger/store/migrations/0003_observed.sql"),
    include_str!("../../src/ledger/store/migrations/0004_summaries.sql"),
    include_str!("../../src/ledger/store/migrations/0005_plans.sql"),
    include_str!("../../src/ledger/store/migrations/0006_fleet.sql"),
];

fn at_format(format: usize, rows: &str) -> Home {
    let home = Home::new();
    let opening = match home.has_postgres() {
        true => format!(
            "CREATE SCHEMA ctxtax; CREATE TABLE format AS SELECT {format}::bigint AS version;"
        ),
        false => format!("PRAGMA application_id = 1668577396; PRAGMA user_version = {format};"),
    };
    home.sql(&format!("{opening}{}{rows}", MIGRATIONS[..format].concat()));
    home
}

fn fleet() -> Home {
    at_format(6, include_str!("fixtures/fleet-at-format-6.sql"))
}

/// Against the release's own report of [`fleet`].
fn assert_as_released(home: &Home, flags: &[&str]) {
    let released: Value =
        serde_json::from_str(include_str!("fixtures/fleet-at-format-6.json")).unwrap();
    let report = home.json(&[&["report"], flags].concat());
    assert_eq!(report["turns"], released["turns"]);
    assert_near(usd(&report["cost"]["total_usd"]), usd(&released["total_usd"]));
    assert_near(
        each(&report["by_part"]).map(|it| usd(&it["total_usd"])).sum(),
        usd(&released["total_usd"]),
    );
    for (view, rows) in released["rows"].as_object().unwrap() {
        for (name, figures) in rows.as_object().unwrap() {
            assert_eq!(row(&report[view], name)["turns"], figures[0], "{view} {name}");
            assert_near(usd(&row(&report[view], name)["total_usd"]), usd(&figures[1]));
        }
    }
    let usage = |it: &Value| {
        (
            it["id"].as_str().unwrap().to_owned(),
            Value::from_iter(each(&it["turns"]).map(|turn| turn["usage"].clone())),
        )
    };
    assert_eq!(Value::from_iter(each(&report["conversations"]).map(usage)), released["usage"]);
}

/// The fixture is what the release at format 4 booked: lean and filtered conversations, a host that
/// defers, and a tap beside a proxy. Beside it stands that release's own report of it.
#[test]
fn a_ledger_of_format_4_keeps_its_totals_and_says_what_it_lacks() {
    let home = at_format(4, include_str!("fixtures/booked-at-format-4.sql"));
    let released: Value =
        serde_json::from_str(include_str!("fixtures/booked-at-format-4.json")).unwrap();
    let report = home.json(&["report", "--model", "gpt-5"]);
    let figures = released
        .as_object()
        .unwrap()
        .iter()
        .map(|(pointer, was)| (pointer, usd(was), usd(report.pointer(pointer).unwrap())));
    // The last conversation is of Claude through the tap. Its shares are now fitted turn by turn.
    let is_exact = |pointer: &str| {
        [
            "/turns",
            "/tools",
            "/conversations/0",
            "/conversations/1",
            "/conversations/2",
            "/conversations/3",
        ]
        .iter()
        .any(|it| pointer.starts_with(it))
    };
    for (pointer, was, is) in figures {
        let allowed = if is_exact(pointer) || pointer.ends_with("calls") {
            0.0
        } else {
            (0.05 * was).max(if was > 1.0 { 25.0 } else { 0.0 })
        };
        assert!((was - is).abs() <= allowed, "{pointer}: {is}, not {was}");
    }
    assert!(home.json(&["advise"])["without_facts"].as_u64() > Some(0));
    for command in [&["report"][..], &["bench", "--from-ledger"]] {
        assert!(
            home.run(command).stdout.contains("sizes in other modes are unknown"),
            "{command:?}"
        );
    }
}

#[test]
fn a_dashboards_ledger_of_format_6_keeps_what_was_pushed_and_pruned() {
    let home = fleet();
    assert_as_released(&home, &[]);
    home.json(&["ledger", "prune", "--older-than", "2026-07-02"]);
    let report = home.json(&["report", "--since", "2026-06"]);
    assert_eq!(
        (&report["turns"], &row(&report["by_user"], "ann")["turns"]),
        (&json!(6), &json!(2))
    );
}

#[test]
fn a_conversion_that_is_killed_loses_nothing_and_leaves_no_plain_digest() {
    use sha2::Digest;
    let plain = i64::from_be_bytes(sha2::Sha256::digest(r#"{"n":1}"#)[..8].try_into().unwrap());
    assert!(include_str!("fixtures/fleet-at-format-6.sql").contains(&hex(&plain.to_string())));
    let home = fleet();
    // These calls make the conversion last. Their source is of no conversation of the fixture.
    home.sql(&format!(
        "INSERT INTO sources (id, host, tokenizer, turn_gap_ms, conversation_idle_ms, book) VALUES (1, 'h', 'o200k_base', 500, 1800000, 0);
         WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 20000)
         INSERT INTO calls (writer, sequence, source, target, started, ended, arguments, raw, delivered, failed, estimated, overhead, arguments_digest)
         SELECT 1, n, 1, id, n, n, 1, 1, 1, 0, 0, 0, {plain} FROM numbers, targets"
    ));
    for millis in [20, 60, 150, 300] {
        let _killed = home.start(&["report"]);
        std::thread::sleep(std::time::Duration::from_millis(millis));
    }
    assert_eq!(home.json(&["report", "--until", "2000-01-01"])["by_tool"][0]["calls"], 20_000);
    let digests = home.sql("SELECT DISTINCT arguments_digest FROM calls");
    assert!(digests.len() == 1 && digests[0] != plain.to_string(), "{digests:?}");
    assert_as_released(&home, &["--since", "2026-01"]);
    let bytes = home.ledger_bytes();
    for form in [plain.to_be_bytes().to_vec(), plain.to_string().into_bytes()] {
        assert!(!bytes.windows(form.len()).any(|it| it == form));
    }
}

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn the_sql_views_have_the_bill_that_a_report_gives() {
    let home = fleet();
    Logged { model: "our-own", ..Logged::new("unpriced", &["2026-07-03T09:00:00Z"]) }.write(&home);
    home.json(&["import"]);
    let report = home.json(&["report"]);
    let number = |sql: &str| home.sql(sql)[0].parse::<f64>().unwrap();
    for view in ["bill_by_day", "parts_by_day", "bill_by_conversation"] {
        assert_near(
            number(&format!("SELECT sum(total_usd) FROM {view}")),
            usd(&report["cost"]["total_usd"]),
        );
    }
    assert_near(number("SELECT sum(usd) FROM bill_by_day"), usd(&report["cost"]["usd"]));
    assert_near(
        number("SELECT sum(total_usd) FROM parts_by_day WHERE kind = 'result'"),
        of_kinds(&report, &["result"], "total_usd"),
    );
    assert_eq!(
        home.sql("SELECT day, model, unpriced_turns FROM bill_by_day WHERE total_usd IS NULL"),
        ["2026-07-03|our-own|1"]
    );
    assert_eq!(
        home.sql(
            "SELECT team, user_name, turns FROM bill_by_conversation WHERE conversation = 'new'"
        ),
        ["blue|cyd|3"]
    );
}
