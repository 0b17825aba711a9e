//! A thousand laptops push a day each, and the page then has ten million turns: `cargo bench --bench fleet`.
//!
//! It needs PostgreSQL's programs on the path, and 12 GB of disk. `CTXTAX_BENCH_DAYS` sets the days before today.

mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use support::database::Database;
use support::{CTXTAX, Running, command};

const LAPTOPS: usize = 1000;
const TEAMS: usize = 20;
const AT_ONCE: usize = 25;
const CONVERSATIONS: u64 = 10;
const TURNS: u64 = 30;
const ROUNDS: usize = 9;
/// Each laptop puts its own id in its place, since one machine's turns are booked only once.
const ANY_MACHINE: &str = "any-machine";
const DAY_MICROS: i64 = 86_400_000_000;

fn token(laptop: usize) -> String {
    format!("the-token-of-laptop-{laptop}")
}

/// Ten conversations of 30 turns, with 96 tools of 6 servers. Two turns in three call one.
fn write_logs(home: &Path) -> Result<()> {
    let name = |tool: u64| format!("mcp__server{}__tool{tool}", tool % 6);
    let tools = Vec::from_iter((0..96).map(|it| json!({"name": name(it), "description": "Does a thing. ".repeat(50), "input_schema": {}})));
    let folder = home.join(".claude/projects/shop");
    std::fs::create_dir_all(&folder)?;
    for conversation in 0..CONVERSATIONS {
        let mut rows = vec![
            json!({"type": "api-request-shape", "shapeHash": "s", "shape": {"tools": tools}}),
            json!({"type": "api-request", "id": "r", "shapeHash": "s"}),
        ];
        for turn in 0..TURNS {
            let ago = Duration::from_secs((CONVERSATIONS - conversation) * 1800 - turn * 20);
            let (time, id) = (
                humantime::format_rfc3339(SystemTime::now() - ago).to_string(),
                format!("{conversation}-{turn}"),
            );
            let call = (turn % 3 > 0).then(|| json!({"type": "tool_use", "id": id, "name": name(conversation * 5 + turn % 7), "input": {"id": id}}));
            let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 30_000 + 700 * turn, "cache_creation_input_tokens": 700, "output_tokens": 200});
            let message = json!({"id": id, "model": "claude-sonnet-4-6", "usage": usage, "content": Vec::from_iter(&call)});
            rows.push(json!({"type": "assistant", "cwd": "/srv/shop", "requestRef": "r", "uuid": id, "timestamp": time, "message": message}));
            let result =
                json!({"type": "tool_result", "tool_use_id": id, "content": " word".repeat(600)});
            rows.extend(call.map(
                |_| json!({"type": "user", "timestamp": time, "message": {"content": [result]}}),
            ));
        }
        rows.iter_mut().for_each(|row| row["sessionId"] = json!(format!("c{conversation}")));
        std::fs::write(
            folder.join(format!("c{conversation}.jsonl")),
            String::from_iter(rows.iter().map(|row| format!("{row}\n"))),
        )?;
    }
    Ok(())
}

/// What `push` sends of those logs, with a start of the host in a trial for each conversation.
fn parcel(home: &Path) -> Result<String> {
    write_logs(home)?;
    let output =
        command(home, &[CTXTAX, "push", "http://127.0.0.1", "--import", "--dry-run"]).output()?;
    let mut parcel: Value = serde_json::from_slice(&output.stdout)?;
    let (mut sources, mut served) = (vec![parcel["sources"][0].clone()], Vec::new());
    for (start, turns) in
        (1..).zip(parcel["turns"].as_array().context("no turns")?.chunks(TURNS as usize))
    {
        let mut source = sources[0].clone();
        (source["id"], source["trial"], source["per_mille"]) =
            (json!(start), json!("lean"), json!(500));
        source["arm"] = json!(["control", "lean"][start % 2]);
        sources.push(source);
        let (first, last) = (&turns[0], &turns[turns.len() - 1]);
        served.push(json!({"writer": start, "sequence": 1, "at": first["started"], "source": start, "server_set": 1, "surface": first["surface"]}));
        served.push(json!({"writer": start, "sequence": 2, "at": last["ended"], "source": start, "server_set": 1}));
    }
    (parcel["sources"], parcel["served"]) = (json!(sources), json!(served));
    parcel["machine"] = json!(ANY_MACHINE);
    Ok(parcel.to_string())
}

fn ask(address: &str, token: &str, request: &str, body: &str) -> Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
    let head = format!(
        "{request} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {token}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all((head + body).as_bytes())?;
    stream.read_to_string(&mut answer)?;
    ensure!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    Ok(answer.split_once("\r\n\r\n").context("no body")?.1.to_owned())
}

fn sql(ledger: &str, script: &str) -> Result<String> {
    let output = Command::new("psql")
        .args([ledger, "-qXAtc", &format!("SET search_path = ctxtax; {script}")])
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// Copies today to so many earlier days, with other ids. The indexes are made anew, which is quicker.
fn add_history(ledger: &str, days: u64) -> Result<()> {
    let of_turns = "FROM pg_indexes WHERE tablename = 'observed' AND indexname <> 'observed_pkey'";
    let indexes = sql(ledger, &format!("SELECT indexdef || ';' {of_turns}"))?;
    sql(ledger, &sql(ledger, &format!("SELECT 'DROP INDEX ' || indexname || ';' {of_turns}"))?)?;
    let tables = [
        ("sources", "id", "trial IS NOT NULL"),
        ("served", "writer source at", "true"),
        ("conversations", "id name", "true"),
        ("observed", "writer conversation started ended", "true"),
    ];
    for (table, changed, condition) in tables {
        let columns = sql(
            ledger,
            &format!(
                "SELECT column_name FROM information_schema.columns WHERE table_schema = 'ctxtax' AND table_name = '{table}' ORDER BY ordinal_position"
            ),
        )?;
        let copied = |column: &str| match column {
            _ if !changed.split(' ').any(|it| it == column) => column.to_owned(),
            "at" | "started" | "ended" => format!("{column} - day * {DAY_MICROS}"),
            "name" => "name || '-' || day".to_owned(),
            _ => format!("{column} # day"),
        };
        let columns = Vec::from_iter(columns.lines().map(copied)).join(", ");
        sql(
            ledger,
            &format!(
                "INSERT INTO {table} SELECT {columns} FROM {table}, generate_series(1, {days}::bigint) AS day WHERE {condition}"
            ),
        )?;
    }
    // The copies have no marks, so all is settled again, as after an upgrade.
    sql(
        ledger,
        &format!("SET maintenance_work_mem = '512MB'; {indexes} UPDATE basis SET version = 0"),
    )?;
    vacuum(ledger)
}

/// PostgreSQL does this by itself, as a ledger grows over weeks.
fn vacuum(ledger: &str) -> Result<()> {
    ensure!(
        Command::new("psql").args([ledger, "-qXc", "VACUUM ANALYZE"]).status()?.success(),
        "cannot vacuum"
    );
    Ok(())
}

fn start(home: &Path) -> Result<(Running, String)> {
    let mut dashboard = Running(
        command(home, &[CTXTAX, "dashboard", "--listen", "0", "--config", "fleet.toml"])
            .stderr(Stdio::piped())
            .spawn()?,
    );
    let mut log = BufReader::new(dashboard.0.stderr.take().context("no pipe")?).lines();
    let said = log.next().context("it did not start")??;
    std::thread::spawn(move || log.map_while(Result::ok).for_each(|line| eprintln!("{line}")));
    Ok((dashboard, said.split('/').nth(2).with_context(|| said.clone())?.to_owned()))
}

/// Until the page has so many turns.
fn wait_for(address: &str, turns: u64) -> Result<Value> {
    loop {
        let page: Value =
            serde_json::from_str(&ask(address, &token(LAPTOPS), "GET /api/overview", "")?)?;
        if page["turns"] == turns {
            return Ok(page);
        }
        std::thread::sleep(Duration::from_secs(2));
    }
}

fn timed<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    work().inspect(|_| println!("{name:<48} {:>7.1} s", started.elapsed().as_secs_f64()))
}

fn main() -> Result<()> {
    let (folder, database) = (tempfile::tempdir()?, Database::postgres()?);
    let (home, ledger) = (folder.path(), database.name());
    let days: u64 = std::env::var("CTXTAX_BENCH_DAYS").map_or(Ok(33), |days| days.parse())?;
    let teams = (0..TEAMS).map(|team| format!("[teams.team{team}]\npermissions = ['push']\n"));
    let callers = (0..=LAPTOPS).map(|it| {
        format!("[callers.user{it}]\ntoken = '{}'\nteam = 'team{}'\n", token(it), it % TEAMS)
    });
    std::fs::write(
        home.join("fleet.toml"),
        format!(
            "ledger = '{ledger}'\n{}permissions = ['observe']",
            String::from_iter(teams.chain(callers))
        ),
    )?;
    let (body, today) = (parcel(home)?, LAPTOPS as u64 * CONVERSATIONS * TURNS);

    let (dashboard, address) = start(home)?;
    timed(&format!("{LAPTOPS} pushes of {} kB", body.len() / 1000), || {
        std::thread::scope(|scope| {
            let push = |first| {
                (first..LAPTOPS).step_by(AT_ONCE).try_for_each(|it| {
                    ask(
                        &address,
                        &token(it),
                        "POST /push",
                        &body.replacen(ANY_MACHINE, &format!("laptop-{it}"), 1),
                    )
                    .map(drop)
                })
            };
            let all: Vec<_> = (0..AT_ONCE).map(|first| scope.spawn(move || push(first))).collect();
            all.into_iter().try_for_each(|it| it.join().expect("it does not panic"))
        })
    })?;
    timed(&format!("until the page has those {today} turns"), || wait_for(&address, today))?;
    drop(dashboard);

    add_history(&ledger, days)?;
    let turns = today * (days + 1);
    timed("settling it all, as after an upgrade", || {
        start(home).and_then(|(_running, address)| wait_for(&address, turns))
    })?;
    vacuum(&ledger)?;
    let bytes: u64 = sql(&ledger, "SELECT pg_database_size('postgres')")?.parse()?;
    let evidence: u64 = sql(&ledger, "SELECT pg_total_relation_size('observed')")?.parse()?;
    println!(
        "{turns} turns take {} bytes each, of which {} are evidence",
        bytes / turns,
        evidence / turns
    );
    let (dashboard, address, page) = timed("a later start, until the first answer", || {
        let (dashboard, address) = start(home)?;
        wait_for(&address, turns).map(|page| (dashboard, address, page))
    })?;
    let first_day = page["trend"]["bars"][0]["from"].as_str().context("no trend")?;
    let (week, old) = (
        format!("overview?from={first_day}&to={first_day}"),
        format!("conversation?id=c3-{days}&of=user7"),
    );
    for view in [
        "overview",
        "courses",
        &week,
        "overview?team=team3",
        "overview?user=user7",
        "conversation",
        &old,
        "tools",
        "meter",
        "advice",
        "trial",
        "../metrics",
    ] {
        let path = format!("GET /api/{view}").replace("api/../", "");
        let round = || {
            // So that some rounds meet the dashboard while it reads.
            std::thread::sleep(Duration::from_millis(700));
            let started = Instant::now();
            ask(&address, &token(LAPTOPS), &path, "").map(|_| started.elapsed().as_millis())
        };
        let mut times = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
        times.sort_unstable();
        println!("{view:<48} {:>5} ms, at most {}", times[ROUNDS / 2], times[ROUNDS - 1]);
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", dashboard.0.id()))?;
    println!(
        "{}",
        status.lines().find(|line| line.starts_with("VmHWM")).context("no peak memory")?
    );
    std::fs::write(home.join("prices.toml"), "[models.claude-sonnet-4-6]\ninput = 1\noutput = 2")?;
    for flags in [
        &["--by", "week,team"][..],
        &["--by", "part"],
        &["--by", "week,team", "--prices", "prices.toml"],
    ] {
        let mut report =
            command(home, &[&[CTXTAX, "report", "--config", "fleet.toml"], flags].concat());
        timed(&format!("report {}", flags.join(" ")), || {
            ensure!(report.output()?.status.success(), "it failed");
            Ok(())
        })?;
    }
    Ok(())
}
