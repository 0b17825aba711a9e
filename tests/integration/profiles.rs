//! Finding hosts' files, and counting as each host does.

use serde_json::{Value, json};

use crate::support::*;

fn greeted_as(home: &Home, host: &str, config: &str, args: &[&str]) -> Proxy {
    let (proxy, mut greeting) = (home.proxy(config, args), greeting("2025-11-25", json!({})));
    greeting["clientInfo"]["name"] = json!(host);
    proxy.host.result("initialize", greeting);
    proxy
}

#[test]
fn measure_finds_each_host_and_follows_its_own_rules() {
    let (home, server) = (Home::new(), Server::legacy(&["keep", "drop"]));
    let script = server.script();
    home.write("run.sh", &script);
    let entry = |variable: &str| json!({"command": "bash", "args": [format!("{variable}/run.sh")]});
    let broken = json!({"command": "no-such-program"});
    let files = [
        (
            ".claude.json",
            json!({"mcpServers": {"s": entry("${HOME}"), "off": broken}, "projects": {home.path("").canonicalize().unwrap().to_str().unwrap(): {"disabledMcpServers": ["off"]}}}),
        ),
        (".claude/settings.json", json!({"permissions": {"deny": ["mcp__s__drop"]}})),
        (
            ".gemini/settings.json",
            json!({"mcpServers": {"s": entry("$HOME"), "off": broken}, "mcp": {"excluded": ["off"]}, "tools": {"exclude": ["mcp_s_drop"]}}),
        ),
        (
            ".config/opencode/opencode.jsonc",
            json!({"mcp": {"s": {"type": "local", "command": ["bash", "{env:HOME}/run.sh"]}, "off": {"enabled": false}}, "tools": {"s_*": false, "s_keep": true}}),
        ),
        (
            ".config/zed/settings.json",
            json!({"context_servers": {"s": entry(".")}, "agent": {"profiles": {"write": {"context_servers": {"s": {"tools": {"drop": false}}}}}}}),
        ),
        (".cursor/mcp.json", json!({"mcpServers": {"s": entry("${userHome}")}})),
    ];
    files.iter().for_each(|(path, content)| home.write(path, content.to_string()));
    home.write(
        ".codex/config.toml",
        "[mcp_servers.s]\ncommand = 'bash'\nargs = ['run.sh']\nenabled_tools = ['keep']\n",
    );
    let hosts = home.json(&["measure"])["hosts"].take();
    let found: Vec<_> = hosts
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["profile"]["name"].as_str().unwrap(), it["tools"]["enabled"]))
        .collect();
    assert_eq!(
        found,
        ["claude-code 1", "codex 1", "gemini-cli 1", "opencode 1", "cursor 2", "zed 1"]
    );
    assert_eq!(
        (&hosts[0]["definitions"], &hosts[0]["profile"]["checked_against"]),
        (&json!(tokens("mcp__s__keep") + 1), &json!("2.1.358"))
    );
    let shown = home.run(&["measure", "--host", "claude-code"]).stdout;
    assert!(shown.contains("defers tools itself") && shown.contains("estimate"), "{shown}");
}

#[test]
fn a_projects_servers_are_shown_and_not_started_unasked() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    home.write(".mcp.json", json!({"mcpServers": {"s": {"command": "bash", "args": ["-c", server.script()], "env": {"A": "\u{1b}[2J"}}}}).to_string());
    let refused = home.run(&["measure"]);
    assert!(
        refused.stderr.contains("/dev/tcp")
            && refused.stderr.contains("--yes")
            && !refused.stderr.contains('\u{1b}'),
        "{}",
        refused.stderr
    );
    assert_eq!((refused.status, server.starts()), (2, 0));
    assert_eq!(home.json(&["measure", "--yes"])["tools"]["enabled"], 1);
}

#[test]
fn results_cost_what_each_host_sends_on() {
    let (text, structured) = (" word".repeat(30_000), json!({"n": 1}));
    let result =
        json!({"content": [{"type": "text", "text": text}], "structuredContent": structured});
    for (host, expected) in [
        ("test-host", 30_000..30_001),
        ("claude-code", 5..6),
        ("gemini-cli-mcp-client", 8000..8100),
        ("opencode", 50..100),
    ] {
        let (home, server) = (Home::new(), Server::legacy(&["t"]));
        let mut proxy = greeted_as(&home, host, &server.entry("s"), &[]);
        assert_eq!(proxy.answered(&server, "t", json!({}), result.clone())["result"], result);
        proxy.finish();
        let report = home.json(&["report"]);
        assert!(
            expected.contains(&report["by_tool"][0]["result_tokens"].as_u64().unwrap()),
            "{host}: {report}"
        );
        assert_eq!(report["by_tool"][0]["raw_result_tokens"], 30_000);
    }
}

#[test]
fn auto_does_not_defer_for_a_host_that_does() {
    let tools: Vec<Value> = (0..80)
        .map(|n| json!({"name": format!("t{n}"), "description": " word".repeat(100)}))
        .collect();
    let (home, server) = (Home::new(), Server::new(Offer { tools, ..Offer::legacy(&[]) }));
    let listed = |host, args: &[&str]| {
        greeted_as(&home, host, &server.entry("s"), &[&["--mode", "auto"], args].concat())
            .tool_names()
            .len()
    };
    assert_eq!(
        [
            listed("opencode", &[]),
            listed("claude-code", &[]),
            listed("opencode", &["--host", "codex"])
        ],
        [3, 80, 80]
    );
}

#[test]
fn gemini_cli_gets_answers_in_a_form_that_it_accepts() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = greeted_as(
        &home,
        "gemini-cli-mcp-client",
        &server.entry("s"),
        &["--mode", "search", "--filter"],
    );
    let answer = proxy.call("call_tool", json!({"name": "echo", "arguments": {"text": "[1]"}, "jq": "length", "wait_for_previous": true}));
    assert_eq!((text_of(&answer), &answer["result"]["structuredContent"]), ("1", &json!({})));
}

#[test]
fn the_providers_count_is_asked_for_once_with_tools_and_once_without() {
    let home = Home::new();
    home.write("s.json", json!({"tools": [tool("a.b"), tool("c")]}).to_string());
    let api = HttpMock::new(|request| {
        let count = request.json()["tools"].as_array().unwrap().len();
        HttpReply::json(json!({"input_tokens": 8 + count.min(1) * 500 + count * 30}))
    });
    assert!(
        home.run(&["measure", "s.json", "--count-api"]).stderr.contains("set ANTHROPIC_API_KEY")
    );
    let mut command =
        home.command(&["measure", "s.json", "--count-api", "--model", "claude-x", "--json"]);
    let measured =
        Outcome::of(command.env("ANTHROPIC_API_KEY", "k").env("ANTHROPIC_BASE_URL", &api.origin))
            .json();
    assert_eq!(
        (&measured["model"]["definitions"], &measured["model"]["source"]),
        (&json!(560), &json!("count-api"))
    );
    let asked = &api.requests()[0];
    assert_eq!(
        (asked.uri.as_str(), asked.header("x-api-key"), &asked.json()["tools"][0]["name"]),
        ("/v1/messages/count_tokens", "k", &json!("a_b"))
    );
}

#[test]
fn measure_declares_what_the_host_would() {
    let (home, server) = (Home::new(), Server::new(Offer::legacy(&["t"]).manual(&["initialize"])));
    let mut measuring =
        home.start(&["measure", "--host", "gemini-cli", "--", "bash", "-c", &server.script()]);
    let greeting = server.peer().expect("initialize");
    assert_eq!(greeting["params"]["capabilities"], json!({"roots": {"listChanged": true}}));
    server.peer().refuse(&greeting, json!({"code": -32603, "message": "enough"}));
    assert_eq!(measuring.wait(), Some(2));
}
