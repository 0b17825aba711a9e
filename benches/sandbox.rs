//! What a warm filter adds to a call through the real proxy: `cargo bench --bench sandbox`.
//!
//! This program is also the server, which answers with a result of the size that it is asked for.

use std::io::{BufRead, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ctxtax::for_benches::Driver;
use serde_json::{Value, json};

const SIZES: [(&str, usize, usize); 3] =
    [("small", 1_000, 500), ("json", 1_000_000, 40), ("csv", 1_000_000, 40)];
const FILTERS: [(&str, &str); 2] = [
    ("jq", r#"map(select(.state == "open")) | length"#),
    ("js", r#"data.filter(row => row.state == "open").length"#),
];

fn result(tool: &str, bytes: usize) -> Value {
    let rows = (0..).map(|id| {
        let state = ["open", "closed"][id % 2];
        match tool {
            "csv" => format!("{id},{state},Delivery {id} was late at the harbour,{}.5,2026-03-01\n", id % 90),
            _ => format!(r#"{{"id":{id},"state":"{state}","title":"Delivery {id} was late at the harbour","weight":{}.5,"tags":["a","b"]}},"#, id % 90),
        }
    });
    let mut text = String::new();
    for row in rows {
        if text.len() > bytes {
            break;
        }
        text += &row;
    }
    let text = match tool {
        "csv" => format!("id,state,title,weight,day\n{text}"),
        _ => format!("[{}]", text.trim_end_matches(',')),
    };
    json!({"content": [{"type": "text", "text": text}]})
}

fn serve() -> Result<()> {
    let results = SIZES.map(|(tool, bytes, _)| (tool, result(tool, bytes).to_string()));
    let tools = json!({"tools": SIZES.map(|(name, ..)| json!({"name": name, "inputSchema": {"type": "object"}}))}).to_string();
    let greeting =
        json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}).to_string();
    for line in std::io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let called = results.iter().find(|(tool, _)| request["params"]["name"] == *tool);
        let result = match (request["method"].as_str(), called) {
            (Some("initialize"), _) => &greeting,
            (Some("tools/list"), _) => &tools,
            (_, Some((_, result))) => result,
            _ => continue,
        };
        let reply =
            format!("{{\"jsonrpc\":\"2.0\",\"id\":{},\"result\":{result}}}\n", request["id"]);
        std::io::stdout().write_all(reply.as_bytes())?;
    }
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "serve") {
        return serve();
    }
    let config =
        json!({"mcpServers": {"s": {"command": std::env::current_exe()?, "args": ["serve"]}}});
    // The budget lets the unfiltered call pass whole, as the baseline.
    let flags = ["--mode", "search", "--filter", "--result-budget", "10000000"];
    let mut driver = Driver::start(
        Path::new(env!("CARGO_BIN_EXE_ctxtax")),
        &config.to_string(),
        &flags,
        "bench",
        None,
    )?;
    println!("result   bytes      unfiltered   added by jq   added by js   (medians)");
    for (tool, bytes, rounds) in SIZES {
        let mut times: [Vec<Duration>; 3] = Default::default();
        for _ in 0..rounds {
            for (filter, times) in
                [None, Some(FILTERS[0]), Some(FILTERS[1])].into_iter().zip(&mut times)
            {
                let mut arguments = json!({"name": tool});
                filter.iter().for_each(|(language, code)| arguments[language] = json!(code));
                let started = Instant::now();
                let outcome = driver.call(1, "call_tool", arguments)?;
                times.push(started.elapsed());
                ensure!(
                    outcome.as_ref().is_ok_and(|result| !result.mentions("isError")),
                    "{outcome:?}"
                );
                // A model takes its turn between calls, which is when the meter counts.
                std::thread::sleep(Duration::from_micros(2000 + bytes as u64 / 20));
            }
        }
        let [plain, jq, js] = times.map(|mut times| {
            times.sort();
            times[times.len() / 2].as_secs_f64() * 1000.0
        });
        println!(
            "{tool:<8} {bytes:<10} {plain:>7.2} ms {:>10.2} ms {:>10.2} ms",
            jq - plain,
            js - plain
        );
    }
    driver.finish().map(drop)
}
