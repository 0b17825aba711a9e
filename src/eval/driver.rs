//! [`Driver`]: playing the host of a real proxy process, for the demo and the benchmarks.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::account::Tariff;
use crate::eval::scenario::TASK_KEY;
use crate::ledger::sql::Place;
use crate::ledger::store::{Ledger, Overlap, ScratchLedger};
use crate::mcp::protocol::{Json, Message, Outcome, Revision, RpcError, meta, method};
use crate::plumbing::time::Timestamp;
use crate::plumbing::{files, machine};
use crate::query::{Report, Selection};
use crate::settings::config::Policy;

const MAX_DEPTH: usize = 512;

/// Its ledger and held results are in a temporary folder, so the user's stay as they are.
pub struct Driver {
    // Dropped in this order, so that the proxy has ended before its folder goes.
    pub link: Link,
    _folder: TempDir,
    ledger: ScratchLedger,
    started: Timestamp,
    pub conversation: String,
    /// The place of the scenario's turn that calls belong to.
    pub task: Option<usize>,
}

/// A host's end of the pipes to a server or a proxy. Dropping it hangs up, and waits for the process.
pub struct Link {
    // Dropped in this order.
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    process: Awaited,
    last_id: u64,
    /// What the other end offers.
    pub instructions: Option<String>,
    pub tools: Vec<Json>,
}

struct Awaited(Child);

impl Drop for Awaited {
    fn drop(&mut self) {
        self.0.wait().ok();
    }
}

/// Those of a proxy that keeps its files in `folder`, and that the user's policy and telemetry know nothing of.
pub fn proxy_arguments(folder: &Path, config: &str) -> Result<Vec<String>> {
    files::write_private(&folder.join("config"), config.as_bytes())?;
    let own = [
        ("CTXTAX_LOG", "ctxtax=warn"),
        (Policy::VARIABLE, Policy::OFF),
        (machine::SCRATCH_VARIABLE, "1"),
        ("OTEL_SDK_DISABLED", "true"),
    ];
    let places = [("config", "config"), ("held", "held.sqlite")]
        .map(|(flag, name)| format!("--{flag}={}", folder.join(name).display()));
    let own = own.map(|(name, value)| format!("--own-env={name}={value}"));
    Ok(["proxy".to_owned(), "--no-cache".to_owned()].into_iter().chain(places).chain(own).collect())
}

/// Adds a run's scratch ledger to the one that the user has named, if any.
pub fn keep(run: &mut Ledger, kept: Option<&Place>) -> Result<()> {
    let Some(place) = kept else { return Ok(()) };
    let copied = Ledger::create(place)
        .and_then(Ledger::patient)
        .and_then(|mut kept| kept.copy_from(run, Overlap::Add));
    copied.map(drop).with_context(|| format!("cannot keep a run in the ledger {place}"))
}

impl Driver {
    /// Starts `program proxy` with this JSON or TOML config and these flags, and lists its tools.
    /// Without a `ledger` it writes a scratch ledger of its own.
    pub fn start(
        program: &Path,
        config: &str,
        flags: &[impl AsRef<OsStr>],
        conversation: &str,
        ledger: Option<&ScratchLedger>,
    ) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let ledger = ledger.cloned().map_or_else(|| ScratchLedger::create(folder.path()), Ok)?;
        let mut command = Command::new(program);
        command
            .args(proxy_arguments(folder.path(), config)?)
            .args(flags)
            .env("CTXTAX_LEDGER", ledger.place().in_full());
        let started = Timestamp::now();
        let link = Link::start(&mut command, "ctxtax")?;
        Ok(Self {
            link,
            _folder: folder,
            ledger,
            started,
            task: None,
            conversation: conversation.to_owned(),
        })
    }

    /// Calls a tool in a declared turn.
    pub fn call(&mut self, turn: u32, name: &str, arguments: impl Into<Json>) -> Result<Outcome> {
        let place =
            json!({meta::TURN: turn, meta::CONVERSATION: self.conversation, TASK_KEY: self.task});
        let params =
            [("name", Json::of(name)), ("arguments", arguments.into()), (meta::KEY, place.into())];
        self.link.request(method::CALL_TOOL, Some(Json::object(params)))
    }

    /// Hangs up, and reads what the proxy booked. That is added to the ledger `kept`.
    pub fn finish(self, tariff: &Tariff, kept: Option<&Place>) -> Result<Report> {
        let Self {
            link: Link { mut process, input, .. },
            _folder,
            ledger,
            started,
            conversation,
            ..
        } = self;
        drop(input);
        ensure!(process.0.wait()?.success(), "the proxy failed");
        let selection = Selection {
            period: Some(started..Timestamp::LAST),
            conversation: Some(conversation),
            tariff: tariff.clone(),
            ..Selection::default()
        };
        let mut ledger = ledger.open()?;
        keep(&mut ledger, kept)?;
        Report::read(Some(&mut ledger), &selection)
    }
}

impl Link {
    /// Greets the process as the host of this name, and lists its tools.
    pub fn start(command: &mut Command, host: &str) -> Result<Self> {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the proxy")?;
        let (input, output) =
            process.stdin.take().zip(process.stdout.take()).expect("both were piped");
        let (output, process) = (BufReader::new(output).lines(), Awaited(process));
        let mut link =
            Self { input, output, process, last_id: 0, instructions: None, tools: Vec::new() };
        link.greet(host)?;
        Ok(link)
    }

    fn greet(&mut self, host: &str) -> Result<()> {
        let host = json!({"name": host, "version": env!("CARGO_PKG_VERSION")});
        let greeting = json!({"protocolVersion": Revision::LATEST_LEGACY.name(), "capabilities": {}, "clientInfo": host});
        let refused = |error: RpcError| anyhow!("{error}");
        self.instructions = self
            .request(method::INITIALIZE, Some(greeting.into()))?
            .map_err(refused)?
            .string("instructions");
        self.input.write_all(&Message::notification(method::INITIALIZED, None).to_line())?;
        let listing = self.request("tools/list", None)?.map_err(refused)?;
        self.tools = listing.get("tools").map(|tools| tools.elements()).unwrap_or_default();
        Ok(())
    }

    /// The outer error is the connection's; the inner one is an answer.
    pub fn request(&mut self, method: &str, params: Option<Json>) -> Result<Outcome> {
        self.last_id += 1;
        self.input
            .write_all(&Message::request(self.last_id, method, params).to_line())
            .context("the proxy hung up")?;
        loop {
            let line = self.output.next().context("the proxy hung up")??;
            match Message::parse(&line.into(), MAX_DEPTH) {
                Ok(Message::Response(response)) => return Ok(response.outcome),
                Ok(Message::Request(request)) => {
                    let refusal = Message::response(
                        request.id,
                        Err(RpcError::method_not_found(&request.method)),
                    );
                    self.input.write_all(&refusal.to_line())?;
                }
                _ => {}
            }
        }
    }
}
