//! The tutorial's practice home, and the scripted host that works in it.
//!
//! The host starts whatever its config names, so after `wrap` its calls pass through real proxies.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::scribe::{self, Call, Scribe};
use crate::eval::driver::Link;
use crate::hosts::files::{Environment, HOST_START_VARIABLE, HostKind, Setup};
use crate::mcp::protocol::method;
use crate::plumbing::files;
use crate::plumbing::time::Timestamp;

const SERVERS: [&str; 3] = ["orders", "calendar", "documents"];
const FIRST_STARTS: u32 = 5;
const LOGS: &str = ".claude/projects/shop";
/// Also marks the folder as a practice home, so that made-up bills never get among real ones.
const ENTRANCE: &str = "enter.sh";
/// Hides the user's own hosts, ledger and policy, and an administrator's.
const ENTER: &str = r#"for name in $(env | grep -E '^(CTXTAX|XDG|CLAUDE|CODEX|GEMINI|OPENCODE|OTEL)_' | cut -d= -f1); do unset "$name"; done
export HOME="$practice" CTXTAX_SYSTEM_ROOT="$practice"
cd "$practice"
"#;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HostConfig {
    mcp_servers: IndexMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    command: String,
    args: Vec<String>,
}

/// Makes the folder, with a few conversations. Gives the file that a shell enters it by.
pub fn create(folder: &Path) -> Result<PathBuf> {
    ensure!(!folder.exists(), "{} exists already; name a new folder", folder.display());
    let (home, program) = (std::path::absolute(folder)?, std::env::current_exe()?);
    let entry = |name| (name, json!({"command": program, "args": ["demo-server", name]}));
    let enter = format!("practice={}\n{ENTER}", shlex::try_quote(&home.to_string_lossy())?);
    let all = [
        (
            ".claude.json",
            format!("{:#}\n", json!({"mcpServers": Value::from_iter(SERVERS.map(entry))})),
        ),
        (
            ".claude/settings.json",
            json!({"model": "claude-sonnet-4-5", "env": {"ENABLE_TOOL_SEARCH": "false"}})
                .to_string(),
        ),
        (ENTRANCE, enter),
    ];
    for (name, text) in all {
        files::write_private(&home.join(name), text.as_bytes())
            .with_context(|| format!("cannot write in {}", folder.display()))?;
    }
    files::create_private_dir(&home.join(".config/ctxtax"))?;
    work_in(&home, FIRST_STARTS)?;
    Ok(folder.join(ENTRANCE))
}

/// Starts the host so many times, for one conversation each.
pub fn work(starts: u32, environment: &Environment) -> Result<()> {
    let home =
        environment.home().filter(|home| home.join(ENTRANCE).exists() && home.join(LOGS).exists());
    let home = home.context("this is no practice home; make one with `ctxtax demo --practice practice`, and run `. practice/enter.sh`")?;
    work_in(&home, starts)
}

fn work_in(home: &Path, starts: u32) -> Result<()> {
    let (config, logs) = (home.join(".claude.json"), home.join(LOGS));
    let mut config: HostConfig = serde_json::from_str(&files::read_text(&config)?)
        .with_context(|| format!("cannot read {}", config.display()))?;
    let setup = Setup::find_in(
        HostKind::ClaudeCode,
        home,
        &[],
        &Environment::default().with_only_home(home),
    );
    let servers = setup.servers();
    config.mcp_servers.retain(|name, _| servers.get(name).is_some_and(|it| it.server.enabled));
    let denied = setup.settings_at("/permissions/deny").filter_map(Value::as_array).flatten();
    let denied = Vec::from_iter(denied.cloned());
    files::create_private_dir(&logs)?;
    for number in (1..).skip(logs.read_dir()?.count()).take(starts as usize) {
        let session = format!("practice-{number}");
        let log = converse(&config, &denied, &session, number)?;
        std::fs::write(logs.join(format!("{session}.jsonl")), log)?;
    }
    Ok(())
}

/// The work differs a little with its `number`, as real work does.
fn converse(config: &HostConfig, denied: &[Value], session: &str, number: u32) -> Result<String> {
    let (mut links, mut definitions) = (IndexMap::new(), Vec::new());
    for (name, Entry { command, args }) in &config.mcp_servers {
        let mut command = Command::new(command);
        command
            .args(args)
            .env(HOST_START_VARIABLE, session)
            .env("CLAUDE_CODE_SESSION_ID", session)
            .env("CTXTAX_LOG", "ctxtax=warn");
        let link = Link::start(&mut command, HostKind::ClaudeCode.name())
            .with_context(|| format!("server {name:?}"))?;
        definitions.extend(
            link.tools.iter().filter_map(|tool| Some(scribe::definition(name, &tool.decode()?))),
        );
        links.insert(name.as_str(), link);
    }
    let can_only_call_directly = "the practice host only calls get_order and list_shipments of its own entry \"orders\", so keep those listed";
    let orders = links.get_mut(SERVERS[0]).context(can_only_call_directly)?;
    let late = ("list_shipments", json!({"status": "delayed", "limit": 5 + number % 4 * 5}));
    let reads =
        (0..=number % 3).map(|it| ("get_order", json!({"id": format!("order-{}", 1040 + it)})));
    definitions.retain(|tool| !denied.contains(&tool["name"]));
    let mut scribe = Scribe::new(session, definitions);
    for (tool, arguments) in [late].into_iter().chain(reads) {
        ensure!(
            orders.tools.iter().any(|it| it.string("name").as_deref() == Some(tool)),
            can_only_call_directly
        );
        let (asked, name) = (Timestamp::now(), format!("{}__{tool}", SERVERS[0]));
        let params = json!({"name": tool, "arguments": arguments, "_meta": {"claudecode/toolUseId": scribe.use_id(&name)}});
        let result = orders
            .request(method::CALL_TOOL, Some(params.into()))?
            .map_err(|error| anyhow!("{error}"))?;
        let result = result
            .get("content")
            .into_iter()
            .flat_map(|it| it.elements())
            .filter_map(|it| it.string("text"))
            .collect();
        scribe.turn(asked, &[Call { name, arguments, result }])?;
    }
    scribe.turn(Timestamp::now(), &[])?;
    // They end together, as a host's servers do.
    std::thread::scope(|scope| {
        links.into_values().for_each(|link| drop(scope.spawn(|| drop(link))))
    });
    Ok(scribe.log())
}
