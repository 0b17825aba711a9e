//! A lookup ends in a call, or is not needed.

use serde_json::{Value, json};

use crate::support::*;

fn real(home: &Home, mode: &str) -> Option<(Proxy, Vec<Server>)> {
    let (folder, names) = (real_catalogs()?, ["filesystem", "git", "memory"]);
    let serve = |name| {
        let saved: Value =
            serde_json::from_slice(&std::fs::read(folder.join(format!("{name}.json"))).unwrap())
                .unwrap();
        Server::new(Offer {
            tools: saved["tools"].as_array().unwrap().clone(),
            ..Offer::legacy(&[])
        })
    };
    let servers = Vec::from(names.map(serve));
    let config: String =
        names.iter().zip(&servers).map(|(name, server)| server.entry(name)).collect();
    Some((home.proxy(&config, &["--mode", mode]).greeted(), servers))
}

#[test]
fn a_search_shows_how_to_call_what_was_meant() {
    let home = Home::new();
    let Some((proxy, _servers)) = real(&home, "search") else { return };
    for (query, signatures) in [
        (
            "remember a fact about a person",
            ["memory__create_entities(entities: [{name", "memory__add_observations("],
        ),
        (
            "who changed this file",
            [
                "git__git_log(repo_path: string, max_count?",
                "git__git_show(repo_path: string, revision",
            ],
        ),
        ("zebra", ["The nearest names", "filesystem git memory"]),
        ("read a file", ["read_text_file(path: string, tail?", "read_file(path: string, tail?"]),
    ] {
        let found = proxy.call("search_tools", json!({"query": query}));
        assert!(signatures.iter().all(|it| text_of(&found).contains(it)), "{}", text_of(&found));
    }
    let listing = proxy.call("describe_tools", json!({"names": ["git"]}));
    assert!(text_of(&listing).contains("git__git_show(repo_path: string, revision: string) Shows"));
}

#[test]
fn required_arguments_stand_beside_the_names() {
    let home = Home::new();
    let Some((proxy, _servers)) = real(&home, "deferred") else { return };
    let listed = proxy.host.result("tools/list", json!({}))["tools"][0]["description"].to_string();
    for entry in [
        " edit_file(path,edits:[{oldText,newText}]) ",
        " git_show(repo_path,revision)",
        " read_graph ",
    ] {
        assert!(listed.contains(entry), "{listed}");
    }
}

#[test]
fn a_miss_in_a_large_catalogue_still_gives_something_to_call() {
    let schema = json!({"properties": {"id": {"type": "string"}}});
    let tools =
        (0..300).map(|n| json!({"name": format!("lookup_{n}"), "inputSchema": schema})).collect();
    let (home, server) = (Home::new(), Server::new(Offer { tools, ..Offer::legacy(&[]) }));
    let proxy = home.proxy(&server.entry("s"), &["--mode", "search"]).greeted();
    let found = proxy.call("search_tools", json!({"query": "zebra"}));
    assert!(text_of(&found).contains("(id?: string)") && tokens(text_of(&found)) < 200, "{found}");
}

#[test]
fn auto_lists_what_is_often_called_from_its_next_start() {
    let idle =
        (0..60).map(|n| json!({"name": format!("idle_{n}"), "description": " word".repeat(150)}));
    let offer = Offer {
        tools: idle.chain([tool("echo")]).collect(),
        names_what_it_ran: true,
        ..Offer::legacy(&[])
    };
    let (home, server) = (Home::new(), Server::new(offer));
    let meta_tools = ["search_tools", "describe_tools", "call_tool"];
    let mut first = home.proxy(&server.entry("s"), &["--mode", "auto"]).greeted();
    for conversation in 0..10 {
        let name = if conversation == 0 { "idle_1" } else { "echo" };
        let meta = json!({"ctxtax/conversation": conversation});
        first.host.request(
            "tools/call",
            json!({"name": "call_tool", "arguments": {"name": name}, "_meta": meta}),
        );
    }
    assert_eq!(first.tool_names(), meta_tools);
    first.finish();
    let second = home.proxy(&server.entry("s"), &["--mode", "auto"]).greeted();
    assert_eq!(second.tool_names(), [&meta_tools[..], &["echo"]].concat());
    second.logged("echo listed, as it is often called");
}

#[test]
fn a_miss_in_another_language_asks_for_english_and_costs_little() {
    let home = Home::new();
    let Some((proxy, _servers)) = real(&home, "search") else { return };
    assert!(proxy.host.result("tools/list", json!({})).to_string().contains("English keywords"));
    for query in ["อ่านไฟล์นี้", "ファイルを読む", "查看提交历史", "git の履歴"]
    {
        let found = proxy.call("search_tools", json!({"query": query}));
        assert!(text_of(&found).contains("English keywords"), "{found}");
        assert!(query.starts_with("git") || tokens(text_of(&found)) < 50, "{found}");
    }
}

#[test]
fn every_lookup_says_that_a_server_is_down() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let config =
        server.entry("up") + "mode = 'code'\n[servers.tickets]\ncommand = 'no-such-program'";
    let proxy = home.proxy(&config, &["--mode", "search"]).greeted();
    for (tool, arguments) in [
        ("search_tools", json!({"query": "open a ticket"})),
        ("search_tools", json!({"query": "echo"})),
        ("describe_tools", json!({"names": ["tickets"]})),
        ("describe_tools", json!({"names": ["open_ticket"]})),
        ("call_tool", json!({"name": "open_ticket"})),
        ("run_code", json!({"code": "tools.tickets.open()"})),
    ] {
        let answer = proxy.call(tool, arguments);
        assert!(
            text_of(&answer).contains("\"tickets\" is down")
                && text_of(&answer).contains("no-such-program"),
            "{answer}"
        );
    }
}
