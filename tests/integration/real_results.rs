//! A real question about each real large result, checked against an answer worked out here.

use serde_json::{Value, json};

use crate::support::*;

type Expected = fn(&str) -> Value;

fn parsed(text: &str, pointer: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(text)
        .unwrap()
        .pointer(pointer)
        .unwrap()
        .as_array()
        .unwrap()
        .clone()
}

fn test_files(entries: &[Value]) -> usize {
    let count = |entry: &Value| match entry["children"].as_array() {
        Some(children) => test_files(children),
        None => usize::from(entry["name"].as_str().unwrap().ends_with("_test.go")),
    };
    entries.iter().map(count).sum()
}

/// The file, field names that its preview must show, the query, and the answer.
const QUESTIONS: [(&str, &[&str], &str, &str, Expected); 9] = [
    ("github-issues", &["comments", "number"], "jq", "max_by(.comments).number", |text| {
        parsed(text, "").iter().max_by_key(|issue| issue["comments"].as_u64()).unwrap()["number"]
            .clone()
    }),
    (
        "kubernetes-pods",
        &["containerStatuses", "qosClass"],
        "jq",
        r#"[.items[] | select(.status.qosClass == "Burstable").metadata.name]"#,
        |text| {
            let pods = parsed(text, "/items")
                .into_iter()
                .filter(|pod| pod["status"]["qosClass"] == "Burstable");
            pods.map(|pod| pod["metadata"]["name"].clone()).collect()
        },
    ),
    (
        "earthquakes-geojson",
        &["features", "mag", "place"],
        "jq",
        "[.features[].properties | select(.mag >= 6).place]",
        |text| {
            let strong = parsed(text, "/features")
                .into_iter()
                .filter(|it| it["properties"]["mag"].as_f64() >= Some(6.0));
            strong.map(|it| it["properties"]["place"].clone()).collect()
        },
    ),
    (
        "git-log",
        &["Message:"],
        "js",
        "text.match(/^Message: .?Merge pull request/gm).length",
        |text| {
            json!(
                text.lines()
                    .filter(
                        |line| line.starts_with("Message: ") && line.contains("Merge pull request")
                    )
                    .count()
            )
        },
    ),
    (
        "directory-tree",
        &["children", "name"],
        "jq",
        r#"[.. | objects | select(.name | endswith("_test.go"))] | length"#,
        |text| json!(test_files(&parsed(text, ""))),
    ),
    (
        "birdstrikes-csv",
        &["\"Cost Total $\""],
        "js",
        r#"data.reduce((sum, row) => sum + Number(row["Cost Total $"]), 0)"#,
        |text| {
            let mut reader = csv::Reader::from_reader(text.as_bytes());
            let column =
                reader.headers().unwrap().iter().position(|name| name == "Cost Total $").unwrap();
            json!(
                reader
                    .records()
                    .map(|row| row.unwrap()[column].parse::<u64>().unwrap())
                    .sum::<u64>()
            )
        },
    ),
    ("tang-poems", &["author"], "jq", r#"map(select(.author == "李白")) | length"#, |text| {
        json!(parsed(text, "").iter().filter(|poem| poem["author"] == "李白").count())
    }),
    (
        "thai-law-titles",
        &["พระราช"],
        "js",
        r#"text.split("\n").filter(title => title.includes("ภาษี")).length"#,
        |text| json!(text.lines().filter(|title| title.contains("ภาษี")).count()),
    ),
    (
        "test-run-log",
        &["test_"],
        "jq",
        r#"split("\n") | map(select(contains("... skipped"))) | length"#,
        |text| json!(text.lines().filter(|line| line.contains("... skipped")).count()),
    ),
];

#[test]
fn each_is_answered_exactly_within_two_thousand_tokens() {
    let Some(folder) = corpus("results") else { return };
    let (home, server) = (Home::new(), Server::legacy(&["fetch"]));
    let proxy =
        home.proxy(&(server.entry("s") + "[sandbox]\ntime = '25s'"), &["--filter"]).greeted();
    for (file, fields, language, code, expected) in QUESTIONS {
        let result: Value =
            serde_json::from_slice(&std::fs::read(folder.join(format!("{file}.json"))).unwrap())
                .unwrap();
        let preview = proxy.answered(&server, "fetch", json!({}), result.clone());
        let (shown, handle) = (text_of(&preview), handle_of(&preview));
        assert!(
            tokens(shown) <= 1000 && fields.iter().all(|field| shown.contains(field)),
            "{shown}"
        );
        assert!(preview["result"].get("structuredContent").is_none());
        let answer = proxy.query(handle, language, code);
        let expected = expected(result["content"][0]["text"].as_str().unwrap());
        assert!(expected != 0 && expected != json!([]), "{file}: the question has no answer");
        assert_eq!(text_of(&answer), expected.to_string(), "{file}");
        let asked = json!({"handle": handle, language: code}).to_string();
        let entered = tokens(shown) + tokens(&asked) + tokens(text_of(&answer));
        println!("{file}: {entered} tokens entered the context\n{shown}\n");
        assert!(entered <= 2000, "{file}: {entered}");
    }
}
