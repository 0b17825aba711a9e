//! Controlled trials: assignment, and what is counted in each arm.

use std::process::Command;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::support::fleet::*;
use crate::support::*;

const TRIAL: &str = "[trial]\nname = 'lean-q1'\nprofile = 'lean'\n[profiles.lean]\nmode = 'deferred'\nfilter = true\n";

fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now()).to_string()
}

/// A proxy that has listed its tools, and the name of its arm.
fn start(home: &Home, server: &Server) -> (Proxy, &'static str) {
    let proxy = home.proxy(&format!("{TRIAL}{}", server.entry("s")), &[]).greeted_as("claude-code");
    let arm = if proxy.tool_names().contains(&"call_tool".to_owned()) { "lean" } else { "control" };
    (proxy, arm)
}

fn log(home: &Home, id: &str, turns: usize) {
    let times: Vec<_> = (0..turns).map(|_| now()).collect();
    Logged { tool: None, ..Logged::new(id, &Vec::from_iter(times.iter().map(String::as_str))) }
        .write(home);
}

fn in_both_arms(results: &Value, key: &str) -> u64 {
    results["arms"].as_array().unwrap().iter().map(|arm| arm[key].as_u64().unwrap()).sum()
}

#[test]
fn a_planted_loss_is_found_through_real_proxies_and_a_tap() {
    let (mut tap, server) = (Tap::new(), Server::legacy(&["echo"]));
    let (mut starts, mut quiet) = ([0, 0], 0);
    while starts.iter().any(|count| *count < 16) {
        let number: u64 = starts.iter().sum();
        let (mut proxy, arm) = start(&tap.home, &server);
        let (is_lean, mut messages) =
            (arm == "lean", vec![json!({"role": "user", "content": format!("Task {number}")})]);
        let tools = Vec::from_iter(
            proxy
                .tool_names()
                .iter()
                .map(|name| json!({"name": format!("mcp__s__{name}"), "input_schema": {}})),
        );
        let turn = |messages: &[Value]| {
            let reply = json!({"usage": {"input_tokens": 10_000 + 300 * (number % 7), "output_tokens": 50}});
            let session =
                json!({"user_id": json!({"session_id": format!("c{number}")}).to_string()});
            let request = json!({"model": "claude-sonnet-4-6", "tools": tools, "messages": messages, "metadata": session, "reply": reply.to_string()});
            tap.post("/v1/messages", &[("user-agent", "claude-cli/2")], &request);
        };
        let echo = json!({"text": " word".repeat(if is_lean { 7000 } else { 1 })});
        // The lean arm looks the tool up, gets a preview, and then reads all of it after all.
        let steps = match (number % 5, is_lean) {
            (0, _) => Vec::new(),
            (_, false) => vec![("echo", echo)],
            (_, true) => vec![
                ("describe_tools", json!({"names": ["echo"]})),
                ("call_tool", json!({"name": "missing"})),
                ("call_tool", json!({"name": "echo", "arguments": echo})),
                ("query_result", json!({"lines": "1-1"})),
                ("query_result", json!({"whole": true})),
            ],
        };
        quiet += u64::from(steps.is_empty() && is_lean);
        let mut handle = Value::Null;
        for (step, (name, mut arguments)) in steps.into_iter().enumerate() {
            turn(&messages);
            if name == "query_result" {
                arguments["handle"] = handle.clone();
            }
            let id = format!("toolu_{number}_{step}");
            let result = proxy.host.result("tools/call", json!({"name": name, "arguments": arguments, "_meta": {"claudecode/toolUseId": id}}));
            handle = result["_meta"]["ctxtax/handle"].clone();
            messages.push(json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": format!("mcp__s__{name}"), "input": {}}]}));
            messages.push(json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "ok"}]}));
        }
        turn(&messages);
        proxy.finish();
        starts[usize::from(is_lean)] += 1;
    }
    tap.process.stop();
    let results = tap.home.json(&["trial"]);
    let (control, lean) = (row(&results["arms"], "control"), row(&results["arms"], "lean"));
    assert_eq!([&control["conversations"], &lean["conversations"]], starts, "{results}");
    let busy = starts[1] - quiet;
    assert_eq!(
        [&lean["turns"], &lean["tool_errors"], &lean["held"], &lean["read_whole"]],
        [quiet + 6 * busy, busy, busy, busy]
    );
    assert_near(
        usd(&control["total_usd"]) + usd(&lean["total_usd"]),
        usd(&tap.home.json(&["report"])["cost"]["total_usd"]),
    );
    assert_eq!(
        (&results["verdict"], &results["unassigned"]),
        (&json!("costs"), &json!([])),
        "{results}"
    );
    assert!(usd(&results["change"]["low"]) > 0.0);
    let text = tap.home.run(&["trial", "lean-q1"]).stdout;
    assert!(
        text.contains("lean costs more") && text.contains("not thereby as good at the task"),
        "{text}"
    );

    // The same from a dashboard's ledger, and once that is pruned.
    let central = Central::new("");
    central.take(&tap.home, "ann");
    central.home.json(&["ledger", "prune", "--older-than", "0s"]);
    let pushed = central.home.json(&["trial"]);
    assert_near(usd(&pushed["change"]["estimate"]), usd(&results["change"]["estimate"]));
    assert_eq!(row(&pushed["arms"], "lean")["conversations"], lean["conversations"]);
}

#[test]
fn all_the_proxies_of_one_start_share_an_arm_and_keep_it() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    home.write("ctxtax.toml", server.entry("s"));
    home.write("requests", [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": greeting("2025-11-25", json!({}))}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/list"}),
    ].map(|it| format!("{it}\n")).concat());
    home.write(".config/ctxtax/policy.toml", TRIAL);
    // Each shell stands for one start of a host. Not even a typed flag overrides an arm.
    let lean_proxies = || {
        let script = r#"for _ in 1 2 3; do "$0" proxy --config ctxtax.toml --host gemini-cli --mode always-on < requests; done; :"#;
        let like = home.command(&[]);
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(like.get_program()).current_dir(home.path("")).env_clear();
        shell.envs(like.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Outcome::of(&mut shell)
            .stdout
            .lines()
            .filter(|line| line.contains(r#""name":"call_tool""#))
            .count()
    };
    let mut seen = std::collections::BTreeSet::new();
    eventually("both arms", || (seen.insert(lean_proxies()) && seen.len() >= 2).then_some(()));
    assert_eq!(Vec::from_iter(seen), [0, 3]);
    assert!(in_both_arms(&home.json(&["trial"]), "assigned_starts") >= 2);

    let proxy =
        eventually("the changed arm", || Some(start(&home, &server)).filter(|it| it.1 == "lean")).0;
    home.write("ctxtax.toml", server.entry("s"));
    home.write(".config/ctxtax/policy.toml", "");
    proxy.logged("reloaded");
    assert!(proxy.tool_names().contains(&"call_tool".to_owned()));
}

#[test]
fn a_conversation_without_calls_goes_to_its_host_or_is_named() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    assert!(home.run(&["trial"]).stderr.contains("no host has taken part"));
    let (mut first, arm) = start(&home, &server);
    log(&home, "alone", 3);
    let (mut second, _) = start(&home, &server);
    log(&home, "ambiguous", 1);
    first.finish();
    second.finish();
    log(&home, "outside", 1);
    // Claude Code names its conversation, which settles it even beside another host.
    let (mut third, _) = start(&home, &server);
    let mut command = home.command(&["proxy", "--config", "ctxtax.toml"]);
    command.env("CLAUDE_CODE_SESSION_ID", "named");
    let mut fourth = Proxy::spawn(command).greeted_as("claude-code");
    fourth.tool_names();
    log(&home, "named", 2);
    third.finish();
    fourth.finish();
    home.json(&["import"]);

    let results = home.json(&["trial"]);
    assert_eq!([in_both_arms(&results, "conversations"), in_both_arms(&results, "turns")], [2, 5]);
    assert!(usd(&row(&results["arms"], arm)["turns"]) >= 3.0);
    let reasons = Value::from_iter(
        results["unassigned"].as_array().unwrap().iter().map(|it| json!([it["reason"], it["ids"]])),
    );
    assert_eq!(reasons, json!([["outside", ["outside"]], ["several-hosts", ["ambiguous"]]]));
    assert_eq!(
        (&results["verdict"], &results["change"]["high"]),
        (&json!("undecided"), &Value::Null)
    );
    assert!(usd(&results["needs"]["starts"]) >= 8.0);
    assert!(home.run(&["trial", "other"]).stderr.contains("choose from lean-q1"));
}

#[test]
fn a_conversation_that_is_taken_up_again_goes_on_in_the_later_start() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let times = [(); 2].map(|()| {
        let (mut proxy, _) = start(&home, &server);
        let during = now();
        proxy.finish();
        during
    });
    Logged { tool: None, ..Logged::new("c", &[&times[0], &times[1]]) }.write(&home);
    home.json(&["import"]);
    let results = home.json(&["trial"]);
    assert_eq!([in_both_arms(&results, "starts"), in_both_arms(&results, "turns")], [2, 2]);
}

#[test]
fn a_trial_that_cannot_work_is_refused() {
    let home = Home::new();
    let cases = [
        (TRIAL.replace("profile = 'lean'", "profile = 'laen'"), "no profile \"laen\""),
        (TRIAL.replace("[profiles", "share = 50\n[profiles"), "write 0.5 for a half"),
        (TRIAL.replace("lean", "control"), "name of the other arm"),
        (format!("{TRIAL}modes = {{ gone = 'code' }}"), "no server \"gone\""),
        (format!("{TRIAL}compact = true\n[teams.red]\nprofile = 'lean'"), "only a trial applies"),
    ];
    for (config, said) in cases {
        home.write("ctxtax.toml", format!("{config}\n[servers.s]\ncommand = 'false'"));
        let outcome = home.run(&["proxy", "--config", "ctxtax.toml"]);
        assert!(outcome.stderr.contains(said), "{}", outcome.stderr);
    }
}

#[test]
fn a_conversation_that_outlasts_the_other_host_counts_whole() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let [(mut first, _), (mut second, _)] = [(); 2].map(|()| start(&home, &server));
    let beside_the_other = now();
    first.finish();
    Logged { tool: None, ..Logged::new("c", &[&beside_the_other, &now()]) }.write(&home);
    second.finish();
    home.json(&["import"]);
    assert_eq!(in_both_arms(&home.json(&["trial"]), "turns"), 2);
}

#[test]
fn turns_that_either_arm_could_have_had_can_withhold_the_verdict() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let mut starts = [0, 0];
    while starts.iter().any(|count| *count < 10) {
        let (mut proxy, arm) = start(&home, &server);
        log(&home, &format!("c{starts:?}"), if arm == "lean" { 1 } else { 3 });
        proxy.finish();
        starts[usize::from(arm == "lean")] += 1;
    }
    home.json(&["import"]);
    assert_eq!(home.json(&["trial"])["verdict"], "saves");

    let of_arm = |arm| eventually(arm, || Some(start(&home, &server)).filter(|it| it.1 == arm)).0;
    let mut both = ["lean", "control"].map(of_arm);
    log(&home, "doubtful", 15);
    both.iter_mut().for_each(|proxy| proxy.finish());
    home.json(&["import"]);
    let results = home.json(&["trial"]);
    assert_eq!(results["verdict"], "undecided", "{results}");
    assert!(results["warnings"].to_string().contains("might overturn it"), "{results}");
}

#[test]
fn a_start_counts_once_through_a_prune_and_a_change_of_team() {
    let (home, server, mut central) = (Home::new(), Server::legacy(&["echo"]), Central::new(""));
    let (mut proxy, _) = start(&home, &server);
    log(&home, "early", 1);
    central.take(&home, "ann");
    central.dashboard.stop();
    central.home.write("fleet.toml", CONFIG.replace(r#"team = "red""#, r#"team = "blue""#));
    central.dashboard = Central::start(&central.home);
    let during = now();
    proxy.finish();
    let cut = now();
    Logged { tool: None, ..Logged::new("late", &[&during, &now()]) }.write(&home);
    central.take(&home, "ann");
    let counts = || {
        let results = central.home.json(&["trial"]);
        ["starts", "turns"].map(|key| in_both_arms(&results, key))
    };
    assert_eq!(counts(), [1, 2]);
    central.home.json(&["ledger", "prune", "--older-than", &cut]);
    assert_eq!(counts(), [1, 2]);
}

#[test]
fn a_model_that_costs_nothing_is_compared_in_tokens() {
    let (home, server) = (Home::new(), Server::legacy(&["echo"]));
    let (mut proxy, _) = start(&home, &server);
    Logged { tool: None, model: "local", ..Logged::new("c", &[&now()]) }.write(&home);
    proxy.finish();
    home.json(&["import"]);
    home.write(".config/ctxtax/prices.toml", "[models.local]\ninput = 0\noutput = 0");
    let results = home.json(&["trial"]);
    assert_eq!(in_both_arms(&results, "unpriced_turns"), 0);
    assert_eq!(results["measure"], "weighted-tokens");
}

#[test]
fn two_machines_of_one_user_keep_their_own_starts() {
    let (homes, server, central) =
        ([(); 2].map(|()| Home::new()), Server::legacy(&["echo"]), Central::new(""));
    let proxies = homes.each_ref().map(|home| start(home, &server).0);
    log(&homes[0], "desk", 1);
    log(&homes[1], "laptop", 2);
    for (home, mut proxy) in homes.iter().zip(proxies) {
        proxy.finish();
        central.take(home, "ann");
    }
    let results = central.home.json(&["trial"]);
    assert_eq!([in_both_arms(&results, "starts"), in_both_arms(&results, "turns")], [2, 3]);
}
