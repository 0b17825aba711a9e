//! Agent services: one process for MCP and the model, and many conversations at once.

use serde_json::{Value, json};

use crate::http_hosts::request;
use crate::support::fleet::row;
use crate::support::*;

/// A session of an MCP SDK that has listed the tools.
struct Client {
    url: String,
    session: String,
    tools: Vec<Value>,
}

impl Client {
    fn connect(url: String) -> Self {
        let mut greeting = greeting("2025-11-25", json!({}));
        greeting["clientInfo"]["name"] = json!("mcp");
        let session =
            http("POST", &url, &[], &request("initialize", greeting)).header("mcp-session-id");
        let mut client = Self { url, session, tools: Vec::new() };
        client.tools = each(&client.ask("tools/list", json!({}))["tools"]).cloned().collect();
        client
    }

    fn ask(&self, method: &str, params: Value) -> Value {
        let body =
            json!({"jsonrpc": "2.0", "id": params.to_string(), "method": method, "params": params});
        http("POST", &self.url, &[("mcp-session-id", &self.session)], &body.to_string())
            .json()["result"]
            .take()
    }
}

fn model() -> HttpMock {
    HttpMock::new(|request| {
        HttpReply::json(
            json!({"model": "gpt-5", "usage": {"prompt_tokens": request.body.len() / 4, "completion_tokens": 10}}),
        )
    })
}

/// One turn of a chat whose tools are those of `client` and one of its own.
fn send(client: &Client, base: &str, messages: &[Value]) {
    let function = |tool: &Value| json!({"type": "function", "function": {"name": tool["name"], "description": tool["description"], "parameters": tool["inputSchema"]}});
    let tools =
        Vec::from_iter(client.tools.iter().chain([&tool("look_up_customer")]).map(function));
    let body = json!({"model": "gpt-5", "messages": messages, "tools": tools}).to_string();
    http(
        "POST",
        &format!("{base}/v1/chat/completions"),
        &[("user-agent", "Agents/Python 0.30.0")],
        &body,
    )
    .text();
}

/// Sends a first turn. Gives the call that it asks for, and its messages.
fn opening(client: &Client, base: &str, number: usize) -> (Value, Vec<Value>) {
    let mut call = json!({"name": "echo", "arguments": {"text": format!("order {number}")}});
    if client.url.ends_with("deferred") {
        call = json!({"name": "call_tool", "arguments": call});
    }
    let messages = vec![
        json!({"role": "system", "content": "Help."}),
        json!({"role": "user", "content": format!("Find {number}.")}),
    ];
    send(client, base, &messages);
    (call, messages)
}

/// Makes the call, and gives its two messages.
fn outcome_of(client: &Client, call: &Value, number: usize) -> [Value; 2] {
    let (id, result) = (format!("c{number}"), client.ask("tools/call", call.clone()));
    let made = json!({"id": id, "type": "function", "function": {"name": call["name"], "arguments": call["arguments"].to_string()}});
    [
        json!({"role": "assistant", "tool_calls": [made]}),
        json!({"role": "tool", "tool_call_id": id, "content": result["content"][0]["text"]}),
    ]
}

fn converse(client: &Client, base: &str, number: usize) {
    let (call, mut messages) = opening(client, base, number);
    messages.extend(outcome_of(client, &call, number));
    send(client, base, &messages);
}

#[test]
fn one_process_books_concurrent_conversations_by_service_and_mode() {
    let (home, server, api) = (Home::new(), Server::legacy(&["echo", "idle"]), model());
    let mut proxy =
        home.proxy(&server.entry("orders"), &["--listen", "0", "--upstream", &api.origin]);
    let origin = proxy.origin();
    let services = [("support", "/mcp"), ("billing", "/mcp/deferred")].map(|(name, path)| {
        let base = format!("{origin}/@{name}");
        (Client::connect(format!("{base}{path}")), base)
    });
    std::thread::scope(|scope| {
        for (number, (client, base)) in services.iter().cycle().take(16).enumerate() {
            scope.spawn(move || converse(client, base, number));
        }
    });
    for labels in [r#"mode="always-on",service="support""#, r#"mode="deferred",service="billing""#]
    {
        let labels = format!(r#"{{host="openai-agents",{labels},team="(none)"}}"#);
        let wanted = [
            format!("ctxtax_conversations_total{labels} 8\n"),
            format!("ctxtax_turns_total{labels} 16\n"),
        ];
        eventually(&labels, || {
            Some(proxy.metrics()).filter(|text| wanted.iter().all(|line| text.contains(line)))
        });
    }
    assert_eq!(proxy.metrics().matches("\nctxtax_conversations_total").count(), 2);
    proxy.stop();
    assert!(api.requests().iter().all(|it| it.uri == "/v1/chat/completions"));

    let report = home.json(&["report"]);
    assert_eq!(
        (each(&report["conversations"]).len(), &row(&report["by_service"], "billing")["turns"]),
        (16, &json!(16))
    );
    assert_eq!(row(&report["by_part"], "look_up_customer")["server"], Value::Null);
    assert_eq!(
        (&row(&report["by_tool"], "echo")["server"], &row(&report["by_tool"], "echo")["calls"]),
        (&json!("orders"), &json!(16))
    );
    assert!(home.run(&["report", "--by", "service"]).stdout.contains("support"));
}

#[test]
fn a_proxy_alone_gives_no_tax_for_conversations_that_it_cannot_tell_apart() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let mut proxy = home.proxy(&server.entry("orders"), &["--listen", "0", "--turn-gap", "1m"]);
    let client = Client::connect(format!("{}/mcp", proxy.origin()));
    (0..8).for_each(|number| {
        drop(
            client.ask(
                "tools/call",
                json!({"name": "echo", "arguments": {"text": format!("{number}")}}),
            ),
        )
    });
    proxy.logged("several conversations seem to share a connection");
    proxy.stop();
    let report = home.json(&["report"]);
    assert_eq!(
        (&report["cumulative"], &report["turns"], &report["conversations"]),
        (&json!(0), &json!(0), &json!([]))
    );
    assert_eq!(row(&report["by_tool"], "echo")["calls"], 8);
    assert!(home.run(&["report"]).stdout.contains("which a proxy alone cannot tell apart"));
}

#[test]
fn a_shared_tap_admits_its_callers_and_keeps_their_tokens_from_the_gateway() {
    let (home, api) = (Home::new(), model());
    home.write(
        "tap.toml",
        "[teams.red]\n[callers.ann]\ntoken = 'ann-0123456789abcdef'\nteam = 'red'",
    );
    let mut tap =
        home.start(&["tap", "--listen", "0", "--upstream", &api.origin, "--config", "tap.toml"]);
    let post = |headers: &[(&str, &str)]| {
        let body =
            json!({"model": "gpt-5", "messages": [{"role": "user", "content": "Go."}]}).to_string();
        http("POST", &format!("{}/v1/chat/completions", tap.origin()), headers, &body).status()
    };
    assert_eq!(post(&[("authorization", "Bearer ann-0123456789abcdef")]), 401);
    assert_eq!(post(&[("ctxtax-token", "wrong")]), 401);
    assert_eq!(
        post(&[
            ("ctxtax-token", "ann-0123456789abcdef"),
            ("authorization", "Bearer sk-1"),
            ("ctxtax-service", "support")
        ]),
        200
    );
    let [passed] = &api.requests()[..] else { panic!("not one request") };
    assert_eq!(
        ["authorization", "ctxtax-token", "ctxtax-service"].map(|name| passed.header(name)),
        ["Bearer sk-1", "", ""]
    );
    tap.stop();
    let conversation = &home.json(&["report"])["conversations"][0];
    assert_eq!(
        ["user", "team", "service"].map(|key| &conversation[key]),
        ["ann", "red", "support"]
    );
}

#[test]
fn conversations_with_equal_calls_have_their_mode_from_the_first_turn() {
    let (home, server, api) = (Home::new(), Server::legacy(&["echo"]), model());
    let mut proxy =
        home.proxy(&server.entry("orders"), &["--listen", "0", "--upstream", &api.origin]);
    let base = format!("{}/@support", proxy.origin());
    let begin = || {
        let client = Client::connect(format!("{base}/mcp/deferred"));
        let (call, messages) = opening(&client, &base, 1);
        (client, call, messages)
    };
    // The later one calls first, so the earlier one is joined to a session that began after its first turn.
    let [mut earlier, mut later] = [begin(), begin()];
    for (number, (client, call, messages)) in [&mut later, &mut earlier].into_iter().enumerate() {
        messages.extend(outcome_of(client, call, number));
    }
    [earlier, later].iter().for_each(|(client, _, messages)| send(client, &base, messages));
    let wanted = r#"ctxtax_turns_total{host="openai-agents",mode="deferred",service="support",team="(none)"} 4"#;
    eventually("four deferred turns", || proxy.metrics().contains(wanted).then_some(()));
    proxy.stop();
    let report = home.json(&["report"]);
    assert_eq!(
        Vec::from_iter(each(&report["conversations"]).map(|it| &it["mode"])),
        ["deferred"; 2]
    );
}

#[test]
fn conversations_that_open_alike_in_two_modes_each_keep_their_own_first_turn() {
    let (home, server, api) = (Home::new(), Server::legacy(&["echo"]), model());
    let mut proxy =
        home.proxy(&server.entry("orders"), &["--listen", "0", "--upstream", &api.origin]);
    let base = format!("{}/@support", proxy.origin());
    let begun = ["always-on", "deferred"].map(|mode| {
        let client = Client::connect(format!("{base}/mcp/{mode}"));
        (opening(&client, &base, 1), client)
    });
    for (number, ((call, mut messages), client)) in begun.into_iter().enumerate() {
        messages.extend(outcome_of(&client, &call, number));
        send(&client, &base, &messages);
    }
    proxy.stop();
    let report = home.json(&["report"]);
    assert_eq!(
        Vec::from_iter(each(&report["conversations"]).map(|it| &it["mode"])),
        ["always-on", "deferred"]
    );
}
