//! Time and memory as tools, results and turns grow tenfold: `cargo bench --bench scaling`.

mod support;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use support::pipes::Host;
use support::{CTXTAX, command, mebibytes, percentile, report, server};

const ROUNDS: usize = 3;

/// Gives the time until the work was done, the time until it was also counted and in the ledger,
/// and the proxy's peak memory.
fn run(
    tools: usize,
    flags: &[&str],
    work: impl Fn(&mut Host) -> Result<Option<Duration>>,
) -> Result<(Duration, Duration, f64)> {
    let (home, server) = (tempfile::tempdir()?, server::line(tools)?);
    let config = json!({"mcpServers": {"s": {"command": server[0], "args": server[1..]}}});
    std::fs::write(home.path().join("mcp.json"), config.to_string())?;
    let started = Instant::now();
    let mut host = Host::start(command(
        home.path(),
        &[&[CTXTAX, "proxy", "--config", "mcp.json"], flags].concat(),
    ))?;
    let done = work(&mut host)?.unwrap_or(started.elapsed());
    while report(home.path(), &[])?["turns"] == 0 {
        ensure!(started.elapsed().as_secs() < 60, "nothing was booked");
        std::thread::sleep(Duration::from_millis(20));
    }
    let outcome = (done, started.elapsed(), mebibytes(host.process.0.id(), "VmHWM"));
    host.finish().map(|()| outcome)
}

fn show(
    name: &str,
    sizes: [usize; 3],
    run: impl Fn(usize) -> Result<(Duration, Duration, f64)>,
) -> Result<()> {
    println!("\n{name:<26}    answered      booked  peak memory");
    for size in sizes {
        let rounds = (0..ROUNDS).map(|_| run(size)).collect::<Result<Vec<_>>>()?;
        let (mut done, mut booked, peaks): (Vec<_>, Vec<_>, Vec<_>) = rounds.into_iter().collect();
        println!(
            "{size:>26} {:>8.0} ms {:>8.0} ms {:>8.0} MiB",
            percentile(&mut done, 0.5),
            percentile(&mut booked, 0.5),
            peaks.into_iter().fold(0.0, f64::max)
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    if let Some(served) = server::take_over() {
        return served;
    }
    show("tools: list and call", [1000, 5000, 10_000], |tools| {
        run(tools, &[], |host| host.call("echo", json!({})).map(|_| None))
    })?;
    show("tools: list and search", [1000, 5000, 10_000], |tools| {
        run(tools, &["--mode", "search"], |host| {
            host.call("search_tools", json!({"query": "record 7"})).map(|_| None)
        })
    })?;
    show("MB of one result", [5, 25, 50], |megabytes| {
        // The server builds the result at its first call, so the second is timed. Quotes add a sixth.
        run(0, &[], |host| {
            (0..2)
                .map(|_| host.call("rows", json!({"bytes": megabytes * 855_000})))
                .last()
                .transpose()
        })
    })?;
    show("turns", [100, 500, 1000], |turns| {
        run(100, &[], |host| {
            let call = |turn| json!({"name": "rows", "arguments": {"bytes": 2000}, "_meta": {"ctxtax/turn": turn}});
            (1..=turns)
                .map(|turn| host.request("tools/call", &call(turn)))
                .sum::<Result<_>>()
                .map(Some)
        })
    })
}
