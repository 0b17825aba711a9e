//! `apply` and `undo` on the hosts' files, and the trial of a setting.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::hosts::{parsed, servers, succeeds};
use crate::support::*;

const CLAUDE: &str = ".claude/settings.json";
const CODEX: &str = ".codex/config.toml";
const COMPACT: &str = "claude-code.compact-at.150000";
const WORKFLOW: &str = "claude-code.unused-off.tool:Workflow";
const MANAGED: &str = "system/etc/claude-code/managed-settings.json";
const CLAUDE_TEXT: &str = "\u{feff}{\r\n  // mine\r\n  \"autoCompactWindow\": 4e5,\r\n  \"env\": {\"KEY\": \"hunter2\"},\r\n  \"permissions\": {\"deny\": [\"WebFetch\"]},\r\n}";
const CODEX_TEXT: &str = "# mine\nmodel = 'gpt-5'\n\n[mcp_servers.chrome-devtools] # why\ncommand = 'x'\nenabled = true\n\n[[skills.config]]\nname = 'old'\nenabled = false\n";

fn refusal(home: &Home, args: &[&str]) -> String {
    let outcome = home.run(args);
    assert_eq!(outcome.status, 2, "{}", outcome.stdout);
    outcome.stderr
}

#[test]
fn each_lever_is_set_in_its_hosts_file_and_undone_to_the_byte_in_any_order() {
    let gemini = "{\"mcpServers\": {\"docs\": {\"command\": \"x\"}}}";
    let hosts = [
        (
            CLAUDE,
            CLAUDE_TEXT,
            vec![
                (COMPACT, "/autoCompactWindow", json!(183_000)),
                ("claude-code.cache.1h", "/promptCacheTtl", json!("1h")),
                (
                    "claude-code.limit.file+4000",
                    "/env/CLAUDE_CODE_FILE_READ_MAX_OUTPUT_TOKENS",
                    json!("4000"),
                ),
                (
                    "claude-code.unused-off.tool:Workflow+skill:x",
                    "/permissions/deny",
                    json!(["Workflow", "WebFetch"]),
                ),
                (
                    "claude-code.servers-off.docs",
                    "/deniedMcpServers",
                    json!([{"serverName": "docs"}]),
                ),
            ],
        ),
        (
            CODEX,
            CODEX_TEXT,
            vec![
                ("codex.compact-at.100000", "/model_auto_compact_token_limit", json!(100_000)),
                (
                    "codex.servers-off.chrome_devtools",
                    "/mcp_servers/chrome-devtools/enabled",
                    json!(false),
                ),
                (
                    "codex.unused-off.skill:new+tool:agents",
                    "/skills/config/1",
                    json!({"name": "new", "enabled": false}),
                ),
            ],
        ),
        (
            ".gemini/settings.json",
            gemini,
            vec![
                ("gemini-cli.compact-at.200000", "/model/compressionThreshold", json!(0.2)),
                ("gemini-cli.servers-off.docs", "/mcp/excluded", json!(["docs"])),
            ],
        ),
    ];
    for (file, text, changes) in hosts {
        let home = Home::new();
        home.write(file, text);
        for (id, pointer, value) in &changes {
            let diff = succeeds(&home, &["apply", id, "--yes"]);
            assert_eq!(parsed(&home.read(file)).pointer(pointer), Some(value), "{id}");
            assert!(
                !diff.contains("hunter2")
                    && diff.lines().any(|line| line.starts_with('+')
                        && !line.contains("redacted")
                        && !line.starts_with("+++")),
                "{diff}"
            );
        }
        assert_eq!(home.read(file).matches("mine").count(), text.matches("mine").count());
        assert_eq!(each(&home.json(&["undo"])["applied"]).len(), changes.len());
        changes.iter().for_each(|(id, ..)| drop(succeeds(&home, &["undo", id, "--yes"])));
        assert_eq!(home.read(file), text);
        assert!(succeeds(&home, &["undo"]).starts_with("Nothing is applied"));
    }
}

#[test]
fn undo_keeps_what_the_user_has_changed_since() {
    let home = Home::new();
    home.write(CLAUDE, CLAUDE_TEXT);
    home.write(CODEX, CODEX_TEXT);
    let ids = [
        COMPACT,
        "claude-code.cache.1h",
        "claude-code.servers-off.docs",
        "codex.unused-off.skill:new",
    ];
    succeeds(&home, &[&["apply", "--yes"], &ids[..]].concat());
    home.write(CLAUDE, home.read(CLAUDE).replace("mine", "ours").replace("\"1h\"", "\"5m\""));
    home.write(CODEX, home.read(CODEX).replace("mine", "ours"));
    succeeds(&home, &[&["undo", "--yes"], &ids[..]].concat());
    let mut expected = parsed(CLAUDE_TEXT);
    expected["promptCacheTtl"] = json!("5m");
    assert_eq!(parsed(&home.read(CLAUDE)), expected);
    assert!(home.read(CLAUDE).contains("// ours\r\n  \"autoCompactWindow\": 4e5"));
    assert_eq!(home.read(CODEX), CODEX_TEXT.replace("mine", "ours"));
}

#[test]
fn nothing_is_changed_unasked_or_against_a_stronger_file() {
    let home = Home::new();
    assert!(refusal(&home, &["apply", COMPACT]).contains("--yes"));
    assert!(succeeds(&home, &["apply", COMPACT, "--dry-run"]).contains("183000"));
    for (id, why) in [
        ("nonsense", "ctxtax advise"),
        ("codex.cache.1h", "no such setting"),
        ("claude-code.compact-at.5", "from 67000"),
    ] {
        assert!(refusal(&home, &["apply", id, "--yes"]).contains(why), "{id}");
    }
    assert!(refusal(&home, &["undo", COMPACT]).contains("not applied"));
    let with_variable = Outcome::of(
        home.command(&["apply", COMPACT, "--yes"]).env("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "500000"),
    );
    assert!(with_variable.stderr.contains("overrides"));
    home.write("system/etc/claude-code/managed-settings.json", "{\"autoCompactWindow\": 500000}");
    assert!(refusal(&home, &["apply", COMPACT, "--yes"]).contains("whoever manages it"));
    assert!(!home.path(CLAUDE).exists() && home.json(&["undo"])["applied"] == json!([]));

    let team = "shop/.claude/settings.json";
    home.write(team, "{\"promptCacheTtl\": \"5m\"}");
    let in_project = |flags: &[&str]| {
        Outcome::of(
            home.command(&["apply", "claude-code.cache.1h", "--yes"])
                .args(flags)
                .current_dir(home.path("shop")),
        )
    };
    assert!(in_project(&[]).stderr.contains("--shared") && home.read(team).contains("5m"));
    assert!(in_project(&["--shared"]).status == 0 && home.read(team).contains("1h"));
    succeeds(&home, &["undo", "claude-code.cache.1h", "--yes"]);
    assert!(home.read(team).contains("5m"));
}

#[test]
fn another_size_takes_the_place_of_the_first_and_a_new_file_goes_again() {
    let home = Home::new();
    succeeds(&home, &["apply", "codex.compact-at.150000", "codex.compact-at.100000", "--yes"]);
    assert_eq!(home.read(CODEX).trim(), "model_auto_compact_token_limit = 100000");
    assert_eq!(each(&home.json(&["undo"])["applied"]).len(), 1);
    succeeds(&home, &["undo", "codex.compact-at.100000", "--yes"]);
    assert!(!home.path(CODEX).exists());
}

#[test]
fn the_proxy_is_applied_around_what_is_turned_off_and_undone_to_the_earlier_wrap() {
    let (home, file) = (Home::new(), ".gemini/settings.json");
    home.write(file, json!({"mcpServers": {"a": {"command": "x"}, "b": {"command": "x"}, "c": {"command": "x"}}}).to_string());
    succeeds(&home, &["wrap", "gemini-cli", "--yes"]);
    let wrapped = home.read(file);
    let ids = [
        "gemini-cli.proxy.deferred+filter",
        "gemini-cli.servers-off.b",
        "gemini-cli.mcp-tools.c/ask",
    ];
    succeeds(&home, &[&["apply", "--yes"], &ids[..]].concat());
    let now = servers(&home, file);
    assert!(now["a"].is_null() && now["ctxtax"].is_object() && now["b"].is_object(), "{now}");
    assert_eq!(now["c"]["includeTools"], json!(["ask"]));
    succeeds(&home, &[&["undo", "--yes"], &ids[..]].concat());
    assert_eq!(home.read(file), wrapped);
}

/// One start of a host, whose hook runs for each conversation. Gives the settings that it began with.
fn start_host(home: &Home, sessions: &[String]) -> Value {
    let settings = parsed(&home.read(CLAUDE));
    let hook = settings["hooks"]["SessionStart"][0]["hooks"][0]["command"].as_str().unwrap();
    let mut host = std::process::Command::new("sh");
    let ours = home.command(&[]);
    host.env_clear().envs(ours.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // The system tells when a process began only to a hundredth of a second.
    std::thread::sleep(std::time::Duration::from_millis(30));
    host.args(["-c", "while read -r start; do echo \"$start\" | sh -c \"$0\"; done", hook]);
    let mut host = host.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let starts = sessions
        .iter()
        .map(|id| json!({"session_id": id, "source": "startup", "cwd": home.path("")}));
    host.stdin
        .take()
        .unwrap()
        .write_all(claude_log::lines(&Vec::from_iter(starts)).as_bytes())
        .unwrap();
    assert_eq!(host.wait_with_output().unwrap().stdout, b"");
    settings
}

fn log_turn(home: &Home, session: &str, turn: u32, input: u64) {
    let (name, time) = (
        format!(".claude/projects/p/{session}.jsonl"),
        humantime::format_rfc3339_micros(std::time::SystemTime::now()),
    );
    let message = json!({"id": format!("{session}-{turn}"), "model": "claude-sonnet-4-6", "usage": {"input_tokens": input}});
    let row = json!({"type": "assistant", "sessionId": session, "timestamp": time.to_string(), "message": message});
    home.write(
        &name,
        std::fs::read_to_string(home.path(&name)).unwrap_or_default() + &claude_log::lines(&[row]),
    );
}

#[test]
fn a_trial_books_each_start_to_the_arm_that_it_began_with() {
    let home = Home::new();
    home.write(CLAUDE, CLAUDE_TEXT);
    assert!(
        refusal(&home, &["apply", "claude-code.cache.1h", "--trial", "--yes"])
            .contains("without --trial")
    );
    succeeds(&home, &["apply", COMPACT, "--trial", "--yes"]);
    assert!(
        refusal(&home, &["apply", "claude-code.compact-at.100000", "--yes"])
            .contains("a trial is running")
    );
    let mut starts = [0, 0];
    while starts.iter().any(|count| *count < 2) {
        let sessions = [0, 1].map(|it| format!("s{}-{it}", starts[0] + starts[1]));
        let arm = usize::from(start_host(&home, &sessions)["autoCompactWindow"] == 183_000);
        sessions.iter().for_each(|session| log_turn(&home, session, 0, [100_000, 50_000][arm]));
        starts[arm] += 1;
    }
    succeeds(&home, &["undo", COMPACT, "--yes"]);
    assert_eq!(home.read(CLAUDE), CLAUDE_TEXT);
    log_turn(&home, "s0-0", 1, 150_000);
    home.json(&["import"]);
    let results = home.json(&["trial"]);
    for ((arm, starts), each_usd) in each(&results["arms"]).zip(starts).zip([0.6, 0.3]) {
        assert_eq!(
            [&arm["starts"], &arm["assigned_starts"], &arm["conversations"]],
            [starts, starts, 2 * starts],
            "{results}"
        );
        fleet::assert_near(fleet::usd(&arm["total_usd"]), each_usd * f64::from(starts));
    }
}

#[test]
fn a_comment_stays_on_the_line_of_its_setting() {
    for (last, then) in [
        (
            "\"model\": \"opus\" // pinned",
            "\"model\": \"opus\", // pinned\n  \"promptCacheTtl\": \"1h\"\n",
        ),
        ("\"model\": \"opus\", /* pinned */", "/* pinned */\n  \"promptCacheTtl\": \"1h\",\n"),
        ("\"model\": \"opus\" /* long\n */", "/* long\n */\n  \"promptCacheTtl\": \"1h\"\n"),
    ] {
        let (home, text) = (Home::new(), format!("{{\n  {last}\n}}\n"));
        home.write(CLAUDE, &text);
        succeeds(&home, &["apply", "claude-code.cache.1h", "--yes"]);
        let applied = std::fs::read_to_string(home.path(CLAUDE)).unwrap();
        assert!(applied.contains(then), "{applied}");
        home.write(CLAUDE, applied + "// edited");
        succeeds(&home, &["undo", "claude-code.cache.1h", "--yes"]);
        assert_eq!(std::fs::read_to_string(home.path(CLAUDE)).unwrap(), text + "// edited");
    }
}

#[test]
fn a_change_that_could_have_no_effect_is_refused_with_its_cause() {
    let profile = "profile = 'w'\n[profiles.w]\nmodel_auto_compact_token_limit = 200000";
    for (file, text, id, cause) in [
        (CLAUDE, r#"{"autoCompactEnabled": false}"#, COMPACT, "`autoCompactEnabled` is false in"),
        (".claude.json", r#"{"autoCompactEnabled": false}"#, COMPACT, ".claude.json; set it"),
        (CLAUDE, r#"{"env": {"DISABLE_AUTO_COMPACT": "1"}}"#, COMPACT, "DISABLE_AUTO_COMPACT"),
        (
            CLAUDE,
            r#"{"modelSettings": {"opus": {"autoCompactWindow": 5e5}}}"#,
            COMPACT,
            "`modelSettings.opus.autoCompactWindow` overrides",
        ),
        (
            CLAUDE,
            r#"{"permissions": {"deny": "Bash"}}"#,
            WORKFLOW,
            "`permissions.deny` must be a list",
        ),
        (
            ".gemini/settings.json",
            r#"{"model": "pro"}"#,
            "gemini-cli.compact-at.120000",
            "`model` must be a table",
        ),
        (
            MANAGED,
            r#"{"allowManagedPermissionRulesOnly": true}"#,
            WORKFLOW,
            "allowManagedPermissionRulesOnly",
        ),
        (CLAUDE, "{}", "claude-code.cache.2h", "5m or 1h"),
        (CODEX, profile, "codex.compact-at.80000", "[profiles.w] in "),
    ] {
        let home = Home::new();
        home.write(file, text);
        let message = refusal(&home, &["apply", id, "--yes"]);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_trial_is_refused_where_only_managed_hooks_run() {
    let home = Home::new();
    home.write(MANAGED, r#"{"allowManagedHooksOnly": true}"#);
    assert!(
        refusal(&home, &["apply", COMPACT, "--trial", "--yes"]).contains("allowManagedHooksOnly")
    );
}

#[test]
fn undo_keeps_the_comments_around_a_key_in_a_file_that_has_changed() {
    let id = "codex.compact-at.120000";
    let own = "# The team's rule.\nmodel_auto_compact_token_limit = 200_000 # high\n";
    let home = Home::new();
    home.write(CODEX, own);
    succeeds(&home, &["apply", id, "--yes"]);
    home.write(CODEX, home.read(CODEX) + "[later]\n");
    succeeds(&home, &["undo", id, "--yes"]);
    assert_eq!(home.read(CODEX), own.to_owned() + "[later]\n");

    home.write(CODEX, "");
    succeeds(&home, &["apply", id, "--yes"]);
    home.write(CODEX, "# Written later.\n".to_owned() + &home.read(CODEX));
    succeeds(&home, &["undo", id, "--yes"]);
    assert_eq!(home.read(CODEX).trim_end(), "# Written later.");
}

#[test]
fn a_change_in_a_second_project_leaves_the_first_and_undo_takes_both_back() {
    let home = Home::new();
    let other = "claude-code.compact-at.100000";
    let files = ["a", "b", "c"].map(|project| home.path(&format!("{project}/{CLAUDE}")));
    for (project, id) in [("a", COMPACT), ("b", COMPACT), ("c", other)] {
        home.write(&format!("{project}/.git/HEAD"), "");
        let mut command = home.command(&["apply", id, "--shared", "--yes"]);
        assert_eq!(Outcome::of(command.current_dir(home.path(project))).status, 0);
    }
    assert_eq!(files.each_ref().map(|it| it.exists()), [true; 3]);
    assert_eq!(each(&home.json(&["undo"])["applied"]).len(), 2);
    succeeds(&home, &["undo", COMPACT, "--yes"]);
    assert_eq!(files.each_ref().map(|it| it.exists()), [false, false, true]);
}
