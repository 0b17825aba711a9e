//! Wrapping again keeps earlier options and edits.

use serde_json::{Value, json};

use crate::support::hosts::*;
use crate::support::*;

const FILE: &str = ".config/Code/User/mcp.json";

fn edit(home: &Home, change: impl FnOnce(&mut Value)) {
    let mut all = parsed(&home.read(FILE));
    change(&mut all["servers"]);
    home.write(FILE, all.to_string());
}

fn wrap(home: &Home, flags: &[&str]) -> String {
    succeeds(home, &[&["wrap", "vscode", "--yes"], flags].concat())
}

fn args_of(home: &Home, name: &str) -> String {
    servers(home, FILE)[name]["args"].to_string()
}

fn with_servers() -> Home {
    let home = Home::new();
    let asking = json!({"command": "x", "args": ["${input:key}"]});
    home.write(FILE, json!({"servers": {"a": {"command": "x"}, "asking": asking}}).to_string());
    home
}

#[test]
fn the_ledger_and_the_filter_reach_new_servers_and_a_new_mode() {
    let (home, ledger) = (with_servers(), "postgres://team@db.example.com/ctxtax");
    wrap(&home, &["--ledger", ledger, "--filter"]);
    edit(&home, |all| {
        all["b"] = json!({"command": "y"});
        all["a"]["args"].as_array_mut().unwrap().insert(2, json!("--no-cache"));
    });
    let again = |flags: &[&str]| {
        succeeds_with(
            &home,
            &[&["wrap", "vscode", "--yes"], flags].concat(),
            &[("CTXTAX_LEDGER", "")],
        )
    };
    again(&[]);
    assert!(args_of(&home, "b").contains(ledger) && args_of(&home, "b").contains("--filter"));
    assert!(args_of(&home, "a").contains("--no-cache"));
    again(&["--filter=false"]);
    assert!(!home.read(FILE).contains("--filter"));

    let shown = again(&["--mode", "always-on", "--filter"]);
    assert!(
        shown.contains("+filter = true") && shown.contains("still wrapped in place: \"asking\""),
        "{shown}"
    );
    assert!(["ctxtax", "asking"].iter().all(|name| args_of(&home, name).contains(ledger)));
    assert!(again(&[]).contains("nothing to change"));
}

#[test]
fn a_new_server_joins_a_config_that_has_been_edited() {
    let home = with_servers();
    wrap(&home, &["--mode", "deferred"]);
    let path = servers(&home, FILE)["ctxtax"]["args"][2].as_str().unwrap().to_owned();
    let edited = home.read(&path).replace("\"deferred\"", "\"search\" # ours")
        + "disabled_tools = ['mine']\n";
    home.write(&path, &edited);
    assert!(wrap(&home, &[]).contains("nothing to change"));
    edit(&home, |all| {
        all["b"] = json!({"command": "y"});
        all["ctxtax"]["env"] = json!({"CTXTAX_LOG": "debug"});
    });
    wrap(&home, &[]);
    assert!(home.read(&path).starts_with(&edited), "{}", home.read(&path));
    assert_eq!(parsed(&home.read(&path))["servers"]["b"]["command"], "y");
    assert_eq!(servers(&home, FILE)["ctxtax"]["env"]["CTXTAX_LOG"], "debug");

    wrap(&home, &["--mode", "deferred"]);
    let config = parsed(&home.read(&path));
    assert_eq!(
        (&config["mode"], &config["servers"]["a"]["disabled_tools"]),
        (&json!("deferred"), &json!(["mine"]))
    );
    succeeds(&home, &["unwrap", "vscode", "--yes"]);
    assert_eq!(servers(&home, FILE).as_object().unwrap().len(), 3);
}

#[test]
fn in_the_home_folder_a_rule_is_carried_once() {
    let home = Home::new();
    home.write(".claude.json", r#"{"mcpServers": {"db": {"command": "x"}}}"#);
    home.write(
        ".claude/settings.json",
        r#"{"permissions": {"deny": ["mcp__db__erase"], "allow": ["mcp__db__read"]}}"#,
    );
    let shown = succeeds(&home, &["wrap", "claude-code", "--dry-run", "--mode", "search"]);
    assert_eq!(
        [shown.matches(r#""erase""#).count(), shown.matches("mcp__ctxtax__read").count()],
        [1, 1],
        "{shown}"
    );
}

#[test]
fn an_entry_of_an_earlier_release_is_brought_up_to_date() {
    let (home, file) = (Home::new(), ".codex/config.toml");
    let args = json!([
        "proxy",
        "--wrapped",
        "--host",
        "codex",
        "--ledger",
        "/team.sqlite",
        "--name=s",
        "--",
        "x"
    ]);
    home.write(
        file,
        format!("[mcp_servers.s]\ncommand = '/gone/ctxtax'\nargs = {args}\nenv_vars = ['MINE']\n"),
    );
    succeeds_with(&home, &["wrap", "codex", "--yes"], &[("CTXTAX_LEDGER", "")]);
    let wrapped = home.read(file);
    assert!(
        ["/team.sqlite", "XDG_DATA_HOME", "MINE"].iter().all(|it| wrapped.contains(it))
            && !wrapped.contains("/gone"),
        "{wrapped}"
    );
    home.write(file, wrapped + "# edited\n");
    succeeds(&home, &["unwrap", "codex", "--yes"]);
    assert_eq!(servers(&home, file)["s"], json!({"command": "x", "env_vars": ["MINE"]}));
}

#[test]
fn an_entry_outlives_a_package_cache_and_follows_an_upgrade() {
    let home = Home::new();
    let (cached, config) =
        (home.path(".npm/_npx/1/node_modules/ctxtax-linux-x64/ctxtax"), home.path(".claude.json"));
    std::fs::create_dir_all(cached.parent().unwrap()).unwrap();
    std::fs::copy(env!("CARGO_BIN_EXE_ctxtax"), &cached).unwrap();
    home.write(".claude.json", json!({"mcpServers": {"s": {"command": "server"}}}).to_string());
    let run = |program: &std::path::Path, arguments: &[&str]| {
        let mut command = std::process::Command::new(program);
        command.env_clear().env("HOME", home.path("")).env("CTXTAX_SYSTEM_ROOT", home.path(""));
        command.args(arguments);
        // Another test's child may hold the new file open until it has started.
        eventually("the program to start", || command.output().ok()).status.success()
    };
    assert!(run(&cached, &["wrap", "claude-code", "--yes"]));
    std::fs::remove_dir_all(home.path(".npm")).unwrap();
    let wrapped: Value = serde_json::from_slice(&std::fs::read(config).unwrap()).unwrap();
    let lasting = std::path::Path::new(wrapped["mcpServers"]["s"]["command"].as_str().unwrap());
    assert!(run(lasting, &["--version"]));

    for (version, is_replaced) in [("999.0.0", false), ("0.0.9", true)] {
        std::fs::write(lasting, "another version").unwrap();
        std::fs::write(lasting.with_file_name("version"), version).unwrap();
        home.run(&["report"]);
        assert_eq!(lasting.metadata().unwrap().len() > 1000, is_replaced, "{version}");
    }
}

#[test]
fn code_mode_has_a_filter_until_that_is_turned_off() {
    let home = with_servers();
    let again =
        |flags: &[&str]| succeeds_with(&home, &[&["wrap", "vscode", "--yes"], flags].concat(), &[]);
    assert!(again(&["--mode", "code"]).contains("+filter = true"));
    assert!(again(&["--filter=false"]).contains("+filter = false"));
    assert!(again(&[]).contains("nothing to change"));
}
