//! `wrap` and `unwrap`, on each host's file as people save it.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::json;

use crate::support::hosts::*;
use crate::support::*;

const LOCAL: &str = r#""local": {"command": "node", /* why */ "args": [
      "server.js", // the script
    ], "env": {"API_TOKEN": "hunter2-local"}},
    "bare": {
      "command": "bare-server"
    },"#;

const BARE: &str = "\"bare\": {\n      \"command\": \"bare-server\"\n    }";
const GOOSE: &str = "theme: dark # mine
extensions:
  # first
  local:
    enabled: true
    type: stdio
    cmd: node
    args:
    - server.js # the script
    envs:
      API_TOKEN: hunter2-local
  bare: {enabled: true, type: stdio, cmd: bare-server, args: []}

  remote:
    uri: https://mcp.example.com/
    type: streamable_http
    headers:
      Authorization: Bearer hunter2-header
    enabled: true
  sso:
    type: streamable_http
    uri: 'https://sso.example.com/'
";
const CONTINUE: &str = "theme: dark # mine
mcpServers:
  # first
  - command: node
    name: local
    args: [server.js, # the script
      more]
    env:
      API_TOKEN: hunter2-local
  - name: bare
    command: bare-server
  - url: https://mcp.example.com/
    name: remote
    type: sse
    requestOptions:
      headers: {Authorization: Bearer hunter2-header}
  - {name: sso, url: 'https://sso.example.com/'}
rules: []";

/// The host, its file, and text with a local, a bare and a remote server, and one that stays.
fn files() -> Vec<(&'static str, &'static str, String)> {
    let json = |key: &str, url_key: &str| {
        format!(
            "// mine\n{{\n  \"theme\": \"dark\",\n  \"{key}\": {{\n    // first\n    {LOCAL}\n    \"remote\": {{\"{url_key}\": \"https://mcp.example.com/?key=hunter2-url\", \"headers\": {{\"Authorization\": \"Bearer hunter2-header\"}}}},\n    \"sso\": {{\"{url_key}\": \"https://sso.example.com/\"}},\n  }},\n}}"
        )
    };
    let opencode = r#"{"theme": "dark", "mcp": { // mine
  // first
  "local": {"type": "local", "command": ["node", "server.js"], "environment": {"API_TOKEN": "hunter2-local"}},
  "bare": {"type": "local", "command": ["bare-server"]},
  "remote": {"type": "remote", "url": "https://mcp.example.com/", "headers": {"Authorization": "Bearer hunter2-header"}},
  "sso": {"type": "remote", "url": "https://sso.example.com/"},
}}"#;
    let codex = "theme = \"dark\" # mine\n\n# first\n[mcp_servers.local]\ncommand = 'node'\nargs = [\n  \"server.js\", # the script\n]\n[mcp_servers.local.env]\nAPI_TOKEN = \"hunter2-local\"\n\n[mcp_servers.bare]\ncommand = \"bare-server\"\n\n[mcp_servers.remote]\nurl = \"https://mcp.example.com/\"\nbearer_token_env_var = \"REMOTE\"\n\n[mcp_servers.sso]\nurl = \"https://sso.example.com/\"\n";
    let nested = r#""bare": {"command": {"path": "bare-server", "args": []}}"#;
    vec![
        ("claude-code", ".claude.json", json("mcpServers", "url")),
        ("claude-desktop", ".config/Claude/claude_desktop_config.json", json("mcpServers", "url")),
        ("codex", ".codex/config.toml", codex.to_owned()),
        ("gemini-cli", ".gemini/settings.json", json("mcpServers", "httpUrl")),
        ("opencode", ".config/opencode/opencode.json", opencode.to_owned()),
        ("cursor", ".cursor/mcp.json", json("mcpServers", "url")),
        ("vscode", ".vscode/mcp.json", json("servers", "url")),
        ("windsurf", ".codeium/windsurf/mcp_config.json", json("mcpServers", "serverUrl")),
        ("zed", ".config/zed/settings.json", json("context_servers", "url").replace(BARE, nested)),
        (
            "cline",
            ".cline/data/settings/cline_mcp_settings.json",
            json("mcpServers", "url").replace(
                BARE,
                r#""bare": {"transport": {"type": "stdio", "command": "bare-server"}}"#,
            ),
        ),
        ("roo-code", ".roo/mcp.json", json("mcpServers", "url")),
        ("kiro", ".kiro/settings/mcp.json", json("mcpServers", "url")),
        ("amp", ".config/amp/settings.jsonc", json("amp.mcpServers", "url")),
        ("copilot-cli", ".copilot/mcp-config.json", json("mcpServers", "url")),
        ("goose", ".config/goose/config.yaml", GOOSE.to_owned()),
        ("continue", ".continue/config.yaml", CONTINUE.to_owned()),
    ]
}

#[test]
fn every_hosts_file_comes_back_byte_for_byte_or_with_its_edits() {
    for (host, file, text) in files() {
        for (text, mode) in [
            (format!("\u{feff}{}", text.replace('\n', "\r\n")), &[][..]),
            (text, &["--mode", "deferred"]),
        ] {
            let home = Home::new();
            home.write(file, &text);
            std::fs::set_permissions(home.path(file), PermissionsExt::from_mode(0o640)).unwrap();
            let wrap = [&["wrap", host, "--yes"], mode].concat();
            let shown = succeeds(&home, &wrap);
            assert!(
                shown.contains("left alone: \"sso\"")
                    && shown.contains("\n+")
                    && !shown.contains("hunter2"),
                "{shown}"
            );
            let (wrapped, entries) = (home.read(file), servers(&home, file));
            assert!(wrapped.contains(" mine") && wrapped.contains(" first"), "{wrapped}");
            assert_eq!(
                wrapped.contains('\r'),
                !wrapped.replace("\r\n", "").contains('\n'),
                "{wrapped:?}"
            );
            assert_eq!(entries.as_object().unwrap().len(), if mode.is_empty() { 4 } else { 2 });
            for (_, entry) in entries.as_object().unwrap().iter().filter(|(name, _)| *name != "sso")
            {
                let line = format!("{} {} {}", entry["command"], entry["args"], entry["transport"]);
                assert!(line.contains("\"proxy\"") && !line.contains("hunter2"), "{host}: {line}");
            }
            assert!(succeeds(&home, &wrap).contains("nothing to change"));
            assert_eq!(
                (home.read(file), home.path(file).metadata().unwrap().permissions().mode() & 0o777),
                (wrapped, 0o640)
            );
            succeeds(&home, &["unwrap", file, "--yes"]);
            assert_eq!(home.read(file), text);

            succeeds(&home, &wrap);
            let edit = |text: &str| {
                text.replace("dark", "light")
                    .replace(if mode.is_empty() { "server.js" } else { "dark" }, "light")
            };
            home.write(file, edit(&home.read(file)));
            assert!(succeeds(&home, &wrap).contains("nothing to change"));
            succeeds(&home, &["unwrap", host, "--yes"]);
            let restored = home.read(file);
            assert_eq!(parsed(&restored), parsed(&edit(&text)), "{restored}");
            assert_eq!(
                ["mine", "first", "the script"].map(|it| restored.matches(it).count()),
                ["mine", "first", "the script"].map(|it| text.matches(it).count()),
                "{restored}"
            );
        }
    }
}

#[test]
fn nothing_is_written_without_a_yes_or_over_a_change_made_meanwhile() {
    let (home, text) = (Home::new(), r#"{"mcpServers": {"s": {"command": "x"}}}"#);
    home.write("real.json", text);
    std::os::unix::fs::symlink("real.json", home.path("link.json")).unwrap();
    assert!(succeeds(&home, &["wrap", "link.json", "--dry-run"]).contains("--wrapped"));
    assert!(home.run(&["wrap", "link.json"]).stderr.contains("pass --yes"));
    assert!(home.read("real.json") == text && !home.path(".local").exists());

    let mut asking = home
        .command(&["wrap", "link.json"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    std::io::Read::read_exact(asking.stderr.as_mut().unwrap(), &mut [0; 4]).unwrap();
    home.write("real.json", format!("{text}\n"));
    asking.stdin.take().unwrap().write_all(b"y\n").unwrap();
    assert!(
        String::from_utf8(asking.wait_with_output().unwrap().stderr)
            .unwrap()
            .contains("has changed since it was read")
    );
    assert_eq!(home.read("real.json"), format!("{text}\n"));

    let backup = home.json(&["wrap", "link.json", "--yes"])["files"][0]["backup"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(home.path("link.json").is_symlink() && home.read("real.json").contains("--wrapped"));
    assert_eq!(
        (home.read(&backup), home.path(&backup).metadata().unwrap().permissions().mode() & 0o077),
        (format!("{text}\n"), 0)
    );
}

#[test]
fn an_invalid_file_gets_its_line_and_column() {
    for (file, text, place) in [
        ("a.json", "{\n  \"mcpServers\": {]", "a.json:2:18"),
        ("a.toml", "[mcp_servers.a]\ncommand = x", "a.toml:2:11"),
    ] {
        let home = Home::new();
        home.write(file, text);
        let outcome = home.run(&["wrap", file, "--yes"]);
        assert!(
            outcome.status == 2 && outcome.stderr.contains(place) && home.read(file) == text,
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn a_backup_of_format_1_is_read() {
    let (home, original) = (Home::new(), r#"{"mcpServers": {"s": {"command": "x"}}}"#);
    home.write("a.json", original);
    let backup = home.json(&["wrap", "a.json", "--yes", "--mode", "search"])["files"][0]["backup"]
        .as_str()
        .unwrap()
        .to_owned();
    let state = json!({"version": 1, "file": home.path("a.json"), "written": "", "options": "", "entries": [{"place": ["mcpServers", "s"], "moved_to": backup.replace("original", "ctxtax.toml")}], "configs": []});
    home.write(&backup.replace("original", "state.json"), state.to_string());
    succeeds(&home, &["unwrap", "a.json", "--yes"]);
    assert_eq!(home.read("a.json"), original);
}

#[test]
fn wrapped_servers_keep_their_names_and_add_up_to_one_conversation() {
    let (home, local) = (Home::new(), Server::legacy(&["echo", "drop.all"]));
    let remote = HttpMock::new(|request| request.served_by(&Offer::legacy(&["echo", "other"])));
    let entries = json!({
        "a": {"command": "bash", "args": ["-c", local.script()]},
        "b": {"type": "http", "url": remote.origin, "headers": {"X-Key": "a ${literal} key"}},
    });
    home.write(".mcp.json", json!({"mcpServers": entries}).to_string());
    home.write(
        ".claude/settings.json",
        json!({"permissions": {"deny": ["mcp__a__drop_all", "Bash"]}}).to_string(),
    );
    succeeds(&home, &["wrap", "claude-code", "--yes"]);
    let mut proxies = ["a", "b"].map(|name| launch(&home, &servers(&home, ".mcp.json")[name]));
    assert_eq!(
        proxies.each_ref().map(Proxy::tool_names),
        [["echo", "drop.all"], ["echo", "other"]]
    );
    assert_eq!(text_of(&proxies[1].call("echo", json!({"text": "hi"}))), "hi");
    assert_eq!(remote.requests()[0].header("x-key"), "a ${literal} key");
    proxies.iter_mut().for_each(Proxy::finish);
    let report = home.json(&["report"]);
    let [conversation] = &report["conversations"].as_array().unwrap()[..] else {
        panic!("{report}")
    };
    assert_eq!(conversation["tools"], json!({"enabled": 3, "total": 4}));
    let names = ["mcp__a__echo", "mcp__b__echo", "mcp__b__other"]
        .map(|name| tokens(name) + 1)
        .iter()
        .sum::<u64>();
    let loaded = tokens(
        r#"{"name":"mcp__b__echo","description":"Does echo.","inputSchema":{"type":"object"}}"#,
    );
    assert_eq!(conversation["turns"][1]["definitions"], names + loaded);
}

#[test]
fn behind_one_entry_the_hosts_rules_still_hold_or_are_named() {
    let (home, server) = (
        Home::new(),
        Server::new(Offer {
            names_what_it_ran: true,
            ..Offer::legacy(&["read", "drop.all", "pay"])
        }),
    );
    let entry = json!({"command": "bash", "args": ["-c", server.script()], "timeout": 5});
    home.write(
        ".claude.json",
        json!({"mcpServers": {"a": entry, "b": {"command": "bash", "args": entry["args"]}}})
            .to_string(),
    );
    let rules =
        json!({"deny": ["mcp__a__drop_all"], "ask": ["mcp__*__pay"], "allow": ["mcp__a__read"]});
    home.write(".claude/settings.local.json", json!({"permissions": rules}).to_string());
    let shown = succeeds(&home, &["wrap", "claude-code", "--yes", "--mode", "deferred"]);
    assert!(shown.contains(r#"not carried: "a": its key `timeout`"#), "{shown}");
    let carried = parsed(&home.read(".claude/settings.local.json"))["permissions"].take();
    assert_eq!(carried["allow"], json!(["mcp__ctxtax__a__read", "mcp__a__read"]));
    let proxy = launch(&home, &servers(&home, ".claude.json")["ctxtax"]);
    let call = |name| proxy.call("call_tool", json!({"name": name}));
    assert_eq!(text_of(&call("a__read")), "read");
    assert!(error_of(&call("b__pay")).contains("confirmation"));
    assert!(!text_of(&proxy.call("describe_tools", json!({"names": ["a"]}))).contains("drop"));
}

#[test]
fn moved_servers_come_back_when_the_entry_is_renamed_and_the_file_moved() {
    let (home, original) = (
        Home::new(),
        r#"{"mcpServers": {"db": {"command": "x", "env": {"CONN": "a \"hunter2\" b"}}}}"#,
    );
    home.write("a.json", original);
    assert!(!succeeds(&home, &["wrap", "a.json", "--yes", "--mode", "search"]).contains("hunter2"));
    home.write("b.json", home.read("a.json").replacen("\"ctxtax\"", "\"tools\"", 1));
    succeeds(&home, &["unwrap", "b.json", "--yes"]);
    assert_eq!(home.read("b.json"), original);
}

#[test]
fn each_project_keeps_its_own_rules_and_overrides() {
    let (home, entry) = (Home::new(), json!({"command": "x"}));
    let project = json!({"mcpServers": {"db": entry, "watched": entry, "off": entry, "both": entry}, "disabledMcpServers": ["off"]});
    home.write(".claude.json", json!({"mcpServers": {"both": entry}, "projects": {home.path("q").to_str().unwrap(): project}}).to_string());
    home.write("q/.claude/settings.json", json!({"permissions": {"deny": ["mcp__db__drop"]}, "hooks": {"PreToolUse": [{"matcher": "mcp__watched__.*"}]}}).to_string());
    let shown = succeeds(&home, &["wrap", "claude-code", "--dry-run", "--mode", "search"]);
    for expected in [
        "+disabled_tools = [\"drop\"]",
        "\"off\": it is disabled",
        "\"both\": it overrides",
        "left alone: \"watched\": the hook",
    ] {
        assert!(shown.contains(expected), "{shown}");
    }
}
