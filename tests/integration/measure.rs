use serde_json::json;

use crate::support::*;

#[test]
fn the_real_catalogues_cost_what_their_source_says() {
    let Some(folder) = real_catalogs() else { return };
    let source = std::fs::read_to_string(folder.join("SOURCE.md")).unwrap();
    for (tokenizer, column, total) in [("o200k_base", 5, 137_016), ("cl100k_base", 6, 133_452)] {
        let measured =
            Home::new().json(&["measure", folder.to_str().unwrap(), "--tokenizer", tokenizer]);
        assert_eq!(
            (&measured["definitions"], &measured["tools"]["total"]),
            (&json!(total), &json!(549))
        );
        for server in measured["servers"].as_array().unwrap() {
            let row = source
                .lines()
                .find(|row| {
                    row.starts_with(&format!("| {}.json ", server["name"].as_str().unwrap()))
                })
                .unwrap();
            assert_eq!(
                server["definitions"].to_string(),
                row.split('|').nth(column).unwrap().trim(),
                "{row}"
            );
        }
    }
}

#[test]
fn a_failed_server_is_named_with_its_stderr_and_the_rest_add_up() {
    let names: Vec<_> = (0..60).map(|number| format!("tool_{number}")).collect();
    let offer = Offer {
        instructions: Some("Be brief."),
        ..Offer::legacy(&names.iter().map(String::as_str).collect::<Vec<_>>())
    };
    let (home, server) = (Home::new(), Server::new(offer.clone()));
    let broken = "[servers.broken]\ncommand = 'sh'\nargs = ['-c', 'echo bad key $API_KEY >&2; exit 3']\nenv.API_KEY = 'hunter2hunter2'\n";
    home.write(
        "ctxtax.toml",
        broken.to_owned() + &server.entry("good") + "disabled_tools = ['tool_5?', 'typo']",
    );

    let text = home.run(&["measure", "ctxtax.toml", "--max-tokens", "100000"]);
    assert_eq!(text.status, 1);
    for expected in [
        "50/60 tools enabled (partial)",
        r#"Server "broken" failed: it exited (exit status: 3)"#,
        "| bad key [redacted]",
        r#""typo""#,
    ] {
        assert!(text.stdout.contains(expected), "{}", text.stdout);
    }
    let measured = home.run(&["measure", "ctxtax.toml", "--json", "--turns", "7"]).json();
    let definitions: u64 = offer.tools[..50].iter().map(|tool| tokens(&tool.to_string())).sum();
    assert_eq!(
        (&measured["definitions"], &measured["instructions"]),
        (&json!(definitions), &json!(tokens("Be brief.")))
    );
    assert_eq!(measured["cumulative"], 7 * (definitions + tokens("Be brief.")));
}

#[test]
fn a_baseline_shows_what_grew_and_the_gate_is_exact() {
    let (home, server) = (Home::new(), Server::legacy(&["kept", "off"]));
    home.write("ctxtax.toml", server.entry("../odd name") + "disabled_tools = ['off']");
    let before = home.json(&["measure", "ctxtax.toml", "--save", "saved"]);
    assert_eq!(home.json(&["measure", "saved/odd_name.json"]), before);

    server.offer.lock().tools.push(tool("added"));
    let after = home.json(&["measure", "ctxtax.toml", "--baseline", "saved"]);
    assert_eq!(
        after["baseline"]["changes"],
        json!([{"server": "../odd name", "tool": "added", "before": 0, "after": tokens(&tool("added").to_string())}])
    );
    let per_turn = after["per_turn"].as_u64().unwrap();
    assert_eq!(
        [per_turn, per_turn - 1].map(|budget| home
            .run(&["measure", "ctxtax.toml", "--max-tokens", &budget.to_string()])
            .status),
        [0, 1]
    );
}

#[test]
fn files_read_as_people_save_them() {
    let (home, server) = (Home::new(), Server::legacy(&["t"]));
    let (definition, script) = (tool("t"), json!(server.script()));
    let host_file = format!(
        "// mine\r\n{{\"mcpServers\": {{\r\n/* one */ \"s\": {{\"command\": \"bash\", \"args\": [\"-c\", {script},], \"env\": {{\"N\": 1}}, \"x\": 1}},\r\n\"off\": {{\"command\": \"x\", \"disabled\": true}},}},}}"
    );
    let utf16: Vec<_> =
        format!("\u{feff}{host_file}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, contents) in [
        ("bom.json", format!("\u{feff}{host_file}").into_bytes()),
        ("utf16.json", utf16),
        (
            "crlf.toml",
            format!("\u{feff}# mine\n{}", server.entry("s")).replace('\n', "\r\n").into_bytes(),
        ),
        (
            "response.json",
            format!("{:#}", json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": [definition]}}))
                .into_bytes(),
        ),
        ("array.json", format!("[{definition},]").into_bytes()),
    ] {
        home.write(name, contents);
        assert_eq!(
            home.json(&["measure", name])["definitions"],
            tokens(&definition.to_string()),
            "{name}"
        );
    }
}

#[test]
fn bad_input_is_named_with_its_place_and_no_secret() {
    let home = Home::new();
    for (name, contents, expected) in [
        ("a.toml", "[servers.s]\ncomand = 'x'", "a.toml:2:1: unknown field `comand`"),
        (
            "a.toml",
            "[servers.s]\nenv = 'KEY=hunter2'",
            "a.toml:2:7: found a string, expected a map",
        ),
        ("a.toml", "[servers.s]\nargs = []", r#"server "s": it needs a `command` or a `url`"#),
        ("a.toml", "turns.gap = 'soon'", "write it like 500ms"),
        ("a.json", "{\n  \"mcpServers\": {", "a.json:2:"),
        (
            "a.json",
            r#"{"mcpServers": {"s": {"command": "x", "args": "hunter2"}}}"#,
            r#"server "s": `args` must be a list"#,
        ),
        ("a.json", "{}", "neither `mcpServers` nor a `tools` array"),
        ("a.json", r#"{"ctxtaxCatalog": 2, "tools": []}"#, "upgrade ctxtax"),
        ("a.json", &"[".repeat(100_000), "a.json:1:"),
    ] {
        home.write(name, contents);
        let outcome = home.run(&["measure", name]);
        assert!(
            outcome.status == 2
                && outcome.stderr.contains(expected)
                && !outcome.stderr.contains("hunter2"),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn the_demo_shows_56_of_96_and_leaves_the_home_alone() {
    let home = Home::new();
    let text = home.run(&["demo"]).stdout;
    assert!(text.contains("56/96") && text.contains("synthetic"), "{text}");
    assert_eq!(text.matches(" (exact). ").count(), 2, "{text}");
    let report = home.json(&["demo"]);
    let average = report["conversations"][0]["turns"][0]["definitions"].as_u64().unwrap() / 56;
    let cumulative = |mode: usize| report["modes"][mode]["cumulative"].as_u64().unwrap();
    assert!(cumulative(1) < cumulative(0) && cumulative(2) < cumulative(0));
    assert_eq!(report["modes"][1]["always_on"], cumulative(0));
    assert!((235..=265).contains(&average), "{average}");
    assert_eq!(std::fs::read_dir(home.path("")).unwrap().count(), 0);
}

#[test]
fn keys_in_a_servers_arguments_and_addresses_are_not_quoted() {
    let home = Home::new();
    let args = [
        "-c",
        "echo $@ $DB >&2",
        "-",
        "--api-key",
        "hunter1",
        "postgresql://u:hunter2@h/d",
        "plain",
    ];
    let server = json!({"command": "sh", "args": args, "env": {"DB": "mysql://u:hunter3@h/d"}});
    home.write("s.json", json!({"mcpServers": {"s": server}}).to_string());
    let Outcome { stdout, stderr, .. } = home.run(&["measure", "s.json"]);
    assert!(
        stdout.contains("--api-key [redacted]")
            && !["hunter", "plain"].iter().any(|it| (stdout.clone() + &stderr).contains(it)),
        "{stdout}"
    );
}
