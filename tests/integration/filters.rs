//! jq and JavaScript over a result: the model's own, and standing ones.

use serde_json::{Value, json};

use crate::support::*;

fn start(home: &Home, server: &Server) -> Proxy {
    home.proxy(&server.entry("s"), &["--mode", "deferred", "--filter"]).greeted()
}

#[test]
fn the_answer_comes_alone_and_the_handle_after_it() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    let data = r#"[{"n": 2, "s": "a,\"b"}, {"n": 4, "s": "\ud83d"}]"#;
    for (language, code, expected) in [
        ("jq", "map(.n) | {mean: (add / length)}", r#"{"mean":3}"#),
        ("jq", ".[].s", "a,\"b\n\u{fffd}"),
        ("jq", ".[0] | [.n, .s] | @csv, @tsv", "2,\"a,\"\"b\"\n2\ta,\"b"),
        ("jq", "INDEX(.n) | keys, (\"2\" | IN(\"1\", \"2\"))", "[\"2\",\"4\"]\ntrue"),
        (
            "jq",
            r#"group_by(.n > 0) | map("\(length) \(.[0].s | test("A"; "i"))")"#,
            r#"["2 true"]"#,
        ),
        ("jq", "$text | length", "49"),
        ("jq", "empty", "(no output)"),
        (
            "jq",
            r#"["", "1,2", "2024-01-02", "007", "1.5"] | map(try tonumber catch "no")"#,
            r#"["no","no","no",7,1.5]"#,
        ),
        (
            "jq",
            r#"reduce .[] as $row ({}; .["k"].sum += $row.n) | setpath(["a", "b"]; 1)"#,
            r#"{"k":{"sum":6},"a":{"b":1}}"#,
        ),
        (
            "jq",
            "[range(5)] | del(.[0, 2]), del(.[] | select(. > 1)), del(.[1:]), .[(length - 1) / 2]",
            "[1,3,4]\n[0,1]\n[0]\n2",
        ),
        (
            "jq",
            r#"{b: 1, a: 2, c: 3, d: 4} | del(.b, .x.y) | with_entries(.value |= . > 2) | to_entries | sort | from_entries"#,
            r#"{"a":false,"c":true,"d":true}"#,
        ),
        (
            "jq",
            r#"([{Key: "a", Value: 1}] | from_entries), ([1, null, "a"] | join(","))"#,
            "{\"a\":1}\n1,,a",
        ),
        (
            "jq",
            r#""中文 École" | [scan("\\w+")], test("école"; "i"), sub("(?<c>\\p{Han})"; "<\(.c)>"), match("c").offset"#,
            "[\"中文\",\"École\"]\ntrue\n<中>文 École\n4",
        ),
        ("js", "const a = 1, b = 2;\n{a, b}", r#"{"a":1,"b":2}"#),
        ("js", "data.length; ", "2"),
        ("js", "{first: data[0].n} // why", r#"{"first":2}"#),
        ("js", "const data2 = await data;\nreturn new Set(data2.map(row => row.n))", "[2,4]"),
        ("js", "let sum = 0; for (const row of data) sum += row.n; sum", "6"),
        ("js", "rows => rows[1].s", "\u{fffd}"),
        ("js", "console.log(text.length)", "49"),
        ("js", "''", "\"\""),
    ] {
        let response = proxy.filtered(data, language, code);
        assert_eq!(text_of(&response), expected, "{code}");
        assert!(
            note_of(&response).contains(handle_of(&response)) && tokens(note_of(&response)) < 50
        );
    }
    assert!(
        error_of(&proxy.call("call_tool", json!({"name": "echo", "jq": ".", "js": "1"})))
            .contains("not both")
    );
}

#[test]
fn a_failed_filter_does_not_cost_a_second_call() {
    let (home, server) = (Home::new(), Server::legacy(&["pay"]));
    let proxy = start(&home, &server);
    for (language, code, expected) in [
        ("jq", ".paid[", "syntax error"),
        ("jq", "nope(1)", "undefined filter nope"),
        ("jq", ".paid[]", "Cannot iterate over number (5)"),
        (
            "js",
            "1 +\ndata.total.sum",
            "TypeError: cannot read property 'sum' of undefined (line 2)",
        ),
        ("js", "return (", "SyntaxError"),
        ("js", "new Promise(() => {})", "nothing will settle"),
    ] {
        let failed = proxy.answered(
            &server,
            "call_tool",
            json!({"name": "pay", language: code}),
            text_result(r#"{"paid": 5}"#),
        );
        assert!(
            error_of(&failed).contains(expected) && error_of(&failed).contains("{paid: number}"),
            "{failed}"
        );
        assert!(
            note_of(&failed).contains("The tool ran")
                && note_of(&failed).contains(handle_of(&failed))
        );
        assert_eq!(text_of(&proxy.query(handle_of(&failed), "jq", ".paid")), "5");
    }
}

#[test]
fn large_integers_are_exact_or_flagged() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    let data = r#"{"ids":[9007199254740993,-123456789012345678901234567890,0.12345678901234567]}"#;
    for (language, code, expected) in [
        ("jq", ".", data),
        (
            "js",
            "data",
            r#"{"ids":[9007199254740993,-123456789012345678901234567890,0.12345678901234566]}"#,
        ),
        ("jq", ".ids[0] + 2", "9007199254740995"),
        ("js", "data.ids[0] + 2n", "9007199254740995"),
        ("js", "JSON.stringify(JSON.parse(text).ids[0])", "9007199254740993"),
    ] {
        assert_eq!(text_of(&proxy.filtered(data, language, code)), expected);
    }
    for (language, code) in
        [("js", "`${Number(data.ids[0])}`"), ("js", "2 ** 60"), ("jq", ".ids[0] / 1")]
    {
        assert!(
            note_of(&proxy.filtered(data, language, code)).contains("may be rounded"),
            "{code}"
        );
    }
    for code in ["data.ids[0] + 1", "data.ids[0] == 9007199254740993"] {
        assert!(error_of(&proxy.filtered(data, "js", code)).contains("BigInt"), "{code}");
    }
}

#[test]
fn an_answer_over_the_budget_is_held_in_its_turn() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = start(&home, &server);
    let response = proxy.filtered("30000", "jq", "range(.) | {n: .}");
    assert!(
        tokens(text_of(&response)) <= 1000 && !note_of(&response).contains(handle_of(&response))
    );
    assert_eq!(
        text_of(&proxy.query(handle_of(&response), "jq", "[length, last.n]")),
        "[30000,29999]"
    );
}

#[test]
fn a_standing_filter_works_without_any_flag() {
    let (home, server) = (Home::new(), Server::legacy(&["echo", "list", "other"]));
    let rules = "tools.'e*'.js = '0'\ntools.echo.jq = '.name'\ntools.list.budget = 10\n";
    let proxy = home.proxy(&(server.entry("s") + rules), &[]).greeted();
    assert_eq!(proxy.tool_names(), ["query_result", "echo", "list", "other"]);
    let response = proxy.call("echo", json!({"text": r#"{"name": "a", "size": 7}"#}));
    assert_eq!(text_of(&response), "a");
    assert_eq!(text_of(&proxy.query(handle_of(&response), "jq", ".size")), "7");
    let long = text_result(&" word".repeat(3000));
    assert_eq!(proxy.answered(&server, "other", json!({}), long.clone())["result"], long);
    assert!(
        text_of(&proxy.answered(&server, "list", json!({}), text_result(&" word".repeat(11))))
            .starts_with("Held")
    );

    home.proxy(&(server.entry("s") + "tools.echo.jq = 'map({id'"), &[])
        .logged("mend the filter of \"echo\"");
    home.write("bad.toml", server.entry("s") + "[servers.s.tools.echo]\njq = '.'\njs = '1'\n");
    let refused = home.run(&["proxy", "--config", "bad.toml"]);
    assert!(
        refused.stderr.contains("bad.toml:4") && refused.stderr.contains("keep one"),
        "{}",
        refused.stderr
    );
}

#[test]
fn previews_code_and_extra_turns_are_charged() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let mut proxy =
        home.proxy(&server.entry("s"), &["--filter", "--metrics", "127.0.0.1:0"]).greeted();
    let listed = proxy.host.result("tools/list", json!({}))["tools"].take();
    let cost = |tool: &Value| {
        tokens(&json!({"name": tool["name"], "description": tool["description"], "inputSchema": tool["inputSchema"]}).to_string())
    };
    let call = |turn, name, arguments: &Value| {
        proxy.host.request(
            "tools/call",
            json!({"name": name, "arguments": arguments, "_meta": {"ctxtax/turn": turn}}),
        )
    };
    let first = json!({"text": " word".repeat(7000)});
    let preview = call(1, "echo", &first);
    let second = json!({"handle": handle_of(&preview), "js": "text.length"});
    let answer = call(2, "query_result", &second);
    let (arguments, delivered) = (tokens(&first.to_string()), tokens(text_of(&preview)));
    let metrics = proxy.metrics();
    let with_answer = delivered + tokens(text_of(&answer));
    for series in [
        r#"ctxtax_result_tokens_total{server="s",stage="raw",tool="echo"} 7000"#.to_owned(),
        format!(
            r#"ctxtax_result_tokens_total{{server="s",stage="delivered",tool="echo"}} {with_answer}"#
        ),
        r#"ctxtax_sandbox_runs_total{language="js",outcome="ok"} 1"#.to_owned(),
    ] {
        assert!(metrics.contains(&series), "{series} in {metrics}");
    }
    proxy.finish();
    let (report, definitions) = (home.json(&["report"]), cost(&listed[0]) + cost(&listed[1]));
    let asked = tokens(&second.to_string()) + tokens(text_of(&answer));
    assert_eq!(report["cumulative"], 3 * definitions + 2 * (arguments + delivered) + asked);
    let charged = |name: &str| {
        let tools = report["by_tool"].as_array().unwrap();
        let tool = tools.iter().find(|tool| tool["name"] == name).unwrap();
        [&tool["calls"], &tool["carried"]].map(|it| it.as_u64().unwrap())
    };
    assert_eq!(charged("echo"), [1, 2 * (arguments + delivered) + tokens(text_of(&answer))]);
    assert_eq!(charged("query_result"), [1, tokens(&second.to_string())]);
    assert_eq!(report["always_on"], 2 * cost(&listed[1]) + arguments + 7000);
}
