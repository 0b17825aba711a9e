//! LiteLLM's and Bedrock's logs.

use serde_json::{Value, json};

use crate::support::fleet::{assert_near, row, usd};
use crate::support::reports::*;
use crate::support::*;

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn report_of(files: &[(&str, Vec<u8>)]) -> Value {
    let home = Home::new();
    files.iter().for_each(|(name, bytes)| home.write(&format!("bucket/{name}"), bytes));
    assert_eq!(home.json(&["import", "bucket"])["problems"], json!([]));
    home.json(&["report"])
}

fn two_conversations() -> Vec<Value> {
    ["a", "b"].iter().flat_map(|id| (0..3).map(|turn| payload(id, turn))).collect()
}

#[test]
fn the_samples_give_their_totals_also_twice_over_and_shuffled() {
    let Some(folder) = corpus("telemetry") else { return };
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let expected: Value = serde_json::from_str(&read("expected.json")).unwrap();
    for (name, expected) in expected.as_object().unwrap() {
        let text = read(name);
        let once = report_of(&[(name, text.clone().into())]);
        let mut expected = expected.clone();
        if let Some(total) = expected.as_object_mut().unwrap().remove("total_usd") {
            assert!((usd(&once["cost"]["total_usd"]) - usd(&total)).abs() < 1e-6);
        }
        assert_eq!(totals(&once), expected, "{name}");
        let unexplained = of_kinds(&once, &["unexplained"], "total_usd");
        assert!(unexplained < 0.25 * usd(&once["cost"]["total_usd"]), "{name}: {unexplained}");
        let mixed = shuffled(text.lines().chain(text.lines()).collect()).join("\r\n");
        let again = report_of(&[("first.log", mixed.into()), ("second.json.gz", gzip(&text))]);
        assert_eq!((totals(&again), &again["by_part"]), (expected, &once["by_part"]), "{name}");
    }
}

#[test]
fn payloads_get_the_taps_account_and_the_gateways_names() {
    let report = report_of(&[("log.jsonl", lines(&shuffled(two_conversations())).into())]);
    assert_eq!((each(&report["conversations"]).len(), &report["turns"]), (2, &json!(6)));
    assert_near(usd(&report["cost"]["total_usd"]), 1.5);
    for (view, name) in [
        ("by_user", "dee"),
        ("by_team", "support"),
        ("by_service", "helpdesk"),
        ("by_model", "gpt-5"),
    ] {
        assert_eq!(row(&report[view], name)["turns"], 6);
    }
    assert_eq!(
        Vec::from_iter(each(&report["by_tool"]).map(|it| (&it["server"], &it["calls"]))),
        [(&json!("fs"), &json!(4))]
    );
    assert_eq!(row(&report["by_part"], "own_tool")["server"], Value::Null);
    assert_eq!(report["conversations"][0]["turns"][0]["alias"], "support-default");
    assert_eq!(report["conversations"][0]["mode"], "always-on");
}

#[test]
fn every_layout_of_a_bucket_gives_the_same() {
    let rows = two_conversations();
    let clean = report_of(&[("log.jsonl", lines(&rows).into())]);
    let of_spend_log = |it: &Value| {
        let request = json!({"messages": it["messages"], "tools": it["model_parameters"]["tools"]});
        let started = 40 + it["startTime"].as_u64().unwrap() % 20;
        json!({
            "request_id": it["id"], "call_type": "acompletion", "session_id": it["id"], "model": "gpt-5", "cache_hit": "None",
            "startTime": format!("2026-05-28 20:26:{started}"), "spend": 0.25, "prompt_tokens": it["prompt_tokens"], "completion_tokens": 20,
            "metadata": it["metadata"].to_string(), "messages": {}, "proxy_server_request": request.to_string(), "response": it["response"],
        })
    };
    let each_alone =
        Vec::from_iter(rows.iter().map(|it| {
            (format!("2026-05-28/{}.json", it["id"].as_str().unwrap()), format!("{it:#}"))
        }));
    let layouts: [Vec<(&str, Vec<u8>)>; 5] = [
        vec![("batch.json", format!("\u{feff}{:#}", json!(rows)).into())],
        vec![("firehose-1", gzip(String::from_iter(rows.iter().map(Value::to_string))))],
        each_alone.iter().map(|(name, text)| (name.as_str(), text.clone().into())).collect(),
        vec![(
            "spend.json",
            json!({"data": Vec::from_iter(rows.iter().map(of_spend_log))}).to_string().into(),
        )],
        vec![
            ("log.jsonl", lines(&rows).into()),
            ("spend.jsonl", lines(&Vec::from_iter(rows.iter().map(of_spend_log))).into()),
        ],
    ];
    for files in layouts {
        let report = report_of(&files);
        assert_eq!(
            (totals(&report), &report["by_part"]),
            (totals(&clean), &clean["by_part"]),
            "{}",
            files[0].0
        );
    }
}

#[test]
fn what_was_not_billed_is_no_turn_and_what_was_redacted_keeps_its_bill() {
    let mut rows = two_conversations();
    rows[0]["cache_hit"] = json!(true);
    (rows[1]["status"], rows[1]["completion_tokens"], rows[1]["response"]) =
        (json!("failure"), json!(0), Value::Null);
    rows[2..].iter_mut().for_each(|it| {
        it["messages"] = json!([{"role": "user", "content": "redacted-by-litellm"}])
    });
    let report = report_of(&[("log.jsonl", lines(&rows).into())]);
    assert_eq!((&report["turns"], usd(&report["cost"]["total_usd"])), (&json!(4), 1.0));
    assert!(usd(&report["by_tool"][0]["usd"]) > 0.0);
    assert_eq!(report["never_called"], json!([]));

    let home = Home::new();
    home.write("log.jsonl", lines(&rows));
    let screen = home.run(&["audit", "log.jsonl", "--since", "2020-01-01"]).stdout;
    let is_told =
        ["definitions and no calls", "a gateway gave its own cost"].map(|it| screen.contains(it));
    assert!(is_told == [true; 2] && !screen.contains("never called"), "{screen}");
}

#[test]
fn a_named_file_that_cannot_be_read_fails_the_import_and_a_damaged_line_does_not() {
    let (home, text) = (Home::new(), lines(&two_conversations()));
    let whole = gzip(&text);
    for (name, bytes) in [
        ("spend.csv", b"request_id,spend".to_vec()),
        ("other.json", b"{\"a\": 1}".to_vec()),
        ("cut.gz", whole[..40].to_vec()),
    ] {
        home.write(name, bytes);
        for _ in 0..2 {
            let outcome = home.run(&["import", name]);
            assert!(
                outcome.status == 2 && outcome.stderr.contains(name),
                "{name}: {}",
                outcome.stderr
            );
        }
    }
    home.write("log.jsonl", format!("{}\n{text}", &text[..200]));
    let summary = home.json(&["import", "log.jsonl"]);
    assert_eq!(summary["new_turns"], 6);
    assert!(
        summary["problems"][0]["reason"]
            .as_str()
            .unwrap()
            .starts_with("1 record could not be read")
    );
    assert!(!String::from_utf8_lossy(&home.ledger_bytes()).contains("hunter2"));
}

#[test]
fn reports_are_of_other_people_and_so_are_never_pushed() {
    let home = Home::new();
    home.write("log.jsonl", lines(&two_conversations()));
    home.json(&["import", "log.jsonl"]);
    let outcome = home.run(&["push", "http://127.0.0.1:1", "--dry-run"]);
    assert!(outcome.status == 0 && !outcome.stdout.contains("gpt-5"), "{}", outcome.stdout);
}

#[test]
fn bedrocks_invocation_logs_give_the_parts_that_the_tap_gives() {
    let Some(folder) = corpus("recorded") else { return };
    let text = ["bedrock-converse.jsonl", "bedrock-invoke.jsonl"]
        .map(|name| std::fs::read_to_string(folder.join(name)).unwrap())
        .concat();
    let pairs = text
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|it| it["response"].is_object());
    let (mut tap, mut files) = (Tap::new(), Vec::new());
    for (number, pair) in pairs.enumerate() {
        let (id, path) = (pair["id"].as_str().unwrap(), pair["url_path"].as_str().unwrap());
        let mut request = pair["request"].clone();
        request["reply"] = json!(pair["response"].to_string());
        tap.post(path, &[("ctxtax-conversation", id)], &request);
        let mut record = json!({
            "schemaType": "ModelInvocationLog", "timestamp": "2026-06-01T12:00:00Z", "requestId": id, "modelId": pair["model"],
            "identity": {"arn": "arn:aws:sts::123456789012:assumed-role/Developer/dee"}, "requestMetadata": {"session": id, "team": "red"},
            "operation": if path.ends_with("converse") { "Converse" } else { "InvokeModel" },
            "input": {"inputBodyJson": pair["request"]}, "output": {"outputBodyJson": pair["response"]},
        });
        if number % 2 == 0 {
            record["input"] =
                json!({"inputBodyS3Path": format!("s3://logs/12/data/{id}_input.json.gz")});
            files.push((format!("12/data/{id}_input.json.gz"), gzip(pair["request"].to_string())));
        }
        files.push((
            format!("12/{id}.json.gz"),
            gzip(format!("2026-06-01T12:00:01.000Z {record}\n")),
        ));
    }
    tap.conversations();
    let logged = report_of(&Vec::from_iter(
        files.iter().map(|(name, bytes)| (name.as_str(), bytes.clone())),
    ));
    let sizes =
        |report: &Value| {
            std::collections::BTreeSet::from_iter(each(&report["by_part"]).map(|it| {
                format!("{} {} {} {}", it["kind"], it["server"], it["name"], it["tokens"])
            }))
        };
    assert_eq!(sizes(&logged), sizes(&tap.home.json(&["report"])));
    assert!(logged["turns"].as_u64() > Some(40));
    assert_eq!(
        (&row(&logged["by_user"], "dee")["turns"], &row(&logged["by_team"], "red")["turns"]),
        (&logged["turns"], &logged["turns"])
    );
}

#[test]
fn the_tap_takes_the_model_behind_an_alias_from_the_gateways_header() {
    let (home, gateway) = (
        Home::new(),
        HttpMock::new(|_| {
            HttpReply::json(json!({"model": "support-default", "usage": {"prompt_tokens": 1000, "completion_tokens": 10}}))
            .with("x-litellm-model-name", "anthropic/claude-sonnet-4-5")
        }),
    );
    let mut tap = home.start(&["tap", "--listen", "0", "--upstream", &gateway.origin]);
    let request =
        json!({"model": "support-default", "messages": [{"role": "user", "content": "Go."}]});
    http("POST", &format!("{}/v1/chat/completions", tap.origin()), &[], &request.to_string())
        .text();
    tap.stop();
    assert_near(
        usd(&row(&home.json(&["report"])["by_model"], "claude-sonnet-4-5")["total_usd"]),
        0.00315,
    );
}

#[test]
fn whole_requests_without_a_call_do_show_that_a_tool_was_unused() {
    let mut row = payload("a", 0);
    row["response"]["choices"][0]["message"] = json!({"role": "assistant", "content": "Hello."});
    let report = report_of(&[("log.jsonl", lines(&[row]).into())]);
    assert!(each(&report["never_called"]).any(|it| it["name"] == "read"), "{report}");
}

#[test]
fn requests_that_open_alike_are_billed_to_their_own_users_and_teams() {
    let request = |number: u64| {
        let mut row = payload("a", 1);
        row["id"] = json!(format!("r{number}"));
        row["metadata"]["user_api_key_user_id"] = json!(format!("u{}", number % 3));
        row["metadata"]["user_api_key_team_alias"] = json!(format!("t{}", number % 2));
        row
    };
    let report = report_of(&[("log.jsonl", lines(&Vec::from_iter((0..12).map(request))).into())]);
    let turns = |view: &str| Vec::from_iter(each(&report[view]).map(|it| it["turns"].clone()));
    assert_eq!((turns("by_user"), turns("by_team")), (vec![json!(4); 3], vec![json!(6); 2]));
}

#[test]
fn beside_meta_tools_an_agents_own_tool_is_not_mcps() {
    let mut logged = payload("a", 0);
    logged["model_parameters"]["tools"] = ["own_tool", "search_tools", "call_tool"].iter()
        .map(|name| json!({"type": "function", "function": {"name": name, "description": "Does it."}})).collect();
    let report = report_of(&[("log.jsonl", lines(&[logged]).into())]);
    assert_eq!(row(&report["by_part"], "own_tool")["server"], Value::Null);
    assert_eq!(row(&report["by_part"], "call_tool")["server"], "(ctxtax)");
}

#[test]
fn a_charge_without_tokens_and_figures_in_quotes_are_booked() {
    let (mut image, mut quoted) = (payload("a", 0), payload("b", 0));
    (image["call_type"], image["response"]) = (json!("aimage_generation"), json!({}));
    (image["prompt_tokens"], image["completion_tokens"]) = (json!(0), json!(0));
    (quoted["prompt_tokens"], quoted["completion_tokens"], quoted["response"]["usage"]) =
        (json!("70"), json!("20"), Value::Null);
    let report = report_of(&[("log.json.1", lines(&[image, quoted]).into())]);
    assert_near(usd(&report["cost"]["total_usd"]), 0.5);
    assert_eq!((&totals(&report)["input"], &totals(&report)["output"]), (&json!(70), &json!(20)));
}

#[test]
fn a_text_that_the_spend_log_has_cut_keeps_its_size() {
    let result_in = |text: String| {
        let mut logged = payload("a", 1);
        (logged["messages"][3]["content"], logged["prompt_tokens"]) = (json!(text), json!(5100));
        of_kinds(&report_of(&[("log.jsonl", lines(&[logged]).into())]), &["result"], "tokens")
    };
    let words = |count| " word".repeat(count);
    let cut = |skipped: u64| {
        format!(
            "{}... (litellm_truncated skipped {skipped} chars. It is a safeguard) ...{}",
            words(140),
            words(260)
        )
    };
    assert_eq!(result_in(cut(23_000)), result_in(words(5000)));
    assert!(result_in(cut(999_999_999)) < 500.0);
}

#[test]
fn bedrocks_usage_is_the_fuller_of_the_records_and_the_replys() {
    let usage_of = |request: Value, reply: Value, output: u64| {
        let record = json!({
            "schemaType": "ModelInvocationLog", "timestamp": "2026-06-01T12:00:00Z", "requestId": "r", "operation": "InvokeModel",
            "modelId": "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "input": {"inputTokenCount": 1000, "inputBodyJson": request}, "output": {"outputTokenCount": output, "outputBodyJson": reply},
        });
        let report = report_of(&[("log.json", record.to_string().into())]);
        (
            ["input", "cache_read", "output"].map(|key| totals(&report)[key].as_u64().unwrap()),
            usd(&report["cost"]["total_usd"]),
        )
    };
    let request = json!({"messages": [{"role": "user", "content": "Go."}]});
    let cached = json!({"input_tokens": 1000, "cache_read_input_tokens": 9000, "cache_creation_input_tokens": 500, "cache_creation": {"ephemeral_1h_input_tokens": 500}, "output_tokens": 20});
    let (tokens, bill) = usage_of(Value::Null, json!({"usage": cached}), 20);
    assert_eq!(tokens, [10_500, 9000, 20]);
    assert_near(bill, (1000.0 * 3.0 + 9000.0 * 0.3 + 500.0 * 6.0 + 20.0 * 15.0) / 1e6);
    let of_nova = json!({"usage": {"inputTokens": 1000, "cacheReadInputTokenCount": 9000, "outputTokens": 20}});
    assert_eq!(usage_of(request.clone(), of_nova, 20).0, [10_000, 9000, 20]);
    let opening = json!([{"type": "message_start", "message": {"usage": {"input_tokens": 1000, "output_tokens": 1}}}]);
    assert_eq!(usage_of(request, opening, 500).0, [1000, 0, 500]);
}

#[test]
fn an_archive_or_a_table_in_a_bucket_is_named() {
    let home = Home::new();
    home.write("bucket/log.jsonl", lines(&two_conversations()));
    ["day.json.xz", "spend.CSV", "README.md"]
        .iter()
        .for_each(|name| home.write(&format!("bucket/{name}"), "x"));
    let screen = home.run(&["import", "bucket"]).stdout;
    let is_named = ["day.json.xz: records are read only as JSON", "spend.CSV", "README"]
        .map(|it| screen.contains(it));
    assert_eq!(is_named, [true, true, false], "{screen}");
}
