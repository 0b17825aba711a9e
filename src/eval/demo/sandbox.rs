//! The demo's second part: a large result queried in the sandbox, and a script that joins two servers.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{call, start};
use crate::eval::driver::Driver;
use crate::mcp::protocol::{Json, meta};
use crate::mcp::results::Parts;
use crate::model::tokens::Tokenizer;

const SHIPMENTS: &str = "orders__list_shipments";
const QUERY: &str =
    r#"[.items[] | select(.status == "delayed" and .warehouse == "harbour")] | length"#;
const SCRIPT: &str = r#"const [orders, tickets] = await Promise.all([
  tools.orders.list_orders({status: "paid", limit: 200}),
  tools.support.list_tickets({status: "open", limit: 60}),
]);
const waiting = new Set(tickets.items.map(ticket => ticket.customer_id));
return orders.items.filter(order => waiting.has(order.customer_id)).length;"#;

/// One question, answered by code.
#[derive(Serialize)]
pub struct Answered {
    pub question: &'static str,
    pub code: &'static str,
    pub answer: String,
    /// The same was worked out from the servers' whole results.
    pub correct: bool,
    /// What the servers sent.
    pub raw: u64,
    /// Arguments, code, previews and answers.
    pub entered_context: u64,
}

pub fn query_held_result(tokenizer: Tokenizer) -> Result<Answered> {
    let arguments = json!({"limit": 3350});
    let mut driver = start(&["--filter"], tokenizer)?;
    let preview = call(&mut driver, 1, SHIPMENTS, arguments.clone())?;
    let handle = preview.at(&[meta::KEY, meta::HANDLE]).context("the result was not held")?;
    let answer = call(&mut driver, 2, "query_result", json!({"handle": handle, "jq": QUERY}))?;
    let shipments = whole(&mut start(&[], tokenizer)?, SHIPMENTS, arguments)?;
    let expected =
        shipments.iter().filter(|it| it["status"] == "delayed" && it["warehouse"] == "harbour");
    Answered::new(
        "How many shipments from the harbour are delayed?",
        QUERY,
        &answer,
        expected.count(),
        driver,
    )
}

pub fn join_two_servers(tokenizer: Tokenizer) -> Result<Answered> {
    let mut driver = start(&["--mode", "code"], tokenizer)?;
    call(
        &mut driver,
        1,
        "describe_tools",
        json!({"names": ["orders.list_orders", "support.list_tickets"]}),
    )?;
    let answer = call(&mut driver, 2, "run_code", json!({"code": SCRIPT}))?;
    let plain = &mut start(&[], tokenizer)?;
    let orders = whole(plain, "orders__list_orders", json!({"status": "paid", "limit": 200}))?;
    let tickets = whole(plain, "support__list_tickets", json!({"status": "open", "limit": 60}))?;
    let expected = orders
        .iter()
        .filter(|order| tickets.iter().any(|it| it["customer_id"] == order["customer_id"]));
    Answered::new(
        "How many paid orders come from customers with an open ticket?",
        SCRIPT,
        &answer,
        expected.count(),
        driver,
    )
}

fn whole(driver: &mut Driver, tool: &str, arguments: Value) -> Result<Vec<Value>> {
    let mut page: Value =
        serde_json::from_str(Parts::of(&call(driver, 1, tool, arguments)?).input())?;
    Ok(serde_json::from_value(page["items"].take())?)
}

impl Answered {
    fn new(
        question: &'static str,
        code: &'static str,
        result: &Json,
        expected: usize,
        driver: Driver,
    ) -> Result<Self> {
        let report = super::finish(driver)?;
        ensure!(report.estimated_calls == 0, "the meter fell behind");
        let first =
            result.get("content").and_then(|blocks| blocks.elements().first()?.string("text"));
        let answer = first.context("the answer has no text")?;
        let usages = || report.by_tool.iter().map(|tool| (&tool.server, tool.usage));
        let from_servers = usages().filter(|(server, _)| *server != crate::account::Target::PROXY);
        Ok(Self {
            question,
            code,
            correct: answer == expected.to_string(),
            answer,
            raw: from_servers.map(|(_, usage)| usage.raw_result_tokens).sum(),
            entered_context: usages()
                .map(|(_, usage)| usage.argument_tokens + usage.result_tokens)
                .sum(),
        })
    }
}

impl std::fmt::Display for Answered {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [raw, entered] = [self.raw, self.entered_context].map(crate::plumbing::text::grouped);
        let verdict = if self.correct { "exact" } else { "WRONG" };
        writeln!(out, "{}", self.question)?;
        self.code.lines().try_for_each(|line| writeln!(out, "    {line}"))?;
        writeln!(
            out,
            "{} ({verdict}). The servers sent {raw} tokens; {entered} entered the context, code included.",
            self.answer
        )
    }
}
