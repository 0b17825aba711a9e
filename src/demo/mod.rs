//! `ctxtax demo`: the main job on a built-in set-up, through the real proxy and real child servers.

mod server;
mod setup;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde_json::{Value, json};

pub use server::serve;

use crate::config::Mode;
use crate::protocol::{Message, Revision, meta, method};
use crate::report::{Report, Selection};
use crate::store::Ledger;
use crate::tokens::Tokenizer;

pub const STORY: &str = "An operations assistant chases late deliveries, using six servers. The set-up and its data are synthetic.";

/// Each call with the turn that makes it. In turn 5 the model only talks to its user.
fn conversation() -> [(u32, &'static str, Value); 9] {
    [
        (1, "orders__list_shipments", json!({"status": "delayed", "limit": 40})),
        (2, "orders__get_order", json!({"id": "order-1042"})),
        (2, "support__list_tickets", json!({"topic": "delivery", "status": "open", "limit": 60})),
        (
            3,
            "documents__search_documents",
            json!({"query": "late delivery refund policy", "limit": 10}),
        ),
        (4, "inventory__list_products", json!({"status": "low", "limit": 50})),
        (
            6,
            "orders__refund_order",
            json!({"id": "order-1042", "reason": "Delivered more than five days late"}),
        ),
        (
            7,
            "tasks__create_task",
            json!({"status": "ready", "priority": "high", "title": "Review the harbour carrier"}),
        ),
        (8, "calendar__list_events", json!({"status": "confirmed", "limit": 20})),
        (
            9,
            "calendar__create_event",
            json!({"status": "confirmed", "title": "Carrier review", "length_minutes": 30}),
        ),
    ]
}

/// In a lean mode, each turn with calls follows an extra one that looks its tools up.
fn conversation_in(mode: Mode) -> Vec<(u32, &'static str, Value)> {
    if mode == Mode::AlwaysOn {
        return conversation().into();
    }
    let mut calls = Vec::new();
    for (extra, group) in (0..).zip(conversation().chunk_by(|first, second| first.0 == second.0)) {
        let (turn, names) = (group[0].0 + extra, group.iter().map(|(_, name, _)| *name));
        match mode {
            Mode::Search => calls.extend(
                names.map(|name| (turn, "search_tools", json!({"query": name.replace('_', " ")}))),
            ),
            _ => calls.push((turn, "describe_tools", json!({"names": names.collect::<Vec<_>>()}))),
        }
        calls.extend(group.iter().map(|(_, name, arguments)| {
            (turn + 1, "call_tool", json!({"name": name, "arguments": arguments}))
        }));
    }
    calls
}

/// Everything is kept in a temporary folder, so the user's ledger and cache stay as they are.
pub fn run(mode: Mode, tokenizer: Tokenizer) -> Result<Report> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let (config, ledger) =
        (folder.path().join("servers.json"), folder.path().join("ledger.sqlite"));
    let program = std::env::current_exe()?;
    let entry = |server: setup::DemoServer| {
        let entry = json!({"command": program.to_string_lossy(), "args": ["demo-server", server.name], "disabled_tools": server.disabled_tools});
        (server.name, entry)
    };
    let servers: IndexMap<_, _> = setup::servers().into_iter().map(entry).collect();
    std::fs::write(&config, json!({"mcpServers": servers}).to_string())?;
    converse(&program, &config, &ledger, mode, tokenizer)?;
    let history = Ledger::open(&ledger)?.history(Default::default())?;
    Ok(Report::new(history, &Selection::default()))
}

fn converse(
    program: &Path,
    config: &Path,
    ledger: &Path,
    mode: Mode,
    tokenizer: Tokenizer,
) -> Result<()> {
    let mut command = Command::new(program);
    command
        .args([
            "proxy",
            "--no-cache",
            "--mode",
            mode.name(),
            "--tokenizer",
            tokenizer.name(),
            "--config",
        ])
        .arg(config)
        .arg("--ledger")
        .arg(ledger);
    let mut proxy = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the proxy")?;
    let (mut input, output) =
        proxy.stdin.take().zip(proxy.stdout.take()).context("the proxy has no pipes")?;
    let mut lines = BufReader::new(output).lines();
    let mut send = |message: Message| -> Result<()> {
        input.write_all(&message.to_line())?;
        if !matches!(message, Message::Request(_)) {
            return Ok(());
        }
        loop {
            if let Ok(Message::Response(response)) =
                Message::parse(&lines.next().context("the proxy hung up")??.into(), 64)
            {
                let result = response
                    .outcome
                    .or_else(|error| bail!("the demo's request failed: {error}"))?;
                ensure!(result.get("isError").is_none(), "the demo's call failed: {result:?}");
                return Ok(());
            }
        }
    };
    let host = json!({"name": "ctxtax-demo", "version": env!("CARGO_PKG_VERSION")});
    let greeting = json!({"protocolVersion": Revision::LATEST_LEGACY.name(), "capabilities": {}, "clientInfo": host});
    send(Message::request(1, method::INITIALIZE, Some(greeting.into())))?;
    send(Message::notification(method::INITIALIZED, None))?;
    send(Message::request(2, "tools/list", None))?;
    for (id, (turn, name, arguments)) in (3..).zip(conversation_in(mode)) {
        let params = json!({"name": name, "arguments": arguments, meta::KEY: {meta::TURN: turn, meta::CONVERSATION: "late-deliveries"}});
        send(Message::request(id, method::CALL_TOOL, Some(params.into())))?;
    }
    drop(input);
    ensure!(proxy.wait()?.success(), "the proxy failed");
    Ok(())
}
