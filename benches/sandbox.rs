//! What a warm filter adds to a call through the real proxy: `cargo bench --bench sandbox`.

mod support;

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use support::pipes::Host;
use support::{CTXTAX, command, percentile, server};

const RESULTS: [(&str, u64, usize); 3] =
    [("json", 1_000, 500), ("json", 1_000_000, 40), ("csv", 1_000_000, 40)];
const FILTERS: [Option<(&str, &str)>; 3] = [
    None,
    Some(("jq", r#"map(select(.state == "open")) | length"#)),
    Some(("js", r#"data.filter(row => row.state == "open").length"#)),
];

fn main() -> Result<()> {
    if let Some(served) = server::take_over() {
        return served;
    }
    let (home, server) = (tempfile::tempdir()?, server::line(0)?);
    // The budget lets the unfiltered call pass whole, as the baseline.
    let line =
        [CTXTAX, "proxy", "--mode", "search", "--filter", "--result-budget", "10000000", "--"];
    let mut host = Host::start(command(
        home.path(),
        &[&line[..], &server.each_ref().map(String::as_str)].concat(),
    ))?;
    println!("result   bytes      unfiltered   added by jq   added by js   (medians)");
    for (format, bytes, rounds) in RESULTS {
        let mut times: [Vec<Duration>; 3] = Default::default();
        for _ in 0..rounds {
            for (filter, times) in FILTERS.iter().zip(&mut times) {
                let mut call =
                    json!({"name": "rows", "arguments": {"bytes": bytes, "csv": format == "csv"}});
                filter.iter().for_each(|(language, code)| call[language] = json!(code));
                times.push(host.call("call_tool", call)?);
                // A model takes its turn between calls, which is when the meter counts.
                std::thread::sleep(Duration::from_micros(2000 + bytes / 20));
            }
        }
        let [plain, jq, js] = times.map(|mut times| percentile(&mut times, 0.5));
        println!(
            "{format:<8} {bytes:<10} {plain:>7.2} ms {:>10.2} ms {:>10.2} ms",
            jq - plain,
            js - plain
        );
    }
    host.finish()
}
