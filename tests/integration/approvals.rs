//! A host allows, asks about and refuses each tool as it did before `wrap` or a policy.

use serde_json::{Value, json};

use crate::support::hosts::*;
use crate::support::*;

const SETTINGS: &str = ".claude/settings.json";
const POLICY: &str = ".config/ctxtax/policy.toml";

fn naming(tools: &[&str]) -> Server {
    Server::new(Offer { names_what_it_ran: true, ..Offer::legacy(tools) })
}

fn claude_with(server: &Server, permissions: Value) -> Home {
    let home = Home::new();
    home.write(
        ".claude.json",
        json!({"mcpServers": {"repo": entry_of(&home, server)}}).to_string(),
    );
    home.write(SETTINGS, json!({"permissions": permissions}).to_string());
    home
}

fn allowed(home: &Home) -> Vec<String> {
    serde_json::from_value(parsed(&home.read(SETTINGS))["permissions"]["allow"].take()).unwrap()
}

fn allow(home: &Home, rules: &[String]) {
    let mut all = parsed(&home.read(SETTINGS));
    all["permissions"]["allow"] = json!(rules);
    home.write(SETTINGS, all.to_string());
}

fn approvals_check(home: &Home) -> Vec<Value> {
    let mut checks = home.run(&["doctor", "--json"]).json()["checks"].as_array().unwrap().clone();
    checks.retain(|it| it["kind"] == "approvals");
    checks
}

#[test]
fn an_allowed_tool_stays_allowed_and_allowing_call_tool_widens_nothing() {
    let server = naming(&["git_status", "write_file", "erase"]);
    let home = claude_with(
        &server,
        json!({"allow": ["mcp__repo__git_status"], "deny": ["mcp__repo__erase"]}),
    );
    let before = home.read(SETTINGS);
    let shown = succeeds(&home, &["wrap", "claude-code", "--mode", "deferred", "--yes"]);
    assert!(
        shown.contains("+")
            && shown.contains("mcp__ctxtax__git_status")
            && shown.contains("approvals:"),
        "{shown}"
    );
    assert!(allowed(&home).contains(&"mcp__ctxtax__git_status".to_owned()));
    assert!(!home.read(SETTINGS).contains("call_tool"));
    assert!(approvals_check(&home).iter().all(|it| it["status"] != "failed"));

    let proxy = launch(&home, &servers(&home, ".claude.json")["ctxtax"]);
    let through = |tool: &str| proxy.call("call_tool", json!({"name": tool, "arguments": {}}));
    assert!(
        proxy.tool_names().contains(&"git_status".to_owned())
            && !proxy.tool_names().contains(&"write_file".to_owned())
    );
    assert_eq!(text_of(&through("write_file")), "write_file", "the host has asked about call_tool");
    assert_eq!(through("erase")["result"]["isError"], true);

    let own = allowed(&home);
    allow(&home, &[own.clone(), vec!["mcp__ctxtax__call_tool".to_owned()]].concat());
    assert_eq!(through("write_file")["result"]["isError"], true, "nobody has been asked");
    assert!(
        proxy.tool_names().contains(&"write_file".to_owned()),
        "the host asks about it by its name"
    );

    allow(&home, &own);
    succeeds(&home, &["unwrap", "claude-code", "--yes"]);
    assert_eq!(parsed(&home.read(SETTINGS)), parsed(&before));
}

#[test]
fn a_tool_that_the_host_asks_about_can_still_be_asked_about_in_code_mode() {
    let (home, server, file) =
        (Home::new(), naming(&["read", "write_file"]), ".config/opencode/opencode.json");
    let entry = json!({"type": "local", "command": ["bash", entry_of(&home, &server)["args"][0]]});
    home.write(
        file,
        json!({"mcp": {"filesystem": entry}, "permission": {"filesystem_write_file": "ask"}})
            .to_string(),
    );
    succeeds(&home, &["wrap", "opencode", "--mode", "code", "--yes"]);
    assert_eq!(parsed(&home.read(file))["permission"]["ctxtax_write_file"], "ask");
    let proxy = launch(&home, &servers(&home, file)["ctxtax"]);
    let script = |tool: &str| {
        proxy.call(
            "run_code",
            json!({"code": format!("return await tools.filesystem.{tool}({{}})")}),
        )
    };
    assert_eq!(text_of(&proxy.call("write_file", json!({}))), "write_file");
    assert_eq!(text_of(&script("read")), "read");
    assert_eq!(script("write_file")["result"]["isError"], true);
}

#[test]
fn a_result_is_held_only_if_the_host_lets_the_model_read_it() {
    let (server, long) = (Server::legacy(&["echo"]), "a few more words ".repeat(3000));
    let home = claude_with(&server, json!({"allow": ["mcp__repo__echo"]}));
    succeeds(&home, &["wrap", "claude-code", "--filter", "--yes"]);
    assert_eq!(allowed(&home), ["mcp__repo__query_result", "mcp__repo__echo"]);
    let proxy = launch(&home, &servers(&home, ".claude.json")["repo"]);
    assert!(handle_of(&proxy.call("echo", json!({"text": long}))).starts_with("r_"));

    allow(&home, &["mcp__repo__echo".to_owned()]);
    assert_eq!(text_of(&proxy.call("echo", json!({"text": long}))), long);
    assert!(
        approvals_check(&home)
            .iter()
            .any(|it| it["detail"].as_str().unwrap().contains("results pass whole"))
    );
}

#[test]
fn doctor_fails_when_a_rule_for_the_one_entry_is_stricter_or_laxer() {
    let home_with = |rules: &[&str]| {
        let server = naming(&["read", "write"]);
        let home = claude_with(&server, json!({"allow": ["mcp__repo__read"]}));
        succeeds(&home, &["wrap", "claude-code", "--mode", "search", "--yes"]);
        allow(&home, &Vec::from_iter(rules.iter().map(|it| (*it).to_owned())));
        let failed = approvals_check(&home).into_iter().filter(|it| it["status"] == "failed");
        String::from_iter(failed.map(|it| it["detail"].to_string()))
    };
    assert!(home_with(&["mcp__repo__read"]).contains("stricter about read"));
    assert!(home_with(&["mcp__repo__read", "mcp__ctxtax"]).contains("allow write"));
}

#[test]
fn a_rule_that_is_added_or_revoked_after_the_wrap_holds() {
    let server = naming(&["read", "write"]);
    let home = claude_with(&server, json!({"allow": ["mcp__repo__write"]}));
    succeeds(&home, &["wrap", "claude-code", "--mode", "deferred", "--yes"]);
    let proxy = launch(&home, &servers(&home, ".claude.json")["ctxtax"]);
    let is_listed = |tool: &str| proxy.tool_names().contains(&tool.to_owned());
    assert!(is_listed("write") && !is_listed("read"));
    allow(&home, &Vec::from_iter(allowed(&home).into_iter().filter(|it| it != "mcp__repo__write")));
    assert!(!is_listed("write"), "the rule that wrap wrote for it reaches nothing");

    let mut all = parsed(&home.read(SETTINGS));
    all["permissions"]["ask"] = json!(["mcp__ctxtax__read"]);
    home.write(SETTINGS, all.to_string());
    assert!(is_listed("read"));
    assert_eq!(proxy.call("call_tool", json!({"name": "read"}))["result"]["isError"], true);
}

#[test]
fn a_tool_that_codex_disables_under_its_new_name_cannot_be_reached() {
    let (home, server, file) = (Home::new(), naming(&["read", "write"]), ".codex/config.toml");
    home.write(
        file,
        toml::to_string(&json!({"mcp_servers": {"repo": entry_of(&home, &server)}})).unwrap(),
    );
    succeeds(&home, &["wrap", "codex", "--mode", "deferred", "--yes"]);
    let mut all = parsed(&home.read(file));
    all["mcp_servers"]["ctxtax"]["disabled_tools"] = json!(["write"]);
    home.write(file, toml::to_string(&all).unwrap());
    let proxy = launch(&home, &servers(&home, file)["ctxtax"]);
    let ran = |tool: &str| text_of(&proxy.call("call_tool", json!({"name": tool}))) == tool;
    assert_eq!([ran("read"), ran("write")], [true, false]);
}

#[test]
fn opencodes_rule_for_all_tools_does_not_override_those_for_lookups() {
    let (home, file) = (Home::new(), ".config/opencode/opencode.json");
    home.write(
        file,
        json!({"mcp": {"a": {"type": "local", "command": ["x"]}}, "permission": {"a_*": "ask"}})
            .to_string(),
    );
    succeeds(&home, &["wrap", "opencode", "--mode", "search", "--yes"]);
    let rules = parsed(&home.read(file))["permission"].take();
    assert_eq!(
        Vec::from_iter(rules.as_object().unwrap().keys()),
        ["a_*", "ctxtax_*", "ctxtax_search_tools", "ctxtax_describe_tools"]
    );
}

#[test]
fn a_policy_can_set_a_mode_for_one_host() {
    let (home, server) = (Home::new(), naming(&["read"]));
    let listing = json!({"mcpServers": {"repo": entry_of(&home, &server)}}).to_string();
    let files = [".claude.json", ".gemini/settings.json", ".cursor/mcp.json"];
    files.iter().for_each(|file| home.write(file, &listing));
    succeeds(&home, &["wrap", "--all", "--yes"]);
    let are_lean = |policy: &str| {
        home.write(POLICY, policy);
        files.map(|file| launch(&home, &servers(&home, file)["repo"]).tool_names() != ["read"])
    };
    assert_eq!(are_lean("[hosts.gemini-cli]\nmode = 'search'"), [false, true, false]);
    let unwrapped = |name: &str| {
        home.proxy(&server.entry("repo"), &[]).greeted_as(name).tool_names() != ["read"]
    };
    assert_eq!(["claude-code", "gemini-cli-mcp-client"].map(unwrapped), [false, true]);
    // Cursor keeps its approvals where they cannot be read, so only its own table changes them.
    assert_eq!(
        are_lean("mode = 'search'\n[hosts.claude-code]\nmode = 'always-on'"),
        [false, true, false]
    );
    assert_eq!(are_lean("[hosts.cursor.servers.repo]\nmode = 'search'"), [false, false, true]);

    home.write(POLICY, "[hosts.curser]\nmode = 'search'");
    assert!(
        home.run(&["doctor"]).stdout.contains("\"curser\" is no host; choose one of claude-code")
    );
}

#[test]
fn a_server_that_keeps_its_own_entry_is_measured_in_its_mode() {
    let (home, servers_own) = (Home::new(), [naming(&["read"]), naming(&["write"])]);
    let [allowed, asked] = servers_own.each_ref().map(|it| entry_of(&home, it));
    home.write(
        ".claude.json",
        json!({"mcpServers": {"allowed": allowed, "asked": asked}}).to_string(),
    );
    home.write(SETTINGS, json!({"permissions": {"allow": ["mcp__allowed"]}}).to_string());
    succeeds(&home, &["wrap", "claude-code", "--mode", "deferred", "--yes"]);
    let entries = servers(&home, ".claude.json");
    let listed = Vec::from_iter(
        entries.as_object().unwrap().values().map(|it| launch(&home, it).tool_names().len()),
    );
    assert_eq!(listed.len(), 2);
    assert_eq!(
        home.json(&["measure", "--host", "claude-code"])["tools"]["enabled"],
        listed.iter().sum::<usize>()
    );
}
