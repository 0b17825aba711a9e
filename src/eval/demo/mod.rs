//! `ctxtax demo`: the main job on a built-in set-up, through the real proxy and real child servers.

mod ledger;
mod logs;
pub mod practice;
mod sandbox;
mod scribe;
mod server;
mod setup;
mod skill;

use anyhow::{Result, anyhow, ensure};
use indexmap::IndexMap;
pub use ledger::fill;
pub use logs::imported;
pub use sandbox::{Answered, join_two_servers, query_held_result};
use serde_json::{Value, json};
pub use server::serve;
pub use skill::{Stages, three_stages};

use crate::account::Tariff;
use crate::eval::driver::Driver;
use crate::ledger::store::ScratchLedger;
use crate::mcp::protocol::Json;
use crate::mcp::results;
use crate::model::tokens::Tokenizer;
use crate::query::Report;
use crate::settings::config::Mode;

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

pub fn run(mode: Mode, tokenizer: Tokenizer) -> Result<Report> {
    let mut driver = start(&["--mode", mode.name()], tokenizer)?;
    for (turn, name, arguments) in conversation_in(mode) {
        call(&mut driver, turn, name, arguments)?;
    }
    finish(driver)
}

fn finish(driver: Driver) -> Result<Report> {
    driver.finish(&Tariff::default().or_usual_model(), None)
}

fn config() -> Result<String> {
    let program = std::env::current_exe()?;
    let entry = |server: setup::DemoServer| {
        let entry = json!({"command": program.to_string_lossy(), "args": ["demo-server", server.name], "disabled_tools": server.disabled_tools});
        (server.name, entry)
    };
    let servers: IndexMap<_, _> = setup::servers().into_iter().map(entry).collect();
    Ok(json!({"mcpServers": servers}).to_string())
}

fn start(flags: &[&str], tokenizer: Tokenizer) -> Result<Driver> {
    start_named("late-deliveries", flags, tokenizer, None)
}

fn start_named(
    conversation: &str,
    flags: &[&str],
    tokenizer: Tokenizer,
    ledger: Option<&ScratchLedger>,
) -> Result<Driver> {
    let flags = [flags, &["--tokenizer", tokenizer.name()]].concat();
    Driver::start(&std::env::current_exe()?, &config()?, &flags, conversation, ledger)
}

fn call(driver: &mut Driver, turn: u32, name: &str, arguments: Value) -> Result<Json> {
    let result = driver
        .call(turn, name, arguments)?
        .map_err(|error| anyhow!("the demo's request failed: {error}"))?;
    ensure!(!results::is_error(&result), "the demo's call failed: {result:?}");
    Ok(result)
}
