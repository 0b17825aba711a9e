//! What a script makes of results, and what reaches the model of a script.

use serde_json::{Value, json};

use crate::support::*;

const CSV: &str = "\u{feff}name,team\r\nAl,web\r\nBo,007\r\n";
const JSON: &str = "{\n  \"version\": 1.0\n}\n";

fn server() -> Server {
    let schema = json!({"properties": {"content": {"type": "string"}}});
    Server::new(Offer {
        tools: vec![tool("echo"), json!({"name": "write", "inputSchema": schema})],
        ..Offer::legacy(&[])
    })
}

/// `t` is the result of reading `file`.
fn script(file: &str, code: &str) -> Value {
    json!({"name": "run_code", "arguments": {"code": format!("const t = await tools.s.echo({{text: {}}});\n{code}", json!(file))}})
}

#[test]
fn a_result_used_as_text_is_the_text_that_was_sent() {
    let (home, server) = (Home::new(), server());
    let proxy = home.proxy(&server.entry("s"), &["--mode", "code"]).greeted();
    for file in
        [CSV, JSON, "a: 1\nb: 2 # why\n", "[{'a': None}]", "42\n", "| a | b |\n|-|-|\n| 1 | 2 |\n"]
    {
        for (content, added) in [
            ("t + 'Di'", "Di"),
            ("`${t}Di`", "Di"),
            ("t.replace(/$/, 'Di')", "Di"),
            ("[t, 'Di'].join('')", "Di"),
            ("t", ""),
        ] {
            let id = proxy.host.start(
                "tools/call",
                script(file, &format!("await tools.s.write({{content: {content}}})")),
            );
            let call = server.peer().expect("tools/call");
            assert_eq!(
                call["params"]["arguments"]["content"],
                file.to_owned() + added,
                "{content}"
            );
            server.peer().answer(&call, text_result("ok"));
            proxy.host.response(&id);
        }
        assert_eq!(text_of(&proxy.host.request("tools/call", script(file, "return t"))), file);
    }
    for (file, code, expected) in [
        (JSON, "JSON.parse(t).version + t.version", "2"),
        (JSON, "console.log(t)", JSON.trim_end()),
        (JSON, "t.version = 2; return t", r#"{"version":2}"#),
        (CSV, "[t.length, t.slice(1)[0].team]", r#"[2,"007"]"#),
        ("[{'a': 1}, {'a': None}]", "JSON.parse(t)[1]", r#"{"a":null}"#),
        ("id,n\n1,2\n2,10\n", "let sum = 0; for (const row of t) sum += row.n; return sum", "12"),
    ] {
        assert_eq!(
            text_of(&proxy.host.request("tools/call", script(file, code))),
            expected,
            "{code}"
        );
    }
}

#[test]
fn a_script_cannot_write_what_it_did_not_mean() {
    let (home, server) = (Home::new(), server());
    let proxy = home.proxy(&server.entry("s"), &["--mode", "code"]).greeted();
    for (file, code, expected) in [
        (CSV, "await tools.s.write({content: t.slice(1) + 'Di'})", "two meanings"),
        (CSV, "await tools.s.write({content: t.filter(it => it) + 'Di'})", "[object Object]"),
        (
            JSON,
            "const id = 1228914778490420449; await tools.s.write({content: `${id}`})",
            "No tool was called",
        ),
        (
            r#"{"id": "1228914778490420449"}"#,
            "await tools.s.write({content: `${Number(t.id)}`})",
            "has rounded",
        ),
        (
            "- a\n- b\n",
            "await tools.s.write({content: typeof t === 'string' ? t : JSON.stringify(t)})",
            "two meanings",
        ),
        (
            "- a\n- b\n",
            "await tools.s.write({content: Array.isArray(t) ? t.join('\\n') : t})",
            "two meanings",
        ),
        (CSV, "await tools.s.write({content: JSON.stringify(JSON.parse(t))})", "asData(result)"),
        (
            JSON,
            "t.version; await tools.s.write({content: t.length > 0 ? 'kept' : ''})",
            "two meanings",
        ),
        (
            CSV,
            "const f = {team: 'a'}; await tools.s.write({content: f.team + t.length})",
            "two meanings",
        ),
        (CSV, "await tools.s.write({content: JSON.stringify({body: t})})", "two meanings"),
        (
            JSON,
            "await tools.s.write({content: '', n: t.version / undefined})",
            "NaN cannot be sent",
        ),
        (JSON, "t.version = 2; await tools.s.write({content: t + '\\n'})", "has been changed"),
        (JSON, "t.version = 2; await tools.s.write({content: t})", "is not of type \"string\""),
        (JSON, "await tools.s.write({content: '', dry_run: true})", "has no `dry_run`"),
    ] {
        let response = proxy.host.request("tools/call", script(file, code));
        assert!(error_of(&response).contains(expected), "{response}");
    }
    assert!(!server.peer().untaken().concat().contains("\"write\""));

    let error = "Database error: no such column: totl";
    assert!(
        notes_of(&proxy.host.request("tools/call", script(error, "return t.length")))
            .contains(error)
    );
    assert!(
        notes_of(&proxy.host.request("tools/call", script(JSON, "return t.rows")))
            .contains("End with `return")
    );
}

#[test]
fn a_tools_own_rule_holds_for_what_a_script_returns_of_it() {
    let (home, server) = (Home::new(), server());
    let rules = "tools.echo = { jq = '.version', budget = 50 }";
    let proxy = home.proxy(&(server.entry("s") + rules), &["--mode", "code"]).greeted();
    let run = |code| proxy.host.request("tools/call", script(JSON, code));
    assert_eq!(text_of(&run("return t")), "1.0");
    assert_eq!(text_of(&run("return Object.keys(t)")), r#"["version"]"#);
    assert!(text_of(&run("return String(t).repeat(50)")).starts_with("Held"));
}

#[test]
fn what_scripts_and_their_queries_return_is_charged_to_the_tool() {
    let (home, server) = (Home::new(), server());
    let mut proxy = home.proxy(&server.entry("s"), &["--mode", "code", "--filter"]).greeted();
    let held = proxy.host.request("tools/call", script(" word", "return t.repeat(9000)"));
    let whole = proxy.call("query_result", json!({"handle": handle_of(&held), "whole": true}));
    proxy.finish();
    let report = home.json(&["report"]);
    let of = |name: &str| {
        report["by_tool"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
    };
    assert_eq!(tokens(text_of(&whole)), 9000);
    assert!(of("echo")["result_tokens"].as_u64().unwrap() >= 9000 + tokens(text_of(&held)));
    let figures = ["echo", "run_code", "query_result"].map(|name| &of(name)["calls"]);
    assert_eq!(
        (figures, &of("run_code")["result_tokens"], &of("query_result")["result_tokens"]),
        ([&json!(1); 3], &json!(0), &json!(0))
    );
    assert_eq!(report["by_server"][0]["name"], "s");
}

#[test]
fn an_item_is_added_to_a_list_in_markdown_or_json() {
    let (home, server) = (Home::new(), server());
    let proxy = home.proxy(&server.entry("s"), &["--mode", "code"]).greeted();
    for (file, before, item) in [
        ("# Todo\n\n- buy milk\n- call Ana\n- pay rent\n", "- pay rent", "- book dentist\n"),
        ("[\"buy milk\", \"pay rent\"]", "\"pay rent", "\"book dentist\", "),
    ] {
        let code = format!(
            "const i = t.indexOf({}); await tools.s.write({{content: t.slice(0, i) + {} + t.slice(i)}})",
            json!(before),
            json!(item)
        );
        let id = proxy.host.start("tools/call", script(file, &code));
        let call = server.peer().expect("tools/call");
        assert_eq!(
            call["params"]["arguments"]["content"],
            file.replace(before, &format!("{item}{before}"))
        );
        server.peer().answer(&call, text_result("Successfully wrote"));
        assert!(!notes_of(&proxy.host.response(&id)).contains("gave the text"));
    }
}

#[test]
fn code_for_data_gets_data() {
    let (home, server) = (Home::new(), server());
    let proxy = home.proxy(&server.entry("s"), &["--mode", "code"]).greeted();
    let files = [
        r#"[{"id": "a", "n": 2}, {"id": "b", "n": 10}]"#,
        "{\"id\": \"a\", \"n\": 2}\n{\"id\": \"b\", \"n\": 10}\n",
        "id,n\na,2\nb,10\n",
        "- id: a\n  n: 2\n- id: b\n  n: 10\n",
        "Found:\n\n| id | n |\n|-|-|\n| a | 2 |\n| b | 10 |\n",
    ];
    for (code, expected) in [
        ("t.filter(row => row.n > 5).length", "1"),
        ("[t.length, t[1].id]", r#"[2,"b"]"#),
        ("if (!t.length) return; await tools.s.echo({text: 'x'}); return t.at(-1).id", "b"),
        ("let ids = ''; for (const {id} of t) ids += id; return ids", "ab"),
        ("[...t].sort((a, b) => b.n - a.n)[0].id", "b"),
        ("const all = []; all.push(...t); return t.length < 100 ? all.length : 0", "2"),
        ("[t.length, Object.keys(t[0])]", r#"[2,["id","n"]]"#),
        ("t.slice(1).map(Object.keys).length", "1"),
        ("(typeof t === 'string' ? JSON.parse(t) : t)[0].id", "a"),
        ("(Array.isArray(t) ? t : t.rows)[0].id", "a"),
        ("asData(t).length", "2"),
    ] {
        for file in files {
            assert_eq!(
                text_of(&proxy.host.request("tools/call", script(file, code))),
                expected,
                "{code} on {file}"
            );
        }
    }
    for (file, code, expected) in [
        (
            r#"["a", "b"]"#,
            "const all = []; for (const id of t) all.push(await tools.s.echo({text: id})); return all",
            r#"["a","b"]"#,
        ),
        (r#"["a", "b"]"#, "[t.includes('b'), t.includes('c')]", "[true,false]"),
        (r#"{"7": {"name": "x"}}"#, "[t[7].name, t[8] === undefined]", r#"["x",true]"#),
        ("41", "[t + 1, t === '41']", "[42,true]"),
    ] {
        assert_eq!(
            text_of(&proxy.host.request("tools/call", script(file, code))),
            expected,
            "{code}"
        );
    }
}

#[test]
fn what_may_mean_either_gives_both_figures_and_the_way_to_choose() {
    let (home, server) = (Home::new(), server());
    let proxy = home.proxy(&server.entry("s"), &["--mode", "code"]).greeted();
    let page = format!("- generic [ref=e1]:\n{}", "  - link \"Mug\" [ref=e2]\n".repeat(1000));
    let refused = proxy.host.request("tools/call", script(&page, "return t.length"));
    let expected = format!(
        "a text of {} characters and, as YAML, a list of 1. Say which you mean: String(result)",
        page.len()
    );
    assert!(error_of(&refused).contains(&expected), "{refused}");
}

#[test]
fn a_result_inside_an_answer_keeps_its_own_text() {
    let (home, server) = (Home::new(), server());
    let proxy = home.proxy(&server.entry("s"), &["--mode", "code"]).greeted();
    let answer = |file| {
        text_of(&proxy.host.request("tools/call", script(file, "return {file: t}"))).to_owned()
    };
    assert_eq!(answer(JSON), format!("{{\"file\":{}}}", JSON.trim()));
    assert_eq!(answer("a: 1 # why\nb: 2\n"), json!({"file": "a: 1 # why\nb: 2\n"}).to_string());
}

#[test]
fn an_image_that_a_script_gives_arrives_as_an_image() {
    let (home, server) = (Home::new(), server());
    let proxy = home.proxy(&server.entry("s"), &["--mode", "code", "--filter"]).greeted();
    let image = json!({"type": "image", "data": "iVBORw0K".repeat(9000), "mimeType": "image/png"});
    for code in [
        "return await tools.s.write()",
        "return await tools.s.write.raw()",
        "return {shot: (await tools.s.write.raw()).content[1]}",
        "console.log(await tools.s.write.raw()); return 1",
    ] {
        let result = json!({"content": [{"type": "text", "text": "Taken"}, image]});
        let response = proxy.answered(&server, "run_code", json!({"code": code}), result);
        let blocks = response["result"]["content"].as_array().unwrap();
        assert!(blocks.last() == Some(&image) && !text_of(&response).contains("iVBOR"), "{code}");
    }
}

#[test]
fn a_script_waits_for_a_task_and_cancels_one_that_it_leaves() {
    let (home, server) = (Home::new(), Server::new(Offer::modern(&["slow"])));
    let proxy = home.proxy(&server.entry("s"), &["--mode", "code"]);
    let meta = modern_meta(
        json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}),
    );
    let mut params = json!({"name": "run_code", "arguments": {"code": "(await tools.s.slow()).n"}, "_meta": meta});
    let answer = |method: &str, mut task: Value| {
        let request = server.peer().expect(method);
        (task["taskId"], task["pollIntervalMs"]) = (json!("t"), json!(1));
        server.peer().answer(&request, task);
        request
    };
    let start = |params: &Value| {
        let id = proxy.host.start("tools/call", params.clone());
        answer("tools/call", json!({"resultType": "task", "status": "working"}));
        id
    };

    let id = start(&params);
    answer("tasks/get", json!({"status": "failed", "error": {"code": 1, "message": "no room"}}));
    assert!(error_of(&proxy.host.response(&id)).contains("its task ended as failed: no room"));

    let id = start(&params);
    server.peer().expect("tasks/get");
    proxy.host.notify("notifications/cancelled", json!({"requestId": id}));
    assert_eq!(server.peer().expect("tasks/cancel")["params"]["taskId"], "t");

    let id = start(&params);
    let question = json!({"q": {"method": "elicitation/create", "params": {"message": "Sure?"}}});
    answer("tasks/get", json!({"status": "input_required", "inputRequests": question}));
    let interim = proxy.host.response(&id)["result"].take();
    assert_eq!(interim["inputRequests"], question);
    params["requestState"] = interim["requestState"].clone();
    params["inputResponses"] = json!({"q": {"action": "accept"}});
    let id = proxy.host.start("tools/call", params.clone());
    assert_eq!(
        answer("tasks/update", json!({}))["params"]["inputResponses"],
        params["inputResponses"]
    );
    answer("tasks/get", json!({"status": "completed", "result": text_result(r#"{"n": 7}"#)}));
    assert_eq!(text_of(&proxy.host.response(&id)), "7");
}
