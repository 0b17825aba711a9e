//! Why a cache was lost, and what that cost.

use serde_json::{Value, json};

use crate::support::*;

const PREFIX: u64 = 10_000;

/// Turn `number` of a conversation with Claude, which read so much of its prompt from the cache.
fn turn(number: usize, read: u64) -> Value {
    let exchange = |place| {
        [
            json!({"role": "assistant", "content": format!("answer {place}")}),
            json!({"role": "user", "content": " word".repeat(50)}),
        ]
    };
    let messages: Vec<_> = [json!({"role": "user", "content": "go"})]
        .into_iter()
        .chain((0..number).flat_map(exchange))
        .collect();
    let written = PREFIX + 100 * number as u64 - read;
    let usage = json!({"input_tokens": 3, "cache_read_input_tokens": read, "cache_creation_input_tokens": written});
    json!({
        "model": "claude-sonnet-4-5",
        "system": [{"text": format!("x-anthropic-billing-header: {number}")}, {"text": "Be brief, whatever the user may ask of you."}],
        "tools": [{"name": "Bash"}, {"name": "mcp__git__log", "description": "Old."}, {"name": "mcp__db__ask"}],
        "messages": messages,
        "reply": json!({"usage": usage}).to_string(),
    })
}

#[test]
fn each_planted_cause_is_named_and_priced_and_a_clean_conversation_has_none() {
    let changed = |pointer: &str, value: Value| {
        let mut request = turn(2, 0);
        *request.pointer_mut(pointer).unwrap() = value;
        request
    };
    // Sonnet 4.5 takes $3.75 a million to write and $0.30 to read; Opus 4.5, $6.25 and $0.50.
    let cases = [
        ("tool-list", changed("/tools/1/description", json!("New.")), 3.45),
        (
            "system-prompt",
            changed("/system/1/text", json!("Be thorough, whatever the user may ask.")),
            3.45,
        ),
        ("model", changed("/model", json!("claude-opus-4-5")), 5.75),
        (
            "compaction",
            changed("/messages", json!([{"role": "user", "content": "A summary."}])),
            3.45,
        ),
        ("unknown", turn(2, 0), 3.45),
        ("expired", turn(2, 0), 3.45),
        ("clean", turn(2, PREFIX + 100), 0.0),
    ];
    let mut tap = Tap::new();
    for (name, last, _) in &cases {
        for request in [&turn(0, 0), &turn(1, PREFIX), last] {
            tap.post(
                "/v1/messages",
                &[("x-session-id", name), ("user-agent", "claude-cli/2")],
                request,
            );
        }
    }
    tap.process.stop();
    let six_minutes_later = "UPDATE observed SET started = started + 360000000, ended = ended + 360000000
        WHERE cache_read = 0 AND input > 10100 AND conversation = (SELECT id FROM conversations WHERE name = 'expired')";
    assert_eq!(
        rusqlite::Connection::open(tap.home.ledger()).unwrap().execute(six_minutes_later, []),
        Ok(1)
    );

    let report = tap.home.json(&["report"]);
    let all = |key: &str| report[key].as_array().unwrap().iter();
    for (name, _, per_million) in cases {
        let turns = &all("conversations").find(|it| it["id"] == name).unwrap()["turns"];
        assert!(turns[0]["cache_loss"].is_null() && turns[1]["cache_loss"].is_null());
        let (loss, sum) =
            (&turns[2]["cache_loss"], all("cache_losses").find(|it| it["cause"] == name));
        if name == "clean" {
            assert_eq!((loss, all("cache_losses").len()), (&Value::Null, 6));
        } else {
            let server = json!((name == "tool-list").then_some("git"));
            assert_eq!([&loss["cause"], &loss["server"]], [&json!(name), &server]);
            // What has changed is new, and so was never in the cache.
            let lost = loss["tokens"].as_f64().unwrap();
            let changed = match name {
                "compaction" => 50.0..=200.0,
                "tool-list" | "system-prompt" => 0.0..=30.0,
                _ => 0.0..=0.0,
            };
            assert!(changed.contains(&(10_100.0 - lost)), "{loss}");
            assert!(
                (loss["usd"].as_f64().unwrap() - lost * per_million / 1e6).abs() < 1e-9,
                "{loss}"
            );
            assert_eq!(sum.unwrap()["usd"], loss["usd"]);
        }
    }
    let shown = tap.home.run(&["report"]).stdout;
    assert!(shown.contains("6 turns lost a cache, and paid for 60,"), "{shown}");
}

#[test]
fn a_cache_that_the_provider_keeps_by_itself_is_lost_only_beyond_its_blocks() {
    let mut tap = Tap::new();
    /// The definition that was sent before, and is not sent again.
    const REPLACED: u32 = 14;
    let mut input = vec![json!({"role": "user", "content": "go"})];
    for (tool, total, cached) in
        [("a", 5000, 0), ("a", 5200, 4992), ("b", 5400, 0), ("b", 5600, 5376)]
    {
        let usage =
            json!({"input_tokens": total, "input_tokens_details": {"cached_tokens": cached}});
        let tools = json!([{"name": format!("mcp__s__{tool}")}]);
        let request = json!({"model": "gpt-5", "tools": tools, "input": input, "reply": json!({"usage": usage}).to_string()});
        tap.post("/v1/responses", &[], &request);
        input.push(json!({"role": "assistant", "content": format!("answer {total}")}));
    }
    tap.process.stop();
    let losses = tap.home.json(&["report"])["cache_losses"].take();
    assert_eq!(
        (losses.as_array().unwrap().len(), &losses[0]["server"], &losses[0]["tokens"]),
        (1, &json!("s"), &json!(5200 - REPLACED))
    );
    assert!(
        (losses[0]["usd"].as_f64().unwrap() - f64::from(5200 - REPLACED) * (1.25 - 0.125) / 1e6)
            .abs()
            < 1e-9
    );
}

#[test]
fn what_is_kept_for_an_hour_has_not_expired_after_six_minutes() {
    let mut first = turn(0, 0);
    let usage = json!({"cache_creation_input_tokens": PREFIX, "cache_creation": {"ephemeral_1h_input_tokens": PREFIX - 500}});
    first["reply"] = json!(json!({"usage": usage}).to_string());
    for (read, cause) in [(0, "unknown"), (PREFIX - 500, "expired")] {
        let mut tap = Tap::new();
        for request in [&first, &turn(1, read)] {
            tap.post("/v1/messages", &[], request);
        }
        tap.process.stop();
        let later = "UPDATE observed SET started = started + 360000000, ended = ended + 360000000 WHERE cache_write_1h = 0";
        rusqlite::Connection::open(tap.home.ledger()).unwrap().execute(later, []).unwrap();
        assert_eq!(tap.home.json(&["report"])["cache_losses"][0]["cause"], cause);
    }
}
