//! What a server's author runs: the gate of `measure`, and `advise` on one server.

use serde_json::{Value, json};

use crate::support::*;

fn catalog(tools: &[Value]) -> String {
    json!({"tools": tools}).to_string()
}

#[test]
fn a_rise_over_the_allowance_fails_and_markdown_says_why() {
    let home = Home::new();
    home.write("s.json", catalog(&[tool("first")]));
    let before =
        home.json(&["measure", "s.json", "--save", "before"])["per_turn"].as_u64().unwrap();
    home.write("s.json", catalog(&[tool("first"), tool("a|<b>")]));
    let rise = home.json(&["measure", "s.json"])["per_turn"].as_u64().unwrap() - before;
    let gate = |allowance: &str| {
        home.run(&[
            "measure",
            "s.json",
            "--baseline",
            "before",
            "--markdown",
            "--max-increase",
            allowance,
        ])
    };
    for (allowance, status) in [
        (rise.to_string(), 0),
        ((rise - 1).to_string(), 1),
        ("500%".to_owned(), 0),
        ("50 %".to_owned(), 1),
        ("-1".to_owned(), 2),
        ("lots".to_owned(), 2),
    ] {
        assert_eq!(gate(&allowance).status, status, "{allowance}");
    }
    let comment = gate("0").stdout;
    assert!(
        comment.starts_with("### Every turn pays")
            && comment.contains("**Failed:**")
            && comment.contains(r"a\|\<b\>"),
        "{comment}"
    );
    assert_eq!(home.run(&["measure", "s.json", "--max-increase", "5"]).status, 2);
}

#[test]
fn saving_a_config_removes_only_the_catalogues_of_servers_that_it_has_dropped() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    home.write("saved/mine.json", catalog(&[tool("t")]));
    for names in [&["a", "b"][..], &["a"]] {
        home.write("ctxtax.toml", String::from_iter(names.iter().map(|name| server.entry(name))));
        home.json(&["measure", "ctxtax.toml", "--save", "saved"]);
    }
    home.json(&[
        "measure",
        "--save",
        "saved",
        "--name",
        "c",
        "--",
        env!("CARGO_BIN_EXE_ctxtax"),
        "demo-server",
        "support",
    ]);
    assert_eq!(
        ["a", "b", "c", "mine"].map(|name| home.path(&format!("saved/{name}.json")).exists()),
        [true, false, true, true]
    );
}

#[test]
fn advise_takes_a_command_and_points_to_repeats_and_large_schemas() {
    let properties = Value::from_iter((0..100).map(|number| {
        (
            format!("field_{number}"),
            json!({"type": "string", "description": format!("Field {number} of the form")}),
        )
    }));
    let tools = [
        json!({"name": "get_order", "description": "Always pass the id of the order. ".repeat(12), "inputSchema": {}}),
        json!({"name": "fill_form", "description": "Fills the form.", "inputSchema": {"type": "object", "properties": properties}}),
    ];
    let server = HttpMock::new(move |request| match request.json()["method"].as_str() {
        Some("tools/list") => HttpReply::json(
            json!({"jsonrpc": "2.0", "id": request.json()["id"], "result": {"tools": tools}}),
        ),
        _ => request.served_by(&Offer::legacy(&[])),
    });
    let home = Home::new();
    let text = home.run(&["advise", "--url", &format!("{}/mcp", server.origin)]).stdout;
    for expected in [
        "get_order (\"Always pass the id of the order.\" 12 times)",
        "Cut schemas to 1,000 tokens",
        "The largest definitions",
    ] {
        assert!(text.contains(expected), "{text}");
    }
    let advice =
        home.json(&["advise", "--", env!("CARGO_BIN_EXE_ctxtax"), "demo-server", "support"]);
    assert_eq!(each(&advice["largest"]).len(), 5);
}

#[test]
fn another_server_in_the_baseline_does_not_hide_the_growth_of_the_one_that_is_named() {
    let home = Home::new();
    let measure = |flags: &[&str], demo| {
        let server = ["--", env!("CARGO_BIN_EXE_ctxtax"), "demo-server", demo];
        home.run(&[&["measure"], flags, &server].concat()).status
    };
    home.write("saved/shop.json", catalog(&[tool("first")]));
    assert_eq!(measure(&["--name", "other", "--save", "saved"], "orders"), 0);
    let gate = |name| ["--name", name, "--baseline", "saved", "--max-increase", "5%"];
    assert_eq!([measure(&gate("shop"), "calendar"), measure(&gate("other"), "orders")], [1, 0]);
}
