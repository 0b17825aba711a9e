pub mod claude_log;
pub mod fleet;
pub mod hosts;
mod http_mock;
mod peer;
pub mod reports;
mod server;
mod tap;

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use http_mock::{HttpMock, HttpReply, HttpRequest, Response, http, http_bytes, private_tls};
use parking_lot::Mutex;
pub use peer::Peer;
use serde_json::{Value, json};
pub use server::{Offer, Server, text_result, tool};
pub use tap::Tap;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
const MEMORY_CAP: libc::rlim_t = 512 << 20;

pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_micros(200));
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

pub fn real_catalogs() -> Option<PathBuf> {
    corpus("catalogs")
}

pub fn corpus(part: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("CTXTAX_CORPUS")
        .map(|corpus| PathBuf::from(corpus).join(part).canonicalize().unwrap());
    if folder.is_none() {
        skipped("CTXTAX_CORPUS is not set");
    }
    folder
}

/// A home that has one set of the corpus's real logs, in a folder of its name.
pub fn unpacked(real_logs: &std::path::Path, set: &str) -> Home {
    let home = Home::new();
    let archive = real_logs.join(format!("{set}.tar.gz"));
    assert!(
        Command::new("tar")
            .arg("xf")
            .arg(archive)
            .current_dir(home.path(""))
            .status()
            .unwrap()
            .success()
    );
    home
}

/// Written directly, since the harness hides what a passing test prints.
pub fn skipped(why: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("left out, as {why}: {test}\n").as_bytes(),
    )
    .unwrap();
}

/// The first text of a `tools/call` response.
pub fn text_of(response: &Value) -> &str {
    response["result"]["content"][0]["text"]
        .as_str()
        .unwrap_or_else(|| panic!("no text: {response}"))
}

pub fn error_of(response: &Value) -> &str {
    assert_eq!(response["result"]["isError"], true, "{response}");
    text_of(response)
}

/// The second text of a `tools/call` response, which starts on a line of its own.
pub fn note_of(response: &Value) -> &str {
    response["result"]["content"][1]["text"]
        .as_str()
        .and_then(|text| text.strip_prefix('\n'))
        .unwrap_or_else(|| panic!("no note: {response}"))
}

/// Every text after the first.
pub fn notes_of(response: &Value) -> String {
    let blocks = response["result"]["content"].as_array().unwrap();
    blocks[1..]
        .iter()
        .filter_map(|block| block["text"].as_str())
        .collect::<String>()
        .trim_start()
        .to_owned()
}

pub fn handle_of(response: &Value) -> &str {
    response["result"]["_meta"]["ctxtax/handle"]
        .as_str()
        .unwrap_or_else(|| panic!("no handle: {response:.500}"))
}

pub fn each(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list")).iter()
}

/// One figure of all the parts of these kinds.
pub fn of_kinds(report: &Value, kinds: &[&str], figure: &str) -> f64 {
    let parts =
        each(&report["by_part"]).filter(|part| kinds.iter().any(|kind| part["kind"] == *kind));
    parts.filter_map(|part| part[figure].as_f64()).sum()
}

/// The reference count.
pub fn tokens(text: &str) -> u64 {
    tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len() as u64
}

/// The `_meta` of a 2026-07-28 request.
pub fn modern_meta(capabilities: Value) -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities,
        "io.modelcontextprotocol/clientInfo": {"name": "test-host", "version": "1"},
    })
}

pub fn greeting(revision: &str, capabilities: Value) -> Value {
    json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": {"name": "test-host", "version": "1"}})
}

/// With `CTXTAX_TEST_POSTGRES`, the URL of a server up to its last slash, its ledger is a new database there.
pub struct Home(tempfile::TempDir, Option<String>);

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A running `ctxtax`, and the host's end of its pipes.
pub struct Proxy {
    pub host: Peer,
    pub process: Child,
    stderr: Arc<Mutex<String>>,
    log_reader: JoinHandle<()>,
}

impl Home {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let database = std::env::var("CTXTAX_TEST_POSTGRES").ok().map(|server| {
            let name = folder.path().file_name().unwrap().to_str().unwrap();
            let create = format!("CREATE DATABASE \"{name}\"");
            assert!(
                Command::new("psql")
                    .args([&format!("{server}postgres"), "-qXc", &create])
                    .status()
                    .unwrap()
                    .success()
            );
            server + name
        });
        Self(folder, database)
    }

    pub fn ledger_bytes(&self) -> Vec<u8> {
        let file = ".local/share/ctxtax/ledger.sqlite";
        self.1.iter().for_each(|url| drop(self.json(&["ledger", "copy", url, "--ledger", file])));
        std::fs::read(self.path(file)).unwrap()
    }

    /// Its ledger, as another home would name it.
    pub fn ledger(&self) -> String {
        self.1
            .clone()
            .unwrap_or_else(|| self.path(".local/share/ctxtax/ledger.sqlite").display().to_string())
    }

    /// Runs statements on its ledger. Gives the rows of the last, with `|` between their values.
    pub fn sql(&self, statements: &str) -> Vec<String> {
        if self.has_postgres() {
            let statements = statements.replace(", X'", ", '\\x");
            self.write("statements.sql", format!("SET search_path = ctxtax; {statements}"));
            let flags = [&self.ledger(), "-qXAt", "-v", "ON_ERROR_STOP=1", "-f"];
            let outcome =
                Outcome::of(Command::new("psql").args(flags).arg(self.path("statements.sql")));
            assert_eq!(outcome.status, 0, "{}", outcome.stderr);
            return outcome.stdout.lines().map(str::to_owned).collect();
        }
        std::fs::create_dir_all(self.path(".local/share/ctxtax")).unwrap();
        let ledger = rusqlite::Connection::open(self.ledger()).unwrap();
        if !statements.starts_with("SELECT") {
            ledger.execute_batch(statements).unwrap();
            return Vec::new();
        }
        let mut query = ledger.prepare(statements).unwrap();
        let columns = query.column_count();
        let text = |value| match value {
            rusqlite::types::Value::Integer(number) => number.to_string(),
            rusqlite::types::Value::Real(number) => number.to_string(),
            rusqlite::types::Value::Text(text) => text,
            _ => String::new(),
        };
        let line = |row: &rusqlite::Row| {
            Ok(Vec::from_iter((0..columns).map(|it| text(row.get_unwrap(it)))).join("|"))
        };
        query.query_map([], line).unwrap().map(Result::unwrap).collect()
    }

    /// A copy of a home folder of the corpus.
    pub fn like(folder: &std::path::Path) -> Self {
        let home = Self::new();
        for entry in walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap) {
            if entry.file_type().is_file() {
                let name = entry.path().strip_prefix(folder).unwrap().to_str().unwrap();
                home.write(name, std::fs::read(entry.path()).unwrap());
            }
        }
        home
    }

    pub fn has_postgres(&self) -> bool {
        self.1.is_some()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Under a memory cap.
    pub fn command(&self, args: &[&str]) -> Command {
        self.command_within(MEMORY_CAP, args)
    }

    pub fn command_within(&self, memory: libc::rlim_t, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ctxtax"));
        command.args(args).current_dir(self.0.path()).env_clear().env("HOME", self.0.path());
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command.env("CTXTAX_SYSTEM_ROOT", self.path("system"));
        command.envs(self.1.iter().map(|url| ("CTXTAX_LEDGER", url)));
        let cap = libc::rlimit { rlim_cur: memory, rlim_max: libc::RLIM_INFINITY };
        let limit = move || {
            // SAFETY: it is given a valid `rlimit`.
            let status = unsafe { libc::setrlimit(libc::RLIMIT_DATA, &cap) };
            if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        };
        // SAFETY: `limit` makes one system call, and neither locks nor allocates.
        unsafe { command.pre_exec(limit) };
        command
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(args))
    }

    pub fn json(&self, args: &[&str]) -> Value {
        let outcome = self.run(&[&["--json"], args].concat());
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        outcome.json()
    }

    pub fn start(&self, args: &[&str]) -> Proxy {
        Proxy::spawn(self.command(args))
    }

    /// A proxy with this `ctxtax.toml`, not yet greeted.
    pub fn proxy(&self, config: &str, args: &[&str]) -> Proxy {
        self.write("ctxtax.toml", config);
        self.start(&[&["proxy", "--config", "ctxtax.toml"], args].concat())
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Proxy {
    pub fn spawn(mut command: Command) -> Self {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stderr = Arc::new(Mutex::new(String::new()));
        let (log, lines) = (stderr.clone(), BufReader::new(process.stderr.take().unwrap()).lines());
        let log_reader = std::thread::spawn(move || {
            lines.map_while(Result::ok).for_each(|line| *log.lock() += &(line + "\n"))
        });
        Self {
            host: Peer::new(process.stdout.take().unwrap(), process.stdin.take().unwrap()),
            process,
            stderr,
            log_reader,
        }
    }

    pub fn greeted(self) -> Self {
        self.greet("2025-11-25", json!({}));
        self
    }

    pub fn greeted_as(self, host: &str) -> Self {
        let mut greeting = greeting("2025-11-25", json!({}));
        greeting["clientInfo"]["name"] = json!(host);
        self.host.result("initialize", greeting);
        self.host.notify("notifications/initialized", json!({}));
        self
    }

    pub fn greet(&self, revision: &str, capabilities: Value) -> Value {
        let result = self.host.result("initialize", greeting(revision, capabilities));
        self.host.notify("notifications/initialized", json!({}));
        result
    }

    pub fn tool_names(&self) -> Vec<String> {
        let tools = self.host.result("tools/list", json!({}))["tools"].take();
        tools
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The whole response.
    pub fn call(&self, name: &str, arguments: Value) -> Value {
        self.host.request("tools/call", json!({"name": name, "arguments": arguments}))
    }

    /// A call that `server` answers with `result`.
    pub fn answered(&self, server: &Server, name: &str, arguments: Value, result: Value) -> Value {
        let id = self.host.start("tools/call", json!({"name": name, "arguments": arguments}));
        server.peer().answer(&server.peer().expect("tools/call"), result);
        self.host.response(&id)
    }

    /// Runs `jq`, `js`, `grep` or `lines` on the result of `echo`, through `call_tool`.
    pub fn filtered(&self, text: &str, language: &str, code: &str) -> Value {
        self.call("call_tool", json!({"name": "echo", "arguments": {"text": text}, language: code}))
    }

    pub fn query(&self, handle: &str, language: &str, code: &str) -> Value {
        self.call("query_result", json!({"handle": handle, language: code}))
    }

    /// The log, once it holds `text`.
    pub fn logged(&self, text: &str) -> String {
        eventually(text, || Some(self.stderr.lock().clone()).filter(|log| log.contains(text)))
    }

    /// All that a proxy which has exited wrote to its log.
    pub fn log(&self) -> String {
        eventually("the end of the log", || {
            self.log_reader.is_finished().then(|| self.stderr.lock().clone())
        })
    }

    /// The first `http://HOST:PORT` in the log.
    pub fn origin(&self) -> String {
        let log = self.logged("listening on http://");
        format!("http://{}", log.split("http://").nth(1).unwrap().split('/').next().unwrap())
    }

    pub fn metrics(&self) -> String {
        http("GET", &format!("{}/metrics", self.origin()), &[], "").text()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes plain integers.
        unsafe { libc::kill(self.process.id() as i32, signal) };
    }

    pub fn wait(&mut self) -> Option<i32> {
        eventually("the proxy to exit", || self.process.try_wait().unwrap()).code()
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub fn stop(&mut self) {
        self.signal(libc::SIGTERM);
        assert_eq!(self.wait(), Some(0), "{}", self.stderr.lock());
    }

    /// Ends the input, and expects a clean exit.
    pub fn finish(&mut self) {
        self.host.hang_up();
        assert_eq!(self.wait(), Some(0), "{}", self.stderr.lock());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
        if std::thread::panicking() {
            eprintln!("the proxy's log:\n{}", self.stderr.lock());
        }
    }
}
