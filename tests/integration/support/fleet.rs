//! A dashboard with named callers, and laptops that have logs to push to it.

use serde_json::{Value, json};

use super::*;

/// Each caller's token is its name, and [`token`] pads it.
pub const CONFIG: &str = r#"
[teams.red]
permissions = ["push"]
[teams.blue]
permissions = ["push"]
[callers]
ann = { token = "ann-0123456789abcdef", team = "red" }
bob = { token = "bob-0123456789abcdef", team = "red" }
cyd = { token = "cyd-0123456789abcdef", team = "blue" }
lead = { token = "lead-0123456789abcdef", team = "blue", permissions = ["observe"] }
red-lead = { token = "red-lead-0123456789abcdef", team = "red", permissions = ["observe-team"] }
"#;

pub struct Central {
    pub home: Home,
    pub dashboard: Proxy,
}

/// A conversation in Claude Code's log. Every turn but the last calls `tool`.
pub struct Logged<'a> {
    pub id: &'a str,
    pub project: &'a str,
    pub model: &'a str,
    pub tool: Option<&'a str>,
    /// Of each turn.
    pub times: &'a [&'a str],
}

pub fn token(caller: &str) -> String {
    format!("{caller}-0123456789abcdef")
}

pub fn usd(figure: &Value) -> f64 {
    figure.as_f64().unwrap_or_else(|| panic!("{figure} is no amount"))
}

pub fn assert_near(one: f64, other: f64) {
    assert!((one - other).abs() < 1e-9, "{one} is not {other}");
}

/// The row of this name in one of a report's lists.
pub fn row<'a>(list: &'a Value, name: &str) -> &'a Value {
    let mut rows = list.as_array().unwrap().iter();
    rows.find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

impl Central {
    /// `more` comes first in its config.
    pub fn new(more: &str) -> Self {
        let home = Home::new();
        home.write("fleet.toml", format!("{more}\n{CONFIG}"));
        Self { dashboard: Self::start(&home), home }
    }

    pub fn start(home: &Home) -> Proxy {
        home.start(&["dashboard", "--listen", "0", "--config", "fleet.toml"])
    }

    pub fn ask(&self, caller: &str, method: &str, path: &str, body: &str) -> Response {
        let bearer = format!("Bearer {}", token(caller));
        http(
            method,
            &format!("{}{path}", self.dashboard.origin()),
            &[("authorization", &bearer)],
            body,
        )
    }

    /// A view of the page, once it has so many turns.
    pub fn overview(&self, caller: &str, query: &str, turns: u64) -> Value {
        let ask = || self.ask(caller, "GET", &format!("/api/overview{query}"), "").json();
        eventually("the turns on the page", || Some(ask()).filter(|it| it["turns"] == turns))
    }

    /// Imports and pushes.
    pub fn take(&self, laptop: &Home, caller: &str) -> Value {
        let outcome = push(laptop, caller, &[&self.dashboard.origin(), "--import", "--json"]);
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        outcome.json()
    }
}

pub fn push(laptop: &Home, caller: &str, arguments: &[&str]) -> Outcome {
    Outcome::of(
        laptop.command(&[&["push"], arguments].concat()).env("CTXTAX_PUSH_TOKEN", token(caller)),
    )
}

impl<'a> Logged<'a> {
    pub fn new(id: &'a str, times: &'a [&'a str]) -> Self {
        Self { id, project: "shop", model: "claude-sonnet-4-6", tool: Some("mcp__s__echo"), times }
    }

    /// Turn `n` has `n` times 20,000 tokens of input.
    pub fn write(&self, home: &Home) {
        let tools = ["mcp__s__echo", "mcp__other__idle"];
        let tools = tools.map(
            |name| json!({"name": name, "description": "Does it. ".repeat(50), "input_schema": {}}),
        );
        let mut rows = claude_log::request(&tools).to_vec();
        for (number, time) in (1..).zip(self.times) {
            let tool = self.tool.filter(|_| number < self.times.len() as u64);
            let mut reply = claude_log::reply(number, tool);
            (reply["cwd"], reply["message"]["model"]) =
                (json!(format!("/srv/{}", self.project)), json!(self.model));
            reply["message"]["id"] = json!(format!("{}-{number}", self.id));
            let prompt = json!({"type": "user", "message": {"content": "Go on."}});
            for mut row in
                [prompt, reply].into_iter().chain(tool.map(|_| claude_log::result(number, 500)))
            {
                row["timestamp"] = json!(time);
                rows.push(row);
            }
        }
        rows.iter_mut().for_each(|row| row["sessionId"] = json!(self.id));
        home.write(&format!(".claude/projects/p/{}.jsonl", self.id), claude_log::lines(&rows));
    }
}
