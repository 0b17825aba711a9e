//! Arguments from a model that has not seen the schema.

use serde_json::{Value, json};

use crate::support::*;

fn server() -> Server {
    let edit = json!({"type": "object", "properties": {"oldText": {"type": "string"}, "line": {"type": "integer"}}});
    let kind =
        |name, key: &str| json!({"properties": {"kind": {"const": name}, key: {"type": "string"}}});
    let properties = json!({
        "path": {"type": "string"},
        "dryRun": {"type": "boolean"},
        "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "either": {"type": ["string", "integer"]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "edits": {"type": "array", "items": {"$ref": "#/$defs/edit"}},
        "place": {"oneOf": [kind("page", "pageId"), kind("table", "tableId")]},
        "labels": {"type": "object", "properties": {"a": {}}, "additionalProperties": {"type": "integer"}},
        "headers": {"type": "object", "properties": {"a": {}}, "patternProperties": {"^x-": {}}},
        "free": {"type": "object", "properties": {}},
        "encoding": {"type": "string", "default": "utf8"},
    });
    let schema = json!({"type": "object", "properties": properties, "required": ["encoding"], "$defs": {"edit": edit}});
    Server::new(Offer {
        tools: vec![json!({"name": "edit", "inputSchema": schema})],
        ..Offer::legacy(&[])
    })
}

fn received(proxy: &Proxy, server: &Server, params: Value) -> Value {
    let id = proxy.host.start("tools/call", params);
    let mut call = server.peer().expect("tools/call");
    server.peer().answer(&call, text_result("ok"));
    proxy.host.response(&id);
    call["params"]["arguments"].take()
}

#[test]
fn a_guessed_key_is_refused_at_any_depth_and_on_every_route() {
    let (home, server) = (Home::new(), server());
    let proxy = home.proxy(&server.entry("s"), &["--mode", "deferred", "--filter"]).greeted();
    for (arguments, expected) in [
        (
            json!({"dry_run": true}),
            "arguments has no `dry_run`; the nearest name is `dryRun`.\nedit(encoding: string, path?:",
        ),
        (json!({"zebra": null}), "has no `zebra`.\n"),
        (
            json!({"edits": [{"oldText": "a"}, {"old_text": "b"}]}),
            "arguments/edits/1 has no `old_text`; the nearest name is `oldText`",
        ),
        (json!({"edits": "[{\"old\": 1}]"}), "has no `old`"),
        (json!({"place": {"kind": "page", "tableId": "1"}}), "has no `tableId`"),
        (json!({"headers": {"x-a": 1, "y-a": 1}}), "has no `y-a`"),
    ] {
        for response in [
            proxy.call("call_tool", json!({"name": "edit", "arguments": arguments})),
            proxy.call("edit", arguments.clone()),
        ] {
            assert!(error_of(&response).contains(expected), "{response}");
        }
    }
    for (meta_tool, arguments, expected) in [
        ("call_tool", json!({"name": "edit", "arguments": {"grep": "a"}}), "beside `arguments`"),
        (
            "call_tool",
            json!({"name": "edit", "arguments": {"tags": "a, b"}}),
            "is not of type \"array\"",
        ),
        ("call_tool", json!({"name": "edit", "arguments": {"count": "007"}}), "arguments/count"),
        ("call_tool", json!({"name": "edit", "arguments": {"path": 1.1}}), "arguments/path"),
        ("call_tool", json!({"name": "edit", "jq": ".", "context": 2}), "goes with `grep`"),
        ("query_result", json!({"handle": "r_1", "grep": "a", "after": 2}), "has no `after`"),
        ("search_tools", json!({"query": "a", "servers": "s"}), "the nearest name is `server`"),
    ] {
        let response = proxy.call(meta_tool, arguments);
        assert!(error_of(&response).contains(expected), "{response}");
    }
    assert!(!server.peer().untaken().concat().contains("tools/call"));

    let server = self::server();
    let plain = home.proxy(&server.entry("s"), &[]).greeted();
    let guess = json!({"dry_run": true});
    assert_eq!(received(&plain, &server, json!({"name": "edit", "arguments": guess})), guess);
}

#[test]
fn what_is_unambiguous_is_forgiven() {
    let (home, server) = (Home::new(), server());
    let proxy = home.proxy(&server.entry("s"), &["--mode", "deferred"]).greeted();
    let admitted = json!({"either": "5", "count": null, "labels": {"b": 1}, "headers": {"x-a": 1}, "free": {"any": "1"}});
    for (given, mut sent) in [
        (
            json!({"count": "5", "dryRun": "true", "path": 12}),
            json!({"count": 5, "dryRun": true, "path": "12"}),
        ),
        (json!({"path": null, "encoding": null}), json!({})),
        (json!({"tags": "[\"a\", \"b\"]"}), json!({"tags": ["a", "b"]})),
        (
            json!({"tags": "['a']", "labels": {"b": "2"}}),
            json!({"tags": ["a"], "labels": {"b": 2}}),
        ),
        (
            json!({"tags": "a", "edits": [{"line": "3"}]}),
            json!({"tags": ["a"], "edits": [{"line": 3}]}),
        ),
        (admitted.clone(), admitted),
    ] {
        sent["encoding"] = json!("utf8");
        let params =
            json!({"name": "call_tool", "arguments": {"name": "edit", "arguments": given}});
        assert_eq!(received(&proxy, &server, params), sent);
    }
}

#[test]
fn a_flag_for_a_string_is_spelled_out() {
    let (home, server) = (Home::new(), server());
    let proxy = home.proxy(&server.entry("s"), &["--mode", "deferred"]).greeted();
    let call =
        json!({"name": "call_tool", "arguments": {"name": "edit", "arguments": {"path": true}}});
    assert_eq!(received(&proxy, &server, call)["path"], "true");
}
