//! Each of MCP's servers and tools.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::ledger::metrics::series;
use crate::ledger::store::{Ledger, Vitals};
use crate::plumbing::time::Timestamp;
use crate::query::Report;
use crate::web::keeper::Visit;
use crate::web::question::Question;

/// A proxy repeats what it knows of a server. Silence means that the proxy has gone.
const DOWN_BELIEVED: Duration = Duration::from_secs(120);
const UP_BELIEVED: Duration = Duration::from_secs(30 * 60);

pub fn vitals(visit: &mut Visit) -> Result<Vitals> {
    let mut vitals = visit.fact(Ledger::vitals)?;
    vitals.servers.retain(|_, health| {
        health.at.plus(if health.is_up { UP_BELIEVED } else { DOWN_BELIEVED }) > Timestamp::now()
    });
    Ok(vitals)
}

pub fn tools(visit: &mut Visit, question: &Question) -> Result<Value> {
    // A server's health is not known by team, and would name other teams' servers.
    let vitals = if question.team.is_some() { Vitals::default() } else { vitals(visit)? };
    let selection = visit.selection(question.team.as_deref());
    let (report, is_empty) = visit.totals(question.team.as_deref(), |totals| {
        let query = question.query(totals);
        let whole = std::mem::replace(&mut totals.query, query);
        let report = Report::outline(totals, &selection)?;
        let is_empty = report.turns == 0 && totals.total(&whole)?.turns == 0;
        Ok((report, is_empty))
    })?;
    let mut answer = described(&Report { tokenizer: visit.tokenizer()?, ..report }, &vitals);
    answer["is_empty"] = json!(is_empty);
    Ok(answer)
}

fn described(report: &Report, vitals: &Vitals) -> Value {
    let latencies = report.causes.latency();
    let health = |server: &str| {
        vitals.servers.get(server).map_or("unknown", |it| if it.is_up { "up" } else { "down" })
    };
    let blank = |server: &str, name: &str| json!({"server": server, "name": name, "health": health(server), "state": "", "is_never_called": false, "size": 0, "calls": 0, "errors": 0, "raw": 0, "delivered": 0, "cumulative": 0, "usd": report.cost.usd.map(|_| 0)});
    let mut tools = BTreeMap::new();
    for tool in report.causes.offers.current_tools() {
        let row =
            tools.entry((&tool.server, &tool.name)).or_insert(blank(&tool.server, &tool.name));
        let state = if !tool.enabled {
            "disabled"
        } else if tool.tokens < tool.size / 2 {
            "deferred"
        } else {
            "listed"
        };
        (row["size"], row["state"]) = (json!(tool.size), json!(state));
    }
    for tool in &report.by_tool {
        let (row, usage) = (
            tools.entry((&tool.server, &tool.name)).or_insert(blank(&tool.server, &tool.name)),
            tool.usage,
        );
        let figures = [
            ("calls", usage.calls),
            ("errors", usage.errors),
            ("raw", usage.raw_result_tokens),
            ("delivered", usage.result_tokens),
            ("cumulative", tool.cumulative),
        ];
        figures.into_iter().for_each(|(key, figure)| row[key] = json!(figure));
        row["usd"] = json!(tool.usd);
    }
    for tool in &report.never_called {
        tools
            .entry((&tool.server, &tool.name))
            .and_modify(|row| row["is_never_called"] = json!(true));
    }
    let mut servers: BTreeMap<_, _> =
        vitals.servers.keys().map(|name| (name, blank(name, ""))).collect();
    for ((server, _), tool) in &tools {
        let row = servers.entry(server).or_insert_with(|| blank(server, ""));
        for key in ["size", "calls", "errors", "raw", "delivered"]
            .into_iter()
            .filter(|key| *key != "size" || tool["state"] != "disabled")
        {
            row[key] = json!(row[key].as_u64().unwrap_or(0) + tool[key].as_u64().unwrap_or(0));
        }
    }
    for (server, row) in &mut servers {
        let failures = vitals
            .tallies
            .iter()
            .find(|it| it.name == series::SERVER_FAILURES.name && it.subject == **server);
        let latency = latencies
            .get(server.as_str())
            .map(|it| it.sum as f64 / 1000.0 / it.counts.iter().sum::<u64>().max(1) as f64);
        if let Some(share) = report.by_server.iter().find(|it| it.name == **server) {
            (row["cumulative"], row["usd"]) = (json!(share.cumulative), json!(share.usd));
        }
        (row["failures"], row["latency"]) =
            (json!(failures.map_or(0, |it| it.amount)), json!(latency.unwrap_or(0.0)));
    }
    json!({"tokenizer": report.tokenizer, "turns": report.turns, "turns_without_definitions": report.turns_without_definitions, "cost": report.cost, "servers": Vec::from_iter(servers.into_values()), "tools": Vec::from_iter(tools.into_values())})
}
