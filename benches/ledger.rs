//! `report` and the page on a ledger of a million calls: `cargo bench --bench ledger`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// 10,000 conversations of 100 calls, each in a turn of its own, over the last five weeks.
const MULTIPLY: &str = "
    CREATE TEMP TABLE numbers AS WITH RECURSIVE counting (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counting WHERE n < 9999)
        SELECT n, random() AS id, (unixepoch() - 3600 - (9999 - n) * 300) * 1000000 AS at FROM counting;
    CREATE TEMP TABLE kinds AS SELECT row_number() OVER (ORDER BY started) - 1 AS n, * FROM calls ORDER BY started LIMIT 4;
    INSERT INTO sources (id, host, tokenizer, turn_gap_ms, conversation_idle_ms, team)
        SELECT numbers.id, host, tokenizer, turn_gap_ms, conversation_idle_ms, NULL FROM numbers, (SELECT * FROM sources LIMIT 1);
    INSERT INTO served (writer, sequence, at, source, server_set, surface)
        SELECT id, 1, numbers.at, id, server_set, surface FROM numbers, (SELECT * FROM served ORDER BY at LIMIT 1);
    DELETE FROM calls;
    INSERT INTO calls (writer, sequence, source, target, conversation, turn, started, ended, arguments, raw, delivered, failed, estimated, overhead, unfiltered, doubled)
        SELECT own.id, step.n + 2, own.id, target, NULL, NULL, own.at + step.n * 2000000, own.at + step.n * 2000000 + 5000,
               arguments, raw, delivered, 0, 0, 0, unfiltered, 0
        FROM numbers AS own CROSS JOIN (SELECT n FROM numbers LIMIT 100) AS step CROSS JOIN kinds WHERE kinds.n = step.n % 4;
    PRAGMA wal_checkpoint(TRUNCATE)";
const PATHS: [&str; 6] =
    ["/api/overview", "/api/conversation", "/api/tools", "/api/meter", "/api/advice", "/metrics"];
const ROUNDS: usize = 3;

fn ctxtax(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ctxtax"));
    command
        .args(arguments)
        .arg("--ledger")
        .arg(home.join("ledger"))
        .env_clear()
        .env("HOME", home)
        .stdout(Stdio::null());
    command
}

fn time(name: &str, rounds: usize, mut work: impl FnMut() -> Result<()>) -> Result<()> {
    let mut round = || {
        // The dashboard reuses what it read in the last two seconds.
        std::thread::sleep(Duration::from_millis(2100));
        let started = Instant::now();
        work().map(|()| started.elapsed())
    };
    let mut times = (0..rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
    times.sort();
    println!("{name:<34} {:>7.0} ms", times[rounds / 2].as_secs_f64() * 1000.0);
    Ok(())
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |arguments: &[&str]| {
        ensure!(ctxtax(folder.path(), arguments).status()?.success(), "{arguments:?} failed");
        Ok(())
    };
    run(&["bench", "late-deliveries", "--mode", "always-on"])?;
    let ledger = rusqlite::Connection::open(folder.path().join("ledger"))?;
    ledger.execute_batch(MULTIPLY)?;
    let calls: i64 = ledger.query_row("SELECT count(*) FROM calls", [], |row| row.get(0))?;
    ensure!(calls == 1_000_000, "the ledger has {calls} calls");
    println!("{calls} calls in {} MB", folder.path().join("ledger").metadata()?.len() / 1_000_000);

    time("report, with all still to settle", 3, || {
        ledger.execute_batch("UPDATE basis SET version = 0")?;
        run(&["report"])
    })?;
    time("report", ROUNDS, || run(&["report"]))?;
    time("report --since 1d", ROUNDS, || run(&["report", "--since", "1d"]))?;
    time("report --json, with every turn", 1, || run(&["report", "--json"]))?;

    let mut dashboard =
        ctxtax(folder.path(), &["dashboard", "--listen", "0"]).stderr(Stdio::piped()).spawn()?;
    let said = BufReader::new(dashboard.stderr.take().context("no pipe")?)
        .lines()
        .next()
        .context("it did not start")??;
    let address = said.split('/').nth(2).context("it gave no address")?;
    let outcome = PATHS.iter().try_for_each(|path| {
        time(path, ROUNDS, || {
            let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
            write!(stream, "GET {path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\r\n")?;
            stream.read_to_string(&mut answer)?;
            ensure!(answer.starts_with("HTTP/1.1 200"), "{answer}");
            Ok(())
        })
    });
    dashboard.kill().and_then(|()| dashboard.wait())?;
    outcome
}
