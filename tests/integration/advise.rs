//! `advise`.

use serde_json::{Value, json};

use crate::support::*;

fn kinds(advice: &Value) -> Vec<String> {
    let outline = |it: &Value| {
        format!(
            "{} {}",
            it["kind"].as_str().unwrap(),
            it["tools"]
                .as_array()
                .unwrap()
                .iter()
                .map(|tool| tool.as_str().unwrap())
                .collect::<Vec<_>>()
                .join(",")
        )
    };
    let mut all: Vec<_> = advice["findings"].as_array().unwrap().iter().map(outline).collect();
    all.sort();
    all
}

#[test]
fn applied_advice_costs_what_was_predicted() {
    for scenario in ["late-deliveries", "large-result", "join", "long-conversation"] {
        let home = Home::new();
        let plan = home.json(&["advise", scenario, "--write"])["plan"].take();
        let runs =
            home.json(&["bench", scenario, "--config", "ctxtax.toml"])["scenarios"][0]["runs"]
                .take();
        let [predicted, paid] =
            [&plan["bill_after_usd"], &runs[1]["bill_usd"]].map(|it| it.as_f64().unwrap());
        println!("{scenario}: {} predicted at {predicted:.4}, cost {paid:.4}", plan["mode"]);
        assert_eq!(
            (&plan["bill_before_usd"], &runs[1]["correct"]),
            (&runs[0]["bill_usd"], &json!(true))
        );
        assert!(
            (predicted / paid - 1.0).abs() < 0.1 && paid < runs[0]["bill_usd"].as_f64().unwrap()
        );
    }
}

#[test]
fn a_mode_that_cuts_the_tax_and_raises_the_bill_is_advised_against() {
    let home = Home::new();
    let scenario =
        home.json(&["bench", "short-tasks", "--mode", "deferred"])["scenarios"][0].take();
    let [plain, lean] = [0, 1].map(|place| &scenario["runs"][place]);
    assert!(lean["cumulative"].as_u64() < plain["cumulative"].as_u64(), "{scenario}");
    assert!(lean["bill_usd"].as_f64() > plain["bill_usd"].as_f64(), "{scenario}");
    assert_eq!(scenario["best"], "always-on");
    assert_eq!(home.json(&["advise", "short-tasks"])["plan"]["mode"], "always-on");
    let text = home.run(&["advise", "short-tasks"]).stdout;
    assert!(text.contains("Stay always-on") && text.contains("% higher"), "{text}");

    assert!(home.run(&["advise", "small"]).stdout.contains("change nothing"));
    let plan = home.json(&["advise", "small"])["plan"].take();
    assert_eq!((&plan["changes_nothing"], &plan["after"]), (&json!(true), &plan["before"]));
    assert_eq!(home.json(&["advise", "long-conversation"])["plan"]["changes_nothing"], false);
}

#[test]
fn each_fault_of_a_catalogue_is_found_and_sound_tools_are_left_alone() {
    let with = |name: &str, description: &str, schema: Value| json!({"name": name, "description": description, "inputSchema": schema});
    let by_id = json!({"properties": {"task_id": {}}, "required": ["task_id"]});
    let steps = "Follow these steps:\n".to_owned()
        + &(1..5)
            .map(|n| format!("{n}. Check the build, tag it, and tell the team about it.\n"))
            .collect::<String>();
    let shared = "Mind the rate limit".to_owned() + &", and mind it well".repeat(30) + ".";
    let mut tools = vec![
        with("get_task", "Gets.", by_id),
        with("find_task", "Finds.", json!({"properties": {"query": {}}})),
        with("get_tasks", "Lists.", json!({})),
        with("run", "Runs.", json!({"$defs": {"unused": {}}})),
        with(
            "a b",
            "",
            json!({"properties": {"zone": {"enum": (0..200).map(|n| format!("zone-{n}")).collect::<Vec<_>>()}}}),
        ),
        with("release", &steps, json!({})),
        with("manual", &" word".repeat(500), json!({})),
    ];
    tools.extend((1..6).map(|n| with(&format!("send_{n}"), &shared, json!({}))));
    let home = Home::new();
    home.write("s.json", json!({"tools": tools}).to_string());
    let advice = home.json(&["advise", "s.json"]);
    assert_eq!(
        kinds(&advice),
        [
            "invalid-name a b",
            "missing-description a b",
            "mode ",
            "overlapping find_task",
            "oversized-description manual",
            "oversized-enum a b",
            "procedure release",
            "repeated-sentence release",
            "repeated-text send_1,send_2,send_3,send_4,send_5",
            "resource-candidate get_task",
            "unreferenced-defs run",
            "vague-name run",
        ]
    );
    let savings: Vec<_> =
        advice["findings"].as_array().unwrap().iter().map(|it| it["saves_usd"].as_f64()).collect();
    assert!(savings.iter().rev().is_sorted() && advice["basis"] == "assumed");
    assert_eq!(
        [0, 1, 2].map(|score| advice["scorecard"][score]["passed"].as_bool()),
        [Some(true), None, Some(false)]
    );
}

#[test]
fn a_tie_goes_to_the_safest_mode_and_the_config_keeps_its_variables() {
    let idle = (0..40).map(
        |n| json!({"name": format!("idle_{n}"), "description": format!(" word{n}").repeat(100)}),
    );
    let (home, server) = (
        Home::new(),
        Server::new(Offer { tools: idle.chain([tool("t")]).collect(), ..Offer::legacy(&[]) }),
    );
    let entry =
        json!({"command": "bash", "args": ["-c", server.script()], "env": {"KEY": "${PATH}"}});
    home.write("servers.json", json!({"mcpServers": {"s": entry}}).to_string());
    let mut proxy = home.start(&["proxy", "--config", "servers.json"]).greeted();
    let text = " word".repeat(9000);
    for turn in [1, 3, 5, 30] {
        let id =
            proxy.host.start("tools/call", json!({"name": "t", "_meta": {"ctxtax/turn": turn}}));
        server.peer().answer(&server.peer().expect("tools/call"), json!({"content": [{"type": "text", "text": text}], "structuredContent": {"text": text}}));
        proxy.host.response(&id);
    }
    proxy.finish();
    let advice = home.json(&["advise", "servers.json", "--write"]);
    let found = kinds(&advice);
    for kind in ["mode ", "result-repeated t", "result-sent-twice t"] {
        assert!(found.contains(&kind.to_owned()), "{found:?}");
    }
    assert!(found.iter().any(|it| it.starts_with("never-called idle_0,idle_1,")));
    assert_eq!([&advice["alternatives"][0]["mode"], &advice["plan"]["mode"]], ["code", "deferred"]);
    assert!(home.read("ctxtax.toml").contains("${PATH}"));
    let advised = home.start(&["proxy", "--config", "ctxtax.toml"]).greeted();
    assert!(
        ["call_tool", "query_result"]
            .iter()
            .all(|it| advised.tool_names().contains(&(*it).to_owned()))
    );
    assert!(
        home.run(&["advise", "servers.json", "--write"])
            .stderr
            .contains("exists and is left as it is")
    );
}

#[test]
fn a_lean_set_up_is_not_promised_what_it_saves_already() {
    let idle =
        (0..40).map(|n| json!({"name": format!("idle_{n}"), "description": " word".repeat(100)}));
    let server =
        Server::new(Offer { tools: idle.chain([tool("echo")]).collect(), ..Offer::legacy(&[]) });
    let home = Home::new();
    let config = format!("ledger = 'own.sqlite'\n{}pinned_tools = ['echo']", server.entry("s"));
    let mut proxy = home.proxy(&config, &["--mode", "deferred"]).greeted();
    proxy.host.result("tools/call", json!({"name": "echo", "_meta": {"ctxtax/turn": 20}}));
    proxy.finish();
    let (advice, paid) = (
        home.json(&["advise", "ctxtax.toml"]),
        home.json(&["report", "--config", "ctxtax.toml"])["cumulative"].as_f64().unwrap(),
    );
    assert!(
        (advice["plan"]["before"].as_f64().unwrap() / paid - 1.0).abs() < 0.05,
        "{paid}: {advice}"
    );
    assert!(
        !kinds(&advice)
            .iter()
            .any(|kind| kind.starts_with("never-called") || kind.starts_with("pin")),
        "{advice}"
    );
    assert!(advice["plan"]["after"].as_u64() <= advice["plan"]["before"].as_u64(), "{advice}");
}

#[test]
fn advice_looks_behind_a_wrapped_entry_whose_edited_config_is_never_overwritten() {
    let (home, server) = (Home::new(), Server::legacy(&["echo", "run"]));
    home.write(
        "mcp.json",
        json!({"mcpServers": {"s": {"command": "bash", "args": ["-c", server.script()]}}})
            .to_string(),
    );
    let wrap = ["wrap", "mcp.json", "--mode", "search", "--yes"];
    home.json(&wrap);
    let advice = home.json(&["advise", "mcp.json", "--write"]);
    assert!(kinds(&advice).contains(&"vague-name run".to_owned()), "{advice}");
    assert_eq!(home.json(&["measure", "ctxtax.toml"])["tools"]["total"], 2);
    assert_eq!(home.json(&["advise", "ctxtax.toml"])["is_applied"], true);

    let wrapped: Value = serde_json::from_str(&home.read("mcp.json")).unwrap();
    let words = wrapped["mcpServers"]["ctxtax"]["args"].as_array().unwrap();
    let config =
        words.iter().filter_map(Value::as_str).find(|word| word.ends_with(".toml")).unwrap();
    assert!(home.run(&["measure", config]).stdout.contains("The config's mode, search, serves"));
    let edited = home.read(config) + "# mine\n";
    home.write(config, &edited);
    home.json(&["unwrap", "mcp.json", "--yes"]);
    assert!(home.run(&wrap).stderr.contains("has been edited"));
    assert_eq!(home.read(config), edited);
}
