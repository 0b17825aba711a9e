//! What each mode lists, and what it costs.

use serde_json::{Value, json};

use crate::support::*;

const META_TOOLS: [&str; 3] = ["search_tools", "describe_tools", "call_tool"];

fn many(count: usize) -> Server {
    let describe = |number| json!({"name": format!("operation_number_{number}"), "description": "Words and more words. ".repeat(20), "inputSchema": {}});
    Server::new(Offer { tools: (0..count).map(describe).collect(), ..Offer::legacy(&[]) })
}

fn list(proxy: &Proxy) -> Vec<Value> {
    proxy.host.result("tools/list", json!({}))["tools"].as_array().unwrap().clone()
}

#[test]
fn pinned_and_always_on_tools_stay_listed_and_use_never_changes_the_list() {
    let offer =
        |text| Offer { instructions: Some(text), ..Offer::legacy(&["echo", "pinned", "off"]) };
    let (home, lean, full) =
        (Home::new(), Server::new(offer("Lean rules")), Server::new(offer("Full rules")));
    let config = lean.entry("a")
        + "pinned_tools = ['pin*']\ndisabled_tools = ['off']\n"
        + &full.entry("b")
        + "mode = 'always-on'";
    let proxy = home.proxy(&config, &["--mode", "deferred"]);
    assert_eq!(proxy.greet("2025-11-25", json!({}))["instructions"], "# b\nFull rules");
    assert_eq!(
        proxy.tool_names(),
        [&META_TOOLS[..], &["a__pinned", "b__echo", "b__pinned", "b__off"]].concat()
    );
    let before = list(&proxy);
    assert!(before[0]["description"].as_str().unwrap().ends_with("\na: echo"), "{}", before[0]);
    assert!(
        text_of(&proxy.call("describe_tools", json!({"names": ["a__echo"]})))
            .ends_with("Instructions of a:\nLean rules")
    );
    proxy.call("search_tools", json!({"query": "echo"}));
    assert_eq!((list(&proxy), proxy.host.untaken().len()), (before, 0));
}

#[test]
fn names_are_spread_then_folded_but_never_cut() {
    let (home, small, huge) = (Home::new(), many(150), many(1000));
    let proxy = home
        .proxy(
            &(small.entry("a") + &small.entry("b") + &huge.entry("huge")),
            &["--mode", "deferred"],
        )
        .greeted();
    let descriptions: Vec<_> =
        list(&proxy).iter().map(|tool| tool["description"].as_str().unwrap().to_owned()).collect();
    assert!(descriptions.iter().all(|text| text.chars().count() < 4000));
    assert_eq!(descriptions.concat().matches("operation_number_").count(), 300);
    assert!(descriptions.concat().contains("\nhuge: 1000 tools ("));
    assert_eq!(
        text_of(&proxy.call("describe_tools", json!({"names": ["huge"]})))
            .matches("huge__")
            .count(),
        1000
    );
}

#[test]
fn meta_tool_schemas_suit_strict_providers() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    let tools = list(
        &home
            .proxy(&(server.entry("s") + "readonly_tools = ['t']"), &["--mode", "search"])
            .greeted(),
    );
    assert_eq!(tools.len(), 4);
    for property in tools
        .iter()
        .flat_map(|tool| tool["inputSchema"]["properties"].as_object().unwrap().values())
    {
        assert!(
            property["type"].is_string()
                && (property["type"] != "array" || property["items"]["type"].is_string()),
            "{property}"
        );
    }
}

#[test]
fn app_tools_are_listed_only_for_a_host_that_shows_apps() {
    let app = |name, ui| json!({"name": name, "inputSchema": {}, "_meta": {"ui": ui}});
    let tools = vec![
        app("show", json!({"resourceUri": "ui://page"})),
        app("poll", json!({"visibility": ["app"]})),
    ];
    let (home, server) = (Home::new(), Server::new(Offer { tools, ..Offer::legacy(&[]) }));
    let start = |settings: &str| {
        home.proxy(&format!("mode = 'deferred'\n{settings}\n{}", server.entry("s")), &[])
    };
    let (plain, showing) = (start("").greeted(), start(""));
    showing.greet("2025-11-25", json!({"extensions": {"io.modelcontextprotocol/ui": {}}}));
    assert_eq!(plain.tool_names(), META_TOOLS);
    assert_eq!(showing.tool_names()[3..], ["show", "poll"]);
    assert_eq!(showing.call("call_tool", json!({"name": "poll"}))["result"]["isError"], true);
    let modern =
        start("apps = true").host.result("tools/list", json!({"_meta": modern_meta(json!({}))}));
    assert_eq!(modern["tools"][3]["name"], "show");
    let declaring = modern_meta(json!({"extensions": {"io.modelcontextprotocol/ui": {}}}));
    let modern = start("").host.result("tools/list", json!({"_meta": declaring}));
    assert_eq!([&modern["tools"][3]["name"], &modern["cacheScope"]], ["show", "private"]);
}

#[test]
fn a_widget_of_openais_keeps_its_structured_content() {
    let tools = vec![json!({"name": "show", "_meta": {"openai/outputTemplate": "ui://widget"}})];
    let (home, server) = (Home::new(), Server::new(Offer { tools, ..Offer::legacy(&[]) }));
    let proxy = home.proxy(&server.entry("s"), &["--filter", "--result-budget", "10"]).greeted();
    let result = json!({"content": [], "structuredContent": {"rows": Vec::from_iter(0..100)}});
    assert_eq!(proxy.answered(&server, "show", json!({}), result.clone())["result"], result);
}

#[test]
fn auto_defers_only_what_pays_and_says_why() {
    let (small, large) = (Server::legacy(&["t"]), many(100));
    for (config, listed, reason) in [
        (small.entry("a"), vec!["t"], "within the budget"),
        (format!("auto_budget = 1\n{}", small.entry("a")), vec!["t"], "would not repay"),
        (
            small.entry("a") + &large.entry("b"),
            [&META_TOOLS[..], &["a__t"]].concat(),
            "with b deferred",
        ),
    ] {
        let home = Home::new();
        let proxy = home.proxy(&config, &["--mode", "auto"]).greeted();
        assert_eq!(proxy.tool_names(), listed);
        proxy.logged(reason);
    }
}

#[test]
fn the_mode_follows_the_config_file_and_a_broken_file_changes_nothing() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = home.proxy(&server.entry("s"), &[]).greeted();
    assert_eq!(proxy.tool_names(), ["echo"]);
    home.write("ctxtax.toml", format!("mode = 'search'\n{}", server.entry("s")));
    proxy.host.expect("notifications/tools/list_changed");
    home.write("ctxtax.toml", "mode = 'nonsense'");
    proxy.logged("keeping the previous settings");
    assert_eq!((proxy.tool_names(), server.starts()), (META_TOOLS.map(str::to_owned).into(), 1));
}

#[test]
fn each_mode_has_its_own_path_over_http() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let proxy = home.proxy(&server.entry("s"), &["--listen", "0"]);
    for (path, first) in [("", "echo"), ("/deferred", "search_tools"), ("/always-on", "echo")] {
        let listed = crate::http_hosts::post_modern(
            &format!("{}/mcp{path}", proxy.origin()),
            "tools/list",
            json!({}),
        )
        .json();
        assert_eq!(listed["result"]["tools"][0]["name"], first);
    }
}

#[test]
fn lookups_are_charged_to_the_mode_and_the_saving_is_net() {
    let server = Server::legacy(&["echo", "other"]);
    let run = |mode: &str, calls: &[(&str, Value)]| {
        let home = Home::new();
        let mut proxy = home.proxy(&server.entry("s"), &["--mode", mode]).greeted();
        let served: u64 = list(&proxy).iter().map(|tool| tokens(&json!({"name": tool["name"], "description": tool["description"], "inputSchema": tool["inputSchema"]}).to_string())).sum();
        for (turn, (name, arguments)) in (1..).zip(calls) {
            proxy.host.result(
                "tools/call",
                json!({"name": name, "arguments": arguments, "_meta": {"ctxtax/turn": turn}}),
            );
        }
        proxy.finish();
        let modes = home.json(&["measure", "ctxtax.toml"])["modes"].take();
        assert_eq!(
            modes.as_array().unwrap().iter().find(|it| it["mode"] == mode).unwrap()["definitions"],
            served
        );
        let report = home.json(&["report"]);
        assert_eq!(
            (&report["conversations"][0]["turns"][0]["definitions"], &report["tools"]["total"]),
            (&json!(served), &json!(2))
        );
        report
    };
    let direct = run("always-on", &[("echo", json!({"text": "hi"}))]);
    let lean = run(
        "deferred",
        &[
            ("describe_tools", json!({"names": ["echo"]})),
            ("call_tool", json!({"name": "echo", "arguments": {"text": "hi"}})),
        ],
    );
    let number = |value: &Value| value.as_i64().unwrap();
    assert_eq!(lean["always_on"], direct["cumulative"]);
    assert_eq!(
        number(&lean["saving"]),
        number(&direct["cumulative"]) - number(&lean["cumulative"])
    );
    assert!(number(&lean["saving"]) < 0 && direct["saving"] == 0);
    let called: Vec<_> = lean["by_tool"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|tool| tool["calls"] == 1)
        .map(|tool| (tool["server"].clone(), tool["name"].clone()))
        .collect();
    assert_eq!(called, [(json!("(ctxtax)"), json!("describe_tools")), (json!("s"), json!("echo"))]);
    assert!(
        (number(&direct["conversations"][0]["modelled"]["deferred"]) - number(&lean["cumulative"]))
            .abs()
            < number(&lean["cumulative"]) / 10
    );
}
