//! The bill by part: its three laws, and how near it comes to what is known of real logs.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::support::claude_log::{LOG, lines, reply, request, result};
use crate::support::fleet::{assert_near, row, usd};
use crate::support::*;

const OF_REPLY: [&str; 2] = ["output", "fee"];

/// A turn whose usage need not fit what its log shows.
#[derive(Clone, Debug)]
struct Step {
    tool: Option<&'static str>,
    words: usize,
    growth: i64,
    percent_read: u64,
    thinks: bool,
    compacts: bool,
}

fn step() -> impl Strategy<Value = Step> {
    let tool = prop::option::of(select(&["Read", "Bash", "mcp__s__ask", "ToolSearch"][..]));
    (
        tool,
        0..400usize,
        -2000..3000i64,
        select(&[0, 50, 100][..]),
        any::<bool>(),
        prop::bool::weighted(0.1),
    )
        .prop_map(|(tool, words, growth, percent_read, thinks, compacts)| Step {
            tool,
            words,
            growth,
            percent_read,
            thinks,
            compacts,
        })
}

/// Four turns a day.
fn log_of(id: usize, steps: &[Step], shows_tools: bool) -> String {
    let mut rows = if shows_tools {
        request(&[tool("mcp__s__ask"), tool("Read")]).to_vec()
    } else {
        Vec::new()
    };
    let mut input = 5000u64;
    for (number, step) in (1..).zip(steps) {
        let first = rows.len();
        let before = std::mem::replace(&mut input, 0);
        input = before.saturating_add_signed(step.growth).max(1);
        let read = before.min(input) * step.percent_read / 100;
        let mut turn = reply(number, step.tool);
        turn["message"]["id"] = json!(format!("{id}-{number}"));
        turn["message"]["usage"] = json!({"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": input - read, "output_tokens": 300});
        turn["message"]["content"]
            .as_array_mut()
            .unwrap()
            .extend(step.thinks.then(|| json!({"type": "thinking", "thinking": ""})));
        rows.extend([
            json!({"type": "user", "message": {"content": "Go on."}}),
            turn,
            result(number, step.words),
        ]);
        rows.extend(
            step.compacts.then(|| json!({"type": "system", "subtype": "compact_boundary"})),
        );
        rows[first..].iter_mut().for_each(|row| {
            row["timestamp"] = json!(format!("2026-06-{:02}T12:00:{number:02}Z", 1 + number / 4))
        });
    }
    rows.iter_mut().for_each(|row| row["sessionId"] = json!(format!("c{id}")));
    lines(&rows)
}

fn sum(report: &Value, figure: &str, is_wanted: impl Fn(&str) -> bool) -> f64 {
    each(&report["by_part"])
        .filter(|it| is_wanted(it["kind"].as_str().unwrap()))
        .filter_map(|it| it[figure].as_f64())
        .sum()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4, rng_seed: prop::test_runner::RngSeed::Fixed(1), max_shrink_iters: 8, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn parts_add_up_to_the_input_and_to_the_bill_in_every_period(
        conversations in prop::collection::vec((prop::collection::vec(step(), 1..12), any::<bool>()), 10..20),
    ) {
        let home = Home::new();
        for (id, (steps, shows_tools)) in conversations.iter().enumerate() {
            home.write(&format!(".claude/projects/p/c{id}.jsonl"), log_of(id, steps, *shows_tools));
        }
        home.json(&["import"]);
        // The last period has one turn of each conversation.
        for [since, until] in [["2026-06", "2026-06"], ["2026-06-02", "2026-06-02"], ["2026-06-02T12:00:05Z", "2026-06-02T12:00:06Z"]] {
            let report = home.json(&["report", "--since", since, "--until", until]);
            let turns = || each(&report["conversations"]).flat_map(|it| each(&it["turns"]));
            prop_assert_eq!(sum(&report, "tokens", |kind| !OF_REPLY.contains(&kind)), turns().map(|it| usd(&it["usage"]["input"])).sum::<f64>());
            assert_near(sum(&report, "total_usd", |_| true), turns().map(|it| usd(&it["total_usd"])).sum());
            assert_near(sum(&report, "total_usd", |_| true), usd(&report["cost"]["total_usd"]));
            let of_mcp = each(&report["by_part"]).filter(|it| it["server"].is_string() || it["kind"] == "lookup");
            prop_assert!(of_mcp.map(|it| usd(&it["total_usd"])).sum::<f64>() >= usd(&report["cost"]["usd"]) - 1e-9);
            prop_assert!(each(&report["by_part"]).all(|it| (0.0..=usd(&it["total_usd"])).contains(&usd(&it["lost_usd"]))));
        }
    }
}

/// A fixed prompt of 10,000 tokens, a file of 1,000, and a cache that is lost once.
fn reading_a_file() -> Home {
    let usage = [(0, 10_000), (10_000, 1100), (11_100, 0), (0, 11_100)];
    let rows = (1..).zip(usage).flat_map(|(number, (read, written))| {
        let mut turn = reply(number, (number == 1).then_some("Bash"));
        turn["message"]["usage"] = json!({"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": written, "output_tokens": 10});
        turn["message"]["content"].get_mut(0).into_iter().for_each(|call| call["input"] = json!({"command": "cd /private/place && cat notes.txt"}));
        [turn].into_iter().chain((number == 1).then(|| result(1, 1000)))
    });
    let home = Home::new();
    home.write(LOG, lines(&Vec::from_iter(rows)));
    home
}

#[test]
fn a_part_is_priced_by_its_place_and_the_screens_open_with_the_bill() {
    let home = reading_a_file();
    let audit = home.json(&["audit", "--since", "2026-06"]);
    // Sonnet 4.6 takes $3.75 a million to write and $0.30 to read.
    let prompt = ["fixed", "system", "definition"];
    assert_eq!(of_kinds(&audit, &prompt, "tokens"), 40_000.0);
    assert_near(of_kinds(&audit, &prompt, "total_usd"), 10_000.0 * (2.0 * 3.75 + 2.0 * 0.3) / 1e6);
    assert_near(of_kinds(&audit, &prompt, "lost_usd"), 10_000.0 * 3.45 / 1e6);
    let file = each(&audit["by_part"]).find(|it| it["kind"] == "result").unwrap();
    assert_eq!(
        [&file["name"], &file["server"], &file["detail"]],
        [&json!("Bash"), &Value::Null, &json!("cat")]
    );
    assert_near(usd(&file["total_usd"]), usd(&file["tokens"]) / 3.0 * (2.0 * 3.75 + 0.3) / 1e6);
    assert!(!String::from_utf8_lossy(&home.ledger_bytes()).contains("private"));

    let text = home.run(&["audit", "--since", "2026-06"]).stdout;
    let opening = Vec::from_iter(text.lines().take(4));
    assert!(
        opening[0].starts_with("$0.0902 spent")
            && opening[2].starts_with(" fixed prompt (not shown")
            && opening[3].starts_with(" results of Bash (cat)"),
        "{text}"
    );
    assert!(text.contains("$0.0383 (42.5%) went on sending again"), "{text}");
    assert!(home.run(&["report"]).stdout.starts_with("The bill is $0.0902"));
    assert!(home.run(&["report", "--by", "part", "--csv"]).stdout.contains("\nresult,Bash,,cat,"));
    assert!(home.run(&["audit"]).stdout.contains("The logs are from 2026-06-01 to 2026-06-01"));

    let metrics = home.start(&["dashboard", "--listen", "0"]).metrics();
    let series = r#"ctxtax_part_tokens_total{host="claude-code",kind="result",team="(none)"}"#;
    assert!(metrics.contains(&format!("{series} {}", file["tokens"])), "{metrics}");
}

#[test]
fn the_dearest_conversations_come_with_what_made_them_dear() {
    let home = reading_a_file();
    fleet::Logged::new("cheap", &["2026-06-01T09:00:00Z"]).write(&home);
    let audit = home.json(&["audit", "--since", "2026-06"]);
    let figures = each(&audit["dearest_conversations"])
        .map(|it| json!([it["id"], it["turns"], it["mean_context"]]));
    assert_eq!(Value::from_iter(figures), json!([["c1", 4, 10_825], ["cheap", 1, 20_000]]));
    assert!(home.run(&["audit", "--since", "2026-06"]).stdout.contains("; lost caches 42.5%"));
}

#[test]
fn each_large_kind_is_near_what_the_model_received() {
    let Some(samples) = corpus("context") else { return };
    let kinds: [(&[&str], &[&str]); 8] = [
        (
            &["definition", "instructions"],
            &["builtin_tool", "mcp_tool", "deferred_names", "mcp_instructions"],
        ),
        (&["system"], &["system_prompt"]),
        (&["memory"], &["memory"]),
        (&["skill"], &["skill", "skill_listing"]),
        (&["agent"], &["agent_listing"]),
        (&["hook"], &["hook"]),
        (&["reminder"], &["reminder"]),
        (&["result"], &["tool_result"]),
    ];
    for host in ["claude-code", "codex"] {
        let home = Home::like(&samples.join(host));
        let expected: Value = serde_json::from_str(&home.read("expected.json")).unwrap();
        let received = json!({"by_part": Vec::from_iter(each(&expected["turns"]).flat_map(|it| each(&it["parts"])))});
        let audit = home.json(&["audit", "--since", "2026-01"]);
        assert_eq!(
            sum(&audit, "tokens", |kind| !OF_REPLY.contains(&kind)),
            sum(&received, "tokens", |_| true)
        );
        for (ours, theirs) in kinds {
            let (booked, sent) =
                (of_kinds(&audit, ours, "tokens"), of_kinds(&received, theirs, "tokens"));
            assert!((booked - sent).abs() <= 0.15 * sent, "{host} {ours:?}: {booked} for {sent}");
        }
        assert_eq!(row(&audit["by_part"], "triage")["kind"], "skill");
    }
}

#[test]
fn real_logs_have_the_references_turns_and_input_and_little_is_unexplained() {
    let Some(folder) = corpus("real-logs") else { return };
    let expected: Value =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let (mut bill, mut unexplained) = (0.0, 0.0);
    for (set, hosts) in expected.as_object().unwrap() {
        let home = unpacked(&folder, set);
        let audit = home.json(&["audit", set, "--since", "2025-01"]);
        let totals = hosts
            .as_object()
            .unwrap()
            .values()
            .flat_map(|it| [&it["totals"], &it["progress_only"]]);
        let total = |figure: &str| totals.clone().filter_map(|it| it[figure].as_f64()).sum::<f64>();
        assert_eq!(
            [usd(&audit["turns"]), sum(&audit, "tokens", |kind| !OF_REPLY.contains(&kind))],
            [total("turns"), total("input")],
            "{set}"
        );
        bill += usd(&audit["total_usd"]);
        unexplained += of_kinds(&audit, &["unexplained"], "total_usd");
    }
    assert!(unexplained < 0.05 * bill, "{unexplained} of {bill}");
}
