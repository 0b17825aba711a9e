//! Each server and tool, over all time.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::ledger::metrics::series;
use crate::ledger::store::Vitals;
use crate::query::Report;

pub fn tools(report: &Report, vitals: &Vitals) -> Value {
    let health = |server: &str| {
        vitals.servers.get(server).map_or("unknown", |it| if it.is_up { "up" } else { "down" })
    };
    let blank = |server: &str, name: &str| json!({"server": server, "name": name, "health": health(server), "state": "", "size": 0, "calls": 0, "errors": 0, "raw": 0, "delivered": 0, "cumulative": 0, "usd": report.cost.usd.map(|_| 0)});
    let mut tools = BTreeMap::new();
    for tool in report.totals.offers.current_tools() {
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
        let latency = report
            .totals
            .causes
            .latency
            .get(*server)
            .map(|it| it.sum as f64 / 1000.0 / it.counts.iter().sum::<u64>().max(1) as f64);
        if let Some(share) = report.by_server.iter().find(|it| it.name == **server) {
            (row["cumulative"], row["usd"]) = (json!(share.cumulative), json!(share.usd));
        }
        (row["failures"], row["latency"]) =
            (json!(failures.map_or(0, |it| it.amount)), json!(latency.unwrap_or(0.0)));
    }
    json!({"tokenizer": report.tokenizer, "turns": report.turns, "cost": report.cost, "servers": Vec::from_iter(servers.into_values()), "tools": Vec::from_iter(tools.into_values())})
}
