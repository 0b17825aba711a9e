//! A host's memory files, skills and agents: what `measure` finds, and what divides a prompt that a log hides.

use serde_json::{Value, json};

use crate::support::claude_log::{LOG, lines, reply};
use crate::support::fleet::{row, usd};
use crate::support::*;

fn skill(more: &str) -> String {
    format!("---\ndescription: Sorts the queue.\n{more}---\n{}", " step".repeat(2000))
}

fn with_files() -> Home {
    let home = Home::new();
    let files = [
        (".claude/CLAUDE.md", " mine".repeat(100)),
        (
            "project/CLAUDE.md",
            format!(
                "\u{feff}@docs/style.md\r\n```\n@docs/quoted.md\n```\n{}",
                " ours".repeat(1000)
            ),
        ),
        ("project/docs/style.md", format!("@../CLAUDE.md {}", " style".repeat(300))),
        ("project/docs/quoted.md", "unsent".to_owned()),
        (
            "project/.claude/rules/sql.md",
            format!("---\npaths:\n  - '*.sql'\n---\n{}", " rule".repeat(500)),
        ),
        (".claude/skills/triage/SKILL.md", skill("")),
        (".claude/skills/manual/SKILL.md", skill("disable-model-invocation: true\n")),
        (".claude/skills/off/SKILL.md", skill("")),
        (".claude/skills/broken/SKILL.md", "---\nname: x".to_owned()),
        (".claude/agents/reviewer.md", skill("")),
        (
            ".claude/settings.json",
            json!({"skillOverrides": {"off": "off"}, "enabledPlugins": {"kit@market": true}})
                .to_string(),
        ),
        (
            ".claude/plugins/installed_plugins.json",
            json!({"plugins": {"kit@market": [{"installPath": home.path("kit")}]}}).to_string(),
        ),
        ("kit/skills/pack/SKILL.md", skill("")),
        (".codex/AGENTS.md", "replaced".to_owned()),
        (".codex/AGENTS.override.md", " mine".repeat(10)),
        ("project/AGENTS.md", " long".repeat(10_000)),
    ];
    files.iter().for_each(|(name, text)| home.write(name, text));
    home
}

fn measure(home: &Home, flags: &[&str]) -> Outcome {
    let outcome = Outcome::of(
        home.command(&[&["measure"], flags].concat()).current_dir(home.path("project")),
    );
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    outcome
}

#[test]
fn measure_finds_what_each_host_would_put_into_its_prompt() {
    let home = with_files();
    let prompt = measure(&home, &["--host", "claude-code", "--json"]).json()["fixed_prompt"].take();
    let mut names = Vec::from_iter(each(&prompt["files"]).map(|it| it["name"].as_str().unwrap()));
    names.sort_unstable();
    assert_eq!(
        names,
        [
            "kit:pack",
            "project/CLAUDE.md",
            "project/sql.md",
            "project/style.md",
            "reviewer",
            "triage",
            "user/CLAUDE.md"
        ]
    );
    let sizes = |name| ["every_turn", "on_use"].map(|key| usd(&row(&prompt["files"], name)[key]));
    assert_eq!(
        [sizes("user/CLAUDE.md"), sizes("triage")],
        [[100.0, 0.0], [tokens("- triage: Sorts the queue.\n") as f64, 2000.0]]
    );
    assert_eq!(sizes("project/sql.md")[0], 0.0);
    assert_eq!(
        usd(&prompt["total"]),
        ["servers", "memory", "skills", "agents", "host_prompt"]
            .map(|it| usd(&prompt[it]))
            .iter()
            .sum::<f64>()
    );
    assert!(prompt["unread"][0].as_str().unwrap().contains("broken/SKILL.md"));

    let of_codex =
        measure(&home, &["--host", "codex", "--json"]).json()["fixed_prompt"]["memory"].take();
    assert_eq!(of_codex, 10 + tokens(&" long".repeat(10_000)[..32 * 1024]));
    assert!(measure(&home, &[]).stdout.starts_with("Every turn of claude-code starts with about"));
}

#[test]
fn todays_files_divide_a_hidden_prompt_and_measure_then_shows_what_they_cost() {
    let home = with_files();
    let now = humantime::format_rfc3339(std::time::SystemTime::now()).to_string();
    let mut turn = reply(1, None);
    (turn["cwd"], turn["timestamp"]) = (json!(home.path("project")), json!(now));
    home.write(LOG, lines(std::slice::from_ref(&turn)));
    let audit = home.json(&["audit"]);
    let memory = row(&audit["by_part"], "project/CLAUDE.md");
    assert!(
        memory["detail"] == "estimated" && (1000.0..1400.0).contains(&usd(&memory["tokens"])),
        "{memory}"
    );
    assert_eq!(
        of_kinds(&audit, &["fixed", "system", "definition", "memory", "skill", "agent"], "tokens"),
        20_000.0
    );

    let prompt = measure(&home, &["--host", "claude-code", "--json"]).json()["fixed_prompt"].take();
    assert_eq!(row(&prompt["files"], "project/CLAUDE.md")["paid_usd"], memory["total_usd"]);
    assert!(
        usd(&prompt["paid"]["skills_as_memory_usd"]) > 50.0 * usd(&prompt["paid"]["skills_usd"]),
        "{prompt}"
    );

    // Another user's log has nothing to do with the files here.
    home.write("theirs/c1.jsonl", lines(&[turn]));
    let theirs = home.json(&["audit", "theirs", "--ledger", "theirs.sqlite"]);
    assert_eq!(of_kinds(&theirs, &["memory", "skill"], "tokens"), 0.0);
}

#[test]
fn a_host_defers_by_its_model_its_settings_or_the_number_of_tools() {
    let defers =
        |host: &str, tools: usize, files: &dyn Fn(Value) -> Vec<(&'static str, String)>| {
            let names = Vec::from_iter((0..tools).map(|number| format!("t{number}")));
            let (home, server) =
                (Home::new(), Server::legacy(&Vec::from_iter(names.iter().map(String::as_str))));
            files(hosts::entry_of(&home, &server))
                .iter()
                .for_each(|(name, text)| home.write(name, text));
            home.json(&["measure", "--host", host])["profile"]["defers"] == true
        };
    for (model, expected) in [("gpt-5.4", false), ("openai/gpt-5.5", true), ("gpt-6.3-astra", true)]
    {
        let config = |entry| {
            vec![(
                ".codex/config.toml",
                toml::to_string(&json!({"model": model, "mcp_servers": {"s": entry}})).unwrap(),
            )]
        };
        assert_eq!(defers("codex", 1, &config), expected, "{model}");
    }
    let list = |entry| json!({"mcpServers": {"s": entry}}).to_string();
    assert_eq!(
        [10, 17].map(|tools| defers("copilot-cli", tools, &|entry| vec![(
            ".copilot/mcp-config.json",
            list(entry)
        )])),
        [false, true]
    );
    for is_on in [false, true] {
        let settings = json!({"toolSearch.enabled": is_on, "toolSearch.minPct": 0}).to_string();
        let files = |entry| {
            vec![
                (".kiro/settings/mcp.json", list(entry)),
                (".kiro/settings/cli.json", settings.clone()),
            ]
        };
        assert_eq!(defers("kiro", 1, &files), is_on);
    }
}

#[test]
fn a_host_without_servers_or_files_still_has_its_own_prompt() {
    let home = Home::new();
    home.write(".claude/settings.json", "{}");
    let prompt = home.json(&["measure"])["fixed_prompt"].take();
    assert!(
        prompt["total"] == prompt["host_prompt"] && prompt["total"].as_u64() > Some(10_000),
        "{prompt}"
    );
}

#[test]
fn memory_files_that_a_setting_names_are_measured() {
    for (host, file, settings, memory) in [
        (
            "opencode",
            "project/opencode.json",
            r#"{"instructions": ["docs/*.md", "~/own.md"]}"#,
            1010,
        ),
        ("gemini-cli", ".gemini/settings.json", "{}", 1),
        ("gemini-cli", ".gemini/settings.json", r#"{"context": {"fileName": "TEAM.md"}}"#, 100),
        (
            "gemini-cli",
            ".gemini/settings.json",
            r#"{"context": {"fileName": ["TEAM.md", "GEMINI.md"]}}"#,
            101,
        ),
        ("codex", ".codex/config.toml", "project_doc_fallback_filenames = ['TEAM.md']", 100),
    ] {
        let home = Home::new();
        for (name, words) in [
            ("project/.git/HEAD", 0),
            ("project/GEMINI.md", 1),
            ("own.md", 10),
            ("project/TEAM.md", 100),
            ("project/docs/a.md", 1000),
        ] {
            home.write(name, " word".repeat(words));
        }
        home.write(file, settings);
        assert_eq!(
            measure(&home, &["--host", host, "--json"]).json()["fixed_prompt"]["memory"],
            memory,
            "{settings}"
        );
    }
}
