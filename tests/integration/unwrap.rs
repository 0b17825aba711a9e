//! Undoing a wrap loses nothing, whatever has happened to the files since.

use std::path::Path;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::hosts::*;
use crate::support::*;

const OPENCODE: &str = ".config/opencode/opencode.json";
const BACKUPS: &str = ".local/share/ctxtax/wrapped";

fn edit(home: &Home, file: &str, change: impl FnOnce(&mut Value)) {
    let mut all = parsed(&home.read(file));
    change(&mut all);
    home.write(file, all.to_string());
}

fn text_under(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|it| text_under(&it.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap_or_default(),
    }
}

#[test]
fn a_moved_server_that_the_user_switched_off_is_not_served_and_comes_back_whole() {
    let (home, github, other) =
        (Home::new(), Server::legacy(&["issue"]), Server::legacy(&["echo"]));
    let entry =
        |server| json!({"type": "local", "command": ["bash", entry_of(&home, server)["args"][0]]});
    home.write(
        OPENCODE,
        json!({"mcp": {"github": entry(&github), "other": entry(&other)}}).to_string(),
    );
    succeeds(&home, &["wrap", "opencode", "--mode", "always-on", "--yes"]);
    edit(&home, OPENCODE, |all| all["mcp"]["github"] = json!({"enabled": false}));
    assert_eq!(launch(&home, &servers(&home, OPENCODE)["ctxtax"]).tool_names(), ["other__echo"]);

    succeeds(&home, &["unwrap", "opencode", "--yes"]);
    let mut off = entry(&github);
    off["enabled"] = json!(false);
    assert_eq!(servers(&home, OPENCODE), json!({"github": off, "other": entry(&other)}));
}

#[test]
fn moved_servers_come_back_after_the_one_entry_was_deleted() {
    let home = Home::new();
    let of = |name: &str| json!({name: {"command": "x", "env": {"TOKEN": name}}});
    home.write(".claude.json", json!({"mcpServers": of("mine")}).to_string());
    home.write(".mcp.json", json!({"mcpServers": of("ours")}).to_string());
    succeeds(&home, &["wrap", "claude-code", "--mode", "deferred", "--yes"]);
    [".claude.json", ".mcp.json"]
        .iter()
        .for_each(|file| edit(&home, file, |all| all["mcpServers"] = json!({})));
    succeeds(&home, &["unwrap", "claude-code", "--yes"]);
    assert_eq!(
        [servers(&home, ".claude.json"), servers(&home, ".mcp.json")],
        [of("mine"), of("ours")]
    );
    assert!(
        !home.path(".claude/settings.json").exists(),
        "the file that held only our rules goes too"
    );
}

#[test]
fn a_backup_stays_while_the_file_lacks_any_of_it() {
    let home = Home::new();
    home.write(".claude.json", json!({"mcpServers": {"a": {"command": "x", "args": ["only-copy"]}, "b": {"command": "y"}}}).to_string());
    succeeds(&home, &["wrap", "claude-code", "--yes"]);
    edit(&home, ".claude.json", |all| _ = all["mcpServers"].as_object_mut().unwrap().remove("a"));
    let said = succeeds(&home, &["unwrap", "claude-code", "--yes"]);
    assert!(said.contains("kept: ") && said.contains("\"a\""), "{said}");
    assert_eq!(servers(&home, ".claude.json"), json!({"b": {"command": "y"}}));
    assert!(text_under(&home.path(BACKUPS)).contains("only-copy"));
}

#[test]
fn what_the_user_gave_the_one_entry_is_named_and_kept() {
    let home = Home::new();
    home.write(".claude.json", json!({"mcpServers": {"a": {"command": "x"}}}).to_string());
    succeeds(&home, &["wrap", "claude-code", "--mode", "search", "--yes"]);
    edit(&home, ".claude.json", |all| {
        all["mcpServers"]["ctxtax"]["env"] = json!({"T": "only-copy"})
    });
    edit(&home, ".claude/settings.json", |all| {
        all["permissions"]["deny"] = json!(["mcp__ctxtax__erase"])
    });
    let said = succeeds(&home, &["unwrap", "claude-code", "--yes"]);
    assert!(said.contains("your `env`") && said.contains("your rules against erase"), "{said}");
    assert!(text_under(&home.path(BACKUPS)).contains("only-copy"));
}

#[test]
fn without_the_data_folder_unwrap_undoes_what_it_can_and_fails_for_the_rest() {
    let home = Home::new();
    let file = json!({"mcpServers": {"a": {"command": "x", "args": ["y"]}}});
    [".claude.json", ".gemini/settings.json"]
        .iter()
        .for_each(|it| home.write(it, file.to_string()));
    succeeds(&home, &["wrap", "claude-code", "--yes"]);
    succeeds(&home, &["wrap", "gemini-cli", "--mode", "search", "--yes"]);
    std::fs::remove_dir_all(home.path(".local/share/ctxtax")).unwrap();
    let outcome = home.run(&["unwrap", "--all", "--yes"]);
    assert_eq!(outcome.status, 2, "{}", outcome.stdout);
    assert!(
        outcome
            .stderr
            .contains(".gemini/settings.json: the servers behind \"ctxtax\" cannot be restored"),
        "{}",
        outcome.stderr
    );
    assert_eq!(
        [servers(&home, ".claude.json"), servers(&home, ".gemini/settings.json")],
        [file["mcpServers"].clone(), json!({})]
    );
}

#[test]
fn unwrap_all_knows_every_project_from_anywhere() {
    let (home, text) = (Home::new(), r#"{"mcpServers": {"a": {"command": "x"}}}"#);
    home.write(".claude.json", "{}");
    for project in ["shop", "gone"] {
        home.write(&format!("{project}/.mcp.json"), text);
        let wrapped = Outcome::of(
            home.command(&["wrap", "--all", "--filter", "--yes"]).current_dir(home.path(project)),
        );
        assert!(
            home.read(&format!("{project}/.mcp.json")).contains("--wrapped"),
            "{}",
            wrapped.stderr
        );
    }
    std::fs::remove_dir_all(home.path("gone")).unwrap();
    let said = succeeds(&home, &["unwrap", "claude-code", "--yes"]);
    assert!(
        said.contains(&format!("still wrapped: {}", home.path("shop/.mcp.json").display())),
        "{said}"
    );
    let said = succeeds(&home, &["unwrap", "--all", "--yes"]);
    assert_eq!(home.read("shop/.mcp.json"), text);
    assert!(
        said.contains("gone/.mcp.json, which is gone") && !home.path("gone").exists(),
        "{said}"
    );
}

/// A host's file in one format.
struct Form {
    host: &'static str,
    file: &'static str,
    list: &'static str,
    entry: fn(&str) -> Value,
    write: fn(&Value) -> String,
}

/// Each server has a token of its own, which must never be in neither the file nor a backup.
fn mix_wraps_and_edits(Form { host, file, list, entry, write }: Form) {
    const MODES: [&[&str]; 4] =
        [&[], &["--filter"], &["--mode", "deferred"], &["--mode", "code", "--filter"]];
    for seed in 0..6 {
        let (home, mut random) = (Home::new(), SmallRng::seed_from_u64(seed));
        let mut tokens = vec!["token-a".to_owned(), "token-b".to_owned()];
        home.write(file, write(&json!({list: {"a": entry("token-a"), "b": entry("token-b")}})));
        let mut steps = Vec::new();
        for step in 0..14 {
            let (mut all, action) =
                (parsed(&home.read(file)), if step == 13 { 3 } else { random.random_range(0..9) });
            let is_backed_up = |token: &String| text_under(&home.path(BACKUPS)).contains(token);
            let (name, fresh) =
                (*["a", "b", "c", "ctxtax"].choose(&mut random).unwrap(), format!("token-{step}-"));
            match action {
                0..=2 => {
                    _ = succeeds(
                        &home,
                        &[&["wrap", host, "--yes"], *MODES.choose(&mut random).unwrap()].concat(),
                    )
                }
                3 | 4 => _ = succeeds(&home, &["unwrap", host, "--yes"]),
                edit => {
                    match edit {
                        5 if name != "ctxtax" => all[list][name] = entry(&fresh),
                        6 if name != "ctxtax" => all[list][name]["enabled"] = json!(false),
                        7 => _ = all[list].as_object_mut().map(|it| it.remove(name)),
                        _ => all["theme"] = json!(step),
                    }
                    home.write(file, write(&all));
                    // Only the user may destroy the last copy.
                    tokens.push(fresh);
                    tokens.retain(|token| home.read(file).contains(token) || is_backed_up(token));
                }
            }
            steps.push((action, name));
            for token in &tokens {
                assert!(
                    home.read(file).contains(token) || is_backed_up(token),
                    "seed {seed}: {token} is lost after {steps:?}"
                );
            }
        }
        assert!(!home.read(file).contains("--wrapped"), "seed {seed}: {}", home.read(file));
    }
}

#[test]
fn no_order_of_wraps_and_edits_loses_a_server_in_json() {
    mix_wraps_and_edits(Form {
        host: "opencode",
        file: OPENCODE,
        list: "mcp",
        entry: |token| json!({"type": "local", "command": ["x"], "environment": {"T": token}}),
        write: |all| format!("// mine\n{all:#}"),
    });
}

#[test]
fn no_order_of_wraps_and_edits_loses_a_server_in_toml() {
    mix_wraps_and_edits(Form {
        host: "codex",
        file: ".codex/config.toml",
        list: "mcp_servers",
        entry: |token| json!({"command": "x", "args": [token]}),
        write: |all| toml::to_string(all).unwrap(),
    });
}

#[test]
fn no_order_of_wraps_and_edits_loses_a_server_in_yaml() {
    mix_wraps_and_edits(Form {
        host: "goose",
        file: ".config/goose/config.yaml",
        list: "extensions",
        entry: |token| json!({"enabled": true, "type": "stdio", "cmd": "x", "args": [token]}),
        write: |all| yaml_serde::to_string(all).unwrap(),
    });
}
