//! From calls to the report and the metrics.

use serde_json::{Value, json};

use crate::support::*;

/// `text` padded with words until it costs exactly `target` tokens.
fn costing(target: u64, text: impl Fn(&str) -> String) -> String {
    let padding = |words| " word".repeat(words as usize);
    let words = (target.saturating_sub(tokens(&text("")) + 3)..=target)
        .find(|words| tokens(&text(&padding(*words))) == target);
    padding(words.unwrap())
}

fn taxes(conversation: &Value) -> Vec<u64> {
    conversation["turns"]
        .as_array()
        .unwrap()
        .iter()
        .map(|turn| turn["tax"].as_u64().unwrap())
        .collect()
}

fn echo(proxy: &Proxy, meta: Value) {
    proxy
        .host
        .result("tools/call", json!({"name": "echo", "arguments": {"text": "hi"}, "_meta": meta}));
}

#[test]
fn the_worked_example_in_the_report_and_the_metrics() {
    let definition =
        |padding: &str| json!({"name": "t", "description": padding, "inputSchema": {}});
    let offer = Offer {
        tools: vec![definition(&costing(1000, |padding| definition(padding).to_string()))],
        ..Offer::legacy(&[])
    };
    let (home, server) = (Home::new(), Server::new(offer));
    let mut proxy = home.proxy(&server.entry("s"), &["--metrics", "0"]).greeted();
    proxy.tool_names();
    for (turn, arguments, result) in [(1, 20, 500), (2, 10, 300)] {
        let arguments =
            json!({"a": costing(arguments, |padding| json!({"a": padding}).to_string())});
        let id = proxy.host.start(
            "tools/call",
            json!({"name": "t", "arguments": arguments, "_meta": {"ctxtax/turn": turn}}),
        );
        server.peer().answer(
            &server.peer().expect("tools/call"),
            text_result(&costing(result, str::to_owned)),
        );
        proxy.host.response(&id);
    }
    let metrics = proxy.metrics();
    for line in [
        "ctxtax_turns_total 3",
        "ctxtax_turn_tax_tokens_sum 4350",
        "ctxtax_turn_tax_tokens_bucket{le=\"1000\"} 1",
        "ctxtax_turn_tax_tokens_bucket{le=\"+Inf\"} 3",
        "ctxtax_tax_tokens_total{kind=\"definitions\"} 3000",
        "ctxtax_tax_tokens_total{kind=\"arguments\"} 50",
        "ctxtax_tax_tokens_total{kind=\"results\"} 1300",
        "ctxtax_definition_tokens{server=\"s\",tool=\"t\"} 1000",
        "ctxtax_result_tokens_total{server=\"s\",stage=\"raw\",tool=\"t\"} 800",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in\n{metrics}");
    }
    proxy.finish();
    let report = home.json(&["report"]);
    assert_eq!(taxes(&report["conversations"][0]), [1000, 1520, 1830]);
    assert_eq!(report["conversations"][0]["turn_source"], "declared");
    for view in ["conversations", "by_server", "by_tool", "by_host"] {
        assert_eq!(report[view][0]["cumulative"], 4350, "{view}");
    }
}

#[test]
fn pauses_infer_turns_and_end_conversations() {
    let server = Server::legacy(&["echo", "idle"]);
    for (args, turns) in [
        (["--turn-gap", "1h"], vec![2]),
        (["--turn-gap", "0"], vec![4]),
        (["--conversation-idle", "0"], vec![2, 2, 2]),
    ] {
        let home = Home::new();
        let mut proxy = home.proxy(&server.entry("s"), &args).greeted();
        (0..3).for_each(|_| echo(&proxy, json!({"ctxtax/turn": 1_000_000_000})));
        proxy.finish();
        let report = home.json(&["report"]);
        let conversations = report["conversations"].as_array().unwrap();
        assert_eq!(conversations.iter().map(|it| taxes(it).len()).collect::<Vec<_>>(), turns);
        assert_eq!(
            (&conversations[0]["turn_source"], &report["never_called"][0]["name"]),
            (&json!("inferred"), &json!("idle"))
        );
        assert!(home.run(&["report"]).stdout.contains("Inferred turns are an estimate"));
        assert_eq!(home.json(&["report", "--since", "1h"])["cumulative"], report["cumulative"]);
        assert_eq!(home.json(&["report", "--since", "2999-01-01"])["conversations"], json!([]));
    }
}

#[test]
fn a_declared_conversation_continues_across_processes() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    for turn in [1, 3] {
        let mut proxy = home.proxy(&server.entry("s"), &[]).greeted();
        echo(&proxy, json!({"ctxtax/turn": turn, "ctxtax/conversation": "one"}));
        proxy.finish();
    }
    let (sent, call) = (tokens(&tool("echo").to_string()), tokens(r#"{"text":"hi"}"#) + 1);
    assert_eq!(
        taxes(&home.json(&["report", "--conversation", "one"])["conversations"][0]),
        [sent, sent + call, sent + call, sent + 2 * call]
    );
}

#[test]
fn outside_text_stays_text_and_content_stays_out() {
    let (home, server) = (Home::new(), Server::legacy(&["echo", "=cmd()\x1b[2J\"\n"]));
    let mut proxy =
        home.proxy(&server.entry("s"), &["--metrics", "0", "--ledger", "ledger"]).greeted();
    proxy.host.result("tools/call", json!({"name": "echo", "arguments": {"text": "confidential"}, "_meta": {"ctxtax/conversation": "@x'); DROP TABLE calls;--"}}));
    let id = proxy.host.start("tools/call", json!({"name": "made_up"}));
    server
        .peer()
        .refuse(&server.peer().expect("tools/call"), json!({"code": -32602, "message": "no"}));
    proxy.host.response(&id);
    let metrics = proxy.metrics();
    assert!(
        metrics.contains(r#"\"\n"}"#) && !metrics.contains("made_up") && !metrics.contains("DROP"),
        "{metrics}"
    );
    proxy.finish();

    let report =
        |args: &[&str]| home.run(&[&["report", "--ledger", "ledger"], args].concat()).stdout;
    assert!(report(&[]).contains("=cmd()") && !report(&[]).contains('\x1b'));
    assert!(report(&["--csv"]).contains("\n'@x'); DROP TABLE calls;--,test-host,inferred,"));
    assert!(report(&["--csv", "--by", "tool"]).contains(r#""'=cmd()\u{1b}[2J""\n""#));
    assert!(
        !String::from_utf8_lossy(&std::fs::read(home.path("ledger")).unwrap())
            .contains("confidential")
    );
}

#[test]
fn a_long_run_counts_exactly_and_overflow_is_labelled() {
    let server = Server::legacy(&["echo"]);
    for (queue, estimated) in [("128MiB", 0), ("1KiB", 1)] {
        let home = Home::new();
        let mut proxy = home
            .proxy(
                &format!("limits.meter_queue = '{queue}'\n{}", server.entry("s")),
                &["--metrics", "0"],
            )
            .greeted();
        proxy.call("echo", json!({"text": "A".repeat(1_000_000)}));
        eventually("the count", || proxy.metrics().contains("ctxtax_turns_total 2").then_some(()));
        proxy.finish();
        let report = home.json(&["report"]);
        let counted = report["conversations"][0]["turns"][1]["results"].as_u64().unwrap();
        assert_eq!(
            (&report["estimated_calls"], counted == 125_000, counted > 0),
            (&json!(estimated), estimated == 0, true)
        );
        assert_eq!(home.run(&["report"]).stdout.contains("Estimated from size"), estimated == 1);
    }
}

#[test]
fn turns_that_were_counted_with_different_tokenizers_are_in_one_report() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    for tokenizer in ["cl100k_base", "qwen2"] {
        let mut proxy = home.proxy(&server.entry("s"), &["--tokenizer", tokenizer]).greeted();
        echo(&proxy, json!({}));
        proxy.finish();
    }
    let report = home.json(&["report"]);
    assert_eq!((&report["tokenizer"], &report["turns"]), (&json!("qwen2"), &json!(4)));
    assert_eq!(home.json(&["report", "--tokenizer", "cl100k_base"])["turns"], 4);
}

#[test]
fn a_scrape_during_a_long_call_does_not_count_turns_that_it_will_join() {
    let (home, server) = (Home::new(), Server::legacy(&["slow", "echo"]));
    let proxy = home.proxy(&server.entry("s"), &["--metrics", "0", "--turn-gap", "0"]).greeted();
    let id = proxy.host.start("tools/call", json!({"name": "slow"}));
    let slow = server.peer().expect("tools/call");
    (0..3).for_each(|_| echo(&proxy, json!({})));
    proxy.metrics();
    server.peer().answer(&slow, text_result("done"));
    proxy.host.response(&id);
    assert!(proxy.metrics().contains("ctxtax_turns_total 2\n"));
}

#[test]
fn a_conversation_that_is_taken_up_after_a_long_rest_adds_up_in_the_metrics() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let config = format!("turns.conversation_idle = '20ms'\n{}", server.entry("s"));
    let mut proxy = home.proxy(&config, &["--metrics", "0"]).greeted();
    for turn in [1, 2, 5, 5, 3, 9] {
        for name in ["one", "other"] {
            echo(&proxy, json!({"ctxtax/conversation": name, "ctxtax/turn": turn}));
            std::thread::sleep(std::time::Duration::from_millis(30));
        }
    }
    let metrics = proxy.metrics();
    proxy.finish();
    let report = home.json(&["report"]);
    for (series, field) in [("turns_total", "turns"), ("turn_tax_tokens_sum", "cumulative")] {
        assert!(
            metrics.contains(&format!("ctxtax_{series} {}\n", report[field])),
            "{report}\n{metrics}"
        );
    }
}
